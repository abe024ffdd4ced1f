"""A Keras model file, made to take the arrays that its artifact's `run` takes."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from edgernn.bench.compare import CONTENDERS
from edgernn.errors import EdgeRNNError
from edgernn_build.backend import keras, tf
from edgernn_build.comparison import contenders
from edgernn_build.comparison.contenders import Call, Input
from edgernn_build.converter.loading.model_file import load_keras
from edgernn_build.errors import first_cause

_PREPARE = dict(
    zip(CONTENDERS, [contenders.keras_predict, contenders.compiled_keras, contenders.keras_export, contenders.litert])
)


class KerasSource:
    def __init__(self, path: Path, custom_objects: Path | None) -> None:
        with suppress(RuntimeError):  # TensorFlow has already started, if a caller has used it
            tf.config.threading.set_intra_op_parallelism_threads(1)
            tf.config.threading.set_inter_op_parallelism_threads(1)
        self._model = _without_tokenizer(load_keras(path, custom_objects))

    def first_output(self, x: Input) -> np.ndarray:
        try:
            return np.asarray(contenders.first_output(self._model(x, training=False)))
        except Exception as error:
            raise EdgeRNNError(f"the Keras model does not take the artifact's inputs: {first_cause(error)}") from None

    def contender(self, name: str, inputs: list[Input]) -> Call:
        try:
            call = _PREPARE[name](self._model, inputs)
            for x in inputs:
                call(x)
        except ModuleNotFoundError as error:
            package = str(error.name).partition(".")[0].replace("_", "-")
            raise EdgeRNNError(f"it is not installed: pip install {package}") from None
        except Exception as error:
            raise EdgeRNNError(f"it fails on this model: {first_cause(error)[:160]}") from None
        return call


def _without_tokenizer(model: Any) -> Any:
    """`run` is timed on ids, so the others must not be charged for tokenizing."""
    tokenizer = next((layer for layer in model.layers if isinstance(layer, keras.layers.TextVectorization)), None)
    if tokenizer is None:
        return model
    ids = keras.Input(tokenizer.output.shape[1:], dtype="int32")
    if isinstance(model, keras.Sequential):
        return keras.Sequential([ids, *model.layers[model.layers.index(tokenizer) + 1 :]])
    rest = keras.Model([tokenizer.output if x.dtype == "string" else x for x in model.inputs], model.outputs)
    inputs = [ids if x.dtype == "string" else keras.Input(x.shape[1:], dtype=x.dtype) for x in model.inputs]
    given = inputs if len(inputs) > 1 else ids
    return keras.Model(given, rest(given))
