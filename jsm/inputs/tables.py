"""Tables from files and from other libraries, as pandas frames."""

import os
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jsm.common.errors import InputError
from jsm.data.alignment import align_rows
from jsm.inputs.files import read_file


def is_path(table: Any) -> bool:
    return isinstance(table, str | os.PathLike)


def normalize_unicode(text: Any) -> Any:
    """Normalise a string to NFC, since operating systems differ in how they encode accents."""
    return unicodedata.normalize("NFC", text) if isinstance(text, str) else text


def as_frame(
    table: Any, keep_blank: bool = False, as_text: Collection[str] = (), **file_options: Any
) -> pd.DataFrame:
    """A frame with text column names, whose index is the row number, counted from 1."""
    options = {name: value for name, value in file_options.items() if value is not None}
    if is_path(table):
        frame = read_file(Path(table), keep_blank, as_text, **options)
    elif options:
        raise InputError(f"{', '.join(options)}: these apply only when the table is a file")
    elif isinstance(table, pd.DataFrame):
        frame = table
    elif hasattr(table, "get_columns"):  # polars
        frame = pd.DataFrame(
            {column.name: _convert_polars_column(column) for column in table.get_columns()}
        )
    elif isinstance(table, Mapping):
        frame = _convert_mapping(table)
    else:
        raise InputError(
            f"the table must be a file path, a data frame or a dict, not {type(table).__name__}"
        )
    names = [normalize_unicode(str(name)) for name in frame.columns]
    return frame.set_axis(names, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))


def _convert_polars_column(column: Any) -> Any:
    values = column.to_numpy()
    if zone := getattr(column.dtype, "time_zone", None):  # NumPy holds the times in UTC
        return pd.DatetimeIndex(values, tz="UTC").tz_convert(zone)
    if hasattr(column.dtype, "categories"):
        declared = column.dtype.categories if str(column.dtype).startswith("Enum") else None
        levels = None if declared is None else declared.to_list()
        return pd.Categorical(values, levels, ordered=levels is not None)
    return values


def _convert_mapping(table: Mapping) -> pd.DataFrame:
    columns = {}
    for name, values in align_rows(dict(table)).items():
        if np.ndim(values) != 1:
            raise InputError(
                f"column {name!r} must be a vector, but its shape is {np.shape(values)}"
            )
        values = (
            _convert_polars_column(values)
            if type(values).__module__.startswith("polars")
            else values
        )
        columns[name] = pd.Series(values).reset_index(drop=True)
    if len({len(values) for values in columns.values()}) > 1:
        lengths = ", ".join(f"{name!r} has {len(values)}" for name, values in columns.items())
        raise InputError(f"the columns differ in length: {lengths}")
    return pd.DataFrame(columns)
