"""A Hamiltonian move in coordinates that are nearly standard normal (Neal 2011)."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm_kernels import streams

_PATH = 2.0  # a little over a quarter of a standard normal's period
_SHORTEST = 0.12  # of the usual step


def run_hamiltonian_move(key: Array, log_density: Callable[[Array], Array], origin: Array) -> Array:
    """The next point. It needs no tuning: steps are at times much shorter, for stiff regions."""
    longest = 1.1 * len(origin) ** -0.25
    steps = math.ceil(_PATH / longest)
    momentum, u = streams.normal_and_uniform(key, origin.shape, (2,), origin.dtype)
    size = _PATH / steps * _SHORTEST ** (u[0] ** 2)

    # Pass 0 does not drift, and only scores the origin, so that the density is compiled once.
    def leap(carry: tuple[Array, Array], i: Array) -> tuple[tuple[Array, Array], Array]:
        point, velocity = carry
        point += jnp.where(i > 0, size * velocity, 0)
        value, slope = jax.value_and_grad(log_density)(point)
        return (point, velocity + jnp.where(i % steps > 0, size, size / 2) * slope), value

    (point, velocity), values = lax.scan(leap, (origin, momentum), jnp.arange(steps + 1))
    gain = values[-1] - values[0] + jnp.sum(momentum**2 - velocity**2) / 2
    return jnp.where(jnp.log(u[1]) < gain, point, origin)
