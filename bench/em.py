"""Compares `jsm.em` with statsmodels and scikit-learn on 100,000 rows and 20 columns."""

import time

import jax
import numpy as np

import jsm
from bench.workloads import Workload

_ROWS, _COLUMNS = 100_000, 20
_AGREEMENT = 0.01  # in log likelihood


def _jsm(errors):
    def fit(X, y):
        params = jax.device_get(jsm.em(jsm.Regression(errors), jsm.Data(y, X)).params)
        return np.append(params.pop("intercept"), params.pop("beta")), params

    return fit


def _design(X):
    return np.column_stack([np.ones(len(X)), X])


def _statsmodels_t(method):
    def fit(X, y):
        from statsmodels.miscmodels.tmodel import TLinearModel

        found = TLinearModel(y, _design(X)).fit(method=method, maxiter=1000, disp=0).params
        return found[:-2], {"sigma": abs(found[-1]), "nu": found[-2]}

    return fit


def _statsmodels_lad(X, y):
    from statsmodels.regression.quantile_regression import QuantReg

    return QuantReg(y, _design(X)).fit(0.5).params, {}


def _scikit_learn_lad(X, y):
    from sklearn.linear_model import QuantileRegressor

    found = QuantileRegressor(alpha=0, solver="highs-ipm").fit(X, y)
    return np.append(found.intercept_, found.coef_), {}


def _log_likelihood(X, y, coefficients, params):
    from scipy import stats

    residuals = y - _design(X) @ coefficients
    if "nu" in params:
        return stats.t.logpdf(residuals, params["nu"], scale=params["sigma"]).sum()
    return stats.laplace.logpdf(residuals, scale=np.abs(residuals).mean()).sum()


# scikit-learn has no t regression.
_PROBLEMS = {
    "t": {"jsm": _jsm(jsm.StudentT())}
    | {f"statsmodels {method}": _statsmodels_t(method) for method in ("bfgs", "lbfgs")},
    "laplace": {
        "jsm": _jsm(jsm.Laplace()),
        "statsmodels": _statsmodels_lad,
        "scikit-learn": _scikit_learn_lad,
    },
}


def _time(fit, X, y, repeats):
    """The first call, which imports and compiles, and the median of later ones."""
    seconds = []
    while len(seconds) <= repeats and sum(seconds) < 60:
        start = time.perf_counter()
        found = fit(X, y)
        seconds.append(time.perf_counter() - start)
    return {
        "first_seconds": seconds[0],
        "seconds": float(np.median(seconds[1:] or seconds)),
        "log_likelihood": float(_log_likelihood(X, y, *found)),
    }


def compare(_name, options):
    from threadpoolctl import threadpool_limits

    results, agree = {}, True
    for errors, fits in _PROBLEMS.items():
        X, y = Workload(errors, _ROWS, _COLUMNS).data()
        print(f"{errors:20}{'seconds':>9}{'first call':>12}{'log likelihood':>16}")
        results[errors] = found = {}
        for name, fit in fits.items():
            if options.contenders and name.split()[0] not in options.contenders:
                continue
            with jax.enable_x64(True), threadpool_limits(options.cores):
                found[name] = result = _time(fit, X, y, options.seeds)
            first, seconds, height = result.values()
            print(f"{name:20}{seconds:9.3f}{first:12.1f}{height:16.4f}", flush=True)
        ours, *peers = found.values()
        agree &= all(ours["log_likelihood"] > peer["log_likelihood"] - _AGREEMENT for peer in peers)
        if peers:
            print(f"jsm is {min(p['seconds'] for p in peers) / ours['seconds']:.1f} times as fast")
    return {"results": results, "agree": agree}
