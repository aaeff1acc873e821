"""Setting up a regression on data: its default priors, its coordinates and its starts."""

import dataclasses
import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from jsm import priors
from jsm.common.arrays import AnyArray, get_namespace, solve_upper
from jsm.common.errors import InputError
from jsm.common.parameters import Parametrised
from jsm.data.dataset import Data
from jsm.families import Family
from jsm.models.modes.search import Fits
from jsm.models.parts.dense import DenseBlock, WhiteningTransform
from jsm.models.parts.errors import ErrorScale
from jsm.models.parts.rows import LeastSquares
from jsm.models.predictor import LinearPredictor
from jsm.models.regression import checks, design, least_squares, search
from jsm.models.regression.clipping import Clipping, clip_remote_responses
from jsm.models.regression.least_squares import Start
from jsm.models.regression.likelihood import ContinuousLikelihood, is_conjugate
from jsm.models.regression.posterior import RegressionPosterior
from jsm.models.regression.sampler import RegressionSampler
from jsm.models.regression.specification import RegressionSpecification
from jsm.models.regression.starts import Starts


class Setup(NamedTuple):
    model: RegressionSpecification  # with every prior explicit
    statistics: design.DesignStatistics
    problem: LeastSquares
    robust: Start  # two of them, the closer first
    diagnostics: checks.DesignDiagnostics
    explored: Fits | None
    is_improved: AnyArray  # whether the search replaced the first robust fit
    clipping: Clipping | None

    def build_whitening(self, data: Data, refine: bool = True) -> WhiteningTransform:
        """About the leading robust fit, which EM steps under the model's errors may `refine`."""
        model, statistics, start = self.model, self.statistics, self.robust.leading
        if refine:
            start = least_squares.refine_start(
                start, self.problem, statistics, model.errors, model.sigma2
            )
        (origin, unit, root), xp = start, get_namespace(data)
        basis = solve_upper(root, xp.eye(len(root), dtype=root.dtype))
        # Under a trace nothing can be raised, so a bad value makes every draw NaN.
        unit = xp.where(_is_valid(model, data, self.diagnostics), unit, xp.nan)
        return WhiteningTransform(
            origin, basis, root, statistics.y_centre, statistics.x_centre, unit
        )


def compute_setup(model: RegressionSpecification, data: Data, searching: bool = True) -> Setup:
    """The model with explicit priors, and the rough fits that they are scaled from."""
    statistics, diagnostics = checks.diagnose_design(data, model.improper_priors)
    if model.can_ignore_rows:
        diagnostics = diagnostics._replace(ties=checks.find_ties(data))
    # The defaults come from fits whose only prior is on what the data cannot determine.
    has_beta = data.X.shape[1] > 0
    guard = design.build_default_beta(statistics, math.inf) if has_beta else None
    unguided = least_squares.build_problem(statistics, guard, priors.Flat())

    def build_problem(*given: Any) -> LeastSquares:
        return LeastSquares(
            *unguided[:2], *least_squares.build_centred_prior_rows(statistics, *given)
        )

    robust, explored, is_improved = (
        least_squares.fit_robust_starts(unguided, statistics),
        None,
        None,
    )
    if searching and search.needs_search(model, data):
        beta = (model.beta or guard) if has_beta else None
        guided = build_problem(beta, model.intercept or priors.Flat())
        explored = search.explore_modes(model, data, statistics, guided, robust.leading)
        robust, is_improved = search.select_robust_fits(robust, explored, unguided, statistics)
    closest = rough = robust.leading
    exact_count = least_squares.count_exactly_fitted(closest, unguided, statistics)
    diagnostics = diagnostics._replace(exact_count=exact_count)
    checks.check_posterior_propriety(model.improper_priors, diagnostics, data)
    clipping = None
    if model.adjusts_draws:
        quantile = model.errors.values["quantile"]
        clipping = clip_remote_responses(quantile, data, unguided, statistics, closest)
        diagnostics = diagnostics.include_revision(clipping.is_clipped.any())
        unguided = unguided._replace(response=clipping.response)
    if (sigma2 := model.sigma2) is None:
        sigma2 = design.build_default_sigma2(closest.sigma * model.errors.get_sigma_ratio())
    if (has_beta and model.beta is None) or (data.intercept and model.intercept is None):
        rough = least_squares.refine_start(closest, unguided, statistics, model.errors, sigma2)
    prior_scale = design.compute_prior_scale(statistics, rough.coefficients)
    beta = (model.beta or design.build_default_beta(statistics, prior_scale)) if has_beta else None
    intercept = model.intercept or design.build_default_intercept(statistics, prior_scale)
    intercept = intercept if data.intercept else None
    model = dataclasses.replace(model, beta=beta, intercept=intercept, sigma2=sigma2)
    problem = build_problem(beta, intercept)
    return Setup(model, statistics, problem, robust, diagnostics, explored, is_improved, clipping)


def bind_dense(
    model: RegressionSpecification,
    data: Data,
    sampling: bool = True,
    refine: bool = True,
    searching: bool = True,
) -> RegressionSampler:
    """Without a shrinkage prior, and without weighing the modes.

    Unless `sampling`, rows are not compressed, and the coefficients have no skew offset.
    """
    setup = compute_setup(model, data, searching)
    xp, whitening = get_namespace(data), setup.build_whitening(data, refine)
    setup = setup._replace(statistics=setup.statistics._replace(X=None))  # to free its memory
    model, statistics, problem, robust, diagnostics, explored, is_improved, _ = setup
    compress = sampling and is_conjugate(model.errors, data)
    dense = DenseBlock.build(problem, whitening, compress)
    coefficients = (robust.coefficients - whitening.origin) @ whitening.inverse_basis.T
    starts = Starts(coefficients, xp.log(robust.sigma / whitening.unit))
    levels = pivots = direction = None
    if explored is not None:
        candidates = search.refine_modes(model, data, statistics, dense, robust, explored)
        starts = starts._replace(candidates=candidates)
        if sampling and data.X.shape[1]:
            levels, pivots = search.find_local_modes(data, statistics, dense, candidates)
    if sampling and type(model.errors).centre is not Family.centre:
        columns, _, prior_precision, *_ = dense.regression
        direction = xp.linalg.solve(columns @ columns.T + prior_precision, columns.sum(axis=1))
    scales = ErrorScale(model.errors, model.sigma2, whitening.unit)
    likelihood = ContinuousLikelihood.build(
        scales, data, statistics.interval_shifts, model.shared_scale
    )
    posterior = RegressionPosterior(LinearPredictor(dense), likelihood, direction)
    return RegressionSampler(
        model, posterior, starts, diagnostics, pivots=pivots, levels=levels,
        found_better_mode=is_improved,
    )  # fmt: skip


def reject_ties(model: RegressionSpecification, sampler: RegressionSampler) -> RegressionSampler:
    """Raise, or under a trace make every draw NaN, if tied responses collapse a default sigma.

    The default prior follows the residuals, so it cannot hold sigma when a constant fits most rows.
    """
    if model.sigma2 is not None:
        return sampler
    xp, collapses = get_namespace(sampler), checks.do_ties_dominate(model, sampler.diagnostics)
    if xp is np and collapses:
        raise InputError(checks.describe_ties(sampler.diagnostics))
    unit = xp.where(collapses, xp.nan, sampler.posterior.scales.unit)
    return replace_posterior(sampler, sampler.posterior.predictor, unit=unit)


def replace_posterior(
    sampler: RegressionSampler, predictor: LinearPredictor, **scale_fields: AnyArray
) -> RegressionSampler:
    """With another predictor, and with other values for some fields of the `ErrorScale`."""
    posterior = sampler.posterior
    likelihood = dataclasses.replace(
        posterior.likelihood, scales=posterior.scales._replace(**scale_fields)
    )
    posterior = dataclasses.replace(posterior, predictor=predictor, likelihood=likelihood)
    return dataclasses.replace(sampler, posterior=posterior)


def _is_valid(
    model: RegressionSpecification, data: Data, diagnostics: checks.DesignDiagnostics
) -> AnyArray:
    parts = (model.errors, model.beta, model.intercept, model.sigma2)
    flags = [part.in_range() for part in parts if isinstance(part, Parametrised)]
    causes = checks.find_improprieties(model.improper_priors, diagnostics, data.intercept)
    return functools.reduce(operator.and_, [*flags, *(~x for x in causes.values()), data.is_valid])
