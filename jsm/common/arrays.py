"""Helpers for set-up code that is written once, and runs on NumPy or on traced JAX arrays.

`jsm.fit` sets up in NumPy, which needs no compilation. `jsm.sample` sets up inside its own trace.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsm_kernels.batching import batch_any
from jsm_kernels.linalg import cholesky, invert, qr_root, solve_triangular

AnyArray = Any  # a NumPy array or a JAX array
T = TypeVar("T")

_CACHED_NUMBERS = 2**14
_PART_NUMBERS = 2**18


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def get_namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array, and otherwise `numpy`."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def cast_floats(tree: T, dtype: Any, xp: Any) -> T:
    """Every leaf as an array, with those that are floating in `dtype`."""

    def convert(leaf: Any) -> AnyArray:
        return xp.asarray(
            leaf, dtype if jnp.issubdtype(jnp.result_type(leaf), jnp.floating) else None
        )

    return jax.tree.map(convert, tree)


def repeat(count: int, step: Callable[[T], T], start: T) -> T:
    if get_namespace(start) is jnp:
        return lax.fori_loop(0, count, lambda _, value: step(value), start)
    for _ in range(count):
        start = step(start)
    return start


def for_each(function: Callable[[AnyArray], T], values: AnyArray) -> T:
    """`vmap(function)(values)`."""
    if get_namespace(values) is jnp:
        return jax.vmap(function)(values)
    return jax.tree.map(lambda *parts: np.stack(parts), *map(function, values))


def map_sequentially(function: Callable[[AnyArray], T], values: AnyArray) -> T:
    """`for_each`, with the memory of one call."""
    return lax.map(function, values) if get_namespace(values) is jnp else for_each(function, values)


def repeat_while(condition: Callable[[T], AnyArray], step: Callable[[T], T], start: T) -> T:
    if get_namespace(start) is jnp:
        return lax.while_loop(condition, step, start)
    while condition(start):
        start = step(start)
    return start


def branch(condition: AnyArray, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """`lax.cond`. Under `vmap`, `if_true` runs only if some member of the batch needs it."""
    if get_namespace(condition) is np:
        return if_true() if condition else if_false()
    otherwise = if_false()
    return lax.cond(
        batch_any(condition),
        lambda: select_tree(condition, if_true(), otherwise),
        lambda: otherwise,
    )


def select_tree(condition: AnyArray, if_true: T, if_false: T) -> T:
    xp = get_namespace(condition, if_true, if_false)
    return jax.tree.map(lambda *pair: xp.where(condition, *pair), if_true, if_false)


def set_entry(values: AnyArray, index: AnyArray, value: AnyArray) -> AnyArray:
    """A copy with `values[index] = value`."""
    if get_namespace(values) is jnp:
        return lax.dynamic_update_index_in_dim(values, jnp.asarray(value, values.dtype), index, 0)
    values = values.copy()
    values[index] = value
    return values


def solve_positive_definite(matrices: AnyArray, vectors: AnyArray) -> AnyArray:
    """For a batch of matrices (count, p, p) and vectors (count, p)."""
    if get_namespace(matrices, vectors) is np:
        return np.linalg.solve(matrices, vectors[..., None])[..., 0]

    def solve(matrix: AnyArray, vector: AnyArray) -> AnyArray:
        root = cholesky(matrix, symmetrize_input=False)
        return solve_triangular(
            root, solve_triangular(root, vector, lower=True), lower=True, trans=1
        )

    return jax.vmap(solve)(matrices, vectors)


def select_largest(values: AnyArray, count: int) -> AnyArray:
    """The indices of up to `count` largest values along the last axis, the largest first."""
    if get_namespace(values) is jnp:
        return lax.top_k(values, min(count, values.shape[-1]))[1]
    return np.argsort(-values, axis=-1, kind="stable")[..., :count].astype(np.int32)


def invert_matrix(matrix: AnyArray) -> AnyArray:
    return invert(matrix) if get_namespace(matrix) is jnp else np.linalg.inv(matrix)


def solve_upper(matrix: AnyArray, right: AnyArray) -> AnyArray:
    if get_namespace(matrix, right) is jnp:
        return solve_triangular(matrix, right)
    return np.linalg.solve(matrix, right)


def compute_triangular_factor(rows: AnyArray) -> AnyArray:
    """R of a QR factorisation. A tall matrix is first reduced in blocks that fit in the cache."""
    xp, (n, p) = get_namespace(rows), rows.shape
    height = _CACHED_NUMBERS // max(p, 1)
    if height >= 4 * p and n >= 8 * height:
        blocks = xp.pad(rows, ((0, -n % height), (0, 0))).reshape(-1, height, p)
        roots: Any = jax.vmap(qr_root)(blocks) if xp is jnp else np.linalg.qr(blocks, mode="r")
        rows = roots.reshape(-1, p)
    return qr_root(rows) if xp is jnp else np.linalg.qr(rows, mode="r")


def reduce_rows(rows_of: Callable[[slice], AnyArray], like: AnyArray) -> AnyArray:
    """Rows with the cross-products of `rows_of(slice(None))`, which has as many as `like`.

    NumPy makes and factorises a tall matrix in parts, so that it never holds the whole.
    """
    height = max(_PART_NUMBERS // max(like.shape[1], 1), 16 * like.shape[1])
    if get_namespace(like) is jnp or len(like) < 4 * height:
        return rows_of(slice(None))
    parts = (slice(first, first + height) for first in range(0, len(like), height))
    return np.concatenate([compute_triangular_factor(rows_of(part)) for part in parts])


def select_spaced_rows(included: AnyArray, most: int) -> tuple[AnyArray, AnyArray]:
    """Indices of `most` included rows, spread over all of them, and which of the indices count.

    The gaps are irregular, so that no period in the data is missed.
    """
    xp, ordinal = get_namespace(included), np.arange(most, dtype=np.int32)
    ranks = xp.cumsum(included, dtype=xp.int32)
    fractions = ((ordinal + ordinal * (math.sqrt(5) - 1) / 2 % 1) / most).astype(np.float32)
    spread = (ranks[-1].astype(xp.float32) * fractions).astype(xp.int32)
    chosen = xp.where(ranks[-1] > most, xp.minimum(spread, ranks[-1] - 1), ordinal)
    return xp.minimum(xp.searchsorted(ranks, chosen + 1), len(ranks) - 1), chosen < ranks[-1]


def select_order_statistic(values: AnyArray, included: AnyArray, rank: AnyArray) -> AnyArray:
    """Along the last axis, the included value with `rank` others below it."""
    xp = get_namespace(values, included, rank)
    values = xp.where(included, values, xp.inf)
    rank = xp.broadcast_to(xp.maximum(rank, 0), values.shape[:-1])[..., None].astype(xp.int32)
    if xp is np:
        return np.take_along_axis(np.sort(values), rank, axis=-1)[..., 0]
    # Bisection on the bits, which are ordered like the floats: XLA sorts five times slower.
    width = 8 * values.dtype.itemsize
    integer = jnp.dtype(f"int{width}")

    def reorder(bits: AnyArray) -> AnyArray:
        return jnp.where(bits < 0, bits ^ jnp.iinfo(integer).max, bits)

    keys = reorder(lax.bitcast_convert_type(values, integer))

    def refine(i: AnyArray, floor: AnyArray) -> AnyArray:
        trial = floor + (jnp.ones((), integer) << (width - 1 - i).astype(integer))
        below = jnp.sum(keys < trial, axis=-1, keepdims=True, dtype=jnp.int32)
        return jnp.where(below <= rank, trial, floor)

    lowest = jnp.full(rank.shape, jnp.iinfo(integer).min, integer)
    found = lax.fori_loop(jnp.int32(0), width, refine, lowest)
    return lax.bitcast_convert_type(reorder(found), values.dtype)[..., 0]


def median(values: AnyArray, included: AnyArray) -> AnyArray:
    """The lower median of the included values along the last axis; infinite if there are none."""
    return select_order_statistic(values, included, (included.sum(axis=-1) - 1) // 2)
