"""What every task and every answer offers."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import numpy as np

from edgernn.artifact.manifest import Manifest
from edgernn.backends import Backend
from edgernn.errors import EdgeRNNError, InputError
from edgernn.results import Result

Errors = dict[int, InputError]
"""The refused items of a block, by their place in it."""
Turn = AbstractContextManager[Any]
"""A lock that the threads of one batch hold while they run Python, so that the others run the model meanwhile."""
Feed = Callable[[np.ndarray], np.ndarray]
"""Gives a stream its next steps, and returns the model's first output."""

MAX_BLOCK_RESULT_VALUES = 1 << 18
"""Numbers in the results of one block. Each takes about 50 bytes as a Python object."""
MAX_RUN_OUTPUT_VALUES = 1 << 20
"""Numbers in the output of one call of the back end, unless a single sample has more."""


class NonFiniteOutputError(InputError):
    """The network's output for an input contains NaN or infinity."""

    def __init__(self, message: str = "") -> None:
        super().__init__(
            message
            or "the network's output for this input is NaN or infinite; check whether every timestep is masked, or "
            "the values are far outside the range of the training data"
        )


def require_finite(outputs: np.ndarray) -> None:
    """Raise NonFiniteOutputError unless all of `outputs` is finite."""
    if np.count_nonzero(np.isfinite(outputs)) < outputs.size:
        raise NonFiniteOutputError


class Answer:
    """Makes results from the model's first output. Each method raises NonFiniteOutputError for NaN or infinity."""

    reads_steps = False
    """Whether the output has a step for each step of the input, so that those of padding must be cut off."""

    def many(self, outputs: np.ndarray) -> Sequence[Result]:
        raise NotImplementedError

    def one(self, output: np.ndarray) -> Result:
        """For a batch of one row."""
        return self.many(output)[0]

    def advance(self, output: np.ndarray, memory: Any) -> tuple[Result, Any]:
        """For the newest steps of a stream. `memory` is None at first, and then what the last call returned."""
        return self.one(output), None


class Task:
    """The task of a model that only maps arrays to arrays, and the base of the others."""

    block_size = 1024
    """Items prepared and run at a time: bounds memory, and is the unit of work of a thread."""

    def __init__(self, manifest: Manifest, backend: Backend) -> None:
        self.manifest = manifest
        self.backend = backend
        self._shortcut = backend.shortcut
        self.block_size = self.limit_block_size(self.block_size)

    def limit_block_size(self, block_size: int) -> int:
        """Reduce `block_size` for a model with thousands of classes or values in each result."""
        sizes = [size or 1 for size in self.manifest.outputs[0].shape[1:]]
        value_count = math.prod(sizes if self.manifest.task == "values" else sizes[-1:])
        return max(1, min(block_size, MAX_BLOCK_RESULT_VALUES // value_count))

    def predict(self, item: Any) -> Result:
        self._refuse()

    def predict_block(self, items: Sequence[Any], turn: Turn) -> tuple[list[Result], Errors]:
        """The results of the good items, in order, and the errors of the others."""
        return each_or_error(self.predict, items)

    def predict_block_isolating_errors(self, items: Sequence[Any], turn: Turn) -> tuple[list[Result], Errors]:
        """Like `predict_block`, but a non-finite output fails only the item that produced it."""
        try:
            return self.predict_block(items, turn)
        except NonFiniteOutputError:
            return each_or_error(self.predict, items)

    def run_in_slices(self, batch: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the first output for consecutive slices of `batch`, each within MAX_RUN_OUTPUT_VALUES if possible."""
        timestep_count = batch.shape[1] if batch.ndim > 1 else 1
        value_count = math.prod(size or timestep_count for size in self.manifest.outputs[0].shape[1:])
        slice_size = max(1, MAX_RUN_OUTPUT_VALUES // value_count)
        for start in range(0, len(batch), slice_size):
            yield self.backend.run([batch[start : start + slice_size]])[0]

    def predict_prepared_batch(self, batch: np.ndarray, answer: Answer, turn: Turn) -> list[Result]:
        """Run `batch` and decode it one slice at a time. The caller must not hold `turn`."""
        results: list[Result] = []
        for outputs in self.run_in_slices(batch):
            with turn:
                results += answer.many(outputs)
        return results

    def steps(self, sample: Any, text_before: str) -> np.ndarray:
        """What a stream's `predict` was given, as a batch of one row. It is checked, and may have no steps."""
        self._refuse()

    def predict_window(self, steps: np.ndarray) -> Result:
        """The result for a whole window of what `steps` returned."""
        self._refuse()

    def advance(self, steps: np.ndarray, feed: Feed, memory: Any) -> tuple[Result, Any]:
        """The result of a stream that carries state. `memory` is as for `Answer.advance`."""
        self._refuse()

    def advance_window(self, steps: np.ndarray, memory: Any) -> tuple[Result, Any]:
        """The result of a text stream that runs the last tokens again, padded to the tokenizer's length."""
        self._refuse()

    def first_output(self, x: np.ndarray) -> np.ndarray:
        """For one checked row."""
        if self._shortcut and (outputs := self._shortcut(x)) is not None:
            return outputs[0] if isinstance(outputs, list) else outputs
        return self.backend.run([x])[0]

    def _refuse(self) -> NoReturn:
        if len(self.manifest.inputs) > 1:
            raise EdgeRNNError("this model has several inputs, so it has no predict; call run")
        raise EdgeRNNError("this artifact has no predict; call run, or convert the model again")


def each_or_error[T](function: Callable[[Any], T], items: Iterable[Any]) -> tuple[list[T], Errors]:
    done, errors = [], {}
    for row, item in enumerate(items):
        try:
            done.append(function(item))
        except InputError as error:
            errors[row] = error.with_traceback(None)
    return done, errors
