"""A categorical model's posterior: a likelihood of the classes' linear predictors."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm.models.categorical.likelihood import Likelihood
from jsm.models.categorical.predictor import ClassPredictors
from jsm.models.posterior import MarginalPosterior
from jsm.models.response import State
from jsm_kernels.rows import compute_block_length


class CategoricalPosterior(MarginalPosterior):
    predictors: ClassPredictors
    likelihood: Likelihood

    @property
    def sizes(self) -> dict[str, int]:
        return self.predictors.coordinates.sizes

    def compute_log_likelihood(self: Self, state: State) -> Array:
        """Of this shard's rows."""
        return self.likelihood.compute_log_likelihood(*self.predictors.evaluate(state), state)

    def compute_log_density(self, state: State) -> Array:
        predictors, coordinates = self.predictors, self.predictors.coordinates
        by_class = coordinates.constrain(state).by_class
        density = jnp.sum(predictors.map_classes(predictors.linear.compute_log_prior, by_class))
        density += coordinates.compute_log_prior(state)
        latents = "precisions", "winners"
        return density + self.sum_over_rows(type(self).compute_log_likelihood, state, latents)

    def compute_shrunk_log_unit(self, state: State) -> Array:
        return -self.predictors.coordinates.compute_log_width(state["shape"])

    @property
    def is_smooth(self) -> np.ndarray:
        coordinates = self.predictors.coordinates
        flags = [
            prior.smooth and coordinates.collapses for prior in coordinates.link.priors.values()
        ]
        return np.array(flags + [True] * (self.dimension - len(flags)), bool)

    def get_row_arrays(self) -> list[Any]:
        if self.predictors.linear.shrunk:
            return []
        others = jax.tree.leaves((self.likelihood, self.predictors.offset))
        return self.predictors.linear.dense.regression.get_row_arrays() + others

    @property
    def workspace_size(self) -> int:
        class_count, row_count = self.predictors.row_shape
        return class_count * (
            compute_block_length(row_count) if self.get_row_arrays() else row_count
        )
