"""What a companion holds, as plain data, whether it is a file of any kind or a live object."""

import io
import json
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgernn.tables.text import NOT_TEXT, is_text, text_chunks
from edgernn_build.converter.loading import file_formats
from edgernn_build.converter.loading.companions import stand_ins
from edgernn_build.converter.loading.companions.decompression import decompress_prefix, identify_compression
from edgernn_build.converter.loading.companions.pickles import read_pickle
from edgernn_build.converter.loading.companions.plain_data import convert_to_plain_data
from edgernn_build.converter.loading.companions.stand_ins import CONTAINER_COST, Budget, Frame, Refusal, Saved
from edgernn_build.converter.loading.expansion import compute_expansion_limit, format_expansion_error, read_zip_members
from edgernn_build.errors import ConversionError

Source = str | os.PathLike[str] | object
"""A file's path, or the live object that such a file would hold."""

_LARGEST = 128 << 20  # bytes, once unpacked
_JSON = re.compile(r'\s*+(\[\s*+(["\d\[-]|\{\s*+")|\{\s*+["}]|"\{)')
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2|xz|lzma|zst|z)$")


@dataclass(frozen=True)
class Text:
    """A file that is neither a pickle, an array nor JSON."""

    text: str
    suffix: str
    """In lower case, after any compression suffix is removed."""


class _FormatError(Exception):
    def __init__(self, file_format: file_formats.FileFormat) -> None:
        self.file_format = file_format


@contextmanager
def reading(source: Source, role: str, remedy: str) -> Iterator[Any]:
    """Yields the content. A ValueError in the block becomes a ConversionError that names the source."""
    try:
        yield (
            _from_file(Path(source))
            if isinstance(source, str | os.PathLike)
            else convert_to_plain_data(source, Budget())
        )
    except _FormatError as error:
        raise ConversionError(f"cannot use {source} as {role}: {error.file_format.format_error(remedy)}") from None
    except OSError as error:
        raise ConversionError(f"cannot read {source}: {error.strerror}; check the path") from None
    except (Refusal, ValueError, OverflowError, RecursionError) as error:
        name = source if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"
        raise ConversionError(f"cannot use {name} as {role}: {str(error)[:500]}; {remedy}") from None


def only_one(content: Any, is_wanted: Callable[[Any], bool]) -> Any:
    """The content itself, or the one wanted thing in a dict or list that bundles several things."""
    if is_wanted(content) or not isinstance(content, dict | list | tuple):
        return content
    values = list(content.values() if isinstance(content, dict) else content)
    found = [value for value in values if is_wanted(value)] if len(values) < 100 else []
    if len(found) > 1:
        raise ValueError(f"it bundles {len(found)} of them, and which is meant is not certain")
    return found[0] if found else content


def described(content: Any) -> str:
    if isinstance(content, Frame):
        return "a DataFrame"
    if content is None:
        return "no value"
    return f"a {content.kind}" if isinstance(content, Saved) else f"a {type(content).__name__.lower()}"


def parse_json(text: str) -> Any:
    """The number of values is bounded before parsing, from the count of the characters that delimit them."""
    Budget().spend(2 * text.count(",") + CONTAINER_COST * (text.count("[") + text.count("{")))
    try:
        return json.loads(text, object_pairs_hook=_create_json_object)
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None


def _create_json_object(items: list[tuple[str, object]]) -> dict[str, object]:
    result = dict(items)
    if len(result) < len(items) and any(result[key] != value for key, value in items):
        [(key, _)] = Counter(key for key, _ in items).most_common(1)
        raise ValueError(f"its JSON has the key {key!r} twice, with different values")
    return result


def _from_file(path: Path) -> Any:
    data = _read_decompressed(path)
    file_format = file_formats.identify_format(io.BytesIO(data))
    if file_format == file_formats.NPZ:
        return _read_npz(data, min(compute_expansion_limit(path.stat().st_size), _LARGEST))
    if file_format:
        raise _FormatError(file_format)
    if data.startswith(file_formats.NPY_SIGNATURE):
        return _from_npy(io.BytesIO(data), Budget())
    if file_formats.PICKLE_SIGNATURE.match(data):
        return read_pickle(io.BytesIO(data), Budget())
    if not is_text(text := "".join(text_chunks(io.BytesIO(data), str(path)))):
        raise ValueError(f"it is neither a pickle nor text: {NOT_TEXT}")
    if not text.strip():
        raise ValueError("it is empty")
    suffix = Path(_COMPRESSION_SUFFIX.sub("", path.name.lower())).suffix
    if suffix == ".json" or _JSON.match(text):
        try:
            content = parse_json(text)
        except json.JSONDecodeError as error:
            # A list of characters may also start with a bracket. Its first line is no longer than one token.
            if suffix == ".json" or not re.match(r'\s*+("?[\[{]"?[,\t;]\d+\n|[\[{]\n.\n)', text):
                raise ValueError(f"it is not valid JSON ({error})") from None
        else:
            is_encoded_twice = isinstance(content, str) and re.match(r'\{"|\["', content)  # json.dump(x.to_json())
            content = parse_json(content) if is_encoded_twice else content
            if file_format := file_formats.identify_json_format(content):
                raise _FormatError(file_format)
            return content
    Budget().spend(4 * text.count("\n"))
    return Text(text, suffix)


def _read_decompressed(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(min(os.fstat(file.fileno()).st_size or _LARGEST, _LARGEST) + 1)
        if len(data) > _LARGEST:
            file.seek(0)
            if file_format := file_formats.identify_format(file):
                raise _FormatError(file_format)
            raise Refusal(f"it is over {_LARGEST >> 20} MB")
    max_bytes = min(compute_expansion_limit(len(data)), _LARGEST)
    if len(data := decompress_prefix(data, max_bytes + 1)) > max_bytes:
        raise Refusal(format_expansion_error(max_bytes))
    if format_name := identify_compression(data):
        raise Refusal(f"it is compressed twice; remove the outer layer, so that the {format_name} file remains")
    return data


def _read_npz(data: bytes, max_bytes: int) -> dict[str, object]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = read_zip_members(archive, archive.namelist(), max_bytes)
    budget = Budget()
    return {name.removesuffix(".npy"): _from_npy(io.BytesIO(member), budget) for name, member in members.items()}


def _from_npy(stream: io.BytesIO, budget: Budget) -> Any:
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    try:
        shape, is_fortran, dtype = read_header(stream)
    except Exception:  # numpy lets through whatever its parser raises
        raise ValueError("its header is damaged") from None
    if dtype.hasobject:
        return read_pickle(stream, budget)
    dtype = stand_ins.dtype_of(dtype.str[1:], dtype.str[0])
    return stand_ins.array_values(dtype, shape, is_fortran, stream.read(), budget)
