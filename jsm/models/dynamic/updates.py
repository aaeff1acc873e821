"""The conditional updates of a dynamic model."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jsm.families import StudentT
from jsm.models.dynamic.posterior import (
    ERRORS,
    INNOVATIONS,
    DisturbanceDistribution,
    DynamicPosterior,
)
from jsm.models.parts.errors import compute_collapsed_log_density, update_precisions
from jsm.models.response import State
from jsm_kernels import streams
from jsm_kernels.series.recurrence import earlier, later
from jsm_kernels.series.states import Smoother, Steps
from jsm_kernels.special.elementary import log
from jsm_kernels.special.gamma_scores import LogScores
from jsm_kernels.special.sums import total


def _compute_moments(noise: DisturbanceDistribution, precisions: Any) -> tuple[Array, Array]:
    """The mean and variance of each error or innovation, given its precision."""
    drift = 0 if noise.family.drift is None else noise.family.drift
    return tuple(  # type: ignore[return-value]
        jnp.where(noise.mask, each / precisions, 0)
        for each in (noise.sigmas * drift, noise.sigmas**2)
    )


def smooth_states(state: State, posterior: DynamicPosterior, residuals: Array) -> Smoother:
    """For the change from the present states, so that all the filter's terms are small."""
    errors, innovations = (
        posterior.build_distribution(role, state["parameters"]) for role in (ERRORS, INNOVATIONS)
    )
    means, variances = _compute_moments(errors, state.get("precisions", 1))
    drifts, spreads = _compute_moments(innovations, state.get("innovation_precisions", 1))
    precisions, drifts = (
        jnp.where(posterior.observed, 1 / variances, 0),
        drifts - state["innovations"],
    )
    steps = Steps(residuals - means, precisions, posterior.loadings, drifts, spreads)
    system, first = posterior.components.system(posterior.y.dtype), state["states"][0]
    smoother = system.smooth(steps, posterior.first_mean - first, posterior.first_root)
    scaling = jnp.sum(posterior.observed, dtype=first.dtype) * jnp.log(errors.sigmas)
    return smoother._replace(log_likelihood=smoother.log_likelihood - scaling)


def compute_new_states(
    state: State, posterior: DynamicPosterior, smoother: Smoother, normals: Array
) -> State:
    """New states, from standard normals for the first state and the later innovations."""
    system, first = posterior.components.system(posterior.y.dtype), state["states"][0]
    noise = normals[len(first) :].reshape(smoother.rules.offsets.shape)
    shift, changes = system.draw(smoother, normals[: len(first)], noise)
    innovations = state["innovations"].at[1:].add(changes)
    states = system.evolve(first + shift, innovations[1:])
    return {"innovations": innovations, **posterior.with_states(states)}


def draw_states(key: Array, state: State, posterior: DynamicPosterior) -> State:
    """The sigmas given the precisions, with the states integrated out; and then the states.

    A free nu moves too, and carries its precisions along: where its sigma is small, the states
    would pin it.
    """
    keys, position, first = streams.split(key, 2), state["parameters"], state["states"][0]
    residuals = posterior.compute_disturbances(ERRORS, state)
    names = posterior.get_variance_names(ERRORS) + posterior.get_variance_names(INNOVATIONS)
    scores = {
        role: LogScores(posterior.build_distribution(role, position).family.nu / 2).of(
            state[f"{role}precisions"]
        )
        for role in posterior.heavy_roles
        if isinstance(posterior.get_family(role), StudentT) and posterior.get_family(role).priors
    }
    names += [f"{role}nu" for role in scores]

    def evaluate(position: Array, *_: Any) -> tuple[Array, tuple[Smoother, State]]:
        density, carried = jnp.zeros_like(first[0]), {}
        for role, own in scores.items():
            noise = posterior.build_distribution(role, position)
            distribution = LogScores(noise.family.nu / 2)
            carried[f"{role}precisions"] = distribution.values(own)
            density += distribution.log_density(own.ravel(), noise.mask.ravel())
        if ERRORS in scores:
            density += total(jnp.where(posterior.observed, log(carried["precisions"]), 0)) / 2
        smoother = smooth_states(state | carried | {"parameters": position}, posterior, residuals)
        return density + smoother.log_likelihood, (smoother, carried)

    if (block := posterior.scalars.find_slice(names)).stop:
        empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(evaluate, position)[1])
        position, (smoother, carried) = posterior.update_block(
            keys[0], position, block, evaluate, empty
        )
    else:
        smoother, carried = evaluate(position)[1]
    normals = streams.normal(keys[1], (len(first) + state["innovations"][1:].size,), first.dtype)
    return {
        "parameters": position,
        **carried,
        **compute_new_states(state, posterior, smoother, normals),
    }


def update_levels(key: Array, state: State, posterior: DynamicPosterior) -> State:
    """The level at every other time given its neighbours, with all precisions integrated out.

    Each is proposed near its observation or near a neighbour. That moves a break by a step, or
    trades two opposite breaks for an outlier, which the precisions would hold in place.
    """
    errors, noise = (
        posterior.build_distribution(role, state["parameters"]) for role in (ERRORS, INNOVATIONS)
    )
    residuals, steps = posterior.compute_disturbances(ERRORS, state), state["innovations"][:, 0]
    size, stepping, sigma = len(steps), noise.mask[:, 0], noise.sigmas[0]
    uniforms = streams.uniform(key, (3 * size + 1,), steps.dtype)
    choices, u, tests = uniforms[1:].reshape(3, size)
    # Each term is a family's density at (shift - centre) / scale, where it is present.
    terms = [
        (errors.family, residuals, -errors.sigmas, posterior.observed),
        (noise.family, -steps, sigma, stepping),
        (noise.family, later(steps), -sigma, later(stepping)),
    ]
    terms = [(family, jnp.where(on, at, -steps), scale, on) for family, at, scale, on in terms]
    t2 = (2 * u - 1) / jnp.sqrt(2 * u * (1 - u))
    options = [centre + scale * t2 for _, centre, scale, _ in terms]
    shifts = jnp.select([choices < 1 / 3, choices < 2 / 3], options[:2], options[2])

    def log_weight(shifts: Array) -> Array:
        target = proposal = jnp.zeros_like(shifts)
        for family, centre, scale, present in terms:
            x = (shifts - centre) / scale
            target += jnp.where(present, family.log_density(x), 0)
            proposal += 1 / (jnp.abs(scale) * (2 + x * x) * jnp.sqrt(2 + x * x))
        return target - log(proposal)

    before, after = jax.vmap(log_weight)(jnp.stack([0 * shifts, shifts]))
    is_due = jnp.arange(size) % 2 == (uniforms[0] < 0.5)
    shifts = jnp.where(is_due & stepping & (log(tests) < after - before), shifts, 0)
    innovations = (
        state["innovations"].at[:, 0].add(jnp.where(stepping, shifts - earlier(shifts), 0))
    )
    return {
        "innovations": innovations,
        **posterior.with_states(state["states"].at[:, 0].add(shifts)),
    }


def update_scales(key: Array, state: State, posterior: DynamicPosterior, role: str) -> State:
    """The sigmas and the family's parameters given the states, with the precisions integrated out;
    and then the precisions. A family that keeps latents is moved given those."""
    keys, position = streams.split(key, 2), state["parameters"]
    values, latents = posterior.compute_disturbances(role, state), state.get(f"{role}latents")

    def evaluate(position: Array, *_: Any) -> tuple[Array, None]:
        noise = posterior.build_distribution(role, position)
        x = noise.standardise(values, 0).ravel()
        density = compute_collapsed_log_density(noise.family, x, noise.mask.ravel(), latents)
        log_sigmas = jnp.log(jnp.where(noise.sigmas == 0, 1, noise.sigmas))
        return density - jnp.sum(noise.mask.sum(axis=0, dtype=x.dtype) * log_sigmas), None

    shapes = [role + name for name in posterior.get_family(role).priors]
    if (block := posterior.scalars.find_slice(shapes + posterior.get_variance_names(role))).stop:
        search = role == INNOVATIONS or latents is not None
        position = posterior.update_block(keys[0], position, block, evaluate, search=search)[0]
    noise = posterior.build_distribution(role, position)
    changes = update_precisions(keys[1], noise.family, noise.standardise(values).ravel(), latents)
    changes["precisions"] = changes["precisions"].reshape(values.shape)
    return {"parameters": position} | {role + name: x for name, x in changes.items()}
