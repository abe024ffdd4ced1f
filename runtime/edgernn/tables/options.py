"""The options that settle how an ambiguous table is read."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

NO_TIME_COLUMN = "none"


class TableOptions(NamedTuple):
    """None means that the value is inferred from the table."""

    time_column: str | None = None
    """A column name, or NO_TIME_COLUMN to read the rows as one series of consecutive timesteps, oldest first."""
    date_format: str | None = None
    """A `strptime` format."""
    decimal: str | None = None
    label_case: str | None = None
    """Whether labels that differ only in letter case are one class ("merge") or several ("keep")."""


_DEFAULT_OPTIONS = TableOptions()
_options = ContextVar("table_options", default=_DEFAULT_OPTIONS)
get_table_options = _options.get


@contextmanager
def use_table_options(**options: str | None) -> Iterator[None]:
    """Override fields of TableOptions for the tables that the current context reads."""
    with _options.set(_options.get()._replace(**options)):
        yield
