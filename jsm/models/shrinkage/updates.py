"""The updates of a shrunk regression that need no factorisation."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm.models.response import State
from jsm.models.shrinkage.block import ShrunkRegression, standardise
from jsm.models.shrinkage.scales import HorseshoeScales
from jsm_kernels import streams
from jsm_kernels.batching import batch_any
from jsm_kernels.conditionals.coordinates import draw_scales_and_coefficients
from jsm_kernels.metropolis.newton import run_newton_move

_ORDER_PER_ROUND = 30
_MAX_ROUNDS = 8


def update_scales(key: Array, state: State, regression: ShrunkRegression) -> State:
    """The moves below, as many times as cost about one `draw_collapsed_block`."""
    block, prior = regression.block, regression.prior
    steps = [
        (update_locals if prior.has_spike else update_excluded_coefficients, True),
        (update_tau_noncentered, isinstance(prior, HorseshoeScales) and prior.free_tau),
        (update_prior_scales, True),
        (update_sigma, regression.sigma2_conditional is not None and not block.is_tall),
    ]
    moves = [move for move, is_used in steps if is_used]

    def run_round(moved: State, key: Array) -> tuple[State, None]:
        for move, each in zip(moves, streams.split(key, len(moves)), strict=True):
            moved = moved | move(each, state | moved, regression)
        return moved, None

    rounds = min(max(block.order // _ORDER_PER_ROUND, 1), _MAX_ROUNDS) if prior.has_spike else 1
    names = ["hyper", "locals", "shrunk"] + ["log_sigma"] * (update_sigma in moves)
    return lax.scan(run_round, {n: state[n] for n in names}, streams.split(key, rounds))[0]


def update_excluded_coefficients(key: Array, state: State, regression: ShrunkRegression) -> State:
    """`update_locals`, if any coefficient is near those that `draw_collapsed_block` holds fixed."""
    variances = jnp.exp(regression.block.compute_log_variances(state))
    shrunk = lax.cond(
        batch_any(regression.design.norms * variances > regression.block.max_leverage / 10),
        lambda: update_locals(key, state, regression)["shrunk"],
        lambda: state["shrunk"],
    )
    return {"shrunk": shrunk}


def update_tau_noncentered(key: Array, state: State, regression: ShrunkRegression) -> State:
    """tau, taking the small variances and their coefficients along with it."""
    (block, _, design, _), prior, beta = regression, regression.prior, state["shrunk"]
    assert isinstance(prior, HorseshoeScales)
    weights = design.weights * jnp.exp(-2 * state["log_sigma"])
    residuals, log_variances = (
        regression.compute_residuals(state),
        block.compute_log_variances(state),
    )

    def evaluate(coordinate: Array) -> tuple[State, Array]:
        scales, log_prior = prior.move_with_tau(state, coordinate, design.norms)
        change = beta * (jnp.exp((block.compute_log_variances(scales) - log_variances) / 2) - 1)
        fitted = design.fitted(change)
        log_likelihood = jnp.sum(weights * fitted * (residuals - fitted / 2))
        return scales | {"shrunk": beta + change}, log_prior + log_likelihood

    return evaluate(run_newton_move(key, lambda x: evaluate(x)[1], state["hyper"][0]))[0]


def update_locals(key: Array, state: State, regression: ShrunkRegression) -> State:
    """Each local scale in turn with its coefficient integrated out, and then that coefficient."""
    keys, prior, sigma = streams.split(key, 2), regression.prior, jnp.exp(state["log_sigma"])
    candidates, log_weights = prior.draw_candidates(keys[0], state, regression.design.norms)
    indices, x = draw_scales_and_coefficients(
        keys[1],
        regression.design,
        regression.compute_residuals(state) / sigma,
        state["shrunk"] / sigma,
        jax.vmap(prior.compute_log_variances, (None, 0))(state["hyper"], candidates),
        log_weights,
    )
    locals_ = candidates[0]
    for k in range(1, len(candidates)):
        locals_ = jnp.where(indices == k, candidates[k], locals_)
    return {"locals": locals_, "shrunk": sigma * x}


def update_sigma(key: Array, state: State, regression: ShrunkRegression) -> State:
    """sigma given the precisions, with tau sigma fixed: on wide data, fit and noise trade off."""
    assert regression.sigma2_conditional is not None
    block, (shape, scale) = regression.block, regression.sigma2_conditional
    scale = (
        scale + jnp.sum(regression.design.weights * regression.compute_residuals(state) ** 2) / 2
    )

    def compute_log_density(log_sigma: Array) -> Array:
        log_prior = block.compute_log_prior(state | block.change_sigma(state, log_sigma))
        return log_prior - 2 * shape * log_sigma - scale * jnp.exp(-2 * log_sigma)

    return block.change_sigma(state, run_newton_move(key, compute_log_density, state["log_sigma"]))


def update_prior_scales(key: Array, state: State, regression: ShrunkRegression) -> State:
    """The prior's hyperparameters and local scales, given beta and sigma."""
    return regression.prior.update(key, state, standardise(state))
