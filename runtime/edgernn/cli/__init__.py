"""The `edgernn` command."""

import importlib
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import click

from edgernn import __version__
from edgernn.errors import EdgeRNNError
from edgernn.extras import is_installed
from edgernn.terminal import printable

# Each is a function in the module of its name.
_OWN = ("predict", "generate", "evaluate", "bench", "inspect", "verify", "export")
FOLDER = click.Path(path_type=Path)

device_option = click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N.")
backend_option = click.option(
    "--backend",
    type=click.Choice(["auto", "jit", "onnxruntime"]),
    default="auto",
    show_default=True,
    help="jit is kernels compiled for this processor.",
)
threads_option = click.option("--threads", type=click.IntRange(1), default=1, show_default=True, help="For a batch.")


def _apply_encoding(context: click.Context, parameter: click.Parameter, encoding: str | None) -> None:
    if encoding is not None:
        from edgernn.tables.encoding import use_encoding

        context.with_resource(use_encoding(encoding))


encoding_option = click.option(
    "--encoding",
    metavar="NAME",
    callback=_apply_encoding,
    expose_value=False,
    help="The encoding of the text files to read, such as cp1250. By default it is detected.",
)


def backend_for_a_few_calls(backend: str) -> str:
    """Compiling takes longer than thousands of calls on onnxruntime, so "auto" does without it if it can."""
    return "onnxruntime" if backend == "auto" and is_installed("onnxruntime") else backend


def _added() -> Any:
    """The builder's commands. The runtime knows them only as entry points."""
    from importlib.metadata import entry_points

    return entry_points(group="edgernn.commands")


class _Commands(click.Group):
    """Imports a command only when it is called, and prints a user's error as one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*sorted(_added().names), *_OWN]

    def get_command(self, ctx: click.Context, cmd_name: str) -> Any:
        if cmd_name in _OWN:
            return getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return next((entry.load() for entry in _added().select(name=cmd_name)), None)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush would complain
            return None
        except (EdgeRNNError, OSError) as error:
            raise click.ClickException(printable(" ".join(str(error).splitlines()))) from error
        except click.UsageError as error:
            raise click.ClickException(printable(" ".join(error.format_message().split()))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Take recurrent models from Keras to the edge."""
    warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
