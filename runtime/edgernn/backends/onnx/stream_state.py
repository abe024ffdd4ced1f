"""A stream's state as onnxruntime values, bound to the graph that carries it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from edgernn.artifact.graphs import Padding, Tensor
from edgernn.artifact.manifest import Manifest
from edgernn.backends import Shortcut
from edgernn.backends.onnx.library import onnxruntime
from edgernn.backends.onnx.run_errors import translate_run_error
from edgernn.backends.onnx.session import Session

if TYPE_CHECKING:
    from edgernn.backends.onnx.engine import Engine


@dataclass(slots=True)
class _BoundCall:
    """A graph bound to buffers for chunks of one shape."""

    key: tuple[Any, ...]
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    values: list[Any]
    """The inputs as onnxruntime has them. On the CPU they share the memory of `inputs`."""
    call: Callable[[], None]


class BoundState:
    shortcut: Shortcut | None = None

    def __init__(self, manifest: Manifest, engine: Engine, rows: int) -> None:
        self._manifest, self._engine, self._rows = manifest, engine, rows
        self._is_masked = any(tensor.mask_value is not None for tensor in manifest.inputs)
        self._is_simple = len(manifest.inputs) == 1 and not self._is_masked
        self._graphs = manifest.streaming.graphs
        self._on_gpu = [False] * (len(manifest.inputs) + len(manifest.streaming.states))
        if engine.gpu is not None:
            self._graphs = self._graphs[-1:]  # the one for any padding, since graphs differ in where they read
            self._on_gpu = engine.session(self._graphs, "any", rows).inputs_on_gpu()
        self._has_gpu_input = any(self._on_gpu[: len(manifest.inputs)])
        self.restore([_zeros(state, rows) for state in manifest.streaming.states])

    def save(self) -> list[np.ndarray]:
        return [state.numpy().copy() for state in self._states[self._turn]]

    def restore(self, saved: list[np.ndarray]) -> None:
        # Two sets of states take turns as source and target, so a failed call loses nothing.
        places = self._on_gpu[len(self._manifest.inputs) :]
        self._states = [list(map(self._value, map(np.copy, saved), places)) for _ in range(2)]
        self._calls: list[_BoundCall | None] = [None, None]
        self._turn = 0

    def run(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        padding = self._engine.padding_of(arrays) if self._is_masked else "none"
        key = arrays[0].shape if self._is_simple else (padding, *(array.shape for array in arrays))
        bound = self._calls[self._turn]
        if bound is None or bound.key != key:
            bound = self._calls[self._turn] = self._bind(key, arrays, padding)
        if self._is_simple:
            bound.inputs[0][...] = arrays[0]
        else:
            for buffer, array in zip(bound.inputs, arrays):
                buffer[...] = array
        if self._has_gpu_input:
            for value, buffer, is_on_gpu in zip(bound.values, bound.inputs, self._on_gpu):
                if is_on_gpu:
                    value.update_inplace(buffer)
        try:
            bound.call()
        except Exception as error:
            raise translate_run_error(arrays, error) from error
        self._turn = 1 - self._turn
        return [output.copy() for output in bound.outputs]

    def _bind(self, key: tuple[Any, ...], arrays: list[np.ndarray], padding: Padding) -> _BoundCall:
        session = self._engine.session(self._graphs, padding, self._rows)
        inputs = [np.empty(array.shape, array.dtype) for array in arrays]
        outputs = self._output_buffers(session, arrays)
        input_values = list(map(self._value, inputs, self._on_gpu))
        output_values = [self._value(buffer, is_on_gpu=False) for buffer in outputs]
        call = session.bind(input_values + self._states[self._turn], output_values + self._states[1 - self._turn])
        return _BoundCall(key, inputs, outputs, input_values, call)

    def _output_buffers(self, session: Session, arrays: list[np.ndarray]) -> list[np.ndarray]:
        streaming, outputs, rows = self._manifest.streaming, self._manifest.outputs, len(arrays[0])
        steps, *other_lengths = {arrays[index].shape[1] for index in streaming.sequence_inputs}
        if other_lengths:  # only a trial shows whose length each output has
            return session.run(arrays + [_zeros(state, rows) for state in streaming.states])[: len(outputs)]
        return [
            _zeros(tensor.with_steps(steps) if index in streaming.sequence_outputs else tensor, rows)
            for index, tensor in enumerate(outputs)
        ]

    def _value(self, array: np.ndarray, is_on_gpu: bool) -> Any:
        """On the CPU, the value shares the array's memory."""
        place = ("cuda", self._engine.gpu) if is_on_gpu else ()
        return onnxruntime().OrtValue.ortvalue_from_numpy(array, *place)


def _zeros(tensor: Tensor, rows: int) -> np.ndarray:
    return np.zeros([size or rows for size in tensor.shape], tensor.dtype)
