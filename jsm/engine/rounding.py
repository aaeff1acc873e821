"""Whether float32 can hold data that arrive in float64."""

import numpy as np

from jsm.common.errors import InputError
from jsm.data.dataset import Data

_MAX_ROUNDING = 0.07  # relative to the variation that the other variables do not explain
_MAX_ROW_COUNT, _MAX_COLUMN_COUNT = 4096, 200
_EXACT_DEPENDENCE = 1e-5  # relative to float32's rounding, below which a residual is float64's


def check_float32_rounding(data: Data) -> None:
    """Raise if rounding would swamp a variable, or a combination such as the residuals.

    `fit` centres the data in float64 first, but a pure entry point gets them already rounded.
    """
    if all(np.dtype(each.dtype).itemsize <= 4 for each in (data.y, data.X)):
        return
    data = data.cast()
    rows = np.flatnonzero(data.observed & np.isfinite(data.y) & np.isfinite(data.X).all(axis=1))
    rows = rows[:: 1 + len(rows) // _MAX_ROW_COUNT]
    if len(rows) < 3:
        return
    table = np.column_stack([data.y[rows], data.X[rows]])
    errors = table - table.astype(np.float32)
    if data.offset is not None:
        offset = data.offset[rows]
        table[:, 0] -= offset
        errors[:, 0] -= offset - offset.astype(np.float32)
    table, errors = table - np.median(table, axis=0), errors - errors.mean(axis=0)
    spreads, sizes = np.mean(np.abs(table), axis=0), errors.std(axis=0)
    ratios = sizes / np.where(spreads > 0, spreads, np.inf)
    if ratios.max() <= _MAX_ROUNDING and table.shape[1] < min(len(rows) / 2, _MAX_COLUMN_COUNT):
        ratios = _compute_combination_ratios(table - table.mean(axis=0), errors)
    if ratios.max() > _MAX_ROUNDING:
        index = int(np.argmax(ratios))
        name = [data.labels.response, *data.column_names][index]
        subject = repr(name) + " or the offset" * (index == 0 and data.offset is not None)
        raise InputError(
            f"float32 would round {subject} by {sizes[index]:.2g}, which is too much beside the "
            "variation that the other variables leave; subtract a constant from it, use jsm.fit, "
            "or use float64 under `with jax.enable_x64(True)`"
        )


def _compute_combination_ratios(table: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The greatest ratio of rounding to variation in a combination, shared among its columns."""
    norms = np.maximum(np.linalg.norm(table, axis=0), 1e-300)
    _, deviations, axes = np.linalg.svd(table / norms, full_matrices=False)
    errors = errors / norms
    # Columns that are dependent, or an exact fit, have no variation to lose.
    is_real = deviations > np.maximum(
        _EXACT_DEPENDENCE * np.linalg.norm(errors @ axes.T, axis=0), 1e-13
    )
    if not is_real.any():
        return np.zeros(len(norms))
    basis = axes[is_real].T / deviations[is_real]
    _, ratios, combinations = np.linalg.svd(errors @ basis, full_matrices=False)
    shares = np.abs(basis @ combinations[0]) * np.linalg.norm(errors, axis=0)
    return ratios[0] * shares / max(shares.max(), 1e-300)
