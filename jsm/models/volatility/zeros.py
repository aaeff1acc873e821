"""Returns that no continuous distribution explains: closed markets, and rounding to a tick."""

import copy
from typing import NamedTuple

import numpy as np

from jsm.common.arrays import AnyArray, get_namespace, median, select_order_statistic
from jsm.data.dataset import Data

MIN_JUDGED_COUNT = 20
_ZERO = 1e-5  # of the median size of the returns that are not zero
_MIN_TICK = 0.02  # of the mean size of a return; rounding to less moves the volatility by under 1%
_TICK_TOLERANCE = 0.01
_MIN_GAP = 15  # in mean sizes over the count; normal returns leave it empty with probability e^-10
_MIN_REPEAT_SHARE = 0.01
_MAX_SMALL_SHARE = 0.35  # of the smallest moves that are under 0.7 ticks; without rounding, 0.7
_WEEK_LENGTH, _MIN_WEEK_COUNT = 7, 10
_MAX_OPEN_ZERO_PROBABILITY = 1e-4


class Zeros(NamedTuple):
    data: Data  # with the missing returns masked
    shifted_value: AnyArray  # that zeros took when a mean was removed, or else 0
    is_zero: AnyArray  # nearly zero, or equal to `shifted_value`
    is_closed: AnyArray  # on a weekday without trade

    def select_excluded(self, resolution: AnyArray | None) -> AnyArray:
        """The zeros that rounding to `resolution` does not explain."""
        if resolution is None:
            return self.is_zero
        return get_namespace(self.data).where(resolution > 0, self.is_closed, self.is_zero)

    def mask_excluded(self, resolution: AnyArray | None) -> Data:
        """The likelihood of an exact zero is unbounded, and would leave no posterior."""
        kept = copy.copy(self.data)
        kept.mask, kept.variance_X = kept.observed & ~self.select_excluded(resolution), None
        return kept


def find_zeros(data: Data) -> Zeros:
    """A value counts as a shifted zero if it is far more frequent than any other."""
    data = data.without_missing()
    value, count, next_count = _find_repeats(data.y, data.observed)
    is_tiny, is_repeat = _is_tiny(abs(data.y), data.observed), data.y == value
    is_evident = (count >= _MIN_REPEAT_SHARE * data.observed.sum()) & (count >= 5 * next_count)
    is_evident &= (next_count > 0) & ~(is_tiny & is_repeat).any()
    shifted = get_namespace(data).where(is_evident, value, 0)
    is_zero = data.observed & (is_tiny | (data.y == shifted))
    return Zeros(data, shifted, is_zero, _find_closed_days(is_repeat, data.observed))


def find_tick(zeros: Zeros) -> AnyArray:
    """The rounding step that explains the most frequent return, or 0 if none is evident.

    Rounded returns lie on a grid. Returns of rounded prices do not, but leave a gap around zero.
    """
    xp, y, is_open = get_namespace(zeros), zeros.data.y, zeros.data.observed & ~zeros.is_closed
    centre, zero_count, _ = _find_repeats(y, is_open)
    sizes = xp.where(is_open, abs(y - centre), 0)
    is_nonzero = is_open & ~_is_tiny(sizes, is_open)
    count, mean_size = is_open.sum(dtype=sizes.dtype), sizes.sum() / is_open.sum()
    gap = xp.min(xp.where(is_nonzero, sizes, 1 + sizes.max()))
    is_on_grid = xp.all(abs(sizes / gap - xp.round(sizes / gap)) < _TICK_TOLERANCE)
    has_gap = count * gap > _MIN_GAP * mean_size
    # About twice as many returns are one tick as are zero, so this is their median size.
    rank = xp.minimum(zero_count, is_nonzero.sum() // 2)
    tick = select_order_statistic(sizes, is_nonzero, rank)
    # If most zeros are days without trade, this tick is too large, and many moves are below it.
    explains_zeros = (is_nonzero & (sizes < 0.7 * tick)).sum() <= _MAX_SMALL_SHARE * rank
    is_evident = (is_on_grid | has_gap) & explains_zeros & (zero_count > 1) & is_nonzero.any()
    is_evident &= (count >= MIN_JUDGED_COUNT) & (tick >= _MIN_TICK * mean_size)
    return xp.where(is_evident, xp.where(is_on_grid, gap, tick), 0)


def _is_tiny(sizes: AnyArray, observed: AnyArray) -> AnyArray:
    return sizes < _ZERO * median(sizes, observed & (sizes > 0))


def _find_repeats(y: AnyArray, observed: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """The most frequent return, its count, and the count of the next most frequent."""
    xp = get_namespace(y)
    values = xp.sort(xp.where(observed, y, xp.inf))
    # The last of equal values has their whole count.
    counts = xp.arange(1, len(y) + 1, dtype=np.int32) - xp.searchsorted(values, values)
    counts = xp.where(xp.isfinite(values), counts, 0)
    value = values[xp.argmax(counts)]
    return value, counts.max(), xp.where(values == value, 0, counts).max()


def _find_closed_days(is_repeat: AnyArray, observed: AnyArray) -> AnyArray:
    """The rows of each weekday whose returns are all equal, as a calendar series has at weekends.

    Rounding must not explain that, given how often the other weekdays have the same value.
    """
    xp, is_zero = get_namespace(is_repeat), observed & is_repeat
    weekdays = np.arange(len(observed)) % _WEEK_LENGTH == np.arange(_WEEK_LENGTH)[:, None]
    counts, zero_counts = ((weekdays & each).sum(axis=1) for each in (observed, is_zero))
    is_closed = (zero_counts == counts) & (counts >= _MIN_WEEK_COUNT)
    open_share = (zero_counts @ ~is_closed + 1) / (counts @ ~is_closed + 1)
    is_closed &= open_share**counts < _MAX_OPEN_ZERO_PROBABILITY
    return is_zero & xp.any(weekdays & is_closed[:, None], axis=0)
