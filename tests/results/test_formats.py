"""The checkpoints and saved fits that commit 5bad85e wrote for every kind of model."""

import json
import shutil

import numpy as np
import pytest

import jsm
from formats import cases
from variants import mostly_exhaustive

pytestmark = pytest.mark.usefixtures("brief_runs")

REFERENCES = json.loads((cases.DIRECTORY / "references.json").read_text())
DEFAULT_CASES = ("regression-t", "lasso", "logit", "volatility-rounded", "dynamic-normal", "sweep")
NEW_DRAW_COUNT = 3000  # per chain
FIRST_DRAW_COUNT = 3  # per chain, checked for a discontinuity


def read_arrays(path):
    with np.load(path) as file:
        return dict(file)


def get_stored_draws(arrays):
    """The draws in the arrays of a checkpoint, shaped (chain, draw, ...)."""
    return {n.removeprefix("room/"): x[0] for n, x in arrays.items() if n.startswith("room/")}


def resume_checkpoint(name, path):
    """Resume `path`, assert that its draws are kept exactly, and return only the new draws."""
    stored = get_stored_draws(read_arrays(path))
    stored_count = next(iter(stored.values())).shape[1]
    fit = jsm.resume(path, *cases.CASES[name], draws=stored_count + NEW_DRAW_COUNT, ess=100)
    np.testing.assert_equal({n: x[:, :stored_count] for n, x in fit.draws.items()}, stored)
    assert fit.parameter_names == REFERENCES[name]["names"]
    return cases.transform_draws(fit)[:, stored_count:]


def assert_no_discontinuity(draws, reference):
    """The limits are 1.5 times as far from the median as the reference's 0.001 and 0.999
    quantiles: 4.6 standard deviations for a normal posterior, and more in a heavy tail."""
    first = draws[:, :FIRST_DRAW_COUNT]
    for statistic, values in (("draw", first), ("chain_mean", first.mean(axis=0))):
        lower, median, upper = np.array(reference[f"{statistic}_quantiles"])
        distances = (values - median) / (np.where(values > median, upper, lower) - median)
        assert distances.max() < 1.5, f"discontinuity in a {statistic} of {reference['names']}"


def assert_matches_reference(draws, reference):
    """Means and standard deviations are within 4 combined Monte Carlo standard errors."""
    diagnostics = jsm.diagnose({"all": draws})
    # Poor mixing would inflate the standard errors, and so the tolerance.
    expected_ess = np.array(reference["ess_bulk"]) * NEW_DRAW_COUNT / cases.REFERENCE_DRAW_COUNT
    np.testing.assert_array_less(expected_ess / 3, diagnostics.flat("ess_bulk"))
    estimates = {"mean": draws.mean(axis=(0, 1)), "sd": draws.std(axis=(0, 1), ddof=1)}
    for statistic, values in estimates.items():
        errors = np.hypot(diagnostics.flat(f"mcse_{statistic}"), reference[f"mcse_{statistic}"])
        z_scores = np.abs(values - reference[statistic]) / errors
        np.testing.assert_array_less(z_scores, 4, f"{statistic} of {reference['names']}")


@pytest.mark.parametrize("name", cases.CASES)
def test_saved_fit_loads_with_its_draws_summary_and_predictions(name):
    fit, reference = jsm.load(cases.get_fit_path(name)), REFERENCES[name]
    stored = get_stored_draws(read_arrays(cases.get_checkpoint_path(name)))  # of the same run
    expected = {n: x[:, : cases.SAVED_DRAW_COUNT] for n, x in stored.items()}
    np.testing.assert_equal(fit.draws, expected)
    assert fit.parameter_names == reference["names"]
    assert fit.model.describe() == reference["model"]
    np.testing.assert_allclose(fit.summary()["mean"], cases.flatten_draws(fit).mean(axis=(0, 1)))
    if (data := cases.CASES[name][1]) is not None:
        np.testing.assert_array_equal(fit.data.y, data.y)
        np.testing.assert_allclose(cases.compute_prediction(fit), reference["prediction"], 1e-6)
    if fit.paths:
        forecast = fit.forecast(2)
        assert len(forecast) == 2 and np.isfinite(forecast.to_numpy(float)).all()


@mostly_exhaustive(cases.CASES, *DEFAULT_CASES)
def test_checkpoint_resumes_to_the_reference_posterior(name, tmp_path):
    draws = resume_checkpoint(name, shutil.copy(cases.get_checkpoint_path(name), tmp_path))
    assert_no_discontinuity(draws, REFERENCES[name])
    assert_matches_reference(draws, REFERENCES[name])


@mostly_exhaustive(cases.WARMUP_CASES, "regression-t")
def test_warmup_checkpoint_resumes_to_the_reference_posterior(name, tmp_path):
    path = shutil.copy(cases.get_checkpoint_path(name, warmup=True), tmp_path)
    draws = resume_checkpoint(name, path)
    assert draws.shape[1] == NEW_DRAW_COUNT
    assert_no_discontinuity(draws, REFERENCES[name])
    assert_matches_reference(draws, REFERENCES[name])


@pytest.mark.filterwarnings("ignore::jsm.ConvergenceWarning")
def test_shifted_state_is_detected_as_a_discontinuity(tmp_path):
    name, path = "regression-t", tmp_path / "shifted.npz"
    arrays = read_arrays(cases.get_checkpoint_path(name))
    coefficients = arrays["chains/states/coefficients"]
    coefficients += 30 * coefficients.std(axis=1, ddof=1)
    np.savez(path, **arrays)
    draws = resume_checkpoint(name, path)
    with pytest.raises(AssertionError, match="discontinuity"):
        assert_no_discontinuity(draws, REFERENCES[name])


@mostly_exhaustive(cases.RESTARTED_CASES, "two-clusters", "quantile")
def test_checkpoint_of_another_posterior_restarts_and_is_kept(name, tmp_path):
    original, path = cases.get_checkpoint_path(name), tmp_path / "run.npz"
    shutil.copy(original, path)
    fit = jsm.resume(path, *cases.RESTARTED_CASES[name], draws=3000)
    assert fit.converged and "restarted" in fit.notes[-1]
    assert (tmp_path / "run.npz.format1").read_bytes() == original.read_bytes()
    longer = jsm.resume(path, *cases.RESTARTED_CASES[name], draws=3200)
    assert longer.notes == fit.notes[:-1]
    np.testing.assert_equal(longer.draws, jsm.fit(*cases.RESTARTED_CASES[name], draws=3200).draws)


def change_set_up(monkeypatch):
    """As a later release might: other whitening, default priors and units for every model."""
    monkeypatch.setattr("jsm.models.regression.least_squares.MAD_TO_SD", 40.0)
    monkeypatch.setattr("jsm.models.regression.least_squares._FAMILY_STEPS", 0)
    monkeypatch.setattr("jsm.models.categorical.defaults._SLOPE_SD", 0.05)
    monkeypatch.setattr("jsm.models.volatility.returns._WINDOW", 1)
    monkeypatch.setattr("jsm.models.dynamic.defaults._WIDE_SD", 0.1)


@mostly_exhaustive(cases.PRECONDITIONER_CASES, "regression-t", "logit")
def test_checkpoint_keeps_its_posterior_after_the_set_up_changes(name, tmp_path, monkeypatch):
    path = shutil.copy(cases.get_checkpoint_path(name, version=3), tmp_path)
    change_set_up(monkeypatch)
    draws = resume_checkpoint(name, path)
    assert_no_discontinuity(draws, REFERENCES[name])
    assert_matches_reference(draws, REFERENCES[name])


@pytest.mark.filterwarnings("ignore::jsm.ConvergenceWarning")
def test_changed_set_up_is_a_discontinuity_without_the_preconditioner(tmp_path, monkeypatch):
    name = "regression-t"
    path = shutil.copy(cases.get_checkpoint_path(name), tmp_path)
    change_set_up(monkeypatch)
    with pytest.raises(AssertionError, match="discontinuity"):
        assert_no_discontinuity(resume_checkpoint(name, path), REFERENCES[name])


def test_checkpoint_with_an_incompatible_preconditioner_restarts_and_is_kept(tmp_path):
    name, path = "regression-t", tmp_path / "run.npz"
    arrays = read_arrays(cases.get_checkpoint_path(name, version=3))
    np.savez(path, **arrays, **{"preconditioner/unknown": np.zeros(1)})
    content = path.read_bytes()
    fit = jsm.resume(path, *cases.CASES[name], draws=3000)
    assert "restarted" in fit.notes[-1] and (tmp_path / "run.npz.format3").read_bytes() == content
