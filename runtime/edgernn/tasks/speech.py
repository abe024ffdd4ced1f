"""Reads audio, and gives the speech recipe's transcript."""

import math
from typing import Any

import numpy as np

from edgernn.artifact.manifest import MANIFEST, Manifest
from edgernn.artifact.schema import from_json
from edgernn.backends import Backend
from edgernn.errors import EdgeRNNError, InputError
from edgernn.features.audio import read_audio, resampled_mono
from edgernn.features.media_source import resolve_media_file
from edgernn.features.spectrogram import FrontEnd
from edgernn.results import Transcript
from edgernn.tasks.base import Task, require_finite

_Heard = tuple[list[str], float]  # words, and the logarithm of their probability
_SCORE_OUTPUT = 3


class SpeechTask(Task):
    """The labels are the decoder's symbols; the special ones are empty strings."""

    block_size = 32

    def __init__(self, manifest: Manifest, backend: Backend) -> None:
        super().__init__(manifest, backend)
        self._front_end = from_json(FrontEnd, manifest.preprocessing, f"{MANIFEST}: preprocessing")
        self._has_score = len(manifest.outputs) > _SCORE_OUTPUT

    def predict(self, item: Any) -> Transcript:
        if (file := resolve_media_file(item)) is not None:
            item = read_audio(file)
        if not (isinstance(item, tuple) and len(item) == 2):
            raise InputError(
                "pass an audio file's Path or bytes, or samples with their rate: predict(samples, rate=8000)"
            )
        utterances = self._front_end.utterances(resampled_mono(item[0], item[1], self._front_end.rate))
        words, log_score = self._hear_each(utterances)
        return Transcript(" ".join(words), math.exp(log_score) if self._has_score else None)

    def steps(self, sample: Any, text_before: str) -> np.ndarray:
        raise EdgeRNNError("this model hears whole utterances; pass a clip to model.predict, or frames to stream.run")

    def _hear_each(self, parts: list[np.ndarray]) -> _Heard:
        heard = list(map(self._hear, parts))
        return [word for words, _ in heard for word in words], sum(log_score for _, log_score in heard)

    def _hear(self, samples: np.ndarray) -> _Heard:
        outputs = self.backend.run([self._front_end.spectrogram(samples)[None]])
        symbols, lengths = outputs[:2]
        if self._has_score:
            require_finite(outputs[_SCORE_OUTPUT])
        words = "".join(self.manifest.labels[symbol] for symbol in symbols[0, : lengths[0]].tolist()).split()
        whole = words, outputs[_SCORE_OUTPUT].item() if self._has_score else 0.0
        is_full = len(words) >= self._front_end.most_words or lengths[0] == symbols.shape[1]
        if not is_full or len(samples) < self._front_end.rate:
            return whole
        # The decoder never learnt to go on from here, so the clip may hold more than it wrote.
        in_halves = self._hear_each(self._front_end.halves(samples))
        return in_halves if len(in_halves[0]) > len(words) else whole
