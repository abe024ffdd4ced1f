"""Measure how far rounding alone moves Keras's own outputs.

A recurrence can amplify rounding past the usual tolerance, and so can a normalization of a constant frame. No two
float32 programs then agree more closely.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from edgernn.artifact.probes import difference
from edgernn_build.backend import all_layers, keras, tf
from edgernn_build.converter.checking.probing import Prober, Trial
from edgernn_build.converter.tracing.source_model import SourceModel, around_calls
from edgernn_build.converter.tracing.trace import Traced

# These take nearly equal values from each other and scale up what is left, or may do so.
_MAY_AMPLIFY = (keras.layers.LayerNormalization, keras.layers.GroupNormalization, keras.layers.Lambda)


def rounding_noise(source: SourceModel, traced: Traced, prober: Prober, trials: list[Trial], seed: int) -> list[float]:
    """For each trial, what changes when the weights and the inputs of some layers move by one rounding step."""
    random = np.random.default_rng(seed)
    paddings = np.concatenate([[0], *traced.padding_values.values()]).astype(np.float32)

    def step(shape: tuple[int, ...]) -> np.ndarray:
        return 1 + np.float32(2**-23) * random.choice(np.array([-1, 1], np.float32), shape)

    def with_moved_input(_: Any, call: Callable[..., Any], x: Any, *rest: Any, **keywords: Any) -> Any:
        if not (tf.is_tensor(x) and x.dtype == tf.float32 and tf.executing_eagerly()):
            return call(x, *rest, **keywords)
        # A layer may compare its input with an id or a padding value, and those were never rounded.
        values = x.numpy()
        is_exact = (values == np.round(values)) | np.isin(values, paddings)
        moved = tf.constant(np.where(is_exact, values, values * step(values.shape)))
        moved._keras_mask = getattr(x, "_keras_mask", None)
        return call(moved, *rest, **keywords)

    layers = [
        layer
        for layer in all_layers(source.model)
        if isinstance(layer, _MAY_AMPLIFY) or not type(layer).__module__.startswith("keras.")
    ]
    weights = [(w, w.numpy() * step(tuple(w.shape))) for w in source.model.weights if w.dtype == "float32"]
    # A StatelessScope substitutes the weights in this thread only, and leaves the model's own unchanged.
    with source.in_float32_from_zero_state(), keras.StatelessScope(weights), around_calls(layers, with_moved_input):
        moved = prober.keras_outputs([trial.given for trial in trials])
    return [np.inf if isinstance(y, Exception) else difference(y, t.probe.outputs) for y, t in zip(moved, trials)]
