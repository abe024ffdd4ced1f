"""The speech model's two halves: a convolutional recurrent encoder and an attention decoder."""

from typing import Any

from edgernn_build.backend import keras, tf
from edgernn_build.layers.cells import recurrent_layer

ops = keras.ops
START, END = 0, 1  # START also pads

# Kernel and stride of each convolution, as (time, frequency).
FRONT_ENDS = {"compact": [((5, 5), (2, 2)), ((5, 3), (2, 2))], "textbook": [((11, 41), (2, 2)), ((11, 21), (1, 2))]}


def encoder(bins: int, front_end: str, cell: str, units: int, depth: int, both_ways: bool, dropout: float) -> Any:
    """Spectrogram to (outputs, which of them are real, *final states). An all-zero frame is padding."""
    spectrogram = keras.Input((None, bins), name="spectrogram")
    valid = ops.any(ops.not_equal(spectrogram, 0), axis=-1)
    x = ops.expand_dims(spectrogram, -1)
    for kernel, stride in FRONT_ENDS[front_end]:
        x = keras.layers.ZeroPadding2D((kernel[0] // 2, kernel[1] // 2))(x)
        x = keras.layers.Conv2D(32, kernel, stride, use_bias=False)(x)
        x = keras.layers.ReLU(max_value=20)(keras.layers.BatchNormalization(momentum=0.9)(x))
        valid = valid[:, :: stride[0]]
        # Zero the padding again, so that the next convolution sees what it would see in a clip alone.
        x = x * ops.expand_dims(ops.expand_dims(ops.cast(valid, "float32"), -1), -1)
    x = keras.layers.Reshape((-1, x.shape[2] * x.shape[3]))(x)
    for number in range(depth):
        layer = recurrent_layer(cell, units, return_sequences=True, return_state=True, name=f"rnn_{number + 1}")
        layer = keras.layers.Bidirectional(layer, name=layer.name) if both_ways else layer
        x, *states = layer(keras.layers.Dropout(dropout)(x), mask=valid)
    if both_ways:
        half = len(states) // 2
        states = [ops.concatenate(pair, axis=-1) for pair in zip(states[:half], states[half:])]
    return keras.Model(spectrogram, [x, valid, *states], name="encoder")


@keras.saving.register_keras_serializable("edgernn")
class Decoder(keras.layers.Layer):
    """Called on the encoder's outputs, it decodes greedily and returns symbols, lengths, attention and a score.

    The score is the logarithm of the probability that the decoder gives to its whole transcript.
    """

    leaves_finished_rows_alone = True  # so the converter may run its rows apart, though the loop waits for all

    def __init__(
        self, symbols: int, limit: int, cell: str, units: int, attends: bool, dropout: float, **settings: Any
    ) -> None:
        super().__init__(**settings)
        self.symbols, self.limit, self.units, self.attends = symbols, limit, units, attends
        self.supports_masking = True
        self.embedding = keras.layers.Embedding(symbols, 32, name="symbol_embedding")
        self.dropout = keras.layers.Dropout(dropout)
        self.rnn = recurrent_layer(cell, units, return_sequences=True, name="rnn")
        self.hidden = keras.layers.Dense(units, "tanh")
        self.scores = keras.layers.Dense(symbols, "log_softmax")

    def build(self, _: Any) -> None:
        self.embedding.build(None)
        self.rnn.build((None, None, 32))
        self.hidden.build((None, self.units * (2 if self.attends else 1)))
        self.scores.build((None, self.units))

    def compute_mask(self, *_: Any) -> None:
        return None

    def compute_output_spec(self, encoded: list[Any]) -> list[Any]:
        shapes = [((self.limit,), "int32"), ((), "int32"), ((self.limit, None), "float32"), ((), "float32")]
        return [keras.KerasTensor((None, *shape), dtype) for shape, dtype in shapes]

    def teach(self, encoded: list[Any], previous: Any, training: bool) -> tuple[Any, Any]:
        """Log-probabilities and attention at every step, given the symbol before each."""
        memory, valid, *states = encoded
        embedded = self.dropout(self.embedding(previous), training=training)
        return self._read(self.rnn(embedded, initial_state=states), memory, valid, training)

    def call(self, encoded: list[Any]) -> list[Any]:
        memory, valid, *states = encoded
        places = ops.arange(self.limit, dtype="int32")

        def advance(step: Any, symbol: Any, symbols: Any, attention: Any, total: Any, *states: Any) -> tuple[Any, ...]:
            output, new_states = self.rnn.cell(self.embedding(symbol), list(states))
            scores, weights = self._read(ops.expand_dims(output, 1), memory, valid, training=False)
            is_open = ops.not_equal(symbol, END)
            best = tf.argmax(ops.squeeze(scores, 1), -1, tf.int32)  # fewer nodes than Keras's argmax
            total += ops.cast(is_open, "float32") * ops.max(ops.squeeze(scores, 1), axis=-1)
            symbol = ops.where(is_open, best, END)
            slot = ops.logical_and(ops.equal(places, step), ops.expand_dims(ops.not_equal(symbol, END), 1))
            symbols += ops.cast(slot, "int32") * ops.expand_dims(symbol, 1)
            attention += ops.expand_dims(ops.cast(slot, "float32"), 2) * weights
            return step + 1, symbol, symbols, attention, total, *new_states

        def goes_on(step: Any, symbol: Any, *_: Any) -> Any:
            return ops.logical_and(step < self.limit, ops.any(ops.not_equal(symbol, END)))

        rows, steps = ops.shape(valid)
        blanks = ops.zeros((rows, self.limit), "int32"), ops.zeros((rows, self.limit, steps)), ops.zeros((rows,))
        first = ops.zeros((), "int32"), ops.full((rows,), START, "int32"), *blanks, *states
        symbols, attention, total = ops.while_loop(goes_on, advance, first)[2:5]
        return [symbols, ops.sum(ops.cast(symbols > END, "int32"), axis=1), attention, total]

    def _read(self, queries: Any, memory: Any, valid: Any, training: bool) -> tuple[Any, Any]:
        penalty = ops.expand_dims(ops.cast(valid, "float32") - 1, 1) * 1e9
        likeness = ops.matmul(queries, ops.transpose(memory, (0, 2, 1))) * (2 * self.units**-0.5 * self.attends)
        weights = ops.softmax(likeness + penalty)
        if self.attends:
            queries = ops.concatenate([queries, ops.matmul(weights, memory)], axis=-1)
        return self.scores(self.hidden(self.dropout(queries, training=training))), weights
