"""Recurrent layers by name, among them one with a custom cell."""

from typing import Any

from edgernn.errors import EdgeRNNError
from edgernn_build.backend import keras


@keras.saving.register_keras_serializable("edgernn")
class LayerNormCell(keras.layers.SimpleRNNCell):
    """SimpleRNN's linear step, then layer normalisation, then tanh."""

    def __init__(self, units: int, **settings: Any) -> None:
        # With a zero bias, a run of zero inputs has no variance to normalise, and its gradient overflows.
        super().__init__(units, **{"bias_initializer": "random_normal", **settings, "activation": None})
        self.normalization = keras.layers.LayerNormalization()

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        self.normalization.build((None, self.units))

    def call(self, sequence: Any, states: Any, training: bool = False) -> tuple[Any, list[Any]]:
        linear, _ = super().call(sequence, states, training=training)
        output = keras.ops.tanh(self.normalization(linear))
        return output, [output]


_LAYERS = {"rnn": keras.layers.SimpleRNN, "lstm": keras.layers.LSTM, "gru": keras.layers.GRU}
_CELLS = {"ln-rnn": LayerNormCell, "lstm-cell": keras.layers.LSTMCell}


def recurrent_layer(
    cell: str, units: int, dropout: float = 0.0, recurrent_dropout: float = 0.0, **settings: Any
) -> Any:
    rates = {"dropout": dropout, "recurrent_dropout": recurrent_dropout}
    if cell in _CELLS:
        return keras.layers.RNN(_CELLS[cell](units, **rates), **settings)
    if cell not in _LAYERS:
        raise EdgeRNNError(f"there is no cell {cell!r}; choose from {', '.join([*_LAYERS, *_CELLS])}")
    return _LAYERS[cell](units, **rates, **settings)
