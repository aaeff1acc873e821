"""What a run will hold, and the rejection of one that cannot fit."""

import contextlib
import math
import os
from pathlib import Path
from typing import Any

import jax

from jsm.common.batches import estimate_peak_element_count, get_device_memory
from jsm.common.errors import InputError
from jsm.models.base import Sampler

_UNKNOWN_MEMORY = 16 * 2**30
_CONTROL_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_STATE_COPIES = 3  # a chunk's input, its output, and what its loop carries

MemoryRequirements = dict[str, float]  # bytes, by a key of _REMEDIES
_REMEDIES = {
    "draws": "use fewer chains or draws, thin, keep less, or keep summaries only",
    "summaries": "use fewer chains",
    "paths": "ask for fewer paths or chains",
    "chains' states": "use fewer chains",
    "data": "use fewer rows or columns, or split the rows among several GPUs",
    "workspace": "use fewer devices, rows or columns",
}


def get_machine_memory() -> int:
    """In bytes, within any limit that a container or a batch scheduler sets."""
    if not hasattr(os, "sysconf"):
        return _UNKNOWN_MEMORY
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for line in _text(_OWN_GROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        folders = [Path(group.lstrip("/")), *Path(group.lstrip("/")).parents]
        texts = (_text(_CONTROL_GROUPS / controllers / each / name).strip() for each in folders)
        limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""


def get_memory_budget(gigabytes: float | None = None) -> float:
    return get_machine_memory() * 2 / 3 if gigabytes is None else 1e9 * gigabytes


def count_bytes(tree: Any) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


@jax.jit
def _row_values(sampler: Sampler, state: Any) -> Any:
    return sampler.compute_row_values(state)


def count_state_bytes(sampler: Sampler) -> int:
    """Of one chain, with the running summaries of its rows."""
    state = sampler.get_state_shapes()
    return count_bytes(state) + 2 * count_bytes(_row_values.eval_shape(sampler, state))


def estimate_chain_memory(
    sampler: Sampler, chains: int, sets: int, devices: Any, split_rows: bool
) -> MemoryRequirements:
    """What running them takes, on all the devices together."""
    count = 1 if split_rows else len(devices)
    at_once = count * math.ceil(sets / count)
    at_once *= estimate_peak_element_count(
        sampler.workspace_size, math.ceil(chains / count) if sets == 1 else chains
    )
    copies = sets if sets > 1 or devices[0].platform == "cpu" else count
    return {
        "chains' states": _STATE_COPIES * sets * chains * count_state_bytes(sampler),
        "workspace": 8 * at_once,
        "data": copies * count_bytes(sampler),
    }


def check_available_memory(
    on_host: MemoryRequirements, on_devices: MemoryRequirements, devices: Any, budget: float
) -> float:
    """Reject what does not fit, and return the bytes that the host has to spare."""
    if (capacity := get_device_memory(devices[0])) is None:
        on_host = on_host | on_devices
    else:
        _require(on_devices, capacity * len(devices), "the devices have")
    return _require(on_host, budget, "the budget is")


def _require(needs: MemoryRequirements, limit: float, source: str) -> float:
    if (total := sum(needs.values())) > limit:
        worst = max(needs, key=needs.__getitem__)
        raise InputError(
            f"the run would take {_size(total)}, of which {_size(needs[worst])} is for the "
            f"{worst}, and {source} {_size(limit)}; {_REMEDIES[worst]}"
        )
    return limit - total


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def check_result_size(count: float, what: str, remedy: str) -> None:
    """For a result that may be copied once."""
    if count > (limit := get_memory_budget() / 2):
        raise InputError(
            f"{what} would take {_size(count)}, and the limit is {_size(limit)}; {remedy}"
        )
