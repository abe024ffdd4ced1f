"""Parse a column of dates that are written as text, in each format that fits the whole column."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache, partial

import numpy as np

from edgernn.tables.date_spelling import is_dotted_clock, normalize_date
from edgernn.tables.options import get_table_options
from edgernn.tables.times import SECONDS_PER_DAY, Times, combine_fields, create_time_error, find_invalid_date
from edgernn.tables.typed import CellError

type _Token = tuple[str, int]
"""A number in a date with the fields that it can be, as letters of _FIELD_NAMES."""

_FIELD_NAMES = {"y": "year", "m": "month", "d": "day", "q": "quarter", "w": "week", "c": "year"}
"""The letter "c" is a year counted from 1, as in 3-12, and "e" the end of a fiscal year, as in 2023/24."""
_FIELD_ORDERS = ("ymd", "mdy", "dmy", "ym", "cm", "my", "md", "dm", "yq", "qy", "yw", "wy", "ye", "y", "m", "q")
# In English, German, French, Spanish, Italian, Portuguese and Dutch. Any unique prefix of three letters matches.
MONTH_NAMES = (
    "january januar janner janvier enero gennaio janeiro januari",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz mrz mars marzo marco maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
_WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_FILLER_WORDS = frozenset(("st", "nd", "rd", "th", "of", "at", "de", "t", "fy", "年", "月", "日", "년", "월", "일"))
_TOKEN = re.compile(r"(?<![^\W\d])[qwm]\d+|\d+|[^\W\d]+")
_CLOCK = re.compile(
    r"(?<!\d)(?P<hour>\d{1,4})(?=:\d\d|\s*[ap]\.?m\b)(:(?P<minute>\d\d))?(:(?P<second>\d\d))?(?P<fraction>[.,]\d+)?"
    r"\s*((?P<half>[ap])\.?m\b\.?)?\s*(?P<zone>z|utc|[a-z]{2,3}t)?\s*((?P<sign>[-+])(?P<offset>\d\d?(:?\d\d)?))?$",
    re.IGNORECASE,
)
_ISO_WITHOUT_ZONE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?", re.ASCII)
_DURATION = re.compile(r"\d+ days?,? \d+:")
_SUMMER_TIME_ZONE = re.compile(r"\w+dt|[cew]est|bst", re.IGNORECASE)
_MAX_DATE_LENGTH = 100
_LAST_TWO_DIGIT_YEAR = 45  # 45 is 2045, and 46 is 1946
_EPOCH = datetime(1970, 1, 1)


def parse_dates(cells: list[str]) -> list[Times]:
    """One result for each format that fits every cell: 01/02/03 has three. Raises CellError if none does."""
    date_format = get_table_options().date_format
    if not date_format and _ISO_WITHOUT_ZONE.fullmatch(cells[0]) and len(set(map(len, cells))) == 1:
        with suppress(ValueError):
            return [Times(np.array(cells, "M8[us]").view(np.int64), SECONDS_PER_DAY * 1e6)]
    results, errors = [], []
    texts = [cell.strip() for cell in cells]
    if not date_format and normalize_date(texts[0][:_MAX_DATE_LENGTH]) != texts[0]:
        texts = [normalize_date(text[:_MAX_DATE_LENGTH]) for text in texts]
    for parse_column in _list_parsers(texts, date_format):
        try:
            results.append(parse_column(texts))
        except CellError as error:
            errors.append(error)
    if not results:
        raise max(errors, key=lambda error: error.row_index, default=create_time_error(0, texts[0]))
    return results


def classify_date(text: str) -> str | None:
    """Returns "date" if `text` has a year, "clock" for a time of day, "partial" for another date, or else None."""
    if len(text) > _MAX_DATE_LENGTH:
        return None
    if date_format := get_table_options().date_format:
        with suppress(ValueError):
            datetime.strptime(text, date_format)
            return "date"
    date_text, clock_text = _split_clock(text := normalize_date(text))
    if clock_text and not date_text:
        return "clock"
    if orders := _list_field_orders(date_text):
        return "date" if all("y" in order for order in orders) or len(orders[0]) == 3 else "partial"
    if _find_weekday(text) is not None or _DURATION.match(text):
        return "partial"
    with suppress(ValueError):
        _parse_with_dateutil(text, dayfirst=False)
        return "date"
    return None


def parse_clocks(cells: Sequence[str]) -> np.ndarray:
    """Times of day, in seconds since midnight. Raises CellError."""
    seconds = {}
    for cell in dict.fromkeys(cells):
        text = cell.strip().replace(".", ":") if is_dotted_clock(cell.strip()) else cell.strip()
        if not _CLOCK.match(text):
            raise create_time_error(cells.index(cell), cell)
        seconds[cell] = _parse_clock(text)
    return np.array([seconds[cell] for cell in cells])


def expand_years[Years: (int, np.ndarray)](years: Years) -> Years:
    """Add the century to two-digit years."""
    return years + (years < 100) * 1900 + (years <= _LAST_TWO_DIGIT_YEAR) * 100


@lru_cache(256)
def find_month(word: str) -> int | None:
    letters = unicodedata.normalize("NFKD", word.strip(" .").lower()).encode("ascii", "ignore").decode()
    months = [month for month, names in enumerate(MONTH_NAMES, 1) if f" {letters}" in f" {names}"]
    return months[0] if len(letters) >= 3 and len(months) == 1 else None


def _find_weekday(word: str) -> int | None:
    word = word.strip(".").lower()
    return next((day for day, name in enumerate(_WEEKDAY_NAMES) if len(word) >= 3 and name.startswith(word)), None)


def _list_parsers(texts: list[str], date_format: str | None) -> Iterator[Callable[[list[str]], Times]]:
    first_text = texts[0]
    if len(first_text) > _MAX_DATE_LENGTH:
        return
    date_text, clock_text = _split_clock(first_text)
    if date_format:
        yield partial(_parse_each, lambda text: datetime.strptime(text, date_format))
    elif clock_text and not date_text:
        yield lambda texts: combine_fields({"clock": parse_clocks(texts)})
    elif orders := _list_field_orders(date_text):
        if _find_explicit_order(_tokenize_date(date_text)):  # later cells may still need an order
            orders = ["mdy", "dmy"]
        dates_and_clocks = [_split_clock(text[: _MAX_DATE_LENGTH + 1]) for text in texts]
        yield from (partial(_parse_fields, order, dates_and_clocks) for order in orders)
    elif _find_weekday(first_text) is not None:
        yield _parse_weekdays
    elif len(re.findall(r"\d+", first_text)) == 1 or _DURATION.match(first_text):
        yield _parse_counters
    else:
        yield from (partial(_parse_each, partial(_parse_with_dateutil, dayfirst=first)) for first in (False, True))


def _split_clock(text: str) -> tuple[str, str]:
    match = _CLOCK.search(text) if ":" in text or text[-1:] in "mM." else None
    return (text[: match.start()], match[0]) if match else (text, "")


def _parse_clock(text: str) -> float:
    """The seconds since midnight, in UTC if there is a zone, so that a change to summer time is no gap."""
    if not (match := _CLOCK.match(text)):
        return 0.0
    hour, minute, second = (int(match[name] or 0) for name in ("hour", "minute", "second"))
    fraction = float("0." + (match["fraction"] or ".")[1:])
    if match["fraction"] and not match["second"]:  # minutes and seconds, as in 59:58.5
        return 60 * hour + minute + fraction
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] in "pP")
    if match["offset"]:
        digits = match["offset"].replace(":", "")
        offset = 60 * int(digits) if len(digits) <= 2 else 60 * int(digits[:-2]) + int(digits[-2:])
        minute -= offset if match["sign"] == "+" else -offset
    elif _SUMMER_TIME_ZONE.fullmatch(match["zone"] or ""):
        hour -= 1
    return 3600 * hour + 60 * minute + second + fraction


def _tokenize_date(text: str) -> list[_Token] | None:
    tokens: list[_Token] = []
    for word in _TOKEN.findall(text.lower()):
        if word.isdecimal() and len(word) == 8:
            tokens += [("y", int(word[:4])), ("m", int(word[4:6])), ("d", int(word[6:]))]
        elif word.isdecimal():
            tokens.append(({1: "mdc", 2: "ymde", 4: "ye"}.get(len(word), ""), int(word)))
        elif word[1:].isdecimal():
            tokens.append((word[0] if len(word) <= 3 else "", int(word[1:])))
        elif month := find_month(word):
            tokens.append(("m", month))
        elif word not in _FILLER_WORDS and _find_weekday(word) is None:
            return None
    return tokens


def _assign_fields(tokens: Sequence[_Token] | None, order: str) -> dict[str, int] | None:
    """The date's fields by their letters, or None if `tokens` are no date in this `order`."""
    if tokens is None or len(tokens) != len(order) or any(f not in token[0] for f, token in zip(order, tokens)):
        return None
    fields = {field: value for field, (_, value) in zip(order, tokens)}
    if fields.get("y", 100) < 100:
        if order in ("y", "ye"):
            return None
        fields["y"] = expand_years(fields["y"])
    if "e" in fields and fields.pop("e") % 100 != (fields["y"] + 1) % 100:  # a fiscal year, as in 2023/24
        return None
    limits = {"y": 9999, "c": 9, "m": 12, "d": 31, "q": 4, "w": 53}
    return fields if all(1 <= value <= limits[field] for field, value in fields.items()) else None


def _find_explicit_order(tokens: Sequence[_Token] | None) -> str | None:
    """The order of a full date that shows it, such as 2024-01-31 or 31 Jan 2024. It holds in a column of any format."""
    match [fields for fields, _ in tokens or ()]:
        case ["y" | "ye", _, _]:
            return "ymd"
        case ["m", _, "ye"]:
            return "mdy"
        case [_, "m", "ye"]:
            return "dmy"
    return None


def _list_field_orders(date_text: str) -> list[str]:
    tokens = _tokenize_date(date_text)
    if not tokens or (len(tokens) == 1 and tokens[0][0] in ("mdc", "ymde")):
        return []
    if len(tokens) == 1 and re.fullmatch(r"[mM]\d+", date_text):  # more often the name of a machine than a month
        return []
    orders = [order for order in _FIELD_ORDERS if _assign_fields(tokens, order)]
    is_dotted = "dmy" in orders and re.match(r"\d\d?\.\d\d?\.\d", date_text)  # the month is never first between points
    return ["dmy"] if is_dotted else orders


def _parse_fields(order: str, dates_and_clocks: list[tuple[str, str]], texts: list[str]) -> Times:
    """Each distinct date and each distinct time of day is parsed once."""
    date_texts, clock_texts = zip(*dates_and_clocks)
    letters = order.replace("e", "")
    values_by_text = {}
    for date_text in dict.fromkeys(date_texts):
        tokens = _tokenize_date(date_text)
        own_order = _find_explicit_order(tokens) if len(order) == 3 else None
        fields = _assign_fields(tokens, own_order or order)
        if fields is None:
            raise create_time_error(row_index := date_texts.index(date_text), texts[row_index])
        values_by_text[date_text] = [fields[letter] for letter in letters]
    offsets = {date_text: offset for offset, date_text in enumerate(values_by_text)}
    values = np.array(list(values_by_text.values()))[[offsets[date_text] for date_text in date_texts]]
    columns = {_FIELD_NAMES[letter]: column for letter, column in zip(letters, values.T)}
    columns["clock"] = np.fromiter(map(cache(_parse_clock), clock_texts), np.float64)
    if (invalid_index := find_invalid_date(columns)) is not None:
        raise create_time_error(invalid_index, texts[invalid_index])
    return combine_fields(columns)


def _parse_weekdays(texts: list[str]) -> Times:
    days = [_find_weekday(text) for text in texts]
    if None in days:
        raise create_time_error(row_index := days.index(None), texts[row_index])
    return Times(np.unwrap(np.array(days, np.float64), period=7 if {5, 6} & set(days) else 5))


def _parse_counters(texts: list[str]) -> Times:
    """Texts that differ only in a number, such as "Week 12", or durations such as "2 days 06:00:00"."""
    ticks, template = [], re.sub(r"\d+|s\b", "", _split_clock(texts[0])[0])
    for row_index, text in enumerate(texts):
        counter_text, clock_text = _split_clock(text[:_MAX_DATE_LENGTH])
        numbers = re.findall(r"\d+", counter_text)
        if len(numbers) != 1 or re.sub(r"\d+|s\b", "", counter_text) != template:
            raise create_time_error(row_index, text)
        ticks.append(float(numbers[0]) * SECONDS_PER_DAY + _parse_clock(clock_text))
    return Times(np.array(ticks))


def _parse_each(parse: Callable[[str], datetime], texts: list[str]) -> Times:
    seconds = np.empty(len(texts))
    for row_index, text in enumerate(texts):
        try:
            time = parse(text)
            time = time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
        except ValueError, OverflowError, re.PatternError:
            raise create_time_error(row_index, text) from None
        seconds[row_index] = (time - _EPOCH).total_seconds()
    return Times(seconds, SECONDS_PER_DAY)


def _parse_with_dateutil(text: str, dayfirst: bool) -> datetime:
    """For the rare formats that have no field order above, such as "Mon Jan 1 12:00:00 UTC 2024"."""
    if len(text) > _MAX_DATE_LENGTH or not re.search(r"\d{4}", text) or len(re.findall(r"\d+", text)) < 2:
        raise ValueError(text)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if len(re.findall(r"\d+", text)) < 3:
        raise ValueError(text)
    from dateutil import parser

    try:
        # With `tzinfos`, dateutil does not warn about a zone name that it does not know.
        return parser.parse(text, default=_EPOCH, dayfirst=dayfirst, tzinfos=lambda name, offset: offset or 0)
    except ArithmeticError:
        raise ValueError(text) from None
