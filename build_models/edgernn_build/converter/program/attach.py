"""Add what the compiled kernels need to an artifact whose ONNX graphs have been checked."""

from dataclasses import replace

import numpy as np

from edgernn.artifact.compiled import PROGRAM, Compiled, Part
from edgernn.artifact.folder import Artifact
from edgernn.artifact.graphs import Tensor
from edgernn.artifact.operations import Steps
from edgernn.artifact.probes import Probe
from edgernn.artifact.program import Input, Padding, Program
from edgernn.backends.jit.backend import JitBackend
from edgernn.errors import ArtifactError, DeviceError
from edgernn_build.converter.onnx.graph_files import serialised
from edgernn_build.converter.program.parts import Piece, split
from edgernn_build.converter.program.storage import ProgramWriter
from edgernn_build.converter.program.translation import NotCompiledError, translate
from edgernn_build.converter.tracing.trace import Traced


def with_program(artifact: Artifact, traced: Traced, probes: list[Probe]) -> Artifact:
    """If the kernels differ from Keras on any of `probes`, the artifact says so and runs on onnxruntime."""
    compiled = _unchecked(artifact, traced, probes[0].inputs)
    if not compiled.manifest.compiled.parts:
        return compiled
    try:
        error = max(JitBackend(compiled).replay(probes), artifact.manifest.parity_error)
    except DeviceError:  # This machine may not run generated code. One that does replays the probes at load.
        return compiled
    except ArtifactError as failure:
        return _with(artifact, Compiled(obstacle=str(failure)))
    return replace(compiled, manifest=replace(compiled.manifest, parity_error=error))


def whole_program(traced: Traced) -> Program:
    """Two sequences may have lengths of their own, unless the model combines them step by step."""
    first = traced.inputs[0]
    is_padded = len(traced.inputs) == 1 and isinstance(first.mask_value, float) and bool(traced.sequence_inputs)
    padding = Padding(first.mask_value or 0.0, traced.ignores_padding) if is_padded else None
    try:
        return translate(traced.marked, _inputs(traced, share_a_length=False), padding)
    except NotCompiledError:
        if len(traced.sequence_inputs) < 2:
            raise
        return translate(traced.marked, _inputs(traced, share_a_length=True), padding)


def _inputs(traced: Traced, share_a_length: bool) -> list[Input]:
    is_opened = traced.ignores_padding or not traced.stream_refusal  # the graph was traced for any length

    def steps_of(index: int, tensor: Tensor) -> Steps | None:
        # A convolution reads steps too, though no recurrent layer shows it.
        is_convolved = not is_opened and len(tensor.shape) > (1 if tensor.id_count else 2) and tensor.shape[1] != 1
        if index not in traced.sequence_inputs and not is_convolved:
            return None
        if tensor.shape[1] and not is_opened:
            return Steps(None, tensor.shape[1])
        return Steps(0 if share_a_length else traced.sequence_inputs.index(index))

    inputs = []
    for index, tensor in enumerate(traced.inputs):
        steps = steps_of(index, tensor)
        try:
            inputs.append(
                Input(tensor.dtype, [size or 0 for size in tensor.shape[2 if steps else 1 :]], steps, tensor.id_count)
            )
        except ValueError:
            raise NotCompiledError(f"input {tensor.name!r} has an open axis besides time, or is too large") from None
    return inputs


def _unchecked(artifact: Artifact, traced: Traced, example: list[np.ndarray]) -> Artifact:
    graph = traced.marked.graph
    names, results = [value.name for value in graph.input], [value.name for value in graph.output]
    try:
        pieces, obstacle = [Piece(list(names), results, whole_program(traced))], None
        layers = [recurrence.name for recurrence in traced.marked.recurrences]
    except NotCompiledError as error:
        (pieces, layers), obstacle = split(traced.marked, example), str(error)
    if not pieces:
        return _with(artifact, Compiled(obstacle=obstacle))
    graphs = {file: artifact.files[file] for file in artifact.manifest.graph_files}
    writer, files, parts = ProgramWriter(graphs), {}, []
    for number, piece in enumerate(pieces, 1):
        if isinstance(piece.content, Program):
            file = f"part-{number}.json" if obstacle else PROGRAM
            writer.write(file, piece.content)
        else:
            file = f"part-{number}.onnx"
            files[file] = serialised(piece.content, graphs)
        parts.append(Part(file, list(map(names.index, piece.inputs))))
        names += piece.outputs
    files |= writer.files
    outputs = list(map(names.index, results))
    return _with(artifact, Compiled(list(files), parts, outputs, list(dict.fromkeys(layers)), obstacle), files)


def _with(artifact: Artifact, compiled: Compiled, files: dict[str, bytes] | None = None) -> Artifact:
    return Artifact(replace(artifact.manifest, compiled=compiled), artifact.files | (files or {}))
