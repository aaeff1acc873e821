"""Checks that need several devices, and so a process of their own: `on_devices.py NAME ...`."""

import functools
import re
import sys
import tempfile
import warnings

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

import jsm
import references
from jsm.driver import steps
from jsm.engine import collectives
from jsm_kernels import linalg

KEY = jax.random.key


def line(rows=203, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    return jsm.Data(1 + x + random.standard_t(3, rows), x)


def assert_same(one, other):
    for name in one:
        np.testing.assert_allclose(one[name], other[name], rtol=1e-7, atol=1e-9)


def chains():
    assert jsm.use_cores(3) == 3
    model, data = jsm.Regression(), line()
    with tempfile.TemporaryDirectory() as folder:
        spread = jsm.fit(model, data, draws=300, checkpoint=f"{folder}/run")
        moved = jsm.resume(f"{folder}/run", model, data, draws=400, devices=1)
    alone = jsm.fit(model, data, chains=6, draws=400, devices=1)
    assert (spread.run.devices, spread.draws["nu"].shape) == (3, (6, 300))
    assert spread.run.marginal_moves and alone.run.devices == moved.run.devices == 1
    assert_same(spread.draws, {name: x[:, :300] for name, x in alone.draws.items()})
    assert_same(moved.draws, alone.draws)
    assert_same(moved.rows, alone.rows)
    draws = jsm.sample(KEY(0), model, data, chains=6, draws=400)
    assert len(draws["nu"].devices()) == 3
    assert_same(draws, alone.draws)
    with pytest.raises(jsm.InputError, match="4 chains cannot be shared equally by 3 devices"):
        jsm.fit(model, data, chains=4, devices=3)
    with pytest.raises(jsm.InputError, match="must come before"):
        jsm.use_cores(2)


def rescue_and_data_sets():
    jsm.use_cores(2)
    spec, sources = PartitionSpec(collectives.CHAINS), np.array([0, 4, 2, 4, 4, 5])
    copy = jax.shard_map(
        lambda x: collectives.copy_chains(jax.numpy.asarray(sources), x),
        mesh=Mesh(np.array(jax.devices("cpu")), collectives.CHAINS),
        in_specs=spec,
        out_specs=spec,
        check_vma=False,
    )
    np.testing.assert_array_equal(jax.jit(copy)(np.arange(6)), sources)
    datas, model = [line(20 + i, i) for i in range(5)], jsm.Regression(jsm.Normal())
    fits = jsm.fit_many(model, datas)
    assert all(fit.converged and fit.run.devices == 2 for fit in fits)
    for fit, data in zip(fits, datas, strict=True):
        references.assert_means(fit.draws, {"beta": np.polyfit(data.X[:, 0], data.y, 1)[0]}, 1e-3)


def rows():
    jsm.use_cores(4)
    held, chunk = [], steps.run_chunk

    def spy(each, *arguments, **options):
        held.extend(x.addressable_data(0).shape[-1] for x in each[1].get_row_arrays())
        return chunk(each, *arguments, **options)

    steps.run_chunk = spy
    case, data = references.load("pima_logit")
    fit = jsm.fit(references.categorical_model_of(case), data, split="rows", draws=4000)
    references.assert_matches(case, fit.draws)
    assert set(held) == {len(data.y) // 4} and fit.run.devices == 4
    # The rows do not divide equally.
    model, data = jsm.Regression(jsm.StudentT(3)), line(41)
    fit = jsm.fit(model, data, split="rows", draws=500, keep=["precisions"], devices=2)
    weights = fit.draws["precisions"].mean(axis=(0, 1))
    np.testing.assert_allclose(weights, fit.rows["weight"].mean, rtol=0.15)
    assert fit.outliers().index[0] - 1 == np.argmax(np.abs(data.y - 1 - data.X[:, 0]))
    with pytest.raises(jsm.InputError, match="split the chains instead"):
        jsm.fit(jsm.Regression(beta=jsm.priors.Horseshoe()), data, split="rows")


def no_large_batch_for_lapack():
    """jaxlib would share one among its threads, and with a device for each they can deadlock."""
    jsm.use_cores(2)
    random, found = np.random.default_rng(0), set()
    X, y = random.normal(size=(40_000, 30)), random.normal(size=40_000)
    for model, data in [
        (jsm.Regression(), jsm.Data(y, X)),
        (jsm.Regression(beta=jsm.priors.Horseshoe()), jsm.Data(y[:99], X[:99])),
        (jsm.Binary(), jsm.Data(y[:99] > 0, X[:99])),
    ]:
        run = jax.jit(functools.partial(jsm.sample, chains=64, devices=2))
        text = run.lower(KEY(0), model, data).as_text()
        found |= set(re.findall(r"@lapack_d(\w+)_ffi.*: \(.*?-> \(?tensor<([\dx]+)xf64", text))
    assert {name for name, _ in found} >= {"potrf", "trsm", "geqrf"}
    for name, shape in found:
        *batch, n, p = map(int, shape.split("x"))
        assert np.prod(batch) == 1 or np.prod(batch) * n * p * min(n, p) < 2e5, (name, shape)
    matrices = np.eye(40) * np.arange(1.0, 16).reshape(3, 5, 1, 1)
    nested = jax.vmap(jax.vmap(linalg.solve_triangular, (0, None)), (0, None))
    mesh, whole = Mesh(np.array(jax.devices("cpu")), "d"), PartitionSpec()
    solve = jax.shard_map(nested, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
    np.testing.assert_allclose(jax.jit(solve)(matrices, np.eye(40)), np.linalg.inv(matrices))


def inside_shard_map():
    """In float32, where the generator has no 64-bit product."""
    jsm.use_cores(2)
    spec, mesh = PartitionSpec("d"), Mesh(np.array(jax.devices("cpu")), "d")

    def run(keys):
        return jsm.sample(keys[0], jsm.Regression(jsm.Normal()), line(9), draws=5)["sigma"]

    with jax.enable_x64(False):
        keys = jax.random.split(KEY(0))
        spread = jax.shard_map(run, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
        np.testing.assert_allclose(jax.jit(spread)(keys)[4:], jax.jit(run)(keys[1:]), rtol=1e-3)


def two_processes(address, rank, folder):
    """Saves the draws, which the test compares between the processes and with one process's."""
    jsm.use_cores(1)
    jax.distributed.initialize(
        *(address, 2, int(rank)),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    model, data, results = jsm.Regression(jsm.StudentT(3)), line(30), {}
    options = {"devices": jax.devices(), "chains": 32, "warmup": 20, "draws": 10}
    for split in ("chains", "rows"):
        jsm.fit(model, data, split=split, checkpoint=f"{folder}/{split}", **options)
        fit = jsm.resume(f"{folder}/{split}", model, data, **options | {"draws": 70})
        assert fit.run.devices == 2 and fit.rows["weight"].mean.shape == (30,)
        results[split] = fit.draws["beta"]
    np.savez(f"{folder}/{rank}.npz", **results)
    with pytest.raises(jsm.InputError, match="the budget is"):
        jsm.fit(model, data, memory=[1, 1e-6][int(rank)], **options)
    with pytest.raises(jsm.InputError, match="the processes differ"):
        jsm.fit(model, line(30, seed=int(rank)), **options)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", jsm.ConvergenceWarning)
    globals()[sys.argv[1]](*sys.argv[2:])
    print("passed")
