"""The exact move between the modes of a dynamic model."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm.models.dynamic import updates
from jsm.models.dynamic.modes import Mode, compute_log_density, get_t_parameters
from jsm.models.dynamic.posterior import (
    DynamicPosterior,
)
from jsm.models.dynamic.search import Modes
from jsm.models.response import State
from jsm_kernels import streams
from jsm_kernels.batching import batch_any
from jsm_kernels.special.elementary import log
from jsm_kernels.special.gamma_scores import UnitGamma

_CANDIDATE_COUNT = 4
_LOGISTIC_SCALE = 0.65  # gives a deviation of 1.18
_UNIFORM_RESPONSIBILITY = 0.1


def jump_and_draw_states(
    key: Array, state: State, posterior: DynamicPosterior, modes: Modes
) -> State:
    """Jump if there are several modes, and then redraw the states, which a jump leaves stale."""
    # A new chain has no states yet. Its precisions are not from the posterior, and jumps from them
    # could gather all the chains in one mode that none of them can leave.
    enabled = jnp.isfinite(modes.log_weights[1]) & jnp.any(state["states"] != 0)

    def jump() -> State:
        moved = jump_between_modes(streams.split(key, 3)[2], state, posterior, modes)
        return state | {name: jnp.where(enabled, x, state[name]) for name, x in moved.items()}

    state = lax.cond(batch_any(enabled), jump, lambda: state)
    return state | updates.draw_states(key, state, posterior)


def jump_between_modes(
    key: Array, state: State, posterior: DynamicPosterior, modes: Modes
) -> State:
    """Move the parameters and all the precisions, with the states integrated out.

    The state is assigned at random to a mode, whose gamma distributions turn the log precisions
    into nearly normal scores (Wang, Jones and Meng 2022). The target is the posterior of the mode's
    index and the parameters, given those scores. Candidates for both are drawn independently of
    the state, and one of them or the state is chosen by importance weight (Tjelmeland 2004).
    Holding the scores cancels most of the approximations' errors in the rows where modes agree.

    The `states` and `innovations` returned are only an origin for the smoother.
    """
    position = state["parameters"]
    shape = _CANDIDATE_COUNT + 1, len(position) + 2
    uniforms = streams.uniform(key, shape, position.dtype)
    precisions = {role: state[f"{role}precisions"] for role in posterior.heavy_roles}
    log_responsibilities = compute_log_responsibilities(posterior, modes, position, precisions)
    own_index = _select_index(log_responsibilities, uniforms[0, 0])
    gammas = _compute_gammas(posterior, modes.get_mode(own_index), position)
    scores = {
        role: gamma.compute_scores(log(precisions[role] / mean))
        for role, (gamma, mean) in gammas.items()
    }

    def evaluate(inputs: tuple[Array, Array]) -> tuple[Array, State]:
        is_current, u = inputs
        index = jnp.where(is_current, own_index, _select_index(modes.log_weights, u[0]))
        mode, white = modes.get_mode(index), _LOGISTIC_SCALE * jnp.log(u[2:] / (1 - u[2:]))
        new_position = jnp.where(is_current, position, mode.unwhiten_position(white))
        new_precisions, log_weight = _convert_scores(posterior, mode, new_position, scores)
        candidate = mode.approximation.make_state(new_position, new_precisions)
        log_weight += compute_log_density(posterior, candidate)[0]
        log_shares = compute_log_responsibilities(posterior, modes, new_position, new_precisions)
        log_weight += log_shares[index]
        log_weight -= modes.log_weights[index] + _compute_proposal_log_density(mode, new_position)
        return jnp.where(jnp.isfinite(log_weight), log_weight, -jnp.inf), candidate

    log_weights, candidates = lax.map(evaluate, (jnp.arange(len(uniforms)) == 0, uniforms))
    chosen = _select_index(log_weights, uniforms[0, 1])
    accepted = (chosen > 0) & jnp.isfinite(log_weights[0])
    return {name: jnp.where(accepted, x[chosen], state[name]) for name, x in candidates.items()}


def compute_log_responsibilities(
    posterior: DynamicPosterior, modes: Modes, position: Array, precisions: dict[str, Array]
) -> Array:
    """Return the log probabilities with which a state is assigned to each mode.

    Any probabilities are exact. With the uniform part, a jump between two modes that differ in one
    run of rows also serves a state that differs from both in another.
    """
    used = jnp.isfinite(modes.log_weights)

    def compute_log_score(mode: Mode) -> Array:
        log_score = _compute_proposal_log_density(mode, position)
        for role, factor in mode.approximation.factors.items():
            nu, sigma2 = get_t_parameters(posterior, role, position)
            ratios = precisions[role] / factor.compute_posterior(nu, sigma2)[1]
            terms = jnp.where(
                posterior.build_distribution(role, position).mask, log(ratios) - ratios + 1, 0
            )
            log_score += (nu + 1) / 2 * jnp.sum(terms)
        return log_score

    log_scores = jax.vmap(compute_log_score)(modes.stack) + modes.log_weights
    shares = jax.nn.softmax(jnp.where(used, log_scores, -jnp.inf))
    equal_share = _UNIFORM_RESPONSIBILITY / jnp.sum(used, dtype=position.dtype)
    return jnp.log(jnp.where(used, (1 - _UNIFORM_RESPONSIBILITY) * shares + equal_share, 0))


def _select_index(log_weights: Array, uniform: Array) -> Array:
    totals = jnp.cumsum(jnp.exp(log_weights - jnp.max(log_weights)))
    return jnp.sum(totals < uniform * totals[-1], dtype=jnp.int32)


def _compute_proposal_log_density(mode: Mode, position: Array) -> Array:
    """The whitened coordinates are independent logistic variables, for their exponential tails."""
    sizes = jnp.abs(mode.whiten_position(position)) / _LOGISTIC_SCALE
    return -jnp.sum(sizes + 2 * jnp.log1p(jnp.exp(-sizes)) + jnp.log(mode.deviations))


def _compute_gammas(
    posterior: DynamicPosterior, mode: Mode, position: Array
) -> dict[str, tuple[UnitGamma, Array]]:
    """Return, by role, the precisions' distributions and means in `mode` at `position`."""
    gammas = {}
    for role, factor in mode.approximation.refine_factors(posterior, position).factors.items():
        shape, mean = factor.compute_posterior(*get_t_parameters(posterior, role, position))
        gammas[role] = UnitGamma(shape), mean
    return gammas


def _convert_scores(
    posterior: DynamicPosterior, mode: Mode, position: Array, scores: dict[str, Array]
) -> tuple[dict[str, Array], Array]:
    """Return the precisions that have these scores in `mode`, and the scores' log prior density."""
    precisions, log_prior = {}, jnp.zeros((), position.dtype)
    for role, (gamma, mean) in _compute_gammas(posterior, mode, position).items():
        noise, nu = (
            posterior.build_distribution(role, position),
            get_t_parameters(posterior, role, position)[0],
        )
        logs, slopes = gamma.invert_scores(scores[role])
        logs = jnp.where(noise.mask, logs + log(mean), 0)
        precisions[role] = jnp.exp(logs)
        terms = UnitGamma(nu / 2).log_density(logs) + log(slopes)
        log_prior += jnp.sum(jnp.where(noise.mask, terms, 0))
    return precisions, log_prior
