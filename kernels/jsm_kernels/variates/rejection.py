"""Rejection sampling over an array, which redraws only what was rejected."""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, lax

from jsm_kernels import streams
from jsm_kernels.batching import batch_any
from jsm_kernels.fusion import materialize_result, on_cpu

_MASK_BITS = 32
_MIN_COMPACTED = 128
_CACHED_BLOCK = 2**15
_ROUNDS_A_TEST = {False: 4, True: 8}  # by whether the retries are compacted

Attempt = Callable[..., tuple[Array, Array]]


def in_blocks(
    draw: Callable[..., Array], key: Array, parameters: Sequence[Array], shape: tuple[int, ...]
) -> Array:
    """`draw(key, *parameters, shape)`; on a CPU, in blocks whose workspace stays in the cache."""
    size = math.prod(shape)
    if size == 0:
        return jnp.zeros(shape, parameters[0].dtype)
    count = size // _CACHED_BLOCK
    if count < 4 or not on_cpu():
        return draw(key, *parameters, shape)
    length = 2 * _MASK_BITS * math.ceil(size / count / (2 * _MASK_BITS))
    flat = [_flatten(parameter, shape, count * length) for parameter in parameters]

    def block(key_and_index: tuple[Array, Array]) -> Array:
        key, index = key_and_index
        chosen = [p.reshape(count, length)[index] if p.ndim else p for p in flat]
        return draw(key, *chosen, (length,))

    blocks = lax.map(block, (streams.split(key, count), jnp.arange(count)))
    return blocks.ravel()[:size].reshape(shape)


def rejection_sample(
    key: Array,
    attempt: Attempt,
    parameters: Sequence[Array],
    shape: tuple[int, ...],
    with_normal: bool = False,
) -> Array:
    """For each element, the first value that `attempt(u, v, *parameters)` does not reject.

    `attempt` works elementwise on vectors of even length. It makes a candidate from the uniforms
    `u`, tests it with the uniforms `v`, and returns (candidate, rejected). A comparison with NaN is
    false, so a NaN parameter cannot hang the loop. Minus infinity is reserved to mark a rejection.
    `with_normal` passes standard normals too, after `v`.

    The array is laid out in columns of up to 32 elements, with a bit mask of the rejected ones.
    After one pass over everything, each round retries one element in every column.
    """
    size, dtype = math.prod(shape), parameters[0].dtype
    if size == 0:
        return jnp.zeros(shape, dtype)
    key = streams.philox(key)
    compacted = size >= _MIN_COMPACTED
    columns = 2 * math.ceil(size / (2 * _MASK_BITS if compacted else 2))
    rows = math.ceil(size / columns)
    flat = [_flatten(parameter, shape, rows * columns) for parameter in parameters]

    def draw(round_: Array | int, length: int, chosen: Sequence[Array]) -> Array:
        u = streams.uniform(streams.substream(key, 3 * round_), (length,), dtype)
        v = streams.uniform(streams.substream(key, 3 * round_ + 1), (length,), dtype, coarse=True)
        normal = (
            [streams.normal(streams.substream(key, 3 * round_ + 2), (length,), dtype)]
            if with_normal
            else []
        )
        value, rejected = attempt(u, v, *normal, *chosen)
        return jnp.where(rejected, -jnp.inf, value)

    def retry(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        round_, values, pending = carry
        if not compacted:
            values = jnp.where(pending, draw(round_, columns, flat), values)
            return round_ + 1, values, values == -jnp.inf
        lowest = pending & (~pending + 1)
        row = lax.population_count(lowest - 1).astype(jnp.int32)  # past the end if none is pending
        index = row * columns + jnp.arange(columns, dtype=jnp.int32)
        chosen = [materialize_result(_take, p, index) if p.ndim else p for p in flat]
        fresh = draw(round_, columns, chosen)
        values = values.at[index].set(fresh, mode="drop", unique_indices=True)
        again = _take(values, index) == -jnp.inf
        return round_ + 1, values, jnp.where(again, pending, pending ^ lowest)

    if compacted:
        values = draw(0, rows * columns, flat)
        bit = jnp.uint32(1) << jnp.arange(rows, dtype=jnp.uint32)[:, None]
        flags = jnp.where(values.reshape(rows, columns) == -jnp.inf, bit, 0)
        pending = jnp.sum(flags, axis=0, dtype=jnp.uint32)
    else:
        values, pending = jnp.zeros(columns, dtype), jnp.ones(columns, bool)

    def retries(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """An accelerator waits for the host at each test of a loop, and spare rounds do no harm."""
        return lax.fori_loop(0, _ROUNDS_A_TEST[compacted], lambda _, carry: retry(carry), carry)

    start, step = (jnp.uint32(1), values, pending), retry if on_cpu() else retries
    _, values, _ = lax.while_loop(lambda carry: batch_any(carry[2].astype(bool)), step, start)
    return values[:size].reshape(shape)


def _take(vector: Array, index: Array) -> Array:
    return vector.at[index].get(mode="clip")


def _flatten(parameter: Array, shape: tuple[int, ...], length: int) -> Array:
    """A scalar, or a vector padded to `length` with NaN, which is never rejected."""
    if parameter.size == 1:
        return parameter.reshape(())
    vector = jnp.broadcast_to(parameter, shape).ravel()
    return jnp.pad(vector, (0, length - len(vector)), constant_values=jnp.nan)
