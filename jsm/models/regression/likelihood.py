"""The likelihood of a continuous response, which may be censored.

Its methods take the `residuals` of the recorded responses. The state holds `scale`, a position of
`ErrorScale`, and the rows' `precisions`. It may also hold `excess`, by which each censored response
exceeds its recorded value, and a family's `latents`.
"""

import math

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jsm.common.arrays import AnyArray
from jsm.data.dataset import Data
from jsm.families import Family, Normal
from jsm.families.stable import LatentFamily
from jsm.models.parts.dense import WorkingResponse
from jsm.models.parts.errors import ErrorScale, compute_collapsed_log_density, update_precisions
from jsm.models.parts.rows import scale_excess_bounds
from jsm.models.response import State
from jsm_kernels import draw_sigma2, truncated_normal
from jsm_kernels.rows import derive_shard_key, sum_over_shards
from jsm_kernels.variates.inversion import compute_skewed_log_mass, log_mass_between


def is_conjugate(errors: Family, data: Data) -> bool:
    """Whether the likelihood needs only cross-products, so that the rows can be compressed."""
    return isinstance(errors, Normal) and data.censoring is None


class ContinuousLikelihood(eqx.Module):
    scales: ErrorScale
    count: Array  # of the observed rows
    observed: Array | None
    excess_bounds: tuple[Array, Array] | None  # if any response is censored
    has_shared_scale: bool = eqx.field(static=True)

    @classmethod
    def build(
        cls, scales: ErrorScale, data: Data, interval_shifts: AnyArray, has_shared_scale: bool
    ) -> "ContinuousLikelihood":
        bounds = None
        if data.censoring is not None:
            lower, upper = scale_excess_bounds(data, interval_shifts)
            bounds = lower / scales.unit, upper / scales.unit
        is_complete = data.mask is None and data.weights is None
        count, observed = data.observed.sum(dtype=data.y.dtype), data.observed
        return cls(scales, count, None if is_complete else observed, bounds, has_shared_scale)

    @property
    def is_normal(self) -> bool:
        return isinstance(self.scales.errors, Normal)

    @property
    def is_censored(self) -> bool:
        return self.excess_bounds is not None

    @property
    def is_conjugate(self) -> bool:
        return self.is_normal and not self.is_censored

    @property
    def keeps_latents(self) -> bool:
        return isinstance(self.scales.errors, LatentFamily)

    @property
    def collapses(self) -> bool:
        """Whether every latent variable is integrated out of the density that the sweep uses."""
        return not (self.keeps_latents or self.is_censored)

    @property
    def can_redraw_latents(self) -> bool:
        return not (self.keeps_latents or (self.is_censored and self.scales.has_drift))

    def where_observed(self, values: Array, otherwise: float) -> Array:
        return values if self.observed is None else jnp.where(self.observed, values, otherwise)

    def standardise(self, state: State, residuals: Array) -> tuple[Family, Array]:
        """The family with values for its parameters, and the true responses' errors over sigma."""
        log_sigma, errors = self.scales.constrain(state["scale"])
        return errors, (residuals + state.get("excess", 0)) * jnp.exp(-log_sigma)

    def compute_error_density(self, state: State, residuals: Array) -> Array:
        """The log density of this shard's standardised errors, given any `excess` and `latents`."""
        errors, x = self.standardise(state, residuals)
        if self.is_conjugate:  # whose rows may be compressed, and so have no mask
            return -(jnp.sum(x * x) + self.count * math.log(2 * math.pi)) / 2
        if self.has_shared_scale:
            return errors.shared_log_density(x, self.observed)  # type: ignore[attr-defined]
        return compute_collapsed_log_density(errors, x, self.observed, state.get("latents"))

    def compute_log_jacobian(self, state: State) -> Array:
        """Of dividing every residual by sigma."""
        return -self.count * self.scales.constrain(state["scale"])[0]

    def compute_log_likelihood(self, state: State, residuals: Array) -> Array:
        density = sum_over_shards(self.compute_error_density(state, residuals))
        return density + self.compute_log_jacobian(state)

    def compute_censored_log_likelihood(self, state: State, residuals: Array) -> Array:
        """Of this shard's rows, with the censored responses integrated out too."""
        log_sigma, errors = self.scales.constrain(state["scale"])
        is_censored, lower, upper = self._compute_error_bounds(log_sigma, residuals)
        compute_log_mass = log_mass_between if errors.drift is None else compute_skewed_log_mass
        masses = compute_log_mass(errors.log_cdf, lower, upper)
        densities = errors.log_density(jnp.where(is_censored, 1, residuals * jnp.exp(-log_sigma)))
        return jnp.sum(
            self.where_observed(jnp.where(is_censored, masses, densities - log_sigma), 0)
        )

    def _compute_error_bounds(self, log_sigma: Array, residuals: Array) -> tuple[Array, ...]:
        """Whether each row is censored, and the bounds on its standardised error if so."""
        assert self.excess_bounds is not None
        lower, upper = self.excess_bounds

        def standardise(bound: Array, otherwise: float) -> Array:
            value = (residuals + jnp.where(jnp.isinf(bound), 0, bound)) * jnp.exp(-log_sigma)
            return jnp.where(lower < upper, jnp.where(jnp.isinf(bound), bound, value), otherwise)

        return lower < upper, standardise(lower, -1), standardise(upper, 1)

    def initialize_latents(self, state: State, residuals: Array) -> State:
        latents = {"precisions": jnp.ones_like(residuals)}
        if self.is_censored:
            latents["excess"] = jnp.zeros_like(residuals)
        if isinstance((pair := self.standardise(state, residuals))[0], LatentFamily):
            latents["latents"] = pair[0].initialize_latents(pair[1])
        return latents

    def draw_normal_scale(self, key: Array, state: State, residuals: Array) -> State:
        """sigma given the coefficients, when the errors are normal."""
        sigma2 = draw_sigma2(key, residuals, 1.0, *self._sigma2_prior, self.count)
        return {"scale": jnp.log(sigma2)[None] / 2}

    def update_precisions(self, key: Array, state: State, residuals: Array) -> State:
        """Each row's precision given everything else."""
        errors, x = self.standardise(state, residuals)
        if self.has_shared_scale:
            shared = errors.draw_shared_precision(key, x, self.observed)  # type: ignore[attr-defined]
            return {"precisions": jnp.full_like(x, shared)}
        x = self.where_observed(x, 1)
        return update_precisions(derive_shard_key(key), errors, x, state.get("latents"))

    def draw_excess(self, key: Array, state: State, residuals: Array) -> State:
        """The censored responses, which given their precisions are truncated normal (Chib 1992)."""
        assert self.excess_bounds is not None
        (log_sigma, errors), (lower, upper) = (
            self.scales.constrain(state["scale"]),
            self.excess_bounds,
        )
        sigma, variances = jnp.exp(log_sigma), 1 / state["precisions"]
        mean, sd = -residuals, sigma * jnp.sqrt(variances)
        if errors.drift is not None:
            mean += sigma * errors.drift * variances
        z = truncated_normal(derive_shard_key(key), (lower - mean) / sd, (upper - mean) / sd)
        return {"excess": jnp.clip(mean + sd * z, lower, upper)}

    def redraw_latents(self, key: Array, state: State, residuals: Array) -> State:
        """The censored responses, with their precisions integrated out."""
        if self.excess_bounds is None or self.has_shared_scale or not self.can_redraw_latents:
            return {}
        log_sigma, errors = self.scales.constrain(state["scale"])
        x = errors.draw_between(
            derive_shard_key(key), *self._compute_error_bounds(log_sigma, residuals)[1:]
        )
        return {"excess": jnp.clip(x * jnp.exp(log_sigma) - residuals, *self.excess_bounds)}

    @property
    def _sigma2_prior(self) -> tuple[Array, Array]:
        return self.scales.sigma2.shape, self.scales.sigma2.scale / self.scales.unit**2

    def build_working_response(self, state: State) -> WorkingResponse:
        (log_sigma, errors), shifts = self.scales.constrain(state["scale"]), state.get("excess")
        precisions, conditional = None if self.is_normal else state["precisions"], None
        if errors.drift is not None:  # which puts sigma in the mean, where it is not conjugate
            drifts = jnp.exp(log_sigma) * errors.drift / state["precisions"]
            shifts = state.get("excess", 0) - self.where_observed(drifts, 0)
        elif self.scales.free_sigma:
            conditional = self._sigma2_prior[0] + self.count / 2, self._sigma2_prior[1]
        return WorkingResponse(shifts, precisions, conditional)
