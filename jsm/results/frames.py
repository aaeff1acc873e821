"""The data frames that results are returned in, and the labels of their rows."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from jsm.data.dataset import Data
from jsm.results.text import escape_cell, escape_control_characters


def get_pandas_index(table: Any) -> pd.Index | None:
    return table.index if isinstance(table, pd.DataFrame | pd.Series) else None


def get_row_index(data: Data, table: Any = None) -> pd.Index:
    """The index of the pandas `table` or inputs that `data` encodes, or else numbers from 1."""
    if (index := get_pandas_index(table)) is not None:
        return index
    if data.labels.index is not None:
        return data.labels.index[data.row_numbers - 1]
    return pd.Index(data.row_numbers, name="row")


class ResultFrame(pd.DataFrame):
    """A data frame whose text is escaped when it is printed, or written for a spreadsheet."""

    @property
    def _constructor(self) -> type["ResultFrame"]:
        return ResultFrame

    def to_string(self, *arguments: Any, **options: Any) -> Any:
        return self._export("to_string", escape_control_characters, arguments, options)

    def to_csv(self, *arguments: Any, **options: Any) -> Any:
        return self._export("to_csv", escape_cell, arguments, options)

    def to_excel(self, *arguments: Any, **options: Any) -> Any:
        return self._export("to_excel", escape_cell, arguments, options)

    def _export(
        self, method: str, escape: Callable[[str], str], arguments: Any, options: dict[str, Any]
    ) -> Any:
        def escape_value(value: Any) -> Any:
            return escape(value) if isinstance(value, str) else value

        frame = pd.DataFrame(self)
        if (columns := options.pop("columns", None)) is not None:
            frame = frame[list(columns)]
        for position, dtype in enumerate(frame.dtypes):
            if dtype.kind == "O":
                frame.isetitem(position, frame.iloc[:, position].map(escape_value))
        for axis, labels in enumerate(frame.axes):
            if labels.dtype.kind == "O":
                frame = frame.rename(escape_value, axis=axis)
            frame = frame.rename_axis(list(map(escape_value, labels.names)), axis=axis)
        return getattr(frame, method)(*arguments, **options)
