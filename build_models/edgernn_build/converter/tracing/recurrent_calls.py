"""Stand-ins for the `call` of Keras's recurrent layers. They leave markers where the time loops would be."""

from dataclasses import replace
from typing import Any

import numpy as np

from edgernn_build.backend import keras, tf
from edgernn_build.converter.description import Cell, Recurrence, TracedCell
from edgernn_build.converter.tracing.keras_cells import read_cell
from edgernn_build.converter.tracing.mask_origin import before_masking, mask_origin
from edgernn_build.converter.tracing.recording import Recording
from edgernn_build.converter.tracing.row_flow import keeps_rows_apart

_MERGES = {
    "concat": lambda forward, backward: tf.concat([forward, backward], -1),
    "sum": lambda forward, backward: forward + backward,
    "ave": lambda forward, backward: (forward + backward) / 2,
    "mul": lambda forward, backward: forward * backward,
    None: lambda forward, backward: (forward, backward),
}


def rnn_call(
    recording: Recording, layer: Any, sequences: Any, initial_state: Any = None, mask: Any = None, **_: Any
) -> Any:
    mask = _step_mask(mask)
    structure, initial = _initial_states(layer, sequences, initial_state)
    cells = layer.cell.cells if type(layer.cell) is keras.layers.StackedRNNCells else [layer.cell]
    output = sequences
    finals: list[Any] = []
    for cell, cell_structure in zip(cells, structure if cells[0] is not layer.cell else [structure]):
        is_last = cell is cells[-1]
        recurrence = Recurrence(
            name=layer.name,
            kind=type(layer).__name__ + (f"({type(cell).__name__})" if type(layer) is keras.layers.RNN else ""),
            cells=(_describe(cell, output, cell_structure),),
            reverse=(layer.go_backwards,),
            input_shape=tuple(output.shape[2:]),
            returns_sequence=layer.return_sequences or not is_last,
            zeroes_masked_steps=layer.zero_output_for_mask or not is_last,
        )
        own = initial[len(finals) : len(finals) + len(keras.tree.flatten(cell_structure))]
        output, *states = _mark(recording, recurrence, output, mask, own)
        finals += states
    if layer.go_backwards and layer.return_sequences:
        output = tf.reverse(output, [1])
    if mask is not None and layer.zero_output_for_mask and not layer.return_sequences:
        is_valid = tf.cast(mask[:, 0 if layer.go_backwards else -1], tf.float32)
        output *= tf.reshape(is_valid, [-1] + [1] * (output.shape.rank - 1))
    output, *finals = (tf.cast(tensor, layer.compute_dtype) for tensor in (output, *finals))
    if not layer.return_state:
        return output
    packed = keras.tree.pack_sequence_as(structure, finals)
    return output, *(packed[0] if len(cells) == 1 and keras.tree.is_nested(packed[0]) else packed)


def bidirectional_call(
    recording: Recording, layer: Any, sequences: Any, initial_state: Any = None, mask: Any = None, **_: Any
) -> Any:
    lanes = (layer.forward_layer, layer.backward_layer)
    if cells := _cells_for_one_node(lanes):
        recurrence = Recurrence(
            name=layer.name,
            kind=f"Bidirectional({type(lanes[0]).__name__})",
            cells=cells,
            reverse=(False, True),
            input_shape=tuple(sequences.shape[2:]),
            returns_sequence=layer.return_sequences,
            zeroes_masked_steps=layer.return_sequences,
        )
        initial = [] if initial_state is None else keras.tree.flatten(initial_state)
        marked = _mark(recording, recurrence, sequences, _step_mask(mask), initial)
        output, *states = (tf.cast(tensor, layer.compute_dtype) for tensor in marked)
        if layer.merge_mode != "concat":
            output = _MERGES[layer.merge_mode](*tf.split(output, 2, -1))
    else:
        half = len(initial_state or ()) // 2
        initials = (initial_state[:half], initial_state[half:]) if half else (None, None)
        (forward, *forward_states), (backward, *backward_states) = (
            result if layer.return_state else [result]
            for result in (lane(sequences, initial_state=own, mask=mask) for lane, own in zip(lanes, initials))
        )
        output = _MERGES[layer.merge_mode](forward, tf.reverse(backward, [1]) if layer.return_sequences else backward)
        states = forward_states + backward_states
    return (*(output if layer.merge_mode is None else [output]), *states) if layer.return_state else output


def _cells_for_one_node(lanes: tuple[Any, Any]) -> tuple[Cell, Cell] | None:
    is_plain = all(
        type(lane).__module__.startswith("keras.") and lane.zero_output_for_mask == lane.return_sequences
        for lane in lanes
    )
    if not is_plain or lanes[0].go_backwards:
        return None
    forward, backward = (read_cell(lane.cell) for lane in lanes)
    if isinstance(forward, Cell) and isinstance(backward, Cell) and forward.form == backward.form:
        return forward, backward
    return None


def _step_mask(mask: Any) -> Any:
    mask = keras.tree.flatten(mask)[0]
    if mask is None:
        return None
    return tf.cast(tf.squeeze(mask, -1) if mask.shape.rank == 3 else mask, tf.bool)


def _initial_states(layer: Any, sequences: Any, given: Any) -> tuple[list[Any], list[Any]]:
    """The states' structure, as example tensors; and their flat values, or none if they start at zero."""
    with tf.init_scope():
        structure = layer.get_initial_state(1)
        starts_at_zero = not any(np.any(state) for state in keras.tree.flatten(structure))
    if given is None and not starts_at_zero:
        given = layer.get_initial_state(tf.shape(sequences)[0])
    return structure, [] if given is None else keras.tree.flatten(given)


def _describe(cell: Any, sequences: Any, structure: Any) -> Cell | TracedCell:
    described = read_cell(cell)
    if isinstance(described, Cell):
        return described
    structure = list(structure) if keras.tree.is_nested(structure) else [structure]
    state_shapes = [tuple(state.shape[1:]) for state in keras.tree.flatten(structure)]

    def step(*tensors: Any) -> list[Any]:
        x, *states = (tf.cast(tensor, getattr(cell, "compute_dtype", tf.float32)) for tensor in tensors)
        output, new_states = (cell if callable(cell) else cell.call)(x, keras.tree.pack_sequence_as(structure, states))
        return [tf.cast(tensor, tf.float32) for tensor in (output, *keras.tree.flatten(new_states))]

    specs = [tf.TensorSpec((sequences.shape[0], *shape)) for shape in (sequences.shape[2:], *state_shapes)]
    with tf.init_scope():
        recording = Recording(step, specs, is_step=True)
        output_shape = tuple(recording.outputs[0].shape[1:])
        return TracedCell(recording.to_onnx(), output_shape, state_shapes, described, keeps_rows_apart(recording))


def _mark(recording: Recording, recurrence: Recurrence, sequences: Any, mask: Any, initial: list[Any]) -> list[Any]:
    origin = None if mask is None else mask_origin(recording, mask)
    if origin and recording.mask_values.setdefault(*origin) != origin[1]:
        origin = None  # the runtime looks for one padding value in an input
    recurrence = replace(
        recurrence,
        is_masked=mask is not None,
        mask_input=origin[0] if origin else None,
        has_initial_state=bool(initial),
        is_inner=recording.fold_depth > 0,
    )
    sequences = tf.cast(before_masking(recording, sequences, origin), tf.float32)
    inputs = [sequences, *([] if mask is None else [mask]), *(tf.cast(state, tf.float32) for state in initial)]
    *leading, width = recurrence.cells[0].output_shape
    steps = sequences.shape[1:2] if recurrence.returns_sequence else []
    shapes = [(*steps, *leading, width * len(recurrence.cells))]
    shapes += [shape for cell in recurrence.cells for shape in cell.state_shapes]
    return recording.mark(recurrence, inputs, [(sequences.shape[0], *shape) for shape in shapes])
