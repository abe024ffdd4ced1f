"""Read the channels of a series from a table, oldest row first."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

from edgernn.errors import InputError
from edgernn.notices import report_notice
from edgernn.tables.layout import (
    VALUE_COLUMNS,
    Layout,
    check_summary_row,
    create_interleaving_error,
    is_interleaved,
    resolve_layout,
)
from edgernn.tables.options import NO_TIME_COLUMN, get_table_options
from edgernn.tables.order import OrderError, check_order
from edgernn.tables.reader import open_table
from edgernn.tables.table import Table
from edgernn.tables.time_columns import TIME_COLUMNS
from edgernn.tables.time_source import TimeSource, parse_times
from edgernn.tables.times import Times
from edgernn.tables.typed import ALL_ROWS, SAMPLE_ROWS, CellError, TypedTable, convert_cells, convert_rows

SERIES_COLUMNS = (*VALUE_COLUMNS, *TIME_COLUMNS)


@dataclass(frozen=True)
class Readings:
    names: list[str]
    values: np.ndarray
    """float64, with a row for each timestep and a column for each name."""
    times: list[datetime] | None
    """None if the times are counters, have no year, or fit several date formats."""
    lines: list[int]
    extra_values: np.ndarray
    older_row_count: int
    """The number of rows before the newest `newest_row_count`, which were not read."""
    notice: str | None
    """Names the numeric columns that are not among `names`."""


def read_readings(
    source: Path | Table,
    columns: Sequence[str] = (),
    option: str = "--column",
    count: int | None = 1,
    evenly_spaced: bool = True,
    *,
    newest_row_count: int | None = None,
    extra_columns: Sequence[str] = (),
    reports_notice: bool = True,
) -> Readings:
    """The named `columns`, or else the table's `count` numeric columns, or all of them for None.

    `option` is the flag with which the user can name a column. `extra_columns` are read in the same row order.
    """
    expected_names = [*columns, *extra_columns, *SERIES_COLUMNS, get_table_options().time_column]
    with open_table(source, expected_names) if isinstance(source, Path) else nullcontext(source) as file:
        head = convert_rows(file, file.peek(SAMPLE_ROWS))
        extra_indices = [head.index_of(name) for name in extra_columns]
        layout = resolve_layout(head, columns, count, option, extra_indices)
        indices, time_indices = (
            [*layout.channels, *extra_indices],
            layout.time_source.indices if layout.time_source else (),
        )
        unused_indices = [] if time_indices else [i for i in range(len(head.columns)) if i not in indices]
        summary_indices = [index for index in unused_indices if index == 0 or not head[index].is_numeric][:2]
        table = _load_columns(file, {*indices, *time_indices, *layout.identifiers, *summary_indices})
    check_summary_row(table, summary_indices)
    rows, interpretations = select_rows(table, layout, evenly_spaced, newest_row_count)
    marks = [table[index].decimal_mark or head.select_decimal_mark(index, time_indices) for index in indices]
    values, lines = parse_channels(table, indices, marks, rows), (table.lines or [])[rows]
    if not table.has_header and len(lines) == table.row_count:
        _reject_year_as_header(file, values, lines[0])
    if not time_indices:
        _reject_blank_rows(file, lines)
    if layout.notice and reports_notice:
        report_notice(f"{table.name}: {layout.notice}")
    values, extra_values = map(np.ascontiguousarray, np.hsplit(values, [len(layout.channels)]))
    names, times = [table.columns[index] for index in layout.channels], _select_datetimes(interpretations, rows)
    return Readings(names, values, times, lines, extra_values, table.row_count - len(lines), layout.notice)


def select_rows(
    table: TypedTable, layout: Layout, evenly_spaced: bool, newest_row_count: int | None
) -> tuple[slice, list[Times]]:
    """The newest rows in chronological order, and each interpretation of the times that passes the order check."""
    row_count = min(newest_row_count or table.row_count, table.row_count)
    oldest_first = slice(table.row_count - row_count, None)
    if (source := layout.time_source) is None or table.row_count < 2:
        return oldest_first, []
    try:
        candidates = parse_times(table, source)
    except CellError as error:
        raise table.create_row_error(error.row_index, str(error)) from None
    interpretations, directions, errors = [], set(), []
    for times in candidates:
        try:
            directions.add(check_order(times, evenly_spaced, newest_row_count))
            interpretations.append(times)
        except OrderError as error:
            errors.append(error)
    if len(directions) != 1:
        raise _create_order_error(table, source, [] if directions else errors)
    for index in layout.identifiers:
        first_cell, second_cell = table.load_cells(index, slice(2))
        if first_cell != second_cell and is_interleaved(table[index]):
            raise create_interleaving_error(table, index)
    return slice(row_count - 1, None, -1) if directions.pop() else oldest_first, interpretations


def _create_order_error(table: TypedTable, source: TimeSource, errors: list[OrderError]) -> InputError:
    """From the date format that failed last. Without `errors`, several formats pass with opposite directions."""
    if not errors:
        remedy = table.describe_remedy("--date-format, such as %d/%m/%Y", "convert the column to datetimes")
        return table.create_row_error(0, f"{source.format_time(table, 0)!r} can be read in two ways; {remedy}")
    error = max(errors, key=lambda error: error.row_index)
    time, previous = (repr(source.format_time(table, error.row_index - offset)) for offset in (0, 1))
    remedy = table.describe_remedy(f"--time-column {NO_TIME_COLUMN}", "drop the time column")
    remedy = "reverse the rows and " * error.is_newest_first + f"{remedy} to take them as consecutive, oldest first"
    return table.create_row_error(error.row_index, str(error).format(time=time, previous=previous, gap_remedy=remedy))


def parse_channels(
    table: TypedTable, indices: Sequence[int], decimal_marks: Sequence[str | None] | None, rows: slice
) -> np.ndarray:
    """float64 values of shape (rows, len(indices)). Without `decimal_marks`, each column's own is used."""
    channels = []
    for position, index in enumerate(indices):
        cells = None if decimal_marks else table.load_cells(index, ALL_ROWS)
        if type(cells) is np.ndarray and cells.dtype.kind in "biuf":
            channels.append(cells[rows])
            continue
        column = table[index]
        try:
            channels.append(
                column.parse_numbers(decimal_marks[position] if decimal_marks else column.decimal_mark, rows)
            )
        except CellError as error:
            location = f"in {column.name!r}, " if len(indices) > 1 else ""
            raise table.create_row_error(error.row_index, f"{location}{error}") from None
    return np.array(channels, np.float64).T.copy()


def _load_columns(file: Table, indices: set[int]) -> TypedTable:
    """Read the rest of the file, keeping only the columns in `indices`."""
    lines: list[int] = []
    columns: dict[int, list[str]] = {index: [] for index in indices}
    for row in file.checked_rows():
        lines.append(row.line)
        for index, cells in columns.items():
            cells.append(row.cells[index])
    return convert_cells(file, lines, lambda index, rows: columns[index][rows])


def _select_datetimes(interpretations: list[Times], rows: slice) -> list[datetime] | None:
    if len(interpretations) == 2 and interpretations[1].ticks_per_day is None:  # 2024 is a year, and also a counter
        interpretations = interpretations[: 1 + (interpretations[0].ticks_per_day is None)]
    datetimes = [Times(times.ticks[rows], times.ticks_per_day).to_datetimes() for times in interpretations]
    return datetimes[0] if datetimes and all(other == datetimes[0] for other in datetimes) else None


def _reject_year_as_header(table: Table, values: np.ndarray, line: int) -> None:
    for first, rest in zip(values[0], values[1:].T):
        if first in range(1900, 2101) and len(rest) > 1 and abs(first - rest.mean()) > 3 * np.ptp(rest) + 50:
            raise table.bad_row(line, f"{first:.0f} may be a reading or a column's name; add a header, such as 'value'")


def _reject_blank_rows(table: Table, lines: list[int]) -> None:
    """Without times, nothing tells a blank row from a missing reading, unless one follows every row."""
    steps = np.diff(lines)
    if table.skips_blank_rows and len(steps) and (is_gap := steps > min(int(steps.min()), 2)).any():
        line = lines[is_gap.argmax()] + 1
        raise table.bad_row(line, "it has no reading, and one may be missing; fill it in or remove the line")
