"""`gibbs`: one chain on fixed data, as a BlackJAX sampling algorithm."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm.common.arrays import is_traced
from jsm.common.errors import InputError
from jsm.engine import arguments
from jsm.engine.kernel import (
    GibbsInfo,
    Transition,
    build_transition,
    initialize_state,
    set_nan_unless,
)
from jsm.engine.plan import Settings
from jsm.engine.tuning import Tuning
from jsm.models.base import KernelState, Model, Sampler, State
from jsm.runtime.programs import entry_point
from jsm_kernels import streams

if TYPE_CHECKING:
    from blackjax.base import SamplingAlgorithm

_CHECKSUM = "_checksum"


class GibbsState(NamedTuple):
    """One chain's state. To move it elsewhere, call `init`: `step` does not read `position`."""

    position: State  # a draw, named as in `jsm.sample`
    internal: KernelState  # with a checksum of the model and data, on which it depends


def gibbs(
    model: Model,
    data: Any,
    tuning: Tuning | None = None,
    *,
    moves: str = "auto",
    keep: Any = (),
    dtype: Any = None,
) -> "SamplingAlgorithm":
    """The sampler as `init(position or None, key)` and `step(key, state) -> (state, info)`.

    A step never adapts. It is one block: the marginal moves that `tuning` schedules, and then a
    conditional sweep. Without `tuning` it is the sweep alone. Arguments are as in `jsm.sample`.
    """
    from blackjax.base import SamplingAlgorithm  # slow to import

    settings = Settings(moves=moves, keep=keep)
    inputs = arguments.prepare_inputs(model, data, dtype)
    transition, checksum = build_transition(*inputs, tuning, settings), compute_checksum(inputs)
    sampler = transition.sampler
    arguments.get_draw_shapes(sampler, settings.keep)

    def init(position: Mapping[str, Any] | None, rng_key: Array | None = None) -> GibbsState:
        key = jax.random.key(0) if rng_key is None and position is not None else rng_key
        entries = initialize_state(key, sampler, position, settings.keep).entries
        return _build_initial_state(key, sampler, entries, checksum, keep=settings.keep)

    def step(rng_key: Array, state: GibbsState) -> tuple[GibbsState, GibbsInfo]:
        found = state.internal.entries[_CHECKSUM]
        if not is_traced(found, checksum) and found != checksum:
            raise InputError(
                "the state belongs to another model or other data; to change the data between "
                "steps, use jsm.build_gibbs_kernel"
            )
        return _step(rng_key, transition, state, checksum, keep=settings.keep)

    return SamplingAlgorithm(init, step)


def build_gibbs_state(
    key: Array, sampler: Sampler, state: State, checksum: Array, keep: tuple[str, ...] = ()
) -> GibbsState:
    return GibbsState(
        sampler.convert_state_to_draw(key, state, keep), KernelState(state | {_CHECKSUM: checksum})
    )


@entry_point()
def compute_checksum(tree: Any) -> Array:
    """In integer arithmetic, so that every program gives the same value."""
    checksum = jnp.uint32(0)
    for leaf in jax.tree.leaves(tree):
        is_narrow = leaf.dtype.itemsize < 4
        words = leaf.astype(jnp.uint32) if is_narrow else lax.bitcast_convert_type(leaf, jnp.uint32)
        # The shift keeps changes of sign, which are in the top bit, from cancelling.
        mixed = (words ^ (words >> 15)).ravel()
        weights = 2 * jnp.arange(mixed.size, dtype=jnp.uint32) + 1
        checksum = 16_777_619 * checksum + jnp.sum(mixed * weights, dtype=jnp.uint32)
    return checksum


@entry_point("keep")
def _build_initial_state(
    key: Array, sampler: Sampler, entries: State, checksum: Array, keep: tuple[str, ...]
) -> GibbsState:
    return build_gibbs_state(streams.split(key, 2)[1], sampler, entries, checksum, keep)


@entry_point("keep")
def _step(
    key: Array, transition: Transition, state: GibbsState, checksum: Array, keep: tuple[str, ...]
) -> tuple[GibbsState, GibbsInfo]:
    entries = dict(state.internal.entries)
    is_own_state = entries.pop(_CHECKSUM) == checksum
    entries, info = transition.run(key, entries)
    entries = set_nan_unless(is_own_state, entries)
    return build_gibbs_state(
        streams.split(key, 3)[2], transition.sampler, entries, checksum, keep
    ), info
