"""What a dynamic model rejects, and what it points out."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jsm.common.errors import InputError
from jsm.data import dates
from jsm.data.dataset import Data
from jsm.models.dynamic.components import Components
from jsm.models.series.base import count_unpadded_rows

_WILD, _RUN = 4.0, 4  # in sigmas, and in rows


def check_identifiability(y: np.ndarray, rows: Data, parts: Components) -> None:
    if np.ptp(y[rows.observed]) == 0:
        raise InputError(f"{rows.labels.response!r} never varies, so there is nothing to fit")
    times = np.flatnonzero(rows.observed)
    patterns = {"the level": np.ones((len(times), int(parts.has_level)))}
    if parts.trend:
        patterns["the trend"] = times[:, None] / len(y)
    if parts.period > 1:
        patterns["the season"] = (
            times[:, None] % parts.period == np.arange(parts.period)
        ) - 1 / parts.period
    X, basis = rows.X[times], np.zeros((len(times), 0))
    for component, pattern in patterns.items():
        basis = np.hstack([basis, pattern])
        left = X - basis @ np.linalg.lstsq(basis, X)[0] if basis.size and X.size else X
        for j in np.flatnonzero(np.linalg.norm(left, axis=0) <= 1e-10 * np.linalg.norm(X, axis=0)):
            fault = "is constant" if component == "the level" else f"repeats {component}"
            if component == "the level" or (j in parts.constant and len(times) > basis.shape[1]):
                raise InputError(
                    f"{rows.column_names[j]!r} {fault}, so its effect is unknown; leave it out"
                )


def list_uneven_date_notes(data: Data) -> list[str]:
    known = data.labels.dates
    if known is None or not dates.has_gaps(known[: count_unpadded_rows(data.cast())]):
        return []
    return ["The dates are uneven, but each row is one step. Give a gap a row with no value."]


def list_outlier_run_notes(
    residuals: np.ndarray, draws: Mapping[str, Any], data: Data
) -> list[str]:
    """Under normal innovations, heavy-tailed errors can take a lasting shift for outliers."""
    seen = np.flatnonzero(np.isfinite(residuals))
    if "sigma" not in draws or len(seen) < _RUN:
        return []
    signs = np.sign(residuals[seen]) * (np.abs(residuals[seen]) > _WILD * np.median(draws["sigma"]))
    starts = np.flatnonzero(np.abs(np.convolve(signs, np.ones(_RUN), "valid")) == _RUN)
    return [
        f"Several rows from row {data.row_numbers[seen[first]]} on are outliers on one side. If "
        "that is a shift, give the innovations heavy tails, such as StudentT(3)."
        for first in starts[:1]
    ]
