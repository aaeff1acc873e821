"""Control over what XLA fuses."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def on_cpu() -> bool:
    """Whether to lay the work out for a CPU. Either layout is right on any device."""
    return jax.default_backend() == "cpu"


def materialize_result(compute: Callable[..., Array], *arguments: Any) -> Array:
    """`compute(*arguments)`, stored rather than repeated inside each loop that reads it.

    XLA's CPU compiler counts integer and polynomial arithmetic as free to duplicate. It also fuses
    across optimisation barriers, but not across a branch.
    """
    if not on_cpu():
        return compute(*arguments)
    results = []

    def always(*arguments: Any) -> Array:
        results.append(compute(*arguments))
        return results[0]

    def never(*_: Any) -> Array:
        return jnp.zeros(results[0].shape, results[0].dtype)

    return lax.switch(lax.optimization_barrier(jnp.int32(0)), [always, never], *arguments)
