"""What warm-up learns: a proposal, and how many marginal moves follow each sweep."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jsm.common.batches import map_in_batches
from jsm.common.errors import InputError
from jsm.engine import collectives
from jsm.models.base import Sampler, State, TunedSampler
from jsm.models.marginal import MarginalSampler
from jsm_kernels.batching import batch_min
from jsm_kernels.metropolis.proposal import (
    Proposal,
    estimate_proposal,
    fit_proposal,
    select_best_proposal,
)

# Marginal moves scored in one product, which with the current position has 32 rows.
PROPOSAL_BATCH_SIZE = 31
_MAX_MARGINAL_DIMENSIONS = 100
_MIN_SWEEP_COST = 13
_POINTS_PER_DIMENSION = 6
_POINTS_WITHOUT_SCORES = 50  # a dimension
_MIN_POINTS = 200
_MAX_POINTS = 1024
_NEGLIGIBLE = 10.0  # a ratio of posterior masses, in log units


class Tuning(NamedTuple):
    """Frozen settings for a sampler. Any values give exact draws; good ones give fast draws."""

    proposal: Proposal | None
    fitted: Array  # False while the proposal is only a guess
    marginal_moves: Array  # after each conditional sweep


def get_tuned_sampler(sampler: Sampler) -> TunedSampler | None:
    return sampler if isinstance(sampler, TunedSampler) and sampler.needs_tuning else None


def get_marginal_sampler(sampler: Sampler) -> MarginalSampler | None:
    """The sampler, if it can make marginal moves."""
    if not (isinstance(sampler, MarginalSampler) and sampler.needs_tuning):
        return None
    return sampler if sampler.posterior.dimension <= _MAX_MARGINAL_DIMENSIONS else None


def gains_from_marginal_moves(sampler: Sampler) -> bool:
    """Not on a few dozen rows, where sweeps are nearly as cheap, and far better in the tails."""
    marginal = get_marginal_sampler(sampler)
    return marginal is not None and marginal.sweep_cost >= _MIN_SWEEP_COST


def get_adaptation_draw_count(sampler: Sampler) -> int:
    """How many draws make a good proposal. Sweeps explore a large Metropolis block slowly."""
    if marginal := get_marginal_sampler(sampler):
        least = _MIN_POINTS * max(marginal.initial_proposal_size_and_scale[0] - 2, 1)
        return max(least, _POINTS_PER_DIMENSION * marginal.posterior.dimension)
    if (tuned := get_tuned_sampler(sampler)) and not isinstance(tuned, MarginalSampler):
        return max(_MIN_POINTS, _POINTS_WITHOUT_SCORES * tuned.initial_proposal_size_and_scale[0])
    return _MIN_POINTS


def build_initial_tuning(sampler: Sampler) -> Tuning:
    """Conditional sweeps only, with the sampler's own guess at a proposal."""
    if (tuned := get_tuned_sampler(sampler)) is None:
        return Tuning(None, jnp.array(False), jnp.int32(0))
    if tuned.first_proposal is not None:
        return Tuning(tuned.first_proposal, jnp.array(True), jnp.int32(0))
    (size, deviation), marginal = (
        tuned.initial_proposal_size_and_scale,
        get_marginal_sampler(sampler),
    )
    proposal = Proposal.isotropic(marginal.posterior.dimension if marginal else size, deviation)
    return Tuning(proposal, jnp.array(False), jnp.int32(0))


def validate_tuning(sampler: Sampler, tuning: Any, marginal: bool) -> Tuning:
    """A caller's tuning, checked against the sampler and in its dtype."""
    own = build_initial_tuning(sampler)
    if not isinstance(tuning, Tuning) or jax.tree.map(jnp.shape, tuning) != jax.tree.map(
        jnp.shape, own
    ):
        raise InputError("tuning must come from jsm.warmup, for the same kind of model and columns")
    tuning = jax.tree.map(lambda theirs, ours: jnp.asarray(theirs, ours.dtype), tuning, own)
    return tuning if marginal else tuning._replace(marginal_moves=own.marginal_moves)


def apply_tuning(sampler: Sampler, tuning: Tuning) -> Sampler:
    if tuning.proposal is None or not isinstance(sampler, TunedSampler):
        return sampler
    return sampler.with_proposal(tuning.proposal, tuning.fitted)


def refit_proposal(
    sampler: Sampler, tuning: Tuning, states: State, window: State
) -> tuple[Tuning, State]:
    """Learn from states shaped (draw, chain, ...): rescue trapped chains, and fit the proposal."""
    assert isinstance(sampler, TunedSampler)
    own = sampler.flatten_state(window)
    positions = collectives.gather_chains(own, axis=1)
    length, chains, d = positions.shape
    last = slice(-min(max(_MAX_POINTS // chains, 1), length), None)
    recent = positions[last]
    assert tuning.proposal is not None
    size = len(tuning.proposal.mean)
    enough = 0 < size < len(recent) * chains // 2
    if not isinstance(sampler, MarginalSampler):
        draws = recent.reshape(-1, d)[:, :size]
        return _replace_proposal(
            tuning, estimate_proposal(draws, size)
        ) if enough else tuning, states
    with_score = jax.value_and_grad(sampler.posterior.compute_marginal_density)
    densities, scores = (
        collectives.gather_chains(x.reshape(len(recent), -1, *x.shape[1:]), axis=1)
        for x in map_in_batches(
            with_score, 2 * sampler.posterior.workspace_size, own[last].reshape(-1, d)
        )
    )
    sources = _select_sources_by_entropy(densities, positions)
    states = collectives.copy_chains(sources, states)
    if not enough:
        return tuning, states
    draws, scores = (x[:, sources, :size].reshape(-1, size) for x in (recent, scores))
    proposal = fit_proposal(
        draws,
        scores,
        sampler.posterior.is_smooth[:size],
        skewed=sampler.initial_proposal_size_and_scale[0],
    )
    densities = densities[:, sources].ravel()
    if sampler.first_proposal is not None:
        proposal = select_best_proposal([tuning.proposal, proposal], draws, densities)
    if size == d:
        proposal = proposal.narrow_tails(draws, densities)
    return _replace_proposal(tuning, proposal), states


def _replace_proposal(tuning: Tuning, proposal: Proposal) -> Tuning:
    usable = jnp.isfinite(jnp.sum(proposal.inverse_root) + jnp.sum(proposal.mean))
    proposal = jax.tree.map(lambda new, old: jnp.where(usable, new, old), proposal, tuning.proposal)
    return tuning._replace(proposal=proposal, fitted=tuning.fitted | usable)


def _select_sources_by_entropy(densities: Array, positions: Array) -> Array:
    """A mode's log mass is its mean log density plus its entropy."""
    count = len(densities)
    widths = jnp.maximum(jnp.std(positions, axis=0), jnp.finfo(positions.dtype).eps)
    masses = jnp.mean(densities, axis=0) + jnp.sum(jnp.log(widths), axis=-1)
    return select_source_chains(masses, math.sqrt(positions.shape[-1]) * (1 + 5 / math.sqrt(count)))


def select_source_chains(log_masses: Array, noise: float) -> Array:
    """For each chain its own number, or the best chain's if it is in a mode of negligible mass.

    Modes of comparable mass all keep their chains, for R-hat to see.
    """
    log_masses = jnp.where(jnp.isfinite(log_masses), log_masses, -jnp.inf)
    trapped = log_masses < jnp.max(log_masses) - _NEGLIGIBLE - noise
    return jnp.where(trapped, jnp.argmax(log_masses), jnp.arange(len(log_masses)))


def schedule_marginal_moves(
    sampler: MarginalSampler, tuning: Tuning, acceptance: Array, forced: Array
) -> Tuning:
    """Choose the number of marginal moves from their acceptance rate and their cost.

    They are used if they give more effective draws for the work than sweeps do. Sweeps then free
    chains that stick, so the more that moves are rejected, the more of the work goes to sweeps.
    """
    efficiency = acceptance / (2 - acceptance)
    worthwhile = tuning.fitted & (efficiency * sampler.sweep_cost > 1) & (acceptance > 0.15)
    # Marginal moves stay in one mode, so a run of them would only repeat that mode's label.
    worthwhile &= jnp.logical_not(sampler.is_multimodal)
    moves = sampler.sweep_cost * (1 + acceptance) / (1.01 - acceptance)
    max_count = sampler.max_proposal_batches
    batch_count = jnp.where(
        worthwhile | forced, jnp.clip(jnp.round(moves / PROPOSAL_BATCH_SIZE), 1, max_count), 0
    )
    # A data set whose chains have failed must not slow the others in its batch.
    batch_count = jnp.where(jnp.isnan(acceptance), math.inf, batch_count)
    batch_count = batch_min(jnp.minimum(batch_count, max_count).astype(jnp.int32))
    return tuning._replace(marginal_moves=PROPOSAL_BATCH_SIZE * batch_count)
