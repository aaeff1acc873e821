import json
import shutil
import signal
import time

import jax
import numpy as np
import pandas as pd
import pytest

import jsm
from engine.on_devices import line
from examples.own_prior import RandomWalk
from examples.textbook import textbook
from jsm.driver import checkpoints, progress
from processes import BRIEF_RUN_FLAGS, ROOT, output_of, start
from variants import mostly_exhaustive

pytestmark = [
    pytest.mark.filterwarnings("ignore::jsm.ConvergenceWarning"),
    pytest.mark.usefixtures("brief_runs"),
]

MODEL, DATA = jsm.Regression(), line()
MODELS = {
    "t": (MODEL, DATA),
    "volatility": (jsm.Volatility(), jsm.Data(np.diff(DATA.y[:40]), intercept=False)),
    "horseshoe": (jsm.Regression(beta=jsm.priors.Horseshoe()), DATA),
    "logit": (jsm.Binary(), jsm.Data(DATA.y > 1, DATA.X)),
    "dynamic": (jsm.Dynamic(), jsm.Data(DATA.y[:40])),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


def assert_same(fit, other):
    np.testing.assert_equal(*((f.draws, f.rows, f.paths, f.run) for f in (fit, other)))
    assert list(fit.draws) == list(other.draws) and repr(fit) == repr(other)


@pytest.fixture
def press_ctrl_c(monkeypatch):
    """After so many iterations, counting those of warm-up."""
    monkeypatch.setattr("jsm.driver.runner._MAX_CHUNK_DRAWS", 40)

    def after(count):
        def advance(self, size):
            nonlocal count
            if count > 0 >= (count := count - size):
                raise KeyboardInterrupt

        monkeypatch.setattr(progress.Progress, "advance", advance)

    return after


@mostly_exhaustive(MODELS, "t", "volatility")
def test_100_draws_and_100_more_equal_200(name, path):
    first = jsm.fit(*MODELS[name], draws=100, paths=20, seed=3, checkpoint=path)
    whole = jsm.fit(*MODELS[name], draws=200, paths=20, seed=3)
    assert_same(jsm.resume(path, *MODELS[name], draws=200), whole)
    assert_same(jsm.resume(path, *MODELS[name]), whole)
    with pytest.raises(jsm.InputError, match="another model"):  # its coordinates can differ
        jsm.resume(path, first.model, first.data)


@pytest.mark.parametrize("summaries_only", [False, True])
def test_ctrl_c_anywhere_keeps_the_draws_and_resumes_exactly(summaries_only, path, press_ctrl_c):
    options = {"ess": 3000, "max_draws": 1500, "summaries_only": summaries_only}
    whole = jsm.fit(MODEL, DATA, **options)
    for moment in (20, 70, 120, 160, 250, 1000):
        path.unlink(missing_ok=True)
        press_ctrl_c(moment)
        if moment < 200:
            with pytest.raises(KeyboardInterrupt):
                jsm.fit(MODEL, DATA, checkpoint=path, **options)
        else:
            with pytest.warns(jsm.ConvergenceWarning, match="interrupted after"):
                part = jsm.fit(MODEL, DATA, checkpoint=path, **options)
            assert part.run.interrupted and 0 < part.run.draws < whole.run.draws
            if not summaries_only:
                np.testing.assert_equal(part.draws["nu"], whole.draws["nu"][:, : part.run.draws])
        assert_same(jsm.fit(MODEL, DATA, checkpoint=path, **options), whole)


def test_ctrl_c_keeps_the_finished_fits_of_many(press_ctrl_c):
    press_ctrl_c(800)
    models = [jsm.Regression(jsm.Normal()), MODEL]
    with pytest.warns(jsm.ConvergenceWarning, match="fit 1 .* before any draw"):
        done, waiting = jsm.fit_many(models, DATA, draws=290, warmup=500)
    assert done.converged and waiting is None


def test_checkpoint_of_another_run_is_rejected_and_not_modified(path):
    jsm.fit(MODEL, DATA, draws=100, checkpoint=path)
    content, nudged = path.read_bytes(), jsm.Data(DATA.y + 1e-9 * (DATA.y > 4), DATA.X)
    for model, data, options, message in [
        (MODEL, nudged, {}, "for other data"),
        (MODEL, jsm.Data(DATA.y, DATA.X, intercept=False), {}, "for other data"),
        (jsm.Regression(jsm.StudentT(4)), DATA, {}, "for another model"),
        (jsm.Regression(sigma2=2), DATA, {}, "for another model"),
        (MODEL, DATA, {"seed": 1}, "made with seed=0, not 1"),
        (MODEL, DATA, {"chains": 8}, "made with chains=4"),
        (MODEL, DATA, {"draws": 50}, "already has 100 draws"),
        (MODEL, DATA, {"drawz": 50}, "did you mean 'draws'"),
    ]:
        with pytest.raises(jsm.InputError, match=message):
            jsm.resume(path, model, data, **options)
    assert path.read_bytes() == content


def test_new_max_draws_keeps_the_target_and_a_failed_write_keeps_the_run(path, monkeypatch):
    jsm.fit(MODEL, DATA, ess=5000, max_draws=100, checkpoint=path)
    content = path.read_bytes()

    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", full)
    with pytest.warns(RuntimeWarning, match="No space left .* goes on"):
        fit = jsm.resume(path, MODEL, DATA, max_draws=200)
    assert (fit.run.ess, fit.run.draws) == (5000, 200) and path.read_bytes() == content


def test_resume_rejects_checkpoint_of_different_sweep(path):
    def model(mean):
        def walk(key, state, _):
            z, old = jax.random.normal(key, (3,)), state["x"]
            gain = (old - mean) ** 2 - (old + z[0] - mean) ** 2
            return {"x": old + z[0] * (z[1] ** 2 + z[2] ** 2 > -gain)}

        return jsm.sweep({"x": 0}, x=walk)

    jsm.fit(model(1), None, draws=10, checkpoint=path)
    assert jsm.resume(path, model(1), None, draws=20).draws["x"].shape == (4, 20)
    for other, data in ((model(1.1), None), (textbook(4.0), DATA)):
        with pytest.raises(jsm.InputError, match="is a checkpoint for"):
            jsm.resume(path, other, data)


def test_other_files_are_never_replaced_and_damage_is_rejected(path, monkeypatch):
    with pytest.raises(jsm.InputError, match="no checkpoint at"):
        jsm.resume(path, MODEL, DATA)
    with pytest.raises(jsm.InputError, match="folder is missing"):
        jsm.fit(MODEL, DATA, checkpoint=path / "run")
    for write in (lambda: path.write_text("y,x"), lambda: np.savez(path, y=DATA.y)):
        write()
        with pytest.raises(jsm.InputError, match="not a jsm checkpoint"):
            jsm.fit(MODEL, DATA, checkpoint=path)
    path.unlink()
    whole, refusals = jsm.fit(MODEL, DATA, draws=100, checkpoint=path), 0
    content = path.read_bytes()
    for place in np.random.default_rng(0).integers(len(content), size=30):
        path.write_bytes(content[:place] + bytes([content[place] ^ 16]) + content[place + 1 :])
        try:
            assert_same(jsm.resume(path, MODEL, DATA), whole)
        except jsm.InputError:
            refusals += 1
    assert refusals > 20
    path.write_bytes(content)
    monkeypatch.setattr(checkpoints, "VERSION", 0)
    with pytest.raises(jsm.InputError, match="upgrade jsm"):
        jsm.resume(path, MODEL, DATA)


def test_checkpoint_of_each_format_still_resumes(path):
    kept = json.loads((ROOT / "tests/formats/expected.json").read_text())
    for version in range(1, checkpoints.VERSION + 1):
        shutil.copy(ROOT / f"tests/formats/checkpoint-{version}.npz", path)
        data = jsm.Data(np.arange(203) % 7 + np.arange(203) / 64, np.arange(203.0))
        fit = jsm.resume(path, MODEL, data, draws=1000)
        expected = kept[f"checkpoint-{version}"]
        assert fit.draws["beta"][:, :20].sum() == pytest.approx(expected, rel=1e-12)
        # A state that had changed its meaning would jump.
        assert fit.converged and np.abs(fit.draws["beta"] - 1 / 64).max() < 0.015


def test_command_killed_at_random_moments_resumes_to_the_same_draws(tmp_path):
    def jsm_command(*arguments):
        cache, cores = str(tmp_path / "cache"), ["--cores", 2]
        options = {
            "cwd": tmp_path,
            "JSM_CACHE_DIR": cache,
            "XLA_FLAGS": BRIEF_RUN_FLAGS,
            "JAX_PLATFORMS": "cpu",
        }
        return start("-m", "jsm", *arguments, *cores, **options)

    moments = np.random.default_rng(0)

    def made():
        return (checkpoints.Checkpoint(tmp_path / "run.npz").position or {}).get("made", 0)

    def stopped(process, stop):
        before, deadline = made(), time.monotonic() + 300
        while made() == before and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
        time.sleep(moments.uniform(0, 0.3))
        process.send_signal(stop)
        return process.communicate()[0], process.returncode

    (tmp_path / "config.toml").write_text(
        f"data = '{ROOT / 'configs/engel.csv'}'\nformula = 'foodexp ~ income'\n"
        "[model]\nerrors = 'student_t(4)'\n[sampler]\nmoves = 'conditional'\nthin = 5\n"
        "draws = 10_000_000\nmemory = 8"
    )
    first = jsm_command("run", "config.toml", "--checkpoint", "run.npz")
    assert stopped(first, signal.SIGKILL)[1] == -signal.SIGKILL
    output, code = stopped(jsm_command("resume", "run.npz", "-o", "resumed.nc"), signal.SIGTERM)
    assert code == 130 and f"interrupted after {made():,} draws" in output
    draws = made() + 100
    output_of(jsm_command("resume", "run.npz", "--draws", draws, "-o", "resumed.nc"))
    config = (tmp_path / "config.toml").read_text().replace("10_000_000", str(draws))
    (tmp_path / "config.toml").write_text(config)
    output_of(jsm_command("run", "config.toml", "-o", "whole.nc"))
    resumed, whole = (jsm.load(tmp_path / f"{name}.nc") for name in ("resumed", "whole"))
    assert_same(resumed, whole)
    assert whole.run.devices == 2


def test_resume_rejects_renamed_columns_that_change_the_model(path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["a", "b"])
    model, y = jsm.Regression(jsm.Normal(), jsm.priors.Ridge(tau=0.1, exclude="a")), DATA.y[:20]
    jsm.fit(model, jsm.Data(y, table), draws=10, checkpoint=path)
    with pytest.raises(jsm.InputError, match="other column names"):
        jsm.resume(path, model, jsm.Data(y, table.set_axis(["b", "a"], axis=1)))


def test_edit_to_own_prior_restarts_the_run_and_keeps_each_old_file(path, monkeypatch):
    model = jsm.Regression(jsm.Normal(), RandomWalk(1e-4, 1.0))
    assert jsm.fit(model, DATA, draws=10, checkpoint=path).draws["beta"].std() < 1e-3
    for factor, suffix in ((1, "format3"), (2, "format3-2")):
        content, root = path.read_bytes(), factor * np.eye(1)
        monkeypatch.setattr(RandomWalk, "mean_and_root", lambda *_, root=root: (0 * root[0], root))
        fit = jsm.resume(path, model, DATA)
        assert "restarted" in fit.notes[-1] and fit.draws["beta"].std() > 1e-3
        assert path.with_suffix(f".npz.{suffix}").read_bytes() == content
