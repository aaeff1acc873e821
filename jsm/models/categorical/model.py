"""Setting up a categorical model on data."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jsm.common.arrays import (
    AnyArray,
    compute_triangular_factor,
    get_namespace,
    reduce_rows,
    solve_upper,
)
from jsm.common.errors import InputError
from jsm.data.dataset import Data
from jsm.families import Logistic, Normal
from jsm.models.base import Density, Evaluate, Sampler, evaluate_locally
from jsm.models.categorical import checks, search
from jsm.models.categorical.approximation import approximate
from jsm.models.categorical.coordinates import Coordinates
from jsm.models.categorical.defaults import build_default_priors, mask_splits
from jsm.models.categorical.posterior import CategoricalPosterior
from jsm.models.categorical.predictor import ClassPredictors, mask_offset
from jsm.models.categorical.sampler import CategoricalSampler
from jsm.models.categorical.specification import CategoricalSpecification
from jsm.models.density import MarginalDensity, check_closed_density
from jsm.models.modes.columns import select_search_columns
from jsm.models.parts.coefficient_priors import CoefficientPriors
from jsm.models.parts.dense import DenseBlock, WhiteningTransform
from jsm.models.predictor import LinearPredictor
from jsm.models.regression.checks import DesignDiagnostics, diagnose_design
from jsm.models.regression.least_squares import build_problem
from jsm.models.regression.specification import ImproperPriors
from jsm.models.shrinkage import binding

_PRIOR_NAMES = ("beta", "intercept", "cutpoints")
_UNITS_PER_LOGIT = 0.6  # for the default priors under other links
_MAX_DEVIATION = 100.0  # in deviations of a coefficient that a single row determines
_COMMON_SHARE = 0.1  # of the rows, which is not rare


class Categorical(CategoricalSpecification):
    def bind(
        self, data: Data, searching: bool = True, evaluate: Evaluate = evaluate_locally
    ) -> CategoricalSampler:
        sampler = self._bind_posterior(data)
        sampler = self._approximate(
            self._search(sampler, data) if searching else sampler, data, evaluate
        )
        if not (searching and self.shrinks) or self.link.log_concave:
            return sampler
        narrow, indices = select_search_columns(data, self.beta.exclude)
        defaults: dict[str, Any] = {name: None for name in _PRIOR_NAMES if hasattr(self, name)}
        unshrunk = dataclasses.replace(self, **defaults)
        if narrow is None or (get_namespace(data) is np and unshrunk.can_skip_search(narrow)):
            return sampler  # without compiling its approximation
        return sampler.with_unshrunk(unshrunk.bind(narrow), indices)

    def build_density(self, sampler: Sampler, data: Data) -> Density:
        assert isinstance(sampler, CategoricalSampler)
        check_closed_density(self.link)
        if self.has_class_axis and not self.collapses(data):
            raise InputError(
                "a multinomial probit has no closed-form density; use the Logistic link"
            )
        block = sampler.posterior.predictors.linear.shrunk
        return MarginalDensity(
            sampler, None if block is None else block.prior, sampler.nan_if_invalid
        )

    @property
    def can_split_rows(self) -> bool:
        return not self.shrinks

    def can_skip_search(self, data: Data) -> bool:
        if self.link.log_concave or self.shrinks:
            return False
        return self._search(self._bind_posterior(data), data).candidates is None

    def check_existence(self, data: Data) -> None:
        if any(self.find_flat_priors(data)):
            self.resolve(data)

    def resolve(self, data: Data) -> Self:
        model, data = self.check_and_convert(data)
        return model._bind_posterior(data).model  # type: ignore[return-value]

    def _bind_posterior(self, data: Data) -> CategoricalSampler:
        """The sampler without its approximation."""
        xp, data, counts = get_namespace(data), self.get_predictor_data(data), data.class_counts
        has_unit_precisions = isinstance(self.link, Normal) and data.trials is None
        linear, explicit, diagnostics = self._bind_predictor(data)
        if has_unit_precisions and linear.shrunk is None:
            linear = LinearPredictor(linear.dense.fix_precision())
        model = self.with_priors(explicit, data)
        if xp is np and any(self.find_flat_priors(data)):
            checks.check_posterior_propriety(self, data, explicit.intercept)
        is_valid = self.are_values_valid(data) & self.link.in_range() & self.link.is_symmetric()
        for prior in explicit:
            is_valid &= prior is None or prior.in_range()
        is_valid &= linear.shrunk is None or linear.shrunk.is_valid
        root = linear.dense.whitening.inverse_basis
        coordinates = Coordinates(
            self.link,
            root[:, 0] if data.intercept else xp.zeros(len(root), root.dtype),
            model.build_cutpoint_prior(data),
            data.class_count - 1 if self.has_class_axis else 1,
            self.collapses(data),
        )
        predictors = ClassPredictors(
            linear, coordinates, mask_offset(data), diagnostics.count, has_unit_precisions,
            self.has_class_axis,
        )  # fmt: skip
        posterior = CategoricalPosterior(predictors, model.build_likelihood(data))
        nan_if_invalid = xp.where(is_valid, 0, xp.nan).astype(counts.dtype)
        return CategoricalSampler(model, posterior, diagnostics, counts, nan_if_invalid)

    def _bind_predictor(
        self, data: Data
    ) -> tuple[LinearPredictor, CoefficientPriors, DesignDiagnostics]:
        given, blank = (
            CoefficientPriors(self.beta, self.build_intercept_prior(data)),
            data.without_response(),
        )
        if not self.shrinks:
            dense, explicit, diagnostics = self._bind_dense(given, blank, data)
            return LinearPredictor(dense), explicit, diagnostics
        dense, explicit, diagnostics = self._bind_dense(
            *binding.select_controls(given, blank), data
        )
        dense, block, explicit = binding.build_block(dense, given, explicit, blank)
        degrees = diagnostics.count - diagnostics.rank
        block = binding.find_modes(dense, block, blank, degrees, has_response=False)
        return LinearPredictor(dense, block), explicit, diagnostics

    def _bind_dense(
        self, given: CoefficientPriors, blank: Data, data: Data
    ) -> tuple[DenseBlock, CoefficientPriors, DesignDiagnostics]:
        """On the columns of `blank`, in coordinates where X'X plus the prior precision is I."""
        (beta, intercept), has_beta, xp = given, blank.X.shape[1] > 0, get_namespace(data)
        statistics, diagnostics = diagnose_design(blank, ImproperPriors(given.has_flat_beta))
        zero = 0 * statistics.count
        if (has_beta and beta is None) or (data.intercept and intercept is None):
            splits, unit = (
                mask_splits(data, *self.split_response(data), zero),
                self._compute_unit(data),
            )
            *defaults, has_ridge = build_default_priors(statistics, blank.X, splits, unit)
            diagnostics = diagnostics.include_revision(has_ridge & (beta is None))
            beta, intercept = beta or defaults[0], intercept or defaults[1]
        explicit = CoefficientPriors(
            beta if has_beta else None, intercept if data.intercept else None
        )
        problem = build_problem(statistics, *explicit)
        rows = reduce_rows(lambda i: problem.design[i], problem.design)
        rows = xp.concatenate([rows, problem.prior_design])
        root = compute_triangular_factor(rows) if rows.shape[1] else rows[:0]
        basis, origin = (
            solve_upper(root, xp.eye(len(root), dtype=root.dtype)),
            xp.zeros(len(root), root.dtype),
        )
        whitening = WhiteningTransform(origin, basis, root, zero, statistics.x_centre, zero + 1)
        return DenseBlock.build(problem, whitening), explicit, diagnostics

    def _compute_unit(self, data: Data) -> AnyArray:
        """One logit. Under power tails, a rare class needs coefficients many times as large."""
        xp, counts = get_namespace(data), data.class_counts
        link = self.link.with_values({name: p.typical for name, p in self.link.priors.items()})
        rarity = _COMMON_SHARE * counts.sum() / xp.min(xp.where(counts > 0, counts, xp.inf))
        factor = xp.maximum(rarity ** (1 / link.tail_index()) / 2, 1)
        return factor * (1 if isinstance(self.link, Logistic) else _UNITS_PER_LOGIT)

    def _search(self, sampler: CategoricalSampler, data: Data) -> CategoricalSampler:
        """With the search's candidates, unless the posterior is known to have one mode."""
        if not search.needs_search(sampler.posterior):
            return sampler
        splits = self.build_search_splits(self.get_predictor_data(data))
        regression = sampler.posterior.predictors.linear.dense.regression
        candidates = search.find_candidates(regression, data.observed, splits)
        if get_namespace(data) is np and not candidates.count:
            return sampler
        return dataclasses.replace(sampler, candidates=candidates)

    def _approximate(
        self, sampler: CategoricalSampler, data: Data, evaluate: Evaluate
    ) -> CategoricalSampler:
        laplace, reparameterization, converged, modes = evaluate(approximate, sampler)
        on_host = get_namespace(data) is np
        changes: dict[str, Any] = {"laplace": laplace, "candidates": None}
        if any(self.find_flat_priors(data)) and not on_host:
            # Rounding can end the search far along a separating direction, at a vast deviation.
            limit = _MAX_DEVIATION * jnp.sqrt(sampler.class_counts.sum())
            is_proper = converged & jnp.all(laplace.warp.scale < limit)
            changes["nan_if_invalid"] = jnp.where(is_proper, sampler.nan_if_invalid, jnp.nan)
        if modes is not None:
            changes["found_better_mode"] = modes.start_indices[0] > 0
            changes["modes"] = None if on_host and modes.count < 2 else modes  # to compile no jumps
        predictors = sampler.posterior.predictors
        coordinates = dataclasses.replace(
            predictors.coordinates, reparameterization=reparameterization
        )
        predictors = dataclasses.replace(predictors, coordinates=coordinates)
        posterior = dataclasses.replace(sampler.posterior, predictors=predictors)
        return dataclasses.replace(sampler, posterior=posterior, **changes)
