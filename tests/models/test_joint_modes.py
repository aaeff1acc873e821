"""Joint-distribution tests of the jumps between modes, which are forced on at every step."""

import dataclasses
import functools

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
    run_on_shards,
    run_sweep,
    simulate_stable_variances,
    simulate_t_variances,
)
from jsm import priors
from jsm.models import marginal
from jsm.models.categorical.sampler import CategoricalSampler
from jsm.models.modes.approximation import Modes
from jsm.models.modes.levels import Levels
from jsm.models.modes.pivots import Pivots
from jsm.models.regression.sampler import RegressionSampler
from jsm_kernels.metropolis.mixture import ProposalMixture, run_shift_moves
from jsm_kernels.metropolis.proposal import Proposal

pytestmark = pytest.mark.usefixtures("without_mode_search")

REPLICATE_COUNT = 10_000
X = np.array([[-1.0], [0.3], [0.8], [2.0]])
COEFFICIENT_PRIORS = priors.Normal(-0.5, 1.5), priors.Normal(1, 1)
STUDENT_T = jsm.StudentT(priors.Exponential(0.5, lower=1))
TEMPLATE_Y = np.array([2.5, -0.5, 1.5, -1.0])
LIMIT = 1.0  # above which the censored case records only the limit


def build_modes(size):
    """Two components of unequal volume and weight, and an unused slot."""
    settings = [(-0.3, 0.8), (0.4, 2.5), (-0.3, 0.8)]
    components = [Proposal.normal(jnp.full(size, m), s * jnp.eye(size)) for m, s in settings]
    stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *components)
    return Modes(stacked, jnp.array([0.95, 0.05, 0]), jnp.int32(2), jnp.arange(3))


LEVELS = Levels(jnp.eye(2), jnp.array([[0.5, 1.5], [-1.0, -0.7]]), jnp.int32(2))
PIVOTS = Pivots(jnp.array([3, 0, 2, 1]), jnp.int32(3))


def simulate_errors(case, random, shape):
    """The family, its true parameters, the latents as state entries, and the errors."""
    normals = random.normal(size=shape)
    if case == "stable":
        variances, latents = simulate_stable_variances(random, 1.2, shape)
        latents = {"latents": latents, "precisions": 1 / variances}
        return jsm.Stable(1.2), {}, latents, np.sqrt(variances) * normals
    if case == "quadrature link":
        precisions = np.where(random.uniform(size=shape) < 0.5, random.chisquare(1, shape), 1)
        return NormalOrCauchy(0.5), {}, {"precisions": precisions}, normals / np.sqrt(precisions)
    if case == "censored skew-t":
        precisions = random.chisquare(3, shape) / 3
        errors = 0.8 / precisions + normals / np.sqrt(precisions)
        return jsm.HyperbolicSkewT(3.0, 0.8), {}, {"precisions": precisions}, errors
    nu, variances = simulate_t_variances(random, shape)
    return STUDENT_T, {"nu": nu[:, 0]}, {"precisions": 1 / variances}, np.sqrt(variances) * normals


@functools.cache
def simulate(case):
    """A function that gives a replicate's sampler and true state, and the arrays that it takes."""
    random, count = np.random.default_rng(0), REPLICATE_COUNT
    family, truth, latents, errors = simulate_errors(case, random, (count, len(X)))
    truth |= {"intercept": random.normal(1, 1, count), "beta": random.normal(-0.5, 1.5, (count, 1))}
    if case in ("robit", "quadrature link"):
        model, data = jsm.Binary(family, *COEFFICIENT_PRIORS), jsm.Data(np.array([0, 1, 0, 1]), X)
        build, scales = build_binary_replicate, 1
    else:
        truth["sigma"] = np.sqrt(2 / random.gamma(3, size=count))
        model = jsm.Regression(family, *COEFFICIENT_PRIORS, priors.InverseGamma(3, 2))
        data = jsm.Data(TEMPLATE_Y, X, censoring=np.zeros(4) if "censored" in case else None)
        build, scales = build_regression_replicate, truth["sigma"][:, None]
    if case == "horseshoe":
        model = dataclasses.replace(model, beta=priors.Horseshoe(tau=0.7, standardize=False))
        local_scales = np.abs(random.standard_cauchy((count, 1)))
        truth["beta"] = scales * 0.7 * local_scales * random.normal(size=(count, 1))
        latents["locals"] = np.log(local_scales)
    y = truth["intercept"][:, None] + truth["beta"] @ X.T + scales * errors
    model, data = model.convert(data, float, np)
    return functools.partial(build, jax.device_put(model.bind(data))), (truth, latents, y)


def build_binary_replicate(template, key, truth, latents, utilities):
    sampler = template.bind_data(jsm.Data(1.0 * (utilities > 0), X).cast(float, jnp))
    latents = {"utilities": utilities[None], "precisions": latents["precisions"][None]}
    return sampler, sampler.convert_draw_to_state(key, truth) | latents


def build_regression_replicate(template, key, truth, latents, y):
    data = jsm.Data(y, X)
    if template.posterior.likelihood.is_censored:
        data = jsm.Data(jnp.minimum(y, LIMIT), X, censoring=1.0 * (y > LIMIT))
        latents = latents | {"excess": (y - data.y) / template.posterior.scales.unit}
    sampler = template.bind_data(data.cast(float, jnp))
    return sampler, sampler.convert_draw_to_state(key, truth) | latents


def compute_features(case, sampler, state):
    draw, posterior = read_draw(sampler, state), sampler.posterior
    features = [draw["intercept"] - 1, draw["beta"][0] / 2]
    features += [jnp.log(draw[name] / 2) for name in ("sigma", "nu") if name in draw]
    if case == "robit":
        return [*features, *posterior.likelihood.signs[::3]]
    if case == "quadrature link":
        errors = (state["utilities"] - posterior.predictors.evaluate(state)[1])[0]
        return [*features, *errors[::3], jnp.log(state["precisions"][0, 0])]
    if sampler.pivots is not None:
        features += list(jnp.log(state["precisions"][::3]))
    return [*features, *posterior.standardise(state)[1][::3] / 2]


def run_jump(key, state, sampler):
    return sampler.list_updates().get("pivots", sampler.jump)(key, state)


def measure_drift(case, kind, update=run_jump, min_moved_share=0.5):
    build_replicate, arrays = simulate(case)

    def build_with_jumps(key, *arrays):
        sampler, state = build_replicate(key, *arrays)
        forced = {"levels": LEVELS, "pivots": PIVOTS}.get(kind)
        forced = forced or build_modes(sampler.posterior.dimension)
        return dataclasses.replace(sampler, **{kind: forced}), state

    def read_values(sampler, state, *_):
        return dict(enumerate(compute_features(case, sampler, state)))

    move = Move(update, 10, {1: min_moved_share})  # Feature 1 is beta.
    (result,) = run_joint_test(build_with_jumps, arrays, [move], read_values, seed=1)
    return result.drift


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        ("regression", "modes"),
        ("regression", "levels"),
        ("regression", "pivots"),
        ("censored skew-t", "pivots"),
        ("stable", "pivots"),
        ("horseshoe", "pivots"),
        ("censored", "modes"),
        ("robit", "modes"),
        pytest.param("quadrature link", "modes", marks=pytest.mark.exhaustive),
    ],
)
def test_jump_preserves_the_joint_distribution(case, kind):
    assert measure_drift(case, kind) < PASSES_BELOW


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["modes", "levels", "pivots"])
def test_sweep_with_jumps_preserves_the_joint_distribution_on_shards(kind):
    assert measure_drift("censored", kind, run_on_shards(run_sweep)) < PASSES_BELOW


def omit_component_volumes(patch):
    patch.setattr(Proposal, "log_volume", property(lambda self: 0.0))


def omit_mixture_weights(patch, compute=ProposalMixture.compute_log_terms):
    def compute_unweighted(self, x):
        return compute(self._replace(weights=1.0 * (self.weights > 0)), x)

    patch.setattr(ProposalMixture, "compute_log_terms", compute_unweighted)


def shift_in_one_direction(patch):
    def run_asymmetric_moves(key, log_density, position, *levels):
        moved = run_shift_moves(key, log_density, position, *levels)
        return jnp.where(moved[-1] >= position[-1], moved, position)

    patch.setattr(marginal, "run_shift_moves", run_asymmetric_moves)


def omit_proposal_density(patch):
    patch.setattr(jsm.StudentT, "log_density", lambda _, x: jnp.inf + 0 * x)


def leave_latents_stale(patch):
    for sampler in (RegressionSampler, CategoricalSampler):
        patch.setattr(sampler, "redraw_latents", lambda *_: {})


@pytest.mark.parametrize(
    ("plant_bug", "case", "kind"),
    [
        (omit_component_volumes, "regression", "modes"),
        (shift_in_one_direction, "regression", "levels"),
        (omit_proposal_density, "regression", "pivots"),
        (leave_latents_stale, "censored", "modes"),
        pytest.param(omit_mixture_weights, "robit", "modes", marks=pytest.mark.exhaustive),
        pytest.param(leave_latents_stale, "quadrature link", "modes", marks=pytest.mark.exhaustive),
    ],
)
def test_planted_bug_is_detected(plant_bug, case, kind, monkeypatch):
    simulate(case)  # The cached set-up must not have the bug.
    plant_bug(monkeypatch)
    assert measure_drift(case, kind, min_moved_share=0) > FAILS_ABOVE
