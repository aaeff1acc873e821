"""The updates of a regression that involve both its likelihood and its linear predictor."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jsm.common.arrays import branch
from jsm.models.modes.pivots import Pivots, compute_latent_variances, update_pivot_latents
from jsm.models.predictor import PredictorUpdate
from jsm.models.regression.posterior import RegressionPosterior
from jsm.models.response import State
from jsm_kernels import Proposal, draw_whitened_coefficients, streams

RegressionUpdate = Callable[[Array, State, RegressionPosterior], State]


def pass_residuals(update: Callable[[Array, State, Array], State]) -> RegressionUpdate:
    """For an update of the likelihood."""
    return lambda key, state, posterior: update(key, state, posterior.compute_residuals(state))


def pass_working_response(update: PredictorUpdate) -> RegressionUpdate:
    """For an update of the linear predictor."""

    def run_update(key: Array, state: State, posterior: RegressionPosterior) -> State:
        response = posterior.likelihood.build_working_response(state)
        changes = update(key, posterior.get_predictor_state(state), response)
        if response.sigma2_conditional is None:  # so that a given sigma is not rounded
            changes.pop("log_sigma", None)
        return posterior.convert_predictor_changes(changes, state)

    return run_update


def update_scale_parameters(
    key: Array,
    state: State,
    posterior: RegressionPosterior,
    proposal: Proposal,
    is_fitted: ArrayLike,
) -> State:
    """sigma and the family's parameters given the coefficients, with the precisions integrated out.

    Given the precisions they would barely move. This leaves the precisions stale.
    """
    predictor, likelihood = posterior.predictor, posterior.likelihood
    residuals, old = posterior.compute_residuals(state), posterior.get_predictor_state(state)

    def get_changes(scale: Array) -> State:
        if predictor.shrunk is None:
            return {"scale": scale}
        log_sigma = posterior.scales.constrain(scale)[0]
        return {"scale": scale, "hyper": predictor.shrunk.change_sigma(old, log_sigma)["hyper"]}

    def compute_log_likelihood(scale: Array) -> Array:
        moved, is_offset = state | get_changes(scale), posterior.intercept_direction is not None
        own = posterior.compute_residuals(moved) if is_offset else residuals
        density = likelihood.compute_log_likelihood(moved, own)
        if is_offset or predictor.shrunk:  # otherwise the coefficients' prior is constant
            density += predictor.compute_log_prior(posterior.get_predictor_state(moved))
        return density

    scalars = posterior.scales.scalars
    return get_changes(
        scalars.update(key, state["scale"], compute_log_likelihood, proposal, is_fitted)
    )


def update_pivots(
    key: Array, state: State, posterior: RegressionPosterior, pivots: Pivots
) -> State:
    """`update_pivot_latents`, if there are pivots, and then all the coefficients together."""
    keys = streams.split(key, 2)

    def move() -> State:
        errors = posterior.scales.constrain(state["scale"])[1]
        regression, convert_to_entries = posterior.predictor.join_blocks(
            posterior.get_predictor_state(state), state.get("excess", 0)
        )
        latents = state.get("latents", state["precisions"][None])
        latents = update_pivot_latents(keys[0], regression, latents, errors, pivots)
        variances = compute_latent_variances(errors, latents)
        if errors.drift is not None:
            regression = regression._replace(
                response=regression.response - errors.drift * variances
            )
        one = jnp.ones_like(variances[0])
        drawn = draw_whitened_coefficients(keys[1], regression, 1 / variances, one)
        moved = posterior.convert_predictor_changes(convert_to_entries(drawn), state)
        return (
            moved
            | {"precisions": 1 / variances}
            | ({"latents": latents} if "latents" in state else {})
        )

    names = {"coefficients", "shrunk", "precisions", "latents"} & set(state)
    return branch(jnp.asarray(pivots.count > 0), move, lambda: {n: state[n] for n in names})
