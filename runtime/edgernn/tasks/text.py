"""Reads text."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np

from edgernn.artifact.manifest import Manifest
from edgernn.backends import Backend
from edgernn.errors import EdgeRNNError, InputError
from edgernn.features.bulk_words import UNKNOWN
from edgernn.features.tokenizer import Tokenizer
from edgernn.limits import MAX_STEPS
from edgernn.results import Result, Tags
from edgernn.tasks.base import MAX_BLOCK_RESULT_VALUES, Answer, Errors, Feed, Task, Turn, each_or_error
from edgernn.tasks.encoding import ALWAYS_UNKNOWN, Encoded, TextEncoder
from edgernn.tasks.long_texts import TextChunker
from edgernn.tasks.ragged import batches_by_length, in_given_order


@dataclass(frozen=True, slots=True)
class _SoFar:
    """What a stream remembers of its text."""

    tokens: list[str] = field(default_factory=list)
    unknown: int = 0
    skipped: int = 0
    truncated: int = 0
    result: Result | None = None
    of_answer: Any = None


class TextTask(Task):
    def __init__(self, manifest: Manifest, backend: Backend, answer: Answer, tokenizer: Tokenizer) -> None:
        super().__init__(manifest, backend)
        self.answer, self.tokenizer = answer, tokenizer
        self.encoder = encoder = TextEncoder(manifest, tokenizer)
        self._takes_plain_ids = not (encoder.one_hot_size or tokenizer.rules.pieces or answer.reads_steps)
        self._lookup = tokenizer.rules.vocabulary.get
        self.chunker = TextChunker(manifest, answer, encoder)
        max_plain_length = min(encoder.most, self.chunker.chunk_length) if self._takes_plain_ids else 0
        self._plain_lengths = range(encoder.fewest, max_plain_length + 1)
        self.block_size = self.limit_block_size(8192 if self._takes_plain_ids and manifest.task == "text" else 1024)
        if encoder.one_hot_size:
            self.block_size = max(1, min(self.block_size, MAX_BLOCK_RESULT_VALUES // encoder.one_hot_size))

    def predict(self, item: str) -> Result:
        tokens = self.tokenizer.tokens(item)
        if len(tokens) in self._plain_lengths:  # the usual case, with nothing to pad or cut
            ids = list(map(self._lookup, tokens, ALWAYS_UNKNOWN))
            if unknown := ids.count(UNKNOWN):
                ids = self.tokenizer.ids(tokens)
            if len(ids) in self._plain_lengths:
                result = self.answer.one(self.first_output(np.fromiter(ids, self.encoder.dtype, len(ids))[None]))
                if unknown:
                    result.unknown, result.skipped = unknown, len(tokens) - len(ids)
                return result
        if len(tokens) > self.chunker.chunk_length:
            return self._predict_long_text(tokens, item)
        return self._predict_encoded(self.encoder.encode(tokens, item))

    def predict_block(self, items: Sequence[Any], turn: Turn) -> tuple[list[Result], Errors]:
        if self.chunker.is_block_too_large(items):
            return super().predict_block(items, turn)
        with turn:
            plain = self.encoder.encode_block(items) if self._takes_plain_ids else None
            if plain is None:
                texts, errors = each_or_error(
                    lambda text: self.encoder.encode(self.tokenizer.tokens(text), text), items
                )
                if not texts:
                    return [], errors
                steps = np.concatenate([text.row[0] for text in texts])
                lengths = np.array([text.row.shape[1] for text in texts])
            else:
                steps, lengths, counts = plain
            groups, batches = batches_by_length(steps, lengths, 0 if self.manifest.ignores_padding else None)
        if self.answer.reads_steps:
            grouped_texts = [[texts[index] for index in group.tolist()] for group in groups]
            return in_given_order(groups, list(map(self._predict_texts, batches, grouped_texts, repeat(turn)))), errors
        grouped_results = [self.predict_prepared_batch(batch, self.answer, turn) for batch in batches]
        with turn:
            results = in_given_order(groups, grouped_results)
            if plain is None:
                return list(map(_with_counts, results, texts)), errors
            for name, numbers in counts.items():
                rows = np.flatnonzero(numbers)
                for row, number in zip(rows.tolist(), numbers[rows].tolist()):
                    setattr(results[row], name, number)
            return results, {}

    def steps(self, sample: Any, text_before: str) -> np.ndarray:
        rules, tokens_of = self.tokenizer.rules, self.tokenizer.tokens
        if rules.ngrams != [1]:
            raise EdgeRNNError("this model reads n-grams, so it needs its whole text at once; call model.predict")
        tokens = tokens_of(sample)
        if rules.split == "characters" and rules.collapse_spaces:  # a space counts once a character follows it
            tokens = tokens_of(text_before + sample)[len(tokens_of(text_before)) :]
        return np.array([tokens], object)

    def predict_window(self, steps: np.ndarray) -> Result:
        return self._predict_encoded(self.encoder.encode(steps[0].tolist()))

    def advance(self, steps: np.ndarray, feed: Feed | None, memory: _SoFar | None) -> tuple[Result, _SoFar]:
        """Tags are those of the new tokens. Any other result is that of the whole text so far.

        If `feed` is None, no state is carried, and the last tokens that fit the tokenizer's length are run again.
        """
        before, is_tagger = memory or _SoFar(), self.manifest.task == "tags"
        new, unknown = self.encoder.known(steps[0].tolist())
        skipped, truncated, tokens, of_answer = steps.shape[1] - len(new), 0, before.tokens, before.of_answer
        result: Result
        if not new:
            if not (is_tagger or before.result):
                raise InputError("the text so far has nothing that is in the vocabulary; pass some words")
            result = Tags([], [], []) if is_tagger or not before.result else copy(before.result)
        elif feed is None:
            result, tokens, truncated = self._read_again(before.tokens, new, is_tagger)
        else:
            result, of_answer = self.chunker.feed_tokens(new, feed, of_answer)
            if isinstance(result, Tags):
                result.tokens = new
        if not is_tagger:
            unknown, skipped, truncated = (
                unknown + before.unknown,
                skipped + before.skipped,
                truncated + before.truncated,
            )
        result.unknown, result.skipped, result.truncated = unknown, skipped, truncated
        return result, _SoFar(tokens, unknown, skipped, truncated, result, of_answer)

    def advance_window(self, steps: np.ndarray, memory: _SoFar | None) -> tuple[Result, _SoFar]:
        return self.advance(steps, None, memory)

    @property
    def carries_state(self) -> bool:
        """Whether a language model generates by carrying its state, rather than by running a window for each token."""
        length, stateful = self.tokenizer.rules.length, self.manifest.stateful
        if self.manifest.streaming.refusal:
            return False
        if length == 1:  # typical of a stateful model, so it is assumed where the manifest does not say
            return stateful is not False
        return length is None or bool(stateful) or self.answer.reads_steps

    def _read_again(self, old: list[str], new: list[str], is_tagger: bool) -> tuple[Result, list[str], int]:
        """The result for the last window of a stream's text, the tokens to remember, and how many were cut off."""
        encoded = self.encoder.encode((old + new)[-self.encoder.most :])
        if not is_tagger:
            return self._predict_encoded(encoded), encoded.tokens, len(old) + len(new) - len(encoded.tokens)
        tags, count = self._predict_encoded(encoded), len(new)
        newest = Tags(tags.tokens[-count:], tags.labels[-count:], tags.scores[-count:])
        return newest, encoded.tokens, count - len(newest.tokens)

    def _predict_texts(self, batch: np.ndarray, texts: list[Encoded], turn: Turn) -> list[Result]:
        """For an output per timestep, of which each text's own timesteps are decoded."""
        results: list[Result] = []
        for outputs in self.run_in_slices(batch):
            with turn:
                results += map(self._result, outputs[:, None], texts[len(results) : len(results) + len(outputs)])
        return results

    def _predict_long_text(self, tokens: list[str], text: str) -> Result:
        known_count = len(self.encoder.known(tokens)[0])
        needs_chunks = self.chunker.chunk_length < known_count <= MAX_STEPS and self.tokenizer.rules.length is None
        if needs_chunks and self.chunker.can_split:
            state = self.backend.open_stream(1)
            return self.advance(np.array([tokens], object), lambda chunk: state.run([chunk])[0], None)[0]
        self.chunker.check_unsplit_length(known_count)
        return self._predict_encoded(self.encoder.encode(tokens, text))

    def _predict_encoded(self, text: Encoded) -> Result:
        return self._result(self.first_output(text.row), text)

    def _result(self, output: np.ndarray, text: Encoded) -> Result:
        if not self.answer.reads_steps or output.shape[1] != text.row.shape[1]:
            return _with_counts(self.answer.one(output), text)
        result = self.answer.one(output[:, text.start : text.start + len(text.tokens)])
        if isinstance(result, Tags):
            result.tokens = text.tokens
        return _with_counts(result, text)


def _with_counts(result: Result, text: Encoded) -> Result:
    result.unknown, result.skipped, result.truncated = text.unknown, text.skipped, text.truncated
    return result
