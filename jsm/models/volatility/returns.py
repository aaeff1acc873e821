"""The rough variance of returns, and what is wrong with them."""

from typing import Any

import numpy as np

from jsm.common.arrays import AnyArray, get_namespace
from jsm.common.errors import InputError, format_noun_with_items
from jsm.data.dataset import Data
from jsm.models.parts.dense import DenseBlock
from jsm.models.series.base import count_unpadded_rows
from jsm.models.volatility.zeros import MIN_JUDGED_COUNT, find_zeros

_WINDOW = 16
_PERSISTENT = 0.8
_MAX_VARIANCE_COLUMNS = 20
_LOG_RETURNS = "log returns, such as 100 * np.diff(np.log(prices))"


def estimate_log_variances(squares: AnyArray, observed: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The log of the mean square in each time's window, and its mean over the windows."""
    xp, size = get_namespace(squares), len(squares)
    sums, counts = (
        xp.pad(xp.where(observed, each, 0), (0, -size % _WINDOW)).reshape(-1, _WINDOW).sum(axis=1)
        for each in (squares, xp.ones_like(squares))
    )
    filled = sums > 0
    logs = xp.log(xp.where(filled, sums, 1) / xp.maximum(counts, 1))
    level = xp.sum(logs * counts) / xp.maximum(counts.sum(), 1) + 1 / _WINDOW
    return xp.repeat(xp.where(filled, logs, level), _WINDOW)[:size], level


def centre_regressors(data: Data, span: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Those of the log variance, centred and zero on padding; their means; and their deviations."""
    xp, inside = get_namespace(data), (np.arange(len(data.y), dtype=np.int32) < span)[:, None]
    Z = xp.zeros((len(data.y), 0), data.y.dtype) if data.variance_X is None else data.variance_X
    count = inside.sum(dtype=Z.dtype)
    first = xp.where(inside, Z - Z[0], 0)  # which makes a constant exactly zero
    centred = xp.where(inside, first - first.sum(axis=0) / count, 0)
    return centred, Z[0] + first.sum(axis=0) / count, xp.sqrt((centred**2).sum(axis=0) / count)


def pad_series(
    data: Data, rows: Data, mean: DenseBlock | None, min_span: AnyArray = 0
) -> dict[str, Any]:
    """The fields of a `VolatilityPosterior` that hold the data, whose returns are in `rows`."""
    xp = get_namespace(data)
    span = xp.maximum(count_unpadded_rows(data), min_span)
    if mean is None:
        residuals = xp.where(rows.mask, rows.y if rows.offset is None else rows.y - rows.offset, 0)
    else:
        residuals = mean.regression.response * mean.whitening.unit
    return {
        "observed": xp.pad(rows.mask, (0, 1)),
        "span": span,
        "first_residuals": xp.pad(residuals, (0, 1)),
        "mean": mean,
        "regressors": xp.pad(centre_regressors(data, span)[0].T, ((0, 0), (0, 1))),
    }


def check(data: Data, span: AnyArray) -> None:
    name, names = data.labels.response, data.variance_names
    if len(names) > _MAX_VARIANCE_COLUMNS:
        raise InputError(
            f"the log variance has {len(names):,} regressors, and the limit is "
            f"{_MAX_VARIANCE_COLUMNS}"
        )
    deviations, Z = centre_regressors(data, span)[2], data.variance_X
    for column, values, deviation in zip(names, () if Z is None else Z.T, deviations, strict=True):
        if len(rows := data.row_numbers[:span][~np.isfinite(values[:span])]):
            raise InputError(
                f"{column!r} is missing or infinite in {format_noun_with_items('row', rows)}"
            )
        if deviation == 0:
            raise InputError(f"{column!r} is constant, which mu already covers; leave it out")
    y = data.y[data.without_missing().observed]
    if not y.any() or (len(y) > 1 and np.ptp(y) == 0):
        raise InputError(f"{name!r} never varies, so it has no volatility")
    if len(y) >= MIN_JUDGED_COUNT and _has_one_sign(y):
        _check_not_prices(data.without_missing())


def _has_one_sign(values: np.ndarray) -> bool:
    return bool(values.min() > 0 or values.max() < 0)


def _check_not_prices(data: Data) -> None:
    """Reject a response of one sign whose mean, given the regressors, leaves it like prices."""
    name, design = data.labels.response, data.design[data.observed]
    y = (data.y if data.offset is None else data.y - data.offset)[data.observed]
    design = design / np.maximum(np.abs(design).max(axis=0), np.finfo(float).tiny)
    residuals = y - design @ np.linalg.lstsq(design, y)[0] if design.size else y
    if is_persistent(y) and is_persistent(residuals):
        raise InputError(
            f"{name!r} looks like prices, not returns: it never changes sign, and each value "
            f"is close to the last; give {_LOG_RETURNS}, or its lag as a regressor"
        )
    if not data.intercept and _has_one_sign(residuals):
        raise InputError(
            f"{name!r} never changes sign, so it looks like prices or gross returns; give "
            f"{_LOG_RETURNS}, or fit an intercept"
        )


def is_persistent(values: np.ndarray) -> bool:
    """Whether neighbours have nearly the same rank."""
    if len(values) < MIN_JUDGED_COUNT or np.ptp(values) == 0:
        return False
    ranks = np.searchsorted(np.sort(values), values)
    ranks = ranks - ranks.mean()
    return bool(ranks[1:] @ ranks[:-1] > _PERSISTENT * (1 - 8 / len(values)) * (ranks @ ranks))


def list_notes(data: Data, residuals: np.ndarray, resolution: AnyArray | None) -> list[str]:
    found, zeros = [], find_zeros(data)
    if count := int(zeros.select_excluded(resolution).sum()):
        value = f"{zeros.shifted_value:.3g}" if zeros.shifted_value else "zero"
        found.append(
            f"{count:,} of the returns {'is' if count == 1 else 'are'} {value}, or nearly, and "
            "counted as missing, as on a holiday."
        )
    if is_persistent(residuals):
        found.append(
            f"Each value is close to the last, as prices are. Volatility needs {_LOG_RETURNS}, or "
            "lags as regressors."
        )
    return found
