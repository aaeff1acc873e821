"""Plots against time."""

from typing import Any

import numpy as np

from jsm.plots.style import (
    GREY,
    convert_index_to_axis,
    create_subplots,
    draw_band,
    draw_points,
    draw_predictions,
    format_percent,
    truncate_label,
)
from jsm.results import series
from jsm.results.predictions import predict
from jsm.results.record import FitRecord

_MAX_PANELS = 8


def plot_volatility(fit: FitRecord, interval: float) -> Any:
    table = series.summarize_volatility(fit, interval)
    x, (figure, axes) = (
        convert_index_to_axis(table.index),
        create_subplots(2, height=5.5, sharex=True),
    )
    returns, path = axes[:, 0]
    returns.plot(x, fit.data.cast().y[: len(x)], color=GREY, linewidth=0.4)
    returns.set_title(truncate_label(fit.data.labels.response))
    draw_band(path, x, table["median"], (table["lower"], table["upper"]), "")
    path.lines[0].set_linewidth(0.9)
    path.set(
        title=f"Volatility, with a {format_percent(interval)} band",
        xlabel=truncate_label(x.name or ""),
    )
    path.set_ylim(bottom=0)
    path.margins(x=0.01)
    return figure


def plot_states(fit: FitRecord, interval: float) -> Any:
    table = series.summarize_states(fit, interval)
    names = sorted(table.columns.unique(0), key=lambda name: name != "signal")[:_MAX_PANELS]
    if names == ["signal", "level"] and not fit.data.X.shape[1] and fit.data.offset is None:
        names.pop()  # they are the same
    x = convert_index_to_axis(table.index)
    figure, axes = create_subplots(len(names), height=2.2 + 1.6 * len(names), sharex=True)
    for axis, name in zip(axes[:, 0], names, strict=True):
        if name == "signal":
            draw_points(axis, x, fit.data.cast().y[: len(x)])
        draw_band(axis, x, table[name, "median"], (table[name, "lower"], table[name, "upper"]), "")
        title = (
            f"{truncate_label(fit.data.labels.response)} and its signal"
            if name == "signal"
            else truncate_label(name)
        )
        axis.set_title(title + f", with a {format_percent(interval)} band" * (axis is axes[0, 0]))
    axes[-1, 0].set_xlabel(truncate_label(x.name or ""))
    return figure


def plot_fit(fit: FitRecord, interval: float) -> Any:
    table = predict(fit, None, interval)
    x, (figure, ((axis,),)) = convert_index_to_axis(table.index), create_subplots(sharex=True)
    draw_points(axis, x, np.asarray(fit.data.y)[: len(x)], label="Observed")
    draw_predictions(axis, x, table)
    axis.set(
        xlabel=truncate_label(x.name or ""),
        ylabel=truncate_label(fit.data.labels.response),
        title=f"{format_percent(interval)} bands",
    )
    figure.legend(loc="outside lower center", ncols=3)
    return figure
