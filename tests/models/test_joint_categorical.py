"""Joint-distribution tests of each categorical model and link."""

import functools
from typing import Any, NamedTuple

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
    chain_updates,
    read_draw,
    run_joint_test,
    run_on_shards,
    run_sweep,
    select_update,
    simulate_normal_or_cauchy_variances,
    simulate_stable_variances,
    simulate_t_variances,
)
from jsm import priors
from jsm.engine.chains import run_independence_batch
from jsm.engine.tuning import build_initial_tuning
from jsm.models.categorical import binomial, choices, coordinates, threshold
from variants import mostly_exhaustive

pytestmark = pytest.mark.usefixtures("without_mode_search")

REPLICATE_COUNT, ROW_COUNT = 20_000, 5
X = np.random.default_rng(1).normal(size=(ROW_COUNT, 2)) + 0.3
OFFSET, TRIALS = np.linspace(-0.6, 0.4, ROW_COUNT), np.array([3.0, 1, 0, 2, 4])
MASK = np.arange(ROW_COUNT) != 3
NU, BETA, LEVEL = priors.Exponential(0.5, lower=1), priors.Normal(0.3, 1), priors.Normal(-0.2, 1)
CUTS = priors.Normal([-1, 0, 0.5], [1, 0.7, 1.2])
HORSESHOE = priors.Horseshoe(0.5, exclude=0, controls=BETA, standardize=False)


def simulate_logistic_variances(r, shape):
    k = np.arange(1, 101)
    return sum(2 * r.exponential(size=shape) / j**2 for j in k) + 2 / 100.5


def simulate_student_t(r, shape):
    nu, variances = simulate_t_variances(r, shape)
    return {"nu": nu[:, 0, 0]}, variances, None


def simulate_custom_family(r, shape):
    fraction = r.beta(2, 2, (REPLICATE_COUNT, 1, 1))
    variances = simulate_normal_or_cauchy_variances(r, fraction, shape)
    return {"fraction": fraction[:, 0, 0]}, variances, None


def simulate_stable(r, shape):
    variances, latents = simulate_stable_variances(r, 1.2, shape)
    return {}, variances, latents[:, :, 0]


# Each link has a simulator of its parameters, the variances, and any latents.
PROBIT = jsm.Normal(), lambda r, shape: ({}, np.ones(shape), None)
LOGIT = jsm.Logistic(), lambda r, shape: ({}, simulate_logistic_variances(r, shape), None)
ROBIT = jsm.StudentT(NU), simulate_student_t
LAPLACE = jsm.Laplace(), lambda r, shape: ({}, r.exponential(2, shape), None)
CUSTOM = NormalOrCauchy(priors.Beta(2, 2)), simulate_custom_family
STABLE = jsm.Stable(1.2), simulate_stable


class Case(NamedTuple):
    kind: Any
    link: tuple
    beta: Any = BETA
    trials: bool = False
    options: dict = {}  # noqa: RUF012
    moves: str = "auto"


CASES = {
    "probit": Case(jsm.Binary, PROBIT, moves="conditional"),
    "logit": Case(jsm.Binary, LOGIT),
    "Holmes-Held": Case(jsm.Binary, LOGIT, options={"scheme": "holmes_held"}, moves="conditional"),
    "robit": Case(jsm.Binary, ROBIT),
    "own family": Case(jsm.Binary, CUSTOM),
    "horseshoe binomial logit": Case(jsm.Binary, LOGIT, HORSESHOE, trials=True),
    "binomial Laplace": Case(jsm.Binary, LAPLACE, trials=True),
    "ordinal probit": Case(jsm.Ordinal, PROBIT),
    "ordinal logit": Case(jsm.Ordinal, LOGIT, moves="conditional"),
    "ordinal robit": Case(jsm.Ordinal, ROBIT),
    "ordinal stable": Case(jsm.Ordinal, STABLE),
    "multinomial logit": Case(jsm.Multinomial, LOGIT),
    "horseshoe multinomial probit": Case(jsm.Multinomial, PROBIT, HORSESHOE),
}


def draw_parameters(r, case, count):
    truth, locals_ = {"beta": r.normal(0.3, 1, (REPLICATE_COUNT, 2, count))}, None
    if case.beta is HORSESHOE:
        truth["tau"], local = np.abs(r.standard_cauchy((2, REPLICATE_COUNT, count))) * [
            [[0.5]],
            [[1]],
        ]
        truth["beta"][:, 1] = truth["tau"] * local * r.normal(size=(REPLICATE_COUNT, count))
        locals_ = np.log(local)[..., None]
    if case.kind is not jsm.Ordinal:
        truth["intercept"] = r.normal(-0.2, 1, (REPLICATE_COUNT, count))
    truth = truth if count > 1 else {name: x[..., 0] for name, x in truth.items()}
    if case.kind is jsm.Ordinal:
        cuts = r.normal(CUTS.mean, CUTS.sd, (4 * REPLICATE_COUNT, 3))
        truth["cutpoints"] = cuts[np.all(np.diff(cuts) > 0, axis=1)][:REPLICATE_COUNT]
    return truth, locals_


def compute_linear_predictor(draw, case):
    """Shaped (replicate, class, row)."""
    eta = np.swapaxes(X @ draw["beta"].reshape(REPLICATE_COUNT, 2, -1), 1, 2)
    eta += np.reshape(draw.get("intercept", np.zeros(REPLICATE_COUNT)), (REPLICATE_COUNT, -1, 1))
    return eta if case.kind is jsm.Multinomial else eta + OFFSET


def build_data(case, y=None):
    """By default with a response that has every class."""
    classes = {jsm.Binary: 2, jsm.Multinomial: 3, jsm.Ordinal: 4}[case.kind]
    options = {"trials": TRIALS} if case.trials else {"mask": MASK, "classes": classes}
    if y is None:
        y = TRIALS // 2 if case.trials else np.arange(ROW_COUNT) % classes
    return jsm.Data(y, X, offset=None if case.kind is jsm.Multinomial else OFFSET, **options)


@functools.cache
def simulate(name):
    """A sampler bound to another response, and each replicate's draw, latents and response."""
    case, r = CASES[name], np.random.default_rng(0)
    is_multinomial = case.kind is jsm.Multinomial
    truth, locals_ = draw_parameters(r, case, 1 + is_multinomial)
    shapes, variances, latents = case.link[1](
        r, (REPLICATE_COUNT, 4 if case.trials else 1 + 2 * is_multinomial, ROW_COUNT)
    )
    eta, errors = (
        compute_linear_predictor(truth, case),
        np.sqrt(variances) * r.normal(size=variances.shape),
    )
    state = {"locals": locals_, "latents": latents}
    if is_multinomial:
        errors = r.gumbel(size=errors.shape) if case.link is LOGIT else errors
        y = np.argmax(np.pad(eta, ((0, 0), (1, 0), (0, 0))) + errors, axis=1)
        if case.link is PROBIT:
            state["winners"] = np.take_along_axis(errors, y[:, None], 1)[:, 0]
    elif case.trials:
        y = np.sum((eta + errors > 0) & (np.arange(4)[:, None] < TRIALS), axis=1)
    else:
        y = np.sum(
            eta + errors > truth.get("cutpoints", np.zeros((REPLICATE_COUNT, 1)))[..., None], axis=1
        )
        if case.link is not LOGIT or case.options or case.kind is jsm.Ordinal:
            state |= {"precisions": 1 / variances, "errors": errors[:, 0]}

    level = CUTS if case.kind is jsm.Ordinal else LEVEL
    model = case.kind(case.link[0], case.beta, level, **case.options)
    model, data = model.convert(build_data(case), float, np)
    template = jax.device_put(model.bind(data).with_moves(case.moves))
    state = {key: x for key, x in state.items() if x is not None}
    return template, truth | shapes, state, 1.0 * y * data.observed


def measure_drift(name, update, step_count=2, has_latents=True):
    """`has_latents` is False for an update that leaves the latents stale."""
    case, (template, truth, latents, y) = CASES[name], simulate(name)

    def build_replicate(key, truth, latents, y):
        sampler = template.bind_data(build_data(case, y).cast(float, jnp))
        entries = {name: x for name, x in latents.items() if name != "errors"}
        return sampler, sampler.convert_draw_to_state(key, truth) | entries

    def read_values(sampler, state, *_):
        errors = (state["utilities"] - sampler.posterior.predictors.evaluate(state)[1])[0]
        entries = state | {"errors": errors}
        return read_draw(sampler, state) | {name: entries[name] for name in latents}

    def compute_features(values):
        eta, columns = compute_linear_predictor(values, case), [y[:, 0] - 1, y[:, 4] - y[:, 1]]
        for name in sorted(truth):
            x = np.log(values[name]) if name in ("nu", "tau") else values[name]
            columns += list(x.reshape(REPLICATE_COUNT, -1).T / 2)
        columns += [np.sum(eta[:, -1] * (y == 1), axis=1) / 3]
        columns += [np.log(np.diff(values["cutpoints"])[:, 0])] if "cutpoints" in values else []
        if has_latents:
            columns += [values[name][:, 0] for name in ("errors", "winners") if name in values]
            columns += [np.log(values["precisions"][:, 0, 0])] if "precisions" in values else []
            columns += [values["locals"][:, 0, 0] / 2] if "locals" in values else []
        return columns

    move = Move(update, step_count, {"beta": 0.3}, compute_features)
    (result,) = run_joint_test(
        build_replicate, (truth, latents, y), [move], read_values, seed=0, truth=truth | latents
    )
    return result.drift


@pytest.mark.parametrize("name", CASES)
def test_sweep_preserves_the_joint_distribution(name):
    assert measure_drift(name, run_sweep) < PASSES_BELOW


@pytest.mark.parametrize(
    ("name", "update_name"),
    [
        ("ordinal probit", "expansion"),
        ("ordinal probit", "hmc"),
        ("horseshoe binomial logit", "hmc"),
    ],
)
def test_collapsed_update_preserves_the_joint_distribution(name, update_name):
    assert measure_drift(name, select_update(update_name), 3, has_latents=False) < PASSES_BELOW


@mostly_exhaustive([name for name in CASES if "horseshoe" not in name], "logit")
def test_sweep_preserves_the_joint_distribution_on_shards(name):
    assert measure_drift(name, run_on_shards(run_sweep)) < PASSES_BELOW


def test_key_shared_between_shards_is_detected(monkeypatch):
    monkeypatch.setattr(threshold, "derive_shard_key", lambda key: key)
    update = run_on_shards(chain_updates("utilities", "coefficients"))
    assert measure_drift("probit", update) > FAILS_ABOVE


def test_marginal_moves_and_sweep_preserve_the_joint_distribution():
    def run_block(key, state, sampler):
        keys = jax.random.split(key)
        moves = run_independence_batch(keys[0], sampler, build_initial_tuning(sampler), state)
        entries = sampler.posterior.unflatten_position(moves.positions[2])
        return sampler.sweep(keys[1], state | entries)

    assert measure_drift("Holmes-Held", run_block) < PASSES_BELOW


def omit_cutpoint_prior(patch):
    patch.setattr(coordinates.CutpointPrior, "compute_log_prior", lambda *_: 0.0)


def leave_precisions_stale(patch, draw=threshold.ThresholdLikelihood.draw_utilities):
    def draw_only_utilities(self, key, state, predictors):
        return draw(self, key, state, predictors) | {"precisions": state["precisions"]}

    patch.setattr(threshold.ThresholdLikelihood, "draw_utilities", draw_only_utilities)


def ignore_trial_counts(patch, draw=binomial.polya_gamma):
    patch.setattr(binomial, "polya_gamma", lambda key, _, z: draw(key, 1, z))


def ignore_other_classes(patch):
    patch.setattr(choices, "log", jnp.zeros_like)


@pytest.mark.parametrize(
    ("plant_bug", "name", "update_name"),
    [
        (omit_cutpoint_prior, "ordinal probit", "hmc"),
        (leave_precisions_stale, "Holmes-Held", "sweep"),
        (ignore_trial_counts, "horseshoe binomial logit", "coefficients"),
        (ignore_other_classes, "multinomial logit", "coefficients"),
    ],
)
def test_planted_bug_is_detected(plant_bug, name, update_name, monkeypatch):
    simulate(name)  # The cached set-up must not have the bug.
    plant_bug(monkeypatch)
    update = run_sweep if update_name == "sweep" else select_update(update_name)
    assert measure_drift(name, update, has_latents=update_name != "hmc") > FAILS_ABOVE
