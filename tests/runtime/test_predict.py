"""`predict`, `predict_batch` and `run` on the shipped artifacts."""

import unicodedata
from pathlib import Path

import numpy as np
import pytest

import edgernn
from edgernn import EdgeRNNError
from edgernn.artifact.folder import Artifact
from edgernn.artifact.probes import read_probes
from edgernn.verify import verify

NAMES = [
    "quotes",
    "sarcasm",
    "mnist",
    "mnist-gru",
    "forecast",
    pytest.param("speech", marks=pytest.mark.needs_onnxruntime),
]
SAMPLES = Path(__file__).parents[2] / "build_models" / "edgernn_build" / "samples"
QUOTES = {
    "What I cannot create, I do not understand.": "Feynman",
    "Intellectuals solve problems, geniuses prevent them": "Einstein",
    "A person who never made a mistake never tried anything new.": "Einstein",
    "The same equations have the same solutions.": "Feynman",
}
HEADLINES = [line.split("\t")[1] for line in (SAMPLES / "headlines.tsv").read_text().splitlines()[1:]]
DIGITS = np.load(SAMPLES / "digits.npz")["x"][:300]


@pytest.mark.parametrize("name", NAMES)
def test_shipped_artifact_verifies(name, artifacts):
    assert verify(artifacts / name, "cpu").probes >= 3
    assert not Artifact.read(artifacts / name).manifest.sample


def test_shipped_artifacts_are_small(artifacts):
    assert sum(path.stat().st_size for path in artifacts.rglob("*")) < 25e6
    assert sum(map(len, Artifact.read(artifacts / "sarcasm").files.values())) < 4e6


def test_quotes_are_remembered_and_unknown_characters_counted(shipped):
    assert [result.label for result in shipped("quotes").predict_batch(iter(QUOTES))] == list(QUOTES.values())
    plain, noisy = (shipped("quotes").predict(text) for text in ("The same", "The 7sa#me"))
    assert (noisy.scores, noisy.skipped) == (plain.scores, 2)
    assert sum(plain.scores.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    "variant",
    [
        "CAFÉ OWNER SAYS 'IT'S FINE' - AGAIN",
        "café owner says ‘it’s fine’ – again",
        unicodedata.normalize("NFD", "Café owner says 'it's fine' - again"),
        "\ufeff café\u00a0owner\u2003says\t'it's  fine'\u200b - again\r\n",
        "ｃａｆé owner says 'it's ﬁne' - again",
    ],
)
def test_typography_does_not_change_an_answer(variant, shipped):
    assert shipped("sarcasm").predict(variant) == shipped("sarcasm").predict("café owner says 'it's fine' - again")


def test_long_text_is_read_to_its_end(shipped):
    first, second = (shipped("sarcasm").predict("the news " * 2000 + end) for end in ("area man", "photos"))
    assert first.score != second.score
    assert first.truncated == 0


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("name", "items"),
    [("sarcasm", [*HEADLINES * 20, "Café zzxq", "so " * 300]), ("quotes", list(QUOTES) * 70), ("mnist", DIGITS)],
)
def test_a_batch_equals_its_rows(name, items, threads, artifacts):
    model = edgernn.load(artifacts / name, device="cpu", threads=threads)
    together = [list(result.scores.values()) for result in model.predict_batch(items)]
    alone = [list(model.predict(item).scores.values()) for item in items]
    np.testing.assert_allclose(together, alone, atol=1e-5)


def test_unknown_words_are_counted(shipped):
    texts = ["Привет как дела", "area man", "area zzxq man"]
    assert [result.unknown for result in shipped("sarcasm").predict_batch(texts)] == [3, 0, 1]
    assert [shipped("sarcasm").predict(text).unknown for text in texts] == [3, 0, 1]


@pytest.mark.parametrize("buffer", [np.empty(6), [0.0] * 6], ids=["array", "list"])
def test_a_generator_may_fill_one_buffer_again(buffer, shipped):
    def refilled():
        for level in (10.0, 90.0, 200.0):
            buffer[:] = [level] * 6
            yield buffer

    model = shipped("forecast")
    assert model.predict_batch(refilled()) == model.predict_batch([[level] * 6 for level in (10.0, 90.0, 200.0)])


def test_threads_share_one_run(artifacts, shipped):
    x = DIGITS.astype(np.float32) / 255
    found = edgernn.load(artifacts / "mnist", device="cpu", threads=3).run(x)
    np.testing.assert_allclose(found, shipped("mnist").run(x), atol=1e-5)


def test_pixels_may_be_bytes_or_floats(shipped):
    forms = [DIGITS[0], DIGITS[0] / 255, DIGITS[0].tolist(), DIGITS[0][..., None]]
    scores = [shipped("mnist").predict(form).score for form in forms]
    assert scores == pytest.approx([scores[0]] * 4, abs=1e-6)


def test_forecast_is_in_the_units_of_the_series_and_streams(shipped):
    model, series = shipped("forecast"), 80 + 60 * np.sin(np.arange(300) / 21)
    stream, other = model.stream(), model.stream()
    for reading in series[:100]:
        stream.predict(reading)
        other.predict(0)
    with pytest.raises(EdgeRNNError, match="NaN"):
        stream.predict(np.nan)
    whole = model.predict(series).values
    assert stream.predict(series[100:]).values == pytest.approx(whole, abs=1e-3)
    assert len(whole) == 10
    assert abs(whole[0] - series[-1]) < 20
    stream.reset()
    assert stream.predict(5).values == pytest.approx(model.predict([5]).values, abs=1e-3)
    histories = [series[:7], series, series[3:10], [5]]
    for result, history in zip(model.predict_batch(histories), histories):
        assert result.values == pytest.approx(model.predict(history).values, abs=1e-3)


def test_stream_refusals(shipped):
    with pytest.raises(EdgeRNNError, match="'bilstm_1' runs backwards"):
        shipped("sarcasm").stream()
    stream = shipped("mnist").stream()
    stream.run(np.zeros((2, 1, 28)))
    with pytest.raises(EdgeRNNError, match="3 rows but the stream began with 2"):
        stream.run(np.zeros((3, 1, 28)))


@pytest.mark.parametrize("name", NAMES)
def test_empty_batch(name, shipped, artifacts):
    x = read_probes(Artifact.read(artifacts / name))[0][0].inputs[0]
    outputs = shipped(name).run(x[:0])
    assert shipped(name).predict_batch([]) == []
    assert len(outputs[0] if isinstance(outputs, list) else outputs) == 0


def with_value(array, place, value):
    changed = np.array(array, np.result_type(array, type(value)))
    changed[place] = value
    return changed


IMAGES, IDS = np.zeros((3, 28, 28), np.float32), np.ones((3, 4), np.int32)
BAD_INPUT = [
    ("sarcasm", "predict", None, "must be a str, not NoneType"),
    ("sarcasm", "predict", b"bytes", "must be a str, not bytes"),
    ("sarcasm", "predict", " \u200b", "nothing that is in the vocabulary"),
    ("sarcasm", "predict", "", "is empty"),
    ("sarcasm", "predict", "a" * 100_001, "limit is 100,000"),
    ("quotes", "predict", "123", "nothing that is in the vocabulary"),
    ("sarcasm", "predict_batch", "one text", "bare str"),
    ("sarcasm", "predict_batch", 5, "list of items"),
    ("sarcasm", "predict_batch", ["fine"] * 5000 + [""], "row 5000: the text is empty"),
    ("sarcasm", "run", with_value(IDS, (1, 2), -1), "row 1: .* -1 .*out of range"),
    ("sarcasm", "run", with_value(IDS, (2, 0), 2**32 + 1), "row 2: .*out of range"),
    ("sarcasm", "run", with_value(IDS, (1, 0), 1.5), "row 1: .*whole numbers"),
    ("sarcasm", "run", [[1, 2], [3]], "ragged"),
    ("sarcasm", "run", np.ones((1, 0), int), "at least one step"),
    ("sarcasm", "run", np.broadcast_to(1, (1, 10**11)), "limit is 100,000"),
    ("mnist", "run", with_value(IMAGES, (2, 3, 4), np.nan).astype("f4"), "row 2: .*NaN"),
    ("mnist", "run", with_value(IMAGES, (1, 3, 4), -np.inf).astype("f4"), "row 1: .*infinity"),
    ("mnist", "run", with_value(IMAGES, (1, 3, 4), 1e300), "row 1: .*out of range"),
    ("mnist", "run", IMAGES[0], r"shape \(28, 28\); pass shape \(batch, 28, 28\)"),
    ("mnist", "run", IMAGES[:, 1:], r"shape \(3, 27, 28\)"),
    ("mnist", "run", IMAGES.astype(complex), "real numbers"),
    ("mnist", "predict", DIGITS[0].astype(float), "wrong scale"),
    ("mnist", "predict", DIGITS[0] // 255, "wrong scale"),
    ("mnist", "predict", DIGITS[0] / 127 - 1, "wrong scale"),
    ("mnist", "predict", "no-such.png", "no-such.png"),
    ("mnist", "predict_batch", [DIGITS[0], DIGITS[0][1:]], r"row 1: the image has shape \(27, 28\)"),
    ("mnist", "predict_batch", np.stack([DIGITS[0], DIGITS[1] // 254]), "row 1: .*wrong scale"),
    ("forecast", "predict_batch", np.array([[1, 2], [3, np.nan]]), "row 1: .*NaN"),
    ("forecast", "predict", [], "is empty"),
    ("forecast", "predict_batch", np.arange(30.0), "pass one series or column to predict"),
    ("forecast", "predict", {"a": [1], "b": [2]}, "2 columns of numbers"),
    ("forecast", "predict", [1, np.inf], "infinity"),
    ("forecast", "predict", "1,2", "real numbers"),
    ("forecast", "predict", np.broadcast_to(1.0, 10**11), "limit is 100,000"),
    ("speech", "predict", np.zeros(800), "with their rate"),
    ("speech", "predict", (np.zeros(800), 0), "sample rate"),
    ("speech", "predict", (np.full(800, np.nan), 8000), "NaN"),
    ("speech", "predict", (np.broadcast_to(1.0, 10**11), 8000), "limit is 600 s"),
]


@pytest.mark.parametrize(("name", "method", "given", "cause"), BAD_INPUT, ids=range(len(BAD_INPUT)))
def test_bad_input_names_its_cause(name, method, given, cause, shipped):
    with pytest.raises(edgernn.InputError, match=cause):
        getattr(shipped(name), method)(given)
