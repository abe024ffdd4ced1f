"""Run any step function forwards over time with a Scan node.

The body knows nothing of masks, since a Where in it would cost more than the step itself.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from edgernn_build.converter.description import Recurrence
from edgernn_build.converter.onnx.builder import Builder
from edgernn_build.converter.onnx.directions import ForwardRun
from edgernn_build.converter.onnx.steps import Steps


@dataclass(frozen=True)
class Body:
    sequences: list[Steps]
    """What the step reads a slice of, prepared outside the loop."""
    step: Callable[[Builder, list[str], list[str]], tuple[str, list[str]]]
    """From the slices and the states to the output and the new states."""


def run_scan(
    graph: Builder, recurrence: Recurrence, body: Body, steps: Steps, initial: list[str] | None, needs_states: bool
) -> ForwardRun:
    """Without `needs_states`, only the output is right for padded rows."""
    cell = recurrence.cells[0]
    shapes = cell.state_shapes
    inner = Builder(graph)
    old = [inner.input(["rows", *shape]) for shape in shapes]
    slices = [inner.input(["rows", *sequence.shape]) for sequence in body.sequences]
    output, new = body.step(inner, slices, old)
    is_output_state = output == new[0]
    needs_outputs = recurrence.returns_sequence or steps.lengths or not is_output_state
    recorded = {output: cell.output_shape} if needs_outputs else {}
    if steps.lengths and needs_states:
        recorded |= dict(zip(new, shapes))
    for value, shape in [*zip(new, shapes), *recorded.items()]:
        inner.output(value, ["rows", *shape])
    results = graph.ops(
        "Scan",
        len(new) + len(recorded),
        *(initial or [steps.zeros(graph, shape) for shape in shapes]),
        *(sequence.source for sequence in body.sequences),
        name=recurrence.name,
        body=inner.graph("step"),
        num_scan_inputs=len(slices),
    )
    histories = {
        value: replace(steps, source=result, shape=shape, table=None)
        for (value, shape), result in zip(recorded.items(), results[len(new) :])
    }
    finals = [histories[v].last(graph) if steps.lengths and v in histories else r for v, r in zip(new, results)]
    return ForwardRun(histories.get(output), finals[0] if is_output_state else histories[output].last(graph), finals)
