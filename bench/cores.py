"""Throughput on two cores, against one core and against two separate processes.

As in separate processes, each core has four chains, unless it is the rows that are split.
"""

import os
import statistics
import warnings

from bench.processes import result_of, start, timed
from bench.workloads import WORKLOADS

# Draws that take a few seconds, and what is split.
_RUNS = {
    "t-2000x10": (50_000, "chains"),
    "logit-5000x20": (30_000, "chains"),
    "horseshoe-500x100": (1500, "chains"),
    "volatility": (1000, "chains"),
    "t-200000x20": (1000, "rows"),
}


def measure(name):
    import jax

    import jsm
    from bench.contenders import problem_of

    cores = jsm.use_cores()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    workload, (draws, split) = WORKLOADS[name], _RUNS[name]
    X, y = workload.data()
    model = problem_of(workload).jsm_model(workload)
    data = jsm.Data(y, X, intercept=X is not None, classes=workload.classes)
    options = {"chains": 4 * (cores if split == "chains" else 1), "draws": draws}
    runs = {"fit": lambda seed: jsm.fit(model, data, seed=seed, split=split, **options)}
    if split == "chains":
        runs["sample"] = lambda seed: jax.block_until_ready(
            jsm.sample(jax.random.key(seed), model, data, **options)
        )
    # The first run compiles, so the median passes over it.
    return {
        interface: options["chains"] / statistics.median(timed(run, seed)[1] for seed in range(5))
        for interface, run in runs.items()
    }


def compare(_name, options):
    first, second = sorted(os.sched_getaffinity(0))[:2]
    print(f"{'':28}{'two cores':>12}{'two processes':>15}")
    results = {}
    for name in options.only or _RUNS:
        one, two = (result_of(start(__name__, name, cores=c)) for c in ([first], [first, second]))
        pair = [start(__name__, name, cores=[core]) for core in (first, second)]
        pair = [result_of(process) for process in pair]
        for interface, alone in one.items():
            gains = two[interface] / alone, sum(each[interface] for each in pair) / alone
            results[f"{name}, {interface}"] = {"two_cores": gains[0], "two_processes": gains[1]}
            print(f"{name:20}{interface:8}{gains[0]:12.2f}{gains[1]:15.2f}", flush=True)
    return results
