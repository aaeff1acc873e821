"""Checks for improper posteriors, and notes on separated or missing classes."""

import math
from typing import Any

import numpy as np

from jsm import priors
from jsm.common.errors import InputError, format_noun_with_items
from jsm.data.dataset import Data
from jsm.models.categorical import separation
from jsm.models.categorical.specification import CategoricalSpecification
from jsm.models.regression.checks import DesignDiagnostics, list_rank_notes

_MAX_NOTED = 200  # slopes, above which a fit under a proper prior does not look for separation


def check_posterior_propriety(model: CategoricalSpecification, data: Data, intercept: Any) -> None:
    (slopes, level), indices = model.find_flat_priors(data), model.get_unshrunk_columns(data)
    if level and (empty := _describe_empty_classes(data, ends_only=hasattr(model, "cutpoints"))):
        raise InputError(
            f"the posterior does not exist: no row has {empty}, and the prior is flat; use a "
            "proper prior"
        )
    indices = indices if slopes else indices[:0]
    X = data.X[:, indices]
    if not level and isinstance(intercept, priors.CentredNormal):
        X = X - np.broadcast_to(intercept.at, data.X.shape[1])[indices]
    rows = model.build_constraints(
        separation.standardise_columns(X, data.observed, level), level, data
    )
    if cause := _describe_separation(rows, level, data, indices, model.has_class_axis):
        raise InputError(
            f"the posterior does not exist: {cause}, and the prior is flat; use a proper prior, "
            "such as the default"
        )
    index = float(model.link.least_tail_index())
    if index < math.inf and not separation.has_sufficient_overlap(rows, index):
        raise InputError(
            "the posterior may not exist: with a flat prior, the classes overlap too little for a "
            f"link with the tails of {model.link}; use a proper prior"
        )


def list_notes(
    model: CategoricalSpecification,
    data: Data,
    diagnostics: DesignDiagnostics,
    column_notes: list[str],
) -> list[str]:
    indices = model.get_unshrunk_columns(data)
    found = list_rank_notes(diagnostics, data.with_columns(indices)) + column_notes
    if empty := _describe_empty_classes(data):
        found.append(f"No row has {empty}. The prior decides how rare.")
    unknowns = len(indices) * (data.class_count - 1 if model.has_class_axis else 1)
    if 0 < unknowns <= _MAX_NOTED and np.count_nonzero(data.class_counts) > 1:
        X = separation.standardise_columns(data.X[:, indices], data.observed, data.intercept)
        rows = model.build_constraints(X, data.intercept, data)
        if cause := _describe_separation(rows, data.intercept, data, indices, model.has_class_axis):
            found.append(
                f"Separation: {cause}. The data bound those coefficients on one side only, and "
                "the prior decides their size."
            )
    return found


def _describe_empty_classes(data: Data, ends_only: bool = False) -> str:
    codes = np.flatnonzero(data.class_counts == 0)
    codes = np.intersect1d(codes, [0, data.class_count - 1]) if ends_only else codes
    labels = [repr(data.class_labels[code]) for code in codes]
    return format_noun_with_items("class", labels, "classes") if labels else ""


def _describe_separation(
    rows: np.ndarray, has_intercept: bool, data: Data, indices: np.ndarray, by_class: bool
) -> str:
    """How the classes are separated, or nothing. The slopes come first in the rows."""
    if (direction := separation.find_direction(rows)) is None:
        return ""
    per_column = rows.shape[1] // (len(indices) + has_intercept) if by_class else 1
    sizes = abs(direction[: len(indices) * per_column]).reshape(-1, per_column).max(axis=1)
    names = [repr(data.column_names[j]) for j in indices[sizes > sizes.max(initial=0) / 5]]
    return f"the classes are separated, mainly by {format_noun_with_items('column', names)}"
