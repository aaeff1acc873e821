"""The path of a scalar Gaussian autoregression, given noisy observations of it.

Information is filtered backwards, which turns the posterior into another autoregression. That is a
tridiagonal Cholesky factorisation, but no variance is inverted and no pivot is a difference, so it
stays accurate as a variance falls to zero.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jsm_kernels import streams
from jsm_kernels.arguments import as_floats
from jsm_kernels.series.recurrence import earlier, later, recur, solve_affine_recurrence

_Riccati = tuple[Array, Array, Array]  # (a, q, d) stands for w -> d + a w / (1 + q w)


class Autoregression(NamedTuple):
    """x[t] ~ N(slopes[t] x[t - 1] + drifts[t], variances[t]), with x[-1] = 0."""

    slopes: Array
    drifts: Array
    variances: Array

    def path(self, noise: Array, parallel: bool | None = None) -> Array:
        offsets = self.drifts + jnp.sqrt(self.variances) * noise
        return solve_affine_recurrence(self.slopes, offsets, parallel=parallel)

    def noise(self, path: Array) -> Array:
        """The inverse of `path`. Zero where there is no variance."""
        scaled = self.gaps(path) / self.variances * jnp.sqrt(self.variances)  # rsqrt is not SIMD
        return jnp.where(self.variances == 0, 0, scaled)

    def gaps(self, path: Array) -> Array:
        return path - self.slopes * earlier(path) - self.drifts


class Conditioned(NamedTuple):
    posterior: Autoregression
    gains: Array  # each prior variance is 1 + gain times its posterior one


def filter_backwards(
    prior: Autoregression, precisions: Array, shifts: Array, parallel: bool | None = None
) -> tuple[Array, Array]:
    """The precision and shift of what each time and all later ones say of its x.

    The likelihood at time t is exp(shifts[t] x[t] - precisions[t] x[t]^2 / 2).
    """
    slopes, drifts, variances = prior
    maps = later(slopes * slopes), later(variances), precisions
    information = recur(_apply, _compose, maps, jnp.zeros((), shifts.dtype), True, parallel)
    slopes = slopes / (1 + variances * information)
    shifts = shifts - later(slopes * information * drifts)
    return information, solve_affine_recurrence(later(slopes), shifts, True, parallel)


def condition(
    prior: Autoregression, precisions: Array, shifts: Array, parallel: bool | None = None
) -> Conditioned:
    """The posterior, for the likelihood of `filter_backwards`."""
    slopes, drifts, variances = prior
    information, pulls = filter_backwards(prior, precisions, shifts, parallel)
    gains = variances * information
    kept = 1 / (1 + gains)
    posterior = Autoregression(slopes * kept, (drifts + variances * pulls) * kept, variances * kept)
    return Conditioned(posterior, gains)


def _apply(step: _Riccati, information: Array) -> Array:
    a, q, d = step
    return d + a * information / (1 + q * information)


def _compose(first: _Riccati, second: _Riccati) -> _Riccati:
    """The scalar case of Särkkä and García-Fernández (2021), whose terms all stay bounded."""
    (a1, q1, d1), (a2, q2, d2) = first, second
    kept = 1 / (1 + q2 * d1)
    return a1 * a2 * kept * kept, q1 + q2 * a1 * kept, d2 + a2 * d1 * kept


def draw_path(
    key: Array,
    y: ArrayLike,
    precisions: ArrayLike,
    slopes: ArrayLike,
    variances: ArrayLike,
    drifts: ArrayLike = 0.0,
    *,
    parallel: bool | None = None,
) -> Array:
    """Draw x given y[t] ~ N(x[t], 1 / precisions[t]) (Carter and Kohn 1994).

    The prior is x[t] ~ N(slopes[t] x[t - 1] + drifts[t], variances[t]), so x[0] has mean drifts[0]
    and variance variances[0]. The arguments broadcast to y. Where a precision is zero, y is
    ignored. A variance may be zero. With `parallel`, the default on a GPU, the draw takes about
    6 log2(T) steps in sequence. Both layouts give the same draw, to rounding.
    """
    y, *others = as_floats(y, precisions, slopes, drifts, variances)
    if y.ndim != 1 or y.size == 0:
        raise ValueError(f"y must be a vector, not empty, but its shape is {y.shape}")
    precisions, *prior = (jnp.broadcast_to(each, y.shape) for each in others)
    shifts = jnp.where(precisions == 0, 0, precisions * y)
    precisions = jnp.where(precisions >= 0, precisions, jnp.nan)
    posterior = condition(Autoregression(*prior), precisions, shifts, parallel).posterior
    return posterior.path(streams.normal(key, y.shape, y.dtype), parallel)
