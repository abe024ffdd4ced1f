"""Reject Python code that acts on the size of its input, as in `if x.shape[1] > 64`.

A trace with dynamic axes takes one side of such a test for every input, and no probe need reach the other. So the
model is traced again with concrete sizes, which costs no memory. A small and a very large trace must agree, and so
must the traces in which each decision that Python made on a dynamic size has its other outcome.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import product, zip_longest
from typing import Any, NoReturn

import numpy as np

from edgernn_build.backend import tf
from edgernn_build.converter.description import Recurrence, TracedCell
from edgernn_build.converter.tracing.recording import Recording, layer_of
from edgernn_build.converter.tracing.size_tracking import SizeTracker, is_raised_by_custom_code
from edgernn_build.converter.tracing.source_model import Input
from edgernn_build.errors import ConversionError

# Keras adds or leaves out these according to which sizes it knows.
_INCIDENTAL = ("Identity", "EnsureShape", "Cast", "Reshape", "Squeeze", "ExpandDims", "BroadcastTo")
# (batch size, sequence length), in the order in which they are tried until the model accepts one.
_SMALL_SIZES = [(3, 37), (3, 37 + 2880), (3, 11), (3, 3840)]
# Each leaves the same remainder as (3, 37) when divided by any small number.
_LARGE_SIZES = [(3 + 46_080, length) for length in (37 + 92_160, 37 + 2880, 37 + 360, 37, 11, 3840)]
_OTHER_AXIS_SIZE = 23
_LENGTH_OFFSET = 360  # between inputs, where their lengths are independent
_MAX_ALTERNATIVE_TRACES = 32

RecordModel = Callable[[list[Input], int | None], Recording]
"""Traces the model for these inputs and this batch size."""


@dataclass(frozen=True)
class _SizedTrace:
    inputs: list[Input]
    batch_size: int
    tracker: SizeTracker
    recording: Recording


def reject_size_branches(record_model: RecordModel, inputs: list[Input], dynamic_trace: Recording) -> None:
    """Raise ConversionError if the graph depends on the batch size, or on another dynamic size of `inputs`."""
    observer = SizeTracker.observe_dynamic_trace(lambda: record_model(inputs, None))

    def trace_first_accepted(sizes: Iterable[tuple[int, int]]) -> _SizedTrace | None:
        offsets = (_LENGTH_OFFSET, 0) if sum(x.shape[:1] == (None,) for x in inputs) > 1 else (0,)
        for (batch_size, length), offset in product(sizes, offsets):
            sized_inputs = [_fix_sizes(x, length + offset * index) for index, x in enumerate(inputs)]
            tracker = observer.create_child()
            try:
                with tracker.track_sizes():
                    return _SizedTrace(sized_inputs, batch_size, tracker, record_model(sized_inputs, batch_size))
            except Exception:  # then Keras cannot run it at this size either
                continue
        return None

    small, large = trace_first_accepted(_SMALL_SIZES), trace_first_accepted(_LARGE_SIZES)
    for trace in filter(None, (small, large)):
        _check_alternatives(record_model, trace)
    if small and large and (layer := layer_that_differs(small.recording, large.recording, dynamic_trace)):
        _raise_size_branch_error(layer)


def _fix_sizes(input_spec: Input, length: int) -> Input:
    shape = (size or (_OTHER_AXIS_SIZE if axis else length) for axis, size in enumerate(input_spec.shape))
    return replace(input_spec, shape=tuple(shape))


def _check_alternatives(record_model: RecordModel, trace: _SizedTrace) -> None:
    """Search all outcomes of the decisions. Each must give the same graph, or end in the model's own `raise`."""
    pending, trace_count = [trace.tracker], 0
    while pending:
        parent = pending.pop()
        if parent.escape_layer:
            _raise_size_branch_error(parent.escape_layer)
        for index in range(max(parent.overridden, default=-1) + 1, len(parent.decision_layers)):
            tracker, trace_count = parent.create_child(parent.overridden | {index}), trace_count + 1
            try:
                with tracker.track_sizes():
                    alternative = record_model(trace.inputs, trace.batch_size)
                is_harmless = _fingerprint_graph(alternative) == _fingerprint_graph(trace.recording)
            except Exception as error:
                # A quotient that is forced to another value fails where the tensor shapes determine it.
                is_harmless = is_raised_by_custom_code(error) or index in parent.arithmetic_decisions
            if not is_harmless or trace_count > _MAX_ALTERNATIVE_TRACES:
                _raise_size_branch_error(parent.decision_layers[index])
            pending.append(tracker)


def _fingerprint_graph(recording: Recording) -> list[object]:
    """Equal for two traces that compute the same thing with the same operations."""
    cells = (cell for recurrence, _ in recording.marked(Recurrence) for cell in recurrence.cells)
    cell_graphs = [cell.step.graph for cell in cells if isinstance(cell, TracedCell)]
    return [
        list(recording.graph.as_graph_def().node),
        [id(value) if value.dtype == tf.resource else value.numpy().tobytes() for value, _ in recording.graph.captures],
        [[(node.op_type, list(node.attribute)) for node in graph.node] for graph in cell_graphs],
        [sorted(tensor.raw_data for tensor in graph.initializer) for graph in cell_graphs],
    ]


def _raise_size_branch_error(layer: str) -> NoReturn:
    raise ConversionError(
        f"{layer} tests the size of its input in Python, so one graph is not right for every sequence length and "
        "batch size; write that with tensor operations such as slices, keras.ops.shape and keras.ops.where, "
        "or give the model a fixed sequence length"
    )


@dataclass(frozen=True)
class _Step:
    kind: str
    layer: str
    constants: list[Any]


def layer_that_differs(first: Recording, second: Recording, with_open_sizes: Recording | None = None) -> str | None:
    """The first layer that does other things in the two traces.

    A constant may hold a size, and so differ rightly. It counts only if it is a constant `with_open_sizes` too.
    """
    ours, theirs = _steps(first), _steps(second)
    for one, other in zip_longest(ours, theirs):
        if not one or not other or (one.kind, one.layer) != (other.kind, other.layer):
            return (one if len(ours) > len(theirs) and one else other or one).layer
    opened = _steps(with_open_sizes) if with_open_sizes else []
    if [step.kind for step in opened] == [step.kind for step in ours]:
        for one, other, reference in zip(ours, theirs, opened):
            for a, b, fixed in zip(one.constants, other.constants, reference.constants):
                if not (a is None or b is None or fixed is None or np.array_equal(a, b, equal_nan=True)):
                    return one.layer
    return None


def _steps(recording: Recording) -> list[_Step]:
    """The operations on the input's values, as opposed to its shape."""
    reached, steps = {tensor.name for tensor in recording.inputs}, []
    for op in recording.graph.get_operations():
        if op.type not in ("Shape", "Size", "ZerosLike", "OnesLike") and reached & {x.name for x in op.inputs}:
            reached |= {output.name for output in op.outputs}
            if op.type not in _INCIDENTAL:
                constants = [tf.get_static_value(x) if x.dtype.is_numeric else None for x in op.inputs]
                steps.append(_Step("AddV2" if op.type == "BiasAdd" else op.type, layer_of(op.name), constants))
    return steps
