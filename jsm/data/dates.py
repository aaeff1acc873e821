"""The dates of a time series, which results keep as their index."""

import contextlib
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from jsm.common.errors import InputError, format_noun_with_items
from jsm.data.alignment import is_pandas

if TYPE_CHECKING:
    import pandas as pd


def as_dates(values: Any, rows: np.ndarray) -> "pd.Index":
    """Dates, periods or numbers as an index. Text must have exactly one interpretation."""
    import pandas as pd  # slow to import

    from jsm.data.date_parsing import parse_dates

    name = getattr(values, "name", None) or "date"
    if np.ndim(values) != 1 or len(values) != len(rows):
        raise InputError(f"dates must have one entry for each of the {len(rows):,} rows")
    index = pd.Index(values.to_list() if hasattr(values, "to_arrow") else values, name=name)
    if index.hasnans:
        raise InputError(
            f"{name!r} is missing in {format_noun_with_items('row', rows[index.isna()])}"
        )
    if index.dtype.kind == "f" and np.isinf(index).any():
        raise InputError(
            f"{name!r} is infinite in {format_noun_with_items('row', rows[np.isinf(index)])}"
        )
    parsed, *alternatives = parse_dates(index)
    for row, text in zip(rows[parsed.isna()], index[parsed.isna()], strict=True):
        raise InputError(
            f"{name!r} holds {text!r} in row {row}; write dates as 2001-12-31, or all in one "
            "other format"
        )
    for alternative in alternatives:
        i = np.argmax(parsed != alternative)
        raise InputError(
            f"{name!r} holds {index[i]!r} in row {rows[i]}, which could be {parsed[i]:%d %B %Y} or "
            f"{alternative[i]:%d %B %Y}; write dates as 2001-12-31"
        )
    return parsed


def get_date_index(values: Any) -> "pd.Index | None":
    """The index of a pandas series or frame, if it holds dates."""
    index: Any = getattr(values, "index", None)
    kind = getattr(index, "inferred_type", "")
    if kind == "string" and index.str.match(r"\d{4}-\d\d(-\d\d|$)").all():
        with contextlib.suppress(InputError):
            return as_dates(index, np.arange(len(values)))
    if kind in ("datetime", "date") and not index.hasnans:  # Python objects
        return as_dates(index, np.arange(1, len(values) + 1))
    return index if kind in ("datetime64", "period") else None


def find_undeclared_dates(inputs: Iterable[Any]) -> "pd.Index | None":
    """Return the first dates that an index of the pandas objects among `inputs` holds."""
    for values in filter(is_pandas, inputs):
        from jsm.data.date_parsing import find_index_dates  # which imports pandas

        if (dates := find_index_dates(values.index)) is not None:
            return dates
    return None


def require_order(dates: "pd.Index", rows: np.ndarray) -> None:
    if len(dates) > 1 and (dates[1:] < dates[:-1]).all():
        raise InputError("the dates run from the newest to the oldest; sort them, oldest first")
    if (late := np.asarray(dates[1:] <= dates[:-1])).any():
        row_list = format_noun_with_items("row", rows[1:][late])
        raise InputError(
            f"the dates repeat or go back in {row_list} (counted from 1); "
            "give one series, sorted by date"
        )


def check_undeclared_order(dates: "pd.Index") -> None:
    """Reject a series whose table has a column of dates that shows its rows to be out of order."""
    dates = dates.dropna()
    if dates.is_monotonic_increasing:
        return
    if dates.is_monotonic_decreasing or dates.is_unique:
        cause = (
            "runs from the newest to the oldest" if dates.is_monotonic_decreasing else "is unsorted"
        )
        raise InputError(
            f"the column or index {dates.name!r} {cause}; sort the rows by it, oldest first, or "
            "remove it if it does not hold the dates of the series"
        )


def extend_dates(dates: "pd.Index", count: int) -> "pd.Index | None":
    """The next dates, if these are regular."""
    import pandas as pd

    if isinstance(dates, pd.PeriodIndex):
        regular = _is_regular(dates)
        return pd.period_range(dates[-1] + 1, periods=count, name=dates.name) if regular else None
    if len(dates) < 3 or not _is_regular(dates):
        return None
    if isinstance(dates, pd.DatetimeIndex):
        return pd.date_range(dates[-1], None, count + 1, _infer_frequency(dates), name=dates.name)[
            1:
        ]
    return pd.Index(dates[-1] + (dates[-1] - dates[-2]) * np.arange(1, count + 1), name=dates.name)


def _infer_frequency(dates: "pd.DatetimeIndex") -> Any:
    with warnings.catch_warnings(action="ignore"):  # pandas warns that the return type will change
        return dates.inferred_freq


def has_gaps(dates: "pd.Index") -> bool:
    """Whether some step is far longer than most, and the dates lie on no regular grid."""
    from jsm.data.date_grid import find_grid

    if _is_regular(dates) or find_grid(dates) is not None:
        return False
    steps = np.diff(dates.asi8 if hasattr(dates, "asi8") else dates)
    return bool(steps.max() > 1.5 * np.median(steps))


def _is_regular(dates: "pd.Index") -> bool:
    import pandas as pd

    if len(dates) < 3:
        return True
    if isinstance(dates, pd.DatetimeIndex):
        return _infer_frequency(dates) is not None
    if isinstance(dates, pd.PeriodIndex):
        return bool(np.all(np.diff(dates.asi8) == dates.freq.n))
    gaps = np.diff(dates.to_numpy()).astype(float)
    return bool(np.allclose(gaps, gaps[0], rtol=0.03, atol=0))
