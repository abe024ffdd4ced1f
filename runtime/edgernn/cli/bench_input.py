"""Read the file that `bench --input` names: anything that `predict` or `evaluate` reads, with or without labels."""

import io
import os
import random
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import cast

import click
import numpy as np

from edgernn.artifact.folder import Artifact
from edgernn.artifact.manifest import TOKENIZER
from edgernn.bench.inputs import Sample, sample_of
from edgernn.cli.rows import item_of, row_blocks
from edgernn.errors import InputError
from edgernn.evaluation.cases import Columns, answer_kind, history_length, windows
from edgernn.inputs import InputChecks
from edgernn.tables.arrays import ArrayFile, read_npz
from edgernn.tables.reader import TABLE_SUFFIXES
from edgernn.tasks import Item
from edgernn.tasks.sequence import channel_count
from edgernn.terminal import printable

Refuse = Callable[[int, str], None]
_MOST_ROWS = 2048
_PROBLEMS_SHOWN = 3


def users_sample(artifact: Artifact, path: Path, column: str | None) -> Sample:
    """All the file's inputs in a random order, or a fair sample of them. Bad rows are reported and left out."""
    problems: list[str] = []
    bad_rows = 0

    def refuse(line: int, problem: str) -> None:
        nonlocal bad_rows
        bad_rows += 1
        if bad_rows <= _PROBLEMS_SHOWN:
            problems.append(f"{path}, {'row' if path.suffix.lower() == '.npz' else 'line'} {line}: {problem}")

    if artifact.manifest.task == "tensor":
        return _array_sample(artifact, path)
    sample = sample_of(artifact, _fair_sample(_items(artifact, path, column, refuse)), refuse)
    if not sample.rows:
        raise InputError(problems[0] if problems else f"{path} holds no input for this model; add some")
    for problem in problems + [f"Bad rows left out: {bad_rows:,}"] * bool(bad_rows):
        click.echo(printable(problem), err=True)
    return sample


def _items(artifact: Artifact, path: Path, column: str | None, refuse: Refuse) -> Iterator[tuple[int, Item]]:
    manifest, suffix = artifact.manifest, path.suffix.lower()
    task = "text" if TOKENIZER in artifact.files else manifest.task
    if suffix == ".npz":
        yield from ((row, item.copy()) for row, item in enumerate(ArrayFile(path, column).items()))
    elif suffix == ".npy":
        array = np.atleast_1d(np.asarray(item_of(str(path), "sequence", None)))
        is_batch = array.ndim == len(manifest.inputs[0].shape)
        yield from enumerate(array) if is_batch else _histories(artifact, 0, array)
    elif task == "sequence" and suffix in TABLE_SUFFIXES and not column:
        cases = windows(manifest, path, Columns(), lambda remark: None, labelled=False)
        yield from ((case.line, case.item) for case in cases)
    else:
        yield from _listed_items(artifact, path, task, column, refuse)


def _listed_items(
    artifact: Artifact, path: Path, task: str, column: str | None, refuse: Refuse
) -> Iterator[tuple[int, Item]]:
    names, count = artifact.manifest.series.columns, channel_count(artifact.manifest)
    with cast(io.BufferedIOBase, click.open_file(str(path), "rb")) as source:
        for row in chain.from_iterable(row_blocks(source, str(path), column, task, names, count)):
            try:
                if row.problem:
                    raise InputError(row.problem)
                item = item_of(row.cells[0], task, column, names, count)
            except InputError as error:
                refuse(row.line, str(error))
                continue
            if isinstance(item, np.ndarray) and row.cells[0] == str(path):  # the whole file is one series
                yield from _histories(artifact, row.line, item)
            elif isinstance(item, Path) and not os.path.exists(item):  # noqa: PTH110 (never raises)
                yield row.line, path.parent / item  # as in the tables that `build` reads
            else:
                yield row.line, item


def _histories(artifact: Artifact, line: int, series: np.ndarray) -> Iterator[tuple[int, Item]]:
    """A forecaster is timed on every history in a series. Other models take it whole."""
    is_forecaster = answer_kind(artifact.manifest) == "values"
    length = min(history_length(artifact, Columns(), len(series)), len(series)) if is_forecaster else len(series)
    return ((line, series[end - length : end]) for end in range(length, len(series) + 1))


def _array_sample(artifact: Artifact, path: Path) -> Sample:
    """For a model that has only `run`: an array for each input, by its name or in its order."""
    tensors = artifact.manifest.inputs
    arrays, names = read_npz(path), [tensor.name.casefold() for tensor in tensors]
    if len(names) == 1 and names[0] not in arrays:
        names = [ArrayFile(path).input_name]
    elif set(arrays) == {f"arr_{number}" for number in range(len(names))}:
        names = list(arrays)
    if not set(names) <= set(arrays):
        raise InputError(f"{path} has the arrays {list(arrays)}; name them after the model's inputs, {names}")
    checked = InputChecks(tensors, None).check([arrays[name] for name in names] if names[1:] else arrays[names[0]])
    return Sample([], [[array[row : row + 1] for array in checked] for row in _fair_sample(range(len(checked[0])))])


def _fair_sample[T](things: Iterable[T]) -> list[T]:
    """A file is often sorted, so its first rows are unlike the rest."""
    generator = random.Random(0)
    kept: list[T] = []
    for count, thing in enumerate(things):
        if count < _MOST_ROWS:
            kept.append(thing)
        elif (place := generator.randrange(count + 1)) < _MOST_ROWS:
            kept[place] = thing
    generator.shuffle(kept)
    return kept
