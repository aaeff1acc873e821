"""Moving a quantile regression's remote responses towards a median regression.

The check loss depends on the coefficients only through the side that such a row is on. But its
distance would inflate sigma, until the working posterior is too wide to be near the estimate.
"""

import copy
from typing import NamedTuple

import numpy as np

from jsm.common.arrays import (
    AnyArray,
    branch,
    get_namespace,
    map_sequentially,
    median,
    select_order_statistic,
    solve_upper,
)
from jsm.data.dataset import Data
from jsm.families import Laplace
from jsm.models.parts.rows import LeastSquares, scale_excess_bounds
from jsm.models.regression.design import DesignStatistics
from jsm.models.regression.least_squares import Start, refine_start
from jsm_kernels.conditionals.coefficients import WhitenedRegression
from jsm_kernels.quantile_fit import run_interior_point

_CLIP_FACTOR, _MIN_CLIP_LEVEL, _MIN_ROW_COUNT = 5.0, 0.9, 30
_FENCE_FACTOR = 2.0  # of the distance between the outer quantiles
_RIDGE_PENALTY = 1e-20  # which makes dependent columns solvable


class Clipping(NamedTuple):
    is_clipped: AnyArray
    response: AnyArray  # centred and weighted, as in `LeastSquares`


def clip_remote_responses(
    quantile: AnyArray,
    data: Data,
    problem: LeastSquares,
    statistics: DesignStatistics,
    robust: Start,
) -> Clipping:
    """A censored row is remote if the nearer end of its interval is."""
    # Unlike the robust fit, this follows a large effect on a few rows.
    fit = refine_start(robust, problem, statistics, Laplace(), robust.sigma**2)
    xp, observed = get_namespace(problem), statistics.observed
    fitted, count = problem.design @ fit.coefficients, statistics.count
    residuals = problem.response - fitted
    level = xp.maximum(xp.maximum(quantile, 1 - quantile), _MIN_CLIP_LEVEL)
    spread = select_order_statistic(abs(residuals), observed, level * (count - 1))
    distances, margins = residuals, 0 * residuals
    if data.censoring is not None:
        lower, upper = scale_excess_bounds(data, statistics.interval_shifts)
        distances = xp.clip(0, residuals + lower, residuals + upper)
        margins = xp.where(distances > 0, lower, xp.where(distances < 0, upper, 0))
        # Rows that tie at a limit say nothing of the spread.
        is_bounded = observed & xp.isfinite(upper - lower)
        count = is_bounded.sum(dtype=count.dtype)
        rank = level * xp.maximum(count - 1, 0)
        spread = xp.maximum(spread, select_order_statistic(abs(residuals), is_bounded, rank))
    # The fit is less certain at a row with more leverage.
    identity = xp.eye(len(fit.coefficients), dtype=residuals.dtype)
    whitened = problem.design @ solve_upper(fit.precision_root, identity) / fit.sigma
    leverages = (whitened**2).sum(axis=1)
    limits = _CLIP_FACTOR * spread * (1 + statistics.count * leverages / (leverages.sum() + 1e-30))
    can_clip = (spread > fit.sigma) & (count >= _MIN_ROW_COUNT)
    bounds = xp.stack([-limits, limits])

    def widen_bounds() -> AnyArray:
        outer = _fit_outer_quantiles(quantile, whitened, residuals / spread) * spread
        fence = _FENCE_FACTOR * abs(outer[1] - outer[0])
        return xp.stack(
            [xp.minimum(-limits, outer[0] - fence), xp.maximum(limits, outer[1] + fence)]
        )

    bounds = branch(can_clip & (abs(distances) > limits).any(), widen_bounds, lambda: bounds)
    nearest = xp.clip(distances, *bounds)
    is_remote = can_clip & (nearest != distances)
    return Clipping(is_remote, xp.where(is_remote, fitted + nearest - margins, problem.response))


def _fit_outer_quantiles(quantile: AnyArray, design: AnyArray, residuals: AnyArray) -> AnyArray:
    """Fitted values at the levels halfway from `quantile` to 0 and to 1.

    A group's own quantile can be far from the median fit, and no row may be moved across it.
    """
    xp, size = get_namespace(design), design.shape[1]
    start, ridge = 0 * design[0], _RIDGE_PENALTY * xp.eye(size, dtype=design.dtype)
    regression = WhitenedRegression(design.T, residuals, ridge, start, None)

    def fit_level(level: AnyArray) -> AnyArray:
        return design @ run_interior_point(regression, start, 1 - level, level)

    return map_sequentially(fit_level, xp.stack([quantile, 1 + quantile]) / 2)


def exempt_explained_rows(clipping: Clipping, data: Data) -> Clipping:
    """Clip nothing if a column varies mostly in the remote rows, since it may explain them."""
    xp, observed = get_namespace(data), data.observed
    columns = xp.where(observed, data.X.T, 0)
    sizes = xp.where(observed, abs(columns - median(columns, observed)[:, None]), 0)
    is_explained = (2 * (sizes @ clipping.is_clipped) > sizes.sum(axis=1)).any()
    return clipping._replace(is_clipped=clipping.is_clipped & ~is_explained)


def replace_responses(data: Data, statistics: DesignStatistics, clipping: Clipping) -> Data:
    xp, clipped = get_namespace(data), copy.copy(data)
    y = clipping.response / xp.where(statistics.observed, statistics.root_weights, 1)
    y = y + statistics.y_centre + (0 if data.offset is None else data.offset)
    y = y - data.half_widths - statistics.interval_shifts
    clipped.y = xp.where(clipping.is_clipped, y, data.y)
    if data.upper is not None:
        is_moved = clipping.is_clipped & (data.upper < np.inf)
        clipped.upper = xp.where(is_moved, y + 2 * data.half_widths, data.upper)
    return clipped
