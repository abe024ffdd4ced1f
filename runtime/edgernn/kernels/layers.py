"""The code of each operation that is not a product or a loop, for one step."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from edgernn.artifact.operations import REDUCTIONS, Node
from edgernn.kernels.code import BOOL, Index, Pointer, Value, vector_of
from edgernn.kernels.frame import Frame
from edgernn.kernels.maths import FUNCTIONS, to_float32
from edgernn.kernels.rows import Mover
from edgernn.kernels.schedule import Group

_UNROLLED_NODES = 40  # in a group, times its vectors. Written out, a narrow cell stays in registers.
_UNROLLED_VECTORS = 4
_SUM_BLOCK_SIZE = 16


def elementwise(frame: Frame, group: Group, stored: Group, assigned: dict[Node, Node], mask: Value | None) -> None:
    """Compute `group`, keep `stored`, and give each state of `assigned` its new value in the rows of `mask`."""
    width = (group or list(assigned))[0].width
    unrolled = min(_UNROLLED_VECTORS, _UNROLLED_NODES // max(1, len(group))) if frame.layout.features > 1 else 1
    for vector in frame.code.each(frame.layout.vectors(width), max(1, unrolled)):
        values: dict[Node, Value] = {}

        def value_of(node: Node, vector: Index = vector, values: dict[Node, Value] = values) -> Value:
            if node not in values:
                values[node] = frame.read(node, vector)
            return values[node]

        for node in group:
            values[node] = FUNCTIONS[node.settings.function](*map(value_of, node.inputs))
        results = {node: values[node] for node in stored}
        for state, new in assigned.items():
            results[state] = mask.choose(value_of(new), value_of(state)) if mask else value_of(new)
        for node, value in results.items():  # last, since any of the above may read an old state
            frame.write(node, vector, value)


def copy(frame: Frame, source: Pointer, target: Pointer, width: int, function: str | None = None) -> None:
    """In whole vectors. With `function`, the source is combined with what the target holds."""
    lanes = frame.layout.lanes
    for vector in frame.code.each(frame.layout.vectors(width), _UNROLLED_VECTORS if frame.layout.features > 1 else 1):
        value, place = (source + vector * lanes).load(lanes), target + vector * lanes
        place.store(FUNCTIONS[function](place.load(lanes), value) if function else value)


def fill(frame: Frame, target: Pointer, width: int, number: float) -> None:
    lanes = frame.layout.lanes
    for vector in frame.code.each(frame.layout.vectors(width)):
        (target + vector * lanes).store(frame.code.number(number, lanes=lanes))


def concat(frame: Frame, node: Node) -> None:
    start = 0
    for source in node.inputs:  # each overwrites what the one before wrote past its end
        copy(frame, frame.address(source), frame.address(node) + start * frame.layout.rows, source.width)
        start += source.width


def gather(frame: Frame, node: Node) -> None:
    code, rows = frame.code, frame.layout.rows
    places = code.constant(node.values.astype(f"i{frame.layout.target.pointer_bytes}"))
    with code.loop(node.width) as feature:
        value = (frame.address(node.inputs[0]) + (places + feature).load() * rows).load(rows)
        (frame.address(node) + feature * rows).store(value)


def reduce(frame: Frame, node: Node) -> None:
    code, layout, [source] = frame.code, frame.layout, node.inputs
    combine, neutral = FUNCTIONS[node.settings.function], REDUCTIONS[node.settings.function]
    last = layout.vectors(source.width) - 1
    total = [frame.read(source, last)]
    if used := source.width % layout.features:
        is_used = Value(code, vector_of(BOOL, layout.lanes)([int(lane < used) for lane in range(layout.lanes)]))
        total = [is_used.choose(total[0], neutral)]
    if last <= (_UNROLLED_VECTORS if layout.features > 1 else 1):
        for vector in range(last):
            total = [combine(total[0], frame.read(source, vector))]
    elif node.settings.function == "add" and last > 2 * _SUM_BLOCK_SIZE:
        total = [_sum_in_blocks(frame, source, last, total[0])]
    else:
        with code.loop(last, total) as turn:
            total[0] = combine(total[0], frame.read(source, turn))
    result, distance = total[0], 1
    while distance < min(source.width, layout.features):
        result = combine(result, result.shuffled([lane ^ distance for lane in range(layout.lanes)]))
        distance *= 2
    frame.write(node, 0, result)


def _sum_in_blocks(frame: Frame, source: Node, vector_count: int, initial: Value) -> Value:
    """Add the first `vector_count` vectors of `source` to `initial`, with an error that does not grow with the count.

    Each block is summed directly, and the block sums with Knuth's TwoSum, which recovers each rounding error.
    """
    code, (block_count, remainder) = frame.code, divmod(vector_count, _SUM_BLOCK_SIZE)

    def sum_block(start: Index, count: int) -> Value:
        return functools.reduce(operator.add, (frame.read(source, start + offset) for offset in range(count)))

    carried = [initial + sum_block(vector_count - remainder, remainder) if remainder else initial, initial.like(0.0)]
    with code.loop(block_count, carried) as block:
        (total, error), term = carried, sum_block(block * _SUM_BLOCK_SIZE, _SUM_BLOCK_SIZE)
        new_total = total + term
        rounded_term = new_total - total
        carried[:] = new_total, error + ((total - (new_total - rounded_term)) + (term - rounded_term))
    total, error = carried
    return total + error.equals(error).choose(error, 0.0)  # the error of an infinite total is NaN


def lookup(frame: Frame, mover: Mover, node: Node, tables: dict[Node, tuple[Pointer, Pointer | None]]) -> None:
    """The sum of the table's rows for the ids of this step."""
    code, rows, [ids] = frame.code, frame.layout.rows, node.inputs
    assert node.weights is not None
    values, (table, scales) = node.weights.values, tables[node]

    def row_of(id_at: Pointer, start: Index, count: int) -> Value:
        # The entry has checked the ids. This keeps the read inside the table whatever the program or caller does.
        given = id_at.load()
        number = (given >= 0.0).choose(given, 0.0).at_most(len(values) - 1).cast("fptosi", code.module.index_type)
        row = to_float32((table + (number * node.width + start)).load(count), values.dtype)
        return row * (scales + number).load().spread(count) if scales else row

    def read(row: Index, start: Index, count: int) -> Value:
        first = frame.address(ids) + row
        if ids.width == 1:
            return row_of(first, start, count)
        total = [code.number(0.0, lanes=count)]
        with code.loop(ids.width, total) as piece:
            total[0] = total[0] + row_of(first + piece * rows, start, count)
        return total[0]

    mover.bring_in(frame.address(node), node.width, read)


def window(frame: Frame, node: Node, length: Index, own_length: Index) -> None:
    """`length` is that of the sequence that the window moves over."""
    code, settings, [source] = frame.code, node.settings, node.inputs
    before: Index = settings.before
    if settings.padding == "same":
        span = settings.dilation * (settings.size - 1) + 1
        before = code.index((own_length - 1) * settings.stride + span - length).at_least(0) // 2
    neutral, step_at = REDUCTIONS.get(settings.function, 0.0), _padded_steps(frame, node, length)
    if settings.function != "concat":
        fill(frame, frame.address(node), node.width, neutral)
    for tap in code.each(settings.size):
        step = step_at(code.index(frame.step * settings.stride + tap * settings.dilation - before))
        if settings.function == "concat":
            copy(frame, step, frame.address(node) + tap * (source.width * frame.layout.rows), source.width)
        else:
            copy(frame, step, frame.address(node), source.width, settings.function)


def keep_history(frame: Frame, node: Node, length: Index) -> None:
    """After a causal window's pass, its history becomes the last steps that it has seen."""
    [source], count = node.inputs, node.settings.before
    step_at = _padded_steps(frame, node, length)
    with frame.code.loop(count) as slot:
        copy(frame, step_at(slot + length - count), _history(frame, node, slot), source.width)


def _padded_steps(frame: Frame, node: Node, length: Index) -> Callable[[Value], Pointer]:
    """Where a step of a window's input is, for steps before the first and after the last too."""
    [source], settings = node.inputs, node.settings
    neutral = REDUCTIONS.get(settings.function, 0.0)
    outside = frame.code.constant(np.full(frame.layout.vectors(source.width) * frame.layout.lanes, neutral, np.float32))

    def step_at(step: Value) -> Pointer:
        earlier = _history(frame, node, step + settings.before) if settings.padding == "carried" else outside
        return frame.address(source, step).unless(step >= length, outside).unless(step < 0, earlier)

    return step_at


def _history(frame: Frame, node: Node, slot: Value) -> Pointer:
    slot_floats = frame.memory.state_width(node.inputs[0]) * frame.layout.rows
    return frame.address_of(frame.memory.histories[node]) + slot * slot_floats
