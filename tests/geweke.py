"""The joint-distribution test (Geweke 2004), over independent replicates (Gandy and Scott 2020).

Parameters and latents drawn from the prior, with data drawn given them, are a draw from the
posterior. A correct transition preserves that, so no statistic of all three can drift.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsm_kernels.rows import ROWS

PASSES_BELOW = 4.5
FAILS_ABOVE = 6.0
_PER_ROW = ("precisions", "utilities", "excess", "latents", "winners")


class Move(NamedTuple):
    """A transition to test, and how to score it."""

    update: Callable  # (key, state, sampler) -> the changed entries of the state
    step_count: int
    # The share of each named value that must change, because a move that always rejects would
    # pass. A number applies to every value.
    min_moved_shares: Mapping[Any, float] | float
    # From all replicates' values to a list of features. By default the values are the features.
    compute_features: Callable = lambda values: list(values.values())
    first_key_index: int = 0  # in the split of a replicate's key, if set-up uses the leading keys


class Result(NamedTuple):
    drift: float
    before: Any
    after: Any


def run_joint_test(
    build_replicate, arrays, moves, read_values, *, seed, truth=None, batch_size=None, rerun=None
):
    """Apply each of `moves` to every replicate's true state, in one compiled program.

    Args:
        build_replicate: Gives a sampler and its true state from `(key, *arrays)` of one replicate.
        arrays: A tuple of pytrees whose leading axis is the replicates.
        read_values: Gives a dict of arrays from `(sampler, state, *arrays)` of one replicate.
        truth: The simulated values, which test the conversions to and from a state too. By default
            the values before a move are read from the true state.
        batch_size: How many replicates run at once, if memory does not allow all.
        rerun: Other `arrays` that enable a planted bug, which then needs no second compilation.

    Returns:
        A `Result` for each move, and then one for each move in the `rerun`.
    """

    def run_replicate(key, arrays):
        sampler, start = build_replicate(key, *arrays)
        ends = [_apply_move(move, key, start, sampler) for move in moves]
        before = read_values(sampler, start, *arrays) if truth is None else None
        return before, [read_values(sampler, end, *arrays) for end in ends]

    @jax.jit
    def run_replicates(*inputs):
        if batch_size is None:
            return jax.vmap(run_replicate)(*inputs)
        return jax.lax.map(lambda each: run_replicate(*each), inputs, batch_size=batch_size)

    keys, results = jax.random.split(jax.random.key(seed), len(jax.tree.leaves(arrays)[0])), []
    for inputs in [arrays] if rerun is None else [arrays, rerun]:
        before, ends = jax.device_get(run_replicates(keys, inputs))
        before = before if truth is None else truth
        for move, after in zip(moves, ends, strict=True):
            if inputs is arrays:
                _assert_moved(before, after, move.min_moved_shares)
            drift = worst_drift(move.compute_features(before), move.compute_features(after))
            results.append(Result(drift, before, after))
    return results


def _apply_move(move, key, state, sampler):
    def run_step(state, key):
        return state | move.update(key, state, sampler), None

    keys = jax.random.split(key, move.first_key_index + move.step_count)
    return jax.lax.scan(run_step, state, keys[move.first_key_index :])[0]


def _assert_moved(before, after, min_shares):
    if not isinstance(min_shares, Mapping):
        min_shares = dict.fromkeys(after, min_shares)
    for name, min_share in min_shares.items():
        share = np.mean(~np.isclose(after[name], before[name]))
        assert share > min_share, f"{name!r} changed in a share of {share}, not above {min_share}"


def worst_drift(features_before, features_after):
    """The largest z-score among the bounded features and the products of their pairs."""
    before, after = (np.tanh(np.asarray(each)) for each in (features_before, features_after))
    assert np.isfinite(after).all()
    drifts = list(after - before)
    for i, j in itertools.combinations_with_replacement(range(len(before)), 2):
        drifts.append(after[i] * after[j] - before[i] * before[j])
    return max(abs(d.mean()) / d.std() * np.sqrt(len(d)) for d in drifts if d.std() > 1e-9)


def run_sweep(key, state, sampler):
    return sampler.sweep(key, state)


def select_update(name):
    """The move that makes only the sweep's update `name`."""
    return lambda key, state, sampler: sampler.list_updates()[name](key, state)


def chain_updates(*names):
    """The move that makes the sweep's updates in the order of `names`."""

    def run_updates(key, state, sampler):
        for name, update_key in zip(names, jax.random.split(key, len(names)), strict=True):
            state = state | sampler.list_updates()[name](update_key, state)
        return state

    return run_updates


def run_on_shards(move):
    """`move(key, state, sampler)` with each row on a simulated device of its own."""

    def run_sharded(key, state, sampler):
        def run_shard(row):
            def take_row(x):
                return jax.lax.dynamic_slice_in_dim(x, row, 1, x.ndim - 1)

            own = {name: take_row(x) if name in _PER_ROW else x for name, x in state.items()}
            return move(key, own, sampler.map_rows(take_row))

        row_count = sampler.get_row_arrays()[0].shape[-1]
        shards = jax.vmap(run_shard, axis_name=ROWS)(jnp.arange(row_count))
        # A parameter whose copies disagree becomes NaN, which fails the test.
        return {
            name: jnp.concatenate(list(x), -1)
            if name in _PER_ROW
            else jnp.where(jnp.allclose(x, x[0], 1e-9, 1e-9), x[0], jnp.nan)
            for name, x in shards.items()
        }

    return run_sharded


def read_draw(sampler, state, keep=()):
    """The draw of a state. It must need no random numbers, because every replicate has one key."""
    return sampler.convert_state_to_draw(jax.random.key(0), state, keep)


def simulate_t_variances(random, shape):
    """Each replicate's nu, from `Exponential(0.5, lower=1)`, and its mixing variances."""
    nu = 1 + random.exponential(2, (shape[0], *[1] * (len(shape) - 1)))
    return nu, nu / random.chisquare(nu, shape)


def simulate_normal_or_cauchy_variances(random, fraction, shape):
    return np.where(random.uniform(size=shape) < fraction, 1 / random.chisquare(1, shape), 1)


def simulate_stable_variances(random, alpha, shape):
    """The mixing variances by Kanter's representation, and their latents stacked on axis 1."""
    uniforms, exponentials = random.uniform(size=shape), random.exponential(size=shape)
    a, angle = alpha / 2, np.pi * (1 - uniforms)
    tilt = (np.sin((1 - a) * angle) / exponentials) ** ((1 - a) / a)
    variances = 2 * np.sin(a * angle) * np.sin(angle) ** (-1 / a) * tilt
    return variances, np.stack([uniforms, exponentials], axis=1)
