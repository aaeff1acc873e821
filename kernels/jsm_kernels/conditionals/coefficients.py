"""Regression coefficients given the scales: generalised least squares plus noise."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jsm_kernels import streams
from jsm_kernels.arguments import as_floats, require_scalars
from jsm_kernels.linalg import cholesky, dot, qr_root, solve_triangular
from jsm_kernels.rows import Take, sum_over_blocks, sum_over_shards

_MAX_PRODUCTS = 2**23


def draw_coefficients(
    key: Array,
    X: ArrayLike,
    y: ArrayLike,
    precisions: ArrayLike = 1.0,
    sigma2: ArrayLike = 1.0,
    prior_mean: ArrayLike = 0.0,
    prior_precision: ArrayLike = 0.0,
) -> Array:
    """Draw beta in y ~ N(X beta, sigma^2 / w), under the prior N(prior_mean, prior_precision^-1).

    The conditional is N(m, P^-1), with P = X'WX / sigma^2 + prior_precision and
    P m = X'Wy / sigma^2 + prior_precision prior_mean (Geweke 1993). `prior_precision` is a number,
    a diagonal or a positive definite matrix; the default, zero, is the flat prior.

    P is never formed: a QR factorisation keeps float32 accurate on badly scaled columns. Put any
    column of ones first.
    """
    arguments = as_floats(X, y, precisions, sigma2, prior_mean, prior_precision)
    root, centres, _ = _factorise_by_qr(*arguments)
    noise = streams.normal(key, (len(root),), root.dtype)
    return _uncentre(solve_triangular(root[:, :-1], root[:, -1] + noise), centres)


def whiten_regression(
    X: ArrayLike,
    y: ArrayLike,
    precisions: ArrayLike = 1.0,
    sigma2: ArrayLike = 1.0,
    prior_mean: ArrayLike = 0.0,
    prior_precision: ArrayLike = 0.0,
) -> tuple["WhitenedRegression", Array, Array]:
    """Set up `draw_whitened_coefficients` once: the regression, an origin and a basis.

    Its coefficients z stand for beta = origin + basis @ z, and are standard normal in the
    conditional that `draw_coefficients` has for these arguments. `precisions` and `sigma2` only
    choose those coordinates, so rough values suffice.
    """
    X, y, *others = as_floats(X, y, precisions, sigma2, prior_mean, prior_precision)
    root, centres, prior_rows = _factorise_by_qr(X, y, *others)
    inverse = solve_triangular(root[:, :-1], jnp.eye(len(root), dtype=root.dtype))
    mean = dot(inverse, root[:, -1])
    # Centring the rows first keeps float32 accurate.
    rows = jnp.column_stack([X, y]) - X[:, :1] * centres
    (columns, residuals), prior = (
        (dot(each[:, :-1], inverse), each[:, -1] - dot(each[:, :-1], mean))
        for each in (rows, prior_rows)
    )
    basis = inverse.at[0].add(-dot(centres[:-1], inverse))
    return WhitenedRegression.build(columns.T, residuals, *prior), _uncentre(mean, centres), basis


def _uncentre(coefficients: Array, centres: Array) -> Array:
    return coefficients.at[0].add(centres[-1] - dot(centres[:-1], coefficients))


def _factorise_by_qr(
    X: Array, y: Array, w: Array, sigma2: Array, mean: Array, precision: Array
) -> tuple[Array, Array, Array]:
    """[R, R m] for the centred coefficients, the centres, and the centred rows of the prior."""
    if X.ndim != 2 or X.size == 0 or y.shape != X.shape[:1]:
        raise ValueError(
            f"X must be (n, p) and y (n,), not empty, but they are {X.shape} and {y.shape}"
        )
    p = X.shape[1]
    if precision.ndim == 2:
        prior_root = cholesky(precision).T
    else:
        prior_root = jnp.diag(jnp.broadcast_to(jnp.sqrt(precision), (p,)))
    prior_rows = jnp.column_stack([prior_root, dot(prior_root, jnp.broadcast_to(mean, (p,)))])
    rows, w = jnp.column_stack([X, y]), jnp.broadcast_to(w / sigma2, y.shape)
    # Project the first column out of the others. For a column of ones that is centring, which is
    # exact, whereas the factorisation would round at the size of the uncentred values.
    overlaps = dot(w * X[:, 0], rows)
    centres = jnp.where(overlaps[0] > 0, overlaps / overlaps[0], 0).at[0].set(0)
    rows, prior_rows = (each - each[:, :1] * centres for each in (rows, prior_rows))
    root = qr_root(jnp.concatenate([rows * jnp.sqrt(w)[:, None], prior_rows]))
    return root[:p], centres, prior_rows


class WhitenedRegression(NamedTuple):
    """A regression in coordinates whose posterior precision is near the identity.

    There the normal equations are safe, and cost one matrix product for all chains together.
    """

    columns: Array  # X transposed, (p, n)
    response: Array
    prior_precision: Array
    prior_shift: Array  # the prior precision times the prior mean
    products: Array | None  # see `compute_column_products`
    fixed_root: Array | None = None  # of the conditional's precision, if the variances never change

    @classmethod
    def build(
        cls, columns: Array, response: Array, prior_root: Array, prior_response: Array
    ) -> "WhitenedRegression":
        """Under the prior `prior_root @ coefficients` ~ N(`prior_response`, I)."""
        prior = prior_root.T @ prior_root, prior_root.T @ prior_response
        return cls(columns, response, *prior, compute_column_products(columns, response))

    def residuals(self, coefficients: Array) -> Array:
        return self.response - dot(coefficients, self.columns)

    def get_row_arrays(self) -> list[Array]:
        return [x for x in (self.columns, self.response, self.products) if x is not None]

    def log_prior(self, coefficients: Array) -> Array:
        pull = self.prior_shift - dot(coefficients, self.prior_precision) / 2
        return jnp.sum(pull * coefficients)


def compute_column_products(columns: Array, response: Array) -> Array | None:
    """The products of all pairs of columns, then of each with the response; None if too large."""
    p, n = columns.shape
    if n * p * (p + 3) // 2 > _MAX_PRODUCTS:
        return None
    first, second = np.tril_indices(p)
    xp = columns.__array_namespace__()
    return xp.concat([columns[first] * columns[second], columns * response])


def unpack_gram(sums: Array, p: int) -> Array:
    """X'WX, from weighted sums of `compute_column_products` along a last axis."""
    larger, smaller = np.maximum(*np.indices((p, p))), np.minimum(*np.indices((p, p)))
    return sums[..., larger * (larger + 1) // 2 + smaller]


def draw_whitened_coefficients(
    key: Array,
    regression: WhitenedRegression,
    precisions: ArrayLike,
    sigma2: ArrayLike,
    extra_shift: ArrayLike = 0.0,
) -> Array:
    """The conditional of `draw_coefficients`, by a Cholesky factor of the normal equations.

    If the response has changed by d since the products were formed, `extra_shift` is X'Wd.
    """
    weights, sigma2 = (jnp.asarray(x, regression.response.dtype) for x in (precisions, sigma2))
    require_scalars("draw_whitened_coefficients", sigma2=sigma2)
    weights = jnp.broadcast_to(weights, regression.response.shape)
    root, mean = _factorise(regression, weights, sigma2, extra_shift)
    noise = streams.normal(key, mean.shape, root.dtype)
    return solve_triangular(root, mean + noise, lower=True, trans=1)


def compute_whitened_mean(
    regression: WhitenedRegression, precisions: Array, sigma2: Array, extra_shift: ArrayLike
) -> Array:
    """The mean of `draw_whitened_coefficients`."""
    return solve_triangular(
        *_factorise(regression, precisions, sigma2, extra_shift), lower=True, trans=1
    )


def _factorise(
    regression: WhitenedRegression, precisions: Array, sigma2: Array, extra_shift: ArrayLike
) -> tuple[Array, Array]:
    """The root L of the conditional's precision, and L' times its mean."""
    columns, response, prior_precision, prior_shift, products, root = regression
    p = len(columns)
    if root is not None:
        shift = sum_over_shards(dot(columns, precisions * response) + extra_shift)
        return root, solve_triangular(root, shift / sigma2 + prior_shift, lower=True)

    def sums_of(take: Take) -> tuple[Array, Array]:
        weighted = take(columns) * take(precisions)
        return dot(weighted, take(columns).T), dot(weighted, take(response))

    if products is None:
        gram, shift = sum_over_blocks(sums_of, len(response))
    else:
        sums = dot(products, precisions)
        gram, shift = unpack_gram(sums, p), sums[len(sums) - p :]
    gram, shift = sum_over_shards((gram, shift + extra_shift))
    root = cholesky(gram / sigma2 + prior_precision, symmetrize_input=False)
    return root, solve_triangular(root, shift / sigma2 + prior_shift, lower=True)
