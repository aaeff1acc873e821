"""The distribution of a response, from which results predict, simulate and cross-validate."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm.common.arrays import cast_floats
from jsm.common.errors import InputError
from jsm.common.jax_config import use_host_config
from jsm.data.dataset import Data
from jsm.priors.draws import PriorDraws
from jsm.runtime.programs import entry_point

QUADRATURE_COST = 64

State = dict[str, Array]


class ResponseDistribution(eqx.Module):
    """A method that takes a draw is in JAX, and for that one draw."""

    def compute_linear_predictor(self, draw: State, data: Data) -> Array:
        """offset + intercept + X beta, for each row and for any classes."""
        level = draw.get("intercept", 0.0)
        eta = (
            data.X @ draw["beta"] if "beta" in draw else jnp.zeros((len(data.y), *jnp.shape(level)))
        )
        return eta + level + (0 if data.offset is None else data.offset)

    def compute_expectation(self, draw: State, data: Data) -> Array:
        """Each row's mean response, or its probability of each class."""
        raise _make_unknown_likelihood_error()

    def log_likelihood(self, draw: State, data: Data) -> Array:
        """Of each row given the others, with its latent scale integrated out."""
        raise _make_unknown_likelihood_error()

    def compute_outlier_weights(self, draw: State, data: Data) -> Array | None:
        """Each row's expected precision; None if the model has no latent scales."""
        return None

    def compute_row_weights(self, draws: dict[str, np.ndarray], data: Any) -> np.ndarray | None:
        """The mean of `compute_outlier_weights` over draws. NaN for a row that does not count."""
        if not isinstance(data, Data):
            return None
        with use_host_config():
            weights = _average_weights(self, cast_floats(draws, float, np), data := data.cast())
        return None if weights is None else np.where(data.uncensored, weights, np.nan)

    def replicate(self, key: Array, draw: State, data: Data) -> Array:
        """A simulated response."""
        raise _make_unknown_likelihood_error()

    def draw_priors(self, source: PriorDraws, data: Data) -> dict[str, np.ndarray]:
        """Parameters from priors that are all explicit."""
        raise _make_unknown_likelihood_error()

    def generate(self, key: Array, draw: State, data: Data) -> State:
        """The response "y" given those parameters, and any paths on the way to it."""
        return {"y": self.replicate(key, draw, data)}

    def has_likelihood(self, data: Any) -> bool:
        """Whether the methods above are known."""
        return True

    def mark_counted_rows(self, data: Data) -> np.ndarray:
        """Which rows have a likelihood."""
        return data.observed

    @property
    def has_independent_rows(self) -> bool:
        """Whether the methods above can be given a few rows at a time."""
        return True

    def estimate_row_cost(self, data: Data) -> int:
        """About how many numbers they hold for each row."""
        return 1


@entry_point()
def _average_weights(model: ResponseDistribution, draws: State, data: Data) -> Array | None:
    weights = jax.lax.map(lambda draw: model.compute_outlier_weights(draw, data), draws)
    return None if weights is None else weights.mean(axis=0)


def _make_unknown_likelihood_error() -> InputError:
    return InputError("a sweep of your own does not state its likelihood; use its draws")
