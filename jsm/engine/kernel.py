"""`build_gibbs_kernel`: a model as one block of a larger Gibbs sampler."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsm.common.arrays import cast_floats, is_traced
from jsm.common.errors import InputError, format_list, make_unknown_name_error
from jsm.common.jax_config import use_default_semantics, use_host_config
from jsm.data.dataset import Data
from jsm.engine import arguments
from jsm.engine.chains import run_independence_batch
from jsm.engine.plan import Settings
from jsm.engine.tuning import (
    PROPOSAL_BATCH_SIZE,
    Tuning,
    apply_tuning,
    build_initial_tuning,
    validate_tuning,
)
from jsm.models.base import KernelState, Model, Sampler, State, convert_data
from jsm.models.marginal import MarginalSampler
from jsm.runtime.programs import entry_point, is_inside_trace
from jsm_kernels import streams
from jsm_kernels.batching import batch_min


class GibbsInfo(NamedTuple):
    marginal_moves: Array  # how many this step made
    accepted: Array  # and how many of them it accepted


class Transition(eqx.Module):
    """One block of a chain: the marginal moves that `tuning` schedules, and then a sweep."""

    sampler: Sampler
    tuning: Tuning
    has_marginal_moves: bool = eqx.field(static=True)

    def run(self, key: Array, state: State) -> tuple[State, GibbsInfo]:
        """It uses the first two keys of a split."""
        keys, count, accepted = streams.split(key, 2), jnp.int32(0), jnp.int32(0)

        def run_batch(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            assert isinstance(self.sampler, MarginalSampler)
            key, skip = streams.substream(keys[0], index), PROPOSAL_BATCH_SIZE * (index + 1) - count
            moves = run_independence_batch(
                key, self.sampler, self.tuning, carry[0], skip=jnp.maximum(skip, 0)
            )
            accepted = carry[1] + jnp.sum(moves.accepted, dtype=jnp.int32)
            return carry[0] | self.sampler.posterior.unflatten_position(
                moves.positions[-1]
            ), accepted

        if self.has_marginal_moves:
            count = batch_min(self.tuning.marginal_moves)
            batch_count = -(-count // PROPOSAL_BATCH_SIZE)
            state, accepted = lax.fori_loop(jnp.int32(0), batch_count, run_batch, (state, accepted))
        return self.sampler.sweep(keys[1], state), GibbsInfo(count, accepted)


def bind_sampler(model: Model, data: Any, moves: str, on_host: bool) -> Sampler:
    """On the host, set-up needs no compilation, and leaves out the moves that no mode needs."""
    if not on_host:
        return _bind(model, data).with_moves(moves)
    dtype = arguments.resolve_dtype(data, None)
    with use_host_config():
        model, data = model.convert(jax.device_get(data), np.float64, np)
        sampler = cast_floats(model.bind(data).with_moves(moves), dtype, np)
    return cast_floats(sampler, dtype, jnp)


@use_default_semantics()
def build_transition(
    model: Model, data: Any, tuning: Tuning | None, settings: Settings, on_host: bool = False
) -> Transition:
    sampler = bind_sampler(
        model, data, "conditional" if tuning is None else settings.moves, on_host
    )
    is_marginal = tuning is not None and settings.uses_marginal_moves(sampler, tuned=True)
    frozen = (
        build_initial_tuning(sampler)
        if tuning is None
        else validate_tuning(sampler, tuning, is_marginal)
    )
    return Transition(_apply_tuning(sampler, frozen), frozen, is_marginal)


class GibbsKernel(eqx.Module):
    """A transition that leaves a model's posterior invariant, for whichever data a step is given.

    It is a pytree, so it can be an argument of a jitted function.
    """

    transition: Transition
    data_layout: Any = eqx.field(static=True)
    dtype: Any = eqx.field(static=True)

    @property
    def model(self) -> Model:
        """With every default prior explicit, as it was scaled from the first data."""
        return self.transition.sampler.model

    def init(self, key: Array, position: Mapping[str, Any] | None = None) -> KernelState:
        """A random start, or one at a draw of `jsm.sample`, with any values that `keep` adds."""
        sampler = self.transition.sampler
        keep: tuple[str, ...] = ()
        if isinstance(position, Mapping):
            parameters = arguments.get_draw_shapes(sampler, ())
            keep = tuple(name for name in position if name not in parameters)
        return initialize_state(key, sampler, position, keep)

    def step(
        self, key: Array, state: KernelState, data: Any = None
    ) -> tuple[KernelState, GibbsInfo]:
        """`data` has the shapes of the first data, with any values. By default it is those data."""
        if not isinstance(state, KernelState):
            raise InputError(f"state must come from the kernel's init, not {type(state).__name__}")
        if data is not None:
            if not is_traced(data):
                self.model.check(data, self.dtype)
            data = convert_data(self.model.label_data(data), self.dtype, jnp)
            if _get_layout(data) != self.data_layout:
                raise InputError(
                    "data must have the shapes, classes and optional arguments, such as offset and "
                    "weights, of the data that the kernel was built on"
                )
        return _step(key, self.transition, state, data)

    def get_position(self, state: KernelState) -> State:
        """The parameters, named like the draws of `jsm.sample`."""
        return _get_position(self.transition.sampler, state)

    def get_latents(self, state: KernelState) -> State:
        """The latent variables, such as precisions, paths and local scales."""
        return _get_latents(self.transition.sampler, state)


def build_gibbs_kernel(
    model: Model,
    data: Any,
    tuning: Tuning | None = None,
    *,
    moves: str = "auto",
    dtype: Any = None,
) -> GibbsKernel:
    """Set up one chain's transition, with the priors and the coordinates that `data` give.

    A step never adapts. It makes the marginal moves that `tuning` schedules, and then a conditional
    sweep. Other arguments are as in `jsm.sample`.
    """
    model, data = arguments.prepare_inputs(model, data, dtype)
    on_host = isinstance(data, Data) and not is_inside_trace((model, data))
    model, settings = model.disable_adjustment(), Settings(moves=moves)
    transition = build_transition(model, data, tuning, settings, on_host)
    return GibbsKernel(transition, _get_layout(data), arguments.resolve_dtype(data, dtype))


def initialize_state(
    key: Any, sampler: Sampler, position: Any, keep: tuple[str, ...]
) -> KernelState:
    arguments.check_key(key)
    if position is None:
        return _init(key, sampler, None)
    allowed, needed = (arguments.get_draw_shapes(sampler, names) for names in (keep, ()))
    state = _init(key, sampler, check_position(position, allowed, needed))
    if not is_traced(state) and not all(np.isfinite(x).all() for x in state.entries.values()):
        raise InputError("position must be finite, and strictly inside the priors' ranges")
    return state


def check_position(
    position: Any, allowed: Mapping[str, Any], needed: Mapping[str, Any], argument: str = "position"
) -> State:
    if not isinstance(position, Mapping) or not set(needed) <= set(position):
        raise InputError(f"{argument} must be a dict with the entries {format_list(needed)}")
    for name, value in position.items():
        if name not in allowed:
            raise make_unknown_name_error(f"entry of {argument}", name, allowed)
        if (shape := jnp.asarray(value).shape) != allowed[name].shape:
            raise InputError(
                f"{argument}[{name!r}] must have shape {allowed[name].shape}, not {shape}"
            )
    return {name: jnp.asarray(value, allowed[name].dtype) for name, value in position.items()}


def set_nan_unless(condition: Array, state: State) -> State:
    """Under a trace nothing can be raised, so NaN reports bad input."""
    return {
        name: jnp.where(condition, x, jnp.nan) if jnp.issubdtype(x.dtype, jnp.floating) else x
        for name, x in state.items()
    }


def _get_layout(data: Any) -> Any:
    leaves, structure = jax.tree.flatten(data)
    return structure, tuple(leaf.shape for leaf in leaves)


_apply_tuning = entry_point()(apply_tuning)


@entry_point()
def _bind(model: Model, data: Any) -> Sampler:
    return model.bind(data)


@entry_point()
def _init(key: Array, sampler: Sampler, position: State | None) -> KernelState:
    keys = streams.split(key, 4)  # the second is for the caller's report
    if position is None:
        return KernelState(sampler.init(keys[0], jnp.int32(0)))
    state = sampler.convert_draw_to_state(keys[0], position)
    state |= sampler.redraw_local_scales(keys[2], state)
    return KernelState(state | sampler.redraw_latents(keys[3], state))


@entry_point()
def _step(
    key: Array, transition: Transition, state: KernelState, data: Any
) -> tuple[KernelState, GibbsInfo]:
    entries, sampler, is_valid = state.entries, transition.sampler, True
    if data is not None:
        sampler = sampler.allow_new_data().bind_data(data)
        transition = dataclasses.replace(transition, sampler=sampler)
        # The other blocks may have integrated these out.
        entries = entries | sampler.redraw_latents(streams.split(key, 3)[2], entries)
        is_valid = sampler.model.are_values_valid(data)
    entries, info = transition.run(key, entries)
    return KernelState(set_nan_unless(jnp.asarray(is_valid), entries)), info


@entry_point()
def _get_position(sampler: Sampler, state: KernelState) -> State:
    return sampler.convert_state_to_draw(jax.random.key(0), state.entries, ())


@entry_point()
def _get_latents(sampler: Sampler, state: KernelState) -> State:
    return sampler.get_latents(state.entries)
