"""From the outputs of a model trained with the CTC loss to text."""

import numpy as np

from edgernn.artifact.manifest import Manifest
from edgernn.features.tokenizer import Tokenizer
from edgernn.results import Transcript
from edgernn.tasks.base import Answer
from edgernn.tasks.labels import ClassScores

_SoFar = tuple[str, float, int]  # the text, its score, and the symbol of the last step


class CtcDecoder(Answer):
    """Takes the likeliest symbol of each step and merges repeats. The blank's label is the empty string."""

    def __init__(self, manifest: Manifest, tokenizer: Tokenizer | None) -> None:
        self._symbols = np.array(manifest.labels, object)
        self._scores = ClassScores(manifest, len(manifest.labels), leading_axes=2)

    def many(self, outputs: np.ndarray) -> list[Transcript]:
        return self._decode(outputs, symbol_before=-1)[0]

    def advance(self, output: np.ndarray, memory: _SoFar | None) -> tuple[Transcript, _SoFar]:
        text, score, symbol = memory or ("", 1.0, -1)
        [new], symbol = self._decode(output, symbol)
        text, score = text + new.text, score * new.score
        return Transcript(text, score), (text, score, symbol)

    def _decode(self, outputs: np.ndarray, symbol_before: int) -> tuple[list[Transcript], int]:
        best, probabilities = self._scores.find_best_classes(outputs)
        symbols = self._symbols[best]
        symbols[:, 1:][best[:, 1:] == best[:, :-1]] = ""
        symbols[best[:, 0] == symbol_before, 0] = ""
        scores = probabilities.prod(axis=1)
        return list(map(Transcript, map("".join, symbols.tolist()), scores.tolist())), best.item(-1)
