"""Checks for rows and cells of a file that are not the data that they appear to be."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from jsm.common.errors import InputError, format_noun_with_items

_SUMMARY = re.compile(
    r"(grand |sub)?totals?:?|sum(me|ma)?:?|gesamt:?|mean:?|average:?", re.IGNORECASE
)
_NUMBER_OR_ERROR = r"^\W*\d|^#[A-Z]"
_LOOKAHEAD_ROWS, _SAMPLE_ROWS = 5, 20


def check_summary_rows(frame: pd.DataFrame) -> None:
    """Reject a total or mean row at either end of a file's table, detected by its label or its
    sum."""
    if len(frame) < 5:
        return
    values = np.nan_to_num(frame.select_dtypes("number").to_numpy(float), posinf=0, neginf=0)
    texts = frame.select_dtypes(["object", "string"])
    sizes, is_whole = np.abs(values), values == np.floor(values)
    for i in (0, *range(len(frame) - 3, len(frame))):
        labelled = any(
            isinstance(cell, str)
            and _SUMMARY.fullmatch(cell)
            and texts.iloc[:, j].eq(cell).sum() == 1
            for j, cell in enumerate(texts.iloc[i])
        )
        others = slice(i) if i else slice(1, None)
        sums = values[others].sum(axis=0)
        # Small whole numbers often add up by chance.
        is_informative = np.abs(sums) > np.maximum(
            3 * sizes[others].max(axis=0), 100 * is_whole[others].all(axis=0)
        )
        matches = np.isclose(values[i], sums, rtol=1e-4, atol=0)[is_informative]
        if labelled or (len(matches) and matches.mean() >= 0.3):
            raise InputError(
                f"row {frame.index[i]} looks like a total or a mean of the others; remove it, or "
                "if it is data, read the file with pandas and pass the frame"
            )


def check_single_table(frame: pd.DataFrame, names: Sequence[str]) -> None:
    """Reject a row of units, a note or another table's header, if it affects the columns
    `names`."""
    if frame.shape[1] == 1 or not frame.columns.is_unique:
        return
    texts = frame.select_dtypes(["object", "string"])
    is_text = pd.DataFrame(
        {name: _flag_words(column) for name, column in texts.items() if _is_mostly_numbers(column)},
        frame.index,
    )
    if not is_text.to_numpy().any():
        return
    is_filled, text_counts = frame.notna(), is_text.sum(axis=1).to_numpy()
    numeric = [name for name in frame if name in is_text or name not in texts]
    has_number = is_filled[numeric].sum(axis=1).to_numpy() > text_counts
    is_invalid = ~is_filled[list(names)].all(axis=1) | is_text.filter(names).any(axis=1)
    for i in np.flatnonzero(is_invalid & (text_counts > 0) & ~has_number):
        cells = frame.iloc[i].dropna()
        if i == 0 and text_counts[i] > 1:
            kind = "a row of units or a second header"
        elif len(cells) == 1 < len(numeric):
            kind = "a note or the title of a second table"
        elif cells.is_unique and text_counts[i] > 1 and has_number[i : i + _LOOKAHEAD_ROWS].any():
            kind = "the header of a second table"
        else:
            continue
        raise InputError(
            f"row {frame.index[i]}, which starts with {cells.iloc[0]!r}, looks like {kind}; keep "
            "one table, with one header row, in each file or sheet"
        )


def _flag_words(column: pd.Series) -> pd.Series:
    """Flag the cells that are neither empty, nor a spreadsheet error, nor start like a number."""
    return column.notna() & ~column.astype(str).str.contains(_NUMBER_OR_ERROR, na=True)


def _is_mostly_numbers(column: pd.Series) -> bool:
    return bool(_flag_words(column.dropna().head(_SAMPLE_ROWS)).mean() < 0.5)


def check_missing_markers(
    frame: pd.DataFrame,
    names: Sequence[str],
    read_verbatim: Callable[[], pd.DataFrame],
    drop_missing: bool,
) -> None:
    """Reject text such as NA in a column of labels, where it may be one of the labels."""
    if not frame.columns.is_unique:
        return
    for name in frame[list(names)].select_dtypes(["object", "string"]):
        labels = frame[name].dropna().astype(str)
        if len(labels) == len(frame) or labels.str.contains(r"^\W*\d").any():
            continue
        # Among other two-letter codes, NA may be North America or Namibia.
        is_code = labels.str.fullmatch(r"[A-Z]{2}").mean() >= 0.5
        if drop_missing and not is_code:
            continue
        markers = read_verbatim()[name][frame[name].isna()].dropna()
        for marker in markers[markers == "NA"] if drop_missing else markers:
            row_list = format_noun_with_items("row", markers.index[markers == marker])
            raise InputError(
                f"{name!r} is missing in {row_list} "
                f"(counted from 1) only if the text {marker!r} means a missing value; if it is a "
                f"label, set missing to '', and otherwise set missing to {marker!r} and "
                "drop_missing"
            )
