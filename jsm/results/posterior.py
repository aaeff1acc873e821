"""A fit's draws, applied to data a few rows at a time."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jsm.common.arrays import cast_floats
from jsm.common.errors import InputError
from jsm.common.jax_config import use_host_config
from jsm.data.dataset import Data
from jsm.models.base import Model
from jsm.results.record import FitRecord
from jsm.results.seeds import choose_draws
from jsm.runtime.programs import entry_point
from jsm_kernels import streams

_BATCH_ELEMENT_COUNT = 2**18
_MAX_VALUES = 2**25  # draws times rows, above which fewer draws are used


def choose_draw_count(rows: int, max_count: int, min_count: int = 1000) -> int:
    """Return the draw count for `rows` rows: fewer as `rows` grows, down to `min_count`, and never
    above `max_count`."""
    return min(max(_MAX_VALUES // rows, min_count), max_count)


@entry_point("method", "batch_size")
def _map_method(
    model: Model, key: Any, draws: Any, data: Any, *, method: str, batch_size: int
) -> Any:
    def apply_method(each: tuple[Any, Any]) -> Any:
        return getattr(model, method)(*each[key is None :], data)

    count = len(jax.tree.leaves(draws)[0])
    keys = None if key is None else streams.split(key, count)
    if batch_size >= count:
        return jax.vmap(apply_method)((keys, draws))
    return jax.lax.map(apply_method, (keys, draws), batch_size=batch_size)


def map_over_draws(model: Model, method: str, draws: Any, data: Any, seed: Any = None) -> Any:
    """Evaluate `model.method(draw, data)` for each draw in float64, and return NumPy arrays. With a
    `seed`, the method also takes a random key as its first argument."""
    count = len(jax.tree.leaves(draws)[0])
    max_count = max(_BATCH_ELEMENT_COUNT // (len(data.y) * model.estimate_row_cost(data)), 1)
    batch_size = next(
        (size for size in range(min(max_count, count), 0, -1) if count % size == 0), 1
    )
    with use_host_config():
        key = None if seed is None else jax.random.key(seed)
        model, draws = cast_floats((model, draws), np.float64, np)
        return jax.device_get(
            _map_method(model, key, draws, data, method=method, batch_size=batch_size)
        )


class Posterior:
    """Evenly spaced draws, along one axis. For a time series they hold its paths."""

    def __init__(
        self,
        fit: FitRecord,
        max_count: int | None = None,
        repeat: bool = False,
        seed: int | None = None,
    ) -> None:
        """Select at most `max_count` draws, by default all. With `repeat`, select exactly
        `max_count`, repeating draws if necessary. A `seed` shuffles them."""
        if fit.diagnostics.failed_chains:
            raise InputError("some of this fit's chains failed, so it has no posterior to use")
        self.model = fit.model
        source = fit.paths or {name: fit.draws[name] for name in fit.diagnostics.rhat}
        self.shape = next(iter(source.values())).shape[:2]
        available = self.shape[0] * self.shape[1]
        self.count = (
            available if max_count is None else max_count if repeat else min(max_count, available)
        )
        chosen = choose_draws(self.shape, self.count, seed)
        self.draws = {name: values[chosen].astype(float) for name, values in source.items()}

    def iterate_blocks(
        self, data: Data, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield `rows` in padded blocks of equal size, each with a mask of its unpadded entries."""
        cost = self.count * self.model.estimate_row_cost(data)
        size = 2 ** int(np.log2(np.clip(_BATCH_ELEMENT_COUNT // cost, 1, 2 * len(rows) - 1)))
        for first in range(0, len(rows), size):
            index = np.arange(first, first + size)
            yield rows[np.minimum(index, len(rows) - 1)], index < len(rows)

    def compute_linear_predictors(self, data: Data) -> np.ndarray:
        """Shaped (draw, row, ...). In NumPy, so that any number of rows needs no compilation."""
        level = self.draws.get("intercept", np.zeros(()))
        eta = (level[:, None] if level.ndim else level) + self.compute_linear_term(data.X)
        return eta if data.offset is None else eta + data.offset

    def compute_linear_term(self, X: np.ndarray, columns: Any = slice(None)) -> np.ndarray:
        if "beta" not in self.draws:
            return np.zeros((self.count, len(X), *np.shape(self.draws.get("intercept", 0))[1:]))
        return np.moveaxis(np.tensordot(X, self.draws["beta"][:, columns], (1, 1)), 0, 1)

    def evaluate(
        self, method: str, data: Data, rows: np.ndarray, seed: int | None = None
    ) -> Iterator[np.ndarray]:
        """A method of the model for these rows, in blocks shaped (draw, row, ...)."""
        if not self.model.has_independent_rows:
            whole = map_over_draws(self.model, method, self.draws, data, seed)
            yield from (
                whole[:, block[is_unpadded]]
                for block, is_unpadded in self.iterate_blocks(data, rows)
            )
            return
        seeds = np.random.default_rng(seed)
        for block, is_unpadded in self.iterate_blocks(data, rows):
            block_seed = None if seed is None else int(seeds.integers(2**63))
            values = map_over_draws(
                self.model, method, self.draws, data.with_rows(block), block_seed
            )
            yield values[:, : is_unpadded.sum()]


def compute_credible_interval(values: np.ndarray, interval: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the central interval over axis 0. Sorting is several times faster than
    `np.quantile`."""
    ordered, ends = np.moveaxis(values, 0, -1).copy(), []
    ordered.sort()
    for level in ((1 - interval) / 2, (1 + interval) / 2):
        below, part = divmod(np.clip(level * len(values) - 0.5, 0, len(values) - 1), 1)
        above = min(int(below) + 1, len(values) - 1)
        ends.append((1 - part) * ordered[..., int(below)] + part * ordered[..., above])
    return ends[0], ends[1]


def summarize_draws(values: np.ndarray, interval: float) -> dict[str, np.ndarray]:
    """Return the mean, sd and interval over axis 0, with NaN for any that is not finite."""
    with np.errstate(invalid="ignore"):
        statistics = (
            values.mean(axis=0),
            values.std(axis=0),
            *compute_credible_interval(values, interval),
        )
    return {
        name: np.where(np.isfinite(each), each, np.nan)
        for name, each in zip(("mean", "sd", "lower", "upper"), statistics, strict=True)
    }
