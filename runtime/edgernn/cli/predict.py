"""`edgernn predict`."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

import edgernn
from edgernn.cli import backend_for_a_few_calls, backend_option, device_option, encoding_option, threads_option
from edgernn.cli.results import writer_for
from edgernn.cli.rows import (
    describe_series,
    get_timesteps,
    is_series_file,
    is_series_table,
    item_of,
    open_input,
    read_series,
    split_into_blocks,
)
from edgernn.cli.table_options import table_options
from edgernn.errors import InputError
from edgernn.results import Result, Values
from edgernn.tables.reader import TABLE_SUFFIXES
from edgernn.tables.table import Row, Table
from edgernn.tables.text import open_binary
from edgernn.tasks import Item
from edgernn.terminal import printable

if TYPE_CHECKING:
    from edgernn.evaluation.predictions import Prediction
    from edgernn.tables.series import Readings

_WINDOWS_A_BLOCK = 512
_Answers = Iterable[tuple[int, str, Result | InputError]]  # the number of the input or its line, and the input


@click.command()
@click.argument("folder", metavar="DIR")
@click.argument("inputs", metavar="[INPUT]...", nargs=-1)
@click.option("--input", "source", type=click.File("rb"), help="One input a line, or a table; - for stdin.")
@click.option("--column", help="The column of the table that holds the inputs.")
@click.option("--json", "form", flag_value="json", help="Print one JSON object a line.")
@click.option("--csv", "form", flag_value="csv", help="Print CSV with a header.")
@device_option
@backend_option
@threads_option
@encoding_option
@table_options
def predict(
    folder: str,
    inputs: tuple[str, ...],
    source: io.BufferedIOBase | None,
    column: str | None,
    form: str | None,
    device: str,
    backend: str,
    threads: int,
) -> None:
    """Predict for each INPUT: a text, numbers, or the path of a picture, audio, an .npy file or a table."""
    if bool(inputs) == bool(source):
        raise InputError("pass either inputs as arguments, or --input FILE (- for stdin)")
    model = edgernn.load(folder, device, threads, backend if source else backend_for_a_few_calls(backend))
    reader = _Reader(model, column)
    write = writer_for(model, form, with_line=bool(source))
    shows_progress = bool(source) and sys.stderr.isatty() and not sys.stdout.isatty()
    clear = "\r\x1b[K" if shows_progress else ""
    done = bad = 0
    for block in reader.of_file(source) if source else reader.of_arguments(inputs):
        for line, text, result in block:
            done += 1
            if isinstance(result, InputError):
                bad += 1
                click.echo(f"{clear}Error: {'line' if source else 'input'} {line}: {printable(str(result))}", err=True)
            else:
                write(line, text, result)
        sys.stdout.flush()
        if shows_progress:
            click.echo(f"{clear}{done:,} rows, {bad:,} bad", nl=False, err=True)
    if shows_progress:
        click.echo(err=True)
    if bad:
        sys.exit(1)


class _Reader:
    """Reads the inputs and answers them, a block at a time. Each block is lazy, since a result can be large."""

    def __init__(self, model: edgernn.Model, column: str | None) -> None:
        self._model, self._column, self._series = model, column, model.manifest.series
        self._kind, self._channels = "text" if model.tokenizer else model.manifest.task, 1
        self._table_directory, self._history_length = Path(), None
        if self._kind not in ("text", "tensor", "image", "speech"):
            from edgernn.tasks.sequence import channel_count, get_history_length

            self._channels, self._history_length = channel_count(model.manifest), get_history_length(model.manifest)

    def of_arguments(self, inputs: tuple[str, ...]) -> Iterator[_Answers]:
        rows = [Row(number, [text]) for number, text in enumerate(inputs, 1)]
        if not any(map(self._is_classifier_table, inputs)):
            yield self._answers(rows)
            return
        for row in rows:
            yield self._predict_table_argument(row) if self._is_classifier_table(row.cells[0]) else self._answers([row])

    def of_file(self, source: io.BufferedIOBase) -> Iterable[_Answers]:
        name = str(getattr(source, "name", "stdin"))
        if name.lower().endswith(".npz") and self._kind != "text":
            return self._predict_arrays(name)
        content = open_input(source, name, self._column, self._kind, self._series.columns)
        if isinstance(content, Table):
            self._table_directory = Path(name).parent
            if is_series_table(content, self._column, self._kind, self._series.columns):
                return self._predict_series_table(content)
        return map(self._answers, split_into_blocks(content, self._column, self._kind))

    def _answers(self, rows: list[Row]) -> Iterator[tuple[int, str, Result | InputError]]:
        items: list[Item] = []
        errors, older_row_counts = {}, {}
        for index, row in enumerate(rows):
            try:
                if row.problem:
                    raise InputError(row.problem)
                if is_series_file(text := row.cells[0].strip(), self._kind):
                    readings = self._read_series(Path(text))
                    items.append(get_timesteps(readings))
                    older_row_counts[index] = readings.older_row_count
                else:
                    item = item_of(row.cells[0], self._kind, self._column)
                    items.append(self._locate_file(item) if isinstance(item, Path) else item)
            except InputError as error:
                errors[index] = error
        results = self._model.predict_each(items)
        for index, row in enumerate(rows):
            result = errors.get(index) or next(results)
            if older_row_counts:
                _count_older_rows(result, older_row_counts.get(index, 0))
            yield row.line, row.cells[0], result

    def _read_series(self, source: Path | Table) -> Readings:
        """Only the rows that the model reads are checked, so an old gap or empty cell does no harm."""
        columns = self._series.columns
        return read_series(source, self._kind, self._column, columns, self._channels, self._history_length)

    def _predict_series_table(self, table: Table) -> Iterable[_Answers]:
        if self._kind == "sequence" and (windows := self._predict_windows(table)) is not None:
            return _split_predictions(windows, table.name)
        readings = self._read_series(table)
        [result] = self._model.predict_each([get_timesteps(readings)])
        _count_older_rows(result, readings.older_row_count)
        return [[(readings.lines[-1], describe_series(table.name, readings), result)]]

    def _locate_file(self, path: Path) -> Path:
        """Also look in the table's directory, as `evaluate` and `build` do."""
        beside_table = self._table_directory / str(path).replace("\\", "/")
        return next(filter(os.path.exists, (path, beside_table)), path)

    def _is_classifier_table(self, path: str) -> bool:
        return self._kind == "sequence" and path.lower().endswith(TABLE_SUFFIXES) and os.path.isfile(path)  # noqa: PTH113

    def _predict_table_argument(self, row: Row) -> _Answers:
        [path] = row.cells
        try:
            with open_binary(Path(path)) as source:
                table = open_input(source, path, self._column, self._kind, self._series.columns)
                if isinstance(table, Table) and (windows := self._predict_windows(table)) is not None:
                    yield from ((row.line, f"{path}:{case.line}", result) for case, result in windows)
                else:
                    yield from self._answers([row])
        except InputError as error:
            yield row.line, path, error

    def _predict_windows(self, table: Table) -> Iterator[Prediction] | None:
        """Return a classifier's prediction for each window of `table`, or None if the whole table is one input."""
        from edgernn.evaluation.cases import read_unlabelled_windows
        from edgernn.evaluation.predictions import predict_cases

        cases = read_unlabelled_windows(self._model.manifest, table, self._column)
        return None if cases is None else predict_cases(self._model, cases)

    def _predict_arrays(self, name: str) -> Iterator[_Answers]:
        from edgernn.evaluation.cases import Case
        from edgernn.evaluation.predictions import predict_cases
        from edgernn.tables.arrays import ArrayFile

        items = ArrayFile(Path(name), self._column).items()
        cases = (Case(row_index, item, "") for row_index, item in enumerate(items))
        return _split_predictions(predict_cases(self._model, cases), name)


def _count_older_rows(result: Result | InputError, older_row_count: int) -> None:
    if isinstance(result, Values):
        result.truncated += older_row_count


def _split_predictions(predictions: Iterator[Prediction], name: str) -> Iterator[_Answers]:
    """Each block must be consumed before the next one is requested."""
    answers = ((case.line, name, result) for case, result in predictions)
    return (chain([first], islice(answers, _WINDOWS_A_BLOCK - 1)) for first in answers)
