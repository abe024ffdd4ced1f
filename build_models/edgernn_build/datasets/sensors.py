"""A user's table of sensor samples, split so that no two parts share a group or a sample, and cut into windows."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from edgernn.errors import InputError
from edgernn.tables.sensors import open_sensors
from edgernn_build.datasets.labelled import Dataset, Part, number_labels
from edgernn_build.training.plan import Options, Source

_USUAL_WINDOW = 128
_FEWEST_GROUPS_FOR_A_TEST = 14  # with fewer, all that can be spared are needed for validation
_HELD_OUT_SHARE = 0.15


@dataclass(frozen=True)
class Recordings:
    windows: Dataset
    train: Part
    """The unbroken stretches from which the training windows were cut."""
    whole: Part
    """All the unbroken stretches."""
    channels: list[str]
    window: int
    hop: int
    how_split: str


def from_table(path: Path, options: Options, group: str | None, window: int | None, hop: int | None) -> Recordings:
    with open_sensors(path, options.input_column, options.label_column, group) as table:
        stretches = list(table.stretches())
    if not stretches:
        raise InputError(f"{path} has no rows under its header; add some")
    lengths = np.array([len(stretch.values) for stretch in stretches])
    labels, targets = number_labels([stretch.label for stretch in stretches], str(path), lengths.tolist())
    window = window or _usual_window(path, lengths, targets)
    hop = hop or max(1, window // 2)
    for number, label in enumerate(labels):
        if (longest := lengths[targets == number].max()) < window:
            raise InputError(f"{path}: {label!r} never lasts more than {longest} rows; pass a --window of at most that")
    usable = np.flatnonzero(lengths >= window)
    whole = Part([stretch.values.astype(np.float32) for stretch in stretches], targets).take(usable)
    groups = [stretches[row].group for row in usable]

    if parts := _split_by_group(whole, groups):
        how_split = "No person, device or other group of the table is in two parts of the split."
    elif group:
        raise InputError(
            f"{path}: no {group!r} can be held out and still leave every label in training; "
            "add recordings, or leave out --group-column to split each recording in time"
        )
    elif np.bincount(whole.targets).min() >= 4 and (parts := _split_by_group(whole, list(range(len(whole))))):
        how_split = "No unbroken stretch of one label is in two parts of the split."
    else:
        parts = _split_in_time(whole, window)
        how_split = "Each recording is split in time, so the scores say nothing about new recordings or people."
    if short := lengths[lengths < window].sum():
        how_split += f" {short:,} rows lie in stretches shorter than the window, and were not used."
    train, validation, test = (_windows(part, window, hop, len(table.channels)) for part in parts)
    dataset = Dataset(train, validation, test, labels, Source(path.name, is_own=True))
    return Recordings(dataset, parts[0], whole, table.channels, window, hop, how_split)


def _usual_window(path: Path, lengths: np.ndarray, targets: np.ndarray) -> int:
    """Short enough for nine in ten of the stretches of every label."""
    window = min(_USUAL_WINDOW, *(int(np.quantile(lengths[targets == target], 0.1)) for target in set(targets)))
    if np.median(lengths) < 4:
        raise InputError(
            f"{path}: the label or the recording changes every few rows, so these are not runs of samples; "
            "sort the rows by recording and time, or check --label-column"
        )
    return max(window, 4)


def _split_by_group(whole: Part, groups: list[str] | list[int]) -> list[Part] | None:
    """Training, validation and test, or None if every way to hold groups out takes a whole label from training."""
    count = len(set(groups))
    has_test = count >= _FEWEST_GROUPS_FOR_A_TEST
    folds = min(7 if has_test else 4, count, np.bincount(whole.targets).max())
    if folds < 2:
        return None
    # scikit-learn warns about a class with fewer members than folds. Repeating every member keeps the proportions.
    targets, splitter = np.repeat(whole.targets, folds), StratifiedGroupKFold(folds, shuffle=True, random_state=0)
    splits = splitter.split(targets, targets, np.repeat(groups, folds))
    held_out = [indices[::folds] // folds for _, indices in splits if len(indices)]
    for number, validation in enumerate(held_out):
        test = held_out[number - 1] if has_test and len(held_out) > 3 else validation[:0]
        train = np.setdiff1d(np.arange(len(whole)), np.r_[validation, test])
        if set(whole.targets[train]) == set(whole.targets):
            return [whole.take(rows) for rows in (train, validation, test)]
    return None


def _split_in_time(whole: Part, window: int) -> list[Part]:
    """The end of each stretch is held out, where it is long enough to spare whole windows."""

    def cut(values: np.ndarray) -> list[np.ndarray]:
        size = max(window, int(len(values) * _HELD_OUT_SHARE))
        parts = min(2, max(0, len(values) // size // 2))
        return np.split(values, [len(values) - parts * size, len(values) - max(0, parts - 1) * size])

    return [replace(whole, items=list(pieces)) for pieces in zip(*map(cut, whole.items))]


def _windows(stretches: Part, window: int, hop: int, channels: int) -> Part:
    cuts = [
        (values[start : start + window], target)
        for values, target in zip(stretches.items, stretches.targets)
        for start in range(0, len(values) - window + 1, hop)
    ]
    items = np.array([values for values, _ in cuts], np.float32).reshape(len(cuts), window, channels)
    return Part(items, np.array([target for _, target in cuts], int))
