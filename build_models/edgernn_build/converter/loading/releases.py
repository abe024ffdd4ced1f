"""The one table of what earlier releases of Keras meant by a config, where today's Keras means something else.

The fixtures in tests/fixtures/keras-releases hold each row to the outputs of the releases themselves.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from edgernn_build.backend import keras
from edgernn_build.errors import ConversionError
from edgernn_build.layers import keras2

Settings = dict[str, Any]
Habit = Literal[
    "keeps explicit mask to itself", "takes mask beside initial state", "outputs initial state until first step"
]
"""What differs in a call of a layer rather than in the layer. layer_calls.py acts on these."""


@dataclass(frozen=True, order=True)
class Release:
    major: int
    minor: int
    patch: int = 0

    @classmethod
    def named(cls, version: str) -> Release:
        numbers = re.match(r"(\d+)\.(\d+)\.?(\d*)", version)
        if not numbers:
            raise ConversionError(f"it gives its Keras version as {version!r}, which is not one")
        release = cls(*(int(number or 0) for number in numbers.groups()))
        if release.major < 2:
            raise ConversionError(f"it was saved by Keras {version}; load it in Keras 2 and save it again")
        # From TensorFlow 1.13 on, the copy of Keras inside it already behaved as Keras 2.4 came to.
        return cls(2, 4) if version.endswith("-tf") and release >= cls(2, 2, 4) else release


KERAS_3 = Release(3, 0)


@dataclass
class Blueprint:
    """A layer about to be made: its class, its settings, and how to call it."""

    kind: str
    make: Callable[..., keras.Layer] | None
    settings: Settings
    call_keywords: Settings = field(default_factory=dict)
    habits: set[Habit] = field(default_factory=set)


@dataclass(frozen=True)
class Difference:
    before: Release
    kinds: tuple[str, ...]
    """The classes that it concerns. None named means all."""
    restore: Callable[[Blueprint], None]
    """Rows are applied in order, so of two that concern a release, the later one decides the class."""
    since: Release = Release(2, 0)


def _as(make: Callable[..., keras.Layer], **renamed: str) -> Callable[[Blueprint], None]:
    def restore(layer: Blueprint) -> None:
        layer.make = make
        layer.settings = {renamed.get(key, key): value for key, value in layer.settings.items()}

    return restore


def _without(*keys: str) -> Callable[[Blueprint], None]:
    def restore(layer: Blueprint) -> None:
        layer.settings = {key: value for key, value in layer.settings.items() if key not in keys}

    return restore


def _default(**defaults: Any) -> Callable[[Blueprint], None]:
    def restore(layer: Blueprint) -> None:
        layer.settings = defaults | layer.settings

    return restore


def _with_habit(habit: Habit) -> Callable[[Blueprint], None]:
    return lambda layer: layer.habits.add(habit)


def _steep_hard_sigmoid(layer: Blueprint) -> None:
    for key, value in layer.settings.items():
        if value is keras.activations.hard_sigmoid:
            layer.settings[key] = keras2.keras2_hard_sigmoid


def _as_merge(make: type[keras2.Keras2Merge]) -> Callable[[Blueprint], None]:
    def restore(layer: Blueprint) -> None:
        layer.make, layer.settings["kind"] = make, layer.kind

    return restore


def _causal_when_called(layer: Blueprint) -> None:
    if layer.settings.pop("causal", False):
        layer.call_keywords["use_causal_mask"] = True


def _batch_major_only(layer: Blueprint) -> None:
    if layer.settings.pop("time_major", False):
        raise ConversionError(f"layer {layer.settings['name']!r} is time-major; save it again with time_major=False")


def _single_axis(layer: Blueprint) -> None:
    if isinstance(axis := layer.settings.get("axis"), list | tuple) and len(axis) == 1:
        layer.settings["axis"] = axis[0]


_MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate")
_RECURRENT = ("SimpleRNN", "LSTM", "GRU", "RNN", "Bidirectional", "CuDNNLSTM", "CuDNNGRU", "ConvLSTM2D")
_SPATIAL_DROPOUTS = ("SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D")
_ODD_CONVOLUTIONS = (
    *("SeparableConv1D", "SeparableConv2D", "DepthwiseConv1D", "DepthwiseConv2D"),
    *("Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose"),
)
_RENORMALIZATION = ("renorm", "renorm_clipping", "renorm_momentum", "virtual_batch_size", "adjustment", "fused")

DIFFERENCES = (
    # What layers computed.
    Difference(Release(3, 11), ("Attention",), _as(keras2.MaskKeepingAttention), since=KERAS_3),
    Difference(Release(3, 11), ("AdditiveAttention",), _as(keras2.MaskKeepingAdditiveAttention), since=KERAS_3),
    Difference(Release(3, 10), ("Softmax",), _as(keras2.EvenSoftmax)),
    Difference(Release(3, 10), ("MultiHeadAttention",), _as(keras2.EvenMultiHeadAttention)),
    Difference(Release(3, 7), ("MultiHeadAttention",), _as(keras2.Keras2MultiHeadAttention)),
    Difference(Release(3, 4), _MERGES, _as_merge(keras2.MaskDroppingMerge)),
    Difference(Release(3, 4), ("Attention",), _as(keras2.MaskDroppingAttention), since=KERAS_3),
    Difference(Release(3, 4), ("AdditiveAttention",), _as(keras2.MaskDroppingAdditiveAttention), since=KERAS_3),
    Difference(KERAS_3, _MERGES, _as_merge(keras2.Keras2Merge)),
    Difference(KERAS_3, (), _steep_hard_sigmoid),
    Difference(KERAS_3, ("GRU", "GRUCell"), _default(reset_after=False)),
    Difference(KERAS_3, ("Normalization",), _as(keras2.Keras2Normalization)),
    Difference(KERAS_3, ("Rescaling",), _as(keras2.Keras2Rescaling)),
    Difference(KERAS_3, ("Identity",), _as(keras2.Keras2Identity)),
    Difference(KERAS_3, ("TimeDistributed",), _as(keras2.Keras2TimeDistributed)),
    Difference(Release(2, 10), ("MultiHeadAttention",), _as(keras2.UnmaskedMultiHeadAttention)),
    Difference(Release(2, 5), ("Softmax",), _as(keras2.UnmaskedSoftmax)),
    Difference(Release(2, 5), ("ReLU",), _as(keras2.MaskDroppingReLU), since=Release(2, 4)),
    Difference(Release(2, 4), ("Bidirectional",), _as(keras2.Keras2Bidirectional)),
    # How a recurrent layer was called.
    Difference(Release(3, 11), _RECURRENT, _with_habit("keeps explicit mask to itself"), since=KERAS_3),
    Difference(KERAS_3, _RECURRENT, _with_habit("takes mask beside initial state")),
    Difference(Release(2, 3), _RECURRENT, _with_habit("outputs initial state until first step")),
    # Layers and settings that have other names now.
    Difference(KERAS_3, ("CuDNNLSTM",), _as(keras.layers.LSTM)),
    Difference(KERAS_3, ("CuDNNGRU",), _as(keras.layers.GRU)),
    Difference(KERAS_3, ("BatchNormalizationV1", "BatchNormalizationV2"), _as(keras.layers.BatchNormalization)),
    Difference(KERAS_3, ("ThresholdedReLU",), _as(keras.layers.ReLU, theta="threshold")),
    Difference(KERAS_3, ("LeakyReLU",), _as(keras.layers.LeakyReLU, alpha="negative_slope")),
    Difference(KERAS_3, ("Attention", "AdditiveAttention"), _causal_when_called),
    Difference(KERAS_3, (), _single_axis),
    # Settings that are gone. None changes what a layer computes from zero state.
    Difference(KERAS_3, (), _batch_major_only),
    Difference(KERAS_3, (), _without("input_dtype", "input_length", "dtype", "implementation", "stateful")),
    Difference(KERAS_3, (), _without("enable_caching_device", "has_input_vocabulary", *_RENORMALIZATION)),
    Difference(KERAS_3, ("MultiHeadAttention",), _without("query_shape", "key_shape", "value_shape")),
    Difference(KERAS_3, ("MultiHeadAttention", "Softmax"), _without("softmax_robust_masking", "robust_masking")),
    Difference(KERAS_3, ("AdditiveAttention",), _without("score_mode")),
    Difference(Release(4, 0), _SPATIAL_DROPOUTS, _without("noise_shape", "trainable")),
    Difference(KERAS_3, _ODD_CONVOLUTIONS, _without("groups")),
)
MASKED_DIFFERENTLY_SINCE_3_4 = {"Attention", "AdditiveAttention", "MultiHeadAttention", "Softmax"}


def restore_meaning(layer: Blueprint, release: Release, *, is_users: bool = False) -> None:
    """A class of the user's gets only the rows that concern every layer."""
    for difference in DIFFERENCES:
        is_concerned = not difference.kinds or (layer.kind in difference.kinds and not is_users)
        if is_concerned and difference.since <= release < difference.before:
            difference.restore(layer)
