"""A dynamic model bound to data, as its updates see it.

The state holds `parameters`, the `states` (time, state), their row at the end of the data, `last`,
and the `innovations` (time, innovation), which differences of the states would round. A family
that is not normal adds its role's `precisions`, and any `latents`.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm.common.arrays import AnyArray, get_namespace
from jsm.data.dataset import Data
from jsm.families import Family, Normal
from jsm.models.dynamic.components import Components
from jsm.models.response import State
from jsm.models.series.base import count_unpadded_rows
from jsm.models.series.sampler import SeriesPosterior

ERRORS, INNOVATIONS = "", "innovation_"  # the families' roles, as the prefixes of their names


class Origin(NamedTuple):
    """The sampler's level is the data's, at the constant predictors' means, less `centre`."""

    centre: AnyArray
    column_centres: AnyArray

    def _compute_shift(self, states: AnyArray) -> AnyArray:
        shift = (states * self.column_centres).sum(axis=-1, keepdims=True) - self.centre
        return shift * (np.arange(len(self.column_centres)) == 0)

    def convert_to_internal(self, states: AnyArray) -> AnyArray:
        return states + self._compute_shift(states)

    def convert_to_external(self, states: AnyArray) -> AnyArray:
        return states - self._compute_shift(states)


class DisturbanceDistribution(NamedTuple):
    """The errors or the innovations: sigmas times draws of a family, where `mask` holds."""

    family: Any
    sigmas: Array
    mask: Array

    def standardise(self, values: Array, otherwise: float = 1) -> Array:
        return jnp.where(self.mask, values / jnp.where(self.sigmas > 0, self.sigmas, 1), otherwise)


class DynamicPosterior(SeriesPosterior):
    errors: Family
    innovations: Family
    y: Array
    loadings: Array
    signal_offsets: Array  # NaN where a predictor is missing
    origin: Origin
    first_mean: Array
    first_root: Array
    components: Components = eqx.field(static=True)

    @property
    def dtype(self) -> Any:
        return self.y.dtype

    def get_family(self, role: str) -> Family:
        return self.innovations if role else self.errors

    @property
    def heavy_roles(self) -> list[str]:
        return [
            role for role in (ERRORS, INNOVATIONS) if not isinstance(self.get_family(role), Normal)
        ]

    def get_variance_names(self, role: str) -> list[str]:
        return list(self.components.variance_names.values()) if role else ["sigma2"]

    def build_distribution(self, role: str, position: Array) -> DisturbanceDistribution:
        values = self.scalars.constrain(position)
        family = self.get_family(role).at(values, role)
        sigmas = jnp.stack([jnp.sqrt(values[name]) for name in self.get_variance_names(role)])
        if role == ERRORS:
            return DisturbanceDistribution(family, sigmas[0], self.observed)
        times = jnp.arange(len(self.y))[:, None]
        return DisturbanceDistribution(
            family, sigmas, (times > 0) & (times < self.span) & (sigmas != 0)
        )

    def compute_signal(self, state: State) -> Array:
        return jnp.sum(self.loadings * state["states"], axis=1)

    def compute_disturbances(self, role: str, state: State) -> Array:
        return (
            state["innovations"]
            if role
            else jnp.where(self.observed, self.y - self.compute_signal(state), 0)
        )

    def with_states(self, states: Array) -> State:
        return {"states": states, "last": states[self.span - 1]}

    def estimate_workspace_size(self, extra_per_disturbance: int = 0) -> int:
        time_count, size = self.loadings.shape
        return (
            time_count
            * (4 * (size + 2) + extra_per_disturbance)
            * (len(self.components.moving) + 1)
        )


def centre_series(data: Data, components: Components, origin: Origin) -> dict[str, Any]:
    """The fields of a `DynamicPosterior` that hold the data."""
    xp, rows = get_namespace(data), data.without_missing()
    loadings = components.loadings(data) - origin.column_centres
    is_known = xp.isfinite(loadings).all(axis=1)
    offsets = origin.centre + (0 if data.offset is None else data.offset)
    return {
        "observed": rows.observed,
        "span": count_unpadded_rows(data),
        "y": xp.where(rows.observed, subtract_offset(rows) - origin.centre, 0),
        "loadings": xp.where(is_known[:, None], loadings, 0),
        "signal_offsets": xp.where(is_known, offsets, xp.nan),
    }


def subtract_offset(rows: Data) -> AnyArray:
    y = rows.y if rows.offset is None else rows.y - rows.offset
    return get_namespace(rows).where(rows.observed, y, 0)
