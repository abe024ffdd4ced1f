"""Make up the inputs of probes: several batch sizes, lengths, paddings and ranges of values."""

from dataclasses import dataclass

import numpy as np

from edgernn.features.tokenizer import Tokenizer
from edgernn_build.converter.tracing.source_model import SourceModel
from edgernn_build.converter.tracing.trace import Traced

_OTHER_OPEN_SIZE = 16


@dataclass(frozen=True)
class Case:
    steps: int
    """Where the model leaves their number open."""
    paddings: tuple[str, ...]
    """Of each row."""
    spread: int = 1
    """How many times as wide as usual the values range."""
    stagger: int = 0
    """Each input has so many more steps than the one before."""


# The most telling come first, since a large model gets only the first few.
CASES = [
    Case(12, ("none",)),
    Case(9, ("gaps", "trailing", "leading", "none", "empty", "gaps", "some features")),
    Case(10, ("trailing", "none", "trailing") * 4),
    Case(1, ("none", "none")),
    Case(33, ("none",) * 3),
    Case(7, ("trailing",)),
    Case(8, ("leading",)),
    Case(3, ("empty",)),
    Case(6, ("leading",) * 5),
    Case(9, ("gaps",)),
    Case(70, ("none", "gaps", "long gaps", "one step")),
]
WIDE_CASES = [Case(12, ("none", "gaps", "none"), spread) for spread in (5, 30, 300)]


class ProbeInputs:
    def __init__(self, source: SourceModel, traced: Traced, tokenizer: Tokenizer | None) -> None:
        self._source, self._traced, self._tokenizer = source, traced, tokenizer
        self._random = np.random.default_rng(0)
        self.positive_scale: float | None = None
        """If set, floats lie between 0 and this, for a model that takes a logarithm or a root of its input."""

    def of(self, case: Case, example: list[np.ndarray] | None = None) -> list[np.ndarray]:
        """As Keras takes them: texts, and not their ids. With `example`, the values have its range."""
        arrays = []
        for index, tensor in enumerate(self._traced.inputs):
            steps = case.steps + case.stagger * index
            sizes = [size or (_OTHER_OPEN_SIZE if axis else steps) for axis, size in enumerate(tensor.shape[1:])]
            if self._source.inputs[index].dtype == "string":
                texts = [self._text(0 if padding == "empty" else sizes[0], padding) for padding in case.paddings]
                arrays.append(np.array(texts).reshape(-1, *(1 for _ in self._source.inputs[index].shape)))
                continue
            shape, reference = (len(case.paddings), *sizes), example[index] if example else np.zeros(1)
            x = self._values(index, shape, case.spread, reference).astype(tensor.dtype)
            if index in self._traced.sequence_inputs:
                filler = self._traced.padding_values.get(index, np.zeros(1))
                if tensor.id_count and not 0 <= filler.min() <= filler.max() < tensor.id_count:
                    filler = np.zeros(1)
                for row, padding in zip(x, case.paddings):
                    row[...] = np.where(self._is_padding(row.shape, padding), filler, row)
            arrays.append(x)
        return arrays

    def encoded(self, given: list[np.ndarray]) -> list[np.ndarray]:
        """As the graphs take them."""
        return [
            self._tokenizer.encode_padded(x.ravel().tolist())
            if self._tokenizer and x.dtype.kind == "U"
            else x.astype(tensor.dtype)
            for x, tensor in zip(given, self._traced.inputs)
        ]

    def _values(self, index: int, shape: tuple[int, ...], spread: int, example: np.ndarray) -> np.ndarray:
        """In the range of `example`, unless that is constant."""
        tensor, example = self._traced.inputs[index], example[np.isfinite(example)]
        dtype, limit = np.dtype(tensor.dtype), self._traced.id_limits.get(index)
        if limit and (spread == 1 or tensor.id_count):
            return self._random.integers(min(1, limit - 1), limit, shape)
        if dtype.kind == "b":
            return self._random.integers(0, 2, shape)
        if dtype.kind != "f":
            highest = min(max(1, int(example.max(initial=1))) * spread, np.iinfo(dtype).max)
            has_negatives = spread > WIDE_CASES[0].spread and dtype.kind == "i"
            return self._random.integers(-highest if has_negatives else 0, highest + 1, shape)
        if example.size and 0 <= example.min() < example.max():
            return self._random.uniform(0, 2 * example.mean() * spread, shape)
        if self.positive_scale:
            return self._random.uniform(0.05, 0.95 * spread, shape) * self.positive_scale
        return self._random.normal(0, ((example.size and example.std()) or 1) * spread, shape)

    def _is_padding(self, shape: tuple[int, ...], padding: str) -> np.ndarray:
        if padding == "some features":
            return self._random.random(shape) < 0.5
        steps = shape[0]
        places, count, draws = np.arange(steps), self._random.integers(1, max(steps, 2)), self._random.random(steps)
        masks = {
            "none": places < 0,
            "empty": places >= 0,
            "trailing": places >= count,
            "leading": places < count,
            "gaps": draws < 0.4,
            "long gaps": draws < 0.85,
            "one step": places != count - 1,
        }
        return masks[padding].reshape(-1, *(1 for _ in shape[1:]))

    def _text(self, length: int, padding: str) -> str:
        known = list(self._tokenizer.rules.vocabulary if self._tokenizer else [])[:5000]
        count = length + 2 if padding == "none" else self._random.integers(length + 1)
        chosen = self._random.choice([*known, "Unheard-of", "\u00c9t\u00e9!"], count)
        return " ".join(word.title() + "," if self._random.random() < 0.2 else word for word in chosen)
