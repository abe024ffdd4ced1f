"""Load weights from the older HDF5 layout, which has one list of arrays for each outermost layer."""

from typing import Any

import numpy as np

from edgernn_build.backend import keras
from edgernn_build.converter.loading.model_maker import ModelMaker
from edgernn_build.converter.loading.saved_weights import Group, assign, count_mismatch
from edgernn_build.errors import ConversionError


def load_listed_weights(maker: ModelMaker, model: keras.Model, root: Group) -> None:
    groups = {name: root.made_at(name) for name in root.names("layer_names")}
    saved = {name: [group.array_at(key) for key in group.names("weight_names")] for name, group in groups.items()}
    saved = {name: arrays for name, arrays in saved.items() if arrays}
    parts = maker.parts(model)
    if set(saved) <= {part.name for part in parts}:
        pairs = [(part.layer, saved[part.name]) for part in parts if part.layer and part.name in saved]
    else:  # Weights saved from another build of the model have other names, and Keras pairs them by order.
        layers = [part.layer for part in parts if part.layer and part.layer.weights]
        if len(layers) != len(saved):  # Early Sequential files list a nested model's layers one by one.
            layers = [leaf for leaf in _leaves(maker, model) if leaf.weights]
        if len(layers) != len(saved):
            raise ConversionError(f"there are weights for {len(saved)} layers, and the model has {len(layers)}")
        pairs = list(zip(layers, saved.values()))
    for layer, arrays in pairs:
        _load_layer(_leaves(maker, layer), layer, arrays)


def _load_layer(leaves: list[keras.Layer], layer: keras.Layer, arrays: list[np.ndarray]) -> None:
    """A nested model lists its trainable weights first, except in Keras 2.3, where it goes layer by layer."""
    kinds = ("trainable_weights", "non_trainable_weights")
    orders = [
        list({id(weight): weight for leaf, kind in pairs for weight in getattr(leaf, kind)}.values())
        for pairs in ([(x, kind) for kind in kinds for x in leaves], [(x, kind) for x in leaves for kind in kinds])
    ]
    shapes = [array.shape for array in arrays]
    weights = next((order for order in orders if [tuple(weight.shape) for weight in order] == shapes), orders[0])
    if len(weights) != len(arrays):
        raise count_mismatch(layer, len(weights), len(arrays))
    values = {id(weight): array for weight, array in zip(weights, arrays)}
    for leaf in leaves:
        is_wrapper = isinstance(leaf, keras.layers.Bidirectional)
        for lane in [leaf.forward_layer, leaf.backward_layer] if is_wrapper else [leaf]:
            if isinstance(lane, keras.layers.LSTM | keras.layers.GRU) and lane.cell.use_bias:
                keys = [id(weight) for weight in lane.cell.weights]
                values |= zip(keys, _from_cudnn(lane.cell, *(values[key] for key in keys)))
    for weight in weights:
        assign(layer, weight, values[id(weight)])


def _from_cudnn(cell: Any, kernel: np.ndarray, recurrent: np.ndarray, bias: np.ndarray) -> list[np.ndarray]:
    """CuDNNLSTM and CuDNNGRU kept two biases end to end, and each gate's matrix as [unit, input]."""
    width = cell.kernel.shape[1]
    if bias.shape != (2 * width,) or kernel.shape != tuple(cell.kernel.shape):
        return [kernel, recurrent, bias]
    matrices = [
        np.hstack([gate.reshape(cell.units, -1).T for gate in np.hsplit(matrix, width // cell.units)])
        for matrix in (kernel, recurrent)
    ]
    biases = bias.reshape(2, width)
    return [*matrices, biases if len(cell.bias.shape) == 2 else biases.sum(axis=0)]


def _leaves(maker: ModelMaker, layer: keras.Layer) -> list[keras.Layer]:
    if isinstance(layer, keras.layers.TimeDistributed):
        return _leaves(maker, layer.layer)
    if not isinstance(layer, keras.Sequential | keras.Function):
        return [layer]
    return [leaf for part in maker.parts(layer) if part.layer for leaf in _leaves(maker, part.layer)]
