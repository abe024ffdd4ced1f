"""From a classifier's outputs to labels and scores."""

import math
from itertools import repeat

import numpy as np

from edgernn.artifact.manifest import MANIFEST, Manifest
from edgernn.errors import ArtifactError
from edgernn.features.tokenizer import Tokenizer
from edgernn.results import Classification
from edgernn.tasks.base import Answer, NonFiniteOutputError, require_finite

_FEW_CLASSES = 64  # for one row of so few, plain Python is quicker than numpy
_FLOAT64_CHUNK_VALUES = 1 << 18


class ClassScores:
    """Reads the last axis of an output as a probability for each of `count` classes.

    The output holds probabilities, logits, one of either for the second of two classes, or class numbers.
    """

    def __init__(self, manifest: Manifest, count: int, leading_axes: int) -> None:
        output = manifest.outputs[0]
        self._count, self._leading_axes = count, leading_axes
        self.has_logits = manifest.output_kind == "logits"
        last = output.shape[leading_axes:]
        self.has_numbers = "int" in output.dtype and last in ([], [1])
        self.is_binary = last in ([], [1]) and count == 2 and not self.has_numbers
        if len(output.shape) < leading_axes or not (self.has_numbers or self.is_binary or last == [count]):
            raise ArtifactError(f"{MANIFEST} has {count} labels for an output of shape {output.shape}")

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return self._convert_scores(outputs.reshape(*outputs.shape[: self._leading_axes], -1))

    def find_best_classes(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index and the probability of each most probable class, with no float64 copy of all `outputs`."""
        shape = outputs.shape[: self._leading_axes]
        scores = outputs.reshape(math.prod(shape), -1)
        indices, maxima = np.empty(len(scores), np.intp), np.empty(len(scores))
        chunk_size = max(1, _FLOAT64_CHUNK_VALUES // self._count)
        for start in range(0, len(scores), chunk_size):
            chunk = slice(start, start + chunk_size)
            probabilities = self._convert_scores(scores[chunk])
            indices[chunk], maxima[chunk] = probabilities.argmax(axis=1), probabilities.max(axis=1)
        return indices.reshape(shape), maxima.reshape(shape)

    def _convert_scores(self, outputs: np.ndarray) -> np.ndarray:
        scores = outputs.astype(np.float64)
        if self.has_numbers:
            if not 0 <= scores.min() <= scores.max() < self._count:
                raise ArtifactError(f"the model gave a class beyond its {self._count} labels; convert it with all")
            return (scores == np.arange(self._count)).astype(np.float64)
        if self.has_logits and not self.is_binary:
            maxima = scores.max(axis=-1, keepdims=True)
            require_finite(maxima)  # a logit of -inf beside finite ones is a probability of 0
            scores = np.exp(scores - maxima)
            scores /= scores.sum(axis=-1, keepdims=True)
            return scores
        require_finite(outputs)
        if self.is_binary:
            second = 0.5 + 0.5 * np.tanh(0.5 * scores) if self.has_logits else scores
            return np.concatenate([1 - second, second], axis=-1)
        return scores


def classifications(labels: list[str], probabilities: np.ndarray) -> list[Classification]:
    if len(labels) == 2:  # a dict written out is three times as quick to make as one from zip
        first, second = labels
        return [
            Classification(second, q, {first: p, second: q})
            if q > p
            else Classification(first, p, {first: p, second: q})
            for p, q in zip(*probabilities.T.tolist())
        ]
    best = map(labels.__getitem__, probabilities.argmax(axis=1).tolist())
    scores = map(dict, map(zip, repeat(labels), map(np.ndarray.tolist, probabilities)))
    return list(map(Classification, best, probabilities.max(axis=1).tolist(), scores))


class Labeller(Answer):
    def __init__(self, manifest: Manifest, tokenizer: Tokenizer | None) -> None:
        self._labels = manifest.labels
        self._scores = ClassScores(manifest, len(self._labels), leading_axes=1)
        self._has_logits, self._is_binary = self._scores.has_logits, self._scores.is_binary
        self._needs_numpy = self._scores.has_numbers or len(self._labels) > _FEW_CLASSES

    def many(self, outputs: np.ndarray) -> list[Classification]:
        return classifications(self._labels, self._scores.probabilities(outputs))

    def one(self, output: np.ndarray) -> Classification:
        labels = self._labels
        if self._is_binary:
            if not math.isfinite(value := output.item()):
                raise NonFiniteOutputError
            second = 0.5 + 0.5 * math.tanh(0.5 * value) if self._has_logits else value
            scores = {labels[0]: 1.0 - second, labels[1]: second}
            label = labels[second > 0.5]
            return Classification(label, scores[label], scores)
        if self._needs_numpy:
            return self.many(output)[0]
        [row] = output.tolist()
        largest = max(row)
        best = row.index(largest)
        if self._has_logits:
            weights = [math.exp(logit - largest) for logit in row]
            total = sum(weights)
            row = [weight / total for weight in weights]
        else:
            total = sum(row)
        if not math.isfinite(total):
            raise NonFiniteOutputError
        return Classification(labels[best], row[best], dict(zip(labels, row)))
