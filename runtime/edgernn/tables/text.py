"""Turn a user's file or pipe into text, piece by piece."""

import codecs
import io
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from edgernn.errors import InputError
from edgernn.tables.encoding import select_encoding

LONGEST_LINE = 1 << 22
NOT_TEXT = "it has a NUL or bytes that are invalid in the file's encoding; save it as UTF-8, or pass --encoding"
_READ_BYTES = 1 << 18
_NON_ASCII_BYTES = bytes(range(0x80, 0x100))  # a read can end inside a character, which would not be valid UTF-8
_UNREADABLE = re.compile("[\0\ud800-\udfff]")

# A byte that cannot be decoded becomes a character that `is_text` finds, so that it spoils only its own row.
codecs.register_error("edgernn.mark", lambda error: ("\udcff", getattr(error, "end", 0)))


def open_binary(path: Path) -> io.BufferedIOBase:
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None


def read_text(path: Path) -> str:
    """The whole file, without a byte-order mark and with "\\n" for every line end."""
    with open_binary(path) as source:
        text = "".join(text_chunks(source, str(path)))
    if not is_text(text):
        raise InputError(f"{path}: {NOT_TEXT}")
    return text


def is_text(line: str) -> bool:
    return "\0" not in line if line.isascii() else not _UNREADABLE.search(line)


def text_chunks(source: io.BufferedIOBase, name: str) -> Iterator[str]:
    """As much text as has arrived, so that a file goes in bulk and a live pipe is not kept waiting."""
    data = source.read1(_READ_BYTES)
    while b"\n" not in data and len(data) < _READ_BYTES and (more := source.read1(_READ_BYTES)):
        data += more
    is_whole_file = source.seekable() and len(data) < _READ_BYTES
    encoding = select_encoding(data if is_whole_file else data.rstrip(_NON_ASCII_BYTES), name)
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("edgernn.mark"), translate=True)
    try:
        yield decoder.decode(data).removeprefix("\ufeff")
        while data := source.read1(_READ_BYTES):
            yield decoder.decode(data)
        yield decoder.decode(b"", final=True)
    except UnicodeError as error:  # such as UTF-16 without a byte-order mark, which bypasses the error handler
        raise InputError(f"{name} is not {encoding} text ({error}); pass another --encoding") from None


class Lines:
    """The lines of a text with their numbers. A reader may look ahead, and put lines back."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = chunks
        self._unfinished = ""
        self._count = 0
        self.waiting: deque[tuple[int, str]] = deque()

    def __iter__(self) -> Lines:
        return self

    def __next__(self) -> tuple[int, str]:
        while not self.waiting:
            if not self.read_more():
                raise StopIteration
        return self.waiting.popleft()

    def read_more(self) -> bool:
        """Wait for the next chunk. False at the end of the text."""
        chunk = next(self._chunks, None)
        if chunk is None:
            if not self._unfinished:
                return False
            chunk = "\n"
        *lines, unfinished = (self._unfinished + chunk).split("\n")
        self._unfinished = unfinished[: LONGEST_LINE + 1]  # one line must not fill the memory
        self.waiting.extend(enumerate(lines, self._count + 1))
        self._count += len(lines)
        return True

    def has_arrived(self) -> bool:
        """Whether another line with something on it can be had without waiting."""
        return any(line.strip() for _, line in self.waiting)


def line_problem(line: str) -> str | None:
    if len(line) > LONGEST_LINE:
        return f"it is over {LONGEST_LINE:,} characters"
    return None if is_text(line) else NOT_TEXT
