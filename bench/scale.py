"""How the t regression's time and memory grow with the chains and with the rows."""

import warnings

from bench.processes import measured, peak_megabytes, timed
from bench.workloads import Workload

_DRAWS = 200
_CHAINS = (16, 400, 4096)
_ROWS = (100_000, 1_000_000)


def measure(interface, rows, columns, chains):
    """Without `chains`, a first default fit. With them, a run that needs no compilation."""
    import jax

    import jsm

    jsm.use_cores()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", jsm.ConvergenceWarning)
    X, y = Workload("t", rows, columns).data()
    model, data = jsm.Regression(), jsm.Data(y, X)
    if chains is None:
        fit, seconds = timed(jsm.fit, model, data)
        return {"seconds": seconds, "megabytes": peak_megabytes(), "converged": fit.converged}

    def run(seed):
        if interface == "fit":
            assert jsm.fit(model, data, seed=seed, chains=chains, draws=_DRAWS).converged
        else:
            key = jax.random.key(seed)
            jax.block_until_ready(jsm.sample(key, model, data, chains=chains, draws=_DRAWS))

    run(0)
    seconds = sorted(timed(run, seed)[1] for seed in range(1, 6 if chains < 100 else 2))
    return {"seconds": seconds[len(seconds) // 2], "megabytes": peak_megabytes()}


def compare(name, _options):
    results = {}
    for rows in _ROWS if name == "rows" else ():
        results[rows] = result = measured(__name__, "fit", rows, 50, None)
        print(f"{rows:10,} rows {result['seconds']:7.1f} s {result['megabytes']:7,.0f} MB", result)
    for interface in ("fit", "sample") if name == "chains" else ():
        for chains in _CHAINS:
            results[f"{interface}, {chains}"] = result = measured(
                __name__, interface, 2000, 10, chains
            )
            # Every count has the same warm-up, so the work is in proportion to the chains.
            share = chains / result["seconds"] * results[f"{interface}, 16"]["seconds"] / 16
            print(
                f"{interface:7}{chains:6,} chains {result['seconds']:7.2f} s "
                f"{result['megabytes']:7,.0f} MB {share:6.0%} of the throughput of 16",
                flush=True,
            )
    return results
