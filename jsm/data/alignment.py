"""Matching the rows of pandas inputs by their index labels."""

from typing import Any

import numpy as np

from jsm.common.errors import InputError


def is_pandas(values: Any) -> bool:
    """Whether `values` is a Series or a DataFrame. Importing pandas to ask would be slow."""
    return hasattr(values, "iloc")


def is_default_index(index: Any) -> bool:
    """Whether the labels are 0, 1, ..., as pandas assigns them to unlabelled values."""
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def align_rows(inputs: dict[Any, Any]) -> dict[Any, Any]:
    """Return `inputs` with every pandas object in the row order of the first one."""
    labelled = {name: values for name, values in inputs.items() if is_pandas(values)}
    first = next(iter(labelled), None)
    return inputs | {
        name: _align_to_index(name, values, first, labelled[first].index)
        for name, values in labelled.items()
    }


def _align_to_index(name: Any, values: Any, reference_name: Any, reference: Any) -> Any:
    index = values.index
    if len(index) != len(reference) or index.equals(reference):
        return values  # the caller reports a difference in length
    has_default = is_default_index(index) or is_default_index(reference)
    absent = index[~index.to_flat_index().isin(reference.to_flat_index())]
    if has_default and (len(absent) or not (index.is_unique and reference.is_unique)):
        return values  # one of them has no labels to align by
    if len(absent):
        cause = f"has the index label {absent[0]!r}, which {reference_name} lacks"
    elif has_default or not (index.is_unique and reference.is_unique):
        # The labels 0, 1, ... may be the original rows' or may have been reset after a shuffle.
        cause = f"has the index labels of {reference_name} in another order"
    else:
        return values.reindex(reference)
    raise InputError(
        f"{name} {cause}; reindex it to match the rows by label, or pass its .to_numpy() to match "
        "them by position"
    )
