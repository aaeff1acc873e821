"""Errors that are sigma times draws from a family: their parameters, and their precisions."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jsm.families import Family
from jsm.families.stable import LatentFamily
from jsm.models.parts.scalars import ScalarBlock
from jsm.models.response import State
from jsm.priors import Prior

_BOUND_MARGIN = 0.01  # of the distance from a prior's bound to its typical value


def compute_collapsed_log_density(
    family: Family, x: Array, observed: Array | None, latents: Array | None
) -> Array:
    """Of standardised errors x, with the precisions integrated out unless `latents` fix them."""
    if latents is None:
        return family.total_log_density(x, observed)
    assert isinstance(family, LatentFamily)
    return family.total_log_density_given(latents, x, observed)


def update_precisions(key: Array, family: Family, x: Array, latents: Array | None) -> State:
    """An exact draw given the standardised errors x, or else a Metropolis step on `latents`."""
    if not isinstance(family, LatentFamily):
        return {"precisions": family.draw_precisions(key, x)}
    assert latents is not None
    latents = family.update_latents(key, latents, x)
    return {"latents": latents, "precisions": jnp.exp(-family.compute_log_variances(latents))}


class ErrorScale(NamedTuple):
    """The `Transform` that makes sigma and then a family's parameters nearly independent.

    The first coordinate is log(sigma / unit) plus the family's log width. sigma stays a logarithm,
    because its square can overflow float32.
    """

    errors: Family
    sigma2: Any
    unit: Array

    @property
    def scalars(self) -> ScalarBlock:
        return ScalarBlock.build({"sigma2": self.sigma2} | self.errors.priors, self)

    @property
    def free_sigma(self) -> bool:
        return isinstance(self.sigma2, Prior)

    @property
    def size(self) -> int:
        return self.free_sigma + len(self.errors.priors)

    @property
    def typical_values(self) -> State:
        return {name: prior.typical for name, prior in self.errors.priors.items()}

    @property
    def has_drift(self) -> bool:
        return self.errors.with_values(self.typical_values).drift is not None

    def restore_shapes(self, position: Array) -> tuple[State, Any]:
        """The family's parameters in their priors' real coordinates, and the log Jacobian."""
        names = enumerate(self.errors.priors, start=self.free_sigma)
        return self.errors.restore_shape({name: position[i] for i, name in names})

    def _build_family(self, real: State) -> Any:
        priors = self.errors.priors.items()
        return self.errors.with_values({name: p.from_real(real[name]) for name, p in priors})

    def constrain(self, position: Array) -> tuple[Array, Any]:
        """log(sigma / unit), and the family with values for its parameters."""
        errors = self._build_family(self.restore_shapes(position)[0])
        if self.free_sigma:
            return position[0] - errors.log_width(), errors
        return jnp.log(jnp.sqrt(self.sigma2) / self.unit), errors

    def to_real(self, position: Array, block: ScalarBlock) -> tuple[State, Any]:
        real, log_jacobian = self.restore_shapes(position)
        if self.free_sigma:
            real = {"sigma2": 2 * (self.constrain(position)[0] + jnp.log(self.unit))} | real
        return real, log_jacobian

    def from_real(self, real: State, block: ScalarBlock) -> Array:
        shapes = self.errors.reparameterize_shape({n: real[n] for n in self.errors.priors})
        width = self._build_family(real).log_width() - jnp.log(self.unit)
        return block.join_position(shapes | {"sigma2": real["sigma2"] / 2 + width})

    def unconstrain(self, log_sigma: Array, values: State, uniforms: Array | None = None) -> Array:
        """The inverse of `constrain`. By default a discrete parameter is at its cell's middle."""
        uniforms = jnp.full(self.size, 0.5, self.unit.dtype) if uniforms is None else uniforms
        sigma2 = 2 * (log_sigma + jnp.log(self.unit))
        return self.scalars.unconstrain(values, uniforms, sigma2=sigma2)

    def unconstrain_with_tail_index(self, log_sigma: Array, tail_index: Array) -> Array:
        """With typical parameters, except for tails as near to `tail_index` as the prior allows."""
        values, name = self.typical_values, self.errors.tail_parameter
        if name in values:
            (lower, upper), typical = self.errors.priors[name].support, values[name]
            value = typical * tail_index / self.errors.with_values(values).tail_index()
            bounds = (x + _BOUND_MARGIN * (typical - x) for x in (lower, jnp.minimum(upper, 1e6)))
            values[name] = jnp.clip(value, *bounds).astype(log_sigma.dtype)
        return self.unconstrain(log_sigma, values)

    def convert_to_draw(self, position: Array) -> State:
        log_sigma, errors = self.constrain(position)
        draw = {"sigma": self.unit * jnp.exp(log_sigma)} if self.free_sigma else {}
        return draw | {name: getattr(errors, name) for name in self.errors.priors}

    def convert_from_draw(self, draw: State, uniforms: Array) -> Array:
        return self.unconstrain(jnp.log(draw.get("sigma", 1.0) / self.unit), draw, uniforms)
