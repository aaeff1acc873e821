"""Predictions, simulations and LOO against exact answers."""

import dataclasses
import warnings

import numpy as np
import pytest
from scipy import integrate, stats

import jsm
import references
from jsm import priors
from jsm.results.posterior import map_over_draws

FLAT = jsm.Regression(jsm.Normal(), priors.Flat(), priors.Flat(), priors.Jeffreys())


@pytest.fixture(scope="module")
def stackloss():
    data = references.stackloss()
    return {
        "normal": jsm.fit(FLAT, data, draws=4000),
        "t": jsm.fit(jsm.Regression(jsm.StudentT(4)), data, draws=4000),
    }


def compute_exact_t_distributions(X, y, new):
    """Return the t distributions of the mean and of a new observation under flat priors."""
    X, new = (np.column_stack([np.ones(len(x)), x]) for x in (X, new))
    (beta, (squares,), *_), df = np.linalg.lstsq(X, y), len(y) - X.shape[1]
    leverage = np.sum(new @ np.linalg.inv(X.T @ X) * new, axis=1)
    return [stats.t(df, new @ beta, np.sqrt(squares / df * (leverage + k))) for k in (0, 1)]


def test_intervals_and_simulations_match_exact_t_distributions(stackloss):
    fit, new = stackloss["normal"], np.array([[60.0, 20, 85], [95, 30, 70]])
    table = fit.predict(jsm.Data([0, 0], new), 0.8)
    mean, observation = compute_exact_t_distributions(fit.data.X, fit.data.y, new)
    np.testing.assert_allclose(
        mean.cdf(table[["lower", "mean", "upper"]].T).T, [[0.1, 0.5, 0.9]] * 2, atol=0.025
    )
    np.testing.assert_allclose(
        observation.cdf(table[["y_lower", "y_upper"]].T).T, [[0.1, 0.9]] * 2, atol=0.02
    )
    shares = observation.cdf(fit.simulate(jsm.Data([0, 0], new), 4000))
    assert stats.kstest(shares[:, 1], "uniform").pvalue > 1e-3


def test_shared_scale_predictions_match_normal_errors(stackloss):
    """Zellner (1976). The fit must not change with the caller's arrays, either."""
    normal, new = stackloss["normal"], jsm.Data([0], [[60.0, 20, 85]])
    y = normal.data.y.copy()
    model = dataclasses.replace(FLAT, errors=jsm.Cauchy(), shared_scale=True)
    fit = jsm.fit(model, jsm.Data(y, normal.data.X), draws=4000, ess=100)
    y *= 2
    np.testing.assert_allclose(fit.predict(new), normal.predict(new), atol=0.3)


def test_loo_agrees_with_arviz(stackloss):
    with warnings.catch_warnings(action="ignore"):
        import arviz

        theirs = {n: arviz.loo(fit.to_arviz(), pointwise=True) for n, fit in stackloss.items()}
    for name, peer in theirs.items():
        ours, old = stackloss[name].loo(), hasattr(peer, "loo_i")
        np.testing.assert_allclose(
            ours.pointwise["elpd"], peer.loo_i if old else peer.elpd_i, atol=2e-3
        )
        np.testing.assert_allclose(ours.pointwise["pareto_k"], peer.pareto_k, atol=0.05)
        assert ours.p_loo == pytest.approx(peer.p_loo if old else peer.p, abs=5e-3)
        # ArviZ's releases differ in whether the variance divides by n or by n - 1.
        assert min(abs(ours.se * f - peer.se) for f in (1, np.sqrt(21 / 20))) < 5e-3


def test_loo_agrees_with_exact_refits(stackloss):
    X, y = stackloss["t"].data.X, stackloss["t"].data.y
    exact = [
        compute_exact_t_distributions(np.delete(X, i, 0), np.delete(y, i), X[[i]])[1].logpdf(y[i])[
            0
        ]
        for i in range(21)
    ]
    actual = stackloss["normal"].loo().pointwise
    assert np.all(abs(actual["elpd"] - exact) < np.where(actual["pareto_k"] > 0.5, 0.4, 0.03))

    fit, refitted = stackloss["t"], []
    without = [jsm.Data(y, X, mask=np.arange(21) != i) for i in range(21)]
    for i, refit in enumerate(jsm.fit_many(fit.model, without, draws=1500)):
        draws = refit.draws
        densities = stats.t.pdf(y[i], 4, draws["intercept"] + draws["beta"] @ X[i], draws["sigma"])
        refitted.append(np.log(densities.mean()))
    np.testing.assert_allclose(fit.loo().pointwise["elpd"], refitted, atol=0.1)
    assert fit.loo().elpd == pytest.approx(sum(refitted), abs=0.15)


def test_compare_ranks_fits_and_rejects_different_responses(stackloss):
    table = jsm.compare(stackloss)
    assert table["difference"].iloc[0] == 0 > table["difference"].iloc[1]
    assert table.loc["t", "elpd"] == stackloss["t"].loo().elpd and "best first" in repr(table)
    logged = jsm.Data(np.log(stackloss["t"].data.y), stackloss["t"].data.X)
    with pytest.raises(jsm.InputError, match="differ in their response"):
        jsm.compare([stackloss["t"], dataclasses.replace(stackloss["t"], data=logged)])


def test_prediction_intervals_have_nominal_coverage():
    """Over data from the prior, coverage is exact, so this tests the prior's simulation too."""
    given = priors.Normal(1, 2), priors.CentredNormal(0, 1, 3.0), priors.InverseGamma(3, 2)
    model = jsm.Regression(jsm.StudentT(priors.Gamma(2, 0.5, lower=1)), *given)
    x = np.linspace(0, 5, 32)
    weights, count = np.resize([1, 4.0], 32), 150
    truth = jsm.simulate_prior(model, jsm.Data(0 * x, x, weights=weights), count)
    datas = [jsm.Data(y[:12], x[:12], weights=weights[:12]) for y in truth["y"]]
    with warnings.catch_warnings(action="ignore", category=jsm.ConvergenceWarning):
        fits = jsm.fit_many(model, datas, draws=250)
    means, hits = truth["intercept"][:, None] + truth["beta"] * x, []
    for fit, y, mean in zip(fits, truth["y"][:, 12:], means[:, 12:], strict=True):
        table = fit.predict(jsm.Data(y, x[12:], weights=weights[12:]))
        hits.append(
            [
                np.mean((table[f"{p}lower"] < v) & (v < table[f"{p}upper"]))
                for p, v in (("y_", y), ("", mean))
            ]
        )
    assert np.all(abs(np.mean(hits, axis=0) - 0.9) < 3 * np.std(hits, axis=0) / np.sqrt(count))


def compute_log_likelihood(model, draw, data):
    draws = {name: np.array([value], float) for name, value in draw.items()}
    return map_over_draws(model, "log_likelihood", draws, data.cast())[0]


@pytest.mark.usefixtures("brief_runs")
def test_censored_shared_scale_and_binomial_log_likelihoods_match_scipy():
    y, draw = np.array([0.5, -1, 2, 0]), {"intercept": 0.3, "sigma": 2}
    data = jsm.Data(
        y, censoring=[0, -1, 1, 2], upper=y + 3, weights=[1, 4, 1, 1], offset=[0, 0, 1, 0]
    )
    distribution = stats.laplace_asymmetric(
        np.sqrt(0.3 / 0.7), [0.3, 0.3, 1.3, 0.3], np.array([2, 1, 2, 2]) / np.sqrt(0.21)
    )
    exact = np.choose(
        range(4),
        [
            distribution.pdf(y),
            distribution.cdf(y),
            distribution.sf(y),
            distribution.cdf(y + 3) - distribution.cdf(y),
        ],
    )
    np.testing.assert_allclose(
        compute_log_likelihood(jsm.Regression(jsm.AsymmetricLaplace(0.3)), draw, data),
        np.log(exact),
    )

    def joint(y):
        return stats.multivariate_t(0.3 + 0 * y, 4 * np.eye(len(y)), 5).logpdf(y)

    shared = compute_log_likelihood(
        jsm.Regression(jsm.StudentT(5), shared_scale=True), draw, jsm.Data(y)
    )
    np.testing.assert_allclose(shared, [joint(y) - joint(np.delete(y, i)) for i in range(4)])
    counts = compute_log_likelihood(
        jsm.Binary(jsm.Normal()), {"intercept": 0.3}, jsm.Data([0, 3], trials=[2, 7])
    )
    np.testing.assert_allclose(counts, stats.binom.logpmf([0, 3], [2, 7], stats.norm.cdf(0.3)))


@pytest.mark.usefixtures("brief_runs")
def test_volatility_log_likelihood_marginalizes_precision_and_jump():
    given = {
        "mu": 0.0,
        "phi": 0.9,
        "sigma2": 0.09,
        "rho": -0.7,
        "jump_probability": 0.05,
        "jump_sd": 6.0,
    }
    model = jsm.Volatility(jsm.StudentT(5), True, True, **given)
    y = np.array([0.4, -3])
    h = np.array([0.2, -0.1, 0.5])
    draw = {"log_variance": h[:2], "h_next": h[2]}

    def density(w, t):
        sd, eta = np.sqrt(np.exp(h[t]) * 0.6 / w), (h[t + 1] - 0.9 * h[t]) / 0.3
        each = stats.norm.pdf(y[t], -0.7 * eta * sd, np.sqrt(0.51 * sd**2 + np.array([0, 36])))
        return stats.gamma.pdf(w, 2.5, scale=0.4) * (each @ [0.95, 0.05])

    exact = [integrate.quad(density, 0, 30, (t,))[0] for t in range(2)]
    np.testing.assert_allclose(
        compute_log_likelihood(model, draw, jsm.Data(y)), np.log(exact), atol=2e-3
    )


@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        (priors.Lasso(2.0), stats.laplace(scale=0.5)),
        (priors.Ridge(tau=0.3), stats.norm(scale=0.3)),
        (priors.Horseshoe(tau=1e6, slab=2.0), stats.norm(scale=2)),
    ],
    ids=["lasso", "ridge", "horseshoe"],
)
def test_simulate_prior_draws_coefficients_from_shrinkage_prior(prior, distribution):
    X = np.random.default_rng(0).normal(0, [1, 50], (9, 2))
    draws = jsm.simulate_prior(
        jsm.Regression(jsm.Normal(), prior, sigma2=4.0), jsm.Data(X[:, 0] ** 2, X), 2000
    )
    assert stats.kstest((draws["beta"] * X.std(axis=0) / 2).ravel(), distribution.cdf).pvalue > 1e-3
    with pytest.raises(jsm.InputError, match="improper"):
        jsm.simulate_prior(FLAT, references.stackloss())
