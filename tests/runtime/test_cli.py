"""The predict, inspect and verify commands."""

import contextlib
import csv
import io
import json
import os
import pty
import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from edgernn.artifact.series import Series
from edgernn.cli import main

EDGERNN = [sys.executable, "-m", "edgernn"]


def records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_predict_arguments(cli, artifacts, shipped):
    result = cli("predict", artifacts / "sarcasm", "area man wins nothing", "--json")
    wanted = shipped("sarcasm").predict("area man wins nothing")
    assert [(r["label"], r["scores"]) for r in records(result)] == [(wanted.label, wanted.scores)]
    assert cli("predict", artifacts / "quotes", "The same 7").stdout.endswith("\tThe same 7\t(1 skipped)\n")


def test_bad_rows_are_reported_and_good_ones_keep_their_line(cli, artifacts):
    lines = b"\xef\xbb\xbfone\r\n\r\n\r\n" + b"x" * 5_000_000 + b"\nfive\xe2\x80\xa8still\n\n"
    result = cli("predict", artifacts / "sarcasm", "--input", "-", "--json", input=lines)
    assert [(r["row"], r["input"]) for r in records(result)] == [(1, "one"), (5, "five\u2028still")]
    assert [line.split(": ")[1] for line in result.stderr.splitlines()] == ["line 2", "line 3", "line 4"]
    assert result.exit_code == 1


def test_table_input(cli, artifacts, tmp_path):
    (tmp_path / "a.csv").write_text('id;Headline\n1;"one; two"\n2;three\n')
    result = cli("predict", artifacts / "sarcasm", "--input", tmp_path / "a.csv", "--json")
    assert [(r["row"], r["input"]) for r in records(result)] == [(2, "one; two"), (3, "three")]


def test_predict_takes_the_files_that_evaluate_scores(cli, artifacts, shipped, tmp_path):
    (tmp_path / "texts.csv").write_text("label,utterance\nsarcastic,area man wins\n")
    [record] = records(cli("predict", artifacts / "sarcasm", "--input", tmp_path / "texts.csv", "--json"))
    assert record["score"] == pytest.approx(shipped("sarcasm").predict("area man wins").score)
    images = np.random.default_rng(0).random((3, 28, 28))
    np.savez(tmp_path / "images.npz", x=images, y=[1, 2, 3])
    results = records(cli("predict", artifacts / "mnist-gru", "--input", tmp_path / "images.npz", "--json"))
    expected = [(row, shipped("mnist-gru").predict(image).score) for row, image in enumerate(images)]
    np.testing.assert_allclose([(result["row"], result["score"]) for result in results], expected, atol=1e-5)


def test_a_path_in_a_table_may_be_relative_to_the_table(cli, artifacts, shipped, tmp_path):
    expected = shipped("speech").predict(artifacts.parent / "examples/inputs/digits.wav").text
    shutil.copy(artifacts.parent / "examples/inputs/digits.wav", tmp_path)
    (tmp_path / "clips.csv").write_text("file,text\ndigits.wav,one\n")
    [record] = records(cli("predict", artifacts / "speech", "--input", tmp_path / "clips.csv", "--json"))
    assert record["text"] == expected


def test_series_as_numbers_or_files(cli, artifacts, shipped, tmp_path):
    (tmp_path / "a.csv").write_text("Month;Count\n2020-02;2,5\n2020-01;1,5\n")
    np.save(tmp_path / "a.npy", [1.5, 2.5])
    forms = ["1.5,2.5", "[1.5, 2.5]", "1,5; 2,5", tmp_path / "a.csv", tmp_path / "a.npy"]
    found = [r["values"] for r in records(cli("predict", artifacts / "forecast", *forms, "--json"))]
    np.testing.assert_allclose(found, [shipped("forecast").predict([1.5, 2.5]).values] * 5, atol=1e-3)


def test_a_column_is_one_series(cli, artifacts, shipped, tmp_path):
    (tmp_path / "a.csv").write_text("value\n1.5\n2.5\n4\n")
    wanted = [pytest.approx(shipped("forecast").predict([1.5, 2.5, 4]).values, abs=1e-3)]
    for source in (tmp_path / "a.csv", "-"):
        result = cli("predict", artifacts / "forecast", "--input", source, "--json", input="1.5\n2.5\n4\n")
        assert [record["values"] for record in records(result)] == wanted


def test_a_gap_before_the_rows_that_the_model_reads_is_ignored(cli, artifacts, shipped, tmp_path):
    folder = shutil.copytree(artifacts / "mnist-gru", tmp_path / "model")
    names = [f"c{index}" for index in range(28)]
    manifest = replace(shipped("mnist-gru").manifest, task="values", series=Series(names, window=28))
    (folder / "manifest.json").write_bytes(manifest.to_bytes())
    rows = np.column_stack([np.r_[1, 2, 10:38], np.random.default_rng(0).random((30, 28))])
    np.savetxt(path := tmp_path / "a.csv", rows, "%.8g", ",", header=",".join(["time", *names]), comments="")
    expected = shipped("mnist-gru").run(rows[None, 2:, 1:].astype(np.float32))[0]
    for source in ([path], ["--input", path], ["--input", "-"]):
        [record] = records(cli("predict", folder, *source, "--json", input=path.read_text()))
        assert (record["values"], record["truncated"]) == (pytest.approx(expected, abs=1e-4), 2)


def test_a_recording_gets_an_answer_for_each_window(cli, artifacts, shipped, tmp_path):
    folder, names = shutil.copytree(artifacts / "mnist-gru", tmp_path / "model"), [f"c{n}" for n in range(28)]
    manifest = replace(shipped("mnist-gru").manifest, task="sequence", series=Series(names, window=28, hop=5))
    (folder / "manifest.json").write_bytes(manifest.to_bytes())
    samples = np.random.default_rng(0).random((40, 28))
    np.savetxt(tmp_path / "a.csv", samples[:, ::-1], "%.8f", ",", header=",".join(names[::-1]), comments="")
    found = records(cli("predict", folder, "--input", tmp_path / "a.csv", "--json"))
    wanted = [(start + 2, shipped("mnist-gru").predict(samples[start : start + 28]).score) for start in (0, 5, 10)]
    np.testing.assert_allclose([(record["row"], record["score"]) for record in found], wanted, atol=1e-4)
    assert cli("predict", folder, tmp_path / "a.csv").stdout.endswith("a.csv:12\n")


def test_a_text_with_no_known_word_is_marked(cli, artifacts):
    assert cli("predict", artifacts / "sarcasm", "zzxq qxzz").stdout.endswith("\t(2 unknown: no word is known)\n")
    [row] = csv.DictReader(io.StringIO(cli("predict", artifacts / "sarcasm", "zzxq man", "--csv").stdout))
    assert row["unknown"] == "1"


@pytest.mark.needs_onnxruntime
def test_a_few_arguments_are_answered_without_compiling(artifacts):
    code = "import sys, edgernn.cli; edgernn.cli.main(sys.argv[1:], standalone_mode=False)"
    code += "; assert 'llvmlite' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, "predict", artifacts / "quotes", "The same"], check=True)


def test_text_stays_text(cli, artifacts):
    text = '=HYPERLINK("x") \x1b[2J\u202e,\nnews'
    assert cli("predict", artifacts / "sarcasm", text).stdout.endswith(
        '\t=HYPERLINK("x") \\x1b[2J\\u202e,\\nnews\t(3 unknown)\n'
    )
    [row] = csv.DictReader(io.StringIO(cli("predict", artifacts / "sarcasm", text, "--csv").stdout))
    assert row["input"] == '\'=HYPERLINK("x") \\x1b[2J\\u202e,\\nnews'
    assert records(cli("predict", artifacts / "sarcasm", text, "--json"))[0]["input"] == text


def test_memory_does_not_grow_with_the_file(artifacts, shipped, tmp_path, monkeypatch):
    # Compiling leaves 2 MB of cyclic garbage, which would add to the peak or not, depending on when it is collected.
    model = shipped("quotes")
    monkeypatch.setattr("edgernn.load", lambda *_: model)
    peaks = []
    for lines in (10, 8_000, 32_000):  # the first call imports
        (tmp_path / "in.txt").write_text("The same equations have the same solutions.\n" * lines)
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):  # noqa: PTH123
            tracemalloc.start()
            main(["predict", str(artifacts / "quotes"), "--input", str(tmp_path / "in.txt")], standalone_mode=False)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_a_live_pipe_is_answered_at_once_and_a_closed_one_ends_quietly(artifacts):
    command = [*EDGERNN, "predict", artifacts / "sarcasm", "--input", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdin.write(b"area man\n")
        child.stdin.flush()
        assert child.stdout.readline().endswith(b"\tarea man\n")
        child.stdout.close()
        child.stdin.write(b"another\n")
        child.stdin.close()
        assert (child.stderr.read(), child.wait()) == (b"", 0)


def test_progress_shows_on_a_terminal(artifacts):
    reader, terminal = pty.openpty()
    command = [*EDGERNN, "predict", artifacts / "sarcasm", "--input", "-"]
    subprocess.run(command, input=b"a\nb\n", stdout=subprocess.PIPE, stderr=terminal, check=True)
    assert b"2 rows" in os.read(reader, 1000)


@pytest.mark.parametrize("words", [["predict", "nowhere", "text"], ["inspect", "nowhere"], ["bench"], ["nonsense"]])
def test_an_error_is_one_line_on_stderr(words, cli):
    result = cli(*words)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)


def test_inspect_and_verify(cli, artifacts):
    text = cli("inspect", artifacts / "sarcasm").stdout
    for fact in ("bilstm_1 (Bidirectional(LSTM)): fused LSTM node", "test accuracy", "runs backwards", "cuDNN takes"):
        assert fact in text
    assert ": ok." in cli("verify", artifacts / "quotes").stdout
