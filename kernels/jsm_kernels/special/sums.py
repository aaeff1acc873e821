"""Sums over rows, which are the inner loop of every likelihood."""

import functools
import math
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm_kernels.special.elementary import ONE_BITS, decay, log, small_integer_as_float

_GROUP = 8
_MIN_GROUPED = 128
_MAX_UNROLLED = 5


def _groups(x: Array) -> tuple[list[Array], Array]:
    """Equal slices of a vector, and what is left over."""
    length = len(x) // _GROUP
    return [x[i * length : (i + 1) * length] for i in range(_GROUP)], x[_GROUP * length :]


def total(x: Array) -> Array:
    """Sum a vector. Adding slices first fuses with whatever computes `x`; XLA's sum does not."""
    if len(x) < _MIN_GROUPED:
        return jnp.sum(x)
    slices, rest = _groups(x)
    return jnp.sum(functools.reduce(operator.add, slices)) + jnp.sum(rest)


@jax.custom_jvp
def total_log1p(x: Array) -> Array:
    """Sum log(1 + x) over a non-negative vector.

    In float64 this takes one logarithm for several terms. Their exponents are added apart from
    their product, which therefore cannot overflow.
    """
    if x.dtype != jnp.float64 or len(x) < _MIN_GROUPED:
        return total(jnp.log1p(x))
    slices, rest = _groups(x)
    bits = [lax.bitcast_convert_type(1 + part, jnp.uint64) for part in slices]
    mantissas = [lax.bitcast_convert_type(b & (2**52 - 1) | ONE_BITS, jnp.float64) for b in bits]
    biased = functools.reduce(operator.add, [b >> 52 for b in bits])
    exponent = small_integer_as_float(biased) - 1023 * _GROUP
    logs = log(functools.reduce(operator.mul, mantissas)) + math.log(2) * exponent
    linear = functools.reduce(operator.add, slices)
    # Tiny terms are lost in 1 + x. Adding 0 * linear keeps NaN, which the bits above would drop.
    logs = jnp.where(linear < 3e-8, linear, logs + 0 * linear)
    return jnp.sum(logs) + jnp.sum(jnp.log1p(rest))


total_log1p.defjvps(lambda tangent, _, x: jnp.sum(tangent / (1 + x)))


def _log_product(factor: Callable[..., Array], *vectors: Array) -> Array:
    """Sum log(factor(*vectors)), for factors from 1 to 100, by one logarithm for many."""
    slices, run = 4, 32 if vectors[0].dtype == jnp.float64 else 4
    length = len(vectors[0]) // (slices * run) * run
    factors = [factor(*(x[i * length : (i + 1) * length] for x in vectors)) for i in range(slices)]
    products = jnp.prod(functools.reduce(operator.mul, factors).reshape(-1, run), axis=1)
    rest = factor(*(x[slices * length :] for x in vectors))
    return jnp.sum(log(products)) + jnp.sum(log(rest))


@jax.custom_jvp
def total_log_sigmoid(x: Array, signs: Array) -> Array:
    """Sum log(1 / (1 + exp(-signs x))) over a vector. The product would cost a pass of its own."""
    return jnp.sum(jnp.minimum(signs * x, 0)) - _log_product(lambda x: 1 + decay(jnp.abs(x)), x)


total_log_sigmoid.defjvps(
    lambda tangent, _, x, signs: jnp.sum(tangent * (signs / (1 + jnp.exp(signs * x)))), None
)


@jax.custom_jvp
def total_log_softmax(eta: Array, codes: Array) -> Array:
    """Sum the log probabilities of the classes `codes`, leaving out those that are negative.

    `eta` is shaped (class, row), without class 0, whose entry is zero.
    """

    def greatest(*rows: Array) -> Array:
        return functools.reduce(jnp.maximum, rows, jnp.zeros_like(rows[0]))

    def mass(codes: Array, *rows: Array) -> Array:
        top = greatest(*rows)
        return jnp.where(codes < 0, 1, sum((decay(top - row) for row in rows), decay(top)))

    if len(eta) <= _MAX_UNROLLED:
        own = sum(jnp.where(codes == k, row, 0) for k, row in enumerate(eta, start=1))
        return jnp.sum(jnp.where(codes < 0, 0, own - greatest(*eta))) - _log_product(
            mass, codes, *eta
        )
    logs = jax.nn.log_softmax(jnp.pad(eta, ((1, 0), (0, 0))), axis=0)
    return jnp.sum(jnp.where(codes == jnp.arange(len(logs), dtype=codes.dtype)[:, None], logs, 0))


def _softmax_rule(tangent: Array, _: Array, eta: Array, codes: Array) -> Array:
    top = jnp.max(eta, axis=0, initial=0)
    masses = jnp.exp(eta - top)
    shares = masses / (jnp.sum(masses, axis=0) + jnp.exp(-top))
    chosen = codes == jnp.arange(1, len(eta) + 1, dtype=codes.dtype)[:, None]
    return jnp.sum(tangent * jnp.where(codes < 0, 0, jnp.where(chosen, 1 - shares, -shares)))


total_log_softmax.defjvps(_softmax_rule, None)
