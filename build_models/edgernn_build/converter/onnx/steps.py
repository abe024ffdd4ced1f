"""The contract between the handling of masks and the ways of running a recurrence."""

from dataclasses import dataclass, replace

import numpy as np

from edgernn_build.converter.compact import as_float16, as_int8
from edgernn_build.converter.onnx.builder import FLOAT, INT64, Builder


@dataclass(frozen=True)
class Steps:
    """A time-major sequence in which every row has its valid steps first, and at least one."""

    source: str
    """[steps, rows, *shape]; or ids [steps, rows], if there is a `table`."""
    shape: tuple[int, ...]
    lengths: str | None = None
    """float32 [rows]. None if every step is valid."""
    table: np.ndarray | None = None

    def values(self, graph: Builder) -> str:
        return self.source if self.table is None else look_up(graph, self.table, self.source)

    def rows(self, graph: Builder) -> str:
        """int64 [1]."""
        return graph.op("Shape", self.source, start=1, end=2)

    def zeros(self, graph: Builder, shape: tuple[int, ...]) -> str:
        return graph.op("ConstantOfShape", graph.op("Concat", self.rows(graph), list(shape), axis=0))

    def reversed(self, graph: Builder) -> Steps:
        """With the valid steps of each row in the opposite order, and the padding where it was."""
        if self.lengths is None:
            return replace(self, source=graph.op("Slice", self.source, [-1], [-(2**62)], [0], [-1]))
        lengths = graph.op("Cast", self.lengths, to=INT64)
        return replace(self, source=graph.op("ReverseSequence", self.source, lengths, batch_axis=1, time_axis=0))

    def last(self, graph: Builder) -> str:
        """Each row's last valid step."""
        if self.lengths is None:
            return graph.op("Gather", self.source, np.int64(-1))
        rows = graph.squeeze(self.rows(graph), 0)
        before = graph.op("Mul", graph.op("Sub", graph.op("Cast", self.lengths, to=INT64), np.int64(1)), rows)
        places = graph.op("Add", before, graph.op("Range", np.int64(0), rows, np.int64(1)))
        return graph.op("Gather", graph.op("Reshape", self.source, [-1, *self.shape]), places)


@dataclass(frozen=True)
class RecurrenceOutputs:
    sequence: str | None
    """[steps, rows, ...] in input order, the directions side by side. Needed only if it is returned."""
    last: str
    states: list[str]
    zeroes_padding: bool = False


def look_up(graph: Builder, table: np.ndarray, ids: str) -> str:
    """A table is stored in fewer bytes where that changes no value, and only the rows that are read are widened."""
    if packed := as_int8(table, (1,)):
        whole, scales = (graph.op("Gather", part, ids) for part in packed)
        return graph.op("Mul", graph.op("Cast", whole, to=FLOAT), scales)
    if (halved := as_float16(table)) is not None:
        return graph.op("Cast", graph.op("Gather", halved, ids), to=FLOAT)
    return graph.op("Gather", table, ids)


def count_valid(graph: Builder, mask: str) -> str:
    """For each row, as floats, which onnxruntime sums several times as fast as integers."""
    return graph.op("ReduceSum", graph.op("Cast", mask, to=FLOAT), [1], keepdims=0)
