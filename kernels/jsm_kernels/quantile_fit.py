"""Quantile regression by the primal-dual interior-point method (Portnoy and Koenker 1997).

Reweighting by 1 / |residual| stalls as residuals reach zero, which at the optimum several do.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jsm_kernels.batching import batch_any
from jsm_kernels.conditionals.coefficients import WhitenedRegression
from jsm_kernels.linalg import dot

_MAX_STEPS = 200
_MAX_ROUNDS = 6
_MIN_BAND = 2000


class _Point(NamedTuple):
    coefficients: Array
    parts: Array  # the positive and the negative part of each residual
    slacks: Array  # right less the dual variable, and left plus it


def fit_piecewise_linear(
    regression: WhitenedRegression, start: Array, left: Array, right: Array
) -> Array:
    """Minimise the sum of max(-left r, right r) over the residuals, less the log prior.

    On tall data only a band of rows near the fit is kept, and those above and below it are each
    summed into one row. If none of them changes side, the band's optimum is that of all the rows.
    """
    p, n = regression.columns.shape
    size = max(math.ceil(0.6 * (n * p) ** (2 / 3)), _MIN_BAND)
    if n < 4 * size:
        return run_interior_point(regression, start, left, right)
    table = jnp.concatenate([regression.columns, regression.response[None]])
    lengths = jnp.linalg.norm(regression.columns, axis=0)
    spread = (np.arange(size) * (math.sqrt(5) - 1) / 2 % 1 * n).astype(np.int32)

    def solve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        coefficients, rounds, _ = carry
        residuals = regression.residuals(coefficients)
        # The first round has no fit to be near, so it takes a sample, weighted up to all the rows.
        rows = jnp.where(rounds == 0, spread, _least(jnp.abs(residuals) / lengths, size))
        sides = jnp.where(residuals > 0, 1, -1).at[rows].set(0, mode="drop") * (rounds > 0)
        sums = dot(table, jnp.stack([sides > 0, sides < 0], axis=1).astype(table.dtype))
        kept = jnp.take(table, rows, axis=1, fill_value=0)
        band = jnp.concatenate([jnp.where(rounds == 0, kept * (n / size), kept), sums], axis=1)
        reduced = regression._replace(columns=band[:-1], response=band[-1])
        coefficients = run_interior_point(reduced, coefficients, left, right)
        settled = jnp.all(sides * regression.residuals(coefficients) >= 0)
        return coefficients, rounds + 1, (rounds == 0) | ~settled

    first = start, jnp.int32(0), jnp.array(True)
    found, _, unsettled = lax.while_loop(lambda c: c[2] & (c[1] < _MAX_ROUNDS), solve, first)
    return lax.cond(
        batch_any(unsettled),
        lambda: run_interior_point(regression, start, left, right),
        lambda: found,
    )


def _least(values: Array, count: int) -> Array:
    """Indices of about the `count` least values, padded past the end. XLA sorts too slowly."""

    def halve(_: Array, limits: Array) -> Array:
        middle = jnp.mean(limits)
        too_many = jnp.sum(values < jnp.exp(middle)) >= count
        return jnp.where(too_many, limits.at[1].set(middle), limits.at[0].set(middle))

    limit = jnp.exp(lax.fori_loop(0, 14, halve, jnp.array([-40, 40], values.dtype))[1])
    ranks = jnp.cumsum(values < limit, dtype=jnp.int32)
    return jnp.searchsorted(ranks, jnp.arange(1, count + 1, dtype=jnp.int32))


def run_interior_point(
    regression: WhitenedRegression, start: Array, left: Array, right: Array
) -> Array:
    """`fit_piecewise_linear` on all the rows. For NumPy arrays, nothing is compiled."""
    xp: Any = np if isinstance(start, np.ndarray) else jnp
    matmul: Any = np.matmul if xp is np else dot
    columns, signs = regression.columns, xp.array([[1.0], [-1.0]], start.dtype)

    def step(carry: tuple[_Point, Array, Array]) -> tuple[_Point, Array, Array]:
        point, count, _ = carry
        coefficients, parts, slacks = point
        weights = 1 / xp.sum(parts / slacks, axis=0)
        solve = _factorise(matmul(columns * weights, columns.T) + regression.prior_precision)
        pull = regression.prior_shift - matmul(coefficients, regression.prior_precision)
        pull += matmul(columns, right - slacks[0])
        residuals = regression.response - matmul(coefficients, columns)

        def direction(targets: Array) -> tuple[_Point, Array]:
            """Newton's step towards parts * slacks = targets, and how far it stays positive."""
            gaps = residuals - xp.sum(signs * targets / slacks, axis=0)
            change = solve(pull + matmul(columns, weights * gaps))
            slack_change = -signs * weights * (gaps - matmul(change, columns))
            part_change = (targets - parts * slack_change) / slacks - parts
            closing = xp.max(xp.maximum(-part_change / parts, -slack_change / slacks))
            return _Point(change, part_change, slack_change), 1 / xp.maximum(closing / 0.9995, 1)

        # Mehrotra's predictor and corrector.
        guess, length = direction(xp.zeros_like(parts))
        gap = xp.mean(parts * slacks)
        reached = xp.mean((parts + length * guess.parts) * (slacks + length * guess.slacks))
        move, length = direction(gap * (reached / gap) ** 3 - guess.parts * guess.slacks)
        new = _Point(*(old + length * change for old, change in zip(point, move, strict=True)))
        # Rounding ends the path before the gap does when the optimum is not unique.
        finite = xp.isfinite(xp.sum(new.coefficients) + length)
        open_gap = xp.mean(new.parts * new.slacks) > xp.finfo(start.dtype).eps ** 0.85
        kept = _Point(*(xp.where(finite, *pair) for pair in zip(new, point, strict=True)))
        return kept, count + 1, finite & open_gap

    residuals = regression.response - matmul(start, columns)
    parts = xp.maximum(signs * residuals, 0) + 1 / (left + right)
    slacks = xp.broadcast_to(xp.stack([right, left])[:, None], parts.shape)
    carry = _Point(start, parts, slacks), xp.int32(0), xp.array(True)

    def is_running(carry: tuple[_Point, Array, Array]) -> Array:
        return carry[2] & (carry[1] < _MAX_STEPS)

    if xp is jnp:
        return lax.while_loop(is_running, step, carry)[0].coefficients
    with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
        while is_running(carry):
            carry = step(carry)
    return carry[0].coefficients


def _factorise(matrix: Array) -> Callable[[Array], Array]:
    """A function that solves a positive definite system."""
    if isinstance(matrix, np.ndarray):
        return functools.partial(np.linalg.solve, matrix)
    return functools.partial(cho_solve, (jnp.linalg.cholesky(matrix), True))
