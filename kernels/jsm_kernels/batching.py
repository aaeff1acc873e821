"""Values that stay scalar under `vmap`.

A loop or branch on a batched condition runs for every lane and then selects, which copies its whole
state at each step. Reducing the condition over the batch first keeps it a real loop or branch.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


@jax.custom_batching.custom_vmap
def batch_min(x: Array) -> Array:
    """The least entry of `x`, over every enclosing `vmap` too."""
    return jnp.min(x)


@batch_min.def_vmap
def _batch_min_rule(_size: int, _batched: Any, x: Array) -> tuple[Array, bool]:
    return batch_min(jnp.min(x)), False


def batch_any(flags: Array) -> Array:
    """Whether any flag is set, over every enclosing `vmap` too."""
    return ~batch_min(~flags)


def axis_size(name: str) -> int:
    """Of the enclosing `shard_map` or `vmap` with this axis name, or 1 if there is none."""
    try:
        return lax.axis_size(name)
    except NameError:
        return 1
