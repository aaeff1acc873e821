"""Modes with different supports: the search finds them, and the jumps give each its share."""

import itertools

import jax
import numpy as np
import pytest

import jsm
import references
from jsm import priors
from support_problems import make_factors, make_opposed_sets

HORSESHOE = jsm.Regression(jsm.Normal(), priors.Horseshoe())
ignore_convergence = pytest.mark.filterwarnings("ignore::jsm.ConvergenceWarning")


def bind_predictor(X, y, model=HORSESHOE, **options):
    model, data = model.convert(jsm.Data(y, X, **options), float, np)
    return model.bind(data).posterior.predictor


def bind_block(*arguments, **options):
    return bind_predictor(*arguments, **options).shrunk


def list_subsets(found):
    return [set(row[row >= 0].tolist()) for row in found.subsets[: found.count]]


@pytest.mark.parametrize("shape", [(48, 100), (200, 50)])
@pytest.mark.parametrize("sizes", [(2,), (3,), (5,), (2, 2), (3, 3)])
def test_search_finds_opposed_sets(sizes, shape):
    X, mean, errors, beta = make_opposed_sets(0, sizes, shape)
    order = np.random.default_rng(0).permutation(shape[1])
    predictor = bind_predictor(X[:, order], mean + 0.1 * errors)
    supports = predictor.shrunk.supports
    assert list_subsets(supports)[0] == set(np.flatnonzero(beta[order]))
    assert 0.07 < predictor.dense.whitening.unit * np.exp(supports.log_sigma[0]) < 0.13


@pytest.mark.parametrize("level_count", [3, 5, 8, 16])
def test_each_factor_gets_a_block_despite_shuffled_columns_and_masked_rows(level_count):
    X, mean, errors, _ = make_factors(0, [np.arange(level_count) % 2 * 10, [0, 1, 2]])
    order = np.random.default_rng(0).permutation(100)
    X, y = np.pad(X[:, order], ((0, 9), (0, 0)), constant_values=7), np.pad(mean + errors, (0, 9))
    blocks = list_subsets(bind_block(X, y, mask=np.arange(57) < 48).jump_blocks)
    assert set(np.flatnonzero(order < level_count)) in blocks
    assert set(np.flatnonzero((order >= level_count) & (order < level_count + 3))) in blocks


def test_dependence_through_a_control_gets_a_block():
    X, mean, errors, _ = make_factors(0)
    model = jsm.Regression(jsm.Normal(), priors.Horseshoe(exclude=0))
    assert {0, 1, 2} in list_subsets(bind_block(X, mean + errors, model).jump_blocks)


def test_clean_data_and_log_concave_priors_get_no_jumps():
    X, _, errors, _ = make_opposed_sets(0, ())
    assert bind_block(X, 3 * X[:, 0] + errors).jump_blocks is None
    assert bind_block(X[:, :5], 3 * X[:, 0] + errors).supports is None
    X, mean, errors, _ = make_factors(0)
    lasso = bind_block(X, mean + errors, jsm.Regression(jsm.Normal(), priors.Lasso()))
    assert lasso.supports is None and lasso.jump_blocks is None


def test_chains_start_in_both_supports_of_a_factor_too_large_for_a_block():
    X, mean, errors, _ = make_factors(0, [[0] * 10 + [10] * 10], (100, 200))
    supports = list_subsets(bind_block(X, mean + errors).supports)
    assert set(range(10)) in supports[:3] and set(range(10, 20)) in supports[:3]


def compute_posterior_means(X, y):
    """Of beta, by the trapezoid rule over each log(tau l_j) and log tau.

    The intercept is flat, sigma^2 has Jeffreys's prior, and tau is HalfCauchy(1 / p).
    """
    (n, p), grid, log_taus = X.shape, np.arange(-12, 9, 0.75), np.arange(-10, 7, 0.5)
    columns, y = (X - X.mean(axis=0)) / X.std(axis=0), y - y.mean()
    indices = np.array(list(itertools.product(range(len(grid)), repeat=p)))
    prior = sum(
        (1 / np.cosh(grid - t))[indices].prod(axis=1) / np.cosh(t + np.log(p)) for t in log_taus
    )
    deviations = np.exp(grid)[indices]
    matrices = np.eye(p) + deviations[:, None] * (columns.T @ columns) * deviations[..., None]
    right = deviations * (y @ columns)
    solved = np.linalg.solve(matrices, right[..., None])[..., 0]
    squares = y @ y - np.sum(solved * right, axis=1)
    log_weights = np.log(prior) - (np.linalg.slogdet(matrices)[1] + (n - 1) * np.log(squares)) / 2
    weights = np.exp(log_weights - log_weights.max())
    return weights @ (deviations * solved) / weights.sum() / X.std(axis=0)


SMALL_PROBLEMS = {
    "unequal levels": lambda: make_factors(0, shape=(48, 4), level_sizes=[6, 10, 14, 18]),
    "borderline pair": lambda: make_opposed_sets(0, shape=(48, 4), effect=60, spread=0.01),
    "duplicate": lambda: make_factors(0, [[0, 10], [0, 3]], (48, 4)),
}


@ignore_convergence
@pytest.mark.exhaustive
@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_mode_shares_match_quadrature(precision):
    model = jsm.Regression(jsm.Normal(), priors.Horseshoe(), priors.Flat(), priors.Jeffreys())
    for make_problem in SMALL_PROBLEMS.values():
        X, mean, errors, _ = make_problem()
        fit = jsm.fit(model, jsm.Data(mean + errors, X), draws=6000, dtype=precision)
        references.assert_means(fit.draws, {"beta": compute_posterior_means(X, mean + errors)})


def assert_finds_opposed_pair(draws):
    assert np.all(np.abs(np.mean(draws["beta"][..., 0], axis=1) - 100) < 1.5)
    assert 0.05 < np.mean(draws["sigma"]) < 0.15


def assert_shares_factor_effect(draws):
    """The noise in the level means makes the two shares unequal, but every chain has the same."""
    shares = np.mean(draws["beta"][..., 0] < -5, axis=1)
    assert np.all((shares > 0.2) & (shares < 0.8)) and np.ptp(shares) < 0.15


WIDE_PROBLEMS = [
    (make_opposed_sets, 0.1, assert_finds_opposed_pair),
    (make_factors, 1.0, assert_shares_factor_effect),
]


@ignore_convergence
def test_every_chain_of_a_short_fit_reaches_the_right_modes():
    for make_problem, sigma, check in WIDE_PROBLEMS:
        X, mean, errors, _ = make_problem(9)
        data = jsm.Data(mean + sigma * errors, X)
        check(jsm.fit(HORSESHOE, data, chains=2, warmup=100, draws=600).draws)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(10))
def test_default_fit_converges_in_the_right_modes(seed):
    for make_problem, sigma, check in WIDE_PROBLEMS:
        X, mean, errors, _ = make_problem(seed)
        fit = jsm.fit(HORSESHOE, jsm.Data(mean + sigma * errors, X), seed=seed)
        assert fit.converged
        check(fit.draws)


@pytest.mark.exhaustive
def test_sample_finds_the_right_modes(dtype):
    for seed in range(10):
        X, mean, errors, _ = make_opposed_sets(seed)
        draws = jsm.sample(jax.random.key(seed), HORSESHOE, jsm.Data(mean + 0.1 * errors, X))
        assert_finds_opposed_pair(jax.device_get(draws))
        # With no level means in the errors or the other columns, each share is exactly 1/2.
        X, mean, errors, _ = make_factors(seed)
        centring = np.eye(len(X)) - X[:, :4] @ np.linalg.pinv(X[:, :4])
        data = jsm.Data(mean + centring @ errors, np.hstack([X[:, :4], centring @ X[:, 4:]]))
        draws = jax.device_get(jsm.sample(jax.random.key(seed), HORSESHOE, data))
        references.assert_means({"share": 1.0 * (draws["beta"][..., 0] < -5)}, {"share": 0.5})
