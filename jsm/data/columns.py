"""Columns of X that an argument lists by name or by position."""

from typing import Any

import numpy as np

from jsm.common.errors import InputError, make_unknown_name_error
from jsm.data.dataset import Data

Columns = tuple[str | int, ...]


def as_columns(argument: str, value: Any) -> Columns:
    listed = isinstance(value, list | tuple | range | np.ndarray) or hasattr(value, "tolist")
    columns = np.asarray(value, object).ravel().tolist() if listed else [value]
    for each in columns:
        if isinstance(each, bool) or not isinstance(each, str | int | np.integer):
            raise InputError(f"{argument} must list column names or positions, not {each!r}")
    return tuple(each if isinstance(each, str) else int(each) for each in columns)


def find_column_indices(argument: str, columns: Columns, data: Data) -> list[int]:
    """Return the distinct indices of `columns` in X. A factor's name selects all its columns."""
    count, positions = data.X.shape[-1], []
    for each in columns:
        if isinstance(each, int) and not -count <= each < count:
            raise InputError(f"{argument} has position {each}, but X has {count} columns")
        positions += (
            [each % count] if isinstance(each, int) else _find_indices_by_name(argument, each, data)
        )
    return list(dict.fromkeys(positions))


def _find_indices_by_name(argument: str, name: str, data: Data) -> list[int]:
    if data.labels.columns is None:
        raise InputError(f"{argument} names {name!r}, but here X has no names; give positions")
    names = data.column_names
    levels = [j for j, each in enumerate(names) if each.startswith(f"{name}[") and "]:" not in each]
    if name not in names and not levels:
        raise make_unknown_name_error(f"column in {argument}", name, names)
    return [names.index(name)] if name in names else levels
