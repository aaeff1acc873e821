"""Truncated normal variates, by rejection from exponential hats (Robert 1995)."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jsm_kernels.arguments import Shape, as_floats, output_shape
from jsm_kernels.special.elementary import exp_remainder, log
from jsm_kernels.variates.rejection import in_blocks, rejection_sample


def truncated_normal(key: Array, lower: ArrayLike, upper: ArrayLike, shape: Shape = None) -> Array:
    """Draw a standard normal, given that it lies between the bounds, which may be infinite.

    Exact however far out or narrow the interval is. NaN if it is empty.
    """
    lower, upper = as_floats(lower, upper)
    return _draw(key, lower, upper, output_shape(shape, lower, upper))


@functools.partial(jax.jit, static_argnames="shape")
def _draw(key: Array, lower: Array, upper: Array, shape: tuple[int, ...]) -> Array:
    return in_blocks(_block, key, [lower, upper], shape)


def _block(key: Array, lower: Array, upper: Array, shape: tuple[int, ...]) -> Array:
    """The hat falls exponentially on each side of the mode, and is cut off at the bounds."""
    exists = (lower <= upper) & (lower < jnp.inf) & (upper > -jnp.inf)
    mode = jnp.where(exists, jnp.clip(0, lower, upper), jnp.nan)
    touch = 2 / (jnp.abs(mode) + jnp.hypot(mode, 2))  # Robert's best rate, less |mode|
    rate = jnp.abs(mode) + touch
    touch_gap = touch - jnp.minimum(touch, jnp.maximum(upper - mode, mode - lower))
    masses = [_exponential_mass(rate * width) for width in (mode - lower, upper - mode)]
    offset = rejection_sample(key, _attempt, [*masses, rate, touch, touch_gap], shape)
    return jnp.where(exists, jnp.clip(mode + offset, lower, upper), jnp.nan)


def _exponential_mass(x: Array) -> Array:
    return jnp.where(x < 1, x - exp_remainder(-x), 1 - jnp.exp(-x))


def _attempt(
    u: Array, v: Array, left: Array, right: Array, rate: Array, touch: Array, touch_gap: Array
) -> tuple[Array, Array]:
    signed = u * (left + right) - left
    # 1 - |signed|, taken from the nearer end of u so that both tails are finely resolved.
    beyond = jnp.where(
        signed < 0, 1 - left + u * (left + right), 1 - right + (1 - u) * (left + right)
    )
    size = jnp.abs(signed)
    small = size * (1 + size * (1 / 2 + size * (1 / 3 + size / 4)))
    distance = (
        jnp.where(size < 1e-3 if u.dtype == jnp.float64 else size < 0.02, small, -log(beyond))
        / rate
    )
    log_ratio = (touch_gap * touch_gap - (distance - touch) ** 2) / 2
    return jnp.where(signed < 0, -distance, distance), log(v) > log_ratio
