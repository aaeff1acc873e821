"""Samplers that know their marginal density, and so can jump between its modes."""

import abc
import dataclasses
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm.common.arrays import AnyArray, branch, get_namespace, select_tree
from jsm.models.base import State, TunedSampler
from jsm.models.modes.approximation import Modes
from jsm.models.modes.levels import Levels
from jsm.models.posterior import MarginalPosterior
from jsm_kernels import streams
from jsm_kernels.metropolis.mixture import run_shift_moves
from jsm_kernels.metropolis.moves import run_independence_moves

MODE_INDICATOR = "mode"
_MAX_UPDATE_COUNT = 13  # in the sweep of a built-in model
_JUMP_COUNT = 31  # candidates a sweep, which cost about as much as the sweep


class MarginalSampler(TunedSampler):
    """A sampler that knows its posterior density with every latent variable integrated out.

    The sweep redraws each latent variable before reading it, so marginal moves may leave them
    stale.
    """

    posterior: eqx.AbstractVar[MarginalPosterior]
    modes: Modes | None = eqx.field(default=None, kw_only=True)
    levels: Levels | None = eqx.field(default=None, kw_only=True)
    found_better_mode: AnyArray = eqx.field(default=None, kw_only=True)  # than the first start's
    # Under a shrinkage prior, the model without it, whose search finds modes that outliers cause.
    unshrunk: "MarginalSampler | None" = eqx.field(default=None, kw_only=True)
    unshrunk_columns: Array | None = eqx.field(default=None, kw_only=True)  # None if it has all

    @property
    def can_jump(self) -> bool:
        """Whether every latent variable can be redrawn exactly after a mode jump."""
        return True

    @property
    def jumps_in_one_mode(self) -> bool:
        """Whether the mixture moves are made for a single mode too, as sweeps mix slowly."""
        return False

    @property
    def is_multimodal(self) -> Any:
        has_modes = self.modes is not None and self.modes.count > 1
        return has_modes | (self.levels is not None and self.levels.count > 0)

    @property
    def has_searched_starts(self) -> Any:
        """Whether chains start in modes that the search found, and not at the default fit."""
        is_better = self.found_better_mode is not None and self.found_better_mode
        return (self.start_count > 1) | is_better

    @property
    def depends_on_search(self) -> bool:
        return bool(self.found_better_mode or self.is_multimodal or self.unshrunk is not None)

    @property
    def start_count(self) -> Any:
        """Of the distinct modes in which chains start by turns."""
        return 1 if self.modes is None else self.modes.count

    @property
    def min_start_count(self) -> int:
        if self.unshrunk is None or self.unshrunk.start_count < 2:
            return 1
        return int(self.unshrunk.start_count) * (1 if self.unshrunk_columns is None else 2)

    def with_unshrunk(self, unshrunk: "MarginalSampler", columns: Array | None) -> Self:
        """On the host it is left out if it has one mode, so that it is not compiled."""
        is_needed = unshrunk.has_searched_starts
        if get_namespace(is_needed) is np and not is_needed:
            return self
        return dataclasses.replace(self, unshrunk=unshrunk, unshrunk_columns=columns)

    def start_in_unshrunk_mode(self, key: Array, chain: Array, default: State) -> State:
        """The start of chain number `chain` if outliers cause several modes, or else `default`."""
        if (unshrunk := self.unshrunk) is None:
            return default
        is_due = unshrunk.has_searched_starts
        if self.unshrunk_columns is not None:  # the other chains start from all the columns
            is_due, chain = is_due & (chain % 2 == 0), chain // 2
        keys = streams.split(key, 7)[-2:]  # `init` uses the leading keys
        found = unshrunk.convert_state_to_draw(key, unshrunk.init(keys[0], chain), ())
        draw = self.expand_unshrunk_draw(found, self.convert_state_to_draw(key, default, ()))
        return select_tree(is_due, self.convert_draw_to_state(keys[1], draw), default)

    def expand_unshrunk_draw(self, found: State, default: State) -> State:
        """A draw of `unshrunk` as one of this sampler, with its other entries from `default`."""
        if (columns := self.unshrunk_columns) is not None:
            found = found | {"beta": jnp.zeros_like(default["beta"]).at[columns].set(found["beta"])}
        return default | found

    def sweep(self, key: Array, state: State) -> State:
        if self.can_jump and not (self.modes is self.levels is None):
            names = [*self.get_stored_shapes(()), *jax.eval_shape(self.redraw_latents, key, state)]
            unchanged = {name: state[name] for name in names}
            state = state | branch(
                jnp.asarray(self.is_multimodal | self.jumps_in_one_mode),
                lambda: self.jump(key, state),
                lambda: unchanged,
            )
        return super().sweep(key, state)

    def jump(self, key: Array, state: State) -> State:
        """Independence moves from the modes' mixture, then a move of each discordant level."""
        # The updates use the leading keys, so their draws are the same with or without this.
        keys = streams.split(key, _MAX_UPDATE_COUNT + 3)[-3:]
        position, density = self.flatten_state(state), self.posterior.compute_marginal_density
        if self.modes is not None:
            moves = run_independence_moves(
                keys[0], density, position, self.modes.mixture, _JUMP_COUNT
            )
            is_due = self.modes.count > (0 if self.jumps_in_one_mode else 1)
            position = jnp.where(is_due, moves.positions[-1], position)
        if self.levels is not None:
            directions, shifts, count = self.levels
            padding = len(position) - directions.shape[1]  # the coefficients come last
            directions = jnp.pad(directions, ((0, 0), (padding, 0)))
            position = run_shift_moves(keys[1], density, position, directions, shifts, count)
        entries = self.posterior.unflatten_position(position)
        return entries | self.redraw_latents(keys[2], state | entries)

    def identify_mode(self, state: State) -> State:
        """A row value that indicates which of the known modes a state is in."""
        if self.modes is None or len(self.modes.shares) == 1:
            return {}
        terms = self.modes.mixture.compute_log_terms(self.flatten_state(state))
        return {MODE_INDICATOR: jax.nn.softmax(terms)}

    def get_row_arrays(self) -> list[Any]:
        return self.posterior.get_row_arrays()

    @property
    @abc.abstractmethod
    def sweep_cost(self) -> float:
        """The operations in a sweep, as a multiple of those in one marginal move."""

    @property
    def max_proposal_batches(self) -> int:
        """Between sweeps. From 4 shape parameters, the proposal underestimates the tails."""
        return 4 if self.initial_proposal_size_and_scale[0] < 4 else 1
