"""Bound the memory of a text model that has thousands of values at each timestep: scores, or a one-hot input."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgernn.artifact.manifest import Manifest
from edgernn.errors import InputError
from edgernn.limits import MAX_STEPS
from edgernn.results import Result, Tags
from edgernn.tasks.base import MAX_RUN_OUTPUT_VALUES, Answer, Feed
from edgernn.tasks.encoding import TextEncoder

_MAX_UNSTREAMED_VALUES = 1 << 26
"""For one text, if the model cannot stream and so computes all its timesteps at once."""
_MAX_BLOCK_ONE_HOT_VALUES = 1 << 24


class TextChunker:
    """Splits a long text into chunks, of which a stream encodes, runs and decodes one at a time."""

    def __init__(self, manifest: Manifest, answer: Answer, encoder: TextEncoder) -> None:
        shape, streaming = manifest.outputs[0].shape, manifest.streaming
        self._answer, self._encoder = answer, encoder
        has_scores_per_timestep = (
            len(shape) == 3 and shape[1] in (None, manifest.inputs[0].shape[1]) and manifest.task != "values"
        )
        score_count = (shape[2] or 1) if has_scores_per_timestep else 1
        self._timestep_size = max(score_count, encoder.one_hot_size or 1)
        self.chunk_length = min(MAX_STEPS, max(1, MAX_RUN_OUTPUT_VALUES // self._timestep_size))
        self.can_split = not streaming.refusal and (has_scores_per_timestep or 0 not in streaming.sequence_outputs)
        self._is_per_timestep = has_scores_per_timestep and 0 in streaming.sequence_outputs

    def is_block_too_large(self, texts: Sequence[object]) -> bool:
        """Whether to run `texts` one at a time. Characters stand in for tokens, which are not yet known."""
        if self.chunk_length == MAX_STEPS:
            return False
        lengths = [len(text) for text in texts if isinstance(text, str)]
        one_hot_count = sum(lengths) * (self._encoder.one_hot_size or 0)
        return max(lengths, default=0) > self.chunk_length or one_hot_count > _MAX_BLOCK_ONE_HOT_VALUES

    def check_unsplit_length(self, token_count: int) -> None:
        """A length that the tokenizer fixes is the one of training, and has no limit here."""
        max_length = _MAX_UNSTREAMED_VALUES // self._timestep_size
        if token_count > max_length and self._encoder.tokenizer.rules.length is None:
            raise InputError(
                f"the text has {token_count:,} tokens and the limit is {max_length:,}, because the model has "
                f"{self._timestep_size:,} values for each token and cannot stream; shorten or split the text"
            )

    def encode_chunks(self, tokens: list[str]) -> Iterator[np.ndarray]:
        for start in range(0, len(tokens), self.chunk_length):
            yield self._encoder.row(tokens[start : start + self.chunk_length])

    def feed_tokens(self, tokens: list[str], feed: Feed, memory: object) -> tuple[Result, object]:
        """Return what `Answer.advance` returns for the output of all `tokens`."""
        if len(tokens) <= self.chunk_length or not self.can_split:
            return self._answer.advance(feed(self._encoder.row(tokens)), memory)
        tags = Tags([], [], [])
        for chunk in self.encode_chunks(tokens):
            result, memory = self._answer.advance(feed(chunk), memory)
            if isinstance(result, Tags) and self._is_per_timestep:
                tags.labels += result.labels
                tags.scores += result.scores
        return tags if tags.labels else result, memory
