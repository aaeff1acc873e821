"""Gamma variates (Marsaglia and Tsang 2000)."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jsm_kernels import streams
from jsm_kernels.arguments import Shape, as_floats, output_shape
from jsm_kernels.batching import batch_any
from jsm_kernels.fusion import on_cpu
from jsm_kernels.special.elementary import log
from jsm_kernels.variates.rejection import in_blocks, rejection_sample


def gamma(key: Array, a: ArrayLike, shape: Shape = None) -> Array:
    """Draw from Gamma(a, rate 1). NaN where `a` is not positive and finite.

    For small `a` many draws are below the smallest float and round to zero; see `log_gamma`.
    """
    (a,) = as_floats(a)
    return _gamma(key, a, output_shape(shape, a), False)


def log_gamma(key: Array, a: ArrayLike, shape: Shape = None) -> Array:
    """Draw the logarithm of a Gamma(a, rate 1) variable, which stays finite for small `a`."""
    (a,) = as_floats(a)
    return _gamma(key, a, output_shape(shape, a), True)


@functools.partial(jax.jit, static_argnames=("shape", "logarithm"))
def _gamma(key: Array, a: Array, shape: tuple[int, ...], logarithm: bool) -> Array:
    return in_blocks(functools.partial(_block, logarithm=logarithm), key, [a], shape)


def _block(key: Array, a: Array, shape: tuple[int, ...], logarithm: bool) -> Array:
    main_key, boost_key = streams.split(key, 2)
    a = jnp.where((a > 0) & (a < jnp.inf), a, jnp.nan)
    small = a < 1
    draws = rejection_sample(main_key, _attempt, [jnp.where(small, a + 1, a)], shape)

    def lower_shape(draws: Array) -> Array:
        # Gamma(a) is Gamma(a + 1) times U^(1/a).
        shift = jnp.where(small, log(streams.uniform(boost_key, shape, a.dtype)) / a, 0)
        return draws + shift if logarithm else draws * jnp.exp(shift)

    draws = log(draws) if logarithm else draws
    if not on_cpu():  # where the branch would cost more than the work
        return lower_shape(draws)
    return lax.cond(batch_any(small), lower_shape, lambda x: x, draws)


def _attempt(u: Array, v: Array, a: Array) -> tuple[Array, Array]:
    """Propose d t^3 with t normal around one, for a >= 1."""
    d = a - 1 / 3
    t = 1 + streams.normal_from(u) * jnp.sqrt(1 / (9 * d))
    x = t - 1
    log_ratio = 3 * d * (log(t) - x + x * x * (0.5 - x / 3))
    return d * t * t * t, (t <= 0) | (log(v) > log_ratio)
