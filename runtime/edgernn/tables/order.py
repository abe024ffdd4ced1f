"""Determine the direction of a series, and reject one with gaps, duplicate times or rows out of order."""

import numpy as np

from edgernn.tables.times import Times
from edgernn.tables.typed import CellError

_MAX_HOLIDAY_DAYS = 5  # from Thursday to Tuesday
_MIN_CONTEXT_STEPS = 64
"""The typical step and the calendar are estimated from at least this many of the newest steps."""


def is_descending(steps: np.ndarray) -> bool:
    return bool(np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0))


class OrderError(CellError):
    """Its message is a template with the fields `time`, `previous` and `gap_remedy`."""

    def __init__(self, row_index: int, problem: str, is_newest_first: bool) -> None:
        super().__init__(row_index, problem)
        self.is_newest_first = is_newest_first


def check_order(times: Times, evenly_spaced: bool, newest_row_count: int | None) -> bool:
    """Whether the newest row is first. Raises OrderError.

    All rows must be in order, but only the newest `newest_row_count` must be `evenly_spaced`.
    """
    ticks, ticks_per_day = times
    steps = ticks[1:] - ticks[:-1]
    min_step, max_step = steps.item(steps.argmin()), steps.item(steps.argmax())  # faster than min and max
    if min_step == max_step != 0:
        return bool(min_step < 0)
    if is_newest_first := bool(min_step < 0) and (max_step <= 0 or is_descending(steps)):
        ticks, steps, min_step, max_step = ticks[::-1], -steps[::-1], -max_step, -min_step

    def reject_first(is_invalid: np.ndarray, problem: str) -> None:
        """`is_invalid` covers the newest steps."""
        if np.count_nonzero(is_invalid):
            step_index = len(steps) - len(is_invalid) + int(is_invalid.argmax())
            raise OrderError(len(steps) - step_index if is_newest_first else step_index + 1, problem, is_newest_first)

    read_count = len(steps) if newest_row_count is None else min(newest_row_count - 1, len(steps))
    if min_step < 0:
        is_backward, unread_count = steps < 0, len(steps) - read_count
        if ticks_per_day:  # local time goes back by up to an hour in autumn
            is_backward[:unread_count] &= steps[:unread_count] < -ticks_per_day / 24
            is_backward[:unread_count] |= ticks[:unread_count] > ticks[unread_count]
        problem = "{time} is out of order after {previous}; sort the rows by time, one series to a table"
        reject_first(is_backward, problem)
    if evenly_spaced and min_step <= 0:
        problem = "{time} comes twice; keep one series to a table, with one row for each time"
        reject_first(steps[-read_count - 1 :] == 0, problem)
    if not (evenly_spaced and read_count):
        return is_newest_first
    sorted_steps = steps[-max(read_count, _MIN_CONTEXT_STEPS) :].copy()
    sorted_steps.sort()
    typical_step = sorted_steps.item((len(sorted_steps) - 1) // 2)
    # Months differ in length, and clocks jitter. A missing row doubles the step.
    low, high = 0.5 * typical_step, 1.5 * typical_step
    day = ticks_per_day if ticks_per_day and abs(typical_step - ticks_per_day) < ticks_per_day / 24 else None
    if day and sorted_steps.item(-1) >= 2.5 * day and _has_only_working_days(ticks[-len(sorted_steps) - 1 :], day):
        high = (_MAX_HOLIDAY_DAYS + 0.5) * day
    if sorted_steps.item(0) < low or sorted_steps.item(-1) > high:
        is_uneven = (steps[-read_count:] < low) | (steps[-read_count:] > high)
        if day and np.count_nonzero(is_uneven):
            is_uneven &= ~_find_omitted_leap_days(ticks[-read_count - 1 :] / day)
        problem = "the step from {previous} to {time} is unlike the others; add the missing rows, or {gap_remedy}"
        reject_first(is_uneven, problem)
    return is_newest_first


def _has_only_working_days(ticks: np.ndarray, ticks_per_day: float) -> bool:
    """Whether all times are from Monday to Friday, as those of a market are. 1970-01-05 was a Monday."""
    day = int(ticks_per_day) if ticks.dtype.kind == "i" else ticks_per_day
    ticks_since_monday = (ticks - 4 * day) % (7 * day)
    if ticks_since_monday.item(ticks_since_monday.argmax()) < 5 * day:
        return True
    # East of Greenwich, local midnight is on the previous day in UTC.
    return bool(((ticks_since_monday <= 4 * day) | (ticks_since_monday > 6 * day)).all())


def _find_omitted_leap_days(days: np.ndarray) -> np.ndarray:
    """Which steps skip only the 60th or the 366th day of a leap year, as weather records of 365 days do."""
    steps = np.rint(np.diff(days))
    skipped_dates = (np.floor(days[:-1]).astype(np.int64) + 1).view("M8[D]")
    years = skipped_dates.astype("M8[Y]")
    is_leap_year = (years + np.timedelta64(1, "Y")).astype("M8[D]").view(np.int64) - years.astype("M8[D]").view(
        np.int64
    ) == 366
    return np.asarray((steps == 2) & is_leap_year & np.isin((skipped_dates - years).view(np.int64), (59, 365)))
