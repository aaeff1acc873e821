"""Following the plan on the host, a chunk at a time, for one data set or a batch of them."""

import dataclasses
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jsm.driver import steps
from jsm.driver.checkpoints import Checkpoint
from jsm.driver.options import Options, StoppingCriteria
from jsm.driver.progress import Progress
from jsm.driver.sizes import Sizes
from jsm.driver.steps import CHAIN_AXES, STORE_AXES
from jsm.driver.stores import AllDraws, Draws, RunningSummaries, Store, StoredResults
from jsm.engine import plan
from jsm.engine.chains import Chains, find_batch_boundary
from jsm.engine.layout import SHARED, Layout
from jsm.engine.plan import Phase
from jsm.engine.tuning import PROPOSAL_BATCH_SIZE, Tuning
from jsm.models.base import Sampler, State
from jsm.models.marginal import MODE_INDICATOR
from jsm.results.diagnostics import Diagnostics, find_unvisited_modes
from jsm.results.record import RowSummary, Run
from jsm_kernels.rows import ROWS

_CHUNK_SECONDS, _MAX_CHUNK_SECONDS = 0.25, 4.0
_CHUNK_BYTES = 2**24
_MAX_CHUNK_DRAWS = 2048
_MAX_START_COUNT = 4  # the default number of chains, whose starts are the likeliest modes


class Outcome(NamedTuple):
    draws: Draws
    summaries: dict[str, RowSummary]
    diagnostics: Diagnostics
    rows: dict[str, RowSummary]
    paths: Draws
    run: Run


class RunState(NamedTuple):
    """All that a run needs to go on. It is replaced whole, so Ctrl-C cannot leave it torn."""

    phase: int  # after those of warm-up comes sampling
    done: int  # iterations of a phase of warm-up
    wanted: int  # draws before the next diagnosis
    chains: Chains
    tuning: Tuning
    window: Draws  # the states of a phase that refits, shaped (member, draw, chain, ...)
    store: Store


class Runner:
    """Chunk lengths do not affect the draws. The samplers must be alike in structure and shape."""

    def __init__(
        self, seeds: Sequence[int], samplers: Sequence[Sampler], options: Options, sizes: Sizes,
        layout: Layout, bar: Progress, checkpoint: Checkpoint | None,
    ) -> None:  # fmt: skip
        self.seeds, self.options, self.sizes, self.layout = seeds, options, sizes, layout
        self.example, self.settings, self.bar = samplers[0], options.settings, bar
        self.checkpoint, self.sampler = checkpoint, layout.stack_members(samplers)
        self.members = len(layout.devices) if layout.axis == ROWS else len(seeds)
        words = np.array([divmod(seed, 2**32) for seed in seeds], np.uint32)  # of jax.random.key
        self.key = layout.put(np.broadcast_to(words, (self.members, 2)))
        self.phases = plan.plan_warmup_phases(self.example, self.settings, adapt=True)
        self.marginal = self.settings.uses_marginal_moves(self.example)
        fitting = _CHUNK_BYTES // (sizes.draw_bytes * len(seeds))
        least = PROPOSAL_BATCH_SIZE + 1 if self.marginal and not self.settings.keep else 1
        self.capacity, self.pace = min(max(fitting, least), _MAX_CHUNK_DRAWS), 1.0
        # Each chunk copies the states and the sample of paths, so large ones want longer chunks.
        copied = (sizes.state_bytes + sizes.path_bytes) * len(seeds)
        self.seconds = min(_CHUNK_SECONDS * (1 + copied / _CHUNK_BYTES), _MAX_CHUNK_SECONDS)
        groups = self.settings.shared_starts
        self.groups = groups if groups and self.example.has_random_starts() else 0
        self.min_start_counts = [min(each.min_start_count, _MAX_START_COUNT) for each in samplers]
        self.outcomes: dict[int, Outcome] = {}
        self.interrupted = False

    def run(self, goal: StoppingCriteria) -> list[Outcome]:
        """Ctrl-C ends it with the draws so far, or if there are none, raises as usual."""
        self.at = self._initialize_run(goal)
        try:
            self._warm_up()
            self._sample(goal)
        except KeyboardInterrupt:
            if self.layout.spans_processes:  # the others would never join in
                raise
            self.interrupted = True
            self._save()
            if not self.at.store.made:
                raise
            self._diagnose([i for i in range(len(self.seeds)) if i not in self.outcomes], goal)
        return [self.outcomes[i] for i in range(len(self.seeds))]

    def _initialize_run(self, goal: StoppingCriteria) -> RunState:
        static = {"chains": self.settings.chains, "groups": self.groups}
        states, tuning = steps.initialize_chains(
            (self.key, self.sampler), (), layout=self.layout, **static
        )
        # Of the right shape before any is stored, so that learning is compiled once.
        length = max((phase.length for phase in self.phases if phase.refits), default=0)
        window = {
            name: np.zeros((self.members, length, self.settings.chains, *x.shape), x.dtype)
            for name, x in (self.example.get_stored_shapes(()) if length else {}).items()
        }
        kind = RunningSummaries if self.options.summaries_only else AllDraws
        store = kind.empty(self.sizes.shapes, len(self.seeds), self.settings.chains)
        at = RunState(0, 0, goal.first, *self._initialize_phase(0, tuning, states), window, store)
        return self._restore_run(at, self.checkpoint) if self.checkpoint else at

    def _initialize_phase(self, index: int, tuning: Tuning, states: State) -> tuple[Chains, Tuning]:
        each, phase = (self.key, self.sampler, tuning, states), [*self.phases, Phase(0)][index]
        return steps.initialize_phase(
            each, (index, phase), layout=self.layout, slots=self.sizes.slots
        )

    def _warm_up(self) -> None:
        lengths = [phase.length for phase in self.phases]
        self.bar.begin("Warming up", sum(lengths), sum(lengths[: self.at.phase]) + self.at.done)
        while (at := self.at).phase < len(self.phases):
            phase = self.phases[at.phase]
            if at.done < phase.length:
                self._advance(phase, at.done, phase.length, thin=1)
                continue
            tuning, states = at.tuning, at.chains.states
            if phase.refits or phase.trial:
                each = self.sampler, tuning, at.chains, self.layout.put(at.window, STORE_AXES)
                tuning, states = steps.adapt_tuning(each, (phase,), layout=self.layout)
            chains, tuning = self._initialize_phase(at.phase + 1, tuning, states)
            self.at = at._replace(phase=at.phase + 1, done=0, chains=chains, tuning=tuning)

    def _sample(self, goal: StoppingCriteria) -> None:
        """Each data set ends where it would alone, whatever the others need."""
        wanted = dict.fromkeys(range(len(self.seeds)), self.at.wanted)
        self.pace = 1.0  # a thinned draw may take far longer than an iteration of warm-up
        while wanted:
            length = min(wanted.values())
            self.at = self.at._replace(wanted=length, store=self.at.store.reserve_draws(length))
            self.bar.begin("Sampling", length, self.at.store.made)
            while self.at.store.made < length:
                self._advance(None, self.at.store.made, length, self.settings.thin)
            due = [i for i in wanted if wanted[i] == length]
            self._save()
            further = self._diagnose(due, goal)
            wanted = {i: further.get(i, n) for i, n in wanted.items() if i not in self.outcomes}

    def _advance(self, phase: Phase | None, done: int, length: int, thin: int) -> None:
        """Make one chunk of a phase of warm-up, or of sampling."""
        at, began = self.at, time.perf_counter()
        size = self._choose_chunk_length(done, length, thin)
        due = self.checkpoint is not None and self.checkpoint.is_due
        size, due = self.layout.gather_from_processes([size, due])[0].tolist()  # clocks differ
        static = {"capacity": self.capacity, "keep": self.settings.keep, "marginal": self.marginal}
        chains, states, draws = steps.run_chunk(
            (self.key, self.sampler, at.tuning, at.chains),
            (np.int32(size), np.int32(thin)),
            layout=self.layout,
            **static,
        )
        jax.block_until_ready(chains)
        if phase is None:
            joined = {
                name: self.layout.join_members(x[:, :, :size], name not in self.sizes.parameters)
                for name, x in self.layout.get(draws).items()
            }
            self.at = at._replace(chains=chains, store=at.store.add(joined))
        else:
            for name, x in self.layout.get(
                {n: states[n] for n in at.window if phase.refits}
            ).items():
                at.window[name][:, done : done + size] = x[:, :size]
            self.at = at._replace(chains=chains, done=done + size)
        self.pace = min(
            self.seconds * size / (time.perf_counter() - began), 16 * max(size, self.pace)
        )
        self.bar.advance(size)
        if due:
            self._save()

    def _choose_chunk_length(self, done: int, length: int, thin: int) -> int:
        """A proposal batch of marginal moves costs the same however little of it is used."""
        size = min(math.floor(self.pace) + 1, self.capacity)
        if self.marginal and (moves := _first(self.at.tuning.marginal_moves)):
            size = min(max(size, math.ceil((PROPOSAL_BATCH_SIZE + 1) / thin)), self.capacity)
            size = max(find_batch_boundary((done + size) * thin, moves) // thin - done, 0) or size
        return min(size, length - done)

    def _diagnose(self, due: list[int], goal: StoppingCriteria) -> dict[int, int]:
        """End those of these data sets that should end, and give the others' next lengths."""
        store, chains, further = self.at.store, self.at.chains, {}
        must_move = self.example.get_nonconstant_names()
        chains, tuning = self.layout.get((chains._replace(states={}), self.at.tuning))
        for i in due:
            kept = store.summarize(i, self.sizes.parameters, must_move, self.groups)
            kept = kept._replace(diagnostics=self._check_mode_visits(i, kept.diagnostics, chains))
            found = kept.diagnostics
            lacking = found.estimate_run_length_factor(goal.ess)
            has_failed = (
                found.failed_chains or found.stuck or np.isnan(found.unvisited_mode_shares).any()
            )
            hopeless = store.made >= goal.cap or has_failed
            if lacking <= 1 or hopeless or self.interrupted:
                self.outcomes[i] = self._outcome(i, kept, chains, tuning, goal)
            else:  # powers of two, so that diagnoses are few, and a batch's coincide
                growth = 2 ** math.ceil(math.log2(min(1.1 * lacking, 8)))
                further[i] = min(store.made * growth, goal.cap)
        return further

    def _check_mode_visits(self, i: int, diagnostics: Diagnostics, chains: Any) -> Diagnostics:
        """R-hat cannot show a mode that no chain is in."""
        if (self.groups or self.settings.chains) < self.min_start_counts[i]:
            return dataclasses.replace(diagnostics, unvisited_mode_shares=[math.nan])
        if MODE_INDICATOR not in chains.rows:
            return diagnostics
        draw_shares = chains.rows[MODE_INDICATOR].mean[i].mean(axis=0)
        unvisited = find_unvisited_modes(self.layout.get(self.sampler.modes.shares)[i], draw_shares)
        return dataclasses.replace(diagnostics, unvisited_mode_shares=unvisited)

    def _outcome(
        self, i: int, kept: StoredResults, chains: Any, tuning: Tuning, goal: StoppingCriteria
    ) -> Outcome:
        sweeps, settings = int(chains.sweeps[i]), self.settings
        rows = {
            name: RowSummary.pooled(
                *(self.layout.join_members(x, True)[i] for x in moments), sweeps
            )  # type: ignore[call-arg]
            for name, moments in chains.rows.items()
            if name != MODE_INDICATOR
        }
        paths = {
            n: chains.paths[n][i, :sweeps].swapaxes(0, 1).copy() for n in self.sizes.with_paths
        }
        moves = (int(chains.iteration[i]) - sweeps) * settings.chains
        run = Run(
            self.seeds[i],
            sum(phase.length for phase in self.phases if not phase.trial),
            settings.thin,
            goal.ess,
            int(tuning.marginal_moves[i]),
            float(chains.accepted[i].sum()) / moves if moves else math.nan,
            self.at.store.made,
            self.groups,
            len(self.layout.devices),
            self.interrupted,
        )
        own = np.array if len(self.seeds) > 1 else np.ascontiguousarray  # not a view of more
        return Outcome({n: own(x) for n, x in kept.draws.items()}, *kept[1:], rows, paths, run)

    def _save(self) -> None:
        if self.checkpoint is None:
            return
        at = self.at
        chains, tuning = self.layout.get((at.chains, at.tuning))
        window = at.window if at.phase < len(self.phases) else {}
        trees = {"chains": chains, "tuning": tuning, "window": window} | at.store.get_arrays()
        position = {"phase": at.phase, "done": at.done, "wanted": at.wanted, "made": at.store.made}
        if self.layout.leads:
            self.checkpoint.update(position, trees)
        self.layout.gather_from_processes([0])  # so that none reads the file before it is written

    def _restore_run(self, first: RunState, checkpoint: Checkpoint) -> RunState:
        if (position := checkpoint.position) is None:
            return first
        phase, done, wanted, made = (position[n] for n in ("phase", "done", "wanted", "made"))
        window = first.window if phase < len(self.phases) else {}
        found = checkpoint.restore_arrays(
            {"chains": first.chains, "tuning": first.tuning, "window": window}
        )
        chains, tuning = self.layout.put((found["chains"], found["tuning"]), (CHAIN_AXES, SHARED))
        contents: dict[str, Any] = checkpoint.restore_arrays(first.store.get_arrays(), free_axis=2)
        ordered = {part: {n: x[n] for n in self.sizes.shapes} for part, x in contents.items()}
        store = type(first.store)(**ordered, made=made)
        return RunState(phase, done, wanted, chains, tuning, found["window"], store)


def _first(values: jax.Array) -> int:
    """Of this process's first member."""
    return int(np.asarray(values.addressable_data(0))[0])
