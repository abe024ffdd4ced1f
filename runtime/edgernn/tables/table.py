"""A table as every reader gives it: named columns, and rows of text that know their line."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from edgernn.errors import InputError


class Row(NamedTuple):
    line: int
    cells: list[str]
    problem: str | None = None


class Header:
    """Finds a table's columns by name."""

    name: str
    columns: list[str]
    has_header: bool

    def find(self, given: str | None, usual: Sequence[str]) -> int | None:
        """The column that the user named, or else the only one with a usual name."""
        if given:
            return self.index_of(given)
        found = [index for index, column in enumerate(self.columns) if name_key(column) in usual]
        return found[0] if len(found) == 1 else None

    def index_of(self, name: str) -> int:
        exact = [index for index, column in enumerate(self.columns) if column == name]
        found = exact or [index for index, column in enumerate(self.columns) if name_key(column) == name_key(name)]
        if len(found) != 1:
            problem = f"{len(found)} columns named" if found else "no column"
            raise InputError(f"{self.name} has {problem} {name!r}; it has {self.columns!r:.1000}")
        return found[0]

    def not_obvious(self, what: str, option: str) -> InputError:
        found = f"the columns {self.columns}" if self.has_header else f"no header, so its columns are {self.columns}"
        return InputError(f"{self.name} has {found}; name the one with {what} with {option}")


@dataclass
class Table(Header):
    name: str
    columns: list[str]
    rows: Iterator[Row]
    has_header: bool = True
    """Without one, the columns are named "1", "2" and so on."""
    separator: str | None = None
    """None for JSON and workbooks."""
    has_decimal_commas: bool = False
    """Whether the file's conventions suggest them: semicolons, or tabs beside dates such as 31.01.2024."""
    skips_blank_rows: bool = True
    has_arrived: Callable[[], bool] = lambda: True
    """False if asking for the next row may mean waiting for a pipe."""

    def peek(self, count: int) -> list[Row]:
        """The readable rows among the next `count`, which stay in `rows`."""
        head = list(islice(self.rows, count))
        if not head:
            raise self._no_rows()
        self.rows = chain(head, self.rows)
        if readable := [row for row in head if not row.problem]:
            return readable
        raise self.bad_row(head[0].line, str(head[0].problem))

    def checked_rows(self) -> Iterator[Row]:
        """Raises at the first row that cannot be read."""
        for row in self.rows:
            if row.problem:
                raise self.bad_row(row.line, row.problem)
            yield row

    def good_rows(self) -> list[Row]:
        if rows := list(self.checked_rows()):
            return rows
        raise self._no_rows()

    def bad_row(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}")

    def _no_rows(self) -> InputError:
        return InputError(f"{self.name} has no rows under its header; add some")


def name_key(name: str) -> str:
    """Names that differ only in case, spaces, hyphens and underscores have the same key."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
