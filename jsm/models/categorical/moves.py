"""Moves with the utilities integrated out, which plain augmentation would make by tiny steps.

Given the utilities, a cutpoint moves by about 1 / n, and the intercept of a rare class by a small
part of its deviation (Johndrow, Smith, Pillai and Dunson 2019). These leave the utilities stale.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsm.models.categorical.posterior import CategoricalPosterior
from jsm.models.categorical.predictor import ClassPredictors
from jsm.models.response import State
from jsm_kernels import Proposal, streams
from jsm_kernels.linalg import dot, qr_root, solve_triangular
from jsm_kernels.metropolis.hamiltonian import run_hamiltonian_move

_MIN_EXPANSION, _MAX_EXPANSION = 0.05, 1.0
_CHEAP_STEPS, _FEW_ROWS = 6, 200


def run_parameter_expansion_step(
    key: Array, state: State, posterior: CategoricalPosterior
) -> State:
    """Multiply the coefficients, the gaps and any tau by one factor, by Metropolis.

    This is the parameter expansion of Liu and Wu (1999), freed of the utilities. On nearly
    separated data the factor is the least certain direction.
    """
    count = _CHEAP_STEPS if posterior.workspace_size <= _FEW_ROWS else 1
    z, u = streams.normal_and_uniform(key, (count + 1,), (2, count + 1), state["gaps"].dtype)
    steps = z * _MIN_EXPANSION * (_MAX_EXPANSION / _MIN_EXPANSION) ** u[0]
    scaled = [name for name in ("coefficients", "shrunk") if name in state]

    def expand(by: Array) -> State:
        changes: State = {name: state[name] * jnp.exp(by) for name in scaled}
        if (block := posterior.predictors.linear.shrunk) is not None:
            rescaled = jax.vmap(block.prior.rescale_tau, (0, None))
            changes["hyper"] = rescaled(state["hyper"], by)
        return changes | {"gaps": state["gaps"] + by}

    def run_step(current: Array, each: tuple[Array, Array]) -> tuple[Array, None]:
        by = current[0] + each[0]
        density = posterior.compute_log_density(state | expand(by)) + by * sum(
            state[n].size for n in scaled
        )
        return jnp.where(each[1] < density - current[1], jnp.stack([by, density]), current), None

    # The first step has no length, and only scores the start, so that the density is compiled once.
    start = jnp.array([0, -jnp.inf], z.dtype)
    return expand(lax.scan(run_step, start, (steps.at[0].set(0), jnp.log(u[1])))[0][0])


def run_hmc_step(
    key: Array, state: State, posterior: CategoricalPosterior, laplace: Proposal, moves_slopes: bool
) -> State:
    """A Hamiltonian move of the link's shape, the cutpoints and the intercepts together.

    If `moves_slopes`, it includes the slopes. Cowles (1996) integrates the
    utilities out for the cutpoints, and Zens, Frühwirth-Schnatter and Wagner (2024) move the level.
    """
    position, block = posterior.flatten_state(state), posterior.predictors.linear.shrunk
    basis = _compute_hmc_basis(posterior.predictors, laplace, moves_slopes)
    count, deviations = basis.shape[1], None
    if block is not None and moves_slopes:
        log_variances = jax.vmap(block.prior.compute_log_variances)(state["hyper"], state["locals"])
        information = estimate_information(posterior.predictors, laplace)
        deviations = 1 / jnp.sqrt(jnp.exp(-log_variances) + information)
    if not (size := count + (0 if deviations is None else deviations.size)):
        return {}

    def move(by: Array) -> State:
        changes = posterior.unflatten_position(position + dot(basis, by[:count]))
        if deviations is not None:
            changes["shrunk"] = state["shrunk"] + deviations * by[count:].reshape(deviations.shape)
        return changes

    origin = jnp.zeros(size, position.dtype)
    return move(
        run_hamiltonian_move(
            key, lambda by: posterior.compute_log_density(state | move(by)), origin
        )
    )


def _compute_hmc_basis(predictors: ClassPredictors, laplace: Proposal, moves_slopes: bool) -> Array:
    """Columns that span the coordinates to move, and are orthonormal in Laplace's approximation."""
    dense, (shapes, gaps, _) = predictors.linear.dense, predictors.coordinates.sizes.values()
    index = np.arange(len(laplace.mean))
    moving = (index >= shapes) | predictors.coordinates.collapses
    if not moves_slopes:
        is_level = (index - shapes - gaps) % max(dense.size, 1) == 0
        moving &= (index < shapes + gaps) | (is_level & dense.whitening.has_intercept)
    if moving.all():
        return laplace.warp.scale[:, None] * laplace.root
    chosen = jnp.asarray(np.eye(len(index))[:, moving], laplace.root.dtype)
    if not moving.any():
        return chosen
    root = qr_root(dot(laplace.inverse_root / laplace.warp.scale, chosen))
    return solve_triangular(root, chosen.T, trans=1).T


def estimate_information(predictors: ClassPredictors, laplace: Proposal) -> Array:
    """Roughly the Fisher information on each shrunk coefficient, shaped (class, column)."""
    (dense, block), count = predictors.linear, predictors.coordinates.class_count
    assert block is not None
    per_row = jnp.full((count, 1), 0.25, laplace.root.dtype)
    if size := dense.size:  # the unshrunk columns have unit length
        precisions = jnp.sum((laplace.inverse_root / laplace.warp.scale) ** 2, axis=0)
        per_row = precisions[-count * size :].reshape(count, size)[:, :1]
    return per_row * block.design.norms
