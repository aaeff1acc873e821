"""One side of a formula, as fitted to some rows and applied to others."""

import copy
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jsm.common.errors import InputError, format_list, format_noun_with_items
from jsm.data.dataset import Data, Labels
from jsm.data.date_parsing import find_date_column
from jsm.inputs import columns
from jsm.inputs.evaluation import Evaluator
from jsm.inputs.expressions import ParsedFormula, parse_formula
from jsm.inputs.files import get_option_names
from jsm.inputs.number_texts import convert_number_texts
from jsm.inputs.tables import as_frame, is_path
from jsm.results.contrasts import Contrast, build_variable_contrasts


def select_formula_side(
    parsed: ParsedFormula, side: str, used: pd.DataFrame
) -> tuple[ParsedFormula, pd.DataFrame]:
    """Return the parsed `side` of the formula, and its columns converted to numbers or factors."""
    part = ParsedFormula(parsed.formula, parsed.columns, [side])
    typed = {name: columns.convert_column(used[name], role) for name, role in part.used.items()}
    for name, degree in part.degrees.items():
        if typed[name].nunique() <= degree:
            raise InputError(
                f"{name!r} has too few distinct values for a polynomial of degree {degree}"
            )
    return part, pd.DataFrame(typed, used.index)


@dataclasses.dataclass(eq=False)
class Encoder:
    """Encodes a formula's right side. Its fields are saved, and its other attributes are
    derived."""

    text: str
    table_columns: list[str]
    extras: dict[str, str]  # the columns that options name, by option
    frame: pd.DataFrame  # the fitted rows' variables
    file_options: dict[str, Any]
    # The rows of `frame` that set the transforms' state, if the others fill gaps in a series.
    training_rows: np.ndarray | None = None
    check_size: dataclasses.InitVar[bool] = False  # which a saved fit is exempt from

    def __post_init__(self, check_size: bool) -> None:
        parsed = parse_formula(self.text, self.table_columns, list(self.extras.values()))
        part, self.frame = select_formula_side(parsed, "rhs", self.frame)
        self.roles, self.discontinuous_names = part.used, part.discontinuous_names
        self.intercept = any(str(term) == "1" for term in parsed.formula.rhs)
        for name, roles in self.roles.items() if check_size else ():
            columns.check_not_identifier(self.frame[name], roles)
        self.evaluator = Evaluator(parsed.formula.rhs)
        X = self.evaluator.build_matrix(self._get_training_frame(), check_size)
        self.names = list(X.columns[int(self.intercept) :])
        X = X if self.training_rows is None else self.evaluator.build_matrix(self.frame)
        self.fitted = X.to_numpy(float)[:, int(self.intercept) :]

    def build_matrix(self, frame: pd.DataFrame) -> np.ndarray:
        return self.evaluator.build_matrix(frame).to_numpy(float)[:, int(self.intercept) :]

    def repeat_rows(self, indices: np.ndarray) -> "Encoder":
        """Return the encoder of the rows at the sorted `indices`, with the same state."""
        encoder = copy.copy(self)
        encoder.frame = self.frame.iloc[indices]
        encoder.fitted = self.fitted[indices]
        rows = np.arange(len(self.frame)) if self.training_rows is None else self.training_rows
        encoder.training_rows = np.searchsorted(indices, rows)
        return encoder

    def encode(self, table: Any) -> Data:
        """The table's rows, with a response of zero. Weights, trials and dates are optional."""
        names = get_option_names(Path(table)) if is_path(table) else ()
        options = {name: value for name, value in self.file_options.items() if name in names}
        texts = [name for name, x in self.frame.items() if isinstance(x.iloc[0], str)]
        frame = as_frame(table, as_text=texts, **options)
        optional = [role for role in ("weights", "trials") if self.extras.get(role) in frame]
        extras = {r: name for r, name in self.extras.items() if r == "offset" or r in optional}
        required = list(dict.fromkeys([*self.roles, *extras.values()]))
        if absent := [repr(name) for name in required if name not in frame.columns]:
            raise InputError(f"the new rows lack the {format_noun_with_items('column', absent)}")
        if is_path(table):
            frame = convert_number_texts(frame, set(required) - set(texts), options)
        used = columns.select_complete_rows(frame, required, drop_missing=None)
        typed = pd.DataFrame(
            {name: self._convert_to_fitted_type(used[name]) for name in self.roles}, used.index
        )
        vectors: Any = {
            r: columns.convert_column(used[name], {"number"}) for r, name in extras.items()
        }
        if self.extras.get("dates") in frame:
            vectors["dates"] = frame[self.extras["dates"]]
        undeclared = None if "dates" in vectors else find_date_column(frame)
        labels = Labels(columns=self.names, rows=used.index.to_numpy(), undeclared_dates=undeclared)
        return Data(np.zeros(len(used)), self.build_matrix(typed), labels=labels, **vectors)

    def has_same_encoding(self, other: "Encoder") -> bool:
        return self.text == other.text and self._get_training_frame().equals(
            other._get_training_frame()
        )

    def _get_training_frame(self) -> pd.DataFrame:
        return self.frame if self.training_rows is None else self.frame.iloc[self.training_rows]

    def is_numeric(self, name: str) -> bool:
        return self.frame[name].dtype == float and "factor" not in self.roles[name]

    def _convert_to_fitted_type(self, column: pd.Series) -> pd.Series:
        fitted = self.frame[column.name]
        if self.is_numeric(column.name):
            return columns.convert_column(column, {"number"})
        levels, column = fitted.drop_duplicates().tolist(), column.astype(object)
        if unseen := [repr(each) for each in column.drop_duplicates() if each not in set(levels)]:
            level_list = format_noun_with_items("level", unseen)
            raise InputError(
                f"column {column.name!r} has the {level_list}, which the fitted rows "
                f"did not; theirs are {format_list(map(repr, levels))}"
            )
        return column.map(dict(zip(levels, levels, strict=True))).astype(fitted.dtype)

    def contrasts(self) -> Iterator[Contrast]:
        """For each variable, through every column that it enters."""
        for name in self.roles:
            fitted = self.frame[name]
            levels = None if self.is_numeric(name) else pd.Categorical(fitted).categories.tolist()

            def matrix_at(values: Any, name: str = name) -> np.ndarray:
                frame = self.frame.copy(deep=False)
                frame[name] = pd.Series(values, frame.index).astype(frame[name].dtype)
                return self.build_matrix(frame)

            yield from build_variable_contrasts(
                name, fitted.to_numpy(), matrix_at, levels, name in self.discontinuous_names
            )
