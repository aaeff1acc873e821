"""The symmetric stable distributions: positive stable mixing."""

import abc
import math
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jsm.common.arrays import AnyArray, get_namespace
from jsm.common.errors import InputError
from jsm.common.parameters import parameter
from jsm.distributions.scalars import Beta
from jsm.families.base import Family, pointwise
from jsm_kernels import positive_stable, streams
from jsm_kernels.arguments import Shape
from jsm_kernels.special.elementary import log
from jsm_kernels.special.half_line import build_half_line_rule
from jsm_kernels.special.sums import total
from jsm_kernels.variates.stable import log_kanter


class LatentFamily(Family):
    """A family with no exact draw of V given x. Samplers keep its latents, and move them."""

    def draw_precisions(self, key: Array, x: Array) -> Array:
        raise InputError(f"{type(self).__name__} has no exact draw of its precisions given x")

    @abc.abstractmethod
    def initialize_latents(self, x: Array) -> Array:
        """A start that is plausible given x."""

    @abc.abstractmethod
    def sample_latents(self, key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
        """Draws from their own distribution, stacked along a new first axis."""

    @abc.abstractmethod
    def propose_latents(self, uniforms: Array, x: Array) -> Array:
        """Candidates for their distribution given x, from three uniforms for each x along a first
        axis."""

    @abc.abstractmethod
    def compute_log_proposal_ratio(self, latents: Array, x: Array) -> Array:
        """The log density of `propose_latents` less that of their own distribution, up to a
        constant."""

    def update_latents(self, key: Array, latents: Array, x: Array) -> Array:
        """An independence move for each row, which leaves their distribution given x invariant."""
        uniforms = streams.uniform(key, (4, *x.shape), x.dtype)
        proposed = self.propose_latents(uniforms[:3], x)

        def log_weight(latents: Array) -> Array:
            log_v, log_ratio = (
                self.compute_log_variances(latents),
                self.compute_log_proposal_ratio(latents, x),
            )
            return -(log_v + x * x * jnp.exp(-log_v)) / 2 - log_ratio

        is_accepted = log(uniforms[3]) < log_weight(proposed) - log_weight(latents)
        return jnp.where(is_accepted, proposed, latents)

    @abc.abstractmethod
    def compute_log_variances(self, latents: Array) -> Array:
        """log V. The latents' own distribution must not depend on the parameters."""

    def total_log_density_given(self, latents: Array, x: Array, observed: Array | None) -> Array:
        """`total_log_density` given the latents, up to a constant."""
        log_variances = self.compute_log_variances(latents)
        terms = log_variances + x * x * jnp.exp(-log_variances)
        return -total(terms if observed is None else jnp.where(observed, terms, 0)) / 2


class Stable(LatentFamily):
    """Characteristic function exp(-|t|^alpha): Cauchy at alpha = 1, and N(0, 2) at alpha = 2.

    V is twice a positive stable variable, made from a uniform and an exponential (Kanter 1975).
    """

    alpha: Any = parameter(lambda: Beta(2.0, 1.0, 0.5, 2.0), lower=0, upper=2, includes_upper=True)
    tail_parameter: ClassVar[str] = "alpha"

    @pointwise
    def log_density(self, x: Array) -> Array:
        """By Fourier inversion along a ray on which the integrand decays instead of oscillating."""
        nodes, weights = build_half_line_rule(x.dtype)
        size, angle = jnp.abs(x)[..., None], math.pi / 4 / jnp.maximum(self.alpha, 1)
        step = jnp.exp(1j * angle) / jnp.maximum(size, 1)
        t = step * nodes
        decay = -((nodes * jnp.abs(step)) ** self.alpha) * jnp.exp(1j * angle * self.alpha)
        # Far out, subtracting 1, whose integral is imaginary, avoids cancellation.
        transform = jnp.where(size > 1, jnp.expm1(decay), jnp.exp(decay))
        density = jnp.sum(weights * jnp.real(step * jnp.exp(1j * size * t) * transform), axis=-1)
        density = jnp.maximum(density / math.pi, jnp.finfo(x.dtype).tiny)
        normal = (self.alpha == 2) | jnp.isinf(x)
        return jnp.where(normal, -x * x / 4 - math.log(4 * math.pi) / 2, jnp.log(density))

    def sample_variances(self, key: Array, shape: Shape = ()) -> Array:
        return 2 * positive_stable(key, self.values["alpha"] / 2, shape)

    def mixing_moment(self, order: int) -> Array:
        return jnp.where(self.values["alpha"] == 2, 2.0**order, jnp.inf)

    def mixing_transform(self, s: Array) -> Array:
        return jnp.exp(-((2 * s) ** (self.alpha / 2)))

    def tail_index(self) -> AnyArray:
        alpha = self.values["alpha"]
        return get_namespace(alpha).where(alpha == 2, math.inf, alpha)

    def _outlier_uniform(self, x: Array) -> Array:
        """About the uniform that makes V as large as x^2."""
        weight = jnp.sin(math.pi * self.alpha / 2) + 1e-3
        return jnp.minimum(weight * jnp.exp(-self.alpha * log(jnp.abs(x))), 1)

    def initialize_latents(self, x: Array) -> Array:
        return jnp.stack([self._outlier_uniform(x) / 2, jnp.ones_like(x)])

    def sample_latents(self, key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
        u = streams.uniform(key, (2, *shape), dtype)
        return jnp.stack([u[0], -log(u[1])])

    def compute_log_variances(self, latents: Array) -> Array:
        return math.log(2) + log_kanter(jnp.asarray(self.alpha / 2, latents.dtype), *latents)

    def propose_latents(self, uniforms: Array, x: Array) -> Array:
        """From their own distribution, or near an outlier's V."""
        (choice, position, exponential), scale = uniforms, self._outlier_uniform(x)
        near = scale * position / (1 + scale - position)
        return jnp.stack([jnp.where(choice < 0.5, position, near), -log(exponential)])

    def compute_log_proposal_ratio(self, latents: Array, x: Array) -> Array:
        scale = self._outlier_uniform(x)
        return log(1 + (1 + scale) * scale / (scale + latents[0]) ** 2)
