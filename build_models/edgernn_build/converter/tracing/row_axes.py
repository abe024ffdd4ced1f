"""Where each TensorFlow operation puts the batch axis, if it keeps the rows apart."""

import string
from typing import Any

import numpy as np

from edgernn_build.converter.tracing.op_kinds import ALONG_LAST_AXIS, ELEMENTWISE, REDUCTIONS

Axes = list[int | None]
"""The batch axis of each operand. One that is the same for any batch has none."""

_ON_IMAGES = (
    *("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D"),
    *("SpaceToBatchND", "BatchToSpaceND", "ResizeBilinear", "ResizeNearestNeighbor"),
)
_ALONG_AN_AXIS = {"Cumsum": 1, "Cumprod": 1, "ReverseV2": 1, "Split": 0, "SplitV": 2, "ConcatV2": -1}
"""Which operand gives that axis."""


def axis_after(op: Any, axes: Axes, values: list[Any]) -> int | None:
    """None if rows may mix. `values` holds those whole-number operands that are known."""
    place, axis = next((place, axis) for place, axis in enumerate(axes) if axis is not None)
    if op.type.startswith("TensorList") or op.type in ("EnsureShape", "Identity"):
        return _through_list(op, axes, axis)
    rank, new_rank = op.inputs[place].shape.rank, op.outputs[0].shape.rank
    if rank is None or new_rank is None:
        return None
    if op.type in ELEMENTWISE:
        return _broadcast(op, axes, new_rank)
    if op.type in ("Einsum", "MatMul", "BatchMatMulV2", "BatchMatMulV3"):
        return _through_product(op, axes)
    if op.type == "GatherV2" and values[2] is not None:
        return _gathered(op, axes, int(values[2]) % op.inputs[0].shape.rank)
    if op.type == "ReverseSequence":
        return axis if axes == [op.get_attr("batch_dim"), 0] else None
    if op.type in ("ConcatV2", "Pack"):
        if len(set(axes if op.type == "Pack" else axes[:-1])) > 1:
            return None
    elif sum(axis is not None for axis in axes) > 1 or place != (op.type == "Split"):
        return None
    return _moved(op, axis, rank, values)


def _moved(op: Any, axis: int, rank: int, values: list[Any]) -> int | None:
    """For operations whose other operands are settings."""

    def without(dropped: Any) -> int | None:
        dropped = np.ravel(dropped) % rank
        return None if axis in dropped else axis - int((dropped < axis).sum())

    def with_new(new: Any) -> int:
        return axis + int(np.ravel(new)[0] % (rank + 1) <= axis)

    match op.type:
        case kind if kind in _ON_IMAGES:
            return axis if axis == 0 else None
        case kind if kind in ALONG_LAST_AXIS:
            return axis if axis < rank - 1 else None
        case "FusedBatchNormV3":
            return axis if axis == 0 and not op.get_attr("is_training") else None
        case "MatrixBandPart":
            return axis if axis < rank - 2 else None
        case "Pack" | "OneHot":
            return with_new(op.get_attr("axis"))
        case "Unpack":
            return without(op.get_attr("axis"))
        case "Squeeze":
            return without(op.get_attr("squeeze_dims")) if op.get_attr("squeeze_dims") else None
        case "StridedSlice":
            return _sliced(op, axis, rank, *values[1:])
    setting = values[_ALONG_AN_AXIS.get(op.type, 1)] if len(values) > 1 else None
    if setting is None:
        return None
    match op.type:
        case kind if kind in _ALONG_AN_AXIS or (kind in REDUCTIONS and op.outputs[0].shape.rank == rank):
            return None if without(setting) is None else axis
        case kind if kind in REDUCTIONS:
            return without(setting)
        case "ExpandDims":
            return with_new(setting)
        case "Transpose":
            return list(setting % rank).index(axis)
        case "Tile":
            return axis if setting[axis] == 1 else None
        case "Pad" | "PadV2" | "MirrorPad":
            return None if setting[axis].any() else axis
        case "Slice":
            return axis if setting[axis] == 0 and values[2] is not None and values[2][axis] == -1 else None
    return None


def _broadcast(op: Any, axes: Axes, rank: int) -> int | None:
    if op.type == "BiasAdd":
        return 0 if axes == [0, None] else None
    shapes = [tensor.shape for tensor in op.inputs]
    from_end, *others = {axis - shape.rank for axis, shape in zip(axes, shapes) if axis is not None}
    shared = [shape for axis, shape in zip(axes, shapes) if axis is None]
    is_same_for_each_row = all(shape.rank < -from_end or shape[from_end] == 1 for shape in shared)
    return rank + from_end if is_same_for_each_row and not others else None


def _through_product(op: Any, axes: Axes) -> int | None:
    """Every product is written as an einsum, in which the rows' letter must reach the output."""
    if op.type == "Einsum":
        operands, _, result = op.get_attr("equation").decode().partition("->")
        terms = [*operands.split(","), result]
    else:
        flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
        terms = ["..." + term[:: -1 if op.get_attr(flag) else 1] for term, flag in zip(("ij", "jk"), flags)] + ["...ik"]
    shapes = [tensor.shape for tensor in (*op.inputs, op.outputs[0])]
    if any(shape.rank is None for shape in shapes):
        return None
    *terms, result = (
        term.replace("...", string.digits[: max(0, shape.rank - len(term) + 3)][::-1])
        for term, shape in zip(terms, shapes)
    )
    letter, *others = {term[axis] for term, axis in zip(terms, axes) if axis is not None}
    is_apart = all(
        term.count(letter) == 1 if axis is not None else letter not in term or shape[term.index(letter)] == 1
        for term, axis, shape in zip(terms, axes, shapes)
    )
    return result.index(letter) if is_apart and not others and letter in result else None


def _gathered(op: Any, axes: Axes, along: int) -> int | None:
    table, indices, _ = axes
    if op.get_attr("batch_dims"):
        return 0 if table == indices == 0 and along > 0 else None
    if table is None:
        return None if indices is None else along + indices
    if indices is not None or table == along:
        return None
    return table if table < along else table + int(op.inputs[1].shape.rank) - 1


def _sliced(op: Any, axis: int, rank: int, begin: Any, end: Any, strides: Any) -> int | None:
    count = op.inputs[1].shape[0]
    if strides is None or count is None:
        return None

    def has(mask: str, place: int) -> bool:
        return bool(op.get_attr(f"{mask}_mask") >> place & 1)

    old = new = 0
    for place in range(count):
        if has("ellipsis", place):
            skipped = rank - (count - 1 - op.get_attr("new_axis_mask").bit_count())
            if axis < old + skipped:
                break
            old, new = old + skipped, new + skipped
        elif has("new_axis", place):
            new += 1
        elif old == axis:
            from_first = has("begin", place) or (begin is not None and begin[place] == 0)
            to_last = has("end", place) or (end is not None and end[place] == np.iinfo(np.int32).max)
            return new if from_first and to_last and strides[place] == 1 and not has("shrink_axis", place) else None
        else:
            old, new = old + 1, new + (not has("shrink_axis", place))
    return new + axis - old


def _through_list(op: Any, axes: Axes, axis: int) -> int | None:
    """The lists of a model's own loop. A list has the batch axis of its elements."""
    match op.type, axes:
        case (("EnsureShape" | "Identity" | "TensorListGetItem"), [int(), *rest]) if set(rest) <= {None}:
            return axis
        case "TensorListSetItem", [first, None, int(item)] if first in (None, item):
            return axis
        case "TensorListFromTensor", [int(), None] if axis > 0:
            return axis - 1
        case "TensorListStack", [int(), None]:
            return axis + 1
    return None
