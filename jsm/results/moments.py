"""Which moments of a series exist beyond its last observation, where no data bound the tails."""

from typing import Any

import numpy as np
import pandas as pd

from jsm.families import Family
from jsm.models.dynamic.model import Dynamic
from jsm.results.record import FitRecord


def compute_tail_indices(fit: FitRecord) -> dict[str, float]:
    """Return each forecast variable's minimum tail index over the draws. Only moments of a lower
    order exist."""
    model: Any = fit.model

    def compute_minimum(family: Family, prefix: str = "") -> float:
        return float(np.min(family.at(fit.draws, prefix).tail_index()))

    errors = compute_minimum(model.errors)
    if not isinstance(model, Dynamic):
        return {"y": errors}
    innovations = compute_minimum(model.innovations, "innovation_")
    return {"y": min(errors, innovations), "signal": innovations}


def mask_undefined_moments(table: pd.DataFrame, tail_index: float, start: int = 0) -> pd.DataFrame:
    """Set the "mean" and "sd" to NaN from row `start` on, if `tail_index` rules them out."""
    for order, name in enumerate(("mean", "sd"), start=1):
        if tail_index <= order:
            table.iloc[start:, table.columns.get_loc(name)] = np.nan
    return table


def mask_undefined_state_moments(table: pd.DataFrame, fit: FitRecord) -> pd.DataFrame:
    """For a table with a row for each time, of which the last may have missing responses."""
    start = np.flatnonzero(fit.model.mark_counted_rows(fit.data.cast()))[-1] + 1
    return mask_undefined_moments(table, compute_tail_indices(fit).get("signal", np.inf), start)
