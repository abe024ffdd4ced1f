"""Models that rounding, onnxruntime's padding rule or a mask input must not get rejected or computed wrongly."""

import numpy as np
import pytest
from random_models import L, assert_close, eager, operators, randomise

import edgernn
from edgernn.backends.choice import list_installed_backends
from edgernn_build import convert
from edgernn_build.backend import keras

RANDOM = np.random.default_rng(0)


def convert_and_load(model, directory, example=None):
    """One model for each back end. The kernels must take the whole model."""
    assert convert(model, directory / "out", example=example).compiled.obstacle is None
    return [edgernn.load(directory / "out", "cpu", backend=backend) for backend in list_installed_backends()]


def test_peaked_softmax_is_accurate_at_any_batch_size(tmp_path):
    inputs, dense = keras.Input((3,)), L.Dense(50_000)
    logits = dense(inputs)
    model = keras.Model(inputs, [keras.ops.softmax(logits), keras.ops.log_softmax(logits)])
    bias = RANDOM.normal(0, 0.3, 50_000) + 17 * (np.arange(50_000) == 7)
    dense.bias.assign(bias)
    x = np.ones((1, 3), np.float32)
    exponentials = np.exp(x.astype(np.float64) @ dense.kernel.numpy() + dense.bias.numpy())
    expected = exponentials[0, 7] / exponentials.sum()
    for artifact in convert_and_load(model, tmp_path):
        for batch_size in (1, 16):
            probabilities, log_probabilities = artifact.run(x.repeat(batch_size, 0))
            np.testing.assert_allclose(probabilities[:, 7], expected, atol=1e-6, rtol=0)
            np.testing.assert_allclose(log_probabilities[:, 7], np.log(expected), atol=1e-6, rtol=0)


def test_mean_of_100_000_timesteps_is_accurate(tmp_path):
    inputs = keras.Input((None, 2))
    model = keras.Model(
        inputs, [L.GlobalAveragePooling1D()(inputs), L.GlobalAveragePooling1D()(L.Conv1D(2, 1)(inputs))]
    )
    x = np.full((1, 100_000, 2), 0.7, np.float32)
    expected = [x[:, 0], x[:, 0] @ model.get_weights()[0][0]]
    for artifact in convert_and_load(model, tmp_path, example=x):  # on which Keras's own mean is inaccurate
        for batch_size in (1, 16):
            assert_close([output[-1:] for output in artifact.run(x.repeat(batch_size, 0))], expected)


def test_short_reductions_stay_in_float32(tmp_path):
    convert(keras.Sequential([keras.Input((3,)), L.LayerNormalization(), L.Dense(10, "softmax")]), tmp_path / "out")
    assert "Cast" not in operators(tmp_path / "out" / "model.onnx")


def test_same_padding_with_a_stride_beyond_the_window(tmp_path):
    layers = [
        L.Conv1D(3, 1, strides=4, padding="same"),
        L.Conv1D(3, 3, strides=7, padding="same"),
        L.DepthwiseConv1D(2, strides=5, padding="same"),
        L.MaxPooling1D(2, strides=6, padding="same"),
        L.AveragePooling1D(3, strides=8, padding="same"),
    ]
    inputs = keras.Input((None, 2))
    model = randomise(keras.Model(inputs, [layer(inputs) for layer in layers]))
    artifacts = convert_and_load(model, tmp_path)
    for length in range(1, 18):
        x = RANDOM.normal(size=(1, length, 2)).astype(np.float32)
        for artifact in artifacts:
            assert_close(artifact.run(x), eager(model, x))


@pytest.mark.parametrize("mask_source", ["mask", "length"])
def test_fixed_length_with_the_mask_in_a_second_input(mask_source, tmp_path):
    sequence, x = keras.Input((5, 2)), RANDOM.normal(size=(2, 5, 2)).astype(np.float32)
    if mask_source == "mask":
        mask = second_input = keras.Input((5,), dtype="bool")
        inputs = [x, np.array([[1, 1, 0, 0, 0], [0, 1, 0, 1, 1]], bool)]
    else:
        second_input, inputs = keras.Input((1,), dtype="int32"), [x, np.array([[2], [4]], np.int32)]
        mask = second_input > np.arange(5, dtype=np.int32)[None]
    model = randomise(keras.Model([sequence, second_input], L.LSTM(4)(sequence, mask=mask)))
    manifest = convert(model, tmp_path / "out")
    assert manifest.streaming.sequence_inputs == ([0, 1] if mask_source == "mask" else [])
    assert_close(edgernn.load(tmp_path / "out").run(inputs), eager(model, inputs))
