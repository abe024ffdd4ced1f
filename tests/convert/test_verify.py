"""`verify` holds both back ends to the recorded outputs, whole and streamed."""

import pytest
from random_models import L, randomise

from edgernn import EdgeRNNError
from edgernn.stream import Stream
from edgernn.verify import verify
from edgernn_build import convert
from edgernn_build.backend import keras


@pytest.fixture(scope="module", params=["whole", "hybrid"])
def folder(request, tmp_path_factory):
    extra = [L.Lambda(lambda x: keras.ops.arctan(x))] if request.param == "hybrid" else []
    model = keras.Sequential([keras.Input((None, 3)), L.LSTM(32, return_sequences=True), *extra, L.Dense(2)])
    folder = tmp_path_factory.mktemp(request.param) / "out"
    compiled = convert(randomise(model), folder).compiled
    assert compiled.files
    assert bool(compiled.obstacle) == (request.param == "hybrid")
    return folder


def test_both_back_ends_are_checked(folder, cli):
    assert verify(folder, "cpu").backends == ["onnxruntime", "jit"]
    assert cli("verify", folder, "--backend", "jit").stdout.endswith("(jit)\n")
    assert cli("verify", folder, "--backend", "onnxruntime").stdout.endswith("(onnxruntime)\n")
    assert "\ncompiled " in cli("inspect", folder).stdout


def test_a_wrong_stream_is_caught(folder, backend, monkeypatch):
    exact = Stream.run
    monkeypatch.setattr(Stream, "run", lambda self, chunk: exact(self, chunk) + 1e-3)
    with pytest.raises(EdgeRNNError, match=r"a stream of .* differs from Keras"):
        verify(folder, "cpu", backend)
