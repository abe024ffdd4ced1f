"""Find the column of names and the column of ids in a table of labels or tokens."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from edgernn.errors import InputError
from edgernn.tables.reader import table_of_text
from edgernn.tables.table import Row, name_key
from edgernn_build.converter.loading.companions.stand_ins import CONTAINER_COST, Budget, Frame

# Header keys. Of several name columns, the one that matches the earliest pattern is used.
_NAME_HEADERS = (
    r"(label|class|category|tag|intent|display)_?names?",
    r"labels?|words?|tokens?|vocab|vocabulary",
    r"names?",
    r"class|classes|category|categories|tags?|intents?|chars?|characters?|symbols?|terms?",
)
_ID_HEADER = re.compile(r"(\w+_|class|label|word|token)?(id|ids|idx|index)|code|number|num|no\.?|#|label|class")
_OTHER_HEADER = re.compile(r"id|idx|index|desc|description|notes?|comments?|weight")
_COUNT_HEADER = re.compile(r"(^|_)counts?($|_)|freq|support|samples|examples|occurrences")
_ROW_NUMBER_HEADER = re.compile(r"|unnamed:_0")  # the index that pandas writes
_ID = re.compile(r"\s*\+?(\d{1,10})(?:[.,]0{1,2})?\s*", re.ASCII)
_MAX_TITLE_ROWS = 20


@dataclass(frozen=True)
class Entries:
    names: Sequence[object]
    ids: list[int] | None = None
    """None if the names are in the order of their ids."""


def parse_id(value: object) -> int | None:
    match = _ID.fullmatch(str(value)) if type(value) in (str, int, float) else None
    return int(match[1]) if match else None


def is_name_header(cell: object) -> bool:
    return any(re.fullmatch(pattern, name_key(str(cell))) for pattern in _NAME_HEADERS)


def _is_id_header(cell: str) -> bool:
    return bool(_ID_HEADER.fullmatch(name_key(cell))) and not is_name_header(cell)


def read_text_table(text: str) -> Entries:
    """Read delimited `text`, which may have title rows, a header and extra columns."""
    lines = text.split("\n")
    max_width = max(sum(map(line.count, ",;\t|")) for line in lines)
    Budget().spend(len(lines) * (CONTAINER_COST + max_width))  # each row is padded to the header's width
    rows = _split_rows(text)
    if len(rows) == 1 and not rows[0].problem:  # all the names on one line
        if any(map(is_name_header, rows[0].cells)) and any(map(_is_id_header, rows[0].cells)):
            raise ValueError("it has no rows under its header")
        return Entries([cell for cell in rows[0].cells if cell])
    start, has_header = _find_first_row(rows)
    if problem_row := next((row for row in rows[start:] if row.problem), None):
        raise ValueError(f"line {problem_row.line}: {problem_row.problem}")
    header = rows[start].cells if has_header else None
    body = [row.cells for row in rows[start + has_header :]]
    columns = list(zip(*body, strict=True))
    return select_entries(Frame(header or (), columns))


def select_entries(table: Frame) -> Entries:
    """`table.column_names` is empty if there is no header."""
    names, columns = list(table.column_names), list(table.columns)
    if table.index is not None:
        names, columns = ["", *names], [table.index, *columns]
    headers: Sequence[str | None] = [name_key(str(name)) for name in names] if names else [None] * len(columns)
    indices = [index for index, column in enumerate(columns) if any(cell not in ("", None) for cell in column)]
    ids_by_index = {index: ids for index in indices if (ids := _parse_ids(columns[index]))}
    name_index = _select_name_column(headers, columns, indices, set(ids_by_index))
    ids_by_index.pop(name_index, None)
    other_columns = {index: header for index in indices if index != name_index and (header := headers[index])}
    ids = _select_ids(headers, ids_by_index)
    for index, header in other_columns.items():
        is_id_column = _ID_HEADER.fullmatch(header) and any(parse_id(cell) is not None for cell in columns[index])
        if is_id_column and index not in ids_by_index:
            value = next(cell for cell in columns[index] if parse_id(cell) is None)
            raise ValueError(f"its column {names[index]!r} has {value!r}, which is not a whole number from 0")
        if ids is None and _COUNT_HEADER.search(header):
            raise ValueError(f"its column {names[index]!r} holds counts, not ids")
    if ids is None and not names and len(indices) > 1:
        raise ValueError("none of its columns has a whole number in every row, and it has no header")
    return Entries(columns[name_index], ids)


def _split_rows(text: str) -> list[Row]:
    """Return rows of equal length, including any header. A cell is stripped, unless it is only a space."""
    try:
        table = table_of_text(iter([text]), "the table", ())
        rows = [*([Row(0, table.columns)] if table.has_header else []), *table.rows]
    except InputError as error:
        raise ValueError(str(error)) from None
    lines = text.split("\n")
    separator = re.escape(table.separator or ",")
    space_cell = re.compile(rf'(^|{separator})(" "| )({separator}|$)')
    if table.has_header:  # the header has no line number
        end = rows[1].line - 1 if len(rows) > 1 else len(lines)
        rows[0] = rows[0]._replace(line=max((n for n in range(end) if lines[n].strip()), default=0) + 1)

    def strip_cells(row: Row) -> Row:
        cells = [cell.strip(" \t\xa0") or cell[:1] for cell in row.cells]
        if "" in cells and " " not in cells and space_cell.search(lines[row.line - 1]):  # the reader strips the space
            cells[cells.index("")] = " "
        return row._replace(cells=cells)

    return list(map(strip_cells, rows))


def _find_first_row(rows: list[Row]) -> tuple[int, bool]:
    """Return the index of the first row after any title, and whether it is a header."""
    last_rows = rows[max(1, len(rows) - _MAX_TITLE_ROWS, len(rows) // 2) :]
    id_indices = [
        index
        for index in range(len(rows[0].cells))
        if 2 * sum(parse_id(row.cells[index]) is not None for row in last_rows) > len(last_rows)
    ]
    min_cell_count = min(2, _count_cells(rows[-1]))  # a title has one cell
    first_rows = rows[:_MAX_TITLE_ROWS]
    id_counts = [sum(parse_id(row.cells[index]) is not None for index in id_indices) for row in first_rows]
    for start, row in enumerate(first_rows):
        has_known_header = any(map(is_name_header, row.cells)) or any(map(_is_id_header, row.cells))
        if _is_pandas_header(row.cells, rows[start + 1 :]) or (
            has_known_header and _count_cells(row) >= min_cell_count and not id_counts[start]
        ):
            return start, True
        if id_counts[start] and (_count_cells(row) >= min_cell_count or row.cells[:2] in (["", "0"], ["0", ""])):
            return max(start - 1, 0), start > 0
    return 0, False


def _count_cells(row: Row) -> int:
    return sum(map(bool, row.cells))


def _is_pandas_header(cells: list[str], following_rows: list[Row]) -> bool:
    """pandas numbers unnamed columns from 0, which resembles a row of data."""
    if cells == ["", "0"]:  # or TextVectorization's padding token
        return not following_rows or following_rows[0].cells != ["[UNK]", "1"]
    if cells == ["0", "1"]:  # or a name that is a digit, if no other row has its id
        columns = zip(*(row.cells for row in following_rows))
        return any(cell in column and _parse_ids(column) for cell, column in zip(cells, columns))
    return cells == ["", "0", "1"]


def _parse_ids(column: Sequence[object]) -> list[int] | None:
    ids = [number for cell in column if (number := parse_id(cell)) is not None]
    return ids if len(ids) == len(column) else None


def _select_name_column(
    headers: Sequence[str | None], columns: Sequence[Sequence[object]], indices: list[int], integer_indices: set[int]
) -> int:
    text_indices = [index for index in indices if index not in integer_indices]
    if not any(is_name_header(headers[index]) for index in indices) and any(map(is_name_header, headers)):
        raise ValueError(f"its column {next(filter(is_name_header, headers))!r} is empty")
    candidates = [index for index in text_indices or indices if not _OTHER_HEADER.fullmatch(headers[index] or "")]
    for pattern in _NAME_HEADERS:
        if matches := [index for index in candidates if re.fullmatch(pattern, headers[index] or "")]:
            return matches[0]
    if len(candidates) > 1 and text_indices:  # a column of names has distinct values that are not all numbers
        candidates = [index for index in candidates if _may_hold_names(columns[index])]
    if len(candidates) == 1:
        return candidates[0]
    if not indices:
        raise ValueError("it has no rows under its header")
    cause = "several columns may hold the names" if len(candidates) > 1 else "no column holds names"
    raise ValueError(f"{cause}; give it a header with `label` (or `token`) above the names and `id` above the ids")


def _may_hold_names(column: Sequence[object]) -> bool:
    cells = list(map(str, column))
    return len(set(cells)) == len(cells) and not all(re.fullmatch(r"[\d.,:/%+-]*", cell) for cell in cells)


def _select_ids(headers: Sequence[str | None], ids_by_index: dict[int, list[int]]) -> list[int] | None:
    """Prefer a column with the header of ids, then a permutation of 0 to n - 1 or 1 to n, then pandas's row numbers."""
    named: list[list[int]] = []
    unnamed: list[list[int]] = []
    row_numbers: list[list[int]] = []
    has_counts = False
    for index, ids in ids_by_index.items():
        header = headers[index]
        if header is not None and _ROW_NUMBER_HEADER.fullmatch(header):
            row_numbers.append(ids)
        elif header and _COUNT_HEADER.search(header):
            has_counts = True
        else:
            (named if header and _ID_HEADER.fullmatch(header) else unnamed).append(ids)
    candidates = named or unnamed or ([] if has_counts else row_numbers)
    if len(candidates) > 1:
        candidates = [ids for ids in candidates if _is_permutation(ids)] or candidates
    if any(ids != candidates[0] for ids in candidates):
        raise ValueError("several of its columns may hold the ids; give only one of them the header `id`")
    return candidates[0] if candidates else None


def _is_permutation(ids: list[int]) -> bool:
    return (first := min(ids)) <= 1 and sorted(ids) == list(range(first, first + len(ids)))
