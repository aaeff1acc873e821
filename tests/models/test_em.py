import jax
import numpy as np
import pytest
from scipy import optimize, stats

import jsm
import references
from independent_laws import LAWS
from jsm import priors

pytestmark = pytest.mark.usefixtures("brief_runs")


def vector(params):
    return np.hstack(
        [params[name] for name in ("intercept", "beta", "sigma", "nu") if name in params]
    )


def assert_climbed(estimate):
    assert estimate.converged and np.all(np.diff(estimate.trace) >= 0)
    assert np.isfinite(estimate.weights).all()


@pytest.mark.parametrize(
    ("name", "errors"),
    [
        ("stackloss_ml_t4", jsm.StudentT(4)),
        ("stackloss_ml_t_nu", jsm.StudentT()),
        ("stackloss_ml_lad", jsm.Laplace()),
    ],
)
def test_maximum_likelihood_matches(name, errors, dtype):
    case, data = references.load(name)
    estimate = jsm.em(jsm.Regression(errors), data)
    assert_climbed(estimate)
    rough = dtype == np.float32
    np.testing.assert_allclose(
        vector(estimate.params), list(case["estimate"].values()), rtol=5e-3 if rough else 1e-5
    )
    np.testing.assert_allclose(
        estimate.log_likelihood, case["log_likelihood"], atol=1e-4 if rough else 1e-7
    )
    np.testing.assert_allclose(estimate.trace[-1], estimate.log_likelihood, rtol=1e-6)
    assert (estimate.standard_errors is None) == ("lad" in name)


@pytest.mark.parametrize("quantile", [0.5, 0.03, 0.9])
@pytest.mark.parametrize("ties", [False, True])
def test_quantile_fits_reach_the_linear_programming_optimum(quantile, ties):
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 4))
    y = X.sum(axis=1) + random.standard_t(2, 400)
    data = jsm.Data(np.round(y), np.round(X)) if ties else jsm.Data(y, X)
    estimate = jsm.em(jsm.Regression(jsm.AsymmetricLaplace(quantile)), data)
    assert_climbed(estimate)
    residuals = data.y - data.design @ vector(estimate.params)[:-1]
    dual = optimize.linprog(
        -data.y, A_eq=data.design.T, b_eq=np.zeros(5), bounds=(quantile - 1, quantile)
    )
    assert np.sum(residuals * (quantile - (residuals < 0))) == pytest.approx(-dual.fun, abs=1e-6)
    assert float(estimate.params["sigma"]) == pytest.approx(-dual.fun / 400)


@pytest.mark.parametrize("ties", [False, True])
def test_tall_quantile_fits_meet_the_conditions_for_the_optimum(ties):
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=30_000), np.arange(30_000) // 3 == 4001])
    y = X @ [1, 50] + random.standard_t(2, 30_000) * (1 + np.abs(X[:, 0]))
    data = jsm.Data(np.round(y), np.round(X)) if ties else jsm.Data(y, X)
    estimate = jsm.em(jsm.Regression(jsm.AsymmetricLaplace(0.8)), data)
    assert_climbed(estimate)
    residuals = data.y - data.design @ vector(estimate.params)[:-1]
    zero = np.abs(residuals) < 1e-7
    pull = data.design[~zero].T @ (0.8 - (residuals[~zero] < 0))
    balance = optimize.linprog(
        0 * y[zero], A_eq=data.design[zero].T, b_eq=-pull, bounds=(-0.2, 0.8)
    )
    assert balance.success


def test_quantile_fit_does_not_depend_on_the_size_of_an_outlying_value(dtype):
    data, model = references.stackloss(), jsm.Regression(jsm.Laplace())
    y = np.where(np.arange(21) == 3, 1e8, data.y)
    clean, wild = (vector(jsm.em(model, jsm.Data(each, data.X)).params) for each in (data.y, y))
    np.testing.assert_allclose(wild, [*clean[:-1], 1e8 / 21], rtol=2e-3)


def test_variance_gamma_ascends_past_its_cusp():
    random = np.random.default_rng(1)
    x, weights = random.normal(size=25), np.ones(25)
    data = jsm.Data(x + random.normal(size=25) + 30 * (x > 1), x, weights=weights)
    estimate = jsm.em(jsm.Regression(jsm.VarianceGamma(1.0, 0.0)), data)
    assert_climbed(estimate)
    laplace = jsm.em(jsm.Regression(jsm.Laplace()), data)
    assert float(estimate.log_likelihood) == pytest.approx(float(laplace.log_likelihood), abs=1e-5)
    assert np.isnan(vector(estimate.standard_errors)).all()


@pytest.mark.parametrize(
    "name",
    ["normal", "logistic", "slash", "stable", "contaminated", "variance-gamma", "hyperbolic"],
)
def test_each_family_reaches_a_maximum_with_the_right_curvature(name):
    (family, law), random = LAWS[name], np.random.default_rng(1)
    x, weights = random.normal(size=25), random.uniform(0.5, 2, 25)
    y = 1 + x + random.standard_t(4, 25)
    estimate = jsm.em(jsm.Regression(family), jsm.Data(y, x, weights=weights))
    assert_climbed(estimate)

    def log_likelihood(p):
        scales = p[2] / np.sqrt(weights)
        return np.sum(law.logpdf((y - p[0] - p[1] * x) / scales) - np.log(scales))

    best, steps = vector(estimate.params), 1e-3 * np.eye(3)
    assert float(estimate.log_likelihood) == pytest.approx(log_likelihood(best), abs=1e-4)
    assert all(log_likelihood(best + 5 * step) < log_likelihood(best) for step in [*steps, *-steps])
    if name in ("normal", "logistic", "slash", "hyperbolic"):
        signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
        hessian = [
            [
                sum(s * t * log_likelihood(best + s * a + t * b) for s, t in signs) / 4e-6
                for a in steps
            ]
            for b in steps
        ]
        errors = np.sqrt(np.diag(np.linalg.inv(-np.array(hessian))))
        np.testing.assert_allclose(vector(estimate.standard_errors), errors, rtol=1e-3)


def test_shape_parameters_of_a_skewed_family_are_estimated():
    y = stats.norminvgauss(2, 1).rvs(2000, random_state=0)
    estimate = jsm.em(jsm.Regression(jsm.NormalInverseGaussian()), jsm.Data(y))
    assert_climbed(estimate)
    assert float(estimate.log_likelihood) == pytest.approx(
        -stats.norminvgauss.nnlf(stats.norminvgauss.fit(y), y), abs=1e-3
    )


@pytest.mark.parametrize("laplace", [False, True])
def test_posterior_mode(laplace):
    data = references.stackloss()
    errors = jsm.Laplace() if laplace else jsm.StudentT()
    model = jsm.Regression(
        errors, priors.Normal(0, 0.3), priors.Normal(0, 10), priors.InverseGamma(2, 3)
    )
    estimate = jsm.em(model, data, posterior=True)
    assert_climbed(estimate)

    def loss(p):
        law = stats.laplace(0, p[4]) if laplace else stats.t(p[5], 0, p[4])
        value = (
            law.logpdf(data.y - data.design @ p[:4]).sum()
            + stats.norm.logpdf(p[:4], 0, [10, 0.3, 0.3, 0.3]).sum()
        )
        return (
            -value
            - stats.invgamma(2, scale=3).logpdf(p[4] ** 2)
            - (0 if laplace else np.log(p[5]) - 0.1 * p[5])
        )

    best = vector(estimate.params)
    assert optimize.minimize(loss, best, method="Nelder-Mead").fun > loss(best) - 1e-7


def test_exact_fit_has_a_zero_scale_alone_in_its_batch(dtype):
    x = np.arange(12.0)
    ys = np.stack([np.where(x == 7, 500, 3 * x + 1), x + np.sin(x), np.where(x == 1, np.nan, x)])
    estimate = jax.jit(jax.vmap(lambda y: jsm.em(jsm.Regression(jsm.StudentT(4)), jsm.Data(y, x))))(
        ys
    )
    np.testing.assert_allclose(
        [estimate.params["intercept"][0], estimate.params["beta"][0, 0]], [1, 3], atol=1e-4
    )
    assert estimate.params["sigma"][0] == 0 and estimate.log_likelihood[0] == np.inf
    assert estimate.weights[0, 7] < 1e-9 and 0.3 < estimate.params["sigma"][1] < 1
    assert estimate.converged.tolist() == [True, True, False] and np.isnan(
        estimate.params["beta"][2]
    )


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (jsm.Regression(shared_scale=True), jsm.Data([1, 2]), "shared_scale"),
        (jsm.Regression(), jsm.Data([1, 2], censoring=[0, 1]), "censored"),
        (jsm.Regression(jsm.StudentT(priors.Grid([1, 2]))), jsm.Data([1, 2]), "grid prior on nu"),
        (jsm.Regression(jsm.VarianceGamma(0.6)), jsm.Data([1, 2]), "a maximum at every row"),
        (jsm.Regression(jsm.AsymmetricLaplace(priors.Beta(1, 1))), jsm.Data([1, 2]), "fix it"),
        (
            jsm.Regression(),
            jsm.Data([1, 2, 4], [5, 5, 5]),
            r"no unique maximum: column 'beta\[0\]' is constant",
        ),
    ],
)
def test_invalid_input_is_rejected(model, data, message):
    with pytest.raises(jsm.InputError, match=message):
        jsm.em(model, data)
