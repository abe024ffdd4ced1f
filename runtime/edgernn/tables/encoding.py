"""Select the character encoding of a user's file: the one that `--encoding` names, or else the one chardet detects."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from edgernn.errors import InputError
from edgernn.notices import report_notice

# What Excel, PowerShell and Notepad write. With more candidates, chardet misreads more short files.
_UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_LEGACY_ENCODINGS = (*(f"cp{number}" for number in range(1250, 1257)), "cp932", "cp949", "gb18030", "big5hkscs")

_requested_encoding = ContextVar[str | None]("requested_encoding", default=None)


@contextmanager
def use_encoding(encoding: str | None) -> Iterator[None]:
    """Decode the text files that the current context opens as `encoding`. None keeps the enclosing setting."""
    if encoding is not None:
        try:
            "".encode(encoding)
        except LookupError, TypeError, ValueError:
            raise InputError(f"encoding={encoding!r} is unknown; pass a name such as utf-8 or cp1252") from None
    with _requested_encoding.set(encoding or _requested_encoding.get()):
        yield


def select_encoding(sample: bytes, file_name: str) -> str:
    """The encoding of the file that starts with `sample`. A detected legacy encoding is reported."""
    if requested_encoding := _requested_encoding.get():
        return requested_encoding
    import chardet

    candidates = _UNICODE_ENCODINGS + _LEGACY_ENCODINGS
    detection = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=candidates, compat_names=False)
    encoding = detection["encoding"]
    if encoding in _LEGACY_ENCODINGS:
        report_notice(f"{file_name} is not valid UTF-8 and is read as {encoding}; if that is wrong, pass --encoding")
    return "utf-8" if encoding in (None, "ascii") else encoding
