"""Forecasts of a time series, from futures simulated given its draws."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import logsumexp

from jsm.common.arrays import cast_floats
from jsm.common.errors import InputError
from jsm.common.jax_config import use_host_config
from jsm.common.parameters import Range, check_number
from jsm.models.series.base import Future, SeriesModel
from jsm.results.frames import ResultFrame, get_pandas_index
from jsm.results.horizons import build_future_rows, compute_next_dates
from jsm.results.moments import compute_tail_indices, mask_undefined_moments
from jsm.results.record import FitRecord
from jsm.results.seeds import choose_draws, derive_fit_seed, derive_row_seed
from jsm.runtime.programs import entry_point
from jsm_kernels import streams

_MIN_FUTURES, _MAX_FUTURES = 2**12, 2**16
_TARGET_VALUE_COUNT, _BATCH_VALUE_COUNT = 2**21, 2**14
_INTERVAL_QUANTILES = (0.05, 0.95)


@entry_point("cumulative")
def _simulate_in_batches(
    key: Any, model: SeriesModel, draws: Any, horizon: Any, y: Any, *, cumulative: bool
) -> Future:
    def simulate_draw(each: tuple[Any, Any]) -> Future:
        return model.simulate(*each, horizon, y, cumulative)

    keys = streams.split(key, len(next(iter(draws.values()))))
    return jax.lax.map(
        simulate_draw,
        (keys, draws),
        batch_size=_round_down_to_power_of_two(_BATCH_VALUE_COUNT / len(y)),
    )


def _round_down_to_power_of_two(value: float) -> int:
    return 2 ** int(np.log2(value))


def simulate_futures(
    fit: FitRecord, steps: Any, new: Any, observed: Any, cumulative: bool, seed: Any
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the simulated futures by name, and the log density of `observed` under each."""
    if not isinstance(fit.model, SeriesModel):
        raise InputError("forecasts need a Volatility or Dynamic model; see predict")
    future_rows = build_future_rows(fit.data, fit.model.seasonal_period, steps, new, observed)
    seed = derive_fit_seed(fit, seed)
    y, future_rows.y = (
        np.cumsum(future_rows.y) if cumulative else future_rows.y,
        np.zeros(len(future_rows.y)),
    )
    count = int(
        np.clip(
            _round_down_to_power_of_two(_TARGET_VALUE_COUNT / len(y)), _MIN_FUTURES, _MAX_FUTURES
        )
    )
    chosen = choose_draws(next(iter(fit.draws.values())).shape[:2], count, seed)
    draws = {name: fit.draws[name][chosen] for name in fit.diagnostics.rhat}
    inputs = fit.model, draws, fit.model.horizon(fit.data.cast(), future_rows), y
    with use_host_config():
        key = jax.random.key(derive_row_seed(seed, future_rows))
        simulated = _simulate_in_batches(
            key, *cast_floats(inputs, np.float64, np), cumulative=bool(cumulative)
        )
    return jax.device_get(simulated)


def summarize_forecast(
    fit: FitRecord, steps: Any, new: Any, observed: Any, quantiles: Sequence[float],
    cumulative: bool, seed: Any,
) -> pd.DataFrame:  # fmt: skip
    levels = np.atleast_1d(quantiles).tolist()
    for level in levels:
        check_number("each quantile", level, Range(0, 1))
    values, densities = simulate_futures(fit, steps, new, observed, cumulative, seed)
    y, tail_indices = values.pop("y"), compute_tail_indices(fit)
    columns = {"mean": y.mean(axis=0), "sd": y.std(axis=0)}
    columns |= zip((f"q{100 * q:02g}" for q in levels), np.quantile(y, levels, axis=0), strict=True)
    for name, each in values.items():
        columns[name] = each.mean(axis=0) if tail_indices.get(name, np.inf) > 1 else np.nan
        columns[f"{name}_q05"], columns[f"{name}_q95"] = np.quantile(
            each, _INTERVAL_QUANTILES, axis=0
        )
    if observed is not None:
        columns["log_likelihood"] = logsumexp(densities, axis=0) - np.log(len(densities))
    table = ResultFrame(columns, pd.RangeIndex(1, y.shape[1] + 1, name="step"))
    table = mask_undefined_moments(table, tail_indices["y"])
    if (next_dates := compute_next_dates(fit.data, len(table))) is not None:
        table.insert(0, next_dates.name or "date", next_dates, allow_duplicates=True)
    for index in map(get_pandas_index, (new, observed)):
        if index is not None:
            return table.reset_index(allow_duplicates=True).set_axis(index)
    return table
