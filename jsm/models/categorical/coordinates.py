"""The real coordinates of a categorical model, in which its posterior is nearly normal.

They are the link's `shape`, the logarithms of any `gaps` between cutpoints, and the `coefficients`.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jsm.families import Family
from jsm.models.parts.errors import ErrorScale
from jsm.models.response import State
from jsm_kernels.linalg import dot


class Parameters(NamedTuple):
    link: Family  # with values for its parameters
    cuts: Array  # the cutpoints plus the intercept; one zero if the classes are not ordered
    by_class: State  # see `ClassPredictors`


class CutpointPrior(NamedTuple):
    """The cutpoints less their mean, by the weights of their independent normal priors.

    Minus that mean is an ordinary intercept, whose prior is independent of theirs.
    """

    means: Array
    precisions: Array
    weights: (
        Array  # of the cuts in the well-determined mean, which the state's intercept stands for
    )

    def centre(self, values: Array) -> Array:
        weights = jnp.where(self.precisions > 0, self.precisions, 1)
        return values - dot(weights, values) / jnp.sum(weights)

    def compute_log_prior(self, cuts: Array) -> Array:
        return -jnp.sum(self.precisions * (cuts - self.centre(self.means)) ** 2) / 2


class LinkScaleReparameterization(NamedTuple):
    """What the gaps and coefficients gain with the link's log width, beyond growing with it."""

    log_width: Array  # at which they gain nothing
    gaps: Array
    coefficients: Array


class Coordinates(eqx.Module):
    """The state's coefficients and gaps are over the link's width, if its shape moves with them."""

    link: Family
    intercept_direction: (
        Array  # the coefficients that add 1 to every row; zero without an intercept
    )
    cuts: CutpointPrior | None
    class_count: int = eqx.field(static=True)  # of those that have a linear predictor
    collapses: bool = eqx.field(static=True)  # if not, the shape moves given latents, and alone
    reparameterization: LinkScaleReparameterization | None = None

    @property
    def shapes(self) -> ErrorScale:
        one = jnp.ones((), self.intercept_direction.dtype)
        return ErrorScale(self.link, one, one)

    @property
    def sizes(self) -> dict[str, int]:
        gaps = 0 if self.cuts is None else len(self.cuts.means) - 1
        coefficients = self.class_count * len(self.intercept_direction)
        return {"shape": len(self.link.priors), "gaps": gaps, "coefficients": coefficients}

    def compute_log_width(self, shape: Array) -> Array:
        widens = self.collapses and len(shape)
        return jnp.asarray(
            self.shapes.constrain(shape)[1].log_width() if widens else 0, shape.dtype
        )

    def _compute_gain(self, name: str, shape: Array) -> Any:
        if self.reparameterization is None:
            return 0
        return getattr(self.reparameterization, name) * (
            self.compute_log_width(shape) - self.reparameterization.log_width
        )

    def _compute_gap_growth(self, shape: Array) -> Array:
        return self.compute_log_width(shape) + self._compute_gain("gaps", shape)

    def _compute_cuts_and_shift(self, state: State) -> tuple[Array, Any]:
        """The cuts, and by how much the state's coefficients exceed the true ones."""
        if self.cuts is None:
            return jnp.zeros(1, self.intercept_direction.dtype), 0
        gaps = jnp.exp(state["gaps"] + self._compute_gap_growth(state["shape"]))
        cuts = self.cuts.centre(jnp.pad(jnp.cumsum(gaps), (1, 0)))
        return cuts, -dot(self.cuts.weights, cuts) * self.intercept_direction

    def constrain(self, state: State) -> Parameters:
        shape, (cuts, shift) = state["shape"], self._compute_cuts_and_shift(state)
        width = jnp.exp(self.compute_log_width(shape))
        by_class: State = {
            name: state[name] for name in ("hyper", "locals", "turn") if name in state
        }
        by_class |= {"shrunk": width * state["shrunk"]} if "shrunk" in state else {}
        coefficients = width * (state["coefficients"] + self._compute_gain("coefficients", shape))
        by_class["coefficients"] = (
            coefficients.reshape(self.class_count, len(self.intercept_direction)) - shift
        )
        return Parameters(self.shapes.constrain(shape)[1], cuts, by_class)

    def unconstrain(self, by_class: State, state: State) -> State:
        """The inverse of `constrain` for `by_class`, at the state's shape and gaps."""
        shape, (_, shift) = state["shape"], self._compute_cuts_and_shift(state)
        width = jnp.exp(self.compute_log_width(shape))
        coefficients = (by_class["coefficients"] + shift).ravel() / width
        entries = by_class | (
            {"shrunk": by_class["shrunk"] / width} if "shrunk" in by_class else {}
        )
        return entries | {"coefficients": coefficients - self._compute_gain("coefficients", shape)}

    def unconstrain_increments(self, increments: Array, shape: Array) -> Array:
        return jnp.log(increments) - self._compute_gap_growth(shape)

    def compute_log_prior(self, state: State) -> Array:
        """Of the shape and the cuts, with the Jacobian of `constrain`."""
        # A shrunk block's prior has no term here without its local scales, nor then its Jacobian.
        shape, names = state["shape"], ["coefficients"] + ["shrunk"] * ("locals" in state)
        scaled = sum(state[name].size for name in names)
        jacobian = jnp.sum(
            state["gaps"] + self._compute_gap_growth(shape)
        ) + scaled * self.compute_log_width(shape)
        of_cuts = (
            0
            if self.cuts is None
            else self.cuts.compute_log_prior(self._compute_cuts_and_shift(state)[0])
        )
        return self.shapes.scalars.compute_log_prior(shape) + of_cuts + jacobian
