"""The block of a linear predictor whose coefficients have a normal prior, or a flat one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jsm.common.arrays import AnyArray, compute_triangular_factor, get_namespace
from jsm.data.dataset import Data
from jsm.models.parts.rows import LeastSquares, centre_rows
from jsm.models.response import State
from jsm_kernels import WhitenedRegression, draw_whitened_coefficients
from jsm_kernels.linalg import dot


class WorkingResponse(NamedTuple):
    """All that a linear predictor knows of the likelihood, which given its latents is normal.

    The bound response plus `shifts` is normal about the fitted values, with variances sigma^2 over
    `precisions`. The predictor's state holds `log_sigma`.
    """

    shifts: Array | None
    precisions: Array | None  # None if they are all 1, so that a Gram matrix is reused
    # If the predictor may draw sigma^2: its inverse gamma's shape given the rows, and prior scale.
    sigma2_conditional: tuple[Array, Array] | None = None


class WhiteningTransform(NamedTuple):
    """The centred data's coefficients are `origin + basis @ coefficients`."""

    origin: Array
    basis: Array
    inverse_basis: Array
    y_centre: Array
    x_centre: Array
    unit: Array  # of the whitened response

    @property
    def has_intercept(self) -> bool:
        return len(self.origin) > len(self.x_centre)

    def convert_to_draw(self, coefficients: Array) -> State:
        centred = self.origin + dot(coefficients, self.basis.T)
        beta = centred[int(self.has_intercept) :]
        draw = {"beta": beta} if len(beta) else {}
        if self.has_intercept:
            draw = {"intercept": self.y_centre + (centred[0] - dot(beta, self.x_centre))} | draw
        return draw

    def convert_from_draw(self, draw: State) -> Array:
        centred = beta = draw.get("beta", jnp.zeros(0, self.origin.dtype))
        if self.has_intercept:
            level = draw["intercept"] - self.y_centre + dot(beta, self.x_centre)
            centred = jnp.concatenate([level[None], beta])
        return dot(self.inverse_basis, centred - self.origin)

    def whiten_rows(self, design: AnyArray, response: AnyArray, compress: bool) -> AnyArray:
        """The columns as rows, and then the residuals. Compression keeps only cross-products."""
        parts = [self.basis.T @ design.T, (response - design @ self.origin)[None]]
        table = get_namespace(design).concatenate(parts) / self.unit
        return compute_triangular_factor(table.T).T if compress else table


@jax.custom_vjp
def _multiply_by_class(coefficients: Array, columns: Array) -> Array:
    return dot(coefficients, columns)


# In the order that JAX would choose, the gradient for a few chains is six times slower on a CPU.
_multiply_by_class.defvjp(
    lambda coefficients, columns: (dot(coefficients, columns), columns),
    lambda columns, gradients: (dot(columns, gradients.T).T, None),
)


class DenseBlock(NamedTuple):
    """Its state is `coefficients`, in coordinates where the posterior is near a standard normal."""

    regression: WhitenedRegression
    whitening: WhiteningTransform

    @classmethod
    def build(
        cls, problem: LeastSquares, whitening: WhiteningTransform, compress: bool = False
    ) -> "DenseBlock":
        table = whitening.whiten_rows(problem.design, problem.response, compress)
        prior_root = problem.prior_design @ whitening.basis
        prior_residuals = problem.prior_response - problem.prior_design @ whitening.origin
        regression = WhitenedRegression.build(table[:-1], table[-1], prior_root, prior_residuals)
        return cls(regression, whitening)

    @property
    def size(self) -> int:
        return len(self.whitening.origin)

    def replace_rows(self, columns: AnyArray, response: AnyArray) -> "DenseBlock":
        """Without the columns' products, which a single sweep would not repay."""
        regression = self.regression._replace(columns=columns, response=response, products=None)
        block = self._replace(regression=regression)
        return block if regression.fixed_root is None else block.fix_precision()

    def bind_data(self, data: Data, compress: bool = False) -> "DenseBlock":
        rows = centre_rows(data, self.whitening.y_centre, self.whitening.x_centre)
        table = self.whitening.whiten_rows(*rows, compress)
        return self.replace_rows(table[:-1], table[-1])

    def fix_precision(self) -> "DenseBlock":
        """For rows whose variances are always 1: factorise the conditional's precision once."""
        columns, _, prior_precision, *_ = self.regression
        root = get_namespace(columns).linalg.cholesky(columns @ columns.T + prior_precision)
        return self._replace(regression=self.regression._replace(products=None, fixed_root=root))

    def compute_fitted(self, coefficients: Array) -> Array:
        """`coefficients` may have a leading axis of classes."""
        multiply = dot if coefficients.ndim == 1 else _multiply_by_class
        return multiply(coefficients, self.regression.columns)

    def draw_coefficients(self, key: Array, state: State, response: WorkingResponse) -> State:
        """The coefficients given everything else, by generalised least squares."""
        shifts, precisions, _ = response
        weights = 1.0 if precisions is None else precisions
        shift = 0 if shifts is None else dot(self.regression.columns, weights * shifts)
        sigma2 = jnp.exp(2 * state["log_sigma"])
        drawn = draw_whitened_coefficients(key, self.regression, weights, sigma2, shift)
        return {"coefficients": drawn}
