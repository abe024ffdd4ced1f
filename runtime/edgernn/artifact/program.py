"""program.json: a model as a list of operations, for the compiled kernels. It is data, and is not trusted."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from edgernn.artifact.graphs import DType
from edgernn.artifact.operations import MAX_WIDTH, Node, Settings, Steps, Weights, in_order, make, states_of
from edgernn.artifact.program_limits import ProgramBudget
from edgernn.artifact.schema import from_json, parse_json, require
from edgernn.errors import ArtifactError
from edgernn.limits import MAX_STEPS

MOST_OPERATIONS = 4000
_MOST_TENSORS = 64


@dataclass(frozen=True)
class Input:
    dtype: DType
    shape: list[int]
    """Of one step, or of the whole row if it has no steps."""
    steps: Steps | None = None
    id_count: int | None = None

    def __post_init__(self) -> None:
        _check_shape(self.shape)
        require(self.id_count is None or 0 < self.id_count <= MAX_WIDTH, "id_count is out of range")
        if self.steps:
            is_open = self.steps.base in range(_MOST_TENSORS) and self.steps.offset == 0
            require(self.steps.stride == 1 and (is_open or 0 < (self.steps.fixed or 0) <= MAX_STEPS), "steps is wrong")

    def node(self, index: int) -> Node:
        return Node("input", (), math.prod(self.shape), self.steps, Settings(index=index))


@dataclass(frozen=True)
class Padding:
    """The value that fills the masked steps of a program's only input."""

    value: float
    is_ignored: bool
    """Cutting masked steps off changes no output."""


@dataclass(frozen=True)
class Program:
    inputs: list[Input]
    outputs: list[Node]
    output_shapes: list[list[int]]
    padding: Padding | None = None

    def __post_init__(self) -> None:
        require(0 < len(self.inputs) <= _MOST_TENSORS, "it has too few or too many inputs")
        require(0 < len(self.outputs) <= _MOST_TENSORS, "it has too few or too many outputs")
        for base in (x.steps.base for x in self.inputs if x.steps and x.steps.base is not None):
            require(base < len(self.inputs), f"steps.base={base} is not less than the input count {len(self.inputs)}")
        for output, shape in zip(self.outputs, self.output_shapes, strict=True):
            _check_shape(shape)
            require(output.width == math.prod(shape) and not states_of(output), "an output does not fit its shape")
        if self.padding:
            require(len(self.inputs) == 1 and self.inputs[0].steps, "padding needs one input, a sequence")
            # Rows are then run at lengths that nothing has checked, so no size may depend on the length.
            lengths = {node.steps for node in in_order(self.outputs) if node.steps and not node.steps.fixed}
            can_be_cut = lengths == {Steps(0)} and not any(output.steps in lengths for output in self.outputs)
            require(can_be_cut or not self.padding.is_ignored, "its padding cannot be cut")


@dataclass(frozen=True)
class StoredArray:
    """Little-endian numbers inside another file of the artifact."""

    file: str
    offset: int
    dtype: Literal["float32", "float16", "int8"]
    shape: list[int]
    axes: list[int]
    """The order that the stored axes are put in."""

    def read(self, files: dict[str, bytes]) -> np.ndarray:
        require(self.file in files and self.offset >= 0, "its weights are not in the artifact")
        require(0 < len(self.shape) <= 4 and min(self.shape) > 0, "its weights have an impossible shape")
        dtype, count = np.dtype(self.dtype), math.prod(self.shape)
        require(self.offset + count * dtype.itemsize <= len(files[self.file]), f"its weights overrun {self.file}")
        require(sorted(self.axes) == list(range(len(self.shape))), "the order of its axes is wrong")
        array = np.frombuffer(files[self.file], dtype, count, self.offset).reshape(self.shape).transpose(self.axes)
        return array.reshape(-1, array.shape[-1]) if array.ndim > 2 else array


@dataclass(frozen=True)
class StoredOperation:
    op: str
    inputs: list[int] = field(default_factory=list)
    """The program's inputs are numbered first, and then its operations."""
    settings: Settings = field(default_factory=Settings)
    weights: StoredArray | None = None
    scales: StoredArray | None = None


@dataclass(frozen=True)
class StoredProgram:
    inputs: list[Input]
    operations: list[StoredOperation]
    outputs: list[int]
    output_shapes: list[list[int]]
    padding: Padding | None = None


def read_program(file: str, files: dict[str, bytes]) -> Program:
    """Check every shape against its neighbours and the bytes that hold its weights, and bound the total cost."""
    stored = from_json(StoredProgram, parse_json(files[file], file), file)
    nodes = [given.node(index) for index, given in enumerate(stored.inputs)]
    place = file
    try:
        require(len(stored.operations) <= MOST_OPERATIONS, "it has too many operations")
        budget = ProgramBudget(sum(map(len, files.values())))
        for number, operation in enumerate(stored.operations):
            place = f"{file}: operations[{number}]"
            nodes.append(
                make(operation.op, _picked(nodes, operation.inputs), operation.settings, _weights(operation, files))
            )
            budget.charge_node(nodes[-1])
        place = file
        stepped = [node.inputs[0] for node in nodes if node.op == "recurrence"]
        require(len(set(stepped)) == len(stepped), "two recurrences share a state")
        program = Program(stored.inputs, _picked(nodes, stored.outputs), stored.output_shapes, stored.padding)
        budget.check_run_cost(nodes, program.outputs)
        return program
    except ValueError as error:
        raise ArtifactError(f"{place} is malformed ({error}); rebuild the artifact") from None


def _picked(nodes: list[Node], numbers: list[int]) -> list[Node]:
    require(all(0 <= number < len(nodes) for number in numbers), "it reads a value that does not come before it")
    return [nodes[number] for number in numbers]


def _weights(operation: StoredOperation, files: dict[str, bytes]) -> Weights | None:
    require(operation.scales is None or operation.scales.dtype == "float32", "its scales are not float32")
    if operation.weights is None:
        return None
    return Weights(operation.weights.read(files), operation.scales.read(files) if operation.scales else None)


def _check_shape(shape: list[int]) -> None:
    require(len(shape) <= 8 and all(size > 0 for size in shape) and math.prod(shape) <= MAX_WIDTH, "a shape is wrong")
