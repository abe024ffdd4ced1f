"""Times as numbers, and their construction from datetime64 values, plain numbers and calendar fields."""

from collections.abc import Mapping
from datetime import datetime
from functools import cache
from typing import NamedTuple

import numpy as np

from edgernn.tables.options import get_table_options
from edgernn.tables.typed import CellError

SECONDS_PER_DAY = 86_400
_NOT_A_TIME = np.iinfo(np.int64).min
_SECONDS_PER_UNIT = {"hour": 3600, "clock": 1, "minute": 60, "second": 1}
_EXCEL_EPOCH_DAY = 25_569
_CYCLE_LENGTHS = {"day": (7, 28, 29, 30, 31, 365, 366), "week": (52, 53), "quarter": (4,)}


class Times(NamedTuple):
    """One interpretation of a time column."""

    ticks: np.ndarray
    ticks_per_day: float | None = None
    """Set if the ticks count from 1970-01-01. None for counters, and for dates without a year."""

    def to_datetimes(self) -> list[datetime] | None:
        if self.ticks_per_day is None:
            return None
        microseconds = np.rint(self.ticks * (SECONDS_PER_DAY * 1e6 / self.ticks_per_day))
        return list(microseconds.astype(np.int64).view("M8[us]").tolist())


def create_time_error(row_index: int, text: str) -> CellError:
    if date_format := get_table_options().date_format:
        return CellError(row_index, f"{text!r:.60} is not a time in the --date-format {date_format!r}; correct either")
    remedy = "remove totals and notes, and write all dates as in 2024-01-31, or give their format with --date-format"
    return CellError(row_index, f"{text!r:.60} is not a time; {remedy}")


def convert_datetimes(values: np.ndarray) -> Times:
    """From datetime64 or timedelta64 values."""
    if (ticks_per_day := _count_ticks_per_day(values.dtype)) == 0:
        return convert_datetimes(values.astype("M8[D]"))
    ticks = values.view(np.int64)
    if ticks.item(row_index := ticks.argmin()) == _NOT_A_TIME:
        raise create_time_error(int(row_index), "NaT")
    return Times(ticks, ticks_per_day)


@cache
def _count_ticks_per_day(dtype: np.dtype) -> float | None:
    """0 for a unit that is longer than a day."""
    unit, _ = np.datetime_data(dtype)
    if dtype.kind == "m" or unit == "generic":
        return None
    return 0 if unit in ("Y", "M", "W") else float(np.timedelta64(1, "D") / np.ones((), dtype.str.replace("M", "m", 1)))


def get_epoch_scale(numbers: np.ndarray) -> float | None:
    """The ticks per second if `numbers` are in the range of Unix times from 1980 to 2096."""
    return next((scale for scale in (1, 1e3, 1e6, 1e9) if is_in_range(numbers, 3e8 * scale, 4e9 * scale)), None)


def is_in_range(numbers: np.ndarray, low: float, high: float) -> bool:
    return bool(len(numbers) and low <= numbers.min() and numbers.max() <= high)


def unpack_dates(numbers: np.ndarray) -> Times | None:
    """Integers such as 2024, 202401, 20240131 and 202401311200, or None if they are not all valid dates."""
    for field_count in range(6):
        if is_in_range(numbers, 1000 * 100**field_count, 2999 * 100**field_count) and not (numbers % 1).any():
            fields, remainder = {}, numbers.astype(np.int64)
            for name in ("month", "day", "hour", "minute", "second")[:field_count][::-1]:
                remainder, fields[name] = np.divmod(remainder, 100)
            fields["year"] = remainder
            return None if find_invalid_date(fields) is not None else combine_fields(fields)
    return None


def convert_numbers(numbers: np.ndarray, role: str) -> list[Times]:
    """Every interpretation of a numeric time column. `role` is the calendar field that its name denotes, if any."""
    numbers = numbers.astype(np.float64, copy=False)
    if scale := get_epoch_scale(numbers):
        times = Times(numbers, SECONDS_PER_DAY * scale)
    elif role == "date" and is_in_range(numbers, 10_000, 80_000):
        times = Times(numbers - _EXCEL_EPOCH_DAY, 1)
    else:
        times = Times(_unwrap_field(numbers, role))
    dates = unpack_dates(numbers)
    return [times] if dates is None else [dates, times]


def find_invalid_date(fields: Mapping[str, np.ndarray]) -> int | None:
    """The index of the first row whose fields are not a date, such as 30 February."""
    is_invalid = np.zeros(len(next(iter(fields.values()))), bool)
    for name, low, high in (("month", 1, 12), ("hour", 0, 24), ("minute", 0, 59), ("second", 0, 60)):
        if name in fields:
            is_invalid |= (fields[name] < low) | (fields[name] > high)
    if "month" in fields and "day" in fields:
        months = 12 * (fields.get("year", 2000) - 1970) + fields["month"] - 1
        is_invalid |= (fields["day"] < 1) | (fields["day"] > _count_days(months + 1) - _count_days(months))
    return int(is_invalid.argmax()) if is_invalid.any() else None


def combine_fields(fields: Mapping[str, np.ndarray]) -> Times:
    """From calendar fields. "date" is in days since 1970, and "clock" in seconds since midnight."""
    seconds = sum(fields[name] * float(scale) for name, scale in _SECONDS_PER_UNIT.items() if name in fields)
    if "date" in fields:
        days = fields["date"]
    elif "year" in fields:
        months = 12 * (fields["year"] - 1970) + fields.get("month", 3 * fields.get("quarter", 1) - 2) - 1
        days = _count_days(months) + fields.get("day", 1) - 1
        if "week" in fields:  # ISO week 1 contains 4 January
            days = days + 3 - (days + 6) % 7 + 7 * (fields["week"] - 1)
    elif "month" in fields:
        months = _unwrap_field(fields["month"], "month") - 1
        leap_days = months[(fields["month"] == 2) & (fields.get("day", 1) == 29)]
        months = months + (24 - leap_days[0] // 12 * 12 if len(leap_days) else 36)  # from 1972, a leap year, or 1973
        days = _count_days(months) + fields.get("day", 1) - 1
    elif name := next((name for name in ("day", "week", "quarter") if name in fields), None):
        days = _unwrap_field(fields[name], name)
    else:
        return Times(_unwrap_field(np.asarray(seconds), "clock"))
    has_year = "date" in fields or "year" in fields
    return Times(days * float(SECONDS_PER_DAY) + seconds, SECONDS_PER_DAY if has_year else None)


def _count_days(months: np.ndarray) -> np.ndarray:
    """The days from 1970-01-01 to the start of each month, which is counted from January 1970."""
    return np.asarray(months, np.int64).view("M8[M]").astype("M8[D]").view(np.int64)


def _unwrap_field(values: np.ndarray, name: str) -> np.ndarray:
    """Continue a cyclic field past the end of its cycle, so that January follows December."""
    if period := {"month": 12, "hour": 24, "clock": SECONDS_PER_DAY}.get(name):
        return np.unwrap(values, period=period) if is_in_range(values, 0, period) else values
    if name not in _CYCLE_LENGTHS:
        return values
    steps = np.diff(values)
    wraps = np.isin(np.abs(steps) + 1, _CYCLE_LENGTHS[name]) & (np.minimum(values[1:], values[:-1]) <= 1)
    if not ((steps > 0).any() and (steps < 0).any()):  # days 1, 7 and 13 do not wrap
        return values
    return np.cumsum(np.r_[values[:1], np.where(wraps, -np.sign(steps), steps)])
