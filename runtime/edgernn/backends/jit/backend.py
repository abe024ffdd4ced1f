"""The compiled back end. What the kernels do not take goes to onnxruntime, which is started only then."""

from typing import Literal

import numpy as np

from edgernn.artifact.folder import Artifact
from edgernn.artifact.probes import Probe, in_chunks, replay
from edgernn.artifact.program import read_program
from edgernn.backends import Backend, BackendName, Shortcut, StreamState
from edgernn.backends.chunks import create_out_of_memory_error, run_in_chunks
from edgernn.backends.jit.runner import CompiledState, Runner
from edgernn.errors import ArtifactError, EdgeRNNError, InputError
from edgernn.extras import is_installed, suggest_onnxruntime
from edgernn.kernels.targets import TILE_ROWS, Target
from edgernn.limits import MAX_STEPS

_CYCLES_WORTH_A_THREAD = 2_000_000
_MAX_CHUNK_CYCLES = 300_000_000  # about 0.1 s; Python handles signals, such as Ctrl-C, only between native calls


class JitBackend:
    name: BackendName = "jit"
    device: Literal["cpu", "cuda"] = "cpu"

    def __init__(self, artifact: Artifact, threads: int = 1, target: Target | None = None) -> None:
        self._artifact, self._manifest = artifact, artifact.manifest
        compiled, inputs = self._manifest.compiled, self._manifest.inputs
        self._runners = {
            part.file: Runner(read_program(part.file, artifact.files), target)
            for part in compiled.parts
            if part.is_program
        }
        self._whole = self._runners[compiled.parts[0].file] if compiled.obstacle is None else None
        self._timestep_cycles = sum(runner.step_cycles for runner in self._runners.values())
        self.shortcut: Shortcut | None = None
        self._fallback: Backend | None = None
        if self._whole is None:
            from edgernn.backends.jit.parts import run_in_parts

            self._run = run_in_parts(artifact, self._runners)
            return
        self._whole.check_against(self._manifest)
        self._run = self._whole.run
        if len(inputs) == 1:
            fixed = inputs[0].shape[1] if len(inputs[0].shape) > 1 else None
            # The fast path declines a batch that `run` would split into chunks.
            max_cycles = 2 * _CYCLES_WORTH_A_THREAD if threads > 1 else _MAX_CHUNK_CYCLES
            max_timesteps = max(1, max_cycles // self._whole.step_cycles)
            self.shortcut = self._whole.shortcut(fixed or inputs[0].min_steps, fixed or MAX_STEPS, max_timesteps)

    def run(self, arrays: list[np.ndarray], threads: int = 1) -> list[np.ndarray]:
        rows = len(arrays[0])
        if rows == 0:
            return [output[:0] for output in self.run([np.zeros((1, *x.shape[1:]), x.dtype) for x in arrays])]
        size = 1 if rows == 1 else self._compute_chunk_size(arrays, threads)
        try:
            return self._run_chunk(arrays) if size >= rows else run_in_chunks(self._run_chunk, arrays, size, threads)
        except MemoryError:
            raise create_out_of_memory_error(arrays) from None

    def open_stream(self, rows: int) -> StreamState:
        return CompiledState(self._whole, rows) if self._whole else self._onnxruntime.open_stream(rows)

    def replay(self, probes: list[Probe]) -> float:
        """The largest difference from Keras, of the kernels for one row, for a stream and for a tile of rows."""

        def run_kernels(arrays: list[np.ndarray]) -> list[np.ndarray]:
            """Unlike `_run_chunk` it never falls back, or onnxruntime would pass the check for a wrong program."""
            if outputs := self._run(arrays):
                return outputs
            raise ArtifactError(f"the compiled model rejects a probe of shape {[array.shape for array in arrays]}")

        def streamed(arrays: list[np.ndarray]) -> list[np.ndarray]:
            return in_chunks(self.open_stream(len(arrays[0])).run, self._manifest.streaming, arrays)

        def in_a_tile(arrays: list[np.ndarray]) -> list[np.ndarray]:
            rows = len(arrays[0])
            return [output[:rows] for output in run_kernels([np.resize(x, (TILE_ROWS, *x.shape[1:])) for x in arrays])]

        try:
            error = replay(probes, run_kernels, "the compiled model")
            if self._whole and not self._manifest.streaming.refusal:
                error = max(error, replay(probes, streamed, "the compiled stream"))
            if self._manifest.batching is None:  # adding rows would change the answers
                return error
            batches = sorted((p for p in probes if 0 < len(p.inputs[0]) <= TILE_ROWS), key=lambda p: len(p.inputs[0]))
            return max(error, replay(batches[-2:], in_a_tile, "the compiled model, on a batch,"))
        except (EdgeRNNError, MemoryError) as failure:
            raise ArtifactError(str(failure) or "the compiled model needs more memory than there is") from failure

    def _run_chunk(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        if outputs := self._run(arrays):
            return outputs
        if not is_installed("onnxruntime"):
            shapes = ", ".join(str(array.shape) for array in arrays)
            raise InputError(
                f"the compiled kernels cannot run on inputs of shape {shapes}; check their sequence lengths. "
                f"If Keras accepts these lengths, {suggest_onnxruntime()}"
            )
        return self._onnxruntime.run(arrays)

    def _compute_chunk_size(self, arrays: list[np.ndarray], threads: int) -> int:
        batching, rows = self._manifest.batching, len(arrays[0])
        if batching is None:
            return rows
        cycles = rows * max([array.shape[1] if array.ndim > 1 else 1 for array in arrays]) * self._timestep_cycles
        if cycles < 2 * _CYCLES_WORTH_A_THREAD and self._whole:
            return rows
        shares = max(1, min(threads, cycles // _CYCLES_WORTH_A_THREAD))
        # Each thread gets the same number of chunks, and a chunk keeps at least one whole tile.
        shares *= max(1, min(-(-cycles // (shares * _MAX_CHUNK_CYCLES)), (rows - 1) // (shares * TILE_ROWS)))
        size = -(-rows // (shares * TILE_ROWS)) * TILE_ROWS if rows > shares * TILE_ROWS else -(-rows // shares)
        return size if self._whole else min(size, batching.chunk_rows)  # parts pass whole sequences to each other

    @property
    def _onnxruntime(self) -> Backend:
        from edgernn.backends.onnx.start import start_on_cpu

        self._fallback = self._fallback or start_on_cpu(self._artifact)
        return self._fallback
