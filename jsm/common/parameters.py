"""Pytree classes whose numeric fields have stated ranges: priors and families."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jsm.common.arrays import AnyArray, get_namespace, is_traced
from jsm.common.errors import InputError

_NUMBERS = int | float | np.number | np.ndarray | jax.Array


@dataclasses.dataclass(frozen=True)
class Range:
    """The finite values between two bounds, in arrays of at most `ndim` dimensions."""

    lower: float = -math.inf
    upper: float = math.inf
    includes_lower: bool = False
    includes_upper: bool = False
    ndim: int = 0

    def holds(self, value: AnyArray) -> AnyArray:
        above = value >= self.lower if self.includes_lower else value > self.lower
        below = value <= self.upper if self.includes_upper else value < self.upper
        return get_namespace(value).all(above & below)

    def __str__(self) -> str:
        limits = (
            ["finite"]
            if self.upper == math.inf
            else [f"{'at most' if self.includes_upper else 'below'} {self.upper:g}"]
        )
        if self.lower > -math.inf:
            limits.insert(0, f"{'at least' if self.includes_lower else 'above'} {self.lower:g}")
        return " and ".join(limits)


def parameter(default: Any = dataclasses.MISSING, **limits: Any) -> Any:
    """Declare a parameter of a family or prior. `limits` are the arguments of `Range`."""
    metadata = {"range": Range(**limits)}
    if isinstance(default, Parametrised):
        return parameter(lambda: default, **limits)
    if callable(default):
        return eqx.field(default_factory=default, converter=_as_leaf, metadata=metadata)
    return eqx.field(default=default, converter=_as_leaf, metadata=metadata)


def _as_leaf(value: Any) -> Any:
    """Sequences become one array, and so one leaf. The check reports any that cannot."""
    if isinstance(value, jax.Array | str) or not hasattr(value, "__len__"):
        return value
    try:
        return get_namespace(value).asarray(value, float)
    except (TypeError, ValueError):
        return value


class Parametrised(eqx.Module):
    """Checks its fields when it is built from values. Traced values are left to `in_range`."""

    def ranges(self) -> Iterator[tuple[str, Any, Range]]:
        for field in dataclasses.fields(self):
            if "range" in field.metadata:
                yield field.name, getattr(self, field.name), field.metadata["range"]

    def __check_init__(self) -> None:
        for name, value, limits in self.ranges():
            self.check_parameter(f"{name} of {type(self).__name__}", value, limits)

    def check_parameter(self, name: str, value: Any, limits: Range) -> None:
        check_number(name, value, limits)

    def in_range(self) -> AnyArray:
        valid = True
        for _, value, limits in self.ranges():
            if value is not None:
                valid &= limits.holds(value) if isinstance(value, _NUMBERS) else value.in_range()
        return valid

    def __repr__(self) -> str:
        fields = (f"{name}={describe(value)}" for name, value, _ in self.ranges())
        return f"{type(self).__name__}({', '.join(fields)})"


def check_number(name: str, value: Any, limits: Range) -> None:
    if (
        not isinstance(value, _NUMBERS)
        or isinstance(value, bool)
        or np.ndim(value) > limits.ndim
        or np.size(value) == 0
    ):
        kind = ("a number", "a number or a list of numbers", "a matrix")[limits.ndim]
        raise InputError(f"{name} must be {kind}, not {describe(value)}")
    if isinstance(value, int) and abs(value) > 2**63:
        raise InputError(f"{name} is too large for a whole number; write it like 1e30")
    if not is_traced(value) and not limits.holds(np.asarray(value)):
        raise InputError(f"{name} must be {limits}, not {describe(value)}")


def describe(value: Any) -> str:
    """A short, one-line form of a hyperparameter."""
    if isinstance(value, bool) or not isinstance(value, _NUMBERS):
        return repr(value)
    if is_traced(value) or np.ndim(value) > 1 or np.size(value) > 6:
        return f"<array of shape {np.shape(value)}>"
    numbers = ", ".join(f"{number:.4g}" for number in np.ravel(value))
    return f"[{numbers}]" if np.ndim(value) else numbers
