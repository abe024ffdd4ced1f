"""`edgernn bench`: what it runs and what it reports. No test depends on how long anything takes."""

import json
import os
import pty
import subprocess
import sys
from itertools import product

import numpy as np
import pytest

from edgernn.artifact.folder import Artifact
from edgernn.backends.choice import list_installed_backends
from edgernn.bench import timing
from edgernn.bench.inputs import made_up_sample
from edgernn.bench.plan import Engine, Measurement, Plan
from edgernn.bench.plot import draw
from edgernn.bench.report import Report
from edgernn.cli.bench_input import users_sample

BACKEND = list_installed_backends()[-1]  # onnxruntime where it is installed, since it loads faster
QUICK = ("--seconds", 0, "--backend", BACKEND, "--device", "cpu")


def test_figures_come_from_the_clock(monkeypatch):
    now, seen = [0.0], []

    def call(microseconds):
        now[0] += microseconds / 1e6
        seen.append(microseconds)

    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])
    found = timing.time_each(call, range(1, 101), seconds=0.0505 - 1e-9, batch=4)
    assert seen[-1000:] == list(range(1, 101)) * 10
    wanted = {"p50_us": 50.5, "p95_us": 95.05, "p99_us": 99.01, "max_us": 100, "mean_us": 50.5, "calls": 1000}
    assert found == pytest.approx(wanted | {"rows_per_second": 4e6 / 50.5})


def test_a_sweep_has_every_combination_and_draws_it(cli, artifacts, tmp_path):
    pytest.importorskip("matplotlib")
    words = ("--batch", "16,1", "--threads", "1,2", "--plot", tmp_path / "p.svg", "--json")
    report = json.loads(cli("bench", artifacts / "quotes", *QUICK, *words).stdout)
    found = [(entry["threads"], entry["batch"], entry["call"]) for entry in report["results"]]
    assert found == list(product([1, 2], [1, 16], ["predict", "run"]))
    assert {"cpu", "python", "llvmlite" if BACKEND == "jit" else BACKEND} <= set(report)
    for entry in report["results"]:
        assert 0 < entry["p50_us"] <= entry["p95_us"] <= entry["p99_us"] <= entry["max_us"]
        assert min(entry["load_ms"], entry["rows_per_second"], entry["peak_memory_mb"]) > 0
    assert f"{BACKEND}, predict, 2 threads" in (tmp_path / "p.svg").read_text()


@pytest.mark.parametrize("batches", [[1], [1, 16]], ids=["bars", "lines"])
def test_each_runner_has_one_color_in_every_panel(batches, artifacts, tmp_path, monkeypatch):
    figure_module, figures = pytest.importorskip("matplotlib.figure"), []
    monkeypatch.setattr(figure_module.Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    timing_record = {"p50_us": 1.0, "p99_us": 2.0, "rows_per_second": 3.0}
    jit, onnxruntime = Engine("jit", "cpu"), Engine("onnxruntime", "cpu")
    plan = Plan(artifacts, None, [], [1], batches, 0, streams=False)

    def create_rows(*runners):
        return [Measurement(*runner, batch=size, timing=timing_record) for runner in runners for size in batches]

    comparison = create_rows(("Keras", None), ("edgernn, jit", jit))
    reports = [
        Report(plan, "inputs", create_rows(("jit", jit, "predict"), ("onnxruntime", onnxruntime)), comparison),
        Report(plan, "inputs", create_rows(("onnxruntime", onnxruntime)), []),
    ]
    draw(reports, tmp_path / "plot.png")
    colors = [
        [line.get_color() for line in axes.lines] + [bar.get_facecolor() for bar in axes.patches]
        for axes in figures[0].axes[1::2]
    ]
    [[jit_color, onnxruntime_color], [keras_color, compared_jit_color], [second_onnxruntime_color]] = colors
    assert (compared_jit_color, second_onnxruntime_color) == (jit_color, onnxruntime_color)
    assert len({jit_color, onnxruntime_color, keras_color}) == 3


@pytest.mark.needs_onnxruntime
def test_each_installed_back_end_has_a_row_or_a_reason(cli, artifacts):
    pytest.importorskip("llvmlite")
    result = cli("bench", artifacts.parent / "tests/fixtures/format-1", "--seconds", 0, "--device", "cpu")
    assert [line.split()[:2] for line in result.stdout.splitlines() if line.startswith(("jit ", "onnxruntime  "))] == [
        ["jit", "none"],
        ["onnxruntime", "predict"],
        ["onnxruntime", "run"],
    ]
    assert result.exit_code == 0


@pytest.mark.parametrize("name", ["quotes", "sarcasm", "forecast"])
def test_single_steps(name, cli, artifacts):
    lines = cli("bench", artifacts / name, "--stream", *QUICK).stdout.splitlines()
    assert ("in a window of" in " ".join(lines)) == (name == "sarcasm")
    assert any("max us" in line for line in lines)
    assert [line.split()[1] for line in lines if line.startswith(f"{BACKEND}  ")] == ["predict", "run"]


def test_a_limit_on_p99_sets_the_exit_status(cli, artifacts):
    passing, failing = (cli("bench", artifacts / "quotes", *QUICK, "--max-p99-us", limit) for limit in (1e12, 0))
    assert (passing.exit_code, failing.exit_code) == (0, 1)
    assert "above --max-p99-us 0" in failing.stderr


@pytest.mark.parametrize("name", ["quotes", "sarcasm", "mnist", "forecast", "speech"])
def test_made_up_inputs_vary_and_are_all_taken(name, artifacts, shipped):
    artifact = Artifact.read(artifacts / name)
    sample = made_up_sample(artifact)
    assert len(shipped(name).predict_batch(sample.items)) == 64
    assert len({row[0].tobytes() for row in sample.rows}) > 20
    assert (len({row[0].shape for row in sample.rows}) > 3) == (name != "mnist")
    [batch] = sample.array_batches(artifact.manifest, 70)
    assert len(shipped(name).run(batch[0])[0] if name == "speech" else shipped(name).run(batch[0])) == 70


def test_a_users_rows_are_run_at_their_own_lengths(artifacts, shipped, tmp_path, capsys):
    texts = ["man " * words for words in (1, 7, 30)]
    (tmp_path / "t.csv").write_text("text,label\n" + "".join(f"{text},x\n" for text in [*texts, ""]))
    sample = users_sample(Artifact.read(artifacts / "sarcasm"), tmp_path / "t.csv", None)
    assert sorted(sample.items) == texts
    assert [row[0][0].tolist() for row in sample.rows] == list(map(shipped("sarcasm").tokenizer.encode, sample.items))
    assert "line 5: the text is empty" in capsys.readouterr().err


def test_a_large_file_is_sampled_from_end_to_end(artifacts, tmp_path):
    (tmp_path / "s.csv").write_text("value\n" + "".join(f"{n}\n" for n in range(10_000)))
    items = users_sample(Artifact.read(artifacts / "forecast"), tmp_path / "s.csv", None).items
    assert {len(item) for item in items} == {120}
    assert np.mean([item[-1] for item in items[:500]]) == pytest.approx(5060, abs=400)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--batch", "1,0"], "--batch"),
        (["--backend", "fast"], "--backend"),
        (["--device", "tpu"], "the device is 'tpu'"),
        (["--plot", "plot.txt"], ".png"),
        (["--compare", "--stream"], "either"),
        (["--input", os.devnull], "holds no input"),
    ],
)
def test_a_bad_request_is_one_line(words, cause, cli, artifacts):
    result = cli("bench", artifacts / "quotes", "--seconds", 0, *words)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in result.stderr


def test_progress_shows_on_a_terminal(artifacts):
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "edgernn", "bench", artifacts / "quotes", *map(str, QUICK)]
    subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True)
    assert b"1 of 2 timed" in os.read(reader, 1000)
