"""Evaluating one costly function at many points, to rounding, from its values at a few."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import chebyshev

from jsm_kernels.batching import batch_any
from jsm_kernels.linalg import dot
from jsm_kernels.special.elementary import polynomial

# Within pi / 2 of an interval this long, Chebyshev coefficients fall by 2.8 a term (Bernstein).
_WIDTH = 2.5

Values = tuple[Array, ...]


def _matrices(terms: int) -> tuple[np.ndarray, ...]:
    """The nodes, the map from values there to Chebyshev coefficients, and from those to powers."""
    nodes, to_powers = chebyshev.chebpts1(terms), np.zeros((terms, terms))
    for k in range(terms):
        to_powers[: k + 1, k] = chebyshev.cheb2poly(np.eye(k + 1)[k])
    return nodes, np.linalg.inv(chebyshev.chebvander(nodes, terms - 1)), to_powers


def through_nodes(function: Callable[[Array], Array], terms: int, dtype: np.dtype) -> list[Array]:
    """The coefficients of the polynomial that equals a function at Chebyshev's nodes in (-1, 1)."""
    nodes, to_chebyshev, to_powers = (jnp.asarray(each, dtype) for each in _matrices(terms))
    return list(dot(to_powers, dot(to_chebyshev, function(nodes))))


def interpolated(function: Callable[[Array], Values], u: Array) -> Values:
    """`function(u)`, for an elementwise function that is analytic where |Im u| < pi / 2.

    Each pass covers the least points that remain, so a few remote points add only a few passes.
    The results are NaN where `u` is not finite.
    """
    matrices = _matrices(32 if u.dtype == jnp.float64 else 16)
    nodes, to_chebyshev, to_powers = (jnp.asarray(each, u.dtype) for each in matrices)
    fixed = lax.stop_gradient(u)

    def least_above(floor: Array | float) -> Array:
        return jnp.min(jnp.where(fixed > floor, fixed, jnp.inf))

    def cover(carry: tuple[Array, Values]) -> tuple[Array, Values]:
        start, results = carry
        centre = jnp.where(start < jnp.inf, start, 0) + _WIDTH / 2
        inside = (fixed >= start) & (fixed <= start + _WIDTH) & (start < jnp.inf)
        position = jnp.where(inside, (u - centre) * (2 / _WIDTH), 0)

        def fill(values: Array, result: Array) -> Array:
            # Two products, because their matrices' product would magnify rounding.
            powers = dot(to_powers, dot(to_chebyshev, values - values[0]))
            return jnp.where(inside, values[0] + polynomial(position, list(powers)), result)

        table = function(centre + nodes * (_WIDTH / 2))
        return least_above(start + _WIDTH), tuple(map(fill, table, results))

    unknown = tuple(jnp.full_like(u, jnp.nan) for _ in function(nodes))
    first = least_above(-jnp.inf), unknown
    return lax.while_loop(lambda carry: batch_any(carry[0] < jnp.inf), cover, first)[1]
