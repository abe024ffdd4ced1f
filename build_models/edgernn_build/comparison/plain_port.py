"""A Sequential model as a careful port by hand would have it: one standard recurrent node for each layer."""

from typing import Any

import numpy as np

from edgernn_build.backend import keras
from edgernn_build.converter.onnx.builder import INT32, Builder
from edgernn_build.converter.tracing.keras_cells import read_cell

L = keras.layers
_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "softmax": "Softmax"}


def plain_port(model: Any) -> bytes:
    """Time-major throughout, with `sequence_lens` for post-padding. It checks no input."""
    graph, declared = Builder(), model.inputs[0]
    given = graph.input(["batch", *(size or "steps" for size in declared.shape[1:])], declared.dtype)
    x, lengths, is_sequence = graph.swap_first_axes(given, len(declared.shape)), None, True
    for layer in model.layers:
        layer = layer.layer if isinstance(layer, L.TimeDistributed) else layer
        if isinstance(layer, L.Embedding):
            x = graph.op("Gather", layer.get_weights()[0], x)
            if layer.mask_zero:
                lengths = graph.op("ReduceSum", graph.op("Sign", graph.op("Cast", given, to=INT32)), [1], keepdims=0)
        elif isinstance(layer, L.RNN | L.Bidirectional):
            x, is_sequence = _recurrent(graph, layer, x, lengths), layer.return_sequences
        elif isinstance(layer, L.Dense):
            kernel, bias = layer.get_weights()
            x = (
                graph.op("Add", graph.op("MatMul", x, kernel), bias)
                if is_sequence
                else graph.op("Gemm", x, kernel, bias)
            )
            if layer.activation is not keras.activations.linear:
                x = graph.op(_ACTIVATIONS[layer.activation.__name__], x)
        elif not isinstance(layer, L.Dropout):
            raise NotImplementedError(type(layer).__name__)
    graph.output(graph.swap_first_axes(x, 3) if is_sequence else x, [None] * (3 if is_sequence else 2))
    return graph.model("plain").SerializeToString()


def _recurrent(graph: Builder, layer: Any, x: str, lengths: str | None) -> str:
    lanes = [layer.forward_layer, layer.backward_layer] if isinstance(layer, L.Bidirectional) else [layer]
    cells = []
    for lane in lanes:
        if isinstance(cell := read_cell(lane.cell), str):
            raise NotImplementedError(cell)
        cells.append(cell)
    kind, units = cells[0].kind, cells[0].units
    outputs, last = graph.ops(
        kind,
        2,
        x,
        np.stack([cell.kernel.reshape(-1, cell.kernel.shape[2]) for cell in cells]),
        np.stack([cell.recurrent.reshape(-1, units) for cell in cells]),
        np.stack([np.append(cell.bias, cell.recurrent_bias) for cell in cells]),
        lengths,
        hidden_size=units,
        direction="bidirectional" if len(cells) == 2 else "forward",
        linear_before_reset=int(cells[0].reset_after) if kind == "GRU" else None,
    )
    if len(cells) == 1:
        return graph.squeeze(outputs, 1) if layer.return_sequences else graph.squeeze(last, 0)
    if layer.return_sequences:
        return graph.op("Reshape", graph.op("Transpose", outputs, perm=[0, 2, 1, 3]), [0, 0, 2 * units])
    return graph.op("Reshape", graph.swap_first_axes(last, 3), [0, 2 * units])
