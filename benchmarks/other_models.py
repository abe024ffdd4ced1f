"""Ordinary models with random weights, which no recipe ships, and inputs for them."""

from collections.abc import Iterator

import numpy as np

from edgernn_build.backend import keras

L = keras.layers
_IDS = 5000
# layer, units, layers, bidirectional, masked ids, steps, features
_STACKS = [
    (L.LSTM, 16, 1, False, False, 10, 4),
    (L.LSTM, 24, 1, False, False, 1000, 3),
    (L.LSTM, 100, 2, False, False, 50, 25),
    (L.LSTM, 64, 1, True, True, 80, 48),
    (L.LSTM, 512, 1, False, False, 15, 40),
    (L.GRU, 20, 2, False, False, 12, 1),
    (L.GRU, 40, 1, True, False, 300, 6),
    (L.GRU, 320, 1, False, True, 30, 100),
    (L.SimpleRNN, 18, 3, False, False, 200, 2),
    (L.SimpleRNN, 96, 1, False, False, 60, 12),
    (L.SimpleRNN, 400, 1, False, False, 25, 30),
]


def chain(*layers: keras.Layer) -> keras.Model:
    random, model = np.random.default_rng(1), keras.Sequential(layers)
    model.set_weights([0.5 * weight + random.normal(0, 0.01, weight.shape) for weight in model.get_weights()])
    return model


def other_models() -> Iterator[tuple[str, keras.Model]]:
    keras.utils.set_random_seed(1)
    for layer, units, depth, is_both_ways, is_masked, steps, features in _STACKS:
        stack = [layer(units, return_sequences=level < depth - 1) for level in range(depth)]
        start = _ids(steps, _IDS, features, True) if is_masked else [keras.Input((steps, features))]
        name = f"{f'{depth} x ' * (depth > 1)}{'Bi' * is_both_ways}{layer.__name__}({units})"
        yield (
            name + ", masked ids" * is_masked,
            chain(*start, *(map(L.Bidirectional, stack) if is_both_ways else stack), L.Dense(5)),
        )
    steps = {"return_sequences": True}
    prices = [L.LSTM(50, **steps), L.LSTM(50, **steps), L.LSTM(50), L.Dense(25), L.Dense(1)]
    yield "prices: 3 x LSTM(50)", chain(keras.Input((60, 1)), *prices)
    sensors = [L.Conv1D(64, 5, activation="relu"), L.BatchNormalization(), L.MaxPooling1D(), L.LSTM(72)]
    yield "sensors: Conv1D, pooling, LSTM(72)", chain(keras.Input((128, 9)), *sensors, L.Dense(6, "softmax"))
    tagger = [L.Bidirectional(L.GRU(90, **steps)), L.Dense(17, "softmax")]
    yield "tagger: BiGRU(90), masked ids", chain(*_ids(45, _IDS, 50, True), *tagger)
    autoencoder = [L.LSTM(36), L.RepeatVector(30), L.LSTM(36, **steps), L.Dense(7)]
    yield "autoencoder: 2 x LSTM(36)", chain(keras.Input((30, 7)), *autoencoder)
    yield "characters: GRU(192)", chain(*_ids(40, 65, 32, False), L.GRU(192), L.Dense(65, "softmax"))


def _ids(steps: int, count: int, features: int, is_masked: bool) -> list[keras.Layer]:
    return [keras.Input((steps,), dtype="int32"), L.Embedding(count, features, mask_zero=is_masked)]


def random_rows(model: keras.Model, rows: int) -> np.ndarray:
    """Masked rows are from half to all of the length."""
    random, (_, steps, *features), first = np.random.default_rng(rows), model.input_shape, model.layers[0]
    if not isinstance(first, L.Embedding):
        return random.normal(size=(rows, steps, *features)).astype(np.float32)
    lengths = random.integers(steps // 2 if first.mask_zero else steps, steps + 1, (rows, 1))
    return (random.integers(1, first.input_dim, (rows, steps)) * (np.arange(steps) < lengths)).astype(np.int32)
