"""The text recipe's own network: summed vectors of each word's pieces, a bidirectional LSTM, a maximum over time."""

import math
from typing import Any

import numpy as np

from edgernn.features.tokenizer import Tokenizer
from edgernn_build.backend import keras, tf
from edgernn_build.recipes import classifier
from edgernn_build.training.plan import Batch

layers, ops = keras.layers, keras.ops
_VECTOR_SIZE = 64
_SMOOTHING = 0.1
_PUSH = 0.1  # of a word vector's length, spread over the whole text
_FURTHER_PUSH = 0.4  # for few labels, where a single word can decide and so is easily learnt by heart
FEW_LABELS = 10
_PIECES_DROPPED = 0.25


class PieceNetwork:
    """`model` is what is exported. `objective` computes the same from the same weights, but trains faster."""

    def __init__(self, tokenizer: Tokenizer, labels: list[str], units: int, dropout: float) -> None:
        assert tokenizer.rules.pieces
        self._table = layers.Embedding(tokenizer.id_count, _VECTOR_SIZE, name="words")
        self._lstm = layers.Bidirectional(layers.LSTM(units, return_sequences=True), name="bilstm")
        self._drop_vectors, self._drop_features = layers.Dropout(dropout), layers.Dropout(dropout)
        self._label_count = len(labels)
        self._scores = classifier.output_layer(labels)
        ids = keras.Input((None, tokenizer.rules.pieces.width), dtype="int32", name="ids")
        is_word = ops.any(ops.not_equal(ids, 0), axis=-1)
        steps = self._lstm(self._drop_vectors(_evened(ops.sum(self._table(ids), axis=2), ids)), mask=is_word)
        self.model = keras.Model(ids, self._scores(self._drop_features(_maximum(steps, is_word))), name="pieces")
        self._table.embeddings.assign(self._table.embeddings * (np.arange(tokenizer.id_count) > 0)[:, None])

    def objective(self, batch: Any, training: bool) -> tuple[Any, Any]:
        ids, targets = batch
        is_word = ids[..., 0] != 0
        vectors = self._drop_vectors(_evened(self._summed_vectors(ids), ids), training=training)
        if training:  # push each text's vectors a little in the direction that hurts most
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(fixed := tf.stop_gradient(vectors))
                loss, _ = self._loss_and_error(fixed, is_word, targets, training=False)
            length = tf.reduce_mean(tf.boolean_mask(tf.norm(fixed, axis=-1), is_word))
            vectors += tf.stop_gradient(
                self._push(loss) * length * tf.math.l2_normalize(tape.gradient(loss, fixed), [1, 2], 1e-20)
            )
        return self._loss_and_error(vectors, is_word, targets, training)

    def _push(self, loss: Any) -> Any:
        if self._label_count > FEW_LABELS:
            return _PUSH
        # A model that is still guessing would never start to learn under a strong push.
        return _PUSH + _FURTHER_PUSH * tf.clip_by_value(3 - 3 * loss / math.log(self._label_count), 0, 1)

    def _summed_vectors(self, ids: Any) -> Any:
        """Padding is never looked up, so its vector stays zero."""
        places = tf.where(tf.reshape(ids, [-1, ids.shape[-1]]) != 0)
        found = tf.gather(self._table.embeddings, tf.boolean_mask(ids, ids != 0))
        rows, steps = tf.shape(ids)[0], tf.shape(ids)[1]
        return tf.reshape(tf.math.unsorted_segment_sum(found, places[:, 0], rows * steps), [rows, steps, _VECTOR_SIZE])

    def _loss_and_error(self, vectors: Any, is_word: Any, targets: Any, training: bool) -> tuple[Any, Any]:
        lengths = tf.reduce_sum(tf.cast(is_word, tf.int32), axis=1)
        forward = _fused_lstm(self._lstm.forward_layer.cell, vectors)
        # The maximum does not depend on order, so the backward outputs need not be turned round again.
        backward = _fused_lstm(self._lstm.backward_layer.cell, tf.reverse_sequence(vectors, lengths, 1, 0))
        features = self._drop_features(_maximum(tf.concat([forward, backward], -1), is_word), training=training)
        logits = tf.matmul(features, self._scores.kernel) + self._scores.bias
        return classifier.loss_and_error(logits, targets, from_logits=True, smoothing=_SMOOTHING * training)


def with_pieces_dropped(batch: Batch, generator: np.random.Generator) -> Batch:
    """Some words become the unknown word and some pieces go missing, as happens in texts that are new."""
    ids, targets = batch
    replacements = np.zeros_like(ids)
    replacements[..., 0] = ids[..., 0] != 0
    return np.where(generator.random(ids.shape, np.float32) < _PIECES_DROPPED, replacements, ids), targets


def _evened(sums: Any, ids: Any) -> Any:
    """Divided by the root of the number of pieces, so that a long word is not louder than a short one."""
    counts = ops.sum(ops.cast(ops.not_equal(ids, 0), "float32"), axis=-1, keepdims=True)
    return sums * ops.rsqrt(ops.maximum(counts, 1.0))


def _maximum(steps: Any, is_word: Any) -> Any:
    return ops.max(ops.where(ops.expand_dims(is_word, -1), steps, -1.0), axis=1)  # an LSTM's output is above -1


def _fused_lstm(cell: keras.layers.LSTMCell, vectors: Any) -> Any:
    """TensorFlow's one operation for a whole sequence, in place of the loop that Keras builds."""
    zeros, no_peephole = tf.zeros([tf.shape(vectors)[0], cell.units]), tf.zeros([cell.units])

    def reordered(weights: Any) -> Any:
        # BlockLSTMV2 takes the gates in Keras's order, but its registered gradient is that of this order.
        input_gate, forget_gate, candidate, output_gate = tf.split(weights, 4, axis=-1)
        return tf.concat([input_gate, candidate, forget_gate, output_gate], axis=-1)

    *_, outputs = tf.raw_ops.BlockLSTM(
        seq_len_max=tf.shape(vectors, tf.int64)[1],
        x=tf.transpose(vectors, [1, 0, 2]),
        cs_prev=zeros,
        h_prev=zeros,
        w=reordered(tf.concat([cell.kernel, cell.recurrent_kernel], axis=0)),
        wci=no_peephole,
        wcf=no_peephole,
        wco=no_peephole,
        b=reordered(cell.bias),
        forget_bias=0,
        cell_clip=-1,
    )
    return tf.transpose(outputs, [1, 0, 2])
