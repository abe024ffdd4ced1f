"""A built-in cell as a Scan over plain matrix products, one Gemm and its activation for each gate.

It applies where it beats onnxruntime's recurrent nodes: on large batches, on a wide SimpleRNN, and where
the recurrent matrix has low rank, R = A B, so that h R = (h A) B costs less.
"""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edgernn.backends.onnx import tuning
from edgernn_build.converter.description import Activation, Cell
from edgernn_build.converter.onnx.builder import Builder
from edgernn_build.converter.onnx.scan import Body
from edgernn_build.converter.onnx.steps import Steps

_ROUNDING = 1e-6  # of float32 weights, as a share of their largest singular value


@functools.lru_cache(maxsize=8)
def factors(cell: Cell) -> tuple[np.ndarray, np.ndarray] | None:
    """A as [rank, unit] and B as [gate, unit, rank], if the rank is low enough to save time."""
    gates, units, _ = cell.recurrent.shape
    if units < tuning.LOW_RANK_UNITS:
        return None
    matrix = np.concatenate(cell.recurrent).astype(np.float64)
    squares, directions = np.linalg.eigh(matrix.T @ matrix)
    rank = max(1, int((squares > _ROUNDING**2 * squares[-1]).sum()))
    if rank * (gates + 1) > tuning.LOW_RANK_WORK * units * gates:
        return None
    kept = directions[:, -rank:]
    return kept.T.astype(np.float32), (matrix @ kept).reshape(gates, units, rank).astype(np.float32)


class Products:
    """The matrix products of one cell. `keeps_weights` stores its matrices as they are, with no shortcut."""

    def __init__(self, graph: Builder, cell: Cell, steps: Steps, keeps_weights: bool) -> None:
        self.cell = cell
        low_rank = None if keeps_weights else factors(cell)
        self._down = low_rank[0] if low_rank else None
        recurrent = low_rank[1] if low_rank else cell.recurrent
        # onnxruntime cuts out each gate's part at load, so the file can share the whole with model.onnx.
        self._kernel, self._recurrent = (
            [graph.op("Gather", weights, np.int64(gate)) for gate in range(len(weights))]
            for weights in (cell.kernel, recurrent)
        )
        self._bias = cell.bias + cell.recurrent_bias
        if cell.kind == "GRU" and cell.reset_after:
            self._bias[2] = cell.bias[2]
        self.sequences = [replace(steps, source=steps.values(graph), table=None)]
        self._is_folded = False
        table, is_narrow = steps.table, cell.bias.size <= tuning.FOLDED_TABLE_WIDTH
        if table is not None and is_narrow and len(table) <= tuning.FOLDED_TABLE_ROWS and not keeps_weights:
            # An embedding followed by a product is a lookup in the product of the table.
            parts = [graph.op("Gather", table @ w.T + b, steps.source) for w, b in zip(cell.kernel, self._bias)]
            self.sequences = [replace(steps, source=part, shape=(cell.units,), table=None) for part in parts]
            self._is_folded = True

    def of_input(self, body: Builder, gate: int, slices: list[str]) -> str:
        if self._is_folded:
            return slices[gate]
        return body.op("Gemm", slices[0], self._kernel[gate], self._bias[gate], transB=1)

    def of_state(self, body: Builder, gate: int, state: str, addend: str | np.ndarray) -> str:
        return body.op("Gemm", self._reduced(body, state), self._recurrent[gate], addend, transB=1)

    def of_both(self, body: Builder, gate: int, slices: list[str], state: str) -> str:
        if self._is_folded:
            return self.of_state(body, gate, state, slices[gate])
        weights = body.op("Concat", self._kernel[gate], self._recurrent[gate], axis=1)
        both = body.op("Concat", slices[0], self._reduced(body, state), axis=1)
        return body.op("Gemm", both, weights, self._bias[gate], transB=1)

    def _reduced(self, body: Builder, state: str) -> str:
        return state if self._down is None else body.op("Gemm", state, self._down, transB=1)


def stepped_body(products: Products) -> Body:
    cell = products.cell

    def step(body: Builder, slices: list[str], states: list[str]) -> tuple[str, list[str]]:
        def gate(number: int, activation: Activation = cell.gate_activation, state: str = states[0]) -> str:
            return activate(body, activation, products.of_both(body, number, slices, state))

        if cell.kind == "RNN":
            new = [gate(0, cell.activation)]
        elif cell.kind == "LSTM":
            kept, added = (body.op("Mul", gate(2), states[1]), body.op("Mul", gate(0), gate(3, cell.activation)))
            memory = body.op("Add", kept, added)
            new = [body.op("Mul", gate(1), activate(body, cell.activation, memory)), memory]
        else:
            candidate = _gru_candidate(body, products, slices, states[0], gate)
            kept = body.op("Mul", gate(0), body.op("Sub", states[0], candidate))
            new = [body.op("Add", candidate, kept)]
        return new[0], new

    return Body(products.sequences, step)


def _gru_candidate(body: Builder, products: Products, slices: list[str], state: str, gate: Callable[..., str]) -> str:
    cell = products.cell
    if not cell.reset_after:
        return gate(2, cell.activation, body.op("Mul", gate(1), state))
    recalled = body.op("Mul", gate(1), products.of_state(body, 2, state, cell.recurrent_bias[2]))
    return activate(body, cell.activation, body.op("Add", products.of_input(body, 2, slices), recalled))


def activate(graph: Builder, activation: Activation, value: str) -> str:
    if activation.name == "Affine":
        return value
    return graph.op(activation.name, value, alpha=activation.alpha, beta=activation.beta)
