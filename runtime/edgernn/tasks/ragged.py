"""Batch sequences of different lengths so that each gets the answer that it would get alone."""

from collections.abc import Sequence

import numpy as np

_SHORT = 63  # up to this length, rows of a model that ignores padding all share one batch


def batches_by_length(
    steps: np.ndarray, lengths: np.ndarray, pad_value: float | None
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The row numbers of each batch, and the batches. `steps` holds the sequences end to end.

    Rows share a batch if they are equally long. With a `pad_value`, which the model must ignore, they also
    share one if they are within a factor of two.
    """
    if lengths.min() == lengths.max():
        return [np.arange(len(lengths))], [steps.reshape(len(lengths), -1, *steps.shape[1:])]
    keys = lengths if pad_value is None else np.log2(lengths | _SHORT).astype(int)
    groups, batches = [], []
    order = keys.argsort(kind="stable")
    starts = lengths.cumsum() - lengths
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        is_real = np.arange(lengths[rows].max()) < lengths[rows, None]
        batch = np.full(is_real.shape + steps.shape[1:], pad_value or 0, steps.dtype)
        is_whole_block = len(rows) == len(lengths)
        batch[is_real] = steps if is_whole_block else steps[(starts[rows, None] + np.arange(batch.shape[1]))[is_real]]
        groups.append(rows)
        batches.append(batch)
    return groups, batches


def in_given_order[T](groups: list[np.ndarray], results: Sequence[Sequence[T]]) -> list[T]:
    """Join the results of the batches, given the row numbers of each."""
    if len(groups) == 1:
        return list(results[0])
    joined = [result for batch in results for result in batch]
    return [joined[place] for place in np.concatenate(groups).argsort().tolist()]
