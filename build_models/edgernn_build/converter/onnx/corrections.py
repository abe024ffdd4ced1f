"""Rewrite standard operators for which onnxruntime's result differs from Keras's."""

import onnx
from onnx import helper

from edgernn_build.converter.onnx.builder import Builder

LONG_REDUCTIONS = ("ReduceSum", "ReduceMean", "GlobalAveragePool", "Softmax", "LogSoftmax")


def reduce_in_float64(graph: Builder, node: onnx.NodeProto) -> str:
    """`node`, one of LONG_REDUCTIONS, with its sum in float64: a float32 accumulator loses small terms.

    A softmax keeps its float32 node, and is normalized again by its own exact sum.
    """
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    x = node.input[0]

    def cast_to_float64(value: str) -> str:
        return graph.op("Cast", value, to=onnx.TensorProto.DOUBLE)

    if node.op_type == "GlobalAveragePool":  # onnxruntime has none for float64
        mean = graph.op("ReduceMean", cast_to_float64(graph.op("Reshape", x, [0, 0, -1])), axes=[2])
        shape = graph.concat([graph.constant([0, 0]), graph.op("Sign", graph.op("Shape", x, start=2))], axis=0)
        return graph.op("Reshape", graph.op("CastLike", mean, x), shape)
    if "Softmax" not in node.op_type:
        return graph.op("CastLike", graph.op(node.op_type, cast_to_float64(x), *node.input[1:], **attributes), x)
    result, axes = graph.op(node.op_type, x, **attributes), [attributes.get("axis", -1)]
    if node.op_type == "Softmax":
        return graph.op("Div", result, graph.op("CastLike", graph.op("ReduceSum", cast_to_float64(result), axes), x))
    total = graph.op("ReduceSum", cast_to_float64(graph.op("Exp", result)), axes)
    return graph.op("Sub", result, graph.op("Log", graph.op("CastLike", total, x)))


def crop_for_same_padding(graph: Builder, node: onnx.NodeProto) -> str:
    """The input of a convolution or pool, without the positions after its last window.

    Where the stride exceeds the window, SAME_UPPER can call for negative padding. Keras clamps that to zero, and
    onnxruntime shifts the windows. After the crop, the padding is never negative.
    """
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    x, strides = node.input[0], attributes.get("strides", [])
    if attributes.get("auto_pad") != b"SAME_UPPER":
        return x
    dilations = attributes.get("dilations", [1] * len(strides))
    for axis, (stride, size, dilation) in enumerate(zip(strides, attributes["kernel_shape"], dilations), 2):
        if stride > (span := (size - 1) * dilation + 1):
            last_index = graph.op("Sub", graph.op("Shape", x, start=axis, end=axis + 1), [1])
            last_window_start = graph.op("Mul", graph.op("Div", last_index, [stride]), [stride])
            x = graph.op("Slice", x, [0], graph.op("Add", last_window_start, [span]), [axis])
    return x
