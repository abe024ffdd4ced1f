"""Swap the `call` of some Keras layers while a model is traced. No private Keras API is touched.

Each patch forwards to the original outside the context that installed it, so other threads are unaffected.
"""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any
from unittest import mock

import numpy as np

from edgernn_build.backend import keras, tf
from edgernn_build.converter.description import History, Lookup, Normalization
from edgernn_build.converter.tracing.keras_cells import value_of
from edgernn_build.converter.tracing.recording import Recording
from edgernn_build.converter.tracing.recurrent_calls import bidirectional_call, rnn_call
from edgernn_build.converter.tracing.source_model import KERAS_LOCK
from edgernn_build.errors import ConversionError

_is_intercepting = ContextVar("is_intercepting", default=False)


def _embedding(recording: Recording, layer: Any, inputs: Any) -> Any:
    table = value_of(layer.embeddings)
    ids = inputs if inputs.dtype in (tf.int32, tf.int64) else tf.cast(inputs, tf.int32)
    [vectors] = recording.mark(Lookup(table), [ids], [(*ids.shape, table.shape[1])])
    return tf.cast(vectors, layer.compute_dtype)


def _time_distributed(recording: Recording, layer: Any, inputs: Any, mask: Any = None, **_: Any) -> Any:
    """Time is folded into the batch. Keras's own trace is wrong when the time axis is open."""
    inner = layer.layer
    if type(inner) is keras.layers.Dense:
        return inner.call(inputs)

    def folded(tensor: Any) -> Any:
        sizes = keras.ops.shape(tensor)[2:]
        return tf.reshape(tensor, [-1, *sizes])

    given = {"training": False, "mask": None if mask is None else folded(mask)}
    taken = inspect.signature(inner.call).parameters
    recording.fold_depth += 1
    outputs = inner.call(folded(inputs), **{name: value for name, value in given.items() if name in taken})
    recording.fold_depth -= 1
    outputs = tf.reshape(outputs, [*keras.ops.shape(inputs)[:2], *keras.ops.shape(outputs)[1:]])
    recording.stepwise[outputs.name] = [inputs]
    return outputs


def _convolution(recording: Recording, layer: Any, inputs: Any) -> Any:
    reach = layer.dilation_rate[0] * (layer.kernel_size[0] - 1)
    is_causal = layer.padding == "causal" or reach == 0
    is_dilated = layer.dilation_rate[0] > 1
    if layer.strides[0] > 1 or layer.data_format != "channels_last" or not (is_causal or is_dilated):
        return NotImplemented
    extended, is_stepwise = inputs, is_causal and not recording.fold_depth
    if reach and is_stepwise:
        rows, steps, features = inputs.shape
        shape = (rows, steps and steps + reach, features)
        [extended] = recording.mark(History(reach, features), [tf.cast(inputs, tf.float32)], [shape])
    elif reach and layer.padding != "valid":  # Keras's own padding of a dilated convolution traces to 70 nodes
        before = reach if is_causal else reach // 2
        extended = tf.pad(inputs, [(0, 0), (before, reach - before), (0, 0)])
    x = tf.cast(extended, inputs.dtype)
    outputs = tf.nn.conv1d(x, layer.kernel, stride=1, padding="VALID", dilations=layer.dilation_rate[0])
    outputs = tf.identity(outputs + layer.bias if layer.use_bias else outputs)
    if is_stepwise:
        recording.stepwise[outputs.name] = [extended]
    return layer.activation(outputs)


def _reshape(_: Recording, layer: Any, inputs: Any) -> Any:
    """A Reshape that kept a fixed time axis keeps an open one too."""
    declared = getattr(layer, "input", inputs)
    steps, *rest = layer.target_shape
    if inputs.shape[1] is not None or declared.shape[1] != steps or -1 in rest:
        return NotImplemented
    return tf.reshape(inputs, [tf.shape(inputs)[0], -1, *rest])


def _normalization(recording: Recording, layer: Any, inputs: Any) -> Any:
    """One node instead of ten. Worth it only inside a time loop."""
    is_last_axis = list(np.atleast_1d(layer.axis)) in ([-1], [inputs.shape.rank - 1])
    if not recording.is_step or not is_last_axis or layer.rms_scaling or inputs.dtype != tf.float32:
        return NotImplemented
    scale = value_of(layer.gamma) if layer.scale else np.ones(inputs.shape[-1], np.float32)
    shift = value_of(layer.beta) if layer.center else np.zeros_like(scale)
    return recording.mark(Normalization(scale, shift, layer.epsilon), [inputs], [inputs.shape])[0]


def _text_vectorization(recording: Recording, layer: Any, inputs: Any) -> Any:
    """The graph's input is already ids; the model was handed a string made from them."""
    index = recording.input_behind(inputs, ("AsString", "StridedSlice", "Squeeze", "ExpandDims", "Reshape"))
    if index is None:
        raise ConversionError(f"the text is changed before it reaches layer {layer.name!r}; feed it directly")
    return recording.inputs[index]


_STAND_INS: dict[Any, Callable[..., Any]] = {
    keras.layers.RNN: rnn_call,
    keras.layers.Bidirectional: bidirectional_call,
    keras.layers.Embedding: _embedding,
    keras.layers.TimeDistributed: _time_distributed,
    keras.layers.Conv1D: _convolution,
    keras.layers.Reshape: _reshape,
    keras.layers.LayerNormalization: _normalization,
    keras.layers.TextVectorization: _text_vectorization,
}


def _while_recording(original: Callable[..., Any], stand_in: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(original)

    @functools.wraps(original)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if recording := Recording.current():
            named = signature.bind(*arguments, **keywords).arguments
            result = stand_in(recording, named.pop("self"), **named)
            if result is not NotImplemented:
                return result
        return original(*arguments, **keywords)

    return call


def _tensordot(original: Callable[..., Any], a: Any, b: Any, axes: Any, name: str | None = None) -> Any:
    """Keras writes Dense on a sequence this way, which traces to a dozen reshapes around the product."""
    if Recording.current() and isinstance(axes, list) and axes == [[-1], [0]] and len(b.shape) == 2 < len(a.shape):
        return tf.matmul(a, b)
    return original(a, b, axes, name)


class _SanitizedNameScope(tf.name_scope):
    """Keras allows characters in a layer's name that TensorFlow refuses in a graph."""

    def __init__(self, name: str) -> None:
        if _is_intercepting.get():
            name = re.sub(r"^(?=[^A-Za-z0-9])", "0", re.sub(r"[^\w.-]", "_", name, flags=re.ASCII))
        super().__init__(name)


_TF_FUNCTION = type(tf.function(lambda: None))


def _inline_while_intercepting(original: Callable[..., Any]) -> Callable[..., Any]:
    """A `call` under @tf.function would be traced into a graph of its own, where no layer is intercepted."""

    def call_function(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if _is_intercepting.get():
            return function.python_function(*arguments, **keywords)
        return original(function, *arguments, **keywords)

    return call_function


@contextlib.contextmanager
def intercepted() -> Iterator[None]:
    with KERAS_LOCK, _is_intercepting.set(True), contextlib.ExitStack() as stack:
        for layer, stand_in in _STAND_INS.items():
            stack.enter_context(mock.patch.object(layer, "call", _while_recording(layer.call, stand_in)))
        stack.enter_context(mock.patch.object(tf, "tensordot", functools.partial(_tensordot, tf.tensordot)))
        stack.enter_context(mock.patch.object(tf, "name_scope", _SanitizedNameScope))
        stack.enter_context(
            mock.patch.object(_TF_FUNCTION, "__call__", _inline_while_intercepting(_TF_FUNCTION.__call__))
        )
        yield
