"""Pólya-Gamma variates (Polson, Scott and Windle 2013), in one flat rejection loop."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jsm_kernels import streams
from jsm_kernels.arguments import Shape, as_floats, output_shape
from jsm_kernels.batching import batch_min
from jsm_kernels.special.elementary import log
from jsm_kernels.variates.gig import half_order_root
from jsm_kernels.variates.rejection import in_blocks, rejection_sample

MAX_TERMS = 1000
_JOIN = 0.64  # where the density's two alternating series meet
# The mass of the hat that Marsaglia's method for a normal tail gives the left piece.
_LEVY_MASS = 4 * math.sqrt(_JOIN / (2 * math.pi)) * math.exp(-0.5 / _JOIN)
_LEVY_BELOW = math.log(2 / _LEVY_MASS)


def polya_gamma(key: Array, b: ArrayLike, z: ArrayLike, shape: Shape = None) -> Array:
    """Draw from PG(b, z), whose mean is b tanh(z / 2) / (2 z), as a sum of b draws from PG(1, z).

    `b` must be a whole number from 0 to 1,000: no exact method for others is fast. Any other `b`
    raises `ValueError`, or if it is traced gives NaN. So does a `z` that is not finite give NaN.
    """
    if not isinstance(b, jax.core.Tracer) and not np.all(_is_supported(np.asarray(b))):
        raise ValueError(f"polya_gamma is exact only for whole b from 0 to {MAX_TERMS:,}, not {b}")
    count = int(b) if isinstance(b, int | float) else None
    b, z = as_floats(b, z)
    size = output_shape(shape, b, z)
    return _one(key, z, size) if count == 1 else _sum(key, b, z, size, count)


def _is_supported(b: Array | np.ndarray) -> Array | np.ndarray:
    return (b >= 0) & (b <= MAX_TERMS) & (b == b.round())


@functools.partial(jax.jit, static_argnames=("shape", "count"))
def _sum(key: Array, b: Array, z: Array, shape: tuple[int, ...], count: int | None) -> Array:
    """`count` is b if it is a plain number, which gives the loop a fixed length."""
    key, b = streams.philox(key), jnp.where(_is_supported(b), b, -1).astype(jnp.int32)

    def add(i: Array, total: Array) -> Array:
        return total + jnp.where(
            i < b, _one(streams.split(streams.substream(key, i), 1)[0], z, shape), 0
        )

    most = -batch_min(-jnp.append(b, 0)) if count is None else np.int32(count)
    total = lax.fori_loop(np.int32(0), most, add, jnp.zeros(shape, z.dtype))
    return jnp.where((b >= 0) & jnp.isfinite(z), total, jnp.nan)


@functools.partial(jax.jit, static_argnames="shape")
def _one(key: Array, z: Array, shape: tuple[int, ...]) -> Array:
    return in_blocks(_block, key, [z], shape)


def _block(key: Array, z: Array, shape: tuple[int, ...]) -> Array:
    c = jnp.where(jnp.isfinite(z), jnp.abs(z) / 2, jnp.nan)
    rate = math.pi**2 / 8 + c * c / 2
    # The left piece takes whichever of two hats has less mass: _LEVY_MASS, or 2 exp(-c).
    right = math.pi / 4 * jnp.exp(jnp.maximum(c, _LEVY_BELOW) - rate * _JOIN)
    return rejection_sample(key, _attempt, [c, right / (right + rate)], shape, with_normal=True) / 4


def _attempt(
    u: Array, v: Array, normal: Array, c: Array, right_share: Array
) -> tuple[Array, Array]:
    """A candidate for Devroye's J*(1, c), which is 4 PG(1, 2 c)."""
    on_right, levy = u < right_share, c < _LEVY_BELOW
    u = jnp.where(on_right, u, 1 - u) / jnp.where(on_right, right_share, 1 - right_share)
    exponential = -log(u)
    inverse_left = jnp.where(levy, 1 / _JOIN + 2 * exponential, half_order_root(normal, u, c))
    x = jnp.where(on_right, _JOIN + exponential / (math.pi**2 / 8 + c * c / 2), 1 / inverse_left)
    q = jnp.exp(jnp.where(on_right, -(math.pi**2) * x, -4 * inverse_left))
    series = 1 - q * (3 - q * q * (5 - 7 * q * q * q))  # the next term is below 1e-26
    thinning = jnp.where(levy, jnp.sqrt(x / _JOIN) * jnp.exp(-c * c * x / 2), x < _JOIN)
    return x + 0 * c, (v > series * jnp.where(on_right, 1, thinning)) & ~jnp.isnan(c)
