"""Seeded random Keras models and inputs, and the check that a conversion equals eager Keras on them."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

import edgernn_build
from edgernn.artifact.folder import Artifact
from edgernn.artifact.probes import in_chunks
from edgernn.backends.jit.backend import JitBackend
from edgernn.backends.onnx.start import start_on_cpu
from edgernn.kernels.targets import host
from edgernn_build.backend import keras

L = keras.layers
VOCABULARY = 13
STANDARD = ["tanh"] * 6 + ["relu", "sigmoid", "softsign", "elu", "linear", "softplus", "leaky_relu", "hard_sigmoid"]


class LeakyCell(L.Layer):
    """A custom cell whose output is not one of its two states."""

    def __init__(self, units, **settings):
        super().__init__(**settings)
        self.units, self.state_size, self.output_size = units, [units, units], units

    def build(self, shape):
        self.kernel = self.add_weight(shape=(shape[-1], self.units))
        self.recurrent = self.add_weight(shape=(self.units, self.units))

    def call(self, x, states):
        fast = keras.ops.tanh(x @ self.kernel + states[0] @ self.recurrent)
        slow = 0.7 * states[1] + 0.3 * fast
        return fast * slow + 0.1, [fast, slow]


class Wrapped(keras.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, inputs):
        return self.inner(inputs)


def randomise(model, seed=0, spread=0.4):
    """Zero biases hide faults in gate order and masking."""
    random = np.random.default_rng(seed)
    for weight in model.weights:
        if "rnn_state" not in weight.path and "float" in weight.dtype:
            fan_in = weight.shape[-2] if len(weight.shape) > 1 and "embedding" not in weight.name else 1
            values = random.normal(0, spread * min(1, 2 / np.sqrt(fan_in)), weight.shape)
            weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    return model


def eager(model, inputs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outputs = model(keras.tree.map_structure(keras.ops.convert_to_tensor, inputs))
    return [np.asarray(output) for output in keras.tree.flatten(outputs)]


def assert_close(found, expected):
    found = found if isinstance(found, list) else [found]
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected):
        assert ours.shape == theirs.shape
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * scale)


def operators(path):
    return [node.op_type for node in onnx.load(str(path), load_external_data=False).graph.node]


def padded(random, x, value):
    """Each row gets no, trailing, leading, interior or total padding; a batch often has one kind only."""
    kinds = random.choice(5, size=random.choice([1, 5]))
    for row in x:
        places, cut = np.arange(len(row)), random.integers(1, max(2, len(row)))
        masks = [places < 0, places >= cut, places < cut, random.random(len(row)) < 0.4, places >= 0]
        row[masks[random.choice(kinds)]] = value
    return x


@dataclass
class Source:
    tensor: object
    is_ids: bool
    pad: float | None


class RandomModel:
    def __init__(self, seed, policy="float32"):
        self.random = np.random.default_rng(seed)
        self.steps = self.pick([None, None, 6, 9])
        self.sources, self.needs_loop, self.extra_outputs = [], False, []
        keras.config.set_dtype_policy(policy)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self.model = randomise(self._model(), seed)
        finally:
            keras.config.set_dtype_policy("float32")

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return bool(self.random.random() < probability)

    def inputs(self, random, rows, steps):
        arrays = []
        for source in self.sources:
            shape = [rows, *(size or steps for size in source.tensor.shape[1:])]
            x = random.integers(1, VOCABULARY, shape) if source.is_ids else random.normal(size=shape)
            x = x.astype(source.tensor.dtype)
            arrays.append(x if source.pad is None else padded(random, x, source.pad))
        return arrays[0] if len(arrays) == 1 else arrays

    def _input(self, shape, is_ids=False, pad=None):
        dtype = self.pick(["int32", "int64", "float32"]) if is_ids else "float32"
        self.sources.append(Source(keras.Input(shape, dtype=dtype), is_ids, pad))
        return self.sources[-1].tensor

    def _sequence(self):
        kind = self.pick(["plain", "plain", "masking", "masking", "ids", "masked ids", "masked ids", "frames"])
        if "ids" in kind:
            return L.Embedding(VOCABULARY, 4, mask_zero="masked" in kind)(self._input((self.steps,), True, 0))
        if kind == "frames":
            inner = keras.Sequential([L.Conv1D(2, 2, activation="relu"), self.pick([L.Flatten(), L.GRU(3)])])
            return L.TimeDistributed(inner)(self._input((self.steps, 4, 2), pad=0))
        value = self.pick([0.0, 0.0, -1.0, 2.0])
        x = self._input((self.steps, 3), pad=value)
        if kind == "masking":
            return L.Masking(value)(x)
        if self.chance(0.35):
            x = L.Conv1D(
                4, 3, padding=self.pick(["causal", "same"]), dilation_rate=self.pick([1, 2]), activation="tanh"
            )(x)
            x = L.MaxPooling1D(2, padding="same")(x) if self.chance(0.3) else x
        return x

    def _cell_settings(self, kind):
        settings = {"activation": self.pick(STANDARD), "use_bias": self.chance(0.8)}
        settings |= {"dropout": self.pick([0, 0.3]), "recurrent_dropout": self.pick([0, 0, 0.3])}
        if self.chance(0.04):
            settings["activation"], self.needs_loop = self.pick(["selu", "silu", "gelu"]), True
        self.needs_loop |= settings["activation"] == "softplus"  # the fused node would overflow
        if kind != "SimpleRNN":
            settings["recurrent_activation"] = self.pick(["sigmoid"] * 3 + ["hard_sigmoid"])
        return settings | ({"reset_after": self.chance(0.6)} if kind == "GRU" else {})

    def _layer(self, units, **settings):
        kind, form = (self.pick(["SimpleRNN", "LSTM", "GRU"]), self.pick(["layer"] * 7 + ["cell", "stack", "custom"]))
        if form == "layer":
            return getattr(L, kind)(units, **self._cell_settings(kind), **settings)
        if form == "custom":
            self.needs_loop = True
            return L.RNN(LeakyCell(units), **settings)
        cells = [getattr(L, f"{kind}Cell")(n, **self._cell_settings(kind)) for n in [3, units][form == "cell" :]]
        return L.RNN(cells if form == "stack" else cells[0], **settings)

    def _recurrent(self, x, sequences, initial=None):
        units = self.pick([2, 5, 8, 8, 70])
        settings = {"return_sequences": sequences, "return_state": self.chance(0.2)}
        settings |= {"go_backwards": self.chance(0.15), "unroll": bool(x.shape[1]) and self.chance(0.2)}
        layer = self._layer(units, **settings)
        is_stack = isinstance(layer.cell, L.StackedRNNCells)
        sizes = [] if is_stack else list(layer.state_size)
        if self.chance(0.3) and not is_stack and not isinstance(layer.cell, LeakyCell):
            backward = None
            if layer.go_backwards or self.chance(0.3):
                backward = type(layer).from_config(
                    layer.get_config() | {"go_backwards": not layer.go_backwards, "name": None}
                )
                if not settings["return_state"] and self.chance(0.5):
                    backward, sizes = L.GRU(units, **settings | {"go_backwards": not layer.go_backwards}), []
            # Unrolled and backwards, Keras zeroes the outputs at the wrong steps.
            for lane in filter(None, [layer, backward]):
                lane.unroll = False
            layer = L.Bidirectional(
                layer, self.pick(["concat", "concat", "sum", "ave", "mul", None]), backward_layer=backward
            )
            sizes *= 2
        if sizes and initial is None and self.chance(0.15):
            initial = self._input((3,))
        states = [L.Dense(size, "tanh")(initial) for size in sizes] if initial is not None and sizes else None
        output, *rest = keras.tree.flatten(layer(x, initial_state=states))
        self.extra_outputs += rest
        if output.shape[-1] == x.shape[-1] and sequences and states is None and not rest:
            output = layer(output)  # shared
        return output

    def _head(self, x):
        kind = self.pick(["last", "last", "last", "steps", "mean", "max", "attention", "heads", "repeat", "decoder"])
        if kind in ("last", "repeat", "decoder"):
            x = self._recurrent(x, False)
            if kind == "repeat":
                x = self._recurrent(L.RepeatVector(4)(x), True)
            if kind == "decoder":
                x = self._recurrent(self._sequence(), True, initial=x)
            return L.Dense(3, self.pick([None, "softmax"]))(x)
        x = self._recurrent(x, True)
        if kind == "steps":
            return L.TimeDistributed(self.pick([L.Dense(2), keras.Sequential([L.Dense(3, "relu"), L.Dense(2)])]))(x)
        if kind == "attention":
            x = self.pick([L.Attention, L.AdditiveAttention])()([x, x])
        if kind == "heads":
            x = L.MultiHeadAttention(2, 3)(x, x)
        return L.Dense(2)((L.GlobalMaxPooling1D() if kind == "max" else L.GlobalAveragePooling1D())(x))

    def _model(self):
        x = self._sequence()
        for _ in range(self.pick([0, 0, 1, 1, 2])):
            x = self._recurrent(x, True)
            between = self.pick([None, None, L.Dropout(0.2), L.BatchNormalization(), L.Dense(4, "tanh")])
            if between:
                x = keras.Sequential([between])(x) if self.chance(0.3) else between(x)
        outputs = [self._head(x), *self.extra_outputs]
        inputs = [source.tensor for source in self.sources]
        model = keras.Model(inputs[0] if len(inputs) == 1 else inputs, outputs[0] if len(outputs) == 1 else outputs)
        self.is_subclassed = self.chance(0.15)
        return model


def check_random_model(seed, folder):
    drawn, random = RandomModel(seed), np.random.default_rng(seed)
    reference = drawn.model
    # A mixed-precision model converts in float32, so its reference is the same model in float32.
    given = RandomModel(seed, "mixed_float16").model if seed % 10 == 9 else reference
    example = drawn.inputs(random, 2, 5) if drawn.is_subclassed else None
    edgernn_build.convert(Wrapped(given) if drawn.is_subclassed else given, folder, example_input=example)
    if not drawn.needs_loop:
        assert not {"Loop", "Scan"} & set(operators(Path(folder) / "model.onnx"))
    cases = [drawn.inputs(random, rows, steps) for rows, steps in [(1, 5), (1, 11), (3, 1), (6, 8), (150, 7)]]
    return check_back_ends(folder, [(x, eager(reference, x)) for x in cases])


def with_vector_width(lanes):
    """This processor, generating code as for one with vectors of that many floats."""
    return replace(host(), lanes=lanes, registers=32 if lanes == 16 else 16, cache_bytes=(32 << 10) * (lanes > 1))


def check_back_ends(folder, cases, widths=(16, 8, 4, 1)):
    """Hold onnxruntime and the kernels to each (input, outputs), whole and streamed. Returns the manifest."""
    artifact = Artifact.read(folder)
    manifest = artifact.manifest
    assert "differs from Keras" not in str(manifest.compiled.obstacle)
    targets = [with_vector_width(lanes) for lanes in widths if manifest.compiled.parts]
    for backend in [start_on_cpu(artifact), *(JitBackend(artifact, target=target) for target in targets)]:
        for x, expected in cases:
            arrays = [array.astype(t.dtype) for array, t in zip(keras.tree.flatten(x), manifest.inputs)]
            assert_close(backend.run(arrays), expected)
            if not manifest.streaming.refusal:
                assert_close(in_chunks(backend.open_stream(len(arrays[0])).run, manifest.streaming, arrays), expected)
        # A whole program that declined its input would have been stood in for by onnxruntime.
        assert manifest.compiled.obstacle or getattr(backend, "_fallback", None) is None
    return manifest
