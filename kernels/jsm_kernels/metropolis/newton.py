"""A Metropolis-Hastings step for one nearly normal coordinate, which needs no tuning."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm_kernels import streams

_OVERRELAXATION = 0.6


def run_newton_move(key: Array, log_density: Callable[[Array], Array], position: Array) -> Array:
    """Propose from the normal that has the density's slope and curvature at `position`.

    The proposal lands beyond that normal's mean (Adler 1981), which in a Gibbs sweep gains up to a
    factor of two over an exact draw. Far in a tail it is rejected, so pair it with a random walk.
    """
    z, u = streams.normal_and_uniform(key, (), (), position.dtype)

    def with_slope(x: Array) -> tuple[Array, Array]:
        return jax.jvp(log_density, (x,), (jnp.ones_like(x),))

    def look(x: Array, _: None) -> tuple[Array, Array]:
        (value, slope), (_, bend) = jax.jvp(with_slope, (x,), (jnp.ones_like(x),))
        precision = jnp.maximum(-bend, 1 + jnp.abs(slope))  # which bounds the step
        mean = x + (1 + _OVERRELAXATION) * slope / precision
        sd = jnp.sqrt((1 - _OVERRELAXATION**2) / precision)
        return mean + sd * z, jnp.stack([x, value, mean, sd])

    # A loop, so that the density is compiled once.
    _, ((_, value, _, sd), (new, new_value, new_mean, new_sd)) = lax.scan(look, position, length=2)
    back = (position - new_mean) / new_sd
    accept = u * new_sd < sd * jnp.exp(new_value - value + (z * z - back * back) / 2)
    return jnp.where(accept, new, position)
