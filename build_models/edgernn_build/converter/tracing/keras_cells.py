"""Read the weights and settings of Keras's own cells."""

from typing import Any

import numpy as np

from edgernn_build.backend import keras, tf
from edgernn_build.converter.description import SIGMOID, TANH, Activation, Cell
from edgernn_build.layers.keras2 import keras2_hard_sigmoid

_ACTIVATIONS = {
    keras.activations.tanh: TANH,
    keras.activations.sigmoid: SIGMOID,
    keras.activations.relu: Activation("Relu"),
    keras.activations.softsign: Activation("Softsign"),
    keras.activations.softplus: Activation("Softplus"),
    keras.activations.elu: Activation("Elu", 1.0),
    keras.activations.leaky_relu: Activation("LeakyRelu", 0.2),
    keras.activations.linear: Activation("Affine", 1.0, 0.0),
    keras.activations.hard_sigmoid: Activation("HardSigmoid", 1 / 6, 0.5),
    keras2_hard_sigmoid: Activation("HardSigmoid", 0.2, 0.5),
}
# Keras's gates, in the order that ONNX has them: i, o, f, c and z, r, h.
_KINDS: dict[Any, tuple[Any, list[int]]] = {
    keras.layers.SimpleRNNCell: ("RNN", [0]),
    keras.layers.LSTMCell: ("LSTM", [0, 3, 1, 2]),
    keras.layers.GRUCell: ("GRU", [0, 1, 2]),
}


def value_of(weight: Any) -> np.ndarray:
    with tf.init_scope():
        return np.asarray(keras.ops.convert_to_numpy(weight), np.float32)


def read_cell(cell: Any) -> Cell | str:
    """The cell's description, or why no ONNX recurrent node can stand for it."""
    base = next((base for base in _KINDS if isinstance(cell, base) and type(cell).call is base.call), None)
    if base is None:
        return f"{type(cell).__name__} is a custom cell"
    functions = [cell.activation, getattr(cell, "recurrent_activation", keras.activations.sigmoid)]
    for function in functions:
        if function not in _ACTIVATIONS:
            name = getattr(function, "__name__", type(function).__name__)
            return f"ONNX's recurrent nodes have no {name} activation"
    kind, order = _KINDS[base]
    gates, units = len(order), cell.units
    biases = np.zeros((2, gates, units), np.float32)
    if cell.use_bias:
        given = value_of(cell.bias).reshape(-1, gates, units)
        biases[: len(given)] = given[:, order]
    kernel, recurrent = (value_of(w).T.reshape(gates, units, -1)[order] for w in (cell.kernel, cell.recurrent_kernel))
    activation, gate_activation = (_ACTIVATIONS[function] for function in functions)
    reset_after = bool(getattr(cell, "reset_after", True))
    return Cell(kind, kernel, recurrent, biases[0], biases[1], activation, gate_activation, reset_after)
