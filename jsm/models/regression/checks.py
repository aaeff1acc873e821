"""Checks for improper posteriors, and notes on awkward data."""

import math
from typing import NamedTuple

import numpy as np

from jsm.common.arrays import AnyArray, get_namespace, median, select_order_statistic
from jsm.common.errors import InputError, format_noun_with_items
from jsm.data.dataset import MAX_COLUMNS, Data
from jsm.models.regression.design import DesignStatistics, compute_design_statistics
from jsm.models.regression.specification import ImproperPriors, RegressionSpecification

_TIE_TOLERANCE = 1e-10


class DesignDiagnostics(NamedTuple):
    """What set-up learned about the data."""

    count: AnyArray
    rank: AnyArray
    dependent_columns: AnyArray
    exact_count: AnyArray
    ties: tuple[AnyArray, AnyArray] | None  # see `find_ties`
    has_revised_defaults: AnyArray  # since format 1 checkpoints were written

    def include_revision(self, is_revised: AnyArray) -> "DesignDiagnostics":
        return self._replace(has_revised_defaults=is_revised | self.has_revised_defaults)


def diagnose_design(
    data: Data, improper: ImproperPriors
) -> tuple[DesignStatistics, DesignDiagnostics]:
    """What the columns alone show. On the host it raises if they leave no posterior."""
    limit_columns(data)
    statistics = compute_design_statistics(data)
    diagnostics = DesignDiagnostics(
        *(statistics.count, statistics.rank, statistics.dependent_columns, 0 * statistics.count),
        ties=None,
        has_revised_defaults=statistics.interval_shifts.any(),
    )
    check_posterior_propriety(improper, diagnostics, data)
    return statistics, diagnostics


def find_improprieties(
    improper: ImproperPriors, diagnostics: DesignDiagnostics, intercept: bool
) -> dict[str, AnyArray]:
    """Each way in which the posterior can fail to exist, and whether it does."""
    (count, rank, dependent, exact, *_), (flat, jeffreys, index) = diagnostics, improper
    # Fernández and Steel (1999): s rows on one plane need a tail index above (s - p) / (n - s).
    collapses = (exact - rank) / (count - exact + (exact == count)) >= index
    return {
        "too_few_rows": flat & (len(dependent) > 0) & (count <= len(dependent) + intercept),
        "dependent": flat & dependent.any(),
        "saturated": jeffreys & (count <= rank),
        "exact": jeffreys & (exact > rank) & ((exact == count) | collapses),
    }


def check_posterior_propriety(
    improper: ImproperPriors, diagnostics: DesignDiagnostics, data: Data
) -> None:
    """Under a trace it does nothing."""
    if get_namespace(data) is not np:
        return
    count, columns = int(diagnostics.count), data.X.shape[1] + data.intercept
    causes = {
        "too_few_rows": f"a flat prior needs more rows than coefficients, and there are {count} "
        f"rows and {columns} coefficients; give beta a proper prior",
        "dependent": f"the prior on beta is flat and {_describe_dependence(diagnostics, data)}; "
        "drop a column or give beta a proper prior",
        "saturated": f"{count} rows leave nothing to estimate sigma from under the Jeffreys prior; "
        "give sigma2 a proper prior",
        "exact": f"{_describe_exact_fit(diagnostics)}, so sigma collapses to zero under the "
        "Jeffreys prior; give sigma2 a proper prior",
    }
    for cause, holds in find_improprieties(improper, diagnostics, data.intercept).items():
        if holds:
            raise InputError(f"the posterior does not exist: {causes[cause]}")


def check_unique_maximum(diagnostics: DesignDiagnostics, data: Data) -> None:
    """For maximum likelihood."""
    count, columns = int(diagnostics.count), data.X.shape[1] + data.intercept
    if data.X.shape[1] and count <= columns:
        cause = f"there are {count} rows and {columns} coefficients"
    elif diagnostics.dependent_columns.any():
        cause = _describe_dependence(diagnostics, data)
    else:
        return
    raise InputError(
        f"the likelihood has no unique maximum: {cause}; drop columns or use posterior=True"
    )


def list_rank_notes(diagnostics: DesignDiagnostics, data: Data) -> list[str]:
    if diagnostics.count <= diagnostics.rank:
        return ["There are no more rows than coefficients, so the priors decide much of the fit."]
    if diagnostics.dependent_columns.any():
        dependence = _describe_dependence(diagnostics, data)
        return [f"The data cannot determine every coefficient: {dependence}. The prior decides."]
    return []


def list_notes(
    model: RegressionSpecification, diagnostics: DesignDiagnostics, data: Data
) -> list[str]:
    notes = list_rank_notes(diagnostics, data)
    if diagnostics.exact_count > diagnostics.rank:
        notes.append(
            f"Exact fit: {_describe_exact_fit(diagnostics)}. A small sigma reflects only its prior."
        )
    if model.improper_priors.is_jeffreys and model.improper_priors.min_tail_index < 1:
        notes.append(
            "With the Jeffreys prior and tails heavier than Cauchy's, a few rows on one plane make "
            "the posterior improper. Give sigma2 a proper prior to be safe."
        )
    if do_ties_dominate(model, diagnostics):  # under a default sigma2 they are rejected
        notes.append(describe_ties(diagnostics) + ".")
    return notes


def find_ties(data: Data) -> tuple[AnyArray, AnyArray]:
    """How many uncensored responses equal their median to within rounding, and that median.

    They are compared with and without their offset, and the larger count is returned.
    """
    xp, observed = get_namespace(data), data.observed
    table = xp.stack([data.y] if data.offset is None else [data.y, data.y - data.offset])
    centres = median(table, observed)
    distances = xp.where(observed, abs(table - centres[:, None]), 0)
    # A high quantile, because one outlying response would make all the others look equal.
    spreads = select_order_statistic(distances, observed, 0.95 * (observed.sum() - 1))
    counts = (data.uncensored & (distances <= _TIE_TOLERANCE * spreads[:, None])).sum(axis=1)
    return counts.max().astype(data.y.dtype), centres[xp.argmax(counts)]


def do_ties_dominate(model: RegressionSpecification, diagnostics: DesignDiagnostics) -> AnyArray:
    """Whether the likelihood of a constant through the ties is unbounded as sigma falls."""
    if diagnostics.ties is None:
        return False
    ties, index = diagnostics.ties[0], model.errors.least_tail_index()
    others = diagnostics.count - ties
    # Light tails can be as wide as the other rows need, if their shape is estimated.
    has_free_shape = (index == math.inf) & bool(model.errors.priors)
    is_majority = (ties > 2) & (others > 0) & (ties > others)
    return is_majority & (has_free_shape | (ties >= (others + (others == 0)) * index))


def describe_ties(diagnostics: DesignDiagnostics) -> str:
    count, value = diagnostics.ties or (0, 0)
    return (
        f"{int(count)} of {int(diagnostics.count)} responses equal {value:g}, so "
        "heavy-tailed errors would fit those exactly and ignore the rest. If that value is a "
        "limit, give censoring; if the responses are counts or classes, use Ordinal or Binary; "
        "or use errors=Normal()"
    )


def limit_columns(data: Data) -> None:
    if (count := data.X.shape[-1]) > MAX_COLUMNS:
        raise InputError(
            f"X has {count:,} columns that no shrinkage prior covers, and the limit is "
            f"{MAX_COLUMNS:,}"
        )


def _describe_dependence(diagnostics: DesignDiagnostics, data: Data) -> str:
    names = [repr(data.column_names[j]) for j in np.flatnonzero(diagnostics.dependent_columns)]
    problem = "is constant" if len(names) == 1 else "are constant or linearly dependent"
    return f"{format_noun_with_items('column', names)} {problem}"


def _describe_exact_fit(diagnostics: DesignDiagnostics) -> str:
    return (
        f"{int(diagnostics.exact_count)} of {int(diagnostics.count)} rows lie exactly on one plane"
    )
