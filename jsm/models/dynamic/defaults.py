"""The scales of a series, and the priors and starts that come from them."""

from typing import Any, NamedTuple

import numpy as np

from jsm import priors
from jsm.common.arrays import AnyArray, get_namespace, median
from jsm.data.dataset import Data
from jsm.models.dynamic.components import Components

_MIN_SD = 1e-10  # in typical changes, so that an exact fit leaves a posterior
_TIED = 0.1  # the share of zero changes that shows the response to be rounded
_WIDE_SD, _WIDE_START = 10, 100
_STRIDES = (1, 4, 16)


class Sizes(NamedTuple):
    centre: AnyArray
    spread: AnyArray  # the response's greatest distance from its centre
    change: AnyArray  # a typical one, from one observed time to the next
    rms_change: AnyArray  # the same, or the changes' root mean square if that is more
    tick: AnyArray  # zero unless the response is rounded
    x_centres: AnyArray
    x_spreads: AnyArray

    @classmethod
    def of(cls, y: AnyArray, rows: Data, parts: Components) -> "Sizes":
        xp, observed = get_namespace(rows), rows.observed
        centre, count = median(y, observed) * parts.has_level, observed.sum(dtype=y.dtype)
        between = np.arange(len(y), dtype=np.int32) < count - 1
        changes = xp.where(
            between, abs(xp.diff(y[xp.argsort(~observed, stable=True)], append=0)), 0
        )
        moved = changes > 0
        change = median(changes, moved) / 0.6745
        rms_change = change * xp.sqrt(xp.maximum(xp.sum((changes / change) ** 2) / count, 1))
        rounded = xp.sum(between & ~moved) > xp.maximum(_TIED * count, 1)
        tick = xp.where(rounded, xp.min(xp.where(moved, changes, xp.inf)), 0)
        inside = observed[:, None]
        x_centres = xp.where(inside, rows.X, 0).sum(axis=0) / count
        x_spreads = xp.sqrt((xp.where(inside, rows.X - x_centres, 0) ** 2).sum(axis=0) / count)
        spread = xp.max(xp.where(observed, abs(y - centre), 0))
        return cls(centre, spread, change, rms_change, tick, x_centres, x_spreads)

    def units(self, parts: Components) -> dict[str, Any]:
        """For each innovation, the step that changes the response by about one."""
        columns = get_namespace(self).hypot(self.x_centres, self.x_spreads)
        units = {"level": 1.0, "trend": 0.1, "seasonal": 1.0}
        return units | {f"beta{k}": 1 / columns[j] for k, j in enumerate(parts.varying)}

    def build_variance_prior(self, unit: Any) -> priors.Gamma:
        """Half-normal on the sigma."""
        least = _MIN_SD * self.change * unit
        return priors.Gamma(0.5, 0.5 / (_WIDE_SD * self.rms_change * unit) ** 2, least**2)

    def build_error_prior(self) -> priors.Gamma:
        """No error is below that of rounding. Heavy tails would fit ties exactly, and no more."""
        prior = self.build_variance_prior(1.0)
        return priors.Gamma(prior.shape, prior.rate, prior.lower + self.tick**2 / 12)

    def build_initial_prior(self, parts: Components) -> priors.Normal:
        xp, wide = get_namespace(self), _WIDE_START * self.spread
        columns = self.x_spreads if parts.has_level else xp.hypot(self.x_spreads, self.x_centres)
        sds = xp.concatenate([xp.full(parts.first_column, wide), wide / columns])
        first = (np.arange(parts.size) == 0) & parts.has_level
        level_sd = wide * (1 + xp.sum(abs(self.x_centres) / columns))  # of the level at X = 0
        return priors.Normal(xp.where(first, self.centre, 0), xp.where(first, level_sd, sds))


def compute_spikes(y: AnyArray, observed: AnyArray, span: AnyArray) -> AnyArray:
    """How far each value lies from the median of five around it, at each of several strides.

    A run of outlying values is a shift at a short stride, and outliers at a long one.
    """
    xp = get_namespace(y)
    strides = xp.clip((span - 1) // 4, 1, np.array(_STRIDES, np.int32))[:, None, None]
    times = np.arange(len(y), dtype=np.int32)[:, None]
    first = xp.clip(times - 2 * strides, 0, xp.maximum(span - 1 - 4 * strides, 0))
    windows = xp.minimum(first + strides * np.arange(5, dtype=np.int32), span - 1)
    middles = median(y[windows], observed[windows])
    return xp.where(observed & xp.isfinite(middles), y - middles, 0)
