"""Models with thousands of scores at each timestep run in flat memory, and NaN never becomes a result."""

import json
import sys

import numpy as np
import pytest
from memory_limits import measure_peak_growth
from random_models import L, eager, randomise

import edgernn
from edgernn import InputError
from edgernn_build import convert
from edgernn_build.backend import keras

VOCABULARY_SIZE = 4000
VOCABULARY = {f"w{index}": index for index in range(1, VOCABULARY_SIZE)}
LABELS = [f"<{index}>" for index in range(VOCABULARY_SIZE)]
NAN_ID = 7
TASK_OPTIONS = {"language": {}, "tags": {"labels": LABELS}, "ctc": {"labels": LABELS[:-1], "decode": "ctc"}}


def build_model(recurrent_layer):
    layers = [L.Embedding(VOCABULARY_SIZE, 2), recurrent_layer, L.Dense(VOCABULARY_SIZE, "softmax")]
    return randomise(keras.Sequential([keras.Input((None,), dtype="int32"), *layers]))


def join_tokens(ids):
    return " ".join(f"w{token_id}" for token_id in ids)


@pytest.fixture(scope="module")
def network():
    return build_model(L.SimpleRNN(2, return_sequences=True))


@pytest.fixture(scope="module")
def directory(network, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wide")
    for task, options in TASK_OPTIONS.items():
        convert(network, directory / task, tokenizer=VOCABULARY, padding="none", **options)
    bidirectional = build_model(L.Bidirectional(L.SimpleRNN(2, return_sequences=True)))
    convert(bidirectional, directory / "bidirectional", tokenizer=VOCABULARY)
    one_hot = keras.Sequential([keras.Input((None, VOCABULARY_SIZE)), L.SimpleRNN(1), L.Dense(2, "softmax")])
    convert(one_hot, directory / "one-hot", tokenizer=VOCABULARY, padding="none", labels=["a", "b"])
    return directory


def test_a_text_of_several_chunks_gets_the_result_of_keras(directory, network, backend, monkeypatch):
    monkeypatch.setattr("edgernn.tasks.long_texts.MAX_RUN_OUTPUT_VALUES", 4 * VOCABULARY_SIZE)
    monkeypatch.setattr("edgernn.tasks.base.MAX_RUN_OUTPUT_VALUES", 4 * VOCABULARY_SIZE)
    ids = np.repeat(np.arange(1, 6, dtype=np.int32) * 500, 3)
    [[probabilities]] = eager(network, ids[None])
    best, text = probabilities.argmax(axis=1), join_tokens(ids)
    for task in TASK_OPTIONS:
        model = edgernn.load(directory / task, "cpu", backend=backend)
        for result in (model.predict(text), model.predict_batch(["w1", text])[1], model.stream().predict(text)):
            if task == "language":
                np.testing.assert_allclose(list(result.scores.values()), probabilities[-1, 1:], rtol=1e-4)
                assert model.generate(text, 1, temperature=0) == f"w{probabilities[-1, 1:].argmax() + 1}"
            elif task == "tags":
                assert (result.tokens, result.labels) == (text.split(), [LABELS[index] for index in best])
            else:
                assert result.text == "".join(LABELS[index] for index in best[np.diff(best, prepend=-1) != 0])
        texts = [join_tokens([token_id]) for token_id in range(1, 10)]  # four fit in one run
        expected_scores = [model.predict(text).scores if task != "ctc" else model.predict(text).score for text in texts]
        for result, expected in zip(model.predict_batch(texts), expected_scores, strict=True):
            assert (result.scores if task != "ctc" else result.score) == pytest.approx(expected, rel=1e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_for_many_lines_and_long_texts(directory, backend):
    (directory / "lines.txt").write_text(f"{join_tokens(range(1, 11))}\n" * 600)
    setup = """
directory, backend = sys.argv[1:]
def load_model(name):
    return edgernn.load(f"{directory}/{name}", "cpu", backend=backend)
load_model("language").predict("w1")
"""
    code = """
text = "w1 " * 12_000  # 190 MB of float32 scores
for name in ("language", "tags", "ctc", "one-hot"):
    load_model(name).predict_batch([text])
load_model("language").generate(text, 1)
load_model("language").stream().predict(text)
load_model("tags").predict_batch(["w1 " * 12] * 1000)
run_command("predict", f"{directory}/bidirectional", "--input", f"{directory}/lines.txt", "--backend", backend)
"""
    assert measure_peak_growth(setup, code, directory, backend) < 150


def test_a_model_that_cannot_stream_rejects_a_text_past_the_limit(directory):
    model = edgernn.load(directory / "bidirectional", "cpu")
    for call in (model.predict, model.generate):
        with pytest.raises(InputError, match=r"the limit is 16,777, because .* cannot stream"):
            call("w1 " * 17_000)


@pytest.fixture(scope="module")
def masked_mean(tmp_path_factory):
    """The mean over no timesteps is NaN, as in Keras."""
    layers = [L.Masking(), L.SimpleRNN(2, return_sequences=True), L.GlobalAveragePooling1D(), L.Dense(3)]
    directory = tmp_path_factory.mktemp("nan") / "model"
    convert(randomise(keras.Sequential([keras.Input((None, 2)), *layers])), directory, output="logits")
    return directory


def test_a_nan_output_fails_only_its_own_item(masked_mean, backend, cli):
    model, batch = edgernn.load(masked_mean, "cpu", backend=backend), np.ones((3, 4, 2), np.float32)
    batch[1] = 0
    for items in (batch, list(batch)):
        first, error, last = model.predict_each(items)
        assert "NaN or infinite" in str(error)
        assert first.scores == last.scores == pytest.approx(model.predict(batch[0]).scores)
    result = cli("predict", masked_mean, "[[0,0]]", "[[1,1]]", "--json", "--backend", backend)
    assert (result.exit_code, json.loads(result.stdout)["row"]) == (1, 2)
    assert result.stderr.startswith("Error: input 1: the network's output for this input is NaN")


@pytest.mark.parametrize("bad_value", [np.nan, np.inf])
@pytest.mark.parametrize("task", list(TASK_OPTIONS))
def test_a_non_finite_score_never_becomes_a_token_a_tag_or_a_symbol(task, bad_value, directory, monkeypatch):
    model = edgernn.load(directory / task, "cpu", backend="onnxruntime")

    def corrupt_outputs(run):
        def run_with_bad_score(self, *arguments):
            outputs = run(self, *arguments)
            outputs[0][..., NAN_ID] = bad_value
            return outputs

        return run_with_bad_score

    for runner in (type(model._backend), type(model._backend.open_stream(1))):
        monkeypatch.setattr(runner, "run", corrupt_outputs(runner.run))
    calls = [model.predict, model.stream().predict, lambda text: model.predict_batch([text, text])]
    if task == "language":
        calls += [model.generate, lambda text: model.generate(text, 1, 0), lambda text: model.generate(text, top_k=2)]
    for call in calls:
        with pytest.raises(InputError, match="NaN or infinite"):
            call("w1 w2")
