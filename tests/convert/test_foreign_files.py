"""Errors name the format of a wrong file, and reject an expanding file in bounded memory."""

import gzip
import io
import json
import pickle
import subprocess
import sys
import warnings
import zipfile
from compression import zlib
from pathlib import Path

import h5py
import pytest
from sklearn.preprocessing import LabelEncoder, MinMaxScaler

from edgernn import EdgeRNNError
from edgernn_build import load_keras
from edgernn_build.backend import keras, tf
from edgernn_build.converter.loading.companions.labels import read_labels
from edgernn_build.converter.loading.companions.scalers import read_scaler
from edgernn_build.converter.loading.companions.tokenizers import TextSettings, read_vocabulary

ARTIFACT = Path(__file__).parents[2] / "artifacts" / "forecast"
COMPANION_READERS = (read_labels, read_scaler, lambda path: read_vocabulary(path, TextSettings()))


def create_zip(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def create_tflite_model():
    function = tf.function(tf.tanh).get_concrete_function(tf.TensorSpec((1, 2)))
    return tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert()


@pytest.fixture(scope="module")
def model_members(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.keras"
    keras.Sequential([keras.Input((3, 1)), keras.layers.GRU(7)]).save(path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


FOREIGN_FILES = {
    "ONNX model": (ARTIFACT / "model.onnx").read_bytes,
    "TensorFlow Lite": create_tflite_model,
    "PyTorch": lambda: create_zip({"model/data.pkl": pickle.dumps({}), "model/version": "3"}),
    "a PyTorch file": lambda: pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(1001, 2),
    "safetensors": lambda: (2).to_bytes(8, "little") + b"{}",
    "manifest of an edgernn artifact": (ARTIFACT / "manifest.json").read_bytes,
    "TensorFlow.js": lambda: b'{"modelTopology": {}, "weightsManifest": []}',
    "Git LFS pointer.*git lfs pull": lambda: b"version https://git-lfs.github.com/spec/v1\n",
    "HTML page": lambda: b"\n\n<!DOCTYPE html>\n<html></html>\n",
    "ZIP archive of.*extract it": lambda: create_zip({"models/a.h5": ""}),
}


@pytest.mark.parametrize("description", FOREIGN_FILES)
def test_foreign_format_is_named_in_every_position(description, tmp_path):
    (tmp_path / "a.h5").write_bytes(FOREIGN_FILES[description]())
    for read_file in (load_keras, *COMPANION_READERS):
        with pytest.raises(EdgeRNNError, match=f"it is .*{description}"):
            read_file(tmp_path / "a.h5")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pickle.dumps(MinMaxScaler(), 0), "pickle of a scikit-learn scaler.*--scaler"),
        (zlib.compress(pickle.dumps(LabelEncoder())), "label encoder.*--labels"),
        (pickle.dumps({"weights": [1]}, 1), "a pickle"),
        (b'{"class_name": "Tokenizer", "config": {}}', "Tokenizer.*--tokenizer"),
        (b'{"mean": [0], "std": [1]}', "scaler.*--scaler"),
        (b"cat\ndog\n", "text file, such as labels"),
        (gzip.compress(b"\x89HDF\r\n\x1a\n"), "HDF5.*compressed with gzip; decompress"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_companion_passed_as_model_is_named(data, cause, tmp_path):
    (tmp_path / "a.keras").write_bytes(data)
    with pytest.raises(EdgeRNNError, match=cause):
        load_keras(tmp_path / "a.keras")


def test_artifact_passed_as_model_is_named():
    with pytest.raises(EdgeRNNError, match="an edgernn artifact"):
        load_keras(ARTIFACT)


def test_model_passed_as_companion_is_named(model_members, tmp_path):
    files = {
        "a Keras model;": create_zip(model_members),
        "an HDF5 file": model_members["model.weights.h5"],
        "the architecture of a Keras model": model_members["config.json"],
    }
    for description, data in files.items():
        (tmp_path / "a").write_bytes(data)
        for read_file in COMPANION_READERS:
            with pytest.raises(EdgeRNNError, match=f"it is {description}"):
                read_file(tmp_path / "a")


def test_loading_does_not_replace_warning_filters(tmp_path):
    observed_filters = []

    class RecordingLayer(keras.layers.Identity):
        def __init__(self, **arguments):
            observed_filters.append(list(warnings.filters))
            super().__init__(**arguments)

    keras.Sequential([keras.Input((1,)), RecordingLayer()]).save(tmp_path / "a.keras")
    expected_filters = list(warnings.filters)
    load_keras(tmp_path / "a.keras", {"RecordingLayer": RecordingLayer})
    assert observed_filters[1:] == [expected_filters]


READ_UNDER_LIMITS = """
import json, os, resource, sys
from edgernn import EdgeRNNError
from edgernn_build import load_keras
from edgernn_build.converter.loading.companions.labels import read_labels

load_keras(sys.argv[1])  # starts TensorFlow's threads, whose stacks count as address space
used_bytes = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + (400 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
errors = {}
for path in sys.argv[2:]:
    try:
        (load_keras if path.endswith((".keras", ".h5")) else read_labels)(path)
    except EdgeRNNError as error:
        errors[os.path.basename(path)] = str(error)
print(json.dumps(errors))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="uses /proc and RLIMIT_AS")
def test_expanding_files_are_rejected_in_bounded_memory(model_members, tmp_path):
    doubling, cycle = ["a"], []
    for _ in range(40):
        doubling = [doubling, doubling] * 50
    cycle.append(cycle)
    with h5py.File(sparse_weights := io.BytesIO(), "w") as file:
        file.create_dataset("kernel", (10**5, 10**5), "f4")
    zeros = bytes(32 << 20)
    huge_config = model_members["config.json"].replace(b'"units": 7', b'"units": 50000')
    files = {
        "references.pkl": (pickle.dumps([b"x" * 10**6] * 10**4), "10,000,000 values"),
        "doubling.pkl": (pickle.dumps(doubling), "10,000,000 values"),
        "cycle.pkl": (pickle.dumps(cycle), "contains itself"),
        "range.pkl": (pickle.dumps(range(10**12)), "10,000,000 values"),
        "lists.json.z": (zlib.compress(b"[" + b"[]," * 2_000_000 + b"[]]"), "10,000,000 values"),
        "nested.json": (b"[" * 10**6, "nested too deeply"),
        "lines.txt.gz": (gzip.compress(b"a\n" * 4_000_000, 1), "10,000,000 values"),
        "wide.csv": ((b"a," * 10**5 + b"\n") * 2 + b"a,1\n" * 10**5, "10,000,000 values"),
        "zeros.gz": (gzip.compress(zeros) * 100, "expands to over"),
        "zeros.npz": (create_zip({"a.npy": zeros}), "expands to over"),
        "zeros.keras": (create_zip(model_members | {"model.weights.h5": zeros}), "expands to over"),
        "bzip2.keras": (create_zip(model_members, zipfile.ZIP_BZIP2), "other than DEFLATE"),
        "sparse.h5": (sparse_weights.getvalue(), "expands to over"),
        "sparse.keras": (create_zip(model_members | {"model.weights.h5": sparse_weights.getvalue()}), "expands to"),
        "units.keras": (create_zip(model_members | {"config.json": huge_config}), "architecture declares at least"),
    }
    for name, (data, _) in files.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "valid.keras").write_bytes(create_zip(model_members))
    command = [sys.executable, "-c", READ_UNDER_LIMITS, *(tmp_path / name for name in ["valid.keras", *files])]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr[-2000:]
    errors = json.loads(process.stdout)
    assert {name: errors.get(name) for name, (_, cause) in files.items() if cause not in errors.get(name, "")} == {}
