"""Damaged, hostile and old artifacts."""

import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from tampering import resign

import edgernn
from edgernn import ArtifactError, EdgeRNNError
from edgernn.extras import is_installed
from edgernn.verify import verify

FORMAT_1 = Path(__file__).parent.parent / "fixtures" / "format-1"
TEXT = "The same equations have the same solutions."
FUZZ_CASES = int(os.environ.get("EDGERNN_TEST_FUZZ_CASES", "400"))


@pytest.fixture
def folder(tmp_path):
    """Format 1 has no program, so it loads only on onnxruntime."""
    source = FORMAT_1 if is_installed("onnxruntime") else FORMAT_1.with_name("format-2")
    return Path(shutil.copytree(source, tmp_path / "artifact"))


@pytest.mark.needs_onnxruntime
def test_format_1_opens_whole():
    """This fixture is never rebuilt: every later release must open it."""
    model = edgernn.load(FORMAT_1, device="cpu")
    ids = np.array([model.tokenizer.encode(TEXT)])
    assert model.predict(TEXT).label == "Feynman"
    np.testing.assert_allclose(model.stream().run(ids), model.run(ids), atol=1e-4)
    assert verify(FORMAT_1, "cpu").probes == 11


@pytest.mark.parametrize("file", ["manifest.json", "model.onnx", "few-rows.onnx", "tokenizer.json", "probes.npz"])
@pytest.mark.parametrize("damage", ["missing", "cut", "edited"])
def test_damaged_file_is_refused_by_name(file, damage, folder):
    data = (folder / file).read_bytes()
    edited = data.replace(b"Feynman", b"Feinman") if file == "manifest.json" else data[:-9] + b"123456789"
    (folder / file).write_bytes(data[: len(data) // 2] if damage == "cut" else edited)
    if damage == "missing":
        (folder / file).unlink()
    with pytest.raises(ArtifactError, match=file):
        edgernn.load(folder)


def test_newer_format_is_refused(folder):
    resign(folder, lambda content: content.update(format_version=99, graphs="anything"))
    with pytest.raises(ArtifactError, match=r"format version 99.*upgrade"):
        edgernn.load(folder)


def test_the_card_is_optional_but_verified(folder):
    (folder / "README.md").write_text("edited")
    assert edgernn.load(folder).predict(TEXT).label == "Feynman"
    with pytest.raises(ArtifactError, match=r"README\.md"):
        verify(folder)
    (folder / "README.md").unlink()
    assert verify(folder).error < 1e-5


def test_verify_replays_keras(folder):
    with np.load(folder / "probes.npz") as probes:
        arrays = dict(probes) | {"probe_1_output_0": probes["probe_1_output_0"] + 1e-3}
    np.savez(folder / "probes.npz", **arrays)
    resign(folder)
    with pytest.raises(EdgeRNNError, match="differs from Keras"):
        verify(folder)


@pytest.mark.parametrize("name", ["../outside", "{parent}/outside", "..\\outside"])
def test_manifest_cannot_name_a_file_outside(name, folder):
    shutil.copy(folder / "few-rows.onnx", folder.parent / "outside")
    name = name.format(parent=folder.parent)

    def point_outside(content):
        content["graphs"][0]["file"] = name
        content["checksums"][name] = content["checksums"]["few-rows.onnx"]

    resign(folder, point_outside)
    with pytest.raises(ArtifactError, match="inside the folder"):
        edgernn.load(folder)


def test_links_to_regular_files_load_and_are_checked(folder):
    for number, file in enumerate(list(folder.iterdir())):  # as a model hub's cache lays them out
        file.rename(folder.parent / f"blob{number}")
        file.symlink_to(f"../blob{number}")
    assert edgernn.load(folder).predict(TEXT).label == "Feynman"
    (folder / "model.onnx").resolve().write_bytes(b"other")
    with pytest.raises(ArtifactError, match="checksum"):
        edgernn.load(folder)
    (folder / "model.onnx").unlink()
    (folder / "model.onnx").symlink_to(os.devnull)
    with pytest.raises(ArtifactError, match="missing"):
        edgernn.load(folder)


@pytest.mark.needs_onnxruntime
def test_graph_cannot_read_the_working_directory(folder, monkeypatch):
    graph = (folder / "stream.onnx").read_bytes()
    assert b"model.onnx" in graph  # where its weights are
    shutil.copy(folder / "model.onnx", folder.parent / "other.onnx")
    (folder / "stream.onnx").write_bytes(graph.replace(b"model.onnx", b"other.onnx"))
    resign(folder)
    monkeypatch.chdir(folder.parent)
    with pytest.raises(ArtifactError, match=r"stream\.onnx"):
        edgernn.load(folder, device="cpu").stream().run([[3, 0]])


@pytest.mark.needs_onnxruntime
def test_model_onnx_stands_in_for_a_graph_that_does_not_open(folder):
    wanted = edgernn.load(folder).predict(TEXT).score
    for file in ("few-rows.onnx", "many-rows.onnx"):
        (folder / file).write_bytes(b"from another onnxruntime")
    resign(folder)
    assert edgernn.load(folder).predict(TEXT).score == pytest.approx(wanted, abs=1e-6)


def test_model_outlives_its_folder(folder):
    model = edgernn.load(folder)
    shutil.rmtree(folder)
    assert [result.label for result in model.predict_batch([TEXT] * 99 + [TEXT[:-1]])][:99] == ["Feynman"] * 99


def mutate(content, generator):
    """Replace or remove one value somewhere inside."""
    while True:
        key = generator.choice(list(content) if isinstance(content, dict) else range(len(content)))
        if not (isinstance(content[key], dict | list) and content[key] and generator.random() < 0.75):
            break
        content = content[key]
    junk = [
        None,
        True,
        -1,
        0,
        1,
        3,
        2**70,
        1.5,
        float("nan"),
        "",
        "x",
        "../x",
        "any",
        "\ud800",
        [],
        [None],
        {},
        {"": 1},
    ]
    if generator.random() < 0.2:
        del content[key]
    else:
        content[key] = generator.choice(junk)


def test_fuzzed_readers_refuse_or_load_rightly(folder):
    generator, wanted = random.Random(0), edgernn.load(folder, device="cpu").predict(TEXT)
    originals = {file: (folder / file).read_bytes() for file in ("manifest.json", "tokenizer.json")}
    refusals = 0
    for _ in range(FUZZ_CASES):
        file, is_resigned = generator.choice(list(originals)), generator.random() < 0.6
        data = bytearray(originals[file])
        if not is_resigned:
            place = generator.randrange(len(data))
            data[place : place + generator.choice([0, 1, 9])] = generator.randbytes(generator.choice([0, 1, 1, 2]))
            (folder / file).write_bytes(data)
        elif file == "manifest.json":
            resign(folder, lambda content: mutate(content, generator))
        else:
            mutate(rules := json.loads(data), generator)
            (folder / file).write_text(json.dumps(rules))
            resign(folder)
        try:
            model = edgernn.load(folder, device="cpu")
            results = [model.predict(TEXT), *model.predict_batch([TEXT, TEXT[:9]] * 5)]
            # An edit that comes with new checksums is another artifact, which may give other answers.
            assert is_resigned or results[0] == wanted
        except EdgeRNNError:
            refusals += 1
        for name, original in originals.items():
            (folder / name).write_bytes(original)
    assert FUZZ_CASES / 2 < refusals < FUZZ_CASES
