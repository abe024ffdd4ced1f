"""The inert values that represent a pickle's objects and arrays, and the limit on their number."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

SCALARS = (str, int, float, bool, bytes, type(None))
_MOST_VALUES = 10_000_000
CONTAINER_COST = 8
"""A list or a dict counts as this many values, in proportion to its memory."""
BYTES_PER_VALUE = 16


class Refusal(Exception):
    """The file is a pickle, but not one that is read. The text says why."""


@dataclass(frozen=True)
class Name:
    """A reference to a class or function, which is never imported."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module[:100]}.{self.name[:100]}"


@dataclass(eq=False, repr=False, slots=True)
class Call:
    """A call that a pickle requests, and the state that it assigns to the result. The call is never made."""

    callee: Name
    arguments: tuple[object, ...]
    state: object = None
    items: dict[object, object] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class Saved:
    """An object, as the name of its class and its attributes."""

    kind: str
    attributes: dict[Any, Any] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class Frame:
    """A DataFrame, or an Arrow table."""

    column_names: Sequence[object]
    columns: Sequence[Sequence[object]]
    index: Sequence[object] | None = None
    """None if the rows are numbered from 0."""


class Budget:
    """Bounds time and memory: a small pickle can ask for the same large copy many times."""

    def __init__(self) -> None:
        self._left = _MOST_VALUES

    def spend(self, values: int) -> None:
        self._left -= values
        if self._left < 0:
            raise Refusal(
                f"its size is over that of {_MOST_VALUES:,} values, far more than a tokenizer or a scaler has"
            )


def create_unsupported_error(name: Name) -> Refusal:
    return Refusal(f"it names {name}, which is not supported, and a pickle is never run")


def key(value: Any) -> Any:
    """Hashing a nested tuple can exhaust the stack, and huge numbers can be made to collide."""
    if type(value) not in SCALARS or (type(value) is int and abs(value) >= 2**64):
        raise Refusal("a dict in it has a key that is neither a string nor a number")
    return value


def dtype_of(code: str, byte_order: Any) -> np.dtype:
    if not re.fullmatch(r"b1|[iu][1248]|f[248]|[US]\d{1,6}|O[48]?", code) or byte_order not in ("<", ">", "|", "="):
        raise Refusal(f"it holds an array of type {code[:20]!r}; only numbers and strings are read")
    return np.dtype(object) if code.startswith("O") else np.dtype(byte_order + code)


def element_count(shape: Any, budget: Budget) -> int:
    if type(shape) is not tuple or len(shape) > 8 or any(type(n) is not int or not 0 <= n < 2**31 for n in shape):
        raise ValueError("an array has an impossible shape")
    list_count = sum(math.prod(shape[:axis]) for axis in range(len(shape)))
    budget.spend(math.prod(shape) + CONTAINER_COST * list_count)
    return math.prod(shape)


def array_values(dtype: Any, shape: Any, is_fortran: bool, data: Any, budget: Budget) -> Any:
    """Nested lists, or one value if the shape is ()."""
    count = element_count(shape, budget)
    if not isinstance(dtype, np.dtype):
        raise ValueError("an array has no type")
    if dtype.hasobject:
        if type(data) is not list or len(data) != count:
            raise ValueError("an array's data does not fit its shape")
        return np.fromiter(data, object, count).reshape(shape).tolist()
    data = data.encode("utf-8", "surrogateescape") if type(data) is str else data  # from Python 2
    if type(data) is not bytes or len(data) != count * dtype.itemsize:
        raise ValueError("an array's data does not fit its shape")
    if dtype.kind == "U" and np.frombuffer(data, dtype.byteorder + "u4").max(initial=0) > 0x10FFFF:
        raise ValueError("a string in an array is not Unicode")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C").tolist()
