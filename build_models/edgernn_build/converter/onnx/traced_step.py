"""A custom cell as a Scan over its own traced step.

Whatever the step computes from its input alone, by products with constants, is the same for every state,
so it is hoisted out of the loop and done once for the whole sequence.
"""

from dataclasses import replace
from typing import cast

import numpy as np
import onnx
from onnx import numpy_helper

from edgernn_build.converter.description import Recurrence, TracedCell
from edgernn_build.converter.onnx.builder import Builder, names_read
from edgernn_build.converter.onnx.inline import inline
from edgernn_build.converter.onnx.scan import Body
from edgernn_build.converter.onnx.steps import Steps


def traced_body(graph: Builder, recurrence: Recurrence, number: int, steps: Steps) -> Body:
    step = cast(TracedCell, recurrence.cells[number]).step
    x, *states = (value.name for value in step.graph.input)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in step.graph.initializer}
    hoisted = {x: replace(steps, source=steps.values(graph), table=None)}
    remaining = onnx.GraphProto()
    remaining.CopyFrom(step.graph)
    del remaining.node[:]
    for node in step.graph.node:
        if outside := _hoisted(graph, node, hoisted, constants):
            hoisted[node.output[0]] = outside
        else:
            remaining.node.append(_as_gemm(node, remaining, constants, hoisted))
    read = {name for node in remaining.node for name in names_read(node)} | {v.name for v in step.graph.output}
    needed = [name for name in hoisted if name in read] or [x]

    def run_step(body: Builder, slices: list[str], old: list[str]) -> tuple[str, list[str]]:
        output, *new = inline(body, replace(step, graph=remaining), dict(zip(needed + states, slices + old)))
        return output, new

    return Body([hoisted[name] for name in needed], run_step)


def _hoisted(
    graph: Builder, node: onnx.NodeProto, known: dict[str, Steps], constants: dict[str, np.ndarray]
) -> Steps | None:
    if node.op_type not in ("MatMul", "Add") or node.input[0] not in known or node.input[1] not in constants:
        return None
    source, constant = known[node.input[0]], constants[node.input[1]]
    if len(source.shape) != 1 or (constant.ndim != 2 if node.op_type == "MatMul" else constant.shape != source.shape):
        return None
    return replace(source, source=graph.op(node.op_type, source.source, constant), shape=constant.shape[-1:])


def _as_gemm(
    node: onnx.NodeProto, earlier: onnx.GraphProto, constants: dict[str, np.ndarray], hoisted: dict[str, Steps]
) -> onnx.NodeProto:
    """hoisted + state @ constant is one Gemm."""
    if node.op_type == "Add":
        for addend, other in (node.input, node.input[::-1]):
            product = next((n for n in earlier.node if n.op_type == "MatMul" and n.output[0] == other), None)
            weights = constants.get(product.input[1]) if product else None
            if product and weights is not None and addend in hoisted and weights.shape[1:] == hoisted[addend].shape:
                return onnx.helper.make_node("Gemm", [*product.input, addend], node.output)
    return node
