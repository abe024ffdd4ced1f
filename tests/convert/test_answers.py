"""From a model and the files beside it to an answer in the owner's terms, against Keras, on both back ends."""

import collections
import csv
import io
import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from keras.src.legacy.preprocessing.text import Tokenizer as LegacyTokenizer
from random_models import L, randomise
from sklearn.preprocessing import LabelEncoder, MinMaxScaler, StandardScaler

import edgernn
from edgernn import EdgeRNNError, InputError
from edgernn_build import convert
from edgernn_build.backend import keras

PRE = {"padding": "pre", "truncating": "pre"}
RANDOM = np.random.default_rng(0)
PRICES = pd.DataFrame(RANDOM.normal([1900, 1950, 5e6], [40, 40, 1e6], (30, 3)), columns=["Open", "Close", "Volume"])
WORDS = {"red": 1, "hen": 2, "blue": 3, "jay": 4}
LETTERS = dict(zip("abc d", range(1, 6)))


def chain(shape, *layers):
    keras.utils.set_random_seed(0)
    return randomise(keras.Sequential([keras.Input(shape), *layers]))


def outputs(model, row):
    return np.asarray(model(np.array([row], "float32")))[0]


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


def records(result):
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """The Keras model and the artifact's folder, made once for both back ends."""
    made = {}

    def converted(name, build, **options):
        if name not in made:
            made[name] = build(), tmp_path_factory.mktemp(name) / "out"
            convert(*made[name], **options)
        return made[name]

    return converted


@pytest.fixture
def prices(converted):
    scaler = MinMaxScaler().fit(PRICES)
    model, folder = converted("prices", lambda: chain((5, 3), L.LSTM(4), L.Dense(2)), scaler=scaler, target="Close")

    def wanted(table):
        return (outputs(model, scaler.transform(table[-5:])) - scaler.min_[1]) / scaler.scale_[1]

    return folder, wanted


def test_a_forecaster_answers_in_its_own_units_and_matches_columns_by_name(prices, backend, tmp_path, cli):
    folder, wanted = prices
    model = edgernn.load(folder, backend=backend)
    dated = PRICES[["Volume", "Close", "Open"]].assign(Date=pd.date_range("2024-01-01", periods=30), Note="x")
    dated[::-1].to_csv(tmp_path / "a.csv", index=False)
    items = [
        PRICES.to_numpy(),
        dated,
        dated[::-1].set_index("Date"),
        dated.rename(columns=str.lower),
        dated.to_dict("list"),
        dated.to_dict("records"),
        tmp_path / "a.csv",
    ]
    for result in [*map(model.predict, items), *model.predict_batch(items)]:
        assert (result.values, result.truncated) == (pytest.approx(wanted(PRICES), rel=1e-6), 25)
    for words in ([tmp_path / "a.csv"], ["--input", tmp_path / "a.csv"]):
        [record] = records(cli("predict", folder, *words, "--json", "--backend", backend))
        assert record["values"] == pytest.approx(wanted(PRICES), rel=1e-6)
    for bad, cause in [(dated.drop(columns="Open"), "no column 'Open'"), (PRICES[:4], r"shape \(4, 3\)")]:
        with pytest.raises(InputError, match=cause):
            model.predict(bad)


def test_a_window_slides_along_named_samples(prices, backend):
    folder, wanted = prices
    stream = edgernn.load(folder, backend=backend).stream(window=5, hop=3)
    for seen, (_, sample) in enumerate(PRICES[["Close", "Volume", "Open"]][:12].iterrows(), 1):
        result = stream.predict(sample if seen % 2 else sample.to_dict())
        assert (result and result.values) == (pytest.approx(wanted(PRICES[:seen])) if seen in (5, 8, 11) else None)
    assert pickle.loads(pickle.dumps(stream)).predict(PRICES[12:19]).values == pytest.approx(wanted(PRICES[:17]))


def test_the_command_asks_for_the_units_and_names_unused_files(tmp_path, cli, caplog):
    model = chain((1, 4), L.GRU(3), L.Dense(1))  # four readings of one series as one step
    model.save(tmp_path / "a.keras")
    scaler, other = MinMaxScaler().fit([[100], [150]]), StandardScaler().fit([[0], [10]])
    joblib.dump(scaler, tmp_path / "x.gz")
    joblib.dump(other, tmp_path / "y.save")
    words = ["convert", tmp_path / "a.keras", "-o", tmp_path / "out", "--scaler", tmp_path / "x.gz"]
    assert "--target COLUMN" in cli(*words).stderr
    assert "y.save lies beside the model" in caplog.text
    assert "x.gz" not in caplog.text
    caplog.clear()
    assert cli(*words, "--target-scaler", tmp_path / "y.save").stderr == caplog.text == ""
    [row] = csv.DictReader(io.StringIO(cli("predict", tmp_path / "out", "99,110,120,135,150", "--csv").stdout))
    assert float(row["value 1"]) == pytest.approx(outputs(model, [[0.2, 0.4, 0.7, 1]])[0] * 5 + 5, abs=1e-4)


@pytest.mark.parametrize("padding", ["pre", "post"])
def test_a_tagger_labels_each_token(padding, converted, backend, cli):
    def build():
        return chain((4,), L.Embedding(5, 3), L.GRU(4, return_sequences=True), L.Dense(3))

    keras_model, folder = converted(
        f"tagger-{padding}", build, tokenizer=WORDS, labels={"C": 2, "A": 0, "B": 1}, padding=padding, truncating="post"
    )
    model = edgernn.load(folder, backend=backend)
    ids, real = ([0, 1, 2, 4], slice(1, 4)) if padding == "pre" else ([1, 2, 4, 0], slice(3))
    wanted = softmax(outputs(keras_model, ids))[real]
    for result in [model.predict("Red hen, fox jay"), model.predict_batch(["blue", "Red hen, fox jay"])[1]]:
        assert (result.tokens, result.unknown) == (["red", "hen", "jay"], 1)
        assert result.labels == ["ABC"[n] for n in wanted.argmax(axis=1)]
        assert result.scores == pytest.approx(wanted.max(axis=1), abs=1e-5)
    stream = model.stream()
    stream.predict("red")
    newest = stream.predict("hen jay")
    assert (newest.tokens, newest.scores) == (["hen", "jay"], pytest.approx(result.scores[1:], abs=1e-5))
    assert cli("predict", folder, "red hen jay").stdout.startswith(f"red/{result.labels[0]} hen/")
    assert cli("predict", folder, "red hen jay", "--csv").stdout.count("\n") == 4


def test_a_pickled_text_classifier_in_a_batch_and_in_a_stream(converted, backend):
    words = LegacyTokenizer(oov_token="<OOV>")
    words.fit_on_texts(["red red hen blue"])
    options = {"tokenizer": words, "labels": LabelEncoder().fit(list("zyx")), "padding": "post", "truncating": "pre"}
    keras_model, folder = converted(
        "texts", lambda: chain((3,), L.Embedding(5, 3), L.LSTM(4), L.Dense(3, "softmax")), **options
    )
    model, texts = edgernn.load(folder, backend=backend), ["hen", "hen fox", "hen fox red blue red"]
    rows = keras.utils.pad_sequences(words.texts_to_sequences(texts), 3, padding="post")
    stream = model.stream()
    streamed = [stream.predict(part) for part in ("hen", "fox", "red blue red")]
    for results in (model.predict_batch(texts), list(map(model.predict, texts)), streamed):
        assert [(r.unknown, r.truncated) for r in results] == [(0, 0), (1, 0), (1, 2)]
        np.testing.assert_allclose([[r.scores[n] for n in "xyz"] for r in results], keras_model(rows), atol=1e-5)


def test_one_pickle_may_hold_the_tokens_and_the_tags(tmp_path):
    model = chain((None,), L.Embedding(4, 3), L.GRU(3, return_sequences=True), L.Dense(2, "softmax"))
    (tmp_path / "both.pkl").write_bytes(pickle.dumps((["B", "O"], list("wxyz"))))
    convert(model, tmp_path / "out", tokenizer=tmp_path / "both.pkl", labels=tmp_path / "both.pkl", padding="none")
    assert edgernn.load(tmp_path / "out").predict("zw").labels == ["BO"[n] for n in outputs(model, [3, 0]).argmax(1)]


def test_padding_with_another_id_must_be_named(tmp_path):
    model = chain((3,), L.Embedding(4, 3, mask_zero=True), L.GRU(3), L.Dense(1))
    options = {"tokenizer": {"red": 1, "hen": 2, "ENDPAD": 3}, "padding": "post", "truncating": "post"}
    with pytest.raises(EdgeRNNError, match="--pad-id 3"):
        convert(model, tmp_path / "out", **options)
    convert(model, tmp_path / "out", pad_id=3, **options)
    runtime = edgernn.load(tmp_path / "out")
    for result in [runtime.predict("hen"), *runtime.predict_batch(["hen"])]:
        assert result.values == pytest.approx(outputs(model, [2, 3, 3]), abs=1e-5)


@pytest.mark.parametrize("blank", [None, 0])
def test_ctc_agrees_with_keras_whole_and_streamed(blank, converted, backend):
    def build():
        return chain((None, 2), L.GRU(6, return_sequences=True), L.Dense(4), L.Rescaling(6.0))

    keras_model, folder = converted(
        f"ctc-{blank}", build, labels=list("a c"), decode="ctc", blank=blank, output="logits"
    )
    model, x = edgernn.load(folder, backend=backend), np.random.default_rng(1).normal(0, 3, (25, 2))
    log_scores = np.log(softmax(outputs(keras_model, x)))[None]
    numbers, cost = keras.ops.ctc_decode(log_scores, [25], mask_index=3 if blank is None else 0)
    text = "".join("a c"[n - (blank == 0)] for n in np.asarray(numbers)[0, 0] if n >= 0)
    assert len(text) > 2
    stream = model.stream()
    for result in [model.predict(x), model.predict_batch([x[:3], x])[1], [stream.predict(step) for step in x][-1]]:
        assert (result.text, result.score) == (text, pytest.approx(np.exp(-float(cost[0, 0])), rel=1e-3))


LANGUAGE_MODELS = {
    "open": lambda: chain((None,), L.Embedding(6, 4), L.GRU(8, return_sequences=True), L.Dense(6)),
    "fixed": lambda: chain((4,), L.Embedding(6, 4), L.LSTM(8), L.Dense(6, "softmax")),
    "both-ways": lambda: chain((None,), L.Embedding(6, 4), L.Bidirectional(L.GRU(4)), L.Dense(6)),
    "one-hot": lambda: chain((None, 6), L.GRU(8), L.Dense(6, "softmax")),
}


def next_probabilities(kind, keras_model, text):
    ids = [LETTERS[letter] for letter in text]
    ids = ([0] * 4 + ids)[-4:] if kind == "fixed" else ids
    scores = outputs(keras_model, np.eye(6)[ids] if kind == "one-hot" else ids).reshape(-1, 6)[-1]
    return (scores if kind in ("fixed", "one-hot") else softmax(scores))[1:]


@pytest.mark.parametrize("kind", LANGUAGE_MODELS)
def test_generation(kind, converted, backend, cli):
    keras_model, folder = converted(kind, LANGUAGE_MODELS[kind], tokenizer=LETTERS, **(PRE if kind == "fixed" else {}))
    model, text = edgernn.load(folder, backend=backend), "ab"
    wanted = next_probabilities(kind, keras_model, text)
    assert list(model.predict(text).scores.values()) == pytest.approx(wanted, abs=1e-5)
    for temperature, top_k in [(0.5, None), (4, None), (1, 2)]:
        weights = wanted ** (1 / temperature) * (wanted >= np.sort(wanted)[-(top_k or 5)])
        drawn = collections.Counter(model.generate(text, 1, temperature, top_k, seed) for seed in range(600))
        assert [drawn[letter] / 600 for letter in LETTERS] == pytest.approx(weights / weights.sum(), abs=0.06)

    sampled = model.generate(text, 6, top_k=2, seed=1)
    for place, letter in enumerate(sampled):
        assert LETTERS[letter] - 1 in next_probabilities(kind, keras_model, text + sampled[:place]).argsort()[-2:]
    for _ in range(6):
        text += "abc d"[next_probabilities(kind, keras_model, text).argmax()]
    assert model.generate("ab", 6, temperature=0) == text[2:]
    said = cli("generate", folder, "ab", "--steps", 40, "--seed", 3, "--backend", backend).stdout
    assert said == model.generate("ab", 40, seed=3) + "\n" != model.generate("ab", 40, seed=4) + "\n"


def test_scores_of_an_uncertain_kind_are_asked_about(tmp_path):
    model = chain((None, 2), L.GRU(3), L.Dense(1, "softplus"))
    with pytest.raises(EdgeRNNError, match="--output probabilities or --output logits"):
        convert(model, tmp_path / "out", labels=["no", "yes"])
    assert not (tmp_path / "out").exists()


def test_rows_that_see_each_other_are_run_alone(converted, backend):
    def build():
        x = keras.Input((None, 2))
        return randomise(keras.Model(x, L.GRU(3)(x - keras.ops.mean(x, axis=0, keepdims=True) / 2)))

    model, rows = edgernn.load(converted("cross-row", build)[1], backend=backend), RANDOM.normal(size=(4, 3, 2))
    assert model.predict_batch(rows) == list(map(model.predict, rows))
