"""Dates from the text and the integers that files hold."""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

_DAY_FORMATS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y"),
    *("%d.%m.%Y", "%d.%m.%y", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%b %d %Y"),
)
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_MONTH_FORMATS = ("%b %Y", "%b-%Y", "%b-%y", "%Y %b", "%m/%Y", "%YM%m")
_SHORT_FORMATS = (*map("".join, itertools.product(_DAY_FORMATS, _TIME_FORMATS)), *_MONTH_FORMATS)
_FORMATS = (*_SHORT_FORMATS, *(each.replace("%b", "%B") for each in _SHORT_FORMATS if "%b" in each))
_QUARTER = r"(?i)^(?:(\d{4})[- ]?Q([1-4])|Q([1-4])[- /]?(\d{4}))$"
_UTC_OFFSET = r"(?<=:\d\d)(\.\d+)? ?(Z|[-+]\d\d(?::?\d\d)?)$"
_TIME_NAME = re.compile(r"(?i)year|date|month|quarter|period|timestamp")
_YEAR = re.compile(r"(?i)\d{4}[-/. QM]|[-/. ](\d\d){1,2}\b")
MIN_YEAR, MAX_YEAR = 1700, 2200
_MAX_SHORT_YEAR = 2040  # the latest that two digits can mean
_MAX_STEP_RATIO = 30  # to the median step


def parse_dates(index: pd.Index) -> list[pd.Index]:
    """Return each interpretation of values that are all present, with NaT where one is invalid."""
    if index.dtype == object or isinstance(index, pd.CategoricalIndex):
        index = pd.Index(index.tolist(), name=index.name)
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return [index]
    if index.dtype.kind in "iuf":
        return [index if (parsed := _parse_numbers(index)) is None else parsed]
    return [each.rename(index.name) for each in _parse_texts(index)]


def find_date_column(frame: pd.DataFrame) -> pd.Index | None:
    """Return a column that holds dates, with NaT where it is empty. One that increases is best."""
    found = [dates for _, column in frame.items() for dates in _parse_date_column(column)]
    found += _combine_date_parts(frame)
    return max(found, key=_rank_dates) if len(found) > 1 else next(iter(found), None)


def find_index_dates(index: pd.Index) -> pd.Index | None:
    """Return the dates that a level of `index` holds, by the rules for a column."""
    names = ["index" if name is None else str(name) for name in index.names]
    levels = pd.DataFrame({i: index.get_level_values(i) for i in range(index.nlevels)})
    return find_date_column(levels.set_axis(names, axis=1))


def _parse_date_column(column: pd.Series) -> Iterator[pd.Index]:
    """Yield each interpretation of a column as dates. Most columns fail on their first value."""
    if not (is_present := column.notna().to_numpy()).any():
        return
    first = pd.Index(column.iloc[[is_present.argmax()]])
    is_number = column.dtype.kind in "biuf"
    has_time_name = _TIME_NAME.fullmatch(column.name)
    if is_number:
        is_candidate = has_time_name or MIN_YEAR * 10**4 <= first[0] < MAX_YEAR * 10**4
    else:
        is_candidate = _YEAR.search(str(first[0]))
    if not is_candidate or parse_dates(first)[0].hasnans:
        return
    for dates in parse_dates(pd.Index(column[is_present])):
        if dates.hasnans or (
            dates.dtype.kind in "biuf"
            and not (has_time_name and _is_sorted(dates) and dates.is_unique)
        ):
            continue
        indices = np.where(is_present, np.cumsum(is_present) - 1, -1)
        yield pd.Index(dates.array.take(indices, allow_fill=True), name=column.name)


def _combine_date_parts(frame: pd.DataFrame) -> list[pd.Index]:
    """Return the dates that integer columns such as year and month give together, if sorted."""
    parts = {name.lower(): column for name, column in frame.items() if column.dtype.kind in "iu"}
    combinations = (("year", "month", "day"), ("year", "month"), ("year", "quarter"))
    if (names := next((each for each in combinations if set(each) <= set(parts)), None)) is None:
        return []
    year, month, *day = (parts[name].to_numpy(float, na_value=np.nan) for name in names)
    month = 3 * month - 2 if "quarter" in names else month
    if not np.all((year >= MIN_YEAR) & (year < MAX_YEAR) & (month >= 1) & (month <= 12)):
        return []
    fields = {"year": year, "month": month, "day": day[0] if day else 1}
    dates = pd.Index(pd.to_datetime(pd.DataFrame(fields), errors="coerce"), name="-".join(names))
    # Within a fiscal year the months wrap around, so unsorted parts prove nothing.
    return [dates] if _is_sorted(dates) else []


def _is_sorted(dates: pd.Index) -> bool:
    return dates.is_monotonic_increasing or dates.is_monotonic_decreasing


def _rank_dates(dates: pd.Index) -> tuple[bool, bool, bool, bool]:
    """Months written 02/01/2024 also increase if read as days, but then jump at each new year."""
    dates = dates.dropna()
    steps = np.abs(np.diff(dates.asi8 if hasattr(dates, "asi8") else dates.to_numpy(float)))
    has_jump = len(steps) > 0 and steps.max() > _MAX_STEP_RATIO * np.median(steps)
    return dates.is_monotonic_increasing, _is_sorted(dates), dates.is_unique, not has_jump


def _parse_texts(texts: pd.Index) -> list[pd.Index]:
    """Return each distinct interpretation that parses the most values, with NaT for the others.

    One format applies to the whole column, so 01/02/2024 is ambiguous only if no other value
    shows whether the day or the month comes first.
    """
    texts = texts.astype(str).str.strip()
    if re.match(_QUARTER, texts[0]):
        quarters = texts.str.replace(_QUARTER, r"\1\4Q\2\3", regex=True)
        return [pd.PeriodIndex(quarters.where(texts.str.match(_QUARTER)), freq="Q")]
    candidates = [
        _parse_format(texts, each)
        for each in _FORMATS
        if pd.notna(pd.to_datetime(texts[0], format=each, errors="coerce"))
    ]
    candidates.append(_parse_iso(texts))
    min_failures = min(each.isna().sum() for each in candidates)
    best = [each for each in candidates if each.isna().sum() == min_failures]
    return [each for i, each in enumerate(best) if not any(map(each.equals, best[:i]))]


def _parse_format(texts: pd.Index, date_format: str) -> pd.DatetimeIndex:
    dates = pd.to_datetime(texts, format=date_format, errors="coerce")
    if "%y" not in date_format:
        return dates
    # strptime's fixed pivot would split a series between 1968 and 1969, so the longest run of
    # unused two-digit years is taken to follow the last date.
    years = np.unique(dates.dropna().year % 100)
    last = years[np.argmax(np.diff(years, append=years[0] + 100))]
    last_year = _MAX_SHORT_YEAR - (_MAX_SHORT_YEAR - last) % 100
    return dates.where(dates.year <= last_year, dates - pd.DateOffset(years=100))


def _parse_iso(texts: pd.Index) -> pd.DatetimeIndex:
    may_have_offset = texts.str.contains(r":.*[-+Z]").any()  # far quicker than the extraction
    offsets = texts.str.extract(_UTC_OFFSET)[1] if may_have_offset else None
    if offsets is None or offsets.nunique(dropna=False) == 1:
        return pd.to_datetime(texts, format="ISO8601", errors="coerce")
    # The offset changes with daylight saving time. A time without one is then undefined.
    texts = texts.where(offsets.notna().to_numpy() == offsets.notna().iloc[0])
    local_texts = texts.str.replace(_UTC_OFFSET, r"\1", regex=True)
    local = pd.to_datetime(local_texts, format="ISO8601", errors="coerce")
    if (local - local.normalize()).nunique() == 1:  # in UTC, midnight could be on the day before
        return local
    return pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)


def _parse_numbers(numbers: pd.Index) -> pd.Index | None:
    """Return integers such as 20240131 or 202401 as dates, or None if they are other numbers."""
    values = numbers.to_numpy(float)
    for scale, date_format in ((10**4, "%Y%m%d"), (10**2, "%Y%m")):
        in_range = (values >= MIN_YEAR * scale) & (values < MAX_YEAR * scale)
        if in_range.all() and np.all(values % 1 == 0):
            texts = numbers.astype("int64").astype(str)
            parsed = pd.to_datetime(texts, format=date_format, errors="coerce")
            # A few invalid days are typing errors, but 202413 may be a week.
            return parsed if parsed.isna().mean() <= 0.1 * (scale == 10**4) else None
    return None
