"""Seeded random models of the layers that the kernels compile whole, with sizes that fill no vector evenly."""

import warnings

import numpy as np
from random_models import L, LeakyCell, eager, keras, padded, randomise

import edgernn_build
from edgernn_build.layers.cells import LayerNormCell

SIZES = [1, 2, 3, 5, 7, 12, 17, 20, 33, 47, 70, 131]
IDS = 23


class RandomChain:
    def __init__(self, seed):
        self.random = np.random.default_rng([seed, 1])
        self.steps = self.pick([None, None, 14, 19])
        self.source = self.pick(["plain", "plain", "masked", "ids", "masked ids", "pieces"])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.model = randomise(self._model(), seed, spread=0.3)

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def inputs(self, rows, steps=15):
        tensor = self.model.inputs[0]
        shape = [rows, self.steps or steps, *tensor.shape[2:]]
        x = self.random.normal(size=shape) if tensor.dtype == "float32" else self.random.integers(1, IDS, shape)
        x = x.astype(tensor.dtype)
        return x if self.source == "plain" else padded(self.random, x, -1 if self.source == "masked" else 0)

    def _model(self):
        size = self.pick(SIZES[:-2])
        if self.source in ("plain", "masked"):
            given = keras.Input((self.steps, size))
            x = L.Masking(-1.0)(given) if self.source == "masked" else self._convolved(given)
        elif self.source == "pieces":
            given = keras.Input((self.steps, 3), dtype="int32")
            x = keras.ops.sum(L.Embedding(IDS, size)(given), axis=2)
        else:
            given = keras.Input((self.steps,), dtype=self.pick(["int32", "int64"]))
            x = L.Embedding(IDS, size, mask_zero="masked" in self.source)(given)
        for _ in range(self.pick([0, 0, 1, 2])):
            x = self._between(self._recurrent(x, True))
        return keras.Model(given, self._head(x))

    def _convolved(self, x):
        if self.random.random() < 0.5:
            return x
        padding, wide = self.pick(["same", "valid", "causal", "causal"]), self.pick(["strides", "dilation_rate"])
        x = L.Conv1D(self.pick(SIZES), self.pick([1, 2, 3]), padding=padding, **{wide: self.pick([1, 1, 2])})(x)
        x = L.Activation(self.pick(["relu", "tanh", "gelu", "silu"]))(x)
        pool = self.pick([None, None, L.MaxPooling1D, L.AveragePooling1D])
        return pool(self.pick([2, 3]), self.pick([1, 2]), self.pick(["same", "valid"]))(x) if pool else x

    def _recurrent(self, x, sequences):
        units, kind = self.pick(SIZES), self.pick(["SimpleRNN", "LSTM", "LSTM", "GRU", "GRU", "custom"])
        settings = {"return_sequences": sequences}
        if kind == "custom":
            return L.RNN(self.pick([LeakyCell(units), LayerNormCell(units + 6)]), **settings)(x)
        settings |= {"reset_after": self.pick([True, True, False])} if kind == "GRU" else {}
        direction = self.pick(["forwards"] * 4 + ["backwards", "both"])
        layer = getattr(L, kind)(units, go_backwards=direction == "backwards", **settings)
        return (L.Bidirectional(layer, self.pick(["concat", "sum"])) if direction == "both" else layer)(x)

    def _between(self, x):
        kind = self.pick(["nothing", "nothing", "batch", "layer", "dense", "beside"])
        if kind == "beside":
            return L.Concatenate()([x, L.Dense(self.pick(SIZES), "softsign")(x)])
        layers = {"batch": L.BatchNormalization(), "dense": L.Dense(self.pick(SIZES), "elu")}
        layers |= {"layer": L.LayerNormalization()} if x.shape[-1] > 5 else {}
        return layers[kind](x) if kind in layers else x

    def _head(self, x):
        kind = self.pick(["last", "last", "steps", "steps", "max", "flat", "repeat", "attention"])
        if kind in ("last", "repeat"):
            x = self._recurrent(x, False)
            x = self._recurrent(L.RepeatVector(3)(x), True) if kind == "repeat" else x
        else:
            x = self._recurrent(x, True)
        if kind == "max":
            x = L.GlobalMaxPooling1D()(x)
        if kind == "flat" and self.steps:
            x = L.Flatten()(x)
        if kind == "attention":
            x = keras.ops.sum(x * keras.ops.softmax(L.Dense(1, "tanh")(x), axis=1), axis=1)
        size = self.pick(SIZES[:7])
        return L.Dense(size, self.pick([None, "sigmoid", "softmax" if size > 1 else "softplus"]))(x)


def converted_chain(seed, folder):
    """The chain, and inputs with Keras's outputs: one row, a few, and tiles with and without rows left over."""
    chain = RandomChain(seed)
    manifest = edgernn_build.convert(chain.model, folder)
    assert manifest.compiled.obstacle is None
    inputs = [chain.inputs(rows, steps) for rows, steps in [(1, 15), (3, 22), (39, 13), (29, 16)]]
    return chain, [(x, eager(chain.model, x)) for x in inputs]
