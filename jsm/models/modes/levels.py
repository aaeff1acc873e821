"""Factor levels whose few rows disagree, so that the level's coefficient has a mode at each.

k such levels make 2^k modes, too many to list. Each level gets a move of its own instead.
"""

import math
from typing import NamedTuple

import numpy as np

from jsm.common.arrays import (
    AnyArray,
    branch,
    get_namespace,
    invert_matrix,
    repeat_while,
    select_spaced_rows,
    set_entry,
)

SHIFT_COUNT = 8
_OUTLIER = 3.0  # a residual, in units of sigma
_MIN_OUTLIER_SHARE = 0.2
_MIN_LEVERAGE = 0.02  # which a row has in a level of 50
_MAX_SPILL = 0.01  # the effect of a level's direction on other rows, relative to its own
_LOG_DENSITY_MARGIN, _MARGIN_PER_ROW = 7.0, 0.15


class Levels(NamedTuple):
    """A fixed number of entries, of which the first `count` are valid."""

    directions: AnyArray  # (level, coefficient): the change that moves only that level's rows
    shifts: AnyArray  # (level, SHIFT_COUNT): multiples of the direction that fit an outlying row
    count: AnyArray

    @classmethod
    def empty(cls, size: int, like: AnyArray) -> "Levels":
        """With slots for twice as many levels as the `size` coefficients."""
        xp = get_namespace(like)
        directions, shifts = (
            xp.zeros((2 * size, each), like.dtype) for each in (size, SHIFT_COUNT)
        )
        return cls(directions, shifts, xp.zeros((), xp.int32))


def find_discordant_levels(
    columns: AnyArray, root_weights: AnyArray, residuals: AnyArray, nu: AnyArray,
    proposed: AnyArray,
) -> Levels:  # fmt: skip
    """The levels that t errors fit nearly as well at another value.

    It examines the `proposed` directions, and then the level of each outlier with high leverage.
    That level is found from the hat matrix, so it does not depend on how a factor is coded.

    Args:
        columns: (coefficient, row), whitened. A shift times its direction is in their unit.
        root_weights: Of the rows, which `columns` include. Zero for a masked row.
        residuals: Standardised, at the best known mode.
        proposed: (direction, coefficient), with zeros in unused entries.
    """
    xp, size, dtype = get_namespace(columns), len(columns), columns.dtype
    observed, gram = root_weights > 0, columns @ columns.T
    damping = xp.finfo(dtype).eps ** 0.75 * (xp.diag(gram) + 1e-9 * xp.trace(gram) + 1e-30)
    inverse = invert_matrix(gram + xp.diag(damping))
    is_outlier = (abs(residuals) > _OUTLIER) & observed
    unweighted = 1 / xp.where(observed, root_weights, math.inf)
    leverages = ((inverse @ columns) * columns).sum(axis=0)

    def examine(carry: tuple[AnyArray, AnyArray, Levels]) -> tuple[AnyArray, AnyArray, Levels]:
        pending, priorities, levels = carry
        index, row = xp.argmax(pending), xp.argmax(priorities)
        influences = (inverse @ columns[:, row]) @ columns * unweighted
        members = influences > influences[row] / 2
        from_row = inverse @ (columns @ (members * root_weights))
        direction = xp.where(pending[index], proposed[index], from_row)
        effects = direction @ columns
        inside = abs(effects * unweighted) > _MAX_SPILL * abs(effects * unweighted).max()
        is_level = (pending[index] | xp.all(inside == members)) & (inside.sum() > 1)

        rows, valid = select_spaced_rows(inside & is_outlier, SHIFT_COUNT)
        rows = rows[xp.arange(SHIFT_COUNT) % xp.maximum(valid.sum(), 1)]
        shifts = residuals[rows] / xp.where(inside[rows], effects[rows], math.inf)
        moved = xp.hypot(xp.sqrt(nu), residuals - shifts[:, None] * effects)
        losses = (nu + 1) * xp.log(moved / xp.hypot(xp.sqrt(nu), residuals)).sum(axis=1)
        margin = _LOG_DENSITY_MARGIN + _MARGIN_PER_ROW * inside.sum(dtype=dtype)
        found = Levels(
            set_entry(levels.directions, levels.count, direction),
            set_entry(levels.shifts, levels.count, shifts),
            levels.count + (is_level & (losses.min() < margin)),
        )
        # A row may also be in a smaller level, unless this one accounts for its leverage.
        is_done = is_level & inside & (2 * priorities * inside.sum(dtype=dtype) < 3)
        is_done |= ~pending[index] & (xp.arange(len(inside)) == row)
        return set_entry(pending, index, False), xp.where(is_done, 0, priorities), found

    def has_more(carry: tuple[AnyArray, AnyArray, Levels]) -> AnyArray:
        return (carry[0].any() | (carry[1].max() > 0)) & (carry[2].count < 2 * size)

    priorities = xp.where(is_outlier & (leverages > _MIN_LEVERAGE), leverages, 0)
    empty = Levels.empty(size, residuals)
    return repeat_while(has_more, examine, (xp.any(proposed != 0, axis=1), priorities, empty))[2]


def propose_column_levels(
    X: AnyArray, centres: AnyArray, intercept: bool, observed: AnyArray, residuals: AnyArray
) -> AnyArray:
    """The direction of each level that the columns show, or zero if it has few outliers.

    A level is a column with two values or mostly zeros, or the rows that a run of such columns
    leaves out. Directions are in the coefficients of `X - centres`, after any intercept.
    """
    xp, dtype = get_namespace(X), X.dtype
    size, count = X.shape[1], observed.sum(dtype=dtype)
    low = xp.min(X, axis=0, initial=math.inf, where=observed[:, None])
    high = xp.max(X, axis=0, initial=-math.inf, where=observed[:, None])
    is_dummy = xp.all((low == X) | (high == X) | ~observed[:, None], axis=0) & (high > low)
    is_dummy &= (low == 0) | intercept
    bases = xp.where(is_dummy, low, 0)
    members = (bases != X) & observed[:, None]
    sizes = members.sum(axis=0, dtype=dtype)
    is_level = is_dummy | ((2 * sizes <= count) & (sizes > 0))

    def propose() -> AnyArray:
        is_outlier = (abs(residuals) > _OUTLIER) & observed
        outliers = (members & is_outlier[:, None]).sum(axis=0, dtype=dtype)
        slopes = xp.diag(1 / xp.where(is_dummy, high - low, 1))
        # Each row has a level's counts of rows and outliers, and then its direction.
        table = xp.column_stack([sizes, outliers, slopes @ (centres - bases), slopes])
        table *= is_level[:, None]
        if intercept:
            runs = _find_exclusive_runs(members, is_dummy).astype(dtype)
            totals = xp.stack([count, is_outlier.sum(dtype=dtype), 1 + 0 * count])
            references = xp.pad(totals, (0, size)) - runs @ table
            table = xp.concatenate([table, references * xp.any(runs > 0, axis=1)[:, None]])
        has_outliers = table[:, 1:2] >= _MIN_OUTLIER_SHARE * table[:, :1]
        return table[:, 3 - intercept :] * has_outliers

    shape = size * (1 + intercept), size + intercept
    return branch(is_level.any(), propose, lambda: xp.zeros(shape, dtype))


def _find_exclusive_runs(members: AnyArray, is_dummy: AnyArray) -> AnyArray:
    """Row j marks the longest run of dummies that ends at j and in which no two share a row.

    It is empty if the next column extends that run.
    """
    xp, index = get_namespace(members), np.arange(members.shape[1])
    indicators = members.astype(xp.float32)
    conflicts = (indicators.T @ indicators > 0) & (index < index[:, None])
    conflicts |= ~is_dummy & (index <= index[:, None])
    last_conflicts = xp.max(xp.where(conflicts, index, -1), axis=1)
    firsts = 1 + xp.max(xp.where(index <= index[:, None], last_conflicts, -1), axis=1)
    is_maximal = xp.concatenate([firsts[1:] > firsts[:-1], xp.ones(1, bool)])
    return (index >= firsts[:, None]) & (index <= index[:, None]) & is_maximal[:, None]
