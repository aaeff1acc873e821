"""A dynamic model's log density, over its parameters, its first state and its innovations."""

from typing import final

import jax
import jax.numpy as jnp
from jax import Array

from jsm.models.base import Density, State
from jsm.models.density import check_closed_density
from jsm.models.dynamic.posterior import ERRORS, INNOVATIONS
from jsm.models.dynamic.sampler import DynamicSampler
from jsm_kernels import streams
from jsm_kernels.linalg import dot


@final
class DynamicDensity(Density):
    """The precisions are integrated out, and the innovations are over their sigmas."""

    sampler: DynamicSampler

    def __check_init__(self) -> None:
        check_closed_density(self.sampler.posterior.errors, self.sampler.posterior.innovations)

    @property
    def _unit(self) -> Array:
        """Of the first state: the errors' sigma at the start."""
        posterior = self.sampler.posterior
        start = jnp.zeros(posterior.scalars.size, posterior.dtype)
        return posterior.build_distribution(ERRORS, start).sigmas

    def _convert_to_state(self, entries: State) -> State:
        posterior = self.sampler.posterior
        _, sigmas, mask = posterior.build_distribution(INNOVATIONS, entries["parameters"])
        steps = jnp.where(mask[1:], sigmas * entries["innovations"], 0)
        system = posterior.components.system(posterior.dtype)
        return entries | posterior.with_states(
            system.evolve(self._unit * entries["initial"], steps)
        )

    def constrain(self, entries: State) -> State:
        sampler, state = self.sampler, self._convert_to_state(entries)
        draw = sampler.convert_state_to_draw(jax.random.key(0), state, sampler.path_variable_names)
        initial = sampler.posterior.origin.convert_to_external(state["states"][0])
        return draw | {"initial": initial, "standardized_innovations": entries["innovations"]}

    @property
    def optional_names(self) -> tuple[str, ...]:
        return (*self.sampler.path_variable_names, "last_state", "intercept", "beta")

    def unconstrain(self, draw: State) -> State:
        return {
            "parameters": self.sampler.convert_to_position(jax.random.key(0), draw),
            "initial": self.sampler.posterior.origin.convert_to_internal(draw["initial"])
            / self._unit,
            "innovations": draw["standardized_innovations"],
        }

    def draw_initial_entries(self, key: Array) -> State:
        keys, posterior = streams.split(key, 3), self.sampler.posterior
        shape = len(posterior.y) - 1, len(posterior.components.moving)
        return {
            "parameters": self.sampler.draw_initial_position(keys[0]),
            "initial": streams.normal(keys[1], posterior.first_mean.shape, posterior.dtype),
            "innovations": streams.normal(keys[2], shape, posterior.dtype),
        }

    def compute_log_density(self, entries: State) -> Array:
        posterior, position = self.sampler.posterior, entries["parameters"]
        state, errors = (
            self._convert_to_state(entries),
            posterior.build_distribution(ERRORS, position),
        )
        x = errors.standardise(posterior.compute_disturbances(ERRORS, state), 0)
        density = errors.family.total_log_density(x, errors.mask)
        density -= jnp.sum(errors.mask, dtype=x.dtype) * jnp.log(errors.sigmas)
        family = posterior.build_distribution(INNOVATIONS, position).family
        density += family.total_log_density(entries["innovations"].ravel(), None)
        density -= (
            jnp.sum(dot(posterior.first_root, state["states"][0] - posterior.first_mean) ** 2) / 2
        )
        return density + posterior.scalars.compute_log_prior(position) + self.sampler.nan_if_invalid
