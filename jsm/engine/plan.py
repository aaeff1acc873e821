"""The phases of a run, which the pure and the host-side drivers both follow."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jsm.common.batches import map_in_batches
from jsm.common.errors import InputError, check_count, make_unknown_name_error
from jsm.engine import collectives
from jsm.engine.chains import Chains, begin_phase
from jsm.engine.groups import check_groups, compute_group_indices
from jsm.engine.tuning import (
    PROPOSAL_BATCH_SIZE,
    Tuning,
    gains_from_marginal_moves,
    get_adaptation_draw_count,
    get_marginal_sampler,
    get_tuned_sampler,
    refit_proposal,
    schedule_marginal_moves,
    select_source_chains,
)
from jsm.models.base import Sampler, State
from jsm_kernels import streams

MOVES = ("auto", "conditional", "marginal")
MAX_ITERATIONS = 2**31 - 2 * PROPOSAL_BATCH_SIZE
_WINDOWS = 3
_MIN_WINDOW = 50
_FIRST_SWEEPS = 2
_MIN_TALL_ROW_COUNT = 50_000  # rows
_POINTS_PER_SWEEP = 1.9  # marginal moves that teach as much as one
_MAX_CHAINS = 2**24
_MANY_CHAINS, _GROUPS = 128, 16


@dataclasses.dataclass(frozen=True)
class Settings:
    """The static options of a run."""

    chains: int = 4
    warmup: int | None = None
    thin: int = 1
    moves: str = "auto"
    keep: Any = ()
    groups: int | None = None
    searches: bool = True  # for modes

    def __post_init__(self) -> None:
        check_count("chains", self.chains, 1, _MAX_CHAINS)
        check_count("thin", self.thin, 1, MAX_ITERATIONS)
        if self.groups is not None:
            check_groups(self.groups, self.chains)
        if self.warmup is not None:
            check_count("warmup", self.warmup, 0, MAX_ITERATIONS)
        if self.moves not in MOVES:
            raise make_unknown_name_error("value of moves", self.moves, MOVES)
        names = [self.keep] if isinstance(self.keep, str) else self.keep
        if not isinstance(names, list | tuple | set) or not all(isinstance(n, str) for n in names):
            raise InputError(f"keep must be a list of names, not {self.keep!r}")
        object.__setattr__(self, "keep", tuple(sorted(names)))

    @property
    def shared_starts(self) -> int:
        """How many groups of chains share a start; zero if each chain has its own."""
        if self.groups is None:
            return _GROUPS if self.chains >= _MANY_CHAINS else 0
        return check_groups(self.groups, self.chains)

    def check_draws(self, draws: Any, least: int = 1) -> int:
        return check_count("draws", draws, least, MAX_ITERATIONS // self.thin)

    def uses_marginal_moves(self, sampler: Sampler, tuned: bool = False) -> bool:
        """Whether to compile them in. If a caller has `tuned`, that schedule is respected."""
        if self.moves == "marginal" or (tuned and self.moves == "auto"):
            return get_marginal_sampler(sampler) is not None
        return self.moves == "auto" and gains_from_marginal_moves(sampler)


class Phase(NamedTuple):
    """A stretch of iterations under one tuning, and what is learned at its end."""

    length: Any
    refits: Any = False  # fits the proposal to its draws
    trial: Any = False  # tries marginal moves, and sets their schedule
    forced: Any = False  # schedules them however the trial goes
    reinitializes_chains: Any = (
        False  # first replaces the chains that are in modes of negligible mass
    )


def plan_warmup_phases(sampler: Sampler, settings: Settings, adapt: bool) -> list[Phase]:
    """Three windows of sweeps, the last two of which fit the proposal; then a trial of it."""
    if (tuned := get_tuned_sampler(sampler)) and tuned.first_proposal is not None:
        return _plan_phases_from_a_proposal(sampler, settings, adapt)
    length = settings.warmup
    if length is None and adapt and _is_tall(sampler, settings):
        return _plan_phases_on_tall_data(sampler, settings)
    if length is None:
        window = max(_MIN_WINDOW, math.ceil(get_adaptation_draw_count(sampler) / settings.chains))
        length = _WINDOWS * window if sampler.needs_tuning else sampler.warmup_sweeps
    window = length // _WINDOWS
    if sampler.log_mass_noise is not None and window:
        return [Phase(length // 2), Phase(length - length // 2, reinitializes_chains=True)]
    if not (adapt and sampler.needs_tuning and window):
        return [Phase(length)] if length else []
    phases = [Phase(length - 2 * window), Phase(window, refits=True), Phase(window, refits=True)]
    if settings.uses_marginal_moves(sampler):
        phases.append(_plan_trial(settings))
    return phases


def _plan_trial(settings: Settings, batch_count: int = 8) -> Phase:
    batch_count = math.ceil(batch_count / settings.chains)
    return Phase(
        1 + batch_count * PROPOSAL_BATCH_SIZE, trial=True, forced=settings.moves == "marginal"
    )


def _is_tall(sampler: Sampler, settings: Settings) -> bool:
    marginal, arrays = get_marginal_sampler(sampler), sampler.get_row_arrays()
    if (
        not (marginal and arrays and settings.uses_marginal_moves(sampler))
        or settings.shared_starts
    ):
        return False
    return (
        arrays[0].shape[-1] >= _MIN_TALL_ROW_COUNT
        and marginal.initial_proposal_size_and_scale[0] < 3
    )


def _plan_phases_on_tall_data(sampler: Sampler, settings: Settings) -> list[Phase]:
    """The posterior is so nearly normal that a few sweeps fit a proposal, which makes the rest."""
    window = max(
        PROPOSAL_BATCH_SIZE + 1,
        math.ceil(get_adaptation_draw_count(sampler) / (2 * settings.chains)),
    )
    refit, trial = Phase(window, refits=True), _plan_trial(settings, 4)
    return [Phase(PROPOSAL_BATCH_SIZE), refit, trial, refit, trial]


def _plan_phases_from_a_proposal(sampler: Sampler, settings: Settings, adapt: bool) -> list[Phase]:
    """A few sweeps and a trial, so that the window that refits it may be of marginal moves."""
    window = max(
        PROPOSAL_BATCH_SIZE + 1,
        math.ceil(_POINTS_PER_SWEEP * get_adaptation_draw_count(sampler) / settings.chains),
    )
    length = _FIRST_SWEEPS + window if settings.warmup is None else settings.warmup
    if not (adapt and settings.uses_marginal_moves(sampler) and length > 1):
        length = max(length, _WINDOWS * _MIN_WINDOW) if settings.warmup is None else length
        return [Phase(length)] if length else []
    window, trial = min(window, length - min(_FIRST_SWEEPS, length // 2)), _plan_trial(settings, 4)
    return [Phase(length - window), trial, Phase(window, refits=True), trial]


class RunKeys(NamedTuple):
    start: Array
    phases: Array
    report: Array

    @classmethod
    def of(cls, key: Array) -> "RunKeys":
        keys = streams.split(key, 3)
        return cls(keys[0], keys[1], keys[2])


def draw_initial_states(keys: RunKeys, sampler: Sampler, chains: int, groups: int) -> State:
    numbers = collectives.get_local_shard(
        jnp.asarray(compute_group_indices(chains, groups), jnp.int32)
    )
    starts = streams.split(keys.start, groups or chains)[numbers]
    return map_in_batches(sampler.init, sampler.workspace_size, starts, numbers)


def initialize_phase(
    keys: RunKeys,
    index: Any,
    phase: Phase,
    sampler: Sampler,
    tuning: Tuning,
    states: State,
    slots: int | None,
) -> tuple[Chains, Tuning]:
    """Chains and tuning with which to run phase number `index`."""
    if (noise := sampler.log_mass_noise) is not None:
        masses = map_in_batches(sampler.estimate_log_mass, sampler.workspace_size, states)
        sources = select_source_chains(collectives.gather_chains(masses), noise)
        sources = jnp.where(phase.reinitializes_chains, sources, jnp.arange(len(sources)))
        states = collectives.copy_chains(sources, states)
    chains = begin_phase(streams.substream(keys.phases, index), sampler, states, slots)
    moves = jnp.where(phase.trial, phase.length - 1, tuning.marginal_moves)
    return chains, tuning._replace(marginal_moves=moves.astype(jnp.int32))


def adapt_tuning(
    phase: Phase, sampler: Sampler, tuning: Tuning, chains: Chains, window: State
) -> tuple[Tuning, State]:
    """The tuning and the states after a phase, whose own states are in `window` if it refits."""
    unchanged = tuning, chains.states
    tuning, states = jax.lax.cond(
        phase.refits, lambda: refit_proposal(sampler, *unchanged, window), lambda: unchanged
    )
    if (marginal := get_marginal_sampler(sampler)) is None:
        return tuning, states
    scheduled = schedule_marginal_moves(
        marginal, tuning, chains.acceptance, phase.forced
    ).marginal_moves
    moves = jnp.where(phase.trial, scheduled, tuning.marginal_moves)
    return tuning._replace(marginal_moves=moves), states
