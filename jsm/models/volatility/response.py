"""The distribution of the returns given a draw that holds its path. They are then independent."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm

from jsm.data.dataset import Data
from jsm.families import Normal
from jsm.models.base import State
from jsm.models.series.base import count_unpadded_rows
from jsm.models.volatility.returns import centre_regressors
from jsm.models.volatility.specification import VolatilitySpecification
from jsm_kernels import streams
from jsm_kernels.series.recurrence import later
from jsm_kernels.special.gamma_scores import LogScores

_SCORES = np.linspace(-9, 3.6, 32)
_VARIANCES, _POOL = 32, 16
_NODES_PER_SIDE = 16
_MIN_HALF_TICK = 1e-6  # in scales, which stands in for a traced tick of zero


class _ReturnDistribution(NamedTuple):
    errors: Any
    scales: Array
    shock_means: Any  # of the errors' normal parts
    shock_sd: Any


def _condition_on_path(
    model: VolatilitySpecification, draw: State, data: Data
) -> _ReturnDistribution:
    h, errors, value = draw["log_variance"], model.errors.at(draw), model.values(draw)
    scales = jnp.exp(h / 2) / model.compute_error_sd(draw)
    if not model.leverage:
        return _ReturnDistribution(errors, scales, 0.0, 1.0)
    span = count_unpadded_rows(data)
    ahead = later(h).at[span - 1].set(draw["h_next"]) - value["mu"]
    if model.gamma is not None:
        ahead -= later(jnp.sum(centre_regressors(data, span)[0] * value["gamma"], axis=1))
    eta = (ahead - value["phi"] * (h - value["mu"])) / value["sigma"]
    return _ReturnDistribution(errors, scales, value["rho"] * eta, jnp.sqrt(1 - value["rho"] ** 2))


def _compute_log_density(
    model: VolatilitySpecification, given: _ReturnDistribution, x: Array
) -> Array:
    """Of the errors. Under leverage, a t's precision is integrated out by quadrature."""
    errors, _, means, sd = given
    if not model.leverage:
        return errors.log_density(x)
    if isinstance(errors, Normal):
        return norm.logpdf(x, means, sd)
    distribution = LogScores(jnp.asarray((errors.nu + 1) / 2, x.dtype))
    gammas = distribution.values(jnp.asarray(_SCORES, x.dtype))[:, None]
    shocks = x * jnp.sqrt(gammas * (errors.nu + 1) / (errors.nu + x * x))
    weights = jax.nn.log_softmax(distribution.shape * (jnp.log(gammas) - gammas), axis=0)
    log_ratios = norm.logpdf(shocks, means, sd) - norm.logpdf(shocks)
    return errors.log_density(x) + logsumexp(weights + log_ratios, axis=0)


def log_likelihood(model: VolatilitySpecification, draw: State, data: Data) -> Array:
    """With the precisions and jumps integrated out. A rounded return's is its mean over a tick."""
    given, value = _condition_on_path(model, draw, data), model.values(draw)
    if model.jumps:  # which are so much wider than the errors that a few quantiles of V suffice
        pool = given.errors.sample_variances(jax.random.key(0), _VARIANCES * _POOL)
        sds = jnp.sqrt(jnp.sort(pool)[_POOL // 2 :: _POOL, None]) * given.scales

    def compute_log_density(residuals: Array) -> Array:
        plain = _compute_log_density(model, given, residuals / given.scales) - jnp.log(given.scales)
        if not model.jumps:
            return plain
        spreads = jnp.hypot(sds * given.shock_sd, value["jump_sd"])
        jumped = logsumexp(
            norm.logpdf(residuals, sds * given.shock_means, spreads), 0, 1 / _VARIANCES
        )
        probability = value["jump_probability"]
        return jnp.logaddexp(jnp.log1p(-probability) + plain, jnp.log(probability) + jumped)

    residuals = data.y - model.compute_linear_predictor(draw, data)
    if model.resolution is None:
        return compute_log_density(residuals)
    points, weights = _build_tick_rule(residuals, given.scales, model.resolution)
    return logsumexp(jax.lax.map(compute_log_density, points), 0, weights)


def _build_tick_rule(residuals: Array, scales: Array, tick: Array) -> tuple[Array, Array]:
    """Points and weights, shaped (node, row), for a density's mean over a tick about each residual.

    The density can be far narrower than the tick. So on each side of the point nearest to its peak,
    Gauss-Legendre nodes are spread by a sinh, from the scale on which it decays there.
    """
    nodes, weights = np.array(np.polynomial.legendre.leggauss(_NODES_PER_SIDE), scales.dtype)
    half = jnp.maximum(tick / 2, _MIN_HALF_TICK * scales)
    peak, signs = jnp.clip(-residuals, -half, half), np.array([[[-1]], [[1]]], scales.dtype)
    widths = scales / (1 + jnp.abs(residuals + peak) / scales)
    ends = jnp.arcsinh((half - signs * peak) / widths)
    u = ends * (nodes[:, None] + 1) / 2
    points = residuals + peak + signs * widths * jnp.sinh(u)
    weights = weights[:, None] * ends * widths * jnp.cosh(u) / (4 * half)
    return points.reshape(-1, len(residuals)), weights.reshape(-1, len(residuals))


def replicate(key: Array, model: VolatilitySpecification, draw: State, data: Data) -> Array:
    keys, given, size = streams.split(key, 2), _condition_on_path(model, draw, data), len(data.y)
    (z, sizes), u = streams.normal_and_uniform(keys[0], (2, size), (size,), given.scales.dtype)
    sds = given.scales * jnp.sqrt(given.errors.sample_variances(keys[1], size))
    y = model.compute_linear_predictor(draw, data) + sds * (given.shock_means + given.shock_sd * z)
    if model.jumps:
        value = model.values(draw)
        y += jnp.where(u < value["jump_probability"], value["jump_sd"] * sizes, 0)
    return round_to_tick(y, model.resolution)


def round_to_tick(y: Array, tick: Array | None) -> Array:
    return y if tick is None else jnp.where(tick > 0, tick * jnp.round(y / tick), y)
