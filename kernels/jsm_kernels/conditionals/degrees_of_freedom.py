"""The degrees of freedom of Student-t errors."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jsm_kernels import streams
from jsm_kernels.arguments import as_floats, require_scalars
from jsm_kernels.special.elementary import log
from jsm_kernels.special.sums import total


def update_nu(
    key: Array,
    nu: ArrayLike,
    precisions: ArrayLike,
    log_prior: Callable[[Array], Array],
    step: ArrayLike | None = None,
) -> Array:
    """One Metropolis step for nu, given precisions w ~ Gamma(nu / 2, rate nu / 2).

    The conditional is proportional to p(nu) (nu/2)^(n nu/2) Gamma(nu/2)^-n exp(nu/2 sum(log w - w))
    (Geweke 1993). `log_prior` is log p(nu), and minus infinity outside its support. The proposal
    is a normal step in log nu. The conditional's deviation there is close to sqrt(2 / n), and
    `step` defaults to 2.4 times that.
    """
    nu, w = as_floats(nu, precisions)
    require_scalars("update_nu", nu=nu)
    step = jnp.asarray(2.4 * math.sqrt(2 / w.size) if step is None else step, nu.dtype)
    spread = total((w - 1 - log(w)).ravel())

    def log_density(nu: Array) -> Array:
        return (
            log_prior(nu)
            + jnp.log(nu)
            + w.size * _compute_stirling_remainder(nu / 2)
            - nu / 2 * spread
        )

    z, u = streams.normal_and_uniform(key, (), (), nu.dtype)
    proposed = nu * jnp.exp(step * z)
    moved = jnp.where(jnp.log(u) < log_density(proposed) - log_density(nu), proposed, nu)
    return jnp.where((nu > 0) & ~jnp.isnan(spread), moved, jnp.nan)


def _compute_stirling_remainder(x: Array) -> Array:
    """x log x - x - log Gamma(x), whose terms cancel for large x."""
    inverse = 1 / (x * x)
    tail = (1 / 12 - inverse * (1 / 360 - inverse * (1 / 1260 - inverse / 1680))) / x
    series = jnp.log(x / (2 * math.pi)) / 2 - tail
    threshold = 30 if x.dtype == jnp.float64 else 3
    return jnp.where(x > threshold, series, x * jnp.log(x) - x - lax.lgamma(x))
