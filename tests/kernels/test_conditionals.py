import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from jsm import kernels
from jsm_kernels.conditionals import coefficients
from jsm_kernels.conditionals.horseshoe import draw_horseshoe_precisions
from jsm_kernels.metropolis.proposal import Proposal, Warp, fit_proposal
from laws import assert_follows, cdf_by_quadrature

pytestmark = pytest.mark.usefixtures("brief_runs")

N = 20_000


def draw_replicates(kernel, *arguments):
    keys = jax.random.split(jax.random.key(0), N)
    return np.asarray(jax.jit(jax.vmap(lambda key: kernel(key, *arguments)))(keys))


def test_draw_precisions_follows_gamma_conditional(dtype):
    residuals = np.array([0, -0.5, 1e6], dtype)
    draws = draw_replicates(kernels.draw_precisions, residuals, 3.0)
    assert draws.dtype == dtype
    for column, r in zip(draws.T, residuals.astype(float), strict=True):
        assert_follows(column, stats.gamma(2, scale=2 / (3 + r * r)).cdf)


def test_draw_variances_follows_gig_conditional(dtype):
    laplace = draw_replicates(kernels.draw_variances, np.array([0, -2], dtype))
    assert laplace.dtype == dtype
    assert_follows(laplace[:, 0], stats.chi2(1).cdf)  # the gamma limit at a zero residual
    assert_follows(1 / laplace[:, 1], stats.invgauss(0.5).cdf)
    t_with_three_degrees = draw_replicates(
        kernels.draw_variances, np.array([1], dtype), -1.5, 3.0, 0.0
    )
    assert_follows(t_with_three_degrees, stats.invgamma(2, scale=2).cdf)


def test_draw_sigma2_follows_inverse_gamma_conditional(dtype):
    draws = draw_replicates(
        kernels.draw_sigma2, np.array([1, -2, 3], dtype), np.array([1, 0.5, 2], dtype), 2.0, 1.5
    )
    assert draws.dtype == dtype
    assert_follows(draws, stats.invgamma(3.5, scale=12).cdf)


def test_invalid_arguments_return_nan_or_raise():
    key, r = jax.random.key(0), np.ones(3)
    assert np.isnan(kernels.draw_precisions(key, r, -0.5)).all()
    assert np.isnan(kernels.draw_variances(key, 2 * r, chi=-1.0)).all()
    assert np.isnan(kernels.t_log_density(1.0, -30.0))
    with pytest.raises(ValueError, match="shape"):
        kernels.draw_sigma2(key, r[:, None], r)


def assert_normal(draws, mean, precision_root):
    white = (draws.astype(float) - mean) @ precision_root.T
    assert_follows(white, stats.norm.cdf)
    assert_follows((white**2).sum(axis=1), stats.chi2(len(mean)).cdf)


def make_small_regression():
    random = np.random.default_rng(0)
    X, y, w = random.normal(size=(9, 3)), random.normal(size=9), random.exponential(size=9)
    return X, y, w, np.array([1.0, -2, 0.5]), np.eye(3) + 0.5


def compute_exact_posterior(X, y, w, mean, precision):
    total = X.T * w @ X / 2 + precision
    return np.linalg.solve(total, X.T * w @ y / 2 + precision @ mean), np.linalg.cholesky(total).T


@pytest.mark.parametrize("prior", ["matrix", "diagonal", "flat"])
def test_draw_coefficients_matches_exact_posterior(prior):
    X, y, w, mean, matrix = make_small_regression()
    given = {"matrix": matrix, "diagonal": np.array([0, 1, 9.0]), "flat": 0.0}[prior]
    draws = draw_replicates(kernels.draw_coefficients, X, y, w, 2.0, mean, given)
    assert_normal(
        draws,
        *compute_exact_posterior(X, y, w, mean, matrix if prior == "matrix" else np.eye(3) * given),
    )


@pytest.mark.parametrize("with_products", [True, False])
def test_draw_whitened_coefficients_matches_exact_posterior(with_products):
    X, y, w, mean, precision = make_small_regression()
    products = coefficients.compute_column_products(X.T, y) if with_products else None
    regression = coefficients.WhitenedRegression(X.T, y, precision, precision @ mean, products)
    draws = draw_replicates(coefficients.draw_whitened_coefficients, regression, w, 2.0)
    assert_normal(draws, *compute_exact_posterior(X, y, w, mean, precision))


def test_draw_coefficients_is_accurate_for_ill_conditioned_float32_design():
    year = np.arange(1990.0, 2021)
    X = np.column_stack([year**0, year, year**2])
    y = 0.05 * (year - 2005) ** 2 + np.random.default_rng(0).normal(size=31)
    draws = draw_replicates(
        kernels.draw_coefficients, X.astype(np.float32), y.astype(np.float32)
    ).astype(float)
    sd = np.linalg.norm(np.linalg.pinv(X), axis=1)
    np.testing.assert_allclose(draws.mean(axis=0) / sd, np.linalg.pinv(X) @ y / sd, atol=0.1)
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.03)


@pytest.mark.parametrize("true_nu", [3, 200])
def test_update_nu_converges_to_its_conditional(dtype, true_nu):
    w = np.random.default_rng(0).gamma(true_nu / 2, 2 / true_nu, 20).astype(dtype)

    def chain(key):
        def step(nu, key):
            return kernels.update_nu(key, nu, w, lambda nu: -0.01 * nu), None

        return jax.lax.scan(step, dtype(10), jax.random.split(key, 80))[0]

    def log_density(nu):
        a = nu / 2
        return (
            -0.01 * nu
            + 20 * (a * np.log(a) - special.gammaln(a))
            + a * (np.log(w) - w).astype(float).sum()
        )

    assert_follows(draw_replicates(chain), cdf_by_quadrature(log_density, 1e-3, 3000))


def test_proposal_draws_match_proposal_log_density():
    root, warp = jnp.array([[2.0, 0], [1, 0.5]]), Warp(*jnp.array([[1, -2], [0.5, 1], [0.6, -0.3]]))
    proposal = Proposal(warp, jnp.array([1.0, -1]), root, jnp.linalg.inv(root), 0.2)
    random = np.random.default_rng(0)
    draws = proposal.transform(random.normal(size=(5 * N, 2)), random.uniform(size=5 * N))
    axis = np.sinh(np.linspace(-6, 6, 2001))
    density = np.exp(proposal.log_density(np.stack(np.meshgrid(axis, axis, indexing="ij"), -1)))
    for j in (0, 1):
        mass = integrate.cumulative_trapezoid(
            np.trapezoid(density, axis, axis=1 - j), axis, initial=0
        )
        assert_follows(draws[:, j], functools.partial(np.interp, xp=axis, fp=mass / mass[-1]))


def test_fit_proposal_recovers_normal_posterior_from_arbitrary_points():
    _, _, _, mean, precision = make_small_regression()
    points = np.random.default_rng(0).normal(5, 3, size=(6, 3))
    proposal = fit_proposal(points, (mean - points) @ precision, np.ones(3, bool))
    root = proposal.inverse_root / proposal.warp.scale
    np.testing.assert_allclose(proposal.warp.inverse(proposal.mean), mean)
    np.testing.assert_allclose(root.T @ root, precision)


@pytest.mark.parametrize("slab_ratio", [0, 0.05, 30])
def test_horseshoe_local_scales_follow_their_conditional(slab_ratio, dtype):
    for x in (1e-6, 0.3, 1.0, 4.0, 1e5):

        def log_density(log_precision, x=x):
            precision = np.exp(log_precision)
            prior = log_precision / 2 - np.log1p(precision)
            return prior + np.log(precision + slab_ratio**2) / 2 - x * x * precision / 2

        draws = draw_horseshoe_precisions(jax.random.key(0), np.full(40_000, x, dtype), slab_ratio)
        assert_follows(np.log(draws), cdf_by_quadrature(log_density, -90, 40))


def test_pooling_kernels_reject_per_column_parameters():
    key, values, per_column = jax.random.key(0), np.ones((50, 2)), np.ones(2)
    with pytest.raises(ValueError, match=r"prior_shape must be a scalar, not of shape \(2,\)"):
        kernels.draw_sigma2(key, values, 1.0, per_column, per_column)
    with pytest.raises(ValueError, match="nu must be a scalar"):
        kernels.update_nu(key, per_column, values, lambda nu: -nu)


@pytest.mark.parametrize(
    ("name", "others"),
    [
        *[(name, ()) for name in ("gamma", "log_gamma", "positive_stable", "draw_variances")],
        *[("gig", (1.0, 1.0)), ("truncated_normal", (1.0,)), ("draw_precisions", (3.0,))],
    ],
)
def test_empty_parameters_return_empty_array(name, others):
    assert getattr(kernels, name)(jax.random.key(0), np.zeros(0), *others).shape == (0,)


def test_fast_kernels_accept_numpy_values_and_reject_wrong_shapes(dtype):
    key, x = jax.random.key(0), np.array([[1, -2, 3], [0, 5, 2]])
    assert float(kernels.sum_t_log_density(x, 2.5)) == pytest.approx(stats.t(2.5).logpdf(x).sum())
    regression = kernels.whiten_regression(x.T, x[0] ** 2)[0]
    assert kernels.draw_whitened_coefficients(key, regression, 1, 1).shape == (2,)
    proposal = kernels.Proposal.normal([0, 0], np.eye(2))
    degenerate = kernels.estimate_proposal(np.column_stack([np.arange(9), np.ones(9)]))
    update = jax.jit(
        lambda own: kernels.update_block(key, lambda z: -z @ z, np.full(2, 9), own, True)
    )
    assert np.all(update(proposal) < 9) and np.isnan(update(degenerate)).all()
    for call, message in [
        (lambda: kernels.sum_t_log_density(x, x), "nu must be a scalar"),
        (lambda: kernels.draw_whitened_coefficients(key, regression, 1, x[:, 0]), "sigma2 must"),
        (lambda: kernels.update_block(key, jnp.sum, x[0], proposal), "position has shape"),
        (lambda: kernels.estimate_proposal(x), "count above d"),
        (lambda: kernels.Proposal.normal(x[0], x[0]), "root"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
