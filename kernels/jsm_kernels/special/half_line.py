"""Integrals over (0, infinity) by the double-exponential rule (Takahasi and Mori 1974)."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike


def build_half_line_rule(dtype: DTypeLike) -> tuple[Array, Array]:
    """Nodes and weights, for integrands that vary on a scale near 1 and then decay.

    The nodes reach 1e120 in float64 and 1e15 in float32, so power tails are followed that far.
    """
    first, last = (-3.9, 5.86) if jnp.dtype(dtype) == jnp.float64 else (-3.2, 3.8)
    step = 1 / 40
    t = np.arange(first, last, step)
    nodes = np.exp(np.pi / 2 * np.sinh(t))
    return jnp.asarray(nodes, dtype), jnp.asarray(step * np.pi / 2 * np.cosh(t) * nodes, dtype)
