"""Mapping over chains without holding every chain's workspace at once."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jsm_kernels.fusion import on_cpu

# Numbers in flight: a CPU wants them in its cache, and a GPU wants enough to keep it busy.
_CPU_WORKSPACE = 2**19
_ACCELERATOR_WORKSPACE = 2**28
_BYTES_A_NUMBER = 64  # of an accelerator's memory, which leaves room for XLA's copies
_MIN_BATCH = 4  # fewer would waste the shared matrix products
_HUGE_WORKSPACE = 2**23  # above which even that many would strain the memory


def get_device_memory(device: Any) -> int | None:
    """In bytes, if it has its own."""
    return None if device.platform == "cpu" else (device.memory_stats() or {}).get("bytes_limit")


def compute_batch_size(workspace: int) -> int:
    """How many calls, each of which holds about this many numbers, suit the device."""
    numbers = _CPU_WORKSPACE if on_cpu() else _ACCELERATOR_WORKSPACE
    if (memory := get_device_memory(jax.local_devices()[0])) is not None:
        numbers = min(numbers, memory // _BYTES_A_NUMBER)
    return numbers // max(workspace, 1)


def _get_max_element_count(workspace: int) -> int:
    return max(compute_batch_size(workspace), 1 if workspace > _HUGE_WORKSPACE else _MIN_BATCH)


def estimate_peak_element_count(workspace: int, count: int) -> int:
    """The most that `map_in_batches` holds, over `count` calls."""
    return workspace * min(count, _get_max_element_count(workspace))


def map_in_batches(function: Callable[..., Any], workspace: int, *arguments: Any) -> Any:
    """`vmap(function)(*arguments)`, where each call holds about `workspace` numbers."""
    count, most = len(jax.tree.leaves(arguments)[0]), _get_max_element_count(workspace)
    if most == 1:
        return lax.map(lambda each: function(*each), arguments)
    if count <= most:
        return jax.vmap(function)(*arguments)
    # A remainder would be compiled separately.
    size = next((size for size in range(most, most // 4, -1) if count % size == 0), most)
    # By hand, because `lax.map` cannot join batches of empty arrays.
    whole, batched = count // size * size, jax.vmap(function)
    parts = jax.tree.map(lambda x: x[:whole].reshape(whole // size, size, *x.shape[1:]), arguments)
    results = lax.map(lambda each: batched(*each), parts)
    results = jax.tree.map(lambda x: x.reshape(whole, *x.shape[2:]), results)
    if whole == count:
        return results
    rest = batched(*jax.tree.map(lambda x: x[whole:], arguments))
    return jax.tree.map(lambda *pair: jnp.concatenate(pair), results, rest)
