"""`sample` and `warmup`: whole runs as pure functions, each one compiled program."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

from jsm.engine import arguments, collectives, memory, plan
from jsm.engine.algorithm import GibbsState, build_gibbs_state, compute_checksum
from jsm.engine.chains import convert_states_to_draws, run_iterations
from jsm.engine.collectives import CHAINS
from jsm.engine.layout import Layout, resolve_devices
from jsm.engine.plan import Phase, RunKeys, Settings
from jsm.engine.screening import can_skip_search
from jsm.engine.tuning import Tuning, build_initial_tuning, validate_tuning
from jsm.models.base import Model, Sampler, State
from jsm.runtime.programs import entry_point, is_inside_trace
from jsm_kernels import streams


def sample(
    key: Array,
    model: Model,
    data: Any,
    *,
    chains: int = 4,
    warmup: int | None = None,
    draws: int = 1000,
    thin: int = 1,
    moves: str = "auto",
    keep: Sequence[str] = (),
    groups: int | None = None,
    tuning: Tuning | None = None,
    dtype: Any = None,
    devices: Any = None,
) -> State:
    """Draw from the posterior. Pure: it works inside `jit`, `vmap` and `scan`.

    Args:
        key: Any JAX key.
        model: The model. Its hyperparameters are traced, so new values do not recompile.
        data: The data, which are traced too.
        chains: How many chains to run.
        warmup: Iterations to discard. By default, enough to tune the model.
        draws: How many draws to store for each chain.
        thin: Store one iteration in this many.
        moves: "auto" adds marginal moves where they pay, "conditional" never, and "marginal"
            wherever the model has them.
        keep: Per-row values to store in full, such as "precisions".
        groups: How many consecutive groups of chains share a start, for nested R-hat. By default
            16 from 128 chains up, and otherwise each chain has its own.
        tuning: From `jsm.warmup`. Warm-up then only discards sweeps, and adapts nothing.
        dtype: By default that of the data, as JAX holds them.
        devices: Those that share out the chains, as a count or a list. By default as many of this
            process's as share them equally, or under a trace, one.

    Returns:
        Arrays shaped (chain, draw, ...), by name. A chain that fails numerically is NaN, and so
        are all the chains of traced inputs that would have been rejected.
    """
    settings = Settings(chains, warmup, thin, moves, keep, groups)
    arguments.check_key(key)
    inputs = key, *arguments.prepare_inputs(model, data, dtype), tuning
    return _run_on_devices(_sample, inputs, devices, settings, draws=settings.check_draws(draws))


def warmup(
    key: Array,
    model: Model,
    data: Any,
    *,
    chains: int | None = None,
    warmup: int | None = None,
    moves: str = "auto",
    groups: int | None = None,
    dtype: Any = None,
    devices: Any = None,
) -> tuple[GibbsState, Tuning]:
    """Warm up, and return a state for `jsm.gibbs` with the tuning for it or for `jsm.sample`.

    Given `chains`, the state has a leading axis of that length. By default four chains learn the
    tuning and the state is the first of them. Other arguments are as in `sample`.
    """
    settings = Settings(4 if chains is None else chains, warmup, moves=moves, groups=groups)
    arguments.check_key(key)
    inputs = key, *arguments.prepare_inputs(model, data, dtype)
    states, tuning = _run_on_devices(_warmup, inputs, devices, settings)
    return (jax.tree.map(lambda x: x[0], states) if chains is None else states), tuning


def _run_on_devices(
    run: Any, inputs: tuple, devices: Any, settings: Settings, **static: Any
) -> Any:
    nested = is_inside_trace(inputs)
    if not nested and can_skip_search(*inputs[1:3]):
        settings = dataclasses.replace(settings, searches=False)
    chosen = resolve_devices(devices)[: 1 if nested and devices is None else None]
    layout = Layout.for_chains(chosen, settings.chains, insist=devices is not None)
    if not (nested or layout.spans_processes or (devices is None and len(layout.devices) == 1)):
        inputs = jax.device_put(inputs, layout.everywhere)
    return run(*inputs, settings=settings, layout=layout, **static)


@entry_point("settings", "layout", "draws")
def _sample(
    key: Array, model: Model, data: Any, tuning: Tuning | None,
    *, settings: Settings, layout: Layout, draws: int,
) -> State:  # fmt: skip
    def run(key: Array, model: Model, data: Any, tuning: Tuning | None) -> tuple[State, Any]:
        sampler, keys = _bind_within_memory(model, data, settings, layout, draws), RunKeys.of(key)
        _, _, store = _run(keys, sampler, tuning, settings, draws)
        resolved = sampler.model if model.adjusts_draws else None
        return convert_states_to_draws(keys.report, sampler, store, 0, settings.keep), resolved

    outputs = PartitionSpec(CHAINS), PartitionSpec()
    found, resolved = layout.spread(run, PartitionSpec(), outputs)(key, model, data, tuning)
    return found if resolved is None else resolved.adjust_draws(found, data)


@entry_point("settings", "layout")
def _warmup(
    key: Array, model: Model, data: Any, *, settings: Settings, layout: Layout
) -> tuple[GibbsState, Tuning]:
    def run(key: Array, model: Model, data: Any) -> tuple[GibbsState, Tuning]:
        sampler, keys = _bind_within_memory(model, data, settings, layout, 0), RunKeys.of(key)
        states, tuning, _ = _run(keys, sampler, None, settings, 0)
        checksum = compute_checksum((model, data))
        wrap = jax.vmap(lambda key, state: build_gibbs_state(key, sampler, state, checksum))
        own_keys = collectives.get_local_shard(streams.split(keys.report, settings.chains))
        return wrap(own_keys, states), tuning

    outputs = PartitionSpec(CHAINS), PartitionSpec()
    return layout.spread(run, PartitionSpec(), outputs)(key, model, data)


def _bind_within_memory(
    model: Model, data: Any, settings: Settings, layout: Layout, draws: int
) -> Sampler:
    """The sampler, unless its run cannot fit in memory."""
    sampler = model.bind(data, settings.searches).with_moves(settings.moves)
    needs = memory.estimate_chain_memory(
        sampler, settings.chains, 1, layout.devices, split_rows=False
    )
    one_draw = memory.count_bytes(arguments.get_draw_shapes(sampler, settings.keep))
    needs["draws"] = 2 * one_draw * settings.chains * draws  # as states, and as they are reported
    memory.check_available_memory({}, needs, layout.devices, memory.get_memory_budget())
    return sampler


def _run(
    keys: RunKeys, sampler: Sampler, given: Tuning | None, settings: Settings, draws: int
) -> tuple[State, Tuning, State]:
    """Scan over the phases, so that the sweep is compiled once for all of them."""
    marginal = settings.uses_marginal_moves(sampler, tuned=given is not None)
    phases = plan.plan_warmup_phases(sampler, settings, adapt=given is None)
    window = max((phase.length for phase in phases if phase.refits), default=0)
    capacity = max(window, draws, 1)
    frozen = None if given is None else validate_tuning(sampler, given, marginal)

    def run_phase(carry: Any, step: tuple[Array, Phase]) -> tuple[Any, None]:
        (states, tuning, _), (index, phase) = carry, step
        sampling = index == len(phases)
        chains, tuning = plan.initialize_phase(
            keys, index, phase, sampler, tuning, states, slots=None
        )
        if frozen is not None:
            tuning = tuning._replace(marginal_moves=jnp.where(sampling, frozen.marginal_moves, 0))
        # A phase whose draws are not needed is thinned to one.
        stores = sampling | phase.refits
        count = jnp.where(stores, phase.length, 1)
        thin = jnp.where(stores, jnp.where(sampling, settings.thin, 1), phase.length)
        chains, store = run_iterations(
            sampler,
            tuning,
            chains,
            count,
            thin,
            capacity=capacity,
            keep=settings.keep,
            marginal=marginal,
        )
        states = chains.states
        if window:
            recent = {name: rows[:window] for name, rows in store.items()}
            tuning, states = plan.adapt_tuning(phase, sampler, tuning, chains, recent)
        return (states, tuning, store), None

    steps = [*phases, Phase(draws)]
    lengths, *flags = zip(*steps, strict=True)
    table = Phase(jnp.array(lengths, jnp.int32), *map(jnp.array, flags))
    shapes = sampler.get_stored_shapes(settings.keep).items()
    own = settings.chains // collectives.get_device_count()
    empty = {name: jnp.zeros((capacity, own, *s.shape), s.dtype) for name, s in shapes}
    states = plan.draw_initial_states(keys, sampler, settings.chains, settings.shared_starts)
    start = states, frozen or build_initial_tuning(sampler), empty
    (states, tuning, store), _ = lax.scan(run_phase, start, (jnp.arange(len(steps)), table))
    return states, tuning, {name: rows[:draws] for name, rows in store.items()}
