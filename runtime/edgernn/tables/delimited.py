"""Read CSV and TSV, so that a stray quotation mark spoils at most its own line."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from edgernn.errors import InputError
from edgernn.tables.header import HEAD_ROWS, table_from_grid, usual_width
from edgernn.tables.numbers import is_number
from edgernn.tables.table import Row, Table, name_key
from edgernn.tables.text import Lines, line_problem

ONE_COLUMN = "\x1f"  # a separator that text does not hold
_STRAY_QUOTE = "a quotation mark opens a cell and is not closed where the cell ends; remove it, or double it"
_DOTTED_DATE = re.compile(r"(^|\t)\d\d?\.\d\d?\.\d{4}")
_LONG_CELL_LINES = 20


def delimited_table(lines: Lines, name: str, expected: set[str]) -> Table:
    """The layout is decided from the lines that have arrived, and from at least two."""
    while len(head := _filled_lines(lines)) < 2 and lines.read_more():
        pass
    if not head:
        raise InputError(f"{name} is empty; add a header and some rows")
    if problem := line_problem(head[0]):
        raise InputError(f"{name}, line 1: {problem}")
    splitter = _Splitter(_separator(head, expected), head)
    copy = Lines(iter([]))
    copy.waiting.extend(islice(lines.waiting, 10 * HEAD_ROWS))
    first_rows = list(islice(splitter.rows(copy), HEAD_ROWS))
    if not first_rows:
        raise InputError(f"{name} is empty; add a header and some rows")
    table = table_from_grid(name, first_rows, splitter.rows(lines), expected)
    has_decimal_commas = splitter.separator == ";" or (
        splitter.separator == "\t" and any(map(_DOTTED_DATE.search, head))
    )
    return replace(
        table, separator=splitter.separator, has_decimal_commas=has_decimal_commas, has_arrived=lines.has_arrived
    )


def _filled_lines(lines: Lines) -> list[str]:
    return list(islice((line for _, line in lines.waiting if line.strip()), HEAD_ROWS))


def _separator(head: list[str], expected: set[str]) -> str:
    first, *rest = head
    if stated := re.fullmatch(r'"?sep=([,;|\t])"?\s*', first):
        return stated[1]
    if name_key(first.strip('"')) in expected:
        return ONE_COLUMN
    if rest and all(map(is_number, rest)) and not any(" " in line.strip() for line in rest):
        # One column with commas in its numbers, unless the header names two, or there is none to tell.
        has_plain_number = any("," not in line for line in rest)
        if "," not in first or (is_number(first) and has_plain_number):
            return ONE_COLUMN

    def agreement(separator: str) -> float:
        # Line by line as well, so that a stray quotation mark does not hide the separator.
        alone = [cells for line in head for cells in _split_leniently([line], separator)]
        return max(_agreement(alone), _agreement(_split_leniently(head, separator)))

    best = max("\t;,|", key=agreement)
    return best if agreement(best) else ONE_COLUMN


def _agreement(rows: list[list[str]]) -> float:
    """The share of rows that have the same number of cells, if that is more than one."""
    width, count = usual_width(rows)
    return (count if width > 1 else sum(len(cells) == len(rows[0]) > 1 for cells in rows)) / max(len(rows), 2)


def _split_leniently(lines: list[str], separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True))
    return rows


class _Splitter:
    def __init__(self, separator: str, head: list[str]) -> None:
        self.separator = separator
        plain = _split_leniently(head, separator)
        self._width, _ = usual_width(plain)
        self._known_cells = {
            (index, _shape(cell)) for cells in plain for index, cell in enumerate(cells) if cell.strip()
        }

    def rows(self, lines: Lines) -> Iterator[Row]:
        separator, spaced = self.separator, self.separator + " "
        for number, line in lines:
            if '"' in line:
                row = self._quoted_row(number, line, lines)
            else:
                cells = line.split(separator)
                row = Row(number, [c.lstrip(" ") for c in cells] if spaced in line else cells, line_problem(line))
            # pandas writes a missing value in a single column as "", which is a row and not a blank line.
            if row.problem or any(map(str.strip, row.cells)) or (line == '""' and self._width == 1):
                yield row

    def _quoted_row(self, number: int, line: str, lines: Lines) -> Row:
        if problem := line_problem(line):
            return Row(number, [], problem)
        taken = [(number, line)]

        def text() -> Iterator[str]:
            yield line + "\n"
            for following in lines:
                taken.append(following)
                yield following[1] + "\n"

        try:
            cells = next(csv.reader(text(), delimiter=self.separator, strict=True, skipinitialspace=True))
            if len(taken) == 1 or not self._are_rows([text for _, text in taken]):
                return Row(number, cells, line_problem("".join(cells)))
        except csv.Error:
            if len(line) > csv.field_size_limit():
                problem = f"a cell is over {csv.field_size_limit():,} characters; shorten it"
        lines.waiting.extendleft(reversed(taken[1:]))
        if self.separator == "\t":  # such files are often unquoted, with quotation marks as plain text
            return Row(number, line.split("\t"))
        if len(taken) == 1 and not problem and re.search(rf'" +({re.escape(self.separator)}|$)', line):
            return Row(number, _split_leniently([line], self.separator)[0])  # only padding after the closing mark
        return Row(number, [], problem or _STRAY_QUOTE)

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether the lines of one quoted cell are really whole rows, caught between two stray marks."""
        fitting = [cells for line in lines if len(cells := line.split(self.separator)) == self._width]
        if self.separator != "\t" and len(lines) < _LONG_CELL_LINES:
            # Prose has commas too, so a short run must also have cells like the others in their columns.
            fitting = [cells for cells in fitting if self._width > 1 and self._is_familiar(cells)]
        return len(fitting) > 0.8 * len(lines)

    def _is_familiar(self, cells: list[str]) -> bool:
        return any((index, _shape(cell)) in self._known_cells for index, cell in enumerate(cells))


def _shape(cell: str) -> str:
    """The same for all numbers or dates of one form, and for copies of one label."""
    return re.sub(r"\d+", "0", cell.strip()[:100])
