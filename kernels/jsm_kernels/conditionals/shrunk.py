"""Coefficients with independent normal priors: integrating them out, and drawing them.

The model is y ~ N(X beta, sigma^2 / w), with beta_j ~ N(0, (sigma d_j)^2). With p coefficients and
n rows, every matrix here has order min(p, n). A coefficient with d_j = 0 drops out.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jsm_kernels import streams
from jsm_kernels.linalg import cholesky, dot, qr_root, solve_triangular
from jsm_kernels.rows import Take, sum_over_blocks
from jsm_kernels.special.elementary import log

_LEAN = 0.2
_RELAXATION = 1.4
_BLOCK = 40  # columns of wide data that share a Gram matrix
_SCALED_AT_ONCE = 2**18  # numbers of X


class Collapsed(NamedTuple):
    """With M = W^-1 + X D X' the covariance of y over sigma^2, and T some vectors over the rows."""

    root: Array
    solved: Array
    products: Array  # T M^-1 T'
    log_determinant: Array  # of W M


class TallDesign(NamedTuple):
    """Works with I + d X'WX d, at a cost of p^3. It survives tiny scales."""

    columns: Array  # X transposed
    weights: Array
    gram: Array

    @property
    def norms(self) -> Array:
        return jnp.diag(self.gram)

    @property
    def blocks(self) -> Array:
        return self.columns[None]

    @property
    def grams(self) -> Array:
        return self.gram[None]

    def fitted(self, beta: Array) -> Array:
        return dot(beta, self.columns)

    def apply_weights(self, weights: Array) -> "TallDesign":
        def gram(take: Take) -> Array:
            return dot(take(self.columns) * take(weights), take(self.columns).T)

        return TallDesign(self.columns, weights, sum_over_blocks(gram, len(weights)))

    def inner(self, deviations: Array) -> Array:
        return deviations[:, None] * self.gram * deviations

    def collapse(self, inner: Array, deviations: Array, beta: Array, targets: Array) -> Collapsed:
        """`targets[0]` holds the residuals at `beta`, and stands for y.

        Working from a near fit keeps y'Wy from cancelling.
        """
        standardised, weighted = _standardised(beta, deviations), targets * self.weights
        right = (deviations * dot(weighted, self.columns.T)).at[0].add(-standardised)
        root, solved, log_determinant = _factorise(inner, right)
        whole = dot(weighted, targets.T).at[0, 0].add(jnp.sum(standardised**2))
        return Collapsed(root, solved, whole - dot(solved.T, solved), log_determinant)

    def collapse_by_qr(self, deviations: Array, beta: Array, targets: Array) -> Collapsed:
        """The same without X'WX, which in float32 loses nearly collinear columns. It is slower."""
        p, size = len(beta), len(beta) + len(targets)
        rows = jnp.concatenate([deviations[:, None] * self.columns, targets]) * jnp.sqrt(
            self.weights
        )
        prior = jnp.diag((jnp.arange(size) < p).astype(beta.dtype))
        prior = prior.at[:p, p].set(-_standardised(beta, deviations))
        factor = qr_root(jnp.concatenate([rows.T, prior]))
        top, rest = factor[:p] * jnp.sign(jnp.diag(factor)[:p, None]), factor[p:, p:]
        return Collapsed(
            top[:, :p].T, top[:, p:], dot(rest.T, rest), 2 * jnp.sum(log(jnp.diag(top)))
        )

    def noise(self, key: Array, found: Collapsed, sigma: Array) -> Array:
        """Standard normals for `draw`, which lean away from those behind the present beta.

        A large beta sustains a large variance, and this overrelaxation offsets that (Adler 1981).
        """
        fresh = streams.normal(key, (len(self.gram),), sigma.dtype)
        return math.sqrt(1 - _LEAN**2) * fresh + _LEAN * found.solved[:, 0] / sigma

    def draw(
        self, noise: Array, found: Collapsed, deviations: Array, beta: Array, mix: Array
    ) -> Array:
        """beta, for the response that `mix`, whose first entry is 1, makes of the targets.

        `noise` is sigma times the standard normals.
        """
        step = solve_triangular(found.root, dot(found.solved, mix) + noise, lower=True, trans=1)
        return beta + deviations * step

    def draw_coordinatewise(
        self, key: Array, residuals: Array, beta: Array, precisions: Array, sigma: Array
    ) -> Array:
        """Each beta_j given the others, overrelaxed, at a cost of p^2. `precisions` is 1 / d^2.

        The whole pass is one triangular solve (Fox and Parker 2017).
        """
        diagonal = (self.norms + precisions) / _RELAXATION
        pull = dot(self.columns, self.weights * residuals) - precisions * beta
        noise = jnp.sqrt((2 - _RELAXATION) * diagonal) * streams.normal(key, beta.shape, beta.dtype)
        matrix = jnp.where(jnp.eye(len(beta), dtype=bool), diagonal, self.gram)
        return beta + solve_triangular(matrix.T, pull + sigma * noise, lower=True)


class WideDesign(NamedTuple):
    """Works with I + W^1/2 X D X' W^1/2, at a cost of n^2 p. The methods are as for tall data."""

    blocks: Array  # X transposed and padded with zeros, (block, column, row)
    weights: Array
    grams: Array  # of each block
    norms: Array  # each column's weighted sum of squares

    @property
    def _padded(self) -> Array:
        return self.blocks.reshape(-1, len(self.weights))

    def _pad(self, values: Array) -> Array:
        return jnp.pad(values, (0, len(self._padded) - len(values)))

    def fitted(self, beta: Array) -> Array:
        return dot(self._pad(beta), self._padded)

    def apply_weights(self, weights: Array) -> "WideDesign":
        grams = lax.map(lambda block: dot(block * weights, block.T), self.blocks)
        norms = jnp.diagonal(grams, axis1=1, axis2=2).ravel()[: len(self.norms)]
        return WideDesign(self.blocks, weights, grams, norms)

    def inner(self, deviations: Array) -> Array:
        (p, n), variances = self._padded.shape, self._pad(deviations**2)
        count = -(-p // max(_SCALED_AT_ONCE // n, 256))
        size = -(-p // count)

        def add_part(i: Array, total: Array) -> Array:
            start = jnp.minimum(i * size, p - size)  # so the last part overlaps the one before
            scales = lax.dynamic_slice_in_dim(variances, start, size)
            scales = jnp.where(start + jnp.arange(size, dtype=i.dtype) >= i * size, scales, 0)
            part = lax.dynamic_slice_in_dim(self._padded, start, size)
            return total + dot(part.T * scales, part)

        total = lax.fori_loop(0, count, add_part, jnp.zeros((n, n), deviations.dtype))
        roots = jnp.sqrt(self.weights)
        return roots[:, None] * total * roots

    def collapse(self, inner: Array, deviations: Array, beta: Array, targets: Array) -> Collapsed:
        right = targets.at[0].add(self.fitted(beta)) * jnp.sqrt(self.weights)
        root, solved, log_determinant = _factorise(inner, right)
        return Collapsed(root, solved, dot(solved.T, solved), log_determinant)

    def noise(self, key: Array, found: Collapsed, sigma: Array) -> Array:
        return streams.normal(key, (len(self.norms) + len(self.weights),), sigma.dtype)

    def draw(
        self, noise: Array, found: Collapsed, deviations: Array, beta: Array, mix: Array
    ) -> Array:
        """By perturbing the data and the prior (Bhattacharya, Chakraborty and Mallick 2016)."""
        p, roots = len(beta), jnp.sqrt(self.weights)
        prior = deviations * noise[:p]
        simulated = roots * self.fitted(prior) + noise[p:]
        gap = dot(found.solved, mix) - solve_triangular(found.root, simulated, lower=True)
        pull = solve_triangular(found.root, gap, lower=True, trans=1)
        return prior + deviations * (deviations * dot(self._padded, roots * pull)[:p])


Design = TallDesign | WideDesign


def build_design(columns: Any) -> Design:
    """With unit weights, in the form that suits the shape of X. It may be a NumPy array."""
    xp, (p, n) = columns.__array_namespace__(), columns.shape
    ones = xp.ones(n, dtype=columns.dtype)
    if p <= n:
        return TallDesign(columns, ones, columns @ columns.T)
    blocks = xp.pad(columns, ((0, -p % _BLOCK), (0, 0))).reshape(-1, _BLOCK, n)
    grams = blocks @ blocks.swapaxes(1, 2)
    return WideDesign(blocks, ones, grams, xp.diagonal(grams, axis1=1, axis2=2).ravel()[:p])


def _standardised(beta: Array, deviations: Array) -> Array:
    return beta / jnp.where(deviations > 0, deviations, 1)


def _factorise(inner: Array, right: Array) -> tuple[Array, Array, Array]:
    matrix = inner + jnp.eye(len(inner), dtype=inner.dtype)
    # Transposed, the symmetric matrix is already in LAPACK's order.
    root = cholesky(matrix.T, symmetrize_input=False)
    return root, solve_triangular(root, right.T, lower=True), 2 * jnp.sum(log(jnp.diag(root)))
