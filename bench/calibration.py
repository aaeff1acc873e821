"""Simulation-based calibration (Talts et al. 2018) of every model, from its real start.

Each replicate draws parameters and data from the prior, fits them, and ranks the truth among the
draws. The log likelihood is ranked too, because a sampler that returned the prior would pass on
the parameters alone (Modrák et al. 2023). That sampler is the control.
"""

import time
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import stats

import jsm
from jsm import priors

REPLICATES, LEVEL = 500, 0.001
_CHAINS, _DRAWS, _BINS = 4, 25, 10
_RANKED = _CHAINS * _DRAWS - 1

_NORMAL, _VARIANCE = priors.Normal(0, 1), priors.InverseGamma(3, 2)
_SMALL_VARIANCE, _NU = priors.InverseGamma(3, 0.2), priors.Gamma(2, 0.25, lower=2)


class Case(NamedTuple):
    model: Any
    rows: int = 60
    columns: int = 2
    thin: int = 20
    classes: int | None = None
    keep: tuple[str, ...] = ()
    trials: int | None = None


def _regression(errors, beta=_NORMAL, **case):
    return Case(jsm.Regression(errors, beta, _NORMAL, _VARIANCE, adjust_covariance=False), **case)


def _volatility(*errors, **options):
    phi = priors.Beta(20, 1.5, -1, 1)
    model = jsm.Volatility(*errors, mu=_NORMAL, phi=phi, sigma2=_SMALL_VARIANCE, **options)
    return Case(model, 80, 0, keep=("log_variance",))


def _dynamic(**options):
    model = jsm.Dynamic(sigma2=_VARIANCE, level_sigma2=_SMALL_VARIANCE, initial=_NORMAL, **options)
    return Case(model, 40, 0, keep=("signal",))


_HORSESHOE = priors.Horseshoe(0.3, standardize=False)
CASES = {
    "t": _regression(jsm.StudentT(_NU), rows=150),
    "normal": _regression(jsm.Normal(), thin=3),
    "quantile": _regression(jsm.AsymmetricLaplace(0.8)),
    "logistic": _regression(jsm.Logistic()),
    "slash": _regression(jsm.Slash(_NU), rows=30),
    "contaminated": _regression(jsm.Contaminated(), rows=30),
    "lasso": _regression(jsm.Normal(), priors.Lasso(priors.Gamma(4, 2)), rows=30, columns=6),
    "horseshoe": _regression(jsm.StudentT(4), _HORSESHOE, rows=30, columns=5),
    "wide-horseshoe": _regression(jsm.Normal(), _HORSESHOE, rows=10, columns=14),
    "logit": Case(jsm.Binary(jsm.Logistic(), _NORMAL, _NORMAL), classes=2),
    "probit": Case(jsm.Binary(jsm.Normal(), _NORMAL, _NORMAL), classes=2),
    "robit": Case(jsm.Binary(jsm.StudentT(_NU), _NORMAL, _NORMAL), classes=2),
    "binomial": Case(jsm.Binary(jsm.Logistic(), _NORMAL, _NORMAL), rows=20, trials=5),
    "ordinal": Case(jsm.Ordinal(jsm.Logistic(), _NORMAL, priors.Normal(0, 2)), classes=4),
    "multinomial": Case(jsm.Multinomial(jsm.Logistic(), _NORMAL, _NORMAL), classes=3),
    "multinomial-probit": Case(jsm.Multinomial(jsm.Normal(), _NORMAL, _NORMAL), 30, classes=3),
    "volatility": _volatility(),
    "volatility-t-leverage": _volatility(jsm.StudentT(), leverage=True),
    "local-level": _dynamic(errors=jsm.StudentT(_NU)),
    "trend-with-shifts": _dynamic(
        trend=True, trend_sigma2=0.01, errors=jsm.Normal(), innovations=jsm.StudentT(4)
    ),
    "stable": _regression(jsm.Stable(priors.Beta(2, 2, 1, 2)), rows=15, thin=60),
    "inverse-gaussian": _regression(jsm.NormalInverseGaussian(), rows=15),
    "variance-gamma": _regression(jsm.VarianceGamma(), rows=15),
    "skew-t": _regression(jsm.HyperbolicSkewT(), rows=15),
    "hyperbolic": _regression(jsm.GeneralizedHyperbolic(), rows=15),
}


def _data(case, y):
    X = np.random.default_rng(0).normal(size=(case.rows, case.columns))
    trials = case.trials and np.full(case.rows, case.trials)
    return jsm.Data(y, X, case.columns > 0, classes=case.classes, trials=trials)


def _simulated(model, data, count, seed):
    draws = jsm.simulate_prior(model, data, count, seed=seed)
    if "volatility" in draws:
        draws["log_variance"] = 2 * np.log(draws["volatility"])
    return draws


@jax.jit
def _log_likelihoods(model, draws, data):
    """Of all rows but the last, whose leverage would need one more point of the path."""

    def one(draw):
        return model.log_likelihood({"h_next": 0.0} | draw, data)[:-1].sum()

    return jax.vmap(one)(draws)


def _ranks(model, truth, draws, data, names, random):
    """Of each scalar, and last of the log likelihood. Ties are broken at random."""
    both = {n: np.concatenate([truth[n][None], draws[n][:_RANKED]]) for n in draws if n in truth}
    with jax.enable_x64(True):
        log_likelihoods = _log_likelihoods(model, both, data.cast())
    table = np.column_stack([*(both[n].reshape(_RANKED + 1, -1) for n in names), log_likelihoods])
    assert not np.isnan(table).any()
    return (table[1:] < table[0]).sum(0) + random.integers((table[1:] == table[0]).sum(0) + 1)


def least_p_value(ranks):
    """Over a chi-square and a Kolmogorov-Smirnov test of each column, with Bonferroni's factor."""
    uniforms = (ranks + np.random.default_rng(0).random(ranks.shape)) / (_RANKED + 1)
    counts = [np.histogram(column, _BINS, (0, 1))[0] for column in uniforms.T]
    values = [*stats.chisquare(counts, axis=1).pvalue, *stats.kstest(uniforms, "uniform").pvalue]
    return min(min(values) * len(values), 1.0)


def calibrate(case, replicates=REPLICATES):
    blank = _data(case, np.arange(case.rows) % 2 if case.columns else np.cos(np.arange(case.rows)))
    model = case.model.resolve(blank)
    truths = _simulated(model, blank, replicates, seed=1)
    datas = [_data(case, y) for y in truths.pop("y")]
    with warnings.catch_warnings(action="ignore", category=jsm.ConvergenceWarning):
        options = {"chains": _CHAINS, "draws": _DRAWS, "thin": case.thin, "keep": case.keep}
        fits = jsm.fit_many(model, datas, paths=1, **options)
    names = [name for name in fits[0].diagnostics.rhat if name in truths]
    prior = _simulated(model, blank, replicates * _RANKED, seed=2)
    random, ranks, control = np.random.default_rng(3), [], []
    for i, (fit, data) in enumerate(zip(fits, datas, strict=True)):
        truth = {name: x[i] for name, x in truths.items()}
        draws = {name: x.reshape(-1, *x.shape[2:]) for name, x in fit.draws.items()}
        ranks.append(_ranks(fit.model, truth, draws, data, names, random))
        returned = {name: prior[name][i::replicates] for name in draws if name in prior}
        control.append(_ranks(fit.model, truth, returned, data, names, random))
    ranks, control = np.array(ranks), np.array(control)
    return {
        "statistics": ranks.shape[1],
        "p": least_p_value(ranks),
        "log_likelihood_p": least_p_value(ranks[:, -1:]),
        "control_p": least_p_value(control),
    }


def compare(_name, options):
    print(
        f"{'':24}{'statistics':>11}{'p, all':>11}{'p, log lik':>11}{'p, prior':>11}{'seconds':>9}"
    )
    jsm.use_cores()
    results = {}
    for name in options.only or CASES:
        start = time.perf_counter()
        results[name] = result = calibrate(CASES[name])
        figures = "".join(f"{x:11.2g}" for x in result.values())
        print(f"{name:24}{figures}{time.perf_counter() - start:9.0f}", flush=True)
        jax.clear_caches()
    agree = all(each["p"] > LEVEL > each["control_p"] for each in results.values())
    print("Every model is calibrated, and no control is." if agree else "CALIBRATION FAILED")
    return {"replicates": REPLICATES, "results": results, "agree": agree}
