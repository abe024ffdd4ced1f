"""Export an artifact for one target. Everything is made in memory first, so a refusal writes nothing."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgernn.artifact.folder import Artifact
from edgernn.artifact.manifest import TOKENIZER, Manifest, checksum
from edgernn.artifact.operations import in_order
from edgernn.artifact.program import Program
from edgernn.artifact.window import choose_window_length, is_stateful, report_unknown_statefulness
from edgernn.errors import EdgeRNNError
from edgernn.export.header import MARK, c_identifier, header
from edgernn.export.lengths import normalize_lengths
from edgernn.export.preparing import exportable_program, scales_each_step, self_test
from edgernn.export.system_headers import avoid_system_header
from edgernn.export.targets import format_target
from edgernn.export.web import find_linker, web_files
from edgernn.features.scaling import scalings
from edgernn.features.tokenizer import Tokenizer
from edgernn.kernels.c_entry import Interface, ObjectFile
from edgernn.kernels.targets import Target
from edgernn.staging import replace_files


@dataclass(frozen=True)
class Export:
    files: dict[str, bytes]
    code_bytes: int
    constant_bytes: int
    """The weights, and the self-test's row."""
    state_bytes: int | None
    """None if the model cannot stream."""
    window_length: int | None
    """None if a stream carries its state."""
    scratch_bytes: int
    scratch_bytes_a_step: int
    multiply_adds_a_step: int
    multiply_adds_once: int


def export(artifact: Artifact, target: Target, stateful: bool | None = None) -> Export:
    """`stateful` is as for `Model.stream`."""
    manifest, is_web = artifact.manifest, target.architecture == "wasm32"
    program, step_range = normalize_lengths(manifest, exportable_program(artifact))
    if is_web:
        find_linker()
    can_carry_state, window = _choose_streaming(artifact, program, step_range, stateful)
    if window and stateful is None:
        report_unknown_statefulness(manifest, window)
    name = c_identifier(manifest.name)
    interface = Interface(
        name=name if is_web else avoid_system_header(name),
        fewest_steps=step_range[0],
        most_steps=step_range[-1],
        streams=can_carry_state,
        window=window,
        input_limit=_compute_input_limit(manifest),
        model_digest=checksum(manifest.to_bytes()),
        self_test=self_test(artifact, program),
    )
    if is_web:  # The wrapper slides the window, and its `stream.run` needs a step that carries the state.
        made = ObjectFile(program, target, replace(interface, window=None))
        files = web_files(artifact, program, interface, made)
    else:
        if window and not _can_slide_window(program, interface):
            interface = replace(interface, streams=False, window=None)
        made = ObjectFile(program, target, interface)
        text = header(manifest, program, interface, made, format_target(target))
        files = {f"{interface.name}.h": text.encode(), f"{interface.name}.o": made.content}
    return Export(
        files,
        made.code_bytes,
        made.constant_bytes,
        made.state_bytes,
        interface.window,
        made.scratch_bytes,
        made.scratch_bytes_a_step,
        *_multiply_adds(program),
    )


def write(files: dict[str, bytes], output_directory: Path) -> None:
    """Replace an earlier export whole or not at all. The mark in the header or wrapper identifies its files."""
    marked_name = next(name for name, data in files.items() if MARK.encode() in data[:100])
    marked_path, paths = output_directory / marked_name, [output_directory / name for name in files]
    try:
        is_export = marked_path.is_file() and MARK.encode() in marked_path.read_bytes()[:100]
        if not is_export and (conflict := next(filter(Path.exists, paths), None)):
            raise EdgeRNNError(f"{conflict} was not written by an export; move it away, or name another directory")
        output_directory.mkdir(parents=True, exist_ok=True)
        # The marked file goes first, so that a killed process leaves no file that would block the next export.
        replace_files(output_directory, {marked_name: files[marked_name]} | files)
    except OSError as error:
        raise EdgeRNNError(
            f"cannot write the export to {output_directory}: {error.strerror or error}; its files are unchanged"
        ) from error


def _choose_streaming(
    artifact: Artifact, program: Program, step_range: range, stateful: bool | None
) -> tuple[bool, int | None]:
    """Return whether the program can carry its state, and the length of the stream's window if it has one."""
    manifest, rules = artifact.manifest, artifact.files.get(TOKENIZER)
    window = choose_window_length(manifest, Tokenizer.from_bytes(rules).rules.length if rules else None, stateful)
    is_dynamic = [spec.steps.fixed is None for spec in program.inputs if spec.steps]
    can_carry_state = any(is_dynamic) and not manifest.streaming.refusal and not scales_each_step(manifest, program)
    if not is_stateful(manifest, stateful):
        # An input with a dynamic length has a fixed one if the model combines it with a fixed-length input.
        is_length_implied = can_carry_state and len(step_range) == 1
        return can_carry_state, window or (step_range[0] if is_length_implied else None)
    can_carry_state &= all(is_dynamic)  # the layers that read a fixed-length input restart in every call
    if stateful and not can_carry_state:
        raise EdgeRNNError(
            "the exported model cannot carry its state, because its inputs have different sequence lengths or its "
            "scaler depends on the timestep; omit --stateful"
        )
    return can_carry_state, None


def _can_slide_window(program: Program, interface: Interface) -> bool:
    """Whether every sequence input has the window's length, and the result fits in NAME_OUTPUT_SIZE(1) floats."""
    lengths = {spec.steps.fixed or interface.window for spec in program.inputs if spec.steps}
    has_dynamic_output = any(output.steps and not output.steps.fixed for output in program.outputs)
    is_valid_length = interface.window in range(interface.fewest_steps, interface.most_steps + 1)
    return lengths == {interface.window} and is_valid_length and (interface.streams or not has_dynamic_output)


def _compute_input_limit(manifest: Manifest) -> float:
    """Return the magnitude below which a value of the first input stays finite in float32 while it is scaled."""
    scaling = scalings(manifest)[0]
    if scaling is None:
        return np.inf
    max_scaled = float(np.finfo(np.float32).max) * (1 - 1e-6)  # with a margin for rounding
    return float(np.min(max_scaled * np.minimum(np.abs(scaling.scale), 1) - np.abs(scaling.offset)))


def _multiply_adds(program: Program) -> tuple[int, int]:
    """Of the products at each step, and of those done once a call."""
    products = [node for node in in_order(program.outputs) if node.op == "product"]
    stepwise = sum(node.inputs[0].width * node.width for node in products if node.steps)
    return stepwise, sum(node.inputs[0].width * node.width for node in products) - stepwise
