"""Diagnostics of chains that share starts, and of leave-one-out estimates."""

import numpy as np
import pytest
from scipy.special import expit

import jsm
from jsm.results.running import diagnose_batches
from results.saved_fits import load_fit, replace_draws


def diagnose_draws(draws):
    return jsm.diagnose({"x": draws}, groups=16)


def diagnose_running_summaries(draws):
    counts = np.ones(draws.shape[1], int)
    return diagnose_batches({"x": (draws, 0 * draws)}, counts, (), 16)


both_diagnoses = pytest.mark.parametrize("diagnose", [diagnose_draws, diagnose_running_summaries])


@both_diagnoses
@pytest.mark.parametrize(("chains", "draws", "offset"), [(4096, 10, 0.1), (1024, 1, 0.4)])
def test_mcse_includes_the_offsets_of_groups(diagnose, chains, draws, offset):
    random = np.random.default_rng(0)
    offsets = random.normal(size=16)
    offsets *= offset / offsets.std(ddof=1)
    noise = random.normal(size=(16, chains * draws // 16))
    x = (noise - noise.mean(axis=1, keepdims=True) + offsets[:, None]).reshape(chains, draws)
    found = diagnose(x)
    assert found.mcse_mean["x"] == pytest.approx(offset / 4, rel=0.01)
    assert found.ess_bulk["x"] == pytest.approx(x.var() * 16 / offset**2, rel=0.05)


@both_diagnoses
@pytest.mark.parametrize(("chains", "draws"), [(1024, 1), (512, 2)])
def test_independent_short_chains_pass(diagnose, chains, draws):
    random = np.random.default_rng(0)
    found = [diagnose(random.normal(size=(chains, draws, 5))) for _ in range(20)]
    assert sum(each.estimate_run_length_factor(400) <= 1 for each in found) >= 19
    errors = [each.mcse_mean["x"] for each in found]
    assert np.median(errors) == pytest.approx(1 / 32, rel=0.05)


@both_diagnoses
def test_short_chains_correlated_with_their_initial_values_fail_nested_rhat(diagnose):
    random = np.random.default_rng(0)
    x = random.normal(size=(1024, 1)) + 0.4 * random.normal(size=16).repeat(64)[:, None]
    ((kind, _, value, limit),) = diagnose(x).find_rhat_violations()
    assert kind == "nested R-hat" and np.sqrt(1 + 1 / 64) < limit < 1.025 < value


@pytest.mark.usefixtures("brief_runs")
def test_loo_flags_an_influential_row_but_not_rows_predicted_almost_surely():
    x, y = np.linspace(-1, 1, 64), np.linspace(-1, 1, 64) > 0
    y[16] = True
    slopes = np.random.default_rng(0).gamma(12, 2.5, (4, 500, 1))
    data = jsm.Data(y, x, intercept=False, classes=[False, True])
    fit = replace_draws(load_fit("logit"), {"beta": slopes}, data=data)
    is_sure = expit(slopes.reshape(-1, 1) * x * (2 * y - 1)).mean(axis=0) > 0.999
    assert is_sure.sum() > 30 and fit.loo().unreliable == [17]


def test_batched_draws_are_diagnosed_for_each_data_set():
    draws = np.random.default_rng(0).normal(size=(2, 4, 500))
    draws[1, 0] += 3
    mixed, apart = jsm.diagnose({"x": draws}, batched=True)
    assert mixed.rhat["x"] < 1.01 < 1.2 < apart.rhat["x"]
    with pytest.raises(jsm.InputError, match="data set, chain, draw"):
        jsm.diagnose({"x": draws, "y": draws[:1]}, batched=True)
