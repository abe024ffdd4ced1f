"""Rewrite uncommon spellings of a date into those that dates.py parses, and recognize text that may be a time."""

import re

_INTERVAL = re.compile(r"(?P<start>.{8,}?)(/| [-\u2013] | to )(?P<end>.{8,})")
_REWRITES = (
    (re.compile(r"(?<=\d) (Uhr|\([^()]*\))$|(?<=[-+]\d{4}) [A-Z]{3,5}$"), ""),  # a zone's name after its offset
    (re.compile(r"(?<=\d{4} )(\d\d?)\.(\d\d)\.(\d\d)$"), r"\1:\2:\3"),
    (re.compile(r"^[CK]W ?(?=\d\d?\D\d{4}$)"), "W"),  # calendar week
)
_DOTTED_CLOCK = re.compile(r"([01]?\d|2[0-3])\.[0-5]\d\.[0-5]\d")
_DATE_PATTERN = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d|\d[-/.]\d\d?[-/.]\d{4}|\d:\d\d.{0,20}\d{4}|\d{4}.{0,20}\d:\d\d")
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)


def normalize_date(text: str) -> str:
    """An interval, such as a pandas weekly period, stands for its start."""
    if (match := _INTERVAL.fullmatch(text)) and len(
        {match[end].translate(_DIGITS_TO_ZERO) for end in ("start", "end")}
    ) == 1:
        text = match["start"]
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text


def is_dotted_clock(text: str) -> bool:
    """Whether `text` is a time of day such as 21.00.00. It may also be a date."""
    return bool(_DOTTED_CLOCK.fullmatch(text))


def contains_date(text: str) -> bool:
    return bool(_DATE_PATTERN.search(text))
