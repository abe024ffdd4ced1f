"""Import TensorFlow and Keras without their log noise, and check that this Keras can be trusted."""

import contextlib
import functools
import logging
import os
import sys
from collections.abc import Iterator

import numpy as np

from edgernn.errors import EdgeRNNError
from edgernn.extras import format_install_hint

__all__ = ["all_layers", "check_keras", "keras", "muted_stderr", "tf"]


@contextlib.contextmanager
def muted_stderr() -> Iterator[None]:
    """TensorFlow's native code logs before it reads its own log level."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("KERAS_BACKEND", "tensorflow")
# oneDNN is slower on tensors this small, and it reorders sums from run to run.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
with muted_stderr():
    try:
        import keras
        import tensorflow as tf
    except AttributeError as error:  # pip forgets an extra's bounds, so installing another package may upgrade numpy
        raise EdgeRNNError(
            f"TensorFlow cannot be imported with numpy {np.__version__} ({error}); "
            f"restore compatible versions with {format_install_hint('cpu,build')}"
        ) from error
    tf.config.list_physical_devices()
for _name in ("tensorflow", "absl"):
    logging.getLogger(_name).setLevel(logging.ERROR)
logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """`layer` and every layer inside it, each once."""
    return list(layer._flatten_layers())


@functools.cache
def check_keras() -> None:
    """Keras is the reference for every check, so a Keras that loses masks would pass wrong models."""
    if keras.backend.backend() != "tensorflow":
        raise EdgeRNNError(f"Keras runs on {keras.backend.backend()} here; set KERAS_BACKEND=tensorflow")
    ones = {"kernel_initializer": "ones", "recurrent_initializer": "ones", "bias_initializer": "ones"}
    layers = [
        keras.layers.Masking(name="check"),
        keras.layers.SimpleRNN(1, "linear", return_sequences=True, seed=0, name="check", **ones),
        keras.layers.SimpleRNN(1, "linear", seed=0, name="check", **ones),
    ]
    padded = keras.ops.convert_to_tensor(np.array([[[1], [0]]], np.float32))
    if float(functools.reduce(lambda x, layer: layer(x), layers, padded)[0, 0]) != 3:
        raise EdgeRNNError(
            f'Keras {keras.__version__} drops the mask after the first recurrent layer; pip install "keras==3.15.1"'
        )
