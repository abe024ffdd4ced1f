"""Recognise a mask that is simply an input's padding, which the runtime can then see for itself."""

from typing import Any

import numpy as np

from edgernn_build.backend import tf
from edgernn_build.converter.tracing.recording import Recording, behind


def mask_origin(recording: Recording, mask: Any) -> tuple[int, float] | None:
    """The input and the value, if `mask` is true where a step of that input differs from that value."""
    op = behind(mask, ("Squeeze", "ExpandDims")).op
    if op.type in ("LogicalAnd", "LogicalOr"):
        first, second = (mask_origin(recording, operand) for operand in op.inputs)
        return first if first == second else None
    rank = 2
    if op.type == "Any" and _static(op.inputs[1]) in ([-1], [2]):
        op, rank = behind(op.inputs[0]).op, 3
    if op.type != "NotEqual" or op.inputs[0].shape.rank != rank:
        return None
    index, value = recording.input_behind(op.inputs[0]), _static(op.inputs[1])
    if index is None or value is None or len(value) != 1 or not np.isfinite(value[0]):
        return None
    # Values that differ from the padding as given may equal it once cast to whole numbers or to float32.
    is_rounded = recording.inputs[index].dtype.is_floating and op.inputs[0].dtype != recording.inputs[index].dtype
    return None if is_rounded else (index, float(value[0]))


def padding_values(recording: Recording) -> dict[int, np.ndarray]:
    """For each input that is compared with a constant, that constant: one value, or one for each feature."""
    found: dict[int, np.ndarray] = {}
    for op in recording.graph.get_operations():
        if op.type in ("Equal", "NotEqual") and (value := _static(op.inputs[1])):
            index = recording.input_behind(op.inputs[0], ("Reshape", "Squeeze", "ExpandDims"))
            if index is not None and len(value) in (1, recording.inputs[index].shape[-1]) and np.isfinite(value).all():
                found.setdefault(index, np.array(value))
    return found


def before_masking(recording: Recording, sequence: Any, origin: tuple[int, float] | None) -> Any:
    """A Masking layer zeroes the masked steps, which a masked recurrence never reads."""
    op = behind(sequence).op
    if origin and op.type == "SelectV2" and mask_origin(recording, op.inputs[0]) == origin:
        return op.inputs[1] if op.inputs[1].shape.as_list() == sequence.shape.as_list() else sequence
    return sequence


def _static(tensor: Any) -> list[Any] | None:
    value = tf.get_static_value(tensor)
    return None if value is None else list(value.reshape(-1))
