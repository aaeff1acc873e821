"""Truncated draws from a symmetric distribution, by inverting its log distribution function."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm_kernels import streams
from jsm_kernels.batching import batch_any
from jsm_kernels.fusion import materialize_result
from jsm_kernels.special.elementary import log, log1p, one_minus_exp

Elementwise = Callable[[Array], Array]

_MAX_STEPS = 100


def _reflect_bounds(
    log_cdf: Elementwise, lower: Array, upper: Array, stack: bool
) -> tuple[Array, Array, Array]:
    """Whether each interval is mirrored to lie mostly below zero; log F at its top; the drop."""
    mirrored = lower > -upper
    bottom, top = jnp.where(mirrored, -upper, lower), jnp.where(mirrored, -lower, upper)
    unbounded = bottom == -jnp.inf
    ends = [jnp.where(unbounded, top - 1, bottom), top]
    at_bottom, at_top = (
        materialize_result(log_cdf, materialize_result(jnp.stack, ends))
        if stack
        else map(log_cdf, ends)
    )
    return mirrored, at_top, jnp.where(unbounded, -jnp.inf, jnp.minimum(at_bottom - at_top, 0))


def log_mass_between(
    log_cdf: Elementwise, lower: Array, upper: Array, stack: bool = False
) -> Array:
    """log(F(upper) - F(lower)), from the nearer tail of a symmetric F. One bound may be infinite.

    With `stack`, `log_cdf` is compiled once and not twice, and runs a little slower.
    """
    _, at_top, drop = _reflect_bounds(log_cdf, lower, upper, stack)
    return at_top + log(one_minus_exp(drop))


def compute_skewed_log_mass(log_cdf: Elementwise, lower: Array, upper: Array) -> Array:
    """`log_mass_between` for any F, whose upper tail comes from a log F that is accurate near 0."""
    bounds = jnp.stack([lower, upper])
    values = log_cdf(jnp.where(jnp.isinf(bounds), 0, bounds))
    at_lower, at_upper = jnp.where(jnp.isinf(bounds), jnp.minimum(bounds, 0), values)
    return at_upper + log(one_minus_exp(jnp.minimum(at_lower - at_upper, 0)))


def draw_between(
    key: Array, log_cdf: Elementwise, tail_point: Elementwise, lower: Array, upper: Array
) -> Array:
    """A draw given that it lies between the bounds. `tail_point` inverts x -> log F(-x), x >= 0."""
    mirrored, at_top, drop = _reflect_bounds(log_cdf, lower, upper, stack=True)
    u = streams.uniform(key, at_top.shape, at_top.dtype)
    below = at_top + log(u + (1 - u) * jnp.exp(drop))
    above = one_minus_exp(at_top) + jnp.exp(at_top) * (1 - u) * one_minus_exp(drop)
    negative = above > 0.5
    size = materialize_result(
        tail_point, materialize_result(lambda: jnp.where(negative, below, log(above)))
    )
    return materialize_result(jnp.clip, jnp.where(negative != mirrored, -size, size), lower, upper)


def solve_tail(log_cdf: Elementwise, log_mass: Array) -> Array:
    """The x >= 0 at which log F(-x) is `log_mass`: Newton's method in log(1 + x), in a bracket."""
    info = jnp.finfo(log_mass.dtype)
    tolerance = math.sqrt(info.eps) / 8  # the step that is this short leaves about its square

    def excess(y: Array) -> Array:
        return log_cdf(1 - jnp.exp(y)) - log_mass

    def improve(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        count, y, low, high, moving = carry
        value, slope = materialize_result(
            lambda: jnp.stack(jax.jvp(excess, (y,), (jnp.ones_like(y),)))
        )
        low, high = jnp.where(value > 0, y, low), jnp.where(value > 0, high, y)
        newton = y - value / slope
        inside = (newton >= low) & (newton <= high)
        new = jnp.where(inside, newton, (low + high) / 2)
        unsettled = jnp.abs(new - y) > jnp.where(inside, tolerance, 4 * info.eps) * (1 + y)
        return count + 1, jnp.where(moving, new, y), low, high, moving & unsettled

    def unfinished(carry: tuple[Array, ...]) -> Array:
        return (carry[0] < _MAX_STEPS) & batch_any(carry[4])

    first = log1p(jnp.maximum(-math.log(2) - log_mass, 0))
    bracket = jnp.zeros_like(first), jnp.full_like(first, math.log(info.max) - 1)
    start: tuple[Array, ...] = jnp.int32(0), first, *bracket, ~jnp.isnan(first)
    y = lax.while_loop(unfinished, improve, start)[1]
    return jnp.exp(y) - 1
