"""Find the header in a grid of cells, which may have a title above it or no header at all."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from edgernn.tables.numbers import is_number
from edgernn.tables.table import Row, Table, name_key

HEAD_ROWS = 200
_TITLE_ROWS = 20
_MAX_HEADER_ROWS = 3
_DATE_OR_TIME = re.compile(r"\s*(\d{4}[-/]\d|\d+[-/.]\w+[-/.]\d|\d+:\d\d)")


def table_from_grid(name: str, head: list[Row], rows: Iterator[Row], expected: set[str]) -> Table:
    """`head` is a copy of the first of `rows`. `expected` holds the keys of names that the header may have."""
    if len(head) > 1 and re.fullmatch(r"```\w*", "".join(head[0].cells)):  # a Markdown code fence around the table
        fences = (head[0].cells, ["```"])
        head, rows = head[1:], (row for row in rows if row.cells not in fences)
    first = _first_full_row(head, expected)
    below = [row for row in head if row.line > first.line]
    if _is_data(first, below, expected):
        columns = [str(number + 1) for number in range(len(first.cells))]
        # With no header to mark the end of a title, a short row above may be data, and is reported.
        start = next(row.line for row in head if row.line == first.line or any(map(_is_value, row.cells)))
        return Table(name, columns, _fitted((row for row in rows if row.line >= start), len(columns)), False)
    header_rows = [first, *_find_further_header_rows(below)]
    first = max(header_rows, key=lambda row: sum(name_key(cell) in expected for cell in row.cells) * all(row.cells[1:]))
    # Files joined end to end repeat their header. In a single column, that could as well be a text.
    repeated = first.cells if len(first.cells) > 1 else None
    body = (row for row in rows if row.line > header_rows[-1].line and row.cells != repeated)
    return Table(name, [cell.strip() for cell in first.cells], _fitted(body, len(first.cells)))


def usual_width(rows: Iterable[list[str]]) -> tuple[int, int]:
    """The commonest number of cells, the larger on a tie, and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda item: item[::-1], default=(0, 0))


def _first_full_row(rows: list[Row], expected: set[str]) -> Row:
    width, _ = usual_width(row.cells for row in rows)
    for row in rows[:_TITLE_ROWS]:
        if sum(map(bool, row.cells)) >= min(width, 2):
            if _has_expected_name(row, expected):
                return row
            if len(row.cells) == width and all(_is_value(cell) for cell in row.cells if cell):
                break  # the data has begun
    filled, _ = usual_width(list(filter(None, row.cells)) for row in rows)
    full = (row for row in rows if len(row.cells) >= width and sum(map(bool, row.cells[1:])) >= filled - 1)
    return next(full, rows[0])


def _find_further_header_rows(below: list[Row]) -> list[Row]:
    """Rows of units or of further names between the first header row and data that is mostly numbers and dates."""
    for count, row in enumerate(below[:_MAX_HEADER_ROWS]):
        if row.problem or (value_count := sum(map(_is_value, row.cells))):
            is_numeric_row = not row.problem and value_count >= 2 and 2 * value_count > len(row.cells)
            return below[:count] if is_numeric_row else []
    return []


def _has_expected_name(row: Row, expected: set[str]) -> bool:
    # A column's number, which is its name in a file without a header, is no sign of a header.
    return any(name_key(cell) in expected and not re.fullmatch(r"\d\d?", cell.strip()) for cell in row.cells)


def _is_data(first: Row, below: list[Row], expected: set[str]) -> bool:
    """A header may hold a number, such as a year. It still has a word or a blank above a column of values."""
    if _has_expected_name(first, expected) or not any(map(_is_value, first.cells)):
        return False
    for index, cell in enumerate(first.cells):
        column = [row.cells[index] for row in below if index < len(row.cells)]
        if not _is_value(cell) and sum(map(_is_value, column)) > len(column) / 2:
            return False
    return True


def _is_value(cell: str) -> bool:
    return is_number(cell) or bool(_DATE_OR_TIME.match(cell))


def _fitted(rows: Iterable[Row], width: int) -> Iterator[Row]:
    for row in rows:
        if len(row.cells) == width:
            yield row
            continue
        problem = row.problem
        if not problem and any(cell.strip() for cell in row.cells[width:]):
            problem = f"it has {len(row.cells)} cells and the header {width}; quote cells that hold the separator"
        yield Row(row.line, (row.cells + [""] * width)[:width], problem)
