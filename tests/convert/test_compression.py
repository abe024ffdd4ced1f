"""--compress: int8 and low rank change the Keras weights, so the conversion of the result stays exact."""

import numpy as np
import pytest
from random_models import L, assert_close, eager, randomise

import edgernn
from edgernn import EdgeRNNError
from edgernn_build import convert
from edgernn_build.backend import keras
from edgernn_build.compression.int8 import round_weights

RANDOM = np.random.default_rng(0)


def sequential(*layers, steps):
    return keras.Sequential([keras.Input((steps, 3)), *layers])


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
def test_rounded_weights_take_a_quarter_of_the_bytes_and_convert_exactly(tmp_path, backend):
    layers = [L.Embedding(900, 64, mask_zero=True), L.Bidirectional(L.LSTM(64, return_sequences=True))]
    layers += [L.Conv1D(128, 3, padding="same"), L.GRU(96), L.Dense(200)]
    model = randomise(keras.Sequential([keras.Input((None,), dtype="int32"), *layers]))
    assert round_weights(model)
    manifest = convert(model, tmp_path / "out")
    weights = sum((tmp_path / "out" / file).stat().st_size for file in set(manifest.runtime_files) - {"probes.npz"})
    assert weights < 0.33 * 4 * model.count_params()  # graphs, biases and scales come on top of the quarter
    ids = RANDOM.integers(0, 900, (100, 5)).astype(np.int32)
    assert_close(edgernn.load(tmp_path / "out", "cpu", backend=backend).run(ids), eager(model, ids))


@pytest.mark.parametrize(("method", "layer"), [("int8", L.LSTM), ("low-rank", L.GRU), ("both", L.LSTM)])
def test_compression_keeps_to_its_budget(method, layer, tmp_path):
    model = randomise(sequential(layer(64), L.Dense(32, "tanh"), L.Dense(3, "softmax"), steps=6), spread=0.3)
    x = RANDOM.normal(size=(600, 6, 3)).astype(np.float32)
    [exact] = eager(model, x)
    np.savez(tmp_path / "held.npz", x=x, y=exact.argmax(axis=1))
    manifest = convert(model, tmp_path / "out", compress=method, held_out=tmp_path / "held.npz", budget=5)
    assert (manifest.compression["int8"], bool(manifest.compression["ranks"])) == (
        method != "low-rank",
        method != "int8",
    )
    assert manifest.parity_error < 1e-5
    found = edgernn.load(tmp_path / "out", "cpu").run(x)
    assert 1e-5 < np.abs(found - exact).max() < 0.2
    assert np.mean(found.argmax(axis=1) == exact.argmax(axis=1)) > 0.93
    assert "budget of 5 points" in (tmp_path / "out" / "README.md").read_text()
    assert_close(eager(model, x), [exact])  # the caller's model is unchanged


def test_compression_beyond_its_budget_is_refused(tmp_path):
    model = randomise(sequential(L.SimpleRNN(64), L.Dense(9), steps=6), spread=0.6)
    x = RANDOM.normal(size=(700, 6, 3)).astype(np.float32)
    np.savez(tmp_path / "held.npz", x=x, y=eager(model, x)[0].argmax(axis=1))
    with pytest.raises(EdgeRNNError, match=r"the budget is 0\.2"):
        convert(model, tmp_path / "out", compress="low-rank", held_out=tmp_path / "held.npz")
    assert not (tmp_path / "out").exists()
