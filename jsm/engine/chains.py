"""The loop that advances a batch of chains.

Iterations come in blocks: one conditional sweep, then `marginal_moves` marginal moves. Randomness
depends only on the chain and the iteration, so where a run is cut into chunks changes nothing.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm.common.batches import map_in_batches
from jsm.engine import collectives
from jsm.engine.tuning import PROPOSAL_BATCH_SIZE, Tuning, apply_tuning
from jsm.models.base import Sampler, State
from jsm.models.marginal import MarginalSampler
from jsm_kernels import streams
from jsm_kernels.batching import batch_min
from jsm_kernels.metropolis.moves import Moves, run_independence_moves


class Moments(NamedTuple):
    """Welford's running mean and sum of squared deviations."""

    mean: Array
    squares: Array

    def add(self, value: Array, count: Array) -> "Moments":
        mean = self.mean + (value - self.mean) / count.astype(value.dtype)
        return Moments(mean, self.squares + (value - self.mean) * (value - mean))


class Chains(NamedTuple):
    """A batch of chains, part of the way through one phase of a run."""

    keys: Array  # as their words
    states: State
    iteration: Array
    sweeps: Array
    log_weights: Array  # of the marginal moves; NaN after a sweep
    accepted: Array
    rows: dict[str, Moments]
    paths: State  # a uniform sample of the draws, with their paths, shaped (slot, chain, ...)

    @property
    def acceptance(self) -> Array:
        """The rate at which marginal moves were accepted; NaN if none could be scored."""
        moves = jnp.where(jnp.isnan(self.log_weights), 0, self.iteration - self.sweeps)
        accepted, made = (
            collectives.gather_chains(x).sum(dtype=jnp.float32) for x in (self.accepted, moves)
        )
        return accepted / made


def begin_phase(key: Array, sampler: Sampler, states: State, slots: int | None) -> Chains:
    """Per-row values are summarised unless `slots`, the size of the sample of paths, is None."""
    leaves = jax.tree.leaves(states)
    count, dtype = len(leaves[0]), jnp.result_type(*leaves, jnp.float32)
    shapes = {} if slots is None else jax.eval_shape(jax.vmap(sampler.compute_row_values), states)
    rows = {name: Moments(*[jnp.zeros(s.shape, s.dtype)] * 2) for name, s in shapes.items()}
    shapes = (
        jax.eval_shape(jax.vmap(partial(_convert_to_draw_with_paths, key, sampler)), states)
        if slots
        else {}
    )
    paths = {name: jnp.zeros((slots, *s.shape), s.dtype) for name, s in shapes.items()}
    zero, unknown = jnp.int32(0), jnp.full(count, jnp.nan, dtype)
    keys, accepted = jax.random.key_data(_get_local_keys(key, count)), jnp.zeros(count, jnp.int32)
    return Chains(keys, states, zero, zero, unknown, accepted, rows, paths)


def _get_local_keys(key: Array, count: int) -> Array:
    return collectives.get_local_shard(streams.split(key, count * collectives.get_device_count()))


def _convert_to_draw_with_paths(key: Array, sampler: Sampler, state: State) -> State:
    return sampler.convert_state_to_draw(key, state, sampler.path_variable_names)


def run_independence_batch(
    key: Array,
    sampler: MarginalSampler,
    tuning: Tuning,
    state: State,
    log_weight: Any = jnp.nan,
    skip: Any = 0,
) -> Moves:
    """One chain's next `PROPOSAL_BATCH_SIZE` marginal moves."""
    posterior, proposal = sampler.posterior, tuning.proposal
    log_density, position = posterior.compute_marginal_density, posterior.flatten_state(state)
    assert proposal is not None
    return run_independence_moves(
        key, log_density, position, proposal, PROPOSAL_BATCH_SIZE, log_weight, skip
    )


def run_iterations(
    sampler: Sampler,
    tuning: Tuning,
    chains: Chains,
    draws: Array,
    thin: Array,
    *,
    capacity: int,
    keep: tuple[str, ...],
    marginal: bool,
) -> tuple[Chains, State]:
    """Make `draws * thin` iterations, and return every `thin`-th state.

    The states fill the first `draws` rows of arrays shaped (capacity, chain, ...). Only `capacity`
    is static, so that one compiled loop serves warm-up and sampling of any length.
    """
    # The same for every data set of a batch, which `vmap` cannot know.
    chains = chains._replace(iteration=batch_min(chains.iteration), sweeps=batch_min(chains.sweeps))
    start, stop = chains.iteration, chains.iteration + draws * thin
    block = 1 + (jnp.maximum(batch_min(tuning.marginal_moves), 0) if marginal else 0)
    sampler = apply_tuning(sampler, tuning)

    def sweep(carry: tuple[Chains, State]) -> tuple[Chains, State]:
        chains, store = carry
        chains = _sweep_all(sampler, chains)
        row = (chains.iteration - 1 - start) // thin  # overwritten until its last iteration
        return chains, {name: rows.at[row].set(chains.states[name]) for name, rows in store.items()}

    def move(carry: tuple[Chains, State]) -> tuple[Chains, State]:
        assert isinstance(sampler, MarginalSampler)
        chains, store = carry
        chains, iterations, entries = _move_all(sampler, tuning, chains, block, stop)
        is_stored = (iterations >= 0) & ((iterations - start + 1) % thin == 0)
        index = jnp.where(is_stored, (iterations - start) // thin, capacity)
        return chains, {n: rows.at[index].set(entries[n], mode="drop") for n, rows in store.items()}

    def due(kind_is_sweep: bool) -> Any:
        return lambda c: (c[0].iteration < stop) & ((c[0].iteration % block == 0) == kind_is_sweep)

    def one_block(carry: tuple[Chains, State]) -> tuple[Chains, State]:
        return lax.while_loop(due(False), move, lax.while_loop(due(True), sweep, carry))

    shape = (capacity, len(chains.keys))
    store = {
        n: jnp.zeros(shape + s.shape, s.dtype) for n, s in sampler.get_stored_shapes(keep).items()
    }
    unfinished = lambda carry: carry[0].iteration < stop  # noqa: E731
    return lax.while_loop(unfinished, one_block if marginal else sweep, (chains, store))


def find_batch_boundary(iteration: int, marginal_moves: int) -> int:
    """The last iteration up to this one at which stopping wastes no scored proposal."""
    into_block = iteration % (1 + marginal_moves)
    return iteration - max(into_block - 1, 0) % PROPOSAL_BATCH_SIZE


def _sweep_all(sampler: Sampler, chains: Chains) -> Chains:
    def sweep_one(key: Array, state: State, rows: dict[str, Moments]) -> tuple[State, Any, State]:
        state = sampler.sweep(streams.substream(key, chains.iteration), state)
        values = sampler.compute_row_values(state) if rows else {}
        rows = {name: rows[name].add(values[name], chains.sweeps + 1) for name in rows}
        return state, rows, _convert_to_draw_with_paths(key, sampler, state) if chains.paths else {}

    states, rows, paths = map_in_batches(
        sweep_one,
        sampler.workspace_size,
        streams.from_words(chains.keys),
        chains.states,
        chains.rows,
    )
    return chains._replace(
        states=states,
        iteration=chains.iteration + 1,
        sweeps=chains.sweeps + 1,
        log_weights=jnp.full_like(chains.log_weights, jnp.nan),
        rows=rows,
        paths={
            name: _update_reservoir(chains.paths[name], paths[name], chains.sweeps)
            for name in paths
        },
    )


def _update_reservoir(sample: Array, value: Array, seen: Array) -> Array:
    """Keep `sample` a uniform subset of the values so far (Vitter 1985)."""
    uniform = streams.uniform(streams.substream(jax.random.key(0), seen), (), jnp.float32)
    slot = jnp.where(seen < len(sample), seen, (uniform * (seen + 1)).astype(jnp.int32))
    return sample.at[slot].set(value, mode="drop")


def _move_all(
    sampler: MarginalSampler, tuning: Tuning, chains: Chains, block: Any, stop: Array
) -> tuple[Chains, Array, State]:
    """The rest of a proposal batch, its iterations (-1 where not made now) and their entries."""
    into_block = chains.iteration % block
    skip = (into_block - 1) % PROPOSAL_BATCH_SIZE
    first = chains.iteration - skip
    end = jnp.minimum(
        jnp.minimum(first + PROPOSAL_BATCH_SIZE, chains.iteration - into_block + block), stop
    )
    iterations = first + jnp.arange(PROPOSAL_BATCH_SIZE, dtype=jnp.int32)
    made = (iterations >= chains.iteration) & (iterations < end)

    def move_one(key: Array, state: State, log_weight: Array) -> Moves:
        return run_independence_batch(
            streams.substream(key, first), sampler, tuning, state, log_weight, skip
        )

    parameters = {name: chains.states[name] for name in sampler.get_stored_shapes(())}
    workspace = PROPOSAL_BATCH_SIZE * sampler.posterior.workspace_size
    keys = streams.from_words(chains.keys)
    moves = map_in_batches(move_one, workspace, keys, parameters, chains.log_weights)
    last = end - first - 1
    chains = chains._replace(
        states=chains.states | sampler.posterior.unflatten_position(moves.positions[:, last]),
        iteration=end,
        log_weights=moves.log_weights[:, last],
        accepted=chains.accepted + jnp.sum(moves.accepted & made, axis=1, dtype=jnp.int32),
    )
    return (
        chains,
        jnp.where(made, iterations, -1),
        sampler.posterior.unflatten_position(moves.positions.swapaxes(0, 1)),
    )


def convert_states_to_draws(
    key: Array, sampler: Sampler, store: State, first: Any, keep: tuple[str, ...]
) -> State:
    """Stored states (draw, chain, ...) as draws (chain, draw, ...), numbered from `first`."""
    length, count = jax.tree.leaves(store)[0].shape[:2]

    def one_chain(key: Array, states: State) -> State:
        def one_draw(index: Array, state: State) -> State:
            return sampler.convert_state_to_draw(
                streams.split(streams.substream(key, index), 1)[0], state, keep
            )

        return jax.vmap(one_draw)(first + jnp.arange(length, dtype=jnp.int32), states)

    return jax.vmap(one_chain, in_axes=(0, 1))(_get_local_keys(key, count), store)
