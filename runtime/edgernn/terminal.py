"""Lay out what the commands print, and keep users' text as text wherever it is written."""

import math
import sys
import unicodedata

# Python calls these unprintable, but they are ordinary spaces, and the joiners of emoji and of many scripts.
_HARMLESS = frozenset("\u00a0\u2009\u202f\u3000\u200c\u200d")


def printable(text: str) -> str:
    """Spell out control characters, which could move a terminal's cursor or break a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in _HARMLESS else ascii(char)[1:-1] for char in text)


def spreadsheet_safe(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def table(rows: list[list[str]], align: str = "") -> str:
    """`align` has a "<" or a ">" for each column. The default is "<"."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(width_of, column)) for column in zip(*rows)]

    def padded(cell: str, width: int, side: str) -> str:
        gap = " " * (width - width_of(cell))
        return gap + cell if side == ">" else cell + gap

    return "\n".join("  ".join(map(padded, row, widths, align.ljust(len(row)))).rstrip() for row in rows)


def width_of(text: str) -> int:
    """In a terminal's columns, of which a Chinese character takes two and an accent none."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def shortened(text: str, width: int) -> str:
    text = printable(text[: 4 * width])
    if width_of(text) <= width:
        return text
    while text and width_of(text) > width - 3:
        text = text[:-1]
    return text + "..."


def significant(value: float, digits: int = 3, like: float | None = None) -> str:
    """With enough decimals to show so many digits of `value`, or of `like`, and never with an exponent."""
    size = abs(value if like is None else like)
    decimals = digits - 1 - math.floor(math.log10(size)) if 0 < size < math.inf else 0
    return f"{value:,.{max(decimals, 0)}f}"


def line_width() -> int:
    """That of the terminal, and 80 in a pipe."""
    import shutil

    return shutil.get_terminal_size().columns


def wrapped(text: str) -> str:
    import textwrap

    return textwrap.fill(printable(text), line_width(), break_long_words=False, break_on_hyphens=False)


def show_progress(text: str = "") -> None:
    """Rewrite one line on stderr, if that is a terminal. With no text, clear it."""
    if sys.stderr.isatty():
        sys.stderr.write(f"\r\x1b[K{shortened(text, line_width() - 1)}")
        sys.stderr.flush()
