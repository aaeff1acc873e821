"""Leave-one-out cross-validation by Pareto-smoothed importance sampling.

Vehtari, Gelman and Gabry (2017); Vehtari, Simpson, Gelman, Yao and Gabry (2024).
"""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from jsm.common.errors import InputError, format_noun_with_items
from jsm.data.dataset import Data
from jsm.engine.memory import check_result_size
from jsm.results.frames import ResultFrame, get_row_index
from jsm.results.posterior import Posterior, choose_draw_count
from jsm.results.record import FitRecord
from jsm.results.tables import Table
from jsm.results.text import escape_control_characters

_MAX_RELIABLE_PARETO_K = 0.7
_MIN_DRAWS, _DRAWS_ON_MANY_ROWS = 25, 400
_NEGLIGIBLE_EXCESS = 0.01  # of a row's total importance weight
_PRODUCT_GROUP_SIZE = 6
_MAX_JOINT_VALUES = 2**26


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Loo:
    """The expected log predictive density of a new row, summed over the fitted rows.

    Attributes:
        p_loo: The effective number of parameters.
        pointwise: Each row's `elpd`, and `pareto_k`, above which `limit` it is unreliable.
    """

    elpd: float
    se: float
    p_loo: float
    pointwise: pd.DataFrame
    limit: float
    shortfall: str

    @property
    def unreliable(self) -> list[Any]:
        return self.pointwise.index[self.pointwise["pareto_k"] > self.limit].tolist()

    def __repr__(self) -> str:
        lines = [self.shortfall] if self.shortfall else []
        lines.append(f"elpd {self.elpd:,.1f} (se {self.se:,.1f}), p_loo {self.p_loo:,.1f}")
        if rows := self.unreliable:
            row_list = format_noun_with_items("row", rows)
            lines.append(
                f"Pareto k is above {self.limit:.2g} in {row_list}, whose elpd is "
                "likely too high. Heavier tails often help."
            )
        return escape_control_characters("\n".join(lines))


def get_likelihood_rows(fit: FitRecord) -> np.ndarray:
    if not isinstance(fit.data, Data):
        raise InputError("a sweep of your own has no pointwise likelihood")
    return np.flatnonzero(fit.model.mark_counted_rows(fit.data.cast()))


def compute_log_likelihood(fit: FitRecord) -> np.ndarray:
    rows, posterior = get_likelihood_rows(fit), Posterior(fit)
    check_result_size(8 * len(rows) * posterior.count, "the log likelihood", "use fit.loo, or thin")
    blocks = posterior.evaluate("log_likelihood", fit.data.cast(), rows)
    return np.concatenate(list(blocks), axis=1).reshape(*posterior.shape, -1)


def compute_loo(fit: FitRecord) -> Loo:
    rows, total = get_likelihood_rows(fit), math.prod(next(iter(fit.draws.values())).shape[:2])
    max_draws = choose_draw_count(len(rows), total, _DRAWS_ON_MANY_ROWS)
    if not fit.model.has_independent_rows:
        max_draws = min(max_draws, max(_MAX_JOINT_VALUES // len(rows), _MIN_DRAWS))
    posterior = Posterior(fit, max_draws)
    if (count := posterior.count) < _MIN_DRAWS:
        raise InputError(f"LOO needs at least {_MIN_DRAWS} draws, and the fit has {count}")
    effective = _compute_mean_ess(fit) if count == total else min(_compute_mean_ess(fit), count)
    tail = math.ceil(min(count / 5, 3 * count / math.sqrt(effective)))
    blocks = posterior.evaluate("log_likelihood", fit.data.cast(), rows)
    limit = min(1 - 1 / math.log10(count), _MAX_RELIABLE_PARETO_K)
    elpd, within, k = np.hstack(
        [_compute_psis_elpd(block.T.copy(), tail, limit) for block in blocks]
    )
    table = ResultFrame({"elpd": elpd, "pareto_k": k}, get_row_index(fit.data)[rows])
    return Loo(
        float(elpd.sum()),
        _compute_standard_error(elpd),
        float(np.sum(within - elpd)),
        table,
        limit,
        fit.shortfall,
    )


def _compute_standard_error(terms: np.ndarray) -> float:
    return math.sqrt(len(terms) * np.var(terms))


def _compute_mean_ess(fit: FitRecord) -> float:
    sizes = fit.diagnostics.flat("ess_bulk")
    return float(np.nanmean(sizes)) if np.isfinite(sizes).any() else 1.0


def _compute_psis_elpd(values: np.ndarray, tail: int, limit: float) -> np.ndarray:
    """From log likelihoods shaped (row, draw), return each row's leave-one-out elpd, its in-sample
    log predictive density, and its Pareto k."""
    values.sort()
    least, greatest = values[:, :1], values[:, -1:]
    within = greatest[:, 0] + np.log(np.mean(np.exp(values - greatest), axis=1))
    ratios = np.exp(least - values)  # decreasing from 1
    threshold, raw = ratios[:, tail, None], ratios[:, tail - 1 :: -1]
    k, scale = _fit_pareto(raw - threshold)
    with np.errstate(all="ignore"):
        quantiles = np.expm1(-k * np.log1p(-(np.arange(tail) + 0.5) / tail)) / k
        weights = np.where(np.isfinite(k), np.minimum(threshold + scale * quantiles, 1), raw)
        # Outside the tail, each weight times its likelihood is the same.
        terms = np.where(weights == raw, 1, weights / np.maximum(raw, 1e-300))
    numerator = np.log(values.shape[1] - tail + terms.sum(axis=1))
    elpd = least[:, 0] + numerator - np.log(weights.sum(axis=1) + ratios[:, tail:].sum(axis=1))
    # k ignores the tail's size. A row that is predicted almost surely has ratios that are all
    # nearly equal, and no shape of their tiny excesses can move its elpd.
    is_flat = (raw - threshold).sum(axis=1) < _NEGLIGIBLE_EXCESS * ratios.sum(axis=1)
    k = np.where(np.isnan(k), np.inf, k)[:, 0]
    return np.stack([elpd, within, np.where(is_flat & (k > limit), -np.inf, k)])


def _fit_pareto(excesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the generalised Pareto shape and scale for each ascending row of `excesses` (Zhang and
    Stephens 2009), with the shape shrunk slightly towards 1/2."""
    count = excesses.shape[1]
    size = 30 + int(math.sqrt(count))
    grid = 1 - np.sqrt(size / (np.arange(size) + 0.5))
    upper = excesses[:, int(count / 4 + 0.5) - 1 :]
    quartile = np.min(upper, 1, where=upper > 0, initial=np.inf, keepdims=True)  # ties are zero
    # In groups, so that one logarithm serves the product of several terms.
    groups = np.pad(excesses.T, ((0, -count % _PRODUCT_GROUP_SIZE), (0, 0))).reshape(
        _PRODUCT_GROUP_SIZE, -1, len(excesses)
    )
    with np.errstate(all="ignore"):
        rates = np.maximum(
            grid / (3 * quartile) + 1 / excesses[:, -1:], -(1e300 ** (1 / _PRODUCT_GROUP_SIZE))
        )
        sums = [np.log(np.prod(1 - rate * groups, axis=0)).sum(axis=0) for rate in rates.T.copy()]
        shapes = np.column_stack(sums) / count
        weights = softmax(count * (np.log(-rates / shapes) - shapes), axis=1)
        rate = np.sum(weights * rates, axis=1, keepdims=True)
        shape = np.log1p(-rate * excesses).mean(axis=1, keepdims=True)
        return (count * shape + 5) / (count + 10), -shape / rate


def compare(fits: Mapping[str, FitRecord] | Sequence[FitRecord]) -> Table:
    """Rank fits of the same response by LOO, the best first.

    A `difference` from the best that is within two of its `difference_se` decides nothing.
    """
    named: Any = dict(enumerate(fits)) if isinstance(fits, list | tuple) else fits
    if (
        not isinstance(named, Mapping)
        or len(named) < 2
        or not all(isinstance(each, FitRecord) for each in named.values())
    ):
        raise InputError("compare needs a dict or a list of two or more fits")
    (first, reference), *others = named.items()
    for name, fit in others:
        if not all(
            np.array_equal(a, b)
            for a, b in zip(
                _get_response_signature(fit), _get_response_signature(reference), strict=True
            )
        ):
            raise InputError(
                f"{name!r} and {first!r} differ in their response or its rows, so their "
                "likelihoods cannot be compared"
            )
    for (name, fit), (other_name, other) in itertools.combinations(named.items(), 2):
        if not _have_same_rows(fit, other):
            raise InputError(
                f"{name!r} and {other_name!r} were fitted to different rows, by number, label or "
                "date; fit both to the rows of one table that are complete for every model"
            )
    scores = {name: compute_loo(fit) for name, fit in named.items()}
    best, rows = max(scores.values(), key=lambda each: each.elpd).pointwise["elpd"].to_numpy(), {}
    for name, each in sorted(scores.items(), key=lambda item: -item[1].elpd):
        differences = each.pointwise["elpd"].to_numpy() - best
        rows[name] = (
            each.elpd,
            each.se,
            each.p_loo,
            differences.sum(),
            _compute_standard_error(differences),
            len(each.unreliable),
        )
    columns = ["elpd", "se", "p_loo", "difference", "difference_se", "unreliable_rows"]
    table = Table(list(rows.values()), list(rows), columns)
    lines = [f"{name}: {each.shortfall}" for name, each in scores.items() if each.shortfall]
    table.header = "\n".join([*lines, "Leave-one-out predictive accuracy, the best first"])
    if table["unreliable_rows"].any():
        table.footer = "\n\nA fit with unreliable rows (high Pareto k) is likely scored too well."
    return table


def _have_same_rows(*fits: FitRecord) -> bool:
    """Compare row labels, since different rows of a table sorted by class can have equal
    responses."""
    datas = [fit.data for fit in fits]
    dates = [data.labels.dates for data in datas]
    if dates[0] is not None and type(dates[0]) is type(dates[1]):
        labels = dates
    elif all(data.labels.index is not None for data in datas):
        labels = [get_row_index(data) for data in datas]
    elif len({len(data.y) + data.labels.dropped for data in datas}) == 1:
        labels = [data.row_numbers for data in datas]
    else:  # Row numbers in tables of different lengths cannot be matched.
        return True
    first, second = (each[get_likelihood_rows(fit)] for each, fit in zip(labels, fits, strict=True))
    return list(first) == list(second)


def _get_response_signature(fit: FitRecord) -> tuple[Any, ...]:
    """Return the response, class flag, censoring and trials, which compared fits must share."""
    rows = get_likelihood_rows(fit)
    data = fit.data.cast().with_rows(rows)
    labels = None if data.classes is None else np.array(list(map(repr, data.class_labels)))
    y = data.y if labels is None or data.trials is not None else labels[data.y.astype(int)]
    return (
        y,
        labels is None,
        0 * data.y if data.censoring is None else data.censoring,
        data.half_widths,
        data.trials,
    )
