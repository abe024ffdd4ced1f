"""Lower the rank of a Keras model's recurrent matrices. The converter notices the rank by itself."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from edgernn.artifact.graphs import Tensor
from edgernn.backends.onnx.session import Session
from edgernn.backends.onnx.tuning import LOW_RANK_UNITS
from edgernn_build.backend import all_layers
from edgernn_build.converter.compiler import Compiler
from edgernn_build.converter.description import Cell, MarkedGraph, Recurrence
from edgernn_build.converter.onnx.graph import Lowering
from edgernn_build.converter.tracing.keras_cells import read_cell, value_of
from edgernn_build.converter.tracing.trace import Traced
from edgernn_build.errors import ConversionError

Factors = list[tuple[Any, np.ndarray, np.ndarray]]
"""Each Keras cell, with the left and right factors of its recurrent matrix."""


def _cells(model: Any) -> list[tuple[Any, Cell]]:
    described = [(layer, read_cell(layer)) for layer in all_layers(model)]
    return [(layer, cell) for layer, cell in described if isinstance(cell, Cell) and cell.units >= LOW_RANK_UNITS]


def candidate_shares(model: Any) -> list[float]:
    """Ranks to try, as shares of the units, lowest first. Past the last, two products cost as much as one."""
    if not _cells(model):
        raise ConversionError(f"low rank needs a built-in cell of at least {LOW_RANK_UNITS} units; try int8")
    return [1 / 16, 1 / 8, 3 / 16, 1 / 4, 3 / 8]


def project(compiler: Compiler, calibration: np.ndarray, share: float) -> Factors:
    """Keep the directions that matter for the states that really occur, not for all states alike."""
    observations, factors = list(_states(compiler.traced, calibration)), []
    for layer, cell in _cells(compiler.source.model):
        uses = [states for seen, states in observations if np.array_equal(seen.recurrent, cell.recurrent)]
        if not uses:  # it is part of a custom cell
            continue
        matrix = value_of(layer.recurrent_kernel).astype(np.float64)
        products = np.concatenate([states.reshape(-1, cell.units) for states in uses]) @ matrix
        directions = np.linalg.eigh(products.T @ products)[1][:, -round(share * cell.units) :]
        factors.append((layer, matrix @ directions, directions.T))
    assign_factors(factors)
    return factors


def _states(traced: Traced, inputs: np.ndarray) -> Iterator[tuple[Cell, np.ndarray]]:
    """Each built-in cell, with its state at every step of these inputs."""
    for node in traced.marked.graph.node:
        layer = traced.marked.marker_of(node)
        if isinstance(layer, Recurrence) and isinstance(layer.cells[0], Cell):
            graph = onnx.GraphProto()
            graph.CopyFrom(traced.marked.graph)
            graph.output[0].name = node.output[0]
            markers = [replace(layer, returns_sequence=True) if m is layer else m for m in traced.marked.markers]
            model = Lowering(
                MarkedGraph(graph, markers), traced.inputs, [Tensor("states", "float32", [None] * 3)]
            ).model
            session = Session("states", {"states": model.SerializeToString()}, gpu=None)
            [states] = session.run([inputs.astype(traced.inputs[0].dtype)])
            for cell, own in zip(layer.cells, np.split(states, len(layer.cells), axis=-1)):
                if isinstance(cell, Cell):
                    yield cell, own


def assign_factors(factors: Factors) -> None:
    for layer, left, right in factors:
        layer.recurrent_kernel.assign(left.astype(np.float64) @ right)
