"""A volatility model's log density, over its parameters and the innovations of its path."""

import copy
from typing import final

import jax
import jax.numpy as jnp
from jax import Array

from jsm.common.errors import InputError
from jsm.data.dataset import Data
from jsm.models.base import Density, State
from jsm.models.volatility.sampler import VolatilitySampler
from jsm_kernels import streams
from jsm_kernels.series.recurrence import earlier, solve_affine_recurrence


@final
class VolatilityDensity(Density):
    """The precisions, jumps and roundings are integrated out."""

    sampler: VolatilitySampler
    data: Data

    def __check_init__(self) -> None:
        if self.sampler.model.jumps and self.sampler.posterior.has_precisions:
            raise InputError(
                "jumps have no closed-form density unless the errors are Normal, so the model has "
                "no log density to build; use jsm.build_gibbs_kernel"
            )

    def _get_dynamics(self, position: Array) -> tuple[Array, Array, Array]:
        """phi, and each time's drift and innovation deviation."""
        phi, sigma, drifts, _ = self.sampler.posterior.build_parameters(position).dynamics
        return phi, drifts, jnp.full_like(drifts, sigma).at[0].divide(jnp.sqrt(1 - phi**2))

    def constrain(self, entries: State) -> State:
        phi, drifts, deviations = self._get_dynamics(entries["parameters"])
        changes = drifts + deviations * entries["innovations"]
        path = solve_affine_recurrence(jnp.full_like(changes, phi), changes)
        state = entries | self.sampler.posterior.with_path(path)
        return self.sampler.convert_state_to_draw(jax.random.key(0), state, ("log_variance",))

    def _select_parameters(self, state: State) -> State:
        return {name: state[name] for name in ("parameters", "coefficients") if name in state}

    def unconstrain(self, draw: State) -> State:
        state = self.sampler.convert_draw_to_state(jax.random.key(0), draw)
        (phi, drifts, deviations), path = self._get_dynamics(state["parameters"]), state["path"]
        innovations = (path - phi * earlier(path) - drifts) / deviations
        return self._select_parameters(state) | {"innovations": innovations}

    def draw_initial_entries(self, key: Array) -> State:
        keys = streams.split(key, 2)
        state = self.sampler.init(keys[0], jnp.int32(0))
        innovations = streams.normal(keys[1], state["path"].shape, state["path"].dtype)
        return self._select_parameters(state) | {"innovations": innovations}

    def compute_log_density(self, entries: State) -> Array:
        posterior, data = self.sampler.posterior, copy.copy(self.data)
        observed = posterior.observed[:-1]
        # A missing value would make the gradient NaN, even where its term is not selected.
        data.y, data.X = jnp.where(observed, data.y, 1), jnp.where(observed[:, None], data.X, 0)
        data.offset = None if data.offset is None else jnp.where(observed, data.offset, 0)
        terms = self.sampler.model.log_likelihood(self.constrain(entries), data)
        density = jnp.sum(jnp.where(observed, terms, 0)) - jnp.sum(entries["innovations"] ** 2) / 2
        if posterior.mean is not None:
            density += posterior.mean.regression.log_prior(entries["coefficients"])
        return density + posterior.scalars.compute_log_prior(entries["parameters"])
