"""Run checked arrays on the fastest graph that is right for them."""

from typing import Literal

import numpy as np

from edgernn.artifact.folder import Artifact
from edgernn.artifact.graphs import Graph, Padding
from edgernn.artifact.manifest import MODEL
from edgernn.backends import BackendName, Shortcut, StreamState
from edgernn.backends.chunks import create_out_of_memory_error, in_row_order, map_in_threads, run_in_chunks
from edgernn.backends.onnx import tuning
from edgernn.backends.onnx.batching import chunks_by_length, padding_of, rows_per_chunk, valid_steps
from edgernn.backends.onnx.session import Session
from edgernn.errors import ArtifactError

_GENERALITY: dict[Padding, int] = {"none": 0, "trailing": 1, "any": 2}
_REMEMBERED_ROWS = 64


class Engine:
    name: BackendName = "onnxruntime"
    shortcut: Shortcut | None = None

    def __init__(self, artifact: Artifact, gpu: int | None) -> None:
        manifest = artifact.manifest
        self._manifest, self.gpu = manifest, gpu
        self.device: Literal["cpu", "cuda"] = "cpu" if gpu is None else "cuda"
        self._files = {file: artifact.files[file] for file in manifest.graph_files}
        # A one-row graph, which only format 1 has, may lack a bias, and the CUDA provider then misreads its weights.
        self._graphs = [graph for graph in manifest.graphs if gpu is None or (graph.cuda and graph.max_rows != 1)]
        self._batching, self._max_chunk_timesteps = manifest.batching, tuning.CHUNK_STEPS
        self._masks = [(i, t.mask_value) for i, t in enumerate(manifest.inputs) if t.mask_value is not None]
        self._mask_value = manifest.inputs[0].mask_value or 0
        self._sessions: dict[str, Session] = {}
        self._chosen: dict[Padding, dict[int, Session]] = {padding: {} for padding in _GENERALITY}
        self._unpadded = self._chosen["none"]
        self.ignores_padding = manifest.ignores_padding

    def open(self) -> None:
        """Build the session for one row now, so that a graph that does not open fails at load."""
        try:
            self._choose("none", 1)
        except ArtifactError:
            self._fall_back()
            self._choose("none", 1)

    def run(self, arrays: list[np.ndarray], threads: int = 1) -> list[np.ndarray]:
        x = arrays[0]
        rows = len(x)
        try:
            if rows == 0:
                outputs = self.run([np.ones((1, *array.shape[1:]), array.dtype) for array in arrays])
                return [output[:0] for output in outputs]
            if self.ignores_padding:
                if rows > 1 or self._mask_value or np.count_nonzero(x) < x.size:
                    return self._run_without_masked_steps(x, threads)
            elif rows > 1 or self._masks:
                return self._run_in_chunks(arrays, threads)
            return (self._unpadded.get(1) or self._choose("none", 1)).run(arrays)
        except ArtifactError:
            if not self._graphs:
                raise
            self._fall_back()
            return self.run(arrays, threads)
        except MemoryError:
            raise create_out_of_memory_error(arrays) from None

    def open_stream(self, rows: int) -> StreamState:
        from edgernn.backends.onnx.stream_state import BoundState

        return BoundState(self._manifest, self, rows)

    def padding_of(self, arrays: list[np.ndarray]) -> Padding:
        worst: Padding = "none"
        for index, value in self._masks:
            padding = padding_of(valid_steps(arrays[index], value))
            if _GENERALITY[padding] > _GENERALITY[worst]:
                worst = padding
        return worst

    def session(self, graphs: list[Graph], padding: Padding, rows: int) -> Session:
        """The first of `graphs` that is right for such input, or else model.onnx. Built on first use."""
        suitable = (
            graph
            for graph in graphs
            if _GENERALITY[padding] <= _GENERALITY[graph.padding] and graph.min_rows <= rows <= (graph.max_rows or rows)
        )
        graph = next(suitable, Graph(MODEL, ""))
        if graph.file not in self._sessions:
            # No lock, which a fork could inherit held: racing threads build two sessions and keep one.
            session = Session(graph.file, self._files, self.gpu)
            self._sessions.setdefault(graph.file, session)
        return self._sessions[graph.file]

    def _fall_back(self) -> None:
        """This onnxruntime does not open one of the fast graphs: use model.onnx from now on."""
        self._graphs = []

    def _choose(self, padding: Padding, rows: int) -> Session:
        session = self.session(self._graphs, padding, rows)
        if rows <= _REMEMBERED_ROWS:
            self._chosen[padding][rows] = session
        return session

    def _call(self, arrays: list[np.ndarray], padding: Padding) -> list[np.ndarray]:
        rows = len(arrays[0])
        return (self._chosen[padding].get(rows) or self._choose(padding, rows)).run(arrays)

    def _run_in_chunks(self, arrays: list[np.ndarray], threads: int) -> list[np.ndarray]:
        rows = size = len(arrays[0])
        if self._batching:
            steps = arrays[0].shape[1] if arrays[0].ndim > 1 else 1
            size = rows_per_chunk(self._batching, rows, steps, threads, self._max_chunk_timesteps)
        if size == rows:
            return self._call(arrays, self.padding_of(arrays))
        return run_in_chunks(lambda chunk: self._call(chunk, self.padding_of(chunk)), arrays, size, threads)

    def _run_without_masked_steps(self, x: np.ndarray, threads: int) -> list[np.ndarray]:
        valid = valid_steps(x, self._mask_value)
        if len(x) == 1:
            steps = x[valid]
            return self._call([steps[None]], "none") if len(steps) else self._call([x[:, :1]], "any")
        lengths = valid.sum(axis=1)
        if padding_of(valid) == "any":
            packed = np.full_like(x, self._mask_value)
            packed[np.arange(x.shape[1]) < lengths[:, None]] = x[valid]
            x = packed
        return self._run_by_length(x, lengths, threads)

    def _run_by_length(self, x: np.ndarray, lengths: np.ndarray, threads: int) -> list[np.ndarray]:
        def run_chunk(rows: np.ndarray | slice) -> list[np.ndarray]:
            spans = lengths[rows].tolist()
            shortest, longest = min(spans), max(spans)
            padding: Padding = "any" if shortest == 0 else "none" if shortest == longest else "trailing"
            return self._call([x[rows, : max(longest, 1)]], padding)

        if len(x) <= tuning.UNSORTED_ROWS or self._batching is None:
            return run_chunk(slice(None))
        chunks = chunks_by_length(self._batching, lengths, threads, self._max_chunk_timesteps)
        return in_row_order(chunks, map_in_threads(run_chunk, chunks, threads))
