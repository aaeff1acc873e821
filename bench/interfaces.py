"""Every model through `fit`, `sample` and the command line, on real data that nothing was tuned on.

The data sets come with statsmodels and scikit-learn.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from bench.processes import measured, peak_megabytes, timed

_HEALTH = "lncoins + idp + lpi + fmde + physlm + disea + hlthg + hlthf + hlthp"
_MARRIAGE = "age + yrs_married + children + religious + educ + C(occupation)"
_VOTERS = "selfLR + age + educ + income + logpopul"
# The data set, the formula, and the model's table in a config.
_CASES = {
    "regression-small": ("statecrime", "murder ~ hs_grad + poverty + single + urban", ""),
    "regression-large": ("randhie", f"sqrt(mdvis) ~ {_HEALTH}", ""),
    "horseshoe-small": ("longley", "TOTEMP ~ .", 'errors = "normal"\nbeta = "horseshoe"'),
    "horseshoe-large": ("digits", "target ~ .", 'errors = "normal"\nbeta = "horseshoe"'),
    "binary-small": ("spector", "GRADE ~ .", 'type = "binary"'),
    "binary-large": ("randhie", f"I(mdvis > 0) ~ {_HEALTH}", 'type = "binary"'),
    "ordinal-small": ("anes96", "TVnews ~ age + educ + income", 'type = "ordinal"'),
    "ordinal-large": ("fair", f"rate_marriage ~ {_MARRIAGE}", 'type = "ordinal"'),
    "multinomial-small": ("anes96", f"PID ~ {_VOTERS}", 'type = "multinomial"'),
    "multinomial-large": ("fair", f"rate_marriage ~ {_MARRIAGE}", 'type = "multinomial"'),
    "volatility-small": ("macrodata", "growth ~ 1", 'type = "volatility"'),
    "volatility-large": ("co2", "growth ~ 1", 'type = "volatility"'),
    "dynamic-small": ("macrodata", "infl ~ 1", 'type = "dynamic"'),
    "dynamic-large": ("co2", "co2 ~ 1", 'type = "dynamic"\ntrend = true'),
}


def _table(name):
    import numpy as np
    import sklearn.datasets
    import statsmodels.api

    if name == "digits":
        return sklearn.datasets.load_digits(as_frame=True).frame
    table = getattr(statsmodels.api.datasets, name).load_pandas().data
    if level := {"macrodata": "realgdp", "co2": "co2"}.get(name):
        table = table.assign(growth=100 * np.log(table[level]).diff())[1:]
    return table


def measure(interface, path):
    import jax

    import jsm
    from jsm.inputs.configs import load_config

    jsm.use_cores()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", jsm.ConvergenceWarning)
    model, data, *_ = load_config(Path(path))

    def run(seed):
        if interface == "fit":
            return jsm.fit(model, data, seed=seed).converged
        return bool(jax.block_until_ready(jsm.sample(jax.random.key(seed), model, data)))

    (converged, first), (_, again) = timed(run, 0), timed(run, 1)
    return {"first": first, "again": again, "megabytes": peak_megabytes(), "converged": converged}


def _command(config):
    def run():
        environment = os.environ | {"JSM_CACHE_DIR": str(config.parent / "cache")}
        command = [sys.executable, "-m", "jsm", "run", config]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        assert os.waitstatus_to_exitcode(status) in (0, 3)
        return usage.ru_maxrss * 1024 / 1e6

    (megabytes, first), (_, again) = timed(run), timed(run)
    return {"first": first, "again": again, "megabytes": megabytes}


def compare(_name, options):
    print("Seconds for a first run and a second, and peak MB")
    print(f"{'':26}{'fit':>20}{'sample':>20}{'jsm run':>20}")
    results = {}
    for name in options.only or _CASES:
        source, formula, model = _CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            (table := _table(source)).to_csv(Path(folder, "data.csv"), index=False)
            config = Path(folder, "config.toml")
            config.write_text(f'data = "data.csv"\nformula = "{formula}"\n[model]\n{model}')
            result = {each: measured(__name__, each, str(config)) for each in ("fit", "sample")}
            results[name] = result = result | {"command": _command(config)}
        cells = "".join(
            "{first:8.1f}{again:6.1f}{megabytes:6.0f}".format(**x) for x in result.values()
        )
        verdict = "" if result["fit"]["converged"] else " NOT CONVERGED"
        print(f"{name:19}{len(table):7,}{cells}{verdict}", flush=True)
    return results
