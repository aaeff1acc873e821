import functools
import gc
import sys
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jsm
import references
from bench import calibration
from engine.on_devices import line
from jsm import priors
from jsm.common.batches import map_in_batches
from jsm.driver import host, runner
from jsm.engine import memory
from jsm.engine.chains import begin_phase, run_iterations
from jsm.engine.tuning import build_initial_tuning, get_marginal_sampler
from jsm_kernels import rows
from variants import mostly_exhaustive

pytestmark = pytest.mark.usefixtures("brief_runs")

KEY = jax.random.key(0)


def autoregression(rho, spread=0.0):
    """It starts `spread` deviations out, and its stationary distribution is N(5, 1)."""

    def step(key, state, data):
        return {
            "x": 5 + rho * (state["x"] - 5) + np.sqrt(1 - rho**2) * jax.random.normal(key, (2,))
        }

    return jsm.sweep(lambda key, data: {"x": 5 + spread * jax.random.normal(key, (2,))}, x=step)


SLOW = autoregression(0.9, spread=5)


def test_thousands_of_short_chains_match_the_reference_and_share_no_stream():
    case, data = references.load("stackloss_t4")
    fit = jsm.fit(references.model_of(case), data, chains=4096, draws=8, warmup=30)
    assert fit.converged and fit.run.groups == 16 and fit.summary()["nested_rhat"].max() < 1.01
    references.assert_matches(case, fit.draws)
    assert len(np.unique(fit.draws["beta"][..., 0])) == 4096 * 8


@pytest.mark.parametrize("summaries_only", [False, True])
def test_nested_rhat_passes_short_chains_only_once_they_forget_their_starts(summaries_only):
    fit = functools.partial(jsm.fit, SLOW, None, chains=4096, summaries_only=summaries_only)
    for draws in (1, 20):
        done = fit(draws=draws, warmup=100)
        assert done.converged and not np.any(done.diagnostics.rhat["x"] < 1.1)
    assert fit(draws=1).diagnostics.ess_bulk["x"] == pytest.approx(4096, rel=0.01)
    with pytest.warns(jsm.ConvergenceWarning, match="nested R-hat"):
        fit(draws=20, warmup=10)


def test_chains_that_all_start_alike_are_not_judged_by_groups():
    stuck = jsm.sweep({"x": np.full(2, 50.0)}, **dict(autoregression(0.999).updates))
    with pytest.warns(jsm.ConvergenceWarning, match="has R-hat"):
        assert jsm.fit(stuck, None, chains=256, warmup=10, draws=20).run.groups == 0


def test_run_reports_exhausted_memory_budget():
    with pytest.warns(jsm.ConvergenceWarning, match="used up its memory budget"):
        jsm.fit(SLOW, None, memory=2e-4)


def test_sweep_is_not_padded_and_padding_is_bounded():
    def mean(key, state, data):
        return {"mu": data.y.mean() + jax.random.normal(key) / np.sqrt(len(data.y))}

    datas = [jsm.Data(np.arange(float(n))) for n in (5, 50)]
    fits = jsm.fit_many(jsm.sweep({"mu": 0}, mu=mean), datas)
    assert [fit.draws["mu"].mean() for fit in fits] == pytest.approx([2, 24.5], abs=0.03)
    datas = [line(n) for n in (20, 900, 30_000, 10_000, 200_000)]
    lengths = host._compute_padded_lengths([jsm.Regression()] * 5, datas)
    assert lengths == {0: 900, 1: 900, 2: 30_000, 3: 30_000}


def test_long_chains_that_never_mix_fail_even_if_their_groups_agree():
    x = np.random.default_rng(0).normal(size=(512, 100)) + 9 * (np.arange(512) % 2)[:, None]
    found = jsm.diagnose({"x": x}, groups=4)
    assert found.nested_rhat["x"] < 1.01 and found.estimate_run_length_factor(100) > 1


def test_nested_rhat_follows_its_definition():
    x = np.random.default_rng(0).normal(size=(3, 5, 10)) + np.arange(3)[:, None, None]
    z = stats.norm.ppf((stats.rankdata(x).reshape(x.shape) - 3 / 8) / (x.size + 1 / 4))
    within = z.mean(2).var(1, ddof=1) + z.var(2, ddof=1).mean(1)
    expected = np.sqrt(1 + z.mean((1, 2)).var(ddof=1) / within.mean())
    assert jsm.diagnose({"x": x.reshape(15, 10)}, groups=3).nested_rhat["x"] == pytest.approx(
        expected
    )


def test_running_summaries_equal_those_of_the_draws_in_constant_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(runner, "_MAX_CHUNK_DRAWS", 777)
    whole, lean = (jsm.fit(SLOW, None, draws=30_001, summaries_only=only) for only in (False, True))
    x, table = whole.draws["x"], lean.summary()
    np.testing.assert_allclose(table[["mean", "sd"]].T, [x.mean((0, 1)), x.std((0, 1))], rtol=1e-9)
    np.testing.assert_array_equal(lean.draws["x"], x[:, 63::64])
    np.testing.assert_allclose(table["ess_bulk"], 4 * 30_001 / 19, rtol=0.45)
    np.testing.assert_allclose(
        table[["mcse_sd", "rhat"]], whole.summary()[["mcse_sd", "rhat"]], 0.3
    )
    lean.save(tmp_path / "fit.nc")
    assert lean.converged and jsm.load(tmp_path / "fit.nc").summary().equals(table)
    assert "4 x 30,001" in repr(lean)
    # The draws alone would take 6.4 MB.
    assert jsm.fit(SLOW, None, draws=100_000, summaries_only=True, memory=0.002).converged


def test_running_summaries_see_a_drift_and_name_a_failed_chain():
    with pytest.warns(jsm.ConvergenceWarning, match="R-hat"):
        jsm.fit(autoregression(0.9999, 5), None, draws=2000, summaries_only=True)
    model = jsm.sweep(
        lambda key, data: {"x": jax.random.normal(key)},
        x=lambda key, state, data: {"x": jnp.sqrt(state["x"]) + jax.random.uniform(key)},
    )
    with pytest.warns(jsm.ConvergenceWarning, match="failed numerically"):
        fit = jsm.fit(model, None, chains=8, summaries_only=True)
    assert fit.diagnostics.failed_chains == np.flatnonzero(np.isnan(fit.draws["x"][:, 0])).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"chains": 4096, "draws": 1000, "keep": "precisions", "dtype": "float32"},
            r"82\.\d GB is",
        ),
        ({"chains": 2**22, "draws": 1}, "for the chains' states, .* use fewer chains$"),
        ({"draws": 10**6, "memory": 0.1}, "the budget is 100.0 MB; .* keep summaries only"),
        ({"memory": "2GB"}, "memory, in GB, must be a number"),
        ({"groups": 5}, "groups must be a whole number from 2 to 4"),
        ({"keep": "precisions", "summaries_only": True}, "cannot go with summaries_only"),
    ],
)
def test_run_exceeding_memory_is_rejected_before_sampling(options, message, compilations):
    with pytest.raises(jsm.InputError, match=message):
        jsm.fit(jsm.Regression(), line(2500), **{"memory": 16} | options)
    assert compilations() == 0


def test_cgroup_memory_limit_is_respected(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "job/memory.max").write_text("300000000\n")
    (tmp_path / "own").write_text("0::/job/step\n")
    monkeypatch.setattr(memory, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    assert memory.get_memory_budget() == 2e8


def problem(name, rows, columns):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(rows, columns)), random.normal(size=rows)
    classes = np.digitize(y, [-0.5, 0.5])
    return {
        "t": (jsm.Regression(), jsm.Data(y, X)),
        "horseshoe": (jsm.Regression(beta=priors.Horseshoe()), jsm.Data(y, X)),
        "logit": (jsm.Binary(), jsm.Data(y > 0, X, mask=y < 2, offset=y / 9)),
        "ordinal": (jsm.Ordinal(), jsm.Data(classes, X)),
        "multinomial": (jsm.Multinomial(), jsm.Data(classes, X)),
    }[name]


def abstract_sampler(name, rows, columns):
    model, data = problem(name, rows, columns)
    return jax.eval_shape(lambda model, data: model.bind(data), *model.convert(data, float, np))


@mostly_exhaustive(["t", "horseshoe", "logit"], "t")
def test_no_array_has_chains_times_rows_times_columns(name):
    chains, rows, columns = 512, 40_000, 50

    def run(sampler):
        states = jax.vmap(sampler.init)(jax.random.split(KEY, chains), jnp.arange(chains))
        options = {"capacity": 1, "keep": (), "marginal": get_marginal_sampler(sampler)}
        return run_iterations(
            sampler,
            build_initial_tuning(sampler),
            begin_phase(KEY, sampler, states, 0),
            1,
            1,
            **options,
        )

    used = jax.jit(run).lower(abstract_sampler(name, rows, columns)).compile().memory_analysis()
    assert used.temp_size_in_bytes < 8 * chains * rows * columns / 5


@mostly_exhaustive(["t", "logit", "ordinal", "multinomial"], "t", "ordinal")
def test_blocks_of_rows_change_neither_the_density_nor_its_gradient_nor_a_sweep(name, monkeypatch):
    monkeypatch.setattr("jsm_kernels.conditionals.coefficients._MAX_PRODUCTS", 0)
    model, data = problem(name, 301, 2)
    model, data = model.convert(data, float, np)
    sampler = jax.device_put(model.bind(data))

    def results():
        def run(sampler):
            state = sampler.init(KEY, 0)
            density = jax.value_and_grad(sampler.posterior.compute_marginal_density)
            last = list(sampler.list_updates().values())[-1]
            return density(sampler.flatten_state(state)), last(KEY, state)

        return jax.jit(run)(sampler)

    whole = results()
    monkeypatch.setattr(rows, "_CPU_BLOCK", 32)
    monkeypatch.setattr(rows, "_ACCELERATOR_BLOCK", 32)
    assert rows.compute_block_length(301) == 32
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-9), results(), whole)


@pytest.mark.parametrize("count", [12, 13])
def test_batches_may_hold_empty_arrays_and_leave_a_remainder(count):
    x = jnp.arange(count)
    doubled, empty = map_in_batches(lambda x, e: (2 * x, e), 2**20, x, jnp.zeros((count, 0)))
    assert (doubled == 2 * x).all() and empty.shape == (count, 0)


def test_refits_neither_compile_nor_grow(compilations):
    def refit(seeds):
        for seed in seeds:
            jsm.fit(jsm.Regression(jsm.Normal()), line(5000, seed), draws=500)
        gc.collect()
        # Python's bounded cache of attribute names takes a hundred fits to fill.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        return len(jax.live_arrays()), tracemalloc.get_traced_memory()[0]

    refit(range(2))
    compilations()
    tracemalloc.start()
    (arrays, size), (later_arrays, later_size) = refit(range(2, 4)), refit(range(4, 24))
    tracemalloc.stop()
    assert compilations() == 0 and later_arrays == arrays
    assert later_size - size < 40_000  # one response


def test_one_call_fits_many_priors_each_with_its_own_diagnostics():
    models = [jsm.Regression(jsm.Normal(), priors.Normal(0, sd)) for sd in (1e-3, 10.0)]
    tight, loose = jsm.fit_many(models, line())
    assert abs(tight.draws["beta"].mean()) < 0.01 and loose.draws["beta"].mean() > 0.7
    assert tight.converged and tight.diagnostics.mcse_mean["beta"] < 1e-4


@pytest.mark.usefixtures("long_run")
def test_calibration_passes_the_sampler_and_fails_the_prior():
    result = calibration.calibrate(calibration.CASES["normal"], replicates=150)
    assert result["p"] > calibration.LEVEL > result["control_p"]
