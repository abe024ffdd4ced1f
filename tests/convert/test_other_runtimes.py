"""model.onnx is right by itself, on runtimes that ignore the `sequence_lens` of recurrent nodes."""

import os
import sys

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from random_models import L, LeakyCell, assert_close, eager, randomise

from edgernn.backends.onnx.session import Session
from edgernn_build import convert
from edgernn_build.backend import keras

IDS = np.array([[1, 2, 3, 4, 5], [3, 1, 0, 0, 0], [0, 0, 2, 4, 1], [2, 0, 5, 0, 3], [0, 0, 0, 0, 0]], np.int32)


def on_reference(path, x):
    evaluator = ReferenceEvaluator(onnx.load(path))
    with np.errstate(over="ignore"):
        return evaluator.run(None, {evaluator.input_names[0]: x})


def on_openvino(path, x):
    sys.modules.setdefault("openvino_telemetry", None)  # so that it reports nothing
    openvino = pytest.importorskip("openvino")
    compiled = openvino.Core().compile_model(os.fspath(path), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return list(compiled(x).to_tuple())


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    """One model with every way of using a mask, and its model.onnx."""
    ids = keras.Input((None,), dtype="int32")
    x = L.Embedding(6, 3, mask_zero=True)(ids)
    encoded, *states = L.LSTM(4, return_sequences=True, return_state=True)(x)
    outputs = [
        L.Bidirectional(L.LSTM(3, return_state=True))(L.Bidirectional(L.GRU(2, return_sequences=True))(x)),
        L.LSTM(4, return_sequences=True)(encoded, initial_state=states),
        L.SimpleRNN(3, go_backwards=True, return_sequences=True)(x),
        L.GRU(3, reset_after=False)(x),
        L.RNN(LeakyCell(2), go_backwards=True)(x),
    ]
    model, folder = randomise(keras.Model(ids, keras.tree.flatten(outputs))), tmp_path_factory.mktemp("masked") / "out"
    convert(model, folder)
    return model, folder / "model.onnx"


@pytest.mark.parametrize("run", [on_reference, on_openvino])
def test_padded_rows(run, masked):
    model, path = masked
    assert_close(run(path, IDS), eager(model, IDS))


def test_no_node_is_given_sequence_lens(masked):
    nodes = [node for node in onnx.load(masked[1]).graph.node if node.op_type in ("RNN", "GRU", "LSTM")]
    assert len(nodes) == 8
    assert not any(any(node.input[4:5]) for node in nodes)


def test_an_lstm_keeps_its_memory_through_long_padding(masked):
    model, path = masked
    session = Session(path.name, {path.name: path.read_bytes()}, gpu=None)
    assert_close(session.run([np.pad(IDS, [(0, 0), (0, 20_000)])])[:5], eager(model, IDS)[:5])
