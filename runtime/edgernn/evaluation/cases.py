"""Read a labelled file as inputs for one model, each with its right answer."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Literal

import numpy as np

from edgernn.artifact.folder import Artifact
from edgernn.artifact.manifest import TOKENIZER, Manifest
from edgernn.artifact.probes import read_probes
from edgernn.errors import InputError
from edgernn.evaluation.targets import find_target_indices, infer_horizon, read_inputs_and_targets
from edgernn.notices import report_notice
from edgernn.tables.arrays import ArrayFile
from edgernn.tables.labelled import Labelled, labelled_clips, labelled_texts
from edgernn.tables.numbers import NumberParser
from edgernn.tables.sensors import SensorTable, find_label_column, find_recording_columns, open_sensors
from edgernn.tables.series import SAMPLE_ROWS
from edgernn.tables.table import Table
from edgernn.tasks import Item
from edgernn.tasks.sequence import channel_count

AnswerKind = Literal["labels", "values", "text"]
_KINDS: dict[str, AnswerKind] = {
    **dict.fromkeys(["text", "sequence", "image"], "labels"),
    **dict.fromkeys(["forecast", "values"], "values"),
    **dict.fromkeys(["speech", "ctc"], "text"),
}
_USUAL_HISTORY = 100


@dataclass(frozen=True)
class Columns:
    """What the user says about the file. The rest comes from the artifact, or from the usual names."""

    inputs: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    group: str | None = None
    window: int | None = None
    hop: int | None = None

    @property
    def input(self) -> str | None:
        return _get_single_name(self.inputs, "--input-column")

    @property
    def label(self) -> str | None:
        return _get_single_name(self.labels, "--label-column")


def _get_single_name(names: tuple[str, ...], option: str) -> str | None:
    if len(names) > 1:
        raise InputError(f"{option} names {list(names)}, but this model takes one column or array; pass it once")
    return names[0] if names else None


@dataclass(slots=True)
class Case:
    line: int
    item: Item
    truth: str | np.ndarray
    problem: str | None = None
    last_values: np.ndarray | None = None
    """The newest value of each column that is being forecast."""
    recording: int = 0
    """A stateful model carries its state through consecutive cases with the same number."""
    warm_up: np.ndarray | None = None
    """Timesteps that a stateful model runs before `item`, whose outputs are not scored."""


def carries_state(manifest: Manifest) -> bool:
    return bool(manifest.stateful) and not manifest.streaming.refusal


def get_position_name(path: Path) -> str:
    """Return what `Case.line` counts in this file."""
    return "row" if path.suffix.lower() == ".npz" else "line"


def answer_kind(manifest: Manifest) -> AnswerKind | None:
    return _KINDS.get(manifest.task)


def read_cases(artifact: Artifact, path: Path, columns: Columns) -> Iterator[Case]:
    manifest = artifact.manifest
    gives_values, is_npz = answer_kind(manifest) == "values", path.suffix.lower() == ".npz"
    if manifest.task == "speech":
        return _cases(labelled_clips(path, columns.input, columns.label))
    if TOKENIZER in artifact.files:
        if is_npz:
            raise InputError(f"this model reads text, and {path} holds arrays; pass a table of texts and labels")
        texts = labelled_texts(path, columns.input, columns.label)
        return _with_numbers(texts) if gives_values else _cases(texts)
    if is_npz:
        arrays = ArrayFile(path, columns.input, columns.label)
        return _array_values(manifest, arrays) if gives_values else _cases(arrays.labelled())
    if manifest.task in ("image", "ctc"):
        raise InputError(f"{path} does not suit this model; pass an .npz file with the inputs as x and the labels as y")
    return _forecasts(artifact, path, columns) if gives_values else windows(manifest, path, columns, report_notice)


def windows(
    manifest: Manifest, path: Path, columns: Columns, remark: Callable[[str], None], labelled: bool = True
) -> Iterator[Case]:
    """From a table of sensors' samples. A model with no window of its own gets each stretch whole."""
    channels = columns.inputs or manifest.series.columns
    with open_sensors(path, channels, columns.label, columns.group, labelled) as table:
        if labelled and not channels:
            _check_unnamed_channels(manifest, table, str(path))
        yield from _cut_windows(manifest, table, columns, str(path), remark)


def read_unlabelled_windows(manifest: Manifest, table: Table, column: str | None) -> Iterator[Case] | None:
    """Return the inputs that `predict` takes from a classifier's table, or None if the whole table is one input."""
    channels = [column] if column and channel_count(manifest) == 1 else manifest.series.columns
    window_length, has_labels = _get_classifier_window_length(manifest), find_label_column(table) is not None
    is_segmented = manifest.series.window or has_labels or find_recording_columns(table, channels)
    if not is_segmented and (window_length is None or len(table.peek(window_length + 1)) <= window_length):
        return None
    # Without a window length, only the labels can show where one sequence ends.
    sensors = SensorTable(table, channels, None, None, labelled=has_labels and window_length is None)
    if not channels and table.has_header:
        _check_unnamed_channels(manifest, sensors, table.name)
    return _cut_windows(manifest, sensors, Columns(), table.name, report_notice)


def _get_window_length(manifest: Manifest) -> int | None:
    """Return the number of table rows in one input, or None if the model takes any number."""
    sizes = manifest.inputs[0].shape[1:]
    fixed_length = math.prod(filter(None, sizes)) // channel_count(manifest) if all(sizes[:1]) else None
    return manifest.series.window or fixed_length


def _get_classifier_window_length(manifest: Manifest) -> int | None:
    """A masked model that was trained on padded sequences takes each sequence whole, and `predict` pads it."""
    return manifest.series.window if manifest.series.padding_side else _get_window_length(manifest)


def _check_unnamed_channels(manifest: Manifest, table: SensorTable, name: str) -> None:
    if (count := channel_count(manifest)) > 1:
        raise InputError(
            f"{name} has the columns {table.channels!r:.200}, but the artifact does not name its {count} channels; "
            "convert the model with --columns, or pass them to evaluate in order, with --input-column"
        )


def _cut_windows(
    manifest: Manifest, table: SensorTable, columns: Columns, name: str, remark: Callable[[str], None]
) -> Iterator[Case]:
    window = columns.window or _get_classifier_window_length(manifest)
    hop = columns.hop or (manifest.series.hop if manifest.series.window else window)
    stretch = None
    for stretch in table.windows(window, hop) if window and hop else table.stretches():
        yield Case(stretch.line, _as_input(manifest, stretch.values), stretch.label, recording=stretch.recording)
    if stretch is None:
        raise InputError(f"{name} has no unbroken run of {window} samples, which is one window")
    if table.short_samples:
        remark(f"{table.short_samples:,} samples are not used: they are in runs shorter than {window} samples")


def history_length(artifact: Artifact, columns: Columns, available: int) -> int:
    """How many readings a forecaster is given. One that takes any number gets as many as in training."""
    manifest = artifact.manifest
    if length := columns.window or _get_window_length(manifest):
        return length
    example = read_probes(artifact)[1] if manifest.task == "forecast" else None
    return max(1, min(_USUAL_HISTORY if example is None else len(example), available // 2))


def _forecasts(artifact: Artifact, path: Path, columns: Columns) -> Iterator[Case]:
    """A forecast from every reading that has a full history before it and a full horizon after it."""
    manifest, shape = artifact.manifest, artifact.manifest.inputs[0].shape
    readings, targets, lines = read_inputs_and_targets(manifest, path, columns.inputs, columns.labels)
    horizon = infer_horizon(manifest, targets.shape[1], carries_state(manifest))
    # If one timestep contains a whole window, a stateful model is also given whole windows.
    is_streamed = carries_state(manifest) and math.prod(filter(None, shape[2:])) == readings.shape[1]
    history = (columns.window or shape[1] or 1) if is_streamed else history_length(artifact, columns, len(readings))
    if len(readings) < history + horizon:
        raise InputError(f"{path} has {len(readings)} readings; scoring needs {history} and the {horizon} after them")
    previous_end = 0
    for end in range(history, len(readings) - horizon + 1, columns.hop or 1):
        item = _as_input(manifest, readings[end - (1 if is_streamed else history) : end])
        case = Case(lines[end - 1], item, targets[end : end + horizon], last_values=targets[end - 1])
        if is_streamed and previous_end < end - 1:
            case.warm_up = _as_input(manifest, readings[previous_end : end - 1])
        previous_end = end
        yield case


def _array_values(manifest: Manifest, arrays: ArrayFile) -> Iterator[Case]:
    count, indices = channel_count(manifest), find_target_indices(manifest)
    for row, (item, truth) in enumerate(arrays.with_targets()):
        is_usable = truth.dtype.kind in "biuf" and np.isfinite(truth).all()
        case = Case(row, item, truth, None if is_usable else "its targets are not all finite numbers")
        if indices and item.size % count == 0:
            case.last_values = item.reshape(-1, count)[-1, indices].astype(np.float64)
        yield case


def _with_numbers(rows: Iterator[Labelled[str]]) -> Iterator[Case]:
    head = list(islice(rows, SAMPLE_ROWS))
    parser = NumberParser(row.label for row in head)
    for row in chain(head, rows):
        try:
            yield Case(row.line, row.item, np.array([0 if row.problem else parser.parse(row.label)]), row.problem)
        except ValueError as error:
            yield Case(row.line, row.item, "", str(error))


def _cases(rows: Iterable[Labelled]) -> Iterator[Case]:
    return (Case(row.line, row.item, row.label, row.problem) for row in rows)


def _as_input(manifest: Manifest, readings: np.ndarray) -> np.ndarray:
    """Without a channel axis, the input is either one series or one row of features."""
    return readings.reshape(-1) if len(manifest.inputs[0].shape) < 3 and 1 in readings.shape else readings
