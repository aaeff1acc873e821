"""The rows at which a fit predicts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jsm.common.errors import InputError, format_noun_with_items
from jsm.data.dataset import Data


def encode_new_rows(fitted: Data, new: Any) -> Data:
    if new is None:
        return fitted
    if not isinstance(new, Data):
        if fitted.labels.encoder is not None:
            new = _encode_table(fitted, new)
        else:
            new = _encode_matrix(fitted, new)
    if new.X.shape[1] != fitted.X.shape[1]:
        raise InputError(f"the new rows have {new.X.shape[1]} columns, not {fitted.X.shape[1]}")
    if new.labels.columns and fitted.labels.columns and new.column_names != fitted.column_names:
        raise InputError("the new Data have other columns than the fitted; pass the table itself")
    fitted_encoder, new_encoder = fitted.labels.encoder, new.labels.encoder
    if new_encoder is not None and not (
        fitted_encoder is not None and fitted_encoder.has_same_encoding(new_encoder)
    ):
        raise InputError("pass the table itself: a second formula would have levels of its own")
    if fitted.offset is not None and new.offset is None:
        raise InputError("the fit has an offset, so give the new rows as jsm.Data with theirs")
    if (variance_column_count := len(fitted.variance_names)) != len(new.variance_names):
        raise InputError(
            f"give the new rows as jsm.Data, with {variance_column_count} columns in variance_X"
        )
    new = new.cast()
    new.y = np.zeros(len(new.y))  # predictions do not use the response
    if fitted.weights is not None and new.weights is None:
        new.weights = np.full(len(new.y), np.median(np.asarray(fitted.weights)[fitted.observed]))
    new.check_finite()
    if new.weights is not None:
        new.reject_rows(new.weights < 0, "'weights' is negative", "correct")
    if new.trials is not None:
        new.reject_rows(~new.has_valid_class, "'trials' is not a count", "correct")
    if variance_column_count and not np.isfinite(new.variance_X).all():
        raise InputError("the new rows have a regressor of the variance that is not finite")
    return new


def _encode_table(fitted: Data, table: Any) -> Data:
    new = fitted.labels.encoder.encode(table)
    if (encoder := fitted.labels.variance_encoder) is not None:
        new.variance_X = encoder.encode(table).X
    return new


def _encode_matrix(fitted: Data, X: Any) -> Data:
    if fitted.labels.columns and hasattr(X, "columns"):
        by_name = {str(name): name for name in X.columns}
        if absent := [repr(name) for name in fitted.column_names if name not in by_name]:
            raise InputError(f"the new rows lack the {format_noun_with_items('column', absent)}")
        X = X[[by_name[name] for name in fitted.column_names]]
    if isinstance(X, str | Mapping) or not hasattr(X, "__len__"):
        raise InputError("the fit has no formula, so the new rows must be a matrix like its X")
    return Data(np.zeros(len(X)), X)
