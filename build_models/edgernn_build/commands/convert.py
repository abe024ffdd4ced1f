"""`edgernn convert`."""

import csv
from pathlib import Path
from typing import Any

import click

import edgernn_build
from edgernn.cli import FOLDER, encoding_option
from edgernn.cli.table_options import table_options
from edgernn.notices import report_notice
from edgernn.summary import layer_line
from edgernn.terminal import printable
from edgernn_build.commands import COUNT, budget_option, compress_option

_ANSWERS = {
    "tensor": "it has no predict, so call run",
    "text": "predict takes a text and gives a label",
    "sequence": "predict takes a sequence and gives a label",
    "values": "predict gives the output's values",
    "tags": "predict gives a label for each token or step",
    "ctc": "predict gives text",
    "language": "predict gives the next token, and generate writes on from a prompt",
}


def _file_option(name: str, help_text: str) -> Any:
    return click.option(name, type=FOLDER, metavar="FILE", help=help_text)


@click.command()
@click.argument("model", type=FOLDER)
@click.option("-o", "--out", type=FOLDER, metavar="DIR", required=True, help="The artifact's folder.")
@_file_option("--labels", "The names of the classes: one a line, JSON, CSV, or a pickled LabelEncoder, list or dict.")
@click.option("--columns", metavar="A,B,C", help="The names of the input's channels, in the order of training.")
@_file_option("--scaler", "The scikit-learn scaler of the input, as a pickle or joblib file.")
@click.option("--target", metavar="COLUMN", multiple=True, help="The column that is predicted, or all.")
@_file_option("--target-scaler", "The scaler of the output, if it had its own.")
@click.option("--output", type=click.Choice(["probabilities", "logits", "values"]), help="What the output is.")
@click.option("--decode", type=click.Choice(["ctc"]), help="Turn the output into text. --labels lists the symbols.")
@click.option("--blank", type=int, help="The output that is CTC's blank, from 0.  [default: the last]")
@_file_option("--tokenizer", "A pickled Tokenizer, the text of Tokenizer.to_json(), or a vocabulary.")
@click.option(
    "--padding",
    type=click.Choice(["pre", "post", "none"]),
    help="The side on which training padded texts or sequences.",
)
@click.option("--truncating", type=click.Choice(["pre", "post"]), help="The side on which texts were cut.")
@click.option("--length", type=COUNT, help="The length they were brought to, if the model does not fix it.")
@click.option("--pad-id", type=click.IntRange(0), help="The id they were padded with, if it was not 0.")
@click.option("--num-words", type=COUNT, help="Ids from this one up are unknown words.")
@click.option("--oov-token", help="The entry of a vocabulary that stands for unknown words.")
@_file_option("--weights", "The weights, if MODEL is only an architecture in JSON.")
@click.option("--output-layer", metavar="NAME", help="Convert the model only as far as this layer.")
@_file_option("--example", "A batch of input as .npy or .npz, if the model does not declare its input.")
@_file_option("--custom-objects", "A Python file of yours that defines the model's own layers. It is run.")
@compress_option
@_file_option("--held-out", "A labelled file, as for evaluate, on which --compress is measured.")
@budget_option
@click.option("--ignore-unused-files", is_flag=True, help="Do not look for a scaler, labels or tokenizer beside MODEL.")
@click.option("--force", is_flag=True, help="Replace an artifact of another origin.")
@encoding_option
@table_options
def convert(model: Path, out: Path, columns: str | None, target: tuple[str, ...], **options: Any) -> None:
    """Convert a Keras MODEL, a file or a SavedModel folder, to a verified artifact."""
    names = None if columns is None else next(csv.reader([columns], skipinitialspace=True)) or [""]
    manifest = edgernn_build.convert(model, out, columns=names, target=target or None, **options)
    for layer in manifest.layers:
        click.echo(printable(layer_line(layer)))
    click.echo(printable(f"wrote {out}; it differs from Keras by at most {manifest.parity_error:.1e}"))
    click.echo(_ANSWERS[manifest.task])
    if obstacle := manifest.compiled.obstacle:
        report_notice(f"the model needs onnxruntime and cannot be exported, because {obstacle}")
