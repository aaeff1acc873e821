"""A jump between modes that give one effect to different columns.

Under a prior with a spike, either of two alike columns can take their effect while the other is
shrunk to zero. Between those modes both are large, which the prior all but forbids.
"""

import jax.numpy as jnp
from jax import Array, lax

from jsm.models.response import State
from jsm.models.shrinkage.block import ShrunkBlock, ShrunkRegression
from jsm_kernels import streams
from jsm_kernels.linalg import dot


def swap_if_collinear(key: Array, state: State, regression: ShrunkRegression) -> State:
    unchanged = {name: state[name] for name in ("shrunk", "locals")}
    return lax.cond(
        regression.block.is_well_conditioned,
        lambda: unchanged,
        lambda: swap_columns(key, state, regression),
    )


def swap_columns(key: Array, state: State, regression: ShrunkRegression) -> State:
    """Exchange the scales of a signal j and a column k like it, by Metropolis.

    beta moves along a direction that barely changes the fit, until j and k have exchanged their
    shares of it. That map is its own inverse, and keeps volume.
    """
    block, prior, beta = regression.block, regression.prior, state["shrunk"]
    norms = block.design.norms
    u, index = streams.uniform(key, (3,), beta.dtype), jnp.arange(len(beta))
    lengths = jnp.sqrt(jnp.where(norms > 0, norms, 1))
    before = prior.compute_log_variances(state["hyper"], state["locals"])
    # These weights are exchanged with the scales, so the way back starts from k as readily.
    j = _select_index(u[0], (1 + jnp.exp(-before) / norms.mean()) ** -4)
    from_j, onward = _compute_similarities(j, lengths, block)
    k = _select_index(u[1], onward)
    from_k, backward = _compute_similarities(k, lengths, block)
    if block.partial_correlations is None:
        direction = (index == j) - jnp.sign(from_j[k]) * (index == k) + 0 * beta
    else:
        widths = block.partial_correlations.widths
        direction = (from_j + jnp.sign(from_j[k]) * from_k) * widths
    direction /= lengths
    change = -(beta[j] / direction[j] + beta[k] / direction[k]) * direction
    locals_ = state["locals"][..., jnp.where(index == j, k, jnp.where(index == k, j, index))]

    precision = jnp.exp(-2 * state["log_sigma"])
    fitted, after = (
        block.design.fitted(change),
        prior.compute_log_variances(state["hyper"], locals_),
    )
    gain = jnp.sum(
        regression.design.weights * fitted * (2 * regression.compute_residuals(state) - fitted)
    )
    gain += jnp.sum(beta**2 * jnp.exp(-before) - (beta + change) ** 2 * jnp.exp(-after))
    accept = (jnp.log(u[2] * backward.sum() / onward.sum()) < precision * gain / 2) & (j != k)
    return {
        "shrunk": jnp.where(accept, beta + change, beta),
        "locals": jnp.where(accept, locals_, state["locals"]),
    }


def _select_index(uniform: Array, weights: Array) -> Array:
    sums = jnp.cumsum(weights)
    return jnp.minimum(jnp.sum(sums < uniform * sums[-1]), len(sums) - 1)


def _compute_similarities(j: Array, lengths: Array, block: ShrunkBlock) -> tuple[Array, Array]:
    """Column j's correlations, which are partial for tall data, and its partners' weights."""
    if block.partial_correlations is None:
        columns = block.design.blocks.reshape(-1, len(block.design.weights))
        correlations = dot(columns, columns[j])[: len(lengths)] / (lengths * lengths[j])
    else:
        correlations = block.partial_correlations.matrix[j]
    squares = jnp.where(jnp.arange(len(lengths)) == j, 0, jnp.minimum(correlations**2, 1))
    return correlations, (squares / (1.001 - squares)) ** 2
