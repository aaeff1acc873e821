"""The horseshoe's local scales given the coefficients."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jsm_kernels.arguments import as_floats
from jsm_kernels.variates.rejection import rejection_sample

_MAX_RATE = 1e30  # so that it and its inverse are finite in float32


def draw_horseshoe_precisions(key: Array, x: ArrayLike, slab_ratio: ArrayLike = 0.0) -> Array:
    """Draw e = 1 / l^2 for half-Cauchy l, given x ~ N(0, 1 / (e + r^2)), where r is `slab_ratio`.

    x is a coefficient over tau, and r is tau over the slab's scale (Piironen and Vehtari 2017), or
    0 without a slab. With the rate m = x^2 / 2, the conditional is proportional to
    sqrt(1 + r^2 / e) exp(-m e) / (1 + e).
    """
    x, ratio = as_floats(x, slab_ratio)
    rate = jnp.clip(x * x / 2, 1 / _MAX_RATE, _MAX_RATE)
    return rejection_sample(key, _attempt, [rate, ratio], rate.shape, with_normal=True)


def _attempt(u: Array, v: Array, z: Array, rate: Array, ratio: Array) -> tuple[Array, Array]:
    """The square root is at most 1 + r / sqrt(e), and each term has an envelope of its own.

    In w = log(1 + e), the first is flat up to a knot and then exponential. The second is the prior
    for a small rate, and otherwise a gamma density.
    """
    knot, is_small = jnp.log1p(1 / rate), rate < 1 / math.pi
    tail_mass = 1 / (math.e * (rate + 1))
    slab_mass = ratio * jnp.where(is_small, math.pi, jnp.sqrt(math.pi / rate))
    point = u * (knot + tail_mass + slab_mass)
    tail = knot - jnp.log((point - knot) / tail_mass) / (rate + 1)
    angle = math.pi / 2 * (point - knot - tail_mass) / slab_mass
    e = jnp.where(
        point <= knot + tail_mass,
        jnp.expm1(jnp.where(point <= knot, point, tail)),
        jnp.where(is_small, jnp.tan(angle) ** 2, z * z / (2 * rate)),
    )
    excess, decay = jnp.log1p(e) - knot, jnp.exp(-rate * e)
    envelope = jnp.where(excess > 0, jnp.exp(-1 - (rate + 1) * excess), 1)
    envelope += ratio / jnp.sqrt(e) * jnp.where(is_small, 1, decay * (1 + e))
    return e, v * envelope > decay * jnp.hypot(1, ratio / jnp.sqrt(e))
