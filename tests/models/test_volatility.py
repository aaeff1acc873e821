"""Volatility against reference posteriors, on hard inputs, and as users read it."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import jsm
from jsm import priors
from references import ROOT, assert_agree
from variants import DTYPES, alternating

KEY = jax.random.key(0)
pytestmark = pytest.mark.filterwarnings("ignore::jsm.ConvergenceWarning")


def simulated(length, seed=0, phi=0.96, sigma=0.25):
    eta, errors = np.random.default_rng(seed).normal(size=(2, length))
    h = signal.lfilter([sigma], [1, -phi], eta)
    return np.exp(h / 2) * errors


def plain(y, **options):
    return jsm.Data(y, intercept=False, **options)


@alternating(name=["eur_usd_sv", "sp500_sv_t_leverage", "eur_usd_sv_t"], dtype=DTYPES)
def test_references_match_in_parameters_and_path(name, dtype):
    case = json.loads((ROOT / "tests/reference" / f"{name}.json").read_text())
    errors = jsm.Normal() if case["errors"]["family"] == "normal" else jsm.StudentT()
    given = {"mu": priors.Normal(0, 10), "phi": priors.Beta(20, 1.5, -1, 1)}
    model = jsm.Volatility(errors, case["leverage"], **given)
    data = jsm.formula("ret ~ 0", ROOT / "configs" / case["data"])
    draws = jax.device_get(
        jsm.sample(
            KEY, model, data, draws=1700 if case["leverage"] else 1100, keep=["log_variance"]
        )
    )
    path, _ = draws.pop("log_variance"), draws.pop("h_next")
    draws |= {name: path[..., int(name[2:]) - 1] for name in case["latent"]}
    columns = {name: x.astype(float) for name, x in draws.items()}
    assert_agree(columns, case["posterior"] | case["latent"], 1000)


CLEAN = simulated(1000)
TENTH = np.arange(1000) % 10 == 9


def fit(y, model=None, **options):
    """One shape and one length of run, so that these share their compilation."""
    return jsm.fit(model or jsm.Volatility(), plain(y, **options), draws=400)


@pytest.fixture(scope="module")
def clean():
    return fit(CLEAN, dates=pd.bdate_range("2020-01-01", periods=1000))


def gaps(fit, other, names=("mu", "phi", "sigma")):
    return np.array(
        [(fit.draws[n].mean() - other.draws[n].mean()) / other.draws[n].std() for n in names]
    )


def test_zeros_near_zeros_and_missing_days_give_one_answer(clean):
    zero, tiny, missing = (fit(np.where(TENTH, x, CLEAN)) for x in (0, 1e-12, np.nan))
    for other in (tiny, missing):
        np.testing.assert_array_equal(other.draws["sigma"], zero.draws["sigma"])
    assert np.all(abs(gaps(zero, clean)) < 1)
    assert "100 of the returns are zero" in zero.notes[0] == tiny.notes[0]
    shifted = fit(np.where(TENTH, 0, CLEAN) - 0.01)  # as if a mean had been removed
    assert "100 of the returns are -0.01" in shifted.notes[0]
    assert np.all(abs(gaps(shifted, zero)) < 0.5)
    assert not missing.notes and "1,000 (100 missing)" in repr(missing)
    assert len(missing.outliers()) == 900 and missing.volatility().notna().all(axis=None)


def test_units_shift_mu_and_the_path_alone(clean):
    fractions = fit(CLEAN / 100)
    for name, shift in (("mu", np.log(1e4)), ("h_next", np.log(1e4)), ("phi", 0), ("sigma", 0)):
        np.testing.assert_allclose(fractions.draws[name] + shift, clean.draws[name], atol=1e-5)
    np.testing.assert_allclose(100 * fractions.volatility(), clean.volatility(), rtol=1e-5)


@pytest.mark.parametrize("tick", [0.5, 1.0])
def test_rounded_returns_give_the_unrounded_fit_by_default(clean, tick):
    rounded = tick * np.round(CLEAN / tick)
    censored = fit(rounded)
    assert censored.model.resolution == tick
    assert np.all(abs(gaps(censored, clean)) < 1) and not censored.notes
    assert abs(censored.volatility()["mean"].mean() / clean.volatility()["mean"].mean() - 1) < 0.02


@pytest.mark.parametrize("removed_mean", [0, 0.03])
@pytest.mark.parametrize("tick", [0.3, 0.6])
def test_returns_of_rounded_prices_give_the_unrounded_volatility(clean, tick, removed_mean):
    prices = 100 * np.exp(np.r_[0, np.cumsum(CLEAN)] / 100)
    rounded = fit(100 * np.diff(np.log(tick * np.round(prices / tick))) - removed_mean)
    assert 0.7 < rounded.model.resolution / np.median(100 * tick / prices) < 1.3
    assert np.all(abs(gaps(rounded, clean)) < 1) and not rounded.notes
    assert abs(rounded.volatility()["mean"].mean() / clean.volatility()["mean"].mean() - 1) < 0.04


@pytest.mark.parametrize("tick", [0.04, 0.5])
def test_weekends_of_rounded_prices_are_missing(tick):
    is_closed = np.arange(1000) % 7 >= 5
    prices = 100 * np.exp(np.r_[0, np.cumsum(CLEAN * ~is_closed)] / 100)
    found = fit(100 * np.diff(np.log(tick * np.round(prices / tick))))
    assert np.all(abs(gaps(found, fit(np.where(is_closed, np.nan, CLEAN)))) < 1)
    assert f"{is_closed.sum()} of the returns are zero" in found.notes[0]


def test_mostly_zero_returns_are_accepted_with_an_intercept():
    assert jsm.Volatility().resolve(jsm.Data(4 * np.round(CLEAN / 4))).resolution == 4


def test_zero_resolution_counts_zeros_as_missing(clean):
    biased = fit(np.round(CLEAN), jsm.Volatility(resolution=0))
    assert gaps(biased, clean)[0] > 2 and "counted as missing" in biased.notes[0]


def test_traced_sample_finds_the_tick_of_each_data_set(clean):
    sample = jax.jit(lambda data: jsm.sample(KEY, jsm.Volatility(), data, draws=400))
    for y in (np.round(CLEAN), np.where(TENTH, 0, CLEAN)):
        draws = sample(plain(y))
        assert abs(draws["mu"].mean() - clean.draws["mu"].mean()) < clean.draws["mu"].std() / 2


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (np.round(CLEAN / 100, 3), 0.001),
        (np.round(CLEAN, 1).astype(np.float32), 0.1),
        (np.where(TENTH, np.nan, np.round(CLEAN)), 1.0),
        (np.where(TENTH, 0, np.round(CLEAN, 3)), None),  # holidays, with a fine tick
        (np.where(TENTH, 0, CLEAN), None),
        (np.where(np.arange(1000) % 4 == 0, 0, np.round(CLEAN, 1)), None),  # days without trade
        (np.round(CLEAN[:10]), None),
        (np.round(CLEAN) - 0.03, 1.0),
    ],
)
def test_default_resolution_needs_a_coarse_grid(y, expected):
    assert jsm.Volatility().resolve(plain(y)).resolution == pytest.approx(expected)


def test_crash_and_tiny_returns_keep_the_path_moving():
    y = CLEAN.copy()
    y[500], y[100:900:40] = -40, np.linspace(2e-5, 2.1e-5, 20)
    found = fit(y)
    paths = found.paths["log_variance"][..., [100, 499, 500]]
    assert found.diagnostics.flat("ess_bulk").min() > 200
    assert not any("as missing" in note for note in found.notes)
    assert np.all(np.mean(paths[:, 1:] != paths[:, :-1], axis=(0, 1)) > 0.9)
    assert np.mean(y[500] * np.exp(-paths[..., 2] / 2)) > -8  # the path has risen to meet it


def test_seven_components_keep_every_block_moving_on_a_long_series_with_crashes():
    y = simulated(20_000, phi=0.98, sigma=0.15)
    y[[3000, 9000]], y[50::100] = [-30, 60], 3e-5
    model = jsm.Volatility(mu=0.0, phi=0.98, sigma2=0.15**2, components=7)  # only the path moves
    paths = jsm.sample(KEY, model, plain(y), chains=1, warmup=30, draws=100, keep=["log_variance"])
    moved = np.mean(np.diff(paths["log_variance"][0], axis=0) != 0, axis=0)
    assert moved.mean() > 0.4 and moved.min() > 0.15


def test_fixed_parameters_give_the_path_and_forecast_of_a_grid_filter():
    y, mu, phi, sigma, rho = np.array([0.5, -9.0, np.nan, 1e-4, -1.5]), 0.2, 0.9, 0.4, -0.6
    model = jsm.Volatility(leverage=True, mu=mu, phi=phi, sigma2=sigma**2, rho=rho)
    found = jsm.fit(model, plain(y), draws=5000, paths=20_000)
    assert list(found.summary().index) == ["h_next"] and found.converged

    h = np.linspace(-6, 8, 700)
    sds, steps = np.exp(h / 2), []
    for value in y:
        seen = not np.isnan(value)
        means = mu + phi * (h - mu) + (sigma * rho * value / sds if seen else 0)
        step = stats.norm.pdf(h, means[:, None], sigma * np.sqrt(1 - seen * rho**2))
        steps.append(step * (stats.norm.pdf(value, 0, sds)[:, None] if seen else 1))
    forward, backward = [stats.norm.pdf(h, mu, sigma / np.sqrt(1 - phi**2))], [np.ones(len(h))]
    for step, back in zip(steps, steps[::-1], strict=True):
        forward, backward = [*forward, forward[-1] @ step], [back @ backward[0], *backward]
    *laws, ahead = (a * b / (a @ b) for a, b in zip(forward, backward, strict=True))
    table = found.volatility(0.8)
    np.testing.assert_allclose(table["mean"], laws @ sds, rtol=0.02)
    uppers = [np.interp(0.9, np.cumsum(law) - law / 2, sds) for law in laws]
    np.testing.assert_allclose(table["upper"], uppers, rtol=0.03)

    forecast = found.forecast(observed=[-4.0, 1.0])
    assert forecast.loc[1, "volatility"] == pytest.approx(ahead @ sds, rel=0.02)
    assert ahead @ stats.norm.cdf(forecast.loc[1, "q05"] / sds) == pytest.approx(0.05, abs=0.004)
    second = ahead @ stats.norm.pdf(h, (mu + phi * (h - mu))[:, None], sigma) * (h[1] - h[0])
    exact = np.log([ahead @ stats.norm.pdf(-4, 0, sds), second @ stats.norm.pdf(1, 0, sds)])
    np.testing.assert_allclose(forecast["log_likelihood"], exact, atol=0.03)


def test_results_keep_the_dates(clean):
    assert clean.volatility().index[-1] == pd.Timestamp("2023-10-31")
    assert list(clean.forecast(4)["date"].dt.day) == [1, 2, 3, 6]
    assert "2020-01-01 to 2023-10-31" in repr(clean) and "date" in clean.outliers()
    assert clean.paths["log_variance"].shape == (4, 250, 1000)
    futures, summed = clean.futures(4)["y"], clean.forecast(4, cumulative=True)
    assert summed.loc[4, "q05"] == pytest.approx(np.quantile(futures.sum(axis=1), 0.05))


def test_regressors_and_jumps_are_recovered_from_a_table():
    random = np.random.default_rng(3)
    x, eta, errors, sizes = random.normal(size=(4, 1000))
    day = np.resize(list("abcde"), 1000)
    h = signal.lfilter([1], [1, -0.8], 0.3 * eta + (day == "b") - 0.2)
    y = (
        0.5
        + 2 * x
        + np.exp(h / 2) * errors
        + np.where(np.arange(1000) % 100 == 7, 12 * np.sign(sizes), 0)
    )
    table = pd.DataFrame({"y": np.where(TENTH & (x > 1), np.nan, y), "x": x, "b": day == "b"})
    data = jsm.formula("y ~ x", table, variance="b", keep_missing=True)
    found = jsm.fit(jsm.Volatility(jumps=True), data, draws=300)
    summary = found.summary()
    truth = {"intercept": 0.5, "x": 2, "mu": 0, "phi": 0.8, "gamma[b]": 1, "jump_sd": 12}
    for name, value in truth.items():
        assert abs(summary.loc[name, "mean"] - value) < 3 * summary.loc[name, "sd"], name
    assert found.volatility()["jump_probability"].iloc[7::100].min() > 0.95
    calm, rough = (found.forecast(new={"x": [3.0], "b": [flag]}).loc[1] for flag in (False, True))
    assert calm["q50"] == pytest.approx(6.5, abs=0.3)
    assert rough["volatility"] / calm["volatility"] == pytest.approx(
        np.exp(summary.loc["gamma[b]", "mean"] / 2), rel=0.02
    )
    with pytest.raises(jsm.InputError, match="future values"):
        found.forecast(2)


def test_later_return_changes_no_earlier_window():
    def forecasts(y):
        fits = jsm.fit_many(jsm.Volatility(), [plain(y[:end]) for end in (40, 50, 60)], ess=200)
        assert [len(fit.rows["volatility"].mean) for fit in fits] == [40, 50, 60]
        return [fit.forecast(4) for fit in fits]

    same, changed = forecasts(CLEAN), forecasts(np.where(np.arange(1000) == 59, 25, CLEAN))
    assert same[0].equals(changed[0]) and same[1].equals(changed[1])
    assert changed[2].loc[1, "volatility"] > 2 * same[2].loc[1, "volatility"]


def test_stacked_batch_matches_each_series_and_returns_nan_only_for_invalid_series(clean):
    batch = jsm.stack([plain(CLEAN), plain(np.r_[CLEAN, CLEAN[:50]]), plain(np.r_[CLEAN, np.inf])])
    draws = jax.vmap(lambda data: jsm.sample(KEY, jsm.Volatility(), data, draws=200))(batch)
    for name, values in draws.items():
        assert abs(values[0].mean() - clean.draws[name].mean()) < 0.3 * clean.draws[name].std()
        assert np.isfinite(values[1]).all() and np.isnan(values[2]).all()


PRICES = 100 * np.exp(np.cumsum(CLEAN) / 100)
DAYS = pd.date_range("2020-01-01", periods=1000)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: jsm.fit(jsm.Volatility(), jsm.Data(PRICES)), "looks like prices"),
        (lambda: fit(1 + CLEAN / 100), "gross returns"),
        (lambda: fit(0 * CLEAN), "never varies"),
        (lambda: fit(np.r_[CLEAN, np.inf]), "infinite in row 1001"),
        (lambda: fit(CLEAN, dates=DAYS[::-1]), "newest to the oldest"),
        (lambda: fit(CLEAN, dates=DAYS.strftime("day %j of %Y")), "write dates as"),
        (lambda: fit(CLEAN, weights=1 + TENTH), "takes no weights"),
        (lambda: fit(CLEAN, variance_X=np.where(TENTH, np.nan, CLEAN)), "rows 10, 20"),
        (lambda: jsm.fit(jsm.Regression(), plain(CLEAN, variance_X=CLEAN)), "only Volatility"),
        (lambda: jsm.Volatility(jsm.Cauchy()), "unit_variance=False"),
        (lambda: jsm.Volatility(jsm.Laplace(), leverage=True), "leverage needs"),
        (lambda: jsm.Volatility(rho=0.2), "needs leverage=True"),
        (lambda: jsm.Volatility(phi=1.0), "phi must be above -1 and below 1"),
        (lambda: jsm.Volatility(phi=priors.Normal()), "allows other values"),
        (lambda: jsm.fit_many(jsm.Volatility(), [plain(CLEAN), plain(PRICES)]), "data set 1 "),
        (
            lambda: jsm.fit(
                jsm.Volatility(), jsm.formula("y ~ 0", {"y": [1, None, -2]}, drop_missing=True)
            ),
            "keep_missing",
        ),
    ],
)
def test_bad_input_is_rejected_with_its_cause(attempt, message):
    with pytest.raises(jsm.InputError, match=message):
        attempt()
