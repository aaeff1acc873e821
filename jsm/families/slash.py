"""The slash distribution: beta mixing of the precision."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jsm.common.arrays import AnyArray
from jsm.common.parameters import parameter
from jsm.distributions.scalars import Gamma
from jsm.families.base import Family, pointwise
from jsm_kernels import streams
from jsm_kernels.arguments import Shape, output_shape
from jsm_kernels.special.elementary import log, log_cdf_from_tail
from jsm_kernels.special.half_line import build_half_line_rule
from jsm_kernels.special.normal import normal_log_cdf
from jsm_kernels.special.slash import log_power_integral
from jsm_kernels.special.sums import total
from jsm_kernels.variates.truncated_gamma import gamma_below_one

_FAR = 1e15


class Slash(Family):
    """Z / sqrt(w), with w ~ Beta(nu, 1). The tail index is 2 nu (Lange and Sinsheimer 1993)."""

    nu: Any = parameter(lambda: Gamma(2.0, 0.4, lower=0.5), lower=0)
    tail_parameter: ClassVar[str] = "nu"
    closed_cdf: ClassVar[bool] = True

    @pointwise
    def log_density(self, x: Array) -> Array:
        # So far out the density is a power, and x^2 could overflow.
        far = jnp.abs(x) > _FAR
        near = log_power_integral(self.nu + 0.5, jnp.where(far, _FAR, x) ** 2 / 2)
        beyond = (2 * self.nu + 1) * log(jnp.where(far, jnp.abs(x) / _FAR, 1))
        return jnp.log(self.nu / math.sqrt(2 * math.pi)) + near - beyond

    @pointwise
    def log_cdf(self, x: Array) -> Array:
        """F(x) = Phi(x) - x f(x) / (2 nu)."""
        size = jnp.minimum(jnp.where(x < 0, -x, x), jnp.finfo(x.dtype).max)
        log_density = self.log_density(size)
        ratio = jnp.exp(normal_log_cdf(-jnp.minimum(size, _FAR)) - log_density)
        value = log_cdf_from_tail(x, log_density, jnp.minimum(size, _FAR) / (2 * self.nu) + ratio)
        beyond = log(jnp.where(x < -_FAR, size / _FAR, 1))
        return jnp.where(x == -jnp.inf, -jnp.inf, value + beyond)

    def total_log_density(self, x: Array, observed: Array | None) -> Array:
        terms = log_power_integral(self.nu + 0.5, x * x / 2)
        terms += jnp.log(self.nu / math.sqrt(2 * math.pi))
        return total(terms if observed is None else jnp.where(observed, terms, 0))

    def draw_precisions(self, key: Array, x: Array) -> Array:
        return gamma_below_one(key, jnp.asarray(self.nu + 0.5, x.dtype), x * x / 2)

    def sample_variances(self, key: Array, shape: Shape = ()) -> Array:
        return streams.uniform(key, output_shape(shape), self.dtype) ** (-1 / self.nu)

    def mixing_moment(self, order: int) -> Array:
        nu = jnp.asarray(self.nu, self.dtype)
        return jnp.where(nu > order, nu / (nu - order), jnp.inf)

    def mixing_transform(self, s: Array) -> Array:
        excess, weights = build_half_line_rule(s.dtype)  # V starts at 1
        log_terms = -(self.nu + 1) * jnp.log1p(excess) - s[..., None] * (1 + excess)
        return self.nu * jnp.sum(weights * jnp.exp(log_terms), axis=-1)

    @pointwise
    def weight(self, x: Array) -> Array:
        s = x * x / 2
        return jnp.exp(log_power_integral(self.nu + 1.5, s) - log_power_integral(self.nu + 0.5, s))

    def tail_index(self) -> AnyArray:
        return 2 * self.values["nu"]

    def log_width(self) -> AnyArray:
        return 0.5 / self.nu  # E[log V] / 2
