"""A small block of coefficients with independent normal priors, integrated out by QR.

The model is y ~ N(X beta, sigma^2), with beta_j ~ N(0, (sigma d_j)^2). `table` is [X, y], or any
matrix with the same cross-products. X'X is never formed, so X may be singular, and d_j may exceed
the standard error of beta_j by many orders of magnitude in float32.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jsm_kernels.linalg import dot, qr_root, solve_triangular


class CollapsedBlock(NamedTuple):
    """Given sigma, beta is `mean + sigma * covariance_root @ z`, for standard normal z."""

    covariance_root: Array
    compute_whitened_mean: Array
    squares: Array  # y' M^-1 y, where M = I + X D X' is the covariance of y over sigma^2
    log_determinant: Array  # of M

    def draw_coefficients(self, sigma: Array, normals: Array) -> Array:
        return dot(self.covariance_root, self.compute_whitened_mean + sigma * normals)


class Submodels(NamedTuple):
    """Fits without column 0, without column 1 and so on, then with all columns, then with none."""

    coefficients: Array
    standard_errors: Array  # in units of sigma
    squares: Array


def collapse_block(table: Array, deviations: Array) -> CollapsedBlock:
    size = len(deviations)
    identity = jnp.eye(size, size + 1, dtype=table.dtype)
    factor = qr_root(jnp.concatenate([table * jnp.append(deviations, 1), identity]))
    factor *= jnp.where(jnp.diag(factor) < 0, -1, 1)[:, None]
    root = factor[:size, :size]
    return CollapsedBlock(
        deviations[:, None] * solve_triangular(root, identity[:, :size]),
        factor[:size, size],
        factor[size, size] ** 2,
        2 * jnp.sum(jnp.log(jnp.diag(root))),
    )


def fit_submodels(block: CollapsedBlock) -> Submodels:
    """Condition on each beta_k = 0 in turn, by projecting row k out of the covariance's root."""
    root, mean = block.covariance_root, block.compute_whitened_mean
    directions = jnp.pad(root / jnp.linalg.norm(root, axis=1, keepdims=True), ((0, 1), (0, 0)))
    roots = root - dot(directions, root.T)[:, :, None] * directions[:, None]
    retained = 1 - jnp.eye(len(directions), len(root), dtype=root.dtype)
    coefficients = retained * dot(roots, mean)
    return Submodels(
        jnp.pad(coefficients, ((0, 1), (0, 0))),
        jnp.pad(retained * jnp.linalg.norm(roots, axis=2), ((0, 1), (0, 0))),
        block.squares + jnp.append(dot(directions, mean) ** 2, dot(mean, mean)),
    )
