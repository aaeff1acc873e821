import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import special

from jsm import kernels
from jsm_kernels.special.elementary import exp_remainder, log, sin_pi
from jsm_kernels.special.slash import log_power_integral
from jsm_kernels.special.sums import total, total_log1p

mpmath.mp.dps = 60


def test_log_is_accurate_to_rounding():
    x = np.concatenate(
        [np.exp(np.linspace(-700, 700, 50_001)), 1 + np.linspace(-0.4, 0.5, 50_001), [1 + 2e-16]]
    )
    np.testing.assert_allclose(log(jnp.asarray(x)), np.log(x), rtol=1e-15)
    ends = np.resize([0.0, -1.0, np.inf, np.nan, -np.inf], 40)
    np.testing.assert_equal(
        np.asarray(log(jnp.asarray(ends)))[:5], [-np.inf, np.nan, np.inf, np.nan, np.nan]
    )
    np.testing.assert_allclose(jax.grad(lambda x: log(x).sum())(jnp.full(40, 4.0)), 0.25)


def test_sin_pi_and_exp_remainder_are_accurate(dtype):
    eps, x = np.finfo(dtype).eps, np.linspace(-0.5, 0.5, 1001, dtype=dtype)
    np.testing.assert_allclose(
        sin_pi(jnp.asarray(x)), np.sin(np.pi * x.astype(float)), rtol=4 * eps
    )
    x = np.outer([-1, 1], np.geomspace(1e-12, 30, 200)).ravel().astype(dtype)
    exact = [float(mpmath.expm1(float(each)) - float(each)) for each in x]
    np.testing.assert_allclose(exp_remainder(jnp.asarray(x)), exact, rtol=80 * eps)


@pytest.mark.parametrize("n", [5, 131, 2000])
@pytest.mark.parametrize(
    ("scale", "rtol"), [(1e-15, 1e-7), (1e-8, 1e-7), (1.0, 1e-14), (1e300, 1e-14)]
)
def test_sums_match_numpy_and_propagate_nan(n, scale, rtol):
    x = scale * np.random.default_rng(n).exponential(size=n)
    np.testing.assert_allclose(jax.jit(total_log1p)(x), np.log1p(x).sum(), rtol=rtol)
    np.testing.assert_allclose(jax.jit(total)(x), x.sum(), rtol=1e-14)
    x[2] = np.nan
    assert np.isnan(jax.jit(total_log1p)(x))


NUS = [0.05, 0.5, 1, 2.5, 4, 30, 1e4, 1e8]
XS = [-1e30, -1e9, -300, -12, -2.1, -1.9, -0.9, -0.3, -1e-6, 0, 0.5, 1.99, 2.5, 8]


def compute_exact_log_density(x, nu):
    x, nu = mpmath.mpf(float(x)), mpmath.mpf(float(nu))
    constant = (
        mpmath.loggamma((nu + 1) / 2) - mpmath.loggamma(nu / 2) - mpmath.log(nu * mpmath.pi) / 2
    )
    return constant - (nu + 1) / 2 * mpmath.log1p(x * x / nu)


def compute_exact_log_cdf(x, nu):
    """By Craig's integral for the tail, which shares nothing with the series under test."""
    x, nu = mpmath.mpf(float(x)), mpmath.mpf(float(nu))
    share = x * x / (nu + x * x)
    with mpmath.workdps(20):
        cuts = [0, *(mpmath.mpf(10) ** k for k in range(-5, 9)), mpmath.inf]
        area = mpmath.quad(
            lambda t: mpmath.exp(-nu / 2 * mpmath.log1p(share * t * t)) / (1 + t * t), cuts
        )
    tail = mpmath.log(area / mpmath.pi) - nu / 2 * mpmath.log1p(x * x / nu)
    return tail if x < 0 else mpmath.log1p(-mpmath.exp(tail))


@pytest.mark.parametrize(
    ("ours", "exact"),
    [
        (kernels.t_log_density, compute_exact_log_density),
        (kernels.t_log_cdf, compute_exact_log_cdf),
    ],
)
def test_t_log_density_and_log_cdf_match_mpmath(dtype, ours, exact):
    x, nu = (grid.ravel().astype(dtype) for grid in np.meshgrid(XS, NUS))
    expected = [float(exact(*pair)) for pair in zip(x, nu, strict=True)]
    np.testing.assert_allclose(ours(x, nu), expected, rtol=2e-5 if dtype == np.float32 else 1e-11)


def test_t_cdf_gradient_equals_density():
    x = jnp.array([-1e9, -3.0, 0.0, 1.0, 5.0])
    slope = jax.vmap(jax.grad(kernels.t_log_cdf), (0, None))(x, 4.0)
    np.testing.assert_allclose(
        slope, np.exp(kernels.t_log_density(x, 4.0) - kernels.t_log_cdf(x, 4.0))
    )


def test_log_bessel_k_matches_mpmath(dtype):
    orders, arguments = [0, 1e-3, -0.5, 1, 2.7, 25, 100], [1e-20, 1e-6, 0.01, 0.7, 3, 40, 1e4]
    p, x = (grid.ravel().astype(dtype) for grid in np.meshgrid(orders, arguments))
    exact = [
        float(mpmath.log(mpmath.besselk(float(a), float(b)))) for a, b in zip(p, x, strict=True)
    ]
    tolerance = 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(kernels.log_bessel_k(p, x), exact, rtol=tolerance, atol=tolerance)
    ends = kernels.log_bessel_k(1, np.array([0, np.inf, -1, np.nan], dtype))
    np.testing.assert_equal(np.asarray(ends), [np.inf, -np.inf, np.nan, np.nan])


@pytest.mark.parametrize("p", [0, -0.5, 1.3, -7, 100])
def test_log_bessel_k_with_scalar_order_matches_elementwise_orders(dtype, p):
    x = np.append(np.geomspace(1e-9, 1e5, 3000), [1e-30, 1e20, 0, np.inf, -1, np.nan]).astype(dtype)
    tolerance, orders = 100 * np.finfo(dtype).eps, np.full_like(x, p)
    ones = (np.ones((), dtype), np.zeros_like(x)), (np.zeros((), dtype), x)
    for by_order, by_argument in ones:
        shared = jax.jvp(kernels.log_bessel_k, (dtype(p), x), (by_order, by_argument))
        each = jax.jvp(kernels.log_bessel_k, (orders, x), (by_order + 0 * orders, by_argument))
        np.testing.assert_allclose(
            shared[0], each[0], rtol=tolerance, atol=(1 + abs(p)) * tolerance
        )
        np.testing.assert_allclose(
            shared[1][:-4], each[1][:-4], rtol=100 * tolerance, atol=100 * tolerance
        )


def test_log_bessel_k_supports_gradients_and_complex_arguments():
    def exact(p, x):
        return mpmath.log(mpmath.besselk(p, x))

    slopes = [float(mpmath.diff(exact, (-1.3, 0.4), order)) for order in [(1, 0), (0, 1)]]
    np.testing.assert_allclose(
        jax.grad(kernels.log_bessel_k, (0, 1))(-1.3, 0.4), slopes, rtol=1e-12
    )
    z = np.array([0.01 + 0.009j, 2 - 1.5j, 30 + 25j])
    p = np.array([[0.2], [1.2], [3], [60]])
    np.testing.assert_allclose(np.exp(kernels.log_bessel_k(p, z)), special.kv(p, z), rtol=1e-9)


@pytest.mark.parametrize("a", [0.51, 1.75, 10, 17, 33, 100])
def test_log_power_integral_matches_mpmath(dtype, a):
    s = np.concatenate([[0, 1e-9, 1e9], np.linspace(0.1, 130, 120)]).astype(dtype)
    exact = [float(mpmath.log(mpmath.hyp1f1(a, a + 1, -float(each)) / a)) for each in s]
    tolerance = 200 * np.finfo(dtype).eps
    np.testing.assert_allclose(
        log_power_integral(jnp.asarray(a, dtype), s), exact, rtol=tolerance, atol=tolerance
    )


def test_log_power_integral_gradient_matches_mpmath_in_each_region():
    def exact(a, s):
        return mpmath.log(mpmath.hyp1f1(a, a + 1, -s) / a)

    slopes = jax.jit(jax.grad(log_power_integral, (0, 1)))
    for point in [(2.5, 3.0), (2.5, 30.0), (60.0, 70.0), (900.0, 1010.0), (900.0, 1030.0)]:
        expected = [float(mpmath.diff(exact, point, order)) for order in [(1, 0), (0, 1)]]
        np.testing.assert_allclose(slopes(*map(jnp.array, point)), expected, rtol=1e-8)
