"""Trace a function into a TensorFlow graph with markers in it, and hand that graph to tf2onnx."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
import onnx
import tf2onnx

from edgernn_build.backend import tf
from edgernn_build.converter.description import DOMAIN, MAX_FLOAT32_TERMS, OPSET, MarkedGraph, Marker
from edgernn_build.converter.tracing.op_handlers import TAKES_COMPLEX, handlers
from edgernn_build.errors import ConversionError

MARKER_OP = "PyFuncStateless"  # survives tracing and grappler untouched; it never runs
_PASS_THROUGH = ("Identity", "Cast", "EnsureShape", "StopGradient")
_current: ContextVar[Recording | None] = ContextVar("recording", default=None)


class Recording:
    def __init__(self, function: Callable[..., list[Any]], specs: list[Any], is_step: bool = False) -> None:
        self.is_step = is_step
        self.fold_depth = 0
        self.markers: list[Marker] = []
        self.stepwise: dict[str, list[Any]] = {}
        """Outputs of layers that treat each step alone, with the tensors that they were given."""
        self.mask_values: dict[int, float] = {}
        """For each input whose padding is a recurrence's mask, the value that it is padded with."""
        self.promised_loops: set[str] = set()
        """Loops that go on until every row has finished, and whose layer promises that no row is changed by that."""
        self.graph: Any = None
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

        def traced(*inputs: Any) -> list[Any]:
            self.graph, self.inputs = inputs[0].graph, list(inputs)
            token = _current.set(self)
            try:
                self.outputs = function(*inputs)
            finally:
                _current.reset(token)
            return self.outputs

        self._specs = [tf.TensorSpec(s.shape, s.dtype, f"edgernn_input_{i}") for i, s in enumerate(specs)]
        self._function = tf.function(traced, input_signature=self._specs, autograph=False)
        self._function.get_concrete_function()

    @staticmethod
    def current() -> Recording | None:
        """None in other threads, and within a model's own loops and branches, which convert as they are."""
        recording = _current.get()
        is_here = recording and not tf.executing_eagerly() and tf.compat.v1.get_default_graph() is recording.graph
        return recording if is_here else None

    def mark(self, marker: Marker, inputs: list[Any], shapes: list[Any]) -> list[Any]:
        self.markers.append(marker)
        token = str(len(self.markers) - 1)
        outputs = tf.raw_ops.PyFuncStateless(input=inputs, token=token, Tout=[tf.float32] * len(shapes))
        return [tf.ensure_shape(output, shape) for output, shape in zip(outputs, shapes)]

    def marker_of(self, op: Any) -> Marker | None:
        return self.markers[int(op.get_attr("token"))] if op.type == MARKER_OP else None

    def input_behind(self, tensor: Any, also_through: tuple[str, ...] = ()) -> int | None:
        """Which input `tensor` is, casts aside."""
        tensor = behind(tensor, also_through)
        return next((index for index, given in enumerate(self.inputs) if given is tensor), None)

    def inputs_feeding(self, tensors: list[Any]) -> set[int]:
        seen: set[str] = set()
        while tensors:
            seen |= {tensor.name for tensor in tensors}
            sources = (source for tensor in tensors if tensor.op.type != "Shape" for source in tensor.op.inputs)
            tensors = list({source.name: source for source in sources if source.name not in seen}.values())
        return {index for index, given in enumerate(self.inputs) if given.name in seen}

    def marked[M](self, kind: type[M]) -> list[tuple[M, list[Any]]]:
        """Each marker of that kind, with its inputs."""
        ops = self.graph.get_operations()
        return [(marker, list(op.inputs)) for op in ops if isinstance(marker := self.marker_of(op), kind)]

    def to_onnx(self) -> MarkedGraph:
        for op in self.graph.get_operations():
            if op.type not in TAKES_COMPLEX and any(tensor.dtype.is_complex for tensor in op.inputs):
                raise ConversionError(
                    f"{layer_of(op.name)} applies {op.type} to complex numbers, which ONNX lacks; "
                    "take their magnitude, or their real and imaginary parts, first"
                )
        model, _ = tf2onnx.convert.from_function(
            self._function, self._specs, opset=OPSET, custom_ops={MARKER_OP: DOMAIN}, custom_op_handlers=handlers()
        )
        _refuse_unknown_operators(model.graph, allowed=("Erfc", "Expm1"))  # `inline` rewrites them
        # tf2onnx makes inputs of the constant tensors that the model holds, and drops one that nothing reads.
        captured = [(value, place.name) for value, place in self.graph.captures if value.dtype != tf.resource]
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(np.asarray(value), name) for value, name in captured
        )
        del model.graph.input[:]
        model.graph.input.extend(onnx.ValueInfoProto(name=spec.name) for spec in self._specs)
        short_reductions = frozenset(op.name for op in self.graph.get_operations() if _is_short_reduction(op))
        return MarkedGraph(model.graph, self.markers, short_reductions)


def _is_short_reduction(op: tf.Operation) -> bool:
    """Also true for another type than float32, which is summed as it is."""
    if op.type not in ("Sum", "Mean", "Softmax", "LogSoftmax"):
        return False
    shape, axes = op.inputs[0].shape, -1 if "Softmax" in op.type else tf.get_static_value(op.inputs[1])
    if op.inputs[0].dtype != tf.float32:
        return True
    sizes = [None] if axes is None or shape.rank is None else [shape[int(axis)] for axis in np.ravel(axes)]
    return None not in sizes and math.prod(filter(None, sizes)) <= MAX_FLOAT32_TERMS


def behind(tensor: Any, also_through: tuple[str, ...] = ()) -> Any:
    while tensor.op.type in _PASS_THROUGH + also_through:
        tensor = tensor.op.inputs[0]
    return tensor


def layer_of(op_name: str) -> str:
    """Keras opens a name scope for each layer call, with a counter at its end."""
    scopes = op_name.split("/")[:-1]
    return f"layer {scopes[min(1, len(scopes) - 1)].rpartition('_')[0] or scopes[-1]!r}" if scopes else "the model"


def _refuse_unknown_operators(graph: onnx.GraphProto, allowed: tuple[str, ...] = ()) -> None:
    """tf2onnx leaves what it cannot convert in the graph, with only a log line."""
    for node in graph.node:
        is_standard = not node.domain and onnx.defs.has(node.op_type, OPSET)
        if not is_standard and node.domain != DOMAIN and node.op_type not in allowed:
            raise ConversionError(
                f"{layer_of(node.name)} uses the operation {node.op_type}, which standard ONNX lacks; "
                "move it out of the model, or write it with other operations"
            )
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _refuse_unknown_operators(attribute.g)
