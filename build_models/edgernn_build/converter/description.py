"""What the tracer cuts out of a Keras model and leaves a marker for. The lowerings read only these."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx

DOMAIN = "edgernn"
OPSET = 17  # the first with LayerNormalization, and one that the CUDA kernels take
MAX_FLOAT32_TERMS = 512  # a longer sum is accumulated in float64


@dataclass(frozen=True)
class Activation:
    """By its name in ONNX's recurrent nodes."""

    name: str
    alpha: float | None = None
    beta: float | None = None


TANH, SIGMOID = Activation("Tanh"), Activation("Sigmoid")


@dataclass(frozen=True, eq=False)
class Cell:
    """A built-in cell. Weights are [gate, unit, input], with the gates in ONNX's order."""

    kind: Literal["RNN", "LSTM", "GRU"]
    kernel: np.ndarray
    recurrent: np.ndarray
    bias: np.ndarray
    recurrent_bias: np.ndarray
    activation: Activation = TANH
    gate_activation: Activation = SIGMOID
    reset_after: bool = True

    @property
    def units(self) -> int:
        return int(self.bias.shape[1])

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.units,)

    @property
    def state_shapes(self) -> list[tuple[int, ...]]:
        return [(self.units,)] * (2 if self.kind == "LSTM" else 1)

    @property
    def form(self) -> tuple[Any, ...]:
        """Equal for cells that differ only in the values of their weights."""
        return self.kind, self.kernel.shape, self.activation, self.gate_activation, self.reset_after


@dataclass(frozen=True, eq=False)
class TracedCell:
    """Any other cell. `step` maps (input, *states) to (output, *states)."""

    step: MarkedGraph
    output_shape: tuple[int, ...]
    state_shapes: list[tuple[int, ...]]
    reason: str
    keeps_rows_apart: bool = True


@dataclass(frozen=True, eq=False)
class Recurrence:
    """One pass over a sequence, or two in opposite directions with their outputs side by side.

    Inputs: sequence, then the mask and the initial states if there are any.
    Outputs: the sequence or its last value, then the final states. A sequence is in input order.
    """

    name: str
    kind: str
    cells: tuple[Cell | TracedCell, ...]
    reverse: tuple[bool, ...]
    input_shape: tuple[int, ...]
    returns_sequence: bool
    zeroes_masked_steps: bool = False
    is_masked: bool = False
    mask_input: int | None = None
    """The model input whose padding is the mask, if the runtime can see it there."""
    has_initial_state: bool = False
    is_inner: bool = False
    """It runs within each step of the model's own sequence, under TimeDistributed."""
    lag: int = 0
    """A skewed stack runs this many steps past the end."""
    kept_units: int = 0
    """If not 0, the output is only the last so many units."""


@dataclass(frozen=True, eq=False)
class Lookup:
    table: np.ndarray


@dataclass(frozen=True, eq=False)
class History:
    """Puts in front of a sequence the steps before it, for a causal convolution."""

    steps: int
    features: int


@dataclass(frozen=True, eq=False)
class Normalization:
    scale: np.ndarray
    shift: np.ndarray
    epsilon: float


Marker = Recurrence | Lookup | History | Normalization


@dataclass(frozen=True, eq=False)
class MarkedGraph:
    """An ONNX graph in which each node of `DOMAIN` stands for one of `markers`."""

    graph: onnx.GraphProto
    markers: list[Marker]
    short_reductions: frozenset[str] = frozenset()
    """The names of the sums, means and softmaxes that are known to have few enough terms for float32."""

    def marker_of(self, node: onnx.NodeProto) -> Marker | None:
        if node.domain != DOMAIN:
            return None
        return self.markers[int(onnx.helper.get_node_attr_value(node, "token"))]

    @property
    def recurrences(self) -> list[Recurrence]:
        found = map(self.marker_of, self.graph.node)
        return [marker for marker in found if isinstance(marker, Recurrence)]
