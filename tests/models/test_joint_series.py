"""Joint-distribution tests of the time-series samplers. Each replicate is set up anew."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsm
from geweke import (
    FAILS_ABOVE,
    PASSES_BELOW,
    Move,
    chain_updates,
    read_draw,
    run_joint_test,
    run_sweep,
)
from jsm import priors
from jsm.models.volatility import updates
from jsm.models.volatility.sampler import VolatilitySampler
from jsm_kernels.metropolis.proposal import Proposal
from jsm_kernels.series import volatility
from jsm_kernels.series.mixtures import Mixture

REPLICATE_COUNT, ROW_COUNT, STEP_COUNT = 20_000, 7, 3
MASK, MISSING = np.arange(ROW_COUNT) < ROW_COUNT - 1, 2  # The last row is padding.
OBSERVED = np.flatnonzero(MASK & (np.arange(ROW_COUNT) != MISSING))
X = np.array([0.3, -1, 0.4, 1.5, 2, -0.6, 0])
COARSE_MIXTURE = Mixture((0.35, 0.65), (-2.6, 0.1), (5.0, 1.6))
NU = priors.Exponential(0.5, lower=2.5)
TICK = 0.8


def split_response(truth):
    """The responses with their missing value, and the rest of `truth`."""
    y = np.where(np.arange(ROW_COUNT) == MISSING, np.nan, truth["y"])
    return y, {name: x for name, x in truth.items() if name != "y"}


def measure_drifts(model, build_data, truth, build_state, compute_features, faulty_updates):
    """The worst drift under the sweep, and then that under each of `faulty_updates`."""

    def build_replicate(key, y, truth):
        converted, data = model.convert(build_data(y), np.float64, jnp)
        sampler = converted.bind(data)
        size = sampler.posterior.scalars.size
        root = 0.8 * jnp.eye(size) + 0.3 * jnp.eye(size, k=-1)
        sampler = sampler.with_proposal(Proposal.normal(jnp.full(size, 0.2), root), jnp.array(True))
        if isinstance(sampler, VolatilitySampler):
            sampler = sampler.replace_posterior(block_length=3, mixture=COARSE_MIXTURE)
        return sampler, build_state(sampler, key, truth)

    def read_values(sampler, state, y, truth):
        return dict(enumerate(compute_features(sampler, state, y)))

    moves = [
        Move(run_sweep, STEP_COUNT, 0.03),
        *(Move(each, STEP_COUNT, {}) for each in faulty_updates),
    ]
    results = run_joint_test(
        build_replicate, split_response(truth), moves, read_values, seed=1, batch_size=500
    )
    return [result.drift for result in results]


def simulate_volatility(model, mean, random):
    truth = {
        "mu": random.normal(0.3, 0.7, REPLICATE_COUNT),
        "phi": 2 * random.beta(5, 2, REPLICATE_COUNT) - 1,
        "sigma": np.sqrt(random.gamma(2, 1 / 4, REPLICATE_COUNT)),
    }
    mu, phi, sigma = truth.values()
    shocks, others = random.normal(size=(2, REPLICATE_COUNT, ROW_COUNT + 1))
    rho, errors, drift = 0, shocks[:, :ROW_COUNT], np.zeros((REPLICATE_COUNT, ROW_COUNT + 1))
    if model.leverage:
        rho = truth["rho"] = 2 * random.beta(2, 4, REPLICATE_COUNT) - 1
    if isinstance(model.errors, jsm.StudentT):
        nu = truth["nu"] = 2.5 + random.exponential(2, REPLICATE_COUNT)
        truth["precisions"] = random.gamma(nu / 2, 2 / nu, (ROW_COUNT + 1, REPLICATE_COUNT)).T
        errors = errors * np.sqrt((1 - 2 / nu)[:, None] / truth["precisions"][:, :ROW_COUNT])
    if isinstance(model.errors, jsm.Laplace):
        truth["precisions"] = 1 / random.exponential(2, (REPLICATE_COUNT, ROW_COUNT + 1))
        errors = errors / np.sqrt(2 * truth["precisions"][:, :ROW_COUNT])
    if mean:
        truth["gamma"] = random.normal(0.2, 0.4, (REPLICATE_COUNT, 1))
        drift[:, : ROW_COUNT - 1] = truth["gamma"] * (X**2 - np.mean(X[MASK] ** 2))[MASK]
    h = [mu + drift[:, 0] + sigma / np.sqrt(1 - phi**2) * others[:, 0]]
    for t in range(1, ROW_COUNT + 1):
        eta = rho * shocks[:, t - 1] + np.sqrt(1 - rho**2) * others[:, t]
        h.append(mu + drift[:, t] + phi * (h[-1] - mu) + sigma * eta)
    h = np.transpose(h)
    truth |= {"path": h - mu[:, None], "h_next": h[:, ROW_COUNT - 1]}
    y = np.exp(h[:, :ROW_COUNT] / 2) * errors
    if mean:
        truth["intercept"], truth["beta"] = (
            random.normal(0.5, 1, REPLICATE_COUNT),
            random.normal(0, 0.6, (REPLICATE_COUNT, 1)),
        )
        y += truth["intercept"][:, None] + truth["beta"] * X
    if model.jumps:
        probability = truth["jump_probability"] = random.beta(2, 5, REPLICATE_COUNT)
        sd = truth["jump_sd"] = 8 / random.gamma(4, 1, REPLICATE_COUNT)
        jumps = (
            sd
            * random.normal(size=(ROW_COUNT + 1, REPLICATE_COUNT))
            * (random.random((ROW_COUNT + 1, REPLICATE_COUNT)) < probability)
        ).T
        truth["jumps"] = jumps * np.isin(np.arange(ROW_COUNT + 1), OBSERVED)
        y += truth["jumps"][:, :ROW_COUNT]
    if model.resolution is not None:
        rounded = TICK * np.round(y / TICK)
        truth["roundings"], y = np.pad(y - rounded, ((0, 0), (0, 1))), rounded
    return truth | {"y": y}


def build_volatility_state(sampler, key, truth):
    # These have the state's length, which is one more than a draw's.
    draw = {name: x for name, x in truth.items() if name not in ("precisions", "jumps")}
    state = sampler.convert_draw_to_state(key, draw)
    return state | {name: truth[name] for name in truth if name in state}


def compute_volatility_features(latents, sampler, state, y):
    draw, path = read_draw(sampler, state), state["path"]
    logs = {"sigma", "jump_sd", "jump_probability"}
    values = [
        jnp.log(x) if name in logs else jnp.log(x / 4) if name == "nu" else x
        for name, x in draw.items()
    ]
    residuals = sampler.posterior.compute_residuals(state)[OBSERVED]
    residuals *= jnp.exp(-(draw["mu"] + path[OBSERVED]) / 2)
    eta = (path[OBSERVED + 1] - draw["phi"] * path[OBSERVED]) / draw["sigma"]
    values += [path[0], path[MISSING], y[0] + path[1], residuals[:2], eta[:2]]
    values += [jnp.mean(jnp.abs(residuals)) - 0.8, jnp.mean(eta**2) - 1, jnp.mean(eta * residuals)]
    if "precisions" in state:
        values += [jnp.log(state["precisions"][OBSERVED]).mean(), jnp.log(state["precisions"][0])]
    values += [state[name][0] + state[name][1] for name in latents]
    return jnp.hstack(values)


def update_path_without_correction(key, state, sampler):
    model = dataclasses.replace(sampler.model, correct=False)
    return updates.update_log_variances(
        key, state, sampler.replace_posterior(model=model).posterior
    )


def measure_volatility_drifts(options):
    mean = "beta" in options
    model = jsm.Volatility(
        mu=priors.Normal(0.3, 0.7),
        phi=priors.Beta(5, 2, -1, 1),
        sigma2=priors.Gamma(2, 4),
        **options,
    )
    columns = {"X": X, "variance_X": X**2} if mean else {}
    truth = simulate_volatility(model, mean, np.random.default_rng(0))

    def build_data(y):
        return jsm.Data(y, intercept=mean, mask=MASK, **columns)

    # Under a trace, the state of unrounded returns has roundings too, which stay zero.
    latents = [name for name in ("jumps", "roundings") if name in truth]
    features = functools.partial(compute_volatility_features, latents)
    faulty_updates = [update_path_without_correction]
    return measure_drifts(
        model, build_data, truth, build_volatility_state, features, faulty_updates
    )


LEVERAGE = {"leverage": True, "rho": priors.Beta(2, 4, -1, 1)}
JUMPS = {"jumps": True, "jump_probability": priors.Beta(2, 5), "jump_sd": priors.InverseGamma(4, 8)}
MEAN = {
    "beta": priors.Normal(0, 0.6),
    "intercept": priors.Normal(0.5, 1),
    "gamma": priors.Normal(0.2, 0.4),
}
VARIANTS = {
    "normal": {},
    "t": {"errors": jsm.StudentT(NU)},
    "leverage": LEVERAGE,
    "laplace, jumps": {"errors": jsm.Laplace(), **JUMPS},
    "t, leverage, jumps, regressors, rounding": {
        "errors": jsm.StudentT(NU), "resolution": TICK, **LEVERAGE, **JUMPS, **MEAN
    },
}  # fmt: skip


@pytest.mark.parametrize("name", VARIANTS)
def test_volatility_preserves_the_joint_distribution_only_with_its_correction(name, monkeypatch):
    monkeypatch.setattr(volatility, "_TRUSTED", (-3.0, 0.8))  # Both expansions become common.
    drift, uncorrected_drift = measure_volatility_drifts(VARIANTS[name])
    assert drift < PASSES_BELOW and uncorrected_drift > FAILS_ABOVE


def simulate_dynamic(model, random):
    """Level, slope, two seasons, a varying and a constant coefficient; or the level alone."""
    full = model.trend
    sigmas = np.sqrt(random.gamma(3, 1 / 6, (REPLICATE_COUNT, 5 if full else 2)))
    truth = dict(
        zip(("sigma", "level_sigma", "trend_sigma", "seasonal_sigma"), sigmas.T, strict=False)
    )
    noises = []
    for role, family, shape in (
        ("", model.errors, (REPLICATE_COUNT, ROW_COUNT)),
        ("innovation_", model.innovations, (REPLICATE_COUNT, ROW_COUNT, 4 if full else 1)),
    ):
        v, skew = np.ones(shape), 0
        if isinstance(family, jsm.StudentT):
            nu = truth[f"{role}nu"] = 2.5 + random.exponential(2, REPLICATE_COUNT)
            v = 1 / random.gamma(nu / 2, 2 / nu, shape[::-1]).T
        elif isinstance(family, jsm.Stable):
            latents = family.sample_latents(jax.random.key(2), shape, np.float64)
            truth[f"{role}latents"] = np.moveaxis(latents, 0, 1)
            v = np.exp(family.compute_log_variances(latents))
        elif not isinstance(family, jsm.Normal):
            v = np.asarray(family.sample_variances(jax.random.key(len(role)), shape))
            skew = family.drift
        truth[f"{role}precisions"] = 1 / v
        noises.append(skew * v + np.sqrt(v) * random.normal(size=shape))
    steps = sigmas[:, None, 1:] * noises[1] * (MASK & (np.arange(ROW_COUNT) > 0))[:, None]
    states = [random.normal(0.5, 0.8, (REPLICATE_COUNT, 6 if full else 1))]
    for step in steps.transpose(1, 2, 0)[1:]:
        x = states[-1].T
        if full:
            x = [
                x[0] + x[1] + step[0],
                x[1] + step[1],
                step[2] - x[2] - x[3],
                x[2],
                x[4] + step[3],
                x[5],
            ]
        states.append(np.transpose(x if full else x + step))
    x = np.stack(states, axis=1)
    signal = x[..., 0] + (x[..., 2] + x[..., 4] * X + x[..., 5] * X**2 if full else 0)
    if full:
        truth |= {"beta_sigma": sigmas[:, 4:], "beta": x[:, 0, 5:]}
    truth |= {"states": x, "innovations": steps, "last_state": x[:, ROW_COUNT - 2, :5]}
    return truth | {"y": signal + sigmas[:, :1] * noises[0]}


def build_dynamic_state(sampler, key, truth):
    state = sampler.convert_draw_to_state(key, truth)
    state |= {name: truth[name] for name in truth if name in state}
    return state | {"states": sampler.posterior.origin.convert_to_internal(truth["states"])}


def compute_dynamic_features(sampler, state, y):
    draw = read_draw(sampler, state, ("signal", "level"))
    residuals = (y - draw.pop("signal"))[OBSERVED] / draw["sigma"]
    level, steps = (
        draw.pop("level"),
        state["innovations"][1 : ROW_COUNT - 1, 0] / draw["level_sigma"],
    )
    values = [
        jnp.log(x) if "sigma" in name else jnp.log(x / 4) if "nu" in name else x / 4
        for name, x in draw.items()
    ]
    values += [level[0], level[MISSING] / 3, level[4] - level[3], residuals[:2], steps[1:3]]
    values += [jnp.mean(jnp.abs(residuals)) - 1, jnp.mean(jnp.abs(steps)) - 1]
    values += [jnp.log(x[1]) for name, x in sorted(state.items()) if "precisions" in name]
    return jnp.hstack(values)


def build_dynamic_model(options):
    names = ["sigma2", "level_sigma2"]
    names += ["trend_sigma2", "seasonal_sigma2", "beta_sigma2"] * ("trend" in options)
    variances = dict.fromkeys(names, priors.Gamma(3, 6))
    return jsm.Dynamic(initial=priors.Normal(0.5, 0.8), **variances, **options)


def build_dynamic_data(model, y):
    return jsm.Data(y, np.column_stack([X, X**2]) if model.trend else None, mask=MASK)


def measure_dynamic_drifts(options, faulty_updates=()):
    model = build_dynamic_model(options)
    truth = simulate_dynamic(model, np.random.default_rng(0))
    build_data = functools.partial(build_dynamic_data, model)
    return measure_drifts(
        model, build_data, truth, build_dynamic_state, compute_dynamic_features, faulty_updates
    )


def test_local_level_preserves_the_joint_distribution_unless_precisions_are_stale():
    def leave_precisions_stale(key, state, sampler):
        moved = chain_updates("levels", "scales")(key, state, sampler)
        return moved | {"precisions": state["precisions"]}

    options = {"errors": jsm.StudentT(NU), "innovations": jsm.StudentT(NU)}
    drift, stale_drift = measure_dynamic_drifts(options, [leave_precisions_stale])
    assert drift < PASSES_BELOW and stale_drift > FAILS_ABOVE


EVERY_COMPONENT = {"trend": True, "seasonal": 3, "varying": [0]}
SKEWED = {"errors": jsm.AsymmetricLaplace(0.3), "innovations": jsm.AsymmetricLaplace(0.6)}


@pytest.mark.parametrize(
    "options",
    [EVERY_COMPONENT | SKEWED, {"errors": jsm.Stable(1.6)}, {"errors": jsm.StudentT(NU)}],
    ids=["components", "stable", "t"],
)
def test_dynamic_sweep_preserves_the_joint_distribution(options):
    assert measure_dynamic_drifts(options)[0] < PASSES_BELOW
