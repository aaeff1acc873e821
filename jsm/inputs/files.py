"""Tables from files, whose suffix gives their format and any compression."""

import contextlib
import io
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from jsm.common.errors import InputError, format_list
from jsm.data.dates import get_date_index
from jsm.inputs import layout, workbooks
from jsm.inputs.delimited import read_delimited

_TEXT, _WORKBOOK, _PARQUET, _STATA = "text file", "workbook", "Parquet file", "Stata file"
_FORMATS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _WORKBOOK),
    **dict.fromkeys((".parquet", ".pq"), _PARQUET),
    ".dta": _STATA,
}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zip": "zip"}
_OPTIONS = {
    _TEXT: ("sep", "decimal", "thousands", "encoding", "missing"),
    _WORKBOOK: ("sheet", "decimal", "thousands", "missing"),
}
_MAX_BYTES, _CHUNK_BYTES = 2 * 10**9, 2**26


def _get_format(path: Path) -> str:
    inner = Path(path.stem) if path.suffix.lower() in _COMPRESSIONS else path
    return _FORMATS.get(inner.suffix.lower(), _TEXT)


def is_text(path: Path) -> bool:
    return _get_format(path) == _TEXT


def get_option_names(path: Path) -> tuple[str, ...]:
    """The options of `read_file` that apply to this file."""
    return _OPTIONS.get(_get_format(path), ())


def read_file(
    path: Path, keep_blank: bool = False, as_text: Collection[str] = (), **options: Any
) -> pd.DataFrame:
    """Read a table in the format of its suffix. Skip blank rows, except interior ones if
    `keep_blank`."""
    kind, name = _get_format(path), repr(str(path))
    if "sheet" in options and kind != _WORKBOOK:
        raise InputError(f"sheet applies only to a workbook, and not to {name}")
    if unused := [each for each in options if each not in get_option_names(path)]:
        raise InputError(f"{format_list(unused)}: these apply only to a text file")
    missing = _convert_missing_option(options.pop("missing", None))
    _check_marks(*map(options.get, ("sep", "decimal", "thousands")))
    if not (content := _read_bytes(path, name)):
        raise InputError(f"{name} is empty")
    if kind == _TEXT:
        frame, blank = read_delimited(content, name, as_text, missing, **options)
    elif kind == _WORKBOOK:
        with _translate_errors(name, kind):
            sheets = workbooks.read_sheets(io.BytesIO(content))
        frame, blank = workbooks.extract_table(sheets, name, options.get("sheet"), missing)
    else:
        with _translate_errors(name, kind):
            frame = (pd.read_parquet if kind == _PARQUET else _read_stata)(io.BytesIO(content))
        if any(frame.index.names):
            return frame.reset_index(allow_duplicates=True)
        if get_date_index(frame) is not None:  # as in a CSV file, it is a column with no name
            return frame.reset_index(names="", allow_duplicates=True)
        return frame
    if keep_blank or frame.shape[1] == 1:
        blank = np.logical_and.accumulate(blank) | np.logical_and.accumulate(blank[::-1])[::-1]
    return frame[~blank]


def _check_marks(sep: str | None, decimal: str | None, thousands: str | None) -> None:
    marks = [mark for mark in (sep, decimal, thousands) if mark is not None]
    if (
        any(len(m) != 1 or not m.isascii() or m in '\r\n"' for m in marks)
        or decimal == thousands is not None
    ):
        raise InputError(
            "sep, decimal and thousands must each be one ASCII character, and the last two differ"
        )


def _convert_missing_option(missing: Any) -> list[Any]:
    """Return the cell values that are missing. A workbook holds -999 as a number."""
    if missing is None:
        return list(layout.MISSING)
    texts = [str(each) for each in (missing if isinstance(missing, list | tuple) else [missing])]
    return ["", *texts, *pd.to_numeric(pd.Series(texts), errors="coerce").dropna()]


def _read_bytes(path: Path, name: str) -> bytes:
    if "\0" in str(path):
        raise InputError(f"cannot read {name}: that is not a file name")
    try:
        _check_size(path.stat().st_size, name)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    if (method := _COMPRESSIONS.get(path.suffix.lower())) is None:
        return content
    chunks: list[bytes] = []
    with (
        _translate_errors(name, f"{method} archive of one file"),
        get_handle(io.BytesIO(content), "rb", compression=method, is_text=False) as opened,
    ):
        while chunk := opened.handle.read(_CHUNK_BYTES):
            chunks.append(chunk)
            _check_size(sum(map(len, chunks)), name)
    return b"".join(chunks)


def _check_size(byte_count: int, name: str) -> None:
    if byte_count > _MAX_BYTES:
        raise InputError(f"{name} is over 2 GB; read it yourself, and pass the frame")


def _read_stata(content: io.BytesIO) -> pd.DataFrame:
    """A column in which only some numbers have value labels must not become a factor."""
    frame = pd.read_stata(content)
    for name, column in frame.select_dtypes("category").items():
        if column.cat.categories.inferred_type != "string":
            frame[name] = column.astype(object)
    return frame


@contextlib.contextmanager
def _translate_errors(name: str, kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and the like
            yield
    except (ImportError, MemoryError, InputError):
        raise
    except Exception as error:  # each library has its own classes of error
        raise InputError(f"{name} is corrupt, or is not a valid {kind}: {error}") from None
