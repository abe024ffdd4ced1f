"""The one parser of numbers as people write them: 1234.5, "1,234.50", "1.234,5", "1 234,5" or "$5"."""

import math
import re
from collections.abc import Iterable

from edgernn.tables.options import get_table_options

_FULL_WIDTH = {code + 0xFEE0: code for code in b"+,-."}  # Python reads full-width digits by itself
_PLAIN_SIGNS = {0x2212: "-", **_FULL_WIDTH, **dict.fromkeys(map(ord, "$€£¥₹"))}
_DOLLAR_PREFIX = re.compile(r"[A-Z]{1,2}\$")  # such as R$ and US$
_SPACE_IN_THOUSANDS = re.compile(r"(?<=\d)[ \u00a0\u2009\u202f'\u2019](?=\d{3}(?!\d))")


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}([{thousands}]\d\d)*([{thousands}]\d{{3}})+|\d+"  # India groups by twos
    return re.compile(rf"[-+]?(({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?")


_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def is_number(cell: str) -> bool:
    return bool(_possible_marks(_bare(cell)))


def infer_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that --decimal names, or else that of the first cell that is a number under only one mark."""
    marks = (_possible_marks(_bare(cell)) for cell in cells if "," in cell or "." in cell)
    return get_table_options().decimal or next((mark for mark in marks if len(mark) == 1), None)


class NumberParser:
    """Reads cells that share one decimal mark. Whether "1,200" is 1.2 or 1200 is inferred from the others."""

    def __init__(self, cells: Iterable[str], separator: str | None = None, decimal_mark: str | None = None) -> None:
        """`separator` is the file's. Semicolons come with decimal commas, so there "1.200" is ambiguous too."""
        self._doubts_points = separator == ";"
        self._mark = decimal_mark or infer_decimal_mark(cells)

    def parse(self, cell: str) -> float:
        """Raises ValueError with a message for the user."""
        if self._mark == "." and "_" not in cell:
            try:
                if math.isfinite(value := float(cell)):
                    return value
            except ValueError:
                pass
        text = _bare(cell)
        mark = self._decimal_mark(text, cell.strip())
        value = float(text.replace("," if mark == "." else ".", "").replace(",", "."))
        if not math.isfinite(value):
            raise ValueError(f"{cell.strip()!r} is too large a number; check it")
        return value

    def _decimal_mark(self, text: str, cell: str) -> str:
        if text.isdecimal():
            return "."
        marks = _possible_marks(text)
        if not marks:
            raise ValueError(f"{cell!r:.60} is not a number; fill in the reading")
        if len(marks) == 1 and self._mark is None:
            self._mark = marks
        if self._mark:
            if self._mark not in marks:
                source = "that --decimal names; correct it" if get_table_options().decimal else "of the others; use one"
                raise ValueError(f"{cell!r} does not have the decimal mark {self._mark!r} {source}")
            return self._mark
        if "," in text or ("." in text and self._doubts_points):
            sign = "comma" if "," in text else "point"
            remedy = "pass --decimal, or write it as in 1200 or 1.2"
            raise ValueError(f"the {sign} in {cell!r} may mark decimals or thousands; {remedy}")
        return "."


def parse_list(text: str) -> list[float]:
    """Numbers on one line. Commas separate them, unless semicolons or spaces do. Raises ValueError."""
    cells = re.split(r"\s*;\s*|,?\s+", text.strip().rstrip(",;"))
    with_comma = [cell for cell in cells if "," in cell]
    mixes_separators = ";" not in text and re.search(r",\s", text)  # as in "1,2, 3" but also "1,200, 1,300"
    if len(cells) == 1 or (mixes_separators and not all(_PATTERNS["."].fullmatch(cell) for cell in with_comma)):
        cells = [part for cell in cells for part in cell.split(",")]
    return list(map(NumberParser(cells).parse, cells))


def _bare(cell: str) -> str:
    text = _SPACE_IN_THOUSANDS.sub("", _DOLLAR_PREFIX.sub("", cell).translate(_PLAIN_SIGNS).strip())
    if text[-1:] == "-" or (text[:1] == "(" and text[-1:] == ")"):  # as accountants write a minus
        return "-" + text[:-1].removeprefix("(")
    return text


def _possible_marks(text: str) -> str:
    """The decimal marks under which `text` is a number: none, one or both."""
    if len(text) > 400:
        return ""
    return "".join(mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(text))
