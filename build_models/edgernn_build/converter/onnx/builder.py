"""Write an ONNX graph node by node. Equal nodes are written once and unused ones not at all."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgernn_build.converter.compact import as_int8
from edgernn_build.converter.description import OPSET

FLOAT, INT32, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT32, onnx.TensorProto.INT64
Operand = str | np.ndarray | np.generic | list[int] | None
"""A value's name, a constant, int64 constants, or an optional input left out."""


class Builder:
    def __init__(self, outer: Builder | None = None) -> None:
        self._outer = outer
        self._numbers: Iterator[int] = outer._numbers if outer else itertools.count()
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}
        self._written: dict[Any, list[str]] = {}
        self._inverses: dict[tuple[str, str, tuple[int, ...]], str] = {}
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def fresh_name(self) -> str:
        return f"edgernn/{next(self._numbers)}"

    def constant(self, value: np.ndarray | np.generic | list[int]) -> str:
        if self._outer:  # only the outermost graph's weights can be shared between files
            return self._outer.constant(value)
        array = np.array(value, np.int64) if isinstance(value, list) else np.asarray(value)
        key = (array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())
        if key not in self._written:
            self._written[key] = [self._stored(array)]
        return self._written[key][0]

    def _stored(self, array: np.ndarray) -> str:
        """Weights that are exactly int8 times scales are stored so. onnxruntime multiplies them out at load."""
        if array.dtype == np.float32 and array.ndim > 1:
            axes = tuple(range(array.ndim))
            for input_axes in dict.fromkeys([axes[-1:], axes[:-1], axes[1:]]):
                if packed := as_int8(array, input_axes):
                    return self.op("Mul", self.op("Cast", packed[0], to=FLOAT), packed[1])
        name = self.fresh_name()
        self._constants[name] = array
        return name

    def op(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        return self.ops(op_type, 1, *operands, **attributes)[0]

    def ops(
        self, op_type: str, count: int, *operands: Operand, name: str | None = None, **attributes: Any
    ) -> list[str]:
        """A node with `count` outputs."""
        inputs = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in operands]
        key = (
            op_type,
            count,
            *inputs,
            *(id(v) if isinstance(v, onnx.GraphProto) else repr((k, v)) for k, v in attributes.items()),
        )
        if key not in self._written or "body" in attributes:
            outputs = self._written[key] = [self.fresh_name() for _ in range(count)]
            node_name = f"{name}/{outputs[0]}" if name else outputs[0]
            self._nodes.append(helper.make_node(op_type, inputs, outputs, node_name, **attributes))
        return self._written[key]

    def squeeze(self, value: str, *axes: int) -> str:
        return self._undoable("Squeeze", "Unsqueeze", value, axes)

    def unsqueeze(self, value: str, *axes: int) -> str:
        return self._undoable("Unsqueeze", "Squeeze", value, axes) if axes else value

    def _undoable(self, op_type: str, inverse: str, value: str, axes: tuple[int, ...]) -> str:
        result = self._inverses.get((op_type, value, axes)) or self.op(op_type, value, list(axes))
        self._inverses[inverse, result, axes] = value
        return result

    def concat(self, values: list[str], axis: int) -> str:
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def swap_first_axes(self, value: str, rank: int) -> str:
        return self.op("Transpose", value, perm=[1, 0, *range(2, rank)])

    def add_node(self, node: onnx.NodeProto) -> None:
        self._nodes.append(node)

    def define(self, name: str, value: str) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))

    def input(self, shape: Iterable[int | str | None], dtype: Any = np.float32, name: str | None = None) -> str:
        self.inputs.append(_described(name or self.fresh_name(), shape, dtype))
        return self.inputs[-1].name

    def output(
        self, value: str, shape: Iterable[int | str | None], dtype: Any = np.float32, name: str | None = None
    ) -> None:
        self.outputs.append(_described(name or self.fresh_name(), shape, dtype))
        self.define(self.outputs[-1].name, value)

    def graph(self, name: str) -> onnx.GraphProto:
        needed, kept = {output.name for output in self.outputs}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(filter(None, names_read(node)))
                kept.append(node)
                if node.op_type in ("RNN", "GRU", "LSTM"):  # their outputs are optional, and cost time
                    node.output[:] = [output if output in needed else "" for output in node.output]
                    while not node.output[-1]:
                        del node.output[-1]
        constants = [numpy_helper.from_array(value, key) for key, value in self._constants.items() if key in needed]
        return helper.make_graph(
            _without_identities(kept[::-1], self.outputs), name, self.inputs, self.outputs, constants
        )

    def model(self, name: str) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(self.graph(name), opset_imports=opsets, ir_version=8, producer_name="edgernn")


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def names_read(node: onnx.NodeProto) -> list[str]:
    inner = (name for graph in subgraphs(node) for child in graph.node for name in names_read(child))
    return [*node.input, *inner]


def rename(node: onnx.NodeProto, names: dict[str, str]) -> None:
    node.input[:] = [names.get(name, name) for name in node.input]
    node.output[:] = [names.get(name, name) for name in node.output]
    for graph in subgraphs(node):
        for child in graph.node:
            rename(child, names)


def _without_identities(nodes: list[onnx.NodeProto], outputs: list[onnx.ValueInfoProto]) -> list[onnx.NodeProto]:
    """An Identity stays only where one value has to appear under two public names."""
    public = {output.name for output in outputs}
    made_here = {name for node in nodes if node.op_type != "Identity" for name in node.output}
    sources: dict[str, str] = {}
    published: dict[str, str] = {}
    kept = []
    for original in nodes:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        rename(node, sources)
        if node.op_type == "Identity" and node.output[0] not in public:
            sources[node.output[0]] = node.input[0]
        elif node.op_type == "Identity" and node.input[0] in made_here and node.input[0] not in published:
            published[node.input[0]] = node.output[0]
        else:
            kept.append(node)
    for node in kept:
        rename(node, published)
    return kept


def _described(name: str, shape: Iterable[int | str | None], dtype: Any) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), list(shape))
