"""Tell a picture or audio file from other items. A string is never a path, since it may come from a client."""

import io
import os
from typing import IO

from edgernn.errors import InputError

MediaFile = os.PathLike[str] | IO[bytes]


def resolve_media_file(item: object) -> MediaFile | None:
    """The path or binary file to decode, or None if `item` is not a file. `bytes` are a file's content."""
    if isinstance(item, str):
        raise InputError(
            f"the item is the string {item!r:.60}, and a string is not opened as a file; "
            "pass a pathlib.Path, or the file's content as bytes"
        )
    if isinstance(item, bytes | bytearray):
        return io.BytesIO(item)
    return item if isinstance(item, os.PathLike) else None


def describe_media_file(file: object) -> str:
    return os.fspath(file) if isinstance(file, os.PathLike) else "the bytes"
