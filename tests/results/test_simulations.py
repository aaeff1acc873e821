"""Independence of simulations, and forecast moments that do not exist."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import jsm
from results.saved_fits import load_fit, replace_draws

pytestmark = pytest.mark.usefixtures("brief_runs")


def compute_correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def test_futures_are_independent_across_fits_and_reproducible_after_loading(tmp_path):
    """The fits have the same draws but for a shift, as if sampled with one seed."""
    first = load_fit("dynamic-normal")
    second = replace_draws(first, first.draws | {"last_state": first.draws["last_state"] + 1})
    x, y = first.futures(1), second.futures(1)
    for name in ("y", "signal"):
        assert abs(compute_correlation(x[name], y[name])) < 4 / np.sqrt(x[name].size)
    first.save(tmp_path / "fit.nc", pointwise=False)
    np.testing.assert_equal(jsm.load(tmp_path / "fit.nc").futures(1), x)
    assert abs(compute_correlation(first.futures(1, seed=1)["y"], x["y"])) < 0.02
    assert first.forecast(observed=[0.0])["mean"].item() == x["y"].mean()


def test_simulations_share_only_the_parameters_of_one_fit(tmp_path):
    """The intercept and the errors each have variance 1, so two rows have correlation 1/2."""
    count = 4000
    draws = {"intercept": np.random.default_rng(0).normal(size=(4, 1000))}
    draws["sigma"] = np.ones((4, 1000))
    frame = pd.DataFrame({"y": [1.0, 2, 4]})
    first = replace_draws(load_fit("regression-normal"), draws, data=jsm.formula("y ~ 1", frame))
    second = replace_draws(first, draws | {"intercept": draws["intercept"] + 1})
    x = first.simulate(frame[:1], count)
    assert compute_correlation(x, first.simulate(frame[1:2], count)) == pytest.approx(0.5, abs=0.05)
    assert abs(compute_correlation(x, second.simulate(frame[:1], count))) < 4 / np.sqrt(count)
    first.save(tmp_path / "fit.nc", pointwise=False)
    np.testing.assert_array_equal(jsm.load(tmp_path / "fit.nc").simulate(frame[:1], count), x)


def test_prior_simulations_for_different_data_are_independent():
    model = jsm.Regression(jsm.Normal(), intercept=jsm.priors.Normal(0, 1), sigma2=1.0)
    first, again, second = (
        jsm.simulate_prior(model, jsm.Data(y), 2000)["y"] for y in ([0, 1], [0, 1], [0, 2])
    )
    np.testing.assert_array_equal(first, again)
    assert abs(compute_correlation(first[:, 0], second[:, 0])) < 4 / np.sqrt(2000)


@pytest.mark.parametrize(
    ("lowest_nu", "missing"), [(2.1, []), (2.0, ["sd"]), (1.5, ["sd"]), (0.9, ["mean", "sd"])]
)
def test_forecast_moments_are_nan_if_any_draw_lacks_them(lowest_nu, missing):
    fit = load_fit("dynamic-t")
    fit.draws["nu"][:] = 8
    fit.draws["nu"][0, 3] = lowest_nu
    table = fit.forecast(2)
    assert list(table.columns[table.isna().any()]) == missing
    assert table[missing].isna().all(axis=None)


def test_forecast_moments_are_nan_for_cauchy_innovations():
    fit = load_fit("dynamic-normal")
    model = dataclasses.replace(fit.model, innovations=jsm.Cauchy())
    table = dataclasses.replace(fit, model=model).forecast(2)
    assert list(table.columns[table.isna().any()]) == ["mean", "sd", "signal"]


def test_state_moments_are_nan_after_the_last_observation_for_heavy_innovations():
    fit = load_fit("dynamic-normal")
    model = dataclasses.replace(fit.model, innovations=jsm.StudentT(2))
    y = np.append(fit.data.y[:-2], [np.nan] * 2)
    fit = dataclasses.replace(fit, model=model, data=jsm.Data(y))
    for table in (fit.states()["level"], fit.predict()):
        assert list(table["sd"].isna()) == list(np.isnan(y)) and table["mean"].notna().all()


def test_predicted_mean_is_nan_for_skewed_errors_without_a_mean():
    fit = load_fit("regression-normal")
    model = dataclasses.replace(fit.model, errors=jsm.HyperbolicSkewT(1.5, 1.0))
    table = dataclasses.replace(fit, model=model).predict()
    assert table["mean"].isna().all() and np.isfinite(table["y_upper"]).all()
