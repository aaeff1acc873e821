"""Normal approximations at the posterior's modes, which start the chains and scale their moves."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm.common.arrays import branch, select_tree
from jsm.families import Logistic
from jsm.models.categorical.coordinates import LinkScaleReparameterization
from jsm.models.categorical.posterior import CategoricalPosterior
from jsm.models.categorical.sampler import CategoricalSampler
from jsm.models.modes.approximation import Modes, SearchTarget, approximate_modes
from jsm.models.response import QUADRATURE_COST
from jsm_kernels.linalg import dot
from jsm_kernels.metropolis.proposal import Proposal

_PROBITS_PER_LOGIT = 0.55
_HEAVY_TAIL_INDEX = 1.3


class Approximation(NamedTuple):
    laplace: Proposal  # at the best mode
    reparameterization: LinkScaleReparameterization | None
    converged: Array  # whether the posterior has a mode
    modes: Modes | None = None


def approximate(sampler: CategoricalSampler) -> Approximation:
    """With any shrunk coefficients at zero."""
    posterior, predictors = sampler.posterior, sampler.posterior.predictors
    start, shapes = _fit_class_shares(sampler), posterior.sizes["shape"]
    if not len(start):
        return Approximation(
            Proposal.isotropic(0, sampler.nan_if_invalid + 1), None, jnp.array(True)
        )
    rest = predictors.draw_shrunk_start(jax.random.key(0), jnp.int32(0))
    rest |= posterior.likelihood.initialize_latents(predictors)

    def log_density(position: Array) -> Array:
        return posterior.compute_log_density(posterior.unflatten_position(position) | rest)

    target = SearchTarget(
        log_density, posterior.is_smooth, shapes, sampler.posterior.workspace_size
    )
    starts, count = _get_starts(sampler, start)
    # Given its precisions a link is normal, and has one mode.
    given = (starts, count) if predictors.coordinates.collapses else (start[None], 1)
    modes, converged = approximate_modes(target, given[0], jnp.ones_like(given[0]), given[1])
    laplace, reparameterization = modes.get_approximation(0), None
    if len(starts) > 1 and not predictors.coordinates.collapses:
        modes = _approximate_by_quadrature(sampler, starts, count)
        laplace = select_tree(modes.count > 0, modes.get_approximation(0), laplace)
    if shapes == 1 and posterior.is_smooth[0]:
        reparameterized, reparameterization = _reparameterize(laplace, posterior)
        # A reparameterization suits one mode, and would move the others from their approximations.
        laplace = select_tree(modes.count > 1, laplace, reparameterized)
        reparameterization = select_tree(
            modes.count > 1, jax.tree.map(jnp.zeros_like, reparameterization), reparameterization
        )
    return Approximation(laplace, reparameterization, converged, modes if len(starts) > 1 else None)


def _get_starts(sampler: CategoricalSampler, start: Array) -> tuple[Array, Any]:
    """`start` and then the search's candidates, with heavy tails. Also how many are valid."""
    if (candidates := sampler.candidates) is None:
        return start[None], 1
    coordinates = sampler.posterior.predictors.coordinates
    shape = coordinates.shapes.unconstrain_with_tail_index(
        sampler.nan_if_invalid, sampler.nan_if_invalid + _HEAVY_TAIL_INDEX
    )
    first = sampler.posterior.unflatten_position(start) | {"shape": shape}
    width = jnp.exp(coordinates.compute_log_width(shape))

    def build_position(coefficients: Array) -> Array:
        return sampler.posterior.flatten_state(first | {"coefficients": coefficients / width})

    starts = jnp.concatenate([start[None], jax.vmap(build_position)(candidates.coefficients)])
    return starts, 1 + candidates.count


def _approximate_by_quadrature(sampler: CategoricalSampler, starts: Array, count: Array) -> Modes:
    """For a link without a closed-form distribution function."""
    shapes = [prior.smooth for prior in sampler.model.link.priors.values()]
    smooth = np.array(shapes + [True] * (starts.shape[1] - len(shapes)))
    workspace = sampler.posterior.workspace_size * QUADRATURE_COST
    target = SearchTarget(
        sampler.posterior.compute_marginal_density, smooth, len(shapes), workspace
    )
    return branch(
        count > 1,
        lambda: approximate_modes(target, starts, jnp.ones_like(starts), count)[0],
        lambda: Modes.empty(len(starts), starts[0]),
    )


def _fit_class_shares(sampler: CategoricalSampler) -> Array:
    """The position that fits the classes' shares, were the link a logit or a probit."""
    coordinates, counts = sampler.posterior.predictors.coordinates, sampler.class_counts + 0.5
    unit = 1 if isinstance(coordinates.link, Logistic) else _PROBITS_PER_LOGIT
    gaps, intercepts = counts[:0], unit * jnp.log(counts[1:] / counts[0])[: coordinates.class_count]
    if coordinates.cuts is not None:
        cuts = unit * jnp.log(jnp.cumsum(counts)[:-1] / jnp.cumsum(counts[::-1])[-2::-1])
        gaps = jnp.log(jnp.maximum(jnp.diff(cuts), 1 / counts.sum()))
        intercepts = -dot(coordinates.cuts.weights, cuts)[None]
    shapes = coordinates.shapes
    shape = shapes.unconstrain(sampler.nan_if_invalid, shapes.typical_values)
    return jnp.concatenate(
        [shape, gaps, jnp.outer(intercepts, coordinates.intercept_direction).ravel()]
    )


def _reparameterize(
    laplace: Proposal, posterior: CategoricalPosterior
) -> tuple[Proposal, LinkScaleReparameterization]:
    """The rest follow a ridge that is curved in the shape, and straight in the width."""
    mode, root = laplace.warp.centre, laplace.warp.scale[:, None] * laplace.root
    log_width, rise = jax.jvp(
        posterior.predictors.coordinates.compute_log_width, (mode[:1],), (root[:1, 0],)
    )
    slopes = jnp.where(rise == 0, 0, root[:, 0] / rise)
    _, gaps, coefficients = posterior.unflatten_position(slopes).values()
    level = root.at[1:, 0].add(-slopes[1:] * rise)
    return Proposal.normal(mode, level), LinkScaleReparameterization(log_width, gaps, coefficients)
