"""Model files of every Keras generation, and the ones that must be refused."""

import itertools
import json
import os
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from random_models import L, LeakyCell, assert_close, eager, operators, randomise

import edgernn
from edgernn import EdgeRNNError
from edgernn_build import convert, load_keras
from edgernn_build.backend import keras, tf
from edgernn_build.layers.crf import ContribCRF

KERAS2 = Path(__file__).parent.parent / "fixtures" / "keras2"
X = np.random.default_rng(0).normal(size=(3, 5, 2)).astype(np.float32)


def small(*layers):
    return randomise(keras.Sequential([keras.Input((5, 2)), *(layers or [L.LSTM(3)]), L.Dense(2)]))


def assert_converts(path, folder, inputs, outputs, **options):
    convert(path, folder, **options)
    assert not {"Loop", "Scan"} & set(operators(folder / "model.onnx"))
    assert_close(edgernn.load(folder).run(inputs[0] if len(inputs) == 1 else inputs), outputs)


@pytest.mark.parametrize("name", sorted(path.name for path in KERAS2.iterdir() if path.suffix != ".npz"))
def test_keras_2_file_keeps_its_meaning(name, tmp_path):
    with np.load(KERAS2 / "expected.npz") as expected:
        inputs, outputs = ([expected[k] for k in expected if k.startswith(f"{name}:{kind}")] for kind in ("in", "out"))
    assert_converts(KERAS2 / name, tmp_path / "out", inputs, outputs)


def test_files_saved_by_other_people(tmp_path):
    if not os.environ.get("EDGERNN_TEST_KERAS_FILES"):
        pytest.skip("set EDGERNN_TEST_KERAS_FILES to folders that each hold a model and expected.npz")
    references = sorted(Path(os.environ["EDGERNN_TEST_KERAS_FILES"]).glob("*/expected.npz"))
    assert references
    for reference in references:
        [path] = [path for path in reference.parent.iterdir() if path.suffix in (".h5", ".keras")]
        with np.load(reference) as expected:
            x, y = expected["input_0"], expected["output_0"]
        assert_converts(path, tmp_path / path.stem, [x], [y])
        # Some of them vary so little that an absolute tolerance would hide a wrong gate.
        assert np.abs(edgernn.load(tmp_path / path.stem).run(x) - y).max() < 1e-2 * np.ptp(y)


@pytest.mark.parametrize(("saved_as", "renamed_to"), [("a.keras", "a.h5"), ("a.keras", "a"), ("a.h5", "a.keras")])
@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
def test_extension_is_ignored_and_so_is_a_custom_loss(saved_as, renamed_to, tmp_path):
    model = small(L.GRU(3, recurrent_activation="hard_sigmoid", kernel_regularizer="l2"))
    model.compile("adam", lambda wanted, found: found - wanted)
    model.save(tmp_path / saved_as)
    shutil.move(tmp_path / saved_as, tmp_path / renamed_to)
    assert_converts(tmp_path / renamed_to, tmp_path / "out", [X], eager(model, X))


def test_keras_file_whose_weights_start_where_hdf5_looks_for_its_signature(tmp_path):
    model, weights_name = small(L.GRU(3)), "model.weights.h5"
    model.save(tmp_path / "a.keras")
    with zipfile.ZipFile(tmp_path / "a.keras") as source, zipfile.ZipFile(tmp_path / "b.keras", "w") as target:
        target.writestr("padding", bytes(512 - 2 * zipfile.sizeFileHeader - len("padding" + weights_name)))
        for name in sorted(source.namelist(), key=weights_name.__ne__):
            target.writestr(name, source.read(name))
    assert h5py.is_hdf5(tmp_path / "b.keras")
    np.testing.assert_allclose(load_keras(tmp_path / "b.keras")(X), model(X), atol=1e-6)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_lambda_is_refused_without_running(suffix, tmp_path):
    small(L.Lambda(lambda x: x * 2, name="doubler"), L.GRU(2)).save(tmp_path / f"a.{suffix}")
    with pytest.raises(EdgeRNNError, match=r"'doubler' is a Lambda.*edgernn_build\.convert\(model"):
        convert(tmp_path / f"a.{suffix}", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_custom_class_must_be_passed(suffix, tmp_path):
    model = small(L.RNN(LeakyCell(3), name="leaky"))
    model.save(tmp_path / f"a.{suffix}")
    with pytest.raises(EdgeRNNError, match=r"'leaky' is of the class LeakyCell.*custom_objects"):
        convert(tmp_path / f"a.{suffix}", tmp_path / "out")
    convert(tmp_path / f"a.{suffix}", tmp_path / "out", custom_objects={"LeakyCell": LeakyCell})
    assert_close(edgernn.load(tmp_path / "out").run(X), eager(model, X))


def test_class_from_another_module_is_not_imported(tmp_path):
    small().save(tmp_path / "a.keras")
    with zipfile.ZipFile(tmp_path / "a.keras") as source, zipfile.ZipFile(tmp_path / "b.keras", "w") as target:
        config = json.loads(source.read("config.json"))
        config["config"]["layers"][1] |= {"module": "subprocess", "class_name": "Popen"}
        target.writestr("config.json", json.dumps(config))
        target.writestr("model.weights.h5", source.read("model.weights.h5"))
    with pytest.raises(EdgeRNNError, match="class Popen"):
        convert(tmp_path / "b.keras", tmp_path / "out")


def test_what_is_not_a_model_is_named(tmp_path, cli):
    small().save_weights(tmp_path / "a.weights.h5")
    small().save(tmp_path / "whole.keras")
    (tmp_path / "cut.keras").write_bytes((tmp_path / "whole.keras").read_bytes()[:3000])
    (tmp_path / "cut.h5").write_bytes((KERAS2 / "nested.h5").read_bytes()[:9000])
    causes = {"a.weights.h5": "weights-only", "cut.keras": "cut short", "cut.h5": "truncated", "none.h5": "missing"}
    for name, cause in causes.items():
        result = cli("convert", tmp_path / name, "-o", tmp_path / "out")
        assert result.exit_code == 1
        assert cause in result.stderr
        assert result.stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()


def edited(path, change):
    """Rewrite the config of an HDF5 file in place."""
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        change(config["config"]["layers"])
        file.attrs["model_config"] = json.dumps(config)
    return path


def gives(model, x, expected):
    assert_close(eager(model, x), expected)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
@pytest.mark.filterwarnings("ignore:You are saving a model that has not yet been built")
def test_missing_and_nan_weights_are_refused_by_cause(suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    keras.Sequential([L.Embedding(5, 2), L.LSTM(2)]).save(path)
    with pytest.raises(EdgeRNNError, match="no weights: the model was saved before it was built"):
        load_keras(path)
    model = small(L.GRU(2, name="diverged"))
    model.layers[0].cell.bias.assign(np.full((2, 6), np.nan))
    model.save(path)
    with pytest.raises(EdgeRNNError, match="has weights that are NaN"):
        load_keras(path)


def test_a_layer_whose_weights_were_lost_is_named(tmp_path):
    model = small(L.GRU(2, name="lost"))
    model.save(tmp_path / "a.h5")
    model.save_weights(tmp_path / "b.weights.h5")
    with h5py.File(tmp_path / "a.h5", "r+") as whole, h5py.File(tmp_path / "b.weights.h5", "r+") as apart:
        del whole["model_weights/lost"], apart["layers/gru"]
    for weights in (None, tmp_path / "b.weights.h5"):
        with pytest.raises(EdgeRNNError, match="weights of layer 'lost' are missing"):
            load_keras(tmp_path / "a.h5", weights=weights)


@pytest.mark.parametrize(
    ("layer", "cause"),
    [(L.Dropout(0.5), "random"), (L.GRU(2, dropout=0.1), "random"), (L.BatchNormalization(), "rows")],
)
def test_training_mode_forced_on_is_refused(layer, cause, tmp_path):
    x = keras.Input((5, 2))
    keras.Model(x, layer(x, training=True)).save(tmp_path / "a.keras")
    with pytest.raises(EdgeRNNError, match=f"training=True.*{cause}"):
        load_keras(tmp_path / "a.keras")


def test_advice_on_old_weights_names_the_old_gates(tmp_path):
    for version, is_old in {"2.2.4": True, "2.9.0": False}.items():
        with h5py.File(tmp_path / "weights.h5", "w") as file:
            file.attrs["keras_version"] = version
        with pytest.raises(EdgeRNNError, match="weights-only") as refusal:
            load_keras(tmp_path / "weights.h5")
        assert ("keras2_hard_sigmoid" in str(refusal.value)) == is_old


def test_an_architecture_whose_meaning_depends_on_its_unnamed_release(tmp_path):
    x = keras.Input((4, 3))
    model = keras.Model(x, L.GRU(2)(L.Attention()([L.Masking()(x)] * 2)))
    (tmp_path / "model.json").write_text(model.to_json())
    model.save_weights(tmp_path / "model.weights.h5")
    with pytest.raises(EdgeRNNError, match="which release of Keras 3 saved it, and Attention"):
        load_keras(tmp_path / "model.json")


def test_architecture_and_weights_find_each_other(tmp_path):
    model = small()
    architecture, weights = tmp_path / "model_architecture.json", tmp_path / "model.weights.h5"
    architecture.write_text(model.to_json(), encoding="utf-16")  # as PowerShell's > writes it
    with pytest.raises(EdgeRNNError, match=r"no weights.*--weights"):
        load_keras(architecture)
    model.save_weights(weights)
    for path in (architecture, weights):
        gives(load_keras(path), X, eager(model, X))
    randomise(model, seed=1).save_weights(tmp_path / "epoch-7.weights.h5")
    gives(load_keras(architecture, weights=tmp_path / "epoch-7.weights.h5"), X, eager(model, X))
    small(L.LSTM(4)).save_weights(weights)
    with pytest.raises(EdgeRNNError, match="shape"):
        load_keras(architecture)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_lambda_is_replaced_under_its_name(suffix, tmp_path):
    class Mean(L.Layer):
        def call(self, steps):
            return keras.ops.mean(steps, 1)

    model = small(L.LSTM(2, return_sequences=True), L.Lambda(lambda h: keras.ops.mean(h, 1), (2,), name="pool"))
    model.save(tmp_path / f"a.{suffix}")
    (tmp_path / "mine.py").write_text("from keras import ops\n\ndef pool(h):\n    return ops.mean(h, 1)\n")
    for custom in ({"pool": Mean}, {"pool": Mean()}, tmp_path / "mine.py"):
        gives(load_keras(tmp_path / f"a.{suffix}", custom), X, eager(model, X))


class Attention(L.Layer):
    def build(self, shape):
        self.scores = self.add_weight((shape[-1], 1))

    def call(self, steps):
        return keras.ops.sum(steps * keras.ops.softmax(steps @ self.scores, 1), 1)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_own_class_named_like_one_of_keras_is_the_users(suffix, tmp_path):
    model = small(L.LSTM(2, return_sequences=True), Attention())
    model.save(tmp_path / f"a.{suffix}")
    with pytest.raises(EdgeRNNError, match="class Attention, which is not Keras's class of that name"):
        load_keras(tmp_path / f"a.{suffix}")
    gives(load_keras(tmp_path / f"a.{suffix}", {"Attention": Attention}), X, eager(model, X))


class CTCLayer(L.Layer):
    def call(self, labels, scores):
        self.add_loss(keras.ops.mean(labels) * keras.ops.mean(scores))
        return scores


def test_what_only_feeds_a_loss_is_dropped(tmp_path, backend):
    x, labels = keras.Input((5, 2)), keras.Input((3,))
    scores = L.Dense(4, name="scores")(L.GRU(2, return_sequences=True)(x))
    expected = eager(randomise(keras.Model(x, scores)), X)
    trained = keras.Model([x, labels], CTCLayer()(labels, scores))
    trained.save(tmp_path / "layer.keras")
    gives(load_keras(tmp_path / "layer.keras"), X, expected)
    convert(trained, tmp_path / "out", output="values")
    assert_close(edgernn.load(tmp_path / "out", backend=backend).run(X), expected)

    keras.Model([x, labels], L.Lambda(lambda both: both[1], (3,), name="cost")([scores, labels])).save(
        tmp_path / "a.h5"
    )
    with pytest.raises(EdgeRNNError, match=r"'cost' is a Lambda.*--output-layer scores"):
        load_keras(tmp_path / "a.h5")
    gives(load_keras(tmp_path / "a.h5", output_layer="scores"), X, expected)
    with pytest.raises(EdgeRNNError, match=r"layers are .*scores"):
        load_keras(tmp_path / "a.h5", output_layer="logits")


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_weights_that_a_layer_makes_on_its_first_call_are_loaded(suffix, tmp_path):
    model = small(L.GRU(3), L.Dense(3, activation=L.PReLU()))
    model(X)
    randomise(model).save(tmp_path / f"a.{suffix}")
    gives(load_keras(tmp_path / f"a.{suffix}"), X, eager(model, X))


def test_operation_outside_the_list_is_refused(tmp_path):
    def read_a_file(layers):
        layers[-1] |= {"class_name": "TFOpLambda", "config": {"function": "io.read_file"}}

    with pytest.raises(EdgeRNNError, match=r"io\.read_file, which is not among the operations"):
        load_keras(edited(shutil.copy(KERAS2 / "attention.h5", tmp_path), read_a_file))


def test_object_hidden_in_a_setting_is_refused(tmp_path):
    def hide(layers):
        layers[-1]["config"]["dtype"] = {"module": "keras.layers", "class_name": "TFSMLayer", "config": {}}

    small().save(tmp_path / "a.h5")
    with pytest.raises(EdgeRNNError, match="an object as its dtype"):
        load_keras(edited(tmp_path / "a.h5", hide))


def test_saved_model_that_writes_a_file_is_refused_unrun(tmp_path):
    module = tf.Module()

    @tf.function(input_signature=[tf.TensorSpec((None, 2))])
    def serve(x):
        tf.io.write_file(str(tmp_path / "written"), "text")
        return 2 * x

    tf.saved_model.save(module, tmp_path / "saved", serve)
    with pytest.raises(EdgeRNNError, match="WriteFile"):
        load_keras(tmp_path / "saved")
    assert not (tmp_path / "written").exists()


def test_exported_custom_cell_and_initial_state(tmp_path):
    x = keras.Input((5, 2))
    steps = L.GRU(3, "softsign", return_sequences=True)(x, initial_state=L.RNN(LeakyCell(3))(x))
    model = randomise(keras.Model(x, L.TimeDistributed(L.Dense(2))(steps)))
    model.export(tmp_path / "saved", verbose=False)
    convert(tmp_path / "saved", tmp_path / "out", output="values")
    assert "GRU" in operators(tmp_path / "out" / "model.onnx")
    assert_close(edgernn.load(tmp_path / "out").run(X), eager(model, X))


def test_crf_finds_the_best_of_all_paths(tmp_path):
    crf = ContribCRF(3)
    model = randomise(keras.Sequential([keras.Input((5, 2)), L.Masking(), crf]), spread=1)
    kernel, chain, bias, left, _ = crf.get_weights()
    x = X.copy()
    x[:, 4:] = 0
    paths = np.array(list(itertools.product(range(3), repeat=4)))
    # keras-contrib leaves the right boundary out where there is a mask.
    energy = (x[:, :4] @ kernel + bias)[:, range(4), paths].sum(-1) + left[paths[:, 0]]
    energy += chain[paths[:, :-1], paths[:, 1:]].sum(-1)
    expected = np.eye(3)[paths[energy.argmin(1)]]
    convert(model, tmp_path / "out", output="values")
    np.testing.assert_allclose(edgernn.load(tmp_path / "out").run(x)[:, :4], expected, atol=1e-5)
