"""Follow the batch axis through a traced graph, to prove that no row's answer depends on the other rows.

Only operations known to keep rows apart keep the proof alive. An unknown one means that a batch is always run
whole, which costs speed but never gives a wrong answer.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgernn_build.backend import tf
from edgernn_build.converter.description import Recurrence, TracedCell
from edgernn_build.converter.tracing.recording import Recording
from edgernn_build.converter.tracing.row_axes import axis_after

# Arithmetic on shapes is carried out for two made-up batch sizes. What differs between them counts the rows.
_BATCHES = np.array([1009, 1013])
_OPEN_SIZE = 61
_MOST_ROUNDS = 4
_CALLED_AXIS_IN_PYTHON = ("dim", "split_dim", "reduction_indices")
# Only these may touch the number of rows. After others, such as a maximum, two batch sizes would prove nothing.
_JOINS_SIZES = ("Pack", "ConcatV2", "Mul")
_PICKS_SIZES = ("StridedSlice", "Slice", "Unpack", "SplitV", "GatherV2", "Reshape", "Identity", "Cast", "Prod")


@dataclass(frozen=True)
class Rows:
    """Each row has `span` places in turn along `axis`, whose values depend on that row alone."""

    axis: int
    span: int = 1


@dataclass(frozen=True, eq=False)
class Sizes:
    """Whole numbers that come from shapes and constants. The first axis is over `_BATCHES`."""

    values: np.ndarray

    @property
    def counts_rows(self) -> np.ndarray:
        return np.asarray(self.values[0] != self.values[1])


SHARED, MIXED = "the same for any batch", "may depend on other rows"
State = Rows | Sizes | str


def keeps_rows_apart(recording: Recording) -> bool:
    states = _follow(recording, recording.graph, {tensor.name: Rows(0) for tensor in recording.inputs})
    return all(states[output.name] == Rows(0) for output in recording.outputs)


def _follow(recording: Recording, graph: Any, given: dict[str, State]) -> dict[str, State]:
    states = dict(given)
    for op in graph.get_operations():
        if op.outputs and op.outputs[0].name not in states:
            found = _after(recording, op, [states[tensor.name] for tensor in op.inputs])
            each = found if isinstance(found, list) else [found] * len(op.outputs)
            states |= {output.name: state for output, state in zip(op.outputs, each)}
    return states


def _is_shared(state: State) -> bool:
    return not state.counts_rows.any() if isinstance(state, Sizes) else state == SHARED


def _after(recording: Recording, op: Any, sources: list[State]) -> State | list[State]:
    if op.type == "IdentityN":
        return sources
    if MIXED in sources:
        return MIXED
    if op.type == "Shape" and op.inputs[0].shape.rank is not None:
        return Sizes(np.array([_shape(op.inputs[0], sources[0], batch) for batch in _BATCHES], int))
    if op.type in ("While", "StatelessWhile"):
        return _after_loop(recording, op, sources)
    if sizes := _computed(op, sources):
        return sizes
    if all(map(_is_shared, sources)) or op.type == "TensorListReserve":
        return SHARED
    if op.type in ("Fill", "Tile", "BroadcastTo") and all(not isinstance(source, Rows) for source in sources):
        return _spread(op, sources)
    if op.type in ("Reshape", "BroadcastTo"):
        return _reshaped(op, *sources)
    if op.type == "Conv2DBackpropInput":  # a transposed convolution, which is told the shape of its output
        return sources[2] if _row_count(sources[0]) == sources[2] == Rows(0) and _is_shared(sources[1]) else MIXED
    rows = [source for source in sources if isinstance(source, Rows)]
    if len({source.span for source in rows}) != 1:
        return MIXED
    axes = [source.axis if isinstance(source, Rows) else None for source in sources]
    if marker := recording.marker_of(op):
        cells = marker.cells if isinstance(marker, Recurrence) else ()
        is_apart = all(cell.keeps_rows_apart for cell in cells if isinstance(cell, TracedCell))
        return rows[0] if is_apart and set(axes) == {0} else MIXED
    values = [_setting(op, place, source, rows[0]) for place, source in enumerate(sources)]
    if any(value is MIXED for value in values):
        return MIXED
    axis = axis_after(op, axes, values)
    return MIXED if axis is None else Rows(axis, rows[0].span)


def _shape(tensor: Any, state: State, batch: int) -> list[int]:
    sizes = [_OPEN_SIZE if size is None else size for size in tensor.shape]
    if isinstance(state, Rows):
        sizes[state.axis] = batch * state.span
    return sizes


def _computed(op: Any, sources: list[State]) -> list[State] | None:
    """The outputs of an operation on sizes, by running it."""
    if not all(output.dtype.is_integer and output.shape.rank in (0, 1, 2) for output in op.outputs):
        return None
    if op.type == "Const":
        return [Sizes(np.array([tf.get_static_value(op.outputs[0])] * 2))]
    sizes = [source for source in sources if isinstance(source, Sizes)]
    if not sizes or len(sizes) < len(sources) or op.op_def.is_stateful:
        return None
    if op.type == "Maximum" and np.array_equal(sizes[0].values, sizes[1].values):  # Keras broadcasts shapes so
        return [sizes[0]]
    counting = [place for place, size in enumerate(sizes) if not _is_shared(size)]
    if counting and op.type not in _JOINS_SIZES and (op.type not in _PICKS_SIZES or counting != [0]):
        return None
    try:
        runs = [_run(op, [size.values[number] for size in sizes]) for number in range(len(_BATCHES))]
        return [Sizes(np.stack(pair)) for pair in zip(*runs)]
    except Exception:  # made-up sizes need not fit together
        return None


def _run(op: Any, values: list[np.ndarray]) -> list[np.ndarray]:
    definition = op.op_def
    inferred = {name for x in definition.input_arg for name in (x.type_attr, x.number_attr, x.type_list_attr)}
    arguments = {x.name: op.get_attr(x.name) for x in definition.attr if x.name not in inferred}
    with tf.init_scope():
        tensors = iter([tf.constant(value, tensor.dtype) for value, tensor in zip(values, op.inputs)])
        for x in definition.input_arg:
            count = op.get_attr(x.number_attr) if x.number_attr else None
            name = "axis" if x.name in _CALLED_AXIS_IN_PYTHON else x.name
            arguments[name] = next(tensors) if count is None else [next(tensors) for _ in range(count)]
        return [np.asarray(result) for result in tf.nest.flatten(getattr(tf.raw_ops, op.type)(**arguments))]


def _setting(op: Any, place: int, state: State, rows: Rows) -> Any:
    """The value of an operand such as an axis, where it is known. A slice that ends at the last row ends at -1."""
    if not isinstance(state, Sizes):
        return None
    if _is_shared(state) or op.type.startswith("TensorList"):
        return state.values[0]
    is_end = op.type in ("Slice", "StridedSlice") and place == 2
    if is_end and _row_count(state) == rows:
        return np.where(state.counts_rows, -1 if op.type == "Slice" else np.iinfo(np.int32).max, state.values[0])
    return MIXED


def _row_count(state: State) -> State:
    """The rows of a tensor of this shape."""
    if not isinstance(state, Sizes) or state.values.ndim != 2 or state.counts_rows.sum() != 1:
        return MIXED
    axis = int(state.counts_rows.argmax())
    span = int(state.values[0, axis] // _BATCHES[0])
    return Rows(axis, span) if np.array_equal(state.values[:, axis], span * _BATCHES) else MIXED


def _spread(op: Any, sources: list[State]) -> State:
    """One value, repeated for every row."""
    shape, value = sources if op.type == "Fill" else sources[::-1]
    rows = _row_count(shape)
    is_single = op.type != "Tile" or (isinstance(rows, Rows) and op.inputs[0].shape[rows.axis] == 1)
    return rows if _is_shared(value) and is_single else MIXED


def _reshaped(op: Any, source: State, shape: State) -> State:
    if not isinstance(source, Rows) or not isinstance(shape, Sizes) or op.inputs[0].shape.rank is None:
        return MIXED
    if op.type == "BroadcastTo":
        moved = Rows(source.axis + shape.values.shape[1] - op.inputs[0].shape.rank, source.span)
        return moved if _row_count(shape) == moved else MIXED
    if source.axis != 0 or not shape.values.size or shape.counts_rows[1:].any():
        return MIXED
    if shape.values[0, 0] != -1:
        return _row_count(shape)
    span, rest = divmod(math.prod(_shape(op.inputs[0], source, 1)), max(1, int(shape.values[0, 1:].prod())))
    return MIXED if rest else Rows(0, span)


def _after_loop(recording: Recording, op: Any, states: list[State]) -> State | list[State]:
    """The states of a loop's variables, once another round no longer changes them."""

    def outputs_of(attribute: str) -> list[State]:
        graph = op.graph._get_function(op.get_attr(attribute).name).graph
        found = _follow(recording, graph, {tensor.name: state for tensor, state in zip(graph.inputs, states)})
        return [found[tensor.name] for tensor in graph.outputs]

    for _ in range(_MOST_ROUNDS):
        joined = list(map(_either, states, outputs_of("body")))
        if joined == states:
            return states if op.name in recording.promised_loops or _is_shared(outputs_of("cond")[0]) else MIXED
        states = joined
    return MIXED


def _either(first: State, second: State) -> State:
    if first == second or (
        isinstance(first, Sizes) and isinstance(second, Sizes) and np.array_equal(first.values, second.values)
    ):
        return first
    own = [state for state in (first, second) if not _is_shared(state)]
    return SHARED if not own else own[0] if len(own) == 1 and isinstance(own[0], Rows) else MIXED
