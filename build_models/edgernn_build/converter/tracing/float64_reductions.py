"""Make eager Keras an accurate reference for long sums.

In float32, TensorFlow's mean of 50,000 equal values is off by 1e-4, and oneDNN's 50,000-way softmax by 2e-5. An
accurate conversion would be rejected for differing from them.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from unittest import mock

from edgernn_build.backend import tf
from edgernn_build.converter.description import MAX_FLOAT32_TERMS

_REDUCTIONS = [
    *((module, name) for module in (tf, tf.math) for name in ("reduce_sum", "reduce_mean")),
    *((module, name) for module in (tf.nn, tf.math) for name in ("softmax", "log_softmax")),
]


@contextlib.contextmanager
def use_float64_reductions() -> Iterator[None]:
    """For large float32 tensors, in this thread only. The caller holds KERAS_LOCK."""
    thread_id = threading.get_ident()

    def call_reduction(original: Callable[..., tf.Tensor], /, *arguments: object, **keywords: object) -> tf.Tensor:
        x = arguments[0] if arguments and threading.get_ident() == thread_id and tf.executing_eagerly() else None
        if isinstance(x, tf.Tensor) and x.dtype == tf.float32 and x.shape[1:].num_elements() > MAX_FLOAT32_TERMS:
            return tf.cast(original(tf.cast(x, tf.float64), *arguments[1:], **keywords), tf.float32)
        return original(*arguments, **keywords)

    with contextlib.ExitStack() as stack:
        for module, name in _REDUCTIONS:
            replacement = functools.partial(call_reduction, getattr(module, name))
            stack.enter_context(mock.patch.object(module, name, replacement))
        yield
