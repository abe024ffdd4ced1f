"""The Keras model being converted: what it takes, and what it returns when called eagerly."""

import contextlib
import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from edgernn_build.backend import all_layers, keras, tf
from edgernn_build.converter.tracing.float64_reductions import use_float64_reductions
from edgernn_build.errors import ConversionError, first_cause

_HALF_TYPES = ("float16", "bfloat16")
_FUNCTION_ATTRIBUTES = ("function", "mask", "activation", "recurrent_activation")
KERAS_LOCK = threading.RLock()
"""Held while a conversion patches Keras's classes or a model's layers, which two conversions may share."""


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    shape: tuple[int | None, ...]
    """Without the batch axis."""


def with_steps(inputs: list[Input], indices: Collection[int], steps: int | None) -> list[Input]:
    return [replace(x, shape=(steps, *x.shape[1:])) if i in indices else x for i, x in enumerate(inputs)]


class SourceModel:
    def __init__(self, model: Any, example: Any = None) -> None:
        self.model = model
        self.example: list[np.ndarray] | None = None
        self.output_keys: list[str] | None = None
        """The names under which the last call returned its outputs, if it named them."""
        self._structure: Any = None
        declared = _declared_structure(model)
        if example is not None:
            is_nested = isinstance(example, dict) or (
                isinstance(example, list | tuple) and all(hasattr(item, "shape") for item in example)
            )
            self._structure = keras.tree.map_structure(_as_array, example) if is_nested else _as_array(example)
            self.example = keras.tree.flatten(self._structure)
        elif declared is None:
            self._structure = _guessed_example(model)
        if declared is not None:
            self._structure = declared
        flat = keras.tree.flatten(self._structure)
        names = [getattr(value, "name", f"input_{index}") for index, value in enumerate(flat)]
        if isinstance(self._structure, dict) and len(self._structure) == len(flat):
            names = sorted(self._structure)
        self.inputs = [Input(name, _dtype(x), tuple(x.shape[1:])) for name, x in zip(names, flat)]
        # Such shapes are only those of some data that the model has seen.
        self.was_built_from_data = declared is None or (isinstance(model, keras.Sequential) and flat[0].shape[0])

    def call(self, tensors: list[Any]) -> list[Any]:
        outputs = self.model(keras.tree.pack_sequence_as(self._structure, tensors), training=False)
        paths = [path for path, _ in keras.tree.flatten_with_path(outputs)]
        is_named = any(isinstance(key, str) for path in paths for key in path)
        self.output_keys = ["_".join(map(str, path)) for path in paths] if is_named else None
        return keras.tree.flatten(outputs)

    def steps(self) -> list[Any]:
        """Every layer, and every bare operation between layers."""
        layers = all_layers(self.model)
        graphs = [layer._functional if isinstance(layer, keras.Sequential) else layer for layer in layers]
        operations = [op for graph in graphs if isinstance(graph, keras.Function) for op in graph.operations]
        return list({id(step): step for step in layers + operations}.values())

    def has_own_code(self) -> bool:
        """Whether the model runs Python that is neither Keras's nor ours."""
        steps = self.steps()
        functions = (getattr(step, name, None) for step in steps for name in _FUNCTION_ATTRIBUTES)
        code = [*map(type, steps), *filter(callable, functions)]
        return not all(str(getattr(item, "__module__", "")).startswith(("keras.", "edgernn_")) for item in code)

    def check_weights(self) -> None:
        for weight in self.model.weights:
            values = weight.numpy() if "float" in weight.dtype else np.zeros(1)
            # A mask that a layer keeps as a fixed weight may well hold infinity.
            if np.isnan(values).any() or (np.isinf(values).any() and "mask" not in weight.name):
                raise ConversionError(
                    f"weight {weight.path!r} holds NaN or infinity, so the training diverged; "
                    "take an earlier checkpoint, or train again"
                )

    def eager(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """The reference for every check. `predict` is not: it shares the faults of Keras's traces."""
        tensors = [tf.constant(x, tf.string) if x.dtype.kind in "OUS" else tf.constant(x) for x in arrays]
        # cuDNN refuses most masks, and TF32 is too coarse.
        with KERAS_LOCK, tf.device("CPU"), use_float64_reductions(), _allow_softmax_of_one_value():
            return [np.asarray(output) for output in self.call(tensors)]

    def settle(self) -> None:
        """Build the model if it never was, and open each time axis that it does not insist on."""
        if not self.was_built_from_data and self.model.built:
            return
        try:
            shapes = [output.shape for output in self.eager(self.example or self._ones(self.inputs))]
        except Exception as error:
            raise ConversionError(f"the model fails on its example input: {first_cause(error)}") from error
        timed = [i for i, x in enumerate(self.inputs) if len(x.shape) > 1 or (x.shape and x.dtype != "string")]
        for group in [timed, [i for i in timed if len(self.inputs[i].shape) > 1], *([i] for i in timed)]:
            opened = with_steps(self.inputs, group, None)
            with contextlib.suppress(Exception):
                steps = 1 + 2 * max(self.inputs[i].shape[0] or 16 for i in group)
                if [output.ndim for output in self.eager(self._ones(opened, steps))] == list(map(len, shapes)):
                    self.inputs = opened

    @staticmethod
    def _ones(inputs: list[Input], steps: int = 32) -> list[np.ndarray]:
        shapes = [(2, *(size or steps for size in x.shape)) for x in inputs]
        return [np.full(s, "a") if x.dtype == "string" else np.ones(s, x.dtype) for s, x in zip(shapes, inputs)]

    @contextlib.contextmanager
    def keeping_weights(self) -> Iterator[None]:
        weights = self.model.get_weights()
        try:
            yield
        finally:
            self.model.set_weights(weights)

    @contextlib.contextmanager
    def in_float32_from_zero_state(self) -> Iterator[None]:
        """What the graphs compute. The model, and the states of a stateful one, end as they began."""
        with KERAS_LOCK, contextlib.ExitStack() as stack:
            layers = all_layers(self.model)
            if any(layer.compute_dtype in _HALF_TYPES for layer in layers):
                for owner, attribute in _recorded_types(layers):
                    if getattr(owner, attribute) in _HALF_TYPES:
                        stack.callback(setattr, owner, attribute, getattr(owner, attribute))
                        setattr(owner, attribute, "float32")
            for layer in layers:
                if layer.compute_dtype in _HALF_TYPES:
                    stack.callback(setattr, layer, "dtype_policy", layer.dtype_policy)
                    layer.dtype_policy = "float32"
                if isinstance(layer, keras.layers.RNN) and layer.stateful and layer.built:
                    stack.callback(setattr, layer, "stateful", True)
                    layer.stateful = False
            yield


@contextlib.contextmanager
def around_calls(steps: list[Any], wrapper: Callable[..., Any]) -> Iterator[None]:
    """Each of these layers runs `wrapper(layer, its call, *arguments)` in place of its call, in this thread only."""
    thread_id = threading.get_ident()

    def dispatch_call(step: Any, call: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        is_this_thread = threading.get_ident() == thread_id
        return wrapper(step, call, *arguments, **keywords) if is_this_thread else call(*arguments, **keywords)

    with contextlib.ExitStack() as stack:
        for step in steps:
            if "call" not in vars(step):
                vars(step)["call"] = functools.wraps(step.call)(functools.partial(dispatch_call, step, step.call))
                stack.callback(vars(step).pop, "call")
        yield


def _allow_softmax_of_one_value() -> contextlib.AbstractContextManager[object]:
    """Keras warns of a softmax over an axis of size 1, which a probe of one timestep causes in any attention layer."""
    thread_id = threading.get_ident()

    def warn_unless_probing(message: str, category: type[Warning] = UserWarning, stacklevel: int = 1) -> None:
        if threading.get_ident() != thread_id or "softmax over axis" not in message:
            warnings.warn(message, category, stacklevel=stacklevel + 1)

    replacement = SimpleNamespace(**vars(warnings) | {"warn": warn_unless_probing})
    return mock.patch.object(inspect.getmodule(keras.ops.softmax), "warnings", replacement)


def _recorded_types(layers: list[Any]) -> Iterator[tuple[Any, str]]:
    """Where building a model wrote its precision into the graph: the inputs' types, and casts."""
    for layer in layers:
        graph = layer._functional if isinstance(layer, keras.Sequential) else layer
        if isinstance(graph, keras.Function):
            input_layers = [layer for layer in graph.operations if isinstance(layer, keras.layers.InputLayer)]
            yield from ((owner, "_dtype") for owner in graph.inputs + input_layers)
            yield from ((operation, "dtype") for operation in graph.operations if type(operation).__name__ == "Cast")


def _declared_structure(model: Any) -> Any:
    if isinstance(model, keras.Function):
        return model.input
    inputs = getattr(model, "inputs", None) if isinstance(model, keras.Sequential) else None
    return inputs[0] if inputs else None


def _guessed_example(model: Any) -> np.ndarray:
    first = model.layers[0] if isinstance(model, keras.Sequential) and model.layers else None
    if isinstance(first, keras.layers.TextVectorization):
        return np.array(["a"])
    if isinstance(first, keras.layers.Embedding):
        return np.zeros((1, 32), np.int32)
    shape = (model.get_build_config() or {}).get("input_shape") if model.built else None
    if shape and all(isinstance(size, int) for size in shape[1:]):
        return np.zeros((1, *shape[1:]), np.float32)
    raise ConversionError(
        f"model {model.name!r} does not declare its inputs; pass some: "
        "edgernn_build.convert(model, folder, example_input=x)"
    )


def _as_array(value: Any) -> np.ndarray:
    array = np.asarray(value)
    if not array.ndim:
        raise ConversionError("example_input has no batch axis; pass it as the model takes it")
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _dtype(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return "string" if value.dtype.kind in "OUS" else value.dtype.name
    return "float32" if value.dtype in _HALF_TYPES else str(value.dtype)
