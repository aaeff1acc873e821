"""`build_log_density`: a model's posterior for any sampler or optimiser."""

import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm.common.errors import InputError
from jsm.common.jax_config import use_default_semantics
from jsm.engine import arguments
from jsm.engine.kernel import bind_sampler, check_position
from jsm.models.base import Density, Model, State
from jsm.runtime.programs import entry_point, is_inside_trace


class LogDensity(eqx.Module):
    """A posterior over unconstrained real vectors. It is a pytree."""

    density: Density
    model: Model  # with every default prior explicit
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True)  # of a vector's parts
    dtype: Any = eqx.field(static=True)

    @property
    def dimension(self) -> int:
        return sum(math.prod(shape) for _, shape in self.shapes)

    def logdensity_fn(self, position: Array) -> Array:
        """The log posterior density of a position, Jacobians included, up to a constant."""
        return _compute_log_density(self, self._validate(position))

    def constrain_fn(self, position: Array) -> State:
        """The parameters, named like the draws, and any latents that a position holds."""
        return _constrain(self, self._validate(position))

    def unconstrain_fn(self, draw: Mapping[str, Any]) -> Array:
        """The inverse of `constrain_fn`. A value outside its prior's range gives NaN."""
        position = jax.ShapeDtypeStruct((self.dimension,), self.dtype)
        allowed = jax.eval_shape(_constrain, self, position)
        needed = {n: x for n, x in allowed.items() if n not in self.density.optional_names}
        return _unconstrain(self, check_position(draw, allowed, needed, "draw"))

    def draw_initial_position(self, key: Array) -> Array:
        """A random start, dispersed about the best mode that set-up found."""
        arguments.check_key(key)
        return _draw_initial_position(self, key)

    def _validate(self, position: Any) -> Array:
        if isinstance(position, Mapping) or np.shape(position) != (self.dimension,):
            raise InputError(
                f"position must be a vector of length {self.dimension}; unconstrain_fn makes one "
                "from a draw, and jax.vmap maps over several"
            )
        return jnp.asarray(position, self.dtype)


@use_default_semantics()
def build_log_density(model: Model, data: Any, *, dtype: Any = None) -> LogDensity:
    """The posterior with the rows' latents integrated out. Arguments are as in `sample`."""
    model, data = arguments.prepare_inputs(model, data, dtype)
    if type(model).build_density is Model.build_density:
        raise InputError("a sweep of your own states no log density; use jsm.build_gibbs_kernel")
    on_host = not is_inside_trace((model, data))
    sampler = bind_sampler(model.disable_adjustment(), data, "conditional", on_host)
    density = sampler.model.build_density(sampler, data)
    entries = jax.eval_shape(type(density).draw_initial_entries, density, jax.random.key(0))
    shapes = tuple((name, x.shape) for name, x in entries.items())
    return LogDensity(density, sampler.model, shapes, arguments.resolve_dtype(data, dtype))


def _unflatten(target: LogDensity, position: Array) -> State:
    parts = jnp.split(position, np.cumsum([math.prod(shape) for _, shape in target.shapes])[:-1])
    return {n: x.reshape(shape) for (n, shape), x in zip(target.shapes, parts, strict=True)}


def _flatten(target: LogDensity, entries: State) -> Array:
    return jnp.concatenate([entries[name].ravel() for name, _ in target.shapes], dtype=target.dtype)


@entry_point()
def _compute_log_density(target: LogDensity, position: Array) -> Array:
    return target.density.compute_log_density(_unflatten(target, position))


@entry_point()
def _constrain(target: LogDensity, position: Array) -> State:
    return target.density.constrain(_unflatten(target, position))


@entry_point()
def _unconstrain(target: LogDensity, draw: State) -> Array:
    return _flatten(target, target.density.unconstrain(draw))


@entry_point()
def _draw_initial_position(target: LogDensity, key: Array) -> Array:
    return _flatten(target, target.density.draw_initial_entries(key))
