"""Where a command gets its rows, and how a row's text becomes an item for the model."""

import io
import json
import os
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgernn.errors import InputError
from edgernn.tables.labelled import LABEL_COLUMNS
from edgernn.tables.numbers import is_number, parse_list
from edgernn.tables.reader import (
    AUDIO_COLUMNS,
    JSON_RECORD,
    TABLE_SUFFIXES,
    TEXT_COLUMNS,
    table_of_bytes,
    table_of_text,
)
from edgernn.tables.signatures import reject_binary_format
from edgernn.tables.table import Row, Table, name_key
from edgernn.tables.text import Lines, line_problem, text_chunks
from edgernn.tasks import Item

if TYPE_CHECKING:
    from edgernn.tables.series import Readings

_BLOCK_ROWS = 2048
_FILE_COLUMNS = (*AUDIO_COLUMNS, "image")
_INPUT_COLUMNS = (*TEXT_COLUMNS, *_FILE_COLUMNS, "input")
_TAKE_TEXT = ("text", "tensor")
_TAKE_MEDIA = ("image", "speech")


def row_blocks(
    source: io.BufferedIOBase,
    name: str,
    column: str | None,
    task: str = "text",
    channels: Sequence[str] = (),
    count: int = 1,
) -> Iterator[list[Row]]:
    """Rows of one cell: the lines of a file, or one column if it is a table.

    For a model that takes numbers, a table with one reading a row is one input, and so one row.
    """
    content = open_input(source, name, column, task, channels)
    if isinstance(content, Table) and is_series_table(content, column, task, channels):
        readings = read_series(content, task, column, channels, count)
        yield [Row(readings.lines[-1], [describe_series(name, readings)])]
    else:
        yield from split_into_blocks(content, column, task)


def open_input(
    source: io.BufferedIOBase, name: str, column: str | None, task: str, channels: Sequence[str]
) -> Table | Lines:
    """Decide from the file's name and first line whether it is a table, or has one input on each line."""
    takes_numbers = task not in (*_TAKE_TEXT, *_TAKE_MEDIA)
    expected = [column, *_INPUT_COLUMNS, *LABEL_COLUMNS]
    if takes_numbers:
        from edgernn.tables.series import SERIES_COLUMNS

        expected += [*channels, *SERIES_COLUMNS]
    if name.lower().endswith(TABLE_SUFFIXES):
        return table_of_bytes(source, name, expected)
    try:
        reject_binary_format(source, name)
    except InputError:
        if task not in _TAKE_MEDIA:
            raise
        raise InputError(
            f"--input takes a list of paths, but {name} is a binary file; pass it as an argument"
        ) from None
    chunks = text_chunks(source, name)
    start = next(chunks)
    chunks = chain([start], chunks)
    if column or JSON_RECORD.match(start) or (takes_numbers and _starts_like_readings(start)):
        return table_of_text(chunks, name, expected)
    return Lines(chunks)


def split_into_blocks(content: Table | Lines, column: str | None, task: str) -> Iterator[list[Row]]:
    if isinstance(content, Lines):
        return _line_blocks(content)
    return _column_blocks(content, column, TEXT_COLUMNS if task in _TAKE_TEXT else _FILE_COLUMNS)


def read_series(
    source: Path | Table,
    task: str,
    column: str | None,
    channels: Sequence[str],
    count: int,
    newest_row_count: int | None = None,
) -> Readings:
    """Read the columns named in `channels`, or else the table's `count` numeric columns."""
    from edgernn.tables.series import read_readings

    names = [column] if column and len(channels) <= 1 else channels
    return read_readings(source, names, "--column", count, task != "sequence", newest_row_count=newest_row_count)


def describe_series(name: str, readings: Readings) -> str:
    """Return the input as an argument would give it: the file's path, or the numbers that came from stdin."""
    return name if os.path.isfile(name) else json.dumps(get_timesteps(readings).tolist())  # noqa: PTH113


def get_timesteps(readings: Readings) -> np.ndarray:
    """A single series has no axis of channels."""
    return readings.values[:, 0] if readings.values.shape[1] == 1 else readings.values


def _starts_like_readings(text: str) -> bool:
    """Whether it has a header, a date or one number on its first line, rather than a whole input."""
    line = text.lstrip().partition("\n")[0].strip()
    if not line or line.startswith("[") or os.path.isfile(line):  # noqa: PTH113 (Path.is_file raises for a long line)
        return False
    try:
        return len(parse_list(line)) == 1 or is_number(line)
    except ValueError:
        return not line.lower().endswith((".npy", *TABLE_SUFFIXES)) and not is_number(line.split(",")[0])


def is_series_table(table: Table, column: str | None, task: str, channels: Sequence[str]) -> bool:
    """Whether each row is a timestep, rather than a whole input: a text, a path, or a list of numbers in one cell."""
    if task in (*_TAKE_TEXT, *_TAKE_MEDIA):
        return False
    if not column and len(channels) > 1 and set(map(name_key, channels)) <= set(map(name_key, table.columns)):
        return True  # beside the model's channels, a column of paths only names each recording
    index = table.find(column, _INPUT_COLUMNS)
    cell = "" if index is None else table.peek(1)[0].cells[index].strip()
    return not cell or is_number(cell)


def _column_blocks(table: Table, column: str | None, likeliest: Sequence[str]) -> Iterator[list[Row]]:
    index = table.find(column, likeliest)
    if index is None:
        index = table.find(column, _INPUT_COLUMNS)
    if index is None and (label_index := table.find(None, LABEL_COLUMNS)) is not None:
        other_indices = [index for index, name in enumerate(table.columns) if name and index != label_index]
        index = other_indices[0] if len(other_indices) == 1 else None
    if index is None:
        raise table.not_obvious("the inputs", "--column")
    block = []
    for row in table.rows:
        block.append(Row(row.line, [row.cells[index]], row.problem))
        if len(block) == _BLOCK_ROWS or not table.has_arrived():
            yield block
            block = []
    yield block


def _line_blocks(lines: Lines) -> Iterator[list[Row]]:
    """Blank lines at the very end are not rows; others are rows with nothing in them."""
    last_filled = 0
    while lines.read_more():
        rows: list[Row] = []
        while lines.waiting:
            number, line = lines.waiting.popleft()
            if not line.strip():
                continue
            if number > last_filled + 1 or len(rows) == _BLOCK_ROWS:
                yield rows
                yield from ([Row(blank, [""], "it is empty")] for blank in range(last_filled + 1, number))
                rows = []
            rows.append(Row(number, [line], line_problem(line)))
            last_filled = number
        yield rows


def item_of(text: str, task: str, column: str | None, channels: Sequence[str] = (), count: int = 1) -> Item:
    """Text for a text model; for the others a file's path, or numbers written out.

    From a table come the columns named in `channels`, or else its `count` columns of numbers.
    """
    if task in _TAKE_TEXT:
        return text
    text = text.strip()
    if text.lower().endswith(".npy"):
        from edgernn.tables.arrays import read_npy

        return read_npy(Path(text))
    if task in _TAKE_MEDIA and not text.startswith("["):
        return Path(text)
    if is_series_file(text, task):
        return get_timesteps(read_series(Path(text), task, column, channels, count))
    try:
        numbers: Item = json.loads(text) if text.startswith("[") else parse_list(text)
    except (ValueError, RecursionError) as error:
        if text[:1] in tuple("+-.0123456789"):
            raise InputError(str(error)) from None
        raise InputError("it is neither a file nor numbers; pass a path, or numbers such as 1.5,2,3") from None
    return numbers


def is_series_file(text: str, task: str) -> bool:
    """Whether the input `text` is the path of a table with one timestep in each row."""
    takes_numbers = task not in (*_TAKE_TEXT, *_TAKE_MEDIA)
    # Path.is_file raises for a long line.
    return takes_numbers and not text.lower().endswith(".npy") and os.path.isfile(text)  # noqa: PTH113
