"""`edgernn evaluate`."""

import sys
from pathlib import Path

import click

from edgernn import evaluation
from edgernn.artifact.folder import Artifact
from edgernn.cli import FOLDER, backend_option, device_option, encoding_option, threads_option
from edgernn.cli.json_output import format_json
from edgernn.cli.table_options import table_options
from edgernn.errors import EdgeRNNError
from edgernn.evaluation.cases import Columns, answer_kind
from edgernn.model import Model
from edgernn.terminal import printable, show_progress, wrapped


@click.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@click.option("--input-column", "inputs", multiple=True, help="The column or array of the inputs. Repeat for channels.")
@click.option("--label-column", "labels", multiple=True, help="The column or array of the targets. Repeat for several.")
@click.option("--group-column", help="A column whose change ends a recording.")
@click.option("--window", type=click.IntRange(1), help="Steps in each input. By default, as in training.")
@click.option("--hop", type=click.IntRange(1), help="Steps from one input to the next.")
@click.option("--min-accuracy", type=click.FloatRange(0, 1), help="Exit with status 1 below this fraction.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@backend_option
@device_option
@threads_option
@encoding_option
@table_options
def evaluate(
    folder: Path,
    file: Path,
    inputs: tuple[str, ...],
    labels: tuple[str, ...],
    group_column: str | None,
    window: int | None,
    hop: int | None,
    min_accuracy: float | None,
    as_json: bool,
    backend: str,
    device: str,
    threads: int,
) -> None:
    """Score an artifact on a labelled FILE.

    FILE is a table of texts, of sensors' samples or of audio files, a series, or an .npz file.
    """
    artifact = Artifact.read(folder)
    if min_accuracy is not None and answer_kind(artifact.manifest) == "values":
        raise EdgeRNNError("this model gives values, which have no accuracy; leave out --min-accuracy")
    model, columns = Model(artifact, device, threads, backend), Columns(inputs, labels, group_column, window, hop)
    try:
        scores, text = evaluation.evaluate(artifact, model, file, columns, _report, _progress)
    finally:
        show_progress()
    if as_json:
        click.echo(format_json({"artifact": str(folder), "file": str(file)} | scores, indent=1))
    else:
        counts = f"{scores['rows']:,} scored" + f", {scores['left_out']:,} left out" * bool(scores["left_out"])
        click.echo(f"{wrapped(f'{model.manifest.name} on {file.name}: {counts}')}\n\n{text}")
    if min_accuracy is not None and scores["accuracy"] < min_accuracy:
        raise EdgeRNNError(f"the accuracy is {scores['accuracy']:.4f}, below --min-accuracy {min_accuracy}")
    if scores["left_out"]:
        sys.exit(1)


def _report(problem: str) -> None:
    show_progress()
    click.echo(printable(problem), err=True)


def _progress(done: int) -> None:
    show_progress(f"{done:,} done")
