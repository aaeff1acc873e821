"""The density and distribution function of Student's t, for any degrees of freedom."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jsm_kernels.arguments import as_floats, require_scalars
from jsm_kernels.special.elementary import log1p, log_cdf_from_tail, polynomial
from jsm_kernels.special.forward import forward_mode
from jsm_kernels.special.interpolation import through_nodes
from jsm_kernels.special.normal import KNEE, terms_for
from jsm_kernels.special.sums import total_log1p

# log Gamma(x + 1/2) - log Gamma(x) - log(x) / 2, in odd powers of 1 / x.
_STIRLING = (-1 / 8, 1 / 192, -1 / 640, 17 / 14336, -31 / 18432, 691 / 180224)
_MIN_TABULATED = 100
_HUGE = 1e15


@jax.jit
def t_log_constant(nu: Array) -> Array:
    """The log density at zero. A difference of log-gammas would cancel for large nu."""
    shift = 12 if nu.dtype == jnp.float64 else 3
    x = jnp.where(nu > 0, nu / 2, jnp.nan)
    excess = 0.5 / x  # of the product of 1 + 1 / (2 (x + j)) over one
    for j in range(1, shift):
        excess = excess + (1 + excess) * 0.5 / (x + j)
    inverse = 1 / (x + shift)
    series = inverse * polynomial(inverse * inverse, _STIRLING)
    return series + jnp.log1p(shift / x) / 2 - jnp.log1p(excess) - math.log(2 * math.pi) / 2


def _log1p_square(x: Array, nu: Array) -> Array:
    """log(1 + x^2 / nu), even where x^2 overflows."""
    huge = jnp.abs(x) > _HUGE
    far, near = jnp.where(huge, jnp.abs(x), 1), jnp.where(huge, 0, x)
    asymptote = 2 * jnp.log(far) - jnp.log(nu) + jnp.log1p(nu / far / far)
    return jnp.where(huge, asymptote, jnp.log1p(near * near / nu))


def t_log_density(x: ArrayLike, nu: ArrayLike) -> Array:
    """The log density of Student's t with unit scale."""
    x, nu = as_floats(x, nu)
    return t_log_constant(nu) - (nu + 1) / 2 * _log1p_square(x, nu)


def sum_t_log_density(x: ArrayLike, nu: ArrayLike, count: ArrayLike | None = None) -> Array:
    """The sum of `t_log_density` over all of x, taken faster as the logarithm of products.

    `count` is the number of terms, if x is padded with zeros. The square of x must be finite.
    """
    x, nu = as_floats(x, nu)
    require_scalars("sum_t_log_density", nu=nu)
    x, count = x.ravel(), x.size if count is None else count
    return count * t_log_constant(nu) - (nu + 1) / 2 * total_log1p(x * x * (1 / nu))


def t_log_cdf(x: ArrayLike, nu: ArrayLike) -> Array:
    """The log distribution function of Student's t with unit scale, accurate in both tails."""
    return _log_cdf(*as_floats(x, nu))


@forward_mode
@jax.jit
def _log_cdf(x: Array, nu: Array) -> Array:
    size = jnp.where(x < 0, -x, x)
    capped = jnp.minimum(size, _HUGE)
    tabulated = nu.ndim == 0 and x.size >= _MIN_TABULATED
    factor = _tabulated_factor(capped, nu) if tabulated else _tail_factor(capped, nu)
    huge = size > _HUGE  # where the square could overflow, and the one is lost
    power = log1p(jnp.where(huge, size * (1 / jnp.sqrt(nu)), capped * capped * (1 / nu)))
    return log_cdf_from_tail(x, -nu * jnp.where(huge, power, power / 2), factor)


def _tail_factor(x: Array, nu: Array) -> Array:
    """F(-x) (1 + x^2 / nu)^(nu / 2), for x >= 0."""
    x, nu = jnp.broadcast_arrays(x, nu)
    terms = 44 if x.dtype == jnp.float64 else 14
    central = x * x < 4 * nu / (nu + 4)
    near = jnp.where(central, x, 0)
    middle = (0.5 - _central_mass(near, nu, terms)) * jnp.exp(nu / 2 * jnp.log1p(near * near / nu))
    return jnp.where(central, middle, _far_factor(jnp.where(central, 2, x), nu, terms))


def _tabulated_factor(x: Array, nu: Array) -> Array:
    """The same from a polynomial in v = (1 - t) / (1 + k t), where t = x / sqrt(nu + x^2).

    For large nu that is the map that serves the normal.
    """
    k = jnp.sqrt(nu) / KNEE

    def at_nodes(s: Array) -> Array:
        v = (1 + s) / 2
        point = (1 - v) * jnp.sqrt(nu / (v * (1 + k) * (2 + (k - 1) * v)))
        return _tail_factor(point, nu) / (1 + k * v)

    length = jnp.sqrt(nu + x * x)
    v = nu / ((length + x) * (length + k * x))
    return (1 + k * v) * polynomial(2 * v - 1, through_nodes(at_nodes, terms_for(x.dtype), x.dtype))


def _central_mass(x: Array, nu: Array, terms: int) -> Array:
    """F(x) - 1/2 = x f(x) 2F1((nu + 1) / 2, 1; 3/2; x^2 / (nu + x^2)), as a power series."""
    y = x * x / (nu + x * x)

    def horner(rest: Array, k: Array) -> tuple[Array, None]:
        return 1 + rest * y * (nu + 1 + 2 * k) / (3 + 2 * k), None

    series, _ = lax.scan(horner, jnp.ones_like(y), jnp.arange(terms + 8, dtype=x.dtype)[::-1])
    return x * jnp.exp(t_log_density(x, nu)) * series


def _far_factor(x: Array, nu: Array, terms: int) -> Array:
    """`_tail_factor`, from F(-x) = f(x) (nu + x^2) / (nu x) 2F1(1/2, 1; nu / 2 + 1; -nu / x^2).

    Gauss's continued fraction for this has only positive terms.
    """
    w, c = nu / x / x, nu / 2

    def two_levels(rest: Array, m: Array) -> tuple[Array, None]:
        even = (m + 1) / (c + 2 * m + 1) * (c + m + 0.5) / (c + 2 * m + 2)
        odd = (m + 0.5) / (c + 2 * m) * (c + m) / (c + 2 * m + 1)
        return 1 + odd * w / (1 + even * w / rest), None

    fraction, _ = lax.scan(two_levels, jnp.ones_like(w), jnp.arange(terms, dtype=x.dtype)[::-1])
    return jnp.exp(t_log_constant(nu)) * jnp.sqrt((1 + w) / nu) / fraction
