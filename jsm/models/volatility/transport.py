"""Moving the parameters of a volatility model with the path carried along.

Expanding the likelihood about a fixed path gives a Gaussian approximation to the path's
posterior, for any parameters. The path is held fixed as the standard normals that would produce it
under that approximation, which say almost nothing about the parameters. So the parameters mix as
if the path were integrated out, while the acceptance test uses the true likelihood. This is a
partially non-centred parameterisation (Papaspiliopoulos, Roberts and Sköld 2007).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm.models.response import State
from jsm.models.volatility.posterior import (
    VolatilityParameters,
    VolatilityPosterior,
)
from jsm.models.volatility.updates import compute_jump_log_odds
from jsm_kernels.batching import batch_any
from jsm_kernels.series.paths import Conditioned, condition
from jsm_kernels.special.gamma_scores import CubeRootScores
from jsm_kernels.special.sums import total, total_log1p

_MAX_NEWTON_STEPS = 60
_MAX_NEWTON_STEP = 2.0
_TOLERANCE = 0.02


class _Carried(NamedTuple):
    noise: Array
    path: Array


def _build_gamma(parameters: VolatilityParameters) -> CubeRootScores:
    """For t errors x without leverage, that of each precision times (nu + x^2) / 2."""
    return CubeRootScores(
        jnp.asarray((parameters.errors.nu + 1) / 2, parameters.dynamics.drifts.dtype)
    )


def _compute_precisions(parameters: VolatilityParameters, x: Array, scores: Any) -> Array:
    return 2 * _build_gamma(parameters).values(scores) / (parameters.errors.nu + x * x)


def _compute_shocks(
    posterior: VolatilityPosterior, parameters: VolatilityParameters, x: Array, scores: Any
) -> Array:
    """The normal part of the errors x, as far as leverage needs it."""
    if posterior.has_precisions and posterior.model.leverage:
        return x * jnp.sqrt(_compute_precisions(parameters, x, scores))
    return x


def _approximate(
    posterior: VolatilityPosterior,
    parameters: VolatilityParameters,
    point: Array,
    scaled: Array,
    scores: Any,
) -> Conditioned:
    """The path's posterior to second order about `point`, at which the residuals over their
    volatility are `scaled`."""
    x, centre = (
        jnp.where(posterior.observed, scaled * parameters.scale, 1),
        point - parameters.values["mu"],
    )

    def terms(x: Array) -> tuple[Array, Array]:
        return (parameters.errors.weight(x) * x * x - 1) / 2, _compute_shocks(
            posterior, parameters, x, scores
        )

    (slopes, shocks), (curvatures, shock_slopes) = jax.jvp(terms, (x,), (-x / 2,))  # in h
    precisions = jnp.where(posterior.observed & (curvatures < 0), -curvatures, 0)
    shifts = jnp.where(posterior.observed, slopes, 0) + precisions * centre
    prior = parameters.dynamics.prior(shocks - shock_slopes * centre, shock_slopes)
    return condition(prior, precisions, shifts)


def update_parameters(key: Array, state: State, posterior: VolatilityPosterior) -> State:
    """mu, phi, sigma, rho, gamma and the errors' parameters.

    The precisions are integrated out, and left stale. With leverage they cannot be, and are carried
    along too.
    """
    residuals = jnp.where(posterior.observed, posterior.compute_residuals(state), 0)
    scores = jnp.zeros_like(posterior.linearization_point)
    scaled = residuals * jnp.exp(-posterior.linearization_point / 2)
    count = jnp.sum(posterior.observed, dtype=residuals.dtype)
    if carries_precisions := posterior.has_precisions and posterior.model.leverage:
        old = posterior.build_parameters(state["parameters"])
        rates = (old.errors.nu + old.standardise(residuals, state["path"]) ** 2) / 2
        scores = jnp.where(posterior.observed, _build_gamma(old).of(state["precisions"] * rates), 0)

    def evaluate(position: Array, carried: _Carried, is_first: Array) -> tuple[Array, _Carried]:
        parameters = posterior.build_parameters(position)
        conditioned, gains = _approximate(
            posterior, parameters, posterior.linearization_point, scaled, scores
        )
        noise = lax.cond(is_first, lambda: conditioned.noise(carried.path), lambda: carried.noise)
        path = lax.cond(is_first, lambda: carried.path, lambda: conditioned.path(noise))
        x = parameters.standardise(residuals, path)
        prior = parameters.dynamics.prior(_compute_shocks(posterior, parameters, x, scores))
        # The prior's normalising constant and the Jacobian leave only the gains.
        terms = prior.gaps(path) ** 2 / prior.variances + jnp.where(posterior.observed, path, 0)
        density = parameters.errors.total_log_density(x, posterior.observed)
        density += count * (jnp.log(parameters.scale) - parameters.values["mu"] / 2)
        density -= (total(terms) + total_log1p(gains)) / 2
        if carries_precisions:
            density += _build_gamma(parameters).log_density(scores, posterior.observed)
        return density, _Carried(noise, path)

    start = _Carried(state["path"], state["path"])
    position, (_, path) = posterior.update_block(
        key, state["parameters"], posterior.main_block, evaluate, start
    )
    changes = {"parameters": position, **posterior.with_path(path)}
    if carries_precisions:
        new = posterior.build_parameters(position)
        changes["precisions"] = _compute_precisions(new, new.standardise(residuals, path), scores)
    return changes


def find_linearization_point(posterior: VolatilityPosterior, position: Array) -> Array:
    """Roughly the mode of the log variances at `position`, by Newton's method."""
    parameters = posterior.build_parameters(position)
    tick = 0 if posterior.model.resolution is None else posterior.model.resolution
    residuals = jnp.where(posterior.observed, posterior.first_residuals, 0)
    residuals = jnp.copysign(jnp.sqrt(residuals**2 + tick**2 / 12), residuals)

    def improve(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        steps, point, converged = search
        scaled = residuals * jnp.exp(-point / 2)
        if posterior.model.jumps:
            sds = jnp.exp(point / 2) / parameters.scale
            probabilities = jax.nn.sigmoid(
                compute_jump_log_odds(parameters.values, residuals, sds)[0]
            )
            scaled = jnp.copysign(jnp.sqrt((1 - probabilities) * scaled**2 + probabilities), scaled)
        conditioned = _approximate(posterior, parameters, point, scaled, 0 * point).posterior
        change = parameters.values["mu"] + conditioned.path(0 * point) - point
        longest = jnp.max(jnp.abs(change))
        change = jnp.clip(change, -_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)
        moves = ~converged & jnp.isfinite(longest)
        return steps + 1, jnp.where(moves, point + change, point), ~moves | (longest < _TOLERANCE)

    def is_unfinished(search: tuple[Array, Array, Array]) -> Array:
        return (search[0] < _MAX_NEWTON_STEPS) & batch_any(~search[2])

    return lax.while_loop(
        is_unfinished, improve, (jnp.int32(0), posterior.linearization_point, jnp.array(False))
    )[1]
