"""Turn a loop of a saved graph back into a recurrent layer of Keras.

The loop's body is not matched by its operations, which differ by release. It is run on random steps, and compared
with each of Keras's own cells that its weights could belong to.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from edgernn_build.backend import keras, tf
from edgernn_build.converter.loading.saved_model.graph import Library, Node, Value, evaluate, nodes_behind
from edgernn_build.errors import ConversionError
from edgernn_build.layers.keras2 import keras2_hard_sigmoid

_GATES = ("sigmoid", keras2_hard_sigmoid, "hard_sigmoid")
_ACTIVATIONS = ("tanh", "relu", *_GATES, "linear", "elu", "selu", "softsign", "softplus", "leaky_relu", "silu", "gelu")
_GATE_COUNTS = {(2, 4): "LSTM", (1, 3): "GRU", (1, 1): "SimpleRNN"}
"""By the number of states, and of gates."""
_SCALES = (0.1, 1, 10) * 4
"""Of the random steps. Large values tell apart activations that agree near zero."""


class Loop:
    """The parts of a loop over time as Keras writes it. Each part is known by its place among the loop's inputs."""

    def __init__(self, node: Node, library: Library) -> None:
        self.node = node
        self.name = node.definition.name.removesuffix("while").strip("/").rpartition("/")[2] or "rnn"
        placeholders = [Value(Node("Argument")) for _ in node.inputs]
        self._arguments, self._body = placeholders, library.inline(node.definition.attr["body"].func.name, placeholders)
        types = [tf.as_dtype(each) for each in node.definition.attr["T"].list.type]
        changed = [place for place, value in enumerate(self._body) if value != placeholders[place]]
        lists = [place for place, value in enumerate(node.inputs) if value.node.op == "TensorListFromTensor"]
        masks = [
            place
            for place in lists
            if node.inputs[place].node.definition.attr["element_dtype"].type == tf.bool.as_datatype_enum
        ]
        sequences = [place for place in lists if place not in masks]
        written = [place for place in changed if self._body[place].node.op == "TensorListSetItem"]
        if len(sequences) != 1 or len(masks) > 1 or len(written) != 1:
            raise self.unreadable()
        self.sequence, self.mask, self.written = sequences[0], masks[0] if masks else None, written[0]
        self._carried = [place for place in changed if types[place].is_floating]
        self.states = self._carried[1:] if masks else self._carried  # With a mask, the last output is carried first.
        self._results = [self._body[self.written].node.inputs[2], *(self._body[place] for place in self.states)]
        self._items = {
            Value(each): placeholders.index(each.inputs[0])
            for each in nodes_behind(self._results)
            if each.op == "TensorListGetItem"
        }
        given = {each for each in nodes_behind(self._results, self._items) if each.op == "Argument"}
        fixed = [
            place for place, value in enumerate(placeholders) if value.node in given and place not in self._carried
        ]
        self._zeros = [place for place in fixed if node.inputs[place].node.op == "ZerosLike"]
        fixed = [place for place in fixed if place not in self._zeros]
        if any(each.op == "Input" for each in nodes_behind(node.inputs[place] for place in fixed)) or not self.states:
            raise self.unreadable()
        self._weights = dict(zip(fixed, evaluate([node.inputs[place] for place in fixed], {})))
        shapes = node.definition.attr["output_shapes"].list.shape
        self._state_shapes = [tf.TensorShape(shapes[place])[1:] for place in self.states]

    @property
    def keeps_every_step(self) -> bool:
        return self._body[self.written].node.inputs[1].array is None

    def unreadable(self) -> ConversionError:
        return ConversionError(
            f"the loop {self.node.definition.name!r} in its graph is not one over the steps of a single sequence, "
            "with fixed weights; save the model as a .keras file"
        )

    def step(self, x: Any, states: list[Any], is_kept: bool = True) -> list[Any]:
        """The output, then the next states. The output before this step is taken to be the first state."""
        mask = tf.fill([tf.shape(x)[0], 1], is_kept)
        known = {item: x if place == self.sequence else mask for item, place in self._items.items()}
        values = self._weights | dict(zip(self._carried, [states[0], *states][-len(self._carried) :]))
        values |= {place: tf.zeros_like(states[0]) for place in self._zeros}
        return evaluate(self._results, known | {self._arguments[place]: value for place, value in values.items()})

    def layer(self, step_shape: tuple[int, ...], **settings: Any) -> keras.layers.RNN:
        """A built layer: one of Keras's own if one gives the same, or else one whose cell runs the loop's body."""
        random = np.random.default_rng(0)
        x, *states = (
            tf.constant(np.array([random.normal(0, scale, shape) for scale in _SCALES], np.float32))
            for shape in (step_shape, *self._state_shapes)
        )
        wanted = self.step(x, states)
        is_zeroed = self.mask is not None and not np.any(self.step(x, states, is_kept=False)[0])
        settings |= {"return_state": True, "zero_output_for_mask": is_zeroed}
        for layer in self._candidates(step_shape, settings):
            output, next_states = layer.cell(x, states)
            found = zip(keras.tree.flatten([output, next_states]), wanted)
            if all(a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-5 * np.abs(b).max()) for a, b in found):
                return layer
        if len(step_shape) != 1 or any(len(each.shape) != 2 for each in wanted):
            raise self.unreadable()
        layer = keras.layers.RNN(_SavedCell(self, [int(each.shape[1]) for each in wanted]), **settings)
        layer.build((None, None, *step_shape))
        return layer

    def _candidates(self, step_shape: tuple[int, ...], settings: dict[str, Any]) -> Iterator[keras.layers.RNN]:
        arrays = [np.asarray(weight) for weight in self._weights.values() if weight.dtype.is_floating]
        units = self._state_shapes[0][-1]
        for kernel, recurrent, *biases in itertools.permutations(arrays) if 2 <= len(arrays) <= 4 else []:
            width = kernel.shape[-1] if kernel.ndim else 0
            kind = _GATE_COUNTS.get((len(self.states), width / units))
            if not kind or kernel.shape != (*step_shape, width) or recurrent.shape != (units, width):
                continue
            bias = np.concatenate([each.ravel() for each in biases]) if biases else np.zeros(0)
            if bias.size not in ((0, width, 2 * width) if kind == "GRU" else (0, width)):
                continue
            forms = [{"reset_after": after} for after in (True, False) if bias.size in (0, width * (1 + after))]
            for form in forms if kind == "GRU" else [{}]:
                make = getattr(keras.layers, kind)
                layer = make(units, use_bias=bool(biases), recurrent_initializer="zeros", **form, **settings)
                layer.build((None, None, *step_shape))
                layer.set_weights([x.reshape(w.shape) for x, w in zip([kernel, recurrent, bias], layer.weights)])
                for activation, gate in itertools.product(_ACTIVATIONS, _GATES[:1] if kind == "SimpleRNN" else _GATES):
                    layer.cell.activation = keras.activations.get(activation)
                    layer.cell.recurrent_activation = keras.activations.get(gate)
                    yield layer


class _SavedCell(keras.layers.Layer):
    def __init__(self, loop: Loop, sizes: list[int]) -> None:
        super().__init__(name="saved_cell")
        self._step, self.output_size, self.state_size = loop.step, sizes[0], sizes[1:]

    def build(self, input_shape: Any) -> None:
        self.built = True

    def call(self, inputs: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        output, *states = self._step(inputs, keras.tree.flatten(states))
        return output, states
