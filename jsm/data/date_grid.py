"""The regular grid on which a series' dates lie, and the periods that are absent from it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jsm.common.errors import InputError
from jsm.data.date_parsing import MAX_YEAR, MIN_YEAR

_STEP_TOLERANCE = 0.2  # in steps, as for a weekly value that a holiday moves by one day
_MAX_CLOSED_SHARE = 0.2
_MAX_STEPS_PER_ROW, _MIN_STEP_LIMIT, _MAX_GRID_LENGTH = 20, 10_000, 5 * 10**7
_DAY = 86_400.0
_WEEKS_PER_YEAR = 52
# For the base of a year code, the numbers of periods that a year may have.
_PERIODS_PER_YEAR = {10: (2, 3, 4), 100: (4, 12, 13, _WEEKS_PER_YEAR, _WEEKS_PER_YEAR + 1)}
# Plain numbers may be codes that end in a counter, or may count days, hours, minutes, seconds or
# milliseconds.
_CODE_CYCLES = (10, 12, 100)
_UNITS_PER_DAY = (1, 24, 1440, _DAY, 1000 * _DAY)


class Grid(NamedTuple):
    positions: np.ndarray  # of the dates, in steps from the first
    step: float  # in `unit`
    unit: str  # "number", "year_code", "period", "month", "local_second" or "second"

    @property
    def cycles(self) -> tuple[int, ...]:
        """The numbers of steps after which a calendar of closures may repeat."""
        if self.unit == "year_code":
            return ()
        days = _UNITS_PER_DAY if self.has_unknown_unit else (_DAY,)
        lengths = (12,) if self.unit == "month" else (*days, *(7 * each for each in days))
        cycles = tuple(round(each / self.step) for each in lengths if each >= 2 * self.step)
        return cycles + _CODE_CYCLES if self.has_unknown_unit else cycles

    @property
    def has_unknown_unit(self) -> bool:
        return self.unit in ("number", "period")


def _enumerate_year_codes(dates: pd.Index) -> np.ndarray | None:
    """Return all the codes of the years that `dates` span, if they are like 2020.4 or 202052."""
    values = dates.to_numpy(float)
    for base, period_counts in _PERIODS_PER_YEAR.items():
        divisor = base if values.max() < MAX_YEAR else 1
        codes = np.round(values * divisor)
        years, periods = np.divmod(codes, base)
        if (
            np.array_equal(codes / divisor, values.round(6))
            and MIN_YEAR <= years.min() < years.max() < MAX_YEAR
            and periods.min() == 1
            and periods.max() in period_counts
        ):
            first_codes = base * np.arange(years.min(), years.max() + 1)
            # Calendars disagree about week 53, so it exists only where a row has it.
            usual = first_codes[:, None] + np.arange(1, min(periods.max(), _WEEKS_PER_YEAR) + 1)
            return np.union1d(usual, codes) / divisor
    return None


def _convert_to_coordinates(dates: pd.Index) -> tuple[np.ndarray, str]:
    if isinstance(dates, pd.PeriodIndex):
        return dates.asi8.astype(float), "period"
    if dates.dtype.kind in "iuf":
        if (codes := _enumerate_year_codes(dates)) is not None:
            return np.searchsorted(codes, dates.to_numpy(float).round(6)).astype(float), "year_code"
        return (dates - dates[0]).to_numpy(float), "number"
    seconds = (dates - dates[0]).total_seconds().to_numpy()
    if isinstance(dates, pd.TimedeltaIndex):
        return seconds, "second"
    local = dates.tz_localize(None)
    if np.median(np.diff(seconds)) >= 27 * _DAY and np.ptp(local.day) <= 7:
        return (12 * local.year + local.month).to_numpy(float), "month"
    # Across a change to daylight saving time, hours are regular in UTC and days in local time.
    local_seconds = (local - local[0]).total_seconds().to_numpy()
    counts = [np.sum(np.diff(x) == np.median(np.diff(x))) for x in (local_seconds, seconds)]
    return (local_seconds, "local_second") if counts[0] >= counts[1] else (seconds, "second")


def find_grid(dates: pd.Index) -> Grid | None:
    """Return None unless half the differences or more are one step, and the rest its multiples."""
    coordinates, unit = _convert_to_coordinates(dates)
    differences = np.diff(coordinates)
    if differences.min() <= 0:
        return None
    shortest = differences[differences < 1.5 * differences.min()]
    ratios = differences / shortest.mean()
    multiples = np.round(ratios).astype(np.int64)
    if np.abs(ratios - multiples).max() > _STEP_TOLERANCE:
        return None
    if np.mean(multiples == 1) < 0.5:
        return None
    return Grid(np.r_[0, np.cumsum(multiples)], float(np.median(shortest)), unit)


def _find_open_slots(grid: Grid) -> np.ndarray:
    """Flag the slots of the calendar's cycle that have rows, such as the weekdays of a week."""
    length = grid.positions[-1] + 1
    # A calendar must explain most of the absent steps, or a chance repeat would count as one.
    best, best_count = np.ones(1, bool), (length - len(grid.positions)) / 2
    min_repeats = 3 if grid.has_unknown_unit else 2
    for cycle in (each for each in grid.cycles if each < length):
        counts = np.bincount(grid.positions % cycle, minlength=cycle)
        absences = np.bincount(np.arange(length) % cycle) - counts
        # Relative to the fullest slot, so that one long gap does not close them all.
        closed = (absences >= min_repeats) & (counts <= _MAX_CLOSED_SHARE * counts.max())
        if absences[closed].sum() > best_count:
            best, best_count = ~closed, absences[closed].sum()
    return best


def _select_steps(grid: Grid, period: int | None) -> np.ndarray:
    """Return the positions that are time steps of a model with this seasonal `period`."""
    positions, is_open = np.arange(grid.positions[-1] + 1), _find_open_slots(grid)
    cycle, open_count = len(is_open), int(is_open.sum())
    if open_count == cycle:
        return positions
    # A season of 24 hours is one day, even if it is also three times the 8 open hours.
    calendar_cycles = (cycle,) if grid.has_unknown_unit else grid.cycles
    if period in calendar_cycles and period != open_count:
        return positions
    # On a trading calendar a holiday takes no time, unless that would shift the season.
    if period and (open_count % period == 0 or period % open_count == 0):
        return np.union1d(positions[is_open[positions % cycle]], grid.positions)
    return positions if period and cycle % period == 0 else grid.positions


def insert_absent_dates(dates: pd.Index, period: int | None) -> tuple[pd.Index, np.ndarray]:
    """Return the dates of all time steps, and for each the index of the last row at or before it.

    `dates` must increase. `period` is the number of steps in the model's season, if it has one.
    """
    unchanged = dates, np.arange(len(dates))
    if len(dates) < 3:
        return unchanged
    if (grid := find_grid(dates)) is None:
        _check_season_alignment(dates, period)
        return unchanged
    if grid.positions[-1] + 1 == len(dates):
        return unchanged
    steps = _select_steps(grid, period) if grid.positions[-1] < _MAX_GRID_LENGTH else None
    if steps is None or len(steps) > max(_MAX_STEPS_PER_ROW * len(dates), _MIN_STEP_LIMIT):
        longest = np.diff(grid.positions).argmax()
        raise InputError(
            f"the {len(dates):,} dates span {grid.positions[-1] + 1:,} time steps, with the "
            f"longest gap from {dates[longest]} to {dates[longest + 1]}; correct the dates, or "
            "leave them out to treat the rows as consecutive steps"
        )
    rows = np.searchsorted(grid.positions, steps, side="right") - 1
    lags = steps - grid.positions[rows]
    if not lags.any():
        return unchanged
    absent = _advance_dates(dates, rows[lags > 0], lags[lags > 0] * grid.step, grid.unit)
    return dates.append(absent).sort_values().rename(dates.name), rows


def _advance_dates(dates: Any, rows: np.ndarray, distances: np.ndarray, unit: str) -> pd.Index:
    starts = dates[rows]
    if unit == "number":
        return (starts + distances).astype(dates.dtype)
    if unit == "year_code" and (codes := _enumerate_year_codes(dates)) is not None:
        indices = _convert_to_coordinates(dates)[0][rows] + distances
        return pd.Index(codes[indices.astype(int)]).astype(dates.dtype)
    if unit == "period":
        return pd.PeriodIndex.from_ordinals(starts.asi8 + distances.astype(int), freq=dates.freq)
    if unit == "second":
        return (starts + pd.to_timedelta(distances, unit="s")).as_unit(dates.unit)
    local = starts.tz_localize(None)
    if unit == "month":
        offsets = [pd.DateOffset(months=int(each)) for each in distances]
        local = pd.DatetimeIndex([a + b for a, b in zip(local, offsets, strict=True)])
        local = local + pd.offsets.MonthEnd(0) if dates.is_month_end.all() else local
    else:
        local = local + pd.to_timedelta(distances, unit="s")
    is_summer_time = np.ones(len(local), bool)
    local = local.tz_localize(dates.tz, ambiguous=is_summer_time, nonexistent="shift_backward")
    return local.as_unit(dates.unit)


def _check_season_alignment(dates: pd.Index, period: int | None) -> None:
    """Irregular dates can still repeat with the season, as three fixed times a day do."""
    if not period or len(dates) <= period:
        return
    coordinates = _convert_to_coordinates(dates)[0]
    spans = coordinates[period:] - coordinates[:-period]
    usual = np.median(spans)
    errors = np.abs(spans - usual * np.round(spans / usual))
    for i in np.flatnonzero(errors > np.median(np.diff(coordinates)) / 2):
        raise InputError(
            f"seasonal={period} needs regular dates, but the {period} steps from {dates[i]} to "
            f"{dates[i + period]} are not one season long; give one row for each period, or leave "
            "out the dates to treat the rows as consecutive steps"
        )
