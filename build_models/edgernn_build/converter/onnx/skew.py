"""Run a stack of small SimpleRNN layers as one recurrence, each layer a step behind the one below.

    h1[t]   = tanh(x[t] W1    + h1[t-1] R1 + b1)
    h2[t-1] = tanh(h1[t-1] W2 + h2[t-2] R2 + b2)

Both read only the joint state of the step before, so one block matrix serves. The upper layer must stay at
zero for its first step, so its bias comes from a flag unit, which is 0 at first and then saturates at 1.
A step of so small a layer costs its overhead and not its arithmetic, so fewer, wider steps are quicker.

It applies to forward tanh layers that start from zero, share a mask, and are read only at the last step.
"""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from edgernn.backends.onnx import tuning
from edgernn_build.converter.description import TANH, Cell, MarkedGraph, Recurrence
from edgernn_build.converter.onnx.builder import names_read

_SATURATED = 20.0  # its tanh is 1 in float32


def skew_stacks(marked: MarkedGraph) -> MarkedGraph:
    graph = onnx.GraphProto()
    graph.CopyFrom(marked.graph)
    skewed = MarkedGraph(graph, list(marked.markers), marked.short_reductions)
    reads = Counter([*(name for node in graph.node for name in names_read(node)), *(v.name for v in graph.output)])
    layers = {node.output[0]: (node, layer) for node in graph.node if (layer := _eligible(skewed, node, reads))}
    for top, layer in list(layers.values()):
        stack = [] if layer.returns_sequence else [(top, layer)]
        while stack and reads[below := stack[0][0].input[0]] == 1 and below in layers:
            node, lower = layers[below]
            units = sum(member.cells[0].output_shape[0] for _, member in [*stack, layers[below]])
            most = min(tuning.SKEWED_UNITS, tuning.SKEWED_UNITS_A_LAYER * (len(stack) + 1))
            if node.input[1:] != top.input[1:] or not lower.returns_sequence or units > most:
                break
            stack.insert(0, (node, lower))
        if len(stack) > 1:
            bottom_node, bottom = stack[0]
            cell = _joint_cell([cell for _, member in stack for cell in member.cells if isinstance(cell, Cell)])
            joint = replace(
                layer,
                name=" + ".join(member.name for _, member in stack),
                cells=(cell,),
                input_shape=bottom.input_shape,
                lag=len(stack) - 1,
                kept_units=_kept_units(graph, top.output[0], reads, layer.cells[0].output_shape[0], cell.units),
            )
            skewed.markers[skewed.markers.index(layer)] = joint
            top.input[0] = bottom_node.input[0]
            for node, _ in stack[:-1]:
                graph.node.remove(node)
    return skewed


def _eligible(marked: MarkedGraph, node: onnx.NodeProto, reads: Counter[str]) -> Recurrence | None:
    layer = marked.marker_of(node)
    if not isinstance(layer, Recurrence) or any(layer.reverse) or layer.has_initial_state:
        return None
    cell = layer.cells[0]
    is_simple = isinstance(cell, Cell) and cell.kind == "RNN" and cell.activation == TANH
    return layer if is_simple and not any(reads[state] for state in node.output[1:]) else None


def _kept_units(graph: onnx.GraphProto, output: str, reads: Counter[str], units: int, joint_units: int) -> int:
    """The top layer's units have to be sliced out, unless a Dense layer can be given zero weights for the rest."""
    weights = {tensor.name: tensor for tensor in graph.initializer if reads[tensor.name] == 1 and len(tensor.dims) == 2}
    for node in graph.node:
        if node.op_type == "MatMul" and node.input[0] == output and reads[output] == 1 and node.input[1] in weights:
            widened = np.pad(numpy_helper.to_array(weights[node.input[1]]), [(joint_units - units, 0), (0, 0)])
            weights[node.input[1]].CopyFrom(numpy_helper.from_array(widened, node.input[1]))
            return 0
    return units


def _joint_cell(cells: list[Cell]) -> Cell:
    """The flags come first and the top layer last."""
    flags = len(cells) - 1
    edges = np.cumsum([flags, *(cell.units for cell in cells)])
    blocks = [slice(start, stop) for start, stop in itertools.pairwise(edges)]
    kernel = np.zeros((edges[-1], cells[0].kernel.shape[2]), np.float32)
    recurrent, bias = np.zeros((edges[-1], edges[-1]), np.float32), np.zeros(edges[-1], np.float32)
    kernel[blocks[0]], bias[blocks[0]], bias[0] = cells[0].kernel[0], cells[0].bias[0], _SATURATED
    for flag in range(1, flags):
        recurrent[flag, flag - 1] = _SATURATED
    for level, (cell, block) in enumerate(zip(cells, blocks)):
        recurrent[block, block] = cell.recurrent[0]
        if level:
            recurrent[block, blocks[level - 1]] = cell.kernel[0]
            recurrent[block, level - 1] = cell.bias[0]
    return Cell("RNN", kernel[None], recurrent[None], bias[None], np.zeros_like(bias[None]))
