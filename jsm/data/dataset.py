"""The data that a model is fitted to."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jsm.common.arrays import AnyArray, get_namespace
from jsm.common.errors import InputError, format_noun_with_items
from jsm.data.alignment import align_rows, is_pandas
from jsm.data.classes import Classes, encode_classes
from jsm.data.coercion import (
    as_censoring,
    as_flags,
    as_matrix,
    as_vector,
    convert_event_to_censoring,
    get_column_names,
)
from jsm.data.dates import as_dates, find_undeclared_dates, get_date_index

MAX_COLUMNS = 5_000


@dataclasses.dataclass(frozen=True)
class Labels:
    """Names for results and messages. They never reach compiled code."""

    response: str = "y"
    columns: Sequence[str] | None = None
    rows: np.ndarray | None = None  # row numbers in the source table, counted from 1
    formula: str | None = None
    dropped: int = 0
    classes: Classes | None = None
    encoder: Any = None  # from a formula, to turn other tables into X
    dates: Any = None  # a pandas index
    variance_columns: Sequence[str] | None = None
    variance_encoder: Any = None
    index: Any = None  # the full index of a pandas source table, which `rows` refers to
    undeclared_dates: Any = None  # a column or an index that holds dates, if `dates` is not set

    @property
    def known_dates(self) -> Any:
        return self.undeclared_dates if self.dates is None else self.dates


@jax.tree_util.register_pytree_node_class
class Data:
    """A response and its predictors, as a pytree. NumPy inputs stay NumPy.

    pandas inputs are matched by their index labels, and other inputs by position.

    Args:
        y: The response, of length n. Text and categoricals are kept as the codes 0, 1, ...
        X: The predictors, n by p, without a column of ones. Leave it out for no predictors.
        intercept: Whether the model has an intercept.
        weights: Relative precisions: row i has scale sigma / sqrt(weights[i]). A row with weight
            zero is left out.
        offset: A known term of the linear predictor.
        mask: False for rows that are only padding, whose values are then ignored.
        censoring: For each row "none", "left" (the response is at most y), "right" (at least y) or
            "interval" (between y and `upper`); or the codes 0, -1, 1 and 2 for these.
        upper: The upper limits of the rows censored to an interval. Other entries are ignored.
        event: In place of `censoring`, for survival times: 1 or True where the event was observed,
            and 0 or False where the row is right-censored.
        classes: The labels that y can take, in order; or their count, if y holds codes.
        trials: For `Binary`, the trials of which y counts the successes. A row with none is left
            out.
        variance_X: For `Volatility`, the regressors of the log variance.
        dates: For a time series, each row's date or time. By default a pandas y gives its index,
            if that holds dates.
        labels: Names for results. By default they are taken from pandas or polars inputs.
    """

    _ARRAYS = ("y", "X", "weights", "offset", "mask", "censoring", "upper", "trials", "variance_X")

    def __init__(
        self,
        y: Any,
        X: Any = None,
        intercept: bool = True,
        *,
        weights: Any = None,
        offset: Any = None,
        mask: Any = None,
        censoring: Any = None,
        upper: Any = None,
        event: Any = None,
        classes: Any = None,
        trials: Any = None,
        variance_X: Any = None,
        dates: Any = None,
        labels: Labels | None = None,
    ) -> None:
        if not isinstance(intercept, bool | np.bool_):
            raise InputError(f"intercept must be True or False, not {intercept!r}")
        self.intercept = bool(intercept)
        inputs = {"y": y, "X": X, "weights": weights, "offset": offset, "mask": mask}
        inputs |= {"censoring": censoring, "upper": upper, "event": event, "trials": trials}
        inputs |= {"variance_X": variance_X, "dates": dates}
        y, X, weights, offset, mask, censoring, upper, event, trials, variance_X, dates = (
            align_rows(inputs).values()
        )
        labels = labels or _infer_labels(y, X, variance_X)
        y, found = encode_classes(y, classes, labels.response, mask)
        self.classes = None if found is None else len(found.labels)
        self.y = as_vector("y", y)
        rows = len(self.y)
        if rows == 0:
            raise InputError("the data have no rows")
        self.X = np.zeros((rows, 0), bool) if X is None else as_matrix("X", X, rows)
        self.weights = None if weights is None else as_vector("weights", weights, rows)
        self.offset = None if offset is None else as_vector("offset", offset, rows)
        self.mask = None if mask is None else as_flags(as_vector("mask", mask, rows))
        self.censoring = (
            None if censoring is None else as_vector("censoring", as_censoring(censoring), rows)
        )
        if event is not None:
            if censoring is not None:
                raise InputError("give either event or censoring, not both")
            self.censoring = convert_event_to_censoring(as_vector("event", event, rows), self.mask)
        self.upper = None if upper is None else as_vector("upper", upper, rows)
        if upper is not None and censoring is None:
            raise InputError("upper needs censoring, to say which rows are intervals")
        self.trials = None if trials is None else as_vector("trials", trials, rows)
        if trials is not None and found is not None:
            raise InputError("with trials, y must hold counts of successes, and not classes")
        self.variance_X = None if variance_X is None else as_matrix("variance_X", variance_X, rows)
        self.labels = dataclasses.replace(labels, classes=found)
        if dates is not None:
            self.labels = dataclasses.replace(self.labels, dates=as_dates(dates, self.row_numbers))

    def tree_flatten(self) -> tuple[list[Any], tuple[bool, int | None]]:
        return [getattr(self, name) for name in self._ARRAYS], (self.intercept, self.classes)

    @classmethod
    def tree_unflatten(cls, static: tuple[bool, int | None], arrays: Sequence[Any]) -> "Data":
        data = cls.__new__(cls)
        vars(data).update(zip(cls._ARRAYS, arrays, strict=True), labels=Labels())
        data.intercept, data.classes = static
        return data

    def __repr__(self) -> str:
        return f"Data(y: {np.shape(self.y)}, X: {np.shape(self.X)}, intercept={self.intercept})"

    @property
    def design(self) -> AnyArray:
        """X, after a column of ones if there is an intercept."""
        xp = get_namespace(self)
        ones = xp.ones((len(self.y), int(self.intercept)), self.y.dtype)
        return xp.concatenate([ones, self.X], axis=1)

    @property
    def observed(self) -> AnyArray:
        """The mask of rows in the likelihood: unmasked, with nonzero weight and nonzero trials."""
        flags = get_namespace(self).ones(len(self.y), bool) if self.mask is None else self.mask
        for sizes in (self.weights, self.trials):
            flags = flags if sizes is None else flags & (sizes != 0)
        return flags

    @property
    def uncensored(self) -> AnyArray:
        return self.observed if self.censoring is None else self.observed & (self.censoring == 0)

    @property
    def half_widths(self) -> AnyArray:
        """Half the length of each finite interval that censors a response, and otherwise zero."""
        xp = get_namespace(self)
        if self.upper is None:
            return xp.zeros_like(self.y)
        bounded = self.observed & (self.censoring == 2) & (self.upper < np.inf)
        return (xp.where(bounded, self.upper, 0) - xp.where(bounded, self.y, 0)) / 2

    @property
    def excess_bounds(self) -> tuple[AnyArray, AnyArray]:
        """The lower and upper bounds on each true response minus (y + `half_widths`)."""
        xp, half = get_namespace(self), self.half_widths
        unbounded = (self.censoring == 1) | (self.censoring == 2) & (half == 0)
        return xp.where(self.censoring == -1, -np.inf, -half), xp.where(unbounded, np.inf, half)

    @property
    def has_valid_censoring(self) -> AnyArray:
        if (codes := self.censoring) is None:
            return self.observed
        interval = self.upper is not None and (codes == 2) & (self.upper > self.y)
        return (codes == 0) | (abs(codes) == 1) | interval

    @property
    def has_valid_class(self) -> AnyArray:
        """Whether each y is a code, or a count within its trials."""
        if self.trials is None and self.classes is None:
            return self.observed
        xp, max_value = (
            get_namespace(self),
            self.class_count - 1 if self.trials is None else self.trials,
        )
        return (
            (self.y >= 0)
            & (self.y <= max_value)
            & (self.y == xp.floor(self.y))
            & (max_value == xp.floor(max_value))
        )

    @property
    def is_valid(self) -> AnyArray:
        """Whether the values are finite, with valid censoring and classes. Unlike `check`, it can
        be traced."""
        xp, valid = get_namespace(self), self.has_valid_censoring & self.has_valid_class
        for values in (self.y, self.weights, self.offset, self.trials):
            valid = valid if values is None else valid & xp.isfinite(values)
        return xp.all(valid & xp.isfinite(self.X).all(axis=1) | ~self.observed)

    @property
    def class_count(self) -> int:
        return 2 if self.classes is None else self.classes

    @property
    def class_labels(self) -> list[Any]:
        known = self.labels.classes
        return list(range(self.class_count) if known is None else known.labels)

    @property
    def class_counts(self) -> AnyArray:
        xp = get_namespace(self)
        if self.trials is None:
            counts = self.y == xp.arange(self.class_count)[:, None]
        else:
            counts = xp.stack([self.trials - self.y, self.y])
        return xp.where(self.observed, counts, 0).sum(axis=1, dtype=self.y.dtype)

    @property
    def column_names(self) -> list[str]:
        return list(self.labels.columns or (f"beta[{j}]" for j in range(self.X.shape[1])))

    @property
    def variance_names(self) -> list[str]:
        count = 0 if self.variance_X is None else self.variance_X.shape[1]
        return list(self.labels.variance_columns or map(str, range(count)))

    @property
    def row_numbers(self) -> np.ndarray:
        """Each row's number in the source table, counted from 1."""
        rows = self.labels.rows
        return np.arange(1, len(self.y) + 1) if rows is None else np.asarray(rows)

    def with_columns(self, positions: np.ndarray) -> "Data":
        data, names = copy.copy(self), self.column_names
        data.X = self.X[:, positions]
        data.labels = dataclasses.replace(self.labels, columns=[names[j] for j in positions])
        return data

    def with_rows(self, positions: np.ndarray) -> "Data":
        """Return the rows at `positions`, without labels."""
        return jax.tree.map(lambda values: values[positions], self)

    def with_classes(self, classes: Any) -> "Data":
        """With y as the codes of these labels, or with y as it is and this many classes."""
        data = copy.copy(self)
        y, found = encode_classes(self.y, classes, self.labels.response, self.mask)
        assert found is not None
        data.y, data.classes = y, len(found.labels)
        data.labels = dataclasses.replace(self.labels, classes=found)
        return data

    def without_missing(self) -> "Data":
        """With the rows masked whose response is NaN."""
        data = copy.copy(self)
        data.mask = self.observed & (self.y == self.y)
        return data

    def insert_missing_rows(self, indices: np.ndarray, dates: Any) -> "Data":
        """Return the rows at the sorted `indices`, with a response of NaN wherever one repeats."""
        data, labels = self.with_rows(indices), self.labels
        data.y = get_namespace(self).where(np.diff(indices, prepend=-1) == 0, np.nan, data.y)
        data.labels = dataclasses.replace(
            labels,
            rows=self.row_numbers[indices],
            dates=dates,
            undeclared_dates=None,
            encoder=labels.encoder and labels.encoder.repeat_rows(indices),
            variance_encoder=labels.variance_encoder
            and labels.variance_encoder.repeat_rows(indices),
        )
        return data

    def padded(self, rows: int) -> "Data":
        """Return the data with masked rows appended, up to at least `rows` rows."""
        data, xp, rows = copy.copy(self), get_namespace(self), max(rows, len(self.y))
        data.mask = xp.ones(len(self.y), bool) if self.mask is None else self.mask
        for name in self._ARRAYS:
            if (values := getattr(data, name)) is not None:
                widths = [(0, rows - len(values))] + [(0, 0)] * (values.ndim - 1)
                setattr(data, name, xp.pad(values, widths))
        numbers = np.pad(self.row_numbers, (0, rows - len(self.y)), "edge")
        data.labels = dataclasses.replace(self.labels, rows=numbers)
        return data

    def without_response(self) -> "Data":
        """Return the predictors and the mask of observed rows, with a response of zero."""
        data = copy.copy(self)
        data.y, data.mask = get_namespace(self).zeros_like(self.y), self.observed
        data.offset = data.trials = data.classes = None
        return data

    def cast(self, dtype: Any = np.float64, xp: Any = np) -> "Data":
        """The same data and labels, as arrays of the namespace `xp`."""
        data = copy.copy(self)
        for name in self._ARRAYS:
            if (values := getattr(self, name)) is not None:
                setattr(data, name, xp.asarray(values, bool if name == "mask" else dtype))
        return data

    def check(self, dtype: Any = np.float64) -> None:
        """Raise `InputError` for values that no model can use in `dtype`."""
        data = self.cast()
        if not data.observed.any():
            raise InputError("the data have no rows that count: all are masked or have weight zero")
        self.check_finite()
        for name, values in zip(data.column_names, data.X.T, strict=True):
            if name == data.labels.response and np.array_equal(values, data.y, equal_nan=True):
                raise InputError(f"the response {name!r} is also a column of X; remove it from X")
        limit = 1e15 if np.dtype(dtype) == np.float32 else 1e120  # squares must not overflow
        for name, values in data._list_named_columns():
            too_large = f"{name!r} is above {limit:g}, too large for {np.dtype(dtype)},"
            self.reject_rows(np.abs(values) > limit, too_large, "correct or rescale")
            if 0 < np.abs(values[data.observed]).max() < 1e3 / limit:
                raise InputError(f"{name!r} is too close to zero for {np.dtype(dtype)}; rescale it")
        fault = "censoring is not 0, -1 or 1, nor 2 with upper above y,"
        self.reject_rows(~data.has_valid_censoring, fault, "correct")
        allowed = f"a whole number from 0 to {self.class_count - 1}"
        if data.trials is not None:
            allowed = "a whole number from 0 to its whole number of trials"
        self.reject_rows(
            ~data.has_valid_class, f"{data.labels.response!r} is not {allowed}", "correct"
        )
        if data.weights is not None:
            self.reject_rows(data.weights < 0, "'weights' is negative", "correct or drop")

    def _list_named_columns(self) -> list[tuple[str, Any]]:
        columns = [(self.labels.response, self.y), *zip(self.column_names, self.X.T, strict=True)]
        columns += [("weights", self.weights), ("offset", self.offset), ("trials", self.trials)]
        return [(name, values) for name, values in columns if values is not None]

    def check_finite(self) -> None:
        for name, values in self.cast()._list_named_columns():
            self.reject_rows(
                ~np.isfinite(values), f"{name!r} is missing or infinite", "correct or drop"
            )

    def reject_rows(self, bad: np.ndarray, fault: str, remedy: str) -> None:
        rows = self.row_numbers[bad & self.cast().observed] if bad.any() else ()
        if len(rows):
            raise InputError(
                f"{fault} in {format_noun_with_items('row', rows)} (counted from 1); {remedy} these"
            )


def require_data(data: Any, variance: bool = False) -> None:
    if not isinstance(data, Data):
        raise InputError(f"data must come from jsm.Data or jsm.formula, not {type(data).__name__}")
    if np.ndim(data.y) != 1:
        raise InputError("these data are a batch; map jsm.sample over them with jax.vmap")
    if data.variance_X is not None and not variance:
        raise InputError("only Volatility takes regressors for the variance")


def _infer_labels(y: Any, X: Any, variance_X: Any) -> Labels:
    dates = get_date_index(y)
    return Labels(
        str(getattr(y, "name", None) or "y"),
        get_column_names(X),
        dates=dates,
        undeclared_dates=find_undeclared_dates((y, X, variance_X)) if dates is None else None,
        index=next((each.index for each in (y, X, variance_X) if is_pandas(each)), None),
        variance_columns=get_column_names(variance_X),
    )
