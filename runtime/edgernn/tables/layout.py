"""Resolve the role of each column of a series: a channel, the time, an identifier of several series, or unused."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edgernn.errors import InputError
from edgernn.tables.date_spelling import contains_date
from edgernn.tables.dates import classify_date
from edgernn.tables.options import NO_TIME_COLUMN, get_table_options
from edgernn.tables.table import name_key
from edgernn.tables.time_columns import find_time_source, get_time_name, is_row_number, is_time_like
from edgernn.tables.time_source import TimeSource
from edgernn.tables.typed import Column, TypedTable

VALUE_COLUMNS = ("value", "values", "y", "reading", "target")
IDENTIFIER_NAME = re.compile(
    r"(.*_)?id|(store|shop|branch|ticker|symbol|stock|sensor|device|machine|meter|station|site|location|city|country"
    r"|region|product|item|sku|series|customer|user|subject|patient|group|name|variable|metric)_?(id|name|code|nbr|no)?"
)
_SUMMARY = re.compile(r"(grand )?(total|sum|mean|average)\b", re.IGNORECASE)
_YEAR = re.compile(r"(?<![\d.,])[12]\d{3}(?![\d.,])")
_DATE_SAMPLE_SIZE = 20
_MIN_DESCENDING_ROWS = 6  # fewer may descend by chance


class Layout(NamedTuple):
    channels: list[int]
    time_source: TimeSource | None
    identifiers: list[int]
    """Columns whose names, such as "store", suggest that they tell several series apart."""
    notice: str | None
    is_reusable: bool
    """Whether it holds for any table with the same column names whose times pass the order check."""


def resolve_layout(
    table: TypedTable, names: Sequence[str], count: int | None, option: str, extra_indices: Sequence[int] = ()
) -> Layout:
    """The channels are the columns in `names`, or else the table's `count` numeric columns, or all for None.

    `option` is the flag that names a channel. `extra_indices` are read too, and so have no other role.
    """
    data_indices = [index for index in range(len(table.columns)) if not table.is_index_level(index)]
    is_positional = not table.has_header and len(data_indices) == len(names) and not set(names) <= set(table.columns)
    channels = data_indices if is_positional else [table.index_of(name) for name in names]
    if not channels and count == 1:
        channels = _find_value_column(table, [index for index in data_indices if index not in extra_indices])
    reserved = [*channels, *extra_indices]
    if names and table.row_count < 2:
        return Layout(channels, None, [], None, True)
    if not table.has_header and len(data_indices) == count and all(table[i].is_numeric for i in data_indices):
        reserved = channels = channels or data_indices
    time_source, is_evident = find_time_source(table, reserved)
    time_indices = time_source.indices if time_source else ()
    others = [index for index in range(len(table.columns)) if index not in reserved and index not in time_indices]
    identifiers = [index for index in others if _has_identifier_name(table.columns[index])]
    if not channels:
        excluded = [index for index in identifiers if _is_identifier(table[index])]
        channels = _select_by_count(table, find_numeric_channels(table, others, excluded), count, option)
    if not time_source and get_table_options().time_column != NO_TIME_COLUMN:
        for index in others:
            if index not in channels:
                _check_untimed_column(table, index)
    notice = None if names else describe_unused_columns(table, [*channels, *extra_indices], time_source, option)
    has_only_channels = len(channels) == len(table.columns) and not any(map(get_time_name, table.columns))
    identifiers = [index for index in identifiers if index not in channels]
    return Layout(channels, time_source, identifiers, notice, is_evident or has_only_channels)


def find_numeric_channels(table: TypedTable, candidates: Iterable[int], excluded: Collection[int]) -> list[int]:
    """The numeric `candidates`. Row numbers, calendar fields and `excluded` count only if there is no other."""
    numeric = [index for index in candidates if not table.is_index_level(index) and table[index].is_numeric]
    measured = [i for i in numeric if not (i in excluded or is_row_number(table[i]) or is_time_like(table[i]))]
    return measured or [index for index in numeric if name_key(table.columns[index]) in ("no", "index", "step")]


def describe_unused_columns(
    table: TypedTable, used: Collection[int], time_source: TimeSource | None, option: str
) -> str | None:
    """A notice that names each numeric column that is not `used`, unless it is the time under a documented name."""
    descriptions = []
    for index, name in enumerate(table.columns):
        is_time = time_source is not None and index in time_source.indices
        if index in used or table.is_index_level(index) or (is_time and get_time_name(name) not in (None, "t")):
            continue
        if table[index].is_numeric:
            descriptions.append(repr(name) + " (read as the time)" * is_time)
    if not descriptions:
        return None
    remedy = table.describe_remedy(option, "pass only those columns")
    return f"these numeric columns are not channels: {', '.join(descriptions)}; to select the channels, {remedy}"


def is_interleaved(column: Column) -> bool:
    """Whether consecutive rows belong to different series: an identifier alternates, or other text is cyclic."""
    if not _has_identifier_name(column.name):
        return bool(column.text_sample) and not column.is_numeric and is_cyclic(column)
    cells = column.list_cells()
    change_count = sum(cell != previous for previous, cell in pairwise(cells))
    return _is_identifier(column) and change_count > len(cells) / 3 and change_count >= len(set(cells))


def is_cyclic(column: Column) -> bool:
    """Whether the cells repeat several distinct values in a fixed order, as in A, B, C, A, B, C."""
    cells = column.list_cells()
    period = len(set(cells))
    return 1 < period <= len(cells) / 2 and cells[period:] == cells[:-period]


def create_interleaving_error(table: TypedTable, index: int) -> InputError:
    examples = ", ".join(f"{cell!r:.20}" for cell in list(dict.fromkeys(table[index].list_cells()))[:3])
    remedy = table.describe_remedy(f"--time-column {NO_TIME_COLUMN}", "drop that column")
    return InputError(
        f"{table.name} seems to hold a series for each value of {table.columns[index]!r} ({examples}); "
        f"keep the rows of one, or {remedy} if the rows are one series"
    )


def _find_value_column(table: TypedTable, indices: list[int]) -> list[int]:
    if len(indices) == 1:
        return indices
    named = [index for index in indices if name_key(table.columns[index]) in VALUE_COLUMNS]
    numeric = [index for index in named if table[index].is_numeric or not table[index].text_sample]
    if not numeric and not any(table[index].is_numeric and not is_time_like(table[index]) for index in indices):
        numeric = named  # so that its first cell is reported
    return numeric if len(numeric) == 1 else []


def _select_by_count(table: TypedTable, numeric: list[int], count: int | None, option: str) -> list[int]:
    found = [table.columns[index] for index in numeric]
    if count not in (None, 1) and table.has_header:
        raise InputError(
            f"{table.name} has the named columns {found!r:.300}, but the model does not know the names of its {count} "
            "channels; pass them to `convert --columns` in training order, or pass an array in that order"
        )
    if numeric and count in (None, len(numeric)):
        return numeric
    if not numeric:
        remedy = table.describe_remedy(f"{option} to name it", "add one")
        raise InputError(f"{table.name} has no column of numbers to read, among {table.columns!r:.300}; {remedy}")
    if count in (None, 1) and table.lines is not None:
        raise table.not_obvious("the readings", option)
    raise InputError(
        f"{table.name} has {len(found)} columns of numbers, {found!r:.300}, and the model takes {count}; "
        "keep just those"
    )


def _has_identifier_name(name: str) -> bool:
    return bool(IDENTIFIER_NAME.fullmatch(name_key(name)))


def _is_identifier(column: Column) -> bool:
    """Whether a column with an identifier's name has the values of one: repeated text or integers."""
    cells = column.list_cells()
    return 2 * len(set(cells)) <= len(cells) and (column.is_integer or not column.is_numeric)


def _check_untimed_column(table: TypedTable, index: int) -> None:
    """Without a time, an unused column may still show that the rows are not one series, oldest first."""
    column = table[index]
    is_grouped = _has_identifier_name(column.name) and _is_identifier(column) and len(set(column.list_cells())) > 1
    if is_grouped or is_interleaved(column):
        raise create_interleaving_error(table, index)
    if column.is_numeric:
        counts = column.number_sample if column.is_integer else np.empty(0)
        is_counter = index == 0 or is_row_number(column) or len(np.unique(np.diff(counts))) == 1
        if table.is_index_level(index) and not column.name:  # pandas row numbers, which frame[::-1] reverses
            is_counter = bool(len(counts) and counts.min() >= 1900 and counts.max() <= 2100)
    else:
        counts = np.array([int(match[0]) for cell in column.text_sample if (match := _YEAR.search(cell))])
        is_counter = len(counts) == len(column.text_sample)
    min_row_count = 3 if get_time_name(column.name) else _MIN_DESCENDING_ROWS
    is_descending = len(counts) >= min_row_count and counts[0] > counts[-1] and (np.diff(counts) <= 0).all()
    if is_counter and is_descending:
        remedy = table.describe_remedy(
            f"--time-column with its name if it is the time, or --time-column {NO_TIME_COLUMN} if the oldest is first",
            "name it 'time' if it is the time, or drop it if the oldest is first",
        )
        raise InputError(f"{table.name}: the column {column.name!r} descends, so the newest may come first; {remedy}")
    if _may_hold_dates(column):
        remedy = table.describe_remedy(
            f"--date-format, or --time-column {NO_TIME_COLUMN} if the oldest row is first",
            "datetimes, or drop the column if the oldest row is first",
        ).removeprefix("pass ")
        raise InputError(
            f"{table.name}: the column {column.name!r} may hold times, such as {column.text_sample[0]!r:.60}, but they "
            f"are out of order or in no supported format; sort the rows, or pass {remedy}"
        )


def _may_hold_dates(column: Column) -> bool:
    """Whether most cells of a text column are distinct, and are or contain a date with digits."""
    sample = [] if column.is_numeric else column.text_sample[:_DATE_SAMPLE_SIZE]
    dates = {
        cell
        for cell in sample
        if contains_date(cell[:100]) or (any(map(str.isdecimal, cell)) and classify_date(cell) in ("date", "partial"))
    }
    return len(dates) > max(1, len(sample) / 2)


def check_summary_row(table: TypedTable, indices: Iterable[int]) -> None:
    """Reject a table without times whose last row is a total."""
    for index in indices:
        cells = table.load_cells(index, slice(-2, None))
        if isinstance(cells, list) and [bool(_SUMMARY.match(cell.strip())) for cell in cells] == [False, True]:
            problem = f"{cells[-1]!r:.60} looks like a summary and not a reading; remove the row"
            raise table.create_row_error(table.row_count - 1, problem)
