"""Read and write the values of a program at the step that a kernel has reached."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from edgernn.artifact.operations import Node, Steps
from edgernn.kernels.code import Code, Index, Pointer, Value
from edgernn.kernels.memory import Home, Memory, Region
from edgernn.kernels.targets import TILE_ROWS, Layout


def length_of(steps: Steps, lengths: Pointer) -> Index:
    """`lengths` holds those that the caller chose."""
    if steps.base is None:
        return steps.offset
    return ((lengths + steps.base).load() + steps.offset) // steps.stride


class Frame:
    def __init__(self, code: Code, layout: Layout, memory: Memory, state: Pointer, scratch: Pointer) -> None:
        self.code, self.layout, self.memory = code, layout, memory
        self._records = scratch + memory.sizes["fixed"] * layout.rows
        self.record_floats = memory.sizes["record"] * layout.rows
        self._starts: dict[Region, Pointer] = {"state": state, "fixed": scratch}
        self.step: Index = 0
        self._in_registers: dict[Home, Value] = {}

    def address(self, node: Node, step: Index | None = None) -> Pointer:
        """At the current step, unless another is named."""
        if node.op == "constant":
            return self.code.constant(np.pad(node.values, (0, TILE_ROWS)).repeat(self.layout.rows))
        return self.address_of(self.memory.home(node), step)

    def address_of(self, home: Home, step: Index | None = None) -> Pointer:
        start = self._record(step) if home.region == "record" and step is not None else self._starts[home.region]
        return start + home.offset * self.layout.rows

    def read(self, node: Node, vector: Index) -> Value:
        """A value of one feature is the same in every vector."""
        code, layout = self.code, self.layout
        if node.op == "constant":
            if (node.values == node.values[0]).all():
                return code.number(node.values[0], lanes=layout.lanes)
            values = code.constant(np.pad(node.values, (0, layout.padded(node.width) - node.width)))
            value = (values + vector * layout.features).load(layout.features)
            return value.spread(layout.lanes) if layout.rows > 1 else value
        vector = 0 if node.width == 1 else vector
        known = self._in_registers.get(self._place(node, vector)) if isinstance(vector, int) else None
        if node.width == 1 < layout.features:
            return (known or self.address(node).load()).spread(layout.lanes)
        return known or (self.address(node) + vector * layout.lanes).load(layout.lanes)

    def write(self, node: Node, vector: Index, value: Value) -> None:
        (self.address(node) + vector * self.layout.lanes).store(value)
        if isinstance(vector, int):
            self._in_registers[self._place(node, vector)] = value

    def remember(self, home: Home, vectors: list[Value]) -> None:
        """These were just written there. Reading them back from memory would take ten cycles."""
        for number, value in enumerate(vectors):
            self._in_registers[Home(home.region, home.offset + number * self.layout.features)] = value

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Around a loop or a branch, whose registers hold nothing for the code after it."""
        before = dict(self._in_registers)
        yield
        self._in_registers = before

    @contextmanager
    def at_step(self, step: Index) -> Iterator[None]:
        self.step, self._starts["record"] = step, self._record(step)
        with self.scope():
            yield

    def _record(self, step: Index) -> Pointer:
        return self._records + step * self.record_floats

    def _place(self, node: Node, vector: int) -> Home:
        region, offset = self.memory.home(node)
        return Home(region, offset + vector * self.layout.features)
