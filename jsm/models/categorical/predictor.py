"""The linear predictors of a categorical model, one for each class that has its own.

Given the likelihood's latents, each is a normal regression of the `utilities` with known
`precisions`, both shaped (class, row). So every prior on coefficients serves here unchanged.
"""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm.common.arrays import AnyArray, get_namespace
from jsm.data.dataset import Data
from jsm.models.categorical.coordinates import Coordinates, Parameters
from jsm.models.parts.dense import WorkingResponse
from jsm.models.predictor import LinearPredictor
from jsm.models.response import State
from jsm_kernels import streams

_UNSHRUNK_DEVIATION = 1e3  # of a prior that shrinks almost nothing
_ROWS_PER_UNSHRUNK_COLUMN = 10


class ClassPredictors(eqx.Module):
    """`by_class` stands for the entries of `linear`, each with a leading axis of classes."""

    linear: LinearPredictor  # bound to a response of zero
    coordinates: Coordinates
    offset: Array | None
    observed_count: Array  # of the rows at set-up, which scales starts and proposals
    has_unit_precisions: bool = eqx.field(static=True)
    has_class_axis: bool = eqx.field(static=True)  # in a draw

    @property
    def row_shape(self) -> tuple[int, int]:
        return self.coordinates.class_count, self.linear.row_count

    def bind_data(self, data: Data) -> "ClassPredictors":
        linear = self.linear.bind_data(data.without_response())
        return dataclasses.replace(self, linear=linear, offset=mask_offset(data))

    def compute_eta(self, by_class: State) -> Array:
        """The offset plus the fitted values, shaped (class, row)."""
        eta = self.linear.compute_fitted(by_class)
        return eta if self.offset is None else eta + self.offset

    def evaluate(self, state: State) -> tuple[Parameters, Array]:
        """The parameters that a state stands for, and their `compute_eta`."""
        parameters = self.coordinates.constrain(state)
        return parameters, self.compute_eta(parameters.by_class)

    def map_classes(self, function: Any, by_class: State, *others: Any, **options: Any) -> Any:
        """`vmap` over the classes, with sigma fixed at 1."""
        return jax.vmap(lambda own, *rest: function(self._add_sigma(own), *rest), **options)(
            by_class, *others
        )

    def _add_sigma(self, entries: State) -> State:
        return entries | {"log_sigma": jnp.zeros((), self.observed_count.dtype)}

    def draw_class(self, key: Array, entries: State, precisions: Array, utilities: Array) -> State:
        """One class's entries, given that the utilities are normal about its eta."""
        shifts = utilities if self.offset is None else utilities - self.offset
        response = WorkingResponse(shifts, None if self.has_unit_precisions else precisions)
        updates = self.linear.list_updates().values()
        for update, each in zip(updates, streams.split(key, len(updates)), strict=True):
            entries = entries | update(each, self._add_sigma(entries), response)
        return self.linear.select_entries(entries)

    def draw_coefficients(self, key: Array, state: State, utilities: Array) -> State:
        """The coefficients and their prior's scales, as changes to the state."""
        by_class = self.coordinates.constrain(state).by_class
        inputs = streams.split(key, len(utilities)), by_class, state["precisions"], utilities
        return self.coordinates.unconstrain(lax.map(lambda x: self.draw_class(*x), inputs), state)

    def draw_shrunk_start(self, key: Array, chain: Array) -> State:
        """By turns almost unshrunk, if there are rows enough to find large opposed effects."""
        if (block := self.linear.shrunk) is None:
            return {}
        count, keys = self.observed_count, streams.split(key, self.coordinates.class_count)
        is_unshrunk = (chain % 2 == 1) & (count >= _ROWS_PER_UNSHRUNK_COLUMN * block.size)
        inflate = jax.vmap(block.inflate_prior_variances, (0, None, None))
        return inflate(
            jax.vmap(block.draw_start)(keys), _UNSHRUNK_DEVIATION**2 * count, is_unshrunk
        )

    def drop_class_axis(self, values: Array) -> Array:
        """Of values whose last axis is the classes, unless the model's draws have that axis."""
        return values if self.has_class_axis else values[..., 0]

    def convert_classes_to_draw(self, by_class: State) -> State:
        """With an intercept even if cutpoints take its place."""
        draw = self.map_classes(lambda x: self.linear.convert_to_draw(x, {}), by_class, out_axes=-1)
        names = dict.fromkeys(name for name in ("intercept", "beta", *draw) if name in draw)
        return {name: self.drop_class_axis(draw[name]) for name in names}

    def convert_to_draw(self, state: State) -> State:
        parameters = self.coordinates.constrain(state)
        draw = self.convert_classes_to_draw(parameters.by_class)
        if self.coordinates.cuts is not None:
            cutpoints = {"cutpoints": parameters.cuts - draw.pop("intercept")}
            draw = ({"beta": draw["beta"]} if "beta" in draw else {}) | cutpoints | draw
        return draw | self.coordinates.shapes.convert_to_draw(state["shape"])

    def convert_from_draw(self, key: Array, draw: State) -> State:
        keys, coordinates, draw = streams.split(key, 2), self.coordinates, dict(draw)
        uniforms = streams.uniform(keys[0], (coordinates.shapes.size,), self.observed_count.dtype)
        shape, increments = coordinates.shapes.convert_from_draw(draw, uniforms), uniforms[:0]
        if coordinates.cuts is not None:
            cutpoints = draw.pop("cutpoints")
            draw["intercept"] = coordinates.cuts.centre(cutpoints)[0] - cutpoints[0]
            increments = jnp.diff(cutpoints)
        state = {"shape": shape, "gaps": coordinates.unconstrain_increments(increments, shape)}
        own = {
            name: x if self.has_class_axis else x[..., None]
            for name, x in draw.items()
            if name not in coordinates.link.priors
        }
        keys = streams.split(keys[1], coordinates.class_count)
        by_class = jax.vmap(self.linear.convert_from_draw, (0, -1))(keys, own)
        return state | coordinates.unconstrain(by_class, state)


def mask_offset(data: Data) -> AnyArray | None:
    return None if data.offset is None else get_namespace(data).where(data.observed, data.offset, 0)
