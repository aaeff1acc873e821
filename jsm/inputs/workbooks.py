"""Tables from the sheets of a workbook."""

import datetime
import io
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum

from jsm.common.errors import InputError, format_list, make_unknown_name_error
from jsm.inputs import layout


def read_sheets(content: io.BytesIO) -> dict[str, list[list[Any]]]:
    """The cells of each worksheet. pandas' readers would turn #DIV/0! into an empty cell."""
    book = CalamineWorkbook.from_filelike(content)
    return {
        sheet.name: book.get_sheet_by_name(sheet.name).to_python(preserve_errors=True)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    }


def extract_table(
    sheets: dict[str, list[list[Any]]], name: str, sheet: str | None, missing: Collection[str]
) -> tuple[pd.DataFrame, np.ndarray]:
    """The table, and which of its rows are blank."""
    filled = [each for each, rows in sheets.items() if any(x != "" for row in rows for x in row)]
    if sheet is not None and sheet not in sheets:
        raise make_unknown_name_error("sheet", sheet, sheets)
    if sheet is None and len(filled) > 1:
        raise InputError(f"{name} has the sheets {format_list(map(repr, filled))}; set sheet")
    chosen = sheets.get(sheet or next(iter(filled), ""), [])
    cells = pd.DataFrame([list(map(_convert_cell, row)) for row in chosen], dtype=object)
    cells = cells.loc[:, cells.ne("").any()]
    rows = [list(map(str, row)) for row in cells.head(layout.SAMPLE_ROWS).to_numpy()]
    header = layout.locate_header(rows, name)
    body = cells.iloc[header + 1 :].set_axis(rows[header], axis=1)
    return body.mask(body.isin(missing)).infer_objects(), body.eq("").all(axis=1).to_numpy()


def _convert_cell(cell: Any) -> Any:
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    if type(cell) is datetime.date:  # calamine reads a time of midnight as a date
        return datetime.datetime.combine(cell, datetime.time())
    if isinstance(cell, CellError):
        return cell.value
    return unicodedata.normalize("NFC", cell.strip()) if isinstance(cell, str) else cell
