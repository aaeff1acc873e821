import re

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

import jsm
import references
from examples.textbook import gamma_prior, textbook
from jsm import priors
from jsm.common import batches
from jsm.engine.chains import run_independence_batch
from jsm.engine.tuning import build_initial_tuning
from variants import DTYPES, alternating

pytestmark = pytest.mark.usefixtures("brief_runs")

KEY = jax.random.key(0)


def line(slope, n=150, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=n)
    return jsm.Data(slope * x + random.standard_t(4, n), x)


@alternating(dtype=DTYPES[::-1])
def test_inside_jit_and_vmap_over_data_sets_and_priors(dtype):
    sets = [line(slope, seed=i) for i, slope in enumerate([-3, 1, 5, 0, 0])]
    y, X = np.stack([data.y for data in sets]), np.stack([data.X for data in sets])
    y[3, 10] = np.nan
    prior_sd, mask = np.array([10, 10, 1e-3, 10, -1]), np.ones((5, 150), bool)
    y[1, 100:], mask[1, 100:] = np.nan, False

    def posterior(key, y, X, mask, sd):
        model = jsm.Regression(beta=priors.Normal(0, sd))
        return jsm.sample(key, model, jsm.Data(y, X, mask=mask), draws=300)

    draws = jax.jit(jax.vmap(posterior))(jax.random.split(KEY, 5), y, X, mask, prior_sd)
    assert draws["beta"].shape == (5, 4, 300, 1) and draws["beta"].dtype == dtype
    np.testing.assert_allclose(draws["beta"][:3].mean(axis=(1, 2, 3)), [-3, 1, 0], atol=0.3)
    assert all(np.isfinite(x[:3]).all() and np.isnan(x[3:]).all() for x in draws.values())
    assert (
        np.mean(np.diff(draws["nu"][0]) == 0) > 0.1
    )  # rejections: failures left the marginal moves on


def test_compiles_once_for_each_shape_and_repeats_itself(compilations):
    first = jsm.sample(KEY, jsm.Regression(jsm.StudentT(4)), line(1), draws=50)
    assert compilations() > 0
    labelled = jsm.formula("height ~ age", {"height": line(2).y, "age": line(2).X[:, 0]})
    jsm.sample(jax.random.key(1), jsm.Regression(jsm.StudentT(7.5)), labelled, draws=50)
    again = jsm.sample(KEY, jsm.Regression(jsm.StudentT(4.0)), line(1), draws=50)
    assert compilations() == 0
    np.testing.assert_array_equal(first["beta"], again["beta"])
    assert len(np.unique(first["sigma"][:, 0])) == 4


def test_float32_data_stay_float32_in_x64_mode_and_float64_needs_that_mode():
    single = jax.tree.map(np.float32, line(1))
    shapes = jax.eval_shape(lambda: jsm.sample(KEY, jsm.Regression(), single, keep=["precisions"]))
    assert {x.dtype for x in shapes.values()} == {np.dtype("float32")}
    with jax.enable_x64(False), pytest.raises(jsm.InputError, match="x64"):
        jsm.sample(KEY, jsm.Regression(), line(1), dtype="float64")


@pytest.mark.parametrize("with_tuning", [False, True])
def test_gibbs_runs_under_blackjax(with_tuning):
    case, data = references.load("stackloss_t_nu")
    model = references.model_of(case)
    if with_tuning:
        state, tuning = jsm.warmup(KEY, model, data, moves="marginal")
        assert tuning.marginal_moves > 0
        algorithm, start = jsm.gibbs(model, data, tuning), {"initial_state": state}
        references.assert_matches(case, jsm.sample(KEY, model, data, tuning=tuning, draws=40_000))
        with pytest.raises(jsm.InputError, match=r"tuning must come from jsm.warmup"):
            jsm.gibbs(model, line(1), tuning)
    else:
        algorithm = jsm.gibbs(model, data)
        start = {"initial_position": {"intercept": 0, "beta": [0, 0, 0], "sigma": 5, "nu": 4}}
        assert set(algorithm.init(None, KEY).position) == set(start["initial_position"])
        with pytest.raises(jsm.InputError, match="strictly inside"):
            algorithm.init(start["initial_position"] | {"nu": 1.0}, KEY)
    assert isinstance(algorithm, blackjax.base.SamplingAlgorithm)
    _, (states, info) = blackjax.util.run_inference_algorithm(KEY, algorithm, 40_000, **start)
    assert (info.accepted.sum() > 0) == with_tuning
    references.assert_matches(case, {name: x[None, 500:] for name, x in states.position.items()})


def test_inside_shard_map():
    spread = jax.shard_map(
        lambda keys: jsm.sample(keys[0], jsm.Regression(), line(1), draws=10),
        mesh=Mesh(np.array(jax.devices()[:1]), ("chains",)),
        in_specs=PartitionSpec("chains"),
        out_specs=PartitionSpec("chains"),
        check_vma=False,
    )
    assert jax.eval_shape(spread, KEY[None])["nu"].shape == (4, 10)


@pytest.mark.parametrize("count", [6, 12, 23])
def test_batches_of_chains_equal_one_vmap(count):
    x = jnp.arange(float(count))
    np.testing.assert_array_equal(
        batches.map_in_batches(lambda a, b: a + b["b"], 2**16, x, {"b": x}), 2 * x
    )


SAMPLERS = {
    "t": jsm.Regression(),
    "grid": jsm.Regression(jsm.StudentT(priors.Grid([1, 4, 9]))),
    "cauchy": jsm.Regression(jsm.Cauchy(), priors.Flat(), priors.Flat(), priors.Jeffreys()),
    "laplace": jsm.Regression(jsm.Laplace()),
    "normal": jsm.Regression(jsm.Normal()),
    "logistic": jsm.Regression(jsm.Logistic()),
    "slash": jsm.Regression(jsm.Slash()),
    "stable": jsm.Regression(jsm.Stable()),
    "contaminated": jsm.Regression(jsm.Contaminated()),
    "hyperbolic": jsm.Regression(jsm.GeneralizedHyperbolic()),
    "horseshoe": jsm.Regression(beta=priors.Horseshoe()),
    "textbook": textbook(gamma_prior),
    "robit": jsm.Binary(jsm.StudentT(4)),
    "dynamic": jsm.Dynamic(trend=True),
    "volatility": jsm.Volatility(jsm.StudentT(), leverage=True),
}


@alternating(name=SAMPLERS)
def test_lowers_for_cuda_with_full_precision_and_no_callbacks(name, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # the layout that a GPU would get

    def both(key, data):
        draws = jsm.sample(key, SAMPLERS[name], data, draws=7)
        if name not in ("laplace", "textbook"):  # the others' steps are the sweeps lowered above
            return draws
        algorithm = jsm.gibbs(SAMPLERS[name], data)
        return draws, algorithm.step(key, algorithm.init(None, key))

    data = line(1, n=9 if name in ("dynamic", "volatility") else 173)
    data = jsm.Data(data.y > 0, data.X) if name == "robit" else data
    with jax.enable_x64(False):
        text = jax.export.export(jax.jit(both), platforms=["cuda"])(KEY, data).mlir_module()
    text = re.sub(r"#loc.*", "", text)  # source locations, which name this test
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products and all("precision = [HIGHEST, HIGHEST]" in each for each in products)
    assert "callback" not in text and "lapack" not in text and "f64" not in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chains": 0}, "chains must be a whole number"),
        ({"draws": 2.5}, "draws must be a whole number"),
        ({"moves": "conditionl"}, "did you mean 'conditional'"),
        ({"keep": ["weights"]}, "choose from precisions"),
        ({"dtype": "float16"}, "float32 or float64"),
        (
            {"chains": 4096, "draws": 100_000, "keep": ["precisions"]},
            r"would take [\d,.]+ GB, of which [\d,.]+ GB is for the draws",
        ),
    ],
)
def test_bad_settings_are_rejected_before_sampling(options, message):
    with pytest.raises(jsm.InputError, match=message):
        jsm.sample(KEY, jsm.Regression(), line(1, n=2500), **options)
    with pytest.raises(jsm.InputError, match=message):
        jsm.fit(jsm.Regression(), line(1, n=2500), **options)


def test_custom_sweep_accepts_any_pytree_data():
    model = jsm.sweep(
        {"x": 0, "steps": np.int32(0)},
        x=lambda key, state, data: {"x": data["mean"] + jax.random.normal(key)},
        steps=lambda key, state, data: {"steps": state["steps"] + 1},
    )
    draws = jsm.sample(KEY, model, {"mean": 3.0}, warmup=10, draws=2000, thin=3)
    references.assert_means(draws, {"x": 3.0})
    np.testing.assert_array_equal(draws["steps"][0, :3], [13, 16, 19])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sigma_2": 1.0}, "did you mean 'sigma2'"),
        ({"sigma2": np.ones(2)}, r"shape \(2,\)"),
        (1.0, "must return a dict"),
    ],
)
def test_wrong_update_is_named(changes, message):
    with pytest.raises(jsm.InputError, match=f"update 'scale'.*{message}"):
        jsm.sample(KEY, jsm.sweep({"sigma2": 1.0}, scale=lambda *_: changes), None)


def test_layout_for_a_gpu_gives_the_same_sweeps_and_moves(monkeypatch):
    model, data = jsm.Regression().convert(line(1), float, np)
    sampler = jax.device_put(model.bind(data))

    def run():
        def block(sampler):
            state = sampler.sweep(KEY, sampler.init(KEY, 0))
            return state, run_independence_batch(KEY, sampler, build_initial_tuning(sampler), state)

        jax.clear_caches()
        return jax.jit(block)(sampler)

    results = []
    for backend in ("gpu", "cpu"):
        monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
        results.append(run())
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-9), *results)
