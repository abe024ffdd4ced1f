"""Rebuild a model from the config of any release of Keras, leaving out the layers that its answer does not need.

Keras's own readers miss old defaults, initial states, nested models, and the operations in an HDF5 file.
"""

from dataclasses import dataclass
from typing import Any

from edgernn_build.backend import keras
from edgernn_build.converter.loading import layer_classes
from edgernn_build.converter.loading.inference_part import inference_part, unknown_layer
from edgernn_build.converter.loading.layer_calls import call_layer
from edgernn_build.converter.loading.layer_maker import LayerMaker, valid_name
from edgernn_build.converter.loading.operation_layers import call_operation
from edgernn_build.converter.loading.releases import KERAS_3, Release
from edgernn_build.converter.loading.wiring import (
    MODELS,
    OPERATION_LAYERS,
    Entry,
    Source,
    Wiring,
    is_operation,
    map_sources,
    plain_value,
    sources_in,
)
from edgernn_build.errors import ConversionError


@dataclass(frozen=True)
class Part:
    """A layer of a saved model. Weights are filed by these, in the file's order."""

    name: str
    kind: str
    layer: keras.Layer | None
    """None if it was left out."""


class ModelMaker:
    def __init__(self, release: Release, custom: dict[str, Any]) -> None:
        self._release, self._custom = release, custom
        self._layers = LayerMaker(release, custom, self._model)
        self._parts: dict[int, list[Part]] = {}

    def make(self, entry: Entry, output_layer: str | None) -> keras.Model:
        if entry["class_name"] in MODELS and not layer_classes.users_object(entry, self._custom):
            return self._model(entry, output_layer, is_outermost=True)
        model = self._layers.make(entry)
        if not isinstance(model, keras.Model):
            raise ConversionError(f"it holds a {entry['class_name']}, which is not a model")
        if output_layer is not None:
            inference_part(model, output_layer)  # To refuse before the weights are read.
        return model

    def parts(self, model: keras.Model) -> list[Part]:
        """Also of a model that the user's own class made."""
        return self._parts.get(id(model)) or [Part(layer.name, type(layer).__name__, layer) for layer in model.layers]

    def _model(self, entry: Entry, output_layer: str | None = None, is_outermost: bool = False) -> keras.Model:
        config = entry["config"]
        config = {"layers": config} if isinstance(config, list) else config
        if entry["class_name"] == "Sequential":
            model, made = self._sequential(config, output_layer, entry.get("build_config") or {})
        elif "layers" in config:
            model, made = self._functional(config, output_layer, is_outermost)
        else:
            raise layer_classes.unknown_class(entry, "the model")
        self._parts[id(model)] = [
            Part(each["config"].get("name", "") if isinstance(each["config"], dict) else "", each["class_name"], layer)
            for each, layer in zip(config["layers"], made)
            if not is_operation(each)
        ]
        return model

    def _sequential(
        self, config: dict[str, Any], output_layer: str | None, build_config: dict[str, Any]
    ) -> tuple[keras.Model, list[Any]]:
        entries = config["layers"]
        names = [entry["config"].get("name") if isinstance(entry["config"], dict) else None for entry in entries]
        if output_layer is not None and output_layer not in names:
            raise unknown_layer(output_layer, list(filter(None, names)))
        count = len(entries) if output_layer is None else names.index(output_layer) + 1
        made = [
            self._layers.make(entry) if index < count and entry["class_name"] != "InputLayer" else None
            for index, entry in enumerate(entries)
        ]
        first = _first_layer(entries[0])
        built_on = config.get("build_input_shape") or build_config.get("input_shape")
        start = self._input({**first, "config": {"batch_input_shape": built_on, **first["config"]}})
        layers = [layer for layer in [start, *made] if layer is not None]
        return keras.Sequential(layers, name=valid_name(config.get("name"))), made

    def _input(self, entry: Entry) -> Any:
        config, kind = entry["config"], entry["class_name"]
        shape = plain_value(config.get("batch_shape") or config["batch_input_shape"])
        if shape is None:
            return None
        dtype = "string" if kind == "TextVectorization" else config.get("dtype")
        return keras.Input(
            batch_shape=(None if self._release < KERAS_3 else shape[0], *shape[1:]),
            dtype=dtype if isinstance(dtype, str) else "float32",
            name=valid_name(config["name"]) if kind == "InputLayer" else "input",
        )

    def _functional(
        self, config: dict[str, Any], output_layer: str | None, is_outermost: bool
    ) -> tuple[keras.Model, list[Any]]:
        wiring = Wiring(config)
        ends = wiring.outputs if output_layer is None else wiring.only_call_of(output_layer)
        if is_outermost and output_layer is None:
            ends = map_sources(lambda output: self._before_ctc_loss(wiring, output), ends)
        made: dict[str, Any] = {}
        results: dict[tuple[str, int], list[Any]] = {}

        def tensor(source: Source) -> Any:
            return results[source.layer, source.call][source.output]

        for name, number in wiring.needed_calls(ends):
            entry = wiring.entries[name]
            if entry["class_name"] == "InputLayer":
                result = self._input(entry)
            elif entry["class_name"] in OPERATION_LAYERS:
                result = call_operation(wiring, (name, number), tensor, self._custom)
            else:
                made[name] = made.get(name) or self._layers.make(entry)
                call, blueprint = wiring.calls[name, number], self._layers.blueprints.get(id(made[name]))
                positional, keywords = map_sources(tensor, [call.positional, call.keywords])
                result = call_layer(made[name], positional, keywords, blueprint, self._release)
            results[name, number] = keras.tree.flatten(result)
        inputs = wiring.inputs
        used = [source for source in sources_in(inputs) if (source.layer, 0) in results]
        if len(used) < len(list(sources_in(inputs))):
            if not is_outermost:
                raise ConversionError(f"its nested model {config.get('name')!r} has an input that it does not use")
            inputs = used
        outputs = map_sources(tensor, ends) if output_layer is None else results[output_layer, 0]
        model = keras.Model(_single(map_sources(tensor, inputs)), _single(outputs), name=valid_name(config.get("name")))
        return model, [made.get(name) for name in wiring.entries]

    def _before_ctc_loss(self, wiring: Wiring, output: Source) -> Source:
        """The layer's code cannot be read, so only its name tells a CTC loss from another use of a second input."""
        entry, scores = wiring.entries[output.layer], wiring.scores_before_loss(output)
        words = f"{entry['class_name']} {output.layer}".lower()
        if scores and "ctc" in words and "decod" not in words:
            return scores
        if scores and entry["class_name"] == "Lambda" and output.layer not in self._custom:
            try:
                self._layers.make(entry)
            except layer_classes.NeedsCode as error:
                raise layer_classes.NeedsCode(f"{error}. If it is a loss, pass --output-layer {scores.layer}") from None
        return output


def _first_layer(entry: Entry) -> Entry:
    """Of a Sequential that begins with a model, that model's first."""
    config = entry["config"]
    if entry["class_name"] in MODELS and (isinstance(config, list) or "layers" in config):
        return _first_layer((config if isinstance(config, list) else config["layers"])[0])
    return entry


def _single(ends: Any) -> Any:
    return ends[0] if isinstance(ends, list) and len(ends) == 1 else ends
