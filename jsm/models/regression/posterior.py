"""A regression's posterior: a continuous likelihood of a linear predictor."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm.families import Family
from jsm.models.parts.errors import ErrorScale
from jsm.models.posterior import MarginalPosterior
from jsm.models.predictor import LinearPredictor
from jsm.models.regression.likelihood import ContinuousLikelihood
from jsm.models.response import State
from jsm_kernels import streams
from jsm_kernels.rows import compute_block_length


class RegressionPosterior(MarginalPosterior):
    predictor: LinearPredictor
    likelihood: ContinuousLikelihood
    # The coefficients that best fit a constant, if the errors' skew moves their centre.
    intercept_direction: Array | None = None

    @property
    def scales(self) -> ErrorScale:
        return self.likelihood.scales

    def compute_skew_offset(self, scale: Array) -> Any:
        """By how much the state's coefficients exceed the true ones.

        Skew moves the bulk of the errors. With this offset it leaves the bulk's fit unchanged.
        """
        if self.intercept_direction is None:
            return 0
        log_sigma, errors = self.scales.constrain(scale)
        return self.intercept_direction * (jnp.exp(log_sigma) * errors.centre())

    def get_predictor_state(self, state: State) -> State:
        return self.predictor.select_entries(state) | {
            "coefficients": state["coefficients"] - self.compute_skew_offset(state["scale"]),
            "log_sigma": self.scales.constrain(state["scale"])[0],
        }

    def convert_predictor_changes(self, changes: State, state: State) -> State:
        """The inverse of `get_predictor_state`, for the entries that an update changed."""
        entries, scale = self.predictor.select_entries(changes), state["scale"]
        if "coefficients" in entries:
            entries["coefficients"] += self.compute_skew_offset(scale)
        if "log_sigma" in changes and self.scales.free_sigma:
            log_width = self.scales.constrain(scale)[1].log_width()
            entries["scale"] = scale.at[0].set(changes["log_sigma"] + log_width)
        return entries

    def compute_residuals(self, state: State) -> Array:
        """Of the recorded responses."""
        fitted = self.predictor.compute_fitted(self.get_predictor_state(state))
        return self.predictor.dense.regression.response - fitted

    def standardise(self, state: State) -> tuple[Family, Array]:
        return self.likelihood.standardise(state, self.compute_residuals(state))

    def compute_log_prior(self, state: State) -> Array:
        density = self.predictor.compute_log_prior(self.get_predictor_state(state))
        return density + self.scales.scalars.compute_log_prior(state["scale"])

    def compute_log_density(self, state: State) -> Array:
        def compute_sum(block: Self, state: State) -> Array:
            return block.likelihood.compute_error_density(state, block.compute_residuals(state))

        density = self.compute_log_prior(state) + self.likelihood.compute_log_jacobian(state)
        return density + self.sum_over_rows(compute_sum, state, ("excess",))

    def compute_marginal_density(self, position: Array, given: State | None = None) -> Array:
        state = self.unflatten_position(position) | (given or {})
        if not self.likelihood.is_censored:
            return self.compute_log_density(state)

        def compute_sum(block: Self, state: State) -> Array:
            residuals = block.compute_residuals(state)
            return block.likelihood.compute_censored_log_likelihood(state, residuals)

        return self.compute_log_prior(state) + self.sum_over_rows(compute_sum, state, ())

    def compute_shrunk_log_unit(self, state: State) -> Array:
        return self.scales.constrain(state["scale"])[0]

    def convert_to_draw(self, state: State) -> State:
        scale_draw = self.scales.convert_to_draw(state["scale"])
        return self.predictor.convert_to_draw(self.get_predictor_state(state), scale_draw)

    def convert_from_draw(self, key: Array, draw: State) -> State:
        own_key = key if self.predictor.shrunk is None else streams.split(key, 1)[0]
        uniforms = streams.uniform(own_key, (self.scales.size,), self.scales.unit.dtype)
        state = {"scale": self.scales.convert_from_draw(draw, uniforms)}
        log_sigma = self.scales.constrain(state["scale"])[0]
        entries = self.predictor.convert_from_draw(key, draw, log_sigma)
        return state | self.convert_predictor_changes(entries, state)

    @property
    def sizes(self) -> dict[str, int]:
        return {"scale": self.scales.size, "coefficients": self.predictor.dense.size}

    @property
    def is_smooth(self) -> np.ndarray:
        flags = [prior.smooth for prior in self.scales.scalars.free_priors]
        return np.array(flags + [True] * self.predictor.dense.size, bool)

    def get_row_arrays(self) -> list[Any]:
        likelihood = self.likelihood
        if likelihood.is_conjugate or likelihood.has_shared_scale or self.predictor.shrunk:
            return []
        own = jax.tree.leaves((likelihood.observed, likelihood.excess_bounds))
        return self.predictor.dense.regression.get_row_arrays() + own

    @property
    def workspace_size(self) -> int:
        row_count = self.predictor.row_count
        return compute_block_length(row_count) if self.get_row_arrays() else row_count
