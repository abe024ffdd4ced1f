"""Read a table with one row for each sample of some sensors, and a label on every row."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched, groupby, pairwise
from pathlib import Path

import numpy as np

from edgernn.errors import InputError
from edgernn.notices import report_notice
from edgernn.tables.labelled import LABEL_COLUMNS, get_class_key, label_key, tidy_label
from edgernn.tables.layout import (
    create_interleaving_error,
    describe_unused_columns,
    find_numeric_channels,
    is_cyclic,
    is_interleaved,
)
from edgernn.tables.options import NO_TIME_COLUMN, get_table_options
from edgernn.tables.order import is_descending
from edgernn.tables.reader import open_table
from edgernn.tables.series import parse_channels
from edgernn.tables.table import Row, Table, name_key
from edgernn.tables.time_columns import TIME_COLUMNS, find_time_source
from edgernn.tables.time_source import parse_times
from edgernn.tables.times import SECONDS_PER_DAY
from edgernn.tables.typed import ALL_ROWS, SAMPLE_ROWS, CellError, Column, TypedTable, convert_rows

# Without "y", which here is an axis. A name in an earlier group takes precedence.
_LABEL_NAME_GROUPS = (
    ("label", "labels"),
    (*(name for name in LABEL_COLUMNS if name != "y"), "activity", "gesture", "exercise"),
    ("state",),
)
_GROUP_NAMES = ("subject", "user", "participant", "person", "patient", "group", "device", "machine", "unit")
_RECORDING_NAMES = ("recording", "session", "trial", "run", "sequence", "series", "experiment", "segment", "file")
_MAX_STEP_RATIO = 10
"""A step in time this many times the median ends a recording. Sensors jitter, and send in bursts."""


@dataclass(frozen=True)
class Stretch:
    """Consecutive samples of one recording, with one label."""

    values: np.ndarray
    label: str
    group: str
    line: int
    recording: int
    """Increases where a marker column changes or the time jumps, but not where only the label changes."""


@contextmanager
def open_sensors(
    path: Path,
    channels: Sequence[str] = (),
    label_column: str | None = None,
    group_column: str | None = None,
    labelled: bool = True,
) -> Iterator[SensorTable]:
    """Unless it is `labelled`, a column of labels is neither needed nor heeded."""
    label_names = [name for names in _LABEL_NAME_GROUPS for name in names]
    expected = [*channels, label_column, group_column, get_table_options().time_column, *label_names, *TIME_COLUMNS]
    with open_table(path, expected) as table:
        yield SensorTable(table, channels, label_column, group_column, labelled)


def find_label_column(table: Table, label_column: str | None = None) -> int | None:
    """The column that a SensorTable would read the labels from."""
    if label_column:
        return table.index_of(label_column)
    return _infer_label_column(convert_rows(table, table.peek(SAMPLE_ROWS)), [])


def find_recording_columns(table: Table, channels: Sequence[str]) -> list[int]:
    """The columns whose changes end a recording in a SensorTable."""
    return _find_markers(convert_rows(table, table.peek(SAMPLE_ROWS)), [table.index_of(name) for name in channels])


class SensorTable:
    """It can be read once, by `stretches` or by `windows`. A bad row raises InputError."""

    def __init__(
        self, table: Table, channels: Sequence[str], label_column: str | None, group_column: str | None, labelled: bool
    ) -> None:
        self._table, head = table, convert_rows(table, table.peek(SAMPLE_ROWS))
        indices = [table.index_of(name) for name in channels]
        label = table.index_of(label_column) if label_column else _infer_label_column(head, indices)
        if label is None and labelled:
            raise table.not_obvious("the label", "--label-column")
        if label is not None and label in indices and labelled:
            raise InputError(f"{table.columns[label]!r} is the label; leave it out of --input-column")
        reserved = [*indices, *([] if label is None else [label])]
        self._markers = [*([table.index_of(group_column)] if group_column else []), *_find_markers(head, reserved)]
        self._time_source, _ = find_time_source(head, [*reserved, *self._markers])
        time_indices = self._time_source.indices if self._time_source else ()
        others = [i for i in range(len(table.columns)) if i not in (*reserved, *self._markers, *time_indices)]
        for index in others if get_table_options().time_column != NO_TIME_COLUMN else ():
            if is_interleaved(head[index]):
                raise create_interleaving_error(head, index)
        self._indices = indices or find_numeric_channels(head, others, ())
        if not self._indices:
            raise table.not_obvious("each channel", "--input-column")
        used = [*self._indices, *reserved, *self._markers[: bool(group_column)]]
        if not channels and (notice := describe_unused_columns(head, used, self._time_source, "--input-column")):
            report_notice(f"{table.name}: {notice}")
        self.channels = [table.columns[index] for index in self._indices]
        self.group_column = table.columns[self._markers[0]] if self._markers else None
        self.short_samples = 0
        """How many samples `windows` has passed over, in stretches shorter than one window."""
        self._reported_spellings: set[frozenset[str]] = set()
        self._label = label if labelled else None
        self._decimal_marks = [head.select_decimal_mark(index, time_indices) for index in self._indices]
        steps = self._compute_time_steps(head)
        self._is_newest_first = is_descending(steps)
        self._max_step = _MAX_STEP_RATIO * float(np.median(np.abs(steps[steps != 0]))) if steps.any() else np.inf

    def stretches(self) -> Iterator[Stretch]:
        pieces: list[np.ndarray] = []
        start = None
        for values, rows, recording, is_first in self._read_pieces():
            if is_first:
                if start:
                    yield self._create_stretch(np.concatenate(pieces), *start)
                pieces, start = [], (rows[0], recording)
            pieces.append(values)
        if start:
            yield self._create_stretch(np.concatenate(pieces), *start)

    def windows(self, window: int, hop: int) -> Iterator[Stretch]:
        """`window` samples from the start of each stretch and from every `hop` samples on."""
        values, rows, sample_count, next_start = np.empty((0, len(self.channels))), list[Row](), 0, 0
        for new_values, new_rows, recording, is_first in self._read_pieces():
            if is_first:
                self.short_samples += sample_count if sample_count < window else 0
                values, rows, sample_count, next_start = values[:0], [], 0, 0
            values, rows = np.concatenate([values, new_values]), rows + new_rows
            sample_count += len(new_rows)
            while next_start + window <= len(rows):
                yield self._create_stretch(values[next_start : next_start + window].copy(), rows[next_start], recording)
                next_start += hop
            consumed_count = min(next_start, len(rows))
            values, rows, next_start = values[consumed_count:], rows[consumed_count:], next_start - consumed_count
        self.short_samples += sample_count if sample_count < window else 0

    def _read_pieces(self) -> Iterator[tuple[np.ndarray, list[Row], int, bool]]:
        """Runs of rows within one block and one stretch: values, rows, recording and whether a stretch begins."""
        rows = self._table.checked_rows()
        previous_rows, previous_key, recording = list[Row](), None, -1
        get_key, get_marker_key = lru_cache(1024)(get_class_key), lru_cache(1024)(label_key)
        for batch in batched(reversed(list(rows)) if self._is_newest_first else rows, SAMPLE_ROWS, strict=False):
            block = list(batch)
            values = self._parse_block(block)
            steps = self._compute_time_steps(convert_rows(self._table, (previous_rows or block[:1]) + block))
            has_jump = ((steps < 0) | (steps > self._max_step)).tolist()
            start, is_first = 0, False
            for offset, row in enumerate(block):
                key = get_key(self._get_label(row)), [get_marker_key(row.cells[index]) for index in self._markers]
                if not key[0] and self._label is not None:
                    raise self._table.bad_row(row.line, "its label is empty; fill it in or remove the row")
                if key != previous_key or has_jump[offset]:
                    if offset:
                        yield values[start:offset], block[start:offset], recording, is_first
                    recording += previous_key is None or key[1] != previous_key[1] or has_jump[offset]
                    start, is_first, previous_key = offset, True, key
            yield values[start:], block[start:], recording, is_first
            self._report_merged_labels(previous_rows + block)
            previous_rows = block[-1:]

    def _report_merged_labels(self, rows: list[Row]) -> None:
        """A stretch continues where only the spelling of its label changes."""
        for previous, label in pairwise(label for label, _ in groupby(map(self._get_label, rows))):
            spellings = frozenset(map(tidy_label, (previous, label)))
            is_merged = len(spellings) == 2 and get_class_key(previous) == get_class_key(label)
            if is_merged and spellings not in self._reported_spellings and not get_table_options().label_case:
                self._reported_spellings.add(spellings)
                report_notice(f"{self._table.name}: the labels {previous!r} and {label!r} are read as one class")

    def _parse_block(self, rows: list[Row]) -> np.ndarray:
        block = convert_rows(self._table, rows)
        marks = zip(self._decimal_marks, self._indices)
        self._decimal_marks = [mark or block[index].decimal_mark for mark, index in marks]
        return parse_channels(block, self._indices, self._decimal_marks, ALL_ROWS)

    def _compute_time_steps(self, block: TypedTable) -> np.ndarray:
        """In seconds if the times are dates. Of several date formats, the one with the smallest steps is used."""
        if self._time_source is None:
            return np.zeros(block.row_count - 1)
        try:
            interpretations = parse_times(block, self._time_source)
        except CellError as error:
            raise block.create_row_error(error.row_index, str(error)) from None
        steps = [
            np.diff(times.ticks) * (SECONDS_PER_DAY / (times.ticks_per_day or SECONDS_PER_DAY))
            for times in interpretations
        ]
        return min(steps, key=lambda candidate: np.abs(candidate).max(initial=0))

    def _create_stretch(self, values: np.ndarray, first_row: Row, recording: int) -> Stretch:
        group = label_key(first_row.cells[self._markers[0]]) if self._markers else ""
        return Stretch(values, self._get_label(first_row), group, first_row.line, recording)

    def _get_label(self, row: Row) -> str:
        return "" if self._label is None else row.cells[self._label].strip()


def _is_categorical(column: Column) -> bool:
    """Whether it holds text, or integers that mostly repeat the previous row's or are interleaved with few values."""
    numbers = column.number_sample
    if not column.is_numeric or 2 * np.count_nonzero(np.diff(numbers)) < len(numbers):
        return True
    return column.is_integer and is_cyclic(column)


def _infer_label_column(head: TypedTable, channels: list[int]) -> int | None:
    for names in _LABEL_NAME_GROUPS:
        found = [index for index, name in enumerate(head.columns) if name_key(name) in names and index not in channels]
        if found := [index for index in found if names == _LABEL_NAME_GROUPS[0] or _is_categorical(head[index])]:
            return found[0] if len(found) == 1 else None
    return None


def _find_markers(head: TypedTable, reserved: list[int]) -> list[int]:
    """The columns that identify the person, the device or the recording, in that order."""
    stems = [name_key(name).removesuffix("id").rstrip("_") for name in head.columns]
    markers = []
    for index in (stems.index(name) for name in (*_GROUP_NAMES, *_RECORDING_NAMES) if name in stems):
        # A unit of measurement, such as "m/s2", is not the number of an engine.
        is_id = stems[index] != "unit" or all(
            re.fullmatch(r"[\w -]*\d+|[A-Z]", cell) for cell in head[index].text_sample
        )
        if index not in reserved and is_id and _is_categorical(head[index]):
            markers.append(index)
    return markers
