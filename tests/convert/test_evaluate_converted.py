"""`evaluate`, `predict --input` and `--held-out` on converted models, compared with Keras and scikit-learn."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from random_models import L, eager, randomise
from sklearn.preprocessing import StandardScaler

from edgernn import EdgeRNNError
from edgernn_build import convert
from edgernn_build.backend import keras

RANDOM = np.random.default_rng(0)
WEATHER = pd.DataFrame(
    RANDOM.normal([20, 60, 1000], [2, 10, 30], (30, 3)), columns=["temperature", "humidity", "pressure"]
)


def build_model(input_shape, *layers, **input_options):
    return randomise(keras.Sequential([keras.Input(input_shape, **input_options), *layers]))


def slide_windows(values, length):
    return sliding_window_view(np.asarray(values), length, axis=0).transpose(0, 2, 1)


@pytest.fixture
def run_json(cli):
    def run_command(*arguments, **settings):
        result = cli(*arguments, "--json", **settings)
        assert result.exit_code == 0, result.stderr
        if arguments[0] == "evaluate":
            return json.loads(result.stdout)
        return [json.loads(line) for line in result.stdout.splitlines()]

    return run_command


def test_each_target_is_compared_with_its_own_column_over_the_horizon(run_json, cli, tmp_path):
    model = build_model((5, 3), L.SimpleRNN(4), L.Dense(4), L.Reshape((2, 2)))
    scaler, targets = StandardScaler().fit(WEATHER), ["pressure", "temperature"]
    convert(model, tmp_path / "model", scaler=scaler, target=targets)
    WEATHER.iloc[:, ::-1].to_csv(tmp_path / "weather.csv", index=False)
    [outputs] = eager(model, slide_windows(scaler.transform(WEATHER), 5)[:-2].astype(np.float32))
    truth = slide_windows(WEATHER[targets], 2)[5:]
    errors = abs(outputs * scaler.scale_[[2, 0]] + scaler.mean_[[2, 0]] - truth)
    baseline_errors = abs(WEATHER[targets].to_numpy()[4:-2, None] - truth)
    np.savez(tmp_path / "weather.npz", x=slide_windows(WEATHER, 5)[:-2], y=truth)
    for name in ("weather.csv", "weather.npz"):
        report = run_json("evaluate", tmp_path / "model", tmp_path / name)
        assert [entry["channel"] for entry in report["channels"]] == targets
        for metric, expected in (("mean_absolute_error", errors), ("last_value_error", baseline_errors)):
            for key, axes in (("steps", (0, 2)), ("channels", (0, 1))):
                assert [entry[metric] for entry in report[key]] == pytest.approx(expected.mean(axes), rel=1e-4)
    result = cli("evaluate", tmp_path / "model", tmp_path / "weather.csv", "--label-column", "pressure")
    assert "name one for each" in result.stderr


@pytest.mark.parametrize("options", [[], ["--label-column", "pressure"]])
def test_a_target_that_is_not_an_input(options, run_json, tmp_path):
    model, table = build_model((5, 1), L.SimpleRNN(4), L.Dense(1)), WEATHER[["temperature", "pressure"]]
    scaler = StandardScaler().fit(table)
    convert(model, tmp_path / "model", scaler=scaler, target="pressure")
    WEATHER.to_csv(tmp_path / "weather.csv", index=False)
    [outputs] = eager(model, slide_windows(scaler.transform(table)[:-1, :1], 5).astype(np.float32))
    expected = abs(outputs[:, 0] * scaler.scale_[1] + scaler.mean_[1] - table["pressure"][5:]).mean()
    report = run_json("evaluate", tmp_path / "model", tmp_path / "weather.csv", *options)
    assert report["mean_absolute_error"] == pytest.approx(expected, rel=1e-4)


def test_no_printed_table_hides_a_channel_or_a_timestep(cli, tmp_path):
    model = build_model((48, 7), L.SimpleRNN(7, return_sequences=True))
    convert(model, tmp_path / "model", output="values")
    inputs = RANDOM.normal(size=(4, 48, 7)).astype(np.float32)
    targets = eager(model, inputs)[0].copy()
    targets[:, 2, 5] += 336
    np.savez(tmp_path / "data.npz", x=inputs, y=targets)
    text = cli("evaluate", tmp_path / "model", tmp_path / "data.npz").stdout
    rows = [line.split()[:2] for line in text.splitlines()]
    assert ["3-4", "24.000"] in rows or ["3-4", "24.0000"] in rows
    assert ["5", "7.000"] in rows
    assert "is 48.00, at step 3." in text
    np.savez(tmp_path / "data.npz", x=inputs, y=targets.transpose(0, 2, 1))
    assert "targets have shape (7, 48)" in cli("evaluate", tmp_path / "model", tmp_path / "data.npz").stderr


@pytest.mark.parametrize("return_sequences", [False, True])
def test_a_stateful_forecaster_carries_its_state(return_sequences, run_json, tmp_path):
    layer = L.SimpleRNN(1, activation="linear", stateful=True, return_sequences=return_sequences)
    model = keras.Sequential([keras.Input((1, 1), batch_size=1), layer])
    model.set_weights([np.array([[0.01]]), np.array([[0.99]]), np.zeros(1)])
    convert(model, tmp_path / "model", output="values")
    series = 10 + np.sin(np.arange(300) / 5)
    np.savetxt(tmp_path / "series.csv", series, header="value", comments="")
    np.savez(tmp_path / "series.npz", x=series[:-1, None, None], y=series[1:])
    errors = abs(np.convolve(series, 0.01 * 0.99 ** np.arange(300))[:299] - series[1:])
    for name, options, expected in (
        ("series.csv", [], errors),
        ("series.csv", ["--window", 50, "--hop", 7], errors[49::7]),
        ("series.npz", [], errors),
    ):
        report = run_json("evaluate", tmp_path / "model", tmp_path / name, *options)
        assert report["rows"] == len(expected)
        assert report["mean_absolute_error"] == pytest.approx(expected.mean(), rel=1e-4)


@pytest.mark.parametrize(("length", "stateful"), [(1, False), (5, False), (None, False), (5, True)])
def test_predict_gives_a_result_for_each_input_that_evaluate_scores(length, stateful, run_json, tmp_path):
    layers = [L.SimpleRNN(4, stateful=stateful), L.Dense(2, "softmax")]
    inputs = keras.Input((length, 3), batch_size=1 if stateful else None)
    model, scaler = randomise(keras.Model(inputs, layers[1](layers[0](inputs)))), StandardScaler().fit(WEATHER)
    convert(model, tmp_path / "model", scaler=scaler, labels=["dry", "wet"])
    table = WEATHER.assign(recording=np.repeat([1, 2], 15), label=np.repeat(["wet", "dry"], 15))
    table.to_csv(tmp_path / "weather.csv", index=False)
    windows = scaler.transform(WEATHER).astype(np.float32).reshape(-1, 1, length or 15, 3)
    expected = []
    for index, window in enumerate(windows):
        if index in (0, len(windows) // 2):
            layers[0].reset_state()
        expected.append(float(model(window)[0, 1]))
    for source in (["--input", tmp_path / "weather.csv"], ["--input", "-"], [tmp_path / "weather.csv"]):
        results = run_json("predict", tmp_path / "model", *source, input=table.to_csv(index=False))
        assert [result["scores"]["wet"] for result in results] == pytest.approx(expected, abs=1e-5)
    accuracy = np.mean((np.array(expected) > 0.5) == np.repeat([True, False], len(windows) // 2))
    report = run_json("evaluate", tmp_path / "model", tmp_path / "weather.csv")
    assert (report["rows"], report["accuracy"]) == (len(windows), accuracy)


def test_a_masked_classifier_is_scored_on_whole_padded_sequences(run_json, tmp_path):
    model = build_model((20, 3), L.Masking(), L.SimpleRNN(4), L.Dense(2, "softmax"))
    scaler = StandardScaler().fit(WEATHER)
    convert(model, tmp_path / "model", scaler=scaler, labels=["dry", "wet"], padding="post")
    WEATHER.assign(label=["dry"] * 12 + ["wet"] * 18).to_csv(tmp_path / "weather.csv", index=False)
    sequences = keras.utils.pad_sequences(np.split(scaler.transform(WEATHER), [12]), 20, "float32", "post")
    [expected] = eager(model, sequences)
    results = run_json("predict", tmp_path / "model", "--input", tmp_path / "weather.csv")
    assert [result["scores"]["wet"] for result in results] == pytest.approx(expected[:, 1], abs=1e-5)
    report = run_json("evaluate", tmp_path / "model", tmp_path / "weather.csv")
    assert (report["rows"], report["accuracy"]) == (2, np.mean(expected.argmax(axis=1) == [0, 1]))


def test_held_out_is_scaled_like_the_input_of_predict(tmp_path):
    classes = np.arange(200) % 2
    readings = np.full((200, 2, 64), 1000.0)
    readings[:, :, 0] += 10 * (2 * classes[:, None] - 1)
    model = keras.Sequential([keras.Input((2, 64)), L.SimpleRNN(64), L.Dense(2, "softmax")])
    kernel = np.zeros((64, 64))
    kernel[0], kernel[1] = 0.005, 2  # the constant channel sets the int8 scale, and the informative one rounds to 0
    model.set_weights([kernel, np.zeros((64, 64)), np.zeros(64), np.tile([-1.0, 1.0], (64, 1)), np.zeros(2)])
    np.savez(tmp_path / "held_out.npz", x=readings, y=classes)
    options = {"scaler": StandardScaler().fit(readings.reshape(-1, 64)), "labels": ["low", "high"], "budget": 40}
    with pytest.raises(EdgeRNNError, match=r"loses at least [45]\d\.\d\d points"):
        convert(model, tmp_path / "model", compress="int8", held_out=tmp_path / "held_out.npz", **options)


@pytest.mark.parametrize("name", ["texts.csv", "ids.npz"])
def test_held_out_takes_texts_or_token_ids(name, tmp_path):
    layers = [L.Embedding(50, 64, mask_zero=True), L.SimpleRNN(32), L.Dense(2, "softmax")]
    model = build_model((None,), *layers, dtype="int32")
    ids = RANDOM.integers(1, 50, (100, 4)) * (np.arange(4) < RANDOM.integers(1, 5, (100, 1)))
    labels = np.array(["no", "yes"])[eager(model, ids.astype(np.int32))[0].argmax(axis=1)]
    texts = [" ".join(f"w{token_id}" for token_id in row if token_id) for row in ids]
    pd.DataFrame({"text": texts, "label": labels}).to_csv(tmp_path / "texts.csv", index=False)
    np.savez(tmp_path / "ids.npz", x=ids, y=labels)
    options = {"tokenizer": {f"w{index}": index for index in range(1, 50)}, "labels": ["no", "yes"], "budget": 30}
    options |= {"padding": "post", "truncating": "post"}
    manifest = convert(model, tmp_path / "model", compress="both", held_out=tmp_path / name, **options)
    assert (manifest.task, manifest.compression["before"]) == ("text", 1)
    assert manifest.compression["ranks"]
