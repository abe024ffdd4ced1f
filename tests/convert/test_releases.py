"""Files that earlier releases of Keras saved give those releases' own outputs. See tests/releases/record.py."""

import os

import numpy as np
import pytest
from random_models import operators
from releases.recordings import RELEASES, models_in, recorded, unpack

import edgernn
from edgernn_build import convert, load_keras
from edgernn_build.backend import keras, tf

# One of each kind of file, and of each layer that stands in for an old one. The variable converts every file.
CONVERTED = [
    "2.2.4/tagger.h5",
    "2.2.4/sentiment-apart.json",
    "2.13.1/ellipsis.h5",
    "2.9.0/text.saved",
    "2.4.0/nested-state.h5",
    "2.15.0/words-of-letters.h5",
    "2.15.0/with-lambda.saved",
    "3.3.3/explicit-mask.h5",
    "3.8.0/stack.saved",
    "3.8.0/text.saved",
]

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* destroy the mask")  # Many cases record just that.


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("releases"))


def differing(outputs, expected):
    """The names of the cases that are wrong."""
    pairs = zip(keras.tree.flatten(outputs), expected, strict=True)
    return [name for y, (name, want) in pairs if y.shape != want.shape or not np.allclose(y, want, 1e-5, 1e-5)]


@pytest.mark.parametrize("release", RELEASES)
def test_every_file_loads_with_the_meaning_that_it_had(release, saved):
    wrong = {}
    assert len(models_in(saved / release)) > 20
    for path in models_in(saved / release):
        model, (inputs, expected) = load_keras(path), recorded(path)
        given = keras.tree.pack_sequence_as(getattr(model, "input", inputs[0]), list(map(tf.constant, inputs)))
        wrong[path.name] = differing(model(given, training=False), expected)
    assert {name: cases for name, cases in wrong.items() if cases} == {}


def wrong_once_converted(path, folder, backend):
    inputs, expected = recorded(path)
    model = edgernn.load(folder, backend=backend)
    inputs = [x[:, 0].tolist() if x.dtype.kind == "U" else x for x in inputs]
    return differing(model.run(inputs if len(inputs) > 1 else inputs[0]), expected)


@pytest.mark.parametrize("name", CONVERTED)
def test_it_converts_to_fused_layers_with_that_meaning(name, saved, tmp_path):
    convert(saved / name, tmp_path / "out")
    assert not {"Loop", "Scan"} & set(operators(tmp_path / "out" / "model.onnx"))
    for backend in ("onnxruntime", "auto"):
        assert wrong_once_converted(saved / name, tmp_path / "out", backend) == []


@pytest.mark.skipif(not os.environ.get("EDGERNN_TEST_EVERY_RELEASE"), reason="set EDGERNN_TEST_EVERY_RELEASE")
@pytest.mark.parametrize("release", RELEASES)
def test_every_file_converts_with_that_meaning(release, saved, tmp_path):
    wrong = {}
    for path in models_in(saved / release):
        convert(path, tmp_path / path.name)
        wrong[path.name] = wrong_once_converted(path, tmp_path / path.name, "auto")
    assert {name: cases for name, cases in wrong.items() if cases} == {}
