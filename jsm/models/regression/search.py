"""The mode search for a regression: its surrogate likelihood, its starts and its results."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsm import priors
from jsm.common.arrays import (
    AnyArray,
    branch,
    get_namespace,
    select_spaced_rows,
    select_tree,
    solve_upper,
)
from jsm.data.dataset import Data
from jsm.families import Family
from jsm.models.base import Evaluate
from jsm.models.modes import search
from jsm.models.modes.approximation import MAX_DIMENSION, Modes, SearchTarget, approximate_modes
from jsm.models.modes.levels import Levels, find_discordant_levels, propose_column_levels
from jsm.models.modes.pivots import Pivots, find_pivots
from jsm.models.modes.search import MAX_MODES, Fits, Objective
from jsm.models.modes.surrogates import MAX_NU, StudentSurrogate
from jsm.models.parts.dense import DenseBlock
from jsm.models.parts.rows import LeastSquares
from jsm.models.regression.design import DesignStatistics
from jsm.models.regression.least_squares import Start, estimate_sigma
from jsm.models.regression.sampler import RegressionSampler
from jsm.models.regression.specification import RegressionSpecification
from jsm.models.response import QUADRATURE_COST

_KNOWN_START_COUNT = 3  # the two robust fits, and least squares
_MIN_ROUGH_LEVERAGE = 0.012
_MIN_NU = 0.2
_FIRST_SIGMA2 = 0.03  # relative to the known fit's, which outliers may have inflated
_MIN_SIGMA_RATIO, _MIN_LOG_EVIDENCE = 2.0, 10.0


def needs_search(model: RegressionSpecification, data: Data) -> bool:
    has_coefficients = data.intercept or data.X.shape[1] > 0
    return has_coefficients and model.can_ignore_rows


def _get_censoring_sides(data: Data) -> AnyArray | None:
    """See `StudentSurrogate`. A response in a finite interval counts as exact."""
    if data.censoring is None:
        return None
    xp, (lower, upper) = get_namespace(data), data.excess_bounds
    return (xp.isinf(upper).astype(data.y.dtype) - xp.isinf(lower)) * data.observed


def _get_nu_bounds(errors: Family, like: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The surrogate's nu is the family's tail index. Without power tails it is free."""
    xp = get_namespace(like)
    least = errors.least_tail_index() + 0 * like
    is_fixed = (least < math.inf) & (errors.tail_parameter not in errors.priors)
    lower = xp.where(least < math.inf, xp.clip(least, _MIN_NU, MAX_NU), 1)
    return lower, xp.where(is_fixed, lower, MAX_NU)


def _get_sigma2_prior(sigma2: Any, unit: AnyArray) -> tuple[AnyArray, AnyArray] | None:
    if sigma2 is None:
        return 0 * unit, 0 * unit
    is_free = isinstance(sigma2, priors.InverseGamma | priors.Jeffreys)
    return (sigma2.shape, sigma2.scale / unit**2) if is_free else None


def _get_first_sigma2(sigma2: Any, unit: AnyArray, estimates: AnyArray) -> AnyArray:
    return (
        estimates if isinstance(sigma2, priors.Prior | None) else sigma2 / unit**2 + 0 * estimates
    )


@np.errstate(all="ignore")  # a start that overflows is discarded
def explore_modes(
    model: RegressionSpecification,
    data: Data,
    statistics: DesignStatistics,
    problem: LeastSquares,
    known: Start,
) -> Fits:
    """Fits to a sample of the rows, in the data's units, from starts around a `known` fit."""
    xp, (origin, unit, root) = get_namespace(problem), known
    size = min(search.get_sample_size(len(origin)), len(statistics.y))
    rows, included = select_spaced_rows(statistics.observed, size)
    share = included.sum(dtype=unit.dtype) / statistics.count
    basis = solve_upper(root, xp.eye(len(root), dtype=root.dtype)) / xp.sqrt(share)
    design = problem.design[rows] * included[:, None]
    # Free tails start at their heaviest, where the posterior has the most modes.
    nu = _get_nu_bounds(model.errors, unit)[0]
    surrogate = StudentSurrogate(
        (problem.response[rows] * included - design @ origin) / unit,
        included.astype(unit.dtype),
        statistics.rank,
        (nu, nu),
        _get_sigma2_prior(model.sigma2, unit),
        None if (sides := _get_censoring_sides(data)) is None else sides[rows],
    )
    # The prior is weakened in proportion to the sample.
    prior_rows = problem.prior_design @ basis
    prior_residuals = problem.prior_response - problem.prior_design @ origin
    prior = share * prior_rows.T @ prior_rows, share * prior_rows.T @ prior_residuals
    objective = search.build_objective(basis.T @ design.T / unit, surrogate, *prior)
    scales = xp.stack([_get_first_sigma2(model.sigma2, unit, _FIRST_SIGMA2 + 0 * unit), nu])
    of_y, of_x = statistics.y[rows] / statistics.y_spread, statistics.X[rows] / statistics.x_spread
    of_y, of_x = xp.minimum(abs(of_y), 1e6) ** 2, (xp.minimum(abs(of_x), 1e6) ** 2).sum(axis=1)
    remoteness = xp.stack([of_y, of_x, of_x + len(origin) * of_y / 2])
    fits = search.explore_modes(objective, scales, remoteness, MAX_MODES - _KNOWN_START_COUNT)
    units = xp.stack([unit**2, 1 + 0 * unit])
    return Fits(origin + fits.coefficients @ basis.T, fits.scales * units, fits.count)


def select_robust_fits(
    robust: Start, fits: Fits, problem: LeastSquares, statistics: DesignStatistics
) -> tuple[Start, AnyArray]:
    """The two robust fits, led by the search's best if its residuals are decisively smaller.

    Also whether it is. The default priors are scaled from the leading fit.
    """
    xp, coefficients = get_namespace(problem), fits.coefficients[0]
    sigma = estimate_sigma(problem, statistics, coefficients)
    ratio, degrees = robust.sigma[0] / sigma, statistics.count - statistics.rank
    is_better = (ratio > _MIN_SIGMA_RATIO) & (degrees * xp.log(ratio) > 2 * _MIN_LOG_EVIDENCE)
    # A constant fits tied responses exactly, which says nothing of the errors' scale.
    is_better &= 2 * (statistics.observed & (statistics.y == 0)).sum() <= statistics.count
    best = Start(coefficients, sigma, robust.precision_root[0] * ratio)
    led = Start(*(xp.stack([new, old[0]]) for new, old in zip(best, robust, strict=True)))
    return select_tree(is_better, led, robust), is_better


@np.errstate(all="ignore")
def refine_modes(
    model: RegressionSpecification,
    data: Data,
    statistics: DesignStatistics,
    dense: DenseBlock,
    robust: Start,
    explored: Fits,
) -> Fits:
    """The distinct modes of the surrogate on all the rows, in the sampler's coordinates."""
    xp, (regression, (origin, _, root, _, _, unit)) = get_namespace(dense), dense
    lower, upper = _get_nu_bounds(model.errors, unit)
    counts = statistics.observed.astype(unit.dtype)
    prior, sides = _get_sigma2_prior(model.sigma2, unit), _get_censoring_sides(data)
    surrogate = StudentSurrogate(
        regression.response, counts, statistics.rank, (lower, upper), prior, sides
    )
    prior = regression.prior_precision, regression.prior_shift
    objective = Objective(regression.columns, regression.products, surrogate, *prior)

    # From this sigma, every row has an equal weight, so the first step is least squares.
    wide = xp.minimum(abs(regression.response), 1e12) ** 2 @ counts / counts.sum()
    known = xp.concatenate([robust.coefficients, origin[None], explored.coefficients])
    sigma2 = [(robust.sigma / unit) ** 2, wide[None], explored.scales[:, 0] / unit**2]
    sigma2 = _get_first_sigma2(model.sigma2, unit, xp.concatenate(sigma2))
    nu = xp.where(xp.arange(MAX_MODES) == _KNOWN_START_COUNT - 1, upper, lower)
    scales = xp.stack([sigma2, nu], axis=1)
    starts = Fits((known - origin) @ root.T, scales, _KNOWN_START_COUNT + explored.count)
    return search.refine_modes(objective, starts)


@np.errstate(all="ignore")
def find_local_modes(
    data: Data, statistics: DesignStatistics, dense: DenseBlock, modes: Fits
) -> tuple[Levels | None, Pivots | None]:
    """The discordant levels and the pivots, at the mode with the least sigma.

    On the host either is None if there are none, so that its move is not compiled.
    """
    xp, regression, best = get_namespace(dense), dense.regression, _find_least_sigma(modes)
    sigma, nu = xp.sqrt(modes.scales[best, 0]), modes.scales[best, 1]
    residuals = (regression.response - modes.coefficients[best] @ regression.columns) / sigma
    if (sides := _get_censoring_sides(data)) is not None:
        residuals = xp.where(sides * residuals < 0, 0, residuals)
    proposed = propose_column_levels(
        data.X, statistics.x_centre, data.intercept, statistics.observed, residuals
    )
    proposed = proposed @ dense.whitening.inverse_basis.T
    columns, size = regression.columns, len(regression.columns)

    def find() -> tuple[Levels, Pivots]:
        levels = find_discordant_levels(columns, statistics.root_weights, residuals, nu, proposed)
        # The columns are in the sampler's unit, and the residuals in sigmas.
        levels = levels._replace(shifts=levels.shifts * sigma)
        return levels, find_pivots(columns / sigma, regression.prior_precision, residuals, nu)

    # Whitened columns give the leverages roughly, without a Gram matrix.
    has_leverage = (columns * columns).sum(axis=0).max() > _MIN_ROUGH_LEVERAGE * sigma**2
    empty = Levels.empty(size, residuals), Pivots.empty(residuals)
    levels, pivots = branch(has_leverage | xp.any(proposed != 0), find, lambda: empty)
    if xp is np:
        return levels if levels.count else None, pivots if pivots.count else None
    return levels, pivots


def approximate_candidates(sampler: RegressionSampler) -> Modes:
    """The modes of the model's own posterior, from those of the surrogate if there are several."""
    candidates, posterior, scales = (
        sampler.starts.candidates,
        sampler.posterior,
        sampler.posterior.scales,
    )
    assert candidates is not None
    get_states = jax.vmap(sampler.starts.get_candidate_state, (None, 0))
    starts = posterior.flatten_state(get_states(scales, jnp.arange(len(candidates.scales))))
    is_scale = np.arange(starts.shape[1]) < scales.size
    deviations = jnp.where(
        is_scale, sampler.initial_proposal_size_and_scale[1], jnp.sqrt(candidates.scales[:, :1])
    )
    is_closed_form = sampler.can_jump and not posterior.likelihood.is_censored
    target = SearchTarget(
        posterior.compute_marginal_density,
        posterior.is_smooth,
        scales.size,
        posterior.workspace_size * (1 if is_closed_form else QUADRATURE_COST),
        lambda position: sampler.diagnostics.rank * position[0] * scales.free_sigma,
    )
    return branch(
        candidates.count > (0 if sampler.jumps_in_one_mode else 1),
        lambda: approximate_modes(target, starts, deviations, candidates.count)[0],
        lambda: Modes.empty(len(starts), starts[0]),
    )


def replace_levels_with_starts(sampler: RegressionSampler) -> RegressionSampler:
    """For chains that cannot shift levels: start some at the best fit shifted along each level, so
    that R-hat shows those modes."""
    candidates, levels = sampler.starts.candidates, sampler.levels
    if candidates is None or levels is None:
        return sampler
    xp, best = get_namespace(candidates), _find_least_sigma(candidates)
    index = xp.arange(MAX_MODES) - candidates.count
    level = xp.clip(index, 0, len(levels.shifts) - 1)
    shifted = candidates.coefficients[best] + levels.shifts[level, :1] * levels.directions[level]
    filled = select_tree(index[:, None] < 0, candidates[:2], (shifted, candidates.scales[best]))
    count = xp.minimum(candidates.count + levels.count, MAX_MODES)
    starts = sampler.starts._replace(candidates=Fits(filled[0], filled[1], count))
    return dataclasses.replace(sampler, starts=starts, levels=None)


def _find_least_sigma(fits: Fits) -> AnyArray:
    xp = get_namespace(fits)
    return xp.argmin(xp.where(xp.arange(MAX_MODES) < fits.count, fits.scales[:, 0], xp.inf))


def attach_modes(sampler: RegressionSampler, evaluate: Evaluate) -> RegressionSampler:
    """On the host, what the data do not need is left out, so that it is not compiled."""
    if not sampler.can_jump:
        sampler = replace_levels_with_starts(sampler)
    on_host, candidates = get_namespace(sampler) is np, sampler.starts.candidates
    if candidates is None or (on_host and candidates.count < 2):
        return _attach_single_mode(sampler, evaluate)
    if sampler.posterior.dimension > MAX_DIMENSION:
        return sampler
    modes = evaluate(approximate_candidates, sampler)
    kept: Modes | None = modes
    if on_host and modes.count < 2:
        first = jax.tree.map(lambda x: x[:1] if x.ndim else x, modes)
        kept = first if sampler.jumps_in_one_mode else None
    # Chains start in the modes that were kept, and any that are left over in the best.
    order = modes.start_indices
    candidates = Fits(candidates.coefficients[order], candidates.scales[order], candidates.count)
    return dataclasses.replace(
        sampler,
        starts=sampler.starts._replace(candidates=candidates),
        modes=kept,
        found_better_mode=sampler.found_better_mode | (order[0] > 0),
    )


def _attach_single_mode(sampler: RegressionSampler, evaluate: Evaluate) -> RegressionSampler:
    """Without the candidates, and with the mode's approximation only if the sweep uses it."""
    xp, starts = get_namespace(sampler), sampler.starts
    result = dataclasses.replace(sampler, starts=starts._replace(candidates=None))
    if not (sampler.jumps_in_one_mode and 0 < sampler.posterior.dimension <= MAX_DIMENSION):
        return result
    # Without a search, Newton's method starts at the origin, which is a rough fit.
    zeros = 0 * starts.coefficients
    first = Fits(zeros, xp.ones((2, 2), zeros.dtype), xp.ones((), xp.int32))
    first = first if starts.candidates is None else starts.candidates
    first = Fits(first.coefficients[:1], first.scales[:1], first.count)
    searched = dataclasses.replace(sampler, starts=starts._replace(candidates=first))
    return dataclasses.replace(result, modes=evaluate(approximate_candidates, searched))
