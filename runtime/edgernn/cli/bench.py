"""`edgernn bench`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from edgernn.artifact.folder import Artifact
from edgernn.backends.choice import BACKENDS
from edgernn.bench import machine
from edgernn.bench.compare import Source, compare
from edgernn.bench.inputs import made_up_sample
from edgernn.bench.plan import Plan
from edgernn.bench.plot import check_plot, draw
from edgernn.bench.report import Report
from edgernn.bench.sweep import engines, sweep
from edgernn.cli import FOLDER, encoding_option
from edgernn.cli.bench_input import users_sample
from edgernn.cli.json_output import format_json
from edgernn.cli.table_options import table_options
from edgernn.errors import EdgeRNNError
from edgernn.terminal import show_progress, significant, wrapped

_EXISTING = click.Path(exists=True, allow_dash=True, path_type=Path)


class _ListOf(click.ParamType):
    """Values with commas between them."""

    name = "list"

    def __init__(self, kind: click.ParamType) -> None:
        self._kind = kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> list[Any]:
        return list(dict.fromkeys(self._kind.convert(part.strip(), param, ctx) for part in str(value).split(",")))


_COUNTS = _ListOf(click.IntRange(1, 1_000_000))


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=FOLDER)
@click.option("--input", "file", type=_EXISTING, help="Your own inputs, as predict or evaluate reads them.")
@click.option("--column", help="The column or array that holds the inputs.")
@click.option("--batch", "batches", type=_COUNTS, default="1", show_default=True, help="Rows a call, as in 1,16,256.")
@click.option("--threads", type=_COUNTS, default="1", show_default=True, help="For a batch, as in 1,4.")
@click.option("--backend", "backends", type=_ListOf(click.Choice(BACKENDS)), help="jit, onnxruntime or auto.")
@click.option("--device", "devices", type=_ListOf(click.STRING), help="cpu, cuda or cuda:N.")
@click.option("--stream", "streams", is_flag=True, help="Time single steps of a stream.")
@click.option("--compare", "compares", is_flag=True, help="Also time Keras, its ONNX export and LiteRT.")
@click.option("--source", type=_EXISTING, help="For --compare: the Keras model that you converted.")
@click.option("--custom-objects", type=_EXISTING, help="For --source: the Python file with its own layers.")
@click.option("--seconds", type=click.FloatRange(0, 3600), default=1.0, show_default=True, help="To time each row for.")
@click.option("--max-p99-us", type=click.FloatRange(0), help="Exit with status 1 if a p99 is above this.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw into a .png, .svg or .pdf file.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@encoding_option
@table_options
def bench(
    folders: tuple[Path, ...],
    file: Path | None,
    column: str | None,
    batches: list[int],
    threads: list[int],
    backends: list[str] | None,
    devices: list[str] | None,
    streams: bool,
    compares: bool,
    source: Path | None,
    custom_objects: Path | None,
    seconds: float,
    max_p99_us: float | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Measure load time, latency, throughput and peak memory.

    Every installed back end and device is measured, unless you name some.
    """
    if column and not file:
        raise EdgeRNNError("--column is a column of --input; pass the file too")
    if (source or custom_objects) and not (compares and len(folders) == 1):
        raise EdgeRNNError("--source and --custom-objects go with --compare and one artifact")
    if compares and streams:
        raise EdgeRNNError("the other runtimes take whole sequences; pass either --compare or --stream")
    if plot:
        check_plot(plot)
    chosen, plans, reports = engines(backends or [], devices or []), [], []
    for folder in folders:  # all first, so that a bad one is found before any waiting
        artifact = Artifact.read(folder)
        sample = users_sample(artifact, file, column) if file else made_up_sample(artifact)
        window = sample.stream_window(artifact.manifest) if streams else None
        plans.append(
            Plan(folder, sample, chosen, threads, batches, seconds, streams, window, artifact.manifest.series.hop)
        )
    for number, plan in enumerate(plans, 1):
        title = plan.folder.resolve().name + f" ({number} of {len(plans)})" * (len(plans) > 1)
        keras_model = Source(source or plan.folder / "model.keras", custom_objects) if compares else None
        reports.append(_measure(plan, file, keras_model, title))
        if not as_json and (len(plans) > 1 or any(row.timing for row in reports[-1].rows)):
            click.echo(reports[-1].text() + "\n")
    if any(row.timing for report in reports for row in report.rows):
        click.echo(_json(reports) if as_json else _footer(is_made_up=file is None))
        if plot:
            draw(reports, plot)
    for report in reports:
        _judge(report, backends or [], devices or [], max_p99_us)


def _measure(plan: Plan, file: Path | None, source: Source | None, title: str) -> Report:
    def progress(text: str) -> None:
        show_progress(f"{title}: {text}")

    try:
        rows = sweep(plan, progress)
        working = list(dict.fromkeys(row.engine for row in rows if row.engine and row.timing))
        comparison = compare(replace(plan, engines=working), source, progress) if source and working else []
    finally:
        show_progress()
    count = len(plan.sample.items or plan.sample.rows)
    inputs = f"{count:,} input{'s' * (count > 1)} from {file.name}" if file else f"{count} made-up inputs"
    return Report(plan, inputs, rows, comparison)


def _json(reports: list[Report]) -> str:
    plan = reports[0].plan
    lists = {"threads": plan.threads, "batch": plan.batches}
    settings = {name: values if values[1:] else values[0] for name, values in lists.items()}
    records = [record for report in reports for record in report.records(report.rows)]
    results = {
        "results": [record for record in records if "error" not in record],
        "failures": [record for record in records if "error" in record],
        "comparison": [record for report in reports for record in report.records(report.comparison)],
    }
    return format_json(machine() | settings | results, indent=1)


def _footer(is_made_up: bool) -> str:
    advice = "Time depends on the length of the inputs, so pass your own with --input.\n" * is_made_up
    return advice + wrapped(", ".join(f"{name}: {value}" for name, value in machine().items()))


def _judge(report: Report, backends: list[str], devices: list[str], max_p99_us: float | None) -> None:
    """An engine that was not asked for by name may fail, as long as another works."""
    folder, rows = report.plan.folder, report.rows
    for row in rows:
        if row.problem and row.engine:
            is_named = row.engine.backend in backends or row.engine.device in set(devices) - {"cpu"}
            has_worked = any(other.timing and other.engine == row.engine for other in rows)
            if is_named or has_worked or (row is rows[-1] and not any(other.timing for other in rows)):
                raise EdgeRNNError(f"the benchmark of {folder} on {row.runner} failed: {row.problem}")
    p99_us, row = max(((row.timing["p99_us"], row) for row in rows if row.timing), key=lambda pair: pair[0])
    if max_p99_us is not None and p99_us > max_p99_us:
        raise EdgeRNNError(
            f"{folder} has a p99 of {significant(p99_us)} us for {row.call} on {row.runner} at batch {row.batch}, "
            f"above --max-p99-us {max_p99_us:g}"
        )
