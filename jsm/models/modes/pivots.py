"""Rows that decide part of the fit almost alone, and that the other rows contradict.

The posterior has a mode that fits such a row and one that ignores it, and their widths can differ
by any factor. Moving the row's precision with the coefficients integrated out crosses between them.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jsm.common.arrays import AnyArray, get_namespace, invert_matrix, select_largest
from jsm.families import Family
from jsm.families.stable import LatentFamily
from jsm_kernels import streams
from jsm_kernels.conditionals.coefficients import WhitenedRegression
from jsm_kernels.linalg import cholesky, dot, solve_triangular
from jsm_kernels.rows import set_rows, sum_over_shards, take_rows

MAX_PIVOTS = 16
# Of a row's prediction from the other rows, in units of sigma.
_MIN_VARIANCE, _MIN_RESIDUAL = 0.2, 10.0
_MIN_Z_SCORE = 2.5


class Pivots(NamedTuple):
    """A fixed number of distinct rows, of which the first `count` are moved."""

    rows: AnyArray
    count: AnyArray

    @classmethod
    def empty(cls, residuals: AnyArray) -> "Pivots":
        xp = get_namespace(residuals)
        return cls(
            xp.arange(min(MAX_PIVOTS, len(residuals)), dtype=xp.int32), xp.zeros((), xp.int32)
        )


def find_pivots(
    columns: AnyArray, prior_precision: AnyArray, residuals: AnyArray, nu: AnyArray
) -> Pivots:
    """If any row is a pivot, those and then the other rows that the rest predict least well.

    `columns` and `residuals` are over sigma, at a mode under t errors.
    """
    xp, weights = get_namespace(columns), (nu + 1) / (nu + residuals**2)
    covariance = invert_matrix((columns * weights) @ columns.T + prior_precision)
    variances = ((covariance @ columns) * columns).sum(axis=0)
    remainders = xp.maximum(1 - weights * variances, 100 * xp.finfo(columns.dtype).eps)
    variances, errors = variances / remainders, residuals / remainders
    is_uncertain = variances > _MIN_VARIANCE
    # A fitted row has no second mode if the other rows say nothing of it, as in a level of one row.
    is_contradicted = (abs(residuals) > _MIN_RESIDUAL) | (errors**2 > _MIN_Z_SCORE**2 * variances)
    is_pivot = is_uncertain & is_contradicted & (abs(errors) > _MIN_RESIDUAL)
    scores = xp.where(is_uncertain, is_pivot + variances / (1 + variances), 0)
    rows = select_largest(scores, MAX_PIVOTS)
    return Pivots(rows, is_pivot.any() * is_uncertain[rows].sum(dtype=xp.int32))


def update_pivot_latents(
    key: Array, regression: WhitenedRegression, latents: Array, errors: Family, pivots: Pivots
) -> Array:
    """Metropolis-Hastings steps on the pivots' latents, which leave the coefficients stale.

    Given the other rows and with the coefficients integrated out, the pivots' residuals are
    N(drift V, C + diag(V)). Each pivot in turn proposes a V that suits either a small residual or
    its leave-one-out residual, and then an exchange of V with another pivot.

    Args:
        regression: With columns and response over sigma.
        latents: Shaped (latent, row), as `compute_latent_variances` takes them.
    """
    (rows, count), (columns, response, prior_precision, prior_shift, *_) = pivots, regression
    drift, keys = 0 if errors.drift is None else errors.drift, streams.split(key, 2)
    variances = compute_latent_variances(errors, latents)
    weighted = columns * set_rows(1 / variances, rows, 0)
    gram, shift = sum_over_shards(
        (dot(weighted, columns.T), dot(weighted, response - drift * variances))
    )
    root = cholesky(gram + prior_precision)
    mean = solve_triangular(root, shift + prior_shift, lower=True)
    projected = solve_triangular(root, take_rows(columns, rows), lower=True)
    covariance = dot(projected.T, projected)
    residuals = take_rows(response, rows) - dot(mean, projected)
    uniforms = streams.uniform(keys[0], (len(rows), 3), columns.dtype)

    def whiten(variances: Array, vectors: Array) -> tuple[Array, Array]:
        root = cholesky(covariance + jnp.diag(variances))
        return solve_triangular(root, vectors, lower=True), jnp.sum(jnp.log(jnp.diag(root)))

    def compute_log_likelihood(own: Array) -> Array:
        variances = compute_latent_variances(errors, own)
        whitened, log_determinant = whiten(variances, residuals - drift * variances)
        return -dot(whitened, whitened) / 2 - log_determinant

    def update(index: Array, own: Array) -> Array:
        u, is_current = uniforms[index], jnp.arange(len(rows)) == index
        # With a variance of 1 and no drift for this row, nothing here depends on its latents.
        variances = jnp.where(is_current, 0, compute_latent_variances(errors, own))
        vectors = jnp.column_stack([is_current, residuals - drift * variances])
        pair = whiten(variances + is_current, vectors)[0]
        precision, product = dot(pair[:, 0], pair)
        residual, spread = product / precision, jnp.maximum(1 / precision - 1, 0)
        both, log_ratios = _propose(
            streams.substream(keys[1], index), errors, own[:, index], residual
        )
        variances = compute_latent_variances(errors, both)
        log_weights = _log_normal(residual - drift * variances, spread + variances) - log_ratios
        is_accepted = jnp.log(u[0]) < log_weights[1] - log_weights[0]
        own = jnp.where(is_current & is_accepted, both[:, 1:], own)

        other = (u[1] * count.astype(u.dtype)).astype(jnp.int32)
        exchanged = own.at[:, index].set(own[:, other]).at[:, other].set(own[:, index])
        gain = compute_log_likelihood(exchanged) - compute_log_likelihood(own)
        return jnp.where(jnp.log(u[2]) < gain, exchanged, own)

    return set_rows(latents, rows, lax.fori_loop(0, count, update, take_rows(latents, rows)))


def compute_latent_variances(errors: Family, latents: Array) -> Array:
    """V, from a `LatentFamily`'s latents, or from any other's precisions as a single row."""
    if isinstance(errors, LatentFamily):
        return jnp.exp(errors.compute_log_variances(latents))
    return 1 / latents[0]


def _propose(key: Array, errors: Family, current: Array, residual: Array) -> tuple[Array, Array]:
    """The `current` latents and a candidate as two columns, and their log proposal over prior."""
    keys = streams.split(key, 3)
    uniforms = streams.uniform(keys[0], (3,), current.dtype)
    if isinstance(errors, LatentFamily):
        both = jnp.column_stack([current, errors.propose_latents(uniforms, residual)])
        return both, errors.compute_log_proposal_ratio(both, residual)
    # Half from the prior, and half from the conditional given the residual.
    from_prior = 1 / errors.sample_variances(keys[1], (1,)).astype(current.dtype)
    given = errors.draw_precisions(keys[2], residual[None])
    precisions = jnp.concatenate([current, jnp.where(uniforms[0] < 0.5, from_prior, given)])
    drift = 0 if errors.drift is None else errors.drift
    log_likelihoods = _log_normal(residual - drift / precisions, 1 / precisions)
    return precisions[None], jnp.logaddexp(0, log_likelihoods - errors.log_density(residual))


def _log_normal(x: Array, variance: Array) -> Array:
    return -(x * x / variance + jnp.log(2 * jnp.pi * variance)) / 2
