"""Roughly how many cycles a kernel takes for a step.

The estimate changes no answer. It decides from how many rows a tile is quicker, and when other threads may run.
"""

from edgernn.artifact.operations import Node
from edgernn.kernels.kernel import Kernel
from edgernn.kernels.products import ROWS_AT_ONCE, can_go_by_rows
from edgernn.kernels.schedule import weight_bytes
from edgernn.kernels.targets import TILE_ROWS

_MULTIPLY_ADD = 0.56  # for one vector, as are the next two
_SIMPLE_FUNCTION = 0.7
_CURVED_FUNCTION = 8
_TURNING = 6  # a feature, between rows and a tile
_CELL_LATENCY = 60  # a narrow cell waits this long for its own results
_BYTES_FETCHED_A_CYCLE = 45  # from beyond the first-level cache
_CURVED = ("exp", "log", "tanh", "sigmoid", "gate", "softplus", "erfc")


def row_cycles(kernel: Kernel) -> float:
    layout, schedule = kernel.layout, kernel.schedule
    cycles = _beside_products(kernel)
    for stage in [stage for stage in schedule.stages if stage.steps] or schedule.stages:
        nodes = [*stage.nodes, *(node for loop in stage.loops for node in schedule.bodies[loop])]
        fetched = weight_bytes(nodes, layout)
        is_cached = stage.is_ahead or fetched <= 2 * layout.target.cache_bytes
        fetching = 0 if is_cached else fetched / _BYTES_FETCHED_A_CYCLE
        cycles += max(_MULTIPLY_ADD * _weights(nodes) / layout.lanes, fetching) + _CELL_LATENCY * bool(stage.loops)
    return max(1, cycles)


def tile_cycles(kernel: Kernel, rows: int) -> float:
    layout, nodes = kernel.layout, _stepwise(kernel)
    has_few_rows = rows <= TILE_ROWS - ROWS_AT_ONCE
    by_rows = [node for node in nodes if has_few_rows and node.op == "product" and can_go_by_rows(node, layout)]
    work = (_weights(nodes) - _weights(by_rows)) * TILE_ROWS + _weights(by_rows) * (rows + -rows % ROWS_AT_ONCE)
    turned = by_rows + [node for node in nodes if node.op in ("input", "lookup", "output")]
    turning = _TURNING * sum(node.width + -node.width % TILE_ROWS for node in turned) * TILE_ROWS
    return _beside_products(kernel) + (_MULTIPLY_ADD * work + turning) / layout.target.lanes


def _stepwise(kernel: Kernel) -> list[Node]:
    return [node for node in kernel.schedule.nodes if node.steps] or kernel.schedule.nodes


def _weights(nodes: list[Node]) -> int:
    return sum(node.weights.values.size for node in nodes if node.op == "product" and node.weights)


def _beside_products(kernel: Kernel) -> float:
    layout = kernel.layout
    others = [node for node in _stepwise(kernel) if node.op != "product"]
    costs = (
        layout.vectors(n.width) * (_CURVED_FUNCTION if n.settings.function in _CURVED else _SIMPLE_FUNCTION)
        for n in others
    )
    return sum(costs) * layout.lanes / layout.target.lanes
