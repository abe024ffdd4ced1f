"""Names with their ids, in the forms in which people keep a vocabulary or a set of labels."""

import math
import re
from typing import Any

from edgernn_build.converter.loading.companions.contents import Text, described
from edgernn_build.converter.loading.companions.id_tables import (
    Entries,
    is_name_header,
    parse_id,
    read_text_table,
    select_entries,
)
from edgernn_build.converter.loading.companions.stand_ins import Budget, Frame

_TABLE_SUFFIXES = (".csv", ".tsv")
_NAME_TYPES = (str, bytes, int, float, bool)
_LINE_WITH_ID = re.compile(r'(?![\d,;\s]*$)(\s*"?\d+"?\s*[,;\t|].*|.*[,;\t|]\s*"?\d+"?\s*([,;\t|].*)?)')
# TextVectorization writes its padding token, the empty string, as the first line.
_VECTORIZATION_START = re.compile(r"([ \t]*+\n)++[ \t]*\[UNK][ \t]*\n")
_QUOTED_CELL = re.compile(r'"([^"]|"")*+"')
_MAX_TITLE_LINES = 5


def read_entries(content: Any) -> Entries:
    """Read a list, a string of characters, a mapping in either direction, a table, or one name on each line."""
    if isinstance(content, Text):
        return _read_text(content)
    if table := _convert_to_table(content):
        return select_entries(table)
    if isinstance(content, dict) and content:
        return _read_mapping(content)
    if isinstance(content, list | tuple):  # an array of one column has each name in a list of its own
        return Entries([name[0] if type(name) in (list, tuple) and len(name) == 1 else name for name in content])
    if isinstance(content, str):
        Budget().spend(8 * len(content))
        return Entries(content)
    raise ValueError(f"it holds {described(content)}")


def bundled_lists(content: Any) -> list[list[Any]]:
    """The lists in a pickle such as (words, tags). Which is meant shows only from the model's sizes."""
    parts = list(content.values()) if isinstance(content, dict) else content
    is_bundle = isinstance(parts, list | tuple) and 1 < len(parts) < 10 and not _convert_to_table(content)
    return list(parts) if is_bundle and all(type(part) is list and len(part) > 1 for part in parts) else []


def as_text(name: Any) -> str:
    if name is None or (type(name) is float and math.isnan(name)):
        raise ValueError("it has a missing value where a name should be")
    if type(name) not in _NAME_TYPES:
        raise ValueError(f"it has {described(name)} where a name should be")
    text = name.decode() if type(name) is bytes else str(name)
    text.encode()  # refuses half of a surrogate pair, which could not be written anywhere
    return text


def _convert_to_table(content: Any) -> Frame | None:
    """Recognize a DataFrame, a list of records, a list of (name, id) pairs, and a dict of columns."""
    if isinstance(content, Frame):
        return content
    if isinstance(content, list | tuple) and content:
        if all(type(record) is dict and record.keys() == content[0].keys() for record in content):
            return Frame(list(content[0]), [[record[key] for record in content] for key in content[0]])
        is_pairs = all(type(pair) in (list, tuple) and len(pair) == 2 for pair in content)
        if is_pairs and {tuple(map(type, pair)) for pair in content} in ({(str, int)}, {(int, str)}):
            return Frame(
                ["name" if type(cell) is str else "id" for cell in content[0]], list(zip(*content, strict=True))
            )
    if isinstance(content, dict) and len(content) == 2 and all(type(column) is list for column in content.values()):
        types = [set(map(type, column)) for column in content.values()]
        has_names_and_ids = {str} in types and {int} in types and any(map(is_name_header, content))
        if has_names_and_ids and len(set(map(len, content.values()))) == 1:
            return Frame(list(content), list(content.values()))
    return None


def _read_mapping(mapping: dict[Any, Any]) -> Entries:
    keys, values = list(mapping), list(mapping.values())
    for key, value in mapping.items():
        if type(value) not in _NAME_TYPES:
            raise ValueError(f"its key {key!r:.80} has {described(value)}, not a name or an id")
    key_ids, value_ids = ([n for item in side if (n := parse_id(item)) is not None] for side in (keys, values))
    are_keys_ids, are_values_ids = len(key_ids) == len(keys), len(value_ids) == len(values)
    if are_keys_ids and are_values_ids:
        are_values_ids = _are_values_ids(mapping)
    if are_values_ids:
        return Entries(keys, value_ids)
    if are_keys_ids:
        return Entries(values, key_ids)
    id_side = keys if len(key_ids) > len(value_ids) else values
    key, value = next(entry for entry, item in zip(mapping.items(), id_side) if parse_id(item) is None)
    raise ValueError(f"its entry {key!r:.80}: {value!r:.80} is not a name and a whole number from 0")


def _are_values_ids(mapping: dict[Any, Any]) -> bool:
    """Both sides are numeric. A side of strings holds the names, and otherwise the side that counts from 0 the ids."""
    if str in map(type, mapping.values()):
        return False
    if str in map(type, mapping):
        return True
    are_keys_range, are_values_range = (
        sorted(side) == list(range(len(mapping))) for side in (mapping, mapping.values())
    )
    if are_keys_range == are_values_range and any(mapping.get(value) != key for key, value in mapping.items()):
        raise ValueError("it maps numbers to numbers, and which side is the model's is not certain")
    return are_values_range


def _read_text(content: Text) -> Entries:
    if match := _VECTORIZATION_START.match(content.text):
        return Entries(["", "[UNK]", *_read_vectorization_tokens(content.text[match.end() :])])
    lines = [line for line in content.text.split("\n") if line.strip() or line == " "]
    if content.suffix in _TABLE_SUFFIXES:
        if _has_several_columns(lines):
            return read_text_table(content.text)
        lines = _read_single_column(lines)
    elif len(lines) > 1 and all(map(_LINE_WITH_ID.fullmatch, lines[max(1, len(lines) // 2) :][:20])):
        return read_text_table(content.text)
    return Entries([line.strip() or line for line in lines])  # a line that is only a space means the space


def _read_vectorization_tokens(text: str) -> list[str]:
    """Only ASCII whitespace separates the layer's words. In a vocabulary of characters, it is a token itself."""
    words = [word for line in text.split("\n") if (word := line.strip(" \t"))]
    if any(len(word) > 1 for word in words):
        return words
    characters = text.removesuffix("\n") if not text.endswith("\n\n") else text
    if characters[1::2].strip("\n"):
        raise ValueError("its lines are not one character each, so the id of a whitespace character is ambiguous")
    return list(characters[::2])


def _has_several_columns(lines: list[str]) -> bool:
    """A list of tokens may have a delimiter as a token, but not in most of its lines."""
    unquoted_lines = [_QUOTED_CELL.sub("cell", line) for line in lines[-200:]]
    return 2 * sum(len(line) > 1 and bool(re.search("[,;\t|]", line)) for line in unquoted_lines) > len(unquoted_lines)


def _read_single_column(lines: list[str]) -> list[str]:
    """Unquote the cells, and remove a recognized header and any title above it."""
    cells = [line[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(line) else line for line in lines]
    for index, cell in enumerate(cells[:_MAX_TITLE_LINES]):
        is_pandas_header = cell == "0" and all(parse_id(other) is None for other in cells[index + 1 :])
        if is_name_header(cell) or is_pandas_header:
            return cells[index + 1 :]
        if len(cell.split()) == 1 and not cell.startswith("sep="):
            break
    return cells
