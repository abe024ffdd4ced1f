"""Call a rebuilt layer as the release that saved it did."""

from typing import Any

from edgernn_build.backend import all_layers, keras
from edgernn_build.converter.loading.releases import KERAS_3, Blueprint, Release
from edgernn_build.errors import ConversionError
from edgernn_build.layers import keras2

_RANDOM_SETTINGS = ("rate", "stddev", "dropout", "recurrent_dropout")


def call_layer(
    layer: keras.Operation,
    positional: list[Any],
    keywords: dict[str, Any],
    blueprint: Blueprint | None,
    release: Release,
) -> list[Any]:
    """The layer's outputs, as a flat list. A class of the user's has no blueprint."""
    if not isinstance(layer, keras.Layer):
        return list(keras.tree.flatten(layer(*positional, **keywords)))
    if keywords.pop("training", None):
        _refuse_if_changed_by_training(layer)
    keywords = {key: value for key, value in keywords.items() if value is not None}
    keywords |= blueprint.call_keywords if blueprint else {}
    habits = blueprint.habits if blueprint else set()
    is_recurrent = isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional)
    if is_recurrent and positional and isinstance(positional[0], list):
        sequence, *states = positional[0]
        positional, keywords = [sequence], keywords | {"initial_state": states}
    if "initial_state" in keywords and "mask" not in keywords and "takes mask beside initial state" in habits:
        keywords["mask"] = keras2.MaskOf()(positional[0])
    outputs = _without_recorded_masks(layer(*positional, **keywords), release)
    if "initial_state" in keywords and "outputs initial state until first step" in habits:
        outputs = _with_initial_state(layer, outputs, keras.tree.flatten(keywords["initial_state"]), keywords["mask"])
    has_only_explicit_mask = "mask" in keywords and positional and getattr(positional[0], "_keras_mask", None) is None
    if has_only_explicit_mask and "keeps explicit mask to itself" in habits:
        outputs = [keras2.Keras2Identity()(x) if len(x.shape) > 2 else x for x in outputs]
    return outputs


def _without_recorded_masks(outputs: Any, release: Release) -> list[Any]:
    """Keras 3 wires masks in as it builds, but misses those of nested models. Unwired ones are found as it runs."""
    tensors = list(keras.tree.flatten(outputs))
    for tensor in tensors if release < KERAS_3 else []:
        tensor._keras_mask = None
    return tensors


def _with_initial_state(layer: keras.Layer, outputs: list[Any], states: list[Any], mask: Any) -> list[Any]:
    is_two_way = isinstance(layer, keras.layers.Bidirectional)
    lane = layer.forward_layer if is_two_way else layer
    if lane.unroll:
        return outputs
    if lane.go_backwards or (is_two_way and layer.merge_mode == "mul"):
        raise ConversionError(
            f"layer {layer.name!r} has an initial state and goes backwards or multiplies its directions, which "
            "Keras 2.2 masked in a way of its own; load the model in Keras 2.3 or later and save it again"
        )
    starts, reverses = ([states[0], states[len(states) // 2]], [False, True]) if is_two_way else (states[:1], [False])
    mode = layer.merge_mode if is_two_way else "sum"
    lanes = [([start], [reverse]) for start, reverse in zip(starts, reverses)] if mode is None else [(starts, reverses)]
    mended = [
        keras2.InitialStateAsOutput(reverse, mode)(output, start, steps_kept=mask)
        for output, (start, reverse) in zip(outputs, lanes)
    ]
    return mended + outputs[len(mended) :]


def _refuse_if_changed_by_training(layer: keras.Layer) -> None:
    for inner in all_layers(layer):
        if any(getattr(inner, key, 0) for key in _RANDOM_SETTINGS):
            cause = "its dropout or noise stays on and its answers are random"
        elif isinstance(inner, keras.layers.BatchNormalization) and inner.trainable:
            cause = "it normalizes by each batch and a row's answer depends on the other rows"
        else:
            continue
        raise ConversionError(
            f"layer {layer.name!r} is called with training=True, so {cause}; save the model without training=True"
        )
