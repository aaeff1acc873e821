"""Philox 4x32-10 (Salmon, Moraes, Dror and Shaw 2011), with the same output as JAX's.

JAX before 0.12 cannot compile its own for several devices, because of its `mulhi` operation.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def _product(factor: int, x: Array) -> tuple[Array, Array]:
    """Its high and low words."""
    if jax.dtypes.canonicalize_dtype(np.uint64) == np.uint64:
        high = (x.astype(np.uint64) * np.uint64(factor) >> 32).astype(np.uint32)
    else:
        upper, lower = (np.uint32(half) for half in divmod(factor, 2**16))
        middle = (x >> 16) * lower + ((x & 0xFFFF) * lower >> 16)
        high = (x >> 16) * upper + (middle >> 16) + ((x & 0xFFFF) * upper + (middle & 0xFFFF) >> 16)
    return high, x * np.uint32(factor)


@functools.partial(jax.jit, static_argnames=("size", "dtype"))
def philox_bits(key_words: Array, size: int, dtype: DTypeLike) -> Array:
    """`jax.random.bits(key, (size,), dtype)`, for uint32 or uint64."""
    zero = jnp.zeros(size, np.uint32)
    a, b, c, d = zero, lax.iota(np.uint32, size), zero, zero
    for turn in range(_ROUNDS):
        first, second = (key_words[i] + np.uint32(turn * _KEY_STEPS[i] % 2**32) for i in (0, 1))
        (high_a, low_a), (high_c, low_c) = map(_product, _MULTIPLIERS, (a, c))
        a, b, c, d = high_c ^ b ^ first, low_c, high_a ^ d ^ second, low_a
    if np.dtype(dtype) == np.uint32:
        return a ^ b ^ c ^ d
    return a.astype(dtype) << 32 | b.astype(dtype)
