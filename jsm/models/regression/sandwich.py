"""The covariance adjustment of quantile regression's draws (Yang, Wang and He 2016).

The asymmetric Laplace likelihood is a working one, so the posterior covariance S is not that of the
estimate. That is S (B + P) S, where B is the variance of the score and P the prior's precision.
"""

import copy
from typing import Any

import jax
import jax.numpy as jnp

from jsm.common.arrays import AnyArray, branch, get_namespace
from jsm.data.dataset import Data
from jsm.models.base import State
from jsm.models.parts.rows import compute_root_weights
from jsm.models.regression.least_squares import build_prior_rows
from jsm.models.regression.specification import RegressionSpecification
from jsm.runtime.programs import entry_point
from jsm_kernels.conditionals.coefficients import WhitenedRegression
from jsm_kernels.quantile_fit import run_interior_point

_NARROW_FACTOR = 0.7
_RIDGE_PENALTY = 1e-6  # in posterior precisions, for a singular S


def adjust_coefficients(model: RegressionSpecification, draws: State, data: Data) -> State:
    """Map the intercept and beta linearly about their mean, so that they have that covariance.

    Where sigma is far above the local spread, the posterior is wide and skewed, and its mean is not
    the estimate. So in a direction that is narrowed much, the centre moves to the mode.
    `model` has explicit priors. Draws are shaped (chain, draw, ...), and a failed chain stays NaN.
    """
    xp, dtype = get_namespace(draws), data.y.dtype
    names = [name for name in ("intercept", "beta") if name in draws]
    shape = draws[names[0]].shape[:2]
    table = xp.concatenate([draws[n].reshape(shape[0] * shape[1], -1) for n in names], axis=1)
    is_finite = xp.isfinite(table).all(axis=1, keepdims=True)
    count = xp.maximum(is_finite.sum(dtype=dtype), 1)

    def average(values: AnyArray) -> AnyArray:
        values = values.reshape(len(table), -1).astype(dtype)
        return xp.where(is_finite, values, 0).sum(axis=0) / count

    mean = average(table)
    centred = xp.where(is_finite, table - mean, 0) / xp.sqrt(count)
    spreads = xp.linalg.norm(centred, axis=0)
    spreads = xp.where(spreads > 0, spreads, 1)
    # The rows of `root` are a square root of S. Nothing is inverted, so S may be singular.
    white, singular_values, axes = xp.linalg.svd(centred / spreads, full_matrices=False)
    root = singular_values[:, None] * axes * spreads

    first = int(data.intercept)
    means = {
        name: average(draws[name]).reshape(draws[name].shape[2:])
        for name in (*names, *{"sigma"} & set(draws))
    }
    design = xp.where(data.observed[:, None], data.design, 0)
    scores = root @ design.T * _compute_score_deviations(model, means, data)
    beta = None if model.shrinks else model.beta  # a shrinkage prior has no fixed P
    prior_rows, prior_targets = build_prior_rows(beta, model.intercept, 0, 0 * mean[first:])
    of_prior = root @ prior_rows.T
    variances, axes = xp.linalg.eigh(scores @ scores.T + of_prior @ of_prior.T)
    # Narrowing needs the mode, which is a linear program only for exact rows and a fixed P.
    can_narrow = data.censoring is None and not model.shrinks
    factors, centre = xp.sqrt(xp.maximum(variances, 0 if can_narrow else 1)), mean
    if can_narrow:

        def move_to_mode() -> AnyArray:
            sigma = _get_sigma(model, means)
            prior = of_prior @ of_prior.T, of_prior @ (prior_targets - prior_rows @ mean)
            mode = _find_mode(
                model.errors.values["quantile"], data, design @ mean, root @ design.T, sigma, prior
            )
            shares = 1 - xp.minimum(factors / _NARROW_FACTOR, 1) ** 2
            return mean + (mode @ axes * shares) @ axes.T @ root

        centre = branch((factors < _NARROW_FACTOR).any(), move_to_mode, lambda: mean)
    adjusted = centre + xp.sqrt(count) * white @ ((axes * factors) @ axes.T @ root)
    adjusted = xp.where(is_finite, adjusted, table).astype(table.dtype)
    parts = {"intercept": adjusted[:, :first], "beta": adjusted[:, first:]}
    return draws | {name: parts[name].reshape(draws[name].shape) for name in names}


def _find_mode(
    quantile: AnyArray, data: Data, fitted: AnyArray, columns: AnyArray, sigma: AnyArray, prior: Any
) -> AnyArray:
    """Of the coefficients of `columns`, given the precision and the shift of their `prior`."""
    xp, scales = get_namespace(data), compute_root_weights(data) / sigma
    y = data.y if data.offset is None else data.y - data.offset
    response = xp.where(data.observed, y - fitted, 0) * scales
    precision = prior[0] + _RIDGE_PENALTY * xp.eye(len(columns), dtype=y.dtype)
    regression = WhitenedRegression(columns * scales, response, precision, prior[1], None)
    return run_interior_point(regression, 0 * prior[1], 1 - quantile, quantile)


def _get_sigma(model: RegressionSpecification, means: State) -> AnyArray:
    return means["sigma"] if "sigma" in means else model.sigma2**0.5


def _compute_score_deviations(model: RegressionSpecification, means: State, data: Data) -> AnyArray:
    """Of each row's log likelihood's derivative in its fitted value."""
    xp, quantile = get_namespace(data), model.errors.values["quantile"]
    if data.censoring is None:
        return (
            xp.sqrt(quantile * (1 - quantile))
            * compute_root_weights(data)
            / _get_sigma(model, means)
        )
    # Their variance then depends on how rows are censored, so each row's own score stands for it.
    zeros = xp.zeros_like(data.y)
    return xp.where(data.observed, abs(xp.asarray(_compute_scores(model, means, data, zeros))), 0)


@entry_point()
def _compute_scores(
    model: RegressionSpecification, means: State, data: Data, zeros: AnyArray
) -> AnyArray:
    def compute_log_likelihoods(shifts: AnyArray) -> AnyArray:
        shifted = copy.copy(data)
        shifted.offset = shifts if data.offset is None else data.offset + shifts
        return model.log_likelihood(means, shifted)

    return jnp.nan_to_num(jax.jvp(compute_log_likelihoods, (zeros,), (zeros + 1,))[1])
