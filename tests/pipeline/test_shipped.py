"""The shipped artifacts against their own model.keras, and their scores."""

import re

import numpy as np
import pytest
from random_models import eager, padded

from edgernn.artifact.folder import Artifact
from edgernn.artifact.probes import read_probes
from edgernn.features.scaling import scalings
from edgernn.features.spectrogram import FrontEnd
from edgernn_build import load_keras
from edgernn_build.backend import keras
from edgernn_build.datasets import arrays, clips, series, texts
from edgernn_build.recipes import speech
from edgernn_build.recipes.forecast_cases import Timeline
from edgernn_build.recipes.speech_strings import clean_strings
from edgernn_build.training.plan import Options


@pytest.fixture
def assert_parity(artifacts, shipped):
    def assert_parity(name, x):
        found = keras.tree.flatten(shipped(name).run(x))
        for ours, theirs in zip(found, eager(load_keras(artifacts / name / "model.keras"), x), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 if name == "quotes" else 1e-5)
        return found[0]

    return assert_parity


@pytest.mark.parametrize("name", ["quotes", "sarcasm", "mnist", "mnist-compressed", "mnist-gru", "forecast", "speech"])
def test_parity_on_shuffled_and_padded_examples(name, artifacts, assert_parity):
    random, example = np.random.default_rng(0), read_probes(Artifact.read(artifacts / name))[0][0].inputs[0]
    assert_parity(name, example)
    rolled = np.concatenate([np.roll(example, shift, axis=1) for shift in range(120)])
    assert_parity(name, np.concatenate([padded(random, block, 0) for block in np.split(rolled, 12)]))


@pytest.fixture
def published(artifacts):
    """The score in the row of docs/models.md that begins with these words, and half of its last place."""
    lines = (artifacts.parent / "docs" / "models.md").read_text().splitlines()

    def published(row):
        [line] = [line for line in lines if re.match(rf"\| \[?{re.escape(row)}[]| ]", line)]
        cell = next(cell for cell in line.split(" | ")[1:] if re.match(r"\d+\.\d+%?( |$)", cell))
        number = cell.split()[0].removesuffix("%")
        scale = 0.01 if "%" in cell else 1
        return pytest.approx(float(number) * scale, abs=0.51 * scale / 10 ** len(number.split(".")[1]))

    return published


def headline(model):
    return next(iter(model.manifest.scores.values()))


@pytest.mark.parametrize("name", ["quotes", "sarcasm", "mnist", "mnist-compressed", "mnist-gru", "forecast", "speech"])
def test_the_docs_give_the_score_in_the_manifest(name, shipped, published):
    assert headline(shipped(name)) == published(name)


def test_quotes(shipped):
    data = texts.quotes(Options())
    labels = [result.label for result in shipped("quotes").predict_batch(data.train.items)]
    assert labels == [data.labels[target] for target in data.train.targets]


def test_sarcasm_on_the_test_split(public_data, shipped, assert_parity, published):
    data = texts.headlines(Options(data=public_data))
    assert (len(data.train), len(data.validation), len(data.test)) == (21_354, 2_670, 2_672)
    assert not set(data.train.items) & set(data.test.items)
    assert_parity("sarcasm", shipped("sarcasm").tokenizer.encode_padded(data.test.items))
    labels = [result.label for result in shipped("sarcasm").predict_batch(data.test.items)]
    assert np.mean(np.array(data.labels)[data.test.targets] == labels) == published("sarcasm")


@pytest.mark.parametrize("name", ["mnist", "mnist-compressed", "mnist-gru"])
def test_mnist_on_the_test_split(name, public_data, shipped, assert_parity, published):
    test = arrays.digits(Options(data=public_data)).test
    assert_parity(name, test.items[:2000].astype(np.float32) / 255)
    labels = [int(result.label) for result in shipped(name).predict_batch(test.items)]
    assert np.mean(labels == test.targets) == published(name)
    assert shipped(name).manifest.parameters < (25_000 if name == "mnist-gru" else 76_000)


def test_forecast_on_the_test_split(public_data, shipped, assert_parity, published):
    model, (readings, _) = shipped("forecast"), series.readings(Options(data=public_data))
    test = Timeline(readings.values, horizon=10).cases("test", history=120)
    assert_parity("forecast", scalings(model.manifest)[0].apply(test.past).astype(np.float32))
    values = [result.values for result in model.predict_batch(test.past[..., 0])]
    assert np.abs(values - test.future).mean() == published("forecast")


@pytest.mark.parametrize("pitch", [220, 440, 1000, 2500])
def test_a_beep_is_no_word(pitch, shipped):
    beep = np.pad(0.3 * np.sin(2 * np.pi * pitch * np.arange(4000) / 8000), 2000)
    assert shipped("speech").predict(beep, rate=8000).text == ""


def test_speech_on_the_test_split(public_data, shipped, assert_parity, published):
    model, test = shipped("speech"), clips.spoken_digits(Options(data=public_data)).test
    spectrograms = [FrontEnd(**model.manifest.preprocessing).spectrogram(clip.samples) for clip in test]
    symbols = assert_parity("speech", keras.utils.pad_sequences(spectrograms, dtype="float32", padding="post"))
    assert np.array_equal(symbols, np.concatenate([model.run(one[None])[0] for one in spectrograms]))
    assert len(test) == 300
    assert np.mean([model.predict(clip.samples, rate=8000).text == clip.text for clip in test]) == published("speech")
    strings = clean_strings(test, 600)
    found = [model.predict(string.samples, rate=8000).text for string in strings]
    error_rate = speech.character_error_rate(found, [string.text for string in strings])
    assert error_rate == published("character error rate")
