"""A quick test for abrupt changes in a series, around which its posterior can have several modes.

It runs on NumPy or on traced arrays. Rows are indexed by their rank among the observed ones.
"""

from typing import NamedTuple

import numpy as np

from jsm.common.arrays import AnyArray, get_namespace, median, repeat, select_order_statistic
from jsm.models.dynamic.posterior import (
    DynamicPosterior,
)

EDGE_COUNT = 6
_REGRESSION_STEPS = 10
_SLOPE_WINDOW, _SHIFT_WINDOW = 9, 5  # in rows
_CHANGE_THRESHOLD, _SHIFT_THRESHOLD, _MIN_EDGE_SIZE = 4.5, 5.5, 1.5  # in robust deviations
_OUTLIER_TAIL_INDEX, _LOG_MASS_MARGIN = 4, 12
_MEDIAN_ABSOLUTE_NORMAL = 0.6745


class Edges(NamedTuple):
    """The largest abrupt changes, largest first, and the series in which they were found."""

    ranks: AnyArray  # of the row after each change; 0 for an unused entry
    sizes: AnyArray  # in units of `scale`
    series: AnyArray  # by rank, without its trend, season and predictors, in units of `scale`
    scale: AnyArray  # the robust deviation of the changes


@np.errstate(invalid="ignore", divide="ignore")
def find_edges(posterior: DynamicPosterior) -> Edges:
    """Find the changes that last, and the single outliers that the states could follow."""
    xp, count = get_namespace(posterior), posterior.observed.sum(dtype=np.int32)
    ranks = np.arange(len(posterior.y), dtype=np.int32)
    valid = (ranks > 0) & (ranks < count)
    changes = _compute_adjusted_changes(posterior, valid)
    scale = _compute_robust_scale(changes, valid)
    changes = changes / scale
    series, sizes = xp.cumsum(changes), abs(changes)

    filtered = compute_running_median(series, count, -1, 3)
    lasting = abs(xp.diff(filtered, prepend=filtered[:1])) > _CHANGE_THRESHOLD
    after, before = (
        compute_running_median(series, count, first, _SHIFT_WINDOW) for first in (0, -_SHIFT_WINDOW)
    )
    shift_scale = xp.minimum(_compute_robust_scale(after - before, valid), _SHIFT_WINDOW**0.5)
    lasting |= abs(after - before) > _SHIFT_THRESHOLD * shift_scale

    # Following an outlier inflates the innovations' variance, and ignoring it costs a t tail.
    n, change_count = count.astype(series.dtype), 2 - ((ranks == 1) | (ranks == count - 1))
    following_cost = n / 2 * xp.log1p(change_count.astype(series.dtype) * sizes**2 / n)
    ignoring_cost = _OUTLIER_TAIL_INDEX * xp.log(xp.maximum(sizes, 1))
    followable = (sizes > _CHANGE_THRESHOLD) & (following_cost < ignoring_cost + _LOG_MASS_MARGIN)

    sizes = xp.where(valid & (lasting | followable) & (sizes > _MIN_EDGE_SIZE), sizes, 0)
    sizes = xp.pad(sizes, (0, EDGE_COUNT))
    largest = xp.argsort(-sizes, stable=True)[:EDGE_COUNT].astype(np.int32)
    return Edges(xp.where(sizes[largest] > 0, largest, 0), sizes[largest], series, scale)


def compute_running_median(values: AnyArray, count: AnyArray, first: int, width: int) -> AnyArray:
    """Return medians of `width` values from index t + `first`, kept within the first `count`."""
    xp = get_namespace(values, count)
    starts = np.arange(first, first + len(values), dtype=np.int32)
    starts = xp.clip(starts, 0, xp.maximum(count - width, 0))
    windows = xp.minimum(starts[:, None] + np.arange(width, dtype=np.int32), count - 1)
    return xp.sort(values[windows], axis=1)[:, width // 2]


def _compute_robust_scale(values: AnyArray, valid: AnyArray) -> AnyArray:
    return median(abs(values), valid & (values != 0)) / _MEDIAN_ABSOLUTE_NORMAL


def _compute_adjusted_changes(posterior: DynamicPosterior, valid: AnyArray) -> AnyArray:
    """Return the changes between observed rows, less those of the season, predictors and trend."""
    xp, parts, dtype = get_namespace(posterior), posterior.components, posterior.y.dtype
    times = xp.argsort(~posterior.observed, stable=True)
    columns = [posterior.y[times, None], posterior.loadings[times, parts.first_column :]]
    columns += [times[:, None] % parts.period == np.arange(1, parts.period)]
    columns += [times[:, None]] * parts.trend
    table = xp.concatenate([each.astype(dtype) for each in columns], axis=1)
    table = xp.where(valid[:, None], xp.diff(table, axis=0, prepend=table[:1]), 0)
    changes = table[:, 0]
    if table.shape[1] > 1:
        changes = _compute_robust_residuals(changes, table[:, 1:], valid)
    if parts.trend:
        steps, count = xp.maximum(table[:, -1], 1), valid.sum(dtype=np.int32) + 1
        first = -(_SLOPE_WINDOW // 2)
        slopes = compute_running_median(changes / steps, count, first, _SLOPE_WINDOW)
        changes = steps * (changes / steps - slopes)
    return xp.where(valid, changes, 0)


def _compute_robust_residuals(y: AnyArray, X: AnyArray, valid: AnyArray) -> AnyArray:
    """Regress by iteratively reweighted least squares, with the weights of Cauchy errors."""
    xp, column_count = get_namespace(y), X.shape[1]
    X = X / xp.maximum(abs(X).max(axis=0), np.finfo(y.dtype).tiny)
    ridge = 1e-6 * np.eye(column_count, dtype=y.dtype)

    def reweight(residuals: AnyArray) -> AnyArray:
        # The columns can fit as many rows exactly, so the median is that of the other rows.
        nonzero = valid & (residuals != 0)
        count = nonzero.sum(dtype=np.int32)
        rank = xp.minimum((count + column_count) // 2, count - 1)
        scale = select_order_statistic(abs(residuals), nonzero, rank)
        weighted = X.T / (1 + (residuals / (3 * scale)) ** 2)
        return residuals - X @ xp.linalg.solve(weighted @ X + ridge, weighted @ residuals)

    return repeat(_REGRESSION_STEPS, reweight, y)
