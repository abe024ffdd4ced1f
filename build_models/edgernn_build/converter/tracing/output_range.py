"""Decide from a trace whether an output holds probabilities or logits.

Each operation gets the range that its values can have, whatever the input. An operation that is not known here
can give any value, so it leaves the output uncertain but never mistaken.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from edgernn_build.backend import tf
from edgernn_build.converter.description import Cell, Recurrence
from edgernn_build.converter.tracing.recording import Recording, behind

OutputKind = Literal["probabilities", "logits"]
Range = tuple[float, float]

_ANY: Range = (-math.inf, math.inf)
_ROUNDING = 1e-6  # 0.3 + 0.7 is a little over 1 in float32
_FIXED: dict[str, Range] = {"Sigmoid": (0, 1), "Softmax": (0, 1), "Tanh": (-1, 1), "Softsign": (-1, 1)}
_PICKS = (
    *("Reshape", "Squeeze", "ExpandDims", "StridedSlice", "Slice", "Transpose", "ReverseV2", "GatherV2", "GatherNd"),
    *("Unpack", "SplitV", "Tile", "BroadcastTo", "Mean", "Max", "Min", "MaxPool", "AvgPool"),
)
"""They move, choose or average the values of their first operand."""
_PRODUCTS = ("MatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum", "Conv2D")


def output_kind(recording: Recording) -> OutputKind | None:
    """Of the first output. None if it is not certain."""
    output = recording.outputs[0]
    if not output.dtype.is_floating:
        return None
    ranges = Ranges(recording)
    if ranges.is_probability(output):
        return "probabilities"
    return "logits" if _are_logits(output, ranges, is_single=output.shape[-1] == 1) else None


class Ranges:
    """The least and the greatest value that each tensor of a trace can hold."""

    def __init__(self, recording: Recording) -> None:
        self._known: dict[str, Range] = {}
        for op in recording.graph.get_operations():
            for tensor in op.outputs:
                low, high = (0, 1) if tensor.dtype == tf.bool else _marked(recording, tensor) or self._after(op)
                self._known[tensor.name] = _ANY if math.isnan(low) or math.isnan(high) else (low, high)

    def of(self, tensor: Any) -> Range:
        return self._known[tensor.name]

    def is_probability(self, tensor: Any) -> bool:
        low, high = self._known[tensor.name]
        return low >= -_ROUNDING and high <= 1 + _ROUNDING

    def _after(self, op: Any) -> Range:
        if op.type == "Const":
            value = tf.get_static_value(op.outputs[0])
            is_numeric = op.outputs[0].dtype.is_numeric and not op.outputs[0].dtype.is_complex and np.size(value)
            return (float(np.min(value)), float(np.max(value))) if is_numeric else _ANY
        operands = [self._known[tensor.name] for tensor in op.inputs]
        if op.type == "Cast" and not op.outputs[0].dtype.is_floating:
            return _ANY
        if op.type in _PICKS or (operands and behind(op.outputs[0]) is not op.outputs[0]):
            return operands[0]
        match op.type, operands:
            case ("ConcatV2", [*parts, _]) | ("Pack", [*parts]) | ("SelectV2", [_, *parts]) | ("Split", [_, *parts]):
                return min(low for low, _ in parts), max(high for _, high in parts)
            case (("Add" | "AddV2" | "AddN" | "BiasAdd"), _):
                return sum(low for low, _ in operands), sum(high for _, high in operands)
            case "Sub", [(low, high), (other_low, other_high)]:
                return low - other_high, high - other_low
            case "Mul", [first, second]:
                return _extremes(lambda a, b: a * b if a and b else 0, first, second)
            case (("RealDiv" | "DivNoNan"), [first, second]):
                return self._quotient(op, first, second)
            case (("Maximum" | "Minimum"), [first, second]):
                return _extremes(max if op.type == "Maximum" else min, first, second)
            case "ClipByValue", [value, lowest, highest]:
                return _extremes(min, _extremes(max, value, lowest), highest)
            case (("Relu" | "Relu6"), [value]):
                return _extremes(max, _extremes(min, value, (6, 6)) if op.type == "Relu6" else value, (0, 0))
            case "Neg", [(low, high)]:
                return -high, -low
            case "Exp", [(low, high)]:
                return math.exp(min(low, 700)), math.exp(high) if high < 700 else math.inf
            case (("Square" | "Abs" | "Sqrt" | "Softplus"), [(low, high)]):
                return 0, 1 if max(-low, high) <= 1 and op.type != "Softplus" else math.inf
            case "LogSoftmax", _:
                return -math.inf, 0
        return _FIXED.get(op.type, _ANY)

    def _quotient(self, op: Any, dividend: Range, divisor: Range) -> Range:
        if (averaged := _averaged(op)) is not None:
            values, weights = averaged
            if self._known[weights.name][0] >= 0:
                low, high = self._known[values.name]
                return min(low, 0), max(high, 0)
        total = behind(op.inputs[1], ("ExpandDims", "Reshape")).op
        if total.type == "Sum" and behind(total.inputs[0]) is behind(op.inputs[0]) and dividend[0] >= 0:
            return 0, 1  # shares of their own sum
        return _extremes(lambda a, b: a / b, dividend, divisor) if divisor[0] > 0 else _ANY


def _marked(recording: Recording, tensor: Any) -> Range | None:
    """The output of a built-in cell stays within the range of its activation, or at the zero where it began."""
    layer = recording.marker_of(tensor.op)
    if not isinstance(layer, Recurrence) or layer.has_initial_state or tensor.value_index:
        return None
    cell = layer.cells[0]
    if isinstance(cell, Cell) and cell.gate_activation.name in ("Sigmoid", "HardSigmoid"):
        return _FIXED.get(cell.activation.name)
    return None


def _extremes(function: Callable[[float, float], float], first: Range, second: Range) -> Range:
    corners = list(itertools.starmap(function, itertools.product(first, second)))
    return _ANY if any(map(math.isnan, corners)) else (min(corners), max(corners))


def _averaged(op: Any) -> tuple[Any, Any] | None:
    """The values and the weights, if `op` is sum(values * weights) / sum(weights), as a masked mean is."""
    if op.type not in ("RealDiv", "DivNoNan"):
        return None
    total, count = behind(op.inputs[0]).op, behind(_unguarded(op.inputs[1])).op
    if (total.type, count.type) != ("Sum", "Sum"):
        return None
    product, source = behind(total.inputs[0]).op, functools.partial(behind, also_through=("ExpandDims", "BroadcastTo"))
    pairs = [product.inputs, product.inputs[::-1]] if product.type == "Mul" else []
    if product.type == "SelectV2" and np.array_equal(tf.get_static_value(product.inputs[2]), 0):
        pairs = [product.inputs[1::-1]]
    return next(((values, weights) for values, weights in pairs if source(weights) is source(count.inputs[0])), None)


def _are_logits(tensor: Any, ranges: Ranges, is_single: bool) -> bool:
    """Whether the values come from a linear layer with no squashing after it, or are log-probabilities."""
    op = behind(tensor, _PICKS).op
    if op.type in _PRODUCTS:
        if _is_weight(op.inputs[1]):
            return True
        # Attention averages its values, and an average of probabilities is a probability again.
        values = [x for x in op.inputs if not ranges.is_probability(x)]
        return len(values) == len(op.inputs) or any(_are_logits(x, ranges, is_single) for x in values)
    if op.type == "LogSoftmax" or (op.type == "Log" and ranges.is_probability(_unguarded(op.inputs[0]))):
        return not is_single  # softmax undoes the logarithm of all classes; sigmoid does not undo that of one
    if (averaged := _averaged(op)) is not None:
        return _are_logits(averaged[0], ranges, is_single)
    if op.type in ("Add", "AddV2", "AddN", "BiasAdd", "Sub", "Mul", "RealDiv", "Neg", "ConcatV2", "Pack", "SelectV2"):
        computed = [x for x in op.inputs if x.dtype.is_floating and not _is_weight(x) and not _is_constant(x)]
        return bool(computed) and all(_are_logits(x, ranges, is_single) for x in computed)
    return False


def _unguarded(tensor: Any) -> Any:
    """x, for x + epsilon or maximum(x, epsilon)."""
    op = behind(tensor).op
    guard = tf.get_static_value(op.inputs[1]) if op.type in ("Add", "AddV2", "Maximum") else None
    return op.inputs[0] if guard is not None and np.all(guard >= 0) else tensor


def _is_weight(tensor: Any) -> bool:
    return bool(behind(tensor, ("Reshape", "ExpandDims", "Squeeze", "Transpose")).op.type == "ReadVariableOp")


def _is_constant(tensor: Any) -> bool:
    """Or computed from weights and constants alone, as the scale of a batch normalization is."""
    op = tensor.op
    return op.type in ("Const", "ReadVariableOp") or (0 < len(op.inputs) <= 2 and all(map(_is_constant, op.inputs)))
