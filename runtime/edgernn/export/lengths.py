"""Map the sequence lengths of a program to the single `steps` parameter of an exported function."""

from dataclasses import replace

from edgernn.artifact.manifest import Manifest
from edgernn.artifact.operations import Node, Steps, in_order, make
from edgernn.artifact.program import Program
from edgernn.errors import ArtifactError, EdgeRNNError
from edgernn.limits import MAX_STEPS


def normalize_lengths(manifest: Manifest, program: Program) -> tuple[Program, range]:
    """Return an equivalent program whose only dynamic length has index 0, and the valid values of `steps`.

    A program accepts any length for an input that can stream, even where the model fixes it. Such an input keeps its
    dynamic length only if all sequences have that fixed length, which is then the only valid `steps`.
    """
    fixed_lengths: dict[int, int] = {}
    min_lengths: dict[int, int] = {}
    for tensor, spec in zip(manifest.inputs, program.inputs):
        if spec.steps is None or (base := spec.steps.base) is None:
            continue
        min_lengths[base] = max(min_lengths.get(base, 1), tensor.min_steps)
        if (length := tensor.shape[1]) and fixed_lengths.setdefault(base, length) != length:
            raise EdgeRNNError(
                f"input {tensor.name!r} has {length} timesteps, but is combined with an input of {fixed_lengths[base]}"
            )
    if dynamic_bases := min_lengths.keys() - fixed_lengths.keys():
        step_range = range(max(min_lengths[base] for base in dynamic_bases), MAX_STEPS + 1)
    else:
        declared = (
            fixed_lengths[x.steps.base] if x.steps.base is not None else x.steps.offset
            for x in program.inputs
            if x.steps
        )
        first_length = next(declared, 1)
        step_range = range(first_length, first_length + 1)
        if set(fixed_lengths.values()) == {first_length}:
            fixed_lengths = {}

    def normalize_length(steps: Steps | None) -> Steps | None:
        if steps is None or steps.base is None:
            return steps
        return Steps(None, fixed_lengths[steps.base]) if steps.base in fixed_lengths else Steps(0)

    inputs = [replace(spec, steps=normalize_length(spec.steps)) for spec in program.inputs]
    try:
        outputs = substitute_inputs(program.outputs, [spec.node(index) for index, spec in enumerate(inputs)])
    except ValueError as error:
        raise ArtifactError(
            f"the program does not fit the manifest's lengths ({error}); rebuild the artifact"
        ) from None
    return Program(inputs, outputs, program.output_shapes), step_range


def substitute_inputs(outputs: list[Node], input_nodes: list[Node]) -> list[Node]:
    """Rebuild the graph of `outputs` with `input_nodes[index]` for each input, inferring the shapes again."""
    rebuilt: dict[Node, Node] = {}
    for node in in_order(outputs):
        if node.op == "input":
            rebuilt[node] = input_nodes[node.settings.index]
        else:
            rebuilt[node] = make(node.op, [rebuilt[source] for source in node.inputs], node.settings, node.weights)
    return [rebuilt[output] for output in outputs]
