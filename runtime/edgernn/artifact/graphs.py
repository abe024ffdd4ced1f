"""The part of the manifest that describes the inputs, the outputs and the ONNX graphs between them."""

from dataclasses import dataclass, field, replace
from typing import Literal

from edgernn.artifact.schema import require

Padding = Literal["none", "trailing", "any"]
DType = Literal["float32", "float64", "float16", "int64", "int32", "int16", "int8", "uint8", "uint16", "bool"]


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: DType
    shape: list[int | None]
    id_count: int | None = None
    mask_value: float | None = None
    text: bool = False
    min_steps: int = 1

    def __post_init__(self) -> None:
        require(all(size is None or 0 < size < 2**31 for size in self.shape), "a size is out of range")
        require(self.mask_value is None or len(self.shape) >= 2, "a masked input needs a time axis")

    def with_steps(self, steps: int | None) -> Tensor:
        return replace(self, shape=[None, steps, *self.shape[2:]])


def with_open_time(tensors: list[Tensor], indices: list[int]) -> list[Tensor]:
    return [tensor.with_steps(None) if index in indices else tensor for index, tensor in enumerate(tensors)]


@dataclass(frozen=True)
class Graph:
    """A graph, and the inputs for which it is right."""

    file: str
    lowering: str
    padding: Padding = "any"
    min_rows: int = 1
    max_rows: int | None = None
    cuda: bool = False


@dataclass(frozen=True)
class Batching:
    """How a batch may be cut up, and a rough cost model in microseconds to decide where."""

    chunk_rows: int
    step_cost: float
    row_step_cost: float
    trim: Literal["masked", "leading-zeros"] | None = None

    def __post_init__(self) -> None:
        require(self.chunk_rows > 0 and self.step_cost > 0 and self.row_step_cost > 0, "a cost is not positive")
        # Format 1 could cut leading zeros, for graphs that take any tail of a sequence. The whole is a tail too.
        if self.trim == "leading-zeros":
            object.__setattr__(self, "trim", None)


@dataclass(frozen=True)
class Streaming:
    """Graphs that take and return the state, or else why there are none."""

    graphs: list[Graph] = field(default_factory=list)
    states: list[Tensor] = field(default_factory=list)
    sequence_inputs: list[int] = field(default_factory=list)
    sequence_outputs: list[int] = field(default_factory=list)
    refusal: str | None = None


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    lowering: str
    reason: str | None = None
    """Why it is a loop and not one of ONNX's recurrent nodes."""
    cudnn_obstacle: str | None = None


@dataclass(frozen=True)
class Checks:
    """Where the comparison with Keras was less strict than usual, and why."""

    dropped: list[str] = field(default_factory=list)
    """Each probe that could prove nothing."""
    widened: list[str] = field(default_factory=list)
    """Each probe that was allowed more than the usual tolerance."""
