"""Split a model that cannot be compiled whole: its recurrent layers become programs, and the rest ONNX graphs."""

from dataclasses import dataclass

import numpy as np
import onnx

from edgernn.artifact.graphs import Tensor
from edgernn.artifact.operations import Steps
from edgernn.artifact.program import Input, Program
from edgernn.backends.onnx.session import Session
from edgernn_build.converter.description import MarkedGraph, Recurrence
from edgernn_build.converter.onnx.builder import names_read
from edgernn_build.converter.onnx.graph import Lowering, Style
from edgernn_build.converter.program.translation import NotCompiledError, translate


@dataclass(frozen=True)
class Piece:
    inputs: list[str]
    outputs: list[str]
    content: Program | onnx.ModelProto


def split(marked: MarkedGraph, example: list[np.ndarray]) -> tuple[list[Piece], list[str]]:
    """The pieces in the order in which they run, and the names of the compiled layers. `example` is an input."""
    runs = _runs(marked)
    compiled = [node for is_compiled, nodes in runs if is_compiled for node in nodes]
    if not compiled:
        return [], []
    ends = [_ends(marked, nodes) for _, nodes in runs]
    given = [value.name for value in marked.graph.input]
    # Only a run shows the type and rank of what passes between pieces.
    passed = list(dict.fromkeys(name for _, outputs in ends for name in outputs))
    seen = dict(zip(given, example))
    whole = _lowered(_cut(marked, list(marked.graph.node), given, passed), seen)
    seen |= zip(passed, Session("whole", {"whole": whole.SerializeToString()}, gpu=None).run(example))
    pieces = []
    for (is_compiled, nodes), (inputs, outputs) in zip(runs, ends):
        cut = _cut(marked, nodes, inputs, outputs)
        pieces.append(Piece(inputs, outputs, _program(cut) if is_compiled else _lowered(cut, seen)))
    return pieces, [marker.name for node in compiled if isinstance(marker := marked.marker_of(node), Recurrence)]


def _runs(marked: MarkedGraph) -> list[tuple[bool, list[onnx.NodeProto]]]:
    """Runs of nodes, compiled or not. Each other node goes as late as it can, so that there are few."""
    runs: list[tuple[bool, list[onnx.NodeProto]]] = []
    waiting: list[onnx.NodeProto] = []
    for node in marked.graph.node:
        if not _is_compilable(marked, node):
            waiting.append(node)
            continue
        needed = set(node.input)
        earlier: list[onnx.NodeProto] = []
        for other in reversed(waiting):
            if needed.intersection(other.output):
                needed.update(names_read(other))
                earlier.insert(0, other)
        if earlier:
            runs.append((False, earlier))
            waiting = [other for other in waiting if not needed.intersection(other.output)]
        if runs and runs[-1][0] and node.input[0] == runs[-1][1][-1].output[0]:  # the next layer of a stack
            runs[-1][1].append(node)
        else:
            runs.append((True, [node]))
    return [*runs, (False, waiting)] if waiting else runs


def _is_compilable(marked: MarkedGraph, node: onnx.NodeProto) -> bool:
    constants = {tensor.name for tensor in marked.graph.initializer}
    if not isinstance(marked.marker_of(node), Recurrence) or constants.intersection(node.input):
        return False
    try:
        _program(_cut(marked, [node], list(dict.fromkeys(node.input)), list(node.output)))
    except NotCompiledError, ValueError:
        return False
    return True


def _ends(marked: MarkedGraph, nodes: list[onnx.NodeProto]) -> tuple[list[str], list[str]]:
    """What these nodes take from the rest of the graph, and what they give to it."""
    graph, made = marked.graph, [name for node in nodes for name in node.output if name]
    computed = {value.name for value in graph.input} | {name for node in graph.node for name in node.output if name}
    others = [node for node in graph.node if not set(node.output) & set(made)]
    wanted = {value.name for value in graph.output} | {name for node in others for name in names_read(node)}
    read = dict.fromkeys(name for node in nodes for name in names_read(node))
    return [name for name in read if name in computed and name not in made], [name for name in made if name in wanted]


def _cut(marked: MarkedGraph, nodes: list[onnx.NodeProto], inputs: list[str], outputs: list[str]) -> MarkedGraph:
    read = {name for node in nodes for name in names_read(node)}
    takes, gives = ([onnx.ValueInfoProto(name=name) for name in names] for names in (inputs, outputs))
    constants = [tensor for tensor in marked.graph.initializer if tensor.name in read]
    return MarkedGraph(
        onnx.helper.make_graph(nodes, "part", takes, gives, constants), marked.markers, marked.short_reductions
    )


def _program(marked: MarkedGraph) -> Program:
    inputs: dict[str, Input] = {}
    for node, layer in zip(marked.graph.node, marked.recurrences):
        if None in layer.input_shape:
            raise NotCompiledError(f"layer {layer.name!r} takes steps of any size")
        sequences = [
            Input("float32", list(layer.input_shape), Steps(0)),
            *[Input("bool", [], Steps(0))] * layer.is_masked,
        ]
        states = [Input("float32", list(shape)) for cell in layer.cells for shape in cell.state_shapes]
        inputs |= zip(node.input, sequences + states)
    return translate(marked, [inputs[value.name] for value in marked.graph.input])


def _lowered(marked: MarkedGraph, seen: dict[str, np.ndarray]) -> onnx.ModelProto:
    """Every size is left open, since the first axis of a value in the middle of a model need not be the batch."""
    graph = marked.graph
    inputs = [Tensor(f"input_{number}", "float32", [None]) for number in range(len(graph.input))]
    outputs = [Tensor(f"output_{number}", "float32", [None]) for number in range(len(graph.output))]
    model = Lowering(marked, inputs, outputs, Style(rows=1)).model
    for value, original in zip([*model.graph.input, *model.graph.output], [*graph.input, *graph.output]):
        value.ClearField("type")
        if (array := seen.get(original.name)) is not None:
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, [None] * array.ndim))
    return model
