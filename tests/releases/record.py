"""Save the models of cases.py with the Keras that is installed, beside that release's own outputs.

    python tests/releases/record.py tests/fixtures/keras-releases [--tf-keras]

It needs only Keras, TensorFlow and Python 3.7. docs/model-files.md lists the releases to run it under.
"""

import argparse
import contextlib
import importlib
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from cases import STEPS, WIDTH, WORDS, branches, whole_models

# A SavedModel takes seconds to write and is a hundred times the size, so only these are saved that way.
AS_FOLDERS = ("sentiment", "tagger", "stack", "shared", "text")
# Other formats would need their code.
ONLY_AS_FOLDERS = ("with-lambda", "subclassed")
AS_JSON = ("sentiment", "shared", "frozen-part")
random = np.random.RandomState(0)


def example(kind, variant=0):
    """Rows with no padding, and with padding after, before and between. Each variant pads other steps."""
    if kind == "texts":
        return np.array([["A good film!"], ["bad, bad thing"]])
    shape = {"ids": (5, STEPS), "words": (5, STEPS, 3), "floats": (5, STEPS, WIDTH)}[kind]
    x = random.normal(size=shape) if kind == "floats" else random.randint(1, WORDS, shape)
    x[1, 3 + variant :], x[2, : 2 - variant], x[3, 2 + variant] = 0, 0, 0
    if kind == "words":
        x[4, :, 2] = 0
    return x.astype("float32")


def randomise(model):
    values = []
    # In Keras 2.2, get_weights goes layer by layer, and model.weights does not.
    weights = model.weights if tf.executing_eagerly() else [w for layer in model.layers for w in layer.weights]
    for weight, value in zip(weights, model.get_weights()):
        if np.asarray(value).dtype.kind == "f":
            value = random.randint(-48, 49, np.shape(value)) / 64  # coarse values compress well
            value = np.abs(value) + 0.5 if "variance" in weight.name else value
        values.append(np.asarray(value))
    model.set_weights(values)
    for layer in getattr(model, "_flatten_layers", list)():
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()


def answers(model, inputs):
    if tf.executing_eagerly():
        tensors = [tf.constant(x) for x in inputs]
        given = {"readings": tensors[0]} if model.name == "named" else tensors[0] if len(tensors) == 1 else tensors
        return [np.asarray(y) for y in tf.nest.flatten(model(given))]
    return tf.nest.flatten(model.predict(inputs))


def branch_model(keras, chosen, variant):
    """Each sequence that a branch gives is also read by a recurrent layer, which shows the mask that it carries."""
    L = keras.layers
    inputs = [keras.Input((STEPS,)), keras.Input((STEPS, WIDTH))]
    x = L.Embedding(WORDS, WIDTH, mask_zero=variant != "unmasked")(inputs[0])
    y = inputs[1] if variant == "unmasked" else L.Masking()(inputs[1])
    sources = [keras.Input((STEPS, WIDTH)) for _ in "xy"] if variant == "nested" else [x, y]
    named = [(name, end) for name, branch in chosen.items() for end in tf.nest.flatten(branch(*sources))]
    ends = [end for _, end in named]
    if variant == "nested":  # The last output makes sure that the inner model uses both inputs.
        ends = keras.Model(sources, [*ends, L.Dot(2)(sources)])([x, y])[:-1]
    outputs = []
    for (name, _), end in zip(named, ends):
        outputs.append((name, end))
        if len(end.shape) == 3 and variant != "unmasked":
            outputs.append((name + ", then a recurrent layer", L.SimpleRNN(1)(end)))
    outputs.append(("inputs", L.Dot(2)([x, y])))
    return keras.Model(inputs, [end for _, end in outputs]), [name for name, _ in outputs]


def runnable(keras, candidates, variant, inputs):
    """The branches that this release can build and run."""
    working = []
    for name, branch in candidates:
        with left_out(f"{name}, {variant}"):
            if not tf.executing_eagerly():
                keras.backend.clear_session()  # Its one graph would grow with every branch.
            answers(branch_model(keras, {name: branch}, variant)[0], inputs)
            working.append((name, branch))
    return working


def models(keras):
    """Each model that this release can build and run: its name, the model, its inputs and its outputs' names."""
    inputs = [example("ids"), example("floats", 1)]
    for group, all_branches in branches(keras, tf).items():
        for variant in ("masked", "unmasked", "nested"):
            working = runnable(keras, list(all_branches.items()), variant, inputs)
            keras.backend.clear_session()
            if working:
                model, names = branch_model(keras, dict(working), variant)
                yield f"{group}-{variant}", model, inputs, names
    for name, make in whole_models(keras).items():
        keras.backend.clear_session()
        with left_out(name):
            model, kinds = make()
            given = [example(kind, variant) for variant, kind in enumerate(kinds)]
            yield name, model, given, [name] * len(answers(model, given))


@contextlib.contextmanager
def left_out(what):
    try:
        yield
    except Exception as error:
        print(f"left out {what}: {type(error).__name__}: {' '.join(str(error).split())[:100]}")


def save(keras, model, name, folder):
    release = tuple(int(number) for number in keras.__version__.split(".")[:2])
    has_zip = release >= (2, 13)
    suffixes = [".h5", ".keras"] if has_zip else [".h5"]
    # The layers are the same in either format, so one is enough for the variants.
    suffixes = suffixes[:1] if name.endswith("-unmasked") else suffixes[-1:] if name.endswith("-nested") else suffixes
    writers = {suffix: model.save for suffix in suffixes if (name, suffix) != ("text", ".h5")}
    writers = {} if name in ONLY_AS_FOLDERS else writers
    if name in AS_FOLDERS + ONLY_AS_FOLDERS and tf.executing_eagerly():
        writers[".saved"] = model.export if release >= (3, 0) else model.save
    if name in AS_JSON:
        (folder / f"{name}-apart.json").write_text(model.to_json())
        writers["-apart.weights.h5" if release >= (3, 0) else "-apart.hdf5"] = model.save_weights
    for suffix, write in writers.items():
        path, is_written = folder / (name + suffix), False
        with left_out(path.name):
            write(str(path))
            is_written = True
        if not is_written and path.exists():
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tf-keras", action="store_true", help="the copy of Keras inside TensorFlow 1.15 to 2.5")
    options = parser.parse_args()
    keras = tf.keras if options.tf_keras else importlib.import_module("keras")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, model, inputs, output_names in models(keras):
            randomise(model)
            outputs = zip(output_names, answers(model, inputs))
            recorded = {"inputs": [x.tolist() for x in inputs], "outputs": [(n, rounded(y)) for n, y in outputs]}
            (folder / f"{name}.expected").write_text(json.dumps(recorded))
            save(keras, model, name, folder)
        options.out.mkdir(parents=True, exist_ok=True)
        with tarfile.open(options.out / f"{keras.__version__}.tar.xz", "w:xz") as archive:
            for path in sorted(folder.iterdir(), key=lambda path: (path.suffix, path.name)):
                archive.add(path, path.name, filter=anonymous)


def rounded(values):
    return np.round(np.asarray(values, "float64"), 6).tolist()


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    main()
