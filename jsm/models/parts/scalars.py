"""A model's scalar parameters, in unconstrained coordinates.

A position has one coordinate for each parameter that has a prior. An optional transform maps it to
the priors' own real coordinates, which the priors map to values.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Protocol

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jsm.distributions.base import ScalarPrior, get_draw_name
from jsm.models.response import State
from jsm_kernels import Proposal, update_block

_ALL = slice(None)


class Transform(Protocol):
    def to_real(self, position: Array, block: "ScalarBlock") -> tuple[State, Any]:
        """The priors' real coordinates by name, and the log Jacobian up to a constant."""

    def from_real(self, real: State, block: "ScalarBlock") -> Array:
        """The inverse of `to_real`."""


class ScalarBlock(eqx.Module):
    """In a draw, `sigma2` is reported as its root `sigma`, and `name[k]` as part of a vector."""

    names: tuple[str, ...] = eqx.field(static=True)  # of the free parameters, in order
    free_priors: tuple[ScalarPrior, ...]  # a dict would lose its order as a pytree
    fixed: dict[str, Any]
    transform: Transform | None

    @classmethod
    def build(
        cls, parameters: Mapping[str, Any], transform: Transform | None = None
    ) -> "ScalarBlock":
        """Each of `parameters` is a prior, or a number that fixes it."""
        free = {name: x for name, x in parameters.items() if isinstance(x, ScalarPrior)}
        fixed = {name: x for name, x in parameters.items() if name not in free}
        return cls(tuple(free), tuple(free.values()), fixed, transform)

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def priors(self) -> dict[str, ScalarPrior]:
        return dict(zip(self.names, self.free_priors, strict=True))

    def find_slice(self, names: Collection[str]) -> slice:
        """The coordinates of the free parameters among `names`, which must be adjacent."""
        indices = [i for i, name in enumerate(self.names) if name in names]
        return slice(indices[0], indices[-1] + 1) if indices else slice(0, 0)

    def split_position(self, position: Array) -> State:
        return {name: position[i] for i, name in enumerate(self.names)}

    def join_position(self, coordinates: State) -> Array:
        return jnp.array([coordinates[name] for name in self.names])

    def _to_real(self, position: Array) -> tuple[State, Any]:
        if self.transform is None:
            return self.split_position(position), 0
        return self.transform.to_real(position, self)

    def convert_to_values(self, real: State) -> State:
        return self.fixed | {name: self.priors[name].from_real(x) for name, x in real.items()}

    def convert_to_real(self, values: Mapping[str, Any], uniforms: Array) -> State:
        """`uniforms`, one for each free parameter, choose a point in a discrete prior's cell."""
        return {
            name: prior.draw_coordinate(values[name], uniforms[i])
            for i, (name, prior) in enumerate(self.priors.items())
            if name in values
        }

    def constrain(self, position: Array) -> State:
        """The value of every parameter, free or fixed."""
        return self.convert_to_values(self._to_real(position)[0])

    def unconstrain(self, values: Mapping[str, Any], uniforms: Array, **given: Array) -> Array:
        """The inverse of `constrain`. Parameters that are `given` are in real coordinates.

        A value on a prior's bound maps to an infinite coordinate, where every proposal is rejected.
        It becomes NaN, so that the chain is reported as failed.
        """
        real = self.convert_to_real(values, uniforms) | given
        position = (
            self.transform.from_real(real, self) if self.transform else self.join_position(real)
        )
        return jnp.where(jnp.isfinite(position), position, jnp.nan).astype(uniforms.dtype)

    def compute_log_prior(self, position: Array, block: slice = _ALL) -> Any:
        """Of a position, up to terms that do not depend on its coordinates in `block`."""
        real, log_jacobian = self._to_real(position)
        terms = (self.priors[name].real_log_density(real[name]) for name in self.names[block])
        return sum(terms) + log_jacobian

    def convert_to_draw(self, position: Array) -> State:
        values, groups = self.constrain(position), self._group_by_draw_name()
        draw = {}
        for draw_name, names in groups.items():
            value = jnp.stack([values[n] for n in names]) if "[" in names[0] else values[names[0]]
            draw[draw_name] = jnp.sqrt(value) if _is_square(names[0]) else value
        return draw

    def convert_from_draw(self, draw: State, uniforms: Array) -> Array:
        values = {}
        for draw_name, names in self._group_by_draw_name().items():
            for name, x in zip(names, jnp.atleast_1d(draw[draw_name]), strict=True):
                values[name] = jnp.where(x > 0, x * x, jnp.nan) if _is_square(name) else x
        return self.unconstrain(values, uniforms)

    def _group_by_draw_name(self) -> dict[str, list[str]]:
        draw_names = [get_draw_name(name.partition("[")[0]) for name in self.names]
        pairs = list(zip(self.names, draw_names, strict=True))
        return {key: [name for name, own in pairs if own == key] for key in draw_names}

    def update(
        self,
        key: Array,
        position: Array,
        log_likelihood_fn: Callable[[Array], Array],
        proposal: Proposal,
        is_fitted: Any = False,
        block: slice = _ALL,
    ) -> Array:
        """Metropolis steps on the coordinates in `block`, as in `update_block`."""

        def compute_log_density(part: Array) -> Array:
            whole = part if block == _ALL else position.at[block].set(part)
            return log_likelihood_fn(whole) + self.compute_log_prior(whole, block)

        part = update_block(key, compute_log_density, position[block], proposal, is_fitted)
        return position.at[block].set(part)


def _is_square(name: str) -> bool:
    return get_draw_name(stem := name.partition("[")[0]) != stem
