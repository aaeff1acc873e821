"""The models and data of the sample checkpoints and saved fits that `write_samples.py` wrote.

A checkpoint holds digests of its model and data, so an existing case must never change.
"""

from pathlib import Path

import jax
import numpy as np

import jsm
from jsm.priors import Horseshoe, Lasso

DIRECTORY = Path(__file__).parent
ARRAYS = dict(np.load(DIRECTORY / "data.npz"))
SAVED_DRAW_COUNT, REFERENCE_DRAW_COUNT = 20, 25_000  # per chain


def update_first(key, state, _):
    """Gibbs updates of a bivariate normal: means 1 and -2, variances 1, correlation 0.8."""
    return {"first": 1 + 0.8 * (state["second"] + 2) + 0.6 * jax.random.normal(key)}


def update_second(key, state, _):
    return {"second": -2 + 0.8 * (state["first"] - 1) + 0.6 * jax.random.normal(key)}


def build_data(y, X=None, **fields):
    """`jsm.Data`, with each string replaced by the array of that name in data.npz."""
    fields |= {"y": y, "X": X}
    return jsm.Data(**{n: ARRAYS[x] if isinstance(x, str) else x for n, x in fields.items()})


NORMAL, STUDENT_T = jsm.Normal(), jsm.StudentT()
LINEAR, SPARSE = build_data("linear", "X"), build_data("sparse", "wide_X")
BINARY, NOMINAL = build_data("binary", "X"), build_data("nominal", "X")
RETURNS = build_data("returns", intercept=False)

# Unimodal posteriors. Each has a checkpoint, a saved fit and a reference run.
CASES = {
    "regression-t": (jsm.Regression(), LINEAR),
    "regression-normal": (jsm.Regression(NORMAL), LINEAR),
    "regression-censored": (jsm.Regression(), build_data("censored", "X", censoring="censoring")),
    "regression-stable": (jsm.Regression(jsm.Stable()), build_data("stable", "stable_x")),
    "lasso": (jsm.Regression(NORMAL, Lasso()), SPARSE),
    "horseshoe": (jsm.Regression(NORMAL, Horseshoe()), SPARSE),
    "horseshoe-t": (jsm.Regression(STUDENT_T, Horseshoe()), SPARSE),
    "logit": (jsm.Binary(), BINARY),
    "robit": (jsm.Binary(jsm.StudentT(4)), BINARY),
    "logit-horseshoe": (jsm.Binary(beta=Horseshoe()), build_data("sparse_binary", "wide_X")),
    "ordinal": (jsm.Ordinal(), build_data("ordinal", "X")),
    "multinomial-logit": (jsm.Multinomial(), NOMINAL),
    "multinomial-probit": (jsm.Multinomial(NORMAL), NOMINAL),
    "volatility-t-leverage": (jsm.Volatility(STUDENT_T, leverage=True), RETURNS),
    "volatility-jumps": (jsm.Volatility(jumps=True), build_data("returns")),
    "volatility-rounded": (jsm.Volatility(resolution=0.005), build_data("rounded")),
    "dynamic-normal": (jsm.Dynamic(errors=NORMAL), build_data("level")),
    "dynamic-t": (jsm.Dynamic(), build_data("level")),
    "dynamic-t-trend": (jsm.Dynamic(trend=True, innovations=jsm.StudentT(4)), build_data("trend")),
    "sweep": (jsm.sweep({"first": 0, "second": 0}, first=update_first, second=update_second), None),
}
# These also have a checkpoint from halfway through the last adaptation window of warm-up.
WARMUP_CASES = ("regression-t", "dynamic-t-trend")
# These also have a checkpoint of format 3, which stores its preconditioner.
PRECONDITIONER_CASES = (
    "regression-t",
    "horseshoe",
    "logit",
    "volatility-rounded",
    "dynamic-normal",
)
# Commit 5bad85e misses a mode of these, or has another default. Each has only a checkpoint.
RESTARTED_CASES = {
    "leverage-outliers": (jsm.Regression(), build_data("leverage_y", "leverage_x")),
    "two-clusters": (jsm.Regression(jsm.StudentT(2), sigma2=1), build_data("clusters")),
    "quantile": (jsm.Regression(jsm.AsymmetricLaplace(0.9)), LINEAR),
    "default-tick": (jsm.Volatility(), build_data("rounded")),
}


def get_checkpoint_path(name, warmup=False, version=1):
    return DIRECTORY / f"checkpoint-{version}-{name}{'-warmup' * warmup}.npz"


def get_fit_path(name):
    return DIRECTORY / f"2-{name}.nc"


def flatten_draws(fit):
    """The draws shaped (chain, draw, parameter), in the order of `fit.parameter_names`."""
    arrays = [fit.draws[name] for name in fit.diagnostics.rhat]
    return np.concatenate([x.reshape(*x.shape[:2], -1) for x in arrays], axis=2)


def transform_draws(fit):
    """`flatten_draws`, with the logarithm of the horseshoe's `tau`. Its tail is too heavy for a
    reliable Monte Carlo standard error of its standard deviation."""
    draws, is_tau = flatten_draws(fit), np.array(fit.parameter_names) == "tau"
    draws[..., is_tau] = np.log(draws[..., is_tau])
    return draws


def compute_prediction(fit):
    """The first three values of a prediction that does not depend on random numbers."""
    if isinstance(fit.model, jsm.Volatility):
        table = fit.volatility()
    else:
        table = fit.states() if fit.paths else fit.predict()
    return table.iloc[:3, 0].tolist()
