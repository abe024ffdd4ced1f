"""What the classifier recipes share: the loss, the batches and the scores."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, confusion_matrix

import edgernn
from edgernn.results import Classification
from edgernn_build.backend import keras
from edgernn_build.datasets.labelled import Dataset
from edgernn_build.publishing import plots
from edgernn_build.publishing.card import describe_split
from edgernn_build.training.plan import Objective, Report, Split

ops = keras.ops
_STEPS_PER_EPOCH = 24


def output_layer(labels: list[str]) -> keras.Layer:
    if len(labels) == 2:
        return keras.layers.Dense(1, "sigmoid", name="scores")
    return keras.layers.Dense(len(labels), "softmax", name="scores")


def loss_and_error(outputs: Any, targets: Any, from_logits: bool = False, smoothing: float = 0.0) -> tuple[Any, Any]:
    if outputs.shape[-1] == 1:
        losses = keras.losses.binary_crossentropy(
            ops.cast(targets[:, None], "float32"), outputs, from_logits, smoothing
        )
        guesses = ops.cast(outputs[:, 0] > (0 if from_logits else 0.5), targets.dtype)
    else:
        wanted = ops.one_hot(targets, outputs.shape[-1])
        losses = keras.losses.categorical_crossentropy(wanted, outputs, from_logits, smoothing)
        guesses = ops.cast(ops.argmax(outputs, axis=-1), targets.dtype)
    return ops.mean(losses), ops.mean(ops.not_equal(guesses, targets))


def objective(model: keras.Model, from_logits: bool = False, smoothing: float = 0.0) -> Objective:
    def of_batch(batch: Any, training: bool) -> tuple[Any, Any]:
        return loss_and_error(model(batch[0], training=training), batch[1], from_logits, smoothing * training)

    return of_batch


def batch_size(rows: int, usual: int) -> int:
    """Smaller for a small data set, which would otherwise get too few updates to learn from."""
    return int(np.clip(rows // _STEPS_PER_EPOCH, min(2, rows), usual))


def append_sample_limits(limits: str, dataset: Dataset) -> str:
    """For sample data with a test split, append the split's sizes to `limits`."""
    if not (dataset.source.is_sample and dataset.test):
        return limits
    return f"{limits} {describe_split(dataset.train, dataset.validation, dataset.test, 'row')}"


def evaluation(dataset: Dataset) -> Callable[[edgernn.Model, Split], Report]:
    def evaluate(model: edgernn.Model, split: Split) -> Report:
        name, part = dataset.scored_part(split)
        numbers = {label: number for number, label in enumerate(dataset.labels)}
        # A refusal counts as a miss.
        found = [numbers[r.label] if isinstance(r, Classification) else -1 for r in model.predict_each(part.items)]
        scores = {f"{name} accuracy": float(accuracy_score(part.targets, found)), f"{name} rows": len(part)}
        counts = confusion_matrix(part.targets, found, labels=list(numbers.values()))
        return Report(scores, {"confusion.png": plots.confusion_matrix(counts, dataset.labels)})

    return evaluate
