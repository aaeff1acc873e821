"""The integral behind the slash distribution."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm_kernels.batching import batch_any
from jsm_kernels.special.elementary import log, polynomial

_TERMS_A_PASS = 16


@jax.custom_jvp
def log_power_integral(a: Array, s: Array) -> Array:
    """The log of the integral of w^(a - 1) exp(-s w) over (0, 1), for a scalar a > 0 and s >= 0.

    This is an incomplete gamma function. JAX's loops until its slowest element converges, which
    takes over ten times as long as these fixed expansions.
    """
    return _expansions(a, s)


@log_power_integral.defjvp
def _jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    # Forward mode: in reverse, each coefficient of the series would need its own sum over rows.
    a, s = primals
    value, by_power = jax.jvp(lambda a: _expansions(a, s), (a,), (jnp.ones_like(a),))
    mean = jnp.exp(_expansions(a + 1, s) - value)
    return value, by_power * tangents[0] - mean * tangents[1]


@jax.jit
def _expansions(a: Array, s: Array) -> Array:
    terms, levels, base, slope = (64, 24, 16, 0.55) if s.dtype == jnp.float64 else (32, 10, 8, 0.55)
    edge = lax.stop_gradient(base + slope * a)
    # Kummer's series, scaled so that its coefficients stay in range.
    coefficients = jnp.cumprod(edge / (a + jnp.arange(terms, dtype=s.dtype))) / edge
    series = polynomial(jnp.minimum(s, edge) * (1 / edge), list(coefficients))
    # For large a the continued fraction starts further out, and only extreme outliers lie between.
    near = s <= jnp.maximum(edge, jnp.minimum(1.5 * a, a + 4 * jnp.sqrt(a)))
    gap = near & (s > edge)
    series = lax.cond(
        batch_any(gap),
        lambda: jnp.where(gap, _whole_series(a, jnp.where(gap, s, 0)), series),
        lambda: series,
    )
    far = jnp.where(near, 2 * (edge + a), s)
    log_far, log_gamma = log(far), lax.lgamma(a)
    lower = 1 - jnp.exp(a * log_far - far - log_gamma) * _upper_fraction(a, far, levels)
    return log(jnp.where(near, series, lower)) + jnp.where(near, -s, log_gamma - a * log_far)


def _whole_series(a: Array, s: Array) -> Array:
    """Kummer's series, until its terms are lost in rounding."""

    def add_terms(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        index, term, sum_ = carry
        for k in range(1, _TERMS_A_PASS + 1):
            term = term * s * (1 / (index + k))
            sum_ = sum_ + term
        return index + _TERMS_A_PASS, term, sum_

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        return batch_any(carry[1] > jnp.finfo(s.dtype).eps / 16 * carry[2])

    first = jnp.full_like(s, 1 / a)
    return lax.while_loop(unfinished, add_terms, (a, first, first))[2]


def _upper_fraction(a: Array, s: Array, levels: int) -> Array:
    """Legendre's continued fraction for Gamma(a, s) exp(s) s^-a, with a single division."""
    inverse = 1 / s
    numerator, denominator = jnp.zeros_like(s), jnp.ones_like(s)
    for k in range(levels, -1, -1):
        below = (1 + (2 * k + 1 - a) * inverse) * denominator + numerator
        numerator, denominator = (k * (a - k) * inverse if k else 1) * inverse * denominator, below
    return numerator / denominator
