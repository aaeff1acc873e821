"""The logistic distribution: Kolmogorov mixing."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jsm.families.base import Family, pointwise
from jsm_kernels import polya_gamma, streams
from jsm_kernels.arguments import Shape, output_shape
from jsm_kernels.special.elementary import log1p
from jsm_kernels.special.forward import forward_mode
from jsm_kernels.special.sums import total, total_log1p, total_log_sigmoid


@forward_mode
def _log_sigmoid(x: Array) -> Array:
    below = jnp.where(x < 0, x, 0)
    return below - log1p(jnp.exp(jnp.where(x < 0, x, -x)))


class Logistic(Family):
    """Distribution function 1 / (1 + exp(-x)): V = (2 K)^2, where K has Kolmogorov's distribution.

    Andrews and Mallows (1974). Given x, 1 / V is exactly PG(2, |x|).
    """

    log_concave: ClassVar[bool] = True
    closed_cdf: ClassVar[bool] = True

    @pointwise
    def log_density(self, x: Array) -> Array:
        return jax.nn.log_sigmoid(x) + jax.nn.log_sigmoid(-x)

    @pointwise
    def log_cdf(self, x: Array) -> Array:
        return _log_sigmoid(x)

    def total_log_cdf(self, x: Array, signs: Array, observed: Array | None) -> Array:
        return total_log_sigmoid(
            x if observed is None else jnp.where(observed, x, signs * jnp.inf), signs
        )

    def tail_point(self, log_mass: Array) -> Array:
        return log1p(-jnp.exp(log_mass)) - log_mass

    def total_log_density(self, x: Array, observed: Array | None) -> Array:
        odds = jnp.exp(-jnp.abs(x))
        return -total(jnp.abs(x)) - 2 * total_log1p(odds if observed is None else odds * observed)

    def draw_precisions(self, key: Array, x: Array) -> Array:
        return polya_gamma(key, 2, x)

    def sample_variances(self, key: Array, shape: Shape = ()) -> Array:
        # A draw of x, and then of V given x, is a draw of V.
        keys = streams.split(key, 2)
        u = streams.uniform(keys[0], output_shape(shape), self.dtype)
        return 1 / self.draw_precisions(keys[1], jnp.log(u / (1 - u)))

    def mixing_moment(self, order: int) -> Array:
        eta = (1 - 2.0 ** (1 - 2 * order)) * jax.scipy.special.zeta(2.0 * order, 1.0)
        return 2 ** (order + 1) * math.factorial(order) * eta

    def mixing_transform(self, s: Array) -> Array:
        angle = math.pi * jnp.sqrt(jnp.where(s == 0, 1, 2 * s))
        return jnp.where(s == 0, 1, angle / jnp.sinh(angle))

    @pointwise
    def weight(self, x: Array) -> Array:
        x = jnp.maximum(jnp.abs(x), jnp.finfo(x.dtype).eps)
        return jnp.tanh(x / 2) / x
