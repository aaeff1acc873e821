"""Compares samplers on a workload."""

import json
import subprocess
import sys

import numpy as np

from bench.workloads import WORKLOADS

_AGREEMENT = 4.0  # combined Monte Carlo errors
_MIN_ESS = 20


def compare(name, options):
    workload, results = WORKLOADS[name], []
    for contender in options.contenders or workload.contenders:
        job = {
            "contender": contender,
            "workload": name,
            "chains": options.chains or workload.chains,
        }
        job |= {key: getattr(options, key) for key in ("cores", "seeds", "seconds")}
        job["ess"] = options.ess or workload.ess
        command = [sys.executable, "-m", "bench.worker", json.dumps(job)]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        results.append(json.loads(output.splitlines()[-1]))
    ours, *peers = results
    print(f"{'':16}{'ESS/s':>10}{'ESS/draw':>10}{'compile s':>11}{'peak MB':>9}{'max |z|':>9}")
    for result in results:
        result["disagreement"] = disagreement(ours, result)
        per_draw = np.median([run["ess_per_draw"] for run in result["runs"]])
        print(
            f"{result['contender']:16}{result['ess_per_second']:10,.1f}{per_draw:10.3f}"
            f"{result['compile_seconds']:11.1f}{result['peak_megabytes']:9,.0f}"
            f"{result['disagreement']:9.1f}  {result['settings']}"
        )
    if not peers:
        return {"results": results}
    best = max(peers, key=lambda peer: peer["ess_per_second"])
    ratio = ours["ess_per_second"] / best["ess_per_second"]
    # A slower peer that is far from converged has no reliable Monte Carlo errors.
    stuck = [p for p in peers if p is not best and min(run["ess"] for run in p["runs"]) < _MIN_ESS]
    agree = all(peer["disagreement"] < _AGREEMENT for peer in peers if peer not in stuck)
    for peer in stuck:
        print(f"{peer['contender']} did not converge, so its run does not count")
    print(f"{ours['contender']} is {ratio:.1f} times {best['contender']}, on {ours['device']}")
    if not agree:
        print("THE POSTERIORS DISAGREE, so this ratio does not count")
    return {"ratio": ratio, "against": best["contender"], "agree": agree, "results": results}


def disagreement(first, second):
    """The largest gap between means, pooled over seeds, in combined Monte Carlo errors."""

    def pooled(result):
        means, errors = (
            np.array([run[key] for run in result["runs"]]) for key in ("means", "mcse")
        )
        return means.mean(axis=0), np.sum(errors**2, axis=0) / len(errors) ** 2

    (mean, variance), (other_mean, other_variance) = pooled(first), pooled(second)
    return float(np.max(np.abs(mean - other_mean) / np.sqrt(variance + other_variance)))
