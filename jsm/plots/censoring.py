"""Censored rows in plots: their markers, and simulations that are censored like them."""

from typing import Any

import numpy as np
from scipy import stats

from jsm.data.dataset import Data
from jsm.plots.style import RED, draw_points

_RIGHT, _LEFT, _INTERVAL = 1, -1, 2


def _get_censoring_codes(data: Data) -> np.ndarray:
    """An interval without an upper limit is right-censored."""
    if data.censoring is None:
        return np.zeros(len(data.y))
    return np.where((data.censoring == _INTERVAL) & (data.half_widths == 0), _RIGHT, data.censoring)


def draw_responses(axis: Any, x: np.ndarray, data: Data, **options: Any) -> None:
    """A triangle points from a censored row's limit towards its true response."""
    codes = _get_censoring_codes(data)
    draw_points(axis, x[codes == 0], data.y[codes == 0], label="Observed", **options)
    for code, marker, label in ((_LEFT, "v", "At most"), (_RIGHT, "^", "At least")):
        if (rows := codes == code).any():
            draw_points(axis, x[rows], data.y[rows], color=RED, marker=marker, label=label)
    if (rows := codes == _INTERVAL).any():
        ends = data.y[rows], data.upper[rows]  # type: ignore[index]
        axis.vlines(x[rows], *ends, RED, linewidth=0.8, alpha=0.5, label="Within")


def censor_simulations(data: Data, simulated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The observed and the simulated responses, both shaped (simulation, row), censored alike.

    A response in a finite interval is imputed by the simulations of its row that fall there.
    """
    codes, random = _get_censoring_codes(data), np.random.default_rng(0)
    observed = np.tile(data.y + data.half_widths, (len(simulated), 1))
    for row in np.flatnonzero(codes == _INTERVAL):
        values = simulated[:, row]
        if len(inside := values[np.abs(values - observed[0, row]) <= data.half_widths[row]]):
            observed[:, row] = random.choice(inside, len(values))
    for sign in (_RIGHT, _LEFT):
        if (is_censored := codes == sign).any():
            limits = _draw_upper_limits(random, sign * observed[0], is_censored, len(simulated))
            simulated = sign * np.minimum(sign * simulated, limits)
    return observed, simulated


def _draw_upper_limits(
    random: np.random.Generator, y: np.ndarray, is_censored: np.ndarray, count: int
) -> np.ndarray:
    """Each row's censoring limit, shaped (count, row).

    An uncensored row shows only that its limit is at least y, so the limit is drawn from the
    reverse Kaplan-Meier estimate above y. If the censored rows share a limit, every row gets it.
    """
    survival = stats.ecdf(stats.CensoredData(y[is_censored], right=y[~is_censored])).sf
    levels = survival.evaluate(np.nextafter(y, -np.inf)) * (1 - random.random((count, len(y))))
    indices = np.searchsorted(-survival.probabilities, -levels, side="right")
    return np.where(is_censored, y, np.append(survival.quantiles, np.inf)[indices])
