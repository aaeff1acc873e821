"""The modes among a fit's draws, which are found by splitting them where their density is low."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jsm.results.diagnostics import diagnose
from jsm.results.frames import ResultFrame, get_row_index
from jsm.results.record import FitRecord

_MAX_MODES = 16
_MAX_DRAWS, _MAX_PARAMETERS = 8000, 50  # that are searched for a split
_MIN_DISTINCT_VALUES = 100
_WINDOW_SHARES, _MIN_WINDOW = (0.004, 0.025), 8  # of the draws, for a density estimate
_REPORTED_SHARE = 0.01
_WEIGHT_DRAW_COUNT = 100
_MAX_OUTLIER_WEIGHT = 0.1


class _Split(NamedTuple):
    score: float  # above 1 if the density minimum is significant
    direction: np.ndarray
    threshold: float


class Partition(NamedTuple):
    """Splits in order. Each moves the draws of one mode that pass its threshold to a new mode."""

    names: list[str]
    columns: np.ndarray  # the indices of the scalar parameters that the splits read
    splits: list[tuple[int, _Split]]

    def assign_labels(self, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        """Shaped (chain, draw), with -1 for a draw of a failed chain."""
        values = _select_columns(draws, self.names, self.columns)
        labels = np.where(np.isfinite(values).all(axis=-1), 0, -1)
        for label, (parent, split) in enumerate(self.splits, start=1):
            labels[(labels == parent) & (values @ split.direction > split.threshold)] = label
        return labels


def _iterate_columns(draws: Mapping[str, np.ndarray], names: list[str]) -> Iterator[np.ndarray]:
    """Each scalar parameter's draws, shaped (chain, draw)."""
    for name in names:
        yield from np.moveaxis(draws[name].reshape(*draws[name].shape[:2], -1), 2, 0)


def _select_columns(
    draws: Mapping[str, np.ndarray], names: list[str], columns: np.ndarray
) -> np.ndarray:
    all_columns = list(_iterate_columns(draws, names))
    return np.stack([all_columns[index] for index in columns], axis=-1, dtype=float)


def _subsample(values: np.ndarray, count: int) -> np.ndarray:
    return values[:: max(math.ceil(len(values) / count), 1)]


@np.errstate(all="ignore")  # constant parameters and failed chains
def partition_draws(draws: Mapping[str, np.ndarray], names: list[str]) -> Partition:
    """Split the draws of these parameters, at the clearest density minimum first."""
    all_columns = list(_iterate_columns(draws, names))
    columns = np.arange(len(all_columns))
    if len(all_columns) > _MAX_PARAMETERS:
        samples = (_subsample(each[np.isfinite(each)], _MAX_DRAWS) for each in all_columns)
        scores = np.array([_find_density_minimum(each)[0] for each in samples])
        columns = np.sort(np.argsort(-scores)[:_MAX_PARAMETERS])
    values = _select_columns(draws, names, columns).reshape(-1, len(columns))
    groups = [_subsample(values[np.isfinite(values).all(axis=1)], _MAX_DRAWS)]
    candidates, splits = [_find_split(groups[0])], []
    while len(groups) < _MAX_MODES:
        parent = int(np.argmax([each.score for each in candidates]))
        if (split := candidates[parent]).score <= 1:
            break
        splits.append((parent, split))
        is_above = groups[parent] @ split.direction > split.threshold
        groups.append(groups[parent][is_above])
        groups[parent] = groups[parent][~is_above]
        candidates.append(_find_split(groups[-1]))
        candidates[parent] = _find_split(groups[parent])
    return Partition(names, columns, splits)


def _find_split(values: np.ndarray) -> _Split:
    """Return the best split along any parameter or the standardised draws' first principal axis."""
    directions = list(np.eye(values.shape[1]))
    if len(values) < _MIN_DISTINCT_VALUES:
        return _Split(0, directions[0], 0)
    factors = np.nan_to_num(1 / values.std(axis=0), posinf=0)
    standardised = np.nan_to_num((values - values.mean(axis=0)) * factors)
    directions.append(np.linalg.eigh(standardised.T @ standardised)[1][:, -1] * factors)
    minima = [_find_density_minimum(values @ direction) for direction in directions]
    best = int(np.argmax([score for score, _ in minima]))
    return _Split(minima[best][0], directions[best], minima[best][1])


def _find_density_minimum(values: np.ndarray) -> tuple[float, float]:
    """Return the score and location of the deepest density minimum. The score is the log ratio of
    the lower adjacent peak to the minimum, divided by its sampling noise threshold."""
    values, best = np.unique(values), (0.0, 0.0)  # a rejected move's repeats are not a peak
    for share in _WINDOW_SHARES if len(values) >= _MIN_DISTINCT_VALUES else ():
        window = max(round(share * len(values)), _MIN_WINDOW)
        widths = values[window:] - values[:-window]
        left, right = np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1]
        ratios = widths / np.maximum(left, right)
        index = int(np.argmax(ratios))
        inside = values[index : index + window + 1]
        gap = int(np.argmax(np.diff(inside)))
        score = math.log(ratios[index]) / (math.log(2) + 7 / math.sqrt(window))
        best = max(best, (score, float(inside[gap : gap + 2].mean())))
    return best


def _compute_shares(fit: FitRecord, labels: np.ndarray) -> np.ndarray:
    """Return each mode's share of the draws, or NaN if the shares only reflect initial values."""
    counts = np.bincount(labels[labels >= 0], minlength=1)
    has_crossed = np.any(labels != labels[:, :1])
    is_known = counts.any() and (len(counts) == 1 or has_crossed or fit.converged)
    return counts / counts.sum() if is_known else np.full(len(counts), np.nan)


def describe_modes(fit: FitRecord) -> list[str]:
    """A line for the summary, if a second mode has over 1% of the draws."""
    partition = partition_draws(fit.draws, list(fit.diagnostics.rhat))
    if not partition.splits:
        return []
    shares = np.sort(_compute_shares(fit, partition.assign_labels(fit.draws)))[::-1]
    if np.isnan(shares[0]):
        return [f"The chains stay in {len(shares)} separate modes. See summarize_modes()."]
    if len(shares := shares[shares > _REPORTED_SHARE]) < 2:
        return []
    return [
        f"The posterior has {len(shares)} modes, with {', '.join(f'{x:.0%}' for x in shares)} of "
        "its mass, so a mean can lie between them. See summarize_modes()."
    ]


def summarize_modes(fit: FitRecord) -> pd.DataFrame:
    names = list(fit.diagnostics.rhat)
    partition = partition_draws(fit.draws, names)
    labels = partition.assign_labels(fit.draws)
    shares, columns = _compute_shares(fit, labels), list(_iterate_columns(fit.draws, names))
    # A series has its rows' weights only in the draws that are stored with their paths.
    weighted = fit.paths or fit.draws
    weighted_labels = partition.assign_labels(weighted) if fit.paths else labels
    records = []
    for label in np.argsort(-np.bincount(labels[labels >= 0]), kind="stable"):
        inside = labels == label
        error = diagnose({"share": inside}, groups=fit.run.groups).mcse_mean["share"]
        rows = _find_downweighted_rows(fit, weighted, weighted_labels == label)
        medians = [np.median(each[inside]) for each in columns]
        records.append([shares[label], 0.0 if inside.all() else float(error), *medians, rows])
    reserved_names = ["share", "mcse_share", "downweighted_rows"]
    parameters = [
        f"beta[{name}]" if name in reserved_names else name for name in fit.parameter_names
    ]
    index = pd.RangeIndex(1, len(records) + 1, name="mode")
    return ResultFrame(records, index, [*reserved_names[:2], *parameters, reserved_names[2]])


def _find_downweighted_rows(
    fit: FitRecord, draws: Mapping[str, np.ndarray], inside: np.ndarray
) -> list[Any] | None:
    """Return the labels of rows with weight below `_MAX_OUTLIER_WEIGHT` in the mode, or None if the
    model has no weights or no stored draw is in the mode."""
    if not inside.any():
        return None
    positions = np.argwhere(inside)
    chosen = positions[np.linspace(0, len(positions) - 1, _WEIGHT_DRAW_COUNT).astype(int)]
    sample = {name: values[tuple(chosen.T)] for name, values in draws.items()}
    if (weights := fit.model.compute_row_weights(sample, fit.data)) is None:
        return None
    return get_row_index(fit.data)[weights < _MAX_OUTLIER_WEIGHT].tolist()
