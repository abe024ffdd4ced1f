"""Give any way of running a recurrence Keras's meaning of a mask.

Valid steps are moved to the front of their row, the recurrence runs over those, and its outputs are moved
back. A masked step then repeats the output before it, or is zero. A graph that is promised trailing
padding skips the moves.
"""

from dataclasses import dataclass

import numpy as np

from edgernn.artifact.graphs import Padding
from edgernn_build.converter.description import Recurrence
from edgernn_build.converter.onnx.builder import FLOAT, INT64, Builder
from edgernn_build.converter.onnx.steps import RecurrenceOutputs, count_valid


@dataclass(frozen=True)
class MaskedSteps:
    graph: Builder
    mask: str | None
    padding: Padding

    def pack(self, x: str, rank: int) -> str:
        """From batch-major, to time-major with the valid steps first."""
        if self.mask and self.padding == "any":
            steps = self.graph.op("Shape", self.mask, start=1, end=2)
            keys = self.graph.op("Where", self.mask, self._valid_so_far(), self.graph.op("Add", steps, np.int64(1)))
            _, order = self.graph.ops("TopK", 2, self.graph.op("Cast", keys, to=FLOAT), steps, axis=1, largest=0)
            x = self._pick_steps(x, order)
        return self.graph.swap_first_axes(x, rank)

    def lengths(self) -> str | None:
        if self.mask is None:
            return None
        counts = count_valid(self.graph, self.mask)
        # Runtimes differ on rows of length 0, so such a row runs one step and its result is thrown away.
        return counts if self.padding == "trailing" else self.graph.op("Max", counts, np.float32(1))

    def unless_empty(self, value: str, rank: int, otherwise: str | None) -> str:
        """For a row with no valid step, `otherwise` or zero."""
        if self.mask is None or self.padding != "any":
            return value
        has_steps = self.graph.op("Greater", count_valid(self.graph, self.mask), np.float32(0))
        condition = self.graph.unsqueeze(has_steps, *range(1, rank))
        return self.graph.op("Where", condition, value, otherwise or np.float32(0))

    def unpack(self, recurrence: Recurrence, outputs: RecurrenceOutputs, rank: int, previous: str | None) -> str:
        """The sequence, batch-major, with each step in its place. `previous` is the output before the first."""
        graph = self.graph
        sequence = graph.swap_first_axes(str(outputs.sequence), rank)
        is_done = self.padding == "trailing" and recurrence.zeroes_masked_steps and outputs.zeroes_padding
        if self.mask is None or is_done:
            return sequence
        # Places count from 1, and place 0 holds what a step with nothing before it gives.
        places, valid = self._valid_so_far(), graph.op("Cast", self.mask, to=INT64)
        if recurrence.zeroes_masked_steps:
            places, previous = graph.op("Mul", places, valid), None
        elif recurrence.reverse[0]:
            before = graph.op("Sub", places, valid)
            count = graph.op("Cast", count_valid(graph, self.mask), to=INT64)
            has_later = graph.op("Less", before, graph.unsqueeze(count, 1))
            places = graph.op("Where", has_later, graph.op("Add", before, np.int64(1)), np.int64(0))
        if previous:
            return self._pick_steps(graph.op("Concat", graph.unsqueeze(previous, 1), sequence, axis=1), places)
        return self._pick_steps(graph.op("Pad", sequence, [0, 1] + [0] * (2 * rank - 2)), places)

    def _valid_so_far(self) -> str:
        return self.graph.op("CumSum", self.graph.op("Cast", self.mask, to=INT64), np.int64(1))

    def _pick_steps(self, x: str, places: str) -> str:
        return self.graph.op("GatherND", x, self.graph.unsqueeze(places, 2), batch_dims=1)
