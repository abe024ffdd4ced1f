"""Pieces of words, by which a model reads words that it never saw, and scripts that have no spaces."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from edgernn.artifact.schema import require

_LONGEST_SPELLING = 40  # characters of a token that are cut into n-grams
_MOST_REMEMBERED_TOKENS = 50_000


@dataclass(frozen=True)
class Pieces:
    width: int
    """Ids for each token, its own included. Further pieces are dropped, and zeros fill the rest."""
    ngrams: list[int]
    """Sizes of the character n-grams that are taken from the token, written between < and >."""
    runs: list[int]
    """Sizes of the runs of tokens that count as a piece of their last token, if each is one non-ASCII character."""
    vocabulary: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(0 < self.width <= 256, "the number of pieces is out of range")
        sizes = self.ngrams + self.runs
        require(len(sizes) < 20 and all(1 < size < 20 for size in sizes), "the size of a piece is out of range")
        require(all(0 < number < 2**31 for number in self.vocabulary.values()), "a piece's id is out of range")

    def ngrams_of(self, token: str) -> list[str]:
        marked = f"<{token[:_LONGEST_SPELLING]}>"
        return [marked[i : i + n] for n in self.ngrams if n < len(marked) for i in range(len(marked) - n + 1)]

    def runs_in(self, tokens: list[str]) -> Iterator[tuple[int, str]]:
        """Each run, joined by spaces, with the place of its last token."""
        length = 0
        for place, token in enumerate(tokens):
            length = length + 1 if len(token) == 1 and token > "\x7f" else 0
            for size in self.runs:
                if size <= length:
                    yield place, " ".join(tokens[place + 1 - size : place + 1])


class PieceEncoder:
    """Remembers each token's row of ids, since cutting a word up costs more than running the model on it."""

    def __init__(self, pieces: Pieces, words: dict[str, int], unknown_id: int) -> None:
        self._pieces, self._words, self._unknown_id = pieces, words, unknown_id
        self._rows: dict[str, bytes] = {}

    def encode(self, tokens: list[str]) -> np.ndarray:
        pieces, remembered = self._pieces, self._rows.get
        rows = bytearray().join([remembered(token) or self._row(token) for token in tokens])
        if pieces.runs and not "".join(tokens).isascii():
            flat = memoryview(rows).cast("i")
            for place, run in pieces.runs_in(tokens):
                if number := pieces.vocabulary.get(run):
                    for slot in range(place * pieces.width + 1, (place + 1) * pieces.width):
                        if not flat[slot]:
                            flat[slot] = number
                            break
        return np.ndarray((len(tokens), pieces.width), np.int32, rows)

    def _row(self, token: str) -> bytes:
        pieces = self._pieces
        known = filter(None, map(pieces.vocabulary.get, pieces.ngrams_of(token)))
        ids = [self._words.get(token, self._unknown_id), *known, *[0] * pieces.width]
        row = np.array(ids[: pieces.width], np.int32).tobytes()
        if len(self._rows) >= _MOST_REMEMBERED_TOKENS:
            self._rows.clear()
        if len(token) <= _LONGEST_SPELLING:
            self._rows[token] = row
        return row
