"""The rows of a linear predictor's data: centred, weighted, and zero where they do not count."""

import math
from typing import NamedTuple

from jsm.common.arrays import (
    AnyArray,
    compute_triangular_factor,
    get_namespace,
    median,
    reduce_rows,
    solve_upper,
)
from jsm.data.dataset import Data

_MAX_MIDDLE_DISTANCE, _MIN_SHIFTED_ROW_COUNT = 3.0, 20


class LeastSquares(NamedTuple):
    """The data scaled by the roots of their weights, and the prior as extra rows."""

    design: AnyArray
    response: AnyArray
    prior_design: AnyArray
    prior_response: AnyArray

    def residuals(self, coefficients: AnyArray) -> AnyArray:
        return self.response - self.design @ coefficients

    def improve(self, coefficients: AnyArray, row_scales: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The posterior mean given a precision root for each row, and its own precision root."""
        xp, p = get_namespace(self), len(coefficients)
        residuals = self.residuals(coefficients)
        rows = reduce_rows(
            lambda i: xp.column_stack([self.design[i], residuals[i]]) * row_scales[i, None],
            self.design,
        )
        prior_residuals = self.prior_response - self.prior_design @ coefficients
        extra = xp.column_stack([self.prior_design, prior_residuals])
        factor = compute_triangular_factor(xp.concatenate([rows, extra]))
        root = factor[:p, :p]
        signs = xp.sign(xp.diag(root))
        return coefficients + solve_upper(root, factor[:p, p]), signs[:, None] * root


def centre_rows(data: Data, y_centre: AnyArray, x_centre: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The design and the response of `LeastSquares`, about given centres."""
    xp, observed, weights = get_namespace(data), data.observed, compute_root_weights(data)
    design = xp.where(
        observed[:, None], data.design - xp.pad(x_centre, (int(data.intercept), 0)), 0
    )
    response = xp.where(observed, compute_responses(data)[0] - y_centre, 0)
    return design * weights[:, None], response * weights


def compute_responses(data: Data) -> tuple[AnyArray, AnyArray]:
    """A point in each response's interval, less its offset; and its shift from the middle."""
    shifts = compute_interval_shifts(data)
    return data.y + data.half_widths + shifts - (0 if data.offset is None else data.offset), shifts


def compute_root_weights(data: Data) -> AnyArray:
    xp, observed = get_namespace(data), data.observed
    if data.weights is None:
        return observed.astype(data.y.dtype)
    return xp.sqrt(xp.where(observed, data.weights, 0))


def scale_excess_bounds(data: Data, interval_shifts: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The least and the most by which each true response exceeds `compute_responses`, weighted."""
    xp, observed = get_namespace(data), data.observed
    weights = xp.where(observed, compute_root_weights(data), 1)
    lower, upper = (
        weights * xp.where(observed, x - interval_shifts, 0) for x in data.excess_bounds
    )
    return lower, upper


def compute_interval_shifts(data: Data) -> AnyArray:
    """What moves the middle of an interval that reaches far beyond the other responses, as a top
    bracket up to 99999 does, to a few of their spreads from its nearer end."""
    xp, halves, observed = get_namespace(data), data.half_widths, data.observed
    if data.upper is None:
        return halves
    lower = xp.where(observed, data.y, 0)
    upper, middles = lower + 2 * halves, lower + halves
    centre = median(xp.concatenate([lower, upper]), xp.concatenate([observed, observed]))
    nearest = xp.clip(centre, lower, upper)
    distances = xp.where(observed, abs(nearest - centre), 0)
    spread = xp.where(
        distances.any(),
        distances.sum() / xp.maximum((distances > 0).sum(dtype=lower.dtype), 1),
        xp.min(xp.where(halves > 0, halves, math.inf)),
    )
    limit = xp.where(
        observed.sum() < _MIN_SHIFTED_ROW_COUNT, math.inf, _MAX_MIDDLE_DISTANCE * spread
    )
    return xp.clip(middles, nearest - limit, nearest + limit) - middles
