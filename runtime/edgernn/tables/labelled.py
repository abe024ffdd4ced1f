"""Read texts with their labels and clips with their transcripts, for `build` and `evaluate` alike."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from edgernn.errors import InputError
from edgernn.limits import MAX_TEXT_CHARACTERS
from edgernn.tables.options import get_table_options
from edgernn.tables.reader import AUDIO_COLUMNS, TABLE_SUFFIXES, TEXT_COLUMNS, open_table
from edgernn.tables.table import Table, name_key
from edgernn.tables.text import read_text

LABEL_COLUMNS = ("label", "labels", "is_sarcastic", "class", "category", "target", "sentiment", "author", "intent", "y")
SARCASM_LABELS = ["not sarcastic", "sarcastic"]
_TRANSCRIPT_COLUMNS = ("transcript", "transcription", "text", "sentence", "label", "words")
_MAX_SYMBOL_LENGTH = 2  # the case of a letter, a chord or a chemical symbol carries meaning
_AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")


@dataclass(slots=True)
class Labelled[T]:
    line: int
    """Its line in a table, or else its number among the file's items."""
    item: T
    label: str
    problem: str | None = None


def good[T](rows: Iterable[Labelled[T]], path: Path) -> list[Labelled[T]]:
    """All the rows, or an error that names the first bad one."""
    kept = []
    for row in rows:
        if row.problem:
            raise InputError(f"{path}, line {row.line}: {row.problem}")
        kept.append(row)
    if not kept:
        raise InputError(f"{path} has no rows under its header; add some")
    return kept


def tidy_label(name: str) -> str:
    """With single spaces, and 1.0 as 1."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(unicodedata.normalize("NFC", name).split()))


def label_key(name: str) -> str:
    """Labels that differ only in case, spacing or a final full stop have the same key."""
    return re.sub(r"(?<=\w)\.$", "", unicodedata.normalize("NFKC", tidy_label(name)).casefold())


def get_class_key(name: str) -> str:
    """Like `label_key`, but symbols such as "a" and "A" have different keys, and --label-case is obeyed."""
    label_case, key = get_table_options().label_case, label_key(name)
    return key if label_case == "merge" or (label_case is None and len(key) > _MAX_SYMBOL_LENGTH) else tidy_label(name)


def plain_words(transcript: str) -> str:
    """In lower case, without punctuation, and with single spaces."""
    text = unicodedata.normalize("NFKC", transcript).lower().replace("\u2019", "'")
    return " ".join("".join(c if c == "'" or unicodedata.category(c)[0] in "LMN" else " " for c in text).split())


def labelled_texts(
    path: Path, input_column: str | None = None, label_column: str | None = None
) -> Iterator[Labelled[str]]:
    with open_table(path, [input_column, label_column, *TEXT_COLUMNS, *LABEL_COLUMNS]) as table:
        found = table.find(input_column, TEXT_COLUMNS), table.find(label_column, LABEL_COLUMNS)
        text_index, label_index = _input_and_label(table, *found, "the text")
        names = dict(zip("01", SARCASM_LABELS)) if name_key(table.columns[label_index]) == "is_sarcastic" else {}
        for row in table.rows:
            text, label, problem = row.cells[text_index].strip(), row.cells[label_index].strip(), row.problem
            if not problem and not (text and label):
                problem = f"its {'label' if text else 'text'} is empty; fill it in or remove the row"
            if not problem and len(text) > MAX_TEXT_CHARACTERS:
                problem = f"its text is over {MAX_TEXT_CHARACTERS:,} characters; shorten it"
            yield Labelled(row.line, text, names.get(tidy_label(label), label) if names else label, problem)


def labelled_clips(
    path: Path, input_column: str | None = None, label_column: str | None = None
) -> Iterator[Labelled[Path]]:
    """From a table of files and transcripts, or a folder with such a table or with a .txt beside each clip."""
    if path.is_dir():
        tables = [file for file in path.glob("[!.~]*") if file.suffix.lower() in TABLE_SUFFIXES]
        if len(tables) != 1:
            yield from _clips_in_folder(path, len(tables))
            return
        path = tables[0]
    with open_table(path, [input_column, label_column, *AUDIO_COLUMNS, *_TRANSCRIPT_COLUMNS]) as table:
        found = table.find(input_column, AUDIO_COLUMNS), table.find(label_column, _TRANSCRIPT_COLUMNS)
        audio_index, text_index = _input_and_label(table, *found, "the audio files")
        for row in table.rows:
            file = path.parent / row.cells[audio_index].strip().replace("\\", "/")
            yield _clip(row.line, file, row.cells[text_index], row.problem)


def _clips_in_folder(folder: Path, table_count: int) -> Iterator[Labelled[Path]]:
    files = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in _AUDIO_SUFFIXES)
    if table_count or not files:
        raise InputError(f"{folder} has {table_count} tables; pass one table of audio files and transcripts")
    for number, file in enumerate(files, 1):
        try:
            yield _clip(number, file, read_text(file.with_suffix(".txt")), None)
        except InputError as error:
            yield Labelled(number, file, "", str(error))


def _clip(line: int, file: Path, transcript: str, problem: str | None) -> Labelled[Path]:
    words = plain_words(transcript)
    if not problem and not words:
        problem = f"the transcript of {file} is empty; fill it in or remove the clip"
    return Labelled(line, file, words, problem)


def _input_and_label(table: Table, first: int | None, second: int | None, what: str) -> tuple[int, int]:
    """In a table of two columns, knowing one gives the other."""
    named = [index for index, name in enumerate(table.columns) if name]
    if len(named) == 2 and (first is None) != (second is None):
        other = next(index for index in named if index not in (first, second))
        first, second = (other, second) if first is None else (first, other)
    if first is None:
        raise table.not_obvious(what, "--input-column")
    if second is None or second == first:
        raise table.not_obvious("the label", "--label-column")
    return first, second
