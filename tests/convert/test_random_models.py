"""Seeded random models against eager Keras, on onnxruntime and on the kernels at every vector width.

EDGERNN_TEST_MODELS=250 runs that many of each of the two kinds.
"""

import os

import numpy as np
import pytest
from guard_pages import guard_the_kernels, guarded_copy
from random_chains import converted_chain
from random_models import (
    L,
    assert_close,
    check_back_ends,
    check_random_model,
    keras,
    padded,
    randomise,
    with_vector_width,
)

import edgernn_build
from edgernn.artifact.folder import Artifact
from edgernn.backends.jit.backend import JitBackend
from edgernn_build.backend import tf

COUNT = int(os.environ.get("EDGERNN_TEST_MODELS", "10"))


@pytest.mark.parametrize("seed", sorted({*range(COUNT), 79, 139}))  # the last two nest a model under mixed precision
def test_random_model_matches_keras(seed, tmp_path):
    check_random_model(seed, tmp_path / "out")


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_chain_is_compiled_whole_and_stays_in_its_buffers(seed, tmp_path, monkeypatch):
    _, cases = converted_chain(seed, tmp_path / "out")
    guard_the_kernels(monkeypatch, "end")
    check_back_ends(tmp_path / "out", cases)
    for side in ("start", "end"):
        guard_the_kernels(monkeypatch, side)
        backend = JitBackend(Artifact.read(tmp_path / "out"), target=with_vector_width([16, 8, 4, 1][seed % 4]))
        for x, expected in cases:
            assert_close(backend.run([guarded_copy(x, side)]), expected)


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [L.Masking(), L.LSTM(5, return_sequences=True), L.GRU(3, return_sequences=True)],
        lambda: [L.Bidirectional(L.GRU(3, return_sequences=True)), L.GlobalAveragePooling1D()],
    ],
)
def test_the_longest_sequence(layers, tmp_path):
    model, random = randomise(keras.Sequential([keras.Input((None, 2)), *layers()])), np.random.default_rng(0)
    edgernn_build.convert(model, tmp_path / "out")
    x = padded(random, random.normal(size=(15, 100_000, 2)).astype(np.float32), 0)
    # Eager Keras would take minutes. Its own mean is taken in float64, as float32 loses digits over so many steps.
    is_pooled = isinstance(model.layers[-1], L.GlobalAveragePooling1D)
    steps = tf.function(keras.Model(model.inputs[0], model.layers[-1 - is_pooled].output), jit_compile=True)(x).numpy()
    expected = steps.mean(axis=1, dtype=np.float64) if is_pooled else steps
    check_back_ends(tmp_path / "out", [(x, [expected]), (x[:1], [expected[:1]])], widths=(16, 4))
