"""The other families, censoring and the shared scale, against independent answers."""

import types

import numpy as np
import pytest
from scipy import interpolate, stats

import jsm
import references
from examples.own_family import NormalOrCauchy
from independent_laws import LAWS
from jsm import priors
from variants import alternating

Y = np.array([-1.4, 0.2, 0.5, 0.9, 1.1, 1.3, 1.8, 2.4, 3.0, 9.0])
LEVEL, SIGMA = np.meshgrid(np.linspace(-7, 9, 321), np.geomspace(0.1, 15, 121))
OWN = (
    NormalOrCauchy(0.2),
    types.SimpleNamespace(
        logpdf=lambda x: np.log(0.8 * stats.norm.pdf(x) + 0.2 * stats.cauchy.pdf(x))
    ),
)


def location_scale(errors):
    return jsm.Regression(errors, intercept=priors.Normal(0, 2), sigma2=priors.InverseGamma(3, 3))


def assert_matches_quadrature(fit, log_likelihood):
    log_mass = log_likelihood - LEVEL**2 / 8 - 6 * np.log(SIGMA) - 3 / SIGMA**2
    mass = np.exp(log_mass - log_mass.max())
    exact = {"intercept": LEVEL, "sigma": SIGMA, "square": LEVEL**2}
    draws = fit.draws | {"square": fit.draws["intercept"] ** 2}
    references.assert_means(draws, {name: np.average(x, weights=mass) for name, x in exact.items()})


@pytest.mark.parametrize("name", ["stackloss_slash", "stackloss_logistic", "engel_quantile90"])
def test_references_match(name):
    case, data = references.load(name)
    dtype = "float32" if "slash" in name else "float64"
    references.assert_matches(
        case, jsm.fit(references.model_of(case), data, draws=10_000, dtype=dtype).draws
    )


@alternating(name=[*LAWS, "own"])
def test_location_and_scale_match_quadrature(name):
    (family, law), knots = (LAWS | {"own": OWN})[name], np.sinh(np.linspace(-5.8, 5.8, 1201))
    log_density = interpolate.PchipInterpolator(knots, np.maximum(law.logpdf(knots), -700))
    log_likelihood = log_density((Y - LEVEL[..., None]) / SIGMA[..., None]).sum(axis=-1) - len(
        Y
    ) * np.log(SIGMA)
    assert_matches_quadrature(
        jsm.fit(location_scale(family), jsm.Data(Y), draws=5000), log_likelihood
    )


def test_censoring_of_every_kind_matches_quadrature():
    table = {
        "y": Y,
        "kind": ["left", "interval", *["none"] * 6, "right", "right"],
        "top": [np.nan, 1.5, *[np.nan] * 8],
    }
    data = jsm.formula("y ~ .", table, censoring="kind", upper="top")
    law = stats.t(3, LEVEL[..., None], SIGMA[..., None])
    terms = [
        law.logcdf(Y[:1]),
        np.log(law.cdf(1.5) - law.cdf(Y[1])),
        law.logpdf(Y[2:8]),
        law.logsf(Y[8:]),
    ]
    fit = jsm.fit(location_scale(jsm.StudentT(3)), data, draws=5000)
    assert_matches_quadrature(fit, sum(each.sum(axis=-1) for each in terms))
    assert "(4 censored)" in repr(fit)


def test_tobit_with_most_rows_at_the_limit():
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    y = -0.6 + x + noise
    fit = jsm.fit(
        jsm.Regression(jsm.Normal()), jsm.Data(np.maximum(y, 0), x, censoring=-1 * (y < 0))
    )
    summary = fit.summary()
    assert not fit.notes and np.all(np.abs(summary["mean"] - [-0.6, 1, 1]) < 3 * summary["sd"])


@pytest.mark.parametrize("width", [1, 300])
def test_binned_responses_scale_the_default_prior_from_their_residuals(width):
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    y = width * np.floor((1000 * x + width * noise) / width)
    data = jsm.Data(y, x, censoring=np.full(300, 2), upper=y + width)
    fit = jsm.fit(jsm.Regression(jsm.Normal()), data)
    assert fit.draws["sigma"].mean() == pytest.approx(width * noise.std(), rel=0.05)


def test_default_contaminated_normal_ignores_a_gross_outlier():
    x, y = np.random.default_rng(0).normal(size=(2, 40))
    fit = jsm.fit(jsm.Regression(jsm.Contaminated()), jsm.Data(np.append(y[1:], 1e6), x))
    assert fit.draws["sigma"].mean() == pytest.approx(y.std(), rel=0.1)
    assert fit.outliers().index[0] == 40


def test_under_a_shared_scale_nu_changes_sigma_but_not_beta():
    data, flat = references.stackloss(), priors.Flat()
    estimate, (squares,), *_ = np.linalg.lstsq(data.design, data.y)
    variances = squares / 15 * np.diag(np.linalg.inv(data.design.T @ data.design))
    for nu in (2, 30):
        model = jsm.Regression(jsm.StudentT(nu), flat, flat, priors.Jeffreys(), shared_scale=True)
        draws = jsm.fit(model, data, draws=5000).draws
        b = np.dstack([draws["intercept"], draws["beta"]])
        below = draws["sigma"] ** 2 < squares / 17 / 2
        exact = {"b": estimate, "squares": variances, "below": stats.f(nu, 17).cdf(0.5)}
        references.assert_means({"b": b, "squares": (b - estimate) ** 2, "below": below}, exact)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: jsm.Regression(jsm.Slash(), shared_scale=True),
            "needs StudentT or Cauchy errors, not Slash",
        ),
        (lambda: jsm.Stable(2.1), "at most 2"),
        (lambda: jsm.Data([1, 2], censoring=["none", "lft"]), "did you mean 'left'"),
        (
            lambda: jsm.Data([1, 2], censoring=[0, 2], upper=[0, 1]).check(),
            "upper above y, in row 2",
        ),
        (
            lambda: jsm.fit(
                jsm.Regression(intercept=priors.Flat()), jsm.Data([1, 2], censoring=[1, 1])
            ),
            "uncensored",
        ),
    ],
)
def test_invalid_input_is_rejected(build, message):
    with pytest.raises(jsm.InputError, match=message):
        build()
