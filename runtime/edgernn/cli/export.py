"""`edgernn export`."""

from pathlib import Path

import click

from edgernn.artifact.folder import Artifact
from edgernn.cli import FOLDER
from edgernn.errors import EdgeRNNError
from edgernn.extras import format_install_hint
from edgernn.terminal import table

_TARGETS = "host, x86-64-v3, aarch64, armv7, cortex-m4, cortex-m7, riscv32 or wasm."


@click.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.option("--target", help=_TARGETS)
@click.option("-o", "--out", type=FOLDER, required=True, help="The folder for the files.")
@click.option("--triple", help="Any other target, as LLVM names it: riscv32-unknown-elf.")
@click.option("--cpu", help="Its processor, as LLVM names it: cortex-m33.")
@click.option("--features", help="Its features, as LLVM names them: +m,+c.")
@click.option("--stateful", is_flag=True, help="Carry the state past a fixed sequence length, with no sliding window.")
def export(
    folder: Path,
    target: str | None,
    out: Path,
    triple: str | None,
    cpu: str | None,
    features: str | None,
    stateful: bool,
) -> None:
    """Compile a model for C, a microcontroller or the browser."""
    try:
        from edgernn.export import exporting
        from edgernn.export.targets import choose_target, format_target
    except ModuleNotFoundError as error:
        raise EdgeRNNError(
            f"export needs the jit extra ({error.name} is missing): {format_install_hint('jit')}"
        ) from error
    artifact, chosen_target = Artifact.read(folder), choose_target(target, triple, cpu, features)
    made = exporting.export(artifact, chosen_target, stateful or None)
    exporting.write(made.files, out)
    code, constants = made.code_bytes, made.constant_bytes
    growth = f", and {made.scratch_bytes_a_step:,} more for each step" if made.scratch_bytes_a_step else ""
    rows = [["wrote" * (number == 0), str(out / name)] for number, name in enumerate(made.files)]
    rows += [
        ["target", format_target(chosen_target)],
        ["flash", f"{code + constants:,} bytes: {code:,} of code, {constants:,} of constants"],
        ["RAM to run", f"{made.scratch_bytes:,} bytes{growth}"],
        ["RAM to stream", f"{made.state_bytes:,} bytes" if made.state_bytes else "none: it needs whole sequences"],
        ["multiply-adds", f"{made.multiply_adds_a_step:,} a step, and {made.multiply_adds_once:,} a call"],
    ]
    if length := made.window_length:
        rows.append(["window", f"{length:,} timesteps, all of which a streamed step runs once the window is full"])
    click.echo(table(rows))
