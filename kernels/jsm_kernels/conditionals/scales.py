"""The latent scales of errors sqrt(V) Z, given the standardised residuals (y - X beta) / sigma."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jsm_kernels.arguments import as_floats
from jsm_kernels.variates.gamma import gamma
from jsm_kernels.variates.gig import gig


def draw_precisions(key: Array, residuals: ArrayLike, nu: ArrayLike) -> Array:
    """Draw the precisions w = 1 / V of Student-t errors.

    With w ~ Gamma(nu / 2, rate nu / 2), w | r ~ Gamma((nu + 1) / 2, rate (nu + r^2) / 2).
    Geweke (1993), equation 15.
    """
    r, nu = as_floats(residuals, nu)
    rate = (nu + r * r) / 2
    return gamma(key, jnp.where(nu > 0, (nu + 1) / 2, jnp.nan), rate.shape) / rate


def draw_variances(
    key: Array, residuals: ArrayLike, p: ArrayLike = 1.0, chi: ArrayLike = 0.0, psi: ArrayLike = 1.0
) -> Array:
    """Draw the variances V of errors whose mixing distribution is GIG(p, chi, psi), as in `gig`.

    V | r ~ GIG(p - 1/2, chi + r^2, psi). The defaults make V exponential with mean 2, so that the
    errors have the Laplace density exp(-|r|) / 2 (Andrews and Mallows 1974), and need no loop.
    """
    r, chi, psi = as_floats(residuals, chi, psi)
    return gig(key, p - 0.5, jnp.where(chi >= 0, chi, jnp.nan) + r * r, psi)
