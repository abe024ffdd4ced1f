"""The textbook networks of the text recipe, which read one id for each word or character."""

from typing import Any

import numpy as np

from edgernn.errors import InputError
from edgernn.features.tokenizer import Tokenizer
from edgernn_build.backend import keras
from edgernn_build.datasets.labelled import Dataset
from edgernn_build.recipes import classifier

layers = keras.layers


def character_network(id_count: int, classes: int, units: int, dropout: float) -> keras.Sequential:
    one_hot = layers.Embedding(id_count, id_count, mask_zero=True, trainable=False, name="one_hot")
    stack = [
        _ids(),
        one_hot,
        layers.SimpleRNN(units, return_sequences=True, name="rnn_1"),
        layers.Dropout(dropout),
        layers.SimpleRNN(units, name="rnn_2"),
        layers.Dropout(dropout),
        layers.Dense(classes, name="logits"),
    ]
    model = keras.Sequential(stack, name="characters")
    one_hot.set_weights([np.eye(id_count)])
    return model


def word_network(
    tokenizer: Tokenizer,
    vectors: dict[str, np.ndarray],
    labels: list[str],
    variant: str,
    units: int | None,
    dropout: float,
    penalty: keras.Regularizer | None,
) -> keras.Sequential:
    is_frozen, is_pooled = variant == "frozen", variant == "pooled"
    width = max(4, round(tokenizer.id_count**0.25)) if is_pooled else len(next(iter(vectors.values()), range(50)))
    embedding = layers.Embedding(tokenizer.id_count, width, mask_zero=True, trainable=not is_frozen, name="words")
    units = units or (width if is_frozen else 32)
    if is_pooled:
        body = [layers.GlobalAveragePooling1D(), layers.Dropout(dropout)]
    elif is_frozen:
        body = [_both_ways(units, 1, return_sequences=True, dropout=dropout), _both_ways(units, 2)]
    else:
        body = [
            layers.Dropout(dropout / 2, noise_shape=(None, None, 1)),  # whole words
            layers.Dropout(dropout),
            _both_ways(units, 1, return_sequences=True),
            layers.Dropout(dropout),
            _both_ways(units, 2),
            layers.Dropout(dropout),
        ]
    head = [layers.Dense(24, "relu", kernel_regularizer=penalty, name="hidden"), classifier.output_layer(labels)]
    model = keras.Sequential([_ids(), embedding, *body, *head], name="words")
    if vectors:
        [table], centre = embedding.get_weights(), np.mean(list(vectors.values()), axis=0)
        for word in vectors.keys() & tokenizer.rules.vocabulary.keys():
            table[tokenizer.rules.vocabulary[word]] = vectors[word] - centre
        embedding.set_weights([table])
    return model


def word_scores(tokenizer: Tokenizer, data: Dataset) -> keras.Model:
    if len(data.labels) != 2:
        raise InputError(f"the word-score variant needs two labels and the data has {len(data.labels)}; pick another")
    scores = np.zeros((tokenizer.id_count, 1), np.float32)
    for text, target in zip(data.train.items, data.train.targets):
        scores[list(set(tokenizer.encode(text)))] += 1 if target else -1
    scores[:2] = 0  # padding and the unknown word
    ids = _ids()
    embedding = layers.Embedding(*scores.shape, weights=[scores], trainable=False, name="words")
    return keras.Model(ids, keras.ops.sum(embedding(ids), axis=1), name="word_scores")


def _ids() -> keras.KerasTensor:
    return keras.Input((None,), dtype="int32", name="ids")


def _both_ways(units: int, number: int, **settings: Any) -> keras.Layer:
    return layers.Bidirectional(layers.LSTM(units, **settings), name=f"bilstm_{number}")
