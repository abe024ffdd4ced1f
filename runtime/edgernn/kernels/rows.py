"""Move values between a caller's rows, which end where they end, and the kernel's own padded memory."""

from collections.abc import Callable, Iterator

from edgernn.kernels.code import FLOAT, POINTER, Code, Index, Pointer, Value
from edgernn.kernels.targets import TILE_ROWS, Layout

RowPart = Callable[[Index, Index, int], Value]
"""From a row's number in the tile, a first feature and a count, to those features."""


def exact_pieces(code: Code, start: Index, count: int, lanes: int) -> Iterator[tuple[Index, int]]:
    """The first feature and the size of each vector that covers `count` features and no more."""
    whole, rest = divmod(count, lanes)
    for turn in code.each(whole, unrolled_up_to=2):
        yield start + turn * lanes, lanes
    if rest:
        yield start + whole * lanes, rest


def widened(value: Value, lanes: int) -> Value:
    """A whole vector is written at once, so that a later read of it need not wait for the cache."""
    return value if value.lanes == lanes else value.shuffled([min(lane, value.lanes - 1) for lane in range(lanes)])


class Mover:
    def __init__(self, code: Code, layout: Layout) -> None:
        self._code, self._layout, self._lanes = code, layout, layout.target.lanes
        self._square = code.local(FLOAT, TILE_ROWS * TILE_ROWS, alignment=64) if layout.rows > 1 else None

    def bring_in(self, target: Pointer, width: int, read: RowPart) -> None:
        """For a tile, `target` must have room for `width` rounded up to the tile's rows."""
        code = self._code
        if self._square is None:
            for start, count in exact_pieces(code, 0, width, self._lanes):
                (target + start).store(widened(read(0, start, count), self._lanes))
            return
        for start, count in exact_pieces(code, 0, width, TILE_ROWS):
            with code.loop(TILE_ROWS) as row:
                (self._square + row * TILE_ROWS).store(widened(read(row, start, count), TILE_ROWS))
            self._transpose(self._square, target + start * TILE_ROWS)

    def send_out(self, source: Pointer, width: int, row_at: Callable[[Index], Pointer]) -> None:
        code = self._code
        if self._square is None:
            for start, count in exact_pieces(code, 0, width, self._lanes):
                (row_at(0) + start).store((source + start).load(count))
            return
        for start, count in exact_pieces(code, 0, width, TILE_ROWS):
            self._transpose(source + start * TILE_ROWS, self._square)
            with code.loop(TILE_ROWS) as row:
                (row_at(row) + start).store((self._square + row * TILE_ROWS).load(count))

    def _transpose(self, source: Pointer, target: Pointer) -> None:
        lanes = self._lanes

        def write(code: Code) -> None:
            """In squares of one vector's width. Interleaving the halves of a square often enough transposes it."""
            half, squares = lanes // 2, TILE_ROWS // lanes
            orders = [[lane // 2 + start + lane % 2 * lanes for lane in range(lanes)] for start in (0, half)]
            for down in code.each(squares):
                for across in code.each(squares):
                    corner = code.pointer(0) + (down * TILE_ROWS + across) * lanes
                    lines = [(corner + line * TILE_ROWS).load(lanes) for line in range(lanes)]
                    for _ in range(lanes.bit_length() - 1):
                        lines = [a.shuffled(order, b) for a, b in zip(lines, lines[half:]) for order in orders]
                    for line, value in enumerate(lines):
                        (code.pointer(1) + ((across * TILE_ROWS + down) * lanes + line * TILE_ROWS)).store(value)

        self._code.call(self._code.module.shared("transpose", [POINTER, POINTER], write), source, target)
