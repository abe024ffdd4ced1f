"""A linear-chain conditional random field that gives what the CRF layer of keras-contrib gave at inference.

Scores are energies: the best path of tags has the lowest sum.
"""

from collections.abc import Callable
from typing import Any

from edgernn_build.backend import keras, tf

_Step = Callable[[Any, Any], tuple[Any, Any]]
_TIE = 1e-5
"""Energies this close differ only by rounding, which varies by processor. The first tag wins, as in an exact tie."""


class _StepCell(keras.layers.Layer):
    """A function from a step's input and the state to its output and the next state, as a cell."""

    def __init__(self, step: _Step, state_size: int) -> None:
        super().__init__(name="crf_step")
        self.step, self.state_size, self.output_size = step, state_size, state_size

    def build(self, input_shape: Any) -> None:
        self.built = True

    def call(self, inputs: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        output, state = self.step(inputs, states[0])
        return output, [state]


@keras.saving.register_keras_serializable("edgernn")
class ContribCRF(keras.layers.Layer):
    """Gives the best path, one-hot, if `test_mode` is "viterbi", and else each tag's probability at each step."""

    def __init__(
        self,
        units: int,
        test_mode: str = "viterbi",
        use_boundary: bool = True,
        use_bias: bool = True,
        activation: Any = None,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.units, self.test_mode, self.use_boundary, self.use_bias = units, test_mode, use_boundary, use_bias
        self.activation = keras.activations.get(activation)
        self.supports_masking = True
        steps = (self._best_previous, self._follow) if test_mode == "viterbi" else (self._sum_paths, self._sum_paths)
        self.forward_pass, self.backward_pass = (
            keras.layers.RNN(_StepCell(step, units), return_sequences=True, name=f"{self.name}_{direction}")
            for step, direction in zip(steps, ("forward", "backward"))
        )

    def build(self, input_shape: Any) -> None:
        self.kernel = self.add_weight((input_shape[-1], self.units), name="kernel")
        self.chain_kernel = self.add_weight((self.units, self.units), name="chain_kernel")
        self.bias = self.add_weight((self.units,), name="bias") if self.use_bias else 0.0
        if self.use_boundary:
            self.left_boundary = self.add_weight((self.units,), name="left_boundary")
            self.right_boundary = self.add_weight((self.units,), name="right_boundary")

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return (*input_shape[:2], self.units)

    def call(self, inputs: Any, mask: Any = None) -> Any:
        energy = self.activation(tf.matmul(inputs, self.kernel) + self.bias)
        is_masked = mask is not None
        kept = tf.cast(mask, energy.dtype)[:, :, None] if is_masked else tf.ones_like(energy[:, :, :1])
        if self.use_boundary:
            # With a mask, keras-contrib put the right boundary on the padded step before a text: to no effect.
            energy += kept * (1 - _previous(kept)) * self.left_boundary
            energy += 0.0 if is_masked else (1 - _next(kept)) * self.right_boundary
        energy *= kept

        def linked(energy: Any, kept: Any) -> Any:
            """Each step's energies, and 1 if it leads on to another. With no mask, even the last step does."""
            return tf.concat([energy, kept * _next(kept) if is_masked else kept], axis=2)

        forward = self.forward_pass(linked(energy, kept))
        if self.test_mode == "viterbi":
            tables = _reversed(forward)
            start = tf.one_hot(tf.cast(tables[:, 0, 0], tf.int32), self.units)
            path = _reversed(self.backward_pass(tables, initial_state=[start]))
            return tf.clip_by_value(path, 0.0, 1.0)  # It changes nothing, but shows that these are not logits.
        backward = _reversed(self.backward_pass(linked(_reversed(energy), _reversed(kept))))
        # Not the textbook's marginals, in which the two sums have the other sign: these are what it was trained on.
        return tf.nn.softmax(-(_previous(forward) + energy + _next(backward)))

    def _transitions(self, step: Any, carried: Any) -> Any:
        """The energy of each tag now (axis 1) followed by each tag next (axis 2)."""
        return self.chain_kernel * step[:, -1:, None] + (step[:, :-1] + carried)[:, :, None]

    def _best_previous(self, step: Any, lowest: Any) -> tuple[Any, Any]:
        energies = self._transitions(step, lowest)
        lowest = tf.reduce_min(energies, axis=1)
        is_best = tf.cast(energies <= lowest[:, None] + _TIE, step.dtype)
        return tf.cast(tf.argmax(is_best, axis=1), step.dtype), lowest

    def _follow(self, table: Any, next_tag: Any) -> tuple[Any, Any]:
        tag = tf.one_hot(tf.cast(tf.reduce_sum(table * next_tag, axis=1), tf.int32), self.units)
        return tag, tag

    def _sum_paths(self, step: Any, log_sum: Any) -> tuple[Any, Any]:
        scores = -self._transitions(step, -log_sum)
        highest = tf.reduce_max(scores, axis=1)
        log_sum = highest + tf.math.log(tf.reduce_sum(tf.exp(scores - highest[:, None]), axis=1))
        return log_sum, log_sum

    def get_config(self) -> dict[str, Any]:
        settings = {key: getattr(self, key) for key in ("units", "test_mode", "use_boundary", "use_bias")}
        return {**super().get_config(), **settings, "activation": keras.activations.serialize(self.activation)}


def _previous(steps: Any) -> Any:
    return tf.pad(steps, [[0, 0], [1, 0], [0, 0]])[:, :-1]


def _next(steps: Any) -> Any:
    return tf.pad(steps, [[0, 0], [0, 1], [0, 0]])[:, 1:]


def _reversed(steps: Any) -> Any:
    return tf.reverse(steps, [1])
