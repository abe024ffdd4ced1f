"""The one training loop: seeded, stopped on validation data, and resumable after any epoch.

Keras's `fit` cannot stand in for it. Its BackupAndRestore saves neither dropout's random state nor the best
epoch that EarlyStopping has seen, so a resumed run ends with other weights than an unbroken one.
"""

import json
import math
import os
import zipfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from edgernn.errors import EdgeRNNError
from edgernn_build.backend import keras, tf
from edgernn_build.training.plan import Batch, Options, Training
from edgernn_build.training.progress import Progress
from edgernn_build.training.schedule import History, Schedule, best_epoch


class Trainer:
    def __init__(self, model: keras.Layer, training: Training, options: Options) -> None:
        if training.extra is not None:
            parts, model = [model, training.extra], keras.layers.Layer()
            model.parts = parts
        self._model, self._training, self._options = model, training, options
        self._schedule = Schedule(options, training)
        self._optimizer = keras.optimizers.Adam(global_clipnorm=1.0, weight_decay=training.weight_decay)
        self._optimizer.build(model.trainable_variables)
        averaged = model.trainable_variables if training.average_decay else []
        self._averages = [tf.Variable(variable.value, trainable=False) for variable in averaged]
        # model.variables includes the state of each dropout's random numbers.
        self._state = [*model.variables, *self._optimizer.variables, *self._averages]
        self._best: list[np.ndarray] = []
        self._steps: dict[bool, Callable[..., Any]] = {}
        self.history: History = []

    def train(self, title: str, checkpoint: Path | None = None) -> History:
        """Leave the model with the weights of its best epoch."""
        with closing(Progress(title, self._schedule.epochs)) as progress:
            if checkpoint and checkpoint.exists():
                progress.say(self._restore(checkpoint))
            while not self._schedule.is_over(self.history):
                self._run_epoch(progress)
                if checkpoint:
                    self._save(checkpoint)
                progress.end_epoch(self.history)
        self._model.set_weights(self._best)
        return self.history

    def _run_epoch(self, progress: Progress) -> None:
        epoch = len(self.history)
        batches = self._training.batches(np.random.default_rng([self._options.seed, epoch]))
        losses = []
        for number, batch in enumerate(batches):
            rate = self._schedule.learning_rate(self.history, (number + 0.5) / len(batches))
            losses.append(self._step(batch, True)(batch, np.float32(rate)))
            progress.advance(self.history, (number + 1) / len(batches))
        figures = {"loss": float(np.mean(losses))}
        if not math.isfinite(figures["loss"]):
            raise EdgeRNNError("training diverged: the loss is not finite; try a smaller --learning-rate")
        self._swap_averages()
        if validation := self._training.validation:
            results = [self._step(batch, False)(batch, np.float32(0)) for batch in validation]
            loss, error = np.average(results, axis=0, weights=[len(batch[0]) for batch in validation])
            figures |= {"validation loss": float(loss), "validation error": float(error)}
        self.history.append(figures)
        if best_epoch(self.history) == epoch:
            self._best = self._model.get_weights()
        self._swap_averages()

    def _step(self, batch: Batch, is_training: bool) -> Callable[..., Any]:
        if is_training not in self._steps:
            compiles = self._training.compiles and is_training
            open_axes = 0 if compiles else 2 if self._training.steps_vary else 1
            shapes = [[None if axis < open_axes else size for axis, size in enumerate(x.shape)] for x in batch]
            specs = tuple(tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, batch))
            self._steps[is_training] = tf.function(
                self._update if is_training else lambda batch, _: self._training.objective(batch, False),
                input_signature=[specs, tf.TensorSpec([], tf.float32)],
                jit_compile=compiles,
                autograph=False,
            )
        return self._steps[is_training]

    def _update(self, batch: Any, rate: Any) -> Any:
        variables = self._model.trainable_variables
        with tf.GradientTape() as tape:
            loss, _ = self._training.objective(batch, True)
            penalised = loss + sum(self._model.losses)
        self._optimizer.learning_rate = rate
        self._optimizer.apply([tf.convert_to_tensor(g) for g in tape.gradient(penalised, variables)], variables)
        if self._training.average_decay:
            steps = tf.cast(self._optimizer.iterations, tf.float32)
            decay = tf.minimum(self._training.average_decay, steps / (steps + 9))  # forget the start quickly
            for average, variable in zip(self._averages, variables):
                average.assign_add((1 - decay) * (variable - average))
        return loss

    def _swap_averages(self) -> None:
        for average, variable in zip(self._averages, self._model.trainable_variables):
            current = variable.numpy()
            variable.assign(average)
            average.assign(current)

    def _save(self, checkpoint: Path) -> None:
        partial = checkpoint.with_suffix(f".{os.getpid()}.npz")
        try:
            arrays = [*(variable.numpy() for variable in self._state), *self._best]
            np.savez(partial, *arrays, history=json.dumps(self.history))
            partial.replace(checkpoint)
        except OSError as error:
            raise EdgeRNNError(
                f"cannot write the checkpoint {checkpoint}: {error.strerror}; set EDGERNN_CACHE to another folder"
            ) from error
        finally:
            partial.unlink(missing_ok=True)

    def _restore(self, checkpoint: Path) -> str:
        """Returns what to tell the user. The archive's own checksums show a damaged file, which is not used."""
        count = len(self._state) + len(self._model.weights)
        try:
            with checkpoint.open("rb") as file, np.load(file) as saved:
                arrays = [saved[f"arr_{number}"] for number in range(count)]
                self.history = json.loads(str(saved["history"]))
        except OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile:
            return "the checkpoint of an earlier run is damaged, so training starts again"
        for variable, array in zip(self._state, arrays):
            variable.assign(array)
        self._best = arrays[len(self._state) :]
        return f"resuming after epoch {len(self.history)}"
