"""The state that a stream's graph takes from the chunk before, and hands to the chunk after."""

from dataclasses import dataclass, field

from edgernn.artifact.graphs import Tensor
from edgernn_build.converter.onnx.builder import Builder


@dataclass
class CarriedState:
    """A layer asks for its states, and later hands back their final values in the same order.

    They are further inputs and outputs of the graph, shaped [1, rows, ...] as the recurrent nodes have them.
    """

    graph: Builder
    tensors: list[Tensor] = field(default_factory=list)
    finals: list[str] = field(default_factory=list)

    def take(self, *shapes: tuple[int, ...]) -> list[str]:
        values = []
        for shape in shapes:
            self.tensors.append(Tensor(f"state_{len(self.tensors)}", "float32", [1, None, *shape]))
            given = self.graph.input([1, "batch", *shape], name=f"edgernn/{self.tensors[-1].name}")
            values.append(self.graph.squeeze(given, 0))
        return values

    def hand_back(self, *values: str) -> None:
        self.finals += [self.graph.unsqueeze(value, 0) for value in values]
