"""Run any number of rows: sixteen at a time where that pays, those of similar length together, the rest singly."""

import math
from dataclasses import dataclass

import numpy as np

from edgernn.artifact.program import Program
from edgernn.kernels.calls import length_range
from edgernn.kernels.code import POINTER, Code, Index, Module, Pointer, Value
from edgernn.kernels.costs import row_cycles, tile_cycles
from edgernn.kernels.frame import length_of
from edgernn.kernels.kernel import Kernel
from edgernn.kernels.maths import to_float32
from edgernn.kernels.rows import Mover
from edgernn.kernels.targets import TILE_ROWS, Layout

_MOST_TILE_FLOATS = 1 << 24  # of scratch memory; longer rows run singly, in a sixteenth of it


@dataclass(frozen=True)
class Call:
    inputs: list[Pointer]
    outputs: list[Pointer]
    rows: Value
    lengths: Pointer
    states: Pointer
    """One after another, for each row of a stream. Null for whole sequences."""
    steps_done: Value


class Batches:
    def __init__(self, module: Module, program: Program) -> None:
        self._program = program
        self.single = Kernel(module, program, Layout(module.target, 1), for_export=False)
        self._tile = Kernel(module, program, Layout(module.target, TILE_ROWS), for_export=False)
        self.step_cycles = row_cycles(self.single)
        worth_a_tile = (rows for rows in range(2, TILE_ROWS) if tile_cycles(self._tile, rows) < rows * self.step_cycles)
        self._fewest_in_a_tile = next(worth_a_tile, TILE_ROWS)

    def scratch_floats(self, code: Code, call: Call) -> tuple[Value, Value, Value]:
        """How many rows go in tiles; the floats that the kernels need; and those with the tables for sorting."""
        longest = length_range(code, self.single, call.lengths)[1]
        single, tile = (
            longest * k.record_floats + (k.state_floats + k.fixed_floats + k.slack_floats)
            for k in (self.single, self._tile)
        )
        left_over = call.rows & (TILE_ROWS - 1)
        tiled = (left_over >= self._fewest_in_a_tile).choose(call.rows, call.rows - left_over)
        tiled = (tile <= _MOST_TILE_FLOATS).choose(tiled, 0)
        kernels = ((tiled > 0).choose(tile.at_least(single), single) + 15) & -16
        tables = (call.rows * 3 + longest + 2) * (code.module.target.pointer_bytes // 4)
        return tiled, kernels, kernels + (tables if self._program.padding else 0)

    def run(self, code: Code, call: Call, scratch: Pointer, tiled: Value, kernel_floats: Value) -> None:
        order = _RowOrder(code, self._program, call, (scratch + kernel_floats).to(code.module.index_type), tiled)
        with code.repeat((tiled + (TILE_ROWS - 1)) // TILE_ROWS) as tile:
            # A tile that is not full runs its last row several times.
            self._run(code, call, self._tile, scratch, order, tile * TILE_ROWS, tiled - 1)
        with code.repeat(call.rows - tiled) as place:
            self._run(code, call, self.single, scratch, order, tiled + place, tiled + place)

    def _run(
        self, code: Code, call: Call, kernel: Kernel, scratch: Pointer, order: _RowOrder, first: Value, last: Value
    ) -> None:
        program, count = self._program, kernel.layout.rows
        inputs, outputs = (code.local(POINTER, count * len(each)) for each in (call.inputs, call.outputs))
        states, lengths = code.local(POINTER, count), order.lengths_from(first)
        for lane in code.each(count):
            row = order.row((first + lane).at_most(last))
            for number, (given, start) in enumerate(zip(program.inputs, call.inputs)):
                step = row * length_of(given.steps, call.lengths) + order.start(row, lengths) if given.steps else row
                (inputs + (number * count + lane)).store(start + step * math.prod(given.shape))
            for number, (node, start) in enumerate(zip(program.outputs, call.outputs)):
                step = row * length_of(node.steps, call.lengths) if node.steps else row
                (outputs + (number * count + lane)).store(start + step * node.width)
            (states + lane).store(call.states + row * self.single.state_floats)

        is_stream, work = ~call.states.address().equals(0), scratch + kernel.state_floats
        if count == 1:
            state = scratch.unless(is_stream, states.follow())
            code.call(kernel.function, inputs, outputs, lengths, state, work, call.steps_done, 1)
            return
        mover, width = Mover(code, kernel.layout), self.single.state_floats
        with code.when(is_stream):
            mover.bring_in(scratch, width, lambda lane, start, size: ((states + lane).follow() + start).load(size))
        code.call(
            kernel.function, inputs, outputs, lengths, scratch, work, call.steps_done, (last + 1 - first).at_most(count)
        )
        with code.when(is_stream):
            mover.send_out(scratch, width, lambda lane: (states + lane).follow())


class _RowOrder:
    """Padded rows by the length of their unpadded part, longest first; and where that part is."""

    def __init__(self, code: Code, program: Program, call: Call, tables: Pointer, tiled: Value) -> None:
        self._code, self._call, self._padding = code, call, program.padding
        if not program.padding or not program.inputs[0].steps:
            return
        self._steps = code.index(length_of(program.inputs[0].steps, call.lengths))
        self._starts, self._spans, self._order, counts = (tables + call.rows * number for number in range(4))
        with code.loop(call.rows) as row:
            self._measure(program, row, program.padding.value)
        with code.when(tiled > 0):
            self._sort(counts)

    def row(self, place: Value) -> Value:
        return (self._order + place).load() if self._padding else place

    def lengths_from(self, place: Value) -> Pointer:
        """Those for a kernel whose longest row is at `place`."""
        if not (self._padding and self._padding.is_ignored):
            return self._call.lengths
        return self._spans + self.row(place)

    def start(self, row: Value, lengths: Pointer) -> Index:
        """A shorter row in a tile brings some of its own padding along."""
        if not (self._padding and self._padding.is_ignored):
            return 0
        return (self._starts + row).load().at_most(self._steps - lengths.load())

    def _measure(self, program: Program, row: Value, padding: float) -> None:
        code, given = self._code, program.inputs[0]
        width, dtype = math.prod(given.shape), np.dtype(given.dtype)
        count = self._steps * width
        values = self._call.inputs[0] + row * count

        def is_data(place: Value) -> Value:
            return ~to_float32((values + place).load(), dtype).equals(padding)

        first = code.search(count, is_data)
        last = count - 1 - code.search(count - first, lambda place: is_data(count - 1 - place))
        (self._starts + row).store(first // width)
        (self._spans + row).store(last // width - first // width + 1)
        (self._order + row).store(row)

    def _sort(self, counts: Pointer) -> None:
        """A counting sort."""
        code, rows = self._code, self._call.rows

        def counter(row: Value) -> Pointer:
            return counts + (self._steps - (self._spans + row).load())

        with code.loop(self._steps) as span:
            (counts + span).store(0)
        with code.loop(rows) as row:
            count = counter(row)
            count.store(count.load() + 1)
        total = [code.index(0)]
        with code.loop(self._steps, total) as span:
            here = (counts + span).load()
            (counts + span).store(total[0])
            total[0] = total[0] + here
        with code.loop(rows) as row:
            count = counter(row)
            (self._order + count.load()).store(row)
            count.store(count.load() + 1)
