"""The text, sequence and forecast recipes on a user's own files."""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest

import edgernn
from edgernn_build.backend import keras, tf
from edgernn_build.datasets import arrays, sensors, texts
from edgernn_build.datasets.public import SAMPLES
from edgernn_build.recipes import text, text_encoding
from edgernn_build.recipes.jobs import Request, jobs
from edgernn_build.recipes.piece_network import PieceNetwork
from edgernn_build.training.plan import Options

SECRET = "locker 7731 opens with quince marble 密碼"


def write_rows(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]), "utf-8")
    return path


def reviews():
    kinds = {"good": ["a wonderful thing", "这个很好用"], "bad": ["a horrible thing", "这个好难用"]}
    return [(f"{phrase} {n}", label) for n in range(20) for label, phrases in kinds.items() for phrase in phrases]


def test_text_reads_unseen_words_and_a_script_without_spaces(build, tmp_path, backend):
    build("text", "--data", write_rows(tmp_path / "a.csv", "text,label", reviews()), "--units", 8, "--epochs", 4)
    model = edgernn.load(build.folder, device="cpu", backend=backend)
    unseen = ["wonderfully", "horribly", "真的很好用啊", "真的好难用啊"]
    assert [result.label for result in model.predict_batch(unseen)] == ["good", "bad", "good", "bad"]
    assert model.predict("wonderfully").unknown == 1
    assert model.manifest.ignores_padding


def test_the_quick_training_path_computes_what_the_model_does():
    rows = [row for row, _ in reviews()[:5]] + ["horrible"]
    tokenizer = text_encoding.piece_tokenizer(rows)
    network = PieceNetwork(tokenizer, ["a", "b", "c"], 4, 0.5)
    weights = [np.random.default_rng(0).normal(0, 0.5, each.shape) for each in network.model.get_weights()]
    weights[0][0] = 0
    network.model.set_weights(weights)
    ids, targets = tokenizer.encode_padded(rows), np.arange(len(rows)) % 3
    with tf.GradientTape(persistent=True) as tape:
        wanted = tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(targets, network.model(ids)))
        found, _ = network.objective((ids, targets), False)
    assert float(found) == pytest.approx(float(wanted), rel=1e-5)
    for ours, theirs in zip(*(tape.gradient(loss, network.model.trainable_weights) for loss in (found, wanted))):
        np.testing.assert_allclose(tf.convert_to_tensor(ours)[1:], tf.convert_to_tensor(theirs)[1:], atol=1e-5)


@pytest.mark.parametrize("variant", text.VARIANTS)
def test_no_row_and_no_order_of_rows_is_in_the_tokenizer(variant, tmp_path, monkeypatch):
    (tmp_path / "vectors.txt").write_text("quince 1 0\nthing 0 1\n")
    given = {"embeddings": str(tmp_path / "vectors.txt")} if variant in ("default", "frozen") else {}
    rows = [(SECRET, "good"), (SECRET, "good"), *reviews()]
    monkeypatch.setattr(texts, "split_rows", lambda classes, _: [np.arange(len(classes)), *np.empty((2, 0), int)])
    stored = []
    for order in rows, rows[::-1]:
        data = write_rows(tmp_path / "a.csv", "text,label", order)
        [job] = jobs(["text"], {"data": data, "variant": variant, **given}, Request(tmp_path))
        interface = job.plan(job.options).interface
        stored.append(
            json.dumps([json.loads(interface.tokenizer.to_bytes()), str(interface.example)], ensure_ascii=False)
        )
    assert stored[0] == stored[1]
    assert not [part for part in ("lock", "773", "qui", "marb", "密", "碼") if part in stored[0]]


def test_own_word_vectors(build, tmp_path):
    (tmp_path / "vectors.txt").write_text("3 2\nwonderful 1 0\nHorrible 0 1\nunseen 1 1\n")
    data = write_rows(tmp_path / "a.csv", "text,label", reviews())
    model = build("sarcasm", "--data", data, "--embeddings", tmp_path / "vectors.txt", "--epochs", 5, "--units", 8)
    assert [model.predict(f"a {word} thing 3").label for word in ("horrible", "wonderful")] == ["bad", "good"]
    assert "unseen" not in model.tokenizer.rules.vocabulary
    assert model.manifest.trained_on == "a.csv"
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in build.folder.iterdir())


def write_sensors(path, people, length=60):
    """`count` numbers the rows, so that a test can tell where a window came from."""
    rows = [(person, label, step) for person in range(people) for label in ("slow", "fast") for step in range(length)]
    cells = [
        (count, 500 + np.sin(step * (0.3 if label == "slow" else 1.5)), person, label)
        for count, (person, label, step) in enumerate(rows)
    ]
    return write_rows(path, "count,wave,wearer,label", cells)


@pytest.mark.parametrize(("people", "group"), [(5, "wearer"), (20, "wearer"), (5, None), (1, None)])
def test_windows_stay_within_a_stretch_and_parts_share_nothing(people, group, tmp_path):
    path = write_sensors(tmp_path / "a.csv", people)
    data = sensors.from_table(path, Options(input_column=("count",)), group, window=8, hop=3).windows
    counts = [part.items[..., 0].astype(int) for part in (data.train, data.validation, data.test)]
    assert all(len(each) for each in counts[:2])
    for each, part in zip(counts, (data.train, data.validation, data.test)):
        assert (np.diff(each) == 1).all()
        assert (each // 60 % 2 == 1 - part.targets[:, None]).all()
    assert counts[0][1, 0] - counts[0][0, 0] == 3
    owners = [set((each // 120 if group else each).ravel()) for each in counts]
    assert sum(map(len, owners)) == len(set.union(*owners))


@pytest.mark.parametrize(
    ("people", "options", "cause"),
    [(1, ["--group-column", "wearer"], "no 'wearer' can be held out"), (3, ["--window", 61], "more than 60 rows")],
)
def test_sensor_refusals(people, options, cause, cli, tmp_path):
    data = write_sensors(tmp_path / "a.csv", people)
    assert cause in cli("build", "sequence", "--data", data, "--out", tmp_path, *options).stderr


def test_sensors_are_matched_by_name_and_stream_in_the_training_window(build, tmp_path):
    columns = ["--input-column", "wave", "--group-column", "wearer", "--window", 16, "--hop", 4]
    model = build("sequence", "--data", write_sensors(tmp_path / "a.csv", 4), *columns, "--epochs", 2, "--units", 8)
    waves = {label: 500 + np.sin(np.arange(24) * pace) for label, pace in (("slow", 0.3), ("fast", 1.5))}
    for label, wave in waves.items():
        assert model.predict({"other": np.zeros(16), "wave": wave[:16]}).label == label
    stream = model.stream()
    answers = [stream.predict({"wave": value}) for value in waves["fast"]]
    assert {step: answer.label for step, answer in enumerate(answers) if answer} == dict.fromkeys([15, 19, 23], "fast")


def test_only_digits_are_taken_for_digits(tmp_path):
    saved = np.load(SAMPLES / "digits.npz")
    images, labels = saved["x"][:400], saved["y"][:400]
    for x, y, wanted in [(images, labels, True), (255 - images, labels, False), (images, labels[::-1], False)]:
        np.savez(tmp_path / "a.npz", x=x, y=y)
        [job] = jobs(["mnist"], {"data": tmp_path / "a.npz", "units": 2}, Request(tmp_path))
        assert arrays.holds_digits(arrays.digits(job.options)) == wanted
        assert job.plan(job.options).interface.task == ("image" if wanted else "sequence")


def test_own_sequences_then_their_weights_compressed_then_exported_again(build, tmp_path):
    x = np.random.default_rng(0).normal(1000, 50, (300, 5, 2, 3))
    names = np.array(["low", "high"])[np.arange(300) % 2]
    x[names == "high"] += 100
    np.savez(tmp_path / "a.npz", X=x, Y=names)
    data = ["--data", tmp_path / "a.npz"]
    model = build("mnist-gru", *data, "--units", 32, "--epochs", 3)
    assert [result.label for result in model.predict_batch(x[:20])] == list(names[:20])
    smaller = build("mnist-gru", *data, "--weights", build.folder, "--compress", "low-rank", "--epochs", 2)
    assert smaller.manifest.compression["ranks"] == [32 // 16]  # the lowest that is tried
    again = build("mnist-gru", *data, "--weights", build.folder, name="again")
    assert again.manifest.compression == smaller.manifest.compression
    assert [again.manifest.training[part]["epochs"] for part in ("options", "fine_tuning")] == [3, 2]
    assert [result.label for result in again.predict_batch(x[:20])] == list(names[:20])


def test_own_series_far_from_zero(build, tmp_path):
    values = 1e7 + np.sin(np.arange(400) / 3)
    (tmp_path / "a.csv").write_text("low;high\n" + "".join(f"0;{value:.4f}\n".replace(".", ",") for value in values))
    model = build("forecast", "--data", tmp_path / "a.csv", "--input-column", "HIGH", "--epochs", 1)
    assert np.abs(model.predict(values[:-10]).values - values[-10:]).mean() < 0.05
    assert (build.folder / "errors.png").exists()
    assert not (build.folder / "forecast.png").exists()  # it would show the owner's observations


def test_a_covariate_that_leads_the_target_and_the_interval(build, tmp_path):
    generator = np.random.default_rng(0)
    orders = generator.normal(50, 10, 3000)
    sales = 1000 + 2 * np.roll(orders, 3) + generator.normal(0, 1, 3000)
    hours = [datetime(2020, 1, 1) + timedelta(hours=n) for n in range(3000)]
    data = write_rows(tmp_path / "a.csv", "date,sales,orders", zip(hours, sales, orders))
    columns = ["--label-column", "sales", "--input-column", "orders"]
    model = build("forecast", "--data", data, *columns, "--horizon", 3, "--epochs", 1, "--units", 4)
    results = model.predict_batch([{"sales": sales[:end], "orders": orders[:end]} for end in range(2400, 2997)])
    values, low, high = (np.array([getattr(r, name) for r in results]) for name in ("values", "low", "high"))
    truth = np.array([sales[end : end + 3] for end in range(2400, 2997)])
    assert np.abs(values - truth).mean() < 1  # the noise alone gives 0.8, and the target's own history 16
    assert 0.74 < ((low < truth) & (truth < high)).mean() < 0.86
