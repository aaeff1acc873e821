import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jsm
import references
from examples.textbook import textbook
from jsm.driver import runner

pytestmark = pytest.mark.usefixtures("brief_runs")


@pytest.fixture(scope="module")
def data():
    return references.stackloss()


def test_runs_until_the_diagnostics_pass(data):
    with jax.enable_x64(False):
        fit = jsm.fit(jsm.Regression(), data, ess=3000)
        assert not jax.config.jax_enable_x64
    summary = fit.summary()
    assert list(summary.index) == [
        "intercept",
        "air_flow",
        "water_temp",
        "acid_conc",
        "sigma",
        "nu",
    ]
    assert isinstance(summary, pd.DataFrame) and fit.converged
    assert summary.rhat.max() < 1.01 and summary[["ess_bulk", "ess_tail"]].min(axis=None) >= 3000
    assert summary.loc["air_flow", "mean"] == pytest.approx(fit.draws["beta"][..., 0].mean())
    assert type(fit.draws["nu"]) is np.ndarray and fit.draws["nu"].dtype == np.float64
    assert "precisions" not in fit.draws and "InverseGamma(shape=0.5" in repr(fit)
    assert list(fit.outliers().index[:2]) == [21, 4]


def test_neither_chunks_nor_thinning_nor_length_change_the_chain(data, monkeypatch):
    def draws(**options):
        return jsm.fit(jsm.Regression(), data, ess=1, moves="marginal", **options).draws["beta"]

    whole = draws(draws=6000)
    np.testing.assert_array_equal(draws(draws=2000), whole[:, :2000])
    np.testing.assert_array_equal(draws(draws=2000, thin=3), whole[:, 2::3])
    monkeypatch.setattr(
        runner, "_CHUNK_SECONDS", 0.0
    )  # the shortest chunks, which cut through tiles
    np.testing.assert_array_equal(draws(draws=2000), whole[:, :2000])
    assert not np.array_equal(draws(draws=2000, seed=1), whole[:, :2000])


def test_fit_and_sample_make_the_same_draws(data):
    fit = jsm.fit(jsm.Regression(), data, seed=5, draws=2000, ess=100, moves="marginal")
    draws = jsm.sample(jax.random.key(5), jsm.Regression(), data, draws=2000, moves="marginal")
    np.testing.assert_allclose(fit.draws["beta"], draws["beta"], atol=1e-7)


def test_resolved_model_keeps_its_priors_and_a_refit_compiles_nothing(data, compilations):
    fit = jsm.fit(jsm.Regression(), data, draws=2000)
    compilations()
    again = jsm.fit(fit.model, data, draws=2000)
    other = jsm.fit(fit.model, jsm.Data(2 * data.y, data.X), draws=2000)
    assert compilations() == 0
    np.testing.assert_allclose(again.draws["beta"], fit.draws["beta"], atol=1e-9)
    assert repr(other.model.sigma2) == repr(jsm.Regression().resolve(data).sigma2)


def test_summary_of_short_run_begins_with_warning(data):
    with pytest.warns(jsm.ConvergenceWarning, match="effective draws of 1,000 wanted"):
        fit = jsm.fit(jsm.Regression(), data, max_draws=40)
    assert not fit.converged and fit.draws["nu"].shape == (4, 40)
    assert repr(fit.summary()).startswith("NOT CONVERGED")


def test_failed_chain_is_named_and_isolated():
    def init(key, data):
        return {"x": 0.0, "shape": jnp.where(jax.random.uniform(key) < 0.3, -1.0, 2.0)}

    model = jsm.sweep(
        init, x=lambda key, state, data: {"x": jsm.kernels.gamma(key, state["shape"])}
    )
    with pytest.warns(jsm.ConvergenceWarning, match="failed numerically"):
        fit = jsm.fit(model, None, chains=16)
    failed = np.flatnonzero(fit.draws["shape"][:, 0] < 0).tolist()
    assert 0 < len(failed) < 16 and fit.diagnostics.failed_chains == failed
    assert repr(fit).startswith("NOT CONVERGED")


def test_update_that_never_moves_is_reported():
    def update(key, state, data):
        return {"count": jax.random.poisson(key, data[state["index"]]), "stuck": state["stuck"]}

    model = jsm.sweep({"count": 0, "stuck": 1.0, "fixed": 2.0, "index": np.array(1)}, update=update)
    with pytest.warns(jsm.ConvergenceWarning, match=r"never moved stuck\.$"):
        fit = jsm.fit(model, np.array([1.0, 7.0]), seed=np.int32(1))
    assert fit.converged is False and fit.draws["count"].mean() == pytest.approx(7, abs=0.2)


def test_model_with_nothing_to_draw_is_rejected(data):
    with pytest.raises(jsm.InputError, match="no parameter to draw"):
        jsm.fit(jsm.Regression(jsm.Cauchy(), sigma2=1), jsm.Data(data.y, intercept=False))


def test_running_summaries_equal_those_of_stored_draws_and_progress_goes_to_stderr(data, capsys):
    fit = jsm.fit(textbook(4.0), data, draws=2000, keep=["precisions"], progress=True)
    np.testing.assert_allclose(
        fit.rows["precisions"].mean, fit.draws["precisions"].mean(axis=(0, 1))
    )
    np.testing.assert_allclose(fit.rows["precisions"].sd, fit.draws["precisions"].std(axis=(0, 1)))
    assert list(fit.summary().index) == [*(f"coefficients[{j}]" for j in range(4)), "sigma2"]
    output = capsys.readouterr()
    assert not output.out and "100%" in output.err


def test_names_stay_text_in_a_notebook(data):
    columns = pd.DataFrame(data.X, columns=["<script>", "sigma", "c"])
    summary = jsm.fit(jsm.Regression(), jsm.Data(data.y, columns), draws=2000).summary()
    assert "<script>" not in summary._repr_html_() and "&lt;script&gt;" in summary._repr_html_()
    assert summary.index.is_unique


def autoregression(chains, draws, rho=0.8):
    x = np.random.default_rng(0).normal(size=(chains, draws)) * np.sqrt(1 - rho**2)
    for t in range(1, draws):
        x[:, t] += rho * x[:, t - 1]
    return x


def test_diagnostics_equal_arviz_own():
    with warnings.catch_warnings(action="ignore"):
        import arviz
    x = autoregression(4, 500)
    for series in (x, np.exp(3 * x), np.round(x)):
        ours = jsm.diagnose({"x": series})
        low, high = np.quantile(series, [0.05, 0.95])
        tails = min(arviz.ess(1.0 * x, method="mean") for x in (series <= low, series >= high))
        np.testing.assert_allclose(
            [ours.rhat["x"], ours.ess_bulk["x"], ours.ess_tail["x"]],
            [arviz.rhat(series), arviz.ess(series, method="bulk"), tails],
            rtol=1e-6,
        )


@pytest.mark.parametrize("draws", [8, 10, 30])
def test_many_short_chains_claim_no_more_effective_draws_than_their_means_show(draws):
    x = autoregression(4000, 200)[:, -draws:]
    true = len(x) * x.var() / x.mean(axis=1).var()
    assert 0.7 < jsm.diagnose({"x": x}).ess_bulk["x"] / true < 1.1


def test_monte_carlo_errors_match_the_spread_over_runs():
    runs = autoregression(4 * 400, 501).reshape(4, 400, 501).swapaxes(1, 2)
    found = jsm.diagnose({"x": runs})
    assert found.mcse_mean["x"].mean() == pytest.approx(runs.mean(axis=(0, 1)).std(), rel=0.15)
    assert found.mcse_sd["x"].mean() == pytest.approx(runs.std(axis=(0, 1)).std(), rel=0.15)


def test_constant_discrete_and_stuck_parameters():
    x = autoregression(4, 501, rho=0)
    assert jsm.diagnose({"fixed": 0 * x, "coin": x > 0}).estimate_run_length_factor(1000) <= 1
    assert (
        jsm.diagnose(
            {"free": x, "stuck": 0 * x + np.arange(4)[:, None]}
        ).estimate_run_length_factor(1)
        > 1
    )
