"""Several data sets as one batch."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jsm.common.arrays import get_namespace, is_traced
from jsm.common.errors import InputError
from jsm.data.dataset import Data, require_data


def stack(datas: Sequence[Data], model: Any = None) -> Data:
    """Data sets as one batch for `jax.vmap`, with the shorter ones padded.

    Labels are not kept, so each data set is first checked and completed for `model`, as `jsm.fit`
    would do it. Without `model`, dates that skip a period or run backwards are rejected.
    """
    if not isinstance(datas, Sequence) or not datas:
        raise InputError("stack needs a list of data sets, with at least one")
    for data in datas:
        require_data(data, variance=True)
        if model is None:
            _check_consecutive_dates(data)
        elif not is_traced(model, data):
            model.check(data, np.float64)
    datas = datas if model is None else list(map(model.label_data, datas))
    row_count = max(len(data.y) for data in datas)
    padded = [data.padded(row_count) for data in datas]
    for i, data in enumerate(padded):
        if jax.tree.flatten(jax.tree.map(np.size, data)) != jax.tree.flatten(
            jax.tree.map(np.size, padded[0])
        ):
            raise InputError(f"data set {i} has other columns or arguments than data set 0")
    return jax.tree.map(lambda *arrays: get_namespace(arrays).stack(arrays), *padded)


def _check_consecutive_dates(data: Data) -> None:
    dates = data.labels.known_dates
    if dates is None or dates.hasnans or not dates.is_unique:
        return
    from jsm.data.date_grid import insert_absent_dates  # which imports pandas

    if dates.is_monotonic_increasing:
        if len(insert_absent_dates(dates, None)[0]) == len(dates):
            return
        cause = "skip a period"
    elif data.labels.dates is not None or dates.is_monotonic_decreasing:
        cause = "are not in increasing order"
    else:
        return  # as for dates of birth in a regression's table
    raise InputError(
        f"stack does not keep dates, and these {cause}; pass the model, as in stack(datas, model)"
    )
