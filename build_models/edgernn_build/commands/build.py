"""`edgernn build`."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import edgernn
import edgernn_build
from edgernn.bench import time_calls, workload
from edgernn.cli import FOLDER, encoding_option
from edgernn.cli.table_options import label_case_option, table_options
from edgernn.summary import runtime_size, score_text
from edgernn.terminal import printable, table
from edgernn_build.commands import COUNT, FILE, budget_option, compress_option
from edgernn_build.publishing.card import verdict
from edgernn_build.recipes import RECIPES, WITH_PUBLIC_DATA

_RATE = click.FloatRange(0, 1, max_open=True)
_VARIANTS = list(dict.fromkeys(variant for recipe in RECIPES.values() for variant in recipe.variants))


@click.command()
@click.argument("recipes", nargs=-1, metavar="[RECIPE]...", type=click.Choice(list(RECIPES)))
@click.option("--sample", is_flag=True, default=None, help="Train on the small data inside the package.")
@click.option("--data", type=FILE, help="Your own data, or a folder with copies of the public data.")
@click.option("--out", type=FOLDER, default="artifacts", show_default=True, help="Each artifact goes in OUT/NAME.")
@click.option("--name", help="Of the artifact. By default, that of its recipe.")
@click.option("--force", is_flag=True, help="Replace an artifact of another origin.")
@click.option("--input-column", "--text-column", multiple=True, help="The inputs. Repeat for channels or covariates.")
@click.option("--label-column", help="The labels, the transcripts, or the series to forecast.")
@click.option("--group-column", help="sequence: the person or device. None is in two parts of the split.")
@click.option("--window", type=COUNT, help="sequence, forecast: the rows that the model reads at a time.")
@click.option("--hop", type=COUNT, help="sequence: the rows from one window to the next.")
@click.option("--horizon", type=COUNT, help="forecast: how many values to predict.  [default: 10]")
@click.option("--epochs", type=COUNT, help="Train for so many, instead of until validation stops improving.")
@click.option("--seed", type=click.IntRange(0, 2**31 - 1))
@click.option("--learning-rate", type=click.FloatRange(0, min_open=True))
@click.option("--patience", type=COUNT, help="Stop after so many epochs with no gain on validation.")
@click.option("--dropout", type=_RATE)
@click.option("--units", type=COUNT, help="Of each recurrent layer.")
@click.option(
    "--cell", type=click.Choice(["rnn", "lstm", "gru", "lstm-cell", "ln-rnn"]), help="sequence, forecast, speech."
)
@click.option("--variant", type=click.Choice(_VARIANTS), help="Another network; see docs/training.md.")
@click.option("--embeddings", help="Word variants: a GloVe or word2vec text file, or the name of a public one.")
@click.option("--l1", type=click.FloatRange(0), help="Word variants: penalty on the dense layer.")
@click.option("--l2", type=click.FloatRange(0), help="Word variants: penalty on the dense layer.")
@click.option("--recurrent-dropout", type=_RATE, help="forecast.")
@click.option("--teacher-forcing", type=click.FloatRange(0, 1), help="speech: the share of batches fed the truth.")
@click.option("--attention/--no-attention", default=None, help="speech.")
@click.option("--bidirectional/--unidirectional", default=None, help="speech.")
@click.option("--depth", type=COUNT, help="speech: recurrent layers in the encoder.")
@click.option("--front-end", type=click.Choice(["compact", "textbook"]), help="speech: the convolutions.")
@click.option("--weights", type=FILE, help="Take the weights of this artifact instead of training.")
@compress_option
@budget_option
@encoding_option
@table_options
@label_case_option
def build(
    recipes: tuple[str, ...],
    out: Path,
    name: str | None,
    force: bool,
    compress: str | None,
    budget: float,
    weights: Path | None,
    **options: Any,
) -> None:
    """Train, convert, verify and write each RECIPE.

    For your own --data, the recipes are text, sequence, forecast and speech.

    The shipped models come from quotes, sarcasm, mnist, mnist-gru, forecast and speech, on public data.
    With no RECIPE, these six are built.
    """
    if not compress and click.get_current_context().get_parameter_source("budget") != ParameterSource.DEFAULT:
        raise edgernn.EdgeRNNError("--budget limits what --compress may lose; pass both or neither")
    with edgernn_build.needing_build_extra():
        from edgernn_build.compression.budget import Compression
        from edgernn_build.recipes.jobs import Request
        from edgernn_build.recipes.jobs import jobs as plan_jobs
        from edgernn_build.training import pipeline
    given = {option: value for option, value in options.items() if value not in (None, ())}
    request = Request(out, name, Compression(compress, budget) if compress else None, weights, force)
    jobs = plan_jobs(list(dict.fromkeys(recipes or WITH_PUBLIC_DATA)), given, request)
    for job in jobs:
        pipeline.build(job)
        click.echo(printable(f"{job.name}: verified and written to {job.folder}"), err=True)
    models = {job.folder: edgernn.load(job.folder, device="cpu") for job in jobs}
    rows = [_summary(folder, model) for folder, model in models.items()]
    click.echo(table([["model", "score", "baseline", "trivial", "parity", "size", "predict"], *rows]) + "\n")
    for model in models.values():
        click.echo(click.wrap_text(printable(f"{model.manifest.name}: {verdict(model.manifest)}"), 80, "", "  "))
    click.echo('\n"trivial" is the score of the majority class, last value or empty transcript.')
    if given.get("sample"):
        click.echo("These scores are for small sample data sets. Each README.md describes its data.")


def _summary(folder: Path, model: edgernn.Model) -> list[str]:
    manifest = model.manifest
    name, score = next(iter(manifest.scores.items()))
    timing = time_calls(workload(folder, model, "predict", batch=1), seconds=0.2)
    # With --weights, the scores may come from a manifest that predates the trivial baseline.
    trivial_baseline = manifest.training.get("trivial_baseline")
    return [
        manifest.name,
        f"{score_text(name, score)} {name.replace('mean absolute ', '').replace('training', 'train')}",
        score_text(name, manifest.training["baseline"]["score"]),
        score_text(name, trivial_baseline["score"]) if trivial_baseline else "-",
        f"{manifest.parity_error:.1e}",
        runtime_size(folder, manifest),
        f"{timing['p50_us']:,.0f} us",
    ]
