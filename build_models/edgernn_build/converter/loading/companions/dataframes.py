"""Convert the arrays, Series and tables of pandas, polars and pyarrow to plain data.

An array or an Index becomes a list, a Series a list or a dict from its index, and a table a `Frame`.
"""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import narwhals
import numpy as np

from edgernn_build.converter.loading.companions import stand_ins
from edgernn_build.converter.loading.companions.stand_ins import Budget, Call, Frame, Name, Refusal

type Convert = Callable[[object], Any]
"""Converts a nested value to plain data, and charges it to the budget."""

_ARROW_NUMBER_TYPE = re.compile(r"u?int(8|16|32|64)|double")
_ARROW_OFFSET_TYPES = {"string": "<i4", "large_string": "<i8"}
_MISSING_VALUE_ERROR = "an array in it has a missing value; remove it with dropna()"


def convert_live_table(value: Any, convert: Convert) -> object:
    """Return None unless `value` is a Series, an Arrow array or a table."""
    if hasattr(value, "to_pylist") and not hasattr(value, "column_names"):
        return convert(value.to_pylist())
    table = narwhals.from_native(value, pass_through=True, eager_only=True, allow_series=True)
    if not isinstance(table, narwhals.DataFrame | narwhals.Series):
        return None
    index = narwhals.maybe_get_index(table)
    index = None if index is None else convert(index)
    if isinstance(table, narwhals.Series):
        return _create_series(index, convert(table.to_list()), table.name)
    columns = [convert(column.to_list()) for column in table.iter_columns()]
    return Frame(convert(table.columns), columns, None if _is_default_index(index) else index)


def convert_pickled_table(call: Call, convert: Convert, budget: Budget) -> object:
    """Interpret a `call` of a pandas or pyarrow class or function."""
    match call.callee.name, call.arguments, call.state:
        case "ArrowStringArray" | "ArrowStringArrayNumpySemantics" | "ArrowExtensionArray", _, {"_pa_array": array}:
            return convert(array)
        case "_restore_array", ((Call(_, (str(type_name),)), int(length), null_count, int(offset), buffers, *_),), _:
            if null_count:
                raise ValueError(_MISSING_VALUE_ERROR)
            return _decode_arrow_array(type_name, offset, length, convert(buffers), budget)
        case "chunked_array", (chunks, *_), _:
            return [value for chunk in convert(chunks) for value in chunk]
        case "py_buffer", (data,), _:
            return convert(data)
        case "Categorical", _, (Call(state={"categories": categories}), codes, *_):
            categories, codes = convert(categories), convert(codes)
            if min(codes, default=0) < 0:
                raise ValueError(_MISSING_VALUE_ERROR)
            return convert([categories[code] for code in codes])
        case "StringArray" | "NumpyExtensionArray", _, (_, values, *_):
            return convert(values)
        case "IntegerArray" | "FloatingArray" | "BooleanArray", _, {"_data": values, "_mask": mask}:
            if any(convert(mask)):
                raise ValueError(_MISSING_VALUE_ERROR)
            return convert(values)
        case "_new_Index", (Name(_, "RangeIndex"), {"start": int(start), "stop": int(stop), "step": int(step)}), _:
            return expand_range(start, stop, step, budget)
        case "_new_Index", (_, {"data": values}), _:
            return convert(values)
        case "Series", _, {"_mgr": Call(state=((index,), (values,), *_)), **attributes}:
            return _create_series(convert(index), convert(values), convert(attributes.get("_name")))
        case "DataFrame", _, {"_mgr": Call(arguments=([*blocks], (column_names, index)))}:
            return _create_frame(blocks, convert(column_names), convert(index), convert)
    raise stand_ins.create_unsupported_error(call.callee)


def expand_range(start: int, stop: int, step: int, budget: Budget) -> list[int]:
    values = range(*map(stand_ins.key, (start, stop, step)))
    budget.spend(len(values))
    return list(values)


def _is_default_index(index: Sequence[object] | None) -> bool:
    return index is None or all(type(label) is int and label == position for position, label in enumerate(index))


def _create_series(index: list[object] | None, values: list[object], name: object) -> object:
    if index is None or _is_default_index(index):
        return values
    if name == "count":
        raise Refusal("it is a Series of counts, as value_counts() returns, not of ids")
    mapping = dict(zip(map(stand_ins.key, index), values, strict=True))
    if len(mapping) < len(values):
        raise ValueError("the index of its Series has duplicate values")
    return mapping


def _create_frame(blocks: Sequence[Any], column_names: list[object], index: list[object], convert: Convert) -> Frame:
    """Each of the `blocks` holds the columns of one dtype, and their positions as a slice or an array."""
    columns: dict[object, list[object]] = {}
    for block in blocks:
        values, positions, _ = convert(block.arguments)
        positions = range(len(column_names))[positions] if isinstance(positions, slice) else positions
        is_two_dimensional = bool(values) and isinstance(values[0], list)
        columns |= dict(zip(map(stand_ins.key, positions), values if is_two_dimensional else [values], strict=True))
    ordered_columns = [columns[position] for position in range(len(column_names))]
    if any(type(column) is not list or len(column) != len(index) for column in ordered_columns):
        raise ValueError("the columns of its DataFrame differ in length")
    return Frame(column_names, ordered_columns, None if _is_default_index(index) else index)


def _decode_arrow_array(type_name: str, offset: int, length: int, buffers: list[bytes], budget: Budget) -> object:
    """Decode `length` elements from `offset`. `buffers` are the validity bitmap, any string offsets, and the data."""
    if min(offset, length) < 0:
        raise ValueError(f"an Arrow array has offset={offset} and length={length}")
    budget.spend(length)
    if _ARROW_NUMBER_TYPE.fullmatch(type_name):
        return np.frombuffer(buffers[1], type_name, offset + length)[offset:].tolist()
    if type_name not in _ARROW_OFFSET_TYPES:
        raise Refusal(f"it holds an Arrow array of type {type_name[:20]!r}; only numbers and strings are read")
    bounds = np.frombuffer(buffers[1], _ARROW_OFFSET_TYPES[type_name], offset + length + 1)[offset:].tolist()
    if not all(start <= stop for start, stop in pairwise([0, *bounds, len(buffers[2])])):
        raise ValueError("the offsets of an Arrow string array do not fit its data")
    return [buffers[2][start:stop].decode() for start, stop in pairwise(bounds)]
