"""Decide whose class a saved layer has, and read its settings. Nothing that a file names is imported or run."""

import inspect
from collections.abc import Iterator
from typing import Any

from edgernn_build.backend import keras
from edgernn_build.converter.loading.wiring import Entry
from edgernn_build.errors import ConversionError

RUNS_CODE = ("Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")
_LIVE_MODEL = "build or load the model in your own code and pass it: edgernn_build.convert(model, folder)"
# HDF5 files do not say whose a class is. People write their own under these names, and Keras's always save this key.
_ALWAYS_SAVED = {
    "Attention": "use_scale",
    "AdditiveAttention": "use_scale",
    "MultiHeadAttention": "attention_axes",
    "LayerNormalization": "beta_constraint",
    "GroupNormalization": "beta_constraint",
    "RMSNormalization": "axis",
    "Normalization": "axis",
}
_TENSORFLOW_ACTIVATIONS = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax", "swish": "silu"}


class NeedsCode(ConversionError):
    """The file only names a class or function, or holds it as code, and the user gave none in its place."""


def users_object(entry: Entry, custom: dict[str, Any]) -> Any:
    """The class that the user gave or registered for this entry, unless the file says that it is Keras's own."""
    if _names_keras_module(entry):
        return None
    names = [entry.get("registered_name"), entry["class_name"], entry["class_name"].rpartition(">")[2]]
    return next(filter(None, (keras.saving.get_registered_object(name, custom) for name in names if name)), None)


def is_keras_own(entry: Entry) -> bool:
    if "module" in entry:
        return _names_keras_module(entry)
    key = _ALWAYS_SAVED.get(entry["class_name"])
    return key is None or key in entry["config"] or ("trainable" not in entry["config"] and len(entry["config"]) > 1)


def _names_keras_module(entry: Entry) -> bool:
    return str(entry.get("module")).split(".")[0] in ("keras", "tf_keras", "tensorflow")


def settings_taken(make: type) -> set[str]:
    return {name for base in make.__mro__ for name in inspect.signature(vars(base).get("__init__", id)).parameters}


def unknown_class(entry: Entry, where: str, sign: str = "") -> NeedsCode:
    kind = entry["class_name"]
    whose = f"which is not Keras's class of that name{sign}" if hasattr(keras.layers, kind) else "which Keras lacks"
    return NeedsCode(
        f"{where} is of the class {kind}, {whose}; define it in a file for --custom-objects, pass "
        f"custom_objects={{{kind!r}: ...}} in Python, or {_LIVE_MODEL}"
    )


def code_refusal(entry: Entry, where: str) -> NeedsCode:
    return NeedsCode(
        f"{where} is a {entry['class_name']}, and loading it would run code from the file; if you trust the file, "
        f"{_LIVE_MODEL}, or give a function or class of your own under the name {entry['config'].get('name')!r} "
        "in --custom-objects (custom_objects in Python)"
    )


def entries_inside(value: Any) -> Iterator[Entry]:
    """Every saved object in `value`, at any depth."""
    if isinstance(value, dict) and "class_name" in value:
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else []:
        yield from entries_inside(item)


def function_name(value: Any) -> str | None:
    """The name that a file gives a function, if it gives a name and not code."""
    if isinstance(value, dict) and value.get("class_name") == "function":
        value = value.get("config")
    return value if isinstance(value, str) else None


def named_function(name: str, custom: dict[str, Any], where: str) -> Any:
    """The user's function of that name, or else Keras's activation."""
    for spelling in (name, name.rpartition(">")[2]):
        if function := keras.saving.get_registered_object(spelling, custom):
            return function
    name = _TENSORFLOW_ACTIVATIONS.get(name, name)
    if name not in ("get", "serialize", "deserialize") and inspect.isfunction(getattr(keras.activations, name, None)):
        return getattr(keras.activations, name)
    raise NeedsCode(
        f"{where} uses a function {name}, which Keras lacks; define it in a file for --custom-objects, or pass "
        f"custom_objects={{{name!r}: ...}} in Python"
    )
