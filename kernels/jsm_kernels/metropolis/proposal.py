"""A proposal fitted to a posterior: a normal vector with a random scale and skewed margins."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm_kernels.arguments import as_floats
from jsm_kernels.linalg import cholesky, dot, eigh, invert, qr_root, solve_triangular

# Log scales, in deviations of a normal vector's log length, so that the cost of the wide
# components is the same in any dimension.
_LOG_SCALES = (0.0, 1.0, 2.5, 5.0)
_WIDE_SHARES = (2 / 3, 4 / 15, 1 / 15)  # of the weight that is not on the first
_WIDE = 0.3
_WIDE_IF_NORMAL = 0.06
_NEARLY_NORMAL = 0.3  # a deviation of the log weights
_SKEWNESS_PER_BEND = -1.7
_MAX_BEND = 0.7


class Warp(NamedTuple):
    """Maps each coordinate to s + bend sqrt(1 + s^2), where s = (x - centre) / scale.

    Its slopes differ on the two sides, which straightens a skewed margin. A parameter that piles
    up at a bound has one: the log of its distance from the bound has an exponential tail.
    """

    centre: Array
    scale: Array
    bend: Array

    def forward(self, x: Array) -> tuple[Array, Array]:
        """The image, and the slope with respect to s."""
        s = (x - self.centre) / self.scale
        length = jnp.sqrt(1 + s * s)
        return s + self.bend * length, 1 + self.bend * s / length

    def inverse(self, y: Array) -> Array:
        rest = 1 - self.bend**2
        return self.centre + self.scale * (y - self.bend * jnp.sqrt(y * y + rest)) / rest


class Proposal(NamedTuple):
    """After the warp, the distribution of mean + s root z, for normal z and one of four scales
    s."""

    warp: Warp
    mean: Array
    root: Array  # lower triangular
    inverse_root: Array
    wide: Array  # the probability that s is above 1

    @classmethod
    def isotropic(cls, dimension: int, scale: Array) -> "Proposal":
        zeros, identity = jnp.zeros(dimension, scale.dtype), jnp.eye(dimension, dtype=scale.dtype)
        return cls(Warp(zeros, zeros + scale, zeros), zeros, identity, identity, _WIDE + 0 * scale)

    @classmethod
    def normal(cls, mean: Array, root: Array) -> "Proposal":
        """About the normal whose covariance is `root @ root.T`."""
        mean, root = as_floats(mean, root)
        if mean.ndim != 1 or root.shape[:-1] != mean.shape:
            raise ValueError(
                f"mean must be (d,) and root (d, d), not {mean.shape} and {root.shape}"
            )
        scale, zeros = jnp.linalg.norm(root, axis=1), jnp.zeros_like(mean)
        root = qr_root(root.T / scale).T
        inverse = solve_triangular(root, jnp.eye(len(mean), dtype=mean.dtype), lower=True)
        return cls(Warp(mean, scale, zeros), zeros, root, inverse, _WIDE + 0 * mean[0])

    def compute_log_weight_dispersion(self, draws: Array, log_densities: Array) -> Array:
        """The deviation of the log weights at some draws of the density."""
        return jnp.std(log_densities - self.log_density(draws))

    def narrow_tails(self, draws: Array, log_densities: Array) -> "Proposal":
        """With few wide draws, if the density at these draws shows that they would be wasted."""
        narrow = self._replace(wide=jnp.full_like(self.wide, _WIDE_IF_NORMAL))
        fits = narrow.compute_log_weight_dispersion(draws, log_densities) < _NEARLY_NORMAL
        return self._replace(wide=jnp.where(fits, narrow.wide, _WIDE))

    def _weights(self) -> list[Array]:
        return [1 - self.wide, *(share * self.wide for share in _WIDE_SHARES)]

    def leading(self, count: int) -> "Proposal":
        """A proposal for the first `count` coordinates alone."""
        return jax.tree.map(lambda part: part[(slice(count),) * part.ndim], self)

    def given(self, position: Array, block: slice) -> "Proposal":
        """A proposal for the coordinates in `block`, given the others of `position`."""
        if len(position[block]) == len(position):
            return self
        others = (self.warp.forward(position)[0] - self.mean).at[block].set(0)
        columns = self.inverse_root[:, block]
        covariance = invert(dot(columns.T, columns))
        pull = dot(dot(self.inverse_root, others), columns)
        warp = Warp(*(part[block] for part in self.warp))
        return _with_moments(warp, self.mean[block] - dot(covariance, pull), covariance)

    @property
    def centre(self) -> Array:
        return self.warp.inverse(self.mean)

    @property
    def log_volume(self) -> Array:
        """The log determinant of the scale matrix, which `log_density` leaves out."""
        return jnp.sum(jnp.log(jnp.abs(jnp.diag(self.root)) * self.warp.scale))

    def compute_distance(self, x: Array) -> Array:
        """The Mahalanobis distance of points (..., d) from the centre."""
        whitened = dot(self.warp.forward(x)[0] - self.mean, self.inverse_root.T)
        return jnp.linalg.norm(whitened, axis=-1)

    def _log_scales(self) -> list[float]:
        return [each / math.sqrt(2 * len(self.mean)) for each in _LOG_SCALES]

    def steps(self, normals: Array) -> Array:
        """Random-walk steps with roughly the proposal's covariance."""
        return dot(normals, self.root.T) * self.warp.scale

    def transform(self, normals: Array, uniforms: Array) -> Array:
        """Draws, from standard normals (..., d) and uniforms (...)."""
        scale = jnp.ones_like(uniforms)
        for i, log_scale in enumerate(self._log_scales()[1:], start=1):
            scale = jnp.where(uniforms > sum(self._weights()[:i]), math.exp(log_scale), scale)
        return self.warp.inverse(self.mean + scale[..., None] * dot(normals, self.root.T))

    def log_density(self, x: Array) -> Array:
        """Up to a constant, for points (..., d)."""
        y, slopes = self.warp.forward(x)
        half_distance = jnp.sum(dot(y - self.mean, self.inverse_root.T) ** 2, axis=-1) / 2
        log_scales = self._log_scales()
        widest = math.exp(-2 * log_scales[-1])  # factored out, so the sum cannot underflow
        relative = sum(
            weight
            * math.exp(-len(self.mean) * log_scale)
            * jnp.exp(-half_distance * (math.exp(-2 * log_scale) - widest))
            for weight, log_scale in zip(self._weights(), log_scales, strict=True)
        )
        return jnp.log(relative * jnp.prod(slopes, axis=-1)) - half_distance * widest


def fit_proposal(draws: Array, scores: Array, smooth: np.ndarray, skewed: int = 0) -> Proposal:
    """Fit a proposal to draws (count, d) and the gradients of the log density at them.

    The covariance is the geometric mean of the draws' covariance and the inverse of the scores'.
    For a normal posterior that is exact from any d + 1 points, where moments alone would need
    about d^2 draws. Coordinates that are not `smooth` have no useful gradient, and get the score
    of a normal with the draws' moments. NaN if the draws do not span the space.
    """
    count = len(draws)
    warp = _fit_warp(draws, skewed)
    (draws, slopes), (_, curvatures) = jax.jvp(warp.forward, (draws,), (0 * draws + warp.scale,))
    scores = (scores * warp.scale - curvatures / slopes) / slopes
    centre = jnp.mean(draws, axis=0)
    spread = cholesky(dot((draws - centre).T, draws - centre) / count)
    if not smooth.all():
        white = solve_triangular(spread, (draws - centre).T, lower=True)
        scores = jnp.where(smooth, scores, -solve_triangular(spread, white, lower=True, trans=1).T)
    mean_score = jnp.mean(scores, axis=0)
    white_scores = dot(scores - mean_score, spread)
    variances, axes = eigh(dot(white_scores.T, white_scores) / count)
    half = dot(spread, axes) * variances**-0.25
    covariance = dot(half, half.T)
    return _with_moments(warp, centre + dot(covariance, mean_score), covariance)


def estimate_proposal(draws: Array, skewed: int = 0) -> Proposal:
    """Fit a proposal to draws (count, d) alone. NaN if a coordinate is constant."""
    (draws,) = as_floats(draws)
    if draws.ndim != 2 or len(draws) <= draws.shape[1]:
        raise ValueError(f"draws must be (count, d) with count above d, not {draws.shape}")
    warp = _fit_warp(draws, skewed)
    warped = warp.forward(draws)[0]
    centre = jnp.mean(warped, axis=0)
    return _with_moments(warp, centre, dot((warped - centre).T, warped - centre) / len(draws))


def _with_moments(warp: Warp, mean: Array, covariance: Array) -> Proposal:
    root = cholesky(covariance)
    inverse_root = solve_triangular(root, jnp.eye(len(root), dtype=root.dtype), lower=True)
    return Proposal(warp, mean, root, inverse_root, _WIDE + 0 * mean[0])


def select_best_proposal(rivals: list[Proposal], draws: Array, log_densities: Array) -> Proposal:
    """The one that fits best, of these and one with the draws' own moments.

    Gradients mislead where the density has a wall, or a tail of constant slope.
    """
    every = jax.tree.map(lambda *parts: jnp.stack(parts), *rivals, estimate_proposal(draws))
    misfits = jax.vmap(lambda each: each.compute_log_weight_dispersion(draws, log_densities))(every)
    best = jnp.argmin(jnp.where(jnp.isnan(misfits), jnp.inf, misfits))
    return jax.tree.map(lambda parts: parts[best], every)


def _fit_warp(draws: Array, skewed: int) -> Warp:
    """Bend the first `skewed` margins, and any whose skewness is clearly more than noise."""
    centre, scale = jnp.mean(draws, axis=0), jnp.std(draws, axis=0)
    skewness = jnp.mean(((draws - centre) / scale) ** 3, axis=0)
    variance = 6 / len(draws)
    noise = jnp.asarray(np.where(np.arange(len(centre)) < skewed, 0, 6 * variance), draws.dtype)
    bend = jnp.where(skewness**2 > noise, skewness - noise / skewness, 0) / _SKEWNESS_PER_BEND
    return Warp(centre, scale, jnp.clip(bend, -_MAX_BEND, _MAX_BEND))
