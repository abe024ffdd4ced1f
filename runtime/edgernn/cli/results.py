"""Print results as plain lines, JSON or CSV."""

import csv
import sys
from collections.abc import Callable

import numpy as np

from edgernn.cli.json_output import format_json
from edgernn.model import Model
from edgernn.results import Classification, Forecast, Result, Tags, Transcript
from edgernn.terminal import printable, spreadsheet_safe

Writer = Callable[[int, str, Result], object]
"""Takes the number of the input or its line, the input as it was given, and its result."""

_COUNTS = ("skipped", "truncated", "unknown")


def writer_for(model: Model, form: str | None, with_line: bool) -> Writer:
    if form is None:
        return _plain_writer(model, with_line)
    return _csv_writer(model) if form == "csv" else _write_json


def _numbers(values: list[float]) -> str:
    """Six digits, or as many as it takes to show the units of a large value."""
    return " ".join(format(value, ".0f" if 1e5 <= abs(value) < 1e15 else ".6g") for value in np.ravel(values).tolist())


def _plain_answer(result: Result) -> list[str]:
    if isinstance(result, Classification):
        return [result.label, f"{result.score:.4f}"]
    if isinstance(result, Tags):
        return [" ".join(map("/".join, zip(result.tokens, result.labels)) if result.tokens else result.labels)]
    return [result.text] if isinstance(result, Transcript) else [_numbers(result.values)]


def _plain_writer(model: Model, with_line: bool) -> Writer:
    cut = "cut off" if model.tokenizer else "older readings not read"

    def notes(text: str, result: Result) -> list[str]:
        """They follow the input, so that the columns before it are the same for every result of a kind."""
        if isinstance(result, Forecast):
            return (
                [f"(low {_numbers(result.low)})", f"(high {_numbers(result.high)})"]
                if result.low and result.high
                else []
            )
        found = [f"(score {result.score:.4f})"] if isinstance(result, Transcript) and result.score is not None else []
        if unknown := result.unknown - result.skipped:
            is_all = model.tokenizer and unknown == len(model.tokenizer.tokens(text))
            found.append(f"({unknown} unknown{': no word is known' if is_all else ''})")
        return found + [f"({n} {what})" for n, what in ((result.skipped, "skipped"), (result.truncated, cut)) if n]

    def write(line: int, text: str, result: Result) -> None:
        cells = [*map(printable, _plain_answer(result)), printable(text), *notes(text, result)]
        sys.stdout.write((f"{line}\t" if with_line else "") + "\t".join(cells) + "\n")

    return write


def _write_json(line: int, text: str, result: Result) -> None:
    fields = {name: value for name in result.__slots__ if (value := getattr(result, name)) is not None}
    sys.stdout.write(format_json({"row": line, "input": text, **fields}) + "\n")


def _csv_writer(model: Model) -> Writer:
    manifest, writer = model.manifest, csv.writer(sys.stdout, lineterminator="\n")
    sizes = manifest.outputs[0].shape[1:]
    counts = _COUNTS if model.tokenizer else _COUNTS[:2] if manifest.task in ("sequence", "image") else ()
    if manifest.task == "forecast":
        kinds = ["step", "low", "high"] if manifest.series.low or manifest.series.coverage else ["step"]
        columns = [f"{kind} {step + 1}" for kind in kinds for step in range(sizes[-1] or 0)]
    elif manifest.task == "values":  # a cell for each, unless their number depends on the input
        columns = ["values"] if None in sizes else [f"value {n + 1}" for n in range(int(np.prod(np.array(sizes))))]
    elif manifest.task == "tags":
        columns = ["step", "token", "label", "score"]
    else:
        columns = ["text", "score"] if manifest.task in ("speech", "ctc") else ["label", "score"]
    writer.writerow(["row", "input", *columns, *counts])

    def answers(result: Result) -> list[list[object]]:
        """One row of cells, or for tags one for each token."""
        if isinstance(result, Classification):
            return [[spreadsheet_safe(result.label), result.score]]
        if isinstance(result, Transcript):
            return [[spreadsheet_safe(result.text), result.score]]
        if isinstance(result, Tags):
            steps = enumerate(zip(result.tokens or [""] * len(result.labels), result.labels, result.scores), 1)
            return [[n, spreadsheet_safe(token), spreadsheet_safe(label), p] for n, (token, label, p) in steps]
        if columns == ["values"]:
            return [[format_json(result.values)]]
        return [[*np.ravel(result.values).tolist(), *(result.low or []), *(result.high or [])]]

    def write(line: int, text: str, result: Result) -> None:
        for cells in answers(result):
            writer.writerow([line, spreadsheet_safe(text), *cells, *[getattr(result, name) for name in counts]])

    return write
