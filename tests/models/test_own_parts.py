"""The examples that add a likelihood and a prior, and that rebuild a model from the kernels."""

import jax
import numpy as np
import pytest

import jsm
from examples.fast_t_regression import sample_t_regression
from examples.own_likelihood import SequentialLogit
from examples.own_prior import RandomWalk
from jsm import priors

pytestmark = pytest.mark.usefixtures("brief_runs")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 3))
Y = 1 + X @ [1, 0.8, 0.5] + RANDOM.standard_t(3, 40)


def assert_moments_match(draws, means, sds, reference_errors=0):
    found = jsm.diagnose({"all": draws})
    assert found.flat("ess_bulk").min() > 2000
    for values, expected, name in (
        (draws.mean((0, 1)), means, "mean"),
        (draws.std((0, 1)), sds, "sd"),
    ):
        errors = np.hypot(found.flat(f"mcse_{name}"), reference_errors)
        np.testing.assert_array_less(abs(values - expected), 4 * errors)


def test_own_prior_gives_the_closed_form_posterior():
    model = jsm.Regression(jsm.Normal(), RandomWalk(2.0, 0.1), sigma2=1.5)
    draws = jsm.fit(model, jsm.Data(Y, X, intercept=False), draws=1000).draws["beta"]
    prior_covariance = 4 + 0.01 * np.minimum(*np.indices((3, 3)))
    covariance = np.linalg.inv(X.T @ X / 1.5 + np.linalg.inv(prior_covariance))
    assert_moments_match(draws, covariance @ X.T @ Y / 1.5, np.sqrt(np.diag(covariance)))


def test_own_likelihood_matches_quadrature():
    y, x, prior = np.digitize(Y, [0, 1, 2]), X[:, 0], priors.Normal(0, 2)
    fit = jsm.fit(SequentialLogit(4, prior, prior), jsm.Data(y, x), draws=2000, moves="conditional")
    grid = np.stack(np.meshgrid(*[np.linspace(-3, 4, 200)] * 2), axis=-1).reshape(-1, 2)
    passing = 1 / (1 + np.exp(-grid[:, :1] - grid[:, 1:] * x))
    probabilities = passing**y * np.where(y < 3, 1 - passing, 1)
    weights = probabilities.prod(axis=1) * np.exp(-(grid**2).sum(axis=1) / 8)
    means = np.average(grid, 0, weights)
    draws = np.dstack([fit.draws["intercept"], fit.draws["beta"]])
    assert_moments_match(draws, means, np.sqrt(np.average((grid - means) ** 2, 0, weights)))
    predicted = fit.predict().to_numpy()[np.arange(len(y)), y].astype(float)
    np.testing.assert_allclose(predicted, np.average(probabilities, 0, weights), atol=0.01)


def test_t_regression_from_public_kernels_matches_the_built_in_model():
    wide, data = priors.Normal(0, 10), jsm.Data(Y, X + 5)
    model = jsm.Regression(jsm.StudentT(), wide, wide, priors.InverseGamma(2, 1))
    fit = jsm.fit(model, data, draws=5000, moves="conditional")
    expected = np.dstack([fit.draws[name] for name in ("intercept", "beta", "sigma", "nu")])
    found = sample_t_regression(jax.random.key(0), data.design, Y, 10.0, (2.0, 1.0), draws=3000)
    errors = jsm.diagnose({"all": expected})
    errors = np.maximum(errors.flat("mcse_mean"), errors.flat("mcse_sd"))
    draws = np.dstack([found[name] for name in ("coefficients", "sigma", "nu")])
    assert_moments_match(draws, expected.mean((0, 1)), expected.std((0, 1)), errors)
