"""Subset selection by least squares, on NumPy or traced arrays, for a batch of subsets at once.

A subset is a row of column indices, in which -1 marks an unused slot.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from jsm.common.arrays import (
    AnyArray,
    compute_triangular_factor,
    for_each,
    get_namespace,
    repeat,
    solve_upper,
)

_CORRELATIONS_PER_BATCH = 2**21
_MIN_BATCH_SIZE = 64
_MAX_SUPPORT_FRACTION = 0.6  # of the degrees of freedom


class SelectionProblem(NamedTuple):
    """The shrunk columns and then the response, less their fits on the controls, at unit length."""

    vectors: AnyArray
    lengths: AnyArray
    control_coefficients: AnyArray
    degrees_of_freedom: AnyArray
    neighbours: AnyArray  # for each column, the index of the one most correlated with it
    neighbour_correlations: AnyArray

    @property
    def columns(self) -> AnyArray:
        return self.vectors[:-1]

    @property
    def response(self) -> AnyArray:
        return self.vectors[-1]

    @property
    def tolerance(self) -> float:
        """The squared residual below which a column counts as a combination of others."""
        return float(np.finfo(self.vectors.dtype).eps) ** 0.7

    def gather_columns(self, subsets: AnyArray) -> AnyArray:
        return self.vectors[subsets] * (subsets >= 0)[..., None]


class SubsetFits(NamedTuple):
    subsets: AnyArray
    coefficients: AnyArray
    squared_t: AnyArray  # each coefficient's t statistic, squared
    squares: AnyArray  # of the residuals
    log_evidence: AnyArray


def build_problem(
    controls: AnyArray, columns: AnyArray, response: AnyArray, degrees_of_freedom: AnyArray
) -> SelectionProblem:
    xp = get_namespace(columns, controls, response)
    vectors, eps = xp.concatenate([columns, response[None]]), xp.finfo(columns.dtype).eps
    if len(response) > len(controls) + len(vectors):
        table = compute_triangular_factor(xp.concatenate([controls, vectors]).T).T
        controls, vectors = table[: len(controls)], table[len(controls) :]
    original_lengths = _compute_lengths(vectors)
    pseudoinverse = xp.linalg.pinv(controls) if len(controls) else controls.T
    control_coefficients = vectors @ pseudoinverse
    vectors -= control_coefficients @ controls
    lengths = _compute_lengths(vectors)
    usable = lengths > 64 * eps * original_lengths
    lengths = xp.where(usable, lengths, 1)
    vectors *= (usable / lengths)[:, None]
    degrees = xp.maximum(degrees_of_freedom, 1).astype(columns.dtype)
    return SelectionProblem(
        vectors, lengths, control_coefficients, degrees, *_find_neighbours(vectors[:-1])
    )


def _compute_lengths(vectors: AnyArray) -> AnyArray:
    xp = get_namespace(vectors)
    return xp.sqrt(xp.einsum("...i,...i->...", vectors, vectors))


def _find_neighbours(columns: AnyArray) -> tuple[AnyArray, AnyArray]:
    """In batches of columns, so that the whole correlation matrix is never held."""
    xp, count = get_namespace(columns), len(columns)
    size = min(count, max(_CORRELATIONS_PER_BATCH // count, _MIN_BATCH_SIZE))
    rounded = columns.astype(np.float32)  # which halves the time, and only ranks the columns

    def search_batch(indices: AnyArray) -> AnyArray:
        correlations = abs(rounded[indices] @ rounded.T)
        correlations *= indices[:, None] != xp.arange(count, dtype=indices.dtype)
        return xp.argmax(correlations, axis=1)

    batches = xp.arange(count + -count % size, dtype=np.int32).reshape(-1, size) % count
    search: Callable[..., Any] = for_each if xp is np else lax.map
    neighbours = search(search_batch, batches).ravel()[:count].astype(np.int32)
    return neighbours, xp.einsum("ji,ji->j", columns, columns[neighbours])


def mark_absent_columns(subsets: AnyArray) -> AnyArray:
    """Entry (a, b, j) says that slot j of subset a holds a column that is not in subset b."""
    absent = (subsets[:, :, None] != subsets.T[:, None, None]).all(axis=0).swapaxes(1, 2)
    return absent & (subsets[:, None] >= 0)


def select_forward(
    problem: SelectionProblem,
    targets: AnyArray,
    preferred: AnyArray,
    excluded: AnyArray,
    looks_ahead: AnyArray = False,
) -> AnyArray:
    """For each target, add the column that most reduces its residuals, until the slots are full.

    This is orthogonal least squares (Chen, Billings and Luo 1989). A slot takes its `preferred`
    column instead, unless that depends on the earlier ones. Where `looks_ahead`, a column is also
    credited with what it explains together with its neighbour, which reveals opposed effects.
    Elsewhere the selection ends at the first column that gains no more than chance would.
    """
    xp, columns, tolerance = get_namespace(problem), problem.columns, problem.tolerance
    (batch_size, slot_count), neighbours = preferred.shape, problem.neighbours
    batch, slots = xp.arange(batch_size), xp.arange(slot_count)
    # The best of p irrelevant columns divides the squared residuals by about this.
    chance_factor = len(columns) ** (2 / xp.maximum(problem.degrees_of_freedom, 4))

    def add_column(carry: tuple[AnyArray, ...]) -> tuple[AnyArray, ...]:
        slot, subsets, basis, residuals, norms, overlaps = carry
        products, squares = residuals @ columns.T, xp.sum(residuals**2, axis=1, keepdims=True)
        eligible, divisors = norms > tolerance, xp.maximum(norms, tolerance)
        gains = products**2 / divisors
        slopes = overlaps / divisors
        second_norms = norms[:, neighbours] - slopes * overlaps
        second_gains = (products[:, neighbours] - slopes * products) ** 2
        pair_gains = gains + second_gains / xp.maximum(second_norms, tolerance)
        pair_gains = squares - (squares - pair_gains) * chance_factor
        paired = looks_ahead & (second_norms > tolerance)
        eligible &= looks_ahead | (gains > squares * (1 - 1 / chance_factor))
        gains = xp.where(eligible, xp.where(paired, xp.maximum(gains, pair_gains), gains), -1)
        first = preferred[:, slot]
        chosen = xp.where((first >= 0) & eligible[batch, first], first, xp.argmax(gains, axis=1))
        chosen = xp.where(eligible[batch, chosen], chosen, -1).astype(np.int32)
        direction = problem.gather_columns(chosen)
        for _ in range(2):  # the second pass removes the first one's rounding
            direction = direction - ((basis @ direction[..., None]) * basis).sum(axis=1)
        direction = direction / xp.maximum(_compute_lengths(direction), tolerance)[:, None]
        loadings = direction @ columns.T
        return (
            slot + 1,
            xp.where(slots == slot, chosen[:, None], subsets),
            xp.where((slots == slot)[:, None], direction[:, None], basis),
            residuals - direction * xp.sum(direction * residuals, axis=1, keepdims=True),
            xp.where(xp.arange(len(columns)) == chosen[:, None], 0, norms - loadings**2),
            overlaps - loadings * loadings[:, neighbours],
        )

    norms = xp.where(excluded, 0, _compute_lengths(columns) ** 2)
    basis = xp.zeros((batch_size, slot_count, columns.shape[1]), columns.dtype)
    overlaps = 0 * norms + problem.neighbour_correlations
    start = xp.int32(0), preferred, basis, targets, norms, overlaps
    return repeat(slot_count, add_column, start)[1]


def factorise_subset(problem: SelectionProblem, subset: AnyArray, target: AnyArray) -> AnyArray:
    """R of the subset's columns and the target. An unused slot gets a unit column of its own."""
    xp, size = get_namespace(problem), len(subset)
    table = xp.concatenate([problem.gather_columns(subset), target[None]]).T
    unused = xp.eye(size, size + 1, dtype=table.dtype) * (subset < 0)[:, None]
    return compute_triangular_factor(xp.concatenate([table, unused]))


def eliminate_backward(problem: SelectionProblem, subsets: AnyArray) -> SubsetFits:
    """Drop the least significant column until none is left, and keep the best fit on the way.

    The evidence is Laplace's approximation under a prior with Cauchy tails, in which a column has
    odds of 1 / p of being a signal. It only ranks starts, so its errors bias nothing.
    """
    xp, degrees = get_namespace(problem), problem.degrees_of_freedom
    (batch_size, size), dtype = subsets.shape, problem.vectors.dtype
    batch, identity = xp.arange(batch_size), xp.eye(size, dtype=dtype)
    min_squares, log_odds = (16 * xp.finfo(dtype).eps) ** 2, math.log(len(problem.columns))

    def factorise(subset: AnyArray) -> tuple[AnyArray, ...]:
        factor = factorise_subset(problem, subset, problem.response)
        log_determinant = 2 * xp.sum(xp.log(abs(xp.diag(factor)[:size])))
        root = solve_upper(factor[:size, :size], identity)
        return root, factor[:size, size], factor[size, size] ** 2 + min_squares, log_determinant

    def drop_column(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        best, active, root, mean, squares, log_determinant = carry
        coefficients = (root @ mean[..., None])[..., 0] * active
        variances = xp.where(active, xp.sum(root**2, axis=2), 1)
        relative = coefficients**2 * (degrees / squares)[:, None]
        complexity = xp.sum(active * (log_odds + xp.log1p(relative)), axis=1)
        evidence = -(degrees * xp.log(squares) + log_determinant) / 2 - complexity
        current = SubsetFits(
            xp.where(active, subsets, -1), coefficients, relative / variances, squares, evidence
        )
        allowed = active.sum(axis=1) <= _MAX_SUPPORT_FRACTION * degrees
        improves = allowed & (evidence > best.log_evidence)
        best = SubsetFits(
            *(xp.where(improves, new.T, old.T).T for new, old in zip(current, best, strict=True))
        )
        weakest = xp.argmin(xp.where(active, current.squared_t, xp.inf), axis=1)
        variance = variances[batch, weakest]
        direction = root[batch, weakest] * (active[batch, weakest] / xp.sqrt(variance))[:, None]
        return (
            best,
            active & (xp.arange(size) != weakest[:, None]),
            root - (root @ direction[..., None]) * direction[:, None],
            mean,
            squares + xp.sum(direction * mean, axis=1) ** 2,
            log_determinant + xp.log(variance),
        )

    start = make_empty_fits(batch_size, size, problem), subsets >= 0, *for_each(factorise, subsets)
    return repeat(size + 1, drop_column, start)[0]


def make_empty_fits(count: int, size: int, problem: SelectionProblem) -> SubsetFits:
    xp, dtype = get_namespace(problem), problem.vectors.dtype
    zeros, ones = xp.zeros((count, size), dtype), xp.ones(count, dtype)
    return SubsetFits(xp.full((count, size), -1, np.int32), zeros, zeros, ones, -xp.inf * ones)
