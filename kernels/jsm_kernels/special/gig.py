"""The constants of the generalised inverse Gaussian distribution, and the Bessel function behind
them."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jsm_kernels.arguments import as_floats
from jsm_kernels.batching import batch_min
from jsm_kernels.special.elementary import log
from jsm_kernels.special.interpolation import interpolated

_NODES_A_PASS = 4
_MAX_PASSES = 2000
_MIN_INTERPOLATED = 128


def log_bessel_k(p: ArrayLike, x: ArrayLike) -> Array:
    """log K_p(x) for x > 0 and any real order, differentiable in both.

    `x` may also be complex, within 45 degrees of the real axis.
    """
    if jnp.iscomplexobj(x):
        p, x = jnp.asarray(p, jnp.real(x).dtype), jnp.asarray(x)
    else:
        p, x = as_floats(p, x)
    return _scaled(p, x) - x if p.size and x.size else p + x


@jax.custom_jvp
def _scaled(p: Array, x: Array) -> Array:
    """log K_p(x) + x."""
    return _with_slopes(p, x)[0]


@_scaled.defjvp
def _scaled_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    value, by_order, by_log_argument = _with_slopes(*primals)
    return value, by_order * tangents[0] + by_log_argument / primals[1] * tangents[1]


@jax.jit
def _with_slopes(p: Array, x: Array) -> tuple[Array, ...]:
    """log K_p(x) + x, and its derivatives in p and in log x."""
    if p.ndim or x.size < _MIN_INTERPOLATED or jnp.iscomplexobj(x):
        value, *slopes = _directly(p, x)
    else:  # K_p has no zeros in the right half-plane, so its logarithm is analytic there
        value, *slopes = interpolated(lambda u: _directly(p, jnp.exp(u)), log(x))
    return jnp.where(x == 0, jnp.inf, jnp.where(x == jnp.inf, -jnp.inf, value)), *slopes


def _directly(p: Array, x: Array) -> tuple[Array, ...]:
    """By quadrature or, for huge x, where its nodes would round together, by an expansion."""
    p, x = jnp.broadcast_arrays(p, x)
    huge = jnp.real(x) * math.sqrt(jnp.finfo(p.dtype).eps) > 1 + p * p
    far, sign = jnp.where(huge, x, 1), jnp.where(p < 0, -1, 1)
    term = (p * p / 2 - 1 / 8) / far
    asymptote = (math.log(math.pi / 2) - log(far)) / 2 + term, p / far, -0.5 - term
    value, by_size, by_log_argument = _trapezoid(sign * p, jnp.where(huge, 1, x))
    near = value, sign * by_size, by_log_argument
    return tuple(jnp.where(huge, *pair) for pair in zip(asymptote, near, strict=True))


def _trapezoid(p: Array, x: Array) -> tuple[Array, Array, Array]:
    """K_p(x) is half the integral of exp(p t - x cosh t), on which the trapezoid rule converges
    geometrically. MemoryRequirements p >= 0."""
    start, step, nodes, mode = _grid(lax.stop_gradient(p), lax.stop_gradient(x))
    passes = -batch_min(
        -jnp.minimum(jnp.ceil(nodes / _NODES_A_PASS), _MAX_PASSES).astype(jnp.int32)
    )

    def height(t: Array, half_rise: Array) -> tuple[Array, Array]:
        cosh_less_one = (half_rise - 1 / half_rise) ** 2 / 2
        return p * t - x * cosh_less_one, cosh_less_one

    if jnp.iscomplexobj(x):  # towards the saddle point, or a large order's terms would cancel
        shift = lax.stop_gradient(1j * jnp.imag(jnp.arcsinh(p / x)) * p / (p + 2))
        start, mode = start + shift, mode + shift
    peak, growth = height(mode, jnp.exp(mode / 2))[0], jnp.exp(step / 2)
    largest = math.log(jnp.finfo(p.dtype).max) / 2 - 2

    def add_nodes(i: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        t = start + step * (i * _NODES_A_PASS).astype(p.dtype)
        half_rise = jnp.exp(t / 2 - jnp.maximum(jnp.real(t) / 2 - largest, 0))
        for _ in range(_NODES_A_PASS):
            log_height, cosh_less_one = height(t, half_rise)
            term = jnp.exp(log_height - peak)
            sums = (sums[0] + term, sums[1] + term * t, sums[2] + term * cosh_less_one)
            t, half_rise = t + step, half_rise * growth
        return sums

    mass, first, second = lax.fori_loop(jnp.int32(0), passes, add_nodes, (jnp.zeros_like(x),) * 3)
    value = peak + log(mass * step / 2)
    return jnp.where(jnp.real(x) >= 0, value, jnp.nan), first / mass, -second / mass * x


def _grid(p: Array, x: Array) -> tuple[Array, Array, Array, Array]:
    """The first node, the step, the number of nodes, and the mode of the integrand."""
    depth = -math.log(jnp.finfo(p.dtype).eps)  # how far the log integrand is followed
    size = jnp.real(x)
    size = jnp.where((size > 0) & (size < jnp.inf) & jnp.isfinite(p), size, 1)
    p = jnp.where(jnp.isfinite(p), p, 0)
    curvature = jnp.hypot(p, size)
    mode = log(p + curvature) - log(size)
    # Right of the mode the fall is at least curvature (cosh d - 1). Left of it, the same holds
    # with curvature - p, and the fall is also at least p (d - 1 + exp(-d)).
    gaussian = jnp.sqrt(2 * depth / curvature)
    right = jnp.minimum(log(2 + 2 * depth / curvature), gaussian)
    far_left = log(2 + 2 * depth * (curvature + p) / size) + jnp.maximum(-log(size), 0)
    near_left = jnp.sqrt(2 * depth * (curvature + p)) / size
    left = jnp.minimum(jnp.minimum(far_left, near_left), depth / p + jnp.sqrt(2 * depth / p))
    step = math.pi * jnp.sqrt(1 / (depth * curvature / 2 + (depth + 2) ** 2 / math.pi**2))
    step = step / 3 if jnp.iscomplexobj(x) else step
    return mode - left, step, (left + right) / step + 1, mode


def gig_log_constant(p: ArrayLike, chi: ArrayLike, psi: ArrayLike, scaled: bool = False) -> Array:
    """The log of the integral of v^(p - 1) exp(-(chi / v + psi v) / 2); infinite if it diverges.

    `psi` may be complex, with a positive real part. If `scaled`, sqrt(chi psi) is added.
    """
    at_limit = any(isinstance(each, float) and each == 0 for each in (chi, psi))
    psi = jnp.asarray(psi)
    p, chi, real_psi = as_floats(p, chi, jnp.real(psi))
    psi = psi if jnp.iscomplexobj(psi) else real_psi
    # Stand-ins keep each branch, and so the gradient, finite where it is not the one chosen.
    inner = (chi > 0) & (psi != 0)
    safe_chi, safe_psi = jnp.where(chi > 0, chi, 1), jnp.where(psi != 0, psi, 1)
    omega = jnp.where(inner, jnp.sqrt(safe_chi) * jnp.sqrt(safe_psi), 1)
    log_chi, log_psi = log(safe_chi / 2), log(safe_psi / 2)
    bessel = 0 if at_limit else _scaled(p, omega) - (0 if scaled else omega)
    general = math.log(2) + bessel + p / 2 * (log_chi - log_psi)
    limit = lax.lgamma(jnp.where(p == 0, 1, jnp.abs(p))) + p * jnp.where(p > 0, -log_psi, log_chi)
    converges = ((p > 0) & (psi != 0)) | ((p < 0) & (chi > 0))
    value = jnp.where(inner, general, jnp.where(converges, limit, jnp.inf))
    return jnp.where(jnp.isnan(chi + real_psi), jnp.nan, value)
