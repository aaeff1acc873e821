"""Matching a prior's labelled hyperparameters, such as pandas Series, to the columns of X."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np

from jsm.common.errors import InputError, format_list, format_noun_with_items
from jsm.data.alignment import is_default_index, is_pandas
from jsm.distributions.base import GaussianPrior


class LabelledPrior(GaussianPrior):
    """A prior that keeps the labels of its pandas hyperparameters until a model converts it."""

    # Pairs of a field's name and the labels of its last axis.
    labels: Any = eqx.field(default=None, static=True, kw_only=True)

    def __post_init__(self) -> None:
        labels = dict(self.labels or ())
        for name, value, _ in self.ranges():
            if is_pandas(value) and not is_default_index(value.axes[-1]):
                labels[name] = value.axes[-1]
        self.labels = tuple((name, tuple(map(str, x))) for name, x in labels.items()) or None


def has_labels(prior: Any) -> bool:
    prior = getattr(prior, "controls", prior)
    return isinstance(prior, LabelledPrior) and prior.labels is not None


def align_prior(prior: Any, parameter: str, names: Sequence[str] | None) -> Any:
    """Return the prior on `parameter` with its labelled entries in the order of `names`."""
    if hasattr(prior, "controls"):
        excluded = names and [names[j] for j in prior.exclude]
        controls = align_prior(prior.controls, f"the controls of {parameter}", excluded)
        return dataclasses.replace(prior, controls=controls)
    aligned = {}
    for field, labels in prior.labels:
        subject = f"{field} of the prior on {parameter}"
        aligned[field] = getattr(prior, field)[..., _find_order(subject, labels, names)]
    return dataclasses.replace(prior, labels=None, **aligned)


def _find_order(subject: str, labels: Sequence[str], names: Sequence[str] | None) -> np.ndarray:
    if names is None:
        label_list = format_list(map(repr, labels))
        raise InputError(
            f"{subject} has the labels {label_list}, but here the columns have no "
            "names; pass its .to_numpy() to match them by position"
        )
    indices = {label: index for index, label in enumerate(labels)}
    if absent := [repr(name) for name in names if name not in indices]:
        raise InputError(f"{subject} lacks the {format_noun_with_items('label', absent)}")
    if extra := [repr(label) for label in sorted(set(labels) - set(names))]:
        label_list = format_noun_with_items("label", extra)
        raise InputError(f"{subject} has the {label_list}, not among {format_list(names)}")
    if len(indices) < max(len(labels), len(names)):
        raise InputError(f"{subject} cannot be matched to the columns, because a label repeats")
    return np.array([indices[name] for name in names])
