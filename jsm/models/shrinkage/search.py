"""A search for the supports of the modes of a regression under a prior with a spike.

Updates of one local scale at a time cannot find signals that explain y only together. The search
fits subsets by least squares, from starts of several kinds. Its results only start the chains and
choose the blocks for `jumps`, so a poor result biases no draw.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jsm.common.arrays import AnyArray, for_each, get_namespace, repeat, select_largest
from jsm.models.shrinkage import dependencies, selection
from jsm.models.shrinkage.dependencies import Blocks
from jsm.models.shrinkage.selection import SelectionProblem, SubsetFits

_MAX_SUPPORT_SIZE = 40
_START_COUNT, _ROUND_COUNT = 5, 3
_MAX_SUPPORT_COUNT = 6
_REWEIGHTING_COUNT = 12
_RIDGE_PENALTY = 1e-4  # relative to the mean eigenvalue
# Deficits of log evidence. A start costs nothing, so its limit allows for large errors in them.
_MAX_START_DEFICIT, _MAX_BLOCK_DEFICIT = 20.0, 6.0
_MIN_START_SQUARES = 1e-10  # which keeps the start from an exact fit within float32's range
_SIGNIFICANCE_MARGIN = 10.0  # by which a chi-squared statistic must exceed its chance value
_TIGHT_RESIDUAL, _TIGHT_RESIDUAL_WITHOUT_RESPONSE = 0.01, 0.05
_TOP_PRIORITY = 2.0  # above any fraction of the response


class Supports(NamedTuple):
    """Fits in the sampler's coordinates, the best first. Only the first `count` are used."""

    subsets: AnyArray  # padded with -1
    shrunk: AnyArray
    coefficients: AnyArray
    log_sigma: AnyArray
    count: AnyArray


def find_modes(
    problem: SelectionProblem, is_binary: AnyArray, is_tall: bool, has_response: bool
) -> tuple[Supports | None, Blocks]:
    """The supports in which chains start, and the blocks within which they jump.

    A jump costs about as much as a small sweep. So a loosely dependent set gets a block only
    if it explains what the best fit leaves.
    """
    xp = get_namespace(problem)
    subsets, priorities, residuals = dependencies.find_dependent_sets(problem, is_binary, is_tall)
    limit = _TIGHT_RESIDUAL if has_response else _TIGHT_RESIDUAL_WITHOUT_RESPONSE
    tight_priorities = xp.where(residuals < limit, priorities, -1)
    if not has_response:
        return None, dependencies.select_blocks(subsets, tight_priorities)
    dependent = dependencies.select_blocks(subsets, priorities).subsets
    supports, fits, differences, needed = _search_supports(problem, dependent)
    needed = xp.concatenate([needed, _explains_residuals(problem, fits, dependent)])
    return supports, dependencies.select_blocks(
        xp.concatenate([differences, dependent, subsets]),
        xp.concatenate([xp.where(needed, _TOP_PRIORITY, -1), tight_priorities]),
    )


def _explains_residuals(problem: SelectionProblem, fits: SubsetFits, subsets: AnyArray) -> AnyArray:
    """Whether each subset explains significantly more of the first fit's residuals than any one of
    its columns does."""
    xp = get_namespace(problem)
    residuals = problem.response - fits.coefficients[0] @ problem.gather_columns(fits.subsets[0])
    factors = for_each(lambda each: selection.factorise_subset(problem, each, residuals), subsets)
    alone = xp.max((problem.gather_columns(subsets) @ residuals) ** 2, axis=1)
    statistics = (xp.sum(factors[:, :-1, -1] ** 2, axis=1) - alone) * problem.degrees_of_freedom
    return statistics > ((subsets >= 0).sum(axis=1) + _SIGNIFICANCE_MARGIN) * fits.squares[0]


def _search_supports(
    problem: SelectionProblem, dependent_sets: AnyArray
) -> tuple[Supports, SubsetFits, AnyArray, AnyArray]:
    """The distinct supports of comparable evidence; all fits, their blocks, and which are needed.

    A block holds the columns in which a support differs from the best. It is needed only if two or
    more strong signals must appear together. Plain forward selection shows where a chain from zero
    stalls, so its result gets a block whatever its evidence.
    """
    xp, fits = get_namespace(problem), _fit_from_all_starts(problem, dependent_sets)
    order = select_largest(fits.log_evidence, len(fits.subsets))
    fits = SubsetFits(*(each[order] for each in fits))
    strong = fits.squared_t > 2 * math.log(len(problem.columns)) + _SIGNIFICANCE_MARGIN
    absent, index = selection.mark_absent_columns(fits.subsets), xp.arange(len(order))
    exclusive_counts = (absent & strong[:, None]).sum(axis=2)
    distinct = ((exclusive_counts + exclusive_counts.T > 0) | (index >= index[:, None])).all(axis=1)
    deficits = fits.log_evidence[0] - fits.log_evidence
    comparable = distinct & (deficits < _MAX_START_DEFICIT)

    differences = xp.concatenate(
        [xp.where(absent[0], fits.subsets[0], -1), xp.where(absent[:, 0], fits.subsets, -1)], axis=1
    )
    strengths = xp.concatenate([0 * fits.squared_t + fits.squared_t[0], fits.squared_t], axis=1)
    size = dependencies.get_block_size(problem)
    slots = select_largest(xp.where(differences >= 0, strengths, -1), size)
    blocks = xp.take_along_axis(differences, slots, axis=1)
    blocks = xp.pad(blocks, ((0, 0), (0, size - blocks.shape[1])), constant_values=-1)
    needed = distinct & (deficits < _MAX_BLOCK_DEFICIT) & (exclusive_counts[:, 0] > 1)
    needed |= (order == 0) & (exclusive_counts[0] > 1)
    return _convert_to_supports(problem, fits, comparable), fits, blocks, needed


def _fit_from_all_starts(problem: SelectionProblem, dependent_sets: AnyArray) -> SubsetFits:
    """Rounds of forward selection and then backward elimination, in the order of their starts.

    The first round starts from nothing, without and with pairs; from the largest coefficients of a
    minimum-norm fit and of a reweighted one; and from the dependent sets. Later rounds continue
    from the best fit and the reweighted one, and seek rivals without some of the best's columns.
    """
    xp, (column_count, row_count) = get_namespace(problem), problem.columns.shape
    is_wide, columns = column_count >= row_count, xp.arange(column_count)
    size = min(max(row_count // 2, 1) if is_wide else column_count, _MAX_SUPPORT_SIZE)
    targets = xp.broadcast_to(problem.response, (_START_COUNT, row_count))
    empty = xp.full(size, -1, np.int32)

    def run_round(carry: tuple[SubsetFits, AnyArray, AnyArray]) -> tuple[SubsetFits, Any, Any]:
        history, preferred, excluded = carry
        subsets = selection.select_forward(
            problem, targets, preferred, excluded, xp.arange(_START_COUNT)[:, None] > 0
        )
        fits = selection.eliminate_backward(problem, subsets)
        history = jax.tree.map(
            lambda old, new: xp.concatenate([old[_START_COUNT:], new]), history, fits
        )
        best = xp.argmax(history.log_evidence)
        ranked, reweighted = _sort_by_strength(history, best), _sort_by_strength(fits, 3)
        membership = ranked[:, None] == columns
        none = xp.zeros(column_count, bool)
        second = membership[min(1, size - 1)]
        excluded = xp.stack([membership[0], none, second, none, membership.any(0)])
        return history, xp.stack([empty, ranked, empty, reweighted, empty]), excluded

    members = xp.concatenate([dependent_sets.ravel(), empty])
    members = members[select_largest((members >= 0).astype(np.int32), size)]
    rankings = select_largest(abs(_fit_minimum_norm(problem)), size)
    start = (
        selection.make_empty_fits(_START_COUNT * _ROUND_COUNT, size, problem),
        xp.stack([empty, empty, *rankings, members]),
        xp.zeros((_START_COUNT, column_count), bool),
    )
    return repeat(_ROUND_COUNT, run_round, start)[0]


def _sort_by_strength(fits: SubsetFits, index: AnyArray) -> AnyArray:
    return fits.subsets[index][select_largest(fits.squared_t[index], fits.subsets.shape[1])]


def _fit_minimum_norm(problem: SelectionProblem) -> AnyArray:
    """A nearly exact fit of least norm, and one reweighted towards sparsity.

    Each weight follows its coefficient's square, plus a floor that falls (Chartrand and Yin 2008).
    """
    xp, columns = get_namespace(problem), problem.columns
    identity, tiny = xp.eye(columns.shape[1], dtype=columns.dtype), problem.tolerance**2

    def reweight(carry: tuple[AnyArray, ...]) -> tuple[AnyArray, ...]:
        step, first, coefficients = carry
        squares = coefficients**2
        variances = squares / (squares.max() + tiny) + 0.1 * 0.5**step
        matrix = (columns.T * variances) @ columns
        matrix += (_RIDGE_PENALTY * xp.trace(matrix) / len(matrix) + tiny) * identity
        coefficients = variances * (columns @ xp.linalg.solve(matrix, problem.response))
        return step + 1, xp.where(step == 0, coefficients, first), coefficients

    zeros = xp.zeros(len(columns), columns.dtype)
    return xp.stack(repeat(_REWEIGHTING_COUNT, reweight, (zeros[0], zeros, zeros))[1:])


def _convert_to_supports(problem: SelectionProblem, fits: SubsetFits, used: AnyArray) -> Supports:
    xp = get_namespace(problem)
    order = select_largest(used.astype(np.int32), _MAX_SUPPORT_COUNT)
    subsets, coefficients, _, squares, _ = (each[order] for each in fits)
    shrunk = coefficients * problem.lengths[-1] / problem.lengths[subsets]
    absorbed = xp.sum(shrunk[..., None] * problem.control_coefficients[subsets], axis=1)
    degrees = xp.maximum(problem.degrees_of_freedom - (subsets >= 0).sum(axis=1), 1)
    squares = xp.maximum(squares, _MIN_START_SQUARES)
    log_sigma = xp.log(problem.lengths[-1] * xp.sqrt(squares / degrees.astype(squares.dtype)))
    count = used[order].sum(dtype=np.int32)
    return Supports(subsets, shrunk, problem.control_coefficients[-1] - absorbed, log_sigma, count)
