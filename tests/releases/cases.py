"""The layers that people put near a recurrent one, written so that every Keras from 2.2.4 on can build them.

A branch is a function of two sequences of shape (rows, 6, 4). A release that lacks a layer raises, and that
case is left out of its recording.
"""

import functools
import operator

import numpy as np

STEPS, WIDTH, WORDS = 6, 4, 9


def branches(keras, tf):
    """For each group, which is saved as one model, the branches by name."""
    return {
        "recurrent": _recurrent(keras.layers),
        "stepwise": _stepwise(keras.layers),
        "across-time": _across_time(keras),
        "merges": _merges(keras.layers),
        "attention": _attention(keras.layers),
        "operations": _operations(keras, tf),
    }


def _recurrent(L):
    whole = {"return_sequences": True}

    def with_state(make, x, y):
        return make(return_sequences=True)(x, initial_state=make(return_state=True)(y)[1:])

    return {
        "lstm": lambda x, y: L.LSTM(2, **whole)(x),
        "lstm_backwards": lambda x, y: L.LSTM(2, go_backwards=True, dropout=0.2, recurrent_dropout=0.2, **whole)(x),
        "gru": lambda x, y: L.GRU(2, **whole)(x),
        "gru_reset_first": lambda x, y: L.GRU(2, reset_after=False, recurrent_activation="hard_sigmoid")(x),
        "simple_unrolled": lambda x, y: L.SimpleRNN(2, activation="relu", use_bias=False, unroll=True, **whole)(x),
        "cells": lambda x, y: L.RNN([L.GRUCell(3), L.LSTMCell(2)], **whole)(x),
        "initial_state": lambda x, y: with_state(functools.partial(L.LSTM, 2), x, y),
        "two_ways": lambda x, y: L.Bidirectional(L.LSTM(2, **whole))(x),
        "two_ways_last": lambda x, y: L.Bidirectional(L.GRU(2), merge_mode="sum")(x),
        "two_ways_apart": lambda x, y: L.Bidirectional(L.SimpleRNN(2, **whole), merge_mode=None)(x),
        "two_ways_unlike": lambda x, y: L.Bidirectional(
            L.GRU(2, **whole), backward_layer=L.LSTM(2, go_backwards=True, **whole)
        )(x),
        "two_ways_state": lambda x, y: with_state(lambda **more: L.Bidirectional(L.GRU(2, **more)), x, y),
        "conv_lstm": lambda x, y: L.Flatten()(L.ConvLSTM2D(1, 2)(L.Reshape((STEPS, 2, 2, 1))(x))),
    }


def _on_first(makers):
    return {name: (lambda x, y, make=make: make()(x)) for name, make in makers.items()}


def _stepwise(L):
    makers = {
        "dense": lambda: L.Dense(2, activation="hard_sigmoid"),
        "swish": lambda: L.Activation("swish"),
        "gelu": lambda: L.Activation("gelu"),
        "activation": lambda: L.Activation("softmax"),
        "dense_with_layer": lambda: L.Dense(2, activation=L.LeakyReLU(0.1)),
        "leaky_relu": lambda: L.LeakyReLU(0.1),
        "relu": lambda: L.ReLU(0.5, 0.1),
        "prelu": lambda: L.PReLU(shared_axes=[1]),
        "elu": lambda: L.ELU(0.5),
        "thresholded": lambda: L.ThresholdedReLU(0.2),
        "softmax": lambda: L.Softmax(),
        "dropout": lambda: L.Dropout(0.5),
        "spatial_dropout": lambda: L.SpatialDropout1D(0.5),
        "noise": lambda: L.GaussianNoise(0.5),
        "gaussian_dropout": lambda: L.GaussianDropout(0.5),
        "alpha_dropout": lambda: L.AlphaDropout(0.5),
        "activity": lambda: L.ActivityRegularization(l1=0.1),
        "batch_norm": lambda: L.BatchNormalization(),
        "layer_norm": lambda: L.LayerNormalization(),
        "unit_norm": lambda: L.UnitNormalization(),
        "group_norm": lambda: L.GroupNormalization(2),
        "normalization": lambda: L.Normalization(),
        "given_normalization": lambda: L.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1]),
        "rescaling": lambda: L.Rescaling(0.5, 1.0),
        "identity": lambda: L.Identity(),
        "einsum": lambda: L.EinsumDense("abc,cd->abd", (None, 2), bias_axes="d"),
        "masking_again": lambda: L.Masking(0.0),
    }
    return _on_first(makers)


def _across_time(keras):
    L = keras.layers
    makers = {
        "conv": lambda: L.Conv1D(2, 3, padding="same"),
        "causal_conv": lambda: L.Conv1D(2, 2, padding="causal", dilation_rate=2),
        "separable_conv": lambda: L.SeparableConv1D(2, 2),
        "depthwise_conv": lambda: L.DepthwiseConv1D(2),
        "transposed_conv": lambda: L.Conv1DTranspose(2, 2),
        "max_pool": lambda: L.MaxPooling1D(2),
        "average_pool": lambda: L.AveragePooling1D(3, 1, padding="same"),
        "global_max": lambda: L.GlobalMaxPooling1D(),
        "global_average": lambda: L.GlobalAveragePooling1D(),
        "flatten": lambda: L.Flatten(),
        "reshape": lambda: L.Reshape((STEPS, WIDTH)),
        "permute": lambda: L.Permute((2, 1)),
        "crop": lambda: L.Cropping1D((1, 2)),
        "pad": lambda: L.ZeroPadding1D((1, 0)),
        "upsample": lambda: L.UpSampling1D(2),
        "each_step": lambda: L.TimeDistributed(L.Dense(2)),
        "each_step_norm": lambda: L.TimeDistributed(L.BatchNormalization()),
        "each_step_flatten": lambda: L.TimeDistributed(L.Flatten()),
        "each_step_model": lambda: L.TimeDistributed(keras.Sequential([L.Dense(3, input_shape=(WIDTH,)), L.Dense(2)])),
    }
    return {**_on_first(makers), "repeat": lambda x, y: L.RepeatVector(3)(L.GRU(2)(x))}


def _merges(L):
    def unmasked(x):
        return L.RepeatVector(STEPS)(L.SimpleRNN(WIDTH)(x))

    kinds = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate")
    return {
        **{kind.lower(): (lambda x, y, kind=kind: getattr(L, kind)()([x, y])) for kind in kinds},
        "add_one_mask": lambda x, y: L.Add()([x, unmasked(y)]),
        "multiply_one_mask": lambda x, y: L.Multiply()([unmasked(y), x]),
        "concatenate_one_mask": lambda x, y: L.Concatenate()([x, unmasked(y)]),
        "concatenate_in_time": lambda x, y: L.Concatenate(axis=1)([x, y]),
        "add_a_vector": lambda x, y: L.Add()([x, L.SimpleRNN(WIDTH)(y)]),
        "weigh_steps": lambda x, y: L.Multiply()([x, L.Dense(1)(y)]),
        "dot": lambda x, y: L.Dot((2, 2), normalize=True)([x, y]),
    }


def _attention(L):
    def own(x):
        """From Keras 3.8 on, MultiHeadAttention takes the mask off its inputs, which would reach other branches."""
        return L.Dense(WIDTH)(x)

    def built_causal(x, y):
        layer = L.Attention(causal=True)
        assert layer.get_config()["causal"], "the release does not save it"
        return layer([x, x])

    def residual(x):
        return L.Add()([x, L.MultiHeadAttention(1, 2)(x, x)])

    return {
        "attention": lambda x, y: L.Attention(use_scale=True)([x, y]),
        "attention_concat": lambda x, y: L.Attention(score_mode="concat")([x, y, y]),
        "attention_built_causal": built_causal,
        "attention_called_causal": lambda x, y: L.Attention()([x, x], use_causal_mask=True),
        "attention_scores": lambda x, y: L.Attention()([x, y], return_attention_scores=True)[1],
        "additive": lambda x, y: L.AdditiveAttention()([x, y]),
        "heads": lambda x, y: L.MultiHeadAttention(2, 2)(own(x), own(y)),
        "heads_by_keyword": lambda x, y: L.MultiHeadAttention(1, 2, dropout=0.1)(query=own(x), value=own(x)),
        "heads_causal": lambda x, y: L.MultiHeadAttention(1, 2)(own(x), own(x), use_causal_mask=True),
        "heads_residual": lambda x, y: residual(own(x)),
    }


def _operations(keras, tf):
    shared = {
        "last_step": lambda x, y: x[:, -1, :],
        "some_steps": lambda x, y: x[:, 1::2],
        "new_axis": lambda x, y: x[:, :, 0, None],
        "sum": lambda x, y: x + y,
        "scaled": lambda x, y: 1.0 - x * 0.5,
        "negated": lambda x, y: operator.neg(abs(x)) / 2.0,
        "by_constant": lambda x, y: x * np.arange(WIDTH, dtype="float32"),
    }
    if hasattr(keras, "ops"):
        ops = keras.ops
        return {
            **shared,
            "mean": lambda x, y: ops.mean(x, axis=1),
            "weighed": lambda x, y: ops.sum(ops.softmax(y, axis=1) * ops.tanh(x), axis=1, keepdims=True),
            "joined": lambda x, y: ops.concatenate([x, y], axis=-1),
            "product": lambda x, y: ops.matmul(x, ops.transpose(y, (0, 2, 1))),
            "reshaped": lambda x, y: ops.squeeze(ops.expand_dims(ops.reshape(x, (-1, 3, 8)), 1), 1),
            "split": lambda x, y: ops.split(x, 2, axis=-1)[1],
            "cast": lambda x, y: ops.cast(x > 0, "float32"),
        }
    return {
        **shared,
        "mean": lambda x, y: tf.reduce_mean(x, 1),
        "weighed": lambda x, y: keras.backend.sum(tf.nn.softmax(y, axis=1) * tf.tanh(x), axis=1, keepdims=True),
        "joined": lambda x, y: tf.concat([x, y], -1),
        "product": lambda x, y: tf.matmul(x, tf.transpose(y, [0, 2, 1])),
        "reshaped": lambda x, y: tf.squeeze(tf.expand_dims(tf.reshape(x, [tf.shape(x)[0], 3, 8]), 1), 1),
        "split": lambda x, y: tf.split(x, 2, axis=-1)[1],
        "cast": lambda x, y: tf.cast(x > 0, tf.float32),
    }


def whole_models(keras):
    """Functions that each give a model, with the kinds of its inputs."""
    L = keras.layers

    def chain(kind, *layers):
        shape = {"ids": (STEPS,), "floats": (STEPS, WIDTH), "words": (STEPS, 3)}[kind]
        # Keras 2.2 does not save the InputLayer of a Sequential.
        start = L.Activation("linear", input_shape=shape) if keras.__version__ == "2.2.4" else L.InputLayer(shape)
        return keras.Sequential([start, *layers]), [kind]

    def embedding(**more):
        return L.Embedding(WORDS, 3, mask_zero=True, **more)

    def shape_on_first_layer():
        return keras.Sequential([L.GRU(2, input_shape=(STEPS, WIDTH)), L.Dense(3), L.Dense(2), L.Dense(1)]), ["floats"]

    def nested_state():
        inner, x = chain("ids", embedding())[0], keras.Input((STEPS,))
        y = keras.Input((STEPS, WIDTH))
        return keras.Model([x, y], L.GRU(2)(inner(x), initial_state=L.GRU(2)(y))), ["ids", "floats"]

    def shared():
        inside, x, y = (keras.Input((STEPS,)) for _ in range(3))
        encoder, dense = keras.Model(inside, L.LSTM(2)(embedding(trainable=False)(inside))), L.Dense(2)
        first, second = encoder(x), encoder(y)
        return keras.Model([x, y], [dense(dense(first)), second]), ["ids", "ids"]

    def named():
        x = keras.Input((STEPS, WIDTH), name="readings")
        state = L.GRU(2)(x)
        return keras.Model({"readings": x}, {"low": L.Dense(1)(state), "high": L.Dense(1)(state)}, name="named"), [
            "floats"
        ]

    def frozen_part():
        inner = chain("floats", L.Dense(3, trainable=False), L.BatchNormalization(), L.GRU(2))[0]
        return chain("floats", inner, L.Dense(1))

    def text():
        vectorize = L.TextVectorization(output_sequence_length=4)
        vectorize.adapt(np.array(["a good film", "a bad, bad film"]))
        layers = [keras.Input((1,), dtype="string"), vectorize, embedding(), L.LSTM(2), L.Dense(1)]
        return keras.Sequential(layers), ["texts"]

    def explicit_mask():
        x, ids = keras.Input((STEPS, WIDTH)), keras.Input((STEPS,))
        steps = L.GRU(2, return_sequences=True)(x, mask=ids > 0)
        weights = L.Softmax()(L.Flatten()(L.Dense(1)(x)), mask=ids > 2 * WORDS / 3)
        return keras.Model([x, ids], [L.GRU(2)(steps), weights]), ["floats", "ids"]

    def ellipsis():
        x = keras.Input((STEPS, WIDTH))
        return keras.Model(x, L.GRU(2)(x[..., 1:])), ["floats"]

    def with_lambda():
        steps = L.GRU(2, activation="relu", reset_after=False, return_sequences=True)
        return chain("floats", steps, L.Lambda(lambda h: h[:, -1] * 2, output_shape=(2,)), L.Dense(1))

    class Subclassed(keras.Model):
        def __init__(self):
            super().__init__()
            self.embed, self.read, self.head = embedding(), L.Bidirectional(L.LSTM(2)), L.Dense(2)

        def call(self, ids):
            return self.head(self.read(self.embed(ids)))

    each = L.TimeDistributed
    return {
        "sentiment": lambda: chain(
            "ids", embedding(), L.SpatialDropout1D(0.2), L.LSTM(2), L.Dense(1, activation="sigmoid")
        ),
        "tagger": lambda: chain("ids", embedding(), L.Bidirectional(L.GRU(2, return_sequences=True)), L.Dense(3)),
        "stack": lambda: chain("floats", L.Masking(), L.LSTM(3, return_sequences=True), L.SimpleRNN(2), L.Dense(1)),
        "shape-on-first-layer": shape_on_first_layer,
        "words-of-letters": lambda: chain("words", each(embedding()), each(L.LSTM(2)), L.GRU(2)),
        "embedded-letters": lambda: chain("words", embedding(), each(L.GRU(2)), L.GRU(2)),
        "pooled-letters": lambda: chain("words", each(embedding()), each(L.GlobalMaxPooling1D()), L.GRU(2)),
        "sentences": lambda: chain("words", each(keras.Sequential([embedding(input_shape=(3,)), L.GRU(2)])), L.GRU(2)),
        "nested-state": nested_state,
        "shared": shared,
        "named": named,
        "frozen-part": frozen_part,
        "text": text,
        "explicit-mask": explicit_mask,
        "ellipsis": ellipsis,
        "with-lambda": with_lambda,
        "subclassed": lambda: (Subclassed(), ["ids"]),
    }
