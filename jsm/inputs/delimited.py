"""Tables from delimited text."""

import functools
import io
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from jsm.common.errors import InputError
from jsm.inputs import layout

_DEFAULT_ENCODINGS = ("utf-8", "windows-1252")


def read_delimited(
    content: bytes,
    name: str,
    as_text: Collection[str],
    missing: list[Any],
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the table and a mask of its blank rows. The columns in `as_text` are read verbatim."""
    text = _decode_text(content, name, encoding)
    sep, has_explicit_marks = sep or layout.infer_separator(text, decimal), decimal or thousands
    decimal = (
        decimal or {".": ",", ",": "."}.get(thousands or "") or layout.infer_decimal_mark(text, sep)
    )
    rows = layout.split_sample_rows(text, sep)
    header = layout.locate_header(rows, name)
    names = [each.strip() for each in rows[header]]  # pandas would rename those that repeat
    read = functools.partial(_parse_csv, text, name, sep, len(names), skiprows=header)
    if layout.has_row_names(rows, header, text, sep):
        names = ["", *names]
        read = functools.partial(read, skiprows=header + 1, names=range(len(names)))
    cells = functools.cache(lambda: read(dtype=str, na_filter=False).fillna(""))

    frame = read(decimal=decimal, thousands=thousands, na_values=missing, keep_default_na=False)
    _check_balanced_quotes(frame, sep)
    numeric = np.array([kind.kind in "iuf" for kind in frame.dtypes], bool)
    is_verbatim = np.isin(names, list(as_text))
    if thousands:
        _check_grouping(cells().loc[:, numeric], thousands, decimal)
    elif not has_explicit_marks and (sep == ";" or decimal == ","):
        is_verbatim |= numeric & _flag_ambiguous_thousands(cells, text, decimal)
    for position in np.flatnonzero(is_verbatim | ~numeric):
        column = (cells() if is_verbatim[position] else frame).iloc[:, position]
        if column.notna().any() and pd.api.types.is_string_dtype(column.dropna()):
            frame.isetitem(position, column.str.strip().where(lambda x: ~x.isin(missing)))
    blank = np.zeros(len(frame), bool)
    if len(names) > 1 and (empty := frame.isna().all(axis=1).to_numpy()).any():
        blank[empty] = [not "".join(row).strip() for row in cells()[empty].to_numpy()]
    return frame.set_axis(names, axis=1), blank


def _decode_text(content: bytes, name: str, encoding: str | None) -> str:
    """By default as a byte-order mark says, or else as UTF-8, or else as Windows-1252."""
    from bs4.dammit import UnicodeDammit  # slow to import, and only text files need it

    try:
        if encoding is None:
            decoded = UnicodeDammit(content, user_encodings=_DEFAULT_ENCODINGS)
            text = decoded.unicode_markup or ""
        else:
            text = content.decode(encoding)
    except (ValueError, LookupError) as error:
        raise InputError(f"{name} is not {encoding} text ({error}); correct encoding") from None
    if "\0" in text:
        raise InputError(
            f"{name} is not {encoding or 'utf-8'} text, since it has null bytes; if it is a "
            "workbook, a Parquet or Stata file or compressed, give it that suffix, and if it is "
            "UTF-16 without a byte-order mark, set encoding to 'utf-16-le'; otherwise "
            "remove them"
        )
    if encoding is None and text and decoded.contains_replacement_characters:
        raise InputError(f"{name} is not UTF-8 or Windows-1252 text; set encoding, such as 'cp932'")
    text = unicodedata.normalize("NFC", text.removeprefix("\ufeff"))
    return re.sub(r"\r(?:\r*\n)?", "\n", text).rstrip()  # a literal prefix makes the scan fast


def _parse_csv(text: str, name: str, sep: str, width: int, **options: Any) -> pd.DataFrame:
    # In a file of one column, an empty line is a missing value.
    options |= {"skip_blank_lines": width > 1, "skipinitialspace": True}
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            pattern = r"\s+" if sep == " " else sep
            return pd.read_csv(
                io.StringIO(text), sep=pattern, index_col=False, low_memory=False, **options
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        between = "" if sep == layout.NO_SEPARATOR else f", between the separator {sep!r}"
        raise InputError(
            f"{name} is not a table ({str(error).strip()}); every row must have the same number "
            f"of cells{between}, and a second table needs a file of its own"
        ) from None


def _check_balanced_quotes(frame: pd.DataFrame, sep: str) -> None:
    for name, column in frame.select_dtypes(["object", "string"]).items():
        cells = column.dropna().astype(str)
        rows = cells.str.contains("\n") & (cells.str.count(re.escape(sep)) >= frame.shape[1] - 1)
        for cell in cells[rows]:
            raise InputError(
                f"unbalanced quote in column {name!r}: the field {cell[:40]!r} spans multiple "
                "rows; close the quote or remove the line break"
            )


def _flag_ambiguous_thousands(cells: Callable[[], pd.DataFrame], text: str, mark: str) -> Any:
    """Flag columns with values such as 950 and 1.234, where `mark` could separate thousands."""
    grouped = layout.make_ambiguous_number_pattern(mark)
    if not re.search(rf"(?<![\d.,]){grouped}(?!\d)", text):
        return False
    flat = pd.Series(cells().to_numpy().ravel(), dtype=str).str.strip()
    groups, marked, hundreds = (
        each.to_numpy().reshape(cells().shape)
        for each in (
            flat.str.fullmatch(grouped),
            flat.str.contains(mark, regex=False),
            flat.str.fullmatch(r"[-+]?\d{3}"),
        )
    )
    return groups.any(axis=0) & (groups == marked).all(axis=0) & hundreds.any(axis=0)


def _check_grouping(texts: pd.DataFrame, thousands: str, decimal: str) -> None:
    """Reject a misplaced thousands mark, which pandas would drop, reading 1,5 as 15."""
    mark, point = re.escape(thousands), re.escape(decimal)
    grouped = rf"[-+]?[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}}({point}\d*)?"
    for name, column in texts.items():
        column = column.str.strip()
        for text in column[column.str.contains(mark) & ~column.str.fullmatch(grouped)]:
            raise InputError(
                f"in column {name!r}, {text!r} does not use {thousands!r} for thousands"
            )
