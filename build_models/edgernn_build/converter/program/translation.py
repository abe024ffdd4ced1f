"""Translate a marked graph into a program, or say which layer stands in the way."""

from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

from edgernn.artifact.operations import MAX_WIDTH, Node, Settings, Weights, in_order, make
from edgernn.artifact.program import MOST_OPERATIONS, Input, Padding, Program
from edgernn.artifact.schema import require
from edgernn_build.converter.compact import as_float16, as_int8
from edgernn_build.converter.description import (
    Cell,
    History,
    Lookup,
    MarkedGraph,
    Marker,
    Normalization,
    Recurrence,
    TracedCell,
)
from edgernn_build.converter.program import views
from edgernn_build.converter.program.cells import Step, built_in_step, run_direction
from edgernn_build.converter.program.operators import RULES, SHAPE_RULES, Use, Value, normalized
from edgernn_build.converter.program.views import Length, View, elementwise, row_view
from edgernn_build.converter.tracing.recording import layer_of

_COMPARISONS = ("Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual")
_OTHER_TYPE = "it computes in another type than float32"
_MOVES = (
    "Identity",
    "Slice",
    "Split",
    "Gather",
    "Tile",
    "Reshape",
    "Flatten",
    "Transpose",
    "Squeeze",
    "Unsqueeze",
    "Expand",
)
_EXACT_ON_WHOLE_NUMBERS = (*_COMPARISONS, "Where", "Concat", "Not", "And", "Or", "Max", "Min", "ReduceMax", "ReduceMin")


class NotCompiledError(Exception):
    """The message names the layer, and what it does that the kernels cannot."""


@dataclass(frozen=True)
class _Pieces:
    """The embeddings of several ids a step. The kernels take them only if they are summed at once."""

    total: View
    count: int


def translate(marked: MarkedGraph, inputs: list[Input], padding: Padding | None = None) -> Program:
    given = [row_view(x.node(index), x.shape, x.steps is not None) for index, x in enumerate(inputs)]
    translator = _Translator(marked, given)
    for value, x in zip(marked.graph.input, inputs):
        translator.types[value.name] = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
        if x.dtype == "float64" or (x.dtype in ("int32", "int64") and not x.id_count):
            translator.rounded.add(value.name)
        elif x.id_count:
            translator.ids.add(value.name)
    results = translator.outputs()
    try:
        outputs = [result.in_order() for result in results]
        require(all(result.batch == 0 and result.time in (None, 1) for result in results), "it is not a row's own")
        require(len(in_order(outputs)) <= MOST_OPERATIONS, "it takes too many operations")
        shapes = [list(result.places.shape[1 + (result.time is not None) :]) for result in results]
        return Program(inputs, outputs, shapes, padding)
    except ValueError as error:
        raise NotCompiledError(f"an output cannot be compiled: {error}") from None


class _Translator:
    def __init__(self, marked: MarkedGraph, inputs: list[View]) -> None:
        self._marked = marked
        graph = marked.graph
        self._values: dict[str, Value] = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._values |= {value.name: view for value, view in zip(graph.input, inputs)}
        self._pieces: dict[str, _Pieces] = {}
        self.types: dict[str, int] = {}
        """Of the computed values that are not float32."""
        self.rounded: set[str] = set()
        """The values of another type that float32 may not hold exactly."""
        self.ids: set[str] = set()
        """The values that the entry's check has shown to be ids."""

    def outputs(self) -> list[View]:
        for node in self._marked.graph.node:
            marker = self._marked.marker_of(node)
            try:
                self._values |= zip(node.output, self._translated(node, marker))
            except ValueError as error:
                layer = f"layer {marker.name!r}" if isinstance(marker, Recurrence) else _layer_of(node)
                raise NotCompiledError(f"{layer} cannot be compiled: {error}") from None
        names = [value.name for value in self._marked.graph.output]
        results = [result for name in names if isinstance(result := self._values.get(name), View)]
        if len(results) < len(names) or any(self._type(name) != TensorProto.FLOAT for name in names):
            raise NotCompiledError("an output cannot be compiled: it is not float32, or does not depend on the input")
        return results

    def _type(self, name: str) -> int:
        value = self._values.get(name)
        if isinstance(value, np.ndarray) and value.dtype != object:
            return int(onnx.helper.np_dtype_to_tensor_dtype(value.dtype))
        return self.types.get(name, TensorProto.FLOAT)

    def _translated(self, node: onnx.NodeProto, marker: Marker | None) -> list[Value]:
        if any(name in self._pieces for name in node.input):
            return self._summed_pieces(node)
        use = Use(node, [self._values[name] if name else None for name in node.input])
        if marker:
            return self._marker(marker, use)
        if node.op_type == "Shape":
            sizes = use.x.shape if isinstance(use.inputs[0], View) else use.constant(0).shape
            shape = np.array(sizes, object)[use.whole("start", 0) : use.whole("end", 2**31)]
            return [_plain_if_known(shape)]
        constants = {name: value for name, value in zip(node.input, use.inputs) if isinstance(value, np.ndarray)}
        if len(constants) == len(set(filter(None, node.input))):
            if all(value.dtype != object for value in constants.values()):
                require(onnx.defs.has(node.op_type) and "Random" not in node.op_type, f"it uses {node.op_type}")
                return list(map(np.asarray, ReferenceEvaluator(node).run(None, constants)))
            if node.op_type in SHAPE_RULES and (node.op_type != "Expand" or use.constant(0).dtype == object):
                return [_plain_if_known(SHAPE_RULES[node.op_type](use))]
        return self._computed(use)

    def _computed(self, use: Use) -> list[Value]:
        node, op = use.node, use.node.op_type
        source = node.input[-1 if op == "Where" else 0]
        kind = self._type(source)
        if op == "Cast":
            return [self._cast(use, source, kind)]
        require(op in RULES, f"it uses the operation {op}")
        if op == "ConstantOfShape":
            kind = next((attribute.t.data_type for attribute in node.attribute), TensorProto.FLOAT)
        elif op in _MOVES:
            self._is_like(source, node)
        else:
            require(kind == TensorProto.FLOAT or self._is_exact_in_float32(use), _OTHER_TYPE)
        self.types |= dict.fromkeys(node.output, TensorProto.BOOL if op in _COMPARISONS else kind)
        result = RULES[op](use)
        return [result] if isinstance(result, View) else list(result)

    def _is_exact_in_float32(self, use: Use) -> bool:
        op, names = use.node.op_type, list(filter(None, use.node.input))
        if TensorProto.DOUBLE in map(self._type, names):
            return False
        if self.rounded.intersection(names):  # rounding cannot carry a large number past a small one
            return op in _COMPARISONS and any(
                isinstance(x, np.ndarray) and np.abs(x).max() < MAX_WIDTH for x in use.inputs
            )
        return op in _EXACT_ON_WHOLE_NUMBERS or (op == "ReduceSum" and names[0] not in self.ids)

    def _is_like(self, source: str, node: onnx.NodeProto) -> None:
        """What is known of the values of `source` holds for the outputs of `node` too."""
        for known in (self.ids, self.rounded):
            known.update(node.output if source in known else ())

    def _cast(self, use: Use, source: str, kind: int) -> View:
        target = self.types[use.node.output[0]] = use.whole("to", 0)
        is_whole = source in self.ids or kind == TensorProto.BOOL
        widens = target == kind or (kind, target) == (TensorProto.INT32, TensorProto.INT64)
        if widens or (is_whole and target in (TensorProto.INT32, TensorProto.INT64, TensorProto.FLOAT)):
            self._is_like(source, use.node)
            return use.x
        if target == TensorProto.BOOL and kind != TensorProto.DOUBLE:
            return elementwise("sub", 1.0, elementwise("equal", use.x, 0.0))
        require(target == TensorProto.FLOAT, _OTHER_TYPE)
        return use.x

    def _marker(self, marker: Marker, use: Use) -> list[Value]:
        x = use.x
        if isinstance(marker, Recurrence):
            return _recurrence(marker, use.views)
        if isinstance(marker, Normalization):
            return [normalized(x, marker.scale, marker.shift, marker.epsilon)]
        if isinstance(marker, History):
            x = x.as_sequence(1)
            return [
                replace(x, node=make("window", [x.node], Settings("concat", before=marker.steps, padding="carried")))
            ]
        if not isinstance(marker, Lookup):
            raise ValueError(f"it is a {type(marker).__name__}")
        require(use.node.input[0] in self.ids, "its ids are computed from the input")
        if x.time is None and x.places.size > 1:
            x = x.as_sequence(x.axis(1))
        halved = as_float16(marker.table)
        table = Weights(*(as_int8(marker.table, input_axes=(1,)) or (marker.table if halved is None else halved,)))
        vectors = x.holding(make("lookup", [x.in_order()], weights=table), [*[1] * x.places.ndim, -1])
        if x.places.size == 1:
            return [vectors]
        require(x.places.shape[-1] == x.places.size, "it takes a table of ids in each step")
        self._pieces[use.node.output[0]] = _Pieces(vectors, x.places.size)
        return []

    def _summed_pieces(self, node: onnx.NodeProto) -> list[Value]:
        pieces = self._pieces.get(node.input[0])
        if pieces and node.op_type == "Identity":
            self._pieces[node.output[0]] = pieces
            return []
        problem = "it takes the embeddings of several ids in a step, and does not sum them"
        if not pieces or node.op_type not in ("ReduceSum", "ReduceMean"):
            raise ValueError(problem)
        use = Use(node, [pieces.total, *(self._values[name] for name in node.input[1:])])
        require(list(map(use.x.axis, use.numbers(1, "axes"))) == [use.x.places.ndim - 2], problem)
        total = RULES[node.op_type](use)
        assert isinstance(total, View)
        return [total if node.op_type == "ReduceSum" else elementwise("div", total, pieces.count)]


def _layer_of(node: onnx.NodeProto) -> str:
    """tf2onnx gives some nodes names of its own, but keeps those of the tensors around them."""
    return layer_of(next((name for name in (node.name, *node.output, *node.input[::-1]) if "/" in name), ""))


def _plain_if_known(shape: np.ndarray) -> np.ndarray:
    return shape if any(isinstance(size, Length) for size in shape.flat) else shape.astype(np.int64)


def _recurrence(recurrence: Recurrence, inputs: list[View]) -> list[Value]:
    require(all(view.batch == 0 != view.time for view in inputs), "it runs inside each step of another sequence")
    x = inputs.pop(0).as_sequence(1).in_order()
    mask = inputs.pop(0).as_sequence(1).in_order() if recurrence.is_masked else None
    initial = [view.as_vector().in_order() for view in inputs]
    outputs, states = [], []
    for lane, cell in enumerate(recurrence.cells):
        count = len(cell.state_shapes)
        step = built_in_step(cell) if isinstance(cell, Cell) else _traced_step(cell, recurrence.input_shape)
        output, finals = run_direction(recurrence, lane, step, x, mask, initial[lane * count :][:count])
        outputs.append(row_view(output, cell.output_shape, recurrence.returns_sequence))
        states += [row_view(final, shape, has_time=False) for final, shape in zip(finals, cell.state_shapes)]
    return [views.concatenated(outputs, -1), *states]


def _traced_step(cell: TracedCell, input_shape: tuple[int, ...]) -> Step:
    def step(x: Node, states: list[Node]) -> tuple[Node, list[Node]]:
        given = [
            row_view(node, shape, has_time=False)
            for node, shape in zip([x, *states], [input_shape, *cell.state_shapes])
        ]
        try:
            output, *new = _Translator(cell.step, given).outputs()
        except NotCompiledError as error:
            raise ValueError("in its cell, " + str(error).partition(": ")[2]) from None
        nodes = [view.in_order() for view in new]
        return nodes[0] if output is new[0] else output.in_order(), nodes

    return step
