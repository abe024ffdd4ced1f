"""Convert an in-memory table to a TypedTable: a DataFrame, a Series, a dict of columns, records or a record array."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import TYPE_CHECKING, cast

import numpy as np

from edgernn.errors import InputError
from edgernn.tables.table import name_key
from edgernn.tables.typed import ALL_ROWS, Cells, TypedTable

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    from narwhals.typing import IntoFrame

_ARRAY_KINDS = "biufMm"
_MISSING_TEXTS = frozenset(("None", "nan", "NaT", "<NA>", "--"))
_previous_labels: list[tuple[object, list[object]]] = [(None, [])]
"""The column index of the last pandas frame, with its labels. Listing them takes as long as a small model's call."""


def convert_table(item: object, what: str, names: Sequence[str], channel_count: int) -> tuple[TypedTable, bool] | None:
    """The table, and whether `item` is a single column of one. None if `item` is not a table.

    The model's column `names` and `channel_count` tell a row of a DataFrame from a column, since both are a Series.
    """
    # narwhals takes longer to wrap a frame than a small model takes to run, so pandas and polars are read directly.
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(item, pandas.DataFrame):
        return _convert_pandas_frame(item, what), False
    if polars and isinstance(item, polars.DataFrame):
        return _convert_polars_frame(item, what), False
    if pandas and isinstance(item, pandas.Series):
        has_text_labels = item.index.dtype.kind == "O"
        keys = set(map(name_key, names))
        if channel_count > 1 or (keys and has_text_labels and any(name_key(str(key)) in keys for key in item.index)):
            return _convert_columns(item.index.tolist(), [[cell] for cell in item.tolist()], what), False
        label = item.name if isinstance(item.name, str) else 0
        return _convert_pandas([label], lambda index: item.array, item.index, what), True
    if polars and isinstance(item, polars.Series) and not item.dtype.is_nested():
        return _convert_columns([item.name or 0], [item.to_numpy()], what), True
    table = _convert_other_table(item, what, bool(names))
    return None if table is None else (table, False)


def _convert_other_table(item: object, what: str, reads_named_tuples: bool) -> TypedTable | None:
    def convert_record(record: object) -> object:
        return record._asdict() if reads_named_tuples and hasattr(record, "_asdict") else record

    if isinstance(item := convert_record(item), Mapping):
        if item and all(isinstance(column, Mapping) for column in item.values()):
            return _convert_indexed_columns(item, what)
        return _convert_columns(list(item), list(item.values()), what)
    if isinstance(item, list | tuple):
        if not (item and isinstance(convert_record(item[0]), Mapping)):
            return None
        records = [record for record in map(convert_record, item) if isinstance(record, Mapping)]
        if len(records) != len(item):
            raise InputError(f"{what} mixes records with other values; pass a dict for every row")
        labels = list(dict.fromkeys(label for record in records for label in record))
        return _convert_columns(labels, [[record.get(label) for record in records] for label in labels], what)
    if isinstance(item, np.ndarray | np.void) and item.dtype.names:
        return _convert_columns(item.dtype.names, [item[field] for field in item.dtype.names], what)
    return _convert_other_frame(item, what) if hasattr(type(item), "columns") else None


def _convert_indexed_columns(columns: Mapping[object, Mapping[object, object]], what: str) -> TypedTable:
    """From {column: {index: value}}, which `DataFrame.to_dict` returns."""
    index = list(dict.fromkeys(key for column in columns.values() for key in column))
    values: list[object] = [[column.get(key) for key in index] for column in columns.values()]
    table = _convert_columns([*columns, ""], [*values, index], what)
    table.index_level_count = 1
    return table


def _convert_other_frame(item: object, what: str) -> TypedTable:
    """An Arrow table, a lazy frame, or a frame of any other library that narwhals supports."""
    import narwhals

    if (pyarrow := sys.modules.get("pyarrow")) and isinstance(item, pyarrow.RecordBatch):
        item = pyarrow.table(item)
    try:
        frame = narwhals.from_native(cast("IntoFrame", item))
    except TypeError:
        raise InputError(f"{what} is a {type(item).__name__}; pass a pandas, polars or Arrow table") from None
    columns = list((frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame).iter_columns())
    return _create_table(
        what,
        [column.name for column in columns],
        len(columns[0]) if columns else 0,
        lambda index, rows: _convert_values(columns[index][rows].to_numpy()),
    )


def _convert_polars_frame(frame: pl.DataFrame, what: str) -> TypedTable:
    def load(index: int, rows: slice) -> Cells:
        series = frame.to_series(index)
        array = (series if rows is ALL_ROWS else series[rows]).to_numpy()
        return array if array.ndim == 1 and array.dtype.kind in _ARRAY_KINDS else _convert_values(array)

    return TypedTable(what, frame.columns, frame.height, load, True)


def _convert_pandas_frame(frame: pd.DataFrame, what: str) -> TypedTable:
    columns = frame.columns
    previous_columns, labels = _previous_labels[0]
    if not columns.is_(previous_columns):  # an Index is immutable, and slices of one frame share it
        labels = np.asarray(columns).tolist()
        if labels and isinstance(labels[0], tuple) and len({label[1:] for label in labels}) == 1:
            labels = [label[0] for label in labels]  # the other levels name the one series, as in ("Close", "AAPL")
        _previous_labels[0] = columns, labels
    # The public frame[label] builds a Series, which takes 15 times as long.
    return _convert_pandas(labels, frame._get_column_array, frame.index, what)


def _convert_pandas(
    labels: list[object], get_array: Callable[[int], pd.api.extensions.ExtensionArray], index: pd.Index, what: str
) -> TypedTable:
    levels = []
    if not (hasattr(type(index), "step") and index.step > 0 and index.name is None):  # the default RangeIndex
        levels = [index] if index.nlevels == 1 else list(map(index.get_level_values, range(index.nlevels)))
        levels = [level for level in levels if level.name is None or level.name not in labels]

    def load(column_index: int, rows: slice) -> Cells:
        array = get_array(column_index) if column_index < len(labels) else levels[column_index - len(labels)].array
        array = array if rows is ALL_ROWS else array[rows]
        if type(array) is np.ndarray:
            return array if array.dtype.kind in _ARRAY_KINDS else _convert_values(array)
        if hasattr(array, "asi8"):  # times; those with a zone are stored in UTC
            times = array.to_timestamp() if hasattr(array, "to_timestamp") else array
            return np.asarray(times.asi8.view(_get_time_dtype(times.dtype.kind, times.unit)))
        return _convert_values(array)

    table = _create_table(what, labels, len(index), load)
    if levels:
        table.columns += ["" if level.name is None else str(level.name) for level in levels]
        table.index_level_count = len(levels)
    return table


@cache
def _get_time_dtype(kind: str, unit: str) -> np.dtype:
    return np.dtype(f"{kind}8[{unit}]")


def _convert_columns(labels: Sequence[object], values: list[object], what: str) -> TypedTable:
    """Scalars stand for one row, or are repeated beside longer columns as in a DataFrame's constructor."""
    columns = [value if _is_column(value) else None for value in values]
    lengths = {len(cast(Sequence[object], column)) for column in columns if column is not None}
    if len(lengths) > 1:
        raise InputError(f"the columns of {what} have lengths {sorted(lengths)}; give each the same length")
    row_count = lengths.pop() if lengths else 1

    def load(index: int, rows: slice) -> Cells:
        if (column := columns[index]) is not None:
            return _convert_values(cast(Iterable[object], column))[rows]
        cells = _convert_values([values[index]])
        return (cells * row_count if isinstance(cells, list) else cells.repeat(row_count))[rows]

    return _create_table(what, labels, row_count, load)


def _is_column(value: object) -> bool:
    return isinstance(value, list | tuple) or (
        hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping) and getattr(value, "ndim", 1) > 0
    )


def _create_table(
    what: str, labels: Sequence[object], row_count: int, load: Callable[[int, slice], Cells]
) -> TypedTable:
    has_header = not labels or type(labels[0]) is not int or list(labels) != list(range(len(labels)))
    return TypedTable(what, list(map(str, labels)), row_count, load, has_header)


def _convert_values(values: Iterable[object]) -> Cells:
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()  # None for a masked entry
    elif hasattr(values, "__array__"):
        array = np.asarray(values)
        if array.ndim == 1 and array.dtype.kind in _ARRAY_KINDS:
            return array
        values = array.tolist()
    objects = list(values)
    types = set(map(type, objects))
    if types == {str}:
        return cast(list[str], objects)
    if types <= {float, int, bool} and (array := np.array(objects)).dtype.kind != "O":
        return array
    texts = [_format_value(value) for value in objects]
    present = [value for value, text in zip(objects, texts) if text]
    for scalar_types, dtype in (((timedelta, np.timedelta64), "m8[us]"), ((Real, Decimal, np.bool_), "f8")):
        if all(isinstance(value, scalar_types) for value in present) and present:
            with suppress(OverflowError, ValueError):  # such a value is reported as text that is not a number
                return np.array([value if text else None for value, text in zip(objects, texts)], dtype)
    return texts


def _format_value(value: object) -> str:
    """Dates become ISO 8601 text, and missing values the empty string."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if (text := str(value)) in _MISSING_TEXTS else text
