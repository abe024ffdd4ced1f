"""Operations and values on which a conversion used to be wrong, or was wrongly refused."""

import numpy as np
import pytest
from random_models import L, assert_close, eager, operators, randomise

import edgernn
from edgernn_build import convert
from edgernn_build.backend import keras, tf

ops = keras.ops
RANDOM = np.random.default_rng(0)


@pytest.fixture
def agrees(tmp_path):
    def agrees(function, x, name=None):
        given = keras.Input((None, *x.shape[2:]), dtype=x.dtype.name, name="x")
        model = randomise(keras.Model(given, function(given), name=name))
        convert(model, tmp_path / "out")
        for backend in ("auto", "onnxruntime"):  # "auto" is the compiled kernels wherever they take the model
            loaded = edgernn.load(tmp_path / "out", "cpu", backend=backend)
            assert_close(loaded.run(x), eager(model, x))
        return loaded

    return agrees


def test_negative_whole_numbers(agrees):
    def function(x):
        floats = ops.cast(x, "float32") + 0.25
        parts = [x % 7, x % -3, x // 4, x // -5, floats % 2.0, floats % -2.0, floats // 2.0]
        hot = [ops.one_hot(x, 5), ops.swapaxes(ops.one_hot(x, 3, axis=1, dtype="int32"), 1, 2)]
        features = ops.concatenate([ops.stack([ops.cast(part, "float32") for part in parts], -1), *hot], -1)
        return [features, L.GRU(2)(features)]

    agrees(function, np.arange(-20, 20, dtype=np.int32).reshape(4, 10))


def test_softplus_of_large_values(agrees):
    agrees(lambda x: [L.SimpleRNN(4, "softplus")(x), L.LSTM(3, "softplus")(x)], np.full((2, 3, 1), 300, np.float32))


@pytest.mark.parametrize(("value", "dtype"), [(-999.9, np.float64), ([0.0, -1.0], np.float32)])
def test_mask_value_in_float64_or_for_each_feature(value, dtype, agrees):
    x = RANDOM.normal(size=(3, 6, 2)).astype(dtype)
    x[0, 3:], x[1, 1:3], x[2, 0] = value, value, 0
    loaded = agrees(lambda x: L.LSTM(3)(L.Masking(value)(x)), x)
    assert_close(loaded.run(x[:1]), [loaded.run(x[:1, :3])])


def test_dilated_convolutions_are_one_node_each(agrees, tmp_path):
    def function(x):
        for padding in ("same", "valid", "causal"):
            x = L.Conv1D(4, 2, padding=padding, dilation_rate=3, groups=2)(x)
        return L.GRU(2)(x)

    agrees(function, RANDOM.normal(size=(2, 9, 2)).astype(np.float32))
    nodes = operators(tmp_path / "out" / "model.onnx")
    assert nodes.count("Conv") == 3
    assert len(nodes) < 35


def test_logarithms_of_small_values(agrees):
    agrees(lambda x: [ops.log(ops.sigmoid(x) + 1e-12), ops.log1p(x * x)], np.float32([[[-20], [-9], [0.01]]]))


def test_argmax_and_argmin(agrees):
    x = RANDOM.normal(size=(3, 5, 4)).astype(np.float32)
    x[0, 0] = [-1, -0.0, 0.0, -2]
    loaded = agrees(
        lambda x: [ops.argmax(L.GRU(3, return_sequences=True)(x), -1), ops.argmax(x, -1), ops.argmin(x, 2)], x
    )
    assert loaded.manifest.streaming.refusal is None


def test_spectrogram_front_ends(agrees):
    def spectra(wave):
        whole = tf.signal.fft(tf.cast(wave[:, :12], tf.complex64))
        return [
            tf.abs(tf.signal.stft(wave, 8, 4)),
            tf.abs(tf.signal.stft(wave, 10, 3, fft_length=12, pad_end=True)),
            *ops.stft(wave, 16, 8, 16),
            tf.math.imag(whole),
        ]

    def function(x):
        shapes = [(None, 5), (None, 7), (None, 9), (None, 9), (12,)]
        first, *others = L.Lambda(spectra, output_shape=lambda _: [(None, *shape) for shape in shapes])(x)
        return [L.GRU(2)(first), *others]

    assert agrees(function, RANDOM.normal(size=(2, 50)).astype(np.float32)).manifest.batching


def test_mel_spectrogram_layer(agrees):
    def function(x):
        return L.GRU(2)(ops.swapaxes(L.MelSpectrogram(64, 16, num_mel_bins=6, power_to_db=False)(x), 1, 2) / 50)

    agrees(function, RANDOM.normal(size=(2, 200)).astype(np.float32))


def test_outputs_keep_the_names_that_keras_gave_them(agrees):
    def function(x):
        state = L.GRU(3)(x)
        return {"x": L.Dense(2)(state), "mood": L.Dense(1)(state)}

    loaded = agrees(function, RANDOM.normal(size=(3, 4, 2)).astype(np.float32), name="run v1.0>")
    assert [(tensor.name, tensor.shape[1]) for tensor in loaded.manifest.outputs] == [("mood", 1), ("x", 2)]
