"""device="auto" with the GPU wheel: run on the CPU, and send a batch to GPU 0 only where that saves time."""

import threading
from typing import Literal

import numpy as np

from edgernn.artifact.folder import Artifact
from edgernn.backends import Backend, StreamState
from edgernn.backends.onnx.batching import valid_steps
from edgernn.backends.onnx.cuda_engine import exceeds_cudnn_limit
from edgernn.backends.onnx.cuda_errors import is_forked_after_cuda_start
from edgernn.backends.onnx.start import start_on_gpu
from edgernn.errors import DeviceError, InputError

MIN_GPU_BATCH_SIZE = 32
# Fitted to the shipped and the ordinary models, at batch sizes from 1 to 8,192, on an H100 and one core of its host.
GPU_STARTUP_US = 1_200_000
_GPU_CALL_US = 300
_GPU_CELL_TIMESTEP_US = 15  # cuDNN launches kernels for each timestep of each direction of each layer
_GPU_SAMPLE_TIMESTEP_US = 0.015
_GPU_INPUT_BYTE_US = 1.3e-4
_CPU_COST_FACTORS = {"jit": 0.5, "onnxruntime": 0.8}  # measured time over the manifest's estimate


def is_gpu_candidate(artifact: Artifact) -> bool:
    """Whether cuDNN supports every recurrent layer."""
    return not any(layer.reason or layer.cudnn_obstacle for layer in artifact.manifest.layers)


class AutoDeviceBackend:
    """The GPU is started once it would have saved its start-up time, and is dropped for good if it fails."""

    def __init__(self, artifact: Artifact, cpu_backend: Backend, thread_count: int) -> None:
        self.name, self.shortcut = cpu_backend.name, cpu_backend.shortcut
        self._artifact, self._cpu_backend, self._thread_count = artifact, cpu_backend, thread_count
        self._gpu_backend: Backend | None = None
        self._missed_savings_us = 0.0
        self._start_token = threading.Lock()  # taken once, and never released or waited for

    @property
    def device(self) -> Literal["cpu", "cuda"]:
        return "cuda" if self._gpu_backend and not is_forked_after_cuda_start() else "cpu"

    def run(self, arrays: list[np.ndarray], threads: int = 1) -> list[np.ndarray]:
        if len(arrays[0]) >= MIN_GPU_BATCH_SIZE:
            try:
                if gpu_backend := self._select_gpu_backend(arrays):
                    return gpu_backend.run(arrays)
            except DeviceError:
                self._gpu_backend = None
            except InputError:
                pass  # the CPU decides whether the input is at fault
        return self._cpu_backend.run(arrays, threads)

    def open_stream(self, rows: int) -> StreamState:
        return self._cpu_backend.open_stream(rows)

    def _select_gpu_backend(self, arrays: list[np.ndarray]) -> Backend | None:
        savings_us = self._estimate_savings_us(arrays[0])
        if savings_us <= 0 or exceeds_cudnn_limit(arrays):
            return None
        self._missed_savings_us += savings_us
        if self._missed_savings_us >= GPU_STARTUP_US and self._start_token.acquire(blocking=False):
            self._gpu_backend = start_on_gpu(self._artifact, 0)
        return self._gpu_backend

    def _estimate_savings_us(self, x: np.ndarray) -> float:
        """The CPU's time for a batch minus the GPU's. It changes no output."""
        manifest = self._artifact.manifest
        if manifest.batching is None:
            return 0
        timesteps = x.shape[1] if x.ndim > 1 else 1
        total_timesteps = len(x) * timesteps
        if manifest.ignores_padding and x.ndim == 2:  # the CPU skips padding, which can be most of a batch of ids
            total_timesteps = int(np.count_nonzero(valid_steps(x, manifest.inputs[0].mask_value or 0)))
        cpu_us = total_timesteps * manifest.batching.row_step_cost * _CPU_COST_FACTORS[self.name] / self._thread_count
        cell_count = sum(2 if layer.kind.startswith("Bidirectional") else 1 for layer in manifest.layers)
        timestep_us = cell_count * _GPU_CELL_TIMESTEP_US + len(x) * _GPU_SAMPLE_TIMESTEP_US
        return cpu_us - (_GPU_CALL_US + timesteps * timestep_us + x.nbytes * _GPU_INPUT_BYTE_US)
