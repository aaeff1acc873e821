"""The conditional updates of a volatility model, apart from that of its main parameters."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jsm.common.arrays import branch
from jsm.models.parts.dense import WorkingResponse
from jsm.models.response import State
from jsm.models.volatility.posterior import (
    JUMP_PARAMETERS,
    VolatilityPosterior,
)
from jsm_kernels import streams, truncated_normal
from jsm_kernels.series.volatility import update_path
from jsm_kernels.special.elementary import log
from jsm_kernels.special.sums import total, total_log_sigmoid


def update_log_variances(key: Array, state: State, posterior: VolatilityPosterior) -> State:
    """The log variances given everything else. The mixture's indicators are drawn afresh in it."""
    parameters = posterior.build_parameters(state["parameters"])
    mu = parameters.values["mu"]
    returns = posterior.compute_residuals(state) * parameters.scale * jnp.exp(-mu / 2)
    returns *= jnp.sqrt(state["precisions"]) if posterior.has_precisions else 1
    path = update_path(
        key,
        state["path"],
        returns,
        posterior.observed,
        parameters.dynamics,
        posterior.linearization_point - mu,
        posterior.mixture,
        posterior.model.correct,
        posterior.block_length,
    )
    return posterior.with_path(path)


def update_precisions(key: Array, state: State, posterior: VolatilityPosterior) -> State:
    """Each return's precision. With leverage, the draw that ignores it is only a proposal."""
    keys, parameters = streams.split(key, 2), posterior.build_parameters(state["parameters"])
    x = jnp.where(
        posterior.observed,
        parameters.standardise(posterior.compute_residuals(state), state["path"]),
        1,
    )
    proposed = parameters.errors.draw_precisions(keys[0], x)
    if not posterior.model.leverage:
        return {"precisions": proposed}
    eta = parameters.dynamics.innovations(state["path"])
    new, old = (
        parameters.dynamics.log_leverage(eta, x * jnp.sqrt(precisions))
        for precisions in (proposed, state["precisions"])
    )
    accept = streams.uniform(keys[1], x.shape, x.dtype, coarse=True) < jnp.exp(new - old)
    return {"precisions": jnp.where(accept, proposed, state["precisions"])}


def _compute_conditional_residuals(
    state: State, posterior: VolatilityPosterior, without: str
) -> tuple[Array, Array]:
    """The residuals without one term, less their mean given the path; and their deviations."""
    parameters, residuals = (
        posterior.build_parameters(state["parameters"]),
        posterior.compute_residuals(state, without),
    )
    sds = jnp.exp((parameters.values["mu"] + state["path"]) / 2) / parameters.scale
    sds /= jnp.sqrt(state["precisions"]) if posterior.has_precisions else 1
    if (rho := parameters.dynamics.rho) is not None:
        residuals -= sds * rho * parameters.dynamics.innovations(state["path"])
        sds *= jnp.sqrt(1 - rho**2)
    return jnp.where(posterior.observed, residuals, 0), jnp.where(posterior.observed, sds, 1)


def compute_jump_log_odds(
    values: State, residuals: Array, sds: Array
) -> tuple[Array, Array, Array]:
    """That each residual holds a jump, with its size integrated out; a jump's share of it; and the
    log density of a residual that holds one, up to a constant."""
    probability, ratios = values["jump_probability"], (values["jump_sd"] / sds) ** 2
    shares, squares = ratios / (1 + ratios), (residuals / sds) ** 2
    level = jnp.log(probability) - log(1 + ratios) / 2
    log_odds = level - jnp.log1p(-probability) + shares * squares / 2
    return log_odds, shares, level - squares / (1 + ratios) / 2


def update_jumps(key: Array, state: State, posterior: VolatilityPosterior) -> State:
    """The jumps' parameters with the jumps integrated out, and then the jumps."""
    keys, position = streams.split(key, 2), state["parameters"]
    residuals, sds = _compute_conditional_residuals(state, posterior, "jumps")

    def evaluate(position: Array, *_: Any) -> tuple[Array, None]:
        # Relative to a jump at every time, under which a huge residual cannot swamp the sum.
        log_odds, _shares, jumping = compute_jump_log_odds(
            posterior.scalars.constrain(position), residuals, sds
        )
        log_odds = jnp.where(posterior.observed, log_odds, 1e4)
        density = total(jnp.where(posterior.observed, jumping, 0))
        return density - total_log_sigmoid(log_odds, jnp.ones_like(residuals)), None

    if (block := posterior.scalars.find_slice(JUMP_PARAMETERS)).stop:
        position = posterior.update_block(keys[0], position, block, evaluate)[0]
    log_odds, shares, _ = compute_jump_log_odds(
        posterior.scalars.constrain(position), residuals, sds
    )
    z, u = streams.normal_and_uniform(keys[1], residuals.shape, residuals.shape, residuals.dtype)
    jumped = posterior.observed & (u * (1 + jnp.exp(-log_odds)) < 1)
    jumps = jnp.where(jumped, shares * residuals + sds * jnp.sqrt(shares) * z, 0)
    return {"parameters": position, "jumps": jumps}


def draw_roundings(key: Array, state: State, posterior: VolatilityPosterior) -> State:
    """What rounding took from each return, which is truncated normal."""
    half = posterior.model.resolution / 2

    def draw() -> Array:
        residuals, sds = _compute_conditional_residuals(state, posterior, "roundings")
        draws = (
            sds * truncated_normal(key, (residuals - half) / sds, (residuals + half) / sds)
            - residuals
        )
        # A tick below the floats' own spacing leaves an empty interval.
        resolved = (residuals - half) / sds < (residuals + half) / sds
        return jnp.where(resolved, jnp.clip(draws, -half, half), 0)

    return {"roundings": branch(jnp.asarray(half > 0), draw, lambda: state["roundings"])}


def draw_coefficients(key: Array, state: State, posterior: VolatilityPosterior) -> State:
    """The mean's coefficients given everything else, by generalised least squares."""
    assert posterior.mean is not None
    regression, unit = posterior.mean.regression, posterior.mean.whitening.unit
    residuals, sds = (
        each[:-1] / unit
        for each in _compute_conditional_residuals(state, posterior, "coefficients")
    )
    precisions = jnp.where(posterior.observed[:-1], 1 / (sds * sds), 0)
    response = WorkingResponse(residuals - regression.response, precisions)
    return posterior.mean.draw_coefficients(key, {"log_sigma": 0 * unit}, response)
