"""Make one layer from its entry in a file, with the meaning that it had in the release that saved it."""

from collections.abc import Callable
from typing import Any

from edgernn_build.backend import keras
from edgernn_build.converter.loading import layer_classes
from edgernn_build.converter.loading.layer_classes import RUNS_CODE, function_name, named_function
from edgernn_build.converter.loading.releases import Blueprint, Release, Settings, restore_meaning
from edgernn_build.converter.loading.wiring import MODELS, Entry, is_operation, keras_operations, plain_value
from edgernn_build.errors import ConversionError
from edgernn_build.layers.crf import ContribCRF

_TRAINING_ONLY = ("_initializer", "_regularizer", "_constraint")
_HOLDS_A_LAYER = ("layer", "backward_layer", "cell")
_NUMBER_FORMATS = ("Policy", "PolicyMap", "QuantizationConfig", "Quantizer", "__tuple__")
_CRF_SETTINGS = ("name", "trainable", "units", "test_mode", "use_boundary", "use_bias", "activation")


class LayerMaker:
    def __init__(self, release: Release, custom: dict[str, Any], make_model: Callable[[Entry], keras.Model]) -> None:
        self.blueprints: dict[int, Blueprint] = {}
        """Of each of Keras's own layers that was made, by its id."""
        self._release, self._custom, self._make_model = release, custom, make_model
        self._shared: dict[int, keras.Operation] = {}

    def make(self, entry: Entry, where: str = "the model") -> keras.Operation:
        """`where` names the layer that holds this one, for errors."""
        if (shared_id := entry.get("shared_object_id")) is None:
            return self._make(entry, where)
        if shared_id not in self._shared:
            self._shared[shared_id] = self._make(entry, where)
        return self._shared[shared_id]

    def _make(self, entry: Entry, where: str) -> keras.Operation:
        kind, config = entry["class_name"], entry["config"]
        name = config.get("name") if isinstance(config, dict) else None
        where = where if name is None or (kind.endswith("Cell") and where != "the model") else f"layer {name!r}"
        if kind in RUNS_CODE:
            return self._replacement(entry, where)
        if users := layer_classes.users_object(entry, self._custom):
            return self._users_layer(users, entry, where)
        if is_operation(entry) and kind in keras_operations():
            settings = self._settings(config, where)
            return keras_operations()[kind].from_config(settings | {"name": valid_name(entry.get("name", name))})
        if kind == "CRF" and "learn_mode" in config:
            return ContribCRF(**self._settings({key: config[key] for key in _CRF_SETTINGS if key in config}, where))
        if layer_classes.is_keras_own(entry):
            if kind in MODELS:
                return self._make_model(entry)
            if layer := self._keras_layer(entry, where):
                return layer
        if name in self._custom:
            return self._replacement(entry, where)
        raise layer_classes.unknown_class(entry, where)

    def _keras_layer(self, entry: Entry, where: str) -> keras.Layer | None:
        kind = entry["class_name"]
        layer = Blueprint(kind, getattr(keras.layers, kind, None), self._settings(entry["config"], where))
        restore_meaning(layer, self._release)
        if not (isinstance(layer.make, type) and issubclass(layer.make, keras.Layer)):
            return None
        if isinstance(layer.settings.get("vocabulary"), str):  # A path, which only the file's own assets may replace.
            layer.settings["vocabulary"] = None
        # The file's weights replace these at once, and an orthogonal start for a large layer takes seconds.
        taken = layer_classes.settings_taken(layer.make)
        zeros = {key: "zeros" for key in entry["config"] if key.endswith("_initializer") and key in taken}
        try:
            made = layer.make(**layer.settings | zeros)
        except (TypeError, ValueError) as error:
            if not (unknown := [key for key in layer.settings if key not in taken and repr(key) in str(error)]):
                raise
            if entry["config"].get("name") in self._custom:
                return None
            raise layer_classes.unknown_class(entry, where, f" (that has no setting {unknown[0]})") from error
        self.blueprints[id(made)] = layer
        return made

    def _settings(self, config: Settings, where: str) -> Settings:
        kept = {key: value for key, value in config.items() if not key.endswith(_TRAINING_ONLY)}
        kept.pop("batch_input_shape", None)
        return {key: self._setting(key, value, where) for key, value in kept.items()}

    def _setting(self, key: str, value: Any, where: str) -> Any:
        if key == "name":
            return valid_name(value)
        if key in ("cells", "layers"):
            return [self.make(cell, where) for cell in value]
        value = plain_value(value)
        name = function_name(value)
        if name and (key.endswith("activation") or isinstance(value, dict)):
            return named_function(name, self._custom, where)
        if not (isinstance(value, dict) and "class_name" in value):
            return value
        if key in _HOLDS_A_LAYER or (key.endswith("activation") and value["class_name"] != "__lambda__"):
            return self.make(value, where)
        # Keras makes these objects itself, and would make one of any of its classes.
        if all(inner["class_name"].endswith(_NUMBER_FORMATS) for inner in layer_classes.entries_inside(value)):
            return value if key == "dtype" else keras.saving.deserialize_keras_object(value, safe_mode=True)
        raise ConversionError(f"{where} has code or an object as its {key}, and a file never runs code; pass it live")

    def _users_layer(self, users: Any, entry: Entry, where: str) -> keras.Layer:
        for inner in layer_classes.entries_inside(entry["config"]):
            if inner["class_name"] in RUNS_CODE:
                raise layer_classes.code_refusal(inner, f"a part of {where}")
        config = {key: value for key, value in entry["config"].items() if not key.endswith(_TRAINING_ONLY)}
        if self._release.major == 2:
            config = {key: plain_value(value) for key, value in config.items() if key != "batch_input_shape"}
            gates = {key: keras.activations.hard_sigmoid for key, value in config.items() if value == "hard_sigmoid"}
            layer = Blueprint(entry["class_name"], users, config | gates)
            restore_meaning(layer, self._release, is_users=True)
            config = layer.settings
        config |= {"name": valid_name(config["name"])} if "name" in config else {}
        saved = {"class_name": "Yours", "registered_name": "Yours", "module": None, "config": config}
        if self._release.major > 2 or issubclass(users, keras.Model):
            saved["build_config"] = entry.get("build_config")
        return keras.saving.deserialize_keras_object(saved, self._custom | {"Yours": users}, safe_mode=True)

    def _replacement(self, entry: Entry, where: str) -> keras.Layer:
        """The user's layer, class or function under the layer's name, or else under the name of its function."""
        config = entry["config"]
        given = self._custom.get(config.get("name")) or self._custom.get(function_name(config.get("function")) or "")
        if given is None:
            raise layer_classes.code_refusal(entry, where)
        if isinstance(given, keras.Layer):
            return given
        name = valid_name(config.get("name"))
        if keras.Layer in getattr(given, "__mro__", ()):
            is_code = entry["class_name"] in RUNS_CODE
            return given.from_config({"name": name}) if is_code else self._users_layer(given, entry, where)
        if config.get("mask"):
            raise ConversionError(f"{where} computes a mask too; replace it with a class that has compute_mask")
        return keras.layers.Lambda(given, arguments=plain_value(config.get("arguments")), name=name)


def valid_name(name: str | None) -> str | None:
    return name and name.replace("/", "_")
