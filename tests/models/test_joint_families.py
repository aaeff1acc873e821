"""Joint-distribution tests of the other families, of censoring, and of the shared scale."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jsm
from examples.own_family import NormalOrCauchy
from geweke import (
    PASSES_BELOW,
    Move,
    read_draw,
    run_joint_test,
    run_on_shards,
    run_sweep,
    simulate_normal_or_cauchy_variances,
    simulate_stable_variances,
    simulate_t_variances,
)
from jsm import priors
from jsm.engine.chains import run_independence_batch
from jsm.engine.tuning import apply_tuning
from jsm_kernels.metropolis.proposal import Proposal
from variants import mostly_exhaustive

pytestmark = pytest.mark.usefixtures("without_mode_search")

REPLICATE_COUNT = 30_000
ROWS, ONE = (REPLICATE_COUNT, 4), (REPLICATE_COUNT, 1)
X, WEIGHTS = np.array([-1.0, 0.3, 0.8, 2.0]), np.array([1, 0.5, 2, 1.5])
GRID = np.array([1.0, 2, 5, 20])
SKEW, SHAPE = priors.Normal(0.3, 0.5), priors.Exponential(0.5, lower=1)


# Each simulator gives the family's parameters, the variances, the drift, and any other latents.
def simulate_logistic(r):
    return {}, 4 * stats.kstwobign.rvs(size=ROWS, random_state=r) ** 2, 0


def simulate_slash(r):
    nu = 0.7 + 5.3 * r.beta(2, 3, ONE)
    return {"nu": nu}, 1 / r.beta(nu, 1, ROWS), 0


def simulate_contaminated(r):
    fraction, inflation = r.beta(2, 4, ONE), 1 + r.exponential(10, ONE)
    variances = np.where(r.uniform(size=ROWS) < fraction, inflation, 1)
    return {"fraction": fraction, "inflation": inflation}, variances, 0


def simulate_custom_family(r):
    fraction = r.beta(1, 9, ONE)
    return {"fraction": fraction}, simulate_normal_or_cauchy_variances(r, fraction, ROWS), 0


def simulate_quantile(r):
    q = r.beta(6, 3, ONE)
    return {"quantile": q}, r.exponential(2 / (q * (1 - q)), ROWS), 0.5 - q


def build_skewed_simulator(name, variances):
    def simulate(r):
        value, skew = 1 + r.exponential(2, ONE), r.normal(0.3, 0.5, ONE)
        return {name: value, "skew": skew}, variances(r, value), skew

    return simulate


def simulate_hyperbolic(r):
    order, omega = r.choice([-1.5, 2.0], ONE), r.choice([0.7, 2.0], ONE)
    skew, variances = r.normal(0.3, 0.5, ONE), np.zeros(ROWS)
    for p, w in itertools.product((-1.5, 2.0), (0.7, 2.0)):
        draws = stats.geninvgauss.rvs(p, w, size=ROWS, random_state=r)
        variances += draws * (order == p) * (omega == w)
    return {"order": order, "omega": omega, "skew": skew}, variances, skew


def simulate_stable(r):
    alpha = 1 + r.beta(2, 2, ONE)
    variances, latents = simulate_stable_variances(r, alpha, ROWS)
    return {"alpha": alpha}, variances, 0, {"latents": latents}


def simulate_student_t(r, shape=ROWS):
    nu, variances = simulate_t_variances(r, shape)
    return {"nu": nu}, np.broadcast_to(variances, ROWS), 0


def build_t_simulator(draw_nu):
    def simulate(r):
        nu = draw_nu(r)
        return {"nu": nu}, nu / r.chisquare(nu, ROWS), 0

    return simulate


CASES = {
    "normal": (jsm.Normal(), lambda r: ({}, np.ones(ROWS), 0)),
    "cauchy": (jsm.Cauchy(), lambda r: ({}, 1 / r.chisquare(1, ROWS), 0)),
    "laplace": (jsm.Laplace(), lambda r: ({}, r.exponential(2, ROWS), 0)),
    "t, grid prior": (
        jsm.StudentT(priors.Grid(GRID)),
        build_t_simulator(lambda r: r.choice(GRID, ONE)),
    ),
    "t, half-Cauchy prior": (
        jsm.StudentT(priors.HalfCauchy(3, 1)),
        build_t_simulator(lambda r: 1 + 3 * np.abs(r.standard_cauchy(ONE))),
    ),
    "logistic": (jsm.Logistic(), simulate_logistic),
    "slash": (jsm.Slash(priors.Beta(2, 3, 0.7, 6)), simulate_slash),
    "contaminated": (
        jsm.Contaminated(priors.Beta(2, 4), priors.Exponential(0.1, 1)),
        simulate_contaminated,
    ),
    "own": (NormalOrCauchy(), simulate_custom_family),
    "quantile": (jsm.AsymmetricLaplace(priors.Beta(6, 3)), simulate_quantile),
    "variance-gamma": (
        jsm.VarianceGamma(SHAPE, SKEW),
        build_skewed_simulator("shape", lambda r, k: r.gamma(k, 1 / k, ROWS)),
    ),
    "inverse gaussian": (
        jsm.NormalInverseGaussian(SHAPE, SKEW),
        build_skewed_simulator("omega", lambda r, w: r.wald(1, w, ROWS)),
    ),
    "skew-t": (
        jsm.HyperbolicSkewT(SHAPE, SKEW),
        build_skewed_simulator("nu", lambda r, nu: nu / r.chisquare(nu, ROWS)),
    ),
    "hyperbolic": (
        jsm.GeneralizedHyperbolic(priors.Grid([-1.5, 2]), priors.Grid([0.7, 2]), SKEW),
        simulate_hyperbolic,
    ),
    "stable": (jsm.Stable(priors.Beta(2, 2, 1, 2)), simulate_stable),
    "shared t": (jsm.StudentT(SHAPE), functools.partial(simulate_student_t, shape=ONE)),
    "censored t": (jsm.StudentT(SHAPE), simulate_student_t),
    "censored normal": (jsm.Normal(), lambda r: ({}, np.ones(ROWS), 0)),
    "censored quantile": (jsm.AsymmetricLaplace(priors.Beta(6, 3)), simulate_quantile),
    "censored stable": (jsm.Stable(priors.Beta(2, 2, 1, 2)), simulate_stable),
}


def censor_responses(y):
    """Row 0 from the left at 1, row 1 from the right at 1, and row 2 to a whole number."""
    recorded = np.column_stack(
        [np.maximum(y[:, 0], 1), np.minimum(y[:, 1], 1), np.floor(y[:, 2]), y[:, 3]]
    )
    codes = np.column_stack(
        [-1.0 * (y[:, 0] < 1), y[:, 1] > 1, np.full(REPLICATE_COUNT, 2), np.zeros(REPLICATE_COUNT)]
    )
    return recorded, {"censoring": codes, "upper": recorded + 1}


def build_data(y, **limits):
    return jsm.Data(y, X, weights=WEIGHTS, **limits)


def compute_units(sampler):
    """Each row's response for an `excess` of 1."""
    return sampler.posterior.scales.unit / np.sqrt(WEIGHTS)


def compute_features(values, parameter_names, has_precisions):
    means = values["intercept"][:, None] + values["beta"] * X
    r = (values["y"] - means) / values["sigma"][:, None]
    columns = [values["intercept"] - 1, values["beta"][:, 0] / 2, 2 * np.log(values["sigma"])]
    columns += [*r.T / 2, *(np.arcsinh(values[name]) / 2 for name in sorted(parameter_names))]
    if has_precisions:
        precisions = values["precisions"]
        columns += [np.log(precisions).mean(axis=1), np.log((precisions * r**2).mean(axis=1))]
    return columns


@pytest.mark.parametrize("name", CASES)
def test_moves_preserve_the_joint_distribution(name):
    assert max(measure_drifts(name, lambda update: update)) < PASSES_BELOW


@mostly_exhaustive(sorted(set(CASES) - {"normal", "shared t"}), "laplace", "censored t")
def test_moves_preserve_the_joint_distribution_on_shards(name):
    assert max(measure_drifts(name, run_on_shards)) < PASSES_BELOW


def build_tuning(sampler, is_fitted):
    return jsm.Tuning(Proposal.isotropic(sampler.posterior.dimension, jnp.array(0.8)), is_fitted, 0)


def run_marginal_moves(key, state, sampler):
    moves = run_independence_batch(key, sampler, build_tuning(sampler, True), state)
    return sampler.posterior.unflatten_position(moves.positions[-1])


def measure_drifts(name, wrap_update):
    """Under the sweep, and under the marginal moves if the sampler has them."""
    (errors, simulate), r = CASES[name], np.random.default_rng(0)
    shapes, variances, drift, *latents = simulate(r)
    truth = {
        "intercept": r.normal(1, 1, REPLICATE_COUNT),
        "beta": r.normal(-0.5, 1.5, ONE),
        "sigma": np.sqrt(2 / r.gamma(3, size=REPLICATE_COUNT)),
    }
    truth |= {key: value[:, 0] for key, value in shapes.items()}
    noise = drift * variances + np.sqrt(variances) * r.normal(size=ROWS)
    y = (
        truth["intercept"][:, None]
        + truth["beta"] * X
        + truth["sigma"][:, None] * noise / np.sqrt(WEIGHTS)
    )
    recorded, limits = censor_responses(y) if "censored" in name else (y, {})
    given = priors.Normal(-0.5, 1.5), priors.Normal(1, 1), priors.InverseGamma(3, 2)
    model = jsm.Regression(errors, *given, shared_scale="shared" in name)
    has_marginal_moves = not limits and name not in ("normal", "stable")

    def build_replicate(key, data, truth, y, latents):
        converted, data = model.convert(build_data(**data), float, jnp)
        sampler, keys = converted.bind(data), jax.random.split(key)
        state = sampler.convert_draw_to_state(keys[0], truth) | latents
        if limits:
            state["excess"] = (y - data.y - data.half_widths) / compute_units(sampler)
        assert sampler.needs_tuning == has_marginal_moves
        if has_marginal_moves:
            sampler = apply_tuning(sampler, build_tuning(sampler, jax.random.bernoulli(keys[1])))
        return sampler, state

    def read_values(sampler, state, data, *_):
        excess = state.get("excess", 0) * compute_units(sampler)
        y = data["y"] + build_data(**data).half_widths + excess
        values = {"y": y, "interval_y": y[2], "precisions": state["precisions"]}
        return read_draw(sampler, state) | values

    def build_move(update, step_count, min_moved_shares, has_precisions, first_key_index):
        def compute(values):
            return compute_features(values, shapes, has_precisions)

        return Move(wrap_update(update), step_count, min_moved_shares, compute, first_key_index)

    min_moved_shares = {"sigma": 0.5} | ({"interval_y": 0.9} if limits else {})
    moves = [build_move(run_sweep, 3, min_moved_shares, name != "normal", first_key_index=3)]
    if has_marginal_moves:
        moves += [build_move(run_marginal_moves, 1, {"sigma": 0.2}, False, first_key_index=2)]
    results = run_joint_test(
        build_replicate,
        ({"y": recorded} | limits, truth, y, dict(*latents)),
        moves,
        read_values,
        seed=0,
        truth=truth | {"y": y, "interval_y": y[:, 2], "precisions": 1 / variances},
    )
    return [result.drift for result in results]
