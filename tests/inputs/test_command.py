import dataclasses
import io
import os
import shutil
import sys

import pandas as pd
import pytest

import jsm
from jsm import cli
from jsm.inputs.configs import load_config
from processes import python, start
from references import ROOT

CONFIG_HEADER = (
    'data = "stackloss.csv"\nformula = "stack_loss ~ air_flow + water_temp + acid_conc"\n'
)


@pytest.fixture
def config(tmp_path):
    shutil.copy(ROOT / "configs/stackloss.csv", tmp_path)
    return tmp_path / "config.toml"


@pytest.fixture
def run(config, command):
    def run(text):
        config.write_text(text)
        return command("run", "--no-cache", config)

    return run


def test_load_config_builds_specified_model(config):
    config.write_text(
        CONFIG_HEADER
        + '[model]\nerrors = {family = "student_t", nu = {prior = "grid", values = [2, 4]}}\n'
        'beta = {prior = "normal", sd = [1, 2, 3]}\nintercept = "flat"\n'
        "sigma2 = 4\n[sampler]\nchains = 2\n"
    )
    model, data, settings, *_ = load_config(config)
    assert model.describe() == {
        "errors": "StudentT(nu=Grid(values=[2, 4]))",
        "beta": "Normal(mean=0, sd=[1, 2, 3])",
        "intercept": "Flat()",
        "sigma2": "4",
    }
    assert data.X.shape == (21, 3) and settings == {"chains": 2}
    config.write_text(CONFIG_HEADER + '[model]\nerrors = "laplace"')
    assert isinstance(load_config(config).model.errors, jsm.Laplace)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CONFIG_HEADER + "[sampler]\nchain = 4", "'sampler.chain'; did you mean 'sampler.chains'"),
        (CONFIG_HEADER + '[sampler]\nchains = "4"', "sampler.chains"),
        (CONFIG_HEADER + "[sampler]\nchains = 0", "chains must be a whole number from 1"),
        (CONFIG_HEADER + "[sampler]\ndraws = 2000000000", "would take"),
        (CONFIG_HEADER + '[model]\ntype = "regresion"', "did you mean 'regression'"),
        (CONFIG_HEADER + '[model]\nerrors = "student"', "did you mean 'student_t'"),
        (CONFIG_HEADER + '[model]\nerrors = {family = "student_t", df = 4}', "model.errors.df"),
        (
            CONFIG_HEADER + '[model]\nerrors = {family = "student_t", nu = -1}',
            "model.errors: nu of StudentT must be above 0",
        ),
        (
            CONFIG_HEADER + '[model]\nerrors = {family = "student_t", nu = "flat"}',
            "posterior does not exist",
        ),
        (CONFIG_HEADER + "[model]\nerrors = {nu = 4}", "needs the key 'family'"),
        (
            CONFIG_HEADER + '[model]\nsigma2 = {prior = "inverse_gamma", shape = 1}',
            "needs the key 'scale'",
        ),
        (CONFIG_HEADER + "[model]\nbeta = 3", "prior on beta must be"),
        (CONFIG_HEADER.replace("stackloss.csv", "absent.csv"), "absent.csv"),
        (CONFIG_HEADER.replace("air_flow", "__import__('os').getpid()"), "not allowed"),
        (CONFIG_HEADER.replace("air_flow", "`\\u001b[2J`"), "\\x1b[2J"),
        ('data = "stackloss.csv"', "formula"),
        ("data = ", "not a TOML file"),
    ],
)
def test_cli_reports_invalid_config_in_one_line(run, text, message):
    code, out, err = run(text)
    assert code == cli.BAD_INPUT and not out
    assert err.startswith("error: ") and err.count("\n") == 1 and message in err


def test_cli_returns_exit_code_3_when_not_converged(run):
    code, out, _ = run(CONFIG_HEADER + "[sampler]\nmax_draws = 40")
    assert code == cli.NOT_CONVERGED and out.startswith("NOT CONVERGED")


def test_cli_runs_em_from_config(run):
    code, out, _ = run(CONFIG_HEADER + '[model]\nerrors = {family = "student_t", nu = 4}\n[em]')
    assert code == 0 and "-51.423337" in out and "air_flow    0.857091" in out


def test_summary_escapes_characters_that_stdout_cannot_encode(tmp_path, monkeypatch):
    fit = jsm.load(ROOT / "tests/formats/2-regression-normal.nc")
    data = jsm.Data(fit.data.y, pd.DataFrame(fit.data.X, columns=["收入", "é"]))
    dataclasses.replace(fit, data=data).save(tmp_path / "fit.nc", pointwise=False)
    monkeypatch.setattr(sys, "argv", ["jsm", "summary", str(tmp_path / "fit.nc")])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit, match=str(cli.NOT_CONVERGED)):
        cli.run_command()
    assert b"\\u6536\\u5165" in output.getvalue() and b"\xe9" in output.getvalue()


@pytest.mark.parametrize("module", ["typer", "jax"])
def test_interrupt_during_an_import_exits_without_a_traceback(module):
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
from jsm.__main__ import main
main()
"""
    process = start("-c", script, "run", ROOT / "configs/stackloss.toml")
    assert process.communicate(timeout=60) == ("", "") and process.returncode == 130


FIT_COMMAND = ("fit", ROOT / "configs/stackloss.csv", "stack_loss ~ .", "--family", "normal")


@pytest.mark.exhaustive
def test_partial_write_failure_prints_summary_and_leaves_no_file(tmp_path):
    script = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (100 * 1024, 100 * 1024))
from jsm.__main__ import main
main()
"""
    cache = str(tmp_path / "cache")
    process = start("-c", script, *FIT_COMMAND, "-o", "fit.nc", cwd=tmp_path, JSM_CACHE_DIR=cache)
    output, errors = process.communicate(timeout=300)
    assert process.returncode == cli.BAD_INPUT and "air_flow" in output
    assert errors == "error: cannot write 'fit.nc': File too large\n"
    assert os.listdir(tmp_path) == ["cache"] and not list(tmp_path.rglob("*.part"))


@pytest.mark.exhaustive
def test_disk_cache_works_with_jax_compilation_cache_enabled(tmp_path):
    environment = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    outputs = {
        python("-m", "jsm", *FIT_COMMAND, flag, JSM_CACHE_DIR=str(tmp_path / "jsm"), **environment)
        for flag in ("--no-cache", "--cache", "--cache")
    }
    assert len(outputs) == 1 and os.listdir(tmp_path / "jax") and os.listdir(tmp_path / "jsm")


@pytest.mark.exhaustive
def test_cache_is_hit_with_split_rows(tmp_path):
    command = ["fit", ROOT / "configs/vaso.csv", "y ~ .", "--model", "binary", "--split", "rows"]
    entries = []
    for _ in range(2):
        python("-m", "jsm", *command, "--cores", 2, JSM_CACHE_DIR=str(tmp_path))
        entries.append({(path.name, path.stat().st_ino) for path in tmp_path.iterdir()})
    assert len(entries[0]) >= 5 and entries[1] == entries[0]
