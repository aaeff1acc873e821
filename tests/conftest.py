import gc
import os
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from processes import QUICK_FLAGS

# Thread pools that share cores spend much of their time waiting for each other.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[int(worker.removeprefix("gw")) % len(cores)]])
jax.config.update("jax_enable_x64", True)
if "XLA_FLAGS" not in os.environ:
    # Subprocesses keep the defaults, unless they ask for these.
    os.environ["XLA_FLAGS"] = QUICK_FLAGS
    jax.jit(lambda: 0)()
    del os.environ["XLA_FLAGS"]
gc.set_threshold(200_000, 30, 30)  # tracing makes millions of objects that live on
os.environ["MPLBACKEND"] = "agg"


@pytest.fixture(autouse=True, scope="module")
def release_programs():
    """Each compiled kernel takes memory maps, and Linux allows a process about 65,000."""
    yield
    if (maps := Path("/proc/self/maps")).exists() and maps.read_text().count("\n") > 35_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(params=[np.float64, np.float32], ids=["float64", "float32"])
def dtype(request):
    """Float32 runs with x64 off, as it does by default."""
    with jax.enable_x64(request.param == np.float64):
        yield request.param


@pytest.fixture
def compilations():
    """A function that counts the programs compiled since it was last called."""
    events = []

    def listen(event, _duration, **_):
        events.extend([event] * event.endswith("backend_compile_duration"))

    def count():
        total = len(events)
        events.clear()
        return total

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield count
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(scope="module")
def brief_runs():
    """For modules whose programs take longer to optimise than to run."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `jsm` in this process, and gives its exit code, output and errors."""
    from jsm import cli

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["jsm", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            cli.run_command()
        return stopped.value.code, *capsys.readouterr()

    monkeypatch.setenv("JSM_TRACEBACK", "1")
    return run


@pytest.fixture
def without_mode_search(monkeypatch):
    """For joint-distribution tests, which would search in each of thousands of replicates."""
    monkeypatch.setattr("jsm.models.regression.search.needs_search", lambda *_: False)
    monkeypatch.setattr("jsm.models.regression.sampler.RegressionSampler.jumps_in_one_mode", False)
    monkeypatch.setattr("jsm.models.categorical.search.needs_search", lambda *_: False)


@pytest.fixture
def long_run():
    """For a test in such a module whose programs do run long."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
