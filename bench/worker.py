"""Measures one contender on one workload, in its own process, and prints the result as JSON."""

import json
import math
import sys

import jax
import numpy as np

import jsm
from bench.contenders import contender_for
from bench.processes import peak_megabytes, timed
from bench.workloads import WORKLOADS

_MIN_DRAWS = 100
_PILOT_SEED = 63


def score(run, seed):
    draws, seconds = timed(run, seed)
    draws, seconds = draws if isinstance(draws, tuple) else (draws, seconds)
    diagnostics = jsm.diagnose({"all": draws})
    ess = float(min(diagnostics.flat("ess_bulk").min(), diagnostics.flat("ess_tail").min()))
    return {
        "seconds": seconds,
        "ess": ess,
        "ess_per_second": ess / seconds,
        "ess_per_draw": ess / math.prod(draws.shape[:2]),
        "means": draws.mean(axis=(0, 1)).tolist(),
        "mcse": diagnostics.flat("mcse_mean").tolist(),
    }


def long_enough(prepare, seeds, draws, ess, seconds):
    """Lengthen the run until every seed reaches `ess`, or a run would take over `seconds`."""
    while True:
        run, compile_seconds = timed(prepare, draws)
        results = []
        for seed in seeds:
            results.append(result := score(run, seed))
            growth = min(1.1 * ess / max(result["ess"], 1), seconds / result["seconds"])
            if result["ess"] < ess and growth > 1.05:
                draws = math.ceil(draws * min(growth, 30))
                break
        else:
            return results, draws, compile_seconds


def measure(contender, workload, chains, seeds, ess, seconds):
    function, candidates = contender_for(contender, workload)
    if chains:
        candidates = [each for each in candidates if each["chains"] == candidates[0]["chains"]]
        candidates = [each | {"chains": math.ceil(chains / _devices())} for each in candidates]
    pilots, compile_times = [], []
    for settings in candidates:

        def prepare(draws, settings=settings):
            run, elapsed = timed(function, workload, draws, **settings)
            compile_times.append(elapsed)
            return run

        # A pilot is a full-length run too, since the best warm-up depends on the length.
        draws = max(math.ceil(1.6 * ess / settings["chains"] / _devices()), _MIN_DRAWS)
        if workload.prior == "horseshoe":  # on which one NUTS step can take a tenth of a second
            draws = _MIN_DRAWS
        if workload.classes and workload.link != "logit" and contender in ("blackjax", "numpyro"):
            draws = 15 * _MIN_DRAWS  # since a full-length pilot would pass the time limit
        (pilot,), draws, _ = long_enough(prepare, [_PILOT_SEED], draws, 0.8 * ess, seconds / 4)
        draws = math.ceil(draws * min(1.1 * ess / max(pilot["ess"], 1), seconds / pilot["seconds"]))
        pilots.append((pilot["ess_per_second"], settings, prepare, max(draws, _MIN_DRAWS)))
    _, settings, prepare, draws = max(pilots, key=lambda each: each[0])
    runs, draws, _ = long_enough(prepare, range(seeds), draws, ess, seconds)
    device = jax.devices()[0]
    return {
        "contender": contender,
        "settings": settings | {"draws": draws, "devices": _devices()},
        "ess_per_second": float(np.median([run["ess_per_second"] for run in runs])),
        "compile_seconds": compile_times[0],  # the first, which nothing has cached
        "peak_megabytes": peak_megabytes(),
        "peak_device_megabytes": (device.memory_stats() or {}).get("peak_bytes_in_use", 0) / 2**20,
        "device": device.device_kind,
        "runs": runs,
    }


def _devices():
    return jax.device_count() if jax.default_backend() == "cpu" else 1


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", job.pop("cores"))
    print(json.dumps(measure(**job | {"workload": WORKLOADS[job["workload"]]})))
