"""From a tagger's outputs to a label for each step."""

import numpy as np

from edgernn.artifact.manifest import Manifest
from edgernn.features.tokenizer import Tokenizer
from edgernn.results import Tags
from edgernn.tasks.base import Answer
from edgernn.tasks.labels import ClassScores


class Tagger(Answer):
    def __init__(self, manifest: Manifest, tokenizer: Tokenizer | None) -> None:
        self._labels = np.array(manifest.labels, object)
        self._scores = ClassScores(manifest, len(manifest.labels), leading_axes=2)
        self.reads_steps = manifest.outputs[0].shape[1] == manifest.inputs[0].shape[1]

    def many(self, outputs: np.ndarray) -> list[Tags]:
        """The task that read a text fills in the tokens."""
        indices, scores = self._scores.find_best_classes(outputs)
        return [Tags([], *row) for row in zip(self._labels[indices].tolist(), scores.tolist())]
