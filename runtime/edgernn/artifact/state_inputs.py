"""Find the inputs of a program that determine an initial state, which a stream reads only in its first call."""

from dataclasses import dataclass

from edgernn.artifact.operations import in_order
from edgernn.artifact.program import Program


@dataclass(frozen=True)
class StateInputs:
    indices: list[int]
    are_complete_state: bool = False
    """Whether they are all of the state that a stream carries, so that restarting from them discards nothing else."""


def find_state_inputs(program: Program) -> StateInputs:
    nodes = in_order(program.outputs)
    carried_recurrences = [node for node in nodes if node.op == "recurrence" and node.steps and not node.steps.fixed]
    initializers = [in_order([recurrence.inputs[2]]) for recurrence in carried_recurrences]
    sources = [node for initializer in initializers for node in initializer]
    has_history = any(node.op == "window" and node.settings.padding == "carried" for node in nodes)
    return StateInputs(
        sorted({node.settings.index for node in sources if node.op == "input"}),
        not has_history and all(node.op in ("input", "slice", "concat") for node in sources),
    )
