"""Record, and override, what a model's own Python code decides from the dynamic sizes of its tensors.

While a tracker is active, custom code that reads a dynamic size gets an int subclass that reports how it is used
(concolic execution). Keras, TensorFlow and other threads get plain ints.
"""

import contextlib
import dis
import functools
import math
import operator
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Self
from unittest import mock

import numpy as np

import edgernn_build
from edgernn_build.backend import keras, tf
from edgernn_build.converter.tracing.recording import Recording, layer_of

_LIBRARY_DIRECTORIES = tuple(
    f"{Path(str(module.__file__)).parent}{os.sep}" for module in (keras, tf, np, edgernn_build)
)
_SHAPE_GETTERS = ("shape", "int_shape")  # Keras's functions that pass static sizes on to their caller
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_STEP_FUNCTIONS = ("floordiv", "mod", "rshift", "and", "or", "xor")
_SMOOTH_FUNCTIONS = ("add", "sub", "mul", "truediv", "pow", "lshift")
_ESCAPES: dict[str, Callable[..., object]] = {
    "int": int,
    "float": float,
    "hash": hash,
    "round": round,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "divmod": divmod,
}
"""Their results are plain numbers, whose use cannot be followed."""

_CallSite = tuple[CodeType, int]
_active_tracker: ContextVar[SizeTracker | None] = ContextVar("active_tracker", default=None)


@dataclass
class SizeTracker:
    static_sizes: set[int] = field(default_factory=set)
    """The sizes that are known while the dynamic axes are unknown. Any other size depends on a dynamic axis."""
    tensor_sites: set[_CallSite] = field(default_factory=set)
    """The operators in custom code that then apply to a tensor, and so are part of the graph."""
    overridden: frozenset[int] = frozenset()
    """The indices of the decisions that get another outcome than their true one."""
    is_observing: bool = False
    decision_layers: list[str] = field(default_factory=list)
    """The layer that made each decision: a comparison, a truth test or a step function such as `//`."""
    arithmetic_decisions: set[int] = field(default_factory=set)
    escape_layer: str | None = None
    """A layer that converted a dynamic size to a plain number."""

    @classmethod
    def observe_dynamic_trace(cls, record_dynamic_trace: Callable[[], Recording]) -> Self:
        """Collect `static_sizes` and `tensor_sites` from a trace with dynamic axes."""
        tracker = cls(is_observing=True)
        with tracker.track_sizes():
            graph = record_dynamic_trace().graph
        shapes = (tensor.shape for op in graph.get_operations() for tensor in op.outputs)
        tracker.static_sizes |= {size for shape in shapes if shape.rank for size in shape if size is not None}
        return tracker

    def create_child(self, overridden: frozenset[int] = frozenset()) -> SizeTracker:
        """A tracker for one trace with concrete sizes."""
        return SizeTracker(self.static_sizes, self.tensor_sites, overridden)

    @contextlib.contextmanager
    def track_sizes(self) -> Iterator[None]:
        """Only inside `intercepted`, whose lock serializes the patches."""
        with contextlib.ExitStack() as stack:
            for name in ("__getitem__", "__iter__", "as_list", "num_elements"):
                stack.enter_context(_patch_method(tf.TensorShape, name, _track_size_read))
            for name in ("__eq__", "is_compatible_with"):
                stack.enter_context(_patch_method(tf.TensorShape, name, _track_shape_comparison))
            for name in (*_COMPARISONS, "floordiv", "rfloordiv", "mod", "rmod") if self.is_observing else ():
                stack.enter_context(_patch_method(tf.__internal__.SymbolicTensor, f"__{name}__", _record_tensor_site))
            stack.enter_context(_active_tracker.set(self))
            yield

    def wrap_size(self, size: int | None) -> int | None:
        if size is not None and self.is_observing:
            self.static_sizes.add(size)
        return size if size is None or size in self.static_sizes else _AxisSize(size)

    def record_decision[T: (bool, float)](self, frame: FrameType, outcome: T) -> T:
        """`outcome`, or another value if this decision is overridden."""
        if not _is_custom_code(frame) or (frame.f_code, frame.f_lasti) in self.tensor_sites:
            return outcome
        index = len(self.decision_layers)
        self.decision_layers.append(_get_current_layer())
        if isinstance(outcome, bool):
            return outcome != (index in self.overridden)
        self.arithmetic_decisions.add(index)
        return outcome + (index in self.overridden)


def is_raised_by_custom_code(error: Exception) -> bool:
    """Whether `error` comes from a `raise` or `assert` statement in the model's own code."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return _is_custom_code(frame) and dis.opname[frame.f_code.co_code[frame.f_lasti]] == "RAISE_VARARGS"


def _is_custom_code(frame: FrameType) -> bool:
    """By file name, since a deserialized lambda runs in the globals of a Keras module."""
    return not frame.f_code.co_filename.startswith(_LIBRARY_DIRECTORIES)


def _get_current_layer() -> str:
    return layer_of(f"{tf.get_current_name_scope()}/op".removeprefix("/"))


def _patch_method(owner: type, name: str, hook: Callable[..., object]) -> contextlib.AbstractContextManager[object]:
    """In the context of an active tracker, the method becomes `hook(tracker, caller's frame, result, *arguments)`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def call_with_hook(*arguments: object) -> object:
        result, tracker = original(*arguments), _active_tracker.get()
        return hook(tracker, sys._getframe(1), result, *arguments) if tracker else result

    return mock.patch.object(owner, name, call_with_hook)


def _track_size_read(tracker: SizeTracker, frame: FrameType, result: object, *_: object) -> object:
    while frame.f_code.co_name in _SHAPE_GETTERS and not _is_custom_code(frame) and frame.f_back:
        frame = frame.f_back
    if not _is_custom_code(frame):
        return result
    if isinstance(result, Iterator):
        return map(tracker.wrap_size, result)
    if isinstance(result, list):
        return list(map(tracker.wrap_size, result))
    return tracker.wrap_size(result) if isinstance(result, int) else result


def _track_shape_comparison(tracker: SizeTracker, frame: FrameType, result: object, shape: Any, _: object) -> object:
    """Two shapes that differ here can be equal at other sizes."""
    if result is False and not tracker.is_observing and shape.rank and set(shape) - tracker.static_sizes:
        return tracker.record_decision(frame, False)
    return result


def _record_tensor_site(tracker: SizeTracker, frame: FrameType, result: object, *_: object) -> object:
    tracker.tensor_sites.add((frame.f_code, frame.f_lasti))
    return result


class _DynamicNumber:
    """A number that depends on a dynamic size. Its operators are installed below."""

    def __bool__(self) -> bool:
        return _compare_sizes(operator.ne, sys._getframe(1), self, 0)

    def __neg__(self) -> object:
        return _wrap_number(-_unwrap_number(self))

    def __abs__(self) -> object:
        return _wrap_number(abs(_unwrap_number(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: object, **options: object) -> object:
        _record_escape(sys._getframe(1))
        return getattr(ufunc, method)(*map(_unwrap_number, operands), **options)


class _DynamicInt(_DynamicNumber, int):  # type: ignore[misc]
    pass


class _DynamicFloat(_DynamicNumber, float):  # type: ignore[misc]
    pass


class _AxisSize(_DynamicInt):
    """The size of an axis itself, which is at least 1."""


# Keras takes an operand's dtype from the name of its type.
_DynamicInt.__name__ = _AxisSize.__name__ = "int"
_DynamicFloat.__name__ = "float"


def _wrap_number(value: float) -> _DynamicNumber:
    return _DynamicInt(value) if isinstance(value, int) else _DynamicFloat(value)


def _unwrap_number(value: Any) -> Any:
    return value.real if isinstance(value, _DynamicInt | _DynamicFloat) else value


def _record_escape(frame: FrameType) -> None:
    if (tracker := _active_tracker.get()) and _is_custom_code(frame):
        tracker.escape_layer = _get_current_layer()


def _compare_sizes(function: Callable[..., bool], frame: FrameType, left: _DynamicNumber, right: float) -> bool:
    outcome, tracker = bool(function(_unwrap_number(left), _unwrap_number(right))), _active_tracker.get()
    if isinstance(left, _AxisSize):
        is_same_axis = isinstance(right, _AxisSize) and left.real == right.real
        is_constant = not isinstance(right, _DynamicNumber) and right.real <= 1
        if is_same_axis or (is_constant and function(1, right) == function(math.inf, right)):
            return outcome  # as in `length > 0`, it is the same for every size
    return tracker.record_decision(frame, outcome) if tracker else outcome


def _create_operator(name: str, is_reflected: bool = False) -> Callable[..., object]:
    function = getattr(operator, f"__{name}__")

    def apply_operator(self: _DynamicNumber, other: object) -> object:
        if not isinstance(other, int | float | np.integer | np.floating):
            return NotImplemented
        number = other.item() if isinstance(other, np.generic) else other
        if name in _COMPARISONS:
            return _compare_sizes(function, sys._getframe(1), self, number)
        result = function(*map(_unwrap_number, (number, self) if is_reflected else (self, number)))
        if name in _STEP_FUNCTIONS and (tracker := _active_tracker.get()):
            result = tracker.record_decision(sys._getframe(1), result)
        return _wrap_number(result)

    return apply_operator


def _create_escape(function: Callable[..., object]) -> Callable[..., object]:
    def apply_function(*operands: object) -> object:
        _record_escape(sys._getframe(1))
        return function(*map(_unwrap_number, operands))

    return apply_function


for _name in (*_COMPARISONS, *_STEP_FUNCTIONS, *_SMOOTH_FUNCTIONS):
    setattr(_DynamicNumber, f"__{_name}__", _create_operator(_name))
for _name in (*_STEP_FUNCTIONS, *_SMOOTH_FUNCTIONS):
    setattr(_DynamicNumber, f"__r{_name}__", _create_operator(_name, is_reflected=True))
for _name, _function in _ESCAPES.items():
    setattr(_DynamicNumber, f"__{_name}__", _create_escape(_function))
