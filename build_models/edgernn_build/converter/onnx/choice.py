"""Choose how a recurrence runs: as a standard recurrent node, a loop of plain products, or its traced step."""

from typing import Literal

from edgernn.backends.onnx import tuning
from edgernn_build.converter.description import Cell, Recurrence, TracedCell
from edgernn_build.converter.onnx.stepped import factors

Method = Literal["fused", "stepped", "traced"]


def method_for(recurrence: Recurrence, rows: int | None) -> Method:
    """`rows` is None for a graph that must suit any runtime and device."""
    if isinstance(recurrence.cells[0], TracedCell):
        return "traced"
    if why_not_fused(recurrence):
        return "stepped"
    fewest = None if rows is None else stepped_from(recurrence)
    return "stepped" if rows and fewest and rows >= fewest else "fused"


def why_not_fused(recurrence: Recurrence) -> str | None:
    cell = recurrence.cells[0]
    if isinstance(cell, TracedCell):
        return cell.reason
    if "Softplus" in (cell.activation.name, cell.gate_activation.name):
        return "softplus overflows in onnxruntime's recurrent nodes"
    if cell.kind == "LSTM" and recurrence.is_masked and cell.gate_activation.name not in ("Sigmoid", "HardSigmoid"):
        return "its gates cannot be shut to hold the state through padding"
    return None


def stepped_from(recurrence: Recurrence) -> int | None:
    """The number of rows from which a loop of plain products beats the recurrent node, if it ever does."""
    cells = [cell for cell in recurrence.cells if isinstance(cell, Cell)]
    if not cells:
        return None
    kind, units = cells[0].kind, cells[0].units
    if kind == "RNN":
        return 1 if units >= tuning.WIDE_RNN_UNITS else max(tuning.STEPPED_RNN_ROWS, tuning.STEPPED_RNN_VALUES // units)
    if all(cell.recurrent.size >= tuning.LOW_RANK_WEIGHTS and factors(cell) for cell in cells):
        return 1
    if kind == "GRU" and units >= tuning.WIDE_GRU_UNITS:
        return tuning.STEPPED_ROWS_WIDE_GRU
    return None if kind == "LSTM" and units >= tuning.WIDE_LSTM_UNITS else tuning.STEPPED_ROWS[kind]
