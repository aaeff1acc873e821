"""One JAX device for each CPU core."""

import os

from jsm.common.errors import InputError, check_count

_MAX_CORES = 1024


def count_available_cores() -> int:
    """Count the cores in this process's CPU affinity, which a batch scheduler may have limited."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def use_cores(count: int | None = None) -> int:
    """Spread later runs over this many CPU cores, by default all, and return the count.

    Call it before anything computes with JAX. It changes nothing where JAX has a GPU.
    """
    import jax

    count = count_available_cores() if count is None else check_count("cores", count, 1, _MAX_CORES)
    try:
        jax.config.update("jax_num_cpu_devices", count)
    except RuntimeError:
        if len(jax.local_devices(backend="cpu")) != count:
            raise InputError(
                "use_cores must come before anything computes with JAX; call it first, in a new "
                "process or kernel"
            ) from None
    return count
