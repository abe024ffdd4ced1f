"""Exported code takes readings in their own units, and its JavaScript wrapper answers as `predict` does."""

import json
import subprocess
from dataclasses import asdict

import numpy as np
import pytest
from c_programs import need
from random_models import L, keras, randomise
from sklearn.preprocessing import MinMaxScaler

import edgernn
from edgernn_build import convert

COLUMNS = {"scale_": [0.5, 0.02, 3.0], "min_": [-0.05, -38.0, 1.0]}
ONE = {"scale_": [0.5], "min_": [-0.05]}
CLIPPING_SCALER = MinMaxScaler(clip=True).fit([[0.1, 1900, -0.3], [2.1, 1950, 0.4]])
CASES = {
    "columns read as steps": (
        lambda: [keras.Input((3,)), L.Reshape((3, 1)), L.GRU(3), L.Dense(1)],
        {"scaler": COLUMNS, "output": "values"},
        [2.5, 1901.0, -0.2],
    ),
    "steps given as columns": (
        lambda: [keras.Input((3, 1)), L.GRU(3, return_sequences=True), L.Dense(1), L.Flatten()],
        {"scaler": ONE, "target_scaler": COLUMNS},
        [9, 8, 1, 2, 3],
    ),
    "a reading that scales to padding": (
        lambda: [keras.Input((None, 1)), L.Masking(), L.GRU(3), L.Dense(1)],
        {"scaler": ONE, "target": 0},
        [3, 5, 0.1, 0.1],
    ),
    "padding bypasses the scaler": (
        lambda: [keras.Input((None, 3)), L.Masking(-1.0), L.GRU(3), L.Dense(1)],
        {"scaler": CLIPPING_SCALER, "output": "values"},
        [[-1, -1, -1], [-1, 1950, 0.2], [2, 1800, 5], [-1, -1, -1]],
    ),
    "flattened windows with clipping": (
        lambda: [keras.Input((3, 1)), L.GRU(3), L.Dense(1)],
        {"scaler": CLIPPING_SCALER, "target": 2},
        [9, 1, 1925, 7],
    ),
}


def in_javascript(cli, folder, script):
    need("node", "wasm-ld")
    assert cli("export", folder, "--target", "wasm", "-o", folder.parent).exit_code == 0
    code = f"const model = await (await import(process.argv[1])).load();\nconsole.log(JSON.stringify({script}));"
    return json.loads(subprocess.check_output(["node", "--input-type=module", "-e", code, folder.parent / "model.mjs"]))


def assert_same(found, result):
    for field, value in found.items():
        wanted = asdict(result)[field]
        assert value == (wanted if field in ("labels", "tokens") else pytest.approx(wanted, rel=1e-5, abs=1e-5))


@pytest.mark.parametrize("name", CASES)
def test_scalers(name, cli, tmp_path):
    layers, options, readings = CASES[name]
    convert(randomise(keras.Sequential(layers())), tmp_path / "model", **options)
    found = in_javascript(cli, tmp_path / "model", f"model.predict({readings})")
    assert np.size(found["values"])
    assert_same(found, edgernn.load(tmp_path / "model").predict(readings))


def test_a_tagger_streams_past_its_fixed_length(cli, tmp_path):
    layers = [keras.Input((4,)), L.Embedding(4, 3), L.GRU(3, return_sequences=True), L.Dense(2, "softmax")]
    options = {
        "tokenizer": {"red": 1, "hen": 2, "fox": 3},
        "labels": ["a", "b"],
        "padding": "pre",
        "truncating": "post",
    }
    convert(randomise(keras.Sequential(layers)), tmp_path / "model", **options)
    parts, stream = ["red hen", "fox fox", "hen red fox"], edgernn.load(tmp_path / "model").stream()
    script = f"((stream) => {json.dumps(parts)}.map((part) => stream.predict(part)))(model.stream())"
    for found, part in zip(in_javascript(cli, tmp_path / "model", script), parts, strict=True):
        assert found["tokens"] == part.split()
        assert_same(found, stream.predict(part))
