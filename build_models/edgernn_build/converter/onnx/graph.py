"""Lower a marked graph to a standalone ONNX model: replace each marker by standard operators."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import onnx

from edgernn.artifact.graphs import Padding, Tensor
from edgernn_build.converter.description import Cell, History, Lookup, MarkedGraph, Marker, Recurrence
from edgernn_build.converter.onnx.builder import Builder, names_read
from edgernn_build.converter.onnx.carried_state import CarriedState
from edgernn_build.converter.onnx.choice import method_for
from edgernn_build.converter.onnx.directions import ForwardRun, run_each_direction
from edgernn_build.converter.onnx.fused import run_fused, run_fused_forward
from edgernn_build.converter.onnx.inline import inline, lower_simple
from edgernn_build.converter.onnx.masks import MaskedSteps
from edgernn_build.converter.onnx.scan import run_scan
from edgernn_build.converter.onnx.stepped import Products, stepped_body
from edgernn_build.converter.onnx.steps import RecurrenceOutputs, Steps
from edgernn_build.converter.onnx.traced_step import traced_body

_END = 2**62


@dataclass(frozen=True)
class Style:
    """What a graph is for. The default is right for every input, on any ONNX runtime."""

    rows: int | None = None
    """The number of rows for which it is to be fast on onnxruntime."""
    padding: Padding = "any"
    """What the runtime promises about the padding of masked inputs."""
    carries_state: bool = False


PORTABLE = Style()


class Lowering:
    """`model` is the result. `states` are its further inputs and outputs, if it carries state."""

    def __init__(
        self, marked: MarkedGraph, inputs: list[Tensor], outputs: list[Tensor], style: Style = PORTABLE
    ) -> None:
        self._style, self._graph = style, Builder()
        graph = self._graph
        self._lookups: dict[str, tuple[np.ndarray, str]] = {}
        # A recurrence's output, under a mask, as the next recurrence can read it without unpacking.
        self._packed: dict[tuple[str, str | None], str] = {}
        read = {name for node in marked.graph.node for name in names_read(node)} | {v.name for v in marked.graph.output}
        self._has_read_states = {marked.marker_of(n) for n in marked.graph.node if read.intersection(n.output[1:])}
        self._carried = CarriedState(graph)

        names = [graph.input(_axes(tensor), tensor.dtype, tensor.name) for tensor in inputs]
        results = inline(
            graph, marked, {value.name: name for value, name in zip(marked.graph.input, names)}, self._lower
        )
        for tensor, result in zip(outputs, results):
            shape = ["batch" if axis == 0 and size is None else size for axis, size in enumerate(tensor.shape)]
            # Keras lets an output have the name of an input, and ONNX does not.
            graph.output(result, shape, tensor.dtype, tensor.name + "_output" * (tensor.name in names))
        for tensor, final in zip(self._carried.tensors, self._carried.finals):
            graph.output(final, tensor.shape, name=f"edgernn/next_{tensor.name}")
        self.states = self._carried.tensors
        self.model = graph.model("model")

    def _lower(self, graph: Builder, marker: Marker, node: onnx.NodeProto) -> list[str]:
        if isinstance(marker, Recurrence):
            return self._recurrence(marker, list(node.input))
        if isinstance(marker, History) and self._style.carries_state:
            extended = graph.op("Concat", *self._carried.take((marker.steps, marker.features)), node.input[0], axis=1)
            self._carried.hand_back(graph.op("Slice", extended, [-marker.steps], [_END], [1]))
            return [extended]
        outputs = lower_simple(graph, marker, node)
        if isinstance(marker, Lookup):
            self._lookups[outputs[0]] = marker.table, node.input[0]
        return outputs

    def _recurrence(self, recurrence: Recurrence, inputs: list[str]) -> list[str]:
        graph, x = self._graph, inputs.pop(0)
        mask = inputs.pop(0) if recurrence.is_masked else None
        masked = MaskedSteps(graph, mask, "any" if recurrence.mask_input is None else self._style.padding)
        shapes = [shape for cell in recurrence.cells for shape in cell.state_shapes]
        output_shape = recurrence.cells[0].output_shape

        is_carried = self._style.carries_state and not recurrence.is_inner
        initial = self._carried.take(*shapes) if is_carried else inputs
        # In a stream, a masked step repeats an output that may lie in an earlier chunk.
        previous_output = self._carried.take(output_shape)[0] if is_carried and mask else None
        has_started = self._carried.take(())[0] if is_carried and inputs else None
        if has_started:  # the model's own initial state counts for the first chunk only
            is_later = graph.op("Greater", has_started, np.float32(0))
            conditions = [graph.unsqueeze(is_later, *range(1, len(shape) + 1)) for shape in shapes]
            initial = [graph.op("Where", *operands) for operands in zip(conditions, initial, inputs)]

        outputs = self._run(recurrence, self._steps(recurrence, x, masked), initial or None)
        last = outputs.last
        if recurrence.kept_units:
            last = graph.op("Slice", last, [-recurrence.kept_units], [_END], [1])
        last = masked.unless_empty(last, len(output_shape) + 1, previous_output)
        states = [
            masked.unless_empty(state, len(shape) + 1, initial[number] if initial else None)
            for number, (state, shape) in enumerate(zip(outputs.states, shapes))
        ]
        if is_carried:
            self._carried.hand_back(*states)
        if previous_output:
            self._carried.hand_back(last)
        if has_started:
            self._carried.hand_back(graph.op("Max", has_started, np.float32(1)))
        if not recurrence.returns_sequence:
            return [last, *states]
        sequence = masked.unpack(recurrence, outputs, len(output_shape) + 2, previous_output)
        self._packed[sequence, mask] = str(outputs.sequence)
        return [sequence, *states]

    def _steps(self, recurrence: Recurrence, x: str, masked: MaskedSteps) -> Steps:
        graph, shape = self._graph, recurrence.input_shape
        table, source, rank = None, x, len(shape) + 2
        if x in self._lookups and len(shape) == 1:  # ids are cheaper to move about than their vectors
            (table, source), rank = self._lookups[x], 2
        source = self._packed.get((x, masked.mask)) or masked.pack(source, rank)
        lengths = masked.lengths()
        if recurrence.lag:
            source = graph.op("Pad", source, [0] * rank + [recurrence.lag] + [0] * (rank - 1))
            lengths = lengths and graph.op("Add", lengths, np.float32(recurrence.lag))
        return Steps(source, shape, lengths, table)

    def _run(self, recurrence: Recurrence, steps: Steps, initial: list[str] | None) -> RecurrenceOutputs:
        graph, style = self._graph, self._style
        method = method_for(recurrence, style.rows)
        if method == "fused" and not (steps.lengths and style == PORTABLE):
            return run_fused(graph, recurrence, steps, initial)
        needs_states = style.carries_state or recurrence in self._has_read_states

        def run_forward(number: int, steps: Steps, initial: list[str] | None) -> ForwardRun:
            if method == "fused":
                return run_fused_forward(graph, recurrence, number, steps, initial, needs_states)
            if method == "traced":
                body = traced_body(graph, recurrence, number, steps)
            else:
                body = stepped_body(Products(graph, cast(Cell, recurrence.cells[number]), steps, style == PORTABLE))
            return run_scan(graph, recurrence, body, steps, initial, needs_states)

        return run_each_direction(graph, recurrence, steps, initial, run_forward)


def _axes(tensor: Tensor) -> list[int | str]:
    open_axes = (size or f"{tensor.name}_{'steps' if i == 1 else i}" for i, size in enumerate(tensor.shape[1:], 1))
    return ["batch", *open_axes]
