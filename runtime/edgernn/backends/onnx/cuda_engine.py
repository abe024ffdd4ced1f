"""The onnxruntime engine and its streams on a GPU. Sequences that are too long for cuDNN run on the CPU."""

from dataclasses import replace

import numpy as np

from edgernn.artifact.folder import Artifact
from edgernn.artifact.graphs import Padding
from edgernn.backends import Shortcut, StreamState
from edgernn.backends.onnx import tuning
from edgernn.backends.onnx.cuda_errors import register_memory_owner, translate_errors
from edgernn.backends.onnx.engine import Engine
from edgernn.backends.onnx.session import Session

# cuDNN's limit is 65,535, and a graph may pad a sequence before its recurrent node.
MAX_GPU_TIMESTEPS = 65_000


def exceeds_cudnn_limit(arrays: list[np.ndarray]) -> bool:
    return any(array.ndim > 1 and array.shape[1] > MAX_GPU_TIMESTEPS for array in arrays)


class CudaEngine(Engine):
    gpu: int

    def __init__(self, artifact: Artifact, gpu: int) -> None:
        super().__init__(artifact, gpu)
        register_memory_owner(self)
        self._cpu_engine = Engine(artifact, gpu=None)  # it opens no session until it is used
        if self._batching:
            # chunk_rows falls as the widest layer grows, so this bounds the memory for a chunk's gates.
            self._max_chunk_timesteps = self._batching.chunk_rows * tuning.GPU_TIMESTEPS_PER_CHUNK_ROW
            # Padding costs next to nothing on a GPU, compared with another call.
            self._batching = replace(self._batching, chunk_rows=tuning.GPU_CHUNK_ROWS, row_step_cost=1e-6)

    def open(self) -> None:
        with translate_errors(self.gpu):
            super().open()

    def run(self, arrays: list[np.ndarray], threads: int = 1) -> list[np.ndarray]:
        if exceeds_cudnn_limit(arrays):
            return self._cpu_engine.run(arrays, threads)
        with translate_errors(self.gpu):
            return super().run(arrays, threads=1)

    def open_stream(self, rows: int) -> StreamState:
        with translate_errors(self.gpu):
            return _CudaState(super().open_stream(rows), self.gpu, self._cpu_engine)

    def _choose(self, padding: Padding, rows: int) -> Session:
        if padding != "none" and rows > tuning.GPU_MAX_VARIABLE_LENGTH_ROWS:
            return self.session([], padding, rows)  # model.onnx runs over the padding, and passes cuDNN no lengths
        return super()._choose(padding, rows)


class _CudaState:
    shortcut: Shortcut | None = None

    def __init__(self, state: StreamState, gpu: int, cpu_engine: Engine) -> None:
        self._state, self._gpu, self._cpu_engine = state, gpu, cpu_engine
        register_memory_owner(self)

    def run(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        if exceeds_cudnn_limit(arrays):
            cpu_state = self._cpu_engine.open_stream(len(arrays[0]))
            cpu_state.restore(self.save())
            outputs = cpu_state.run(arrays)
            self.restore(cpu_state.save())
            return outputs
        with translate_errors(self._gpu):
            return self._state.run(arrays)

    def save(self) -> list[np.ndarray]:
        with translate_errors(self._gpu):
            return self._state.save()

    def restore(self, saved: list[np.ndarray]) -> None:
        with translate_errors(self._gpu):
            self._state.restore(saved)
