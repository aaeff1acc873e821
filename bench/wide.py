"""Times a horseshoe sweep of `jsm.fit` on 500 rows, and its peak memory, as the columns grow."""

import json
import resource
import subprocess
import sys
import time
import warnings

_ROWS, _COLUMNS = 500, (2000, 5000, 10_000, 20_000)
_CHAINS, _SWEEPS = 4, 12


def compare(_name, _options):
    results = {}
    print(f"{'columns':>8}{'ms a sweep':>12}{'us a column':>13}{'peak MB':>9}")
    for columns in _COLUMNS:
        command = [sys.executable, "-m", "bench.wide", str(columns)]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        results[columns] = result = json.loads(output)
        sweep, peak = result.values()
        print(
            f"{columns:8,}{1e3 * sweep:12.0f}{1e6 * sweep / columns:13.1f}{peak:9,.0f}", flush=True
        )
    return {"results": results}


def _measure(columns):
    import jsm
    from bench.workloads import Workload

    X, y = Workload("normal", _ROWS, columns, prior="horseshoe").data()
    model, seconds = jsm.Regression(jsm.Normal(), jsm.priors.Horseshoe()), []
    warnings.simplefilter("ignore", jsm.ConvergenceWarning)
    # The first run compiles. The others differ only in their warm-up, so set-up cancels.
    for warmup in (1, 1, 1 + _SWEEPS):
        start = time.perf_counter()
        jsm.fit(model, jsm.Data(y, X), chains=_CHAINS, warmup=warmup, draws=1)
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {
        "sweep_seconds": (seconds[2] - seconds[1]) / (_CHAINS * _SWEEPS),
        "peak_megabytes": peak,
    }


if __name__ == "__main__":
    print(json.dumps(_measure(int(sys.argv[1]))))
