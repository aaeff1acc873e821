"""The shrunk columns of a linear predictor, and the normal regression that its updates see.

The state holds the `shrunk` coefficients, the `hyper` and `locals` of `PriorScales`, and `turn`,
which counts the sweeps since the collapsed move of tau. The dense block holds the controls.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm.common.arrays import AnyArray, get_namespace
from jsm.common.errors import format_noun_with_items
from jsm.data.dataset import Data
from jsm.models.parts.dense import WorkingResponse
from jsm.models.response import State
from jsm.models.shrinkage import columns
from jsm.models.shrinkage.columns import PartialCorrelations, Standardisation
from jsm.models.shrinkage.dependencies import Blocks
from jsm.models.shrinkage.scales import PriorScales
from jsm.models.shrinkage.search import Supports
from jsm_kernels import WhitenedRegression, streams
from jsm_kernels.batching import batch_any
from jsm_kernels.conditionals.shrunk import Design, TallDesign
from jsm_kernels.linalg import dot
from jsm_kernels.rows import compute_block_length

SPARE_ROW_COUNT = 5  # beyond the columns, with which an unshrunk fit is determined
_COSTLY_ORDER = 40
_SPARSE_TAU_PERIOD = 8


class ShrunkBlock(NamedTuple):
    prior: PriorScales
    standardisation: Standardisation
    design: Design  # without the rows' precisions
    least_eigenvalue: Array
    partial_correlations: PartialCorrelations | None
    supports: Supports | None = None
    jump_blocks: Blocks | None = None

    @property
    def size(self) -> int:
        return len(self.standardisation.centres)

    @property
    def columns(self) -> AnyArray:
        return self.design.blocks.reshape(-1, len(self.design.weights))[: self.size]

    @property
    def is_tall(self) -> bool:
        return isinstance(self.design, TallDesign)

    @property
    def is_valid(self) -> AnyArray:
        return self.prior.prior.in_range() & get_namespace(self).isfinite(self.columns.sum())

    @property
    def order(self) -> int:
        """Of the matrix that `draw_collapsed_block` factorises."""
        return min(self.size, len(self.design.weights))

    @property
    def is_well_conditioned(self) -> Array:
        """Whether no column is nearly a combination of others, in any data set of a batch."""
        return ~batch_any(self.least_eigenvalue < columns.MIN_WELL_CONDITIONED_EIGENVALUE)

    @property
    def tau_period(self) -> int:
        """The collapsed move doubles a sweep's cost. Tall data and light tails seldom need it."""
        is_costly = self.is_tall and self.order >= _COSTLY_ORDER
        return _SPARSE_TAU_PERIOD if is_costly and not self.prior.has_spike else 1

    @property
    def has_qr(self) -> bool:
        """Whether `draw_collapsed_block` can turn to a QR factorisation for collinear columns."""
        return self.is_tall and self.least_eigenvalue.dtype == np.float32

    @property
    def max_leverage(self) -> Array:
        """The greatest x'Wx times prior variance that leaves a third of the digits."""
        least = float(jnp.finfo(self.least_eigenvalue.dtype).eps) ** (2 / 3)
        return jnp.where(self.has_qr | (self.least_eigenvalue > least), jnp.inf, 1 / least)

    def estimate_workspace_size(self, is_weighted: bool) -> int:
        p, n = self.size, len(self.design.weights)
        scaled_rows = (n if self.has_qr else compute_block_length(n)) * (
            self.is_tall and is_weighted
        )
        return scaled_rows * p + 6 * self.order**2 + 80 * p + 4 * n

    def compute_log_variances(self, state: State) -> Array:
        return self.prior.compute_log_variances(state["hyper"], state["locals"])

    def compute_log_prior(self, state: State) -> Array:
        """Of the coefficients and the hyperparameters, given sigma and the local scales."""
        density = self.prior.compute_log_density(
            state["hyper"], state["locals"], standardise(state)
        )
        return density - self.size * state["log_sigma"]

    def change_sigma(self, state: State, log_sigma: Array) -> State:
        """The changes that hold tau sigma fixed. Otherwise the coefficients would pin sigma."""
        hyper = self.prior.rescale_tau(state["hyper"], state["log_sigma"] - log_sigma)
        return {"log_sigma": log_sigma, "hyper": hyper}

    def draw_start(self, key: Array, signals: Any = 0) -> State:
        """Coefficients of zero, and scales with which they could together just explain all of y.

        The scales also suit any `signals`, which are coefficients over sigma.
        """
        keys, prior, scalars = streams.split(key, 2), self.prior, self.prior.scalars
        shapes = (self.size,), (scalars.size,)
        z, u = streams.normal_and_uniform(keys[0], *shapes, self.least_eigenvalue.dtype)
        hyper = scalars.unconstrain({name: p.typical for name, p in scalars.priors.items()}, u)
        excess = math.log(self.size) / 2 + prior.compute_log_tau(hyper)
        hyper = prior.rescale_tau(hyper, jnp.minimum(-excess, 0)) + 2 * (u - 0.5)
        x = signals + z * jnp.exp(prior.compute_log_tau(hyper))
        locals_ = prior.initialize_locals(keys[1], hyper, x)
        return {"hyper": hyper, "locals": locals_, "shrunk": 0 * z, "turn": jnp.int32(0)}

    def inflate_prior_variances(self, state: State, information: Array, chosen: Array) -> State:
        """So that x'x times the prior variance is about `information` for the `chosen` columns."""
        variance = jnp.minimum(information, self.max_leverage / 4) / self.design.norms.max()
        return self.prior.inflate_prior_variances(state, jnp.log(variance) / 2, chosen)

    def estimate_log_prior_mass(self, state: State, information: Array) -> Array:
        """The block's part of the log mass of a state's mode, by Laplace's approximation."""
        variances = jnp.exp(self.compute_log_variances(state))
        complexity = standardise(state) ** 2 / variances + jnp.log1p(information * variances)
        log_prior = self.prior.scalars.compute_log_prior(state["hyper"])
        return log_prior + self.prior.estimate_log_local_prior(state) - jnp.sum(complexity) / 2

    @property
    def log_mass_noise(self) -> float:
        return 2 * math.sqrt(self.size)

    def redraw_local_scales(self, key: Array, state: State) -> State:
        return {"locals": self.prior.draw_locals(key, state["hyper"], standardise(state))}

    def _join_controls(self, values: Array, of_controls: float) -> Array:
        prior = self.prior.prior
        filler = jnp.full(len(prior.exclude), of_controls, values.dtype)
        return columns.join_columns(prior, filler, values)

    def compute_local_scales(self, state: State) -> Array:
        """Each coefficient's prior deviation over tau sigma; infinite for a control."""
        log_tau = self.prior.compute_log_tau(state["hyper"])
        return self._join_controls(jnp.exp(self.compute_log_variances(state) / 2 - log_tau), np.inf)

    def compute_shrinkage_factors(self, state: State, precisions: Array | None) -> Array:
        norms = self.weight_design(precisions).norms
        return self._join_controls(1 / (1 + norms * jnp.exp(self.compute_log_variances(state))), 0)

    def weight_design(self, precisions: Array | None) -> Design:
        return self.design if precisions is None else self.design.apply_weights(precisions)

    def extend_draw(self, of_controls: State, state: State, unit: Array) -> State:
        """A draw of the regression on the controls, as one of the whole predictor."""
        beta, rest = state["shrunk"] * (unit / self.standardisation.spreads), dict(of_controls)
        draw = {}
        if "intercept" in rest:
            draw["intercept"] = rest.pop("intercept") - dot(beta, self.standardisation.centres)
        draw["beta"] = columns.join_columns(self.prior.prior, rest.pop("beta", beta[:0]), beta)
        return draw | rest | self.prior.scalars.convert_to_draw(state["hyper"])

    def split_draw(
        self, key: Array, draw: State, unit: Array, log_sigma: Any
    ) -> tuple[State, State]:
        """The inverse of `extend_draw`, with plausible local scales."""
        keys, scalars = streams.split(key, 3)[1:], self.prior.scalars  # the first is the caller's
        controls, others = columns.split_columns(self.prior.prior, len(draw["beta"]))
        beta, rest = draw["beta"][others], draw | {"beta": draw["beta"][controls]}
        if "intercept" in draw:
            rest["intercept"] = draw["intercept"] + dot(beta, self.standardisation.centres)
        shrunk = beta * self.standardisation.spreads / unit
        hyper = scalars.convert_from_draw(
            draw, streams.uniform(keys[0], (scalars.size,), unit.dtype)
        )
        locals_ = self.prior.initialize_locals(keys[1], hyper, shrunk * jnp.exp(-log_sigma))
        return rest, {"shrunk": shrunk, "hyper": hyper, "locals": locals_, "turn": jnp.int32(0)}

    def list_notes(self, data: Data) -> list[str]:
        others = columns.split_columns(self.prior.prior, data.X.shape[1])[1]
        is_constant = self.standardisation.constant
        is_repeated = columns.find_repeated_columns(self.columns) & ~is_constant
        notes = []
        for template, flags in (
            ("The data say nothing of constant {}.", is_constant),
            ("The data cannot tell {} apart.", is_repeated),
        ):
            if names := [repr(data.column_names[j]) for j in others[flags]]:
                notes.append(template.format(format_noun_with_items("column", names)))
        return notes


def standardise(state: State) -> Array:
    """The shrunk coefficients over sigma."""
    return state["shrunk"] * jnp.exp(-state["log_sigma"])


class ShrunkRegression(NamedTuple):
    """A linear predictor given a working response: a normal regression with a shrinkage prior."""

    block: ShrunkBlock
    controls: WhitenedRegression  # with the working response
    design: Design  # with the rows' precisions
    sigma2_conditional: tuple[Array, Array] | None  # None if sigma is given

    @classmethod
    def build(
        cls, block: ShrunkBlock, controls: WhitenedRegression, response: WorkingResponse
    ) -> "ShrunkRegression":
        if response.shifts is not None:
            controls = controls._replace(response=controls.response + response.shifts)
        design = block.weight_design(response.precisions)
        return cls(block, controls, design, response.sigma2_conditional)

    @property
    def prior(self) -> PriorScales:
        return self.block.prior

    def compute_residuals(self, state: State) -> Array:
        return self.controls.residuals(state["coefficients"]) - self.design.fitted(state["shrunk"])
