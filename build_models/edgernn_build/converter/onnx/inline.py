"""Copy a traced graph into one under construction, replacing its markers."""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import numpy_helper

from edgernn_build.converter.description import History, Lookup, MarkedGraph, Marker, Normalization
from edgernn_build.converter.onnx.builder import Builder, rename
from edgernn_build.converter.onnx.corrections import LONG_REDUCTIONS, crop_for_same_padding, reduce_in_float64
from edgernn_build.converter.onnx.steps import look_up
from edgernn_build.errors import ConversionError

Lower = Callable[[Builder, Marker, onnx.NodeProto], list[str]]


def lower_simple(graph: Builder, marker: Marker, node: onnx.NodeProto) -> list[str]:
    x = node.input[0]
    if isinstance(marker, Lookup):
        return [look_up(graph, marker.table, x)]
    if isinstance(marker, Normalization):
        return [graph.op("LayerNormalization", x, marker.scale, marker.shift, epsilon=marker.epsilon)]
    if isinstance(marker, History):
        return [graph.op("Pad", x, [0, marker.steps, 0, 0, 0, 0])]
    raise ConversionError(f"layer {marker.name!r} is a recurrent layer inside a cell; use its cell there instead")


def inline(graph: Builder, marked: MarkedGraph, inputs: dict[str, str], lower: Lower = lower_simple) -> list[str]:
    """Returns the outputs. Every value gets a new name, so one graph can be inlined many times."""
    names = dict(inputs)
    names |= {tensor.name: graph.constant(numpy_helper.to_array(tensor)) for tensor in marked.graph.initializer}
    takes_logarithm = any(node.op_type == "Log" for node in marked.graph.node)
    for original in marked.graph.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        if node.op_type == "Identity":
            names[node.output[0]] = names[node.input[0]]
            continue
        names |= {output: graph.fresh_name() for output in node.output if output}
        rename(node, names)
        if marker := marked.marker_of(node):
            names |= zip(original.output, lower(graph, marker, node))
        elif node.op_type == "Erfc":  # in gelu
            names[original.output[0]] = graph.op("Sub", np.float32(1), graph.op("Erf", node.input[0]))
        elif node.op_type == "Expm1":  # in celu
            names[original.output[0]] = graph.op("Sub", graph.op("Exp", node.input[0]), np.float32(1))
        elif node.op_type == "Sigmoid" and takes_logarithm:  # onnxruntime's own is too coarse near 0 for that
            decay = graph.op("Exp", graph.op("Neg", node.input[0]))
            one = graph.op("CastLike", np.float32(1), decay)
            names[original.output[0]] = graph.op("Reciprocal", graph.op("Add", one, decay))
        elif node.op_type in LONG_REDUCTIONS and original.name not in marked.short_reductions:
            names[original.output[0]] = reduce_in_float64(graph, node)
        else:
            if node.op_type in ("Conv", "MaxPool", "AveragePool"):
                node.input[0] = crop_for_same_padding(graph, node)
            node.name = node.output[0]
            graph.add_node(node)
    return [names[output.name] for output in marked.graph.output]
