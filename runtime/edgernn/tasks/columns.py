"""Take a model's channels out of a table: a file, a DataFrame, a dict of columns, records or a record array."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgernn.inputs import as_numbers
from edgernn.notices import report_notice

if TYPE_CHECKING:
    from edgernn.tables.in_memory import InMemoryReader


class ChannelReader:
    """`names` are the model's columns, if it knows them. `evenly_spaced` rejects a table with gaps in its times."""

    def __init__(self, names: list[str], channel_count: int, what: str, evenly_spaced: bool = True) -> None:
        self._names, self._channel_count, self._what, self._evenly_spaced = names, channel_count, what, evenly_spaced
        self._table_reader: InMemoryReader | None = None
        self._reported_notices: set[str] = set()

    def read(self, item: object, newest_row_count: int | None = None) -> tuple[np.ndarray, int]:
        """The newest rows of a table, oldest first, and the number of older rows. An array is returned whole."""
        if isinstance(item, os.PathLike):
            return self._read_file(Path(item), newest_row_count)
        if type(item[0] if type(item) is list and item else item) in (float, int, list):
            return as_numbers(item, self._what), 0
        if self._table_reader is None:
            from edgernn.tables.in_memory import InMemoryReader

            arguments = self._names, self._channel_count, self._what, self._evenly_spaced
            self._table_reader = InMemoryReader(*arguments, report=self._report_once)
        return self._table_reader.read(item, newest_row_count) or (as_numbers(item, self._what), 0)

    def _read_file(self, path: Path, newest_row_count: int | None) -> tuple[np.ndarray, int]:
        from edgernn.tables.series import read_readings

        readings = read_readings(
            path,
            self._names,
            "--column",
            self._channel_count,
            self._evenly_spaced,
            newest_row_count=newest_row_count,
            reports_notice=False,
        )
        if readings.notice:
            self._report_once(str(path), readings.notice)
        return readings.values, readings.older_row_count

    def _report_once(self, table_name: str, notice: str) -> None:
        if notice not in self._reported_notices:
            self._reported_notices.add(notice)
            report_notice(f"{table_name}: {notice}")
