"""The changes in X by which marginal effects are measured."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jsm.data.dataset import Data

_FINITE_DIFFERENCE_STEP = 1e-5
_MAX_LEVELS = 6


class Contrast(NamedTuple):
    """An effect is the change in probability from `low` to `high`, over `widths`."""

    name: str
    columns: np.ndarray  # of X, which are the only ones that differ from the data's
    low: np.ndarray
    high: np.ndarray
    widths: np.ndarray


def contrasts(data: Data) -> list[Contrast]:
    """Return the contrasts for each variable of a formula, or for each column of a plain X."""
    X, encoder = np.where(data.observed[:, None], data.X, 0), data.labels.encoder
    if encoder is not None:
        return [_select_changed_columns(each, X) for each in encoder.contrasts()]
    return [
        each._replace(columns=np.array([j]))
        for j, name in enumerate(data.column_names)
        for each in build_variable_contrasts(name, X[:, j], lambda values: values[:, None])
    ]


def build_variable_contrasts(
    name: str,
    values: np.ndarray,
    matrix_at: Callable[[np.ndarray], np.ndarray],
    levels: list[Any] | None = None,
    is_discontinuous: bool = False,
) -> Iterator[Contrast]:
    """Each level against the first; a dummy's 1 against 0; otherwise the slope.

    If `is_discontinuous`, or if the derivative is unbounded, the derivative is not used. The
    variable is then a factor if it has at most `_MAX_LEVELS` values, and otherwise gets its slope
    over a wide interval.
    """

    def make_contrast(name: str, low: Any, high: Any, widths: Any = 1.0) -> Contrast:
        low, high = (matrix_at(np.broadcast_to(each, values.shape)) for each in (low, high))
        return Contrast(name, np.arange(low.shape[1]), low, high, np.broadcast_to(widths, len(low)))

    def make_slope_contrast(down: Any, up: Any) -> Contrast:
        # Within the data's range, outside which a logarithm or a spline may not exist.
        high = np.minimum(values + up, distinct[-1])
        low = np.maximum(np.where(down > 0, values - down, high - up), distinct[0])
        return make_contrast(name, low, high, high - low)

    if levels is None and np.isin(values, (0, 1)).all():
        levels = [0, 1]
    elif levels is None:
        if len(distinct := np.unique(values)) < 2:
            return
        spread = np.median(distinct[1:] - distinct[0])
        step = _FINITE_DIFFERENCE_STEP * np.clip(np.abs(values), 1e-4 * spread, spread)
        if not is_discontinuous and _are_slopes_close(
            derivative := make_slope_contrast(step, step), make_slope_contrast(8 * step, 8 * step)
        ):
            yield derivative
            return
        if len(distinct) > _MAX_LEVELS:
            yield (
                make_slope_contrast(0, 1)
                if np.all(distinct % 1 == 0)
                else make_slope_contrast(spread / 8, spread / 8)
            )
            return
        levels = [int(each) if each % 1 == 0 else each for each in distinct.tolist()]
    for level in levels[1:]:
        yield make_contrast(f"{name}: {level} vs {levels[0]}", levels[0], level)


def _are_slopes_close(*slopes: Contrast) -> bool:
    first, second = (np.abs(each.high - each.low).T @ (1 / each.widths) for each in slopes)
    return np.allclose(first, second, rtol=0.02, atol=0)


def _select_changed_columns(contrast: Contrast, X: np.ndarray) -> Contrast:
    columns = np.flatnonzero(((contrast.low != X) | (contrast.high != X)).any(axis=0))
    return contrast._replace(
        columns=columns, low=contrast.low[:, columns], high=contrast.high[:, columns]
    )
