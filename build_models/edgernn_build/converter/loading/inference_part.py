"""Keep the part of a live model that gives answers, and drop what only feeds its loss."""

from typing import Any
from unittest import mock

from edgernn_build.backend import keras, tf
from edgernn_build.errors import ConversionError


def inference_part(model: keras.Model, output_layer: str | None = None) -> keras.Model:
    """The model up to `output_layer`, or else up to a last layer that only adds a loss. It shares the weights.

    A model with nothing to drop is returned as it is.
    """
    if output_layer is not None:
        return _model_giving(model, _output_of(model, output_layer))
    if not isinstance(model, keras.Function) or len(model.inputs) == 1:
        return model
    outputs = keras.tree.map_structure(_before_loss, model.output)
    is_same = all(new is old for new, old in zip(keras.tree.flatten(outputs), model.outputs))
    return model if is_same else _model_giving(model, outputs)


def unknown_layer(name: str, names: list[str]) -> ConversionError:
    return ConversionError(f"--output-layer is {name!r}, and the model's layers are {', '.join(names)}")


def _output_of(model: keras.Model, name: str) -> Any:
    if not getattr(model, "outputs", None):
        raise ConversionError("--output-layer needs a Sequential or functional model that has an Input")
    calls = [node for node in _calls_behind(model.outputs) if node.operation.name == name]
    if not calls:
        raise unknown_layer(name, [layer.name for layer in model.layers])
    if len(calls) > 1:
        raise ConversionError(f"layer {name!r} is used {len(calls)} times; give --output-layer one that is used once")
    return calls[0].outputs[0] if len(calls[0].outputs) == 1 else calls[0].outputs


def _call_behind(tensor: Any) -> Any:
    operation, number, _ = tensor._keras_history
    return operation._inbound_nodes[number]


def _calls_behind(outputs: Any) -> list[Any]:
    calls, waiting = {}, keras.tree.flatten(outputs)
    while waiting:
        call = _call_behind(waiting.pop())
        if id(call) not in calls:
            calls[id(call)] = call
            waiting += call.input_tensors
    return list(calls.values())


def _model_giving(model: keras.Model, outputs: Any) -> keras.Model:
    needed = {id(tensor) for call in _calls_behind(outputs) for tensor in call.outputs}
    inputs = [tensor for tensor in model.inputs if id(tensor) in needed]
    return keras.Model(inputs[0] if len(inputs) == 1 else inputs, outputs, name=model.name)


def _before_loss(output: Any) -> Any:
    """The tensor that a layer of the user's hands on untouched, if `output` is such a one."""
    call = _call_behind(output)
    layer, given = call.operation, call.input_tensors
    if len(given) < 2 or len(call.outputs) > 1 or type(layer).__module__.startswith("keras."):
        return output
    with tf.Graph().as_default(), mock.patch.object(layer, "add_loss", create=True):
        stand_ins = {id(x): tf.compat.v1.placeholder(x.dtype, x.shape) for x in given}
        arguments, keywords = call.arguments.fill_in(stand_ins)
        try:
            result = layer.call(*arguments, **keywords)
        except Exception:  # Tracing the whole model reports it.
            return output
    return next((x for x in given if stand_ins[id(x)] is result), output)
