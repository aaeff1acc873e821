"""Seconds from starting a process to a printed summary of the stack-loss fit, with four chains."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

_JSM = ["-m", "jsm", "run", "configs/stackloss.toml"]
_NUMPYRO_METHODS = ("default", "sequential", "vectorized", "parallel")


def _seconds(arguments, **environment):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, env=os.environ | environment
    )
    return time.perf_counter() - start


def compare(_name, options):
    samples = {}
    for _ in range(options.seeds):
        with tempfile.TemporaryDirectory() as cache:
            times = {
                name: _seconds(_JSM, JSM_CACHE_DIR=cache) for name in ("jsm, cold", "jsm, warm")
            }
        for method in _NUMPYRO_METHODS:
            times[f"NumPyro, {method}"] = _seconds(["-m", "bench.numpyro_stackloss", method])
        times["import jax"] = _seconds(["-c", "import jax"])
        for name, seconds in times.items():
            samples.setdefault(name, []).append(seconds)
    medians = {name: statistics.median(each) for name, each in samples.items()}
    for name, seconds in medians.items():
        shares = [medians[f"jsm, {cache}"] / seconds for cache in ("cold", "warm")]
        versus = "  jsm takes {:.2f} of this cold, {:.2f} warm".format(*shares)
        print(f"{name:22}{seconds:6.1f} s{versus if name.startswith('NumPyro') else ''}")
    return medians
