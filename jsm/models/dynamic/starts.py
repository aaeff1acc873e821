"""The starts of the search for modes. Each is a mask, by rank, of the rows taken for outliers."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsm.models.dynamic.edges import EDGE_COUNT, Edges, compute_running_median
from jsm.models.dynamic.posterior import (
    ERRORS,
    INNOVATIONS,
    DynamicPosterior,
)
from jsm_kernels.series.recurrence import earlier, later

NEIGHBOR_COUNT = 8
_MAX_RUN_LENGTH = 32
_OUTLIER_SIZE = 3  # in robust deviations of the changes
_OUTLIER_INFLATION, _SHIFT_INFLATION = 30, 3  # of a start's variances
# The numbers of outliers before and after an edge. The states cross the edge over those rows.
_RAMPS = ((1, 0), (0, 1), (1, 1), (2, 1), (1, 2), (2, 2), (3, 3), (5, 5), (8, 8))
_RAMP_CHANGES = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, 1), (1, 1))


def _select_between(first: Array, stop: Array, length: int) -> Array:
    ranks = jnp.arange(length, dtype=jnp.int32)
    return (ranks >= first[..., None]) & (ranks < stop[..., None])


def make_initial_masks(edges: Edges, count: Array, mask_count: int) -> Array:
    """Return masks of no rows, of the rows far from a running median, of the rows between two
    edges or ends, and of ramps across every edge."""
    length, used = len(edges.series), edges.ranks > 0
    medians = [compute_running_median(edges.series, count, -half, 2 * half + 1) for half in (4, 15)]
    deviating = jnp.abs(edges.series - jnp.stack(medians)) > _OUTLIER_SIZE

    before, after = np.array(_RAMPS, np.int32).T[:, :, None]
    ramps = _select_between(edges.ranks - before, edges.ranks + after, length) & used[:, None]

    bounds = jnp.concatenate([jnp.stack([0 * count, count]), edges.ranks])
    pairs = np.array(np.tril_indices(EDGE_COUNT + 2, -1))
    first, stop = bounds[pairs].min(axis=0), bounds[pairs].max(axis=0)
    usable = jnp.pad(used, (2, 0), constant_values=True)[pairs].all(axis=0)
    usable &= (stop - first <= _MAX_RUN_LENGTH) & (stop - first < count)
    runs = _select_between(first, stop, length) & usable[:, None]

    masks = [jnp.zeros((1, length), bool), deviating, ramps.any(axis=1)]
    order = jnp.argsort(~usable, stable=True)
    return jnp.concatenate([*masks, runs[order]])[:mask_count]


def make_neighbor_masks(mask: Array, edges: Edges, index: Array, count: Array) -> Array:
    """Return masks that differ from `mask` at edge `index`: by a row at either end of its ramp, or
    in the whole of the shorter run that the edge bounds."""
    length, edge = len(mask), edges.ranks[index]
    ranks = np.arange(length, dtype=np.int32)
    first = jnp.max(jnp.where(~mask & (ranks < edge), ranks + 1, 0))
    stop = jnp.min(jnp.where(~mask & (ranks >= edge), ranks, length))
    before, after = np.array(_RAMP_CHANGES, np.int32).T
    ramps = _select_between(first - before, stop + after, length)
    ramps |= mask & ~_select_between(first, stop, length)

    previous = jnp.max(jnp.where(edges.ranks < edge, edges.ranks, 0))
    following = jnp.min(jnp.where(edges.ranks > edge, edges.ranks, count))
    other = jnp.where(edge - previous < following - edge, previous, following)
    run = _select_between(jnp.minimum(edge, other), jnp.maximum(edge, other), length)
    return jnp.concatenate([ramps, jnp.where(run, ~jnp.all(mask | ~run), mask)[None]])


def _compute_edge_sizes_and_spikes(edges: Edges, count: Array) -> tuple[Array, Array]:
    """Return, by rank, the size of any edge, and that of any isolated outlier."""
    at_edge = (np.arange(len(edges.series))[:, None] == edges.ranks) & (edges.ranks > 0)
    edge_sizes = jnp.sum(jnp.where(at_edge, edges.sizes, 0), axis=1)
    spikes = edges.series - compute_running_median(edges.series, count, -1, 3)
    isolated = (jnp.abs(spikes) > _OUTLIER_SIZE) & (edge_sizes + later(edge_sizes) == 0)
    return edge_sizes, jnp.where(isolated, spikes, 0)


def compute_initial_position(posterior: DynamicPosterior, edges: Edges, mask: Array) -> Array:
    """Return the parameters' start, with normal innovations large enough to follow the rows outside
    `mask`. From smaller ones the ascent would take every shift for a run of outliers."""
    scalars = posterior.scalars
    zeros = jnp.zeros(len(scalars.names), posterior.y.dtype)
    if INNOVATIONS in posterior.heavy_roles or "level_sigma2" not in scalars.names:
        return zeros
    count, ranks = jnp.sum(posterior.observed, dtype=jnp.int32), jnp.arange(len(mask))
    followed = ~mask & (ranks < count) & (_compute_edge_sizes_and_spikes(edges, count)[1] == 0)
    previous = lax.cummax(jnp.where(followed, ranks, -1))[:-1]
    squares = (edges.series[1:] - edges.series[previous]) ** 2 / (ranks[1:] - previous)
    is_shift = followed[1:] & (previous >= 0) & (squares > _OUTLIER_SIZE**2)
    values = scalars.constrain(zeros)
    values["level_sigma2"] += edges.scale**2 * jnp.sum(jnp.where(is_shift, squares, 0)) / count
    return jnp.nan_to_num(scalars.unconstrain(values, zeros)).astype(zeros.dtype)


def compute_initial_squares(
    posterior: DynamicPosterior, edges: Edges, mask: Array
) -> dict[str, Array]:
    """Return, by role and time, squared disturbances that hold a start in the mode of `mask`."""
    count = jnp.sum(posterior.observed, dtype=jnp.int32)
    edge_sizes, spikes = _compute_edge_sizes_and_spikes(edges, count)
    errors = spikes**2 + mask * (_OUTLIER_INFLATION * edges.sizes[0] ** 2)
    shifts = jnp.where(mask | earlier(mask), 0, _SHIFT_INFLATION * edge_sizes**2)

    ranks = jnp.cumsum(posterior.observed, dtype=jnp.int32) - 1
    errors, shifts = (
        jnp.where(posterior.observed, each[ranks] * edges.scale**2, 0) for each in (errors, shifts)
    )
    padding = (0, 0), (0, len(posterior.components.moving) - 1)
    return {ERRORS: errors, INNOVATIONS: jnp.pad(shifts[:, None], padding)}


def convert_precisions_to_mask(
    posterior: DynamicPosterior, edges: Edges, precisions: Array
) -> Array:
    """Return the mask of the rows near an edge whose errors' `precisions` mark them as outliers."""
    times = jnp.argsort(~posterior.observed, stable=True)
    near = _select_between(edges.ranks - _MAX_RUN_LENGTH, edges.ranks + _MAX_RUN_LENGTH, len(times))
    near = jnp.any(near & (edges.ranks > 0)[:, None], axis=0)
    return near & (posterior.observed & (precisions < 0.2))[times]
