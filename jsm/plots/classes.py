"""Checks of class probabilities: their calibration, and the classes' shares by group."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jsm.common.errors import InputError, make_unknown_name_error
from jsm.data.alignment import align_rows
from jsm.data.dataset import Data
from jsm.plots.style import GREY, create_subplots, format_percent, truncate_label
from jsm.results.frames import get_row_index
from jsm.results.loo import get_likelihood_rows
from jsm.results.posterior import compute_credible_interval
from jsm.results.predictions import predict, simulate
from jsm.results.record import FitRecord

_SIMULATION_COUNT = 200
_MAX_BINS, _MIN_BIN_SIZE, _MAX_GROUPS = 10, 10, 12
_MAX_VARIABLES, _MAX_CROSSED_VARIABLES, _MAX_GROUP_PANELS = 100, 8, 3


class _Outcomes(NamedTuple):
    """The observed and simulated responses of the rows in the likelihood."""

    observed: np.ndarray  # codes, or successes
    simulated: np.ndarray  # shaped (simulation, row)
    trials: np.ndarray | None
    class_codes: range  # those that are plotted

    def compute_shares(self, code: int, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A class's observed share of each group, and its simulated shares."""
        sizes = np.bincount(groups, self.trials)
        shares = [
            np.bincount(groups, y == code if self.trials is None else y) / sizes
            for y in (self.observed, *self.simulated)
        ]
        return shares[0], np.array(shares[1:])

    def compute_misfit(self, groups: np.ndarray) -> float:
        """A standardised chi-squared statistic of the shares."""
        pairs = [self.compute_shares(code, groups) for code in self.class_codes]
        observed, simulated = (np.hstack(each) for each in zip(*pairs, strict=True))
        variances = np.maximum(simulated.var(axis=0), 1 / len(groups) ** 2)
        squares = (observed - simulated.mean(axis=0)) ** 2 / variances
        return float(np.sum(squares - 1) / np.sqrt(2 * len(squares)))


def _simulate_outcomes(fit: FitRecord) -> _Outcomes:
    rows = get_likelihood_rows(fit)
    data, simulated = fit.data.cast().with_rows(rows), simulate(fit, None, _SIMULATION_COUNT, 0)
    codes = range(data.class_count == 2, data.class_count)
    return _Outcomes(data.y, simulated[:, rows], data.trials, codes)


def format_probability_label(data: Data, code: int) -> str:
    if data.trials is not None:
        return "P(success)"
    return f"P({truncate_label(data.labels.response)} = {truncate_label(data.class_labels[code])})"


def _assign_bins(values: np.ndarray) -> np.ndarray:
    """Codes of bins with about equal counts. Equal values share a bin."""
    count = int(np.clip(len(values) // _MIN_BIN_SIZE, 1, _MAX_BINS))
    ranks = np.searchsorted(np.sort(values), values)
    return np.unique(ranks * count // len(values), return_inverse=True)[1]


def _assign_groups(values: pd.Series) -> pd.Categorical:
    """Ranges of a number with many values, or else levels, of which the rarest are pooled."""
    if values.dtype.kind in "iuf" and values.nunique() > _MAX_GROUPS:
        bins = _assign_bins(values.to_numpy(float))
        ends = values.groupby(bins).agg(["min", "max"]).to_numpy(float)
        return pd.Categorical.from_codes(bins, pd.IntervalIndex.from_arrays(*ends.T, "both"))
    groups = pd.Categorical(values).remove_unused_categories()
    common = groups.categories[np.sort(np.argsort(-np.bincount(groups.codes))[:_MAX_GROUPS])]
    groups = groups.set_categories(common)
    return groups.add_categories("(others)").fillna("(others)") if groups.isna().any() else groups


def _get_variables(data: Data) -> pd.DataFrame:
    if (encoder := data.labels.encoder) is not None:
        return encoder.frame
    return pd.DataFrame(data.cast().X, columns=data.column_names)


def _get_grouping_values(fit: FitRecord, x: Any) -> pd.Series:
    """Return the values of the grouping variable `x` for the rows in the likelihood."""
    data, rows = fit.data, get_likelihood_rows(fit)
    if isinstance(x, str):
        if x not in (variables := _get_variables(data)):
            raise make_unknown_name_error("variable", x, variables.columns)
        return variables[x].iloc[rows]
    if isinstance(x, pd.Series) and data.labels.index is not None:
        index = data.labels.index if len(x) != len(data.y) else get_row_index(data)
        x = align_rows({"the fitted data": index.to_series(), "x": x})["x"]
    if np.ndim(x) != 1 or len(x) not in (len(data.y), len(data.y) + data.labels.dropped):
        raise InputError(
            f"x must name a variable, or have a value for each of the {len(data.y):,} fitted rows"
        )
    positions = rows if len(x) == len(data.y) else data.row_numbers[rows] - 1
    values = pd.Series(x).iloc[positions]
    if values.isna().any():
        raise InputError("x is missing in some fitted rows; fill it with a level of its own")
    return values


def _list_groupings(fit: FitRecord) -> dict[str, pd.Categorical]:
    """By each variable, by pairs of them, and by the order of the rows."""
    rows, variables = get_likelihood_rows(fit), _get_variables(fit.data)
    found = {
        truncate_label(name): _assign_groups(values.iloc[rows])
        for name, values in itertools.islice(variables.items(), _MAX_VARIABLES)
    }
    # A model with a term for each level reproduces those shares, but not always those of pairs.
    factors = [name for name, x in found.items() if 1 < len(x.categories) <= _MAX_GROUPS // 2]
    for first, second in itertools.combinations(factors[:_MAX_CROSSED_VARIABLES], 2):
        pairs = [pd.Series(found[name].map(_format_level)).astype(str) for name in (first, second)]
        found[f"{first}, {second}"] = _assign_groups(pairs[0] + ", " + pairs[1])
    return found | {"row number": _assign_groups(pd.Series(fit.data.row_numbers[rows]))}


def _format_level(level: Any) -> str:
    if isinstance(level, pd.Interval):
        return f"{level.left:.4g} to {level.right:.4g}"
    return f"{level:g}" if isinstance(level, float) else truncate_label(level)


def _draw_shares(
    axis: Any, x: np.ndarray, shares: tuple[np.ndarray, np.ndarray], interval: float, color: str
) -> Any:
    axis.vlines(x, *compute_credible_interval(shares[1], interval), color, linewidth=5, alpha=0.3)
    return axis.plot(x, shares[0], "o", color=color, markersize=4)[0]


def _draw_calibration(axis: Any, fit: FitRecord, outcomes: _Outcomes, interval: float) -> None:
    probabilities = predict(fit, None, None).to_numpy()[get_likelihood_rows(fit)]
    trials = np.ones(len(probabilities)) if outcomes.trials is None else outcomes.trials
    axis.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    for i, code in enumerate(outcomes.class_codes):
        bins = _assign_bins(probabilities[:, code].round(10))
        x = np.bincount(bins, probabilities[:, code] * trials) / np.bincount(bins, trials)
        line = _draw_shares(axis, x, outcomes.compute_shares(code, bins), interval, f"C{i}")
        line.set(linestyle="-", linewidth=1, label=format_probability_label(fit.data, code))
    axis.set(title="Calibration", xlabel="Fitted probability", ylabel="Observed share")


def _add_legend(figure: Any, interval: float) -> None:
    label = f"{format_percent(interval)} of simulations"
    figure.axes[0].plot([], [], color=GREY, linewidth=5, alpha=0.3, label=label)
    figure.legend(loc="outside lower center", ncols=5)


def plot_calibration(fit: FitRecord, interval: float) -> Any:
    figure, ((axis,),) = create_subplots()
    _draw_calibration(axis, fit, _simulate_outcomes(fit), interval)
    _add_legend(figure, interval)
    return figure


def plot_class_checks(fit: FitRecord, interval: float, x: Any) -> Any:
    """The calibration, and the shares by `x` or by the groupings that the model fits worst."""
    if x is None:
        groupings = _list_groupings(fit)
    else:
        values = _get_grouping_values(fit, x)
        groupings = {
            truncate_label("x" if values.name is None else values.name): _assign_groups(values)
        }
    outcomes = _simulate_outcomes(fit)
    names = sorted(groupings, key=lambda name: -outcomes.compute_misfit(groupings[name].codes))
    names = names[:_MAX_GROUP_PANELS]
    row_count = 1 + (len(names) > 1)
    figure, axes = create_subplots(row_count, 2, 1 + 3.4 * row_count)
    _draw_calibration(axes[0, 0], fit, outcomes, interval)
    for axis, name in itertools.zip_longest(axes.flat[1:], names):
        if name is None:
            axis.remove()
            continue
        levels, class_count = groupings[name].categories, len(outcomes.class_codes)
        ticks = np.arange(len(levels))
        for i, code in enumerate(outcomes.class_codes):
            shift = 0.6 * ((i + 0.5) / class_count - 0.5)
            shares = outcomes.compute_shares(code, groupings[name].codes)
            _draw_shares(axis, ticks + shift, shares, interval, f"C{i}")
        labels = list(map(_format_level, levels))
        slanted = {"rotation": 40, "ha": "right"} if sum(map(len, labels)) > 30 else {}
        axis.set_xticks(ticks, labels, size="small", **slanted)
        axis.set(title=f"By {name}", ylabel="Observed share", xlim=(-0.5, len(levels) - 0.5))
    _add_legend(figure, interval)
    return figure
