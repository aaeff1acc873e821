"""The command line's cache of compiled programs on disk.

JAX's own cache is keyed by the lowered program, so a hit still pays for tracing and lowering: over
half the time of a small fit. This one is keyed by the source, the machine and the argument types.
A failure of the cache costs only a compilation.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import pickle
import platform
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jsm_kernels
from jsm.runtime.writing import write_atomically

_MAX_CACHE_BYTES = 2**29
_SUFFIX = ".jsm-program"
_PACKAGES = ("jax", "jaxlib", "equinox", "numpy", "scipy")


@contextlib.contextmanager
def disable_jax_cache() -> Iterator[None]:
    """A program that JAX loaded from its own cache is serialized without its machine code."""
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    was_enabled = jax.config.jax_enable_compilation_cache  # type: ignore[attr-defined]
    jax.config.update("jax_enable_compilation_cache", False)
    reset_cache()  # JAX reads the setting only once after each reset.
    try:
        yield
    finally:
        jax.config.update("jax_enable_compilation_cache", was_enabled)
        reset_cache()


def get_entry_path(cache_directory: Path | None, identity: Any) -> Path | None:
    """Return the entry's path, or None if `cache_directory` is None or the repr of `identity`
    contains a memory address."""
    # The name of a module-level function identifies it, since the key covers the source.
    text = re.sub(r"<function ([\w.]+) at 0x[0-9a-fA-F]+>", r"\1", repr(identity))
    if cache_directory is None or " at 0x" in text:
        return None
    digest = hashlib.sha256((_describe_environment() + text).encode())
    return cache_directory / (digest.hexdigest() + _SUFFIX)


@functools.cache
def _describe_environment() -> str:
    """Everything but the arguments that decides what machine code a program becomes."""
    digest = hashlib.sha256()
    for directory in (Path(__file__).parents[1], Path(jsm_kernels.__path__[0])):
        for source in sorted(directory.rglob("*.py")):
            digest.update(source.read_bytes())
    versions = [platform.python_version(), *map(importlib.metadata.version, _PACKAGES)]
    flags = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith(("JAX_", "XLA_")) and "_CACHE" not in name
    )
    device = jax.devices()[0]
    machine = _describe_processor(), device.device_kind, device.client.platform_version
    return repr((digest.hexdigest(), versions, flags, machine))


def _describe_processor() -> Any:
    """XLA compiles for every instruction set that the host has. Only Linux lists them all."""
    try:
        features = re.search(r"^(flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.M)
    except OSError:
        features = None
    vector_extensions = np.show_config("dicts").get("SIMD Extensions")
    model = features[0] if features else platform.processor()
    return platform.system(), platform.machine(), model, vector_extensions


def load_and_run(path: Path, devices: Sequence[Any], leaves: list[Any]) -> tuple[Any, Any] | None:
    """The stored program and its result. None if it is absent, or fails and so is deleted."""
    from jax.experimental.serialize_executable import deserialize_and_load

    try:
        content = path.read_bytes()
        checksum, payload = content[:32], content[32:]
        if hashlib.sha256(payload).digest() != checksum:
            raise ValueError("the entry does not match its checksum")
        # JAX links LAPACK when it first lowers a call to it, and a stored program is never lowered.
        jax.jit(jax.lax.linalg.cholesky).lower(np.ones((1, 1), np.float32))
        serialized, in_tree, out_tree = pickle.loads(payload)
        compiled = deserialize_and_load(
            serialized, in_tree, out_tree, execution_devices=list(devices)
        )
        result = jax.block_until_ready(compiled(*leaves))  # Errors surface only when it has run.
    except Exception:  # Pickle, JAX and XLA raise errors of many classes.
        with contextlib.suppress(OSError):
            path.unlink()
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return compiled, result


def save_entry(path: Path, compiled: Any) -> None:
    from jax.experimental.serialize_executable import serialize

    with contextlib.suppress(Exception):  # The disk may be full, and JAX cannot serialize them all.
        payload = pickle.dumps(serialize(compiled))
        with write_atomically(path, overwrite=True) as temporary_path:
            temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
        _evict_entries(path.parent)


def _evict_entries(cache_directory: Path) -> None:
    """Delete the programs used least recently, beyond the size limit."""
    total = 0
    for path in sorted(cache_directory.glob("*" + _SUFFIX), key=lambda x: -x.stat().st_mtime):
        total += path.stat().st_size
        if total > _MAX_CACHE_BYTES:
            path.unlink()
