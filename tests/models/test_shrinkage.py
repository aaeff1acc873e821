import dataclasses

import jax
import numpy as np
import pytest
from sklearn import linear_model

import jsm
import references
from jsm import priors
from jsm.common.arrays import cast_floats
from jsm.inputs.configs import load_config
from jsm.models.shrinkage import block
from jsm_kernels.conditionals import shrunk
from variants import DTYPES, alternating

pytestmark = pytest.mark.usefixtures("brief_runs")

FLAT, JEFFREYS = priors.Flat(), priors.Jeffreys()


def wide(seed=0, n=50, p=500):
    random = np.random.default_rng(seed)
    return random.normal(size=(n, p)), random.normal(size=n)


@alternating(name=["diabetes_horseshoe", "diabetes_lasso", "diabetes_lasso_fixed"], dtype=DTYPES)
@pytest.mark.usefixtures("long_run")
def test_references_match(name, dtype):
    case, data = references.load(name)
    model = references.model_of(case)
    if dtype == np.float32 and name == "diabetes_lasso":  # sets up in float32 too
        draws = dict(jsm.sample(jax.random.key(0), model, data, draws=10_000))
    else:
        draws = dict(jsm.fit(model, data, draws=10_000, dtype=dtype).draws)
    assert draws["beta"].dtype == dtype
    if "tau" in draws:
        draws["log_tau"] = np.log(draws["tau"])
    if "penalty" in draws:
        draws["lambda"] = draws.pop("penalty")
    references.assert_matches(case, draws)


@pytest.mark.parametrize(("n", "p"), [(30, 6), (7, 90), (300, 2000)])
def test_integrating_the_coefficients_out_equals_the_dense_calculation(n, p):
    random = np.random.default_rng(0)
    columns, beta, targets = (random.normal(size=size) for size in [(p, n), p, (2, n)])
    weights, deviations = random.exponential(size=n), random.exponential(size=p)
    deviations[1] = beta[1] = 0

    @jax.jit
    def collapse(design, targets):
        design = design.apply_weights(weights)
        return design.norms, design.collapse(design.inner(deviations), deviations, beta, targets)

    norms, found = collapse(shrunk.build_design(columns), targets)
    covariance = np.diag(1 / weights) + columns.T * deviations**2 @ columns
    both = np.stack([targets[0] + beta @ columns, targets[1]])
    assert len(found.root) == min(n, p)
    if p < n:
        by_qr = (
            shrunk.build_design(columns)
            .apply_weights(weights)
            .collapse_by_qr(deviations, beta, targets)
        )
        jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-10), by_qr, found)
    np.testing.assert_allclose(norms, columns**2 @ weights)
    np.testing.assert_allclose(found.products, both @ np.linalg.solve(covariance, both.T))
    np.testing.assert_allclose(found.log_determinant, np.linalg.slogdet(weights * covariance)[1])


def test_ridge_with_a_control_weights_an_offset_and_a_mask_matches_the_closed_form():
    random = np.random.default_rng(0)
    X, weights = random.normal(5, [1, 30, 0.1], (14, 3)), random.uniform(0.5, 2, 14)
    y, offset = X @ [1, 0.05, 0] + random.normal(size=14), random.normal(size=14)
    padded = np.where(np.arange(14)[:, None] < 12, X, np.nan)
    data = jsm.Data(y + offset, padded, weights=weights, offset=offset, mask=np.arange(14) < 12)
    prior = priors.Ridge(tau=0.3, exclude=[1], controls=FLAT)
    fit = jsm.fit(jsm.Regression(jsm.Normal(), prior, FLAT, JEFFREYS), data, draws=5000)
    X, y, weights = X[:12], y[:12], weights[:12]
    design = np.column_stack([np.ones(12), X])
    penalty = np.diag([0, X[:, 0].var(), 0, X[:, 2].var()]) / 0.09
    inverse = np.linalg.inv(design.T * weights @ design + penalty)
    mean = inverse @ design.T @ (weights * y)
    sigma2 = (weights * y) @ (y - design @ mean) / (12 - 2 - 2)
    b = np.dstack([fit.draws["intercept"], fit.draws["beta"]])
    references.assert_means(
        {"b": b, "squares": (b - mean) ** 2, "sigma2": fit.draws["sigma"] ** 2},
        {"b": mean, "squares": sigma2 * np.diag(inverse), "sigma2": sigma2},
    )
    factors = 1 / (1 + 0.09 * weights @ (X - X.mean(axis=0)) ** 2 / X.var(axis=0)) * [1, 0, 1]
    np.testing.assert_allclose(fit.summary()["shrinkage"][1:4], factors)


def test_rescaling_a_column_changes_only_its_own_units_and_resolving_changes_nothing():
    model, data, *_ = load_config(references.ROOT / "configs/diabetes_horseshoe.toml")
    factors = np.array([1, 1e-3, 1e6, *np.ones(7)])
    rescaled = jsm.Data(data.y, data.X * factors, labels=data.labels)
    fit = jsm.fit(model, data)
    assert fit.model.beta.tau.scale == pytest.approx(3 / 5 / np.sqrt(442))
    for other, units in ((jsm.fit(model, rescaled), factors), (jsm.fit(fit.model, data), 1)):
        gaps = (other.draws["beta"] * units).mean(axis=(0, 1)) - fit.draws["beta"].mean(axis=(0, 1))
        assert np.all(np.abs(gaps) < 6 * fit.diagnostics.mcse_mean["beta"])
        np.testing.assert_allclose(
            other.rows["shrinkage"].mean, fit.rows["shrinkage"].mean, atol=0.02
        )
    assert len(fit.outliers()) == 442 and list(fit.draws)[2:] == ["sigma", "nu", "tau"]


@pytest.mark.filterwarnings("ignore::jsm.ConvergenceWarning")
@alternating(dtype=DTYPES[::-1])
@pytest.mark.usefixtures("long_run")
def test_horseshoe_keeps_moving_on_pure_noise_and_beside_a_huge_coefficient(dtype):
    (X, noise), model = wide(), jsm.Regression(jsm.Normal(), priors.Horseshoe())
    X[:, 3] = 7
    for size in (0, 1e6):
        fit = jsm.fit(model, jsm.Data(noise + size * X[:, 0], X), chains=2, draws=2000, dtype=dtype)
        for name in ("tau", "sigma"):
            assert np.all((fit.draws[name] > 0) & np.isfinite(fit.draws[name]))
            assert fit.diagnostics.ess_bulk[name] > 50
        assert np.mean(np.diff(fit.draws["beta"][:, -200:], axis=1) != 0, axis=(0, 1)).min() > 0.3
        assert abs(fit.draws["beta"][..., 0].mean() - size) < 0.5
        assert 0.5 < np.median(fit.draws["sigma"]) < 1.3
    text = repr(fit)
    assert len(text.splitlines()) < 45 and "beta[0] " in text and "Not printed: 475 coeff" in text
    assert len(fit.summary()) == 503 and "constant column 'beta[3]'" in text
    assert fit.rows["shrinkage"].mean[0] < 1e-6 and np.median(fit.rows["shrinkage"].mean) > 0.9


@pytest.mark.parametrize(
    ("prior", "precision"), [(priors.Horseshoe(), "float32"), (priors.Ridge(), "float64")]
)
def test_modes_far_from_zero_are_found(prior, precision):
    X, noise = wide(n=80, p=8)
    years, dummy = X.copy(), X.copy()
    years[:, 0] = 1990 + np.arange(80) % 31
    years[:, 1], dummy[:, 0] = years[:, 0] ** 2, np.arange(80) < 5
    for X, beta in ((years, [-802, 0.2]), (dummy, [1e4, -2])):
        fit = jsm.fit(
            jsm.Regression(beta=prior), jsm.Data(X[:, :2] @ beta + noise, X), dtype=precision
        )
        found = fit.summary().iloc[1:3]
        assert np.all(np.abs(found["mean"] - beta) < 4 * found["sd"])
        assert fit.draws["sigma"].mean() < 1.2


@pytest.mark.filterwarnings("ignore::jsm.ConvergenceWarning")
@pytest.mark.parametrize(("p", "dtype"), [(8, "float32"), (60, "float64")])
@pytest.mark.usefixtures("long_run")
def test_every_chain_shares_an_effect_among_dependent_columns(p, dtype):
    X, noise = wide(n=42, p=p)
    X[:, 1] = 2 - X[:, 0]
    X[:, 2:5] = np.eye(3)[np.arange(42) % 3]  # any two levels can stand for all three
    y = 300 * X[:, 0] + (X[:, 2] - X[:, 3]) * 500 * (p == 8) + noise
    model = jsm.Regression(jsm.Normal(), priors.Horseshoe())
    beta = jsm.fit(model, jsm.Data(y, X), draws=3000, dtype=dtype).draws["beta"]
    shares = np.mean(np.abs(beta) > 150, axis=1)
    np.testing.assert_allclose(shares[:, :2], 0.5, atol=0.1)
    assert p > 8 or np.all((shares[:, 2:5] > 0.2) & (shares[:, 2:5] < 0.95))


def test_lasso_drawn_coordinatewise_equals_joint_draw(monkeypatch):
    X, noise = wide(n=150, p=45)
    data, model = jsm.Data(X[:, 0] + noise, X), jsm.Regression(jsm.Normal(), priors.Lasso())
    assert (
        model.convert(data, float, np)[0]
        .bind(data.cast())
        .posterior.predictor.shrunk.is_well_conditioned
    )
    in_turn = jsm.fit(model, data, draws=4000)
    monkeypatch.setattr(block, "_COSTLY_ORDER", 100)
    at_once = jsm.fit(model, data, chains=2, draws=4000)
    for name, draws in in_turn.draws.items():
        gaps = draws.mean(axis=(0, 1)) - at_once.draws[name].mean(axis=(0, 1))
        errors = np.hypot(in_turn.diagnostics.mcse_mean[name], at_once.diagnostics.mcse_mean[name])
        assert np.all(np.abs(gaps) < 4 * errors), name


def test_repeated_columns_get_a_note_and_tied_responses_are_rejected():
    X, y = wide(n=9, p=4)
    X[:, 3] = 2 - 3 * X[:, 1]
    data = jsm.Data(np.where(np.arange(9) < 5, 0, y), X)
    with pytest.raises(jsm.InputError, match="5 of 9 responses equal 0"):
        jsm.fit(jsm.Regression(beta=priors.Lasso()), data)
    model = jsm.Regression(beta=priors.Lasso(), sigma2=priors.InverseGamma(1, 1))
    model, data = model.convert(data, float, np)
    notes = " ".join(model.bind(data).list_notes(data))
    assert "5 of 9" in notes and "cannot tell columns 'beta[1]', 'beta[3]' apart" in notes


ERRORS = [
    *(jsm.Cauchy(), jsm.Laplace(), jsm.Logistic(), jsm.Slash(), jsm.Stable(), jsm.Contaminated()),
    *(jsm.AsymmetricLaplace(0.3), jsm.VarianceGamma(), jsm.NormalInverseGaussian()),
    *(jsm.HyperbolicSkewT(), jsm.GeneralizedHyperbolic()),
]
SYMMETRIC = [*ERRORS[:6], jsm.AsymmetricLaplace(), jsm.VarianceGamma(skew=0.0)]


@pytest.mark.parametrize("i", range(len(ERRORS)))
def test_priors_and_errors_combine(i):
    prior = [
        *map(priors.Shrink, SYMMETRIC),
        priors.Horseshoe(slab=2),
        priors.Lasso(),
        priors.Ridge(),
    ][i]
    X, y = wide(n=6, p=3 + 5 * (i % 2))
    data = jsm.Data(y, X, intercept=i != 1, censoring=[0, 0, 0, 0, 1, -1] if i % 3 == 0 else None)
    model, data = jsm.Regression(ERRORS[-1 - i], prior).convert(data, np.float64, np)
    bound = cast_floats(model.bind(data), np.float32, np)

    def one_draw(key, sampler):
        return sampler.convert_state_to_draw(
            key, sampler.sweep(key, sampler.init(key, 0)), ("precisions",)
        )

    with jax.enable_x64(False):
        shapes = jax.eval_shape(one_draw, jax.random.key(0), bound)
    assert shapes["beta"].shape == X.shape[1:] and set(model.errors.priors) < set(shapes)


@pytest.mark.parametrize(("is_wide", "sigma2"), [(False, None), (True, 0.25)])
def test_lasso_mode_equals_scikit_learn(is_wide, sigma2):
    data = references.load("diabetes_lasso")[1]
    X, y = wide(p=200) if is_wide else (data.X, data.y)
    penalty = 10 if is_wide else 1.5
    prior = priors.Lasso(penalty, standardize=is_wide)
    model = jsm.Regression(jsm.Normal(), prior, FLAT, sigma2 or JEFFREYS)
    estimate = jsm.em(model, jsm.Data(y, X), posterior=True)
    assert estimate.converged and np.all(np.diff(estimate.trace) >= 0)
    sigma, spreads = float(estimate.params.get("sigma", 0.5)), X.std(axis=0) if is_wide else 1
    peer = linear_model.Lasso(penalty * sigma / len(y), tol=1e-14, max_iter=10**6).fit(
        X / spreads, y
    )
    beta = np.asarray(estimate.params["beta"])
    np.testing.assert_allclose(beta * spreads, peer.coef_, rtol=1e-5, atol=1e-7)
    assert np.array_equal(beta == 0, peer.coef_ == 0) and 0 < np.sum(beta == 0) < len(beta)
    assert float(estimate.params["intercept"]) == pytest.approx(peer.intercept_, abs=1e-6)
    if not is_wide:
        squares, size = np.sum((y - peer.predict(X)) ** 2), penalty * np.abs(beta).sum()
        assert squares / sigma**2 + size / sigma == pytest.approx(442 + 10 + 2)


def test_lasso_mode_under_t_errors_balances_each_coefficient():
    X, y = wide(p=8)
    y = np.append(y[1:], 90) + 2 * X[:, 0]
    prior = priors.Lasso(5, standardize=False, exclude=[7], controls=FLAT)
    estimate = jsm.em(jsm.Regression(jsm.StudentT(), prior, FLAT), jsm.Data(y, X), posterior=True)
    intercept, beta, sigma = (
        np.asarray(estimate.params[n]) for n in ("intercept", "beta", "sigma")
    )
    pulls = X.T @ (np.asarray(estimate.weights) * (y - intercept - X @ beta)) / sigma / 5
    expected = np.where(beta == 0, np.clip(pulls, -1, 1), np.sign(beta)) * (np.arange(8) < 7)
    np.testing.assert_allclose(pulls, expected, atol=1e-4)
    assert estimate.converged and estimate.standard_errors is None and 0 < np.sum(beta == 0) < 7


def test_factor_is_excluded_by_its_name():
    table = {"y": [1.0, 3, 2, 5, 4, 7], "g": list("abcabc"), "x": [1.0, 2, 3, 5, 8, 9]}
    data = jsm.formula("y ~ x * g", table)
    model = jsm.Regression(beta=priors.Lasso(exclude="g")).resolve(data)
    assert [data.column_names[j] for j in model.beta.exclude] == ["g[T.b]", "g[T.c]"]


def fitted(prior, data=None, **parts):
    data = data or references.stackloss()
    return jsm.fit(dataclasses.replace(jsm.Regression(beta=prior), **parts), data)


def mode(prior, errors=None):
    model = jsm.Regression(errors or jsm.Normal(), prior)
    return jsm.em(model, references.stackloss(), posterior=True)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: priors.Lasso(1, 1), "penalty or penalty_squared, not both"),
        (lambda: priors.Lasso(-1), "penalty of Lasso must be above 0"),
        (lambda: priors.Lasso(JEFFREYS), "posterior does not exist"),
        (lambda: priors.Horseshoe(1, signals=3), "scale or signals, not both"),
        (lambda: priors.Horseshoe(slab=priors.Normal()), "allows other values"),
        (lambda: priors.Ridge(priors.Gamma(1, 1)), "scale of Ridge must be a number"),
        (lambda: priors.Ridge(exclude=[True]), "names or positions"),
        (lambda: priors.Shrink(jsm.NormalInverseGaussian()), "NormalInverseGaussian.* is skewed"),
        (lambda: priors.Shrink(jsm.AsymmetricLaplace(0.9)), "is skewed"),
        (lambda: priors.Shrink("laplace"), "takes a family"),
        (lambda: fitted(priors.Ridge(exclude="airflow")), "did you mean 'air_flow'"),
        (lambda: fitted(priors.Ridge(exclude=[3])), "position 3, but X has 3"),
        (lambda: fitted(priors.Ridge(exclude=range(3))), "no column to shrink"),
        (lambda: fitted(priors.Ridge(exclude="a"), jsm.Data([1, 2], np.eye(2))), "no names"),
        (lambda: fitted(priors.Horseshoe(signals=3)), "signals of Horseshoe must be .*below 3"),
        (
            lambda: fitted(priors.Ridge(), jsm.Data(*[np.arange(9.0)] * 2), sigma2=JEFFREYS),
            "one plane",
        ),
        (lambda: mode(priors.Horseshoe()), "no mode for Horseshoe"),
        (lambda: mode(priors.Lasso()), "fixed penalty"),
        (lambda: mode(priors.Lasso(1), jsm.Laplace()), "with Laplace errors"),
    ],
)
def test_invalid_input_is_rejected(attempt, message):
    with pytest.raises(jsm.InputError, match=message):
        attempt()
