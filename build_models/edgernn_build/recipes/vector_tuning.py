"""Tune a text model's word vectors without overfitting its rare words.

The table is held still. What is learnt is a change for each word and one for each common word ending,
which also reaches words that training never saw. Both are added to the table afterwards, so the exported
model is an ordinary one. Training also pushes each text's vectors a little in the direction that hurts most.
"""

from collections import Counter
from typing import Any

import numpy as np

from edgernn.features.tokenizer import Tokenizer
from edgernn_build.backend import keras, tf
from edgernn_build.recipes.classifier import loss_and_error

_PACE = 0.5  # of the learning rate
_PUSH = 0.15  # of a word vector's length, spread over the whole text
_FEWEST_WORDS_OF_AN_ENDING = 16


class VectorTuning:
    def __init__(self, model: keras.Sequential, tokenizer: Tokenizer) -> None:
        self._embedding, *self._rest = model.layers
        self._embedding.trainable = False
        words = ["", "", *tokenizer.rules.vocabulary]
        endings = [(word[-3:] * (len(word) > 3), word[-1:] * (len(word) > 2)) for word in words]
        counts = Counter(ending for pair in endings for ending in pair)
        common = ["", *(ending for ending, count in counts.items() if ending and count >= _FEWEST_WORDS_OF_AN_ENDING)]
        rows = {ending: row for row, ending in enumerate(common, len(words))}
        # For each id, the rows of `changes` that add up to its change.
        self._rows = np.array([[i, *(rows.get(ending, rows[""]) for ending in pair)] for i, pair in enumerate(endings)])
        self.changes = keras.layers.Embedding(len(words) + len(common), self._embedding.output_dim, "zeros")
        self.changes.build(None)

    def objective(self, batch: Any, training: bool) -> tuple[Any, Any]:
        x = self._vectors(batch[0])
        if training:
            with tf.GradientTape() as tape:
                tape.watch(fixed := tf.stop_gradient(x))
                loss, _ = self._loss_and_error(fixed, batch, training=False)
            length = tf.reduce_mean(tf.boolean_mask(tf.norm(x, axis=-1), batch[0] != 0))
            # A model that is still guessing would never start to learn under the push.
            strength = _PUSH * length * tf.clip_by_value(3 - 5 * loss, 0, 1)
            x += tf.stop_gradient(strength * tf.math.l2_normalize(tape.gradient(loss, fixed), [1, 2], 1e-20))
        return self._loss_and_error(x, batch, training)

    def fold_into_table(self) -> None:
        self._embedding.embeddings.assign(self._vectors(tf.range(len(self._rows))))
        self._embedding.trainable = True
        self.changes.embeddings.assign(tf.zeros_like(self.changes.embeddings))

    def _vectors(self, ids: Any) -> Any:
        return self._embedding(ids) + _PACE * tf.reduce_sum(self.changes(tf.gather(self._rows, ids)), axis=-2)

    def _loss_and_error(self, x: Any, batch: Any, training: bool) -> tuple[Any, Any]:
        for layer in self._rest:
            is_recurrent = isinstance(layer, keras.layers.Bidirectional)
            x = layer(x, mask=batch[0] != 0) if is_recurrent else layer(x, training=training)
        return loss_and_error(x, batch[1])
