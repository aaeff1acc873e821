"""The JAX settings under which jsm's code runs, whatever the caller's are."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def use_default_semantics() -> Iterator[None]:
    """jsm broadcasts and promotes as NumPy does, and uses NaN to mark unknown values."""
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield


@contextlib.contextmanager
def use_host_config() -> Iterator[None]:
    """For functions that take seeds and NumPy values, and so never see the caller's keys."""
    with use_default_semantics(), jax.enable_x64(True), jax.default_prng_impl("threefry2x32"):
        yield
