"""Parse the column or the columns that hold the time of each row."""

import re
from typing import NamedTuple

import numpy as np

from edgernn.tables.dates import classify_date, expand_years, find_month, parse_clocks, parse_dates
from edgernn.tables.options import get_table_options
from edgernn.tables.times import (
    SECONDS_PER_DAY,
    Times,
    combine_fields,
    convert_datetimes,
    convert_numbers,
    create_time_error,
    find_invalid_date,
)
from edgernn.tables.typed import CellError, Column, TypedTable


class TimeSource(NamedTuple):
    """One column that holds the whole time, or several that each hold a calendar field."""

    indices: tuple[int, ...]
    roles: tuple[str, ...]
    """A calendar field such as "month", "date" or "clock" for each column, or else "time"."""

    def format_time(self, table: TypedTable, row_index: int) -> str:
        return " ".join(table[index].format_cell(row_index) for index in self.indices)


def parse_times(table: TypedTable, source: TimeSource) -> list[Times]:
    """Each interpretation of the times that fits every row. Raises CellError."""
    if len(source.indices) == 1:
        return parse_time_column(table[source.indices[0]], source.roles[0])
    columns = {role: table[index] for role, index in zip(source.roles, source.indices)}
    fields = {role: _parse_field(column, role) for role, column in columns.items() if role != "date"}
    if "date" in columns:
        dates = parse_time_column(columns["date"], "date")
        days = [times.ticks / (times.ticks_per_day or SECONDS_PER_DAY) for times in dates]
        results = [combine_fields({"date": day_numbers, **fields}) for day_numbers in days]
        return [result if date.ticks_per_day else Times(result.ticks) for result, date in zip(results, dates)]
    if (row_index := find_invalid_date(fields)) is not None:
        raise create_time_error(row_index, source.format_time(table, row_index))
    return [combine_fields(fields)]


def parse_field_name(cell: str, field: str) -> int | None:
    if field == "quarter" and re.fullmatch(r"[qQ][1-4]", cell.strip()):
        return int(cell.strip()[1])
    return find_month(cell) if field == "month" else None


def parse_time_column(column: Column, role: str) -> list[Times]:
    cells = column.cells
    if isinstance(cells, np.ndarray):
        return [convert_datetimes(cells)] if cells.dtype.kind in "Mm" else convert_numbers(_parse_numbers(column), role)
    is_text = ":" in cells[0] or cells[0].count("-") > 1 or not column.is_numeric
    if (
        is_text
        or has_months_with_points(column)
        or (get_table_options().date_format and classify_date(cells[0].strip()))
    ):
        return parse_dates(cells)
    return convert_numbers(_parse_numbers(column), role)


def _parse_numbers(column: Column) -> np.ndarray:
    try:
        numbers = column.parse_numbers(column.likely_decimal_mark)
    except CellError as error:
        raise create_time_error(error.row_index, column.format_cell(error.row_index)) from None
    if not (is_finite := np.isfinite(numbers)).all():
        raise create_time_error(row_index := int(is_finite.argmin()), column.format_cell(row_index))
    return numbers.astype(np.float64)


def _parse_field(column: Column, field: str) -> np.ndarray:
    if field == "clock":
        if isinstance(column.cells, np.ndarray):
            convert_datetimes(column.cells)  # rejects NaT
            return np.asarray(column.cells / np.timedelta64(1, "s"))
        return parse_clocks(column.cells)
    if column.is_numeric:
        numbers = _parse_numbers(column)
        return expand_years(numbers) if field == "year" else numbers
    values = [parse_field_name(str(cell), field) for cell in column.cells]
    if None in values:
        raise create_time_error(row_index := values.index(None), column.format_cell(row_index))
    return np.array(values)


def has_months_with_points(column: Column) -> bool:
    """Whether most cells are months such as 01.2024, which are also numbers."""
    sample = column.text_sample
    return 2 * sum(bool(re.fullmatch(r"(0?[1-9]|1[012])\.(19|20)\d\d", cell)) for cell in sample) > len(sample)
