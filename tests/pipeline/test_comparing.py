"""`edgernn bench --compare`."""

import json
import shutil
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

import edgernn
from edgernn.artifact.folder import Artifact
from edgernn.bench import compare
from edgernn.bench.inputs import made_up_sample
from edgernn.bench.plan import Engine, Plan
from edgernn.errors import EdgeRNNError

QUICK = ("--compare", "--json", "--seconds", 0, "--backend", "onnxruntime", "--device", "cpu")


def test_other_runtimes_run_the_source_model(cli, artifacts, tmp_path):
    folder = shutil.copytree(artifacts / "quotes", tmp_path / "model")
    source = (folder / "model.keras").rename(tmp_path / "source.keras")
    (tmp_path / "in.txt").write_text("What I cannot create\n")
    words = ("bench", folder, "--input", tmp_path / "in.txt", *QUICK)
    assert ["--source" in row["error"] for row in json.loads(cli(*words).stdout)["comparison"]] == [True] * 4
    rows = {row["runner"]: row for row in json.loads(cli(*words, "--source", source).stdout)["comparison"]}
    if not find_spec("ai_edge_litert"):
        assert "pip install ai-edge-litert" in rows.pop("LiteRT")["error"]
    assert list(rows)[:4] == ["edgernn, onnxruntime", "Keras", "Keras with XLA", "Keras's ONNX export"]
    assert [row.get("error") for row in rows.values()] == [None] * len(rows)


@pytest.mark.parametrize("is_the_source", [True, False])
def test_a_wrong_failing_or_crashing_contender_is_a_row_that_says_so(is_the_source, artifacts, monkeypatch):
    folder = artifacts / "mnist-gru"
    run = edgernn.load(folder, "cpu").run

    def contender(name, inputs):
        if name == "Keras with XLA":
            raise EdgeRNNError("it fails")
        if name == "LiteRT":
            raise SystemExit
        return run if name == "Keras" else lambda x: run(x) + 0.01

    def in_this_process(function, *arguments):
        try:
            yield from function(*arguments)
        except SystemExit:
            raise EdgeRNNError("signal 11") from None

    source = SimpleNamespace(first_output=run if is_the_source else lambda x: run(x / 2), contender=contender)
    monkeypatch.setattr(compare, "entry_points", lambda group: [SimpleNamespace(load=lambda: lambda *_: source)])
    monkeypatch.setattr(compare, "in_new_process", in_this_process)
    monkeypatch.setattr("gc.freeze", lambda: None)
    plan = Plan(folder, made_up_sample(Artifact.read(folder)), [Engine("onnxruntime", "cpu")], [1], [1], 0, False, None)
    problems = [row.problem for row in compare.compare(plan, compare.Source(folder), print)]
    if is_the_source:
        assert problems[:3] == [None, None, "it fails"]
        assert problems[3].startswith("its answer is wrong")
        assert problems[4] == "it crashed: signal 11"
    else:
        assert ["is it the source?" in problem for problem in problems] == [True] * 4
