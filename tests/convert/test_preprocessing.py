"""Scalers, column names and padding, against scikit-learn and eager Keras."""

import joblib
import numpy as np
import pandas as pd
import pytest
from random_models import L, randomise
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

import edgernn
from edgernn import EdgeRNNError, InputError
from edgernn.artifact.graphs import Tensor
from edgernn_build import convert
from edgernn_build.backend import keras
from edgernn_build.converter.loading.companions.scalers import read_scaler
from edgernn_build.converter.units import series_of

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal([20, 60, 900], [5, 10, 200], (30, 3)), columns=["a", "b", "cost"])
VALUES = TABLE[["a", "b"]].to_numpy()
WORDS = {"red": 1, "hen": 2, "jay": 3}


def build_model(shape, *layers):
    keras.utils.set_random_seed(0)
    return randomise(keras.Sequential([keras.Input(shape), *layers]))


def run_keras(model, sample):
    return np.asarray(model(np.array([sample], "float32")))[0]


def convert_and_load(model, directory, **options):
    convert(model, directory / "model", **options)
    return edgernn.load(directory / "model")


def assert_values(result, expected):
    np.testing.assert_allclose(result.values, expected, rtol=1e-5, atol=1e-5)


def derive_series(input_shape, output_shape, scaler=None, target=None, target_scaler=None, columns=()):
    x, y = Tensor("x", "float32", [None, *input_shape]), Tensor("y", "float32", [None, *output_shape])
    scaler, target_scaler = (None if item is None else read_scaler(item) for item in (scaler, target_scaler))
    return series_of(x, y, scaler, target, target_scaler, list(columns))


NAMED = StandardScaler().fit(TABLE)
UNNAMED = StandardScaler().fit(TABLE.to_numpy())
COST = StandardScaler().fit(TABLE[["cost"]])
A_MEAN, B_MEAN, COST_MEAN = TABLE.mean()


@pytest.mark.parametrize(
    ("shapes", "options", "input_offset", "output_offset", "target_columns", "target_indices"),
    [
        (((4, 2), (1,)), (NAMED, "A", None, ["b", "a"]), [B_MEAN, A_MEAN], [A_MEAN], ["a"], [1]),
        (((4, 2), (2,)), (NAMED, "all", None, ["b", "a"]), [B_MEAN, A_MEAN], [B_MEAN, A_MEAN], ["b", "a"], [0, 1]),
        (((4, 2), (1,)), (NAMED, "cost", None, []), [A_MEAN, B_MEAN], [COST_MEAN], ["cost"], []),
        (((4, 1), (1,)), (NAMED, "b", None, ["b"]), [B_MEAN], [B_MEAN], ["b"], [0]),
        (((4, 3), (1,)), (UNNAMED, "y", None, ["x", "y", "z"]), [A_MEAN, B_MEAN, COST_MEAN], [B_MEAN], ["y"], [1]),
        (((4, 2), (1,)), (UNNAMED, "y", None, ["x", "y", "z"]), [A_MEAN, COST_MEAN], [B_MEAN], ["y"], []),
        (((4, 2), (1,)), (UNNAMED, 2, None, ["x", "y"]), [A_MEAN, B_MEAN], [COST_MEAN], [], []),
        (((4, 2), (1,)), (COST, "a", None, ["a", "cost"]), [0, COST_MEAN], [0], ["a"], [0]),
        (((4, 2), (1,)), (None, "y", None, ["x", "y"]), [], [], ["y"], [1]),
        (((4, 2), (1,)), (None, None, COST, ["cost", "a"]), [], [COST_MEAN], ["cost"], [0]),
        (((3, 1), (1,)), (UNNAMED, "x", COST, ["x"]), [A_MEAN, B_MEAN, COST_MEAN], [COST_MEAN], ["x"], [0]),
    ],
)
def test_columns_and_targets_select_scaler_columns(
    shapes, options, input_offset, output_offset, target_columns, target_indices
):
    series = derive_series(*shapes, *options)
    assert (series.input_offset, series.output_offset) == (pytest.approx(input_offset), pytest.approx(output_offset))
    assert (series.target_columns, series.target_indices) == (target_columns, target_indices)


@pytest.mark.parametrize(
    ("input_shape", "options", "message"),
    [
        ((4, 3), {"scaler": COST}, "name them all with --columns"),
        ((4, 3), {"columns": ["a", "b"]}, "--columns has 2 names"),
        ((4, 3), {"scaler": NAMED, "columns": ["a", "b", "cots"]}, r"\['cots'\], which the scaler lacks"),
        ((4, 3), {"scaler": NAMED, "columns": ["x", "y", "z"]}, "has none of them"),
        ((4, 2), {"scaler": NAMED, "columns": ["a", "A"]}, "twice"),
        ((3, 1), {"scaler": NAMED, "target": "cost"}, "are not timesteps"),
        ((3, 1), {"scaler": NAMED, "columns": ["cots"]}, "are not timesteps"),
        ((4, 3), {"scaler": UNNAMED, "target": "cost"}, "name them with --columns"),
    ],
)
def test_ambiguous_columns_are_rejected(input_shape, options, message):
    with pytest.raises(EdgeRNNError, match=message):
        derive_series(input_shape, (1,), **options)


def test_command_scales_only_the_named_column(tmp_path, cli):
    network = build_model((4, 3), L.GRU(3), L.Dense(1))
    network.save(tmp_path / "a.keras")
    joblib.dump(COST, tmp_path / "cost.pkl")
    arguments = ["convert", tmp_path / "a.keras", "-o", tmp_path / "model", "--columns", "b,cost,a"]
    assert "pass --scaler" in cli(*arguments).stderr
    assert not (tmp_path / "model").exists()

    assert cli(*arguments, "--scaler", tmp_path / "cost.pkl", "--target", "cost").exit_code == 0
    scaled = TABLE.assign(cost=COST.transform(TABLE[["cost"]]))[["b", "cost", "a"]]
    expected = COST.inverse_transform([run_keras(network, scaled[-4:])])[0]
    assert_values(edgernn.load(tmp_path / "model").predict(TABLE), expected)

    assert cli(*arguments, "--ignore-unused-files").exit_code == 0
    expected = run_keras(network, TABLE[["b", "cost", "a"]][-4:])
    assert_values(edgernn.load(tmp_path / "model").predict(TABLE), expected)


def test_scaler_of_flattened_windows_and_their_target(tmp_path):
    rows = RANDOM.normal(np.arange(7) * 10, np.arange(1, 8), (20, 7))
    scaler, network = StandardScaler().fit(rows), build_model((3, 2), L.GRU(3), L.Dense(1))
    model = convert_and_load(network, tmp_path, scaler=scaler, target=6, columns=["a", "b"])

    def compute_expected(history):
        scaled = scaler.transform([[*history[-3:].ravel(), 0]])[0]
        return run_keras(network, scaled[:6].reshape(3, 2)) * scaler.scale_[6] + scaler.mean_[6]

    for result in [model.predict(VALUES), model.predict(TABLE), *model.predict_batch(VALUES[None, -3:])]:
        assert_values(result, compute_expected(VALUES))
    with pytest.raises(InputError, match="each of 3 timesteps"):
        model.stream(stateful=True).predict(VALUES[0])


def test_target_scaler_of_flattened_outputs(tmp_path):
    scaler = StandardScaler().fit(RANDOM.normal(np.arange(6) * 10, np.arange(1, 7), (20, 6)))
    network = build_model((3, 2), L.GRU(2, return_sequences=True))
    expected = scaler.inverse_transform(run_keras(network, VALUES[:3] / 50).reshape(1, 6)).reshape(3, 2)
    assert_values(convert_and_load(network, tmp_path, target_scaler=scaler).predict(VALUES[:3] / 50), expected)


def test_flat_window_reads_the_newest_values(tmp_path):
    history = VALUES[:, :1]
    scaler, network = MinMaxScaler().fit(history), build_model((4,), L.Reshape((4, 1)), L.GRU(3), L.Dense(1))
    model = convert_and_load(network, tmp_path, scaler=scaler, target=0)
    expected = scaler.inverse_transform([run_keras(network, scaler.transform(history[-4:])[:, 0])])[0]
    items = [history, history[:, 0], TABLE[["a"]], TABLE["a"]]
    for result in [*map(model.predict, items), *model.predict_batch(history.T)]:
        assert_values(result, expected)
        assert result.truncated == 26


def test_clipping_applies_to_its_columns_only(tmp_path):
    steps = [("a", MinMaxScaler((-1, 2), clip=True), [0]), ("b", StandardScaler(), [1])]
    scaler, network = ColumnTransformer(steps).fit(VALUES), build_model((None, 2), L.GRU(3), L.Dense(1))
    model, sample = (
        convert_and_load(network, tmp_path, scaler=scaler, output="values"),
        VALUES[:4] * [[3], [1], [-1], [1]],
    )
    assert_values(model.predict(sample), run_keras(network, scaler.transform(sample)))


def test_stream_of_single_numbers_is_clipped(tmp_path):
    scaler, network = MaxAbsScaler(clip=True).fit([[10.0]]), build_model((None, 1), L.GRU(3), L.Dense(1))
    stream = convert_and_load(network, tmp_path, scaler=scaler, output="values").stream()
    results = [stream.predict(value) for value in (5.0, -30.0, 40.0)]
    assert_values(results[-1], run_keras(network, [[0.5], [-1], [1]]))


def test_padding_bypasses_the_scaler(tmp_path):
    scaler, network = StandardScaler().fit(VALUES), build_model((5, 2), L.Masking(-9.9), L.GRU(3), L.Dense(1))
    model, sample = convert_and_load(network, tmp_path, scaler=scaler, output="values"), VALUES[:3].copy()
    sample[1, 0] = -9.9  # an observation, since the other channel differs
    expected = run_keras(network, np.pad(scaler.transform(sample), [(0, 2), (0, 0)], constant_values=-9.9))
    padded = np.pad(sample, [(1, 1), (0, 0)], constant_values=-9.9)
    items = [sample, padded, padded.astype(np.float32)]
    for result in [*map(model.predict, items), *model.predict_batch(items), model.stream().predict(padded)]:
        assert_values(result, expected)
        assert result.truncated == 0


def test_padding_none_scales_the_mask_value(tmp_path):
    scaler, network = StandardScaler().fit([[0], [4]]), build_model((3, 1), L.Masking(), L.GRU(3), L.Dense(1))
    model = convert_and_load(network, tmp_path, scaler=scaler, output="values", padding="none")
    assert_values(model.predict([0, 3, 0]), run_keras(network, [[-1], [0.5], [-1]]))


def test_padded_timesteps_are_dropped_from_the_output(tmp_path):
    network = build_model((5, 2), L.Masking(), L.Bidirectional(L.GRU(2, return_sequences=True)))
    model, sample = convert_and_load(network, tmp_path), VALUES[:5] / 50
    for result, length in zip([model.predict(sample[:3]), *model.predict_batch([sample[:2], sample])], [3, 2, 5]):
        assert_values(result, run_keras(network, np.pad(sample[:length], [(5 - length, 0), (0, 0)]))[-length:])


def test_padding_side_is_required_if_it_changes_the_output(tmp_path):
    network = build_model((5, 2), L.Masking(), L.GRU(2, return_sequences=True), L.Flatten(), L.Dense(1))
    sample = VALUES[:3] / 50
    with pytest.raises(InputError, match="--padding pre"):
        convert_and_load(network, tmp_path).predict(sample)
    expected = run_keras(network, np.pad(sample, [(2, 0), (0, 0)]))
    assert_values(convert_and_load(network, tmp_path, padding="pre").predict(sample), expected)


def test_unmasked_text_model_needs_the_padded_length(tmp_path):
    network = build_model((None,), L.Embedding(4, 3), L.GRU(3), L.Dense(1))
    options = {"tokenizer": WORDS, "padding": "post", "truncating": "post"}
    with pytest.raises(EdgeRNNError, match="--length, or --padding none"):
        convert(network, tmp_path / "model", **options)
    model = convert_and_load(network, tmp_path, length=4, **options)
    assert_values(model.predict("red hen"), run_keras(network, [1, 2, 0, 0]))


def test_masked_text_model_needs_no_length(tmp_path):
    network = build_model((None,), L.Embedding(4, 3, mask_zero=True), L.GRU(3), L.Dense(1))
    (tmp_path / "words.csv").write_bytes("чай,1\nёж,2\nлес,3\n".encode("koi8-r"))
    options = {"tokenizer": tmp_path / "words.csv", "encoding": "koi8-r", "padding": "pre", "truncating": "pre"}
    assert_values(convert_and_load(network, tmp_path, **options).predict("лес чай"), run_keras(network, [0, 0, 3, 1]))


def test_non_finite_output_is_an_error(tmp_path):
    x = keras.Input((2, 1))
    model = convert_and_load(keras.Model(x, keras.ops.exp(L.Flatten()(x))), tmp_path)
    assert_values(model.predict([0, 1]), [1, np.e])
    with pytest.raises(InputError, match="NaN or infinite"):
        model.predict([0, 200])
    with pytest.raises(InputError, match="NaN or infinite"):
        model.predict_batch(np.array([[0, 1], [0, 200]]))
