"""`edgernn inspect`."""

from pathlib import Path

import click

from edgernn.artifact.folder import Artifact
from edgernn.cli import FOLDER
from edgernn.summary import describe
from edgernn.terminal import table


@click.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
def inspect(folder: Path) -> None:
    """Say what an artifact is, how each layer was lowered, and its scores."""
    click.echo(table(describe(folder, Artifact.read(folder).manifest)))
