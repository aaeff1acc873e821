"""A multistart search for the local maxima of a surrogate posterior in a linear predictor.

It runs on NumPy or JAX, and is deterministic, because default priors depend on its result. The
coefficients must be whitened: the columns' weighted Gram matrix is near the identity.
"""

from typing import NamedTuple

import numpy as np

from jsm.common.arrays import (
    AnyArray,
    get_namespace,
    map_sequentially,
    repeat,
    repeat_while,
    set_entry,
    solve_positive_definite,
)
from jsm.models.modes.subsets import select_row_subsets
from jsm.models.modes.surrogates import Surrogate
from jsm_kernels.conditionals.coefficients import compute_column_products, unpack_gram

MAX_MODES = 8
_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COLUMN = 400, 20
_REDESCENDING_STEPS, _LIKELIHOOD_STEPS = 4, 3
_MAX_REFINEMENT_STEPS = 40
_TOLERANCE = 0.03  # of a refinement step, in the units of `Surrogate.compute_distance`
_LOG_DENSITY_MARGIN, _MARGIN_PER_ROW = 15.0, 0.1


class Fits(NamedTuple):
    """A fixed number of entries, of which the first `count` are valid."""

    coefficients: AnyArray  # (fit, column)
    scales: AnyArray  # see `surrogates`
    count: AnyArray


class Objective(NamedTuple):
    """A surrogate likelihood of `coefficients @ columns`, and a normal prior."""

    columns: AnyArray
    products: AnyArray | None  # see `compute_column_products`
    surrogate: Surrogate
    prior_precision: AnyArray
    prior_shift: AnyArray

    def solve_step(
        self, coefficients: AnyArray, weights: AnyArray, gradients: AnyArray
    ) -> AnyArray:
        """The coefficients after a weighted least-squares step, for each fit."""
        xp, columns, size = get_namespace(self), self.columns, len(self.columns)
        gradient = gradients @ columns.T + self.prior_shift - coefficients @ self.prior_precision

        def solve(grams: AnyArray, gradient: AnyArray) -> AnyArray:
            # Damping keeps a direction that the weighted rows do not determine where it is.
            precisions, identity = grams + self.prior_precision, xp.eye(size, dtype=columns.dtype)
            damping = xp.finfo(columns.dtype).eps ** 0.75 * identity * (1 + size * precisions)
            return solve_positive_definite(precisions + damping, gradient)

        def solve_one(index: AnyArray) -> AnyArray:
            return solve(((columns * weights[index]) @ columns.T)[None], gradient[index][None])[0]

        # Without products, all the fits' Gram matrices may not fit in memory. For a single fit,
        # reading the products takes longer than multiplying the columns.
        if self.products is None or len(weights) == 1:
            return coefficients + map_sequentially(solve_one, xp.arange(len(weights)))
        return coefficients + solve(unpack_gram(weights @ self.products.T, size), gradient)

    def ascend(
        self, coefficients: AnyArray, scales: AnyArray, redescending: AnyArray
    ) -> tuple[AnyArray, AnyArray, AnyArray]:
        """The coefficients and scales after one step, and the log densities before it."""
        found = self.surrogate.linearize(coefficients @ self.columns, scales, redescending)
        pull = self.prior_shift - coefficients @ self.prior_precision / 2
        log_densities = found.log_densities + (pull * coefficients).sum(axis=1)
        moved = self.solve_step(coefficients, found.weights, found.gradients)
        return moved, found.scales, log_densities


def build_objective(
    columns: AnyArray, surrogate: Surrogate, prior_precision: AnyArray, prior_shift: AnyArray
) -> Objective:
    products = compute_column_products(columns, surrogate.response)
    return Objective(columns, products, surrogate, prior_precision, prior_shift)


def get_sample_size(column_count: int) -> int:
    """How many rows `explore_modes` needs."""
    return max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COLUMN * column_count)


def explore_modes(objective: Objective, scales: AnyArray, remoteness: AnyArray, count: int) -> Fits:
    """Up to `count` distinct fits, best first, from a few ascent steps at many starts.

    Zero coefficients are a known fit, with unit sigma. Every start has these `scales`. Observed
    rows come first, and `remoteness` is as in `select_row_subsets`.
    """
    xp, surrogate = get_namespace(objective), objective.surrogate
    observed = surrogate.counts > 0
    subsets = select_row_subsets(objective.columns, surrogate.response, observed, remoteness)
    weights = subsets * surrogate.counts
    zeros = xp.zeros((len(weights), len(objective.columns)), weights.dtype)

    def step(carry: tuple[AnyArray, ...]) -> tuple[AnyArray, ...]:
        index, coefficients, scales, _ = carry
        return index + 1, *objective.ascend(coefficients, scales, index < _REDESCENDING_STEPS)

    first = objective.solve_step(zeros, weights, weights * surrogate.response)
    carry = xp.asarray(0), first, scales + 0 * first[:, :1], zeros[:, 0]
    _, coefficients, scales, values = repeat(_REDESCENDING_STEPS + _LIKELIHOOD_STEPS, step, carry)

    eta, values = coefficients @ objective.columns, xp.where(xp.isnan(values), -xp.inf, values)
    floor = values.max() - _LOG_DENSITY_MARGIN - _MARGIN_PER_ROW * surrogate.counts.sum()

    def select(carry: tuple[AnyArray, ...]) -> tuple[AnyArray, ...]:
        index, chosen, values = carry
        best = xp.argmax(values)
        distinct = surrogate.compute_distance(eta, scales, eta[best], scales[best]) > 1
        return index + 1, set_entry(chosen, index, best), xp.where(distinct, values, -xp.inf)

    def has_more(carry: tuple[AnyArray, ...]) -> AnyArray:
        return (carry[0] < count) & (carry[2].max() > floor)

    found, chosen, _ = repeat_while(has_more, select, (xp.asarray(0), xp.zeros(count, int), values))
    return Fits(coefficients[chosen], scales[chosen], found)


def refine_modes(objective: Objective, starts: Fits) -> Fits:
    """Ascend from each start in turn, until it converges or joins a mode that is already found."""
    xp, surrogate, columns = get_namespace(objective), objective.surrogate, objective.columns
    slots = xp.arange(len(starts.scales))

    def step(carry: tuple[AnyArray, AnyArray, Fits, Fits]) -> tuple[AnyArray, AnyArray, Fits, Fits]:
        index, step_count, starts, modes = carry
        old, old_scales = starts.coefficients[index], starts.scales[index]
        new, new_scales, _ = objective.ascend(old[None], old_scales[None], xp.asarray(False))
        # The first free slot holds the previous iterate, so one pass gives every distance.
        known = set_entry(modes.coefficients, modes.count, old)
        known_scales = set_entry(modes.scales, modes.count, old_scales)
        rows = slice(modes.count + 1 if xp is np else None)
        distances = surrogate.compute_distance(
            known[rows] @ columns, known_scales[rows], new @ columns, new_scales
        )
        change = distances[modes.count]
        is_duplicate = xp.any((distances < 1) & (slots[rows] < modes.count)) | xp.isnan(change)
        is_done = is_duplicate | (change < _TOLERANCE) | (step_count >= _MAX_REFINEMENT_STEPS)
        starts = Fits(
            set_entry(starts.coefficients, index, new[0]),
            set_entry(starts.scales, index, new_scales[0]),
            starts.count,
        )
        modes = Fits(known, known_scales, modes.count + (is_done & ~is_duplicate))
        return index + is_done, xp.where(is_done, 0, step_count + 1), starts, modes

    zero = 0 * starts.count
    carry = zero, zero, starts, starts._replace(count=zero)
    return repeat_while(lambda carry: carry[0] < starts.count, step, carry)[3]
