"""Draw the latency and throughput that `bench` measured."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from edgernn.bench.plan import Measurement
from edgernn.bench.report import Report
from edgernn.errors import EdgeRNNError
from edgernn.terminal import printable, significant

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FORMATS = (".png", ".svg", ".pdf")
_THREAD_MARKERS = "os^Dv*PX"
_LATENCY, _THROUGHPUT = "microseconds a call: median, and up to p99", "{} a second"
Series = dict[str, list[Measurement]]
"""The measurements behind each line or bar, by its name."""


def check_plot(path: Path) -> None:
    """Before the measuring, which may be long."""
    if path.suffix.lower() not in _FORMATS:
        raise EdgeRNNError(f"cannot draw into {path}; end its name with {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]}")
    if not path.parent.is_dir():
        raise EdgeRNNError(f"there is no folder {path.parent} for the plot; create it")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise EdgeRNNError("--plot needs matplotlib: pip install matplotlib") from None


def draw(reports: list[Report], path: Path) -> None:
    """Two panels for each artifact, and two more for its comparison: lines over the batches, or else bars."""
    from matplotlib.figure import Figure

    panels = [
        (report, title, series)
        for report in reports
        for title, rows in ((f"on {report.inputs}", report.rows), ("run beside other runtimes", report.comparison))
        if (series := _series(report, rows))
    ]
    heights = [3.6 if report.plan.batches[1:] else 1.2 + 0.3 * len(series) for report, _, series in panels]
    figure = Figure(figsize=(11, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    runners = dict.fromkeys(_get_runner_name(rows[0]) for _, _, series in panels for rows in series.values())
    colors = {runner: f"C{index}" for index, runner in enumerate(runners)}
    for part, (report, title, series) in zip(parts, panels):
        part.suptitle(printable(f"{report.plan.folder.resolve().name}, {title}"), parse_math=False, weight="bold")
        latency, throughput = part.subplots(1, 2, sharey=not report.plan.batches[1:])
        unit = _THROUGHPUT.format("steps" if report.plan.streams else "rows")
        series_colors = [colors[_get_runner_name(rows[0])] for rows in series.values()]
        (_lines if report.plan.batches[1:] else _bars)(latency, throughput, series, series_colors, unit)
        for axes in (latency, throughput):
            axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def _get_runner_name(row: Measurement) -> str:
    """A runner has one color in every panel. A comparison prefixes our runners' names, so use the engine's."""
    return str(row.engine or row.runner)


def _series(report: Report, rows: list[Measurement]) -> Series:
    series: Series = defaultdict(list)
    for row in rows:
        name = row.runner
        if rows is report.rows:
            name += f", {row.call}" + f", {row.threads} thread{'s' * (row.threads > 1)}" * (report.plan.threads != [1])
        if row.timing:
            series[name].append(row)
    return series


def _figures(rows: list[Measurement], key: str) -> list[float]:
    return [row.timing[key] for row in rows if row.timing]


def _lines(latency: Axes, throughput: Axes, series: Series, colors: list[str], unit: str) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    thread_counts = sorted({rows[0].threads for rows in series.values()})
    for number, ((name, rows), color) in enumerate(zip(series.items(), colors)):
        batches, medians = [row.batch for row in rows], _figures(rows, "p50_us")
        marker = _THREAD_MARKERS[thread_counts.index(rows[0].threads) % len(_THREAD_MARKERS)]
        style = marker + ("-" if rows[0].call == "run" else "--")
        tails = [[0.0] * len(rows), [p99 - p50 for p50, p99 in zip(medians, _figures(rows, "p99_us"))]]
        apart = [batch * 1.05 ** (number - (len(series) - 1) / 2) for batch in batches]  # or the tails would overlap
        latency.errorbar(apart, medians, tails, fmt=style, color=color, elinewidth=0.8, capsize=2)
        throughput.plot(batches, _figures(rows, "rows_per_second"), style, color=color, label=name)
    ticks = sorted({row.batch for rows in series.values() for row in rows})
    for axes, title in ((latency, _LATENCY), (throughput, unit)):
        axes.set(xscale="log", yscale="log", xlabel="rows in a batch", title=title)
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.set_xticks([], minor=True)
        low, high = axes.get_ylim()
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        axes.yaxis.set_major_formatter(lambda value, _: significant(value, 1))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    throughput.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, handlelength=3.5)


def _bars(latency: Axes, throughput: Axes, series: Series, colors: list[str], unit: str) -> None:
    rows = [row for [row] in series.values()]
    medians, rates = _figures(rows, "p50_us"), _figures(rows, "rows_per_second")
    tails = latency.barh(list(series), _figures(rows, "p99_us"), color=colors, alpha=0.3)
    latency.barh(list(series), medians, color=colors)
    ranges = [f"{significant(a)} to {significant(b)}" for a, b in zip(medians, _figures(rows, "p99_us"))]
    latency.bar_label(tails, ranges, padding=3)
    throughput.bar_label(throughput.barh(list(series), rates, color=colors), list(map(significant, rates)), padding=3)
    latency.invert_yaxis()
    for axes, title in ((latency, _LATENCY), (throughput, unit)):
        axes.set(title=title, xticks=[])
        axes.margins(x=0.3)
        axes.spines["bottom"].set_visible(False)
