"""The part of the manifest that says what the compiled kernels can run."""

from dataclasses import dataclass, field

from edgernn.artifact.schema import require

PROGRAM = "program.json"
_MOST_PARTS = 256


@dataclass(frozen=True)
class Part:
    file: str
    """A program, or an ONNX graph for what lies between two programs."""
    inputs: list[int]
    """The model's inputs are numbered first, and then the outputs of each part in turn."""

    @property
    def is_program(self) -> bool:
        return self.file.endswith(".json")


@dataclass(frozen=True)
class Compiled:
    files: list[str] = field(default_factory=list)
    """The files that only the compiled back end reads. With none, nothing is compiled."""
    parts: list[Part] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    layers: list[str] = field(default_factory=list)
    """The recurrent layers that are compiled."""
    obstacle: str | None = "the artifact was written before there were compiled kernels; convert the model again"
    """Why the model is not compiled whole."""

    def __post_init__(self) -> None:
        require(len(self.parts) <= _MOST_PARTS, "it has too many parts")
        require(all(part.file in self.files for part in self.parts), "a part is not among its files")
        require(len({part.file for part in self.parts}) == len(self.parts), "two parts name the same file")
        require(self.obstacle or (len(self.parts) == 1 and self.parts[0].is_program), "it is not one program")

    def describe(self) -> list[str]:
        if self.obstacle is None:
            return ["the whole model"]
        if not self.parts:
            return [f"nothing, because {self.obstacle}"]
        return [f"only {', '.join(self.layers)}; onnxruntime runs the rest", f"because {self.obstacle}"]
