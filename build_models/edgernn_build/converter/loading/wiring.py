"""Which layer feeds which in a saved functional model, read from either generation's way of writing it."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from edgernn_build.backend import keras
from edgernn_build.converter.loading.inference_part import unknown_layer
from edgernn_build.errors import ConversionError

Entry = dict[str, Any]
"""A layer or a model as a file has it: its `class_name`, its `config`, and more."""
MODELS = ("Sequential", "Functional", "Model")
OPERATION_LAYERS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
_CONSTANT = "_CONSTANT_VALUE"


@dataclass(frozen=True)
class Source:
    """One output of one call of a layer."""

    layer: str
    call: int
    output: int


@dataclass(frozen=True)
class Call:
    """Arguments, with a Source wherever a tensor goes."""

    positional: list[Any]
    keywords: dict[str, Any]

    @property
    def sources(self) -> list[Source]:
        return list(sources_in([self.positional, self.keywords]))


class Wiring:
    def __init__(self, config: dict[str, Any]) -> None:
        self.entries: dict[str, Entry] = {entry["name"]: entry for entry in config["layers"]}
        self.inputs = _read(config["input_layers"])
        self.outputs = _read(config["output_layers"])
        self.calls = {
            (name, number): _read_call(node, entry["class_name"])
            for name, entry in self.entries.items()
            for number, node in enumerate(entry["inbound_nodes"])
        }
        self._number_calls_from_zero()

    def _number_calls_from_zero(self) -> None:
        """A nested model may count its own graph as call 0, depending on the release and on who refers to it."""
        read_by_layers = [source for call in self.calls.values() for source in call.sources]
        is_keras3 = any(isinstance(node, dict) and "args" in node for node in self._nodes())
        used = {(source.layer, source.call) for source in [*read_by_layers, *sources_in(self.outputs)]}

        def renumbered(source: Source, is_output: bool = False) -> Source:
            entry = self.entries.get(source.layer)
            if entry is None:
                raise ConversionError(f"it reads a layer {source.layer!r} that it does not hold")
            if len(entry["inbound_nodes"]) <= 1:
                return replace(source, call=0)
            if is_keras3:
                counts_itself = is_output and "output_layers" in entry["config"]
            else:
                counts_itself = entry["class_name"] in MODELS and (source.layer, 0) not in used
            return replace(source, call=source.call - counts_itself)

        self.inputs = map_sources(renumbered, self.inputs)
        self.outputs = map_sources(lambda source: renumbered(source, is_output=True), self.outputs)
        self.calls = {
            key: Call(*map_sources(renumbered, [call.positional, call.keywords])) for key, call in self.calls.items()
        }

    def _nodes(self) -> list[Any]:
        return [node for entry in self.entries.values() for node in entry["inbound_nodes"]]

    def needed_calls(self, ends: Any) -> list[tuple[str, int]]:
        """The calls and inputs that `ends` depend on, each after those that it reads."""
        reads: dict[tuple[str, int], list[tuple[str, int]]] = {}
        waiting = [(source.layer, source.call) for source in sources_in(ends)]
        while waiting:
            if (key := waiting.pop()) not in reads:
                reads[key] = [(s.layer, s.call) for s in self.calls[key].sources] if key in self.calls else []
                waiting += reads[key]
        try:
            return list(TopologicalSorter(reads).static_order())
        except CycleError:
            raise ConversionError("its layers feed each other in a circle") from None

    def only_call_of(self, name: str) -> Source:
        if name not in self.entries:
            raise unknown_layer(name, [name for name, entry in self.entries.items() if not is_operation(entry)])
        if (count := len(self.entries[name]["inbound_nodes"])) > 1:
            raise ConversionError(f"layer {name!r} is used {count} times; give --output-layer one that is used once")
        return Source(name, 0, 0)

    def scores_before_loss(self, output: Source) -> Source | None:
        """If `output` is computed from one tensor and from inputs that feed nothing else, as a loss is: that tensor."""
        call = self.calls.get((output.layer, output.call))
        given = list(sources_in(call.positional)) if call else []
        computed = [source for source in given if (source.layer, source.call) in self.calls]
        if len(computed) != 1:
            return None
        behind = {name for name, _ in self.needed_calls(computed)}
        return computed[0] if any(source.layer not in behind for source in given) else None


def is_operation(entry: Entry) -> bool:
    """Whether it is one of Keras 3's operations, some of which share a name with a layer."""
    if "module" in entry:
        return str(entry["module"]).startswith("keras.src.ops")
    is_keras3 = any(isinstance(node, dict) and "args" in node for node in entry.get("inbound_nodes", []))
    return is_keras3 and "trainable" not in entry["config"] and entry["class_name"] in keras_operations()


@functools.cache
def keras_operations() -> dict[str, type[keras.Operation]]:
    found: dict[str, type[keras.Operation]] = {}
    waiting = [keras.Operation]
    while waiting:
        classes = [each for each in waiting.pop().__subclasses__() if each.__module__.startswith("keras.src.ops")]
        found |= {each.__name__: each for each in classes if not issubclass(each, keras.Function)}
        waiting += classes
    return found


def sources_in(value: Any) -> Iterator[Source]:
    found: list[Source] = []
    map_sources(found.append, value)
    return iter(found)


def map_sources(function: Callable[[Source], Any], value: Any) -> Any:
    if isinstance(value, Source):
        return function(value)
    if isinstance(value, dict):
        return {key: map_sources(function, item) for key, item in value.items()}
    return type(value)(map_sources(function, item) for item in value) if isinstance(value, list | tuple) else value


def plain_value(value: Any) -> Any:
    """Tuples, slices and arrays, from the dicts that JSON holds them in. Other objects stay as they are."""
    if isinstance(value, list):
        return [plain_value(item) for item in value]
    if not isinstance(value, dict):
        return value
    kind, config = value.get("class_name"), value.get("config", {})
    if kind in ("__tuple__", "TensorShape"):
        items = value["items"] if "items" in value else config["value"] if isinstance(config, dict) else config
        return None if items is None else tuple(plain_value(items))
    if kind in ("__numpy__", "__tensor__"):
        return np.array(config["value"], config["dtype"])
    if kind == "__slice__":
        return slice(*(plain_value(config[key]) for key in ("start", "stop", "step")))
    if kind == "__ellipsis__":
        return ...
    if kind == "__keras_tensor__":
        return Source(*plain_value(config["keras_history"]))
    if "value" in value and value.get("type") == "ndarray":
        return np.array(value["value"])
    return value if kind else {key: plain_value(item) for key, item in value.items()}


def _is_reference(value: Any) -> bool:
    """[layer name, call number, output number], perhaps with the call's keyword arguments after."""
    if not (isinstance(value, list | tuple) and len(value) in (3, 4) and isinstance(value[0], str)):
        return False
    return value[0] == _CONSTANT or (type(value[1]) is int and type(value[2]) is int)


def _read(value: Any) -> Any:
    value = plain_value(value)
    if _is_reference(value):
        return value[2] if value[0] == _CONSTANT else Source(*value[:3])
    if isinstance(value, dict):
        return {key: _read(item) for key, item in value.items()}
    return type(value)(map(_read, value)) if isinstance(value, list | tuple) else value


def _read_call(node: Any, kind: str) -> Call:
    if isinstance(node, dict) and set(node) == {"args", "kwargs"}:
        return Call(list(plain_value(node["args"])), plain_value(node["kwargs"]))
    first = plain_value(node)
    while not _is_reference(first):
        first = next(iter(first.values() if isinstance(first, dict) else first))
    given = _read(node)
    if isinstance(given, list) and len(given) == 1 and kind not in OPERATION_LAYERS:
        given = given[0]
    return Call([given], _read(first[3] or {}) if len(first) == 4 else {})
