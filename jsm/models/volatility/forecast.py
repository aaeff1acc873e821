"""Simulating a volatility model beyond its data."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import norm

from jsm.models.base import State
from jsm.models.series.base import Future
from jsm.models.volatility.specification import VolatilitySpecification
from jsm_kernels import streams
from jsm_kernels.series.recurrence import earlier, solve_affine_recurrence


class Horizon(NamedTuple):
    X: Any
    variance_X: Any  # centred as the fitted rows were
    offset: Any


def simulate(
    key: Array,
    model: VolatilitySpecification,
    draw: State,
    horizon: Horizon,
    y: Array,
    cumulative: bool,
) -> Future:
    value = model.values(draw)
    keys, steps = streams.split(key, 2), len(y)
    (shocks, others, sizes), u = streams.normal_and_uniform(keys[0], (3, steps), (steps,), y.dtype)
    sigma, rho = value["sigma"], value["rho"] if model.leverage else 0
    changes = earlier(sigma * (rho * shocks + jnp.sqrt(1 - rho**2) * others))
    changes = changes.at[0].set(draw["h_next"] - value["mu"])
    if model.gamma is not None:
        changes += jnp.sum(horizon.variance_X * value["gamma"], axis=1)
    h = value["mu"] + solve_affine_recurrence(jnp.full_like(y, value["phi"]), changes)

    errors = model.errors.at(draw)
    scales = jnp.exp(h / 2) / model.compute_error_sd(draw)
    sds = scales * jnp.sqrt(errors.sample_variances(keys[1], steps))
    means = horizon.offset + draw.get("intercept", 0) + horizon.X @ draw.get("beta", y[:0])
    returns = means + sds * shocks
    if model.jumps:
        returns += jnp.where(u < value["jump_probability"], value["jump_sd"] * sizes, 0)
    if cumulative:
        returns = jnp.cumsum(returns)
        means += earlier(returns)
    densities = errors.log_density((y - means) / scales) - jnp.log(scales)
    if model.jumps:
        probability, jumped = value["jump_probability"], jnp.hypot(sds, value["jump_sd"])
        with_jump = jnp.log(probability) + norm.logpdf(y, means, jumped)
        densities = jnp.logaddexp(jnp.log1p(-probability) + densities, with_jump)
    return Future({"y": returns, "volatility": jnp.exp(h / 2)}, densities)
