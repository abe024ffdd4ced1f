"""Read a model's channels from in-memory tables, resolving the layout once for each set of column names."""

from collections.abc import Callable, Hashable

import numpy as np

from edgernn.errors import InputError
from edgernn.tables.frames import convert_table
from edgernn.tables.layout import Layout, check_summary_row, resolve_layout
from edgernn.tables.options import get_table_options
from edgernn.tables.series import parse_channels, select_rows
from edgernn.tables.typed import TypedTable

_MAX_CACHED_LAYOUTS = 64
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)


class InMemoryReader:
    def __init__(
        self, names: list[str], channel_count: int, what: str, evenly_spaced: bool, report: Callable[[str, str], None]
    ) -> None:
        """`report` is called with a table's name and the notice of its unused columns."""
        self._names, self._channel_count, self._what, self._evenly_spaced = names, channel_count, what, evenly_spaced
        self._report = report
        self._layouts: dict[Hashable, tuple[Layout, str]] = {}

    def read(self, item: object, newest_row_count: int | None) -> tuple[np.ndarray, int] | None:
        """The newest rows, oldest first, and the number of older rows. None if `item` is not a table."""
        if (converted := convert_table(item, self._what, self._names, self._channel_count)) is None:
            return None
        table, is_single_column = converted
        values = self._read_table(table, newest_row_count)
        return values[:, 0] if is_single_column else values, table.row_count - len(values)

    def _read_table(self, table: TypedTable, newest_row_count: int | None) -> np.ndarray:
        if not table.row_count:
            raise InputError(f"{table.name} is empty; pass at least one row")
        key = (*table.columns, table.index_level_count, table.has_header, table.row_count == 1, get_table_options())
        if (cached := self._layouts.get(key)) and cached[1] == _describe_time_type(table, cached[0]):
            try:
                return self._read_values(table, cached[0], newest_row_count)
            except InputError:
                pass  # the columns may have other roles in this table
        layout = resolve_layout(table, self._names, self._channel_count, "--column")
        if not layout.time_source and table.row_count > 1:
            check_summary_row(table, (index for index in range(len(table.columns)) if index not in layout.channels))
        values = self._read_values(table, layout, newest_row_count)
        if layout.notice:
            self._report(table.name, layout.notice)
        if layout.is_reusable and len(self._layouts) < _MAX_CACHED_LAYOUTS:
            self._layouts[key] = layout, _describe_time_type(table, layout)
        return values

    def _read_values(self, table: TypedTable, layout: Layout, newest_row_count: int | None) -> np.ndarray:
        rows, _ = select_rows(table, layout, self._evenly_spaced, newest_row_count)
        return parse_channels(table, layout.channels, None, rows)


def _describe_time_type(table: TypedTable, layout: Layout) -> str:
    """The dtype kind or the text pattern of the time column. A cached layout holds only while that stays the same."""
    if layout.time_source is None:
        return ""
    cells = table[layout.time_source.indices[0]].cells
    return "text " + cells[0].translate(_DIGITS_TO_ZERO) if isinstance(cells, list) else cells.dtype.kind
