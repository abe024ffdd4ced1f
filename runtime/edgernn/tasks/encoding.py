"""From a text's tokens to the row that the model takes: ids, pieces or one-hot steps, padded and cut."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any

import numpy as np

from edgernn.artifact.manifest import TOKENIZER, Manifest
from edgernn.errors import ArtifactError, InputError
from edgernn.features.bulk_words import UNKNOWN, BulkWords
from edgernn.features.tokenizer import Tokenizer
from edgernn.limits import MAX_STEPS, MAX_TEXT_CHARACTERS

ALWAYS_UNKNOWN = repeat(UNKNOWN)
_FEWEST_FOR_BULK = 64  # texts
_TEXTS_BEFORE_BULK = 4096  # by then its table has paid for itself
_MOST_FOR_BULK = 1 << 23  # characters; its arrays take several bytes for each


@dataclass(slots=True)
class Encoded:
    """One text, ready for the model."""

    row: np.ndarray
    tokens: list[str]
    """Those that are in the row."""
    start: int
    """The steps of padding before them."""
    unknown: int
    skipped: int
    truncated: int


class TextEncoder:
    def __init__(self, manifest: Manifest, tokenizer: Tokenizer) -> None:
        tensor, rules = manifest.inputs[0], tokenizer.rules
        self.tokenizer = tokenizer
        self.one_hot_size = tensor.shape[2] if len(tensor.shape) == 3 and not rules.pieces else None
        if tokenizer.id_count > (tensor.id_count or self.one_hot_size or tokenizer.id_count):
            raise ArtifactError(f"{TOKENIZER} has ids that the model lacks; rebuild the artifact")
        self.dtype = np.dtype(tensor.dtype)
        self._lookup, self._oov_id = rules.vocabulary.get, rules.oov_id
        self.reads_padding = bool(rules.pad_id) or not manifest.ignores_padding
        # A shorter text is padded to `fewest` steps, and a longer one is cut to `most`.
        self.fewest = rules.length if rules.length and self.reads_padding else tensor.min_steps
        self.most = rules.length or MAX_STEPS
        self._bulk: BulkWords | None = None
        self._texts_seen = 0

    def encode(self, tokens: list[str], text: str = "?") -> Encoded:
        rules = self.tokenizer.rules
        kept, unknown = self.known(tokens)
        skipped = len(tokens) - len(kept)
        if not kept:
            cause = "has nothing that is in the vocabulary" if text.strip() else "is empty"
            raise InputError(f"the text {cause}; pass some words")
        truncated = max(0, len(kept) - self.most)
        if truncated:
            if rules.length is None:
                raise InputError(f"the text has {len(kept):,} tokens and the limit is {MAX_STEPS:,}; split it")
            kept = kept[truncated:] if rules.truncating == "pre" else kept[: self.most]
        missing = max(0, self.fewest - len(kept))
        start = missing if rules.padding == "pre" else 0
        return Encoded(self.row(kept, start, missing - start), kept, start, unknown, skipped, truncated)

    def known(self, tokens: list[str]) -> tuple[list[str], int]:
        """The tokens that get an id, and how many of all are not in the vocabulary."""
        ids = list(map(self._lookup, tokens))
        unknown = ids.count(None)
        if unknown and self._oov_id is None:
            return [token for token, number in zip(tokens, ids) if number is not None], unknown
        return tokens, unknown

    def row(self, tokens: list[str], before: int = 0, after: int = 0) -> np.ndarray:
        """A batch of one row, with so many steps of padding on each side."""
        if self.tokenizer.rules.pieces:
            pieces = self.tokenizer.with_pieces(tokens)
            return (np.pad(pieces, ((before, after), (0, 0))) if before or after else pieces)[None]
        ids = self.tokenizer.ids(tokens)
        padding = [self.tokenizer.rules.pad_id]
        if not self.one_hot_size:
            return np.array((padding * before + ids + padding * after,), self.dtype)
        row = np.zeros((1, before + len(ids) + after, self.one_hot_size), self.dtype)
        if (
            padding != [0] or 0 not in self.tokenizer.token_of_id
        ):  # otherwise 0 is a character, and padding is a step of zeros
            ids, before = padding * before + ids + padding * after, 0
        row[0, np.arange(len(ids)) + before, ids] = 1
        return row

    def encode_block(self, texts: Sequence[Any]) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]] | None:
        """For a model that takes plain ids: what `encode` gives, with the least Python for each text.

        Returns the rows end to end, their lengths, and each count of the results by name. If a text is bad
        it returns None, and `encode` says why.
        """
        rules = self.tokenizer.rules
        try:
            ids, lengths = self._ids_in_bulk(texts) or self._ids_one_by_one(texts)
        except InputError:
            return None
        unknown_places, stops = np.flatnonzero(ids == UNKNOWN), lengths.cumsum()
        counts = {"unknown": np.bincount(stops.searchsorted(unknown_places, "right"), minlength=len(texts))}
        if self._oov_id is None:
            ids, lengths = np.delete(ids, unknown_places), lengths - counts["unknown"]
            counts["skipped"] = counts["unknown"]
        else:
            ids[unknown_places] = self._oov_id
        if lengths.min() == 0 or (rules.length is None and lengths.max() > MAX_STEPS):
            return None
        if lengths.min() < self.fewest or lengths.max() > self.most:
            counts["truncated"] = np.maximum(lengths - self.most, 0)
            ids, lengths = self._fit_each(ids, lengths)
        return ids.astype(self.dtype, copy=False), lengths, counts

    def _ids_one_by_one(self, texts: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The ids of all tokens end to end, with UNKNOWN for unknown ones, and how many each text has."""
        tokens_of, lookup = self.tokenizer.tokens, self._lookup
        flat: list[int] = []  # a list kept for each text would set off the garbage collector again and again
        ends = [0]
        for text in texts:
            flat += map(lookup, tokens_of(text), ALWAYS_UNKNOWN)
            ends.append(len(flat))
        return np.fromiter(flat, np.int32, len(flat)), np.diff(ends)

    def _ids_in_bulk(self, texts: Sequence[Any]) -> tuple[np.ndarray, np.ndarray] | None:
        """The same, several times as quickly for ASCII texts. None where that does not apply."""
        self._texts_seen += len(texts)
        if (
            len(texts) < _FEWEST_FOR_BULK
            or self._texts_seen < _TEXTS_BEFORE_BULK
            or not BulkWords.suits(self.tokenizer)
        ):
            return None
        try:
            is_ascii, sizes = list(map(str.isascii, texts)), list(map(len, texts))
        except TypeError:
            return None
        if max(sizes) > MAX_TEXT_CHARACTERS or sum(sizes) > _MOST_FOR_BULK or not any(is_ascii):
            return None
        self._bulk = self._bulk or BulkWords(self.tokenizer)
        if (of_ascii := self._bulk.encode(list(compress(texts, is_ascii)))) is None or all(is_ascii):
            return of_ascii
        ascii_rows = np.array(is_ascii)
        of_others = self._ids_one_by_one([texts[row] for row in np.flatnonzero(~ascii_rows).tolist()])
        lengths = _merged(ascii_rows, of_ascii[1], of_others[1])
        return _merged(ascii_rows.repeat(lengths), of_ascii[0], of_others[0]), lengths

    def _fit_each(self, ids: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Cut and pad rows of ids that lie end to end."""
        rules = self.tokenizer.rules
        kept = np.minimum(lengths, self.most)
        padded = np.maximum(kept, self.fewest)
        source_starts = lengths.cumsum() - (kept if rules.truncating == "pre" else lengths)
        target_starts = padded.cumsum() - (kept if rules.padding == "pre" else padded)
        places = np.arange(kept.sum()) - (kept.cumsum() - kept).repeat(kept)
        fitted = np.full(padded.sum(), rules.pad_id, ids.dtype)
        fitted[target_starts.repeat(kept) + places] = ids[source_starts.repeat(kept) + places]
        return fitted, padded


def _merged(is_first: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    merged = np.empty(len(is_first), first.dtype)
    merged[is_first], merged[~is_first] = first, second
    return merged
