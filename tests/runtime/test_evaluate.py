"""`edgernn evaluate`, held to scikit-learn and to sums worked out here."""

import csv
import json
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import edgernn
from edgernn.artifact.folder import Artifact
from edgernn.artifact.series import Series
from edgernn.evaluation.labels import LabelMatcher, wilson_interval
from edgernn.evaluation.transcripts import edit_distance


@pytest.fixture
def scores(cli):
    return lambda *words: json.loads(cli("evaluate", *words, "--json").stdout)


@pytest.fixture(scope="module")
def digits(artifacts):
    with np.load(artifacts.parent / "build_models/edgernn_build/samples/digits.npz") as file:
        x, y = (file[name][:400] for name in file.files[:2])
    return x, y


def save_table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def test_labels_agree_with_scikit_learn(scores, artifacts, shipped, digits, tmp_path):
    metrics = pytest.importorskip("sklearn.metrics")
    x, y = digits[0], digits[1].copy()
    y[::7], y[y == 3], y[5] = 8, 4, 11  # wrong labels, a class that is only predicted, and one that the model lacks
    np.savez_compressed(tmp_path / "d.npz", x=x, y=y)
    found, results = scores(artifacts / "mnist-gru", tmp_path / "d.npz"), shipped("mnist-gru").predict_batch(x)
    truth, guesses = y.astype(str), [result.label for result in results]
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(truth, guesses))
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(truth, guesses, average="macro", zero_division=0))
    labels = list(found["classes"])
    wanted = metrics.precision_recall_fscore_support(truth, guesses, labels=labels, average=None, zero_division=0)
    np.testing.assert_allclose([list(row.values()) for row in found["classes"].values()], np.transpose(wanted))
    assert found["unknown_labels"] == {"11": 1}
    matrix = metrics.confusion_matrix(truth, guesses, labels=labels) * (1 - np.eye(len(labels)))
    assert [c["rows"] for c in found["confusions"]] == sorted(matrix[matrix > 0], reverse=True)[:20]
    assert all(matrix[labels.index(c["label"]), labels.index(c["predicted"])] == c["rows"] for c in found["confusions"])
    wrong = sorted((r.score for r, label in zip(results, truth) if r.label != label), reverse=True)
    assert [results[m["line"]].score for m in found["mistakes"]] == pytest.approx(wrong[:20], abs=1e-5)


@pytest.mark.parametrize(
    "spell", [lambda y: y.astype(str), lambda y: y.astype("S"), np.float32, lambda y: np.eye(10)[y]]
)
def test_labels_in_any_array(spell, scores, artifacts, digits, tmp_path):
    x, y = digits
    np.savez(tmp_path / "a.npz", x=x, y=y)
    np.savez(tmp_path / "b.npz", x_train=x[:1], y_train=y[:1], x_test=np.asfortranarray(x), y_test=spell(y))
    plain, spelt = (scores(artifacts / "mnist-gru", tmp_path / name)["classes"] for name in ("a.npz", "b.npz"))
    assert plain == spelt


def test_letter_case_is_ignored_only_where_one_label_matches():
    matcher = LabelMatcher(["a", "A", "Ab", "AB", "cat"])
    names = ["a", " A ", "ab", "CAT.", "1"]
    assert list(map(matcher.find_label, names)) == ["a", "A", None, "cat", "A"]


def test_interval_agrees_with_scipy():
    stats = pytest.importorskip("scipy.stats")
    for right, rows in ((0, 5), (5, 5), (81, 100)):
        wanted = stats.binomtest(right, rows).proportion_ci(method="wilson")
        assert wilson_interval(right, rows) == pytest.approx(list(wanted), abs=1e-6)


def test_every_row_of_a_text_table_is_scored_or_reported(cli, artifacts, tmp_path):
    feynman = "What I cannot create, I do not understand."
    rows = [
        [feynman, " FEYNMAN."],
        [feynman + " \x1b[2J" * 40, "Einstein"],
        [feynman, "Bohr" * 30],
        ["777", "Einstein"],
    ]
    path = save_table(tmp_path / "q.csv", [["text", "label"], *rows])
    result = cli("evaluate", artifacts / "quotes", path, "--json")
    found = json.loads(result.stdout)
    assert (found["rows"], found["accuracy"], found["unknown_labels"]) == (4, 0.25, {"Bohr" * 30: 1})
    assert sorted(mistake["line"] for mistake in found["mistakes"]) == [3, 4]
    assert (result.exit_code, result.stderr[:7], result.stderr[-19:]) == (0, "line 5:", "(counted as wrong)\n")
    text = cli("evaluate", artifacts / "quotes", path).stdout
    assert "The model lacks" in text
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80
    assert [cli("evaluate", artifacts / "quotes", path, "--min-accuracy", x).exit_code for x in (0.25, 0.26)] == [0, 1]
    result = cli("evaluate", artifacts / "quotes", save_table(path, [["text", "label"], [feynman, 1], [feynman, ""]]))
    assert (result.exit_code, result.stderr[:7]) == (1, "line 3:")
    assert "1 scored, 1 left out\n\naccuracy  100.0%" in result.stdout


def test_a_forecast_is_scored_at_each_step_beside_the_last_value(scores, artifacts, shipped, tmp_path):
    series = 60 + 40 * np.sin(np.arange(150) / 9)
    path = save_table(tmp_path / "s.csv", [["t", "value"], *list(enumerate(series))[::-1]])
    found = scores(artifacts / "forecast", path)
    windows = np.lib.stride_tricks.sliding_window_view(series, 75 + 10)  # a short series gives half as history
    errors = np.array([shipped("forecast").predict(w[:75]).values for w in windows]) - windows[:, 75:]
    assert found["rows"] == len(windows)
    assert found["root_mean_squared_error"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
    for key, terms in (("mean_absolute_error", errors), ("last_value_error", windows[:, 75:] - windows[:, 74:75])):
        assert [step[key] for step in found["steps"]] == pytest.approx(abs(terms).mean(axis=0), rel=1e-4)
    np.savez(tmp_path / "s.npz", x=windows[:, :75], y=windows[:, 75:])
    assert scores(artifacts / "forecast", tmp_path / "s.npz")["steps"] == [pytest.approx(s) for s in found["steps"]]


def test_a_sensor_table_is_cut_into_the_windows_of_training(scores, artifacts, digits, tmp_path):
    folder, names = shutil.copytree(artifacts / "mnist-gru", tmp_path / "model"), [f"c{n}" for n in range(28)]
    manifest = replace(Artifact.read(folder).manifest, task="sequence", series=Series(names, window=28, hop=14))
    (folder / "manifest.json").write_bytes(manifest.to_bytes())
    x, y = digits[0][:40].reshape(20, 56, 28) / 255, digits[1][:40:2]
    rows = [[n, *sample[::-1], y[n]] for n in range(20) for sample in x[n]]
    found = scores(folder, save_table(tmp_path / "w.csv", [["recording", *names[::-1], "label"], *rows]))
    model = edgernn.load(folder)
    right = [model.predict(x[n, start : start + 28]).label == str(y[n]) for n in range(20) for start in (0, 14, 28)]
    assert (found["rows"], found["accuracy"]) == (60, np.mean(right))


def test_error_rates_of_transcripts(scores, artifacts, shipped, tmp_path):
    shutil.copy(artifacts.parent / "examples/inputs/digits.wav", tmp_path)
    said = shipped("speech").predict(tmp_path / "digits.wav").text
    rows = [["digits.wav", said.upper() + "!"], ["digits.wav", said + " ten"], ["missing.wav", "one"]]
    found = scores(artifacts / "speech", save_table(tmp_path / "t.csv", [["file", "text"], *rows]))
    assert found["character_error_rate"] == 4 / (2 * len(said) + 4)
    assert found["word_error_rate"] == 1 / (2 * len(said.split()) + 1)
    assert (found["accuracy"], found["left_out"], found["mistakes"][0]["line"]) == (0.5, 1, 3)
    assert [edit_distance(*pair) for pair in (("kitten", "sitting"), ("", "ab"), ("ab", "ba"))] == [3, 2, 2]


@pytest.mark.parametrize(
    ("name", "arrays", "cause"),
    [
        ("mnist", {"x": np.zeros((3, 5, 5)), "y": np.zeros(3)}, "does not suit this model. At row 0"),
        ("mnist", {"x": np.zeros((3, 28, 28)), "y": np.zeros(2)}, "differ in length"),
        ("mnist", {"x": np.array([[None]]), "y": np.zeros(1)}, "plain arrays"),
        ("mnist", {"a": np.zeros(1), "b": np.zeros(1)}, "--input-column"),
        ("quotes", {"x": np.zeros((3, 5)), "y": np.zeros(3)}, "reads text"),
        ("forecast", {"x": np.zeros((3, 5)), "y": np.zeros(3)}, "gives 10 values"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_in_one_line(name, arrays, cause, cli, artifacts, tmp_path):
    np.savez(tmp_path / "d.npz", **arrays)
    result = cli("evaluate", artifacts / name, tmp_path / "d.npz")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in result.stderr


@pytest.mark.parametrize("name", ["quotes", "mnist-gru"])
@pytest.mark.needs_onnxruntime
def test_memory_does_not_grow_with_the_file(name, scores, artifacts, tmp_path):
    peaks, path = [], tmp_path / ("t.csv" if name == "quotes" else "d.npz")
    for count in (10, 2500, 7500):  # the first call imports
        if name == "quotes":
            save_table(path, [["text", "label"], *[["the same equations " * 12, "Einstein"]] * count])
        else:
            np.savez_compressed(path, x=np.zeros((count, 28, 28), np.float32), y=np.arange(count) % 10)
        tracemalloc.start()
        assert scores(artifacts / name, path, "--backend", "onnxruntime")["rows"] == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
