"""The check against Keras: what it must catch, what it must not call wrong, and what it reports."""

import numpy as np
import pytest
from random_models import L, assert_close, eager, randomise

import edgernn
from edgernn import EdgeRNNError
from edgernn_build import convert
from edgernn_build.backend import keras
from edgernn_build.converter.compiler import Compiler
from edgernn_build.converter.onnx import choice
from edgernn_build.converter.tracing.source_model import SourceModel

ops = keras.ops
RANDOM = np.random.default_rng(0)


def model_of(function, shape=(None, 2), dtype="float32"):
    x = keras.Input(shape, dtype=dtype)
    return randomise(keras.Model(x, function(x)))


@pytest.mark.parametrize(
    "branch",
    [
        lambda x: x[:, :64] if (x.shape[1] or 0) > 64 else x,
        lambda x: x * (0.5 if (x.shape[1] or 0) > 20_000 else 0.9),
        lambda x: -x if (x.shape[0] or 0) > 1000 else x,
    ],
)
def test_python_that_tests_a_size_is_refused_by_name(branch, tmp_path):
    model = model_of(lambda x: L.GRU(2)(L.Lambda(branch, output_shape=(None, 2), name="sly")(x)))
    with pytest.raises(EdgeRNNError, match="'sly' tests the size of its input in Python"):
        convert(model, tmp_path / "out")


def test_rows_that_meet_only_at_large_values_are_not_run_apart(tmp_path):
    model = model_of(lambda x: L.GRU(2)(x / ops.maximum(ops.max(ops.abs(x)), 5000.0)))
    assert convert(model, tmp_path / "out").batching is None
    x = 3000 * RANDOM.normal(size=(2000, 3, 2)).astype(np.float32)
    assert_close(edgernn.load(tmp_path / "out").run(x), eager(model, x))


def test_a_fault_on_large_values_is_caught_and_its_layer_named(monkeypatch, tmp_path):
    monkeypatch.setattr(choice, "why_not_fused", lambda _: None)
    model = model_of(lambda x: L.Dense(2)(L.SimpleRNN(8, "softplus", name="overflows")(L.Dense(3)(x))))
    with pytest.raises(EdgeRNNError, match=r"times as wide.*goes wrong at layer 'overflows'"):
        convert(model, tmp_path / "out")


def test_a_model_of_positive_inputs_converts_and_inspect_says_what_was_dropped(cli, tmp_path):
    model, x = model_of(lambda x: L.LSTM(2)(ops.log(x + 1e-7))), RANDOM.random((2, 4, 2), np.float32)
    convert(model, tmp_path / "out")
    assert_close(edgernn.load(tmp_path / "out").run(x), eager(model, x))
    assert "dropped: negative values: Keras gives NaN" in cli("inspect", tmp_path / "out").stdout


def normalised(x):
    return (x - ops.mean(x, -1, keepdims=True)) / ops.sqrt(ops.var(x, -1, keepdims=True) + 1e-3)


@pytest.mark.parametrize("normalization", [L.LayerNormalization, lambda: L.Lambda(normalised)])
def test_rounding_that_keras_amplifies_on_padding_widens_only_padded_probes(normalization, cli, tmp_path):
    def function(x):
        return L.LSTM(4, return_sequences=True)(normalization()(ops.log(x * x + 1e-7)))

    model, x = model_of(function, (None, 257)), RANDOM.uniform(0.1, 1, (1, 3, 257)).astype(np.float32)
    checks = convert(model, tmp_path / "out").checks
    assert_close(edgernn.load(tmp_path / "out").run(x), eager(model, x))
    assert not any(line.startswith("shape (3, 33, 257)") for line in checks.widened + checks.dropped)
    assert "tolerance widened: shape (7, 9, 257)" in cli("inspect", tmp_path / "out").stdout


def test_a_column_that_eager_keras_takes_for_a_bias(tmp_path):
    given, x = keras.Input((4, 2)), RANDOM.normal(size=(3, 4, 2)).astype(np.float32)
    head = L.Dense(3)(L.GRU(4)(given))
    convert(keras.Model(given, head + given[:, -1, -1:]), tmp_path / "out")
    assert_close(edgernn.load(tmp_path / "out").run(x), [eager(keras.Model(given, head), x)[0] + x[:, -1, -1:]])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_of_a_diverged_model_are_refused_by_name(value, tmp_path):
    model = model_of(lambda x: L.LSTM(2, name="memory")(x))
    model.weights[1].assign(np.full(model.weights[1].shape, value))
    with pytest.raises(EdgeRNNError, match=r"memory/.*recurrent_kernel' holds NaN or infinity"):
        convert(model, tmp_path / "out")


def test_keras_walks_a_fixed_window_only_once(monkeypatch):
    calls, eagerly = [], SourceModel.eager
    monkeypatch.setattr(SourceModel, "eager", lambda self, arrays: calls.append(arrays) or eagerly(self, arrays))
    assert len(Compiler(model_of(L.GRU(2), (50, 1))).probes) > 10
    assert len(calls) == 1


def test_probes_of_a_model_with_large_outputs_stay_small():
    def function(ids):
        return L.Dense(50_000)(L.GRU(2, return_sequences=True)(L.Embedding(9, 2)(ids)))

    probes = Compiler(model_of(function, (60,), "int32")).probes
    assert len(probes) > 1
    assert sum(probe.outputs[0].nbytes for probe in probes) < 70e6
