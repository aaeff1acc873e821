"""Responses that are classes: from labels to the codes 0, 1, ..."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jsm.common.arrays import is_traced
from jsm.common.errors import InputError, check_count, format_list, format_noun_with_items

MAX_CLASSES = 100


class Classes(NamedTuple):
    labels: tuple[Any, ...]
    ordered: bool  # whether the order was chosen by the user or is numeric, and not alphabetical

    def __str__(self) -> str:
        return format_list(map(repr, self.labels))


def encode_classes(
    y: Any, declared: Any, name: str, mask: Any = None
) -> tuple[Any, Classes | None]:
    """The codes and classes, if any are declared or `y` is text or categorical; otherwise `y`.

    A missing label, or one in a row that `mask` leaves out, gets the code NaN.
    """
    if isinstance(declared, int | np.integer):
        return y, Classes(tuple(range(check_count("classes", declared, 2, MAX_CLASSES))), True)
    if isinstance(y, jax.core.Tracer) and declared is not None:
        raise InputError("inside jit or vmap, y must hold the codes 0, 1, ... and classes a count")
    if len(getattr(y, "columns", ())) == 1:
        y = y[y.columns[0]]
    classes = (
        _get_categorical_classes(y) if declared is None else _validate_declared_classes(declared)
    )
    if classes is None and not _is_text(y):
        return y, None
    values = np.array(y if isinstance(y, list | tuple) else np.asarray(y), object)
    if mask is not None and not is_traced(mask) and np.size(mask) == len(values):
        values[np.ravel(mask) == 0] = None
    found = [value for value in dict.fromkeys(values.flat) if not _is_missing(value)]
    if classes is None:
        classes = Classes(tuple(sorted(_validate_text_labels(found, name))), ordered=False)
    _check_class_count(len(classes.labels), name)
    codes = {label: code for code, label in enumerate(classes.labels)}
    if unknown_labels := [repr(value) for value in found if value not in codes]:
        value_list = format_noun_with_items("value", unknown_labels)
        raise InputError(f"{name!r} has the {value_list}, not among {classes}")
    coded = [np.nan if _is_missing(value) else codes[value] for value in values.flat]
    return np.reshape(coded, values.shape), classes


def infer_numeric_classes(values: np.ndarray, name: str) -> list[Any]:
    """The classes that a numeric response takes, in order."""
    found = np.unique(values[np.isfinite(values)])
    if values.dtype == bool:
        return [False, True]
    _check_class_count(len(found), name)
    if set(found) <= {0, 1}:
        return [0, 1]
    if len(found) < 2:
        raise InputError(f"{name!r} has only one class; declare the others with classes")
    return [int(each) if each == int(each) else each for each in found.tolist()]


def _check_class_count(count: int, name: str) -> None:
    if count > MAX_CLASSES:
        raise InputError(f"{name!r} has {count:,} classes, and the limit is {MAX_CLASSES}")


def _validate_declared_classes(labels: Any) -> Classes:
    if isinstance(labels, str | set | dict) or np.ndim(labels) != 1:
        raise InputError(f"classes must be a count, or a list of labels in order, not {labels!r}")
    labels = tuple(np.asarray(labels, object).tolist())
    if len(set(labels)) < max(len(labels), 2):
        raise InputError(f"classes must list two or more labels, with no repeats, not {labels}")
    return Classes(labels, ordered=True)


def _get_categorical_classes(y: Any) -> Classes | None:
    kind = getattr(y, "dtype", None)
    if hasattr(kind, "ordered"):  # pandas
        labels = tuple(y.dtype.categories.tolist())
        numeric = y.dtype.categories.dtype.kind in "biuf" and list(labels) == sorted(labels)
        return Classes(labels, bool(y.dtype.ordered) or numeric)
    if str(kind).startswith("Enum"):  # polars
        return Classes(tuple(y.dtype.categories.to_list()), ordered=True)
    return None


def _is_text(y: Any) -> bool:
    if any(
        isinstance(leaf, jax.Array) for leaf in ([*y[:1]] if isinstance(y, list | tuple) else [y])
    ):
        return False
    try:
        values = np.asarray(y)
    except (TypeError, ValueError):
        return False  # which `Data` reports
    return values.dtype.kind in "UT" or (
        values.dtype == object and any(isinstance(value, str) for value in values.flat)
    )


def _is_missing(value: Any) -> bool:
    blank = isinstance(value, str) and not value.strip()
    return blank or value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>"))


def _validate_text_labels(labels: list[Any], name: str) -> list[str]:
    """Return the labels as strings. Reject non-text, and labels that differ only in case or
    padding."""
    spellings: dict[str, str] = {}
    for label in labels:
        if not isinstance(label, str):
            raise InputError(f"{name!r} mixes text with the value {label!r}; correct it")
        if (other := spellings.setdefault(label.strip().casefold(), label)) != label:
            raise InputError(
                f"{name!r} has both {other!r} and {label!r}; spell them alike or, if they "
                "differ, list every label in classes"
            )
    return [str(label) for label in labels]
