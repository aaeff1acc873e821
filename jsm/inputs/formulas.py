"""`formula`: from a table and a formula to `Data`."""

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jsm.common.errors import InputError, format_noun_with_items, make_unknown_name_error
from jsm.data.alignment import align_rows
from jsm.data.dataset import Data, Labels
from jsm.data.date_parsing import find_date_column
from jsm.data.dates import find_undeclared_dates, get_date_index
from jsm.inputs import columns, file_checks
from jsm.inputs.encoder import Encoder, select_formula_side
from jsm.inputs.evaluation import Evaluator
from jsm.inputs.expressions import ParsedFormula, parse_formula
from jsm.inputs.files import get_option_names, is_text
from jsm.inputs.number_texts import convert_number_texts
from jsm.inputs.tables import as_frame, is_path, normalize_unicode


def formula(
    text: str,
    table: Any,
    *,
    weights: str | None = None,
    offset: str | None = None,
    censoring: str | None = None,
    upper: str | None = None,
    event: str | None = None,
    trials: str | None = None,
    classes: Any = None,
    variance: str | None = None,
    dates: str | None = None,
    drop_missing: bool = False,
    keep_missing: bool = False,
    sheet: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    missing: str | Sequence[str] | None = None,
) -> Data:
    """Build `Data` from a formula such as "y ~ x + log(z) + C(group)".

    Args:
        text: The formula. It can read the table's columns, but cannot run other Python.
        table: A pandas or polars frame, a dict of columns, or the path of a delimited text,
            spreadsheet, Parquet or Stata file, which may be compressed.
        weights: The column of relative precisions.
        offset: The column of a known term of the linear predictor.
        censoring, upper, event: The columns that describe censored responses, as in `Data`. The
            response must then be a plain column or, without `upper`, an increasing transform of
            one, such as log(time).
        trials: The column of trials, of which the response counts the successes.
        classes: The labels that the response can take, in order.
        variance: For `Volatility`, the regressors of the log variance, such as "monday + log(x)".
        dates: The column of a time series' dates. By default a pandas frame gives its index, if
            that holds dates.
        drop_missing: Drop and count the rows that lack a value in a column used. By default they
            are rejected.
        keep_missing: Keep the rows that lack the response, as NaN, for a time series. It is
            implied by `dates`.
        sheet: Which sheet of a workbook to read, if several hold anything.
        sep, decimal, thousands, encoding: How a text file is written. By default it is UTF-8,
            Windows-1252 or as its byte-order mark says, with the separator and decimal mark that
            its contents show.
        missing: The texts that mean a missing value in a file, besides an empty cell. By default
            NA, N/A, NaN and NULL.
    """
    csv: dict[str, Any] = {
        "sep": sep,
        "decimal": decimal,
        "thousands": thousands,
        "encoding": encoding,
        "missing": missing,
    }
    read = functools.partial(as_frame, table, bool(keep_missing and not dates), sheet=sheet, **csv)
    frame = read()
    text, variance = normalize_unicode(text), normalize_unicode(variance)
    numbers = {"weights": weights, "offset": offset, "trials": trials}
    named = numbers | {"censoring": censoring, "upper": upper, "event": event, "dates": dates}
    extras = {role: normalize_unicode(name) for role, name in named.items() if name is not None}
    for role, name in extras.items():
        if not isinstance(name, str) or name not in frame.columns:
            raise make_unknown_name_error(f"{role} column", name, frame.columns)
    texts = [text] if variance is None else [text, _build_variance_formula(variance, text)]
    parsed, *_ = parts = [
        parse_formula(each, list(frame.columns), list(extras.values()), strict=True)
        for each in texts
    ]
    responses = ParsedFormula(parsed.formula, parsed.columns, ["lhs"]).used
    for part in parts:
        _check_response_is_not_predictor(part, responses)
    needed = [name for part in parts for name in part.used]
    needed += [extras[role] for role in (*numbers, "censoring", "event") if role in extras]
    needed = list(dict.fromkeys(needed))
    if is_path(table):
        file_checks.check_summary_rows(frame)
        file_checks.check_single_table(frame, needed)
        if missing is None and "missing" in get_option_names(Path(table)):
            read_verbatim = functools.cache(functools.partial(read, missing=""))
            file_checks.check_missing_markers(frame, needed, read_verbatim, bool(drop_missing))
        frame = _reread_codes_as_text(frame, parts, read) if is_text(Path(table)) else frame
        labelled = {
            name for part in parts for name, roles in part.used.items() if "factor" in roles
        }
        labelled |= set(responses if classes is not None else ())
        frame = convert_number_texts(frame, {*needed, *extras.values()} - labelled - {dates}, csv)
    optional = list(responses) if keep_missing or dates else []
    used = columns.select_complete_rows(frame, needed, bool(drop_missing), optional)
    for role in {*numbers, "event"} & set(extras):
        columns.convert_column(used[extras[role]], {"number"})
    response, y = _evaluate_response(parsed, used, classes)
    if (censoring or event) and response not in frame.columns:
        _check_censored_transform(response, y, used[list(responses)], upper)
    encoder, *others = (
        Encoder(each, list(frame.columns), extras, used, csv, check_size=True) for each in texts
    )
    rows = used.index.to_numpy()
    index = get_date_index(table) if dates is None else None
    labels = Labels(response, encoder.names, rows, text, len(frame) - len(used), encoder=encoder)
    if isinstance(table, pd.DataFrame):
        labels = dataclasses.replace(labels, index=table.index)
    arrays = {role: frame.loc[used.index, name] for role, name in extras.items()}
    arrays = {role: x if role == "dates" else x.to_numpy() for role, x in arrays.items()}
    if index is not None:
        labels = dataclasses.replace(labels, dates=index[rows - 1])
    elif dates is None and (undeclared := _find_table_dates(table, frame)) is not None:
        labels = dataclasses.replace(labels, undeclared_dates=undeclared[rows - 1])
    for variance_encoder in others:
        labels = dataclasses.replace(
            labels, variance_columns=variance_encoder.names, variance_encoder=variance_encoder
        )
        arrays["variance_X"] = variance_encoder.fitted
    data = Data(y, encoder.fitted, encoder.intercept, classes=classes, labels=labels, **arrays)
    present = copy.copy(data)
    present.mask = used[optional].notna().all(axis=1).to_numpy()
    present.check()  # a transform can make values that are not finite, as in log(0)
    if not present.mask.all():  # or can hide a gap, as in I(y > 0)
        data.y = np.where(present.mask, data.y, np.nan)
    return data


def _find_table_dates(table: Any, frame: pd.DataFrame) -> pd.Index | None:
    """Return the dates in a column of `frame`, or else in an index that `table` had."""
    if (dates := find_date_column(frame)) is not None:
        return dates
    is_mapping = isinstance(table, Mapping)
    return find_undeclared_dates(align_rows(dict(table)).values() if is_mapping else [table])


def _check_response_is_not_predictor(parsed: ParsedFormula, responses: dict[str, set[str]]) -> None:
    """A change such as I(after - before) may still have one of its columns as a predictor."""
    if set(responses) <= set(ParsedFormula(parsed.formula, parsed.columns, ["rhs"]).used):
        column_list = format_noun_with_items("column", map(repr, responses))
        raise InputError(
            f"the response's {column_list} cannot also be among the "
            "predictors; for a lag, add a shifted column to the table"
        )


def _check_censored_transform(name: str, y: Any, sources: pd.DataFrame, upper: str | None) -> None:
    """Only an increasing transform keeps the direction of censoring, and none applies to upper."""
    if (
        upper is None
        and sources.shape[1] == 1
        and pd.api.types.is_numeric_dtype(sources.iloc[:, 0])
    ):
        first_rows = np.unique(sources.iloc[:, 0].to_numpy(float), return_index=True)[1]
        values = np.ravel(y)[first_rows]
        if not (values[1:] <= values[:-1]).any():  # `Data.check` reports a NaN
            return
    raise InputError(
        "a censored response must be a plain column or, without upper, an increasing transform of "
        f"one, not {name}"
    )


def _reread_codes_as_text(
    frame: pd.DataFrame, parts: list[ParsedFormula], read: Any
) -> pd.DataFrame:
    """Reread as text any factor whose codes, such as 1.1 and 1.10, are equal as numbers."""
    factors = {name for part in parts for name, roles in part.used.items() if roles == {"factor"}}
    if (
        not (codes := list(factors & set(frame.select_dtypes("number"))))
        or not frame.columns.is_unique
    ):
        return frame
    verbatim = read(as_text=codes)
    return frame.assign(
        **{n: verbatim[n] for n in codes if verbatim[n].nunique() > frame[n].nunique()}
    )


def _build_variance_formula(variance: Any, text: Any) -> str:
    if not isinstance(variance, str):
        raise InputError(f"variance must be text, such as 'x + z', not {variance!r}")
    return f"{str(text).partition('~')[0]}~ {variance.strip().removeprefix('~')}"


def _evaluate_response(parsed: ParsedFormula, used: pd.DataFrame, declared: Any) -> tuple[str, Any]:
    """Return the response's name and values."""
    (name, roles), *others = ParsedFormula(parsed.formula, parsed.columns, ["lhs"]).used.items()
    factor, *more = parsed.formula.lhs[0].factors
    plain = not (others or more) and (
        roles == {"term"} or factor.expr in (f"C({name})", f"C(`{name}`)")
    )
    if plain and (labels := columns.get_response_labels(used[name], roles, declared)) is not None:
        return name, labels
    y = Evaluator(parsed.formula.lhs).build_matrix(
        select_formula_side(parsed, "lhs", used)[1], limit_columns=True
    )
    if y.shape[1] != 1:
        raise InputError(
            f"the response {parsed.formula.lhs} must be one column of numbers or labels"
        )
    return str(y.columns[0]), y.to_numpy(float)
