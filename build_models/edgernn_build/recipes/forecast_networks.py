"""The forecast recipe's two networks, with how each is trained and how it gets its interval."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgernn_build.backend import keras
from edgernn_build.recipes.forecast_cases import Linear, Timeline, interval_widths, split_points
from edgernn_build.training.plan import Batch, Training

layers, ops = keras.layers, keras.ops
_MOST_SEGMENTS = 28
_MOST_CASES_AN_EPOCH = 8192


@dataclass(frozen=True)
class Forecaster:
    model: keras.Model
    training: Training
    calibrate: Callable[[], np.ndarray | None]
    """Run after training. It gives the interval's half-widths, or None if they are now part of the model."""


def textbook(timeline: Timeline, history: int, recurrent: Callable[..., keras.Layer], unit: float) -> Forecaster:
    """Two recurrent layers that predict the next values at every step. `unit` is the target's scale."""
    horizon, train = timeline.horizon, timeline.readings[: split_points(len(timeline.readings))[0]]
    first, second = (recurrent(return_sequences=True, name=f"rnn_{number}") for number in (1, 2))
    head = layers.TimeDistributed(layers.Dense(horizon), name="next_values")
    model = keras.Sequential([keras.Input((None, train.shape[1]), name="series"), first, second, head], name="forecast")

    def batches(generator: np.random.Generator) -> list[Batch]:
        steps = min(history * 4 // 3 + horizon, len(train))
        windows = sliding_window_view(train, steps, axis=0).transpose(0, 2, 1)
        chosen, lowest = windows[generator.integers(len(windows), size=(24, 32))], train.min(axis=0)
        # The future may swing wider than the past did, so train on stretched copies too.
        stretched = (lowest + (chosen - lowest) * np.exp(generator.normal(0, 0.2, (24, 32, 1, 1)))).astype(np.float32)
        return list(zip(stretched[:, :, :-horizon], sliding_window_view(stretched[:, :, 1:, -1], horizon, axis=-1)))

    def forecasts(past: Any, training: bool = False) -> Any:
        # The Dense layer by itself, since Keras traces TimeDistributed wrongly on an open time axis.
        return head.layer(second(first(past, training=training), training=training))

    def objective(batch: Any, training: bool) -> tuple[Any, Any]:
        found = forecasts(batch[0], training)
        error = ops.mean(ops.abs((found if training else found[:, -1]) - batch[1]))
        return error, error * unit

    validation = _validation(timeline, history)

    def calibrate() -> np.ndarray:
        return interval_widths(np.concatenate([forecasts(past)[:, -1] - future for past, future in validation]))

    return Forecaster(model, Training(batches, validation, objective, compiles=True), calibrate)


def general(timeline: Timeline, linear: Linear, recurrent: Callable[..., keras.Layer], unit: float) -> Forecaster:
    """Ridge regression, corrected by a recurrent layer. The output is (rows, 3, horizon): value, low and high."""
    horizon, history, columns = timeline.horizon, linear.history, timeline.readings.shape[1]
    segment = math.ceil(history / _MOST_SEGMENTS)
    read = history // segment * segment
    past = keras.Input((history, columns), name="series")
    target = layers.Flatten()(past[:, :, columns - 1 :])

    inputs = target
    if linear.covariate_steps:
        covariates = layers.Flatten()(past[:, history - linear.covariate_steps :, : columns - 1])
        inputs = layers.Concatenate()([target, covariates])
    ridge = layers.Dense(horizon, trainable=False, name="ridge")
    # Changes since the last reading look alike at any level, so they carry over to levels that training never saw.
    changes = past[:, history - read :] - past[:, history - 1 :]
    segments = layers.Reshape((read // segment, segment * columns))(changes)
    correction = layers.Dense(horizon, kernel_initializer="zeros", name="correction")
    values = ridge(inputs) + correction(recurrent(name="rnn")(segments))

    # The interval is wide when the target has lately been restless.
    train = timeline.cases("train", history)
    calm = 0.1 * float(np.abs(np.diff(train.past[:, -2:, -1])).mean()) + 1e-6
    unrest = ops.mean(ops.abs(target[:, 1:] - target[:, :-1]), axis=1, keepdims=True) + calm
    widths = layers.Dense(horizon, use_bias=False, kernel_initializer="ones", trainable=False, name="widths")
    width = widths(unrest)
    outputs = layers.Reshape((3, horizon))(layers.Concatenate()([values, values - width, values + width]))
    model = keras.Model(past, outputs, name="forecast")
    fitted = linear.fit(train)
    ridge.set_weights([fitted.coef_.reshape(horizon, -1).T, np.reshape(fitted.intercept_, horizon)])
    count = min(len(train.past), _MOST_CASES_AN_EPOCH)
    size = min(128, max(1, count // 16))

    def batches(generator: np.random.Generator) -> list[Batch]:
        chosen = generator.permutation(len(train.past))[: count // size * size].reshape(-1, size)
        return [(train.past[rows].astype(np.float32), train.future[rows].astype(np.float32)) for rows in chosen]

    def objective(batch: Any, training: bool) -> tuple[Any, Any]:
        error = ops.mean(ops.abs(model(batch[0], training=training)[:, 0] - batch[1]))
        return error, error * unit

    validation = _validation(timeline, history)

    def calibrate() -> None:
        parts = keras.Model(past, [values, unrest])
        errors = [(found - future) / scale for x, future in validation for found, scale in [parts(x)]]
        widths.set_weights([interval_widths(np.concatenate(errors))[None]])

    return Forecaster(model, Training(batches, validation, objective, average_decay=0.99, compiles=True), calibrate)


def _validation(timeline: Timeline, history: int) -> list[Batch]:
    cases = timeline.cases("validation", history)
    return [
        (cases.past[i : i + 1024].astype(np.float32), cases.future[i : i + 1024].astype(np.float32))
        for i in range(0, len(cases.past), 1024)
    ]
