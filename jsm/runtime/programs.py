"""The compiled programs that a process holds, and how they are compiled.

JAX keeps every program of a jitted function for as long as that function lives. So each signature
gets a function of its own, and the least recently used are released.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jsm.common.arrays import is_traced
from jsm.common.jax_config import use_default_semantics
from jsm.runtime import executables

Function = Callable[..., Any]

# A fit takes about five programs, each with hundreds of the 65,530 memory maps that Linux allows.
_MAX_PROGRAM_COUNT = 96
_NO_OPTIMIZATION_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 0}
# XLA's older CPU emitters, where it has them, make as fast a program in two thirds of the time.
_COMPILER_OPTIONS: dict[str, Any] = (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
)


class _Policy(NamedTuple):
    cache_directory: Path | None = None
    disable_optimization: bool = False


_policy = contextvars.ContextVar("policy", default=_Policy())  # noqa: B039, it is immutable


@contextlib.contextmanager
def configure_compilation(
    cache_directory: Path | None, disable_optimization: bool
) -> Iterator[None]:
    """Set how each `jit_with_disk_cache` is compiled. `cache_directory` must be trusted.

    The cache key covers jsm's own models, but not a user's code.
    """
    token = _policy.set(_Policy(cache_directory, disable_optimization))
    try:
        with executables.disable_jax_cache() if cache_directory else contextlib.nullcontext():
            yield
    finally:
        _policy.reset(token)


def is_inside_trace(arguments: Any) -> bool:
    """Also inside a `jit` that closes over the arguments."""
    return is_traced(arguments, jax.device_put(0))


class _Program:
    """A function for one signature: the arguments' structure and types, and the static options."""

    def __init__(self, function: Function, static: tuple[str, ...], signature: Any) -> None:
        self.name, self.signature = f"{function.__module__}.{function.__qualname__}", signature
        precise = jax.default_matmul_precision("highest")(function)
        self.nested = jax.jit(precise, static_argnames=static)
        self.outermost = jax.jit(
            precise, static_argnames=static, compiler_options=_COMPILER_OPTIONS
        )
        self.compiled: dict[_Policy, Any] = {}

    def run(self, arguments: tuple[Any, ...], options: dict[str, Any], policy: _Policy) -> Any:
        if is_inside_trace(arguments):
            return self.nested(*arguments, **options)
        if policy == _Policy():
            return self.outermost(*arguments, **options)
        leaves, structure = jax.tree.flatten(arguments)
        if policy in self.compiled:
            return self.compiled[policy](*leaves)
        identity = self.name, self.signature, policy.disable_optimization
        if path := executables.get_entry_path(policy.cache_directory, identity):
            devices = options["layout"].devices if "layout" in options else jax.local_devices()[:1]
            if loaded := executables.load_and_run(path, devices, leaves):
                self.compiled[policy], result = loaded
                return result
        # On bare leaves, because the structure of a model cannot be pickled.
        nested = self.nested
        flat = jax.jit(lambda *flat: nested(*jax.tree.unflatten(structure, flat), **options))
        flags = _COMPILER_OPTIONS | (
            _NO_OPTIMIZATION_OPTIONS if policy.disable_optimization else {}
        )
        self.compiled[policy] = compiled = flat.lower(*leaves).compile(flags)
        if path:
            executables.save_entry(path, compiled)
        return compiled(*leaves)


_get_program = functools.lru_cache(_MAX_PROGRAM_COUNT)(_Program)


def _describe_type(leaf: Any) -> tuple[Any, ...]:
    """Without the mesh, which differs for the results of each program that JAX 0.12 loads."""
    aval = jax.typeof(leaf)
    return aval.shape, str(aval.dtype), aval.weak_type


def _jit(function: Function, static: tuple[str, ...], get_policy: Any) -> Function:
    @use_default_semantics()
    def call(*arguments: Any, **options: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        signature = structure, tuple(map(_describe_type, leaves)), tuple(sorted(options.items()))
        return _get_program(function, static, signature).run(arguments, options, get_policy())

    return call


def entry_point(*static: str) -> Callable[[Function], Function]:
    """`jax.jit` with full-precision products. Static arguments are passed by keyword."""
    return lambda function: _jit(function, static, _Policy)


def jit_with_disk_cache(function: Function, static: tuple[str, ...] = ()) -> Function:
    """An `entry_point` that is compiled as `configure_compilation` says."""
    return _jit(function, static, _policy.get)
