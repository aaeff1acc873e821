"""Saved fits: old formats, corrupt files, and the CLI commands that read them."""

import dataclasses
import datetime
import json
import shutil
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dateutil import tz
from scipy import stats

import jsm
from examples import own_family
from jsm.storage import files, indexes
from processes import start
from references import ROOT
from results.saved_fits import load_fit, replace_dates, replace_draws

FORMATS = ROOT / "tests/formats"


@pytest.fixture
def saved_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copy(FORMATS / "1-regression.nc", tmp_path / "fit.nc")


@pytest.mark.parametrize(
    "name",
    [
        "1-regression",
        "1-multinomial",
        "1-volatility",
        "1-dynamic",
        "2-summaries",
        "3-unvisited-mode",
    ],
)
def test_load_restores_each_format_version(name):
    fit = jsm.load(FORMATS / f"{name}.nc")
    expected = json.loads((FORMATS / "expected.json").read_text())[name]
    np.testing.assert_allclose(fit.summary()["mean"], expected["means"])
    assert fit.parameter_names == expected["names"] and fit.model.describe() == expected["model"]
    table = fit.states() if fit.paths else fit.predict(expected["new"])
    np.testing.assert_allclose(table.iloc[:3, 0], expected["first"])


def test_current_format_version_has_sample_files():
    assert list(FORMATS.glob(f"{files.VERSION}-*.nc"))


def test_arviz_reads_saved_fit(saved_path):
    (fit := jsm.load(saved_path)).save("again.nc", pointwise=True)
    with warnings.catch_warnings(action="ignore"):
        import arviz

        opened = arviz.from_netcdf("again.nc")
        assert f"beta[{fit.parameter_names[1]}]" in arviz.summary(opened).index
        assert opened["posterior_predictive"]["y"].shape == (2, 40, 21)
        assert arviz.loo(opened).se == pytest.approx(fit.loo().se, rel=0.05)


def test_load_rejects_corrupt_file_or_returns_identical_fit(saved_path):
    content, random, expected = (
        saved_path.read_bytes(),
        np.random.default_rng(0),
        repr(jsm.load(saved_path)),
    )
    rejection_count = 0
    for offset in random.integers(len(content), size=40):
        saved_path.write_bytes(
            content[:offset] + bytes([content[offset] ^ 16]) + content[offset + 1 :]
        )
        try:
            assert repr(jsm.load(saved_path)) == expected
        except jsm.InputError:
            rejection_count += 1
    assert rejection_count > 10
    saved_path.write_bytes(content[:-100])
    with pytest.raises(jsm.InputError, match="is corrupt"):
        jsm.load(saved_path)


def test_load_rejects_unrelated_missing_and_newer_format_files(saved_path):
    xr.Dataset({"a": 1}).to_netcdf("other.nc", engine="h5netcdf")
    with h5py.File(saved_path, "r+") as file:
        file.attrs["jsm_format"] = 99
    cases = {
        "other.nc": "not a fit",
        ROOT / "README.md": "not a fit",
        saved_path: "upgrade",
        "no.nc": "No such",
    }
    for path, message in cases.items():
        with pytest.raises(jsm.InputError, match=message):
            jsm.load(path)


def test_load_does_not_execute_code_in_saved_formula(saved_path, tmp_path):
    fit = jsm.load(saved_path)
    fit.data.labels.encoder.text = "stack_loss ~ open('made', 'w')"
    fit.save("edited.nc", pointwise=False)
    with pytest.raises(jsm.InputError, match=r"not allowed|cannot hold quotes"):
        jsm.load("edited.nc")
    assert not (tmp_path / "made").exists()


def test_failed_save_preserves_existing_file(saved_path, monkeypatch):
    fit, before = jsm.load(saved_path), saved_path.read_bytes()
    with pytest.raises(jsm.InputError, match="exists"):
        fit.save(saved_path)

    def raise_disk_full(path, _):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    with pytest.raises(jsm.InputError, match="No space left"):
        fit.save(saved_path, overwrite=True, pointwise=False)
    assert saved_path.read_bytes() == before and list(saved_path.parent.iterdir()) == [saved_path]


def test_load_requires_classes_argument_for_custom_family(saved_path):
    (custom_family,) = [
        x for x in vars(own_family).values() if getattr(x, "__module__", "") == own_family.__name__
    ]
    fit = jsm.load(saved_path)
    dataclasses.replace(fit, model=dataclasses.replace(fit.model, errors=custom_family())).save(
        "own.nc", pointwise=False
    )
    with pytest.raises(jsm.InputError, match=rf"classes=\[{custom_family.__name__}\]"):
        jsm.load("own.nc")
    assert isinstance(jsm.load("own.nc", classes=[custom_family]).model.errors, custom_family)


@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("2020-03-20", periods=21, tz="Europe/Paris"),
        pd.period_range("2020Q1", periods=21, freq="Q"),
    ],
    ids=["zone", "period"],
)
def test_dates_and_all_factor_types_round_trip(saved_path, dates):
    table = pd.DataFrame(
        {
            "y": range(21),
            "a": np.resize([True, False], 21),
            "b": np.resize([1, 2, 7], 21),
            "c": dates[np.arange(21) % 2],
            "d": pd.cut(range(21), 2),
        },
        dates,
    )
    data = jsm.formula("y ~ C(a) + C(b) + C(c) + d", table)
    dataclasses.replace(jsm.load(saved_path), data=data).save("kinds.nc", pointwise=False)
    labels = jsm.load("kinds.nc").data.labels
    assert labels.dates.equals(dates) and labels.encoder.names == data.column_names
    np.testing.assert_array_equal(labels.encoder.encode(table).X, data.X)


NAMED_OFFSET = datetime.timezone(datetime.timedelta(hours=3), "Station time")
ZONES = ["dateutil/Europe/Berlin", tz.tzutc(), tz.tzoffset("X", -3600), "+05:30", NAMED_OFFSET]


@pytest.mark.parametrize("is_format_2", [False, True])
@pytest.mark.parametrize("zone", ZONES, ids=str)
def test_time_zones_are_restored(zone, is_format_2, tmp_path, monkeypatch):
    if is_format_2:
        monkeypatch.setattr(indexes, "_describe_zone", str)
    fit = load_fit("dynamic-normal")
    dates = pd.date_range("2020-03-01", periods=len(fit.data.y), tz=zone)
    replace_dates(fit, dates).save(tmp_path / "fit.nc", pointwise=False)
    restored = jsm.load(tmp_path / "fit.nc").data.labels.dates
    assert list(restored) == list(dates)
    if not (is_format_2 and zone is NAMED_OFFSET):  # Such a file holds only the offset's name.
        assert restored.tz_localize(None).equals(dates.tz_localize(None))


@pytest.mark.usefixtures("brief_runs")
@pytest.mark.parametrize("dtype", [None, object], ids=["current", "format 2"])
def test_timedelta_index_is_restored_and_forecast(dtype, tmp_path):
    fit = load_fit("dynamic-normal")
    dates = pd.timedelta_range(0, periods=len(fit.data.y) + 2, freq="90s")
    replace_dates(fit, pd.Index(dates[:-2], dtype)).save(tmp_path / "fit.nc", pointwise=False)
    assert list(jsm.load(tmp_path / "fit.nc").forecast(2)["date"]) == list(dates[-2:])


def test_draw_of_size_zero_is_restored(tmp_path):
    fit = load_fit("sweep")
    fit = replace_draws(fit, fit.draws | {"empty": np.zeros((*fit.draws["first"].shape, 3, 0))})
    fit.save(tmp_path / "fit.nc")
    restored = jsm.load(tmp_path / "fit.nc")
    np.testing.assert_equal(restored.draws, fit.draws)
    assert repr(restored) == repr(fit)


def test_next_write_deletes_temporary_file_of_killed_process(tmp_path):
    script = """
import os, signal, sys
from jsm.runtime.writing import write_atomically
with write_atomically(sys.argv[1], overwrite=True) as temporary_path:
    temporary_path.write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""
    for name in ("fit.nc", "other.nc"):
        start("-c", script, tmp_path / name).communicate(timeout=60)
    assert len(list(tmp_path.glob("*.part"))) == 2
    load_fit("sweep").save(tmp_path / "fit.nc")
    assert len(list(tmp_path.glob("*.part"))) == 1


@pytest.mark.usefixtures("brief_runs")
@pytest.mark.parametrize("thin", [1, 2])
def test_pointwise_groups_of_a_series_have_the_draw_labels_of_the_posterior(thin):
    fit = load_fit("dynamic-normal")
    order = np.random.default_rng(0).permutation(fit.paths["signal"].shape[1])
    paths = {name: values[:, order] for name, values in fit.paths.items()}
    draws = {name: values[:, ::thin] for name, values in fit.draws.items()}
    tree = dataclasses.replace(fit, draws=draws, paths=paths).to_datatree(pointwise=True)
    shared = np.intersect1d(tree["log_likelihood"].draw, tree["posterior"].draw)
    assert len(shared) and tree["log_likelihood"].draw.equals(tree["posterior_predictive"].draw)
    # The last row's signal is the last state, so each draw's parameters give its likelihood.
    posterior = tree["posterior"].sel(draw=shared)
    expected = stats.norm.logpdf(
        fit.data.y[-1], posterior["last_state"][..., 0], posterior["sigma"]
    )
    np.testing.assert_allclose(tree["log_likelihood"]["y"].sel(draw=shared)[..., -1], expected)
    assert len(shared) == len(order) or thin > 1


@pytest.mark.usefixtures("brief_runs")
def test_classes_are_integers_in_the_arviz_groups():
    tree = load_fit("logit").to_datatree(pointwise=True)
    assert tree["observed_data"]["y"].dtype == tree["posterior_predictive"]["y"].dtype == np.int64


STACKLOSS = ROOT / "configs/stackloss.csv"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", STACKLOSS, "stack_loss ~ 1", "-o", "fit.nc"], "exists"),
        (["fit", STACKLOSS, "stack_loss ~ 1", "-o", "no/fit.nc"], "folder is missing"),
        (["fit", STACKLOSS, "stack_loss ~ 1", "-o", STACKLOSS, "--force"], "is an input"),
        (["fit", STACKLOSS, "stack_loss ~ 1", "--family", "laplac"], "did you mean 'laplace'"),
        (["fit", STACKLOSS, "stack_loss ~ 1", "--family", "t(1, 2)"], "too many values"),
        (["fit", STACKLOSS, "stack_loss ~ 1", "--prior", "os.system('x')"], "cannot read"),
        (["fit", STACKLOSS, "stack_loss ~ 1", "--set", "sigma2"], "NAME=VALUE"),
        (["fit", STACKLOSS, "stack_loss ~ 1", "--chains", "many"], "--chains"),
        (["fit", STACKLOSS], "Missing argument"),
        (["fitt"], "No such command"),
        (["summary", STACKLOSS], "not a fit"),
        (["predict", "fit.nc", ROOT / "configs/nile.csv"], "lack the column"),
        (["predict", "fit.nc", "--steps", 3], "need a Volatility or Dynamic"),
        (["compare", "fit.nc"], "two or more"),
        (["plot", "fit.nc", "volatility"], "needs a Volatility"),
    ],
)
def test_cli_reports_invalid_input_in_one_line_with_exit_code_2(
    saved_path, command, arguments, message
):
    before = saved_path.read_bytes()
    code, out, err = command(*arguments)
    assert (code, out) == (2, "") and err.count("\n") == 1 and message in err
    assert saved_path.read_bytes() == before


def test_cli_returns_exit_code_3_for_unconverged_saved_fit(saved_path, command):
    shutil.copy(saved_path, "other.nc")
    for arguments in (["summary"], ["predict"], ["compare", "other.nc"], ["plot"]):
        code, out, _ = command(*arguments, "fit.nc", "--json")
        assert code == 3 and json.loads(out)["converged"] is False
    assert command("plot", "fit.nc")[0] == 2 and command("plot", "fit.nc", "--force")[0] == 3
