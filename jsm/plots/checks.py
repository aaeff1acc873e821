"""Outlier plots and posterior predictive checks."""

import copy
import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from jsm.common.errors import InputError
from jsm.models.categorical.model import Categorical
from jsm.plots.censoring import censor_simulations
from jsm.plots.classes import plot_class_checks
from jsm.plots.style import (
    BLUE,
    GREY,
    RED,
    convert_index_to_axis,
    create_subplots,
    draw_points,
    format_percent,
    truncate_label,
)
from jsm.results import tables
from jsm.results.loo import get_likelihood_rows
from jsm.results.posterior import Posterior, compute_credible_interval
from jsm.results.predictions import simulate
from jsm.results.record import FitRecord

_MAX_ANNOTATED_ROWS, _SIMULATION_COUNT, _CURVE_COUNT, _MAX_RANKS = 5, 200, 40, 400
_MIN_INLIER_WEIGHT = 0.9


def plot_outliers(fit: FitRecord, interval: float) -> Any:
    table, numbered = tables.rank_outliers(fit), copy.copy(fit.data)
    # Index labels need not be numbers, so the axis has the row numbers.
    numbered.labels = dataclasses.replace(numbered.labels, index=None)
    numbers = tables.rank_outliers(dataclasses.replace(fit, data=numbered)).index
    weighted, dated = "weight" in fit.rows, table.shape[1] > 2
    x = convert_index_to_axis(pd.Index(table.iloc[:, 0])) if dated else numbers
    y = table["weight" if weighted else "residual"].to_numpy()
    figure, ((axis,),) = create_subplots()
    axis.axhline(int(weighted), color=GREY, linewidth=0.8)
    draw_points(axis, x, y, color=BLUE)
    labels = table.iloc[:, 0].astype(str) if dated else table.index.to_series().map(truncate_label)
    named = np.arange(min(_MAX_ANNOTATED_ROWS, len(y) // 4))
    named = named[y[named] < _MIN_INLIER_WEIGHT] if weighted else named
    axis.scatter(x[named], y[named], 20, RED)
    for i in named:
        axis.annotate(
            labels.iloc[i], (x[i], y[i]), (4, 3), textcoords="offset points", size="small"
        )
    axis.set(
        xlabel=truncate_label(table.columns[0]) if dated else "Row, counted from 1",
        ylabel="Weight" if weighted else "Residual",
    )
    if not dated:
        axis.xaxis.get_major_locator().set_params(integer=True)
    if weighted:
        axis.set_ylim(bottom=-0.03)
        axis.set_title("A row that the fit ignores has a weight near 0")
    else:
        axis.set_title("Residuals: this model gives every row the same weight")
    return figure


def plot_predictive_check(fit: FitRecord, interval: float, x: Any = None) -> Any:
    rows, data = get_likelihood_rows(fit), fit.data.cast()
    if x is not None or (data.classes is not None and data.trials is None):
        if not isinstance(fit.model, Categorical):
            raise InputError("x applies to the plot 'check' only for a model of classes")
        return plot_class_checks(fit, interval, x)
    # In the order of the draws, so that each simulation is paired with its own expectation.
    replicates = simulate(fit, None, _SIMULATION_COUNT, 0, shuffle=False)[:, rows]
    posterior = Posterior(fit, _SIMULATION_COUNT, repeat=True)
    means = np.concatenate(list(posterior.evaluate("compute_expectation", data, rows)), axis=1)
    means = means if data.trials is None else means[..., 1] * data.trials[rows]
    means = np.where(np.isfinite(means), means, 0)
    y, replicates = censor_simulations(data.with_rows(rows), replicates)

    figure, ((whole, tails),) = create_subplots(1, 2)
    ranks = _select_ranks(len(rows))
    shares = (ranks + 1) / len(rows)
    whole.step(
        np.sort(replicates[:_CURVE_COUNT])[:, ranks].T,
        shares,
        BLUE,
        where="post",
        alpha=0.15,
        linewidth=0.8,
    )
    whole.step(np.sort(y[0])[ranks], shares, "black", where="post", label="Observed")
    whole.plot([], [], BLUE, alpha=0.5, label="Simulated")
    low, high = np.quantile(y[0], [0.005, 0.995])
    whole.set_xlim(low - (high - low) / 5 - 1e-300, high + (high - low) / 5)
    whole.set(
        title="Distribution of the response",
        xlabel=truncate_label(data.labels.response),
        ylabel="Share of rows below",
    )
    whole.legend(loc="upper left")

    simulated, observed = (np.sort(each - means)[:, ranks] for each in (replicates, y))
    expected = np.median(simulated, axis=0)
    tails.fill_between(
        expected,
        *compute_credible_interval(simulated, interval),
        color=BLUE,
        alpha=0.25,
        linewidth=0,
        label=f"{format_percent(interval)} of simulations",
    )
    draw_points(tails, expected, np.median(observed, axis=0), color="black", label="Observed")
    tails.set(title="Sorted residuals", xlabel="Simulated", ylabel="Observed")
    tails.legend(loc="upper left")
    return figure


def _select_ranks(count: int) -> np.ndarray:
    """Return the lowest and highest of `count` ranks, and an evenly spaced subset of the rest."""
    ends = np.arange(min(count, _MAX_RANKS // 8))
    spread = np.linspace(0, count - 1, _MAX_RANKS).astype(int)
    return np.unique(np.concatenate([ends, spread, count - 1 - ends]))
