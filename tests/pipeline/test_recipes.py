"""`edgernn build` as a whole: its options and refusals, resuming, and taking an earlier build's weights."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import edgernn
from edgernn_build import load_keras
from edgernn_build.backend import all_layers, keras
from edgernn_build.datasets import clips
from edgernn_build.datasets.public import SAMPLES
from edgernn_build.recipes.jobs import Request, jobs
from edgernn_build.training.plan import Options, Training
from edgernn_build.training.progress import Progress
from edgernn_build.training.schedule import Schedule
from edgernn_build.training.trainer import Trainer

ARTIFACTS = Path(__file__).parents[2] / "artifacts"
COLOURS = [(f"the {colour} one, number {n}", colour) for n in range(30) for colour in ("red", "green", "blue")]


def write_colours(path, header="text,label", row='"{0}",{1}', end="\n"):
    path.write_bytes(end.join([header, *(row.format(*pair, pair[1].upper()) for pair in COLOURS)]).encode())
    return path


@pytest.fixture
def planned(tmp_path):
    """A recipe's plan for its sample, and the options that it was made from."""

    def planned(recipe, **given):
        [job] = jobs([recipe], {"sample": True, **given}, Request(tmp_path / "out"))
        keras.utils.set_random_seed(job.options.seed)
        return job.plan(job.options), job.options

    return planned


def settings(plan, kind, name):
    return sorted(getattr(layer, name) for layer in all_layers(plan.model) if type(layer).__name__ == kind)


@pytest.mark.parametrize(
    ("recipe", "given", "kind", "setting", "wanted"),
    [
        ("text", {"units": 5}, "LSTM", "units", [5, 5]),
        ("text", {"dropout": 0.4}, "Dropout", "rate", [0.4, 0.4]),
        ("text", {"variant": "characters", "units": 3}, "SimpleRNN", "units", [3, 3]),
        ("quotes", {"dropout": 0.4}, "Dropout", "rate", [0.4, 0.4]),
        ("sarcasm", {"variant": "scratch", "units": 3}, "LSTM", "units", [3] * 4),
        ("sarcasm", {"variant": "pooled", "dropout": 0.4}, "Dropout", "rate", [0.4]),
        ("sequence", {"cell": "lstm", "units": 5}, "LSTM", "units", [5]),
        ("sequence", {"dropout": 0.4}, "Dropout", "rate", [0.4, 0.4]),
        ("mnist", {"cell": "gru", "dropout": 0.4}, "GRU", "dropout", [0.4]),
        ("mnist-gru", {}, "GRU", "units", [72]),
        ("forecast", {"cell": "ln-rnn", "units": 5}, "LayerNormCell", "units", [5, 5]),
        ("forecast", {"cell": "lstm-cell", "recurrent_dropout": 0.4}, "LSTMCell", "recurrent_dropout", [0.4, 0.4]),
        ("forecast", {"horizon": 7}, "Dense", "units", [7]),
        ("forecast", {"variant": "general", "dropout": 0.4}, "GRU", "dropout", [0.4]),
        ("forecast", {"variant": "general", "window": 17}, "InputLayer", "batch_shape", [(None, 17, 1)]),
        ("speech", {"cell": "lstm", "depth": 3, "bidirectional": False, "units": 4}, "LSTM", "units", [4] * 4),
        ("speech", {"attention": False, "depth": 1}, "Decoder", "attends", [False]),
        ("speech", {"front_end": "textbook", "depth": 1}, "Conv2D", "kernel_size", [(11, 21), (11, 41)]),
    ],
)
def test_an_option_reaches_the_network(recipe, given, kind, setting, wanted, planned):
    assert settings(planned(recipe, **given)[0], kind, setting) == wanted


def test_penalties_and_frozen_vectors(planned, tmp_path):
    (tmp_path / "vectors.txt").write_text("the 1 0\nman 0 1\n")
    plan, _ = planned("sarcasm", variant="frozen", embeddings=str(tmp_path / "vectors.txt"), l1=0.5, l2=0.25)
    kernel, table = plan.model.get_layer("hidden").kernel.numpy(), plan.model.get_layer("words")
    assert float(sum(plan.model.losses)) == pytest.approx(0.5 * abs(kernel).sum() + 0.25 * (kernel**2).sum())
    assert not table.trainable
    assert table.embeddings.numpy()[plan.interface.tokenizer.encode("the man")].tolist() == [[0.5, -0.5], [-0.5, 0.5]]


@pytest.mark.parametrize("share", [0, 1])
def test_teacher_forcing(share, planned):
    plan, _ = planned("speech", teacher_forcing=share, depth=1, units=4)
    assert {bool(batch[-1]) for batch in plan.training.batches(np.random.default_rng(0))} == {bool(share)}


def test_seed_epochs_and_learning_rate(planned):
    def change(**given):
        plan, options = planned("sarcasm", variant="pooled", **given)
        start = plan.model.get_weights()[0]
        history = Trainer(plan.model, plan.training, options).train("test")
        return len(history), np.abs(plan.model.get_weights()[0] - start).max()

    epochs, usual = change(epochs=2)
    assert (epochs, usual) == change(epochs=2) != change(epochs=2, seed=1)
    assert epochs == 2
    assert change(epochs=2, learning_rate=1e-6)[1] < usual / 1000


@pytest.mark.parametrize(
    ("options", "errors", "epochs"),
    [
        ({}, [9, 8, 7], 3 + 4 + 2),
        ({}, [9, 8, 8, 8, 8, 7, 6, 5, 4, 3, 2, 1], 12 + 4 + 2),
        ({"patience": 1}, [9, 8, 7], 3 + 1 + 2),
        ({"epochs": 20}, [9, 8, 7], 20),
        ({"epochs": 20, "patience": 2}, [9, 8, 7], 3 + 2),
    ],
)
def test_training_lasts_until_validation_stops_improving(options, errors, epochs):
    schedule, history = Schedule(Options(**options), Training(None, ["a batch"], None)), []
    while not schedule.is_over(history):
        last_rate = schedule.learning_rate(history, 1)
        error = errors[min(len(history), len(errors) - 1)]
        history.append({"validation loss": error, "validation error": error})
    assert len(history) == epochs
    assert last_rate == 0 or len(options) == 2


def test_progress_fits_80_columns(monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True, raising=False)
    progress, history = Progress("a name that is much too long for the line", 120), [{}] * 99
    progress._bar.dynamic_ncols, progress._bar.ncols = False, 79
    progress.advance(history, 0.5)
    progress.end_epoch([*history, {"loss": 12.3456, "validation loss": 23.4567}])
    progress.close()
    line = capsys.readouterr().err.split("\r")[-1].rstrip()
    assert len(line) < 80
    assert "epoch 100/120" in line
    assert line.endswith("loss 12.346, validation 23.457")


@pytest.mark.parametrize(
    "options",
    [
        ["forecast", "--epochs", 1, "--cell", "ln-rnn", "--dropout", "0.1", "--recurrent-dropout", "0.1"],
        ["speech", "--epochs", 1, "--cell", "lstm", "--depth", 1, "--unidirectional", "--no-attention", "--units", 8],
    ],
    ids=lambda options: options[0],
)
def test_sample_build_says_what_it_is_and_whether_the_baseline_won(options, build):
    manifest = build(*options, "--sample").manifest
    card, (score, baseline, *_) = (build.folder / "README.md").read_text(), manifest.scores.values()
    assert manifest.sample
    assert "This is a sample build" in card
    has_lost = score > baseline if options[0] == "forecast" else score < baseline
    assert ("The baseline won" in card) == ("The baseline won" in build.output) == has_lost
    assert manifest.training["baseline"]["name"] in card


@pytest.mark.parametrize("is_cut", [False, True], ids=["whole checkpoint", "cut checkpoint"])
def test_a_messy_file_and_an_interrupted_run_train_the_same_model(is_cut, build, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGERNN_CACHE", str(tmp_path / "cache"))
    options = ["--variant", "pooled", "--patience", 1]
    wanted = build("text", "--data", write_colours(tmp_path / "clean.csv"), *options, name="clean").manifest
    messy = write_colours(tmp_path / "messy.csv", "\ufeffColours;\r\n\r\nText;Label", "{0};{2}\r\n;", "\r\n")
    run_epoch, epochs = Trainer._run_epoch, []

    def interrupted_once(self, progress):
        epochs.append(len(self.history))
        if epochs == [0, 1, 2]:
            raise KeyboardInterrupt
        run_epoch(self, progress)

    monkeypatch.setattr(Trainer, "_run_epoch", interrupted_once)
    assert cli("build", "text", "--data", messy, *options, "--out", tmp_path / "out").exit_code == 1
    [checkpoint] = (tmp_path / "cache" / "checkpoints").iterdir()
    checkpoint.write_bytes(checkpoint.read_bytes()[: 1000 if is_cut else None])
    found = build("text", "--data", messy, *options).manifest
    assert epochs[3] == (0 if is_cut else 2)
    assert found.training["history"] == wanted.training["history"]
    weights = [load_keras(tmp_path / "out" / name / "model.keras").get_weights() for name in ("clean", "text")]
    assert all(map(np.array_equal, *weights))
    assert found.labels == ["BLUE", "GREEN", "RED"]


def test_weights_bring_their_record_and_another_origin_needs_force(build, cli, tmp_path):
    data = ["--data", write_colours(tmp_path / "colours.csv")]
    first = build("sarcasm", *data, "--variant", "pooled", "--epochs", 2, "--seed", 5, name="first").manifest
    weights = ["--weights", build.folder]
    shutil.copytree(ARTIFACTS / "quotes", tmp_path / "out" / "again")
    refused = cli("build", "sarcasm", *data, "--out", tmp_path / "out", "--name", "again")
    assert "--force" in refused.stderr
    assert "epoch" not in refused.stderr
    again = build("sarcasm", *data, *weights, "--force", name="again").manifest
    assert (again.name, again.seed, again.training) == ("again", 5, first.training)
    assert (build.folder / "README.md").read_text().startswith("# again\n")
    assert "trained with --seed 5" in cli("build", "sarcasm", *data, *weights, "--seed", 1).stderr
    write_colours(tmp_path / "colours.csv", row='"{0}!",{1}')
    assert "this data differs" in cli("build", "sarcasm", *data, *weights, "--out", tmp_path / "other").stderr


def test_own_audio(tmp_path):
    for number in range(12):
        soundfile.write(tmp_path / f"{number}.wav", np.sin(np.arange(16000) * (number + 1) / 50), 16000)
    rows = "".join(f'{number}.wav,"Go, Left!"\n' for number in range(12))
    (tmp_path / "list.csv").write_text("File,Transcript\n" + rows)
    found = clips.spoken_digits(Options(data=tmp_path))
    assert [len(part) for part in (found.train, found.validation, found.test)] == [10, 1, 1]
    assert {(clip.text, len(clip.samples)) for clip in found.train} == {("go left", 8000)}
    (tmp_path / "3.wav").unlink()
    with pytest.raises(edgernn.InputError, match=r"line 5: there is no audio file .*3\.wav"):
        clips.spoken_digits(Options(data=tmp_path / "list.csv"))


QUOTES = ["--data", SAMPLES / "quotes.csv"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["quotes", "--sample", "--out", ARTIFACTS], "never replaces"),
        (["quotes", "--out", SAMPLES / "quotes.csv" / "out"], "cannot write"),
        (["quotes", "--name", "../up"], "cannot name a folder"),
        (["quotes", "--variant", "pooled"], "quotes cannot take --variant"),
        (["quotes", "sarcasm", "--sample", "--l1", 0.1], "quotes cannot take --l1"),
        (["quotes", "--patience", 2], "no validation data"),
        (["quotes", "--budget", 1], "pass both or neither"),
        (["quotes", "--label-column", "who"], "without --data of your own"),
        (["quotes", "--weights", ARTIFACTS / "mnist"], "not a build of quotes"),
        (["sarcasm", "--sample", "--variant", "word-score", "--epochs", 3], "word-score cannot take --epochs"),
        (["sarcasm", "--sample", "--variant", "pooled", "--units", 3], "pooled cannot take --units"),
        (["text", *QUOTES, "--embeddings", "glove-twitter-25"], "cannot take --embeddings"),
        (["text", *QUOTES, "--input-column", "a", "--input-column", "b"], "--input-column once"),
        (["text", *QUOTES, "--window", 5], "cannot take --window"),
        (["text"], "your own data"),
        (["sequence", "--data", SAMPLES / "digits.npz", "--hop", 5], "cannot take --hop"),
        (QUOTES, "goes with one recipe"),
        (["mnist", *QUOTES], "numpy.savez"),
        (["forecast", *QUOTES], "--input-column"),
        (["forecast", "--sample", "--horizon", 500], "for this --horizon"),
        (["sarcasm", *QUOTES, "--embeddings", SAMPLES / "digits.npz"], "word2vec text"),
    ],
)
def test_refusals(options, cause, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("build", *options)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr
    assert not list(tmp_path.iterdir())
