"""A rough fit by reweighted least squares, which sets the sampler's origin and units.

Coefficients here are those of the centred data: first the fitted value at the centre, less the
centre of y, and then the slopes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jsm import priors
from jsm.common.arrays import (
    AnyArray,
    for_each,
    get_namespace,
    repeat,
    select_order_statistic,
)
from jsm.distributions.base import GaussianPrior
from jsm.distributions.coefficients import broadcast_per_column
from jsm.families import Family
from jsm.models.parts.rows import LeastSquares
from jsm.models.regression.design import MAD_TO_SD, DesignStatistics, build_default_beta

_ROBUST_STEPS = 8
_FAMILY_STEPS = 3
_CENSORED_WEIGHT = 0.03  # censored rows often tie at a limit, which a robust fit would settle on
_CENTRAL = 3.0  # spreads of X, beyond which the cautious fit ignores a row


class Start(NamedTuple):
    coefficients: AnyArray
    sigma: AnyArray
    precision_root: AnyArray

    @property
    def leading(self) -> "Start":
        """The first of stacked fits."""
        return Start(*(part[0] for part in self))


def build_problem(
    statistics: DesignStatistics, beta: GaussianPrior | None, intercept: Any
) -> LeastSquares:
    weights, prior = statistics.root_weights, build_centred_prior_rows(statistics, beta, intercept)
    return LeastSquares(statistics.design * weights[:, None], statistics.y * weights, *prior)


def build_centred_prior_rows(
    statistics: DesignStatistics, beta: GaussianPrior | None, intercept: Any
) -> tuple[Any, Any]:
    intercept = intercept if statistics.intercept else None
    return build_prior_rows(beta, intercept, statistics.y_centre, statistics.x_centre)


def build_prior_rows(
    beta: GaussianPrior | None, intercept: Any, y_centre: AnyArray, x_centre: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """A root R of the prior precision of the centred coefficients, and R times their prior mean.

    `intercept` is None if the model has none.
    """
    xp, p, dtype = get_namespace(x_centre), len(x_centre), x_centre.dtype
    mean, rows = (beta or priors.Flat()).mean_and_root(p, xp, dtype)
    targets = rows @ mean
    if intercept is not None:
        mean, root = intercept.mean_and_root(1, xp, dtype)
        at = (
            broadcast_per_column(intercept, "at", p, xp)
            if isinstance(intercept, priors.CentredNormal)
            else 0
        )
        first = root * xp.concatenate([xp.ones(1, dtype), at - x_centre])
        rows = xp.concatenate([first, xp.concatenate([xp.zeros((p, 1), dtype), rows], axis=1)])
        targets = xp.concatenate([root[0] * (mean - y_centre), targets])
    return rows, targets


def fit_robust_starts(problem: LeastSquares, statistics: DesignStatistics) -> Start:
    """Two robust fits, stacked with the closer one first.

    One trusts the rows that are far out in X, and one does not. Where such rows are outliers, the
    posterior has a mode near each.
    """
    xp, p, y_spread = (
        get_namespace(problem),
        problem.design.shape[1],
        _compute_weighted_spread(statistics),
    )
    first = Start(xp.zeros(p, y_spread.dtype), y_spread, xp.eye(p, dtype=y_spread.dtype))
    stages = [(problem, statistics, _ROBUST_STEPS)]
    if (sample := statistics.sample_rows()) is not None:
        # The weak prior is for columns that the sample misses. One step on all rows fits them.
        weak = (
            build_default_beta(statistics, statistics.y_spread)
            if len(statistics.x_centre)
            else None
        )
        few = build_problem(sample, weak, priors.Flat())
        stages = [(few, sample, _ROBUST_STEPS), (problem, statistics, 1)]

    def fit(cautious: AnyArray) -> Start:
        start = first
        for rows, own, steps in stages:
            start = repeat(steps, _build_robust_step(rows, own, cautious), start)
        return start

    fits = for_each(fit, xp.array([False, True]))
    return Start(*(xp.where(fits.sigma[1] < fits.sigma[0], part[::-1], part) for part in fits))


def _build_robust_step(
    problem: LeastSquares, statistics: DesignStatistics, cautious: AnyArray
) -> Callable[[Start], Start]:
    """Towards a fit that outlying values of y barely move, with its median residual as sigma."""
    xp = get_namespace(problem)
    central = 1 / (1 + xp.minimum(statistics.max_robust_z_scores / _CENTRAL, 1e4) ** 4)
    row_weights = xp.minimum(statistics.leverage_weights, xp.where(cautious, central, 1))
    row_weights = xp.where(_is_located(statistics), row_weights, _CENSORED_WEIGHT * row_weights)

    def step(start: Start) -> Start:
        standardised = problem.residuals(start.coefficients) / start.sigma
        scales = row_weights / xp.hypot(1, standardised / 2) / start.sigma
        coefficients, root = problem.improve(start.coefficients, scales)
        return Start(coefficients, estimate_sigma(problem, statistics, coefficients), root)

    return step


def _is_located(statistics: DesignStatistics) -> AnyArray:
    """Whether each response is known exactly, or within a finite interval."""
    return statistics.uncensored | (statistics.half_widths > 0)


def estimate_sigma(
    problem: LeastSquares, statistics: DesignStatistics, coefficients: AnyArray
) -> AnyArray:
    """From the median absolute residual."""
    xp, located = get_namespace(problem), _is_located(statistics)
    # Up to p residuals can be made zero, so the median is taken among the others.
    count = located.sum(dtype=statistics.y.dtype)
    rank = xp.minimum((count + statistics.rank) // 2, count - 1)
    # The middles of intervals tie, but that is no exact fit.
    least_sizes = statistics.half_widths * statistics.root_weights / 4
    sizes = xp.maximum(abs(problem.residuals(coefficients)), least_sizes)
    sigma = MAD_TO_SD * select_order_statistic(sizes, located, rank)
    sigma = xp.where(count > statistics.rank, sigma, _compute_weighted_spread(statistics))
    return xp.maximum(sigma, _compute_resolution(statistics))


def refine_start(
    start: Start, problem: LeastSquares, statistics: DesignStatistics, errors: Family, sigma2: Any
) -> Start:
    """EM steps under the model's own errors, which may follow rows that the robust fit ignored."""
    xp = get_namespace(problem)
    errors = errors.with_values({name: prior.typical for name, prior in errors.priors.items()})

    def step(start: Start) -> Start:
        residuals = problem.residuals(start.coefficients)
        weights = errors.approximate_weight(residuals / start.sigma).astype(residuals.dtype)
        if isinstance(sigma2, priors.InverseGamma | priors.Jeffreys):
            squares = 2 * sigma2.scale + (weights * residuals * residuals).sum()
            sigma = xp.sqrt(squares / (2 * sigma2.shape + statistics.count))
        else:
            sigma = xp.sqrt(sigma2)
        sigma = xp.maximum(sigma, _compute_resolution(statistics))
        coefficients, root = problem.improve(start.coefficients, xp.sqrt(weights) / sigma)
        return Start(coefficients, sigma, root)

    return repeat(_FAMILY_STEPS, step, start)


def count_exactly_fitted(
    start: Start, problem: LeastSquares, statistics: DesignStatistics
) -> AnyArray:
    """How many rows lie on the start's plane, to within rounding."""
    xp = get_namespace(problem)
    slopes = start.coefficients[int(statistics.intercept) :]
    sizes = abs(statistics.y_centre) + abs(statistics.x_centre) @ abs(slopes)
    # Float32 inputs were rounded only once, and a wider margin would take in real residuals.
    sizes = sizes * statistics.root_weights * (1 if sizes.dtype.itemsize == 8 else 1 / 16)
    sizes = sizes + abs(problem.design) @ abs(start.coefficients)
    tolerance = 4 * _compute_resolution(statistics) + 16 * xp.finfo(sizes.dtype).eps * sizes
    on_plane = abs(problem.residuals(start.coefficients)) <= tolerance
    return (on_plane & statistics.uncensored).sum(dtype=sizes.dtype)


def _compute_weighted_spread(statistics: DesignStatistics) -> AnyArray:
    xp = get_namespace(statistics.y)
    log_weights = xp.log(xp.where(statistics.observed, statistics.root_weights, 1))
    return statistics.y_spread * xp.exp(log_weights.sum() / statistics.count)


def _compute_resolution(statistics: DesignStatistics) -> AnyArray:
    """The least sigma that rounding lets a fit tell from zero."""
    return (
        16
        * get_namespace(statistics.y).finfo(statistics.y.dtype).eps
        * _compute_weighted_spread(statistics)
    )
