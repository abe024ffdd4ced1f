"""A recurrence as one standard RNN, LSTM or GRU node. It is what cuDNN takes."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from edgernn_build.converter.description import SIGMOID, TANH, Cell, Recurrence
from edgernn_build.converter.onnx.builder import FLOAT, INT32, Builder
from edgernn_build.converter.onnx.directions import ForwardRun
from edgernn_build.converter.onnx.steps import RecurrenceOutputs, Steps

_SATURATING = 1e9


def run_fused(graph: Builder, recurrence: Recurrence, steps: Steps, initial: list[str] | None) -> RecurrenceOutputs:
    """Both directions in one node. For padded rows it needs a runtime that heeds `sequence_lens`."""
    cell, directions = cast(Cell, recurrence.cells[0]), len(recurrence.cells)
    count = len(cell.state_shapes)
    stacked = (
        [graph.concat([graph.unsqueeze(s, 0) for s in initial[i::count]], 0) for i in range(count)] if initial else []
    )
    outputs, *finals = graph.ops(
        cell.kind,
        1 + count,
        steps.values(graph),
        *stacked_weights(recurrence),
        steps.lengths and graph.op("Cast", steps.lengths, to=INT32),
        *stacked,
        name=recurrence.name,
        direction="bidirectional" if directions == 2 else "reverse" if recurrence.reverse[0] else "forward",
        hidden_size=cell.units,
        **_settings(cell, directions),
    )
    if directions == 1:
        states = [graph.squeeze(final, 0) for final in finals]
        return RecurrenceOutputs(graph.squeeze(outputs, 1), states[0], states, zeroes_padding=True)
    return RecurrenceOutputs(
        graph.op("Reshape", graph.op("Transpose", outputs, perm=[0, 2, 1, 3]), [0, -1, 2 * cell.units]),
        graph.op("Reshape", graph.swap_first_axes(finals[0], 3), [-1, 2 * cell.units]),
        [graph.op("Gather", final, np.int64(direction)) for direction in range(2) for final in finals],
        zeroes_padding=True,
    )


def run_fused_forward(
    graph: Builder, recurrence: Recurrence, number: int, steps: Steps, initial: list[str] | None, needs_states: bool
) -> ForwardRun:
    """One direction over padded rows, without `sequence_lens`, which OpenVINO and onnx.reference ignore."""
    cell = cast(Cell, recurrence.cells[number])
    kernel, recurrent, bias = (
        graph.op("Gather", weights, [number]) if len(weights) > 1 else graph.constant(weights)
        for weights in stacked_weights(recurrence)
    )
    x = steps.values(graph)
    if cell.kind == "LSTM" and needs_states:
        x, kernel = _shut_during_padding(graph, cell, steps, kernel)
    outputs, _, *memory = graph.ops(
        cell.kind,
        1 + len(cell.state_shapes),
        *(x, kernel, recurrent, bias, None),
        *(graph.unsqueeze(state, 0) for state in initial or []),
        name=recurrence.name,
        hidden_size=cell.units,
        **_settings(cell, 1),
    )
    history = replace(steps, source=graph.squeeze(outputs, 1), shape=cell.output_shape, table=None)
    last = history.last(graph)
    return ForwardRun(history, last, [last, *(graph.squeeze(state, 0) for state in memory)])


def _shut_during_padding(graph: Builder, cell: Cell, steps: Steps, kernel: str) -> tuple[str, str]:
    """An LSTM node gives its memory only after the last step, so padding must leave the memory as it is.

    One more input feature, which is 1 in padding, shuts the input and output gates and opens the forget gate.
    """
    x = steps.values(graph)
    count = graph.op("Cast", graph.squeeze(graph.op("Shape", x, end=1), 0), to=FLOAT)
    places = graph.unsqueeze(graph.op("Range", np.float32(0), count, np.float32(1)), 1)
    is_padding = graph.unsqueeze(graph.op("GreaterOrEqual", places, steps.lengths), 2)
    flagged = [graph.op("Where", is_padding, np.float32(0), x), graph.op("Cast", is_padding, to=FLOAT)]
    weights = np.repeat(np.array([-1, -1, 1, 0], np.float32) * _SATURATING, cell.units).reshape(1, -1, 1)
    return graph.concat(flagged, 2), graph.op("Concat", kernel, weights, axis=2)


def stacked_weights(recurrence: Recurrence) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """W, R and B as ONNX's recurrent nodes take them. Every graph stores these, so that the files can share them."""
    cells = cast(tuple[Cell, ...], recurrence.cells)
    return (
        np.stack([np.concatenate(cell.kernel) for cell in cells]),
        np.stack([np.concatenate(cell.recurrent) for cell in cells]),
        np.stack([np.concatenate([*cell.bias, *cell.recurrent_bias]) for cell in cells]),
    )


def cudnn_obstacle(cell: Cell) -> str | None:
    if cell.kind == "GRU" and not cell.reset_after:
        return "it resets before the recurrent product (reset_after=False)"
    if "activations" in _settings(cell, 1):
        return "it has other activations than tanh and sigmoid"
    return None


def _settings(cell: Cell, directions: int) -> dict[str, Any]:
    """Defaults are left unsaid, since any attribute about activations sends a node off the GPU."""
    settings: dict[str, Any] = {"linear_before_reset": int(cell.reset_after)} if cell.kind == "GRU" else {}
    if (cell.activation, cell.gate_activation) != (TANH, SIGMOID):
        gate, main = cell.gate_activation, cell.activation
        activations = {"RNN": [main], "GRU": [gate, main], "LSTM": [gate, main, main]}[cell.kind] * directions
        settings["activations"] = [activation.name for activation in activations]
        # These lists are packed: an activation without the parameter has no entry.
        settings["activation_alpha"] = [a.alpha for a in activations if a.alpha is not None] or None
        settings["activation_beta"] = [a.beta for a in activations if a.beta is not None] or None
    return settings
