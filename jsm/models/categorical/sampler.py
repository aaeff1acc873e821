"""A categorical model bound to data: which updates make its sweep, and what the engine asks of it.

A state holds the entries of `Coordinates` and of any shrunk block, and the likelihood's latents.
"""

import dataclasses
import functools
import math
from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm.common.arrays import select_tree
from jsm.data.dataset import Data
from jsm.families.stable import LatentFamily
from jsm.families.student_t import GammaMixture
from jsm.models.base import Model, State, Update, bind_updates, check_keep
from jsm.models.categorical import checks, moves
from jsm.models.categorical.posterior import CategoricalPosterior
from jsm.models.categorical.specification import CategoricalSpecification
from jsm.models.marginal import MarginalSampler
from jsm.models.modes.search import Fits
from jsm.models.regression.checks import DesignDiagnostics
from jsm_kernels import Proposal, streams

_MAX_TUNED_DIMENSION = 100
_DISPERSION = 1.5  # of the starts, in deviations of Laplace's approximation


@final
class CategoricalSampler(MarginalSampler):
    model: CategoricalSpecification
    posterior: CategoricalPosterior
    diagnostics: DesignDiagnostics
    class_counts: Array
    nan_if_invalid: Array  # NaN if traced inputs were invalid, and otherwise zero
    laplace: Proposal | None = None  # at the best mode; None until `approximation` has run
    candidates: Fits | None = None  # the starts for that
    is_conditional_only: bool = eqx.field(default=False, static=True)

    def list_updates(self) -> dict[str, Update]:
        predictors, likelihood = self.posterior.predictors, self.posterior.likelihood
        moves_slopes = not (self.is_conditional_only and likelihood.is_always_augmented)
        run_hmc_step = functools.partial(
            moves.run_hmc_step, laplace=self.first_proposal, moves_slopes=moves_slopes
        )
        collapsed = bind_updates(
            self.posterior,
            ("expansion", moves.run_parameter_expansion_step, True),
            ("hmc", run_hmc_step, True),
        )
        augmented = likelihood.list_updates(predictors).items()
        return collapsed | bind_updates(predictors, *((name, x, True) for name, x in augmented))

    def with_moves(self, moves: str) -> Self:
        return dataclasses.replace(self, is_conditional_only=moves == "conditional")

    def bind_data(self, data: Data) -> Self:
        predictors = self.posterior.predictors.bind_data(self.model.get_predictor_data(data))
        posterior = CategoricalPosterior(predictors, self.model.build_likelihood(data))
        return dataclasses.replace(self, posterior=posterior)

    def allow_new_data(self) -> Self:
        self.posterior.likelihood.check_new_data()
        return self

    def get_transient_arrays(self) -> list[Any]:
        predictors = self.posterior.predictors
        own = [self.posterior.likelihood, predictors.offset, self.unshrunk]
        return predictors.linear.get_transient_arrays() + own

    def _initialize_latents(self) -> State:
        return self.posterior.likelihood.initialize_latents(self.posterior.predictors)

    def init(self, key: Array, chain: Array) -> State:
        laplace = self.first_proposal
        if self.modes is not None:
            laplace = select_tree(
                self.modes.count > 1, self.modes.get_approximation(chain), laplace
            )
        keys, mode = streams.split(key, 2), laplace.warp.centre
        steps = _DISPERSION * laplace.steps(streams.normal(keys[0], mode.shape, mode.dtype))
        state = self.posterior.unflatten_position(mode + steps + self.nan_if_invalid)
        state |= self.posterior.predictors.draw_shrunk_start(keys[1], chain)
        return self.start_in_unshrunk_mode(key, chain, state | self._initialize_latents())

    def convert_draw_to_state(self, key: Array, draw: State) -> State:
        own = {n: x for n, x in draw.items() if n not in self.posterior.likelihood.latent_names}
        return self.posterior.predictors.convert_from_draw(key, own) | self._initialize_latents()

    def get_stored_shapes(self, keep: tuple[str, ...]) -> dict[str, Any]:
        check_keep(keep, self.posterior.likelihood.latent_names)
        predictors, dtype = self.posterior.predictors, self.nan_if_invalid.dtype
        shapes: dict[str, Any] = {name: (size,) for name, size in self.posterior.sizes.items()}
        shapes |= {
            n: (predictors.row_shape[0], x) for n, x in predictors.linear.shrunk_sizes.items()
        }
        shapes |= dict.fromkeys(
            () if predictors.coordinates.collapses else keep, predictors.row_shape
        )
        return {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in shapes.items()}

    def convert_state_to_draw(self, key: Array, state: State, keep: tuple[str, ...]) -> State:
        predictors, likelihood = self.posterior.predictors, self.posterior.likelihood
        draw = predictors.convert_to_draw(state)
        if keep and predictors.coordinates.collapses:
            draw_latents = next(iter(likelihood.list_updates(predictors).values()))
            state = state | draw_latents(key, state, predictors)
        for name, values in self._get_row_latents(state, keep).items():
            draw[name] = likelihood.where_observed(values, np.nan)
        return {name: x + self.nan_if_invalid for name, x in draw.items()}

    def _get_row_latents(self, state: State, names: tuple[str, ...]) -> State:
        predictors, latents = self.posterior.predictors, {name: state[name][0] for name in names}
        if "utilities" in names and predictors.coordinates.cuts is not None:
            # On the scale of the cutpoints, which have no intercept.
            by_class = predictors.coordinates.constrain(state).by_class
            latents["utilities"] -= predictors.convert_classes_to_draw(by_class)["intercept"]
        return latents

    def get_latents(self, state: State) -> State:
        predictors = self.posterior.predictors
        latents = self._get_row_latents(state, self.posterior.likelihood.latent_names)
        if (block := predictors.linear.shrunk) is not None:
            compute = jax.vmap(block.compute_local_scales, out_axes=-1)
            scales = compute({name: state[name] for name in ("hyper", "locals")})
            latents["local_scales"] = predictors.drop_class_axis(scales)
        return latents

    def redraw_latents(self, key: Array, state: State) -> State:
        return self.posterior.likelihood.redraw_latents(key, state, self.posterior.predictors)

    def redraw_local_scales(self, key: Array, state: State) -> State:
        predictors = self.posterior.predictors
        if (block := predictors.linear.shrunk) is None:
            return {}
        by_class = predictors.coordinates.constrain(state).by_class
        keys = streams.split(key, predictors.coordinates.class_count)
        return predictors.map_classes(
            lambda x, key: block.redraw_local_scales(key, x), by_class, keys
        )

    def compute_row_values(self, state: State) -> State:
        predictors, likelihood = self.posterior.predictors, self.posterior.likelihood
        values = self.identify_mode(state)
        if (block := predictors.linear.shrunk) is not None:
            precisions = None if predictors.has_unit_precisions else state["precisions"]
            compute = jax.vmap(block.compute_shrinkage_factors, out_axes=-1)
            factors = compute({name: state[name] for name in ("hyper", "locals")}, precisions)
            values["shrinkage"] = predictors.drop_class_axis(factors)
        if (weights := likelihood.compute_weights(*predictors.evaluate(state))) is not None:
            values["weight"] = likelihood.where_observed(weights, np.nan)
        return values

    def has_revised_defaults(self, given: Model, data: Data) -> bool:
        return bool(self.diagnostics.has_revised_defaults)

    def list_notes(self, data: Data) -> list[str]:
        data, block = (
            self.model.get_predictor_data(data).cast(),
            self.posterior.predictors.linear.shrunk,
        )
        return checks.list_notes(
            self.model, data, self.diagnostics, block.list_notes(data) if block else []
        )

    @property
    def can_jump(self) -> bool:
        return not isinstance(self.model.link, LatentFamily)

    @property
    def needs_tuning(self) -> bool:
        predictors, is_small = (
            self.posterior.predictors,
            0 < self.posterior.dimension <= _MAX_TUNED_DIMENSION,
        )
        return predictors.coordinates.collapses and not predictors.linear.shrunk and is_small

    @property
    def first_proposal(self) -> Proposal:
        assert self.laplace is not None
        return self.laplace

    @property
    def max_proposal_batches(self) -> int:
        """Rows' weights are averaged over sweeps alone, so those must not be too rare."""
        return 4 if isinstance(self.model.link, GammaMixture) else 16

    @property
    def initial_proposal_size_and_scale(self) -> tuple[int, Array]:
        return self.posterior.sizes["shape"], self.nan_if_invalid + 1

    def with_proposal(self, proposal: Proposal, fitted: Array) -> Self:
        return self

    @property
    def log_mass_noise(self) -> float | None:
        predictors, block = self.posterior.predictors, self.posterior.predictors.linear.shrunk
        return None if block is None else block.log_mass_noise * math.sqrt(predictors.row_shape[0])

    def estimate_log_mass(self, state: State) -> Array:
        predictors = self.posterior.predictors
        assert predictors.linear.shrunk is not None
        masses = predictors.map_classes(
            predictors.linear.shrunk.estimate_log_prior_mass,
            predictors.coordinates.constrain(state).by_class,
            moves.estimate_information(predictors, self.first_proposal),
        )
        return self.posterior.compute_log_likelihood(state) + jnp.sum(masses)

    @property
    def workspace_size(self) -> int:
        predictors = self.posterior.predictors
        size = predictors.linear.estimate_workspace_size(not predictors.has_unit_precisions)
        return size + 8 * math.prod(predictors.row_shape)

    @property
    def sweep_cost(self) -> float:
        # In multiply-adds: a row's latents and gradients cost about 2,000, and its likelihood 30.
        predictors, dimension = self.posterior.predictors, self.posterior.dimension
        p, n = predictors.linear.dense.size, math.prod(predictors.row_shape)
        return (n * (2000 + p * (40 + p)) + 150_000) / (n * (30 + p) + 400 * (dimension + 8))
