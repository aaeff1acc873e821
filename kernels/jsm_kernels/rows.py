"""Sums over rows that are taken a block at a time, and may be split among devices.

Under an axis named `ROWS`, each device holds a shard of the rows and a copy of all else. The copies
stay equal because they share their keys and their sums. Without that axis there is one shard.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm_kernels import streams
from jsm_kernels.batching import axis_size
from jsm_kernels.fusion import on_cpu

T = TypeVar("T")
Take = Callable[[Array], Array]

ROWS = "jsm_rows"
_CPU_BLOCK = 2**11
_ACCELERATOR_BLOCK = 2**17
_MIN_BLOCKS = 8


def sum_over_shards(sums: T) -> T:
    """Add up each shard's sums. Do not differentiate this; see `sum_row_terms`."""
    return lax.psum(sums, ROWS) if axis_size(ROWS) > 1 else sums


def derive_shard_key(key: Array) -> Array:
    """A key for the rows' own latent variables, which must be independent between shards."""
    count = axis_size(ROWS)
    return streams.split(key, count)[lax.axis_index(ROWS)] if count > 1 else key


def _locate_rows(rows: Array, shard_length: int) -> tuple[Array, Array]:
    """Whether this shard holds each of the rows, which are counted over all shards, and where."""
    shard, index = jnp.divmod(rows, shard_length)
    return shard == (lax.axis_index(ROWS) if axis_size(ROWS) > 1 else 0), index


def take_rows(values: Array, rows: Array) -> Array:
    """`values[..., rows]` of the whole data, on every shard."""
    is_held, index = _locate_rows(rows, values.shape[-1])
    return sum_over_shards(jnp.where(is_held, values[..., index], 0))


def set_rows(values: Array, rows: Array, new: Array | float) -> Array:
    """This shard's part of the whole data after `values[..., rows] = new`."""
    is_held, index = _locate_rows(rows, values.shape[-1])
    return values.at[..., jnp.where(is_held, index, values.shape[-1])].set(new, mode="drop")


def compute_block_length(rows: int) -> int:
    count = rows // (_CPU_BLOCK if on_cpu() else _ACCELERATOR_BLOCK)
    return rows if count < _MIN_BLOCKS else rows // count // 32 * 32


def sum_over_blocks(sums: Callable[[Take], T], rows: int) -> T:
    """Add up `sums(take)`, where `take` cuts one block of this shard out of a last axis."""
    length = compute_block_length(rows)
    if length == rows:
        return sums(lambda x: x)
    count = (rows - 1) // length

    def add(total: T, first: Array) -> tuple[T, None]:
        part = sums(lambda x: lax.dynamic_slice_in_dim(x, first, length, x.ndim - 1))
        return jax.tree.map(jnp.add, total, part), None

    last = sums(lambda x: x[..., count * length :])
    return lax.scan(add, last, length * jnp.arange(count, dtype=jnp.int32))[0]


def sum_row_terms(
    terms: Callable[[Any, Any, Take], Array], parameters: Any, data: Any, rows: int
) -> Array:
    """Add up `terms(parameters, data, take)` over blocks and shards.

    It is differentiable in the parameters, and its gradient too is found a block at a time.
    """
    if compute_block_length(rows) == rows and axis_size(ROWS) == 1:
        return terms(parameters, data, lambda x: x)
    return _total(terms, rows, parameters, data)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _total(terms: Callable[..., Any], rows: int, parameters: Any, data: Any) -> Any:
    return sum_over_shards(sum_over_blocks(functools.partial(terms, parameters, data), rows))


@_total.defjvp
def _total_rule(terms: Any, rows: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    value, slopes = _total.fun(jax.value_and_grad(terms), rows, *primals)
    parts = jax.tree.map(lambda slope, step: jnp.sum(slope * step), slopes, tangents[0])
    return value, sum(jax.tree.leaves(parts), 0 * value)
