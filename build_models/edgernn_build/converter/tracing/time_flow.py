"""Follow the time axis through a traced graph, to prove that a model is causal or that it ignores padding.

Only operations known to treat each step alone keep the proof alive, so an unknown one costs speed or
streaming but never gives a wrong answer.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgernn_build.backend import tf
from edgernn_build.converter.description import History, Lookup, Recurrence
from edgernn_build.converter.tracing.mask_origin import mask_origin
from edgernn_build.converter.tracing.op_kinds import ALONG_LAST_AXIS, ELEMENTWISE, REDUCTIONS
from edgernn_build.converter.tracing.output_range import Ranges
from edgernn_build.converter.tracing.recording import Recording, behind, layer_of

_AXIS_OPERAND = {**dict.fromkeys((*REDUCTIONS, "ExpandDims"), 1), "ConcatV2": -1, "Split": 0, "SplitV": 2}
_AXIS_ATTRIBUTE = {"Pack": "axis", "Unpack": "axis", "Squeeze": "squeeze_dims", "OneHot": "axis"}


@dataclass(frozen=True)
class Flow:
    has_steps: bool = False
    """Axis 0 is the batch, and axis 1 the steps of the input."""
    is_summary: bool = False
    """It depends on where the sequence ends."""
    sees_padding: bool = False
    """Adding or moving masked steps could change it."""
    obstacle: str | None = None
    """Why it cannot be computed chunk by chunk."""


def follow_time(recording: Recording, sequence_inputs: set[int]) -> list[Flow]:
    """The flow of each output."""
    flows = {tensor.name: Flow(has_steps=i in sequence_inputs) for i, tensor in enumerate(recording.inputs)}
    for op in recording.graph.get_operations():
        for place, output in enumerate(op.outputs):
            if output.name in recording.stepwise:
                flows[output.name] = _merged([flows[source.name] for source in recording.stepwise[output.name]])
            elif output.name not in flows:
                flows[output.name] = _flow(recording, op, place, [flows[source.name] for source in op.inputs])
    return [flows[output.name] for output in recording.outputs]


def _merged(flows: list[Flow]) -> Flow:
    return Flow(
        any(flow.has_steps for flow in flows),
        any(flow.is_summary for flow in flows),
        any(flow.sees_padding for flow in flows),
        next((flow.obstacle for flow in flows if flow.obstacle), None),
    )


def _blocked(flow: Flow, obstacle: str) -> Flow:
    return replace(flow, obstacle=flow.obstacle or obstacle)


def _flow(recording: Recording, op: Any, place: int, sources: list[Flow]) -> Flow:
    flow, marker, layer = _merged(sources), recording.marker_of(op), layer_of(op.name)
    if isinstance(marker, Recurrence):
        return _through_recurrence(marker, place, sources)
    if op.type == "EnsureShape":  # it follows each marker, whose own outputs have no shape
        return flow
    if _is_size_other_than_steps(op):
        return Flow()
    if op.type in ("Reshape", "BroadcastTo") and sources[0].has_steps and _keeps_first_axes(op):
        return sources[0]
    if not flow.has_steps:
        is_spread = flow.is_summary and op.type == "Tile"
        return _blocked(flow, f"{layer} repeats a summary of the whole sequence") if is_spread else flow
    if isinstance(marker, History):
        return replace(flow, sees_padding=True)
    if isinstance(marker, Lookup) or _is_stepwise(op, sources):
        return _blocked(flow, f"{layer} gives each step a summary that needs later steps") if flow.is_summary else flow
    lost = replace(flow, has_steps=False, is_summary=True)
    if not _pools_valid_steps(recording, op):
        lost = replace(lost, sees_padding=True)
    if _slice_of_steps(op) == "last":
        return lost
    return _blocked(lost, f"{layer} works across steps ({op.type}), so it may read the future")


def _pools_valid_steps(recording: Recording, op: Any) -> bool:
    """A sum or a maximum over the steps, after the masked ones were given a value that cannot change it."""
    if op.type not in ("Sum", "Max") or not np.array_equal(np.ravel(tf.get_static_value(op.inputs[1])), [1]):
        return False
    choice = behind(op.inputs[0]).op
    if choice.type != "SelectV2" or choice.inputs[0].shape.rank != op.inputs[0].shape.rank:
        return False
    origin = mask_origin(recording, choice.inputs[0])
    if origin is None or origin not in recording.mask_values.items() or choice.inputs[0].shape[1] is not None:
        return False
    ranges = Ranges(recording)
    (lowest, _), filler = ranges.of(choice.inputs[1]), ranges.of(choice.inputs[2])
    return filler == (0, 0) if op.type == "Sum" else filler[0] == filler[1] <= lowest


def _through_recurrence(recurrence: Recurrence, place: int, sources: list[Flow]) -> Flow:
    flow, layer = _merged(sources), f"layer {recurrence.name!r}"
    if any(recurrence.reverse):
        flow = _blocked(flow, f"{layer} runs backwards through the sequence, so it reads the future")
    if flow.is_summary or not sources[0].has_steps:
        flow = _blocked(flow, f"{layer} starts from a summary of a whole sequence, so it reads the future")
    if recurrence.is_masked and not sources[1].has_steps:
        flow = _blocked(flow, f"{layer} has a mask that is not computed from each timestep of an input")
    has_steps = sources[0].has_steps and recurrence.returns_sequence and place == 0
    sees_padding = flow.sees_padding or (sources[0].has_steps and recurrence.mask_input is None)
    return Flow(has_steps, flow.is_summary or not has_steps, sees_padding, flow.obstacle)


def _is_stepwise(op: Any, sources: list[Flow]) -> bool:
    rank = op.outputs[0].shape.rank
    timed = [tensor.shape for tensor, flow in zip(op.inputs, sources) if flow.has_steps]
    others = [tensor.shape for tensor, flow in zip(op.inputs, sources) if not flow.has_steps]
    if rank is None or rank < 2 or any(shape.rank is None for shape in timed + others):
        return False
    if op.type in ELEMENTWISE:
        same_at_every_step = all(shape.rank < rank - 1 or shape[1 - rank] == 1 for shape in others)
        return same_at_every_step and all(shape.rank == rank for shape in timed)
    if op.type in ("BatchMatMulV2", "BatchMatMulV3"):
        return rank > 2 and not op.get_attr("adj_x") and not sources[1].has_steps and op.inputs[1].shape.rank == 2
    if op.type in ALONG_LAST_AXIS:
        return bool(rank > 2)
    if op.type in ("ConcatV2", "Pack") and any(shape.rank for shape in others):
        return False
    if op.type in _AXIS_OPERAND or op.type in _AXIS_ATTRIBUTE:
        is_operand = op.type in _AXIS_OPERAND
        axes = (
            tf.get_static_value(op.inputs[_AXIS_OPERAND[op.type]])
            if is_operand
            else op.get_attr(_AXIS_ATTRIBUTE[op.type])
        )
        return axes is not None and np.size(axes) > 0 and bool(np.all(np.mod(axes, max(rank, timed[0].rank)) > 1))
    return _slice_of_steps(op) == "all"


def _keeps_first_axes(op: Any) -> bool:
    before, after = op.inputs[0].shape, op.outputs[0].shape
    if not after.rank or after.rank < 2 or after[0] is not None or after[1] is not None:
        return False
    if op.type == "BroadcastTo":  # of a mask, to the shape of its own sequence
        return bool(before.rank == after.rank)
    return before[2:].is_fully_defined() and before[2:].num_elements() == after[2:].num_elements()


def _is_size_other_than_steps(op: Any) -> bool:
    if op.type != "StridedSlice" or op.inputs[0].op.type != "Shape" or not op.get_attr("shrink_axis_mask"):
        return False
    index = tf.get_static_value(op.inputs[1])
    return index is not None and int(index[0]) == 0


def _slice_of_steps(op: Any) -> str | None:
    """ "all" for x[:, :, ...] or x[..., a:b], and "last" for x[:, -1, ...]."""
    if op.type != "StridedSlice":
        return None
    begin, _, strides = (tf.get_static_value(operand) for operand in op.inputs[1:])
    if begin is None or strides is None:
        return None
    whole = op.get_attr("begin_mask") & op.get_attr("end_mask")
    ellipsis, new, dropped = (op.get_attr(f"{name}_mask") for name in ("ellipsis", "new_axis", "shrink_axis"))
    if ellipsis & 1:
        return "all" if op.inputs[0].shape.rank - (len(begin) - 1 - new.bit_count()) >= 2 else None
    if len(begin) < 2 or not whole & 1 or strides[0] != 1 or strides[1] != 1:
        return None
    return "all" if whole & 2 else "last" if dropped & 2 and begin[1] == -1 else None
