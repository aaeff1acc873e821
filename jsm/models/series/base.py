"""A model of a time series."""

import abc
import functools
import operator
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jsm.common.arrays import AnyArray, get_namespace, is_traced
from jsm.common.errors import InputError, format_noun_with_items
from jsm.common.parameters import Parametrised, Range
from jsm.data import dates
from jsm.data.dataset import Data, require_data
from jsm.distributions.base import ScalarPrior, check_hyperparameter, is_prior_within
from jsm.families import Family
from jsm.models.base import Model, State


class Future(NamedTuple):
    """One simulated future, with an entry for each step."""

    values: dict[str, Array]  # "y", and whatever else is forecast
    # At each step, an unbiased estimate of the density of the observed value, as a logarithm.
    log_densities: Array


class SeriesModel(Model):
    """Rows are consecutive times, unless their dates skip a period. A response that is NaN is
    missing, and masked rows at the end are padding."""

    takes_variance_X: ClassVar[bool] = False

    @abc.abstractmethod
    def get_limits(self) -> dict[str, Range]:
        """Of the fields that hold a scalar prior or a fixed value."""

    @abc.abstractmethod
    def horizon(self, fitted: Data, new: Data) -> Any:
        """What `simulate` needs to know of the rows to forecast, as arrays."""

    @abc.abstractmethod
    def simulate(self, key: Array, draw: State, horizon: Any, y: Array, cumulative: bool) -> Future:
        """A future given one draw. If `cumulative`, y and its forecast are running sums."""

    def _scalars(self) -> list[tuple[str, Any, Range]]:
        found = []
        for name, limits in self.get_limits().items():
            value = getattr(self, name)
            values = value if isinstance(value, tuple) else (value,)
            found += [(name, each, limits) for each in values if each is not None]
        return found

    def check_fields(self, families: tuple[str, ...], flags: tuple[str, ...]) -> None:
        for name in families:
            if not isinstance(value := getattr(self, name), Family):
                raise InputError(f"{name} must be a family, such as jsm.StudentT(), not {value!r}")
        for name in flags:
            if not isinstance(value := getattr(self, name), bool):
                raise InputError(f"{name} must be True or False, not {value!r}")
        for scalar in self._scalars():
            check_hyperparameter(*scalar)

    def in_range(self) -> AnyArray:
        """What construction rejects, for traced values."""
        parts = jax.tree.leaves(self, is_leaf=lambda part: isinstance(part, Parametrised))
        flags = [part.in_range() for part in parts if isinstance(part, Parametrised)]
        for _, value, limits in self._scalars():
            free = isinstance(value, ScalarPrior)
            flags.append(is_prior_within(value, limits) if free else limits.holds(value))
        return functools.reduce(operator.and_, flags)

    def check(self, data: Data, dtype: Any) -> None:
        self.check_structure(data)
        data.without_missing().check(dtype)
        if data.labels.undeclared_dates is not None:
            dates.check_undeclared_order(data.labels.undeclared_dates)
        rows = data.row_numbers
        if data.labels.dropped and (gaps := np.diff(rows) > 1).any():
            row_list = format_noun_with_items("row", rows[:-1][gaps])
            raise InputError(
                f"rows were dropped inside the series, after {row_list}, "
                "which would close the gaps; use keep_missing in place of drop_missing"
            )
        if data.labels.dates is not None:
            dates.require_order(data.labels.dates[: count_unpadded_rows(data.cast())], rows)

    def check_structure(self, data: Any) -> None:
        """Reject data of a kind that the model cannot use, whatever their values."""
        require_data(data, variance=self.takes_variance_X)
        if data.classes is not None:
            raise InputError(f"{data.labels.response!r} holds classes, and a series needs numbers")
        for name in ("weights", "censoring", "trials"):
            if getattr(data, name) is not None:
                raise InputError(f"{type(self).__name__} takes no {name}")

    def resolve(self, data: Data) -> Self:
        model, data = self.check_and_convert(data)
        return model.bind(data).model  # type: ignore[return-value]

    def convert(self, data: Data, dtype: Any, xp: Any) -> tuple[Self, Data]:
        return super().convert(self.label_data(data), dtype, xp)

    @property
    def seasonal_period(self) -> int | None:
        return None

    def label_data(self, data: Data) -> Data:
        """The data with a missing response for each period that their dates skip."""
        self.check_structure(data)
        known = data.labels.known_dates
        if known is None or is_traced(data.mask):
            return data
        span = len(data.y) if data.mask is None else np.flatnonzero(data.mask).max(initial=-1) + 1
        series = known[:span]
        if series.hasnans or not (series.is_monotonic_increasing and series.is_unique):
            return data  # `check` reports the cause
        from jsm.data.date_grid import insert_absent_dates  # which imports pandas

        complete, indices = insert_absent_dates(series, self.seasonal_period)
        if len(complete) == len(series):
            return data
        indices = np.r_[indices, span : len(data.y)]
        return data.insert_missing_rows(indices, complete.append(known[span:]))

    def are_values_valid(self, data: Data) -> AnyArray:
        return data.without_missing().is_valid

    def mark_counted_rows(self, data: Data) -> np.ndarray:
        return data.without_missing().observed

    @property
    def has_independent_rows(self) -> bool:
        return False

    def describe_response(self, data: Data) -> dict[str, str]:
        span, known = int(count_unpadded_rows(data.cast())), data.labels.dates
        missing = span - int(data.without_missing().cast().observed.sum())
        parts = {"rows": f"{span:,}" + (f" ({missing:,} missing)" if missing else "")}
        if known is not None:
            parts["dates"] = " to ".join(known[[0, span - 1]].astype(str))
        return parts


def count_unpadded_rows(data: Data) -> AnyArray:
    """How many rows come before any padding."""
    xp = get_namespace(data)
    return xp.max(xp.where(data.observed, xp.arange(1, len(data.y) + 1, dtype=np.int32), 0))


def compute_nan_if_invalid(valid: AnyArray, like: AnyArray) -> AnyArray:
    """0 if `valid`, else NaN. Added to each draw, it reports invalid input that is traced."""
    xp = get_namespace(valid, like)
    return xp.where(valid, xp.zeros((), like.dtype), xp.nan)
