"""Laplace's approximation at each mode of a model's own posterior, and the modes' masses."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsm.common.arrays import AnyArray, set_entry
from jsm.common.batches import map_in_batches
from jsm_kernels.metropolis.laplace import fit_laplace_proposal
from jsm_kernels.metropolis.mixture import ProposalMixture
from jsm_kernels.metropolis.proposal import Proposal

MAX_DIMENSION = 200
_SHAPE_DEVIATION = 2.0  # of a penalty on the shape coordinates, whose curvature may be near zero
_MIN_SEPARATION = 1.5  # between distinct modes, in deviations of each
# A mode is dropped if its log mass is this far below the best. The error grows with the dimension.
_LOG_MASS_MARGIN, _MARGIN_PER_DIMENSION = 9.0, 0.5


class Modes(NamedTuple):
    """A fixed number of entries in order of mass, of which the first `count` are valid."""

    approximations: Proposal  # stacked
    shares: Array  # estimates, which affect only efficiency and diagnostics
    count: AnyArray
    start_indices: Array  # of the start that led to each

    @classmethod
    def empty(cls, slot_count: int, position: Array) -> "Modes":
        guess = Proposal.isotropic(len(position), jnp.ones((), position.dtype))
        stacked = jax.tree.map(lambda x: jnp.broadcast_to(x, (slot_count, *x.shape)), guess)
        zeros = jnp.zeros(slot_count, jnp.int32)
        return cls(stacked, zeros.astype(position.dtype), jnp.int32(0), zeros)

    def get_approximation(self, index: Array | int) -> Proposal:
        """That of mode `index`, which wraps around."""
        return jax.tree.map(lambda x: x[index % jnp.maximum(self.count, 1)], self.approximations)

    @property
    def mixture(self) -> ProposalMixture:
        """Half of its weight is spread equally, in case a share is underestimated."""
        valid = jnp.arange(len(self.shares)) < jnp.maximum(self.count, 1)
        weights = self.shares + valid / jnp.sum(valid, dtype=self.shares.dtype)
        return ProposalMixture(self.approximations, weights / jnp.sum(weights))


class SearchTarget(NamedTuple):
    """A log density over positions, whose first `shape_count` coordinates are not coefficients."""

    log_density: Callable[[Array], Array]
    smooth: np.ndarray  # whether each coordinate has a useful gradient
    shape_count: int
    workspace_size: int  # of one evaluation
    log_volume: Callable[[Array], Array | float] = lambda position: 0.0  # see `approximate_modes`


def approximate_modes(
    target: SearchTarget, starts: Array, deviations: Array, count: Array | int
) -> tuple[Modes, Array]:
    """Newton's method from the first `count` starts, and whether it converged at the best mode.

    `deviations` guess each start's posterior deviations. The search maximises the density times
    `exp(log_volume)`, the coefficients' posterior volume, or a free sigma would be too small.
    """
    empty = Modes.empty(len(starts), starts[0])

    def approximate(start: Array, deviations: Array) -> tuple[Proposal, Array, Array]:
        def compute_adjustment(position: Array) -> Array:
            moved = (position - start)[: target.shape_count] / _SHAPE_DEVIATION
            return target.log_volume(position) - jnp.sum(moved**2) / 2

        def objective(position: Array) -> Array:
            held = jnp.where(target.smooth, position, start)  # steps in the density would mislead
            return target.log_density(held) + compute_adjustment(position)

        values, gradients = (
            functools.partial(map_in_batches, each, 2 * target.workspace_size)
            for each in (objective, jax.grad(objective))
        )
        proposal, peak, converged = fit_laplace_proposal(values, gradients, start, deviations)
        return proposal, peak - compute_adjustment(proposal.centre) + proposal.log_volume, converged

    if len(starts) == 1:
        proposal, _, converged = approximate(starts[0], deviations[0])
        stacked = jax.tree.map(lambda x: x[None], proposal)
        return Modes(stacked, empty.shares + 1, jnp.int32(1), empty.start_indices), converged

    def add(index: Array, found: tuple[Proposal, Array, Array]) -> tuple[Proposal, Array, Array]:
        proposal, log_mass, converged = approximate(starts[index], deviations[index])
        separations = jnp.maximum(
            jax.vmap(lambda other: other.compute_distance(proposal.centre))(found[0]),
            proposal.compute_distance(jax.vmap(lambda other: other.centre)(found[0])),
        )
        is_new = ~jnp.any((separations < _MIN_SEPARATION) & (found[1] > -jnp.inf))
        log_mass = jnp.where(is_new & jnp.isfinite(log_mass), log_mass, -jnp.inf)
        new = proposal, log_mass, converged
        return jax.tree.map(lambda every, one: set_entry(every, index, one), found, new)

    first = empty.approximations, empty.shares - jnp.inf, empty.shares > 0
    proposals, log_masses, converged = lax.fori_loop(0, count, add, first)
    order = jnp.argsort(-log_masses).astype(jnp.int32)
    margin = _LOG_MASS_MARGIN + _MARGIN_PER_DIMENSION * starts.shape[1]
    kept = log_masses[order] > log_masses[order[0]] - margin
    order = jnp.where(kept, order, order[0])
    shares = jnp.where(kept, jnp.exp(log_masses[order] - log_masses[order[0]]), 0)
    shares /= jnp.maximum(jnp.sum(shares), 1)
    proposals = jax.tree.map(lambda x: x[order], proposals)
    return Modes(proposals, shares, jnp.sum(kept, dtype=jnp.int32), order), converged[order[0]]
