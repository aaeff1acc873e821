"""Dynamic against statsmodels' Kalman smoother, and on series with outliers and shifts."""

import jax
import numpy as np
import pytest
from statsmodels.tsa.statespace.structural import UnobservedComponents

import jsm
from jsm import priors
from jsm.inputs.configs import load_config
from references import ROOT, assert_means
from variants import DTYPES, alternating

pytestmark = pytest.mark.filterwarnings("ignore::jsm.ConvergenceWarning")


def test_fixed_variances_give_the_kalman_smoother_and_its_forecasts():
    random, T, ahead = np.random.default_rng(0), 30, 4
    X = random.normal([0, 5], size=(T + ahead, 2))
    y = (
        1e3
        + np.cumsum(random.normal(0.3, 1, T + ahead))
        + X @ [1, -2]
        + np.resize([2, 0, -2], T + ahead)
    )
    y[[0, 11, 12, T - 1]] = np.nan
    variances = {"sigma2": 0.5, "level_sigma2": 0.3, "trend_sigma2": 0.01, "seasonal_sigma2": 0.2}
    model = jsm.Dynamic(
        trend=True, seasonal=3, varying=[0], errors=jsm.Normal(), beta_sigma2=0.05, **variances
    )
    fit = jsm.fit(model, jsm.Data(y[:T], X[:T]), draws=2500, warmup=0, paths=10_000)

    hidden = np.where(np.arange(T + ahead) < T, y, np.nan)
    parts = {"seasonal": 3, "exog": X, "mle_regression": False}
    peer = UnobservedComponents(hidden, "local linear trend", **parts)
    peer.update(list(variances.values()))
    peer.ssm.initialize_known(fit.model.initial.mean, np.diag(fit.model.initial.sd**2))
    noise = peer["selection"] @ peer["state_cov"] @ peer["selection"].T
    noise[4, 4] = 0.05
    kalman = type(peer.ssm)(1, 6, 6, initialization=peer.ssm.initialization)
    kalman.bind(hidden)
    for name in ("design", "obs_cov", "transition"):
        kalman[name] = peer[name]
    kalman["selection"], kalman["state_cov"] = np.eye(6), noise
    exact = kalman.smooth()

    states, errors = fit.states(), 4 / np.sqrt(10_000)
    for name, j in {"level": 0, "trend": 1, "seasonal": 2, "beta[0]": 4}.items():
        mean, sd = exact.smoothed_state[j, :T], np.sqrt(exact.smoothed_state_cov[j, j, :T])
        assert np.all(abs(states[name, "mean"] - mean) < errors * sd), name
        np.testing.assert_allclose(states[name, "sd"], sd, rtol=errors)
        assert np.all(abs(states[name, "upper"] - mean - 1.645 * sd) < 2.2 * errors * sd), name
    sd = np.sqrt(exact.smoothed_state_cov[5, 5, T - 1])
    assert fit.draws["beta"].mean() == pytest.approx(exact.smoothed_state[5, 0], abs=errors * sd)

    forecast = fit.forecast(new=X[T:], observed=y[T:])
    mean, sd = exact.forecasts[0, T:], np.sqrt(exact.forecasts_error_cov[0, 0, T:])
    assert np.all(abs(forecast["mean"] - mean) < errors * sd)
    np.testing.assert_allclose(forecast["sd"], sd, rtol=errors)
    density = -(((y[T:] - mean) / sd) ** 2) / 2 - np.log(sd * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(forecast["log_likelihood"], density, atol=0.06)


# A short random walk, under which the errors may well be nothing.
WALK = [-0.16, -0.57, 0.24, -0.05, 1.66, 1.52, 6.03, 4.65, 2.1, 2.05, 2.37, 1.4, 1.79]
WALK += [7.07, 4.12, 5.39, 6.13, 6.88, 7.62, 5.01, 4.11, 7.58, 4.99, 4.01, 6.32]


@alternating(smooth=[False, True], dtype=DTYPES)
def test_sigma_that_may_be_zero_leaves_the_posterior_of_quadrature(smooth, dtype):
    y, options = np.array(WALK), {"trend": True, "level_sigma2": 0} if smooth else {}
    data, name = jsm.Data(np.cumsum(y) if smooth else y), ["level_sigma", "trend_sigma"][smooth]
    fit = jsm.fit(jsm.Dynamic(errors=jsm.Normal(), **options), data, draws=20_000, dtype=dtype)
    # The start is as good as flat, so the differences hold the whole likelihood.
    operator = np.diff(np.eye(len(y)), 1 + smooth, axis=0)
    spectrum, axes = np.linalg.eigh(operator @ operator.T)
    error, step = np.meshgrid(*[np.arange(0.005, 8, 0.01)] * 2)
    variances = error[..., None] ** 2 * spectrum + step[..., None] ** 2
    log = -np.sum(np.log(variances) + (operator @ data.y @ axes) ** 2 / variances, axis=-1) / 2
    log -= fit.model.sigma2.rate * error**2 + getattr(fit.model, f"{name}2").rate * step**2
    weights = np.exp(log - log.max()) / np.exp(log - log.max()).sum()
    assert_means(fit.draws, {"sigma": np.sum(weights * error), name: np.sum(weights * step)})
    assert fit.draws[name].max() < 8


def test_nile_drops_in_1899():
    model, data, *_ = load_config(ROOT / "configs/nile_dynamic.toml")
    fit = jsm.fit(model, data)
    changes = fit.states()["level", "mean"].diff().abs().sort_values(ascending=False)
    assert changes.index[0] == 1899 and changes.iloc[0] > 3 * changes.iloc[1]
    assert fit.converged and fit.shifts().index[0] == 1899
    assert list(fit.forecast(2)["year"]) == [1971, 1972]


def test_outliers_and_shifts_are_distinguished_in_float32_far_from_zero():
    level = 1e4 + 12 * (np.arange(120) >= 70)
    y = level + np.random.default_rng(0).normal(size=120)
    y[[0, 30, 95]] += [50, 1e6, -15]
    model = jsm.Dynamic(errors=jsm.StudentT(3), innovations=jsm.StudentT(2))
    fit = jsm.fit(model, jsm.Data(y), dtype="float32", ess=300)
    assert fit.converged and np.max(abs(fit.states()["level", "mean"] - level)) < 1.5
    assert set(fit.outliers().index[:3]) == {1, 31, 96} and fit.shifts().index[0] == 71


def test_default_model_keeps_sigma_above_rounding_error_with_ties():
    random = np.random.default_rng(0)
    counts = jsm.fit(jsm.Dynamic(), jsm.Data(random.poisson(0.3, 100)), draws=200)
    assert np.median(counts.draws["sigma"]) > 0.28


def test_units_change_nothing_in_float32():
    y, model = np.cumsum(np.sin(np.arange(60.0) ** 2)), jsm.Dynamic(trend=True, errors=jsm.Normal())
    with jax.enable_x64(False):
        small, plain, large = (
            np.median(jsm.sample(jax.random.key(0), model, jsm.Data(unit * y))["level_sigma"])
            / unit
            for unit in (1e-10, 1, 1e13)
        )
    assert (small, large) == pytest.approx((plain, plain), rel=0.03)


@pytest.mark.usefixtures("brief_runs")
@pytest.mark.parametrize(
    "model",
    [jsm.Volatility(jsm.StudentT()), jsm.Dynamic(level=False, varying=[1])],
    ids=["volatility", "dynamic"],
)
def test_gibbs_restores_a_position(model):
    y, *X = np.random.default_rng(0).normal(size=(3, 9))
    algorithm = jsm.gibbs(model, jsm.Data(y, np.transpose(X) + 3))
    state, _ = algorithm.step(jax.random.key(1), algorithm.init(None, jax.random.key(0)))
    for name, value in algorithm.init(state.position).position.items():
        np.testing.assert_allclose(value, state.position[name], rtol=1e-8)


Y = np.sin(np.arange(20.0))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: jsm.Dynamic(level=False), "nothing in this model changes"),
        (lambda: jsm.Dynamic(seasonal=365), "from 2 to 64"),
        (lambda: jsm.Dynamic(trend_sigma2=1.0), "needs trend"),
        (lambda: jsm.Dynamic(sigma2=priors.Jeffreys()), "does not exist"),
        (lambda: jsm.fit(jsm.Dynamic(trend=True), jsm.Data(Y, range(20))), "repeats the trend"),
        (lambda: jsm.fit(jsm.Dynamic(), jsm.Data(0 * Y)), "never varies"),
        (lambda: jsm.fit(jsm.Dynamic(), jsm.Data(Y, 0 * Y + 2)), "is constant"),
        (lambda: jsm.fit(jsm.Dynamic(varying="z"), jsm.formula("y ~ x", {"y": Y, "x": -Y})), "'z'"),
    ],
)
def test_bad_input_is_rejected_with_its_cause(attempt, message):
    with pytest.raises(jsm.InputError, match=message):
        attempt()
