"""Bound the memory and time that a program can demand, in proportion to the size of its artifact.

A model that exceeds a limit still converts: the converter reads its program back, and leaves it to onnxruntime.
"""

from edgernn.artifact.operations import Node
from edgernn.artifact.schema import require

MAX_OPERANDS = 12_000
_MAX_BATCH_COPIES = 16  # constants, padding and states are replicated for each sample of a tile
_REFERENCE_LENGTH = 1024  # the dynamic sequence length at which the work is evaluated
_ELEMENT_COST = 8  # in multiply-adds, for one feature of any operation but a matmul
_MIN_VECTOR_WIDTH = 8


class ProgramBudget:
    """Its methods raise ValueError when a limit is exceeded."""

    def __init__(self, artifact_bytes: int) -> None:
        self._artifact_bytes = artifact_bytes
        self._operand_count = self._value_count = 0

    def charge_node(self, node: Node) -> None:
        """Account for the code and memory that compiling `node` takes. Shared weights count once for each use."""
        self._operand_count += len(node.inputs) + 3 * len(node.settings.sizes)
        _require_at_most(self._operand_count, MAX_OPERANDS, "operands")
        self._value_count += _count_static_values(node)
        _require_at_most(self._value_count, (1 << 25) + 4 * self._artifact_bytes, "weights and buffer elements")

    def check_run_cost(self, nodes: list[Node], outputs: list[Node]) -> None:
        """Bound the work and the output size for one sample."""
        input_length = max(_get_length(node, _REFERENCE_LENGTH) for node in nodes if node.op == "input")
        max_work = (1 << 32) + max(input_length, _REFERENCE_LENGTH) * ((1 << 18) + 2 * self._artifact_bytes)
        work = sum(_get_length(node, _REFERENCE_LENGTH) * _estimate_timestep_work(node) for node in nodes)
        _require_at_most(work, max_work, "multiply-adds for one sample")
        # The probes hold the outputs of at least one sample, so large outputs come with a large artifact.
        output_size = sum(_get_length(node, 1) * node.width for node in outputs)
        _require_at_most(output_size, (1 << 24) + 4 * self._artifact_bytes, "output elements for one sample")


def _require_at_most(count: int, limit: int, unit: str) -> None:
    require(count <= limit, f"the program needs {count:,} {unit}, and the limit is {limit:,}")


def _get_length(node: Node, dynamic_length: int) -> int:
    return node.steps.evaluate(dynamic_length) if node.steps else 1


def _count_static_values(node: Node) -> int:
    replicated = node.width if node.op in ("constant", "state") else 0
    if node.op == "window":
        history_length = node.settings.before if node.settings.padding == "carried" else 0
        replicated = (1 + history_length) * max(node.inputs[0].width, _MIN_VECTOR_WIDTH)
    return node.width + _MAX_BATCH_COPIES * replicated + (node.weights.values.size if node.weights else 0)


def _estimate_timestep_work(node: Node) -> int:
    """In multiply-adds."""
    input_width, width = node.inputs[0].width if node.inputs else 0, max(node.width, _MIN_VECTOR_WIDTH)
    match node.op:
        case "product":
            return (input_width + _ELEMENT_COST) * width
        case "lookup":
            return _ELEMENT_COST * input_width * width
        case "window":
            return _ELEMENT_COST * node.settings.size * max(input_width, _MIN_VECTOR_WIDTH)
        case "reduce":
            return _ELEMENT_COST * max(input_width, _MIN_VECTOR_WIDTH)
        case "slice":
            return 0
    return _ELEMENT_COST * width
