"""Streams on the shipped artifacts: predict, windows and pickling."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgernn
from edgernn import EdgeRNNError, InputError
from edgernn.artifact.folder import Artifact

DIGIT = np.load(Path(__file__).parents[2] / "build_models/edgernn_build/samples/digits.npz")["x"][0]
SERIES = 80 + 60 * np.sin(np.arange(40) / 21)


@pytest.fixture
def load(artifacts, backend):
    return lambda name: edgernn.load(artifacts / name, "cpu", backend=backend)


def test_text_streams_character_by_character(load):
    model, text = load("quotes"), "The  same 7 equations"
    stream = model.stream()
    for count, character in enumerate(text, 1):
        found, wanted = stream.predict(character), model.predict(text[:count])
        assert (found.scores, found.unknown) == (pytest.approx(wanted.scores, abs=1e-5), wanted.unknown)


def test_an_image_streams_row_by_row(load):
    model = load("mnist-gru")
    stream = model.stream()
    assert [stream.predict(row) for row in DIGIT][-1].scores == pytest.approx(model.predict(DIGIT).scores, abs=1e-5)


def test_a_bidirectional_model_streams_with_a_window(load):
    model, words = load("sarcasm"), ["area", "man", "wins", "zzxq", "in", "local", "lottery"]
    stream = model.stream(window=3, hop=2)
    wanted = [model.predict(" ".join(words[n - 3 : n])) if n in (3, 5, 7) else None for n in range(1, 8)]
    assert [stream.predict(word) for word in words] == wanted


def test_a_window_of_chunks_that_share_one_buffer(load):
    model, x = load("forecast"), np.random.default_rng(0).normal(size=(2, 12, 1)).astype("f4")
    stream, buffer = model.stream(window=5, hop=4), np.empty((2, 3, 1), "f4")
    for start, window_end in [(0, None), (3, 5), (6, 9), (9, None)]:
        with pytest.raises(InputError, match="NaN"):
            stream.run(np.full_like(buffer, np.nan))
        buffer[:] = x[:, start : start + 3]
        wanted = window_end and model.run(x[:, window_end - 5 : window_end])
        np.testing.assert_equal(stream.run(buffer), wanted)
    stream.reset()
    assert stream.run(x[:1, :4]) is None


@pytest.mark.parametrize("window", [None, 8])
def test_a_pickled_stream_goes_on_where_it_was(window, load):
    stream = load("forecast").stream(window)
    assert pickle.loads(pickle.dumps(stream)).predict(SERIES) == load("forecast").stream(window).predict(SERIES)
    stream.predict(SERIES[:20])
    copy = pickle.loads(pickle.dumps(stream))
    assert [copy.predict(x) for x in SERIES[20:]] == [stream.predict(x) for x in SERIES[20:]]


def test_a_recorded_window_and_interval_are_used(artifacts, shipped):
    artifact = Artifact.read(artifacts / "forecast")
    series = replace(artifact.manifest.series, columns=["spots"], window=8, hop=2, low=[-1.0] * 10, high=[3.0] * 10)
    model = edgernn.Model(replace(artifact, manifest=replace(artifact.manifest, series=series)), "cpu")
    result, wanted = model.predict({"other": -SERIES, "spots": SERIES}), shipped("forecast").predict(SERIES[-8:]).values
    np.testing.assert_allclose([result.low, result.values, result.high], np.add(wanted, [[-1], [0], [3]]), atol=1e-3)
    table = pd.DataFrame({"other": -SERIES, "spots": SERIES})
    with pytest.raises(InputError, match="no column 'spots'"):
        model.predict(table["other"])
    stream = model.stream()
    results = [stream.predict(row) for _, row in table.iterrows()]
    assert [n for n, found in enumerate(results, 1) if found] == list(range(8, 41, 2))
    assert results[-1].values == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("mnist", {"window": 10}, "exactly 28 steps"),
        ("forecast", {"window": 0}, "window is 0"),
        ("forecast", {"window": 4, "hop": 1.5}, "hop is 1.5"),
        ("forecast", {"hop": 2}, "goes with a window"),
        ("sarcasm", {}, r"stream\(window=N\)"),
    ],
)
def test_bad_settings(name, settings, cause, shipped):
    with pytest.raises(EdgeRNNError, match=cause):
        shipped(name).stream(**settings)
