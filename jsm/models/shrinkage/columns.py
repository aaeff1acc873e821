"""Which columns are shrunk, and how they are centred and scaled."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jsm import priors
from jsm.common.arrays import AnyArray, get_namespace
from jsm.common.errors import InputError
from jsm.data.columns import find_column_indices
from jsm.data.dataset import MAX_COLUMNS, Data
from jsm.distributions.coefficients import broadcast_per_column
from jsm.models.parts.coefficient_priors import CoefficientPriors
from jsm.priors.shrinkage import Shrinkage

MIN_WELL_CONDITIONED_EIGENVALUE = 0.08  # of the columns' correlations


class Standardisation(NamedTuple):
    """Each shrunk column enters as (x - centre) / spread."""

    centres: AnyArray
    spreads: AnyArray
    constant: AnyArray


def resolve_column_indices(prior: Shrinkage, data: Data) -> Shrinkage:
    """With the controls given by position. A factor's name stands for all its columns."""
    count, positions = data.X.shape[1], find_column_indices("exclude", prior.exclude, data)
    if len(positions) == count:
        raise InputError(f"{type(prior).__name__} has no column to shrink")
    if min(len(data.y), count - len(positions)) > MAX_COLUMNS:
        raise InputError(f"a shrinkage prior needs at most {MAX_COLUMNS:,} rows or columns")
    return dataclasses.replace(prior, exclude=positions)


def split_columns(prior: Shrinkage, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the controls, and of the shrunk columns."""
    controls = np.array(prior.exclude, int)
    return controls, np.setdiff1d(np.arange(count), controls)


def join_columns(prior: Shrinkage, of_controls: AnyArray, of_others: AnyArray) -> AnyArray:
    """Values for the two kinds of column, joined in the order of X."""
    joined = get_namespace(of_controls, of_others).concatenate([of_controls, of_others])
    order = np.argsort(np.concatenate(split_columns(prior, len(joined))))
    return joined[order] if len(of_controls) else joined


def standardise(
    given: CoefficientPriors, data: Data, count: AnyArray
) -> tuple[AnyArray, Standardisation]:
    """The shrunk columns as rows, standardised and then scaled by the roots of the weights."""
    xp, others = get_namespace(data), split_columns(given.beta, data.X.shape[1])[1]
    X = select_shrunk_columns(given.beta, data)
    centres, spreads, constant = _compute_moments(X, data, count)
    # Centred where the intercept's prior is, so that it does not involve these coefficients.
    if data.intercept and isinstance(given.intercept, priors.CentredNormal):
        centres = broadcast_per_column(given.intercept, "at", data.X.shape[1], xp)[others]
    elif isinstance(given.intercept, priors.Normal):
        centres = xp.zeros_like(centres)
    spreads = spreads if given.beta.standardize else xp.ones_like(spreads)
    standardisation = Standardisation(centres, spreads, constant)
    return scale_columns(X, standardisation, data), standardisation


def select_shrunk_columns(prior: Shrinkage, data: Data) -> AnyArray:
    """As the rows of a new array."""
    controls, others = split_columns(prior, data.X.shape[1])
    return get_namespace(data).where(
        data.observed, data.X.T[others] if len(controls) else data.X.T, 0
    )


def scale_columns(X: AnyArray, standardisation: Standardisation, data: Data) -> AnyArray:
    """In place, for the memory of wide data."""
    xp = get_namespace(data)
    X -= standardisation.centres[:, None]
    X *= xp.where(data.observed, 1 if data.weights is None else xp.sqrt(abs(data.weights)), 0)
    X /= standardisation.spreads[:, None]
    return X


def compute_spreads(data: Data) -> AnyArray:
    """What `standardise` divides each column by."""
    X = get_namespace(data).where(data.observed, data.X.T, 0)
    return _compute_moments(X, data, data.observed.sum())[1] if len(X) else X[:, 0]


def _compute_moments(X: AnyArray, data: Data, count: AnyArray) -> tuple[AnyArray, ...]:
    """Each column's mean if there is an intercept, its spread about that, and if that is zero."""
    xp = get_namespace(X)
    centres = xp.zeros_like(X[:, 0])
    for _ in range(2 * data.intercept):  # the second pass removes the first one's rounding
        centres = centres + ((X - centres[:, None]) * data.observed).sum(axis=1) / count
    spreads = xp.linalg.norm((X - centres[:, None]) * data.observed, axis=1) / xp.sqrt(count)
    constant = spreads <= 2 * xp.finfo(X.dtype).eps * abs(centres)
    return centres, xp.where(constant, xp.where(centres == 0, 1, abs(centres)), spreads), constant


def find_binary_columns(prior: Shrinkage, data: Data) -> AnyArray:
    """Which shrunk columns take at most two values in the observed rows."""
    xp, observed = get_namespace(data), data.observed[:, None]
    lowest = xp.min(data.X, axis=0, where=observed, initial=xp.inf)
    highest = xp.max(data.X, axis=0, where=observed, initial=-xp.inf)
    is_binary = ((lowest == data.X) | (highest == data.X) | ~observed).all(axis=0)
    return is_binary[split_columns(prior, data.X.shape[1])[1]]


class PartialCorrelations(NamedTuple):
    """The inverse of the columns' correlation matrix is `widths[:, None] * matrix * widths`."""

    matrix: AnyArray
    widths: AnyArray


def measure_collinearity(
    controls: AnyArray, others: AnyArray, partial: bool
) -> tuple[AnyArray, PartialCorrelations | None]:
    """The least eigenvalue of all the columns' correlations, which is zero for wide data.

    If `partial` and the data are tall, the partial correlations of the others too.
    """
    xp = get_namespace(others)
    if len(others) > others.shape[1]:
        return xp.zeros((), others.dtype), None
    columns = xp.concatenate([controls, others])
    lengths = xp.linalg.norm(columns, axis=1, keepdims=True)
    columns = columns / xp.where(lengths > 0, lengths, 1)
    if not partial:
        return xp.linalg.eigvalsh(columns @ columns.T)[0], None
    values, axes = xp.linalg.eigh(columns @ columns.T)
    axes, least = axes[len(controls) :], 32 * xp.finfo(values.dtype).eps * (1 + values[-1])
    inverse = axes / xp.maximum(values, least) @ axes.T
    widths = xp.sqrt(xp.diag(inverse))
    return values[0], PartialCorrelations(inverse / widths / widths[:, None], widths)


def find_repeated_columns(columns: AnyArray) -> np.ndarray:
    """Which columns are multiples of others, as two random projections of each show."""
    columns = np.asarray(columns)
    lengths = np.sqrt(np.einsum("ji,ji->j", columns, columns))
    directions = np.random.default_rng(0).normal(size=(columns.shape[1], 2))
    projections = np.round(
        abs(columns @ directions) / np.where(lengths > 0, lengths, 1)[:, None], 7
    )
    _, group, counts = np.unique(projections, axis=0, return_inverse=True, return_counts=True)
    return (counts[group.ravel()] > 1) & (lengths > 0)  # NumPy 2.0.0 returns a column
