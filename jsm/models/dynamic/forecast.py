"""Simulating a dynamic model beyond its data."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from jsm.data.dataset import Data
from jsm.families import Family
from jsm.models.base import State
from jsm.models.dynamic.components import Components
from jsm.models.location_scale import LocationScale
from jsm.models.series.base import Future
from jsm_kernels import streams
from jsm_kernels.series.recurrence import earlier


class Horizon(eqx.Module):
    """The signal at each step is linear in the last state and in the innovations since."""

    from_state: Any  # (step, state)
    from_innovations: Any  # (step, step of the innovation, innovation)
    offset: Any
    components: Components = eqx.field(static=True)


def horizon(parts: Components, new: Data) -> Horizon:
    loadings, transition, steps = parts.loadings(new), parts.transition(float), len(new.y)
    powers = [np.eye(parts.size)]
    for _ in range(steps):
        powers.append(transition @ powers[-1])
    from_state = np.einsum("ks,ksd->kd", loadings, powers[1:])
    by_lag = np.einsum("ks,lsj->klj", loadings, np.array(powers)[:, :, list(parts.moving.values())])
    lags = np.arange(steps)[:, None] - np.arange(steps)
    effects = by_lag[np.arange(steps)[:, None], np.maximum(lags, 0)] * (lags >= 0)[..., None]
    offset = 0 * new.y if new.offset is None else new.offset
    return Horizon(from_state, effects, offset, parts)


def simulate(
    key: Array, model: LocationScale, innovations: Family, sigmas: Array, draw: State,
    horizon: Horizon, y: Array, cumulative: bool,
) -> Future:  # fmt: skip
    """`innovations` and their `sigmas` are those of `draw`."""
    keys, parts = streams.split(key, 3), horizon.components

    def draw_moments(key: Array, family: Any, sigmas: Array, shape: Any) -> tuple[Array, Array]:
        v = family.sample_variances(key, shape)
        return sigmas * v * (0 if family.drift is None else family.drift), sigmas**2 * v

    sigma = model.sigma(draw)
    errors, shape = model.errors.at(draw), horizon.from_innovations.shape[1:]
    drifts, spreads = draw_moments(keys[0], innovations, sigmas, shape)
    skews, variances = draw_moments(keys[1], errors, sigma, len(y))
    z = streams.normal(keys[2], (len(y), len(sigmas) + 1), y.dtype)

    means = horizon.offset + horizon.from_state @ parts.join(draw)
    effects = horizon.from_innovations
    noise = skews + jnp.sqrt(variances) * z[:, 0]
    past = jnp.zeros_like(y)
    if cumulative:
        means, effects, past = jnp.cumsum(means), jnp.cumsum(effects, 0), earlier(jnp.cumsum(noise))
    means += past + jnp.tensordot(effects, drifts)
    signal = means + jnp.tensordot(effects, jnp.sqrt(spreads) * z[:, 1:])
    # Either density is unbiased. The one with the wider kernel is the less noisy.
    unknown = jnp.tensordot(effects**2, spreads)
    given_signal = errors.log_density((y - signal) / sigma) - jnp.log(sigma)
    given_scales = norm.logpdf(y, means + skews, jnp.sqrt(unknown + variances))
    values = {"y": signal + noise} | ({} if cumulative else {"signal": signal})
    return Future(values, jnp.where(unknown < sigma**2, given_signal, given_scales))
