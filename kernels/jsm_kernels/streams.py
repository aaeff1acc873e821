"""Keys, uniforms and normals for the kernels, all drawn from JAX's Philox generator.

On a CPU, each use of JAX's default generator compiles to a loop of its own and costs about four
times as long to compile. Any key is accepted, and becomes a Philox key.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jsm_kernels.fusion import materialize_result
from jsm_kernels.philox import philox_bits
from jsm_kernels.special.elementary import ONE_BITS, log, sin_pi

_GENERATOR = "philox4x32"


def from_words(words: Array) -> Array:
    """The inverse of `jax.random.key_data`, for Philox keys."""
    return jax.random.wrap_key_data(words, impl=_GENERATOR)


def _bits(key: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    sharded = jax.sharding.get_abstract_mesh().size > 1
    if sharded and jax.__version_info__ < (0, 12) and jax.random.key_impl(key) == _GENERATOR:
        return philox_bits(jax.random.key_data(key), math.prod(shape), dtype).reshape(shape)
    return jax.random.bits(key, shape, dtype)


@functools.partial(jax.jit, static_argnames="count")
def _hash(key: Array, count: int) -> Array:
    return from_words(materialize_result(lambda key: _bits(key, (count, 2), jnp.uint32), key))


def philox(key: Array) -> Array:
    """A Philox key from any typed or raw JAX key."""
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    if jax.random.key_impl(key) == _GENERATOR:
        return key
    words = jax.random.key_data(key)
    # Hashed, because `substream` needs keys that differ in more than their low bits.
    return _hash(from_words(words) if words.shape == (2,) else key, 1)[0]


def substream(key: Array, index: Array | int) -> Array:
    """Stream number `index` of a key, at no cost. Draw from it or `split` it; do not nest it.

    Philox is designed for consecutive keys (Salmon, Moraes, Dror and Shaw 2011). Stream 0 is the
    key itself.
    """
    return from_words(jax.random.key_data(philox(key)) ^ jnp.asarray(index, jnp.uint32))


def split(key: Array, count: int) -> Array:
    """`count` independent keys. Key i does not depend on `count`."""
    return _hash(philox(key), count)


def _fill_mantissa(bits: Array, width: int) -> Array:
    """The midpoint of cell `bits` when (0, 1) is cut into 2^width cells, in float64."""
    bits = bits.astype(jnp.uint64) << (52 - width) | ONE_BITS
    return lax.bitcast_convert_type(bits, jnp.float64) - (1 - 2.0 ** -(width + 1))


@functools.partial(jax.jit, static_argnames=("size", "dtype", "coarse"))
def _uniform(key: Array, size: int, dtype: DTypeLike, coarse: bool) -> Array:
    if dtype == jnp.float64 and not coarse:
        return materialize_result(lambda: _fill_mantissa(_bits(key, (size,), jnp.uint64) >> 12, 52))
    bits = materialize_result(lambda: _bits(key, (size,), jnp.uint32))
    if dtype == jnp.float64:
        return _fill_mantissa(bits, 32)
    # Converting 31 bits, rather than filling 23, resolves the small values that make the tails.
    whole = (bits >> 1).astype(jnp.int32).astype(dtype)
    return jnp.minimum((whole + 0.5) * 2.0**-31, 1 - 2.0**-24)


def uniform(key: Array, shape: tuple[int, ...], dtype: DTypeLike, coarse: bool = False) -> Array:
    """Uniform draws that exclude both 0 and 1.

    Float64 draws have 52 random bits, or if `coarse` 32, at half the cost. That is enough for a
    rejection test, whose probability it rounds by at most 2^-33.
    """
    return _uniform(philox(key), math.prod(shape), jnp.dtype(dtype), coarse).reshape(shape)


@jax.jit
def normal_from(uniforms: Array) -> Array:
    """Turn an even number of uniforms into as many normals (Box and Muller 1958)."""

    def pairs(uniforms: Array) -> Array:
        radius = jnp.sqrt(-2 * log(uniforms[0]))
        # A triangle wave folds the angle, and the angle a quarter turn on, into sin_pi's range.
        angles = 2 * uniforms[1] - jnp.array([[1.0], [0.5]], uniforms.dtype)
        return radius * sin_pi(0.5 - jnp.abs(1 - jnp.abs(angles)))

    # Fused with a loop over the flat array, the indexing would keep that loop from using SIMD.
    return materialize_result(pairs, uniforms.reshape(2, -1)).reshape(uniforms.shape)


def normal_and_uniform(
    key: Array, normal_shape: tuple[int, ...], uniform_shape: tuple[int, ...], dtype: DTypeLike
) -> tuple[Array, Array]:
    """Independent standard normals and uniforms from one pass of the generator."""
    count = math.prod(normal_shape)
    even = count + count % 2
    draws = uniform(key, (even + math.prod(uniform_shape),), dtype)
    normals = normal_from(draws[:even])[:count]
    return normals.reshape(normal_shape), draws[even:].reshape(uniform_shape)


def normal(key: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Standard normal draws."""
    return normal_and_uniform(key, shape, (0,), dtype)[0]
