"""Products that keep their precision on every device, and factorisations that cannot deadlock."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm_kernels.fusion import on_cpu

_SPLIT_WORK = 200_000  # operations, from which jaxlib shares a batch among its threads


def dot(a: Array, b: Array) -> Array:
    """a @ b. By default a GPU would round float32 factors to about three digits."""
    return jnp.matmul(a, b, precision="highest")


def _call_unbatched(function: Callable[..., Any], work: int) -> Callable[..., Any]:
    """`function`, which `vmap` takes in batches of less than `_SPLIT_WORK`, or one at a time."""
    guarded = jax.custom_batching.custom_vmap(lambda *arrays: function(*arrays))

    @guarded.def_vmap
    def rule(size: int, batched: list[bool], *arrays: Array) -> tuple[Any, Any]:
        def one(own: list[Any]) -> Any:
            return guarded(
                *(x if part is None else part for x, part in zip(arrays, own, strict=True))
            )

        most = (_SPLIT_WORK - 1) // max(work, 1)
        if size <= most or (arrays[0].ndim == 2 and not batched[0]):  # one matrix is no batch
            axes = [0 if flag else None for flag in batched]
            results = _call_unbatched(jax.vmap(function, axes), work * size)(*arrays)
        else:
            parts = [x if flag else None for x, flag in zip(arrays, batched, strict=True)]
            results = lax.map(one, parts, batch_size=most if most > 1 else None)
        return results, jax.tree.map(lambda _: True, results)

    return guarded


def _lapack(function: Callable[..., Any], factor: int = 1) -> Callable[..., Any]:
    """For one matrix, at a cost of `factor` operations for each entry and pivot.

    jaxlib blocks one of its threads while the others take the parts of a large batch. With a CPU
    device for each thread, all of them can end up waiting.
    """

    def call(*arrays: Array, **options: Any) -> Any:
        bound = functools.partial(function, **options)
        if not on_cpu() or jax.sharding.get_abstract_mesh().size <= 1:
            return bound(*arrays)
        return _call_unbatched(bound, factor * arrays[-1].size * min(arrays[0].shape))(*arrays)

    return call


cholesky = _lapack(lax.linalg.cholesky)
solve_triangular = _lapack(jax.scipy.linalg.solve_triangular)
invert = _lapack(jnp.linalg.inv)
qr_root = _lapack(functools.partial(jnp.linalg.qr, mode="r"), 2)
eigh = _lapack(lambda matrix: tuple(jnp.linalg.eigh(matrix)), 20)
