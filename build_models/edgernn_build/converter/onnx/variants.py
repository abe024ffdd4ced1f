"""Write an artifact's graphs: model.onnx, a stream if the model has one, and up to two faster ones."""

from dataclasses import dataclass

import numpy as np

from edgernn.artifact.graphs import Batching, Graph, Layer, Padding, Streaming, Tensor, with_open_time
from edgernn.artifact.manifest import MODEL
from edgernn.backends.onnx import tuning
from edgernn_build.converter.description import Cell, MarkedGraph, Recurrence
from edgernn_build.converter.onnx.choice import method_for, stepped_from, why_not_fused
from edgernn_build.converter.onnx.fused import cudnn_obstacle
from edgernn_build.converter.onnx.graph import PORTABLE, Lowering, Style
from edgernn_build.converter.onnx.graph_files import serialised
from edgernn_build.converter.onnx.skew import skew_stacks
from edgernn_build.converter.tracing.trace import Traced


@dataclass(frozen=True)
class Variants:
    files: dict[str, bytes]
    graphs: list[Graph]
    batching: Batching
    streaming: Streaming
    layers: list[Layer]


def write_variants(traced: Traced) -> Variants:
    writer = _Writer(traced)
    streaming, graphs = writer.stream(), writer.fast_graphs()
    return Variants(writer.files, graphs, _batching(traced), streaming, list(map(_layer, traced.marked.recurrences)))


class _Writer:
    def __init__(self, traced: Traced) -> None:
        self._traced = traced
        self._states: list[Tensor] = []
        self._file_of: dict[int, str] = {}
        self.files: dict[str, bytes] = {}
        self._write(MODEL, traced.marked, PORTABLE)

    def _write(self, file: str, marked: MarkedGraph, style: Style) -> str:
        """The name of the file, which is an earlier one's if that holds the same graph."""
        traced = self._traced
        inputs, outputs = traced.inputs, traced.outputs
        if traced.ignores_padding or style.carries_state:
            inputs = with_open_time(inputs, traced.sequence_inputs)
            outputs = with_open_time(outputs, traced.sequence_outputs)
        lowering = Lowering(marked, inputs, outputs, style)
        self._states = lowering.states
        written = self._file_of.setdefault(hash(lowering.model.SerializeToString(deterministic=True)), file)
        if written == file:
            self.files[file] = serialised(lowering.model, self.files)
        return written

    def stream(self) -> Streaming:
        traced = self._traced
        if traced.stream_refusal:
            return Streaming(refusal=traced.stream_refusal)
        file = self._write("stream.onnx", traced.marked, Style(carries_state=True))
        graphs = [Graph(file, "carries the state", cuda=True)]
        return Streaming(graphs, self._states, traced.sequence_inputs, traced.sequence_outputs)

    def fast_graphs(self) -> list[Graph]:
        """In the order in which the runtime tries them."""
        marked = skew_stacks(self._traced.marked)
        padding: Padding = "trailing" if any(x.mask_value is not None for x in self._traced.inputs) else "any"
        many = max(filter(None, map(stepped_from, marked.recurrences)), default=1)
        graphs: list[Graph] = []
        for file, rows in {"few-rows.onnx": 1, "many-rows.onnx": many}.items():
            methods = {recurrence: method_for(recurrence, rows) for recurrence in marked.recurrences}
            if self._write(file, marked, Style(rows, padding)) == file:
                notes = "; ".join(f"{r.name}: {'skewed, ' if r.lag else ''}{method}" for r, method in methods.items())
                graphs.insert(0, Graph(file, notes, padding, rows, cuda="stepped" not in methods.values()))
        return graphs


def _batching(traced: Traced) -> Batching:
    cells = [cell for recurrence in traced.marked.recurrences for cell in recurrence.cells]
    costs = [
        tuning.step_costs(cell.kernel.size, cell.recurrent.size, cell.bias.size)
        if isinstance(cell, Cell)
        else tuning.traced_step_costs(len(cell.step.graph.node))
        for cell in cells
    ]
    overhead, per_row = np.sum(costs or [tuning.step_costs(64, 64, 8)], axis=0)
    widest = max((cell.bias.size for cell in cells if isinstance(cell, Cell)), default=1)
    rows = int(np.clip(tuning.CHUNK_FLOATS // widest, *tuning.CHUNK_ROWS))
    step_cost, row_step_cost = round(float(overhead), 3), round(float(per_row), 4)
    return Batching(rows, step_cost, row_step_cost, "masked" if traced.ignores_padding else None)


def _layer(recurrence: Recurrence) -> Layer:
    cell, reason = recurrence.cells[0], why_not_fused(recurrence)
    if isinstance(cell, Cell) and not reason:
        return Layer(recurrence.name, recurrence.kind, f"fused {cell.kind} node", None, cudnn_obstacle(cell))
    return Layer(recurrence.name, recurrence.kind, "Scan loop", reason)
