"""Reads a sequence of numbers, in its own units: an array or a table."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgernn.artifact.graphs import Tensor
from edgernn.artifact.manifest import MANIFEST, Manifest
from edgernn.backends import Backend
from edgernn.errors import ArtifactError, InputError
from edgernn.features.scaling import Scaling, scalings
from edgernn.inputs import InputCheck
from edgernn.limits import MAX_STEPS
from edgernn.results import Result
from edgernn.tasks.base import Answer, Errors, Feed, Task, Turn, each_or_error
from edgernn.tasks.columns import ChannelReader
from edgernn.tasks.ragged import batches_by_length, in_given_order

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_LARGEST = float(np.finfo(np.float32).max)


def channel_count(manifest: Manifest) -> int:
    """How many columns a table of readings has for this model."""
    shape = manifest.inputs[0].shape
    if len(shape) == 2 and _count_known_channels(manifest) > 1:  # one row of features, with no time axis
        return shape[1] or 1
    return 1 if len(shape) < 3 or lies_sideways(manifest) else shape[-1] or 1


def get_history_length(manifest: Manifest) -> int | None:
    """Return how many of the newest rows `predict` reads from a longer history, or None if it drops no row."""
    tensor = manifest.inputs[0]
    if lies_sideways(manifest):
        return tensor.shape[2]
    if manifest.task in ("forecast", "values") and (len(tensor.shape) == 3 or is_flat_window(manifest)):
        return manifest.series.window or tensor.shape[1]
    return None


def get_raw_window_length(manifest: Manifest) -> int | None:
    """Return the row count of a window that a stream must keep unscaled and pass to `predict`, or None."""
    shape = manifest.inputs[0].shape
    if lies_sideways(manifest):
        return shape[2]
    return shape[1] if is_flat_window(manifest) or (len(shape) > 2 and _is_scaled_by_timestep(manifest)) else None


def _is_scaled_by_timestep(manifest: Manifest) -> bool:
    """Whether a scaler of flattened windows restricts the model to whole windows."""
    (input_scaling, output_scaling), tensor = scalings(manifest), manifest.inputs[0]
    has_timestep_output = 0 in manifest.streaming.sequence_outputs and any(tensor.shape[1:2])
    return _depends_on_timestep(input_scaling, tensor) or (
        has_timestep_output and _depends_on_timestep(output_scaling, manifest.outputs[0])
    )


def _depends_on_timestep(scaling: Scaling | None, tensor: Tensor) -> bool:
    """Whether the scale varies along axis 1 of `tensor`."""
    return scaling is not None and np.ndim(scaling.scale) == len(tensor.shape) - 1 and np.shape(scaling.scale)[0] > 1


def _count_known_channels(manifest: Manifest) -> int:
    """Column names take precedence, since a scaler of flattened windows has a scale for each timestep."""
    return len(manifest.series.columns) or len(manifest.series.input_scale)


def lies_sideways(manifest: Manifest) -> bool:
    """Many tutorials give a model the last n readings of one series as a single step of n features."""
    shape = manifest.inputs[0].shape
    return len(shape) == 3 and shape[1] == 1 and (shape[2] or 1) > 1 and _count_known_channels(manifest) == 1


def is_flat_window(manifest: Manifest) -> bool:
    """Whether the input is n values of one series, with no channel axis."""
    tensor = manifest.inputs[0]
    return len(tensor.shape) == 2 and tensor.id_count is None and channel_count(manifest) == 1


class SequenceTask(Task):
    def __init__(self, manifest: Manifest, backend: Backend, answer: Answer) -> None:
        super().__init__(manifest, backend)
        tensor, series, self._answer = manifest.inputs[0], manifest.series, answer
        self.what = {"forecast": "the series", "image": "the image"}.get(manifest.task, "the sequence")
        self._channels = channel_count(manifest)
        if len(series.columns) not in (0, self._channels):
            raise ArtifactError(f"{MANIFEST} names {len(series.columns)} columns for an input of shape {tensor.shape}")
        self._reader = ChannelReader(series.columns, self._channels, self.what, manifest.task != "sequence")
        self._is_sideways = lies_sideways(manifest)
        self._is_flat_series = self._is_sideways or is_flat_window(manifest)
        self._step_shape = tuple(tensor.shape[2:])
        self._fixed_steps = tensor.shape[1] if len(tensor.shape) > 1 else None
        self._history = get_history_length(manifest)
        self._counts_truncated = manifest.task == "values"
        self._padded_length = (
            (self._fixed_steps or 0) if len(tensor.shape) == 3 and tensor.mask_value is not None else 0
        )
        self._is_scaled_by_timestep = _is_scaled_by_timestep(manifest)
        self.raw_window_length = get_raw_window_length(manifest)
        scaling = scalings(manifest)[0]
        self._check_row = _scaling_check(tensor, scaling, self.what)
        self._check_chunk = _scaling_check(replace(tensor.with_steps(None), min_steps=1), scaling, self.what)
        self._one_reading: tuple[float, float] | None = None
        is_affine = not (self._is_scaled_by_timestep or series.input_lower or series.preserves_padding)
        if self._step_shape == (1,) and tensor.dtype == "float32" and tensor.id_count is None and is_affine:
            self._one_reading = (
                (np.asarray(scaling.offset).item(), np.asarray(scaling.scale).item()) if scaling else (0, 1)
            )
        takes_arrays_as_they_are = manifest.task != "image" and not (scaling or series.window)
        self._direct = backend.shortcut if takes_arrays_as_they_are else None

    def predict(self, item: Any) -> Result:
        if self._direct and type(item) is np.ndarray and (outputs := self._direct(item[None])) is not None:
            return self._answer.one(outputs[0] if isinstance(outputs, list) else outputs)
        row, excess_count = self.prepare(item)
        output = self.first_output(row)
        if not excess_count:
            return self._answer.one(output)
        if excess_count < 0 and (series := self.manifest.series).trims_output:
            output = output[:, -excess_count:] if series.padding_side == "pre" else output[:, :excess_count]
        result = self._answer.one(output)
        if excess_count > 0:
            result.truncated = excess_count
        return result

    def prepare(self, item: Any) -> tuple[np.ndarray, int]:
        """Return a batch of one sample as the model takes it, and the number of older rows that were dropped.

        The number is negative if timesteps of padding were added instead.
        """
        readings, older_count = self._read_values(item, self._history)
        if readings.ndim == 0 or (self._fixed_steps == 1 and readings.shape == self._step_shape):
            readings = readings[None]
        if self._is_flat_series and readings.ndim > 1 and readings.size == max(readings.shape):
            readings = readings.reshape(-1)
        row_count = len(readings)
        if self._history and row_count > self._history and readings.size == row_count * self._channels:
            older_count, readings = older_count + row_count - self._history, readings[-self._history :]
        elif 0 < row_count < self._padded_length and readings.size == row_count * self._channels:
            return self._check_row(self._pad_to_length(readings)[None]), row_count - self._padded_length
        if self._is_sideways:
            readings = readings[None]
        return self._check_row(readings[None]), older_count * self._counts_truncated

    def predict_block(self, items: Sequence[Any], turn: Turn) -> tuple[list[Result], Errors]:
        if type(items) is np.ndarray and items.dtype.kind in "fiub":
            with turn:
                batch = self._prepare_array(items)
            if batch is not None:
                return self.predict_prepared_batch(batch, self._answer, turn), {}
        with turn:
            prepared, errors = each_or_error(self._prepare_in_batch, items)
            if not prepared:
                return [], errors
            if self.manifest.series.trims_output and any(count < 0 for _, count in prepared):
                return each_or_error(self.predict, items)  # the outputs differ in length
            rows = [row for row, _ in prepared]
            if rows[0].ndim < 2 or len({row.shape[2:] for row in rows}) > 1:  # such rows cannot be laid end to end
                groups, batches = list(np.arange(len(rows))[:, None]), rows
            else:
                pad_value = (self.manifest.inputs[0].mask_value or 0) if self.manifest.ignores_padding else None
                lengths = np.array([row.shape[1] for row in rows])
                groups, batches = batches_by_length(np.concatenate(rows, axis=1)[0], lengths, pad_value)
        batch_results = [self.predict_prepared_batch(batch, self._answer, turn) for batch in batches]
        with turn:
            results = in_given_order(groups, batch_results)
            for result, (_, excess_count) in zip(results, prepared):
                if excess_count > 0:
                    result.truncated = excess_count
        return results, errors

    def steps(self, sample: Any, text_before: str) -> np.ndarray:
        if type(sample) is float and self._one_reading:  # a live series, where numpy would cost ten times the step
            offset, scale = self._one_reading
            if -_LARGEST < (scaled := (sample - offset) / scale) < _LARGEST:
                return np.array(scaled, _FLOAT32, ndmin=3)
        chunk = self._as_steps(sample)
        if self._is_scaled_by_timestep and chunk.shape[1] != self._fixed_steps:
            raise InputError(
                f"the scaler has a scale for each of {self._fixed_steps} timesteps, but the chunk has "
                f"{chunk.shape[1]}; pass whole windows, or use the default model.stream()"
            )
        return self._check_chunk(chunk)

    def read_rows(self, sample: Any) -> np.ndarray:
        """Return the unscaled rows of a stream's sample, with shape (count,) for one channel or (count, channels)."""
        rows = self._read_values(sample)[0]
        if self._channels == 1 and rows.size == max(rows.shape, default=1):
            return rows.reshape(-1)
        rows = rows[None] if rows.shape == self._step_shape else rows
        if not self._step_shape or rows.shape[1:] != self._step_shape:
            raise InputError(f"{self.what} has shape {rows.shape}; pass one or more rows of {self._channels} values")
        return rows

    def predict_window(self, steps: np.ndarray) -> Result:
        return self._answer.one(self.first_output(steps))

    def advance(self, steps: np.ndarray, feed: Feed, memory: Any) -> tuple[Result, Any]:
        return self._answer.advance(feed(steps), memory)

    def _read_values(self, item: Any, newest_row_count: int | None = None) -> tuple[np.ndarray, int]:
        """Return the values of `item`, and how many rows before the newest `newest_row_count` were dropped."""
        if type(item) is np.ndarray and item.dtype.kind in "fiub":
            return item, 0
        if type(item) is float:
            return np.array(item), 0
        readings, older_count = self._reader.read(item, newest_row_count)
        has_axis_too_many = not self._step_shape and readings.ndim == 2 and 1 in readings.shape
        return readings.reshape(-1) if has_axis_too_many else readings, older_count

    def _pad_to_length(self, readings: np.ndarray) -> np.ndarray:
        """Extend unscaled rows to the fixed length with the mask value, which the scaling preserves."""
        side, count = self.manifest.series.padding_side, self._padded_length - len(readings)
        if side is None:
            raise InputError(
                f"{self.what} has shape {readings.shape}, and the model takes {self._padded_length} timesteps; pass "
                "that many, or convert the model with --padding pre|post, the side that was padded in training"
            )
        padding = np.full((count, *readings.shape[1:]), self.manifest.inputs[0].mask_value)
        return np.concatenate((padding, readings) if side == "pre" else (readings, padding))

    def _as_steps(self, sample: Any) -> np.ndarray:
        """A stream takes one step, or several."""
        readings = self._read_values(sample)[0]
        if readings.ndim == 0:
            return readings.reshape(1, 1, *[1] * len(self._step_shape))
        return readings[None, None] if readings.shape == self._step_shape else readings[None]

    def _prepare_array(self, rows: np.ndarray) -> np.ndarray | None:
        """What `prepare` gives for each row, at once. None if a row is bad or must be cut, which `prepare` sees to."""
        if self._is_sideways or rows.shape[1] > (self._history or MAX_STEPS):
            return None
        try:
            return self._check_row(rows)
        except InputError:
            return None

    def _prepare_in_batch(self, item: Any) -> tuple[np.ndarray, int]:
        if isinstance(item, float | int | np.number) and self._step_shape and self._fixed_steps != 1:
            raise InputError(
                "it is a single number. predict_batch takes a list of sequences; pass one series or column to predict"
            )
        return self.prepare(item)


def _scaling_check(tensor: Tensor, scaling: Scaling | None, what: str) -> Callable[[np.ndarray], np.ndarray]:
    """A function that checks a row of readings in their own units, and returns it as the model takes it."""
    if scaling is None:
        return InputCheck(tensor, what, in_batch=False).check
    unscaled = Tensor(tensor.name, "float64", tensor.shape, min_steps=tensor.min_steps)
    check_readings = InputCheck(unscaled, what, in_batch=False).check
    check_scaled = InputCheck(tensor, f"{what}, once scaled,", in_batch=False).check
    is_float32, is_one_column = tensor.dtype == "float32", tensor.shape[2:] == [1]

    def check(x: np.ndarray) -> np.ndarray:
        if x.size <= MAX_STEPS:  # the check is several times as quick if the type and the axes already fit
            x = (x[..., None] if is_one_column and x.ndim == 2 else x).astype(_FLOAT64, copy=False)
        scaled = scaling.apply(check_readings(x))
        if is_float32 and -_LARGEST < scaled.item(scaled.argmin()) <= scaled.item(scaled.argmax()) < _LARGEST:
            return scaled.astype(_FLOAT32)
        return check_scaled(scaled)

    return check
