"""Split thousands of ASCII texts into words and look them up, in numpy, with no Python object for each word.

A compiled model reads a headline in about the time that Python takes to look up its words one by one.
The rules are not written again here: the tokenizer is asked what it does with each ASCII character.
"""

from collections.abc import Sequence

import numpy as np

from edgernn.features.tokenizer import Tokenizer

UNKNOWN = -1
_GAP, _LETTER, _ALONE, _OTHER = range(
    4
)  # what a character is: between words, in one, a word by itself, or none of those
_KEY_BYTES = 16  # a longer word is looked up in Python
_BYTE_MASKS = [(1 << 8 * count) - 1 for count in range(9)]
_LOW_MASKS = np.array(_BYTE_MASKS + _BYTE_MASKS[-1:] * 8, np.uint64)
_HIGH_MASKS = np.array(_BYTE_MASKS[:1] * 8 + _BYTE_MASKS, np.uint64)
_MIXERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)
_MOST_PROBES = 64


class BulkWords:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._vocabulary = tokenizer.rules.vocabulary
        letters, kinds, self._deleted = bytearray(256), bytearray([_OTHER] * 256), bytearray()
        for code in range(1, 128):
            match tokenizer.tokens(f"q{chr(code)}q"):
                case ["qq"]:
                    self._deleted.append(code)
                case ["q", "q"]:
                    kinds[code] = _GAP
                case ["q", word, "q"] if len(word) == 1 and "\0" < word < "\x80":
                    kinds[code], letters[code] = _ALONE, ord(word)
                case [word] if len(word) == 3 and "\0" < word[1] < "\x80":
                    kinds[code], letters[code] = _LETTER, ord(word[1])
        kinds[0] = _GAP  # it is put between the texts
        self._letters, self._kinds = bytes(letters), bytes(kinds)
        self._is_usable = self._fill_table()

    @staticmethod
    def suits(tokenizer: Tokenizer) -> bool:
        """Whether the rules treat each character by itself, and make words."""
        rules = tokenizer.rules
        is_simple = rules.ngrams == [1] and len(rules.separator) == 1 and not rules.collapse_spaces
        return is_simple and tokenizer.tokens("qq") == ["qq"]

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray] | None:
        """The ids of all words end to end, with UNKNOWN for unknown ones, and how many each text has.

        The texts must be ASCII. The result is None if one has a character that cannot be handled here.
        """
        raw = ("\0" + "\0".join(texts) + "\0" * _KEY_BYTES).encode("ascii")
        raw = raw.translate(None, self._deleted) if self._deleted else raw
        kinds_bytes, letters = raw.translate(self._kinds), raw.translate(self._letters)
        text_starts = np.flatnonzero(np.frombuffer(raw, np.uint8) == 0)
        if not self._is_usable or _OTHER in kinds_bytes or len(text_starts) != len(texts) + _KEY_BYTES:
            return None
        kinds = np.frombuffer(kinds_bytes, np.uint8)
        is_present, is_joined_to_next = kinds != _GAP, (kinds[:-1] & kinds[1:]) == _LETTER
        starts = np.flatnonzero(is_present[1:] > is_joined_to_next) + 1
        lengths = np.flatnonzero(is_present[:-1] > is_joined_to_next) + 1 - starts
        eight_bytes_from = np.ndarray(len(letters) - 7, "<u8", letters, strides=(1,))
        low = eight_bytes_from[starts] & _LOW_MASKS.take(lengths, mode="clip")
        high = eight_bytes_from[8:][starts] & _HIGH_MASKS.take(lengths, mode="clip")
        ids = self._look_up(low, high)
        for word in np.flatnonzero(lengths > _KEY_BYTES).tolist():
            ids[word] = self._vocabulary.get(letters[starts[word] : starts[word] + lengths[word]].decode(), UNKNOWN)
        return ids, np.diff(starts.searchsorted(text_starts[: len(texts) + 1]))

    def _fill_table(self) -> bool:
        """A hash table with linear probing, keyed by a word's bytes as two numbers. False if words pile up in it."""
        words = [
            word for word in self._vocabulary if word.isascii() and 0 < len(word) <= _KEY_BYTES and "\0" not in word
        ]
        # Entry 0 marks an empty slot, and matches no word.
        self._low, self._high = np.array(["", *words], f"S{_KEY_BYTES}").view("<u8").reshape(-1, 2).T.copy()
        self._ids = np.array([UNKNOWN, *map(self._vocabulary.__getitem__, words)], np.int32)
        self._bits = (4 * len(self._ids)).bit_length()
        self._table = np.zeros((1 << self._bits) + _MOST_PROBES, np.int32)
        entries = np.arange(len(words), 0, -1)  # backwards, so that the commoner of two words gets a slot first
        slots = self._slots(self._low[entries], self._high[entries])
        for _ in range(_MOST_PROBES):
            is_free = self._table[slots] == 0
            self._table[slots[is_free]] = entries[is_free]
            is_left = self._table[slots] != entries
            entries, slots = entries[is_left], slots[is_left] + 1
        return not entries.size

    def _slots(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        mixed = (low + high * _MIXERS[1]) * _MIXERS[0]
        slots: np.ndarray = (mixed >> np.uint64(64 - self._bits)).view(np.int64)
        return slots

    def _look_up(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        slots = self._slots(low, high)
        found = self._table.take(slots).astype(np.intp)
        words = np.flatnonzero((self._low.take(found) != low) | (self._high.take(found) != high))
        while (words := words[found[words] != 0]).size:  # another word is in their slot, so try the next
            slots[words] += 1
            found[words] = entries = self._table[slots[words]]
            words = words[(self._low[entries] != low[words]) | (self._high[entries] != high[words])]
        return self._ids.take(found)
