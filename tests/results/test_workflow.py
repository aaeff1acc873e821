"""Fit, summary, plot, predict, save, load and predict, from Python and from the shell."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import jsm

pytestmark = pytest.mark.usefixtures("brief_runs")

random = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "day": pd.date_range("2020-01-01", periods=64).strftime("%Y-%m-%d"),
        "price $x^$": random.uniform(1, 3, 64),
        "g": np.resize(["=a", "b"], 64),
        "y": random.standard_t(4, 64),
        "level": np.resize(["low", "=mid", "high", "low", "high"], 64),
    }
)
NEW = TABLE[10:14].assign(day=["2020-03-05", "2020-03-06", "2020-03-07", "2020-03-08"])
CASES = {
    "regression": (
        "y ~ bs(`price $x^$`, df=4) + scale(`price $x^$`):g",
        ["--family", "t(4)"],
        "coefficients",
    ),
    "binary": ("g ~ poly(`price $x^$`, 2)", ["--family", "probit"], "check"),
    "ordinal": ("level ~ `price $x^$`", ["--classes", "low,=mid,high"], "outliers"),
    "multinomial": ("level ~ y + C(g)", ["--prior", "normal(0, 2)"], "fit"),
    "volatility": ("y ~ 0", ["--dates", "day", "--variance", "g", "--set", "phi=0.9"], "check"),
    "dynamic": ("y ~ g", ["--dates", "day", "--family", "normal"], "fit"),
}


@pytest.mark.parametrize("model", CASES)
def test_fit_save_load_predict_and_plot_end_to_end(model, command, tmp_path, monkeypatch):
    (text, options, kind), fits, fit_in_python = CASES[model], [], jsm.fit
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jsm, "fit", lambda *a, **k: fits.append(fit_in_python(*a, **k)) or fits[0])
    TABLE.to_csv("data.csv", sep=";", decimal=",", index=False)
    NEW.to_parquet("new.parquet")
    options = ["--model", model, *options, "--ess", 100, "--no-cache", "-o", "fit.nc"]
    code, printed, errors = command("fit", "data.csv", text, *options)
    assert (code, errors) == (0, "")

    fit, loaded = fits[0], jsm.load("fit.nc")
    assert printed.startswith(repr(fit.summary())) and command("summary", "fit.nc")[1] == printed
    assert "<table" in loaded.summary()._repr_html_() and loaded.run[:4] == fit.run[:4]
    predicted = fit.predict(NEW, 0.9)
    pd.testing.assert_frame_equal(loaded.predict(NEW, 0.9), predicted, check_exact=True)
    pd.testing.assert_frame_equal(loaded.outliers(), fit.outliers(), rtol=1e-12)
    out = command("predict", "fit.nc", "new.parquet", "--json", "-o", "p.csv")[1]
    for table in (pd.DataFrame(json.loads(out)["predictions"]), pd.read_csv("p.csv")):
        np.testing.assert_allclose(
            table.select_dtypes(float), predicted.select_dtypes(float), 1e-12
        )
        assert not any(name.startswith("=") for name in table.columns)

    assert command("plot", "fit.nc")[:2] == (0, "fit.png\n")
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert fit.plot(kind).axes[0].has_data() and fit.plot("traces").axes[0].has_data()
    pyplot.close("all")
    assert 0 < loaded.loo().p_loo < 30
    prior = jsm.simulate_prior(fit.model, fit.data, 20)
    assert prior["y"].shape == (20, 64) and np.isfinite(prior["y"]).all()
    for name in set(fit.draws) - {"h_next", "last_state"}:
        assert prior[name].shape == (20, *fit.draws[name].shape[2:])
