"""Compares t regression written from `jsm.kernels` with the built-in conditional sweep."""

import time

import jax
import numpy as np

import jsm
from bench.workloads import Workload
from examples.fast_t_regression import sample_t_regression
from jsm import priors

_SIZES = ((200, 5, 5000), (2000, 10, 2000), (20_000, 20, 500))  # rows, columns and draws a chain
_COEFFICIENT_SD, _SIGMA2_PRIOR = 100.0, (1.0, 1.0)


def _sample_built_in(key, X, y, draw_count):
    prior = priors.Normal(0, _COEFFICIENT_SD)
    model = jsm.Regression(jsm.StudentT(), prior, prior, priors.InverseGamma(*_SIGMA2_PRIOR))
    return jsm.sample(key, model, jsm.Data(y, X), draws=draw_count, moves="conditional")


def _sample_own(key, X, y, draw_count):
    design = jsm.Data(y, X).design
    return sample_t_regression(key, design, y, _COEFFICIENT_SD, _SIGMA2_PRIOR, draws=draw_count)


def _measure_rate(sample, X, y, draw_count, seed_count):
    """The median of the least bulk effective sample size a second, with set-up and warm-up."""
    compiled, rates = jax.jit(sample, static_argnums=3), []
    for seed in range(seed_count + 1):
        start = time.perf_counter()
        draws = jax.device_get(compiled(jax.random.key(seed), X, y, draw_count))
        seconds = time.perf_counter() - start
        rates.append(jsm.diagnose(draws).flat("ess_bulk").min() / seconds)
    return float(np.median(rates[1:]))  # the first call compiles


def compare(_name, options):
    results = {}
    for row_count, column_count, draw_count in _SIZES:
        X, y = Workload("t", row_count, column_count).data()
        with jax.enable_x64(True):
            built_in, own = (
                _measure_rate(sample, X, y, draw_count, options.seeds)
                for sample in (_sample_built_in, _sample_own)
            )
        results[name := f"t-{row_count}x{column_count}"] = {"built_in": built_in, "own": own}
        print(
            f"{name:12} built-in {built_in:9,.0f}  own {own:9,.0f}  {own / built_in:.2f}",
            flush=True,
        )
    return results
