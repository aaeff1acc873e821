"""A pandas index as values that the codec stores, and back."""

import datetime
import re
import zoneinfo
from typing import Any

import numpy as np
import pandas as pd

# The text of a dateutil or pytz zone is its repr, which formats 1 and 2 store too.
_ZONE_FILE = re.compile(r"tzfile\('(?:.*zoneinfo[^/\\]*[/\\]+)?(.*)'\)")
_OFFSET_SECONDS = re.compile(r"tzoffset\(.*, (-?\d+)\)")
_OFFSET_MINUTES = re.compile(r"pytz\.FixedOffset\((-?\d+)\)")
_LOCAL_ZONES = ("tzlocal()", "tzfile('/etc/localtime')")


def decompose_index(index: pd.Index) -> list[Any]:
    """Its kind, its values and any details: the arguments of `restore_index` after the name."""
    if isinstance(index, pd.MultiIndex):
        return ["multi", [index.get_level_values(i) for i in range(index.nlevels)]]
    if isinstance(index, pd.CategoricalIndex):
        return ["categorical", np.asarray(index.codes), index.categories.tolist(), index.ordered]
    if isinstance(index, pd.PeriodIndex):
        return ["period", np.asarray(index.astype("int64")), index.freqstr]
    if isinstance(index, pd.DatetimeIndex):
        times = (index if index.tz is None else index.tz_convert(None)).to_numpy()
        return ["datetime", times.astype(np.int64), str(times.dtype), _describe_zone(index.tz)]
    if isinstance(index, pd.TimedeltaIndex):
        return ["timedelta", index.to_numpy().astype(np.int64), str(index.dtype)]
    if index.dtype.kind in "biuf" and np.asarray(index).dtype != object:
        return ["number", np.asarray(index)]
    codes, levels = pd.factorize(index)  # A missing value has the code -1, and so the last level.
    # pandas does not align None with NaN.
    missing = [None if label is None else np.nan for label in index[codes < 0][:1]]
    return ["object", codes, levels.tolist() + missing]


def restore_index(name: Any, kind: str, values: Any, *details: Any) -> pd.Index:
    if kind == "multi":
        return pd.MultiIndex.from_arrays(values)
    if kind == "categorical":
        return pd.CategoricalIndex(pd.Categorical.from_codes(values, *details), name=name)
    if kind == "period":
        return pd.PeriodIndex.from_ordinals(values, freq=details[0], name=name)
    if kind == "datetime":
        index = pd.DatetimeIndex(values.astype(details[0]), name=name)
        zone = details[1]
        return index if zone is None else index.tz_localize("UTC").tz_convert(_restore_zone(zone))
    if kind == "timedelta":
        return pd.TimedeltaIndex(values.astype(details[0]), name=name)
    if kind == "object":
        levels = pd.Index(details[0], dtype=object, name=name, tupleize_cols=False)
        # Formats 1 and 2 store a TimedeltaIndex as objects.
        is_timedelta = levels.inferred_type == "timedelta"
        return (pd.TimedeltaIndex(levels) if is_timedelta else levels)[values]
    return pd.Index(values, name=name)


def _describe_zone(zone: Any) -> Any:
    """Its text; or for a `datetime.timezone`, whose text is any name, its seconds and name."""
    if isinstance(zone, datetime.timezone):
        return [zone.utcoffset(None).total_seconds(), zone.tzname(None)]
    return None if zone is None else str(zone)


def _restore_zone(description: Any) -> datetime.tzinfo:
    """UTC if this machine does not know the zone, which keeps every instant."""
    if not isinstance(description, str):
        seconds, name = description
        unnamed = datetime.timezone(offset := datetime.timedelta(seconds=seconds))
        return unnamed if unnamed.tzname(None) == name else datetime.timezone(offset, name)
    for pattern, unit in ((_OFFSET_SECONDS, "seconds"), (_OFFSET_MINUTES, "minutes")):
        if match := pattern.fullmatch(description):
            return datetime.timezone(datetime.timedelta(**{unit: int(match[1])}))
    try:
        if description in _LOCAL_ZONES:
            return pd.DatetimeTZDtype(tz="tzlocal()").tz
        if description.startswith("UTC"):
            return pd.DatetimeTZDtype(tz=description).tz
        # ZoneInfo reads only the time zone database, whatever path the file names.
        match = _ZONE_FILE.fullmatch(description)
        zone = zoneinfo.ZoneInfo(re.sub(r"\\+", "/", match[1]) if match else description)
        return pd.DatetimeTZDtype(tz=zone.key).tz  # of the class that this pandas gives the name
    except (KeyError, OSError, TypeError, ValueError):
        return datetime.UTC
