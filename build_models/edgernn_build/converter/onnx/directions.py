"""Run a recurrence with something that only goes forwards and knows nothing of padding.

Each row's valid steps come first, so the run goes on through the padding and its result is read at the row's
last valid step. For the backward direction, the valid steps are turned round before and after.
"""

from collections.abc import Callable
from dataclasses import dataclass

from edgernn_build.converter.description import Recurrence
from edgernn_build.converter.onnx.builder import Builder
from edgernn_build.converter.onnx.steps import RecurrenceOutputs, Steps


@dataclass(frozen=True)
class ForwardRun:
    outputs: Steps | None
    """At every step. Needed only if the layer returns them."""
    last: str
    states: list[str]


RunForward = Callable[[int, Steps, list[str] | None], ForwardRun]
"""Runs the cell of that number over the steps, from the given states or else from zero."""


def run_each_direction(
    graph: Builder, recurrence: Recurrence, steps: Steps, initial: list[str] | None, run_forward: RunForward
) -> RecurrenceOutputs:
    sequences, lasts, states = [], [], []
    for number, (cell, is_reversed) in enumerate(zip(recurrence.cells, recurrence.reverse)):
        count = len(cell.state_shapes)
        start = initial and initial[number * count :][:count]
        run = run_forward(number, steps.reversed(graph) if is_reversed else steps, start)
        lasts.append(run.last)
        states += run.states
        if recurrence.returns_sequence and run.outputs:
            sequences.append((run.outputs.reversed(graph) if is_reversed else run.outputs).source)
    return RecurrenceOutputs(graph.concat(sequences, -1) if sequences else None, graph.concat(lasts, -1), states)
