"""Proposals and moves for a density with several modes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm_kernels import streams
from jsm_kernels.metropolis.proposal import Proposal


class ProposalMixture(NamedTuple):
    """A component for each mode, for `run_independence_moves` (Tierney 1994, section 2.3).

    The Metropolis-Hastings ratio gives each mode its exact share, whatever the weights are.
    """

    components: Proposal  # stacked
    weights: Array  # which sum to 1

    def transform(self, normals: Array, uniforms: Array) -> Array:
        """Draws, from standard normals (count, d) and uniforms (count)."""
        starts = jnp.cumsum(self.weights) - self.weights
        reached = (uniforms[:, None] >= starts) & (self.weights > 0)
        chosen = jnp.max(jnp.where(reached, jnp.arange(len(starts)), 0), axis=1)
        remainders = (uniforms - starts[chosen]) / self.weights[chosen]
        draws = jax.vmap(lambda each: each.transform(normals, remainders))(self.components)
        return draws[chosen, jnp.arange(len(chosen))]

    def compute_log_terms(self, x: Array) -> Array:
        """Each component's weighted log density at points (..., d), along a last axis."""

        def compute(component: Proposal) -> Array:
            return component.log_density(x) - component.log_volume

        return jax.vmap(compute, out_axes=-1)(self.components) + jnp.log(self.weights)

    def log_density(self, x: Array) -> Array:
        """Up to a constant, for points (..., d)."""
        return jax.nn.logsumexp(self.compute_log_terms(x), axis=-1)


def run_shift_moves(
    key: Array,
    log_density: Callable[[Array], Array],
    position: Array,
    directions: Array,
    shifts: Array,
    count: Array,
) -> Array:
    """A Metropolis step along each of the first `count` directions (Metropolis et al. 1953).

    Row k of `shifts` holds the offsets of other modes along direction k, from one at zero. The step
    is the difference of two independent picks among them and zero, so its distribution is
    symmetric.
    """
    u = streams.uniform(key, (len(shifts), 3), position.dtype)
    picks = (2 * shifts.shape[1] * u[:, :2]).astype(jnp.int32)
    ends = jnp.take_along_axis(jnp.concatenate([shifts, 0 * shifts], axis=1), picks, axis=1)

    def move(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        # Step -1 only scores the position, so that the density is compiled once.
        length = jnp.where(index < 0, 0, ends[index, 0] - ends[index, 1])
        candidate = carry[0] + length * directions[index]
        value = log_density(candidate)
        accept = (index < 0) | (jnp.log(u[index, 2]) < value - carry[1])
        return jnp.where(accept, candidate, carry[0]), jnp.where(accept, value, carry[1])

    first = position, jnp.zeros((), position.dtype)
    return lax.fori_loop(jnp.where(count > 0, -1, 0).astype(count.dtype), count, move, first)[0]
