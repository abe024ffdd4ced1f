"""Arrangements of layers that the random models do not reach: compiled whole, or in parts with the reason."""

import re

import numpy as np
import pytest
from random_models import L, check_back_ends, eager, keras, randomise

from edgernn_build import convert

ops, RANDOM = keras.ops, np.random.default_rng(0)


def steps_of(x, units=4):
    return L.GRU(units, return_sequences=True)(x)


def permuted_attention(x):
    h = steps_of(x, 7)
    weights = L.Permute((2, 1))(L.Dense(20, "softmax")(L.Permute((2, 1))(h)))
    return L.Dense(2)(L.Flatten()(L.Multiply()([h, weights])))


def dot_attention(x):
    h = steps_of(x)
    weights = L.Softmax()(L.Dot((1, 2))([L.Dense(4)(h[:, -1]), h]))
    return L.Dot((1, 1))([h, weights])


def pooled_tags_beside_a_stream(x, tags):
    """The tags come whole with every chunk of the stream, so their mean must not add up over chunks."""
    return L.Concatenate()([L.GRU(3)(x), L.GlobalAveragePooling1D()(L.Embedding(5, 2)(tags))])


def words_and_their_kinds(words, kinds):
    return L.LSTM(3)(
        L.Concatenate()([L.Embedding(5, size, mask_zero=True)(ids) for size, ids in [(3, words), (2, kinds)]])
    )


class LogGateCell(L.SimpleRNNCell):
    """It needs a tiny sigmoid to be right in relative terms."""

    def call(self, x, states):
        output = ops.log(ops.sigmoid(x @ self.kernel + 0.01 * states[0] - 20))
        return output, [output]


OPEN, FIXED, IDS = ((None, 3), "float32"), ((20, 3), "float32"), ((None,), "int32")
WHOLE = {
    "permuted attention": (permuted_attention, FIXED),
    "dot attention": (dot_attention, FIXED),
    "channels as steps": (lambda x: L.LSTM(2)(L.Permute((2, 1))(x)), FIXED),
    "strided and reversed slices": (lambda x: steps_of(x[:, ::2])[:, ::-1, ::-1], OPEN),
    "groups and resampling": (
        lambda x: steps_of(L.UpSampling1D()(L.Cropping1D()(L.GroupNormalization(2)(steps_of(x))))),
        FIXED,
    ),
    "separable convolution": (lambda x: steps_of(L.SeparableConv1D(4, 3, 2, "same")(L.ZeroPadding1D()(x))), OPEN),
    "one-hot ids": (lambda ids: L.GRU(3)(ops.one_hot(ids, 4)), IDS),
    "the logarithm of a gate": (lambda x: L.RNN(LogGateCell(3))(x), OPEN),
    "two embeddings": (words_and_their_kinds, IDS, IDS),
    "pooled tags": (pooled_tags_beside_a_stream, OPEN, ((3,), "int32")),
}
IN_PARTS = {
    "'self' cannot be compiled": (lambda x: L.Attention(name="self")([steps_of(x)] * 2), OPEN),
    "not float32|ArgMax": (lambda x: ops.argmax(steps_of(x), -1), OPEN),
}


def checked(function, *declared, folder):
    inputs = [keras.Input(shape, dtype=dtype) for shape, dtype in declared]
    model = randomise(keras.Model(inputs if len(inputs) > 1 else inputs[0], function(*inputs)))
    convert(model, folder)
    cases = []
    for rows in (1, 21):
        shapes = [(rows, *(size or 9 for size in x.shape[1:])) for x in inputs]
        arrays = [
            (RANDOM.integers(5, size=shape) if x.dtype == "int32" else RANDOM.normal(size=shape)).astype(x.dtype)
            for x, shape in zip(inputs, shapes)
        ]
        cases.append((arrays, eager(model, arrays if len(arrays) > 1 else arrays[0])))
    return check_back_ends(folder, cases, widths=(16, 1)).compiled


@pytest.mark.parametrize("name", WHOLE)
def test_compiled_whole(name, tmp_path):
    assert checked(*WHOLE[name], folder=tmp_path / "out").obstacle is None


@pytest.mark.parametrize("reason", IN_PARTS)
def test_only_the_recurrent_layers_are_compiled(reason, tmp_path):
    compiled = checked(*IN_PARTS[reason], folder=tmp_path / "out")
    assert [part.is_program for part in compiled.parts] == [True, False]
    assert re.search(reason, compiled.obstacle)


@pytest.mark.parametrize("has_attention", [False, True])
def test_convert_command_reports_a_model_that_needs_onnxruntime(has_attention, tmp_path, cli, caplog):
    inputs = keras.Input((None, 3))
    outputs = L.Attention(name="self")([steps_of(inputs)] * 2) if has_attention else steps_of(inputs)
    keras.Model(inputs, outputs).save(tmp_path / "model.keras")
    result = cli("convert", tmp_path / "model.keras", "-o", tmp_path / "out")
    assert result.exit_code == 0
    assert bool(re.search(r"needs onnxruntime.*'self' cannot be compiled", caplog.text)) == has_attention
