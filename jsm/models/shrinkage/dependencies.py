"""Small sets of columns that are linearly dependent or nearly so, given the controls.

Along the null direction of such a set the fit barely changes, so a prior with a spike has a mode
wherever one of its coefficients is zero. Examples are a factor's levels and a repeated column.
"""

import math
from typing import NamedTuple

import numpy as np

from jsm.common.arrays import (
    AnyArray,
    compute_triangular_factor,
    for_each,
    get_namespace,
    select_largest,
)
from jsm.models.shrinkage.selection import (
    SelectionProblem,
    mark_absent_columns,
    select_forward,
)
from jsm_kernels.linalg import invert

_MAX_BLOCK_SIZE = 16
_MAX_BLOCK_COUNT = 16
_MAX_RESIDUAL = 0.15  # the fraction of a column's sum of squares that the rest of its set may leave
_MAX_WINDOW_SIZE = 64
_WINDOW_SEED_COUNT, _GREEDY_SEED_COUNT = 192, 48
_MAX_GREEDY_DEPTH = 6
_COLUMN_PENALTY = 3.0  # in log likelihood, beyond the log p that the best of p columns gains


class Blocks(NamedTuple):
    """Sets of columns, as rows of indices padded with -1. Only the first `count` are used."""

    subsets: AnyArray
    count: AnyArray


def get_block_size(problem: SelectionProblem) -> int:
    return min(len(problem.columns), _MAX_BLOCK_SIZE)


def find_dependent_sets(
    problem: SelectionProblem, is_binary: AnyArray, is_tall: bool
) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Candidate sets, their priorities, and the fraction of its seed that each leaves unexplained.

    A priority is the fraction of the response that the set explains, or -1 if it is rejected.
    """
    xp = get_namespace(problem)
    rankings = _rank_within_windows(problem, is_binary, is_tall), _rank_greedily(problem)
    subsets, residuals, explained = for_each(
        lambda ranking: _truncate_ranking(problem, ranking), xp.concatenate(rankings)
    )
    # A set is redundant if it contains a smaller one that is about as dependent.
    sizes, dependent = (subsets >= 0).sum(axis=1), residuals < _MAX_RESIDUAL
    contains = ~mark_absent_columns(subsets).any(axis=2).T & (sizes < sizes[:, None])
    redundant = (contains & dependent & (residuals < 4 * residuals[:, None])).any(axis=1)
    return subsets, xp.where(dependent & ~redundant, explained, -1), residuals


def select_blocks(subsets: AnyArray, priorities: AnyArray) -> Blocks:
    """The distinct subsets of the highest priorities, without those whose priority is negative."""
    xp = get_namespace(subsets, priorities)
    subsets, index = -xp.sort(-subsets, axis=1), xp.arange(len(subsets))
    duplicates = (subsets[:, None] == subsets).all(axis=2) & (index < index[:, None])
    priorities = xp.where((duplicates & (priorities >= 0)).any(axis=1), -1, priorities)
    order = select_largest(priorities, _MAX_BLOCK_COUNT)
    used = priorities[order] >= 0
    return Blocks(xp.where(used[:, None], subsets[order], -1), used.sum(dtype=np.int32))


def _rank_within_windows(problem: SelectionProblem, is_binary: AnyArray, is_tall: bool) -> AnyArray:
    """Rows of a seed column and then others, in order of partial correlation with it.

    Partial correlations need more rows than columns, so wide data are cut into overlapping windows.
    Binary columns come first, which puts the levels of a factor in one window.
    """
    xp, (column_count, row_count) = get_namespace(problem), problem.columns.shape
    size = column_count if is_tall else min(max(2 * row_count // 3, 2), _MAX_WINDOW_SIZE)
    size = min(size, column_count)
    starts = np.append(np.arange(0, column_count - size, max(size // 2, 1)), column_count - size)
    order = select_largest(is_binary.astype(np.int32), column_count)
    windows = order[starts[:, None] + np.arange(size)]

    def compute_precision(window: AnyArray) -> AnyArray:
        columns, identity = problem.columns[window], xp.eye(size, dtype=problem.columns.dtype)
        gram = xp.where(identity > 0, 1, columns @ columns.T)
        gram += problem.tolerance * identity
        return np.linalg.inv(gram) if xp is np else invert(gram)

    precisions = for_each(compute_precision, windows)
    diagonals = abs(xp.diagonal(precisions, axis1=1, axis2=2))
    seeds = select_largest(diagonals.ravel(), _WINDOW_SEED_COUNT)
    window, position = seeds // size, seeds % size
    correlations = precisions[window, position] ** 2 / diagonals[window]
    correlations = xp.where(xp.arange(size) == position[:, None], xp.inf, correlations)
    ranks = select_largest(correlations, get_block_size(problem))
    return _pad_rankings(problem, windows[window[:, None], ranks])


def _rank_greedily(problem: SelectionProblem) -> AnyArray:
    """Rows of a seed column with a close neighbour, and then a forward selection that fits it."""
    xp = get_namespace(problem)
    seeds = select_largest(abs(problem.neighbour_correlations), _GREEDY_SEED_COUNT)
    depth = min(get_block_size(problem) - 1, _MAX_GREEDY_DEPTH)
    subsets = select_forward(
        problem,
        problem.columns[seeds],
        xp.full((len(seeds), depth), -1, np.int32),
        xp.arange(len(problem.columns)) == seeds[:, None],
    )
    return _pad_rankings(problem, xp.concatenate([seeds[:, None], subsets], axis=1))


def _pad_rankings(problem: SelectionProblem, rankings: AnyArray) -> AnyArray:
    padding = (0, 0), (0, get_block_size(problem) - rankings.shape[1])
    return get_namespace(rankings).pad(rankings, padding, constant_values=-1)


def _truncate_ranking(problem: SelectionProblem, ranking: AnyArray) -> tuple[AnyArray, ...]:
    """The seed, `ranking[0]`, with the prefix of the rest that best explains it.

    Also the fraction of the seed that this leaves, and that of the response that the set explains.
    """
    xp, size, degrees = get_namespace(problem), len(ranking), problem.degrees_of_freedom
    table = xp.concatenate([problem.gather_columns(xp.roll(ranking, -1)), problem.response[None]])
    factor = compute_triangular_factor(xp.pad(table.T, ((0, size), (0, 0))))
    seed, response = factor[:size, -2], factor[:size, -1]
    lengths = xp.arange(size)
    beyond = lengths >= lengths[:, None]  # row k marks what the first k columns leave unexplained
    residuals = xp.maximum(xp.sum(beyond * seed**2, axis=1), problem.tolerance)
    penalty = math.log(len(problem.columns)) + _COLUMN_PENALTY
    costs = degrees / 2 * xp.log(residuals) + penalty * lengths
    length = xp.argmin(xp.where((ranking >= 0) & (lengths < degrees), costs, xp.inf))
    explained = xp.sum(~beyond[length] * response**2)
    explained += xp.sum(beyond[length] * seed * response) ** 2 / residuals[length]
    residual = xp.where(length > 0, residuals[length], 1)
    return xp.where(lengths <= length, ranking, -1), residual, explained
