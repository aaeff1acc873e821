"""The path kernels against dense algebra, in both layouts."""

import functools
import math

import jax
import numpy as np
import pytest
from scipy import linalg, stats

import jsm
from jsm_kernels.series.mixtures import MIXTURES
from jsm_kernels.series.paths import Autoregression, condition
from jsm_kernels.series.states import Steps, System
from jsm_kernels.special.gamma_scores import CubeRootScores, LogScores

pytestmark = pytest.mark.usefixtures("brief_runs")
KEY, T = jax.random.key(0), 7
LAYOUTS = pytest.mark.parametrize("parallel", [False, True], ids=["loop", "tree"])


def compute_dense_posterior(means, root, loadings, y, precisions):
    """The posterior's moments and the log likelihood, for states `means + root @ normals`."""
    is_observed, covariance = precisions > 0, root @ root.T
    F, differences = loadings[is_observed], (y - loadings @ means)[is_observed]
    marginal = F @ covariance @ F.T + np.diag(1 / precisions[is_observed])
    gain = linalg.solve(marginal, F @ covariance).T
    likelihood = stats.multivariate_normal(cov=marginal).logpdf(differences)
    return means + gain @ differences, covariance - gain @ F @ covariance, likelihood


def assert_moments(draw, size, mean, covariance, dtype):
    """A draw is linear in its normals, so the unit vectors give its exact moments."""
    centre, *others = np.asarray(jax.jit(jax.vmap(draw))(np.eye(size + 1, size, -1, dtype)))
    root, tolerance = np.transpose(others - centre), 1e-9 if dtype == np.float64 else 2e-4
    np.testing.assert_allclose(centre, mean, atol=tolerance)
    np.testing.assert_allclose(root @ root.T, covariance, atol=tolerance)


def make_observations(random):
    precisions = random.gamma(2, size=T)
    precisions[[2, -1]], precisions[4] = 0, 1e8
    return random.normal(size=T), precisions


@LAYOUTS
def test_scalar_path_matches_dense_posterior(parallel, dtype):
    random = np.random.default_rng(0)
    (y, precisions), (slopes, drifts) = make_observations(random), random.normal(size=(2, T))
    variances = np.array([50, 0.3, 1e-12, 0, 2, 0.5, 1])
    prior = Autoregression(*(dtype(x) for x in (slopes, drifts, variances)))

    def draw(noise):
        terms = dtype(precisions), dtype(precisions * y)
        return condition(prior, *terms, parallel).posterior.path(noise, parallel)

    solve = linalg.inv(np.eye(T) - np.diag(slopes[1:], -1))
    expected = compute_dense_posterior(
        solve @ drifts, solve * np.sqrt(variances), np.eye(T), y, precisions
    )
    assert_moments(draw, T, *expected[:2], dtype)


@pytest.mark.parametrize("size", [1, 2, 5])
@LAYOUTS
def test_states_with_singular_noise_match_dense_posterior(parallel, size, dtype):
    random, noisy = np.random.default_rng(1), (0, 3) if size == 5 else (size - 1,)
    (y, precisions), r = make_observations(random), len(noisy)
    transition, root = random.normal(size=(2, size, size)) / size + np.eye(size) / 2
    loadings, drifts = random.normal(size=(T, size)), random.normal(size=(T, r))
    variances, mean = random.gamma(2, size=(T, r)), random.normal(size=size)
    variances[3] = 0
    system = System(transition.astype(dtype), noisy, parallel)
    steps = Steps(*map(dtype, (y, precisions, loadings, drifts, variances)))
    smoother = jax.jit(system.smooth)(steps, mean.astype(dtype), root.astype(dtype))

    def draw(z):
        return system.evolve(*system.draw(smoother, z[:size], z[size:].reshape(-1, r))).ravel()

    noise_loadings = np.eye(size)[:, noisy]
    solve = linalg.inv(np.eye(T * size) - np.kron(np.eye(T, k=-1), transition))
    means = solve @ np.concatenate([mean, *(noise_loadings @ c for c in drifts[1:])])
    roots = linalg.block_diag(
        linalg.inv(root), *(noise_loadings * np.sqrt(q) for q in variances[1:])
    )
    *moments, likelihood = compute_dense_posterior(
        means, solve @ roots, linalg.block_diag(*loadings), y, precisions
    )
    assert_moments(draw, roots.shape[1], *moments, dtype)
    constant = np.log(precisions[precisions > 0] / (2 * math.pi)).sum() / 2
    constant += np.linalg.slogdet(root)[1]
    assert smoother.log_likelihood + constant == pytest.approx(
        likelihood, abs=1e4 * float(np.finfo(dtype).eps)
    )


def test_draw_path_and_draw_states_handle_missing_observation():
    y, precisions = np.array([1.0, np.nan, 3, 2]), np.array([1.0, 0, 2, 4])
    variances = np.array([4, 0.5, 0.5, 0.5])
    mean, covariance, _ = compute_dense_posterior(
        np.ones(4), np.tri(4) * np.sqrt(variances), np.eye(4), y, precisions
    )
    kernels = (
        lambda key: jsm.kernels.draw_path(key, y, precisions, 1, variances, np.eye(4)[0]),
        lambda key: jsm.kernels.draw_states(key, y, precisions, 1, np.eye(1), 0.5, 1, 1 / 4)[:, 0],
    )
    for kernel in kernels:
        draws = np.asarray(jax.jit(jax.vmap(kernel))(jax.random.split(KEY, 10_000)))
        white = linalg.solve(linalg.cholesky(covariance, lower=True), (draws - mean).T)
        assert stats.kstest(white.ravel(), "norm").pvalue > 1e-3


def test_gpu_backend_traces_no_sequential_loop(monkeypatch):
    y = np.zeros(32)
    kernels = (
        functools.partial(jsm.kernels.draw_path, KEY, y, 1, 0.9, 1),
        functools.partial(jsm.kernels.draw_states, KEY, y, 1, 1, np.eye(2), 1, 0, 1),
    )
    assert all("scan[" in str(jax.make_jaxpr(lambda k=k: k())()) for k in kernels)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for kernel in kernels:
        text = str(jax.make_jaxpr(lambda k=kernel: k())())
        assert "scan[" not in text and "while[" not in text


@pytest.mark.parametrize("count", MIXTURES)
def test_normal_mixture_matches_log_chi_square_moments(count):
    weights, means, variances = map(np.array, MIXTURES[count])
    mean = weights @ means
    actual = weights.sum(), mean, weights @ (variances + means**2) - mean**2
    np.testing.assert_allclose(actual, [1, -1.27036, math.pi**2 / 2], rtol=3e-4)


@pytest.mark.parametrize("kind", [CubeRootScores, LogScores])
def test_gamma_score_density_matches_change_of_variables(kind, dtype):
    scores = np.array([-1.0, 0.3, 2.5], dtype)

    @jax.jit
    def measure(shape):
        values, slopes = jax.jvp(kind(shape).values, (scores,), (np.ones_like(scores),))
        return values, slopes, kind(shape).of(values), kind(shape).log_density(scores, scores < 9)

    differences, tolerance = [], 1e-9 if dtype == np.float64 else 1e-4
    for shape in (0.6, 1.9, 2.1, 11.9, 12.1, 500):
        values, slopes, back, density = (np.asarray(x, float) for x in measure(dtype(shape)))
        distribution = stats.gamma(shape, scale=1 / shape if kind is LogScores else 1)
        differences.append(density - np.sum(distribution.logpdf(values) + np.log(slopes)))
        np.testing.assert_allclose(back, scores, atol=tolerance)
    assert np.ptp(differences) < tolerance
