"""Gamma variates truncated to (0, 1), for the slash distribution."""

import jax
import jax.numpy as jnp
from jax import Array

from jsm_kernels.special.elementary import exp_remainder, log
from jsm_kernels.variates.hat import invert_hat, right_tail
from jsm_kernels.variates.rejection import in_blocks, rejection_sample


@jax.jit
def gamma_below_one(key: Array, a: Array, rate: Array) -> Array:
    """Draw from the density proportional to w^(a - 1) exp(-rate w) on (0, 1), for rate >= 0."""
    return in_blocks(_block, key, [a, rate], jnp.broadcast_shapes(a.shape, rate.shape))


def _block(key: Array, a: Array, rate: Array, shape: tuple[int, ...]) -> Array:
    """With w = mode exp(x), the log density is slope x - up (exp(x) - 1 - x), up to a limit."""
    up = jnp.where(
        (a > 0) & (a < jnp.inf) & (rate >= 0) & (rate < jnp.inf), jnp.minimum(a, rate), jnp.nan
    )
    slope, ratio = a - up, jnp.maximum(rate / a, 1)
    limit = log(ratio)
    knot = jnp.minimum(1 / slope, 1 / up + jnp.sqrt(2 / up))
    curve = exp_remainder(-knot)
    left_length = 1 / (slope + up * (knot - curve))
    left = knot - left_length * (slope * knot + up * curve)
    right, right_length = right_tail(a, 0 * a)
    hat = (jnp.minimum(right, limit), jnp.where(limit > right, right_length, 0), left, left_length)
    return jnp.exp(rejection_sample(key, _attempt, [up, slope, limit, *hat], shape)) / ratio


def _attempt(
    u: Array, v: Array, up: Array, slope: Array, limit: Array, *hat: Array
) -> tuple[Array, Array]:
    x, height = invert_hat(u, *hat)
    return x, (x > limit) | (log(v * height) > slope * x - up * exp_remainder(x))
