"""The fitted response, against one variable or against the observed one."""

from typing import Any

import numpy as np
import pandas as pd

from jsm.common.errors import InputError, make_unknown_name_error
from jsm.data.dataset import Data, Labels
from jsm.plots import series
from jsm.plots.censoring import draw_responses
from jsm.plots.classes import format_probability_label, plot_calibration
from jsm.plots.style import (
    BLUE,
    create_subplots,
    draw_band,
    draw_points,
    draw_predictions,
    format_percent,
    truncate_label,
)
from jsm.results.loo import get_likelihood_rows
from jsm.results.predictions import predict
from jsm.results.record import FitRecord

_GRID_SIZE, _MAX_ROWS = 200, 5000


def _get_variables(data: Data) -> dict[str, Any]:
    """Return each variable's values by name, with None for a factor."""
    if (encoder := data.labels.encoder) is None:
        return dict(zip(data.column_names, data.cast().X.T, strict=True))
    return {n: x.to_numpy() if encoder.is_numeric(n) else None for n, x in encoder.frame.items()}


def find_single_numeric_variable(data: Data) -> str | None:
    variables = _get_variables(data)
    return next(
        (name for name, x in variables.items() if len(variables) == 1 and x is not None), None
    )


def _build_grid_rows(data: Data, name: str, grid: np.ndarray) -> Data:
    """Return rows in which the variable `name` takes the values of `grid`, and the others their
    medians or modes."""
    if (encoder := data.labels.encoder) is None:
        X = np.tile(np.median(data.X[data.observed], axis=0), (len(grid), 1))
        X[:, data.column_names.index(name)] = grid
    else:
        frame = encoder.frame.iloc[[0] * len(grid)].reset_index(drop=True)
        for other, x in encoder.frame.items():
            typical = (
                x.quantile(interpolation="lower") if x.dtype == float else x.value_counts().idxmax()
            )
            frame[other] = pd.Series(
                grid if other == name else [typical] * len(grid), dtype=x.dtype
            )
        X = encoder.build_matrix(frame)
    offset = None if data.offset is None else np.full(len(X), np.median(data.offset[data.observed]))
    weights = (
        None if data.weights is None else np.full(len(X), np.median(data.weights[data.observed]))
    )
    return Data(np.zeros(len(X)), X, offset=offset, weights=weights, labels=Labels())


def plot_fit(fit: FitRecord, interval: float, x: str | None = None) -> Any:
    if fit.paths:
        if x is not None:
            raise InputError("a time series is plotted against time, so it takes no x")
        return series.plot_fit(fit, interval)
    rows, data = get_likelihood_rows(fit), fit.data.cast()
    if (x := x or find_single_numeric_variable(data)) is None:
        return (
            plot_calibration(fit, interval)
            if data.classes
            else _plot_observed_against_fitted(fit, rows, interval)
        )
    variables = _get_variables(data)
    if variables.get(x) is None:
        raise make_unknown_name_error(
            "numeric variable", x, [n for n, each in variables.items() if each is not None]
        )
    values = variables[x][rows]
    grid = np.linspace(values.min(), values.max(), _GRID_SIZE)
    table = predict(fit, _build_grid_rows(data, x, grid), interval)
    figure, ((axis,),) = create_subplots()
    if data.classes is None:
        draw_predictions(axis, grid, table)
        draw_responses(axis, values, data.with_rows(rows))
        axis.set_ylabel(truncate_label(data.labels.response))
    else:
        for k in range(data.class_count == 2, data.class_count):
            mean, *ends = (table[each].iloc[:, k] for each in ("mean", "lower", "upper"))
            draw_band(
                axis,
                grid,
                mean,
                ends,
                format_probability_label(data, k),
                f"C{k - (data.class_count == 2)}",
            )
        if data.class_count == 2:
            draw_points(
                axis, values, data.y[rows] / (1 if data.trials is None else data.trials[rows])
            )
        axis.set(ylabel="Probability", ylim=(-0.03, 1.03))
    others = ", with the other variables at typical values" * (len(variables) > 1)
    axis.set(xlabel=truncate_label(x), title=f"{format_percent(interval)} bands{others}")
    figure.legend(loc="outside lower center", ncols=5)
    return figure


def _plot_observed_against_fitted(fit: FitRecord, rows: np.ndarray, interval: float) -> Any:
    data = fit.data.cast()
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MAX_ROWS)).astype(int)]
    table = predict(fit, data.with_rows(rows), interval)
    figure, ((axis,),) = create_subplots()
    axis.vlines(
        table["mean"],
        table["y_lower"],
        table["y_upper"],
        BLUE,
        alpha=min(0.4, 40 / len(rows)) ** 0.8,
        rasterized=True,
    )
    axis.plot(*[np.sort(table["mean"])] * 2, color=BLUE, linewidth=1.2)
    draw_responses(axis, table["mean"].to_numpy(), data.with_rows(rows), color="black")
    if data.censoring is not None:
        figure.legend(loc="outside lower center", ncols=4)
    title = f"Each row, with its {format_percent(interval)} interval for a new observation"
    axis.set(
        xlabel="Fitted", ylabel=f"Observed {truncate_label(data.labels.response)}", title=title
    )
    return figure
