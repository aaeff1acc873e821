"""The paths of a time series, as data frames indexed by its dates."""

from typing import Any

import numpy as np
import pandas as pd

from jsm.common.errors import InputError
from jsm.common.parameters import Range, check_number
from jsm.models.dynamic.model import Dynamic
from jsm.models.series.base import count_unpadded_rows
from jsm.results.frames import ResultFrame, get_row_index
from jsm.results.moments import mask_undefined_state_moments
from jsm.results.record import FitRecord, RowSummary


def get_time_index(fit: FitRecord) -> pd.Index:
    """Return the dates or row labels of the series, excluding padding."""
    data = fit.data
    index = get_row_index(data) if data.labels.dates is None else data.labels.dates
    return index[: count_unpadded_rows(data.cast())]


def _summarize_path(
    fit: FitRecord, summary: RowSummary, paths: np.ndarray, interval: Any
) -> pd.DataFrame:
    check_number("interval", interval, Range(0, 1))
    levels, index = [(1 - interval) / 2, 0.5, (1 + interval) / 2], get_time_index(fit)
    lower, median, upper = np.quantile(paths, levels, axis=(0, 1))
    columns = summary._asdict() | {"lower": lower, "median": median, "upper": upper}
    table = ResultFrame({name: each[: len(index)] for name, each in columns.items()}, index)
    return mask_undefined_state_moments(table, fit)


def summarize_volatility(fit: FitRecord, interval: Any) -> pd.DataFrame:
    if "log_variance" not in fit.paths:
        raise InputError("volatility needs a Volatility model")
    table = _summarize_path(
        fit, fit.rows["volatility"], np.exp(fit.paths["log_variance"] / 2), interval
    )
    if "jump_probability" in fit.rows:
        table["jump_probability"] = fit.rows["jump_probability"].mean[: len(table)]
    return table


def _get_varying_names(fit: FitRecord) -> list[str]:
    assert isinstance(fit.model, Dynamic)
    names = [fit.data.column_names[j] for j in fit.model.components(fit.data).varying]
    return [f"beta[{name}]" if name in fit.paths else name for name in names]


def summarize_states(fit: FitRecord, interval: Any) -> pd.DataFrame:
    if not fit.paths:
        raise InputError("states needs a Dynamic or Volatility model")
    tables = {}
    for name in [name for name in fit.paths if name in fit.rows]:
        summary, paths = fit.rows[name], fit.paths[name]
        if name != "varying":
            tables[name] = _summarize_path(fit, summary, paths, interval)
            continue
        for k, column in enumerate(_get_varying_names(fit)):
            column_summary = RowSummary(summary.mean[:, k], summary.sd[:, k])
            tables[column] = _summarize_path(fit, column_summary, paths[..., k], interval)
    return pd.concat(tables, axis=1)


def summarize_shifts(fit: FitRecord) -> pd.DataFrame:
    if not isinstance(fit.model, Dynamic):
        raise InputError("shifts needs a Dynamic model")
    index, changes = get_time_index(fit), fit.rows["innovation"]
    names = [name for name in fit.model.components(fit.data).moving if not name.startswith("beta")]
    weights = fit.rows.get("innovation_weight")
    columns = {"weight": weights.mean if weights else 1 + 0 * changes.mean, "change": changes.mean}
    columns["size"] = np.abs(changes.mean) / changes.sd
    table = ResultFrame({name: each[: len(index)].ravel() for name, each in columns.items()})
    table.insert(0, "state", np.tile(names + _get_varying_names(fit), len(index)))
    table = table.set_axis(index.repeat(changes.mean.shape[1])).dropna()
    return table.sort_values(["weight", "size"], ascending=[True, False]).drop(columns="size")
