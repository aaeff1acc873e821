"""A proposal from the mode of a density and its curvature there (Tierney and Kadane 1986)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm_kernels.batching import batch_any
from jsm_kernels.linalg import dot, eigh
from jsm_kernels.metropolis.proposal import Proposal

OfRows = Callable[[Array], Array]

_MAX_STEPS = 60
_MAX_DOUBLINGS = 16
_STEP_LENGTHS = (0.0, 1e-4, 3e-3, 0.02, 0.1, 0.4, 1.0, 1.4, 2.5)
_FINITE_DIFFERENCE_STEP = 0.03  # in deviations, for differences of the gradient
_MIN_CURVATURE = 0.02  # relative to the last step's


class _Search(NamedTuple):
    steps: Array
    point: Array
    root: Array  # of the covariance
    settled: Array


def fit_laplace_proposal(
    log_densities: OfRows, gradients: OfRows, start: Array, deviations: Array
) -> tuple[Proposal, Array, Array]:
    """The proposal, the log density at the mode, and whether Newton's method converged.

    The functions take a point in each row. `deviations` guess the density's width at `start`.
    It stops when the curvature is steady as well as the point. A density that only levels off, as
    on separated data under a flat prior, therefore never settles.
    """
    lengths = jnp.array(_STEP_LENGTHS, start.dtype)

    def improve(search: _Search) -> _Search:
        nudges = jnp.concatenate(
            [jnp.zeros_like(start)[None], _FINITE_DIFFERENCE_STEP * search.root.T]
        )
        slopes = dot(gradients(search.point + nudges), search.root)
        curvatures, axes = eigh((slopes[0] - slopes[1:]) / _FINITE_DIFFERENCE_STEP)
        curvatures = jnp.maximum(jnp.abs(curvatures), _MIN_CURVATURE)
        turn = axes / jnp.sqrt(curvatures)
        root, pull = dot(search.root, turn), dot(slopes[0], turn)
        points = search.point + lengths[:, None] * dot(root, pull)
        values = log_densities(points)
        best = jnp.argmax(jnp.where(jnp.isnan(values), -jnp.inf, values))
        arrived = (best == 0) | ~(jnp.sum(pull**2) > 0.5)
        settled = arrived & ~(jnp.max(jnp.abs(jnp.log(curvatures))) > 0.3)
        new = _Search(search.steps + 1, points[best], root, settled)
        return jax.tree.map(lambda old, each: jnp.where(search.settled, old, each), search, new)

    def unfinished(search: _Search) -> Array:
        return batch_any(~search.settled & (search.steps < _MAX_STEPS))

    first = _Search(jnp.int32(0), start, jnp.diag(deviations), jnp.array(False))
    _, mode, root, settled = lax.while_loop(unfinished, improve, first)
    mean, root, peak = _skewed(log_densities, mode, root)
    return Proposal.normal(mean, root), peak, settled


def _skewed(log_densities: OfRows, mode: Array, root: Array) -> tuple[Array, Array, Array]:
    """The mean and root once each side of each principal axis has its own deviation (Geweke 1989).

    At a mode that lies against a wall, the curvature says little of the other side. The last
    result is the log density at the mode.
    """
    axes = dot(root, eigh(dot(root.T, root))[1]).T
    rays = jnp.concatenate([jnp.zeros_like(mode)[None], axes, -axes])

    def probe(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, reach, drops = carry
        reach = jnp.where(drops < 1, 2 * reach, reach)
        values = log_densities(mode + jnp.pad(reach, (1, 0))[:, None] * rays)
        return count + 1, reach, values[0] - values[1:]

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        return (carry[0] < _MAX_DOUBLINGS) & batch_any(carry[2] < 1)

    ones = jnp.ones(2 * len(mode), mode.dtype)
    _, reach, drops = lax.while_loop(unfinished, probe, (jnp.int32(0), ones, 0 * ones))
    sides = reach / jnp.sqrt(2 * jnp.where(drops > 1, drops, 1))
    ahead, behind = jnp.maximum(sides, reach / 8).reshape(2, -1)
    shift = math.sqrt(2 / math.pi) * (ahead - behind)
    deviations = jnp.sqrt((ahead - behind) ** 2 - shift**2 + ahead * behind)
    # The shifts add up, and must not carry the centre far past the typical drop of d / 2.
    centres = mode + jnp.array([[0], [0.4], [1]], mode.dtype) * dot(shift, axes)
    values = log_densities(centres)
    return centres[jnp.sum(values[1:] > values[0] - len(mode))], axes.T * deviations, values[0]
