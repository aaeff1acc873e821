"""Positive stable variates (Kanter 1975)."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jsm_kernels import streams
from jsm_kernels.arguments import Shape, as_floats, output_shape
from jsm_kernels.special.elementary import log, sin_pi


def positive_stable(key: Array, a: ArrayLike, shape: Shape = None) -> Array:
    """Draw S with E exp(-t S) = exp(-t^a). NaN unless 0 < a <= 1."""
    (a,) = as_floats(a)
    u = streams.uniform(key, (2, *output_shape(shape, a)), a.dtype)
    return jnp.where((a > 0) & (a <= 1), jnp.exp(log_kanter(a, u[0], -log(u[1]))), jnp.nan)


def log_kanter(a: Array, uniform: Array, exponential: Array) -> Array:
    """log S from a uniform and an exponential. Small uniforms make the right tail."""

    def sine(x: Array, complement: Array) -> Array:
        return sin_pi(jnp.minimum(x, complement))

    angle = 1 - uniform
    inner = sine((1 - a) * angle, a + (1 - a) * uniform) / exponential
    whole = sine(angle, uniform)
    tilt = (1 - a) / a * log(jnp.where(a < 1, inner / whole, math.e))
    return log(sine(a * angle, 1 - a + a * uniform) / whole) + tilt
