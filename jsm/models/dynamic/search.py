"""The search for the modes of a dynamic model with t errors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsm.common.arrays import get_namespace
from jsm.common.batches import map_in_batches
from jsm.families.student_t import GammaMixture
from jsm.models.dynamic import starts
from jsm.models.dynamic.edges import EDGE_COUNT, Edges, find_edges
from jsm.models.dynamic.modes import Mode, fit_mode
from jsm.models.dynamic.posterior import (
    ERRORS,
    DynamicPosterior,
)
from jsm.models.response import State
from jsm.runtime.programs import jit_with_disk_cache
from jsm_kernels.special.elementary import log

MODE_COUNT = 16
_INITIAL_ROUNDS, _MAX_ROUNDS = 3, 24  # each of `starts.NEIGHBOR_COUNT` starts
# How far a mode's log mass may be below the largest, for it to get jumps, or neighbors and chains.
_JUMP_MARGIN, _START_MARGIN = 14.0, 8.0
_MIN_LOG_PRECISION_DISTANCE, _MIN_POSITION_DISTANCE = 1.5, 3.0
_UNIFORM_WEIGHT = 0.15
_START_CHAIN_COUNT = 4


class Modes(NamedTuple):
    """The modes found, stacked by falling mass. Unused entries have a log weight of -inf."""

    stack: Mode
    log_weights: Array  # with which jumps propose them
    start_indices: Array  # of the modes in which chains start by turns

    def get_mode(self, index: Array) -> Mode:
        return _take(self.stack, index)

    def initialize_chain(self, state: State, chain: Array) -> State:
        """Move a start, whose parameters are dispersed about zero, into the mode for `chain`."""
        mode = self.get_mode(jnp.asarray(self.start_indices)[chain % len(self.start_indices)])
        start = {f"{role}precisions": each for role, each in mode.precisions.items()}
        start["parameters"] = mode.unwhiten_position(2 * state["parameters"])
        found = jnp.isfinite(mode.log_mass)
        return state | {name: jnp.where(found, each, state[name]) for name, each in start.items()}


def _take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], tree)


def supports_search(posterior: DynamicPosterior) -> bool:
    """The errors must be t, the innovations t or normal, and every prior continuous."""
    roles = posterior.heavy_roles
    return (
        ERRORS in roles
        and all(isinstance(posterior.get_family(role), GammaMixture) for role in roles)
        and all(prior.smooth for prior in posterior.scalars.free_priors)
    )


def find_modes(posterior: DynamicPosterior) -> Modes | None:
    """Search around the series' edges. A NumPy posterior that has none compiles nothing."""
    edges = find_edges(posterior)
    if get_namespace(posterior) is jnp:
        return _run_search(posterior, edges)
    return jax.device_get(_run_search(posterior, edges)) if edges.ranks.any() else None


class _Search(NamedTuple):
    round_index: Array
    modes: Mode
    expanded: Array  # (mode, edge): whether the neighbors there have been tried

    def get_priorities(self, edges: Edges) -> Array:
        """Return the log mass for each mode and edge whose neighbors are due, or else -inf."""
        log_masses = self.modes.log_mass[:, None]
        due = ~self.expanded & (edges.ranks > 0) & (log_masses > log_masses[0] - _START_MARGIN)
        return jnp.where(due, log_masses, -jnp.inf)


@jit_with_disk_cache
def _run_search(posterior: DynamicPosterior, edges: Edges) -> Modes:
    """Fit modes from the initial starts, and then from the neighbors of the best modes so far."""
    count, batch_size = jnp.sum(posterior.observed, dtype=jnp.int32), starts.NEIGHBOR_COUNT

    @jax.jit  # The shapes and the loop below then share one trace.
    def fit_masks(masks: Array) -> Mode:
        def fit_mask(mask: Array) -> Mode:
            position = starts.compute_initial_position(posterior, edges, mask)
            return fit_mode(
                posterior, position, starts.compute_initial_squares(posterior, edges, mask)
            )

        return map_in_batches(fit_mask, 2 * posterior.estimate_workspace_size(), masks)

    initial = starts.make_initial_masks(edges, count, _INITIAL_ROUNDS * batch_size)
    initial = initial.reshape(_INITIAL_ROUNDS, batch_size, -1)

    def is_unfinished(search: _Search) -> Array:
        due = (search.round_index < _INITIAL_ROUNDS) | (
            search.get_priorities(edges).max() > -np.inf
        )
        return due & (search.round_index < _MAX_ROUNDS) & (edges.ranks[0] > 0)

    def run_round(search: _Search) -> _Search:
        parent, edge = jnp.divmod(jnp.argmax(search.get_priorities(edges)), EDGE_COUNT)
        precisions = search.modes.precisions[ERRORS][parent]
        mask = starts.convert_precisions_to_mask(posterior, edges, precisions)
        is_initial = search.round_index < _INITIAL_ROUNDS
        neighbors = starts.make_neighbor_masks(mask, edges, edge, count)
        found = fit_masks(jnp.where(is_initial, initial[search.round_index], neighbors))
        expanded = search.expanded.at[parent, edge].set(~is_initial)
        return _Search(search.round_index + 1, *_merge_modes(search.modes, expanded, found))

    shapes = fit_masks.eval_shape(initial[0])
    empty = jax.tree.map(lambda x: jnp.ones((MODE_COUNT, *x.shape[1:]), x.dtype), shapes)
    empty = empty._replace(log_mass=-np.inf * empty.log_mass)
    first = _Search(jnp.int32(0), empty, jnp.zeros((MODE_COUNT, EDGE_COUNT), bool))
    modes = lax.while_loop(is_unfinished, run_round, first).modes
    return Modes(modes, _compute_log_weights(modes.log_mass), _select_start_indices(modes))


def _compute_distances(modes: Mode) -> Array:
    """Return the distance between each pair of modes. Below 1, they are the same mode."""
    logs = [log(each).reshape(len(each), -1) for each in modes.precisions.values()]
    flat = jnp.concatenate(logs, axis=1)

    def compute_row(mode: Mode, own: Array) -> Array:
        by_position = jnp.linalg.norm(mode.whiten_position(modes.position), axis=1)
        by_precision = jnp.abs(flat - own).max(axis=1) / _MIN_LOG_PRECISION_DISTANCE
        return jnp.maximum(by_position / _MIN_POSITION_DISTANCE, by_precision)

    return jax.vmap(compute_row)(modes, flat)


def _merge_modes(known: Mode, expanded: Array, found: Mode) -> tuple[Mode, Array]:
    """Keep the largest distinct modes. Of two duplicates the larger stays, with both's flags."""
    modes = jax.tree.map(lambda *parts: jnp.concatenate(parts), known, found)
    expanded = jnp.pad(expanded, ((0, len(found.log_mass)), (0, 0)))
    same = (_compute_distances(modes) < 1) & jnp.isfinite(modes.log_mass)
    ranks = jnp.argsort(jnp.argsort(-modes.log_mass, stable=True))
    duplicate = jnp.any(same & (ranks < ranks[:, None]), axis=1)
    expanded |= jnp.any(same[:, :, None] & expanded, axis=1)
    log_masses = jnp.where(duplicate, -jnp.inf, modes.log_mass)
    kept = jnp.argsort(-log_masses, stable=True)[:MODE_COUNT]
    return _take((modes._replace(log_mass=log_masses), expanded), kept)


def _compute_log_weights(log_masses: Array) -> Array:
    """Mix the estimated shares with equal ones, which guard against errors in the estimates."""
    used = log_masses > log_masses[0] - _JUMP_MARGIN
    equal_share = _UNIFORM_WEIGHT / jnp.sum(used, dtype=log_masses.dtype)
    weights = (1 - _UNIFORM_WEIGHT) * jax.nn.softmax(log_masses) + equal_share
    return jnp.where(used, jnp.log(weights), -jnp.inf)


def _select_start_indices(modes: Mode) -> Array:
    """Choose the largest mode, and then by turns the one farthest from those chosen, so that R-hat
    detects chains that do not cross."""
    eligible = modes.log_mass > modes.log_mass[0] - _START_MARGIN
    distances = jnp.where(eligible, _compute_distances(modes), -1)

    def select_next(nearest: Array, _: None) -> tuple[Array, Array]:
        index = jnp.argmax(nearest).astype(jnp.int32)
        return jnp.minimum(nearest, distances[index]), index

    return lax.scan(select_next, jnp.inf + 0 * distances[0], length=_START_CHAIN_COUNT)[1]
