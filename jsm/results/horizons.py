"""The steps that a forecast covers, and the checks that their dates continue the fitted series."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from jsm.common.errors import InputError, check_count
from jsm.data import dates
from jsm.data.dataset import Data
from jsm.data.date_grid import insert_absent_dates
from jsm.models.series.base import count_unpadded_rows
from jsm.results.frames import get_pandas_index
from jsm.results.new_rows import encode_new_rows

_MAX_STEPS = 1000
_STEP_TOLERANCE = 0.1  # as a fraction of a step, for dates such as rounded decimal years
_MAX_GAP_RATIO = 1.5  # to the longest step of an irregular series


def build_future_rows(
    fitted: Data, period: int | None, steps: Any, new: Any, observed: Any
) -> Data:
    """The predictors at each step, with what was observed there, or zero, as the response."""
    lengths = {} if steps is None else {"steps": check_count("steps", steps, 1, _MAX_STEPS)}
    rows = None if new is None else encode_new_rows(fitted, new).cast()
    if rows is not None:
        lengths["new"] = len(rows.y)
    elif fitted.X.shape[1] or fitted.variance_X is not None or fitted.offset is not None:
        raise InputError("the fit has predictors or an offset, so give their future values as new")
    if observed is not None:
        y = Data(np.atleast_1d(observed)).cast().y
        lengths["observed"] = len(y)
    if len(set(lengths.values())) > 1:
        raise InputError(f"steps, new and observed must agree in length, but are {lengths}")
    count = check_count("the steps to forecast", max(lengths.values(), default=1), 1, _MAX_STEPS)
    new_dates = None if rows is None else rows.labels.dates
    new_dates = _get_index_dates(fitted, new) if new_dates is None else new_dates
    observed_dates = _get_index_dates(fitted, observed)
    if new_dates is None and rows is not None and rows.labels.undeclared_dates is not None:
        dates.check_undeclared_order(rows.labels.undeclared_dates)
    for name, given in (("new", new_dates), ("observed", observed_dates)):
        _check_dates(fitted, given, name)
        _check_no_absent_step(fitted, period, given, name)
    if observed_dates is not None and new_dates is not None:
        _check_same_labels(
            _convert_dates(new_dates, observed_dates), _convert_dates(observed_dates, new_dates)
        )
    elif observed_dates is None:
        _check_same_labels(get_pandas_index(new), get_pandas_index(observed))
    rows = Data(np.zeros(count)).cast() if rows is None else rows
    rows.y = np.zeros(count) if observed is None else y
    return rows


def compute_next_dates(fitted: Data, count: int) -> pd.Index | None:
    """None unless the fitted dates are regular."""
    known = _get_fitted_dates(fitted)
    return None if known is None else dates.extend_dates(known, count)


def _get_fitted_dates(fitted: Data) -> pd.Index | None:
    known = fitted.labels.dates
    return None if known is None else known[: count_unpadded_rows(fitted.cast())]


def _get_index_dates(fitted: Data, values: Any) -> pd.Index | None:
    """A numeric index holds dates only if it has the name of the fitted dates."""
    index, known = get_pandas_index(values), fitted.labels.dates
    if index is None:
        return None
    found = dates.get_date_index(values)
    if found is None and known is not None:
        is_named = index.name is not None and index.name == known.name
        found = index if is_named or index.dtype.kind == known.dtype.kind == "m" else None
    return None if found is None else dates.as_dates(found, np.arange(1, len(found) + 1))


def _check_same_labels(new: pd.Index | None, observed: pd.Index | None) -> None:
    if new is not None and observed is not None and list(new) != list(observed):
        raise InputError(
            "new and observed have different labels, or the same in another order; reindex "
            "observed, or pass observed.to_numpy() to pair them by position"
        )


def _convert_dates(given: pd.Index, known: pd.Index) -> pd.Index:
    """Timestamps become periods if the `known` dates are periods."""
    if isinstance(known, pd.PeriodIndex) and isinstance(given, pd.DatetimeIndex):
        return given.tz_localize(None).to_period(known.freq)
    return given


def _measure_steps(last: pd.Index, following: pd.Index) -> np.ndarray:
    """The length of each step from `last` through `following`. `TypeError` for mixed kinds."""
    steps = [after - before for before, after in itertools.pairwise([last[-1], *following])]
    return np.array([getattr(step, "n", step) for step in steps])  # Periods differ by offsets.


def _check_dates(fitted: Data, given: pd.Index | None, name: str) -> None:
    if given is None:
        return
    dates.require_order(given, np.arange(1, len(given) + 1))
    if (known := _get_fitted_dates(fitted)) is None:
        return
    if isinstance(given, pd.PeriodIndex) and isinstance(known, pd.DatetimeIndex):
        known = _convert_dates(known, given)
    try:
        steps = _measure_steps(known, _convert_dates(given, known))
        if (expected := dates.extend_dates(known, len(given))) is not None:
            ratios = steps / _measure_steps(known, expected)
            is_wrong = np.abs(ratios - 1) > _STEP_TOLERANCE
        else:
            longest = _measure_steps(known[:1], known[1:]) if len(known) > 1 else np.abs(steps)
            ratios = steps / longest.max()
            is_wrong = (ratios <= 0) | (ratios > _MAX_GAP_RATIO)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} has dates like {given[0]}, but the fitted dates are like {known[-1]}; give "
            "them the same type, and a time zone in both or in neither"
        ) from None
    if is_wrong.any():
        i = int(np.argmax(is_wrong))
        due = "" if expected is None else f", and not {expected[i]}"
        raise InputError(
            f"the rows of {name} must be the next steps in order after {known[-1]}, but step "
            f"{i + 1} is dated {given[i]}{due}; give a row for every step, with NaN for an "
            "observed value that is missing"
        )


def _check_no_absent_step(
    fitted: Data, period: int | None, given: pd.Index | None, name: str
) -> None:
    """On a trading calendar, reject a gap that a fit with this seasonal `period` would fill."""
    if given is None or (known := _get_fitted_dates(fitted)) is None:
        return
    if dates.extend_dates(known, 1) is not None:  # then `_check_dates` knows each step's date
        return
    given = _convert_dates(given, known)
    joined = known.append(given.tz_convert(known.tz) if getattr(known, "tz", None) else given)
    if joined.dtype == object:
        return
    complete = insert_absent_dates(joined, period)[0]
    for date in complete[complete > known[-1]].difference(joined):
        raise InputError(
            f"the rows of {name} must be the next steps in order after {known[-1]}, but they skip "
            f"{date}; give a row for every step, with NaN for an observed value that is missing"
        )
