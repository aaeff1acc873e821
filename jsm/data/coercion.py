"""Conversion of user inputs to arrays of the expected dtype and shape."""

from typing import Any

import jax
import numpy as np

from jsm.common.arrays import AnyArray, get_namespace, is_traced
from jsm.common.errors import InputError, make_unknown_name_error

CENSORING = {"none": 0, "left": -1, "right": 1, "interval": 2}
_INVALID_CENSORING = 3  # traced values cannot raise, and this code makes the draws NaN


def as_numbers(name: str, values: Any) -> AnyArray:
    if isinstance(values, jax.Array):
        array: AnyArray = values
    elif np.ma.isMaskedArray(values):
        array = np.ma.filled(values.astype(float), np.nan)
    else:
        try:
            array = get_namespace(values if isinstance(values, list | tuple) else ()).asarray(
                values
            )
            array = array.astype(float) if array.dtype == object else array
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be an array of numbers ({error})") from None
    if array.dtype.kind not in "biuf" and not jax.numpy.issubdtype(array.dtype, np.floating):
        raise InputError(
            f"{name} must hold real numbers, not {array.dtype}; jsm.formula encodes text"
        )
    return array


def as_vector(name: str, values: Any, rows: int | None = None) -> AnyArray:
    array = as_numbers(name, values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} must be a vector, but its shape is {array.shape}")
    if rows is not None and len(array) != rows:
        raise InputError(f"{name} has {len(array)} rows but y has {rows}")
    return array


def as_censoring(censoring: Any) -> Any:
    kind = (censoring if isinstance(censoring, jax.Array) else np.asarray(censoring)).dtype.kind
    words = np.ravel(censoring).tolist() if kind in "OUT" else []
    if kind == "b" or any(isinstance(word, bool | np.bool_) for word in words):
        raise InputError(
            "censoring cannot be boolean, since True could mean either observed or censored; give "
            "'none', 'left' or 'right' for each row, or give event, which is True where the event "
            "was observed and False where the row is right-censored"
        )
    if not words:
        return censoring
    for word in set(words) - set(CENSORING) - set(CENSORING.values()):
        raise make_unknown_name_error("kind of censoring", word, CENSORING)
    return np.array([CENSORING.get(word, word) for word in words])


def convert_event_to_censoring(event: AnyArray, mask: AnyArray | None) -> AnyArray:
    """Return the censoring codes for flags that are 1 for an event and 0 for right censoring."""
    xp, valid = get_namespace(event), (event == 0) | (event == 1)
    if not is_traced(event, mask):
        for index in np.flatnonzero(~valid if mask is None else ~valid & mask):
            raise InputError(
                f"event is {float(event[index]):g} in row {index + 1} (counted from 1); it must be "
                "1 or True where the event was observed, and 0 or False where the row is censored"
            )
    codes = xp.where(event == 1, CENSORING["none"], CENSORING["right"])
    return xp.where(valid, codes, _INVALID_CENSORING)


def as_flags(mask: AnyArray) -> AnyArray:
    if not is_traced(mask) and not np.isin(mask, (0, 1)).all():
        raise InputError("mask must hold only True and False")
    return mask != 0


def as_matrix(name: str, values: Any, rows: int) -> AnyArray:
    array = as_numbers(name, values)
    if array.ndim not in (1, 2):
        raise InputError(f"{name} must be a matrix or one column, but its shape is {array.shape}")
    if len(array) != rows:
        raise InputError(f"{name} has {len(array)} rows but y has {rows}")
    return array[:, None] if array.ndim == 1 else array


def get_column_names(X: Any) -> list[str] | None:
    columns = getattr(X, "columns", [X.name] if getattr(X, "name", None) else None)
    return None if columns is None else [str(column) for column in columns]
