"""The pictures on a model card, as PNG bytes."""

import io

import numpy as np
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.ticker import MaxNLocator

from edgernn.terminal import printable

_MOST_CLASSES_IN_A_GRID = 20
_CONFUSIONS_LISTED = 20
# Every plot takes its colours from here, so that a colour identifies one series on the whole model card.
SERIES_COLORS = {"training": "C0", "validation": "C1", "forecast": "C2", "misclassified": "C3", "truth": "0.3"}


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=80, bbox_inches="tight", metadata={"Software": None})
    return buffer.getvalue()


def _drawable(text: str) -> str:
    """A character that the font lacks would be an empty box, so it is given by its code."""
    known = get_font(findfont("DejaVu Sans")).get_charmap()
    return "".join(char if ord(char) in known else f"<{ord(char):X}>" for char in text)


def _plain(labels: list[str]) -> list[str]:
    """Between two dollar signs matplotlib would read a label as a formula."""
    return [_drawable(printable(label)[:45]).replace("$", r"\$") for label in labels]


def loss_curve(history: list[dict[str, float]]) -> bytes:
    figure = Figure(figsize=(6, 3.2))
    axes = figure.add_subplot(xlabel="epoch", ylabel="loss")
    for name, label in (("loss", "training"), ("validation loss", "validation")):
        if name in history[0]:
            losses = [epoch[name] for epoch in history]
            axes.plot(range(1, len(history) + 1), losses, ".-", color=SERIES_COLORS[label], label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    return _png(figure)


def confusion_matrix(counts: np.ndarray, labels: list[str]) -> bytes:
    """A grid for a few classes. For many, where a grid could not be read, the commonest mistakes by name."""
    if len(labels) > _MOST_CLASSES_IN_A_GRID:
        return _commonest_mistakes(counts, _plain(labels))
    side = 3 + 0.25 * len(labels)
    figure = Figure(figsize=(side, side))
    axes = figure.add_subplot(xlabel="predicted", ylabel="true")
    axes.imshow(counts, cmap="Blues", vmin=0)
    names = _plain(labels)
    is_crowded = max(map(len, names)) * len(names) > 9 * side
    axes.set_xticks(range(len(names)), names, rotation=45 * is_crowded, ha="right" if is_crowded else "center")
    axes.set_yticks(range(len(names)), names)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if count > counts.max() / 2 else "black" if count else "0.75"
        axes.text(column, row, str(count), ha="center", va="center", color=colour, fontsize=8)
    return _png(figure)


def _commonest_mistakes(counts: np.ndarray, names: list[str]) -> bytes:
    mistakes = counts - np.diag(counts.diagonal())
    order = np.argsort(-mistakes, axis=None, kind="stable")[: min(_CONFUSIONS_LISTED, np.count_nonzero(mistakes))]
    true, predicted = np.unravel_index(order, counts.shape)
    figure = Figure(figsize=(4, 1 + 0.27 * len(order)))
    axes = figure.add_subplot(xlabel="rows")
    axes.set_title(f"The commonest of {mistakes.sum():,} mistakes in {counts.sum():,} rows", loc="right")
    bars = axes.barh(range(len(order)), mistakes[true, predicted], color=SERIES_COLORS["misclassified"])
    axes.bar_label(bars, [f"of {total:,}" for total in counts.sum(axis=1)[true]], padding=3, fontsize=8)
    axes.set_yticks(range(len(order)), [f"{names[t]}  \u2192  {names[p]}" for t, p in zip(true, predicted)])
    axes.set(ylabel="true  \u2192  predicted", xmargin=0.18, ymargin=0.02)
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _png(figure)


def forecast_lines(
    times: np.ndarray, truth: np.ndarray, values: np.ndarray, low: np.ndarray, high: np.ndarray, name: str
) -> bytes:
    """Each array has a row for each forecast. `name` is the column's, which is all that is known of its units."""
    figure = Figure(figsize=(10, 3.5))
    horizon, has_dates = truth.shape[1], times.dtype == object
    axes = figure.add_subplot(xlabel="" if has_dates else "reading", ylabel=_plain([name or "value"])[0])
    axes.set_title(f"The start of the test period, forecast {horizon} step{'s' * (horizon > 1)} at a time")
    axes.plot(times.ravel(), truth.ravel(), color=SERIES_COLORS["truth"], linewidth=1, label="truth")
    forecast_color = SERIES_COLORS["forecast"]
    axes.plot(times.ravel(), values.ravel(), color=forecast_color, linewidth=1.3, label="forecast")
    axes.fill_between(
        times.ravel(), low.ravel(), high.ravel(), color=forecast_color, alpha=0.2, linewidth=0, label="80% interval"
    )
    if has_dates:
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.legend(ncols=3, loc="upper right", bbox_to_anchor=(1, -0.14), frameon=False)
    return _png(figure)


def plot_error_by_timestep(mean_absolute_errors: np.ndarray, column_name: str) -> bytes:
    """One bar for each timestep of the horizon. Unlike `forecast_lines`, it shows no observation."""
    figure = Figure(figsize=(6, 3.2))
    axes = figure.add_subplot(xlabel="timesteps ahead", ylabel="mean absolute error")
    axes.set_title(_plain([column_name or "value"])[0] + ", over the test period")
    axes.bar(range(1, len(mean_absolute_errors) + 1), mean_absolute_errors, color=SERIES_COLORS["forecast"])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _png(figure)


def attention_map(spectrogram: np.ndarray, weights: np.ndarray, symbols: list[str]) -> bytes:
    figure = Figure(figsize=(7, 6))
    above, below = figure.subplots(2, height_ratios=[1, 3])
    above.imshow(spectrogram.T, origin="lower", aspect="auto")
    above.set(xticks=[], ylabel="mel bin")
    below.imshow(weights, aspect="auto", cmap="magma")
    below.set_yticks(range(len(symbols)), _plain(symbols))
    below.xaxis.set_major_locator(MaxNLocator(integer=True))
    below.set(xlabel="encoder step", ylabel="where the decoder looked for each character")
    return _png(figure)
