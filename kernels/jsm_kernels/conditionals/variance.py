"""The common scale of the errors."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jsm_kernels.arguments import as_floats, require_scalars
from jsm_kernels.variates.gamma import gamma


def draw_sigma2(
    key: Array,
    residuals: ArrayLike,
    precisions: ArrayLike = 1.0,
    prior_shape: ArrayLike = 0.0,
    prior_scale: ArrayLike = 0.0,
    count: ArrayLike | None = None,
) -> Array:
    """Draw sigma^2 given the raw residuals e = y - X beta, where e ~ N(0, sigma^2 / w).

    The prior is proportional to (sigma^2)^(-shape - 1) exp(-scale / sigma^2), by default
    Jeffreys's 1 / sigma^2. The conditional is InverseGamma(shape + n / 2, scale + sum(w e^2) / 2).
    `count` is n, if the residuals are padded or compressed. Geweke (1993).
    """
    e, w, shape, scale = as_floats(residuals, precisions, prior_shape, prior_scale)
    require_scalars("draw_sigma2", prior_shape=shape, prior_scale=scale)
    if w.shape not in ((), e.shape):
        raise ValueError(f"precisions have shape {w.shape}, but residuals have {e.shape}")
    n = jnp.asarray(e.size if count is None else count, e.dtype)
    return (scale + jnp.sum(w * e * e) / 2) / gamma(key, shape + n / 2)
