"""Elementary functions, accurate to rounding, that XLA can vectorise.

On a CPU, XLA calls the C library for each float64 logarithm, sine or reciprocal square root, and
one such call stops the whole fused loop around it from using SIMD. These are plain arithmetic.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
ONE_BITS = 0x3FF0000000000000
_MIN_VECTORISED = 32  # below this, the arithmetic takes longer to compile than it saves


def polynomial(x: Array, coefficients: Sequence[Any]) -> Array:
    """c0 + c1 x + c2 x^2 + ..., in Estrin's order, whose short chains keep the pipeline full."""
    terms: list = list(coefficients)
    while len(terms) > 1:
        pairs = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def small_integer_as_float(whole: Array) -> Array:
    """Convert uint64 values below 2^52, which AVX2 cannot do directly, as the low bits of 2^52."""
    return lax.bitcast_convert_type(whole | 0x4330000000000000, jnp.float64) - 2.0**52


@jax.custom_jvp
@jax.jit
def _log64(x: Array) -> Array:
    # x = mantissa 2^exponent, with the mantissa within a factor sqrt(2) of one.
    bits = lax.bitcast_convert_type(x, jnp.uint64)
    biased = (bits + (ONE_BITS - _SQRT_HALF_BITS)) >> 52
    mantissa = lax.bitcast_convert_type(bits - (biased << 52) + ONE_BITS, jnp.float64)
    exponent = small_integer_as_float(biased) - 1023
    # s = h / (1 + h) as a product: XLA would end the fused loop at a division.
    h = (mantissa - 1) * 0.5
    s = h - h * h
    for _ in range(4):
        h = h * h
        s = s + s * h
    value = exponent * math.log(2) + s * polynomial(s * s, [2 / (2 * k + 1) for k in range(10)])
    special = jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, jnp.inf, jnp.nan))
    return jnp.where((x > 0) & (x < jnp.inf), value, special)


_log64.defjvps(lambda tangent, _, x: tangent / x)


def log(x: Array) -> Array:
    """The natural logarithm."""
    return _log64(x) if x.dtype == jnp.float64 and x.size >= _MIN_VECTORISED else jnp.log(x)


def decay(x: Array) -> Array:
    """exp(-x) for x >= 0, floored near 1e-304. Unlike `exp`, it does not end a fused loop."""
    if x.dtype != jnp.float64 or x.size < _MIN_VECTORISED:
        return jnp.exp(-x)
    twos = jnp.minimum(x, 700) * (-1 / math.log(2))
    whole = jnp.round(twos)
    bits = lax.bitcast_convert_type(whole + (2.0**52 + 1023), jnp.uint64) << 52
    series = [math.log(2) ** k / math.factorial(k) for k in range(13)]
    return polynomial(twos - whole, series) * lax.bitcast_convert_type(bits, jnp.float64)


def _log1p_near_zero(x: Array) -> tuple[Array, Array]:
    """Where 1 + x would lose digits, and log(1 + x) there."""
    near = jnp.abs(x) < (2e-3 if x.dtype == jnp.float64 else 0.08)
    x = jnp.where(near, x, 0)
    return near, x * polynomial(-x, [1 / k for k in range(1, 7)])


def log1p(x: Array) -> Array:
    """log(1 + x)."""
    near, series = _log1p_near_zero(x)
    return jnp.where(near, series, log(1 + x))


def one_minus_exp(x: Array) -> Array:
    """1 - exp(x), without cancellation near zero."""
    near = jnp.abs(x) < (0.01 if x.dtype == jnp.float64 else 0.2)
    small = jnp.where(near, x, 0)
    series = -small * polynomial(small, [1 / math.factorial(k) for k in range(1, 7)])
    return jnp.where(near, series, 1 - jnp.exp(x))


def log_cdf_from_tail(x: Array, exponent: Array, factor: Array) -> Array:
    """log F(x) for a symmetric distribution with F(-|x|) = factor exp(exponent), by one
    logarithm."""
    tail = factor * jnp.exp(exponent)
    near, series = _log1p_near_zero(-tail)
    logarithm = log(jnp.where(x < 0, factor, 1 - tail))
    return jnp.where(x < 0, exponent + logarithm, jnp.where(near, series, logarithm))


def sin_pi(x: Array) -> Array:
    """sin(pi x) for |x| <= 1/2."""
    terms = 11 if x.dtype == jnp.float64 else 7
    series = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(terms)]
    return x * polynomial(x * x, series)


def exp_remainder(x: Array) -> Array:
    """exp(x) - 1 - x, without cancellation near zero. Saturates, so that 0 times it is 0."""
    terms = 11 if x.dtype == jnp.float64 else 6
    near_zero = x * x * polynomial(x, [1 / math.factorial(k + 2) for k in range(terms)])
    largest = math.log(jnp.finfo(x.dtype).max) - 1
    return jnp.where(jnp.abs(x) < 0.25, near_zero, jnp.exp(jnp.minimum(x, largest)) - 1 - x)
