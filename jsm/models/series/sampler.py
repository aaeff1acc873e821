"""What the samplers of series share. A state's `parameters` are a position of a `ScalarBlock`."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jsm.models.base import State, TunedSampler, check_keep
from jsm.models.parts.scalars import ScalarBlock
from jsm_kernels import Proposal, streams
from jsm_kernels.metropolis.moves import SEARCH_STEPS, run_carrying_moves

_START_SPREAD = 0.7
_LONG_ROW_COUNT = 5000


class SeriesPosterior(eqx.Module):
    """A series model bound to data, as its updates see it."""

    scalars: ScalarBlock
    observed: Array
    span: Array  # the rows before any padding
    tuned_proposal: tuple[Proposal, Array] | None  # and whether it is fitted; set by the engine

    @property
    def initial_proposal_scale(self) -> Array:
        return jnp.sqrt(1 / (jnp.sum(self.observed, dtype=self.dtype) + 1))

    @property
    @abc.abstractmethod
    def dtype(self) -> Any: ...

    def update_block(
        self,
        key: Array,
        position: Array,
        block: slice,
        evaluate: Callable[[Array, Any, Array], tuple[Array, Any]],
        carried: Any = None,
        search: bool = False,
    ) -> tuple[Array, Any]:
        """Metropolis steps on a block. `evaluate` is as in `run_carrying_moves`, but takes a whole
        position and leaves out the prior. A block that is far narrower given the latents than in
        the posterior must `search`."""

        def add_prior(part: Array, carried: Any, is_first: Array) -> tuple[Array, Any]:
            whole = position.at[block].set(part)
            density, carried = evaluate(whole, carried, is_first)
            return density + self.scalars.compute_log_prior(whole, block), carried

        size = block.stop - block.start
        if search or self.tuned_proposal is None:
            proposal, is_fitted = (
                Proposal.isotropic(size, self.initial_proposal_scale),
                jnp.array(False),
            )
        else:
            proposal, is_fitted = (
                self.tuned_proposal[0].given(position, block),
                self.tuned_proposal[1],
            )
        # Each step evaluates the full likelihood, so only a narrow posterior gets `SEARCH_STEPS`.
        is_narrow = search or len(self.observed) > _LONG_ROW_COUNT
        steps = max(size - 4, 1), SEARCH_STEPS if is_narrow else min(size + 2, SEARCH_STEPS)
        part, carried = run_carrying_moves(
            key, add_prior, position[block], carried, proposal, is_fitted, *steps
        )
        return position.at[block].set(part), carried


class SeriesSampler(TunedSampler):
    posterior: eqx.AbstractVar[SeriesPosterior]
    nan_if_invalid: eqx.AbstractVar[Array]

    @property
    @abc.abstractmethod
    def keepable_entries(self) -> Mapping[str, str]:
        """The names that `keep` may hold, each with the entry of the state that it needs."""

    @property
    @abc.abstractmethod
    def always_stored(self) -> tuple[str, ...]: ...

    def get_stored_shapes(self, keep: tuple[str, ...]) -> State:
        check_keep(keep, self.keepable_entries)
        shapes = self.get_state_shapes()
        return {
            n: shapes[n]
            for n in (*self.always_stored, *map(self.keepable_entries.__getitem__, keep))
        }

    @property
    def needs_tuning(self) -> bool:
        return True

    @property
    def initial_proposal_size_and_scale(self) -> tuple[int, Array]:
        return self.posterior.scalars.size, self.posterior.initial_proposal_scale

    def replace_posterior(self, **fields: Any) -> Self:
        posterior = dataclasses.replace(self.posterior, **fields)
        return dataclasses.replace(self, posterior=posterior)

    def with_proposal(self, proposal: Proposal, fitted: Array) -> Self:
        return self.replace_posterior(tuned_proposal=(proposal, fitted))

    def draw_initial_position(self, key: Array) -> Array:
        normals = streams.normal(key, (self.posterior.scalars.size,), self.posterior.dtype)
        return _START_SPREAD * normals + self.nan_if_invalid

    def convert_to_position(self, key: Array, draw: State) -> Array:
        scalars = self.posterior.scalars
        return scalars.convert_from_draw(
            draw, streams.uniform(key, (scalars.size,), self.posterior.dtype)
        )
