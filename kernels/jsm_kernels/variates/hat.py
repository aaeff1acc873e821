"""A rejection hat for log-concave densities: flat around the mode, with exponential tails.

Its densities have log -up g(x) - down g(-x), where g(x) = exp(x) - 1 - x (Devroye 2014).
"""

import math

import jax.numpy as jnp
from jax import Array

from jsm_kernels.special.elementary import exp_remainder, log


def fall(x: Array, up: Array, down: Array) -> Array:
    """How far the log density at x is below that at the mode, zero."""
    return up * exp_remainder(x) + down * exp_remainder(-x)


def right_tail(up: Array, down: Array) -> tuple[Array, Array]:
    """Where the hat's right tail starts, and its mean length. Swap the arguments for the left.

    It is the tangent near the point at which the log density has fallen by one. Any point gives
    a valid hat.
    """
    gaussian = math.sqrt(2) * jnp.sqrt(1 / (up + down))
    knot = jnp.minimum(log(1 + 1 / up + gaussian), 1 / down + gaussian)
    knot = jnp.where(gaussian < 0.01, gaussian, knot)  # there, 1 + gaussian could round to 1
    rising, falling = exp_remainder(knot), exp_remainder(-knot)
    length = 1 / (up * (rising + knot) - down * jnp.where(knot > 40, -1, falling - knot))
    return knot - length * (up * rising + down * falling), length


def invert_hat(
    u: Array, right: Array, right_length: Array, left: Array, left_length: Array
) -> tuple[Array, Array]:
    """The hat's quantile at `u`, and its height there."""
    area = left_length + left + right + right_length
    from_left, from_right = u * area, (1 - u) * area
    in_left, in_right = from_left < left_length, from_right < right_length
    length = jnp.where(in_left, left_length, right_length)
    height = jnp.minimum(jnp.where(in_left, from_left, from_right) / length, 1)
    beyond = -length * log(height)
    flat = from_left - left_length - left
    return jnp.where(in_left, -left - beyond, jnp.where(in_right, right + beyond, flat)), height
