"""Turn what a caller passes into the arrays that a graph takes, or say what is wrong with it.

onnxruntime turns NaN into plausible output and accepts negative ids, so every value is checked here.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgernn.artifact.graphs import Tensor
from edgernn.errors import InputError
from edgernn.features.tokenizer import Tokenizer
from edgernn.limits import MAX_STEPS

Inputs = ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike]
"""What a Keras model takes: one batch, or a list or dict of batches."""
Outputs = np.ndarray | list[np.ndarray]
"""A list only if the model has several outputs."""


def as_numbers(value: Any, what: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError, TypeError:
        raise InputError(f"{what} is ragged; give every row the same length") from None
    except MemoryError as error:
        raise _create_too_large_error(what, error) from None
    if array.dtype.kind not in "biuf":
        found = f"dtype {array.dtype}" if array.ndim else type(value).__name__
        raise InputError(f"{what} must be an array of real numbers, not {found}")
    # A process that has not imported numpy.ma has no masked arrays, and the import takes 10 ms.
    if array is not value and "numpy.ma" in sys.modules and _has_masked_entries(value, array.ndim):
        raise InputError(f"{what} has masked entries; fill them in first")
    return array


def _has_masked_entries(value: object, rank: int) -> bool:
    """np.asarray drops the mask of an array at any depth of a list. It turns a masked scalar into NaN."""
    level = [value]
    for depth in range(max(rank, 1)):
        if depth:
            level = [child for parent in level if isinstance(parent, Sequence) for child in parent]
        has_masked_array = any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, level)))
        if has_masked_array and any(map(np.ma.is_masked, level)):
            return True
    return False


class InputCheck:
    """Checks one input. `in_batch` is false where the caller passed one row and knows which."""

    def __init__(
        self, tensor: Tensor, what: str = "the input", tokenizer: Tokenizer | None = None, in_batch: bool = True
    ) -> None:
        self._tensor, self._what, self._in_batch = tensor, what, in_batch
        self._tokenizer = tokenizer if tensor.text else None
        self._dtype = np.dtype(tensor.dtype)
        self._whole = self._dtype.kind != "f" or tensor.id_count is not None
        self._is_exact = self._dtype.kind != "f" or tensor.id_count is None
        self._low, self._high = _value_range(self._dtype, tensor.id_count)
        self._rank = len(tensor.shape)
        self._has_open_time = self._rank > 1 and tensor.shape[1] is None
        self._min_steps = tensor.min_steps
        self._first_fixed = 2 if self._has_open_time else 1
        self._fixed = tuple(tensor.shape[self._first_fixed :])

    def check(self, x: Any) -> np.ndarray:
        try:
            if (
                type(x) is np.ndarray
                and x.dtype is self._dtype
                and x.ndim == self._rank
                and (shape := x.shape)[self._first_fixed :] == self._fixed
                and (not self._has_open_time or self._min_steps <= shape[1] <= MAX_STEPS)
                and self._is_exact
                and x.size
                # Five times as quick as min and max on small arrays, and NaN is found by both.
                and self._low <= x.item(x.argmin())
                and x.item(x.argmax()) <= self._high
            ):
                return x
            return self._convert(x)
        except MemoryError as error:  # a view, such as a broadcast, can stand for more values than memory holds
            raise _create_too_large_error(self._what, error) from None

    def _convert(self, x: Any) -> np.ndarray:
        if self._tokenizer is not None and (texts := _as_texts(x)) is not None:
            x = self._tokenizer.encode_padded(texts)
        array = self._shaped(as_numbers(x, self._what))
        if array.size:
            self._check_values(array)
        return array.astype(self._dtype, copy=False)

    def _shaped(self, array: np.ndarray) -> np.ndarray:
        wanted = self._tensor.shape
        if array.shape == (0,) and self._in_batch:
            return np.empty([0, *(size or 1 for size in wanted[1:])], self._dtype)
        if array.ndim == self._rank - 1 > 0 and wanted[-1] == 1:  # as Keras does
            array = array[..., None]
        skip = 0 if self._in_batch else 1
        if array.ndim != self._rank or any(w not in (None, n) for w, n in zip(wanted[1:], array.shape[1:])):
            sizes = ["batch", *("any" if size is None else str(size) for size in wanted[1:])][skip:]
            raise InputError(f"{self._what} has shape {array.shape[skip:]}; pass shape ({', '.join(sizes)})")
        if 0 in array.shape[1:]:
            raise InputError(f"{self._what} is empty; pass at least one step")
        if self._has_open_time and array.shape[1] < self._min_steps:
            raise InputError(f"{self._what} has {array.shape[1]} steps; this model needs at least {self._min_steps}")
        if self._has_open_time and array.shape[1] > MAX_STEPS:
            raise InputError(
                f"{self._what} has {array.shape[1]:,} steps and the limit is {MAX_STEPS:,}; "
                "feed it to model.stream() in chunks"
            )
        return array

    def _check_values(self, array: np.ndarray) -> None:
        if not (self._low <= array.item(array.argmin()) and array.item(array.argmax()) <= self._high):
            self._refuse(array, ~np.isfinite(array), "NaN and infinity cannot be used; fill in or drop them")
            outside = (array < np.float64(self._low)) | (array > np.float64(self._high))
            what = "values" if self._tensor.id_count is None else "ids"
            self._refuse(array, outside, f"that is out of range: {what} go from {self._low} to {self._high}")
        if self._whole and array.dtype.kind == "f":
            self._refuse(array, array != np.trunc(array), "it takes whole numbers")

    def _refuse(self, array: np.ndarray, bad: np.ndarray, reason: str) -> None:
        if bad.any():
            row, *place = (int(index) for index in np.unravel_index(bad.argmax(), bad.shape))
            prefix = f"row {row}: " if self._in_batch else ""
            raise InputError(f"{prefix}{self._what} holds {array[(row, *place)]} at {place}; {reason}")


class InputChecks:
    """Checks all of a model's inputs, given as Keras takes them: one array, a list or a dict."""

    def __init__(self, tensors: list[Tensor], tokenizer: Tokenizer | None) -> None:
        self._tensors = tensors
        self._names = [tensor.name for tensor in tensors]
        self._checks = [
            InputCheck(tensor, f"input {tensor.name!r}" if len(tensors) > 1 else "the input", tokenizer)
            for tensor in tensors
        ]
        self._only = self._checks[0].check if len(tensors) == 1 else None

    def check(self, x: Any) -> list[np.ndarray]:
        if type(x) is np.ndarray and self._only:
            return [self._only(x)]
        arrays = [check.check(value) for check, value in zip(self._checks, self._in_order(x))]
        if len(set(map(len, arrays))) > 1:
            raise InputError(f"the inputs have {list(map(len, arrays))} rows; give each the same number")
        return arrays

    def _in_order(self, x: Any) -> list[Any]:
        if isinstance(x, Mapping):
            if set(x) != set(self._names):
                raise InputError(f"the inputs are named {list(x)}; the model takes {self._names}")
            return [x[name] for name in self._names]
        is_list = isinstance(x, list | tuple) and len(x) == len(self._names)
        if self._only:
            is_wrapped = is_list and getattr(x[0], "ndim", None) == len(self._tensors[0].shape)
            return list(x) if is_wrapped else [x]
        if not is_list:
            raise InputError(f"the model takes {len(self._names)} inputs; pass a list or a dict of {self._names}")
        return list(x)


def _create_too_large_error(what: str, error: MemoryError) -> InputError:
    return InputError(f"{what} does not fit in memory ({error}); pass fewer samples at a time")


def _value_range(dtype: np.dtype, id_count: int | None) -> tuple[float, float]:
    if id_count is not None:
        return 0, id_count - 1
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _as_texts(x: Any) -> list[Any] | None:
    """The rows of a batch of strings, of shape (batch,) or (batch, 1); None if `x` holds numbers."""
    if isinstance(x, str | bytes):
        raise InputError("run takes a batch, not a bare string; pass [text]")
    array = np.asarray(x, dtype=object) if isinstance(x, list | tuple) else np.asarray(x)
    if not array.size or not isinstance(array.flat[0], str | bytes):
        return None
    if array.shape[1:] not in ((), (1,)):
        raise InputError(f"the texts have shape {array.shape}; pass one string a row")
    try:
        return [text.decode() if isinstance(text, bytes) else text for text in array.ravel().tolist()]
    except UnicodeDecodeError as error:
        raise InputError(f"a text is not UTF-8 ({error}); pass str") from None
