"""Robust centres and scales of the data, and the default priors that come from them."""

import math
from typing import NamedTuple

from jsm import priors
from jsm.common.arrays import (
    AnyArray,
    compute_triangular_factor,
    get_namespace,
    median,
    reduce_rows,
    select_spaced_rows,
)
from jsm.data.dataset import Data
from jsm.models.parts.rows import compute_responses, compute_root_weights

MAD_TO_SD = 1.4826
_Z_SCORE_THRESHOLD = 10.0  # spreads from the median, beyond which a row of X is down-weighted
_PRIOR_WIDTH = 100.0  # prior deviations of the fitted values, in units of `compute_prior_scale`
_UNIDENTIFIED_WIDTH = 2.5  # and of a standardised coefficient that the data cannot determine

_MIN_SAMPLE_SIZE = 4096
_SAMPLE_ROWS_PER_COLUMN = 40


class DesignStatistics(NamedTuple):
    """The data, centred if there is an intercept. Rows that do not count are zero."""

    y: AnyArray
    X: AnyArray
    observed: AnyArray
    uncensored: AnyArray
    half_widths: AnyArray  # the distance from y to the nearer end of its censoring interval
    interval_shifts: AnyArray  # of y from the middle of that interval
    root_weights: AnyArray
    y_centre: AnyArray
    y_spread: AnyArray
    x_centre: AnyArray
    x_spread: AnyArray
    max_robust_z_scores: (
        AnyArray  # of each row of X: its greatest distance from a median, in spreads
    )
    axes: AnyArray  # rows: the principal axes of the downweighted, standardised columns
    deviations: AnyArray  # along each axis
    flat_axes: AnyArray  # which deviations are only rounding error
    intercept: bool

    @property
    def count(self) -> AnyArray:
        return self.observed.sum(dtype=self.y.dtype)

    @property
    def rank(self) -> AnyArray:
        return (~self.flat_axes).sum(dtype=self.y.dtype) + self.intercept

    @property
    def leverage_weights(self) -> AnyArray:
        return _compute_leverage_weights(self.max_robust_z_scores, self.observed)

    def sample_rows(self) -> "DesignStatistics | None":
        """Enough rows for a rough fit, or None if that would save little."""
        if (rows := _sample_rows(self.observed, len(self.x_centre))) is None:
            return None
        index, counts = rows
        names = (
            "y",
            "X",
            "observed",
            "uncensored",
            "half_widths",
            "root_weights",
            "max_robust_z_scores",
        )
        taken = {name: (getattr(self, name)[index].T * counts).T for name in names}
        return self._replace(**taken)

    @property
    def design(self) -> AnyArray:
        xp = get_namespace(self.y)
        ones = xp.ones((len(self.y), int(self.intercept)), self.y.dtype) * self.observed[:, None]
        return xp.concatenate([ones, self.X], axis=1)

    @property
    def dependent_columns(self) -> AnyArray:
        """Which columns are constant, or combinations of others."""
        return (self.axes**2 * self.flat_axes[:, None]).sum(axis=0) > 1e-6


def compute_design_statistics(data: Data) -> DesignStatistics:
    xp, observed, dtype = get_namespace(data), data.observed, data.y.dtype
    y, shifts = compute_responses(data)
    table = xp.where(observed, xp.concatenate([y[None], data.X.T]), 0)  # one variable a row
    index, counts = _sample_rows(observed, data.X.shape[1]) or (slice(None), observed)
    centres = median(table[:, index], counts) if data.intercept else xp.zeros(len(table), dtype)
    table = xp.where(observed, table - centres[:, None], 0)
    spreads = _compute_spreads(abs(table[:, index]) * counts, abs(table).max(axis=1), centres)
    y, X, x_centre, x_spread = table[0].copy(), table[1:].T, centres[1:], spreads[1:]

    del table  # to free its memory once X is centred again
    max_robust_z_scores = xp.max(abs(X) / x_spread, axis=1, initial=0)
    leverage_weights = _compute_leverage_weights(max_robust_z_scores, observed)
    if data.intercept:
        # Medians do not respect linear relations between the columns, and means do.
        shift = (leverage_weights[:, None] ** 2 * X).sum(axis=0) / (leverage_weights**2).sum()
        X, x_centre = xp.where(observed[:, None], X - shift, 0), x_centre + shift
    count = observed.sum(dtype=dtype)
    downweighted = reduce_rows(
        lambda i: leverage_weights[i, None] * X[i] / x_spread / xp.sqrt(count), X
    )
    deviations, axes = _compute_principal_axes(downweighted)
    # In float32 a wider margin would take in a year and its square.
    margin = xp.finfo(dtype).eps * (4 if dtype.itemsize == 8 else 1)
    rounding = margin * (abs(axes) * (1 + abs(x_centre) / x_spread)).sum(axis=1)
    flat_axes = deviations <= rounding + 8 * xp.finfo(dtype).eps * xp.max(deviations, initial=0)

    margins = data.half_widths - abs(shifts)
    return DesignStatistics(
        *(y, X, observed, data.uncensored, margins, shifts, compute_root_weights(data)),
        *(centres[0], spreads[0], x_centre, x_spread, max_robust_z_scores),
        *(axes, deviations, flat_axes, data.intercept),
    )


def _sample_rows(observed: AnyArray, columns: int) -> tuple[AnyArray, AnyArray] | None:
    size = max(_MIN_SAMPLE_SIZE, _SAMPLE_ROWS_PER_COLUMN * columns)
    return select_spaced_rows(observed, size) if len(observed) > 2 * size else None


def _compute_leverage_weights(max_robust_z_scores: AnyArray, observed: AnyArray) -> AnyArray:
    """The factor that shrinks each row of X, which is 1 for all but outlying rows."""
    xp = get_namespace(max_robust_z_scores)
    return xp.where(
        observed, _Z_SCORE_THRESHOLD / xp.maximum(max_robust_z_scores, _Z_SCORE_THRESHOLD), 0
    )


def _compute_spreads(distances: AnyArray, greatest: AnyArray, centres: AnyArray) -> AnyArray:
    """Median distances from the centres. Ties are ignored, or a dummy would have no spread."""
    xp = get_namespace(distances)
    rounding = 2 * xp.finfo(distances.dtype).eps * abs(centres)  # 0.1 + 0.2 ties with 0.3
    spreads = MAD_TO_SD * median(distances, distances > rounding[:, None])
    constant = xp.where(centres == 0, 1, abs(centres))
    # A sample of the rows can miss a rare dummy.
    otherwise = xp.where(greatest > rounding, MAD_TO_SD * greatest, constant)
    return xp.where(spreads < math.inf, spreads, otherwise)


def _compute_principal_axes(X: AnyArray) -> tuple[AnyArray, AnyArray]:
    xp, p = get_namespace(X), X.shape[1]
    if p == 0:
        return xp.zeros(0, X.dtype), xp.zeros((0, 0), X.dtype)
    square = compute_triangular_factor(xp.concatenate([X, xp.zeros((p, p), X.dtype)]))
    _, deviations, axes = xp.linalg.svd(square)
    return deviations, axes


def build_default_beta(
    statistics: DesignStatistics, prior_scale: AnyArray
) -> priors.MultivariateNormal:
    """N(0, (100 prior_scale)^2 n (X'X)^-1), which is equally weak in every direction.

    That would be improper where X'X is singular, and would leave sigma undetermined if no degrees
    of freedom remain. There, standardised coefficients have a deviation of 2.5 spreads of y.
    """
    xp = get_namespace(statistics.y)
    undetermined = statistics.flat_axes | (statistics.count <= statistics.rank)
    weak = statistics.deviations / (_PRIOR_WIDTH * prior_scale)
    precisions = xp.where(undetermined, 1 / (_UNIDENTIFIED_WIDTH * statistics.y_spread), weak)
    root = precisions[:, None] * statistics.axes * statistics.x_spread
    return priors.MultivariateNormal(xp.zeros_like(statistics.y_spread), root)


def build_default_intercept(statistics: DesignStatistics, prior_scale: AnyArray) -> priors.Prior:
    """The fitted value at the centre of X is normal around the median of y."""
    at = statistics.x_centre if len(statistics.x_centre) else 0 * statistics.y_centre
    return priors.CentredNormal(statistics.y_centre, _PRIOR_WIDTH * prior_scale, at)


def compute_prior_scale(statistics: DesignStatistics, coefficients: AnyArray) -> AnyArray:
    """How far fitted values may stray from the centre of y, given those of a fit without priors.

    The spread of y alone would miss a large effect on a minority of the rows.
    """
    xp, fitted = (
        get_namespace(statistics.y),
        statistics.leverage_weights * (statistics.design @ coefficients),
    )
    return xp.hypot(statistics.y_spread, xp.linalg.norm(fitted) / xp.sqrt(statistics.count))


def build_default_sigma2(residual_spread: AnyArray) -> priors.Prior:
    """Worth one residual of half the robust spread."""
    half = get_namespace(residual_spread).full_like(residual_spread, 0.5)
    return priors.InverseGamma(half, residual_spread**2 / 8)
