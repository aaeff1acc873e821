"""Generalised inverse Gaussian variates."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jsm_kernels import streams
from jsm_kernels.arguments import Shape, as_floats, output_shape
from jsm_kernels.special.elementary import log
from jsm_kernels.variates.hat import fall, invert_hat, right_tail
from jsm_kernels.variates.rejection import in_blocks, rejection_sample


def gig(key: Array, p: ArrayLike, chi: ArrayLike, psi: ArrayLike, shape: Shape = None) -> Array:
    """Draw from the density proportional to v^(p - 1) exp(-(chi / v + psi v) / 2).

    `chi` may be zero if p > 0 (a gamma distribution) and `psi` if p < 0 (an inverse gamma
    distribution). Any other parameter that gives no distribution gives NaN. An order given as the
    Python number 0.5 or -0.5 (the inverse Gaussian) needs no rejection loop.
    """
    half = isinstance(p, float) and abs(p) == 0.5
    order, chi, psi = as_floats(p, chi, psi)
    size = output_shape(shape, order, chi, psi)
    if not half:
        return _any_order(key, order, chi, psi, size)
    return _order_half(key, chi, psi, size) if p == 0.5 else 1 / _order_half(key, psi, chi, size)


def _is_law(p: Array | float, chi: Array, psi: Array) -> Array:
    finite = jnp.isfinite(p) & (chi < jnp.inf) & (psi < jnp.inf)
    return finite & ((chi > 0) | ((chi == 0) & (p > 0))) & ((psi > 0) | ((psi == 0) & (p < 0)))


@functools.partial(jax.jit, static_argnames="shape")
def _order_half(key: Array, chi: Array, psi: Array, shape: tuple[int, ...]) -> Array:
    z, u = streams.normal_and_uniform(key, shape, shape, chi.dtype)
    root = half_order_root(z, u, jnp.sqrt(chi) * jnp.sqrt(psi))
    return jnp.where(_is_law(0.5, chi, psi), root / psi, jnp.nan)


def half_order_root(z: Array, u: Array, omega: Array) -> Array:
    """GIG(1/2, omega^2, 1) from a normal and a uniform.

    Michael, Schucany and Haas (1976), arranged so that nothing is subtracted.
    """
    root = omega + jnp.abs(z) * (jnp.abs(z) / 2 + jnp.sqrt(z * z / 4 + omega))
    return jnp.where(u * (root + omega) <= root, root, omega * (omega / root))


@functools.partial(jax.jit, static_argnames="shape")
def _any_order(key: Array, p: Array, chi: Array, psi: Array, shape: tuple[int, ...]) -> Array:
    return in_blocks(_log_scale_rejection, key, [p, chi, psi], shape)


def _log_scale_rejection(
    key: Array, p: Array, chi: Array, psi: Array, shape: tuple[int, ...]
) -> Array:
    """Rejection on the log scale, under a flat hat with exponential tails (Devroye 2014).

    With v = mode exp(x) and g(x) = exp(x) - 1 - x, the log density of x is -up g(x) - down g(-x),
    where up - down = p and up down = chi psi / 4.
    """
    half_omega = jnp.where(_is_law(p, chi, psi), jnp.sqrt(chi) * jnp.sqrt(psi) / 2, jnp.nan)
    larger = jnp.abs(p) / 2 + jnp.hypot(p / 2, half_omega)
    smaller = half_omega * (half_omega / larger)
    up, down = jnp.where(p >= 0, larger, smaller), jnp.where(p >= 0, smaller, larger)
    hat = (*right_tail(up, down), *right_tail(down, up))
    x = rejection_sample(key, _attempt, [up, down, *hat], shape)
    # In two factors, since exp(x) alone can leave the range of floats when the draw does not.
    factor = jnp.exp(x / 2)
    return jnp.where(p >= 0, 2 * larger / psi, chi / (2 * larger)) * factor * factor


def _attempt(u: Array, v: Array, up: Array, down: Array, *hat: Array) -> tuple[Array, Array]:
    x, height = invert_hat(u, *hat)
    return x, log(v * height) > -fall(x, up, down)
