"""Run named workloads for jsm and its peers, and print and save the ratios."""

import argparse
import importlib.metadata
import json
import os
import platform
import sys
from pathlib import Path

from bench import (
    after_fit,
    calibration,
    cores,
    coverage,
    em,
    first_answer,
    interfaces,
    lengths,
    loops,
    modes,
    own_kernels,
    samplers,
    scale,
    variates,
    wide,
)
from bench.workloads import WORKLOADS

COMPARISONS = dict.fromkeys(WORKLOADS, samplers.compare) | {
    "calibration": calibration.compare,
    "chains": scale.compare,
    "rows": scale.compare,
    "two-cores": cores.compare,
    "interfaces": interfaces.compare,
    "gpu-loops": loops.compare,
    "coverage": coverage.compare,
    "em": em.compare,
    "modes": modes.compare,
    "own-kernels": own_kernels.compare,
    "lengths": lengths.compare,
    "after-fit": after_fit.compare,
    "wide": wide.compare,
    "variates": variates.compare,
    "first-answer": first_answer.compare,
}
_PACKAGES = {"jax", "blackjax", "numpyro", "nutpie", "numpy", "jax-scale-mixtures"}
_PACKAGES |= {"scikit-learn", "statsmodels"}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=COMPARISONS)
    parser.add_argument("--cores", type=int, default=1, help="CPU cores for every contender")
    parser.add_argument("--seeds", type=int, default=3, help="runs to take the median of")
    parser.add_argument(
        "--ess", type=int, help="effective draws to reach: 10,000, or 1,000 if sparse or a series"
    )
    parser.add_argument(
        "--seconds", type=float, default=600, help="the longest that a run may take"
    )
    parser.add_argument("--chains", type=int, help="a chain count for every contender")
    parser.add_argument("--contenders", nargs="+", help="the first is compared with the best other")
    parser.add_argument("--only", nargs="+", help="some cases of a table that has several")
    parser.add_argument("--output", type=Path, default=Path("bench/results"))
    options = parser.parse_args()

    available = sorted(os.sched_getaffinity(0))
    if not 1 <= options.cores <= len(available):
        parser.error(f"--cores must be from 1 to {len(available)}")
    if "two-cores" in options.workloads and options.cores != 2:
        parser.error("two-cores needs --cores 2")
    os.sched_setaffinity(0, available[: options.cores])
    installed = {each.name: each.version for each in importlib.metadata.distributions()}
    setting = {"machine": platform.platform(), "cores": options.cores, "command": sys.argv[1:]}
    setting["versions"] = {name: installed[name] for name in sorted(_PACKAGES & set(installed))}
    options.output.mkdir(parents=True, exist_ok=True)
    agree = True
    for name in options.workloads:
        print(f"\n{name}, {options.cores} core(s)", flush=True)
        result = COMPARISONS[name](name, options)
        agree &= result.get("agree", True)
        path = options.output / f"{name}-{options.cores}-cores.json"
        path.write_text(json.dumps(setting | {"result": result}, indent=1))
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
