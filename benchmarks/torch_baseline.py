"""A sequential Keras model on cuDNN through PyTorch, in float32 with TF32 off, from host array to host array."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from keras_layers import KerasLayer
from torch.nn import functional

DEVICE = "cuda"
TensorFunction = Callable[[torch.Tensor], torch.Tensor]
RecurrentFunction = Callable[[torch.Tensor, torch.Tensor | None], torch.Tensor]

_ACTIVATIONS: dict[object, TensorFunction] = {
    "linear": lambda x: x,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "softmax": partial(torch.softmax, dim=-1),
}
# The module, and the Keras index of each of its gates.
_RECURRENT_MODULES = {
    "LSTM": (torch.nn.LSTM, [0, 1, 2, 3]),
    "GRU": (torch.nn.GRU, [1, 0, 2]),
    "SimpleRNN": (torch.nn.RNN, [0]),
}

torch.backends.cudnn.allow_tf32 = False
torch.backends.cuda.matmul.allow_tf32 = False
torch.set_grad_enabled(False)


class TorchModel:
    """Masked ids must be padded at the end. Raises NotImplementedError for an unsupported layer."""

    def __init__(self, layers: list[KerasLayer]) -> None:
        self._is_masked = bool(layers[0].config.get("mask_zero"))
        self._functions = [_create_layer_function(layer, self._is_masked) for layer in layers]

    def run_eagerly(self, x: np.ndarray) -> np.ndarray:
        return self._apply_layers(torch.from_numpy(x).to(DEVICE)).cpu().numpy()

    def capture_graph(self, example: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return `run_eagerly` as a CUDA graph, for any input with the shape of `example`."""
        self.run_eagerly(example)  # cuDNN and cuBLAS cannot be initialized during capture
        input_buffer, graph = torch.from_numpy(example).to(DEVICE), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output_buffer = self._apply_layers(input_buffer)

        def replay_graph(x: np.ndarray) -> np.ndarray:
            input_buffer.copy_(torch.from_numpy(x))
            graph.replay()
            return output_buffer.cpu().numpy()

        return replay_graph

    def _apply_layers(self, x: torch.Tensor) -> torch.Tensor:
        lengths = (x != 0).sum(1) if self._is_masked else None
        for function in self._functions:
            x = function(x, lengths)
        return x


def _create_layer_function(layer: KerasLayer, is_masked: bool) -> RecurrentFunction:
    if layer.class_name in _RECURRENT_MODULES:
        return _create_masked_recurrence(layer) if is_masked else _create_recurrence(layer)
    weights, config = [torch.from_numpy(weight).to(DEVICE) for weight in layer.weights], layer.config
    match layer.class_name:
        case "Embedding":
            return lambda x, _: functional.embedding(x, weights[0])
        case "Dense":
            kernel = weights[0].T.contiguous()
            return lambda x, _: _ACTIVATIONS[config["activation"]](functional.linear(x, kernel, weights[1]))
        case "Conv1D":
            kernel = weights[0].permute(2, 1, 0).contiguous()
            return lambda x, _: _ACTIVATIONS[config["activation"]](functional.conv1d(x.mT, kernel, weights[1]).mT)
        case "BatchNormalization":
            gamma, beta, mean, variance = weights
            return lambda x, _: functional.batch_norm(x.mT, mean, variance, gamma, beta, eps=config["epsilon"]).mT
        case "MaxPooling1D":
            return lambda x, _: functional.max_pool1d(x.mT, config["pool_size"]).mT
        case "RepeatVector":
            return lambda x, _: x[:, None].expand(-1, config["n"], -1)
    raise NotImplementedError(f"there is no PyTorch baseline for {layer.class_name}")


def _create_recurrent_module(class_name: str, weights: list[np.ndarray]) -> torch.nn.RNNBase:
    """`weights` holds the kernel, recurrent kernel and bias of each direction."""
    module_class, gate_order = _RECURRENT_MODULES[class_name]
    module = module_class(len(weights[0]), len(weights[1]), batch_first=True, bidirectional=len(weights) > 3)
    for direction, parameters in enumerate(module.all_weights):
        kernel, recurrent_kernel, bias = weights[3 * direction : 3 * direction + 3]
        biases = bias if bias.ndim == 2 else (bias, np.zeros_like(bias))
        for parameter, weight in zip(parameters, (kernel.T, recurrent_kernel.T, *biases)):
            gates = np.split(weight, len(gate_order))
            parameter.copy_(torch.from_numpy(np.concatenate([gates[index] for index in gate_order])))
    return module.to(DEVICE).eval()


def _create_recurrence(layer: KerasLayer) -> RecurrentFunction:
    module = _create_recurrent_module(layer.class_name, layer.weights)

    def run_recurrence(x: torch.Tensor, _: torch.Tensor | None) -> torch.Tensor:
        sequence, states = module(x)
        if layer.config["return_sequences"]:
            return sequence
        hidden_state = states[0] if layer.class_name == "LSTM" else states
        return hidden_state.transpose(0, 1).flatten(1)

    return run_recurrence


def _create_masked_recurrence(layer: KerasLayer) -> RecurrentFunction:
    """Each direction runs over the padding too, since a CUDA graph would fix the lengths of a packed sequence."""
    starts = range(0, len(layer.weights), 3)
    modules = [_create_recurrent_module(layer.class_name, layer.weights[start : start + 3]) for start in starts]

    def run_recurrence(x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        samples, timesteps = (torch.arange(size, device=DEVICE) for size in x.shape[:2])
        sequences = [modules[0](x)[0]]
        if len(modules) > 1:
            reversed_indices = samples[:, None], (lengths[:, None] - 1 - timesteps).clamp(min=0)
            sequences.append(modules[1](x[reversed_indices])[0])
        if not layer.config["return_sequences"]:
            return torch.cat([sequence[samples, lengths - 1] for sequence in sequences], -1)
        if len(modules) == 1:
            return sequences[0]
        return torch.cat([sequences[0], sequences[1][reversed_indices]], -1) * (timesteps < lengths[:, None])[..., None]

    return run_recurrence
