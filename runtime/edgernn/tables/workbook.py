"""Read a sheet of an Excel workbook as a table. A row's line is its number in the sheet."""

import io
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain, islice

from edgernn.errors import InputError
from edgernn.extras import import_media
from edgernn.tables.header import HEAD_ROWS, table_from_grid
from edgernn.tables.table import Row, Table, name_key


def workbook_table(source: io.BufferedIOBase, name: str, expected: set[str]) -> Table:
    """The only visible sheet with anything on it, or else the only one with an expected column."""
    openpyxl = import_media("openpyxl", "reading an .xlsx file")
    try:
        sheets = openpyxl.load_workbook(source, read_only=True, data_only=True).worksheets
    except Exception as error:  # openpyxl lets the errors of zipfile and of its XML parser through
        raise _unreadable(name, error) from None
    tables = {}
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs state a size that leaves rows out
        rows = _rows(sheet.iter_rows(values_only=True), name)
        if sheet.sheet_state == "visible" and (head := list(islice(rows, HEAD_ROWS))):
            tables[sheet.title] = table_from_grid(name, head, chain(head, rows), expected)
    if not tables:
        raise InputError(f"{name} is empty; add a header and some rows")
    likely = [table for table in tables.values() if expected & set(map(name_key, table.columns))]
    candidates = likely or list(tables.values())
    if len(candidates) > 1:
        raise InputError(f"{name} has the sheets {list(tables)}; save the one to read in a file of its own")
    return candidates[0]


def _rows(sheet_rows: Iterable[tuple[object, ...]], name: str) -> Iterator[Row]:
    try:
        for number, values in enumerate(sheet_rows, 1):
            cells = ["" if value is None else _text(value) for value in values]
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield Row(number, cells)
    except Exception as error:
        raise _unreadable(name, error) from None


def _text(value: object) -> str:
    """Excel gives a plain date the time 00:00, which would hide a column of times beside it."""
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime) else str(value)


def _unreadable(name: str, error: Exception) -> InputError:
    return InputError(f"cannot read {name} as a workbook ({error}); save it again as .xlsx or CSV")
