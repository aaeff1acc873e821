"""Quantile regression's default covariance, against the estimator's asymptotic covariance."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import optimize, stats
from statsmodels.datasets import engel

import jsm
from jsm import priors
from jsm.models.regression.sandwich import adjust_coefficients

QUANTILE, ROW_COUNT = 0.8, 3000
MODEL = jsm.Regression(jsm.AsymmetricLaplace(QUANTILE))
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(ROW_COUNT, 2)) @ [[1, 0.8], [0, 0.6]] + [5, 0]
DATA = jsm.Data(1 + X.sum(axis=1) + RANDOM.normal(size=ROW_COUNT), X)


def compute_deviations(draws):
    return np.dstack([draws["intercept"], draws["beta"]]).std(axis=(0, 1))


def compute_asymptotic_deviations():
    design = np.column_stack([np.ones(ROW_COUNT), X])
    factor = QUANTILE * (1 - QUANTILE) / stats.norm.pdf(stats.norm.ppf(QUANTILE)) ** 2
    return np.sqrt(factor * np.diag(np.linalg.inv(design.T @ design)))


def test_fit_has_the_estimators_deviations_on_average():
    """One posterior estimates the errors' density at the quantile from a few dozen rows."""
    ratios = []
    for seed in range(20):
        y = 1 + X.sum(axis=1) + np.random.default_rng(seed).normal(size=ROW_COUNT)
        draws = jsm.fit(MODEL, jsm.Data(y, X), seed=seed).draws
        ratios.append(compute_deviations(draws) / compute_asymptotic_deviations())
    np.testing.assert_allclose(np.mean(ratios, axis=0), 1, atol=0.12)


def test_adjustment_keeps_the_means_and_reaches_every_result(tmp_path):
    fit = jsm.fit(MODEL, DATA)
    working = jsm.fit(dataclasses.replace(MODEL, adjust_covariance=False), DATA)
    assert np.all(compute_deviations(working.draws) < compute_deviations(fit.draws))
    np.testing.assert_allclose(fit.summary()["mean"], working.summary()["mean"])
    assert "adjust_covariance" in repr(fit) and "adjust_covariance" not in repr(working)
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_equal(jsm.load(tmp_path / "fit.nc").draws, fit.draws)
    summarized = jsm.fit(MODEL, DATA, summaries_only=True).summary()
    np.testing.assert_allclose(summarized["sd"], fit.summary()["sd"], rtol=0.15)


@pytest.mark.exhaustive
def test_sample_and_censored_fits_are_adjusted_alike():
    expected = compute_deviations(jsm.fit(MODEL, DATA).draws)
    with jax.enable_x64(False):
        draws = jax.device_get(
            jax.jit(lambda key, data: jsm.sample(key, MODEL, data))(jax.random.key(1), DATA)
        )
    np.testing.assert_allclose(compute_deviations(draws), expected, rtol=0.15)
    uncensored = jsm.Data(DATA.y, X, censoring=1 * (DATA.y == DATA.y.max()))
    np.testing.assert_allclose(
        compute_deviations(jsm.fit(MODEL, uncensored).draws), expected, rtol=0.2
    )


def test_adjusted_covariance_is_the_sandwich_with_weights_priors_and_a_failed_chain():
    random = np.random.default_rng(1)
    weights = random.uniform(0.5, 2, 20) * (np.arange(20) > 0)
    data = jsm.Data(np.zeros(20), random.normal(size=(20, 2)), weights=weights)
    given = priors.Normal(0, [0.5, 2]), priors.CentredNormal(0, 3, [1, -1])
    model, data = jsm.Regression(MODEL.errors, *given, 0.25).convert(data, float, np)
    table = random.normal(size=(3, 200, 3)) @ random.normal(size=(3, 3)) + 7
    table[2] = np.nan
    draws = adjust_coefficients(model, {"intercept": table[..., 0], "beta": table[..., 1:]}, data)

    design = np.column_stack([np.ones(20), data.X])
    prior_root = np.array([[1 / 3, 1 / 3, -1 / 3], [0, 2, 0], [0, 0, 0.5]])
    inner = (
        QUANTILE * (1 - QUANTILE) / 0.25 * (design.T * weights) @ design + prior_root.T @ prior_root
    )
    covariance = np.cov(table[:2].reshape(-1, 3).T, bias=True)
    adjusted = np.dstack([draws["intercept"], draws["beta"]])
    assert np.isnan(adjusted[2]).all()
    expected = covariance @ inner @ covariance
    np.testing.assert_allclose(np.cov(adjusted[:2].reshape(-1, 3).T, bias=True), expected)


@pytest.mark.parametrize("errors", [jsm.Laplace(), jsm.AsymmetricLaplace(priors.Beta(2, 2))])
def test_adjustment_is_rejected_without_a_fixed_quantile(errors):
    assert not jsm.Regression(errors).adjusts_draws
    with pytest.raises(jsm.InputError, match="fixed quantile"):
        jsm.Regression(errors, adjust_covariance=True)


@pytest.mark.parametrize("quantile", [0.01, 0.99])
def test_default_prior_does_not_inflate_sigma_at_an_extreme_quantile(quantile):
    table = engel.load_pandas().data
    data = jsm.Data(np.log(table["foodexp"]), np.log(table["income"]))
    default, vague = (
        jsm.fit(jsm.Regression(jsm.AsymmetricLaplace(quantile), sigma2=sigma2), data).draws["sigma"]
        for sigma2 in (None, priors.InverseGamma(0.5, 1e-12))
    )
    assert abs(default.mean() - vague.mean()) < vague.std() / 2


def test_remote_response_leaves_the_fit_unchanged_and_the_fit_loads(tmp_path):
    y, expected = DATA.y.copy(), jsm.fit(MODEL, DATA)
    y[np.argmax(y - X.sum(axis=1))] = 1e7
    jsm.fit(MODEL, jsm.Data(y, X)).save(tmp_path / "fit.nc", pointwise=False)
    found, expected = (x.summary().iloc[:3] for x in (jsm.load(tmp_path / "fit.nc"), expected))
    assert np.all(abs(found["mean"] - expected["mean"]) < 0.2 * expected["sd"])
    np.testing.assert_allclose(found["sd"], expected["sd"], rtol=0.2)


@pytest.mark.parametrize("beta", [None, priors.Horseshoe()])
@pytest.mark.parametrize("effect", [30, 1e3, 1e6])
@pytest.mark.parametrize("row_count", [2, 5, 40])
def test_large_effect_on_a_few_rows_is_not_clipped(row_count, effect, beta):
    column = np.where(np.arange(ROW_COUNT) < row_count, np.linspace(1, 50, ROW_COUNT), 0)
    data = jsm.Data(DATA.y + effect * column, np.column_stack([X, column]))
    model, data = dataclasses.replace(MODEL, beta=beta).convert(data, float, np)
    assert not model.bind(data).diagnostics.has_revised_defaults


@pytest.mark.parametrize("column_count", [3, 400])
def test_shrinkage_clips_a_remote_response_unless_a_column_explains_it(column_count):
    random, model = np.random.default_rng(1), dataclasses.replace(MODEL, beta=priors.Horseshoe())
    X, offset = random.normal(size=(200, column_count)), random.normal(size=200)
    y = 1 + offset + 3 * X[:, 0] + random.normal(size=200)
    rare = np.r_[1, 2, 3, np.zeros(197)]

    def bind_responses(y, X):
        data = jsm.Data(y, X, offset=offset, weights=np.linspace(0.5, 2, 200))
        converted, data = model.convert(data, float, np)
        dense = converted.bind(data).posterior.predictor.dense
        return abs(dense.regression.response * dense.whitening.unit).max()

    assert bind_responses(y + 1e7 * rare, X) < 5 * bind_responses(y, X)
    assert bind_responses(y + 1e7 * rare, np.column_stack([X, rare])) > 1e7


@pytest.mark.parametrize("code", [0, 1, 2])
def test_remote_row_of_censored_data_leaves_the_fit_unchanged(code):
    y, codes = np.maximum(DATA.y, 5)[:300], np.where(DATA.y < 5, -1, 0)[:300]
    row = np.argmax(y - X[:300].sum(axis=1))
    codes[row], summaries = code, []
    for value in (y[row] + 3, 1e7):
        y[row] = value
        data = jsm.Data(y, X[:300], censoring=codes, upper=y + 3)
        summaries.append(jsm.fit(MODEL, data).summary().iloc[:3])
    expected, found = summaries
    assert np.all(abs(found["mean"] - expected["mean"]) < 0.25 * expected["sd"])
    np.testing.assert_allclose(found["sd"], expected["sd"], rtol=0.25)


def test_many_rows_censored_at_a_remote_limit_are_not_clipped():
    times = np.where(np.arange(ROW_COUNT) % 3, np.exp(DATA.y / 10), 1e3)
    model, data = MODEL.convert(jsm.Data(times, X, event=times < 1e3), float, np)
    assert not model.bind(data).diagnostics.has_revised_defaults


def build_groups(share, change):
    """Normal responses, which `change` maps in the rows that the first column marks."""
    is_marked, errors = np.arange(ROW_COUNT) < share * ROW_COUNT, DATA.y - 1 - X.sum(axis=1)
    y = X[:, 1] + np.where(is_marked, change(errors), errors)
    return jsm.Data(y, np.column_stack([is_marked, X[:, 1]]))


@pytest.mark.parametrize(
    "data",
    [
        build_groups(0.3, lambda e: np.where(e > 0.4, 200 * e, e)),
        build_groups(0.08, lambda e: 300 * e),
        build_groups(0.05, lambda e: np.exp(4 + 2 * e)),
        build_groups(0.5, lambda e: 1e4 * e),
    ],
)
def test_groups_of_very_different_spread_get_the_check_loss_estimate(data):
    dual = optimize.linprog(
        -data.y, A_eq=data.design.T, b_eq=np.zeros(3), bounds=(QUANTILE - 1, QUANTILE)
    )
    summary = jsm.fit(MODEL, data).summary().iloc[:3]
    assert np.all(abs(summary["mean"] + dual.eqlin.marginals) < 0.5 * summary["sd"])
    values = data.y[data.X[:, 0] == 1]
    sparsity = np.ptp(np.quantile(values, [0.75, 0.85])) / 0.1
    expected = sparsity * np.sqrt(QUANTILE * (1 - QUANTILE) / len(values))
    assert 0.5 < summary["sd"].iloc[1] / expected < 2
