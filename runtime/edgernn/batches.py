"""Share the items of `predict_batch` among threads, a block at a time."""

import copy
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from edgernn.backends.chunks import map_in_threads
from edgernn.errors import InputError
from edgernn.results import Result
from edgernn.tasks.base import Errors, Task

_MIN_BLOCK = 64
_BLOCKS_A_ROUND = 16
_LARGEST_COPY = 1 << 28  # numbers; a larger item is past every limit, and is refused without a copy

Block = tuple[list[Result], Errors]


def predict_blocks(task: Task, items: Iterable[Any], threads: int) -> Iterator[Block]:
    """For each block of the items, in order: the results of the good ones, and the errors of the others."""
    if isinstance(items, str | bytes | os.PathLike):
        raise InputError(f"a batch cannot be a bare {type(items).__name__}; pass a list, or call predict")
    if isinstance(items, Mapping | Set) or hasattr(items, "columns"):  # a table yields its column names
        raise InputError(f"a batch cannot be a {type(items).__name__}; pass a list or one column")
    try:
        remaining = iter(items)
    except TypeError:
        raise InputError(f"a batch must be a list of items, not {type(items).__name__}") from None
    size = task.block_size * (_BLOCKS_A_ROUND * threads if threads > 1 else 1)
    if type(items) in (list, tuple) or (type(items) is np.ndarray and items.ndim > 1):
        whole: Any = items  # a task checks a slice of an array all at once
        return _blocks(task, (whole[start : start + size] for start in range(0, len(whole), size)), threads)
    copies = map(_snapshot, remaining)
    return _blocks(task, iter(lambda: list(islice(copies, size)), []), threads)


def _blocks(task: Task, rounds: Iterator[Sequence[Any]], threads: int) -> Iterator[Block]:
    # A model whose rows see each other has no `batching`, and each item is run by itself.
    method = task.predict_block_isolating_errors if task.manifest.batching else partial(Task.predict_block, task)
    predict_block = partial(method, turn=threading.Lock())
    block_size = task.block_size
    for taken in rounds:
        blocks_each = -(-len(taken) // (block_size * threads))
        size = max(min(_MIN_BLOCK, block_size), -(-len(taken) // (blocks_each * threads)))
        yield from map_in_threads(predict_block, [taken[i : i + size] for i in range(0, len(taken), size)], threads)


def _snapshot(item: Any) -> Any:
    """A generator may fill one buffer again and again, long before the block that holds it is read."""
    if type(item) is str:
        return item
    if isinstance(item, np.ndarray):
        return item.copy() if item.size <= _LARGEST_COPY else item
    if type(item) in (list, tuple):
        is_flat = not item or isinstance(item[0], float | int)
        return type(item)(item if is_flat else map(_snapshot, item))
    if isinstance(item, memoryview):
        return np.array(item)
    try:
        return copy.deepcopy(item)
    except TypeError, copy.Error:  # then it is no item either, and the task will say so
        return item
