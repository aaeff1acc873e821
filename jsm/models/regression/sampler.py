"""A regression bound to data: which updates make its sweep, and what the engine asks of it."""

import dataclasses
import functools
from typing import Any, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm.common.errors import InputError
from jsm.data.dataset import Data
from jsm.models.base import Model, State, Update, bind_updates, check_keep
from jsm.models.marginal import MarginalSampler
from jsm.models.modes.pivots import Pivots
from jsm.models.parts.rows import compute_interval_shifts
from jsm.models.regression import checks, updates
from jsm.models.regression.likelihood import ContinuousLikelihood
from jsm.models.regression.posterior import RegressionPosterior
from jsm.models.regression.specification import RegressionSpecification
from jsm.models.regression.starts import Starts
from jsm.models.regression.updates import pass_residuals, pass_working_response
from jsm_kernels import Proposal

_SMOOTH_WARMUP, _SPIKE_WARMUP = 48, 150  # sweeps, for tall shrunk columns and normal errors


@final
class RegressionSampler(MarginalSampler):
    model: RegressionSpecification
    posterior: RegressionPosterior
    starts: Starts
    diagnostics: checks.DesignDiagnostics
    tuned_proposal: tuple[Proposal, Array] | None = None  # and whether it is fitted
    pivots: Pivots | None = None

    def list_updates(self) -> dict[str, Update]:
        predictor, likelihood = self.posterior.predictor, self.posterior.likelihood
        # Under normal errors, a shrunk block draws sigma together with its coefficients.
        has_scale = likelihood.scales.size and not (predictor.shrunk and likelihood.is_normal)
        proposal, is_fitted = self.tuned_proposal or (self.build_initial_proposal(), False)
        update_scale = functools.partial(
            updates.update_scale_parameters, proposal=proposal, is_fitted=is_fitted
        )
        if likelihood.is_conjugate:
            update_scale = pass_residuals(likelihood.draw_normal_scale)  # type: ignore[assignment]
        return bind_updates(
            self.posterior,
            ("scale", update_scale, has_scale),
            (
                "precisions",
                pass_residuals(likelihood.update_precisions),
                not likelihood.is_conjugate,
            ),
            ("excess", pass_residuals(likelihood.draw_excess), likelihood.is_censored),
            *((n, pass_working_response(x), True) for n, x in predictor.list_updates().items()),
            # It comes last, so that leaving it out changes no other update's key.
            ("pivots", functools.partial(updates.update_pivots, pivots=self.pivots), self.pivots),  # type: ignore[arg-type]
        )

    def bind_data(self, data: Data) -> Self:
        predictor, likelihood = self.posterior.predictor, self.posterior.likelihood
        likelihood = ContinuousLikelihood.build(
            likelihood.scales, data, compute_interval_shifts(data), likelihood.has_shared_scale
        )
        posterior = dataclasses.replace(
            self.posterior, predictor=predictor.bind_data(data), likelihood=likelihood
        )
        return dataclasses.replace(self, posterior=posterior)

    @property
    def has_clipped_responses(self) -> bool:
        return self.model.adjusts_draws and bool(self.diagnostics.has_revised_defaults)

    def allow_new_data(self) -> Self:
        likelihood = self.posterior.likelihood
        if likelihood.is_censored and (likelihood.has_shared_scale or not self.can_jump):
            raise InputError(
                "the data of a censored regression cannot change between steps if its errors are "
                "skewed or stable, or share a scale"
            )
        return self

    def get_transient_arrays(self) -> list[Any]:
        likelihood = self.posterior.likelihood
        own = [likelihood.observed, likelihood.excess_bounds, self.unshrunk, self.starts]
        return self.posterior.predictor.get_transient_arrays() + own

    def init(self, key: Array, chain: Array) -> State:
        state = self.starts.draw_state(key, chain, self.posterior, self.diagnostics.rank)
        return self.start_in_unshrunk_mode(key, chain, self._add_latents(state))

    def convert_draw_to_state(self, key: Array, draw: State) -> State:
        return self._add_latents(self.posterior.convert_from_draw(key, draw))

    def _add_latents(self, state: State) -> State:
        residuals = self.posterior.compute_residuals(state)
        return state | self.posterior.likelihood.initialize_latents(state, residuals)

    def get_stored_shapes(self, keep: tuple[str, ...]) -> dict[str, Any]:
        predictor, likelihood = self.posterior.predictor, self.posterior.likelihood
        check_keep(keep, [] if likelihood.is_conjugate else ["precisions"])
        sizes = self.posterior.sizes | predictor.shrunk_sizes
        sizes |= dict.fromkeys(() if likelihood.collapses else keep, predictor.row_count)
        dtype = likelihood.scales.unit.dtype
        return {name: jax.ShapeDtypeStruct((size,), dtype) for name, size in sizes.items()}

    def convert_state_to_draw(self, key: Array, state: State, keep: tuple[str, ...]) -> State:
        draw, likelihood = self.posterior.convert_to_draw(state), self.posterior.likelihood
        if keep and likelihood.collapses:
            state = likelihood.update_precisions(
                key, state, self.posterior.compute_residuals(state)
            )
        return draw | {name: likelihood.where_observed(state[name], np.nan) for name in keep}

    def redraw_latents(self, key: Array, state: State) -> State:
        residuals = self.posterior.compute_residuals(state)
        return self.posterior.likelihood.redraw_latents(key, state, residuals)

    def redraw_local_scales(self, key: Array, state: State) -> State:
        block, own = self.posterior.predictor.shrunk, self.posterior.get_predictor_state(state)
        return {} if block is None else block.redraw_local_scales(key, own)

    def get_latents(self, state: State) -> State:
        block = self.posterior.predictor.shrunk
        latents = {} if self.posterior.likelihood.is_normal else {"precisions": state["precisions"]}
        return latents | ({"local_scales": block.compute_local_scales(state)} if block else {})

    def compute_row_values(self, state: State) -> State:
        block, likelihood = self.posterior.predictor.shrunk, self.posterior.likelihood
        values = {}
        if not (likelihood.is_conjugate or likelihood.has_shared_scale):
            errors, x = self.posterior.standardise(state)
            weights = state["precisions"] if likelihood.keeps_latents else errors.outlier_weight(x)
            values = {"weight": likelihood.where_observed(weights, np.nan)}
        if block is not None:
            precisions = likelihood.build_working_response(state).precisions
            values["shrinkage"] = block.compute_shrinkage_factors(state, precisions)
        return values | self.identify_mode(state)

    def list_notes(self, data: Data) -> list[str]:
        if (block := self.posterior.predictor.shrunk) is None:
            return checks.list_notes(self.model, self.diagnostics, data)
        controls = data.with_columns(np.array(self.model.beta.exclude, int))
        return checks.list_notes(self.model, self.diagnostics, controls) + block.list_notes(data)

    def has_revised_defaults(self, given: Model, data: Data) -> bool:
        assert isinstance(given, RegressionSpecification)
        has_new_prior = given.sigma2 is None and given.errors.get_sigma_ratio() != 1
        return bool(has_new_prior or self.diagnostics.has_revised_defaults)

    @property
    def can_jump(self) -> bool:
        return self.posterior.likelihood.can_redraw_latents

    @property
    def jumps_in_one_mode(self) -> bool:
        """Given many censored responses, a sweep moves the parameters by tiny steps."""
        is_censored = self.posterior.likelihood.is_censored and self.model.errors.closed_cdf
        return is_censored and self.can_jump and not (self.model.shrinks or self.model.shared_scale)

    @property
    def is_multimodal(self) -> Any:
        return super().is_multimodal | (self.pivots is not None and self.pivots.count > 0)

    @property
    def start_count(self) -> Any:
        return 1 if self.starts.candidates is None else self.starts.candidates.count

    @property
    def needs_tuning(self) -> bool:
        # Given latents, the scale is narrower than any proposal fitted to its draws.
        likelihood = self.posterior.likelihood
        return likelihood.collapses and not (likelihood.is_conjugate or self.model.shrinks)

    @property
    def initial_proposal_size_and_scale(self) -> tuple[int, Array]:
        return self.posterior.scales.size, jnp.sqrt(1 / (self.posterior.likelihood.count + 1))

    def with_proposal(self, proposal: Proposal, fitted: Array) -> Self:
        leading = proposal.leading(self.posterior.scales.size)
        return dataclasses.replace(self, tuned_proposal=(leading, fitted))

    @property
    def warmup_sweeps(self) -> int:
        block = self.posterior.predictor.shrunk
        if block and block.is_tall and self.posterior.likelihood.is_conjugate:
            return _SPIKE_WARMUP if block.prior.has_spike else _SMOOTH_WARMUP
        return super().warmup_sweeps

    @property
    def log_mass_noise(self) -> float | None:
        block = self.posterior.predictor.shrunk
        return None if block is None else block.log_mass_noise

    def estimate_log_mass(self, state: State) -> Array:
        posterior, block = self.posterior, self.posterior.predictor.shrunk
        assert block is not None
        mass = block.estimate_log_prior_mass(
            posterior.get_predictor_state(state), block.design.norms
        )
        mass += posterior.likelihood.compute_log_likelihood(
            state, posterior.compute_residuals(state)
        )
        return mass + posterior.scales.scalars.compute_log_prior(state["scale"])

    @property
    def workspace_size(self) -> int:
        is_weighted = not self.posterior.likelihood.is_normal
        return self.posterior.predictor.estimate_workspace_size(is_weighted)

    @property
    def sweep_cost(self) -> float:
        # In multiply-adds: a latent scale costs about 400, and a term of the likelihood about 15.
        p, n = self.posterior.predictor.dense.size, self.posterior.predictor.row_count
        sweep = n * (500 + p * p) + 40_000 + p**3 / 3
        return sweep / (n * (15 + p) + 400 * (p + 8))
