"""How often quantile regression's 90% intervals cover the true coefficients."""

import dataclasses
import itertools
import warnings

import numpy as np
from scipy import stats

QUANTILES = (0.1, 0.5, 0.9)
_ROW_COUNT, _DATA_SET_COUNT, _BATCH_SIZE = 400, 500, 100


def simulate_data(seed, quantile, is_spread_varying):
    """x, y = 1 + x + (1 + g x) e for g = 0 or 1/2, and the true intercept and slope."""
    random, growth = np.random.default_rng(seed), 0.5 * is_spread_varying
    x = random.uniform(0, 4, _ROW_COUNT)
    y = 1 + x + (1 + growth * x) * random.normal(size=_ROW_COUNT)
    return x[:, None], y, 1 + stats.norm.ppf(quantile) * np.array([1, growth])


def is_covered(draws, truth):
    table = np.column_stack([draws["intercept"].ravel(), draws["beta"].ravel()])
    lower, upper = np.quantile(table, [0.05, 0.95], axis=0)
    return (lower < truth) & (truth < upper)


def compare(_name, options):
    import jsm

    warnings.simplefilter("ignore", jsm.ConvergenceWarning)
    print(f"{'':24}{'adjusted intercept, slope':>28}{'unadjusted':>16}")
    results = {}
    for quantile, is_varying in itertools.product(
        map(float, options.only or QUANTILES), (False, True)
    ):
        default, coverage = jsm.Regression(jsm.AsymmetricLaplace(quantile)), []
        for model in (default, dataclasses.replace(default, adjust_covariance=False)):
            hits = []
            for first in range(0, _DATA_SET_COUNT, _BATCH_SIZE):
                seeds = range(first, first + _BATCH_SIZE)
                problems = [simulate_data(seed, quantile, is_varying) for seed in seeds]
                fits = jsm.fit_many(model, [jsm.Data(y, X) for X, y, _ in problems], seed=first)
                hits += [is_covered(fit.draws, problems[0][2]) for fit in fits]
            coverage += np.mean(hits, axis=0).tolist()
        results[name := f"q = {quantile}, {'varying' if is_varying else 'constant'}"] = coverage
        print(f"{name:24}" + "".join(f"{share:11.1%}" for share in coverage), flush=True)
    return results
