"""Families as distributions, and the mathematics of scale mixtures."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import jsm
from independent_laws import LAWS, mixed_over
from laws import assert_follows

pytestmark = pytest.mark.usefixtures("brief_runs")
KEY, N = jax.random.key(0), 100_000
X = np.array([-30, -4, -1.1, -0.2, 0.01, 0.7, 2.5, 12])
parametrize_families = pytest.mark.parametrize(("family", "distribution"), LAWS.values(), ids=LAWS)


def is_within_monte_carlo_error(values, expected):
    error = np.std(values, axis=0) / np.sqrt(len(values))
    return np.all(np.abs(np.mean(values, axis=0) - expected) <= 4.5 * error + 1e-10)


@parametrize_families
def test_log_density_and_cdf_match_reference(family, distribution):
    x = X[distribution.logpdf(X) > -200]
    log_density, cdf, slope = jax.jit(
        lambda f, x: (f.log_density(x), f.cdf(x), jax.grad(lambda x: f.log_density(x).sum())(x))
    )(family, x)
    np.testing.assert_allclose(log_density, distribution.logpdf(x), rtol=1e-7, atol=1e-7)
    np.testing.assert_allclose(cdf, distribution.cdf(x), atol=1e-7)
    numerical = (family.log_density(x + 1e-6) - family.log_density(x - 1e-6)) / 2e-6
    np.testing.assert_allclose(slope, numerical, rtol=1e-4, atol=1e-6)
    with jax.enable_x64(False):
        single = jax.jit(lambda f, x: f.log_density(x))(family, np.append(x, [-np.inf, np.inf]))
    assert single.dtype == np.float32
    np.testing.assert_allclose(
        single, [*distribution.logpdf(x), -np.inf, -np.inf], rtol=1e-4, atol=1e-4
    )


@parametrize_families
def test_normal_scale_mixture_matches_reference_distribution(family, distribution):
    """Laplace from exponential mixing, t from gamma mixing, and so on."""
    v, x = jax.device_get(jax.jit(lambda f: (f.sample_variances(KEY, N), f.sample(KEY, N)))(family))
    grid = np.quantile(x, np.linspace(0.001, 0.999, 9))
    assert is_within_monte_carlo_error(x[:, None] <= grid, distribution.cdf(grid))

    t, drift = np.array([0, 0.3, -1, 2.5]), 0 if family.drift is None else family.drift
    transform = np.asarray(jax.jit(lambda f: f.characteristic_function(t))(family))
    for values in (np.exp(1j * t * x[:, None]), np.exp(t * (1j * drift - t / 2) * v[:, None])):
        assert is_within_monte_carlo_error(
            values.real, transform.real
        ) and is_within_monte_carlo_error(values.imag, transform.imag)

    if family.drift is None:
        for level in (1.5, 3, 6):
            tail = 2 * distribution.cdf(-level)
            assert tail >= 2 * stats.norm.sf(1) * np.mean(v > level**2)
            assert tail <= np.mean(v > level) + 2 * stats.norm.sf(np.sqrt(level))


@parametrize_families
def test_weight_equals_conditional_mean_precision(family, distribution):
    x = np.array([-3, 0.4, 2])
    weight = np.asarray(jax.jit(lambda f: f.weight(x))(family))
    drift = 0 if family.drift is None else family.drift
    slope = (distribution.logpdf(x + 1e-3) - distribution.logpdf(x - 1e-3)) / 2e-3
    np.testing.assert_allclose(weight, (drift - slope) / x, rtol=1e-4)
    if not isinstance(family, jsm.Stable):
        draws = jax.jit(lambda f: f.draw_precisions(KEY, jnp.tile(x, N)))(family)
        assert is_within_monte_carlo_error(np.reshape(draws, (N, 3)), weight)


@pytest.mark.parametrize("name", [name for name, (f, _) in LAWS.items() if f.tail_index() > 4])
def test_variance_and_kurtosis_match_quadrature(name):
    family, distribution = LAWS[name]

    def compute_moment(order, about=0):
        halves = [(-400, 0), (0, 30), (30, 3000)]
        return sum(
            integrate.quad(lambda x: (x - about) ** order * np.exp(distribution.logpdf(x)), *h)[0]
            for h in halves
        )

    variance, kurtosis = map(float, jax.jit(lambda f: (f.variance(), f.kurtosis()))(family))
    assert variance == pytest.approx(compute_moment(2, compute_moment(1)), rel=1e-5)
    assert (
        kurtosis == pytest.approx(compute_moment(4, compute_moment(1)) / variance**2, rel=2e-3)
        and kurtosis >= 3
    )


@pytest.mark.parametrize(
    ("family", "index", "variance", "kurtosis"),
    [
        (jsm.Cauchy(), 1, np.inf, np.nan),
        (jsm.StudentT(3), 3, 3, np.inf),
        (jsm.StudentT(6), 6, 1.5, 6),
        (jsm.Slash(1), 2, np.inf, np.nan),
        (jsm.Stable(1.9), 1.9, np.inf, np.nan),
        (jsm.Stable(2), np.inf, 2, 3),
        (jsm.HyperbolicSkewT(3, 0.5), 1.5, np.inf, np.nan),
        (jsm.HyperbolicSkewT(6, 0), 6, 1.5, 6),
        (jsm.Laplace(), np.inf, 2, 6),
    ],
)
def test_undefined_moments_are_inf_or_nan(family, index, variance, kurtosis):
    np.testing.assert_allclose(
        [family.tail_index(), family.variance(), family.kurtosis()], [index, variance, kurtosis]
    )
    if index < np.inf:
        far = family.log_density(jnp.array([1e4, 1e5]))
        assert (far[0] - far[1]) / np.log(10) == pytest.approx(index + 1, rel=1e-3)


def test_logistic_mixing_scale_follows_kolmogorov_distribution():
    assert_follows(np.sqrt(jsm.Logistic().sample_variances(KEY, N)) / 2, stats.kstwobign.cdf)


def test_distribution_methods_reject_parameters_with_priors():
    for evaluate in (lambda f: f.log_density(0), lambda f: f.variance(), lambda f: f.sample(KEY)):
        for family in (
            jsm.StudentT(),
            jsm.Slash(),
            jsm.Contaminated(),
            jsm.Stable(),
            jsm.VarianceGamma(2),
        ):
            with pytest.raises(jsm.InputError, match="has a prior; give it a value"):
                evaluate(family)


def test_float32_is_accurate_where_terms_cancel():
    def evaluate():
        gamma, skewed = jsm.VarianceGamma(20.0, 0.5), jsm.HyperbolicSkewT(200.0, 5.0)
        curvature = jax.vmap(jax.hessian(gamma.log_density))(jnp.array([-1e-3, 1e-6]))
        tails = jsm.Stable(1.99).log_density(100.0), jsm.Slash(2.0).log_density(1e20)
        transform = jnp.abs(skewed.characteristic_function(0.3))
        return jnp.hstack([curvature, *tails, transform, skewed.kurtosis()])

    with jax.enable_x64(False):
        single = np.asarray(jax.jit(evaluate)())
    v = stats.invgamma(100, scale=100)
    transform = abs(np.mean(np.exp((1.5j - 0.045) * v.ppf(np.arange(0.5, 1000) / 1000))))
    expected = [
        -20 / 18.5,
        -20 / 18.5,
        -18.38,
        -227.78,
        transform,
        jsm.HyperbolicSkewT(200, 5).kurtosis(),
    ]
    np.testing.assert_allclose(single, expected, rtol=0.01)


def test_skewed_log_cdf_is_accurate_in_short_tail_above_zero():
    x = np.array([0.01, 0.5, 3])
    expected = mixed_over(stats.invgauss(1 / 50, scale=50), 10).cdf(x)
    actual = jax.jit(jsm.NormalInverseGaussian(50.0, 10.0).log_cdf)(x)
    np.testing.assert_allclose(actual, np.log(expected), rtol=1e-6)


def test_moments_and_characteristic_function_are_derived_from_mixing_density():
    class Exponential(jsm.Family):
        log_density = draw_precisions = sample_variances = lambda *_: None

        def mixing_log_density(self, v):
            return -v / 2 - np.log(2)

    distribution = Exponential()
    np.testing.assert_allclose(
        [
            distribution.variance(),
            distribution.kurtosis(),
            distribution.characteristic_function(2.0),
        ],
        [2, 6, 1 / 5],
    )
