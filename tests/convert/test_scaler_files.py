"""Pipelines of scalers, and statistics under common key names, against scikit-learn and NumPy."""

import json

import numpy as np
import pandas as pd
import pytest
import sklearn
from companion_files import FORMS, saved
from sklearn.callback import ProgressBar
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    PowerTransformer,
    RobustScaler,
    StandardScaler,
)

from edgernn import EdgeRNNError
from edgernn_build.converter.loading.companions.scalers import read_scaler

TRAINING = pd.DataFrame(np.random.default_rng(0).normal([20, -3, 900], [4, 1, 50], (30, 3)), columns=["t", "a", "p"])
SAMPLES = (TRAINING - TRAINING.mean()) * 3 + TRAINING.mean()  # exceeds the training range, so that a clip applies
MEAN, STD, MIN, MAX = (getattr(TRAINING, name)().tolist() for name in ("mean", "std", "min", "max"))
STANDARDIZED = ((SAMPLES - MEAN) / STD).to_numpy()
MIN_MAX = MinMaxScaler().fit(TRAINING)
NORMALIZED = MIN_MAX.transform(SAMPLES)


def apply_scaler(scaler):
    values = (SAMPLES[scaler.columns or SAMPLES.columns].to_numpy() - scaler.offset) / scaler.scale
    return np.clip(values, scaler.lower, scaler.upper) if scaler.lower else values


def write_json(document, directory):
    (directory / "scaler.json").write_text(json.dumps(document))
    return directory / "scaler.json"


@pytest.mark.parametrize(
    "transformer",
    [
        MinMaxScaler((-1, 2), clip=True),
        MaxAbsScaler(clip=True),
        StandardScaler().set_output(transform="pandas"),
        make_pipeline(StandardScaler(), MinMaxScaler((-1, 1))),
        make_pipeline("passthrough", RobustScaler(), None, FunctionTransformer(), make_pipeline(MaxAbsScaler())),
        make_pipeline(MinMaxScaler(clip=True), StandardScaler()),
        make_pipeline(MaxAbsScaler(clip=True), RobustScaler(), MinMaxScaler((2, 5), clip=True)),
        make_column_transformer((MinMaxScaler(clip=True), ["t"]), (StandardScaler(), [1]), remainder="passthrough"),
        make_column_transformer((RobustScaler(), make_column_selector("t|p")), (StandardScaler(), [])),
        make_pipeline(make_column_transformer((MaxAbsScaler(), slice(0, 2)), remainder=RobustScaler()), MinMaxScaler()),
    ],
    ids=lambda transformer: type(transformer).__name__,
)
def test_transformer_matches_scikit_learn(transformer, tmp_path):
    expected = transformer.fit(TRAINING).transform(SAMPLES)
    for form in FORMS:
        scaler = read_scaler(saved(transformer, form, tmp_path / "scaler"))
        np.testing.assert_allclose(apply_scaler(scaler), expected, atol=1e-9, err_msg=form)
        assert scaler.columns in (["t", "a", "p"], ["t", "p"])


def test_callbacks_and_metadata_requests_are_skipped(tmp_path):
    with sklearn.config_context(enable_metadata_routing=True):
        transformer = StandardScaler().set_fit_request(sample_weight=True).set_callbacks(ProgressBar()).fit(TRAINING)
    for form in FORMS:
        scaler = read_scaler(saved(transformer, form, tmp_path / "scaler"))
        np.testing.assert_allclose(apply_scaler(scaler), transformer.transform(SAMPLES), err_msg=form)


@pytest.mark.parametrize(
    ("transformer", "cause"),
    [
        (make_pipeline(PowerTransformer(), MinMaxScaler()), "PowerTransformer"),
        (make_pipeline(FunctionTransformer(np.arcsinh), MinMaxScaler()), r"FunctionTransformer\(func=arcsinh\)"),
        (Pipeline([("nothing", "passthrough")]), "has no scaler"),
        (ColumnTransformer([("last", MinMaxScaler(), ["p"])], remainder="passthrough"), r"reorders.*'p', 't', 'a'"),
    ],
)
@pytest.mark.parametrize("form", ["live", "pickle 5", "joblib zlib"])
def test_unsupported_step_is_named(transformer, cause, form, tmp_path):
    with pytest.raises(EdgeRNNError, match=cause):
        read_scaler(saved(transformer.fit(TRAINING), form, tmp_path / "scaler"))


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"mean": MEAN, "std": STD, "max_length": 9}, STANDARDIZED),
        ({"mean_": MEAN, "scale_": STD, "with_mean": True, "with_std": True}, STANDARDIZED),
        ({"mean_": MEAN, "with_std": False}, STANDARDIZED * STD),
        ({"X_Mean": [[MEAN]], "X_Std": [[STD]]}, STANDARDIZED),
        ({"scaler": {"means": MEAN, "variance": np.square(STD).tolist()}, "window": 24}, STANDARDIZED),
        ({"median": MEAN, "iqr": STD}, STANDARDIZED),
        ({"type": "z-score", "mean": MEAN, "std": STD, "min": MIN, "max": MAX}, STANDARDIZED),
        ({"mean": TRAINING.mean().to_dict(), "std": TRAINING.std()[::-1].to_dict()}, STANDARDIZED),
        (TRAINING.agg(["mean", "std"]).to_dict(), STANDARDIZED),
        ({"min": MIN, "max": MAX}, NORMALIZED),
        ({"minValue": MIN, "maxValue": MAX, "featureRange": [-1, 1]}, NORMALIZED * 2 - 1),
        ({"min": MIN_MAX.min_.tolist(), "scale": MIN_MAX.scale_.tolist()}, NORMALIZED),
        ({"min": MIN, "max": MAX, "scale": MIN_MAX.scale_.tolist()}, NORMALIZED),
        ({"data_min": MIN, "data_range": MIN_MAX.data_range_.tolist(), "clip": True}, NORMALIZED.clip(0, 1)),
        ({"max_abs": MAX}, SAMPLES / MAX),
    ],
)
def test_json_key_names(document, expected, tmp_path):
    np.testing.assert_allclose(apply_scaler(read_scaler(write_json(document, tmp_path))), expected, atol=1e-9)


@pytest.mark.parametrize(
    "document",
    [
        {"mean": MEAN, "std": STD, "min": MIN, "max": MAX},
        {"min": MIN, "max": MAX, "scale": STD},
        {"offset": MEAN, "scale": STD},
        {"x_mean": MEAN, "x_std": STD, "y_mean": 1, "y_std": 2},
        {"x": {"mean": 0, "std": 1}, "y": {"mean": 1, "std": 2}},
        {"type": "MinMaxScaler", "mean": MEAN, "std": STD},
    ],
)
def test_ambiguous_json_error_lists_accepted_keys(document, tmp_path):
    with pytest.raises(EdgeRNNError, match="JSON with the keys scale_ and min_"):
        read_scaler(write_json(document, tmp_path))


def test_statistics_from_pandas_and_npz(tmp_path):
    statistics = TRAINING.agg(["mean", "std"])
    for source in ({"mean": TRAINING.mean(), "std": TRAINING.std()}, statistics, statistics.T):
        for form in ("live", "pickle 5"):
            scaler = read_scaler(saved(source, form, tmp_path / "scaler"))
            np.testing.assert_allclose(apply_scaler(scaler), STANDARDIZED)
            assert scaler.columns == ["t", "a", "p"]
    np.savez_compressed(tmp_path / "scaler.npz", mean=MEAN, std=STD)
    np.testing.assert_allclose(apply_scaler(read_scaler(tmp_path / "scaler.npz")), STANDARDIZED)
