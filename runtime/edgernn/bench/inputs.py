"""What to time a model on: items for `predict`, and the arrays that they become for `run`."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from edgernn.artifact.folder import Artifact
from edgernn.artifact.graphs import Tensor
from edgernn.artifact.manifest import TOKENIZER, Manifest
from edgernn.artifact.probes import read_probes
from edgernn.backends import BackendName
from edgernn.errors import InputError
from edgernn.features.scaling import scalings
from edgernn.features.tokenizer import Tokenizer
from edgernn.model import Model
from edgernn.tasks import Item, create_task

Arrays = list[np.ndarray]
"""One for each input of the model."""

_MADE_UP_ROWS = 64
_USUAL_TOKENS = 16


@dataclass(frozen=True)
class Sample:
    items: list[Item]
    """Empty if the model has no `predict`."""
    rows: list[Arrays]
    """Batches of one row, each at its own length."""
    pads_before: bool = False
    pad_id: int = 0

    def item_batches(self, size: int) -> list[Any]:
        """What `predict` takes if `size` is 1, and otherwise what `predict_batch` takes."""
        return list(self.items) if size == 1 else _groups(self.items, size)

    def array_batches(self, manifest: Manifest, size: int) -> list[Arrays]:
        """Each is padded to its longest row, or to the model's fixed length."""
        return [
            [self._stacked(arrays, tensor) for arrays, tensor in zip(zip(*group), manifest.inputs)]
            for group in _groups(self.rows, size)
        ]

    def stream_window(self, manifest: Manifest) -> int | None:
        """A model that cannot carry its state can still slide a window as long as its usual input."""
        shape = manifest.inputs[0].shape
        if manifest.series.window or not manifest.streaming.refusal or len(shape) < 2:
            return manifest.series.window
        return shape[1] or int(np.median([arrays[0].shape[1] for arrays in self.rows]))

    def _stacked(self, rows: Sequence[np.ndarray], tensor: Tensor) -> np.ndarray:
        if rows[0].ndim < 2:
            return np.concatenate(rows)
        length = tensor.shape[1] or max(row.shape[1] for row in rows)
        filler = self.pad_id if self.pad_id and tensor.id_count else tensor.mask_value or 0
        batch = np.full((len(rows), length, *rows[0].shape[2:]), filler, rows[0].dtype)
        for place, row in zip(batch, rows):
            place[slice(length - row.shape[1], None) if self.pads_before else slice(row.shape[1])] = row[0]
        return batch


def as_argument(arrays: Arrays) -> Any:
    """As `run` and Keras take them."""
    return arrays[0] if len(arrays) == 1 else arrays


def workload(folder: Path, model: Model, call: str, batch: int) -> Callable[[], Any]:
    """A function that makes one `call`, which is "predict" or "run", on other made-up inputs each time."""
    sample = made_up_sample(Artifact.read(folder))
    if call == "run" or not sample.items:
        arrays = cycle(map(as_argument, sample.array_batches(model.manifest, batch)))
        return lambda: model.run(next(arrays))
    items, predict = cycle(sample.item_batches(batch)), model.predict if batch == 1 else model.predict_batch
    return lambda: predict(next(items))


def made_up_sample(artifact: Artifact) -> Sample:
    """Variations on the artifact's own example, from half its length to one and a half times."""
    manifest, (probes, example) = artifact.manifest, read_probes(artifact)
    random, first_row = np.random.default_rng(0), [array[0] for array in probes[0].inputs]
    if manifest.task == "tensor":  # its inputs may have to be equally long, so they keep their lengths
        vary = partial(_varied, random, has_fixed_length=True)
        rows = [[vary(x, tensor)[None] for x, tensor in zip(first_row, manifest.inputs)] for _ in range(_MADE_UP_ROWS)]
        return Sample([], rows)
    items: list[Item]
    if TOKENIZER in artifact.files:
        items = list(_made_up_texts(random, Tokenizer.from_bytes(artifact.files[TOKENIZER]), example))
    else:
        tensor, scaling = manifest.inputs[0], scalings(manifest)[0]
        if example is None:
            example = scaling.undo(first_row[0]) if scaling else first_row[0]
        is_fixed = manifest.task != "speech" and bool(manifest.series.window or all(tensor.shape[1:2]))
        items = [_varied(random, example, tensor, is_fixed) for _ in range(_MADE_UP_ROWS)]
        if manifest.task == "speech":
            items = [(np.asarray(samples), manifest.preprocessing["rate"]) for samples in items]
    return sample_of(artifact, enumerate(items), lambda line, problem: None)


def sample_of(artifact: Artifact, numbered: Iterable[tuple[int, Item]], refuse: Callable[[int, str], None]) -> Sample:
    """The items that the model takes. `refuse` gets the number and the fault of each of the others."""
    rules = artifact.files.get(TOKENIZER)
    tokenizer = None if rules is None else Tokenizer.from_bytes(rules)
    task = create_task(artifact.manifest, _Interceptor(), tokenizer)
    items, rows = [], []
    for number, item in numbered:
        try:
            task.predict(item)  # it returns only if it has no use for the model, as for a silent clip
        except _InterceptedError as call:
            rows.append(call.args[0])
        except InputError as error:
            refuse(number, str(error))
            continue
        items.append(item)
    if tokenizer is None:
        return Sample(items, rows)
    return Sample(items, rows, tokenizer.rules.padding == "pre", tokenizer.rules.pad_id)


class _InterceptedError(Exception):
    pass


class _Interceptor:
    """A back end that runs nothing, and hands back the arrays that a task gives it."""

    name: BackendName = "onnxruntime"
    device: Any = "cpu"
    shortcut: Any = None

    def run(self, arrays: Arrays, threads: int = 1) -> NoReturn:
        raise _InterceptedError(arrays)

    def open_stream(self, rows: int) -> NoReturn:
        raise NotImplementedError


def _made_up_texts(random: np.random.Generator, tokenizer: Tokenizer, example: np.ndarray | None) -> Iterable[str]:
    ids = sorted(set(tokenizer.token_of_id) - {tokenizer.rules.oov_id})
    usual = len(tokenizer.tokens(example.item())) if example is not None and example.dtype.kind == "U" else 0
    for _ in range(_MADE_UP_ROWS):
        # As in real text, a word's share falls with its rank, and vocabularies list the commonest first.
        ranks = (len(ids) + 1) ** random.random(_varied_length(random, usual or _USUAL_TOKENS))
        yield tokenizer.decode([ids[int(rank) - 1] for rank in ranks])


def _varied(random: np.random.Generator, steps: np.ndarray, tensor: Tensor, has_fixed_length: bool) -> np.ndarray:
    """The same steps from another start, so that every value is one that the model takes."""
    if steps.ndim == 0:
        return steps
    is_real = np.ones(len(steps), bool)
    if tensor.mask_value is not None:
        is_real = (steps != tensor.mask_value).reshape(len(steps), -1).any(axis=1)
    real = steps[is_real] if is_real.any() else steps
    count = len(real) if has_fixed_length else max(_varied_length(random, len(real)), tensor.min_steps)
    varied: np.ndarray = real.take(random.integers(len(real)) + np.arange(count), axis=0, mode="wrap")
    return np.concatenate([varied, steps[~is_real]]) if has_fixed_length and is_real.any() else varied


def _varied_length(random: np.random.Generator, usual: int) -> int:
    return math.ceil(usual * random.uniform(0.5, 1.5))


def _groups[T](things: Sequence[T], size: int) -> list[list[T]]:
    """Full groups that hold everything, and start again from the first thing if they must."""
    return [[things[(start + i) % len(things)] for i in range(size)] for start in range(0, len(things), size)]
