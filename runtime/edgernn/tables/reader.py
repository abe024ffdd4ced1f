"""Open a table of any format: CSV, TSV, JSON, JSON Lines or a workbook."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from edgernn.errors import InputError
from edgernn.tables.delimited import delimited_table
from edgernn.tables.json_records import json_table
from edgernn.tables.signatures import reject_binary_format
from edgernn.tables.table import Table, name_key
from edgernn.tables.text import Lines, open_binary, text_chunks
from edgernn.tables.workbook import workbook_table

TEXT_COLUMNS = ("text", "headline", "sentence", "review", "message", "comment", "tweet", "quote", "content")
AUDIO_COLUMNS = ("audio", "path", "file", "filename", "file_name", "wav", "audio_filepath", "wav_filename")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_OTHER_WORKBOOK_SUFFIXES = (".xls", ".ods", ".numbers")
TABLE_SUFFIXES = (".csv", ".tsv", *_JSON_SUFFIXES, *_WORKBOOK_SUFFIXES, *_OTHER_WORKBOOK_SUFFIXES)
JSON_RECORD = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')


@contextmanager
def open_table(path: Path, expected: Iterable[str | None] = ()) -> Iterator[Table]:
    """`expected` names columns that the header may have, which tells it from a title above it."""
    with open_binary(path) as source:
        yield table_of_bytes(source, str(path), expected)


def table_of_bytes(source: io.BufferedIOBase, name: str, expected: Iterable[str | None]) -> Table:
    if name.lower().endswith(_OTHER_WORKBOOK_SUFFIXES):
        raise InputError(f"{name} is a kind of workbook that edgernn cannot read; save it as .xlsx or CSV")
    if name.lower().endswith(_WORKBOOK_SUFFIXES):
        return workbook_table(source, name, _keys(expected))
    reject_binary_format(source, name)
    return table_of_text(text_chunks(source, name), name, expected)


def table_of_text(chunks: Iterator[str], name: str, expected: Iterable[str | None]) -> Table:
    start = ""
    while not start.strip() and (chunk := next(chunks, None)) is not None:
        start += chunk
    chunks = chain([start], chunks)
    if JSON_RECORD.match(start) or (start.strip() and name.lower().endswith(_JSON_SUFFIXES)):
        return json_table(chunks, start.lstrip().startswith("["), name)
    return delimited_table(Lines(chunks), name, _keys(expected))


def _keys(names: Iterable[str | None]) -> set[str]:
    return {name_key(name) for name in names if name}
