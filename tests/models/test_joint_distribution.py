"""Joint-distribution tests of t regression, with the planted bugs that they must detect."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jsm
from examples.textbook import textbook
from geweke import (
    FAILS_ABOVE,
    PASSES_BELOW,
    Move,
    chain_updates,
    read_draw,
    run_joint_test,
    run_sweep,
    worst_drift,
)
from jsm import priors
from jsm.engine.chains import run_independence_batch
from jsm.engine.kernel import GibbsInfo
from jsm.engine.tuning import apply_tuning
from jsm_kernels.metropolis.proposal import Proposal, Warp

pytestmark = pytest.mark.usefixtures("without_mode_search")

REPLICATE_COUNT = 40_000
X = np.array([[-1.0], [0.3], [0.8], [2.0]])
WEIGHTS, OFFSET = np.array([1, 0.5, 2, 1.5]), np.array([0, 1, -1, 0.5])


def draw_truncated_gamma(random):
    distribution = stats.gamma(2, scale=2)
    return distribution.ppf(random.uniform(distribution.cdf(0.7), 1, REPLICATE_COUNT))


# Each prior on nu has an independent simulator.
FAMILIES = {
    "t, gamma prior": (jsm.StudentT(priors.Gamma(2, 0.5, lower=0.7)), draw_truncated_gamma),
    "t, exponential prior": (
        jsm.StudentT(priors.Exponential(0.4, 1)),
        lambda r: 1 + r.exponential(2.5, REPLICATE_COUNT),
    ),
}


def build_model(errors):
    return jsm.Regression(
        errors, priors.Normal(-0.5, 1.5), priors.Normal(1, 1), priors.InverseGamma(3, 2)
    )


@functools.cache
def simulate(family):
    (_, draw_nu), random, size = FAMILIES[family], np.random.default_rng(0), (REPLICATE_COUNT, 4)
    truth = {
        "intercept": random.normal(1, 1, REPLICATE_COUNT),
        "beta": random.normal(-0.5, 1.5, (REPLICATE_COUNT, 1)),
        "sigma": np.sqrt(2 / random.gamma(3, size=REPLICATE_COUNT)),
    }
    truth["nu"] = nu = draw_nu(random)
    precisions = random.gamma(nu[:, None] / 2, 2 / nu[:, None], size)
    noise = truth["sigma"][:, None] * random.normal(size=size) / np.sqrt(precisions * WEIGHTS)
    return truth, precisions, OFFSET + truth["intercept"][:, None] + truth["beta"] @ X.T + noise


def build_data(y):
    return jsm.Data(y, X, weights=WEIGHTS, offset=OFFSET)


def compute_features(values, y, has_latents=True):
    means = OFFSET + values["intercept"][:, None] + values["beta"] @ X.T
    residuals = (y - means) / values["sigma"][:, None]
    columns = [values["intercept"] - 1, values["beta"][:, 0] / 2, 2 * np.log(values["sigma"])]
    columns += [y[:, 0] / 3, residuals[:, 3], np.log(np.abs(residuals)).mean(axis=1) + 0.5]
    columns += [np.log(values["nu"] / 3)]
    if has_latents:
        columns += [
            np.log(values["precisions"]).mean(axis=1),
            np.log((values["precisions"] * WEIGHTS * residuals**2).mean(axis=1)),
        ]
    return columns


def build_tuning(size=4):
    """An arbitrary frozen tuning, of sigma, nu and both coefficients."""
    root = jnp.tril(jnp.full((size, size), 0.1)) + 0.7 * jnp.eye(size)
    warp = Warp(jnp.zeros(size), jnp.ones(size), jnp.linspace(-0.3, 0.3, size))
    proposal = Proposal(warp, jnp.full(size, 0.2), root, jnp.linalg.inv(root), jnp.array(0.3))
    return jsm.Tuning(proposal, True, 40)


@functools.cache
def bind_replicates(family):
    """Every replicate's sampler and true state. The tests share them, to compile set-up once."""
    truth, _, y = simulate(family)

    def bind_replicate(key, y, truth):
        model, data = build_model(FAMILIES[family][0]).convert(build_data(y), float, jnp)
        sampler = model.bind(data)
        return sampler, sampler.convert_draw_to_state(key, truth)

    keys = jax.random.split(jax.random.key(1), REPLICATE_COUNT)
    return jax.jit(jax.vmap(bind_replicate))(keys, y, truth)


def measure_drift(update, has_latents=True, family="t, gamma prior"):
    truth, precisions, y = simulate(family)

    def read_values(sampler, state, *_):
        return read_draw(sampler, state) | {"precisions": state["precisions"]}

    features = functools.partial(compute_features, y=y, has_latents=has_latents)
    (result,) = run_joint_test(
        lambda _, sampler, state: (sampler, state),
        bind_replicates(family),
        [Move(update, 3, {"sigma": 0.8}, features)],
        read_values,
        seed=2,
        truth=truth | {"precisions": precisions},
    )
    return result.drift


def randomize_scale_move(update):
    """`update`, with either the fitted proposal or the random walk for the scale parameters."""

    def run_update(key, state, sampler):
        is_fitted = jax.random.bernoulli(jax.random.fold_in(key, 9))
        return update(key, state, apply_tuning(sampler, build_tuning()._replace(fitted=is_fitted)))

    return run_update


run_tuned_sweep = randomize_scale_move(run_sweep)


def run_marginal_moves(key, state, sampler, proposal_type=Proposal):
    tuning = build_tuning()
    tuning = tuning._replace(proposal=proposal_type(*tuning.proposal))
    moves = run_independence_batch(key, sampler, tuning, state)
    return sampler.posterior.unflatten_position(moves.positions[-1])


def test_sweep_preserves_the_joint_distribution():
    assert measure_drift(run_tuned_sweep) < PASSES_BELOW


def test_marginal_moves_preserve_the_joint_distribution():
    assert measure_drift(run_marginal_moves, has_latents=False) < PASSES_BELOW


def test_gibbs_step_preserves_the_joint_distribution():
    family = "t, gamma prior"
    (truth, precisions, y), model = simulate(family), build_model(FAMILIES[family][0])

    def build_replicate(key, y, truth):
        algorithm = jsm.gibbs(model, build_data(y), build_tuning(), keep="precisions")
        chain = algorithm.init(truth, jax.random.split(key)[0])
        return algorithm, {"chain": chain, "info": GibbsInfo(jnp.int32(0), jnp.int32(0))}

    def run_step(key, state, algorithm):
        chain, info = algorithm.step(key, state["chain"])
        return {"chain": chain, "info": info}

    def read_values(algorithm, state, *_):
        internal = state["chain"].internal.entries["precisions"]
        return state["chain"].position | {"internal": internal, "info": state["info"]}

    features = functools.partial(compute_features, y=y)
    ((drift, before, after),) = run_joint_test(
        build_replicate,
        (y, truth),
        [Move(run_step, 1, {"sigma": 0.8}, features, first_key_index=1)],
        read_values,
        seed=3,
        truth=truth | {"precisions": precisions},
    )
    assert np.all(after["info"].marginal_moves == 40) and after["info"].accepted.mean() > 4
    assert drift < PASSES_BELOW
    # The position's precisions are a separate draw from those of the internal state.
    internal = after | {"precisions": after["internal"]}
    assert worst_drift(features(before), features(internal)) < PASSES_BELOW


def test_textbook_sampler_preserves_the_joint_distribution():
    truth, precisions, y = simulate("t, exponential prior")
    model = textbook(
        lambda nu: jnp.where(nu > 1, -0.4 * nu, -jnp.inf), jnp.array([1, 1.5]), (3.0, 2.0)
    )
    # This sweep has no weights, offsets or prior means, so those are taken out of its data.
    root, mean = np.sqrt(WEIGHTS), np.array([1, -0.5])
    design = np.column_stack([np.ones(4), X])

    def build_replicate(key, y, position):
        data = jsm.Data((y - OFFSET - design @ mean) * root, design * root[:, None], False)
        algorithm = jsm.gibbs(model, data)
        return algorithm, {"chain": algorithm.init(position)}

    def run_step(key, state, algorithm):
        return {"chain": algorithm.step(key, state["chain"])[0]}

    def read_values(algorithm, state, *_):
        entries = state["chain"].internal.entries
        coefficients, sigma = entries["coefficients"] + mean, entries["sigma2"] ** 0.5
        return entries | {"intercept": coefficients[0], "beta": coefficients[1:], "sigma": sigma}

    start = {"coefficients": np.column_stack([truth["intercept"], truth["beta"]]) - mean}
    start |= {"sigma2": truth["sigma"] ** 2, "nu": truth["nu"]}
    (result,) = run_joint_test(
        build_replicate,
        (y, start),
        [Move(run_step, 3, {"nu": 0.5}, functools.partial(compute_features, y=y))],
        read_values,
        seed=4,
        truth=truth | {"precisions": precisions},
    )
    assert result.drift < PASSES_BELOW


def replace_errors(update, errors):
    def run_update(key, state, sampler):
        sampler = eqx.tree_at(lambda x: x.posterior.likelihood.scales.errors, sampler, errors)
        return update(key, state, sampler)

    return run_update


class NoJacobian(priors.Gamma):
    def real_log_density(self, coordinate):
        return super().real_log_density(coordinate) - coordinate


class RateForScale(jsm.StudentT):
    def draw_precisions(self, key, x):
        return jsm.kernels.gamma(key, (self.nu + 1) / 2, x.shape) * (self.nu + x * x) / 2


class NoHastingsRatio(Proposal):
    def log_density(self, x):
        return 0 * x[..., 0]


@pytest.mark.parametrize(
    ("update", "has_latents"),
    [
        (randomize_scale_move(chain_updates("precisions", "scale", "coefficients")), True),
        (replace_errors(run_tuned_sweep, RateForScale(priors.Gamma(2, 0.5, 0.7))), True),
        (replace_errors(run_tuned_sweep, jsm.StudentT(NoJacobian(2, 0.5, 0.7))), True),
        (replace_errors(run_marginal_moves, jsm.StudentT(NoJacobian(2, 0.5, 0.7))), False),
        (functools.partial(run_marginal_moves, proposal_type=NoHastingsRatio), False),
    ],
    ids=[
        "swapped steps",
        "rate for scale",
        "sweep's Jacobian",
        "marginal Jacobian",
        "Hastings ratio",
    ],
)
def test_planted_bug_is_detected(update, has_latents):
    assert measure_drift(update, has_latents) > FAILS_ABOVE
