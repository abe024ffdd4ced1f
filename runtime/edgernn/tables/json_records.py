"""Read JSON Lines, or one JSON array of objects, as a table."""

import json
import re
from collections.abc import Iterator
from itertools import chain

from edgernn.errors import InputError
from edgernn.tables.header import HEAD_ROWS
from edgernn.tables.table import Row, Table, name_key
from edgernn.tables.text import LONGEST_LINE, Lines, line_problem

Records = Iterator[tuple[int, object]]
"""Each value with the line on which it starts."""

_NEXT_VALUE = re.compile(r"[^\s,]")


def json_table(chunks: Iterator[str], is_array: bool, name: str) -> Table:
    lines = Lines(chunks)
    records = _array_records(chunks, name) if is_array else _line_records(lines)
    has_arrived = (lambda: True) if is_array else lines.has_arrived
    head = []
    for numbered in records:
        head.append(numbered)
        if len(head) == HEAD_ROWS or not has_arrived():
            break
    objects = [record for _, record in head if isinstance(record, dict)]
    if all(_is_container(value) for record in objects for value in record.values()):
        raise InputError(f"{name} holds no records; write one JSON object a line, or an array of them")
    columns = {name_key(key): key for record in objects for key in record}
    keys, last_of_head = list(columns), head[-1][0]
    latest = 0

    def rows() -> Iterator[Row]:
        nonlocal latest
        for latest, record in chain(head, records):
            yield _row(latest, record, keys)

    return Table(
        name,
        list(columns.values()),
        rows(),
        skips_blank_rows=False,
        has_arrived=lambda: latest < last_of_head or has_arrived(),
    )


def _is_container(value: object) -> bool:
    return isinstance(value, dict | list)


def _line_records(lines: Lines) -> Records:
    for number, line in lines:
        if line.strip():
            try:
                yield number, json.loads(line)
            except ValueError, RecursionError:
                yield number, None


def _array_records(chunks: Iterator[str], name: str) -> Records:
    """json.loads would hold the whole file, and would not say on which line each record starts."""
    decoder, text = json.JSONDecoder(), next(chunks)
    counted, position, line = 0, text.index("[") + 1, 1
    while True:
        found = _NEXT_VALUE.search(text, position)
        start = found.start() if found else len(text)
        line, counted = line + text.count("\n", counted, start), start
        if found and found.group() == "]":
            if text[start + 1 :].strip() or any(map(str.strip, chunks)):
                raise InputError(f"{name}, line {line}: more follows the end of the array; keep one array to a file")
            return
        try:
            record, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            more = next(chunks, None)  # the record may go on in the next chunk
            if more is None or len(text) - start > LONGEST_LINE:
                cause = getattr(error, "msg", "nested too deeply")
                raise InputError(f"{name}, line {line}: not valid JSON ({cause}); mend it") from None
            text, counted, position = text[start:] + more, 0, 0
            continue
        yield line, record


def _row(line: int, record: object, keys: list[str]) -> Row:
    if not isinstance(record, dict):
        return Row(line, [""] * len(keys), "it is not a valid JSON object; mend or remove it")
    values = {name_key(key): value for key, value in record.items() if value is not None}
    cells = [value if isinstance(value := values.get(key, ""), str) else json.dumps(value) for key in keys]
    return Row(line, cells, line_problem("".join(cells)))
