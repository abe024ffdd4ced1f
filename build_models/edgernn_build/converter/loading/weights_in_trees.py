"""Load weights that are filed under the attributes that lead to them: .keras, .weights.h5 and checkpoints."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from edgernn_build.backend import keras
from edgernn_build.converter.loading.model_maker import ModelMaker, Part
from edgernn_build.converter.loading.saved_weights import Group, assign, check_finite, count_mismatch

_LAYERS_UNTIL_2_13 = "_layer_checkpoint_dependencies"
_LOOKUPS = (keras.layers.TextVectorization, keras.layers.StringLookup, keras.layers.IntegerLookup)
# Attributes of Keras 2's layers that Keras 3 names otherwise.
_RENAMED = {"depthwise_kernel": "kernel", "mean": "adapt_mean", "variance": "adapt_variance"}


def load_weight_tree(maker: ModelMaker, layer: keras.Layer, group: Group) -> None:
    _load_own(layer, group)
    for name, inner in group.groups.items():
        if isinstance(layer, keras.Model) and name in ("layers", _LAYERS_UNTIL_2_13):
            pairs = _by_class(maker.parts(layer), inner, counts_twice=name == _LAYERS_UNTIL_2_13)
        elif isinstance(layer, keras.Model) and re.fullmatch(r"layer_with_weights-\d+", name):
            pairs = _by_position(maker.parts(layer), int(name.rpartition("-")[2]), inner)
        else:
            pairs = _held_in(_attribute(layer, name), inner)
        for held, saved in pairs:
            load_weight_tree(maker, held, saved)


def _load_own(layer: keras.Layer, group: Group) -> None:
    if group.vocabulary is not None and isinstance(layer, _LOOKUPS):
        is_numbers = isinstance(layer, keras.layers.IntegerLookup)
        layer.set_vocabulary(list(map(int, group.vocabulary)) if is_numbers else group.vocabulary)
    if (numbered := group.groups.get("vars")) and numbered.arrays:
        held = {id(weight) for inner in layer._flatten_layers(include_self=False) for weight in inner.weights}
        own = [weight for weight in layer.weights if id(weight) not in held]
        for array in numbered.arrays.values():
            check_finite(array, f"layer {layer.name!r}")
        if own or not type(layer).__module__.startswith("keras."):
            if len(own) < len(numbered.arrays):
                raise count_mismatch(layer, len(own), len(numbered.arrays))
            layer.load_own_variables(numbered.arrays)
        elif any(array.dtype.kind == "f" for array in numbered.arrays.values()) and not isinstance(layer, _LOOKUPS):
            raise count_mismatch(layer, 0, len(numbered.arrays))
    for name, array in group.arrays.items():
        candidates = (_attribute(layer, spelling) for spelling in (name, _RENAMED.get(name, name)))
        weight = next((each for each in candidates if isinstance(each, keras.Variable)), None)
        if weight is not None:
            assign(layer, weight, array)


def _attribute(layer: keras.Layer, name: str) -> Any:
    """Releases differ in which attributes have a leading underscore."""
    found = (getattr(layer, spelling, None) for spelling in (name, f"_{name}", name.lstrip("_")))
    return next((value for value in found if value is not None), None)


def _held_in(value: Any, group: Group) -> Iterator[tuple[keras.Layer, Group]]:
    if isinstance(value, keras.Layer):
        yield value, group
    elif isinstance(value, list | tuple | dict):
        items = {str(key): item for key, item in (value.items() if isinstance(value, dict) else enumerate(value))}
        if set(group.groups) <= set(items):  # A checkpoint files them by index or key.
            pairs = [(items[key], inner) for key, inner in group.groups.items()]
        else:
            kinds = ["container" if isinstance(x, list | tuple | dict) else type(x).__name__ for x in items.values()]
            pairs = list(_by_class([Part("", kind, item) for kind, item in zip(kinds, items.values())], group))
        for item, inner in pairs:
            yield from _held_in(item, inner)


def _by_class(parts: list[Part], group: Group, counts_twice: bool = False) -> Iterator[tuple[keras.Layer, Group]]:
    """The groups are named dense, dense_1 and so on. Until 2.13 a layer with weights used up two numbers."""
    groups = {_letters(name): inner for name, inner in group.groups.items()}
    counts: Counter[str] = Counter()
    for part in parts:
        kind = _letters(part.kind)
        inner = groups.get(f"{kind}{counts[kind] or ''}", Group())
        has_weights = inner.has_arrays() or (part.layer is not None and bool(getattr(part.layer, "weights", None)))
        counts[kind] += 2 if counts_twice and has_weights else 1
        if part.layer is not None:
            yield part.layer, inner


def _by_position(parts: list[Part], position: int, group: Group) -> Iterator[tuple[keras.Layer, Group]]:
    """A checkpoint numbers the layers that have weights. A SavedModel also knows their names."""
    if "name" in group.attributes:
        layers = [part.layer for part in parts if part.name == group.attributes["name"]]
    else:
        layers = [part.layer for part in parts if part.layer and part.layer.weights][position : position + 1]
    return ((layer, group) for layer in layers if layer is not None)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
