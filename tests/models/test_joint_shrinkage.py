"""Joint-distribution tests of the shrinkage priors, on tall and on wide data."""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsm
from examples.own_family import NormalOrCauchy
from geweke import (
    FAILS_ABOVE,
    PASSES_BELOW,
    Move,
    read_draw,
    run_joint_test,
    run_sweep,
    simulate_normal_or_cauchy_variances,
    simulate_stable_variances,
    simulate_t_variances,
)
from jsm import priors
from jsm.models.regression.sampler import RegressionSampler
from jsm.models.regression.updates import pass_working_response
from jsm.models.shrinkage import collapsed, jumps, scales, swaps, updates
from jsm.models.shrinkage.block import ShrunkBlock
from jsm.models.shrinkage.dependencies import Blocks
from jsm_kernels.conditionals import shrunk
from jsm_kernels.conditionals.coefficients import WhitenedRegression
from jsm_kernels.metropolis import newton
from variants import mostly_exhaustive

REPLICATE_COUNT = 30_000
X = np.random.default_rng(1).normal(size=(4, 6)) + 0.5
WEIGHTS = np.array([1, 0.5, 2, 1.5])
TALL, WIDE = 2, 5  # shrunk columns; column 0 is a control
SHAPE, COMMON = priors.Exponential(0.5, lower=1), {"exclude": 0, "controls": priors.Normal(0.5, 1)}


def draw_half_cauchy(r, size):
    return np.abs(r.standard_cauchy(size))


# Each simulator gives the draws' hyperparameters, the prior variances, and the state's locals.
def simulate_horseshoe(r, size):
    tau, local = 0.5 * draw_half_cauchy(r, (REPLICATE_COUNT, 1)), draw_half_cauchy(r, size)
    return {"tau": tau}, (tau * local) ** 2, np.log(local)


def simulate_narrow_tau(r, size):
    tau, local = r.gamma(50, 1 / 100, (REPLICATE_COUNT, 1)), draw_half_cauchy(r, size)
    return {"tau": tau}, (tau * local) ** 2, np.log(local)


def simulate_slab(r, size):
    (values, variances, locals_), slab = (
        simulate_horseshoe(r, size),
        1 + r.exponential(2, (REPLICATE_COUNT, 1)),
    )
    return values | {"slab": slab}, 1 / (1 / variances + 1 / slab**2), locals_


def simulate_lasso(r, size):
    square, v = r.gamma(2, 1 / 1.5, (REPLICATE_COUNT, 1)), r.exponential(2, size)
    return {"penalty": np.sqrt(square)}, v / square, np.log(v)


def simulate_ridge(r, size):
    tau = 0.5 * draw_half_cauchy(r, (REPLICATE_COUNT, 1))
    return {"tau": tau}, tau**2 * np.ones(size), np.zeros(size)


def simulate_student_t(r, size):
    tau, nu = 1 + r.exponential(2, (2, REPLICATE_COUNT, 1))
    v = nu / r.chisquare(nu, size)
    return {"tau": tau, "beta_nu": nu}, tau**2 * v, np.log(v)


def simulate_custom_family(r, size):
    fraction = r.beta(2, 2, (REPLICATE_COUNT, 1))
    v = simulate_normal_or_cauchy_variances(r, fraction, size)
    return {"beta_fraction": fraction}, 0.49 * v, np.log(v)


def simulate_stable(r, size):
    tau = 0.5 * draw_half_cauchy(r, (REPLICATE_COUNT, 1))
    v, latents = simulate_stable_variances(r, 1.2, size)
    return {"tau": tau}, tau**2 * v, latents


def simulate_t_errors(r):
    nu, variances = simulate_t_variances(r, (REPLICATE_COUNT, 4))
    return {"nu": nu}, variances, 0


NORMAL = jsm.Normal(), lambda r: ({}, np.ones((REPLICATE_COUNT, 4)), 0)
STUDENT_T = jsm.StudentT(SHAPE), simulate_t_errors
QUANTILE = (
    jsm.AsymmetricLaplace(0.75),
    lambda r: ({}, r.exponential(32 / 3, (REPLICATE_COUNT, 4)), -0.25),
)
HORSESHOE = priors.Horseshoe(0.5, **COMMON), simulate_horseshoe
LASSO = priors.Lasso(penalty_squared=priors.Gamma(2, 1.5), **COMMON), simulate_lasso

CASES = {
    "tall horseshoe, t errors": (TALL, HORSESHOE, STUDENT_T),
    "wide horseshoe": (WIDE, HORSESHOE, NORMAL),
    "wide slab, t errors": (
        WIDE,
        (priors.Horseshoe(0.5, SHAPE, **COMMON), simulate_slab),
        STUDENT_T,
    ),
    "tall lasso, skewed errors": (TALL, LASSO, QUANTILE),
    "wide lasso": (WIDE, LASSO, NORMAL),
    "wide ridge": (WIDE, (priors.Ridge(0.5, **COMMON), simulate_ridge), NORMAL),
    "tall t": (
        TALL,
        (priors.Shrink(jsm.StudentT(SHAPE), tau=SHAPE, **COMMON), simulate_student_t),
        NORMAL,
    ),
    "wide own": (
        WIDE,
        (
            priors.Shrink(NormalOrCauchy(priors.Beta(2, 2)), tau=0.7, **COMMON),
            simulate_custom_family,
        ),
        NORMAL,
    ),
    "tall stable": (TALL, (priors.Shrink(jsm.Stable(1.2), 0.5, **COMMON), simulate_stable), NORMAL),
}
JUMP_CASES = {
    name: CASES[name] for name in ("wide horseshoe", "wide slab, t errors", "tall t", "wide own")
} | {"tall horseshoe, skewed errors": (TALL, HORSESHOE, QUANTILE)}
# A jump rescales tau, whose prior matters only if it is narrow.
NARROW_TAU = priors.Horseshoe(tau=priors.Gamma(50, 100), **COMMON), simulate_narrow_tau
JUMP_CASES["narrow tau"] = WIDE, NARROW_TAU, NORMAL


class Joint(NamedTuple):
    template: RegressionSampler  # bound to another response
    truth: dict
    locals_: np.ndarray
    prior_variances: np.ndarray
    precisions: np.ndarray
    y: np.ndarray


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    """Wide data then have several blocks of columns, and padding."""
    monkeypatch.setattr(shrunk, "_BLOCK", 2)


def replace_jump_blocks(sampler, blocks):
    block = sampler.posterior.predictor.shrunk._replace(jump_blocks=blocks)
    return eqx.tree_at(lambda x: x.posterior.predictor.shrunk, sampler, block)


@functools.cache
def simulate(name):
    p, (prior, draw_prior), (errors, draw_errors) = (CASES | JUMP_CASES)[name]
    r = np.random.default_rng(0)
    hyper, prior_variances, locals_ = draw_prior(r, (REPLICATE_COUNT, p))
    shapes, variances, drift = draw_errors(r)
    sigma, columns = np.sqrt(2 / r.gamma(3, size=(REPLICATE_COUNT, 1))), X[:, : p + 1]
    beta = (
        sigma
        * np.sqrt(prior_variances)
        * r.normal(size=(REPLICATE_COUNT, p))
        / columns[:, 1:].std(axis=0)
    )
    truth = {"intercept": r.normal(1, 1, (REPLICATE_COUNT, 1)), "sigma": sigma} | hyper | shapes
    truth = {key: value[:, 0] for key, value in truth.items()}
    truth["beta"] = np.column_stack([r.normal(0.5, 1, REPLICATE_COUNT), beta])
    noise = (
        drift * variances + np.sqrt(variances) * r.normal(size=(REPLICATE_COUNT, 4))
    ) / np.sqrt(WEIGHTS)
    y = truth["intercept"][:, None] + truth["beta"] @ columns.T + sigma * noise
    model = jsm.Regression(errors, prior, priors.Normal(1, 1), priors.InverseGamma(3, 2))
    model, data = model.convert(jsm.Data(np.arange(4.0) ** 2, columns, weights=WEIGHTS), float, np)
    # The search saw another response than the replicates have. Jumps have their own tests below.
    template = jax.device_put(replace_jump_blocks(model.bind(data), None))
    return Joint(template, truth, locals_, prior_variances, 1 / variances, y)


def compute_features(joint, values):
    beta, sigma = values["beta"], values["sigma"][:, None]
    prior_variances, precisions = values["prior_variances"], values["precisions"]
    r = (joint.y - values["intercept"][:, None] - beta @ X[:, : beta.shape[1]].T) / sigma
    standardised = beta[:, 1:] / sigma / np.sqrt(prior_variances)
    columns = [values["intercept"] - 1, beta[:, 0], beta[:, 1] / 2, beta[:, -1] / 2, *r.T[:2] / 2]
    columns += [
        np.log(values[name]) / 2 for name in sorted(set(joint.truth) - {"intercept", "beta"})
    ]
    columns += [np.log(prior_variances[:, -1]) / 4, np.log(prior_variances).mean(axis=1) / 4]
    columns += [np.log((each**2).mean(axis=1)) for each in (standardised, r * np.sqrt(precisions))]
    return [*columns, np.log(precisions).mean(axis=1)]


def measure_drift(name, update, moved_names=("beta",), step_count=2, min_moved_share=0.3):
    joint = simulate(name)

    def build_replicate(key, truth, latents, y):
        data = jsm.Data(y, X[:, : len(truth["beta"])], weights=WEIGHTS)
        sampler = joint.template.bind_data(data.cast(float, jnp))
        return sampler, sampler.convert_draw_to_state(key, truth) | latents

    def read_values(sampler, state, *_):
        variances = jnp.exp(sampler.posterior.predictor.shrunk.compute_log_variances(state))
        latents = {"prior_variances": variances, "precisions": state["precisions"]}
        return read_draw(sampler, state) | latents

    min_moved_shares = dict.fromkeys(moved_names, min_moved_share)
    precisions = {"precisions": joint.precisions}
    (result,) = run_joint_test(
        build_replicate,
        (joint.truth, precisions | {"locals": joint.locals_}, joint.y),
        [Move(update, step_count, min_moved_shares, functools.partial(compute_features, joint))],
        read_values,
        seed=0,
        truth=joint.truth | precisions | {"prior_variances": joint.prior_variances},
    )
    return result.drift


@pytest.mark.parametrize("name", CASES)
def test_sweep_preserves_the_joint_distribution(name):
    assert measure_drift(name, run_sweep, simulate(name).truth) < PASSES_BELOW


def adapt_update(update):
    """An update of a `ShrunkRegression`, as one of a regression's sampler."""

    def run_update(key, state, sampler):
        def update_predictor(key, state, response):
            return update(key, state, sampler.posterior.predictor.condition_on(response))

        return pass_working_response(update_predictor)(key, state, sampler.posterior)

    return run_update


MOVES = {
    "global": (adapt_update(collapsed.draw_collapsed_block), ("tau", "sigma", "beta")),
    "locals": (adapt_update(updates.update_locals), ("beta",)),
    "noncentered tau": (adapt_update(updates.update_tau_noncentered), ("tau", "beta")),
    "tau given the variances": (adapt_update(updates.update_prior_scales), ("tau",)),
    "sigma": (adapt_update(updates.update_sigma), ("tau", "sigma")),
}


@pytest.mark.parametrize("move", MOVES)
def test_horseshoe_update_preserves_the_joint_distribution(move):
    assert measure_drift("wide horseshoe", *MOVES[move], step_count=4) < PASSES_BELOW


@pytest.mark.parametrize("name", ["wide horseshoe", "tall lasso, skewed errors"])
def test_excluding_large_coefficients_preserves_the_joint_distribution(name, monkeypatch):
    monkeypatch.setattr(ShrunkBlock, "max_leverage", 3.0)
    update = adapt_update(collapsed.draw_collapsed_block)
    assert measure_drift(name, update, step_count=4) < PASSES_BELOW


@pytest.mark.parametrize("name", ["tall lasso, skewed errors", "tall t"])
def test_coordinatewise_draw_preserves_the_joint_distribution(name):
    update = adapt_update(collapsed.draw_coordinatewise)
    assert measure_drift(name, update, step_count=4) < PASSES_BELOW


@pytest.mark.parametrize("name", ["wide horseshoe", "tall horseshoe, t errors"])
def test_column_swap_preserves_the_joint_distribution(name):
    # A swap changes two coefficients at most.
    update = adapt_update(swaps.swap_columns)
    assert measure_drift(name, update, step_count=5, min_moved_share=0.1) < PASSES_BELOW


def force_jumps(key, state, sampler):
    """In two blocks that overlap, each with an unused slot."""
    is_wide = sampler.posterior.predictor.shrunk.size == WIDE
    subsets = [[4, 2, 0, -1], [3, 2, -1, -1]] if is_wide else [[1, 0, -1], [1, -1, -1]]
    sampler = replace_jump_blocks(sampler, Blocks(jnp.array(subsets), jnp.int32(2)))
    return sampler.list_updates()["jump"](key, state)


@mostly_exhaustive(JUMP_CASES, "wide horseshoe")
def test_jump_preserves_the_joint_distribution(name):
    moved_names = ("beta", "intercept") if "skewed" in name else ("beta", "intercept", "sigma")
    assert measure_drift(name, force_jumps, moved_names, step_count=6) < PASSES_BELOW


JUMP_BUGS = {
    "no proposal density": (jumps._ScaleProposal, "compute_log_density", "wide horseshoe"),
    "no prior on tau": (jumps._SigmaConditional, "compute_log_prior", "narrow tau"),
    "no prior on the controls": (WhitenedRegression, "log_prior", "wide horseshoe"),
    "no density ratio": (jsm.StudentT, "log_density", "tall t"),
}


@mostly_exhaustive(JUMP_BUGS, "no proposal density")
def test_planted_bug_in_jump_is_detected(name, monkeypatch):
    owner, method, case = JUMP_BUGS[name]
    simulate(case)
    monkeypatch.setattr(owner, method, lambda self, x: 0 * jnp.sum(x))
    assert measure_drift(case, force_jumps, step_count=6) > FAILS_ABOVE


def omit_determinant(patch, factorise=shrunk._factorise):
    patch.setattr(shrunk, "_factorise", lambda *both: (*factorise(*both)[:2], jnp.zeros(())))


def omit_candidate_weights(patch, draw=scales.HorseshoeScales.draw_candidates):
    patch.setattr(scales.HorseshoeScales, "draw_candidates", lambda *args: (draw(*args)[0], 0))


def omit_jacobian(patch, move_with_tau=scales.HorseshoeScales.move_with_tau):
    def move_without_jacobian(self, *arguments):
        moved, _ = move_with_tau(self, *arguments)
        density = jnp.sum(jnp.log(scales._compute_half_cauchy_density(moved["locals"])))
        return moved, self.scalars.compute_log_prior(moved["hyper"]) + density

    patch.setattr(scales.HorseshoeScales, "move_with_tau", move_without_jacobian)


def square_density(patch):
    def run_faulty_move(key, log_density, position):
        return newton.run_newton_move(key, lambda x: 2 * log_density(x), position)

    patch.setattr(updates, "run_newton_move", run_faulty_move)


@pytest.mark.parametrize(
    ("plant_bug", "move"),
    [
        (omit_determinant, "global"),
        (omit_candidate_weights, "locals"),
        (omit_jacobian, "noncentered tau"),
        (square_density, "sigma"),
    ],
)
def test_planted_bug_is_detected(plant_bug, move, monkeypatch):
    plant_bug(monkeypatch)
    assert measure_drift("wide horseshoe", *MOVES[move], step_count=4) > FAILS_ABOVE
