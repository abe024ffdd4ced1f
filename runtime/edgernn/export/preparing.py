"""Make an artifact's program fit for C: its input as floats or int32 ids, in the units that `predict` takes."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from edgernn.artifact.folder import Artifact
from edgernn.artifact.manifest import Manifest
from edgernn.artifact.operations import Node, Settings, Steps, apply, constant, make
from edgernn.artifact.probes import Probe, read_probes
from edgernn.artifact.program import Program, read_program
from edgernn.backends.jit.backend import JitBackend
from edgernn.backends.jit.runner import Runner
from edgernn.errors import ArtifactError, EdgeRNNError
from edgernn.export.lengths import substitute_inputs
from edgernn.features.scaling import Scaling, scalings
from edgernn.kernels.c_entry import SelfTest

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_TELLING_STEPS = 3  # fewer would hardly test a recurrence


def exportable_program(artifact: Artifact) -> Program:
    compiled = artifact.manifest.compiled
    if compiled.obstacle:
        raise EdgeRNNError(f"only a model that is compiled whole can be exported, and {compiled.obstacle}")
    program = read_program(compiled.parts[0].file, artifact.files)
    inputs = [replace(given, dtype="int32" if given.id_count else "float32") for given in program.inputs]
    (before, after), first = scalings(artifact.manifest), artifact.manifest.inputs[0]
    if scales_each_step(artifact.manifest, program) and first.shape[1]:
        inputs[0] = replace(inputs[0], steps=inputs[0].steps and Steps(None, first.shape[1]))
    given = [each.node(index) for index, each in enumerate(inputs)]
    if before:
        given[0] = _scale_input(given[0], before, first.mask_value)
    outputs = substitute_inputs(program.outputs, given)
    if after:
        outputs[0] = _by_column(outputs[0], after, lambda y: y * _along(y, after.scale) + _along(y, after.offset))
    return Program(inputs, outputs, program.output_shapes)


def scales_each_step(manifest: Manifest, program: Program) -> bool:
    """Whether a scaler's columns are what the model reads, or gives, as steps. Such a model runs only whole."""
    widths = math.prod(program.inputs[0].shape), program.outputs[0].width
    return any(scaling and np.size(scaling.scale) > width for scaling, width in zip(scalings(manifest), widths))


def _by_column(node: Node, scaling: Scaling, function: Callable[[Node], Node]) -> Node:
    if np.size(scaling.scale) <= node.width:
        return function(node)
    flat = make("flatten", [node])
    return make("unflatten", [function(flat)], Settings(size=flat.width // node.width))


def _along(node: Node, values: float | np.ndarray) -> Node:
    return constant(np.resize(values, node.width))


def _scale_input(node: Node, scaling: Scaling, mask_value: float | None) -> Node:
    """Build the graph of `Scaling.apply`."""
    scaled = _by_column(node, scaling, partial(_scaled, scaling=scaling, padding=mask_value))
    if scaling.padding_value is None:
        return scaled
    is_padding = make("reduce", [apply("equal", node, scaling.padding_value)], Settings("min"))
    return apply("select", is_padding, scaling.padding_value, scaled)


def _scaled(node: Node, scaling: Scaling, padding: float | None) -> Node:
    """The offset is taken away in two parts, as float32 would round off the small changes of a large level."""
    coarse = np.asarray(scaling.offset, np.float32)
    scaled = (node - _along(node, coarse) - _along(node, scaling.offset - coarse)) / _along(node, scaling.scale)
    if padding is not None:
        # The reading that stands for padding must give the mask's value exactly, though float32 has rounded it.
        scaled = apply("select", apply("equal", node, _along(node, scaling.undo(np.array(padding)))), padding, scaled)
    if scaling.bounds:
        lower, upper = (_along(node, bound.clip(-_FLOAT32_MAX, _FLOAT32_MAX)) for bound in scaling.bounds)
        scaled = apply("min", apply("max", scaled, lower), upper)
    return scaled


def self_test(artifact: Artifact, program: Program) -> SelfTest:
    """A short row of the probes, with what Keras returned for it. It and all probes are replayed here first."""
    probes, backend = read_probes(artifact)[0], JitBackend(artifact)
    backend.replay(probes)
    rows = [
        Probe([x[row : row + 1] for x in probe.inputs], [y[row : row + 1] for y in probe.outputs], probe.tolerance)
        for probe in probes
        for row in range(len(probe.inputs[0]))
    ]

    def lengths(probe: Probe) -> set[int]:
        return {x.shape[1] for x, given in zip(probe.inputs, program.inputs) if given.steps and not given.steps.fixed}

    def drawback(probe: Probe) -> tuple[bool, bool, float, int]:
        x = probe.inputs[0]
        is_short = max(lengths(probe), default=_TELLING_STEPS) < _TELLING_STEPS
        return is_short, bool((x == x.flat[0]).all()), probe.tolerance, x.size

    usable = [row for row in rows if len(lengths(row)) <= 1 and all(np.isfinite(y).all() for y in row.outputs)]
    if not usable:
        raise ArtifactError("the artifact has no probe that a self-test could replay; convert the model again")
    probe = min(usable, key=drawback)
    inputs, outputs = list(probe.inputs), list(probe.outputs)
    tolerances = [probe.tolerance * max(1.0, float(np.abs(y).max())) for y in outputs]
    before, after = scalings(artifact.manifest)
    if before:
        x, *other_inputs = probe.inputs
        is_padding = before.padding_value is not None and before.find_padding(x)
        clipped = np.where(is_padding, x, before.clip(x)).astype(x.dtype)
        inputs[0] = np.where(is_padding, x, before.undo(x)).astype(np.float32)
        rounded = before.apply(inputs[0]).astype(x.dtype)
        # The expected outputs shift by the effect of clipping, and the tolerances grow by that of float32 rounding.
        runs = [backend.run([variant, *other_inputs]) for variant in (x, clipped, rounded)]
        for index, (exact_output, clipped_output, rounded_output) in enumerate(zip(*runs)):
            if before.bounds:
                outputs[index] = outputs[index] + (clipped_output - exact_output)
            tolerances[index] += float(np.abs(rounded_output - clipped_output).max())
    if after:
        outputs[0] = after.undo(outputs[0])
        tolerances[0] = tolerances[0] * np.abs(after.scale).max() + 2 * np.spacing(np.float32(np.abs(outputs[0]).max()))
    steps = next((x.shape[1] for x, given in zip(inputs, program.inputs) if given.steps), 1)
    inputs = [x.astype(given.dtype) for x, given in zip(inputs, program.inputs)]
    found = Runner(program, None).run(inputs)
    if not found or not all(np.abs(y - z).max() <= most for y, z, most in zip(found, outputs, tolerances)):
        raise EdgeRNNError("the exported code would not give Keras's output, so nothing was written")
    expected = np.concatenate([y.ravel() for y in outputs]).astype(np.float32)
    return SelfTest(inputs, max(lengths(probe), default=steps), expected, np.array(tolerances))
