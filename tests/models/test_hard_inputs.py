"""Inputs that have broken other libraries."""

import jax
import numpy as np
import pandas as pd
import pytest

import jsm
import references
from jsm import priors

pytestmark = pytest.mark.usefixtures("brief_runs")
N = 31
YEAR = np.arange(1990.0, 2021)
NOISE, A, B = np.random.default_rng(0).normal(size=(3, N))
FLAT = {"beta": priors.Flat(), "intercept": priors.Flat()}


def coefficients(draws):
    return np.dstack([draws["intercept"], draws["beta"]]).astype(float)


def sample(model, data, dtype):
    """Through `fit` in float64, and in float32 through `sample`, which sets up in float32 too."""
    if dtype == np.float64:
        return jsm.fit(model, data, draws=5000).draws
    return jax.device_get(jsm.sample(jax.random.key(0), model, data, draws=5000))


def rounded(values, dtype):
    return np.asarray(values, dtype).astype(float)


def test_exact_fit_stays_finite_and_is_reported(dtype):
    x = np.arange(12.0)
    data = jsm.Data(np.where(x == 7, 500, 3 * x + 1), x)
    model = jsm.Regression(jsm.StudentT(4))
    draws = sample(model, data, dtype)
    np.testing.assert_allclose(
        coefficients(draws), np.broadcast_to([1, 3], (4, 5000, 2)), atol=1e-2
    )
    assert np.all((draws["sigma"] > 0) & (draws["sigma"] < 1e-2))
    fit = jsm.fit(model, data)
    assert fit.converged and "11 of 12 rows lie exactly on one plane" in fit.notes[0]
    assert fit.outliers().index[0] == 8
    with pytest.raises(jsm.InputError, match="11 of 12 rows lie exactly on one plane"):
        jsm.fit(jsm.Regression(jsm.StudentT(4), sigma2=priors.Jeffreys()), data)


def test_eight_points_on_a_plane_leave_the_default_posterior_proper():
    fit = jsm.fit(jsm.Regression(), references.stackloss(), draws=40_000)
    assert fit.converged and not fit.notes
    assert fit.draws["sigma"].min() > 0.1 and fit.draws["nu"].min() > 1


@pytest.mark.parametrize("given", [{}, FLAT], ids=["default", "flat"])
def test_year_its_square_and_a_huge_response_give_the_centred_posterior(dtype, given):
    t = YEAR - 2005
    y = rounded(1e6 + 0.3 * t + 0.051 * t**2 + NOISE, dtype)
    model = jsm.Regression(**given)
    raw = sample(model, jsm.Data(y, np.column_stack([YEAR, YEAR**2])), dtype)
    centred = sample(model, jsm.Data(y - 1e6, np.column_stack([t, t**2])), dtype)
    slopes = raw["beta"].astype(float)
    shifted = np.dstack([slopes[..., 0] + 4010 * slopes[..., 1], slopes[..., 1]])
    for ours, theirs in [(shifted, centred["beta"]), (raw["sigma"], centred["sigma"])]:
        sd = theirs.std(axis=(0, 1))
        np.testing.assert_allclose(
            ours.mean(axis=(0, 1)) / sd, theirs.mean(axis=(0, 1)) / sd, atol=0.08
        )
        np.testing.assert_allclose(ours.std(axis=(0, 1)), sd, rtol=0.08)
    assert abs(slopes[..., 1].mean() - 0.051) < 0.008


AWKWARD = {
    "near-collinear": (1000 * (A - (A + 1e-3 * B)) + NOISE, [A, A + 1e-3 * B]),
    "rare dummy": (A + 20 * (YEAR == 2000) + NOISE, [A, YEAR == 2000]),
    "mostly ties": (np.where(A > 0.6, 10 + NOISE, 0), [A, B]),
    "huge effect on a minority": (1e4 * (YEAR < 1996) + NOISE, [A, YEAR < 1996]),
    "huge values in a minority": (1e4 * (YEAR < 1996) + NOISE, [A, B]),
    "ties up to rounding": (np.where(A > 0.6, 3 + NOISE, np.where(B > 0, 0.3, 0.1 + 0.2)), [A, B]),
    "tiny noise": (A + B + 1e-4 * NOISE, [A, B]),
    "wild predictor": (B + NOISE, [np.where(YEAR == 2000, 1e9, A), B]),
    "tiny units": (1e-9 * (A + NOISE), [1e9 * A, 1e-9 * B]),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_default_priors_preserve_least_squares(name, dtype):
    y, columns = AWKWARD[name]
    data = jsm.Data(rounded(y, dtype), rounded(np.column_stack(columns), dtype))
    draws = sample(jsm.Regression(jsm.Normal()), data, dtype)
    lengths = np.linalg.norm(data.design, axis=0)
    solver = np.linalg.pinv(data.design / lengths) / lengths[:, None]
    estimate = solver @ data.y
    s = np.sqrt(np.sum((data.y - data.design @ estimate) ** 2) / (N - 3))
    errors = s * np.linalg.norm(solver, axis=1)
    assert np.all(np.abs(coefficients(draws).mean(axis=(0, 1)) - estimate) < 0.1 * errors)
    assert 0.97 * s < np.median(draws["sigma"]) < 1.02 * s


def test_outlying_value_has_bounded_influence_on_the_default_priors_and_the_fit(dtype):
    X, model = np.column_stack([A, B]), jsm.Regression()
    datasets = [jsm.Data(np.where(YEAR == 2000, wild, A + NOISE), X) for wild in (1e4, 1e13)]
    near, far = (jax.tree.leaves(model.resolve(data)) for data in datasets)
    for ours, theirs in zip(near, far, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3)
    draws = sample(model, datasets[1], dtype)
    assert abs(draws["beta"][..., 0].mean() - 1) < 0.6 and 0.3 < draws["sigma"].mean() < 1.2


def test_t_errors_find_a_huge_effect_on_a_minority(dtype):
    data = jsm.Data(1e4 * (YEAR < 1996) + NOISE, np.column_stack([A, YEAR < 1996]))
    assert abs(sample(jsm.Regression(), data, dtype)["beta"][..., 1].mean() - 1e4) < 2


@pytest.mark.usefixtures("long_run")
def test_cluster_of_bad_leverage_points_does_not_capture_the_fit():
    bad = YEAR < 1994
    X = np.column_stack([np.where(bad, 8 + 0.1 * NOISE, A), B])
    data = jsm.Data(np.where(bad, -10, 2 * A) + 0.3 * NOISE, X)
    for seed in range(10):
        fit = jsm.fit(jsm.Regression(), data, draws=5000, seed=seed)
        assert abs(fit.draws["beta"][..., 0].mean() - 2) < 0.3
        assert set(fit.outliers().index[:4]) == {1, 2, 3, 4}


def test_units_change_no_conclusion():
    X, units = np.column_stack([A, B]), np.array([1e-6, 1e4])
    plain = sample(jsm.Regression(), jsm.Data(A + NOISE, X), np.float64)
    scaled = sample(jsm.Regression(), jsm.Data(1e3 * (A + NOISE) + 7, X * units), np.float64)
    np.testing.assert_allclose(scaled["beta"] * units / 1e3, plain["beta"], atol=1e-6)
    np.testing.assert_allclose(scaled["nu"], plain["nu"], rtol=1e-6)


@pytest.mark.parametrize(
    "second", [0 * A, 0 * A + 5.1, A, 3 * A + 1], ids=["zero", "constant", "copy", "affine"]
)
def test_redundant_column_is_named(second, dtype):
    data = jsm.Data(2 * A + NOISE, pd.DataFrame({"first": A, "second": second}))
    fit = jsm.fit(jsm.Regression(), data, draws=5000)
    assert "'second'" in fit.notes[0] and "'second'" in repr(fit.summary()).splitlines()[0]
    draws = sample(jsm.Regression(), data, dtype)
    slope = draws["beta"] @ [1, np.polyfit(A, second, 1)[0]]
    assert abs(slope.mean() - np.polyfit(A, data.y, 1)[0]) < 0.1 and 0.1 < slope.std() < 0.3
    with pytest.raises(jsm.InputError, match=r"flat.*'second'"):
        sample(jsm.Regression(**FLAT), data, dtype)


def test_more_columns_than_rows():
    data = jsm.Data(NOISE[:5], np.random.default_rng(1).normal(size=(5, 8)))
    fit = jsm.fit(jsm.Regression(jsm.Normal()), data)
    assert fit.converged and "no more rows than coefficients" in fit.notes[0]
    with pytest.raises(jsm.InputError, match=r"does not exist.*5 rows and 9 coefficients"):
        jsm.fit(jsm.Regression(**FLAT), data)
    with pytest.raises(jsm.InputError, match=r"does not exist.*Jeffreys"):
        jsm.fit(jsm.Regression(sigma2=priors.Jeffreys()), data)
    with pytest.raises(jsm.InputError, match="does not exist"):
        jsm.fit(jsm.Regression(**FLAT), jsm.Data(data.y, data.X[:, :4]))


@pytest.mark.parametrize("prior", [priors.Flat(), priors.Jeffreys()])
def test_improper_prior_on_nu_is_rejected(prior):
    with pytest.raises(jsm.InputError, match=r"posterior does not exist.*nu"):
        jsm.StudentT(prior)


def test_integers_booleans_lists_and_columns_are_all_float_vectors(dtype):
    y, X = np.round(5 * NOISE), np.column_stack([A > 0, B > 0])
    expected = sample(jsm.Regression(), jsm.Data(y, X.astype(float)), dtype)
    for form in [(y.astype(int), X), (y.tolist(), X.tolist()), (y[:, None], X.astype(np.int8))]:
        draws = sample(jsm.Regression(), jsm.Data(*form), dtype)
        np.testing.assert_array_equal(draws["beta"], expected["beta"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [1, np.nan, 3, np.inf]}, "'y' is missing or infinite in rows 2, 4"),
        ({"y": [1, None, 3]}, "'y' is missing or infinite in row 2"),
        ({"y": np.ma.masked_equal([1, 2, -99], -99)}, "missing or infinite in row 3"),
        (
            {"y": [1, 2], "X": pd.DataFrame({"dose": [1, -np.inf]})},
            "'dose' is missing or infinite in row 2",
        ),
        ({"y": [1, 2], "X": [[1], [2], [3]]}, "X has 3 rows but y has 2"),
        ({"y": [1, 2], "weights": [1]}, "weights has 1 rows but y has 2"),
        ({"y": [1, 2], "weights": [1, -1]}, "'weights' is negative in row 2"),
        ({"y": [1, 2], "weights": [0, 0]}, "no rows that count"),
        ({"y": [1, 2], "mask": [1, np.nan]}, "mask must hold only"),
        ({"y": []}, "no rows"),
        ({"y": [[1, 2], [3, 4]]}, "y must be a vector"),
        ({"y": ["a", "b"]}, "Regression needs numbers, but 'y' holds classes"),
        ({"y": [1, 2], "X": [[1, 2], [3]]}, "X must be an array of numbers"),
        ({"y": [1, 1e300]}, "too large for float64, in row 2"),
        ({"y": [1, 2], "X": np.zeros((2, 5001))}, "limit is 5,000"),
    ],
)
def test_bad_data_are_rejected_by_name(arguments, message):
    with pytest.raises(jsm.InputError, match=message):
        jsm.fit(jsm.Regression(), jsm.Data(**arguments))
    with pytest.raises(jsm.InputError, match=message):
        jsm.sample(jax.random.key(0), jsm.Regression(), jsm.Data(**arguments))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: jsm.StudentT(0), "nu of StudentT must be above 0"),
        (lambda: jsm.StudentT("4"), "must be a number"),
        (lambda: jsm.StudentT(priors.Normal()), "allows other values"),
        (lambda: jsm.StudentT(priors.Grid([0, 1])), "allows other values"),
        (lambda: priors.Grid([3, 2]), "increasing"),
        (lambda: priors.Normal(0, [1, -1]), "sd of Normal must be above 0"),
        (lambda: priors.Beta(1, 1, 2, 1), "below upper"),
        (lambda: jsm.Regression(jsm.StudentT), "errors must be a family"),
        (lambda: jsm.Regression(beta=jsm.Normal()), "prior on beta must be one of priors.Flat"),
        (lambda: jsm.Regression(sigma2=-1), "fixed sigma2 must be above 0"),
        (
            lambda: jsm.Regression(beta=priors.Normal(0, [1, 2])).resolve(jsm.Data(A, B)),
            "2 entries, but needs 1",
        ),
    ],
)
def test_bad_models_are_rejected_by_name(build, message):
    with pytest.raises(jsm.InputError, match=message):
        build()


def test_fixed_sigma_and_no_intercept_give_the_closed_form():
    fit = jsm.fit(
        jsm.Regression(jsm.Normal(), priors.Normal(1, 0.5), sigma2=4), jsm.Data(NOISE, A, False)
    )
    assert list(fit.draws) == ["beta"]
    references.assert_means(fit.draws, {"beta": (A @ NOISE / 4 + 4) / (A @ A / 4 + 4)})


def test_sample_of_tall_data_gives_the_defaults_of_all_of_it():
    random, n = np.random.default_rng(0), 60_000
    X = np.column_stack([random.normal(size=n), np.arange(n) // 2 == 7001, np.arange(n) % 2])
    y = X @ [1000, 1e5, 5] + random.normal(size=n) * (1 + 2 * X[:, 2])
    whole = jsm.Regression().resolve(jsm.Data(y, X))
    assert 0.3 < whole.sigma2.scale < 0.5 and np.isfinite(whole.beta.precision_root).all()
    assert np.abs(whole.beta.precision_root @ [1000, 1e5, 5]).max() < 0.1
    few = jsm.Regression().resolve(jsm.Data(y[:900], X[:900, ::2]))
    padded = jsm.Regression().resolve(jsm.Data(y, X[:, ::2], mask=np.arange(n) < 900))
    assert padded.sigma2.scale == pytest.approx(few.sigma2.scale, rel=0.02)
    assert padded.intercept.mean == few.intercept.mean
