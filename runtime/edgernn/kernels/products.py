"""Vectors times matrices, a block of columns at a time, with the sums held in registers."""

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edgernn.artifact.operations import Node
from edgernn.kernels.code import BOOL, Code, Index, Pointer, Value
from edgernn.kernels.maths import multiply_add, to_float32
from edgernn.kernels.targets import TILE_ROWS, Layout

_SUMS_IN_FLIGHT = 8  # two multiply-add units, four cycles each
_ALIGNED_UP_TO_BYTES = 16 << 10
_MOST_COLUMNS_OF_ONE_ROW = 16
_MOST_STEPS_AT_ONCE = 8
_FORWARD_RUN = 16
ROWS_AT_ONCE = 4
_LEAST_DEPTH_BY_ROWS = 96
_MIN_BLOCKED_DEPTH = 2048
_DEPTH_BLOCK_SIZE = 256


@dataclass(frozen=True)
class _Form:
    """All that the code of a product depends on. Products of one form share a function."""

    layout: Layout
    depths: tuple[int, ...]
    columns: int
    """The vectors in a block."""
    blocks: int
    dtype: np.dtype
    together: int = 1
    """How many vectors share each fetch of the weights: steps of a sequence, or rows of a tile."""
    input_stride: int = 0
    output_stride: int = 0
    """The floats from one of those vectors to the next."""
    feature_stride: int = 1
    can_reverse: bool = False


class _Arguments(NamedTuple):
    weights: Pointer
    extras: Pointer
    """For each block its biases, and then its scales if the weights are int8."""
    target: Pointer
    is_odd: Value
    rounds: Index
    """How many times to take the next `together` vectors."""
    inputs: list[Pointer]
    zeros: list[Value]
    """Whether each input is known to be zero, so that its rows of the matrix can be skipped."""


class ProductGroup:
    """Products of the same input, side by side as one matrix, packed in the order in which it is read."""

    def __init__(self, code: Code, layout: Layout, nodes: list[Node], is_shared: bool) -> None:
        """`is_shared` packs the matrix for several vectors at a time."""
        self._code, self.nodes, self.inputs = code, nodes, nodes[0].inputs[:-1]
        matrices = [node.weights for node in nodes if node.weights]
        depths, dtype = tuple(x.width for x in self.inputs), matrices[0].values.dtype
        total_bytes = sum(matrix.values.nbytes for matrix in matrices)
        # A read that spans two recent writes stalls. For a large matrix, padding would cost more than that.
        widths = [layout.padded(node.width) if total_bytes <= _ALIGNED_UP_TO_BYTES else node.width for node in nodes]
        self.starts = dict(zip(nodes, itertools.accumulate(widths, initial=0)))
        vectors = layout.vectors(sum(widths))
        columns = _columns(layout, vectors, is_shared)
        blocks = -(-vectors // columns)
        self.size = blocks * columns * layout.features
        self.steps_at_once = min(layout.sums // columns, _MOST_STEPS_AT_ONCE) if is_shared else 1
        overflows = layout.features > 1 and total_bytes > layout.target.cache_bytes
        self._form = _Form(
            layout, depths, columns, blocks, dtype, feature_stride=layout.rows, can_reverse=overflows and not is_shared
        )

        def packed(parts: list[np.ndarray]) -> Pointer:
            whole = np.zeros((len(parts[0]), self.size), parts[0].dtype)
            for part, start in zip(parts, self.starts.values()):
                whole[:, start : start + part.shape[1]] = part
            return code.constant(whole.reshape(len(whole), blocks, -1).transpose(1, 0, 2))

        self._weights = packed([matrix.values for matrix in matrices])
        biases = [node.inputs[-1].values[None] for node in nodes]
        self._extras = packed([b if m.scales is None else np.vstack([b, m.scales]) for b, m in zip(biases, matrices)])

    def multiply(self, xs: list[Pointer], target: Pointer, zeros: list[Value], is_odd: Value | None) -> list[Value]:
        """The vectors of the result, if they are still in registers.

        On odd steps, a matrix that overflows the cache is read from its end, which the step before has left there.
        """
        form = self._form if is_odd else replace(self._form, can_reverse=False)
        arguments = _Arguments(self._weights, self._extras, target, is_odd or self._never, 1, xs, zeros)
        if form.layout.features > 1 and form.blocks == 1:
            return _multiply(self._code, form, arguments)
        self._call(form, arguments)
        return []

    def multiply_steps(self, x: Pointer, target: Pointer, steps: int, record_floats: int) -> None:
        form = replace(self._form, together=steps, input_stride=record_floats, output_stride=record_floats)
        self._call(form, _Arguments(self._weights, self._extras, target, self._never, 1, [x], [self._never]))

    def multiply_rows(self, xs: list[Pointer], target: Pointer, zeros: list[Value], rows: Value) -> None:
        """From the first `rows` rows of tiles, to rows of `size` floats that lie one after another."""
        form = replace(
            self._form, together=ROWS_AT_ONCE, input_stride=1, output_stride=self.size, feature_stride=TILE_ROWS
        )
        rounds = (rows + (ROWS_AT_ONCE - 1)) // ROWS_AT_ONCE
        self._call(form, _Arguments(self._weights, self._extras, target, self._never, rounds, xs, zeros))

    @property
    def _never(self) -> Value:
        return self._code.number(0, BOOL)

    def _call(self, form: _Form, given: _Arguments) -> None:
        count = len(given.inputs)
        flat: list[Pointer | Value] = [given.weights, given.extras, given.target, given.is_odd]
        flat += [self._code.index(given.rounds), *given.inputs, *given.zeros]

        def write(code: Code) -> None:
            weights, rounds = (
                code.pointer(0, given.weights.element),
                code.value(4) if isinstance(given.rounds, Value) else 1,
            )
            inputs, zeros = (
                [code.pointer(5 + n) for n in range(count)],
                [code.value(5 + count + n) for n in range(count)],
            )
            _multiply(
                code, form, _Arguments(weights, code.pointer(1), code.pointer(2), code.value(3), rounds, inputs, zeros)
            )

        self._code.call(self._code.module.shared(form, [argument.raw.type for argument in flat], write), *flat)


def can_go_by_rows(product: Node, layout: Layout) -> bool:
    """Whether a tile that is far from full takes four rows at a time, with features side by side, for this product.

    It then pays only for the rows that it has. For a small matrix, turning the result round would cost too much.
    """
    depth = sum(x.width for x in product.inputs[:-1])
    is_wide = product.width >= 4 * layout.target.lanes > 4
    return layout.rows > 1 and depth >= _LEAST_DEPTH_BY_ROWS and is_wide


def _columns(layout: Layout, vectors: int, is_shared: bool) -> int:
    """The size of block that wastes least. The last block is padded, so that no code for a remainder is needed."""
    most = layout.sums // 4 if is_shared else layout.sums
    if layout.features > 1:
        most = min(most, _MOST_COLUMNS_OF_ONE_ROW)
    if vectors <= most:
        return vectors

    def cost(columns: int) -> float:  # in loads: each block reads the input again
        return -(-vectors // columns) * (columns + 0.5)

    return min(range(most, most // 3, -1), key=cost)


def _even_and_odd_rows(tile: Value) -> list[Value]:
    """Rows 0 0 2 2 ..., and rows 1 1 3 3 ..."""
    return [tile.shuffled([lane // 2 * 2 + odd for lane in range(TILE_ROWS)]) for odd in (0, 1)]


def _by_column(paired: list[Value]) -> list[Value]:
    """Sums that hold two columns of the even rows, then of the odd rows, sorted into one column of all rows each."""
    orders = [[lane // 2 * 2 + column + lane % 2 * TILE_ROWS for lane in range(TILE_ROWS)] for column in (0, 1)]
    return [even.shuffled(order, odd) for even, odd in zip(paired[::2], paired[1::2]) for order in orders]


def _multiply(code: Code, form: _Form, given: _Arguments) -> list[Value]:
    layout, is_scaled = form.layout, form.dtype == np.int8
    block_width = form.columns * layout.features
    # A tile that fits one register would load a weight for every multiply-add, and wait for the loads. So it loads the
    # weights of two columns at once, and multiplies that pair by its even rows and by its odd rows, each taken twice.
    in_pairs = layout.rows == layout.target.lanes > 1 and form.together == 1 and form.columns % 2 == 0

    def backwards_if_odd(turn: Index, count: int, run: int = 1) -> Index:
        """Within each `run` of turns the order stays forwards, which the processor's prefetching follows better."""
        if not form.can_reverse or count == 1:
            return turn
        return given.is_odd.choose(code.index(count - 1 - turn) ^ (math.gcd(count, run) - 1), turn)

    def row_at(start: Pointer) -> list[Value]:
        if in_pairs:
            pairs = ((start + column).load(2) for column in range(0, form.columns, 2))
            return [pair.shuffled([0, 1] * (TILE_ROWS // 2)) for pair in pairs for _ in ("even", "odd")]
        stored = [(start + column * layout.features).load(layout.features) for column in range(form.columns)]
        return [value.spread(layout.lanes) if layout.rows > 1 else value for value in stored]

    def add_rows(sums: list[Value], x: Pointer, rows: Pointer, count: int) -> None:
        """Neighbouring rows go to different sets of sums, so that one need not wait for the other."""
        for row in range(count):
            places = (vector * form.input_stride + row * form.feature_stride for vector in range(form.together))
            factors = [(x + place).load(layout.rows) for place in places]
            factors = [factor if layout.rows > 1 else factor.spread(layout.lanes) for factor in factors]
            values = [to_float32(value, form.dtype) for value in row_at(rows + row * block_width)]
            terms: Iterable[tuple[Value, Value]] = itertools.product(factors, values)
            if in_pairs:
                terms = zip(itertools.cycle(_even_and_odd_rows(factors[0])), values)
            for place, (factor, value) in enumerate(terms, row * size % len(sums)):
                sums[place] = multiply_add(factor, value, sums[place])

    def sums_of(block: Index, first_vector: Index) -> list[Value]:
        bias_at, zero = given.extras + block * (block_width * (1 + is_scaled)), code.number(0.0, lanes=layout.lanes)
        sums = ([zero] * size if is_scaled else row_at(bias_at) * form.together) + [zero] * (size * (sets - 1))
        rows = given.weights + block * (sum(form.depths) * block_width)
        for start, depth, is_zero in zip(given.inputs, form.depths, given.zeros):
            x, (turns, rest) = start + first_vector * form.input_stride, divmod(depth, sets)
            if turns > 1:
                iteration_count = is_zero.choose(code.index(1), turns)
                with _emit_accumulation_loop(code, iteration_count, sums, depth >= _MIN_BLOCKED_DEPTH) as (
                    turn,
                    accumulators,
                ):
                    first = backwards_if_odd(turn, turns, _FORWARD_RUN) * sets
                    add_rows(accumulators, x + first * form.feature_stride, rows + first * block_width, sets)
            done = depth - rest if turns > 1 else 0
            add_rows(sums, x + done * form.feature_stride, rows + done * block_width, depth - done)
            rows += depth * block_width
        totals = [_total(sums[place::size]) for place in range(size)]
        if is_scaled:
            scales, biases = (row_at(start) * form.together for start in (bias_at + block_width, bias_at))
            totals = list(map(multiply_add, totals, scales, biases))
        return _by_column(totals) if in_pairs else totals

    size = form.together * form.columns
    in_flight = _SUMS_IN_FLIGHT * layout.target.lanes // layout.lanes if layout.target.cache_bytes else 1
    sets = max(1, min(-(-in_flight // size), layout.sums // size, max(form.depths) // 2))
    for turn in code.each(form.blocks):
        block = backwards_if_odd(turn, form.blocks)
        for round_number in code.each(given.rounds):
            first_vector = round_number * form.together
            results = sums_of(block, first_vector)
            target = given.target + (block * (block_width * layout.rows) + first_vector * form.output_stride)
            for place, result in enumerate(results):
                vector, column = divmod(place, form.columns)
                (target + (vector * form.output_stride + column * layout.lanes)).store(result)
    return results


@contextmanager
def _emit_accumulation_loop(
    code: Code, count: Value, sums: list[Value], in_blocks: bool
) -> Iterator[tuple[Value, list[Value]]]:
    """A loop of `count` iterations that yields the index, and the accumulators whose values end up in `sums`.

    With `in_blocks`, each block of iterations starts from zero, so that small terms are not lost in a large sum.
    """
    if not in_blocks:
        with code.loop(count, sums) as index:
            yield index, sums
        return
    with code.loop((count + (_DEPTH_BLOCK_SIZE - 1)) // _DEPTH_BLOCK_SIZE, sums) as block:
        start, partial_sums = block * _DEPTH_BLOCK_SIZE, [value.like(0.0) for value in sums]
        with code.loop((count - start).at_most(_DEPTH_BLOCK_SIZE), partial_sums) as offset:
            yield start + offset, partial_sums
        sums[:] = [total + partial_sum for total, partial_sum in zip(sums, partial_sums)]


def _total(values: list[Value]) -> Value:
    """In pairs, which is quicker than one after another."""
    middle = len(values) // 2
    return _total(values[:middle]) + _total(values[middle:]) if middle else values[0]
