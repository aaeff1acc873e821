"""How a batch of chains reaches those on other devices, under an axis named `CHAINS`.

Without that axis, the batch is all the chains.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm_kernels.batching import axis_size

CHAINS = "jsm_chains"


def get_device_count() -> int:
    return axis_size(CHAINS)


def get_local_shard(values: Array) -> Array:
    """Of a value for each chain."""
    if get_device_count() == 1:
        return values
    return values.reshape(get_device_count(), -1)[lax.axis_index(CHAINS)]


def gather_chains(values: Array, axis: int = 0) -> Array:
    """With every device's chains along `axis`."""
    return (
        values if get_device_count() == 1 else lax.all_gather(values, CHAINS, axis=axis, tiled=True)
    )


def copy_chains(sources: Array, states: Any) -> Any:
    """Each chain with the state of its source, which is itself or one donor that all share."""
    replaced = sources != jnp.arange(len(sources))
    device, place = jnp.divmod(sources[jnp.argmax(replaced)], len(sources) // get_device_count())

    def copy(entry: Array) -> Array:
        flags = get_local_shard(replaced).reshape(-1, *[1] * (entry.ndim - 1))
        return jnp.where(flags, gather_chains(entry[place][None])[device], entry)

    return jax.tree.map(copy, states)
