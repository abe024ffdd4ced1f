"""Write tests/fixtures/keras2: small Keras 2 files, one for each quirk, with Keras 2's own outputs.

Needs `pip install tf-keras`, which the tests do not. tf-keras cannot write the oldest layouts, so those
are its own files with the config rewritten as the old releases wrote it.
"""

import json
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras.src.layers.rnn import cudnn_gru, cudnn_lstm
from tf_keras.src.saving.legacy import hdf5_format

L = keras.layers
FOLDER = Path(__file__).parent / "fixtures" / "keras2"
random = np.random.default_rng(0)


def floats(*shape, pad=None):
    x = random.normal(size=(4, *shape)).astype(np.float32)
    if pad is not None:
        x[1, 3:], x[2, :2], x[3, 2] = pad, pad, pad
    return x


def ids(steps):
    x = random.integers(1, 9, (4, steps))
    x[1, 3:], x[2, :2] = 0, 0
    return x.astype(np.float32)


def as_keras_2_0(config):
    """A bare list of layers, the input's shape on the first, and no keys that came later."""
    start, *layers = config["config"]["layers"]
    layers[0]["config"]["batch_input_shape"] = start["config"]["batch_input_shape"]
    for layer in layers:
        for key in ("reset_after", "time_major", "return_state"):
            layer["config"].pop(key, None)
        if "implementation" in layer["config"]:
            layer["config"]["implementation"] = 0
        if "kernel_initializer" in layer["config"]:
            old = {"scale": 1.0, "mode": "fan_avg", "distribution": "uniform", "dtype": "float32"}
            layer["config"]["kernel_initializer"] = {"class_name": "VarianceScaling", "config": old}
    return {"class_name": "Sequential", "config": layers}


def as_cudnn(file):
    config = json.loads(file.attrs["model_config"])
    for layer in config["config"]["layers"][1:3]:
        name, kind = layer["config"]["name"], layer["class_name"]
        layer["class_name"] = f"CuDNN{kind}"
        layer["config"] = {key: layer["config"][key] for key in ("name", "units", "return_sequences")}
        group = file["model_weights"][name]
        names = list(group.attrs["weight_names"])
        target = (cudnn_lstm.CuDNNLSTM if kind == "LSTM" else cudnn_gru.CuDNNGRU)(layer["config"]["units"])
        converted = hdf5_format._convert_rnn_weights(target, [group[n][()] for n in names])
        for weight_name, weight in zip(names, converted):
            del group[weight_name]
            group[weight_name] = weight
    file.attrs["model_config"] = json.dumps(config)


def as_saved_on_windows(path):
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as scratch:
        members = {name: archive.read(name) for name in archive.namelist()}
        weights = Path(scratch, "weights.h5")
        with h5py.File(archive.extract("model.weights.h5", scratch)) as old, h5py.File(weights, "w") as new:

            def add(name, item):
                if isinstance(item, h5py.Dataset):
                    owner, _, number = name.rpartition("/vars/")
                    owner = owner.replace("layers", "_layer_checkpoint_dependencies").replace("/", "\\")
                    new[f"{owner}/vars/{number}"] = item[()]

            old.visititems(add)
        members["model.weights.h5"] = weights.read_bytes()
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def encoder_decoder():
    source, target = keras.Input((None,)), keras.Input((None,))
    embedding = L.Embedding(9, 3, mask_zero=True)
    _, *states = L.LSTM(4, return_state=True)(embedding(source))
    decoded = L.LSTM(4, return_sequences=True)(embedding(target), initial_state=states)
    return keras.Model([source, target], L.TimeDistributed(L.Dense(2))(decoded))


def nested():
    x = keras.Input((5, 2))
    inner = keras.Model(x, L.GRU(3)(L.BatchNormalization()(L.Conv1D(3, 2)(x))))
    inner.layers[1].trainable = False
    first, second = keras.Input((5, 2)), keras.Input((5, 2))
    head = keras.Sequential([L.Dense(2, input_shape=(6,)), L.LeakyReLU(0.1)])
    return keras.Model([first, second], head(L.Concatenate()([inner(first), inner(second)])))


def merged_masks():
    words, features = keras.Input((5,)), keras.Input((5, 3))
    embedded = L.Embedding(9, 3, mask_zero=True)(words)
    joined = L.Concatenate()([embedded, features])
    return keras.Model([words, features], [L.LSTM(3)(joined), L.GRU(2)(L.Add()([embedded, features]))])


def attention():
    x = keras.Input((5,))
    steps = L.Bidirectional(L.GRU(2, return_sequences=True))(L.Embedding(9, 3, mask_zero=True)(x))
    steps = L.LayerNormalization()(L.MultiHeadAttention(2, 2)(steps, L.Attention()([steps, steps])))
    return keras.Model(x, L.GlobalAveragePooling1D()(steps))


def with_text():
    vectorization = L.TextVectorization(output_sequence_length=4, vocabulary=["good", "bad", "film"])
    layers = [keras.Input((1,), dtype="string"), vectorization, L.Embedding(5, 3), L.LSTM(3), L.Dense(1)]
    return keras.Sequential(layers)


def sequential(*layers, shape=(5, 2), **settings):
    return keras.Sequential([keras.Input(shape, **settings), *layers, L.Dense(2)])


def cases():
    hard = {"recurrent_activation": "hard_sigmoid"}
    two_ways = [L.Embedding(9, 3, input_length=5), L.Bidirectional(L.LSTM(3, **hard)), L.BatchNormalization()]
    yield "old-lstm.h5", sequential(L.Masking(2.0), L.LSTM(3, **hard)), [floats(5, 2, pad=2)]
    yield "old-gru.hdf5", sequential(L.GRU(3, reset_after=False, **hard)), [floats(5, 2)]
    yield "time-major-key.model", sequential(L.LSTM(3, "relu")), [floats(5, 2)]
    yield "stateful.h5", sequential(L.LSTM(3, stateful=True), batch_size=4), [floats(5, 2)]
    yield "stacked-cells.h5", sequential(L.RNN([L.GRUCell(3, **hard), L.LSTMCell(2)])), [floats(5, 2)]
    yield "cudnn.h5", sequential(L.LSTM(3, return_sequences=True), L.GRU(4)), [floats(5, 2)]
    yield "bidirectional.h5", sequential(*two_ways, shape=(5,)), [ids(5)]
    yield "windows.keras", sequential(*two_ways, shape=(5,)), [ids(5)]
    yield "text.keras", with_text(), [np.array([["Good film!"], ["bad, bad thing"]])]
    for suffix in ("h5", "keras"):
        yield f"encoder-decoder.{suffix}", encoder_decoder(), [ids(5), ids(6)]
        yield f"nested.{suffix}", nested(), [floats(5, 2), floats(5, 2)]
        yield f"merged-masks.{suffix}", merged_masks(), [ids(5), floats(5, 3)]
        yield f"attention.{suffix}", attention(), [ids(5)]


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    expected = {}
    for name, model, inputs in cases():
        for weight in model.weights:
            if isinstance(weight, tf.Variable):
                values = random.normal(0, 0.7, weight.shape)
                weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
        path = FOLDER / name
        model.save(path, save_format="keras" if path.suffix == ".keras" else "h5")
        if name == "windows.keras":
            as_saved_on_windows(path)
        if name.startswith(("old-", "cudnn")):
            with h5py.File(path, "r+") as file:
                if name == "cudnn.h5":
                    as_cudnn(file)
                else:
                    file.attrs["model_config"] = json.dumps(as_keras_2_0(json.loads(file.attrs["model_config"])))
                    file.attrs["keras_version"] = np.bytes_("2.0.5")
        outputs = model([tf.constant(x) for x in inputs] if len(inputs) > 1 else tf.constant(inputs[0]))
        expected |= {f"{name}:input_{i}": x for i, x in enumerate(inputs)}
        expected |= {f"{name}:output_{i}": np.asarray(y) for i, y in enumerate(tf.nest.flatten(outputs))}
    np.savez_compressed(FOLDER / "expected.npz", **expected)


if __name__ == "__main__":
    main()
