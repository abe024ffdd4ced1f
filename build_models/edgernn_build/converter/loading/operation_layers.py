"""Read the layers in which Keras 2 saved bare TensorFlow operations, such as `tf.reduce_mean(h, 1)` or `h[:, -1]`."""

from collections.abc import Callable
from typing import Any

from edgernn_build.backend import keras
from edgernn_build.converter.loading.layer_maker import valid_name
from edgernn_build.converter.loading.wiring import (
    OPERATION_LAYERS,
    Source,
    Wiring,
    map_sources,
    plain_value,
    sources_in,
)
from edgernn_build.layers.tensorflow_operations import TensorFlowOperation, filled


def call_operation(
    wiring: Wiring, call: tuple[str, int], tensor: Callable[[Source], Any], custom: dict[str, Any]
) -> Any:
    """The operation's outputs. A function of the user's under its name gets the arguments that it had."""
    tensors: list[Any] = []

    def described(name: str, number: int) -> tuple[Any, list[Any]]:
        config, saved = wiring.entries[name]["config"], wiring.calls[name, number]
        if "node_def" not in config:
            keywords = {key: value for key, value in saved.keywords.items() if key != "name"}
            return config["function"], map_sources(argument, [saved.positional, keywords])
        positional = list(map(argument, sources_in(saved.positional)))
        for position, value in sorted((int(key), value) for key, value in (config.get("constants") or {}).items()):
            positional.insert(position, plain_value(value))
        return config["node_def"], [positional, {}]

    def argument(source: Source) -> dict[str, Any]:
        # Sizes are worked out again in the layer that uses them. Keras would forget which of them are fixed.
        is_size = tensor(source).dtype == "int32" and len(tensor(source).shape) < 2
        if is_size and wiring.entries[source.layer]["class_name"] in OPERATION_LAYERS and source.layer not in custom:
            function, arguments = described(source.layer, source.call)
            return {"function": function, "arguments": arguments, "output": source.output}
        tensors.append(tensor(source))
        return {"tensor": len(tensors) - 1}

    name = call[0]
    function, arguments = described(*call)
    if name not in custom:
        return TensorFlowOperation(function, arguments, name=valid_name(name))(tensors)

    def replaced(tensors: list[Any]) -> Any:
        positional, keywords = filled(arguments, tensors)
        return custom[name](*positional, **keywords)

    return keras.layers.Lambda(replaced, name=valid_name(name))(tensors)
