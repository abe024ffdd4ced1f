"""Labelled sequences, from a table of sensor samples or from arrays. The mnist recipes are its textbook variant."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgernn.artifact.series import Series
from edgernn.tasks.image import scale_pixels
from edgernn_build.backend import keras
from edgernn_build.converter.interface import Interface
from edgernn_build.datasets import arrays, sensors
from edgernn_build.datasets.labelled import Dataset, Part
from edgernn_build.layers.cells import recurrent_layer
from edgernn_build.recipes import augmentation, baselines, classifier
from edgernn_build.training import plan as base

layers = keras.layers
VARIANTS: dict[str, dict[str, object]] = {
    "general": {},
    "textbook": {"learning_rate": 1e-3, "dropout": 0.05, "cell": "rnn", "units": 256},
}
SAMPLE_OPTIONS: dict[str, dict[str, object]] = {"general": {"epochs": 6}, "textbook": {"epochs": 12}}
_MOST_RECURRENT_STEPS = 32
_FILTERS = 48
_FEWEST_WINDOWS_AN_EPOCH = 2048
_IMAGE_LIMITS = (
    "It knows single digits only, and gives one of its labels for anything. An array must look like MNIST: "
    "28 by 28, light on dark, centred. A picture file is brought to that form for you."
)
_ARRAY_LIMITS = "It takes sequences of the training shape, in their own units: the scaling is in the model."
_SENSOR_LIMITS = (
    "It takes {window} samples at a time, in the units and at the sample rate of the training data, and gives one of "
    "its labels for anything. The scaling is in the model."
)


@dataclass(frozen=True)
class Options(base.Options):
    variant: str = "general"
    learning_rate: float = 3e-3
    dropout: float = 0.2
    cell: str = "gru"
    units: int = 64
    group_column: str | None = None
    window: int | None = None
    hop: int | None = None

    @property
    def reads_a_table(self) -> bool:
        return self.variant == "general" and self.own_file is not None and self.own_file.suffix.lower() != ".npz"

    def used(self) -> set[str]:
        return super().used() if self.reads_a_table else super().used() - {"group_column", "window", "hop"}


def plan(options: Options) -> base.Plan:
    if options.own_file and options.reads_a_table:
        recordings = sensors.from_table(options.own_file, options, options.group_column, options.window, options.hop)
        return _on_sensors(options, recordings)
    data = arrays.digits(options)
    return _on_digits(options, data) if arrays.holds_digits(data) else _on_arrays(options, data)


def _on_sensors(options: Options, recordings: sensors.Recordings) -> base.Plan:
    data, window = recordings.windows, recordings.window

    def epoch(stretches: Part, generator: np.random.Generator) -> Part:
        count = max(_FEWEST_WINDOWS_AN_EPOCH, 2 * sum(map(len, stretches.items)) // window)
        part = augmentation.random_windows(stretches, window, count, generator)
        return Part(augmentation.as_other_sensors(part.items, generator), part.targets)

    model = _network(options, data, _scaling_layers(data.train.items))
    example = _noise_like(data.train.items)
    series = Series(columns=recordings.channels, window=window, hop=recordings.hop)
    return base.Plan(
        model,
        _training(options, model, epoch, recordings.train, data.validation, recordings.whole),
        Interface("sequence", data.labels, None, {}, example, [example[None]], series, "probabilities"),
        data.source,
        classifier.evaluation(data),
        partial(baselines.on_sequences, data),
        partial(baselines.score_majority_class, data),
        about=f"{_about(options, window)} {recordings.how_split}",
        limits=_SENSOR_LIMITS.format(window=window),
    )


def _on_arrays(options: Options, data: Dataset) -> base.Plan:
    def epoch(rows: Part, generator: np.random.Generator) -> Part:
        return _as_floats(rows.take(generator.permutation(len(rows))))

    model = _network(options, data, _scaling_layers(data.train.items))
    example = _noise_like(data.train.items)
    return base.Plan(
        model,
        _training(options, model, epoch, data.train, _as_floats(data.validation)),
        Interface("sequence", data.labels, None, {}, example, [example[None]], output_kind="probabilities"),
        data.source,
        classifier.evaluation(data),
        partial(baselines.on_sequences, data),
        partial(baselines.score_majority_class, data),
        about=_about(options, len(example)),
        limits=_ARRAY_LIMITS,
    )


def _on_digits(options: Options, data: Dataset) -> base.Plan:
    def epoch(rows: Part, generator: np.random.Generator) -> Part:
        part = rows.take(generator.permutation(len(rows)))
        return Part(augmentation.distorted_digits(scale_pixels(part.items), generator), part.targets)

    model = _network(options, data, [])
    example = arrays.digits(base.Options(sample=True)).test.items[0]
    validation = Part(scale_pixels(data.validation.items), data.validation.targets)
    return base.Plan(
        model,
        _training(options, model, epoch, data.train, validation),
        Interface("image", data.labels, None, {}, example, [scale_pixels(example[None])], output_kind="probabilities"),
        data.source,
        classifier.evaluation(data),
        partial(baselines.on_pixels, data),
        partial(baselines.score_majority_class, data),
        about=_about(options, len(example)),
        limits=classifier.append_sample_limits(_IMAGE_LIMITS, data),
    )


def _network(options: Options, data: Dataset, scaling: list[keras.Layer]) -> keras.Model:
    shape, name = data.train.items.shape[1:], options.cell.replace("-", "_")
    if options.variant == "textbook":
        body = [recurrent_layer(options.cell, options.units, options.dropout, name=name)]
    else:
        body = []
        for stride in _strides(shape[0]):
            convolution = layers.Conv1D(_FILTERS, 5, stride, "same", use_bias=False)
            body += [convolution, layers.BatchNormalization(momentum=0.9), layers.ReLU()]
        body += [
            layers.Dropout(options.dropout),
            recurrent_layer(options.cell, options.units, return_sequences=True, name=name),
            layers.GlobalAveragePooling1D(),
            layers.Dropout(options.dropout),
        ]
    scores = layers.Dense(len(data.labels), "softmax", name="scores")
    return keras.Sequential([keras.Input(shape, name="steps"), *scaling, *body, scores], name="sequence")


def _strides(steps: int) -> list[int]:
    """At least two convolutions, which halve the steps until the recurrent layer has few."""
    halvings = max(0, math.ceil(math.log2(steps / _MOST_RECURRENT_STEPS)))
    return [1] * (2 - halvings) + [2] * halvings


def _about(options: Options, steps: int) -> str:
    layer = f"`{options.cell}` layer of {options.units} units"
    if options.variant == "textbook":
        return f"One {layer} reads {steps} steps, then a softmax."
    return f"{len(_strides(steps))} convolutions and a {layer} read {steps} steps. The mean output feeds a softmax."


def _scaling_layers(items: np.ndarray) -> list[keras.Layer]:
    """Bring sequences of any shape and units to (steps, features) of unit variance."""
    steps = items.reshape(*items.shape[:2], -1)
    spread = steps.std(axis=(0, 1), dtype=np.float64)
    scale = np.where(spread > 0, spread, 1) ** 2
    return [
        *([] if items.ndim == 3 else [layers.Reshape(steps.shape[1:])]),
        layers.Normalization(mean=steps.mean(axis=(0, 1), dtype=np.float64).tolist(), variance=scale.tolist()),
    ]


def _training(
    options: Options,
    model: keras.Model,
    epoch: Callable[[Part, np.random.Generator], Part],
    train: Part,
    validation: Part,
    all_rows: Part | None = None,
) -> base.Training:
    """`epoch` makes one epoch's sequences from the rows or stretches that it is given."""
    is_general = options.variant == "general"

    def batches(source: Part, generator: np.random.Generator) -> list[base.Batch]:
        part = epoch(source, generator)
        size = classifier.batch_size(len(part), 64 if is_general else 128)
        return _in_batches(part, size)[: len(part) // size]

    return base.Training(
        partial(batches, train),
        _in_batches(validation, 512),
        classifier.objective(model, smoothing=0.1 if is_general else 0),
        average_decay=0.99 if is_general else None,
        compiles=not is_general,
        batches_of_all_rows=partial(batches, all_rows) if all_rows else None,
    )


def _in_batches(part: Part, size: int) -> list[base.Batch]:
    return [
        (part.items[start : start + size], part.targets[start : start + size]) for start in range(0, len(part), size)
    ]


def _as_floats(part: Part) -> Part:
    return Part(part.items.astype(np.float32), part.targets)


def _noise_like(items: np.ndarray) -> np.ndarray:
    """An example of the right shape and scale. It is stored in the artifact, so it is never a user's row."""
    noise = np.random.default_rng(0).normal(size=items.shape[1:])
    example: np.ndarray = items.mean(axis=(0, 1)) + items.std(axis=(0, 1)) * noise
    return example.astype(np.float32)
