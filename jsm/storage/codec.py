"""A fit as JSON and a list of arrays, and back. Only listed classes are ever constructed.

The names of those classes and of their fields are part of the file format.
"""

import dataclasses
import datetime
import decimal
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from jsm import families, models, priors
from jsm.common.errors import InputError
from jsm.common.parameters import Parametrised
from jsm.data.classes import Classes
from jsm.data.dataset import Data, Labels
from jsm.inputs.encoder import Encoder
from jsm.models.custom import SavedSweep, Sweep
from jsm.results.diagnostics import Diagnostics
from jsm.results.record import FitRecord, RowSummary, Run
from jsm.storage.indexes import decompose_index, restore_index

_MAX_INLINE = 256
_RECORDS = (Classes, Diagnostics, Encoder, Labels, RowSummary, Run, SavedSweep)
_CLASSES: dict[str, Any] = {each.__name__: each for each in _RECORDS} | {
    f"{kind}.{name}": getattr(module, name)
    for kind, module in {"family": families, "prior": priors, "model": models}.items()
    for name in module.__all__
    if isinstance(getattr(module, name), type)
}
_CLASSES["Fit"] = FitRecord
_NAMES = {each: name for name, each in _CLASSES.items()}
# Each is written as its text. A datetime is also a date, so it comes first.
_TEXTS: dict[str, tuple[Any, Any]] = {
    "datetime": (datetime.datetime, pd.Timestamp),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, pd.Timedelta),
    "decimal": (decimal.Decimal, decimal.Decimal),
}


class Writer:
    def __init__(self, stored: Mapping[str, np.ndarray]) -> None:
        """`stored` maps paths in the file to the arrays that are already written there."""
        self.paths = {id(values): path for path, values in stored.items()}
        self.arrays: dict[str, np.ndarray] = {}
        self.referenced_arrays: list[np.ndarray] = []  # kept alive, so ids stay unique

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray | jax.Array):
            return self._encode_array(np.asarray(value))
        if isinstance(value, Sweep):
            value = SavedSweep(value.describe()["updates"])
        if isinstance(value, Labels) and not _is_encodable(value.index):
            value = dataclasses.replace(value, index=value.index.map(str))
        cls = FitRecord if isinstance(value, FitRecord) else type(value)
        if cls in _NAMES or isinstance(value, Parametrised):
            name = _NAMES.get(cls, f"own.{cls.__name__}")
            names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
            return {"class": name, "fields": {n: self.encode(getattr(value, n)) for n in names}}
        if isinstance(value, Data):
            return {"data": self.encode(vars(value))}
        if isinstance(value, Mapping):
            return {"dict": [self.encode([key, each]) for key, each in value.items()]}
        if isinstance(value, list | tuple):
            items = [self.encode(each) for each in value]
            return items if isinstance(value, list) else {"tuple": items}
        return self._encode_pandas_value(value)

    def _encode_array(self, values: np.ndarray) -> Any:
        if values.dtype.kind not in "biuf":
            raise InputError(f"an array of {values.dtype} cannot be saved")
        entry = {"dtype": values.dtype.name, "shape": values.shape}
        if id(values) not in self.paths:
            if values.size <= _MAX_INLINE:
                return entry | {"values": values.ravel().tolist()}
            self.referenced_arrays.append(values)
            self.paths[id(values)] = f"jsm/a{len(self.arrays)}"
            self.arrays[f"a{len(self.arrays)}"] = values
        return entry | {"path": self.paths[id(values)]}

    def _encode_pandas_value(self, value: Any) -> Any:
        if isinstance(value, pd.DataFrame):
            columns = {name: pd.Index(each, each.dtype) for name, each in value.items()}
            return {"frame": self.encode([value.index, columns])}
        if isinstance(value, pd.Index):
            return {"index": self.encode([value.name, *decompose_index(value)])}
        if isinstance(value, pd.Interval):
            return {"interval": self.encode([value.left, value.right, value.closed])}
        if isinstance(value, pd.Period):
            return {"period": [value.ordinal, value.freqstr]}
        for name, (kind, _) in _TEXTS.items():
            if isinstance(value, kind):
                return {name: str(value)}
        raise InputError(f"the fit holds a {type(value).__name__}, which cannot be saved")


def _is_encodable(index: pd.Index | None) -> bool:
    """Index labels can be objects of any class, such as UUIDs."""
    try:
        Writer({}).encode(index)
    except InputError:
        return False
    return True


class Reader:
    def __init__(self, arrays: Mapping[str, np.ndarray], own: Iterable[type]) -> None:
        self.arrays = arrays
        self.classes = _CLASSES | {f"own.{each.__name__}": each for each in own}

    def decode(self, entry: Any) -> Any:
        if isinstance(entry, list):
            return [self.decode(each) for each in entry]
        if not isinstance(entry, dict):
            return entry
        if "dtype" in entry:
            values = self.arrays[entry["path"]] if "path" in entry else entry["values"]
            return np.asarray(values, entry["dtype"]).reshape(entry["shape"])
        if "class" in entry:
            return self._decode_instance(entry["class"], entry["fields"])
        ((kind, content),) = entry.items()
        return (_TEXTS[kind][1] if kind in _TEXTS else _BUILDERS[kind])(self.decode(content))

    def _decode_instance(self, name: str, fields: dict[str, Any]) -> Any:
        if name.startswith("own.") and name not in self.classes:
            own = name.removeprefix("own.")
            raise MissingClassError(
                f"uses the class {own}, which is not jsm's; give classes=[{own}]"
            )
        return self.classes[name](**{key: self.decode(each) for key, each in fields.items()})


class MissingClassError(Exception):
    pass


def _restore_data(fields: dict[str, Any]) -> Data:
    static = fields["intercept"], fields["classes"]
    data = Data.tree_unflatten(static, [fields.get(name) for name in Data._ARRAYS])
    data.labels = fields["labels"]
    return data


def _restore_frame(parts: Sequence[Any]) -> pd.DataFrame:
    index, columns = parts
    return pd.DataFrame({name: pd.Series(each, index) for name, each in columns.items()}, index)


_BUILDERS: dict[str, Any] = {
    "data": _restore_data,
    "dict": dict,
    "tuple": tuple,
    "frame": _restore_frame,
    "index": lambda parts: restore_index(*parts),
    "interval": lambda parts: pd.Interval(*parts),
    "period": lambda parts: pd.Period(ordinal=parts[0], freq=parts[1]),
}
