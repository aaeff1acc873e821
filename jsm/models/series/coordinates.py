"""The coordinates of a series model's scalar parameters, which are zero at their starts."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, nn

from jsm.common.arrays import AnyArray
from jsm.distributions.base import ScalarPrior
from jsm.families import Family
from jsm.models.parts.scalars import ScalarBlock
from jsm.models.response import State

_START, _RATE, _SHARPNESS = 0.3, 0.2, 40.0  # of `_transform_to_log_variance`


class Scalar(NamedTuple):
    prior: Any  # or a number that fixes it
    start: Any = None  # used where the prior allows it
    unit: Any = 1.0  # of the coordinate, in the prior's own
    uses_softplus_transform: bool = False  # for a variance: see `_transform_to_log_variance`


def list_family_scalars(
    family: Family, prefix: str = "", starts: Mapping[str, float] = {}
) -> dict[str, Scalar]:
    return {prefix + name: Scalar(prior, starts.get(name)) for name, prior in family.priors.items()}


def build_scalar_block(scalars: Mapping[str, Scalar], xp: Any, dtype: Any) -> ScalarBlock:
    free = [each for each in scalars.values() if isinstance(each.prior, ScalarPrior)]
    transform = SeriesTransform(
        xp.asarray([_compute_origin(each, xp) for each in free], dtype),
        xp.asarray([each.unit for each in free], dtype),
        tuple(each.uses_softplus_transform and each.prior.smooth for each in free),
    )
    return ScalarBlock.build({name: each.prior for name, each in scalars.items()}, transform)


class SeriesTransform(eqx.Module):
    origins: AnyArray
    units: AnyArray
    uses_softplus_transform: tuple[bool, ...] = eqx.field(static=True)

    def to_real(self, position: Array, block: ScalarBlock) -> tuple[State, Any]:
        log_jacobian: Any = 0
        if (flags := np.array(self.uses_softplus_transform, bool)).any():
            log_variances, log_slopes = _transform_to_log_variance(position)
            position = jnp.where(flags, log_variances, position)
            log_jacobian = jnp.sum(jnp.where(flags, log_slopes, 0))
        return block.split_position(self.origins + self.units * position), log_jacobian

    def from_real(self, real: State, block: ScalarBlock) -> Array:
        position = (block.join_position(real) - self.origins) / self.units
        if (flags := np.array(self.uses_softplus_transform, bool)).any():
            position = jnp.where(flags, _transform_from_log_variance(position), position)
        return position


def _transform_to_log_variance(position: Array) -> tuple[Array, Array]:
    """A log variance, less its start, and the log of its slope.

    Sigmas that share the series' changes trade off along a ridge that runs to zero, which on the
    log scale is too long and curved for a proposal. So near its start a sigma is linear in its
    coordinate, and only far above or below is it exponential.
    """
    x = _SHARPNESS * (_START + _RATE * position)
    linear = nn.softplus(x) / _SHARPNESS
    log_variance = 2 * jnp.log(jnp.sinh(linear) / math.sinh(_START))
    return log_variance, nn.log_sigmoid(x) - jnp.log(jnp.tanh(linear))


def _transform_from_log_variance(log_variance: Array) -> Array:
    x = _SHARPNESS * jnp.arcsinh(jnp.exp(log_variance / 2) * math.sinh(_START))
    return ((x + jnp.log(-jnp.expm1(-x))) / _SHARPNESS - _START) / _RATE


def _compute_origin(scalar: Scalar, xp: Any) -> AnyArray:
    prior, start = scalar.prior, scalar.start
    if not prior.smooth:
        return 0.0
    if start is None:
        return prior.to_real(prior.typical)
    with np.errstate(invalid="ignore", divide="ignore"):
        origin = prior.to_real(xp.asarray(start))
    return xp.where(xp.isfinite(origin), origin, prior.to_real(prior.typical))
