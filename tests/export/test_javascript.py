"""The JavaScript wrapper accepts and rejects what Python does, and gives the same results."""

from math import inf, nan

import numpy as np
import pytest
from javascript_calls import (
    Call,
    Literal,
    Session,
    approximate,
    assert_same_outcomes,
    call_model,
    call_stream,
    reject_stream,
    run_in_node,
    run_in_python,
)
from random_models import L, keras, randomise

from edgernn_build import convert

WORDS = {"red": 1, "hen": 2, "fox": 3, "cat": 4}
ONE_SCALE = {"scale_": [0.5], "min_": [-0.05]}
PAIRS = [[0.5, 1.0], [-1.0, 2.0], [0.25, 0.0], [1.5, -0.5], [2.0, 1.0], [0.0, -1.0], [1.0, 1.0]]
UNDEFINED = Literal("undefined", None)
NON_NUMBERS = [None, UNDEFINED, "3", ["1", "2"], [1, None], [1, UNDEFINED], Literal("[1, , 3]", [1, None, 3]), {}, []]
NON_TEXTS = [None, UNDEFINED, 5, ["red"], "", "  ", "red " * 25_001]


@pytest.fixture
def compare(tmp_path):
    """Takes an artifact's path, or a Keras model or its layers with the options of `convert`."""

    def compare_sessions(source, *sessions, **options):
        if isinstance(source, list | keras.Model):
            model = keras.Sequential(source) if isinstance(source, list) else source
            convert(randomise(model), source := tmp_path / "model", **options)
        assert_same_outcomes(source, sessions, tmp_path / "site")

    return compare_sessions


def test_forecaster(compare, artifacts):
    valid = [58, [58, 62.5], [[58], [62]], [True, False, 3], np.float32([58, 62]), np.int16([58, 62])]
    valid.append(Literal("BigInt64Array.of(58n, 62n)", [58, 62]))
    invalid = [*NON_NUMBERS, [58, nan], [inf], [1e300], [[1, 2], [3, 4]], [[1], [2, 3]], [[1], 2], [1, [2]], [[[1]]]]
    invalid += [Literal("[[1], , [3]]", [[1], None, [3]]), Literal("Array(100001).fill(1)", [1] * 100_001)]
    invalid.append(Literal("new DataView(new ArrayBuffer(8))", object()))
    compare(
        artifacts / "forecast",
        call_model("predict", valid, invalid),
        call_stream("predict", valid, invalid),
        call_stream("predict", [1, [2, 3], 4, [5, 6, 7, 8], 9], invalid, window=3, hop=2),
        *(reject_stream(**options) for options in [{"hop": 2}, {"window": 0}, {"window": 2.5}]),
        reject_stream(window=2, stateful=True),
    )


def test_image_classifier(compare, artifacts):
    stroke = np.zeros((28, 28), np.uint8)
    stroke[4:24, 14] = 1
    flat = Literal(f"Uint8ClampedArray.from({(stroke * 255).ravel().tolist()})", stroke * 255)
    valid = [stroke * 255, stroke * np.float32(0.9), (stroke * 200).tolist(), stroke.astype(bool).tolist(), flat]
    valid += [stroke.astype(np.int32) * 255, (stroke * 0.5)[..., None].tolist(), stroke * 0]
    invalid = [stroke, stroke * 255.0, stroke / 255, stroke[1:] * 255, stroke * -0.5, stroke.astype(np.int16) * 300]
    rows = [stroke[0], stroke[1:20] * 255, stroke[20:] * 0.5, stroke[5] * 255]
    compare(
        artifacts / "mnist-gru",
        call_model("predict", valid, [*invalid, *NON_NUMBERS]),
        call_stream("predict", rows, [stroke[5] * 255.0, stroke[5, 1:]]),
        call_stream("predict", rows, stateful=True),
        call_model("run", [stroke * 0.5, stroke], [stroke[1:]]),
    )


def test_a_stateful_export_changes_only_the_default_stream(artifacts, tmp_path):
    rows = [np.full((20, 28), 0.5), np.full((20, 28), 0.1)]
    python_sessions = [call_stream("predict", rows, stateful=True), call_stream("predict", rows)]
    node_sessions = [call_stream("predict", rows), call_stream("predict", rows, stateful=False)]
    actual = run_in_node(artifacts / "mnist-gru", node_sessions, tmp_path, stateful=True)
    assert actual == approximate(run_in_python(artifacts / "mnist-gru", python_sessions))
    wrapper = (tmp_path / "mnist_gru.mjs").read_text()
    assert [part for part in ("ImageTask", "TextTask", "parseDates", "decodeForecast") if part in wrapper] == [
        "ImageTask"
    ]


def test_text_classifier_with_subwords(compare, artifacts):
    texts = ["Area Man Wins ‘Nothing’ — again", "senate passes xyzzy bill", "constructor __proto__ \U0001f600"]
    compare(
        artifacts / "sarcasm",
        call_model("predict", texts, NON_TEXTS),
        call_model("run", [texts[0], [5, 7], np.int32([5, 7]), [5.0, True]], [[5, 1.5], [-1], [2**32 + 5], [5, None]]),
        call_model("run", [], [Literal("[5, , 7]", [5, None, 7]), np.float32([5, nan]), np.int32([10**9]), []]),
        call_stream("predict", ["area", "man wins", "", "nothing xyzzy"], [5], window=2),
    )


def test_character_classifier(compare, artifacts):
    parts = ["To be ", " or", " ", "not § to be"]
    compare(artifacts / "quotes", call_model("predict", parts[:2], NON_TEXTS), call_stream("predict", parts, [5]))


def test_one_hot_text_in_which_id_0_is_a_character(compare):
    parts = ["bc", "", "a?d", "dcba", "ab"]
    compare(
        [keras.Input((5, 4)), L.GRU(3), L.Dense(1)],
        call_model("predict", ["bc", "a", "abcdabc", "a?b"], ["?"]),
        call_stream("predict", parts, [None]),
        call_stream("predict", parts, stateful=True),
        Session([Call("predict", "?", is_valid=False), Call("predict", "a")], {}),
        tokenizer={"a": 0, "b": 1, "c": 2, "d": 3},
        labels=["no", "yes"],
        output="logits",
        padding="pre",
        truncating="post",
    )


@pytest.mark.parametrize("labels", [["a", "b", "c", "d", "e"], None], ids=["tagger", "language model"])
def test_an_output_for_each_token(labels, compare):
    parts = ["red hen", "dog", "fox dog fox", "hen red fox cat cat red"]
    compare(
        [keras.Input((4,)), L.Embedding(5, 3), L.GRU(3, return_sequences=True), L.Dense(5, "softmax")],
        call_model("predict", ["red hen", parts[-1]], ["dog"]),
        call_stream("predict", parts, [5]),
        call_stream("predict", parts, stateful=True),
        call_stream("run", [[1, 2], [3], [4, 4, 1]], [[5]]),
        tokenizer=WORDS,
        labels=labels,
        padding="pre",
        truncating="pre",
    )


@pytest.mark.parametrize(
    ("has_timestep_outputs", "options"),
    [
        (False, {"labels": ["a", "b", "c"], "output": "logits"}),
        (True, {"labels": ["a", "b"], "output": "logits", "decode": "ctc"}),
        (True, {"output": "values"}),
    ],
    ids=["classifier", "ctc", "values"],
)
def test_a_fixed_length_of_several_channels(has_timestep_outputs, options, compare):
    chunks = [PAIRS[0], PAIRS[1:2], np.float64(PAIRS[2]), PAIRS[3:], PAIRS[0]]
    invalid = [*NON_NUMBERS, 5, [1, 2, 3], [1, 2, 3, 4, 5, 6], [[1, 2], [3]], [[1, 2, 3], [4, 5, 6]], [[1, nan]]]
    flat = Literal(f"Float32Array.from({PAIRS[:3]}.flat())", PAIRS[:3])
    mixed_calls = [Call("predict", PAIRS[0]), Call("run", PAIRS[:1], is_valid=False), Call("reset")]
    mixed_calls += [Call("run", PAIRS[:1]), Call("predict", PAIRS[0], is_valid=False)]
    compare(
        [keras.Input((3, 2)), L.GRU(3, return_sequences=has_timestep_outputs), L.Dense(3)],
        call_model("predict", [PAIRS[:3], flat], [*invalid, PAIRS[:2]]),
        Session([Call("predict", PAIRS, is_valid=options.get("output") == "values")]),
        call_model("run", [PAIRS[:3], flat], [PAIRS, [[1e39, 0]] * 3]),
        call_stream("predict", chunks, invalid),
        call_stream("predict", chunks, invalid, stateful=True),
        call_stream("predict", chunks, window=3, hop=2),
        call_stream("run", [PAIRS[:1], PAIRS[1:]], [[[1, inf]]]),
        call_stream("run", [PAIRS[:1], PAIRS[1:], PAIRS[:1]], window=3),
        Session(mixed_calls, {}),
        reject_stream(window=2),
        **options,
    )


@pytest.mark.parametrize("shape", [(1, 3), (3,)], ids=str)
def test_a_window_of_one_series_without_a_channel_axis(shape, compare):
    compare(
        [keras.Input(shape), L.Reshape((1, 3)), L.GRU(3), L.Dense(1)],
        call_model(
            "predict", [[1, 2, 3], [[1, 2, 3]], [[1], [2], [3], [4]], np.float32([1, 2, 3, 4, 5, 6])], [[1, 2], 1]
        ),
        call_stream("predict", [1, [2], [[3], [4]], [4, 5, 6], 7], [[nan, 1, 2], PAIRS]),
        scaler=ONE_SCALE,
        target=0,
    )


def test_a_scaler_of_flattened_windows(compare):
    chunks = [PAIRS[0], PAIRS[1:3], PAIRS[3], PAIRS]
    compare(
        [keras.Input((3, 2)), L.GRU(3), L.Dense(1)],
        call_model("predict", [PAIRS[:3], PAIRS], [PAIRS[:2]]),
        call_stream("predict", chunks, [[1, 2, 3], [nan, 1]]),
        call_stream("predict", chunks, [[1, 2, 3]], window=3, hop=2),
        scaler={"scale_": [0.5, 1, 2, 0.25, 1, 3], "min_": [0, 1, 0, -1, 2, 0]},
        output="values",
    )


@pytest.mark.parametrize("padding", ["pre", "post"])
def test_a_masked_sequence_is_padded(padding, compare):
    compare(
        [keras.Input((4, 2)), L.Masking(), L.GRU(3, return_sequences=True), L.Dense(3, "softmax")],
        call_model("predict", [PAIRS[:1], PAIRS[:3], PAIRS[:4], [[0, 0], *PAIRS[:2]]], [PAIRS, [], [[1, nan]]]),
        call_stream("predict", [PAIRS[0], PAIRS[1:]]),
        scaler={"scale_": [0.5, 2], "min_": [1, -1]},
        labels=["a", "b", "c"],
        padding=padding,
    )


def test_inputs_of_a_dynamic_and_a_fixed_length(compare):
    inputs = [keras.Input((None, 2), name="a"), keras.Input((3, 2), name="b"), keras.Input((2,), name="c")]
    sequence = L.GRU(2, return_sequences=True)(inputs[0], initial_state=inputs[2])
    summary = L.Flatten()(L.GRU(2, return_sequences=True)(inputs[1]))
    valid = [[PAIRS, PAIRS[:3], [1, 2]], {"c": [1, 2], "b": PAIRS[:3], "a": PAIRS[:1]}]
    invalid = [[PAIRS, PAIRS, [1, 2]], [PAIRS, PAIRS[:3]], [PAIRS, PAIRS[:3], [1]], {"a": PAIRS, "b": PAIRS[:3]}]
    compare(
        keras.Model(inputs, [sequence, summary]), call_model("run", valid, invalid), call_model("predict", [], [PAIRS])
    )


def test_a_stream_with_an_initial_state(compare):
    inputs = [keras.Input((None, 2)), keras.Input((2,))]
    chunks = [[PAIRS[:2], [1, 2]], [PAIRS[2:], [1, 2]], [PAIRS[:2], [0, 1]]]
    compare(
        keras.Model(inputs, L.GRU(2)(inputs[0], initial_state=inputs[1])), call_stream("run", chunks, [[PAIRS, [1]]])
    )


@pytest.mark.parametrize("options", [{"labels": ["a", "b"], "output": "logits"}, {"output": "values"}], ids=str)
def test_a_non_finite_output_is_an_error(options, compare):
    layers = [keras.Input((None, 1)), L.Activation("exponential"), L.SimpleRNN(4, activation="linear"), L.Dense(2)]
    calls = [Call("predict", [1, 2]), Call("predict", 1000, False), Call("predict", 1, False), Call("predict", 2)]
    compare(layers, call_model("predict", [[1, 2]], [[1000, 1000]]), Session(calls, {"window": 2}), **options)
