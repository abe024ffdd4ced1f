"""Streams and exports of models with fixed sequence lengths or initial states, against eager Keras."""

import functools
import pickle
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from c_programs import c_array, need_toolchain, run_c
from random_models import L, keras, randomise
from tampering import resign

import edgernn
from edgernn import EdgeRNNError, InputError
from edgernn.artifact.folder import Artifact
from edgernn.export import exporting
from edgernn.export.targets import choose_target
from edgernn_build import convert

LENGTH = 5
SERIES = np.random.default_rng(0).normal(size=(13, 2)).astype(np.float32)
FIRST_STATE, SECOND_STATE = np.random.default_rng(1).normal(size=(2, 3)).astype(np.float32)
WORDS = {"red": 1, "hen": 2, "fox": 3}


def build_chain(*layers, shape=(LENGTH, 2), batch_size=None):
    x = keras.Input(shape, batch_size=batch_size)
    return keras.Model(x, functools.reduce(lambda value, layer: layer(value), layers, x))


def build_decoder():
    x, state = keras.Input((None, 2)), keras.Input((3,))
    return keras.Model([x, state], L.GRU(3)(x, initial_state=state))


def build_conditioned():
    x, condition, bias = keras.Input((LENGTH, 2)), keras.Input((3,)), keras.Input((3,))
    return keras.Model([x, condition, bias], L.GRU(3)(x, initial_state=L.Dense(3)(condition)) + bias)


def build_two_lengths():
    inputs = [keras.Input((LENGTH, 2)), keras.Input((None, 2))]
    return keras.Model(inputs, L.Concatenate()([L.GRU(2)(x) for x in inputs]))


VALUES = {"output": "values"}
MODELS = {
    "last": (lambda: build_chain(L.LSTM(5), L.Dense(2)), VALUES),
    "each": (lambda: build_chain(L.Conv1D(3, 2, padding="causal"), L.GRU(2, return_sequences=True)), VALUES),
    "convolved": (
        lambda: build_chain(L.Conv1D(1400, 2, padding="causal"), L.Conv1D(2, 2, padding="causal"), L.SimpleRNN(2)),
        VALUES,
    ),
    "bidirectional": (lambda: build_chain(L.Bidirectional(L.SimpleRNN(1))), VALUES),
    "stateful": (lambda: build_chain(L.SimpleRNN(2, stateful=True), shape=(1, 2), batch_size=1), VALUES),
    "text": (
        lambda: build_chain(L.Embedding(4, 3, mask_zero=True), L.SimpleRNN(2), shape=(3,)),
        VALUES | {"tokenizer": WORDS, "padding": "post", "truncating": "post"},
    ),
    "decoder": (build_decoder, {}),
    "conditioned": (build_conditioned, {}),
    "two_lengths": (build_two_lengths, {}),
}


@dataclass
class Converted:
    keras_model: keras.Model
    directory: Path

    def run_keras(self, *inputs):
        batches = [np.array([x]) for x in inputs]
        return np.asarray(self.keras_model(batches if len(inputs) > 1 else batches[0]))[0]

    def run_layers(self, x):
        """Run a chain of layers on any sequence length."""
        return functools.reduce(lambda value, layer: layer(value), self.keras_model.layers[1:], x[None]).numpy()[0]

    def compute_window_results(self):
        """Return the result for the window that ends at each timestep of SERIES, from timestep LENGTH on."""
        windows = np.stack([SERIES[end - LENGTH : end] for end in range(LENGTH, len(SERIES) + 1)])
        outputs = self.keras_model(windows).numpy()
        return outputs[:, -1] if outputs.ndim == 3 else outputs

    def run_exported(self, output_directory, body, target="host", stateful=None):
        need_toolchain(target)
        made = exporting.export(Artifact.read(self.directory), choose_target(target, None, None, None), stateful)
        exporting.write(made.files, output_directory)
        arrays = {"x": SERIES, "first": FIRST_STATE, "second": SECOND_STATE}
        declarations = "".join(
            f"__attribute__((unused)) static float {name}[] = {c_array(array)};" for name, array in arrays.items()
        )
        return run_c(target, output_directory, f"{declarations} static m_state state; static float y[4];\n{body}")


@pytest.fixture(scope="module")
def get_model(tmp_path_factory):
    @functools.cache
    def convert_once(name):
        build, options = MODELS[name]
        converted = Converted(
            randomise(build(), spread=0.05 if name == "convolved" else 0.6), tmp_path_factory.mktemp(name) / "m"
        )
        convert(converted.keras_model, converted.directory, **options)
        return converted

    return convert_once


def assert_close(actual, expected):
    np.testing.assert_allclose(np.ravel(actual), np.ravel(expected), atol=1e-5)


STEP_THROUGH_SERIES = f"""
    for (int t = 0; t < {len(SERIES)}; t++) {{
        if (m_step(&state, x + 2 * t, y)) return 1;
        y[2] = m_is_ready(&state);
        print_bits(y, 3);
    }}
"""


@pytest.mark.parametrize("name", ["last", "bidirectional"])
def test_predict_is_none_and_then_slides_a_window(name, get_model, backend):
    converted = get_model(name)
    stream, expected = edgernn.load(converted.directory, backend=backend).stream(), converted.compute_window_results()
    results = [stream.predict(timestep) for timestep in SERIES[:8]]
    assert results[: LENGTH - 1] == [None] * (LENGTH - 1)
    assert_close([result.values for result in results[LENGTH - 1 :]], expected[:4])
    with pytest.raises(InputError, match="NaN"):
        stream.predict([np.nan, 0])
    stream = pickle.loads(pickle.dumps(stream))
    assert_close(stream.predict(SERIES[8:10]).values, expected[5])
    stream.reset()
    assert stream.predict(SERIES[:4]) is None
    assert_close(stream.predict(SERIES[4:]).values, expected[-1])


@pytest.mark.parametrize("cuts", [range(1, 13), [2, 3, 11], []])
def test_timestep_outputs_do_not_depend_on_chunk_boundaries(cuts, get_model, backend):
    converted = get_model("each")
    stream = edgernn.load(converted.directory, backend=backend).stream()
    actual = [row for chunk in np.split(SERIES, cuts) for row in stream.predict(chunk).values]
    assert_close(actual, [*converted.run_keras(SERIES[:LENGTH])[:-1], *converted.compute_window_results()])


@pytest.mark.parametrize("shape", [(1, LENGTH), (LENGTH, 2)], ids=["sideways", "scaler of flattened windows"])
def test_a_window_is_scaled_and_laid_out_as_a_whole(shape, tmp_path):
    is_sideways = shape[0] == 1
    scale = np.array([2.0]) if is_sideways else np.arange(1.0, 2 * LENGTH + 1)
    converted = Converted(randomise(build_chain(L.SimpleRNN(2), shape=shape)), tmp_path / "m")
    convert(converted.keras_model, converted.directory, **VALUES)
    scaling = {"input_offset": [0.5] * len(scale), "input_scale": scale.tolist()}
    resign(converted.directory, lambda content: content["series"].update(scaling))
    series, model = SERIES[:, 0] if is_sideways else SERIES, edgernn.load(converted.directory)
    windows = [series[end - LENGTH : end].ravel() for end in range(LENGTH, len(series) + 1)]
    expected = [converted.run_keras(((window - 0.5) / scale).reshape(shape)) for window in windows]
    for stream in model.stream(), model.stream(window=LENGTH):
        with pytest.raises(InputError, match="NaN"):
            stream.predict(series[0] * np.nan)
        results = [stream.predict(row) for row in series.tolist()]
        assert results[: LENGTH - 1] == [None] * (LENGTH - 1)
        assert_close([result.values for result in results[LENGTH - 1 :]], expected)
        assert_close(pickle.loads(pickle.dumps(stream)).predict(series[:LENGTH]).values, expected[0])
    if not is_sideways:
        printed = converted.run_exported(tmp_path / "c", STEP_THROUGH_SERIES).reshape(-1, 3)
        assert_close(printed[LENGTH - 1 :, :2], expected)


def test_run_and_a_stateful_stream_carry_the_state(get_model):
    converted = get_model("last")
    model, expected = edgernn.load(converted.directory), converted.run_layers(SERIES)
    stream = model.stream(stateful=True)
    assert_close([stream.predict(timestep).values for timestep in SERIES][-1], expected)
    stream = model.stream()
    assert_close([stream.run(timestep[None, None]) for timestep in SERIES][-1], expected)
    with pytest.raises(InputError, match="use one of them"):
        stream.predict(SERIES)
    stream.reset()
    stream.predict(SERIES)
    with pytest.raises(InputError, match="use one of them"):
        stream.run(SERIES[None])
    with pytest.raises(EdgeRNNError, match="runs backwards"):
        edgernn.load(get_model("bidirectional").directory).stream(stateful=True)


def test_a_stateful_keras_model_carries_its_state_by_default(get_model, tmp_path, caplog):
    converted = get_model("stateful")
    layer = converted.keras_model.layers[1]
    layer.reset_state()
    expected = [converted.run_keras([timestep]) for timestep in SERIES]
    stream = edgernn.load(converted.directory).stream()
    assert_close([stream.predict(timestep).values for timestep in SERIES], expected)
    assert_close(converted.run_exported(tmp_path / "c", STEP_THROUGH_SERIES).reshape(-1, 3)[:, :2], expected)
    assert not caplog.text

    old_artifact = shutil.copytree(converted.directory, tmp_path / "old")
    resign(old_artifact, lambda content: content.pop("stateful"))
    layer.reset_state()
    assert_close(edgernn.load(old_artifact).stream().predict(SERIES).values, converted.run_keras(SERIES[-1:]))
    assert "stateful=True" in caplog.text


def test_text_is_padded_and_then_slides_a_window(get_model):
    converted, words = get_model("text"), ["red", "hen", "fox", "fox", "red"]
    stream, ids = edgernn.load(converted.directory).stream(), [WORDS[word] for word in words]
    for count, word in enumerate(words, 1):
        result = stream.predict(word)
        assert_close(result.values, converted.run_keras([*ids[:count][-3:], 0, 0][:3]))
        assert result.truncated == max(0, count - 3)


@pytest.mark.parametrize(
    ("name", "target"), [("last", "cortex-m4"), ("each", "host"), ("convolved", "host"), ("bidirectional", "host")]
)
def test_step_slides_a_window(name, target, get_model, tmp_path):
    converted = get_model(name)
    printed = converted.run_exported(tmp_path, STEP_THROUGH_SERIES, target).reshape(-1, 3)
    assert printed[:, 2].tolist() == [count >= LENGTH for count in range(1, len(SERIES) + 1)]
    assert_close(printed[LENGTH - 1 :, :2], converted.compute_window_results())
    if name != "bidirectional":
        assert_close(printed[2, :2], converted.run_layers(SERIES[:3]).ravel()[-2:])


def test_a_stateful_export_carries_the_state(get_model, tmp_path):
    converted = get_model("last")
    printed = converted.run_exported(tmp_path, STEP_THROUGH_SERIES, stateful=True)
    assert_close(printed[-3:-1], converted.run_layers(SERIES))


def test_a_changed_initial_state_restarts_the_stream(get_model, backend, tmp_path):
    converted, states = get_model("decoder"), [FIRST_STATE, FIRST_STATE, SECOND_STATE, SECOND_STATE]
    expected = [converted.run_keras(SERIES[t // 2 * 2 : t + 1], state) for t, state in enumerate(states)]
    stream, buffer, actual = edgernn.load(converted.directory, backend=backend).stream(), np.empty((1, 3), "f4"), []
    for timestep, buffer[0] in zip(SERIES, states):
        actual.append(stream.run([timestep[None, None], buffer]))
        stream = pickle.loads(pickle.dumps(stream))
    assert_close(actual, expected)
    body = "for (int t = 0; t < 4; t++) { if (m_step(&state, x + 2 * t, t < 2 ? first : second, y)) return 1;"
    assert_close(converted.run_exported(tmp_path, body + "print_bits(y, 3); }"), expected)

    stream.reset()
    stream.run([SERIES[:2, None], [FIRST_STATE, FIRST_STATE]])
    with pytest.raises(InputError, match="changed in row 1"):
        stream.run([SERIES[:2, None], [FIRST_STATE, SECOND_STATE]])


def test_a_changed_condition_is_rejected_or_applies_to_the_window(get_model, tmp_path):
    converted, chunks = get_model("conditioned"), np.split(SERIES[None, :LENGTH], [4], axis=1)
    stream = edgernn.load(converted.directory).stream()
    stream.run([chunks[0], [FIRST_STATE], [FIRST_STATE]])
    with pytest.raises(InputError, match="initial state depends on it"):
        stream.run([chunks[1], [SECOND_STATE], [FIRST_STATE]])
    expected = converted.run_keras(SERIES[:LENGTH], FIRST_STATE, SECOND_STATE)
    assert_close(stream.run([chunks[1], [FIRST_STATE], [SECOND_STATE]]), expected)

    start = "for (int t = 0; t < 4; t++) if (m_step(&state, x + 2 * t, first, first, y)) return 1;"
    carried = """if (m_step(&state, x + 8, second, first, y) != m_BAD_VALUE) return 2;
        if (m_step(&state, x + 8, first, second, y)) return 3;
        print_bits(y, 3);"""
    assert_close(converted.run_exported(tmp_path, f"{start}\n{carried}", stateful=True), expected)
    sliding = "if (m_step(&state, x + 8, second, first, y)) return 2;\nprint_bits(y, 3);"
    expected = converted.run_keras(SERIES[:LENGTH], SECOND_STATE, FIRST_STATE)
    assert_close(converted.run_exported(tmp_path, f"{start}\n{sliding}"), expected)


def test_each_input_has_its_own_length(get_model, tmp_path):
    converted = get_model("two_lengths")
    body = f"""
        static char scratch[m_SCRATCH_BYTES(8)];
        if (m_INPUT_0_STEPS != {LENGTH} || m_run(x + 16, x, 8, y, scratch)) return 1;
        print_bits(y, 4);
        for (int t = 0; t < 8; t++) if (m_step(&state, x + 16, x + 2 * t, y)) return 2;
        print_bits(y, 4);
    """
    assert_close(converted.run_exported(tmp_path, body), [converted.run_keras(SERIES[8:], SERIES[:8])] * 2)
    with pytest.raises(EdgeRNNError, match="different sequence lengths"):
        converted.run_exported(tmp_path, "", stateful=True)
