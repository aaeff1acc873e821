"""A few columns of wide data on which to search for the modes that outliers cause."""

from typing import Any

import numpy as np

from jsm.common.arrays import (
    AnyArray,
    get_namespace,
    map_sequentially,
    median,
    repeat,
    select_largest,
    select_order_statistic,
    select_spaced_rows,
    solve_positive_definite,
)
from jsm.data.dataset import Data
from jsm.models.modes.approximation import MAX_DIMENSION

_SPARE_ROW_COUNT = 5
_MAX_SCREENED_COUNT = 40
_MAX_ROW_COUNT = 200
_KEPT_SHARES = (0.65, 0.8)  # of the rows, in a subset
_REWEIGHTING_COUNT, _FLOOR_DECAY = 12, 0.6
_MIN_SHARE, _MAX_SHARE = 0.003, 0.03  # of a fit: where a column starts to count, and counts fully
_RIDGE_PENALTY = 1e-3  # relative to the mean eigenvalue


def select_search_columns(data: Data, controls: Any) -> tuple[Data | None, AnyArray | None]:
    """The data for a fit without shrinkage, and the indices of their columns unless they are all.

    The data are None if the rows are too few to tell outliers from signal.
    """
    row_count, column_count = data.X.shape
    max_count = min((row_count - _SPARE_ROW_COUNT) // 2, MAX_DIMENSION)
    if column_count <= max_count:
        return data, None
    count = len(controls) + min(3 * max_count // 4, _MAX_SCREENED_COUNT)
    if not len(controls) < count <= max_count:
        return None, None
    xp, is_control = get_namespace(data), np.isin(np.arange(column_count), controls)
    columns = select_largest(xp.where(is_control, np.inf, _score_columns(data)), count)
    narrow = data.with_columns(np.arange(count))
    narrow.X = data.X[:, columns]
    return narrow, columns


@np.errstate(all="ignore")
def _score_columns(data: Data) -> AnyArray:
    """By each column's share of sparse fits to all the rows, and to subsets that may leave out the
    outliers. The sparsest fit counts most.

    Each is a minimum-norm fit, reweighted towards sparsity (Chartrand and Yin 2008).
    """
    xp = get_namespace(data)
    rows, included = select_spaced_rows(data.observed, min(len(data.y), _MAX_ROW_COUNT))
    y = data.y[rows] - (0 if data.offset is None else data.offset[rows])
    X, y = xp.where(included[:, None], data.X[rows], 0), xp.where(included, y, 0)
    count, identity = included.sum(dtype=X.dtype), xp.eye(len(y), dtype=X.dtype)
    X = (X - X.sum(axis=0) / count) * included[:, None]
    X, y = xp.nan_to_num(X / xp.linalg.norm(X, axis=0)), y - median(y, included)
    measures = xp.stack([y, -y, abs(y), abs(X).max(axis=1), (X * X).sum(axis=1)])
    subsets = [
        measures <= select_order_statistic(measures, included, share * count)[:, None]
        for share in _KEPT_SHARES
    ]
    subsets = xp.concatenate([*subsets, included[None]]) & included

    def score(subset: AnyArray) -> AnyArray:
        weights = subset / subset.sum(dtype=X.dtype)
        design, response = (X - weights @ X) * subset[:, None], (y - weights @ y) * subset

        def reweight(carry: tuple[AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray]:
            floor, shares = carry
            variances = shares / (shares.max() + 1e-30) + floor
            matrix = (design * variances) @ design.T
            matrix = matrix + (_RIDGE_PENALTY * xp.trace(matrix) / count + 1e-30) * identity
            squares = (
                variances * (solve_positive_definite(matrix[None], response[None])[0] @ design)
            ) ** 2
            return _FLOOR_DECAY * floor, xp.nan_to_num(squares / squares.sum())

        return repeat(_REWEIGHTING_COUNT, reweight, (0.3 + 0 * count, 0 * X[0]))[1]

    shares = map_sequentially(score, subsets)
    sizes = 1 + (shares > _MIN_SHARE).sum(axis=1, keepdims=True, dtype=X.dtype)
    return xp.max(xp.minimum(shares, _MAX_SHARE) / sizes**2, axis=0)
