"""The column-oriented table to which files, DataFrames, dicts and records are converted."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice

import numpy as np

from edgernn.errors import InputError
from edgernn.tables.numbers import NumberParser, infer_decimal_mark, is_number
from edgernn.tables.table import Header, Row, Table

type Cells = np.ndarray | list[str]
"""A one-dimensional array of numbers, datetime64 or timedelta64, or else text with "" for a missing value."""

SAMPLE_ROWS = 2000
"""The number of leading rows from which the role of each column is inferred."""
ALL_ROWS = slice(None)
_TYPE_SAMPLE_ROWS = 200
_BOOLEANS = {"true": "1", "false": "0"}


class CellError(ValueError):
    """A cell that is invalid for its column's role. The table turns `row_index` into a line number."""

    def __init__(self, row_index: int, problem: str) -> None:
        super().__init__(problem)
        self.row_index = row_index


class Column:
    def __init__(self, name: str, cells: Cells, separator: str | None) -> None:
        self.name, self.cells, self._separator = name, cells, separator

    @cached_property
    def text_sample(self) -> list[str]:
        """The first non-empty cells of a text column."""
        if isinstance(self.cells, np.ndarray):
            return []
        return list(islice(filter(None, map(str.strip, self.cells[:SAMPLE_ROWS])), _TYPE_SAMPLE_ROWS))

    @cached_property
    def is_numeric(self) -> bool:
        """Whether most of the non-empty cells are numbers."""
        if isinstance(self.cells, np.ndarray):
            return self.cells.dtype.kind in "iuf" and not np.isnan(self.cells[:SAMPLE_ROWS]).all()
        return 2 * sum(map(is_number, self.text_sample)) > len(self.text_sample)

    @cached_property
    def number_sample(self) -> np.ndarray:
        """The finite numbers among the first cells of a numeric column, from which its role is inferred."""
        if not self.is_numeric:
            return np.empty(0)
        if isinstance(self.cells, np.ndarray):
            sample = self.cells[:SAMPLE_ROWS].astype(np.float64)
            return sample[np.isfinite(sample)]
        numbers, parser = [], NumberParser((), decimal_mark=self.likely_decimal_mark)
        for cell in self.cells[:SAMPLE_ROWS]:
            with suppress(ValueError):
                numbers.append(parser.parse(cell))
        return np.array(numbers)

    @cached_property
    def is_integer(self) -> bool:
        return bool(len(self.number_sample)) and not (self.number_sample % 1).any()

    @cached_property
    def decimal_mark(self) -> str | None:
        """None if the column's own cells do not determine it."""
        return None if isinstance(self.cells, np.ndarray) else infer_decimal_mark(self.cells)

    @property
    def likely_decimal_mark(self) -> str:
        """For uses that do not depend on the scale of the numbers, such as their order."""
        return self.decimal_mark or ("," if self._separator == ";" else ".")

    def list_cells(self, rows: slice = slice(SAMPLE_ROWS)) -> Sequence[object]:
        """Cells that can be compared and hashed. A missing one is None or ""."""
        cells = self.cells[rows]
        if isinstance(cells, list):
            return [cell.strip() for cell in cells]
        return [None if cell != cell else cell for cell in cells.tolist()]  # NaN differs from itself

    def format_cell(self, row_index: int) -> str:
        return re.sub(r"(T00:00:00)?\.0+$|T00:00:00$", "", str(self.cells[row_index]).strip())

    def parse_numbers(self, decimal_mark: str | None, rows: slice = ALL_ROWS) -> np.ndarray:
        """The cells in `rows` as numbers. Raises CellError."""
        cells = self.cells[rows]
        if isinstance(cells, np.ndarray):
            if cells.dtype.kind not in "biuf":
                raise CellError(0, f"{self.format_cell(0)!r} is not a number")
            return cells
        text = "".join(cells)
        if "_" not in text and (decimal_mark == "." or "." not in text):
            with suppress(ValueError):
                if np.isfinite(numbers := np.fromiter(map(float, cells), np.float64, len(cells))).all():
                    return numbers
        parser, numbers = NumberParser((), self._separator, decimal_mark), np.empty(len(cells))
        for offset, cell in enumerate(cells):
            try:
                numbers[offset] = parser.parse(_BOOLEANS.get(cell.strip().lower(), cell))
            except ValueError as error:
                raise CellError(range(len(self.cells))[rows][offset], str(error)) from None
        return numbers


class TypedTable(Header):
    """Columns are loaded on first use, so that an unused column of a DataFrame is never converted."""

    lines: list[int] | None = None
    """The line number of each row of a file."""
    separator: str | None = None
    """The separator whose convention for the decimal mark the file follows."""
    index_level_count = 0
    """The last columns are the levels of a pandas index."""

    def __init__(
        self, name: str, columns: list[str], row_count: int, load: Callable[[int, slice], Cells], has_header: bool
    ) -> None:
        self.name, self.columns, self.row_count, self.has_header = name, columns, row_count, has_header
        self.load_cells = load
        self._loaded: dict[int, Column] = {}

    def __getitem__(self, index: int) -> Column:
        if (column := self._loaded.get(index)) is None:
            column = Column(self.columns[index], self.load_cells(index, ALL_ROWS), self.separator)
            self._loaded[index] = column
        return column

    def is_index_level(self, index: int) -> bool:
        return index >= len(self.columns) - self.index_level_count

    def create_row_error(self, row_index: int, problem: str) -> InputError:
        location = f"row {row_index}" if self.lines is None else f"line {self.lines[row_index]}"
        return InputError(f"{self.name}, {location}: {problem}")

    def describe_remedy(self, option: str, in_memory_remedy: str) -> str:
        """Only a file can come from the command line."""
        return in_memory_remedy if self.lines is None else f"pass {option}"

    def select_decimal_mark(self, index: int, time_indices: Collection[int]) -> str | None:
        """The column's own decimal mark. If all its cells are ambiguous, that of the other columns of measurements.

        Those must agree. They outvote the convention of the file's separator only if they also have three decimals.
        """
        if (own_mark := self[index].decimal_mark) or self.separator is None:
            return own_mark
        unconventional_mark = {";": ".", ",": ","}.get(self.separator)
        marks = set()
        for other in (self[other] for other in range(len(self.columns)) if other not in time_indices):
            if other.is_numeric and (mark := other.decimal_mark) and len(set(other.text_sample)) > 1:
                has_three_decimals = any(cell[-4:-3] == mark for cell in other.text_sample)
                if mark != unconventional_mark or has_three_decimals:
                    marks.add(mark)
        return marks.pop() if len(marks) == 1 else None


def convert_rows(table: Table, rows: list[Row]) -> TypedTable:
    """Some rows of a file, by column."""
    lines = [row.line for row in rows]
    return convert_cells(table, lines, lambda index, selection: [row.cells[index] for row in rows[selection]])


def convert_cells(table: Table, lines: list[int], load: Callable[[int, slice], Cells]) -> TypedTable:
    typed_table = TypedTable(table.name, table.columns, len(lines), load, table.has_header)
    typed_table.lines, typed_table.separator = lines, ";" if table.has_decimal_commas else table.separator
    return typed_table
