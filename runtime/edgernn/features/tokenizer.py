"""Text to ids, by the rules in tokenizer.json. Training uses this same code."""

import json
import operator
import re
import string
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any, Literal

import numpy as np

from edgernn.artifact.manifest import TOKENIZER
from edgernn.artifact.schema import from_json, parse_json, require
from edgernn.errors import InputError
from edgernn.features.pieces import PieceEncoder, Pieces
from edgernn.limits import MAX_STEPS, MAX_TEXT_CHARACTERS

Side = Literal["pre", "post"]
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_ASCII_WORDS = re.compile(r"\S+", re.ASCII)
_UNKNOWN_TOKEN = "[UNK]"


@dataclass(frozen=True)
class Rules:
    """The steps from text to ids, in the order in which they apply."""

    normalize: bool = False
    lower: Literal["ascii", "unicode", "fold"] | None = None
    replace: dict[str, str] = field(default_factory=dict)
    collapse_spaces: bool = False
    isolate: str = ""
    isolate_ranges: list[list[int]] = field(default_factory=list)
    """More characters to isolate, as the first and last code point of each range."""
    split: Literal["whitespace", "ascii-whitespace", "separator", "characters"] = "whitespace"
    separator: str = " "
    ngrams: list[int] = field(default_factory=lambda: [1])
    oov_id: int | None = None
    length: int | None = None
    truncating: Side = "post"
    padding: Side = "post"
    pad_id: int = 0
    vocabulary: dict[str, int] = field(default_factory=dict)
    pieces: Pieces | None = None
    """If set, the model reads several ids for each token: the token's own, then those of its pieces."""

    def __post_init__(self) -> None:
        require(all(len(old) == 1 for old in self.replace), "only single characters can be replaced")
        require(self.separator, "the separator is empty")
        require(self.ngrams and all(0 < n < 100 for n in self.ngrams), "an n-gram size is out of range")
        require(self.length is None or 0 < self.length <= MAX_STEPS, "the length is out of range")
        ids = [*self.vocabulary.values(), self.oov_id or 0, self.pad_id]
        require(min(ids) >= 0 and max(ids) < 2**31, "an id is out of range")
        ranges = self.isolate_ranges
        require(all(len(r) == 2 and 0 <= r[0] <= r[1] <= 0x10FFFF for r in ranges), "a range of characters is wrong")
        # Compiling a character class takes time for each code point.
        code_point_count = sum(last - first + 1 for first, last in ranges)
        require(code_point_count <= 0x110000, f"isolate_ranges has {code_point_count} code points, more than Unicode")
        require(len(self.ngrams) <= 16, f"ngrams has {len(self.ngrams)} sizes, and the limit is 16")
        longest = max(map(len, [self.separator, *self.replace.values()]))
        require(longest <= 64, f"a separator or replacement has {longest} characters, and the limit is 64")
        takes_pieces = self.oov_id and not self.length and not self.pad_id
        require(not self.pieces or takes_pieces, "pieces need an oov_id, no fixed length and 0 for padding")


class Tokenizer:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.id_count = max(max(rules.vocabulary.values(), default=0), rules.oov_id or 0, rules.pad_id) + 1
        self._piece_encoder = None
        if rules.pieces:
            self.id_count = max(self.id_count, max(rules.pieces.vocabulary.values(), default=0) + 1)
            self._piece_encoder = PieceEncoder(rules.pieces, rules.vocabulary, rules.oov_id or 0)
        self.joiner = {"characters": "", "separator": rules.separator}.get(rules.split, " ")
        """What `decode` puts between tokens."""
        self._replacements = str.maketrans(rules.replace)
        self._replaces_ascii = any(old.isascii() for old in rules.replace)
        ranges = "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in rules.isolate_ranges)
        isolated = re.escape(rules.isolate) + ranges
        self._isolate = re.compile(f"([{isolated}])").split if isolated else None
        self._has_ngrams = rules.ngrams != [1]
        self._lookup = rules.vocabulary.get
        self._unknown = repeat(rules.oov_id)

    @classmethod
    def from_bytes(cls, data: bytes) -> Tokenizer:
        return cls(from_json(Rules, parse_json(data, TOKENIZER), TOKENIZER))

    def to_bytes(self) -> bytes:
        return json.dumps(self.rules, default=vars, separators=(",", ":")).encode()

    def tokens(self, text: str) -> list[str]:
        if not isinstance(text, str):
            raise InputError(f"the text must be a str, not {type(text).__name__}")
        if len(text) > MAX_TEXT_CHARACTERS:
            raise InputError(
                f"the text has {len(text):,} characters and the limit is {MAX_TEXT_CHARACTERS:,}; split it"
            )
        rules = self.rules
        if not text.isascii():
            text = self._clean_unicode(text).translate(self._replacements)
        else:
            if rules.lower:
                text = text.lower()
            if self._replaces_ascii:
                text = text.translate(self._replacements)
        if rules.collapse_spaces:
            text = " ".join(text.split())
        if self._isolate:
            text = " ".join(self._isolate(text))
        tokens = text.split() if rules.split == "whitespace" else self._split(text)
        if self._has_ngrams:
            return [" ".join(tokens[i : i + n]) for n in rules.ngrams for i in range(len(tokens) - n + 1)]
        return tokens

    def encode(self, text: str) -> list[int]:
        """The ids of the whole text, neither padded nor truncated."""
        return self.ids(self.tokens(text))

    def ids(self, tokens: list[str]) -> list[int]:
        ids: list[Any] = list(map(self._lookup, tokens, self._unknown))
        return [i for i in ids if i is not None] if self.rules.oov_id is None and None in ids else ids

    def with_pieces(self, tokens: list[str]) -> np.ndarray:
        """For rules with `pieces`: int32 ids of shape (tokens, pieces.width). The first column is `ids(tokens)`."""
        assert self._piece_encoder
        return self._piece_encoder.encode(tokens)

    @cached_property
    def token_of_id(self) -> dict[int, str]:
        """Padding has no token, so it is not here."""
        unknown = {} if self.rules.oov_id is None else {self.rules.oov_id: _UNKNOWN_TOKEN}
        tokens = unknown | {number: token for token, number in reversed(self.rules.vocabulary.items())}
        if self.rules.pad_id:  # an id of 0, in a vocabulary that has one, is an ordinary token
            tokens.pop(self.rules.pad_id, None)
        return tokens

    def decode(self, ids: Iterable[int]) -> str:
        """The text that these ids stand for, as the rules have cleaned it. Padding is left out."""
        tokens, padding = self.token_of_id, (0, self.rules.pad_id)
        try:
            return self.joiner.join(tokens[i] for i in map(operator.index, ids) if i in tokens or i not in padding)
        except KeyError as error:
            raise InputError(f"the id {error} is not in the vocabulary") from None
        except TypeError:
            raise InputError("decode takes the ids of one text, as a flat list of whole numbers") from None

    def fit(self, ids: list[int], length: int) -> list[int]:
        """Truncate or pad to `length`, on the sides that the rules name."""
        if len(ids) > length:
            return ids[-length:] if self.rules.truncating == "pre" else ids[:length]
        filler = [self.rules.pad_id] * (length - len(ids))
        return filler + ids if self.rules.padding == "pre" else ids + filler

    def encode_padded(self, texts: list[str]) -> np.ndarray:
        """A matrix of ids, as wide as the fixed length or else as the longest text. Pieces add a third axis."""
        rows = []
        for row, text in enumerate(texts):
            try:
                rows.append(self.tokens(text))
            except InputError as error:
                raise InputError(f"row {row}: {error}") from None
        if self.rules.pieces:
            padded = np.zeros((len(rows), max(map(len, rows), default=1), self.rules.pieces.width), np.int32)
            for row, tokens in enumerate(rows):
                padded[row, : len(tokens)] = self.with_pieces(tokens)
            return padded
        encoded = list(map(self.ids, rows))
        length = self.rules.length or max(map(len, encoded), default=1)
        return np.array([self.fit(ids, length) for ids in encoded], np.int32).reshape(len(rows), length)

    def _clean_unicode(self, text: str) -> str:
        if self.rules.normalize:
            text = unicodedata.normalize("NFKC", text)
        if self.rules.lower == "fold":  # through upper case, so that "ß" meets "SS"
            return unicodedata.normalize("NFKC", text.lower().upper().lower())
        if self.rules.lower == "ascii":
            return text.translate(_ASCII_LOWER)
        return text.lower() if self.rules.lower else text

    def _split(self, text: str) -> list[str]:
        if self.rules.split == "characters":
            return list(text)
        if self.rules.split == "ascii-whitespace":
            return _ASCII_WORDS.findall(text)
        return list(filter(None, text.split(self.rules.separator)))
