"""Default priors for a categorical model: proper under separation, and weak everywhere else."""

from typing import NamedTuple

from jsm import priors
from jsm.common.arrays import (
    AnyArray,
    branch,
    compute_triangular_factor,
    for_each,
    get_namespace,
    reduce_rows,
    repeat,
    solve_upper,
)
from jsm.data.dataset import Data
from jsm.models.regression.design import DesignStatistics

_SLOPE_SD, _LEVEL_SD = 5.0, 20.0  # in logits, of a standardised slope and at the centre of X
_RIDGE_SD = 2.5  # in logits, of a standardised slope that the data leave undetermined
_MIN_EVENTS_PER_SLOPE, _MIN_SLOPE_COUNT = 10, 8
_MIN_LOG_BAYES_FACTOR = 3.0  # in favour of that ridge
_DUMMY_MASS, _MAX_ADDED_MASS = 0.25, 3.0
_PILOT_PRECISION = 1e-4  # relative to the prior's
_PILOT_STEPS = 16
_STEP_LENGTHS = (0.0, 0.05, 0.3, 1.0, 2.5)
_MIN_Z_SCORE = 2.0  # standard errors


class Splits(NamedTuple):
    """Binomial views of the response, shaped (split, row), with the rows' offset."""

    successes: AnyArray
    trials: AnyArray
    offset: AnyArray


def mask_splits(data: Data, successes: AnyArray, trials: AnyArray, offset: AnyArray) -> Splits:
    """With zeros in the rows that do not count, and the data's offset added to `offset`."""
    views = successes, trials, offset if data.offset is None else offset + data.offset
    xp, dtype = get_namespace(data), data.class_counts.dtype
    return Splits(*(xp.where(data.observed, each, 0).astype(dtype) for each in views))


class _Pilot(NamedTuple):
    """A penalised logit fit."""

    coefficients: AnyArray
    root: AnyArray  # of the precision at the fit
    loss: AnyArray  # the negative log likelihood plus the penalty


def build_default_priors(
    statistics: DesignStatistics, X: AnyArray, splits: Splits, unit: AnyArray
) -> tuple[priors.MultivariateNormal | None, priors.CentredNormal, AnyArray]:
    """For the slopes and the intercept, under a link on which one logit is `unit`.

    They come from X alone, and are widened to take in whatever a pilot fit finds clearly. Where the
    data are separated or scarce, a ridge may replace that. The last result says whether it does.
    """
    xp, first = get_namespace(X), int(statistics.intercept)
    root = _compute_slope_root(statistics, X)
    basis = solve_upper(root, xp.eye(len(root), dtype=root.dtype))
    design = xp.concatenate(
        [_LEVEL_SD * statistics.design[:, :first], statistics.X @ basis], axis=1
    )

    def analyse(k: AnyArray) -> tuple[AnyArray, AnyArray]:
        return _analyse_split(design, splits.successes[k], splits.trials[k], splits.offset)

    fits, projections = for_each(analyse, xp.arange(len(splits.trials)))
    standardised = xp.pad(statistics.x_spread[:, None] * basis, ((0, 0), (first, 0)))
    identity = xp.eye(design.shape[1], dtype=root.dtype)
    # With few events for each of many slopes, chance alone gives large opposed estimates.
    events = xp.minimum(
        splits.successes.sum(axis=1), (splits.trials - splits.successes).sum(axis=1)
    )
    is_scarce = (events < _MIN_EVENTS_PER_SLOPE * len(root)) & (len(root) >= _MIN_SLOPE_COUNT)
    projections = xp.where(is_scarce[:, None, None], identity, projections)
    ridge = standardised @ projections.mean(axis=0) / _RIDGE_SD
    ridged = compute_triangular_factor(xp.concatenate([identity[first:], ridge])[:, first:])
    # In these coordinates the prior's covariance goes from I to I + the fits' outer products.
    variances, axes = xp.linalg.eigh(fits[:, first:].T @ fits[:, first:])
    widened = (axes / xp.sqrt(1 + abs(variances))) @ axes.T
    has_ridge = branch(
        xp.any(projections[:, first:] != 0),
        lambda: _is_ridge_supported(design, splits, xp.stack([widened, ridged])),
        lambda: xp.asarray(False),
    )
    root = xp.where(has_ridge, ridged, widened) @ root
    level_sd = _LEVEL_SD * xp.sqrt(1 + xp.max(fits[:, :first] ** 2, initial=0))
    zero, at = 0 * statistics.count, statistics.x_centre if len(root) else 0 * statistics.count
    beta = priors.MultivariateNormal(zero, root / unit) if len(root) else None
    return beta, priors.CentredNormal(zero, unit * level_sd, at), has_ridge


def _compute_slope_root(statistics: DesignStatistics, X: AnyArray) -> AnyArray:
    """Of the precision X'WX / (n sd^2), where W adds to the rows that have a rare dummy.

    Otherwise such a dummy, if it separates the classes, could have a coefficient of hundreds.
    Weighting rows keeps the prior free of how the other columns are centred or combined.
    """
    xp, flat, observed = (
        get_namespace(X),
        statistics.flat_axes[:, None],
        statistics.observed[:, None],
    )
    if not X.shape[1]:
        return statistics.axes
    ones = (X == 1) & observed
    shares = ones.sum(axis=0, dtype=X.dtype) / statistics.count
    is_dummy = xp.all(ones | (X == 0) | ~observed, axis=0) & (shares > 0) & (shares < 1)
    own_shares = xp.where(is_dummy & observed, xp.where(ones, shares, 1 - shares), 1)
    added = xp.maximum(_DUMMY_MASS / own_shares.min(axis=1) - 1, 0) / statistics.count
    added = added / xp.maximum(added.sum() / _MAX_ADDED_MASS, 1)
    extra = (
        (xp.sqrt(added) * statistics.leverage_weights)[:, None] * statistics.X / statistics.x_spread
    )
    plain = xp.where(flat, 1, statistics.deviations[:, None]) * statistics.axes
    return (
        compute_triangular_factor(xp.concatenate([plain, extra])) * statistics.x_spread / _SLOPE_SD
    )


def _analyse_split(
    design: AnyArray, successes: AnyArray, trials: AnyArray, offset: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """A logit fit under a far weaker prior, less its components of under two standard errors, and
    the projection on the directions in which the data say less than the prior.

    Along a separating direction the standard error outgrows the estimate (Hauck and Donner 1977).
    """
    xp, size = get_namespace(design), design.shape[1]
    if not size:
        return design[0], design[:0]
    penalty = _PILOT_PRECISION**0.5 * xp.eye(size, dtype=design.dtype)
    pilot = _fit_logit(design, successes, trials, offset, penalty)
    _, precisions, axes = xp.linalg.svd(pilot.root)
    components = axes @ pilot.coefficients
    kept = 1 - (_MIN_Z_SCORE / xp.maximum(abs(components) * precisions, _MIN_Z_SCORE)) ** 2
    return (components * kept) @ axes, (axes.T * ((precisions < 1) & (kept == 0))) @ axes


def _is_ridge_supported(design: AnyArray, splits: Splits, slope_roots: AnyArray) -> AnyArray:
    """Whether the second of two priors, given by their precision roots, has far more evidence by
    Laplace's method. A ridge has less if the boundary needs large or opposed coefficients."""
    xp, size = get_namespace(design), design.shape[1]
    first = size - slope_roots.shape[-1]
    roots = xp.pad(slope_roots, ((0, 0), (first, 0), (first, 0)))
    roots = roots + xp.diag((xp.arange(size) < first).astype(design.dtype))

    def compute_log_evidence(index: AnyArray) -> AnyArray:
        k, root = index // 2, roots[index % 2]
        pilot = _fit_logit(design, splits.successes[k], splits.trials[k], splits.offset, root)
        ratios = xp.diag(compute_triangular_factor(root)) / xp.diag(pilot.root)
        return xp.log(abs(ratios)).sum() - pilot.loss

    evidences = for_each(compute_log_evidence, xp.arange(2 * len(splits.trials)))
    return (evidences[1::2] - evidences[::2]).sum() > _MIN_LOG_BAYES_FACTOR


def _fit_logit(
    design: AnyArray, successes: AnyArray, trials: AnyArray, offset: AnyArray, penalty: AnyArray
) -> _Pilot:
    """By Newton's method, under a normal prior about zero whose precision root is `penalty`."""
    xp, size = get_namespace(design), design.shape[1]
    lengths = xp.asarray(_STEP_LENGTHS, design.dtype)

    def compute_root_and_probabilities(eta: AnyArray) -> tuple[AnyArray, AnyArray]:
        tanh = xp.tanh(eta / 2)
        roots = xp.sqrt(trials * (1 - tanh * tanh) / 4)
        rows = reduce_rows(lambda i: design[i] * roots[i, None], design)
        return compute_triangular_factor(xp.concatenate([rows, penalty])), (1 + tanh) / 2

    def solve(root: AnyArray, gradient: AnyArray) -> AnyArray:
        inverse = solve_upper(root, xp.eye(size, dtype=design.dtype))
        return inverse @ (gradient @ inverse)

    def compute_losses(fits: AnyArray) -> AnyArray:
        eta = fits @ design.T + offset
        losses = (trials * xp.logaddexp(0, eta) - successes * eta).sum(axis=-1)
        return losses + ((fits @ penalty.T) ** 2).sum(axis=-1) / 2

    def improve(fit: AnyArray) -> AnyArray:
        root, probabilities = compute_root_and_probabilities(design @ fit + offset)
        step = solve(
            root, (successes - trials * probabilities) @ design - (penalty @ fit) @ penalty
        )
        fits = fit + lengths[:, None] * step
        return fits[xp.argmin(compute_losses(fits))]

    # The start cancels as much of the offset as the columns can.
    root, _ = compute_root_and_probabilities(0 * offset)
    fit = repeat(_PILOT_STEPS, improve, solve(root, -(trials * offset / 4) @ design))
    return _Pilot(
        fit, compute_root_and_probabilities(design @ fit + offset)[0], compute_losses(fit)
    )
