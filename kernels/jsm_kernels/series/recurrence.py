"""Recurrences in time: a loop on a CPU, and a tree of depth log T on an accelerator."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm_kernels.fusion import on_cpu

Affine = tuple[Array, Array]


def in_parallel(parallel: bool | None) -> bool:
    """A caller's choice, or by default the layout that suits the device."""
    return not on_cpu() if parallel is None else parallel


def recur(
    apply: Callable[[Any, Array], Array],
    compose: Callable[[Any, Any], Any],
    maps: Any,
    start: Array,
    reverse: bool = False,
    parallel: bool | None = None,
) -> Array:
    """The value after each map in turn. `compose(first, second)` is one map that applies both."""
    if in_parallel(parallel):
        composed = lax.associative_scan(jax.vmap(compose), maps, reverse)
        return jax.vmap(apply, (0, None))(composed, start)
    return lax.scan(lambda value, each: (apply(each, value),) * 2, start, maps, reverse=reverse)[1]


def solve_affine_recurrence(
    slopes: Array, offsets: Array, reverse: bool = False, parallel: bool | None = None
) -> Array:
    """x[t] = slopes[t] x[t - 1] + offsets[t] from zero, for numbers or for vectors."""
    if offsets.shape[1:] == (1,):  # which XLA compiles into one tight loop
        return solve_affine_recurrence(slopes[:, 0, 0], offsets[:, 0], reverse, parallel)[:, None]
    times: Any = jnp.multiply if offsets.ndim == 1 else product

    def apply(step: Affine, x: Array) -> Array:
        return times(step[0], x) + step[1]

    def compose(first: Affine, second: Affine) -> Affine:
        return times(second[0], first[0]), apply(second, first[1])

    start = jnp.zeros(offsets.shape[1:], offsets.dtype)
    return recur(apply, compose, (slopes, offsets), start, reverse, parallel)


def product(matrix: Array, other: Array) -> Array:
    """`matrix @ other`. A small one is written out, so that it fuses with its neighbours."""
    if len(other) > 4:
        return jnp.matmul(matrix, other, precision="highest")
    columns = matrix[..., None] if other.ndim == 2 else matrix
    terms = [
        lax.index_in_dim(columns, j, matrix.ndim - 1, False) * other[j] for j in range(len(other))
    ]
    return sum(terms[1:], terms[0])


def earlier(values: Array) -> Array:
    """Entry t is that of t - 1, and the first is zero."""
    return lax.pad(values, values.dtype.type(0), [(1, -1, 0)] + [(0, 0, 0)] * (values.ndim - 1))


def later(values: Array) -> Array:
    """Entry t is that of t + 1, and the last is zero."""
    return lax.pad(values, values.dtype.type(0), [(-1, 1, 0)] + [(0, 0, 0)] * (values.ndim - 1))
