"""Reference posteriors, and what it means to match one."""

import json
from pathlib import Path

import numpy as np

import jsm
from jsm import priors

ROOT = Path(__file__).parents[1]
MIN_ESS = 4000
ERRORS_ALLOWED = 4
_LONG_TAILED = {"mu", "nu", "tau"}


def load(name):
    case = json.loads((ROOT / "tests/reference" / f"{name}.json").read_text())
    folder = "configs" if (ROOT / "configs" / case["data"]).exists() else "tests/reference"
    text = f"{case['response']} ~ {' + '.join(case['predictors'])}"
    return case, jsm.formula(text, ROOT / folder / case["data"])


def stackloss():
    return load("stackloss_t4")[1]


def _prior(entry):
    if not isinstance(entry, dict):
        return priors.Jeffreys() if entry == "jeffreys" else entry
    if entry["family"] == "horseshoe":
        return priors.Horseshoe(entry["tau_scale"], standardize=False)
    if entry["family"] == "lasso":
        return priors.Lasso(entry.get("lambda"), _prior(entry.get("lambda2")), standardize=False)
    kinds = {
        "flat": priors.Flat,
        "normal": priors.Normal,
        "gamma": priors.Gamma,
        "inverse_gamma": priors.InverseGamma,
    }
    return kinds[entry["family"]](**{key: value for key, value in entry.items() if key != "family"})


def categorical_model_of(case):
    links = {"probit": jsm.Normal(), "logit": jsm.Logistic(), "robit": jsm.StudentT(4.0)}
    kinds = {"binary": jsm.Binary, "ordinal": jsm.Ordinal, "multinomial": jsm.Multinomial}
    level = case.get("intercept_prior") or case["cutpoint_prior"]
    return kinds[case["model"]](links[case["link"]["family"]], _prior(case["prior"]), _prior(level))


def model_of(case):
    families = {
        "student_t": jsm.StudentT,
        "normal": jsm.Normal,
        "laplace": jsm.Laplace,
        "slash": jsm.Slash,
        "logistic": jsm.Logistic,
    }
    families["asymmetric_laplace"] = lambda q: jsm.AsymmetricLaplace(q)
    parameters = {key: _prior(value) for key, value in case["errors"].items() if key != "family"}
    errors = families[case["errors"]["family"]](**parameters)
    return jsm.Regression(
        errors,
        *(_prior(case[key]) for key in ("prior", "intercept_prior", "sigma2_prior")),
        adjust_covariance=False,
    )


def _by_reference_name(case, draws):
    columns = {name: np.asarray(x, float) for name, x in draws.items()}
    columns |= zip(case["predictors"], np.moveaxis(columns.pop("beta"), 2, 0), strict=True)
    for name in [name for name, x in columns.items() if x.ndim == 3]:
        for k, x in enumerate(np.moveaxis(columns.pop(name), 2, 0)):
            columns[f"cutpoint_{k}" if name == "cutpoints" else f"{name}[{k + 1}]"] = x
    return columns


def assert_matches(case, draws):
    assert_agree(_by_reference_name(case, draws), case["posterior"], MIN_ESS)


def assert_agree(columns, posterior, least_ess):
    assert set(columns) == set(posterior)
    found = jsm.diagnose(columns)
    for name, expected in posterior.items():
        x = columns[name]
        assert min(found.ess_bulk[name], found.ess_tail[name]) >= least_ess, name
        gaps = {
            "mean": (x.mean() - expected["mean"])
            / np.hypot(found.mcse_mean[name], expected["mcse_mean"])
        }
        if name in _LONG_TAILED:
            for level in (5, 50, 95):
                below, share = x <= expected[f"q{level:02}"], level / 100
                error = jsm.diagnose({"below": below}).mcse_mean["below"]
                reference_error = np.sqrt(share * (1 - share) / expected["ess"])
                gaps[level] = (below.mean() - share) / np.hypot(error, reference_error)
        else:
            gaps["sd"] = (x.std() - expected["sd"]) / np.hypot(
                found.mcse_sd[name], expected["mcse_sd"]
            )
        assert all(abs(gap) < ERRORS_ALLOWED for gap in gaps.values()), (name, gaps)


def assert_means(draws, expected, slack=0.0):
    """Posterior means against exact ones, within Monte Carlo error plus `slack`."""
    found = jsm.diagnose({name: np.asarray(draws[name], float) for name in expected})
    for name, value in expected.items():
        gap = np.abs(np.asarray(draws[name], float).mean(axis=(0, 1)) - value)
        assert np.all(found.ess_bulk[name] > 1000), name
        assert np.all(gap <= ERRORS_ALLOWED * found.mcse_mean[name] + slack), (name, gap)
