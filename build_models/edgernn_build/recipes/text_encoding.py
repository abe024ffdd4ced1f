"""From labelled texts to a tokenizer, and to batches of ids."""

import string
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from edgernn.errors import InputError
from edgernn.features.pieces import Pieces
from edgernn.features.tokenizer import Rules, Tokenizer
from edgernn_build.datasets.labelled import Dataset, Part
from edgernn_build.training.plan import Batch

# Typographic forms that NFKC leaves alone, and characters that cannot be seen.
_PLAIN_FORMS = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u2032\u02bc\u2039\u203a", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u00ab\u00bb", '"'),
    **dict.fromkeys("\u2010\u2012\u2013\u2212", "-"),
    **dict.fromkeys("\u2014\u2015", "--"),
    **dict.fromkeys("\u00ad\u200c\u200d\u200e\u200f\u2060\ufeff", ""),
    "\u200b": " ",
}
CHARACTERS = Rules(normalize=True, replace=_PLAIN_FORMS, collapse_spaces=True, split="characters")
WORDS = Rules(normalize=True, lower="fold", replace=_PLAIN_FORMS, isolate=string.punctuation, oov_id=1)
# Scripts that have no spaces are read a character at a time, and so are the punctuation and symbols of all scripts.
_READ_BY_CHARACTER = {
    "Latin punctuation and signs": [0x00A1, 0x00BF],
    "Arabic comma": [0x060C, 0x060C],
    "Arabic semicolon and question mark": [0x061B, 0x061F],
    "Urdu full stop": [0x06D4, 0x06D4],
    "Indic full stops": [0x0964, 0x0965],
    "Thai, Lao, Tibetan and Burmese": [0x0E00, 0x109F],
    "Ethiopic punctuation": [0x1360, 0x1368],
    "Khmer": [0x1780, 0x17FF],
    "punctuation, currencies and symbols": [0x2010, 0x2BFF],
    "Chinese and Japanese": [0x2E80, 0xA4CF],
    "Javanese": [0xA980, 0xA9DF],
    "more Chinese characters, and variation selectors": [0xF900, 0xFE0F],
    "emoji and rare Chinese characters": [0x1F000, 0x3FFFF],
}
WORDS_OF_ANY_SCRIPT = replace(WORDS, isolate_ranges=list(_READ_BY_CHARACTER.values()))
_PIECES = Pieces(width=24, ngrams=[3, 4, 5], runs=[2, 3])
_MOST_WORDS, _MOST_PIECES = 30_000, 40_000
_LONGEST_TRAINING_TEXT = 1000  # tokens; the model itself reads any length

Row = tuple[str, ...]


def distinct_rows(rules: Rules, texts: Iterable[str]) -> set[Row]:
    split = Tokenizer(rules).tokens
    return {tuple(split(text)) for text in texts}


def shared_by_rows(rows: set[Row], parts_of: Callable[[Row], Iterable[str]], most: int) -> list[str]:
    """The `most` commonest parts that at least two rows have, in alphabetical order.

    The vocabulary is published with the model. Chosen so, it gives away no single row, and no order of rows.
    """
    counts = Counter(part for row in rows for part in set(parts_of(row)))
    shared = sorted((part for part, count in counts.items() if count > 1), key=lambda part: (-counts[part], part))
    return sorted(shared[:most])


def with_vocabulary(rules: Rules, tokens: list[str]) -> Tokenizer:
    if not tokens:
        raise InputError("no word occurs in more than one training row, so there is nothing to learn; add more rows")
    first_id = (rules.oov_id or 0) + 1  # 0 is padding
    return Tokenizer(replace(rules, vocabulary={token: i for i, token in enumerate(tokens, first_id)}))


def piece_tokenizer(texts: Iterable[str]) -> Tokenizer:
    rows = distinct_rows(WORDS_OF_ANY_SCRIPT, texts)
    words = with_vocabulary(WORDS_OF_ANY_SCRIPT, shared_by_rows(rows, iter, _MOST_WORDS))
    ngrams = {word: _PIECES.ngrams_of(word) for word in {word for row in rows for word in row}}

    def pieces_of(row: Row) -> list[str]:
        return [*(ngram for word in row for ngram in ngrams[word]), *(run for _, run in _PIECES.runs_in(list(row)))]

    vocabulary = {piece: i for i, piece in enumerate(shared_by_rows(rows, pieces_of, _MOST_PIECES), words.id_count)}
    # Wide enough for nearly every word of the data, since each further column slows every call.
    counts = {word: sum(ngram in vocabulary for ngram in parts) for word, parts in ngrams.items()}
    usual = int(np.quantile([counts[word] for row in rows for word in row], 0.99))
    width = min(_PIECES.width, 1 + max(usual, len(_PIECES.runs)))
    return Tokenizer(replace(words.rules, pieces=replace(_PIECES, width=width, vocabulary=vocabulary)))


def example_text(tokenizer: Tokenizer, usual: str) -> str:
    """`usual`, if the model can read it. The example is stored in the artifact, so it is never a user's row."""
    vocabulary = tokenizer.rules.vocabulary
    if any(token.strip() and token in vocabulary for token in tokenizer.tokens(usual)):
        return usual
    return " ".join(list(vocabulary)[:: max(1, len(vocabulary) // 12)])


def word_tokenizer(data: Dataset, size: int, pretrained: list[str], fewest: int) -> Tokenizer:
    """Of public data it keeps the words seen `fewest` times, and all that have a pretrained vector."""
    if data.source.is_own:
        rows = distinct_rows(WORDS_OF_ANY_SCRIPT, data.train.items)
        return with_vocabulary(WORDS_OF_ANY_SCRIPT, shared_by_rows(rows, iter, size))
    split, has_vector = Tokenizer(WORDS).tokens, set(pretrained)
    counts = Counter(word for text in data.train.items for word in split(text))
    words = [word for word, count in counts.most_common() if count >= fewest or word in has_vector]
    words += [word for word in pretrained if word not in counts and split(word) == [word]]
    return with_vocabulary(WORDS, words[:size])


def character_tokenizer(data: Dataset, size: int) -> Tokenizer:
    rows = distinct_rows(CHARACTERS, data.train.items)
    characters = shared_by_rows(rows, iter, size) if data.source.is_own else sorted({c for row in rows for c in row})
    return with_vocabulary(CHARACTERS, characters)


class EncodedTexts:
    def __init__(self, tokenizer: Tokenizer, part: Part) -> None:
        self._rows = [tokenizer.encode_padded([text])[0, :_LONGEST_TRAINING_TEXT] for text in part.items]
        self._lengths = np.array([len(row) for row in self._rows])
        self._targets = part.targets

    def batches(self, size: int, generator: np.random.Generator | None = None) -> list[Batch]:
        """Rows of about one length go together, which halves the padding. Shuffled, given a generator."""
        keys = self._lengths * generator.uniform(0.6, 1.4, len(self._rows)) if generator else self._lengths
        order = np.argsort(keys, kind="stable")
        batches = [self._batch(order[start : start + size]) for start in range(0, len(order), size)]
        return [batches[i] for i in generator.permutation(len(batches))] if generator else batches

    def _batch(self, rows: np.ndarray) -> Batch:
        ids = np.zeros((len(rows), max(1, self._lengths[rows].max()), *self._rows[0].shape[1:]), np.int32)
        for place, row in enumerate(rows):
            ids[place, : self._lengths[row]] = self._rows[row]
        return ids, self._targets[rows]
