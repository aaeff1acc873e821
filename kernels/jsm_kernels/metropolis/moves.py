"""Metropolis-Hastings moves that use a fitted proposal (Tierney 1994).

A candidate whose density is NaN is rejected. A position that is NaN stays NaN.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jsm_kernels import streams
from jsm_kernels.arguments import as_floats
from jsm_kernels.fusion import materialize_result, on_cpu
from jsm_kernels.metropolis.mixture import ProposalMixture
from jsm_kernels.metropolis.proposal import Proposal

LogDensity = Callable[[Array], Array]

_INDEPENDENT_STEPS = 2
SEARCH_STEPS = 12
_LONGEST_SEARCH_STEP = 4.0


class Moves(NamedTuple):
    """What stood after each of several moves."""

    positions: Array
    log_weights: Array  # the log density less the proposal's
    accepted: Array


def run_independence_moves(
    key: Array,
    log_density: LogDensity,
    position: Array,
    proposal: Proposal | ProposalMixture,
    count: int,
    log_weight: ArrayLike = math.nan,
    skip: ArrayLike = 0,
) -> Moves:
    """`count` successive independence moves, whose candidates are all scored in one batch.

    To resume a batch, pass the `log_weight` reached and `skip` the moves already made.
    """
    z, u = streams.normal_and_uniform(key, (count, len(position)), (2, count), position.dtype)
    points = materialize_result(jnp.concatenate, [position[None], proposal.transform(z, u[0])])
    weights = jax.vmap(log_density)(points) - proposal.log_density(points)
    weights = weights.at[0].set(jnp.where(jnp.isnan(log_weight), weights[0], log_weight))
    index = jnp.arange(1, count + 1, dtype=jnp.int32)
    thresholds = jnp.where(index > skip, weights[1:] - jnp.log(u[1]), -jnp.inf)

    def move(current: Array, candidate: tuple[Array, Array]) -> tuple[Array, Array]:
        weight, threshold = candidate
        accept = threshold > current
        return jnp.where(accept, weight, current), accept

    _, accepted = lax.scan(move, weights[0], (weights[1:], thresholds), unroll=not on_cpu())
    held = jnp.max(jnp.where(accepted & (index <= index[:, None]), index, 0), axis=1)
    return Moves(points[held], weights[held], accepted)


def update_block(
    key: Array,
    log_density: LogDensity,
    position: ArrayLike,
    proposal: Proposal,
    fitted: ArrayLike = False,
) -> Array:
    """Update a few coordinates inside a Gibbs sweep.

    With a `fitted` proposal, two independence steps make nearly an exact draw, and random-walk
    steps free a chain that is far in a tail: more in more dimensions, where ridges bend. Without,
    there are twelve random-walk steps, whose lengths range from the proposal's own scale up to a
    search of the whole region.
    """

    def evaluate(candidate: Array, *_: Any) -> tuple[Array, None]:
        return log_density(candidate), None

    (position,) = as_floats(position)
    if position.shape != proposal.mean.shape:
        raise ValueError(
            f"position has shape {position.shape}, but the proposal is for {proposal.mean.shape}"
        )
    proposal = jax.tree.map(lambda x: jnp.asarray(x, position.dtype), proposal)
    walks = max(len(position) - 1, 1)
    moved = run_carrying_moves(key, evaluate, position, None, proposal, jnp.asarray(fitted), walks)[
        0
    ]
    # A proposal that is NaN would be rejected for ever, which looks like a point mass.
    return jnp.where(jnp.isnan(proposal.inverse_root).any(), jnp.nan, moved)


def run_carrying_moves(
    key: Array,
    evaluate: Callable[[Array, Any, Array], tuple[Array, Any]],
    position: Array,
    carried: Any,
    proposal: Proposal,
    fitted: Array,
    walks: int,
    searches: int = SEARCH_STEPS,
) -> tuple[Array, Any]:
    """`update_block`, for a density whose evaluation leaves something worth keeping.

    `evaluate(candidate, carried, is_first)` gives the log density, and what to carry if the
    candidate is accepted. The first candidate is the position itself. There are `walks` random-walk
    steps with a fitted proposal, and otherwise `searches`, at most twelve.
    """
    d, dtype = len(position), position.dtype
    z, u = streams.normal_and_uniform(key, (SEARCH_STEPS + 1, d), (2, SEARCH_STEPS + 1), dtype)
    step = jnp.arange(SEARCH_STEPS + 1)
    # Step 0 "proposes" the position itself, so that the density is compiled only once.
    independent = (step == 0) | (fitted & (step <= _INDEPENDENT_STEPS))
    points = jnp.where(step[:, None] == 0, position, proposal.transform(z, u[0]))
    widening = (_LONGEST_SEARCH_STEP / proposal.warp.scale[0]) ** (u[0] * u[0])
    strides = proposal.steps(z) * jnp.where(fitted, 2.4 / math.sqrt(d), widening)[:, None]
    # Unfitted, the coordinates' widths are unknown, so each also takes steps alone.
    turn = step[:, None] % (d + 1)
    strides = jnp.where(fitted | (turn == d) | (turn == jnp.arange(d)), strides, 0)
    plan = materialize_result(
        jnp.column_stack,
        [
            jnp.where(independent[:, None], points, strides),
            independent.astype(dtype),
            proposal.log_density(points),
            jnp.where(step == 0, -jnp.inf, jnp.log(u[1])),
        ],
    )

    def move(i: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        current, carried = carry
        x, log_p, log_q = current[:d], current[d], current[d + 1]
        offset, (is_independent, new_log_q, log_u) = plan[i, :d], plan[i, d:]
        candidate = jnp.where(is_independent > 0, offset, x + offset)
        new_log_p, carried = evaluate(candidate, carried, i == 0)
        ratio = new_log_p - log_p + jnp.where(is_independent > 0, log_q - new_log_q, 0)
        new = jnp.concatenate([candidate, jnp.stack([new_log_p, new_log_q])]), carried
        accept = (i == 0) | (log_u < ratio)
        return jax.tree.map(lambda new, old: jnp.where(accept, new, old), new, carry)

    steps = jnp.where(fitted, min(_INDEPENDENT_STEPS + walks, SEARCH_STEPS), searches)
    final, carried = lax.fori_loop(0, steps + 1, move, (jnp.zeros(d + 2, dtype), carried))
    return jnp.where(jnp.isnan(final[d]), jnp.nan, final[:d]), carried
