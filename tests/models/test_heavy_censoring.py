"""Tobit models in which nearly every response is censored, against importance sampling."""

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

import jsm
import references


def build_data(censored_share):
    random = np.random.default_rng(0)
    x = random.normal(size=2000)
    y = 1 + x + random.normal(size=2000)
    limit = np.quantile(y, censored_share)
    return jsm.Data(np.maximum(y, limit), x, censoring=-1 * (y < limit))


def compute_posterior_means(model, data):
    """Of the intercept, slope and sigma."""
    x, is_censored = data.X[:, 0], data.censoring != 0

    def compute_log_density(points):
        intercept, slope, log_sigma = np.atleast_2d(points).T
        z = (data.y - intercept[:, None] - slope[:, None] * x) * np.exp(-log_sigma)[:, None]
        value = special.log_ndtr(z[:, is_censored]).sum(1) - (z[:, ~is_censored] ** 2).sum(1) / 2
        value -= ((~is_censored).sum() + 2 * model.sigma2.shape) * log_sigma
        value -= model.sigma2.scale * np.exp(-2 * log_sigma)
        level = intercept + slope * model.intercept.at[0]
        value += stats.norm.logpdf(level, model.intercept.mean, model.intercept.sd)
        return value - (slope * model.beta.precision_root[0, 0]) ** 2 / 2

    mode = optimize.minimize(lambda point: -compute_log_density(point)[0], [1, 1, 0])
    proposal = stats.multivariate_t(mode.x, 2 * mode.hess_inv, df=4, seed=0)
    points = proposal.rvs(20_000)
    values = np.concatenate([compute_log_density(part) for part in np.split(points, 20)])
    weights = special.softmax(values - proposal.logpdf(points))
    assert weights @ weights < 1 / 3000
    points[:, 2] = np.exp(points[:, 2])
    return dict(zip(("intercept", "beta", "sigma"), weights @ points, strict=True))


@pytest.mark.parametrize("censored_share", [0.9, 0.99])
def test_fit_converges_in_its_first_stretches(censored_share):
    data = build_data(censored_share)
    fit = jsm.fit(jsm.Regression(jsm.Normal()), data)
    assert fit.converged and fit.run.draws <= 2000
    references.assert_means(fit.draws, compute_posterior_means(fit.model, data), 0.005)


@pytest.mark.exhaustive
def test_sample_matches_in_float32():
    model, data = jsm.Regression(jsm.Normal()), build_data(0.99)
    with jax.enable_x64(False):
        draws = jax.device_get(jsm.sample(jax.random.key(0), model, data))
    references.assert_means(draws, compute_posterior_means(model.resolve(data), data), 0.005)


@pytest.mark.parametrize("side", [1, -1])
def test_far_end_of_an_outer_bracket_does_not_matter(side):
    random = np.random.default_rng(0)
    x = random.normal(size=400)
    y = 50 + 10 * x + 10 * random.normal(size=400)
    limit = np.quantile(y, 0.5 - 0.1 * side)
    is_censored = side * (y - limit) > 0
    y = np.where(is_censored, limit, y)
    lower, upper = np.sort([y, np.where(is_censored, side * 99999, y)], axis=0)
    found, expected = (
        jsm.fit(jsm.Regression(jsm.Normal()), data).summary()
        for data in (
            jsm.Data(lower, x, censoring=2 * is_censored, upper=upper),
            jsm.Data(y, x, censoring=side * is_censored, upper=y),
        )
    )
    assert np.all(abs(found["mean"] - expected["mean"]) < 0.25 * expected["sd"])
