"""Heavy-tailed likelihoods in closed form, which stand in for a model's own during the search.

They run on NumPy or JAX. Each method takes linear predictors (fit, row) and `scales` (fit, 2),
which holds sigma^2 and nu.
"""

import math
from typing import NamedTuple, Protocol

from jsm.common.arrays import AnyArray, get_namespace

MAX_NU = 30.0
_MAX_RESIDUAL = 1e15  # so that its square is finite in float32
_REDESCENDING_RATIO = 6.0  # of the geometric mean of sigma^2 + r^2 to sigma^2
_MAX_WEIGHT_RATIO = 3.0
_MAX_VARIANCE_RATIO = 2.2


class Linearization(NamedTuple):
    """The weighted least-squares problem for one ascent step."""

    weights: AnyArray
    gradients: AnyArray  # of the log likelihood with respect to each linear predictor
    scales: AnyArray  # after their own ascent step
    log_densities: AnyArray  # before the step, up to a constant that depends on nu


class Surrogate(Protocol):
    @property
    def response(self) -> AnyArray:
        """The target of a least-squares fit to a subset of the rows."""

    @property
    def counts(self) -> AnyArray:
        """How many observations each row stands for: zero if it is masked."""

    def linearize(self, eta: AnyArray, scales: AnyArray, redescending: AnyArray) -> Linearization:
        """If `redescending`, the weights fall faster than the likelihood's, to leave a mode."""

    def compute_distance(self, eta: AnyArray, scales: AnyArray, *reference: AnyArray) -> AnyArray:
        """From the fit whose `eta` and `scales` are `reference`. Below 1, they share a mode."""


class StudentSurrogate(NamedTuple):
    """Student-t errors, with nu between two bounds and sigma^2 fixed or inverse gamma."""

    response: AnyArray
    counts: AnyArray
    rank: AnyArray  # of the design, as the degrees of freedom that the coefficients use
    nu_bounds: tuple[AnyArray, AnyArray]
    sigma2_prior: tuple[AnyArray, AnyArray] | None  # its shape and scale; None if it is fixed
    sides: AnyArray | None  # +1 or -1 if a true response is above or below the recorded one, or 0

    def _compute_residuals(self, eta: AnyArray) -> AnyArray:
        """Zero for a censored row whose limit the fit respects."""
        xp = get_namespace(self)
        residuals = xp.clip(self.response - eta, -_MAX_RESIDUAL, _MAX_RESIDUAL)
        return (
            residuals if self.sides is None else xp.where(self.sides * residuals < 0, 0, residuals)
        )

    def linearize(self, eta: AnyArray, scales: AnyArray, redescending: AnyArray) -> Linearization:
        """EM for the coefficients, and approximate Fisher scoring for sigma and nu.

        The `redescending` weights are those of Geman and McClure, at a geometric-mean scale. A
        censored row counts, as a response at its limit, only where the fit contradicts it.
        """
        xp, residuals, counts = get_namespace(self), self._compute_residuals(eta), self.counts
        if self.sides is not None:
            counts = xp.where((self.sides != 0) & (residuals == 0), 0, counts)
        sigma2, nu, count = scales[:, 0], scales[:, 1], xp.maximum(counts.sum(axis=-1), 1)
        spreads = (nu * sigma2)[:, None] + residuals**2
        ratios, log_spreads = counts * (nu * sigma2)[:, None] / spreads, counts * xp.log(spreads)
        mean_log_spread = log_spreads.sum(axis=1) / count
        mean_log_ratio = mean_log_spread - xp.log(nu * sigma2)
        mean_square = (nu + 1) * (1 - ratios.sum(axis=1) / count)

        # 1 / nu + 1 / (2 nu^2 + 0.59) approximates digamma((nu + 1) / 2) - digamma(nu / 2).
        nu_gradient = (nu / (2 * nu * nu + 0.59) + mean_square - nu * mean_log_ratio) / 2
        nu_gradient += (mean_square - 1) / (nu + 1) + (2 - nu / 10) / count
        nu_step = nu_gradient / (1.5 / (nu + 1.2) ** 2 + (1 + nu / 10) / count)
        new_nu = xp.clip(nu * xp.exp(xp.clip(nu_step, -0.5, 0.5)), *self.nu_bounds)

        new_sigma2 = sigma2
        log_densities = -count * (xp.log(sigma2) + (nu + 1) * mean_log_ratio) / 2
        if self.sides is not None:
            # A tail probability is about the density times the residual, and a density has a
            # constant of about -1, which now depends on the fit through `count`.
            log_densities += (log_spreads * abs(self.sides)).sum(axis=1) / 2 - count
        if self.sigma2_prior is not None:
            shape, scale = self.sigma2_prior
            degrees = xp.maximum(count - self.rank, 1) + 2 * shape
            factor = (count * mean_square + 2 * scale / sigma2) / degrees
            factor = xp.clip(factor, 1e-3, 1e3) ** ((nu + 3) / (nu + 0.5))
            # sigma (nu + 1) / nu is orthogonal to nu, so the step in nu leaves it fixed.
            new_sigma2 = sigma2 * factor * ((1 + 1 / nu) / (1 + 1 / new_nu)) ** 2
            geometric = xp.exp(mean_log_spread) / (_REDESCENDING_RATIO * nu)
            new_sigma2 = xp.where(redescending, geometric, new_sigma2)
            new_sigma2 = xp.maximum(new_sigma2, xp.finfo(eta.dtype).eps ** 2)
            log_densities += (self.rank / 2 - shape) * xp.log(sigma2) - scale / sigma2

        weights = ratios * ((nu + 1) / (nu * sigma2))[:, None]
        weights = xp.where(redescending, weights * ratios, weights)
        new_scales = xp.stack([new_sigma2, new_nu], axis=1)
        return Linearization(weights, weights * residuals, new_scales, log_densities)

    def compute_distance(self, eta: AnyArray, scales: AnyArray, *reference: AnyArray) -> AnyArray:
        """By the greatest ratio between the two fits' weights for a row, and by their sigmas."""
        xp, (other_eta, other_scales) = get_namespace(self), reference
        sigma2, other_sigma2 = scales[..., 0], other_scales[..., 0]
        floor = (sigma2 + other_sigma2)[..., None]
        spreads = (floor + self._compute_residuals(each) ** 2 for each in (eta, other_eta))
        of_rows = _compute_log_ratio(self.counts > 0, *spreads) / math.log(_MAX_WEIGHT_RATIO)
        return xp.maximum(
            of_rows, abs(xp.log(sigma2 / other_sigma2)) / math.log(_MAX_VARIANCE_RATIO)
        )


class ThresholdSurrogate(NamedTuple):
    """Binomial counts under the Cauchy link, which has the most modes. It ignores `scales`."""

    response: AnyArray  # successes less failures, over the trials
    counts: AnyArray  # the trials
    offset: AnyArray

    def linearize(self, eta: AnyArray, scales: AnyArray, redescending: AnyArray) -> Linearization:
        """Newton's step, with the negative curvature of a misclassified row made positive."""
        xp = get_namespace(self)
        eta = xp.clip(eta + self.offset, -1e6, 1e6)
        spread, tail = 1 + eta * eta, xp.arctan2(xp.ones_like(eta), abs(eta)) / math.pi
        weights = gradients = log_densities = 0 * eta
        for sign in (1, -1):
            counts = self.counts * (1 + sign * self.response) / 2
            probability = xp.where(sign * eta > 0, 1 - tail, tail)
            slope = 1 / (math.pi * spread * probability)
            log_densities = log_densities + counts * xp.log(probability)
            counts = xp.where(redescending, counts * xp.minimum(10 * probability, 1), counts)
            gradients = gradients + sign * counts * slope
            weights = weights + counts * slope * (slope + 2 * xp.maximum(sign * eta, 0) / spread)
        return Linearization(weights, gradients, scales, log_densities.sum(axis=1))

    def compute_distance(self, eta: AnyArray, scales: AnyArray, *reference: AnyArray) -> AnyArray:
        """By the greatest ratio between the margins by which the two fits misclassify a row."""
        xp = get_namespace(self)
        margins = (
            2 + xp.maximum(-xp.sign(self.response) * (each + self.offset), 0)
            for each in (eta, reference[0])
        )
        return _compute_log_ratio(self.counts > 0, *margins) / math.log(2)


def _compute_log_ratio(included: AnyArray, first: AnyArray, second: AnyArray) -> AnyArray:
    """The greatest absolute one along the last axis."""
    xp = get_namespace(first, second)
    ratios = xp.maximum(first, second) / xp.minimum(first, second)
    return xp.log(xp.max(xp.where(included, ratios, 1), axis=-1))
