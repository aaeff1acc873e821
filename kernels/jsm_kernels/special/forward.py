"""Gradients of costly elementwise functions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero


def forward_mode(function: Callable[..., Array]) -> Callable[..., Array]:
    """An elementwise function, whose partial derivatives are found one by one, in forward mode.

    In reverse, each coefficient of a series would need its own sum over the elements.
    """
    wrapped = jax.custom_jvp(function)

    def rule(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        terms = []
        for i, tangent in enumerate(tangents):
            if isinstance(tangent, SymbolicZero):
                continue

            def of_one(x: Array, i: int = i) -> Array:
                return function(*primals[:i], x, *primals[i + 1 :])

            value, slope = jax.jvp(of_one, (primals[i],), (jnp.ones_like(primals[i]),))
            terms.append(slope * tangent)
        return value, sum(terms[1:], terms[0])

    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped
