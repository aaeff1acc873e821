"""What a categorical sampler needs of a likelihood."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jsm.models.categorical.coordinates import Parameters
from jsm.models.categorical.predictor import ClassPredictors
from jsm.models.response import State

LikelihoodUpdate = Callable[[Array, State, ClassPredictors], State]


class Likelihood(eqx.Module):
    """A response that, given latent variables, is normal in the linear predictors.

    Every array field has one value for each row. The state holds the rows' `precisions` and
    `utilities`, which like `eta` are shaped (class, row).
    """

    observed: Array | None  # None if every row is
    is_always_augmented: ClassVar[bool] = True  # if not, HMC must move the slopes too

    @abc.abstractmethod
    def compute_log_likelihood(self, parameters: Parameters, eta: Array, state: State) -> Array:
        """Summed over the observed rows, with the latents integrated out.

        Unless the model `collapses`, it may be given latents that `state` holds.
        """

    @abc.abstractmethod
    def list_updates(self, predictors: ClassPredictors) -> dict[str, LikelihoodUpdate]:
        """The latents, and then the coefficients given them."""

    def draw_coefficients(self, key: Array, state: State, predictors: ClassPredictors) -> State:
        """The coefficients and their prior's scales, as in a regression of the utilities."""
        return predictors.draw_coefficients(key, state, self.where_observed(state["utilities"], 0))

    def initialize_latents(self, predictors: ClassPredictors) -> State:
        ones = jnp.ones(predictors.row_shape, predictors.observed_count.dtype)
        return {"precisions": ones, "utilities": 0 * ones}

    def redraw_latents(self, key: Array, state: State, predictors: ClassPredictors) -> State:
        """See `Sampler.redraw_latents`."""
        return {}

    def check_new_data(self) -> None:
        """Raise if the sweep reads latents that `redraw_latents` cannot replace."""

    @property
    def latent_names(self) -> tuple[str, ...]:
        """The entries that `keep` may name. If the model collapses, the first update draws them."""
        return ()

    def compute_weights(self, parameters: Parameters, eta: Array) -> Array | None:
        """Each row's expected precision, if the link has outliers."""
        return None

    def where_observed(self, values: Array, otherwise: Any) -> Array:
        return values if self.observed is None else jnp.where(self.observed, values, otherwise)
