"""Write the samples of the named cases, and their entries in references.json.

The samples of format 1 are from commit 5bad85e. No sample may be rewritten by later code. Usage:

    PYTHONPATH=RELEASE:RELEASE/kernels:tests python tests/formats/write_samples.py NAME...
"""

import contextlib
import json
import sys
from unittest import mock

import jax
import numpy as np

import jsm
from formats import cases
from jsm.driver.checkpoints import VERSION
from jsm.driver.runner import Runner

OPTIONS = {"chains": 4, "paths": 4}


def write_checkpoint(name, model, data):
    """Stop just before a conditional sweep, which reads more of the state than a marginal move."""
    path = cases.get_checkpoint_path(name, version=VERSION)
    fit = jsm.fit(model, data, draws=cases.SAVED_DRAW_COUNT, checkpoint=path, **OPTIONS)
    if fit.run.marginal_moves:
        jsm.resume(path, model, data, draws=1 + fit.run.marginal_moves)
    return fit


def write_warmup_checkpoint(name, model, data):
    advance, path = Runner._advance, cases.get_checkpoint_path(name, warmup=True, version=VERSION)

    def advance_or_interrupt(runner, phase, done, length, thin):
        if phase is [each for each in runner.phases if each.refits][-1]:
            length //= 2
            if done == length:
                raise KeyboardInterrupt
        advance(runner, phase, done, length, thin)

    patch = mock.patch.object(Runner, "_advance", advance_or_interrupt)
    with patch, contextlib.suppress(KeyboardInterrupt):
        jsm.fit(model, data, draws=cases.SAVED_DRAW_COUNT, checkpoint=path, **OPTIONS)


def compute_reference(model, data):
    """From a run with another seed. Quantiles are of single draws, and of means over chains."""
    fit = jsm.fit(model, data, draws=cases.REFERENCE_DRAW_COUNT, seed=1, **OPTIONS)
    assert fit.converged, fit.shortfall
    draws, levels = cases.transform_draws(fit), [0.001, 0.5, 0.999]
    diagnostics = jsm.diagnose({"all": draws})
    statistics = {
        "mean": draws.mean(axis=(0, 1)),
        "sd": draws.std(axis=(0, 1), ddof=1),
        "draw_quantiles": np.quantile(draws, levels, axis=(0, 1)),
        "chain_mean_quantiles": np.quantile(draws.mean(axis=0), levels, axis=0),
    } | {name: diagnostics.flat(name) for name in ("mcse_mean", "mcse_sd", "ess_bulk")}
    return {name: values.tolist() for name, values in statistics.items()}


def write_case(name):
    if cases.get_checkpoint_path(name, version=VERSION).exists():
        raise FileExistsError(f"case {name!r} already has a checkpoint")
    model, data = (cases.CASES | cases.RESTARTED_CASES)[name]
    fit = write_checkpoint(name, model, data)
    if name in cases.RESTARTED_CASES or cases.get_fit_path(name).exists():
        return
    if name in cases.WARMUP_CASES:
        write_warmup_checkpoint(name, model, data)
    fit.save(cases.get_fit_path(name), pointwise=False)
    entry = {
        "names": fit.parameter_names,
        "model": fit.model.describe(),
        "prediction": None if data is None else cases.compute_prediction(fit),
    } | compute_reference(model, data)
    path = cases.DIRECTORY / "references.json"
    entries = (json.loads(path.read_text()) if path.exists() else {}) | {name: entry}
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(x)}" for key, x in entries.items())
    path.write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for case_name in sys.argv[1:]:
        write_case(case_name)
