"""Predictive checks of censored responses and of classes."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

import jsm
from jsm.plots.censoring import censor_simulations
from results.saved_fits import load_fit, replace_draws

pytestmark = pytest.mark.usefixtures("brief_runs")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("kind", ["tobit", "both limits", "random limits", "bins"])
def test_simulations_of_a_correct_model_are_censored_like_the_data(kind):
    random = np.random.default_rng(0)
    true, simulated = random.normal(size=2000), random.normal(size=(20, 2000))
    upper = {"both limits": 1, "random limits": random.normal(size=2000)}.get(kind, np.inf)
    y = np.clip(true, 0 if kind in ("tobit", "both limits") else -np.inf, upper)
    data = jsm.Data(y, censoring=np.sign(true - y))
    if kind == "bins":
        data = jsm.Data(np.floor(true), censoring=np.full(2000, 2), upper=np.floor(true) + 1)
    observed, censored = censor_simulations(data.cast(), simulated)
    assert stats.ks_2samp(observed[0], censored.ravel()).statistic < 0.04
    if kind in ("tobit", "both limits"):
        np.testing.assert_array_equal(censored, np.clip(simulated, 0, upper))


def test_tobit_plots_censor_simulations_and_mark_censored_rows():
    random = np.random.default_rng(0)
    x = random.normal(size=64)
    y = np.maximum(x + random.normal(size=64), 0)
    draws = {"intercept": np.zeros((2, 20)), "beta": np.ones((2, 20, 1)), "sigma": np.ones((2, 20))}
    data = jsm.Data(y, x, censoring=np.where(y == 0, "left", "none"))
    fit = replace_draws(load_fit("regression-normal"), draws, data=data)
    assert min(min(line.get_xdata(), default=0) for line in fit.plot("check").axes[0].lines) == 0
    points = {each.get_label(): each.get_offsets() for each in fit.plot("fit").axes[0].collections}
    np.testing.assert_array_equal(points["At most"][:, 0], x[y == 0])
    np.testing.assert_array_equal(points["Observed"][:, 0], x[y > 0])


def count_shares_outside_their_bands(axis):
    shares, bands = axis.lines[0].get_ydata(), np.array(axis.collections[0].get_segments())[..., 1]
    return np.sum((shares < bands[:, 0]) | (shares > bands[:, 1]))


def test_binary_check_shows_the_groups_that_the_model_misfits():
    frame = pd.DataFrame({"sex": list("fm") * 64, "deck": list("aabb") * 32})
    frame["survived"] = ((frame["sex"] == "f") == (frame["deck"] == "a")).astype(int)

    def plot_check(text, rows=frame, **options):
        fit = load_fit("logit")
        data = fit.model.label_data(jsm.formula(text, rows))
        draws = {"intercept": np.zeros((2, 20)), "beta": np.zeros((2, 20, data.X.shape[1]))}
        axes = replace_draws(fit, draws, data=data).plot("check", **options).axes
        assert axes[0].get_title("left") == "Calibration"
        return axes[1].get_title("left"), count_shares_outside_their_bands(axes[1])

    assert plot_check("survived ~ sex + deck") == ("By sex, deck", 4)
    assert plot_check("survived ~ sex + deck", x="sex") == ("By sex", 0)
    title, count = plot_check("survived ~ 1", frame.sort_values("survived"))
    assert title == "By row number" and count >= 9
    groups = (frame["sex"] + frame["deck"]).rename("cabin")
    assert plot_check("survived ~ 1", x=groups) == ("By cabin", 4)
    rows = frame.set_axis(frame.index + 1000)
    shuffled = groups.set_axis(rows.index).sample(frac=1, random_state=0)
    assert plot_check("survived ~ 1", rows, x=shuffled) == ("By cabin", 4)
    with pytest.raises(jsm.InputError, match="each of the 128 fitted rows"):
        plot_check("survived ~ 1", x=[1, 2])
