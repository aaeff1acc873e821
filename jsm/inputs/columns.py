"""The columns that a formula uses, as numbers or factors."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jsm.common.errors import InputError, format_noun_with_items
from jsm.data.dataset import MAX_COLUMNS
from jsm.data.date_parsing import parse_dates

# The start of a number as people write one: perhaps after a sign, a bracket or a currency.
_NUMBER_LIKE = re.compile(r"(?:\W|[A-Z]{1,2}\$|USD|EUR|GBP|CHF|JPY)*\d")
_CURRENCY_CODE = re.compile(r"USD|EUR|GBP|CHF|JPY")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z][A-Z/0_]+[!?]|Err:\d{3}")
_DATES_REMEDY = "name it in dates, remove it from the formula, or wrap it in C()"
_MIN_IDENTIFIER_ROWS, _MAX_DISTINCT_SHARE = 20, 0.9


def select_complete_rows(
    frame: pd.DataFrame, names: list[str], drop_missing: bool | None, optional: Sequence[str] = ()
) -> pd.DataFrame:
    """Return the columns `names` for the rows without missing values, except in `optional` columns.
    `drop_missing` is None if the caller's API has no such option."""
    for name in set(frame.columns[frame.columns.duplicated()]) & set(names):
        raise InputError(f"the table has more than one column named {name!r}; rename them")
    if frame.empty:
        raise InputError("the table has no rows")
    missing = frame[names].isna()
    for name in names:
        if frame[name].dtype.kind == "O":  # comparing numbers with text would box each of them
            missing[name] |= frame[name].isin([""])
    for name in optional:
        if missing.pop(name).all():
            raise InputError(f"{name!r} is missing in every row")
    if not drop_missing:
        other_remedy = ", or set drop_missing to leave them out (in a time series, keep_missing)"
        if optional or drop_missing is None:
            other_remedy = "; any value serves where the response is missing" * bool(optional)
        for name in missing.columns[missing.any()]:
            row_list = format_noun_with_items("row", frame.index[missing[name]])
            raise InputError(
                f"{name!r} is missing in {row_list} (counted from 1); fill these in{other_remedy}"
            )
    if (is_incomplete := missing.any(axis=1)).all():
        raise InputError("every row has a missing value, so no rows are left")
    return frame.loc[~is_incomplete, names]


def convert_column(column: pd.Series, roles: set[str]) -> pd.Series:
    """The column as floats or as a factor. Numbers read as text never become a factor."""
    kind = pd.api.types.infer_dtype(column)
    _check_spreadsheet_errors(column, kind)
    if kind == "categorical":
        factor = column.cat.remove_unused_categories()
    elif roles == {"factor"}:
        factor = column.astype(object)
    elif kind in ("integer", "floating", "mixed-integer-float", "boolean", "decimal"):
        return column.astype(float)  # powers of integers would overflow silently
    elif kind in ("string", "mixed", "mixed-integer"):
        factor = column.astype(str).astype(object)
        _reject_numbers_as_text(factor)
        _reject_spelling_variants(factor)
    else:
        remedy = (
            _DATES_REMEDY if kind.startswith(("date", "period")) else "make them numbers or text"
        )
        raise InputError(f"column {column.name!r} holds {kind} values; {remedy}")
    if "number" in roles:
        raise InputError(
            f"column {column.name!r} is used as a number, but holds {factor.iloc[0]!r}"
        )
    if not 2 <= (levels := factor.nunique()) <= MAX_COLUMNS:
        raise InputError(
            f"column {column.name!r} has {levels:,} levels; a factor needs 2 to {MAX_COLUMNS:,}"
        )
    return factor


def check_not_identifier(column: pd.Series, roles: set[str]) -> None:
    """Reject a factor with a level for almost every row, unless the formula wraps it in C()."""
    if "term" not in roles or column.dtype == float or len(column) < _MIN_IDENTIFIER_ROWS:
        return
    if (level_count := column.nunique()) > _MAX_DISTINCT_SHARE * len(column):
        raise InputError(
            f"column {column.name!r} has {level_count:,} distinct labels in {len(column):,} rows, "
            f"so it looks like an identifier; remove it, as in 'y ~ . - `{column.name}`', or wrap "
            "it in C() to give each label a coefficient"
        )


def _check_spreadsheet_errors(column: pd.Series, kind: str) -> None:
    if kind not in ("string", "mixed", "mixed-integer"):
        return
    for value in column.unique():
        if isinstance(value, str) and _SPREADSHEET_ERROR.fullmatch(value):
            row_list = format_noun_with_items("row", column.index[column == value])
            raise InputError(
                f"column {column.name!r} holds the spreadsheet error {value!r} in "
                f"{row_list}; correct or clear these cells"
            )


def _suggest_remedy(value: str) -> str:
    """Return advice on correcting the text `value` in a numeric column."""
    signs = [each for each in value if unicodedata.category(each) == "Sc"]
    for sign in signs + _CURRENCY_CODE.findall(value):
        return f"remove the currency sign {sign!r} from the column"
    if "%" in value:
        return "remove the percent sign from the column"
    if re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", value):
        return "write negative numbers with a leading minus sign"
    if re.fullmatch(r"[-+\N{MINUS SIGN}]?\d[\d.,'\s]*\d", value):
        return "set decimal or thousands"
    return "correct that value" + ", or list it in missing" * (not re.search(r"\d", value))


def _reject_numbers_as_text(column: pd.Series) -> None:
    counts = column.value_counts()
    like = np.array([_NUMBER_LIKE.match(text) is not None for text in counts.index])
    if max(like.mean(), np.average(like, weights=counts)) < 0.5:
        return
    unreadable = column[pd.to_numeric(column, errors="coerce").isna() & column.notna()]
    row, value = next(iter((column if unreadable.empty else unreadable).items()))
    if len(unreadable) == column.count() and parse_dates(pd.Index(unreadable))[0].notna().all():
        raise InputError(f"column {column.name!r} holds dates, such as {value!r}; {_DATES_REMEDY}")
    remedy = _suggest_remedy(value)
    raise InputError(
        f"column {column.name!r} looks numeric, but row {row} holds the text {value!r}; {remedy}, "
        "or wrap the column in C() if it holds labels"
    )


def _reject_spelling_variants(column: pd.Series) -> None:
    first: dict[str, str] = {}
    for level in column.dropna().unique():
        plain = " ".join(unicodedata.normalize("NFKC", level).casefold().rstrip(".").split())
        if first.setdefault(plain, level) != level:
            raise InputError(
                f"column {column.name!r} has both {first[plain]!r} and {level!r}; spell them "
                "alike, or wrap the column in C() if they differ"
            )


def get_response_labels(column: pd.Series, roles: set[str], declared: Any) -> Any:
    """Return the column's class labels, or None if it is a numeric response."""
    kind = pd.api.types.infer_dtype(column)
    _check_spreadsheet_errors(column, kind)
    if kind == "boolean":  # a file's TRUE and FALSE are parsed as booleans
        words = {str(label).lower(): label for label in (declared if np.ndim(declared) else ())}
        return np.array([words.get(str(flag).lower(), flag) for flag in column.to_numpy(bool)])
    if declared is not None or kind == "categorical":
        return column
    if roles == {"factor"}:
        return column.astype("category")
    if kind in ("string", "mixed", "mixed-integer"):
        _reject_numbers_as_text(column.astype(str))
        _reject_spelling_variants(column.astype(str))
        return column
    return None
