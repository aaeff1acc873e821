"""A posterior whose density is known with every latent variable integrated out."""

import abc
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm.models.response import State
from jsm_kernels import rows


class MarginalPosterior(eqx.Module):
    """A position joins the entries in `sizes`, which are real vectors, in order."""

    @property
    @abc.abstractmethod
    def sizes(self) -> dict[str, int]:
        """The coefficients come last."""

    @property
    @abc.abstractmethod
    def is_smooth(self) -> np.ndarray:
        """For each coordinate of a position, whether the density has a useful gradient in it."""

    @property
    @abc.abstractmethod
    def workspace_size(self) -> int:
        """About how many numbers one evaluation of the density holds at once."""

    @abc.abstractmethod
    def get_row_arrays(self) -> list[Any]:
        """The leaves whose last axis is the rows, if the likelihood is a plain sum over them."""

    @abc.abstractmethod
    def compute_log_density(self, state: State) -> Array:
        """Up to a constant, and given any latents in `state` that are costly to integrate out."""

    def compute_marginal_density(self, position: Array, given: State | None = None) -> Array:
        """The log density with no row's latent variable given. `given` holds any shrunk block."""
        return self.compute_log_density(self.unflatten_position(position) | (given or {}))

    @abc.abstractmethod
    def compute_shrunk_log_unit(self, state: State) -> Array:
        """The log of the state's shrunk coefficients over those that their prior is stated for."""

    @property
    def dimension(self) -> int:
        return sum(self.sizes.values())

    def flatten_state(self, state: State) -> Array:
        return jnp.concatenate([state[name] for name in self.sizes], axis=-1)

    def unflatten_position(self, position: Array) -> State:
        ends = np.cumsum(list(self.sizes.values()))
        return dict(zip(self.sizes, jnp.split(position, ends[:-1], axis=-1), strict=True))

    def sum_over_rows(
        self, compute_sum: Callable[[Self, State], Array], state: State, latents: tuple[str, ...]
    ) -> Array:
        """`compute_sum(self, state)`, which is a sum over rows, taken in blocks and over shards.

        Of the state it may read the entries of a position, and these per-row `latents`.
        """
        if not (arrays := self.get_row_arrays()):
            return compute_sum(self, state)

        def sum_block(parameters: State, data: tuple[Self, State], take: rows.Take) -> Array:
            block = eqx.tree_at(type(self).get_row_arrays, data[0], replace_fn=take)
            return compute_sum(block, parameters | jax.tree.map(take, data[1]))

        own, per_row = ({n: state[n] for n in ns if n in state} for ns in (self.sizes, latents))
        return rows.sum_row_terms(sum_block, own, (self, per_row), arrays[0].shape[-1])
