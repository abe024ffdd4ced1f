"""Read a scikit-learn scaler, or a Pipeline or ColumnTransformer of scalers, as one affine map for each column."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from edgernn_build.converter.loading.companions.contents import Source, Text, described, only_one, reading
from edgernn_build.converter.loading.companions.plain_data import SCALERS
from edgernn_build.converter.loading.companions.scaler_statistics import (
    ACCEPTED_KEYS,
    convert_statistics,
    has_statistics,
    parse_numbers,
    transpose_column_statistics,
)
from edgernn_build.converter.loading.companions.stand_ins import Saved

_REMEDY = (
    f"pass a fitted {', '.join(SCALERS[:-1])} or {SCALERS[-1]}, a Pipeline of them, or JSON with the keys "
    f"{ACCEPTED_KEYS}"
)
_TRANSFORMERS = (*SCALERS, "Pipeline", "ColumnTransformer")
_MAX_COLUMN_COUNT = 1_000_000


@dataclass(frozen=True)
class Scaler:
    """It turns a reading into (reading - offset) / scale."""

    offset: list[float]
    scale: list[float]
    columns: list[str]
    """Empty unless it was fitted on a DataFrame."""
    lower: list[float] = field(default_factory=list)
    upper: list[float] = field(default_factory=list)
    """Clip bounds of each column, in scaled units. Both are empty without clipping; an unclipped column has ±inf."""


@dataclass(frozen=True)
class _ColumnMap:
    """clip((x - offset) / scale, lower, upper), which is closed under composition."""

    offset: float = 0.0
    scale: float = 1.0
    lower: float = -math.inf
    upper: float = math.inf

    def apply(self, value: float) -> float:
        return min(max((value - self.offset) / self.scale, self.lower), self.upper)

    def append(self, second: _ColumnMap) -> _ColumnMap:
        """Return the map that applies this one and then `second`."""
        lower, upper = sorted(map(second.apply, (self.lower, self.upper)))
        return _ColumnMap(self.offset + second.offset * self.scale, self.scale * second.scale, lower, upper)


@dataclass(frozen=True)
class _Transform:
    maps: list[_ColumnMap]
    """Empty for a passthrough of any number of columns."""
    column_names: list[str]


def read_scaler(source: Source, role: str = "a scaler") -> Scaler:
    with reading(source, role, _REMEDY) as content:
        content = only_one(transpose_column_statistics(content), _is_scaler)
        if isinstance(content, dict):
            content = convert_statistics(content)
        if not _is_scaler(content):
            raise ValueError(f"it holds {'plain text' if isinstance(content, Text) else described(content)}")
        transform = _convert_transformer(content)
        if not (maps := transform.maps):
            raise ValueError("its Pipeline has no scaler")
        if not all(1e-300 < abs(column.scale) < 1e300 and abs(column.offset) < 1e300 for column in maps):
            raise ValueError("a scale is zero, or a scale or an offset is not finite")
        scaler = Scaler([column.offset for column in maps], [column.scale for column in maps], transform.column_names)
        if not any(math.isfinite(column.lower) for column in maps):
            return scaler
        return replace(scaler, lower=[column.lower for column in maps], upper=[column.upper for column in maps])


def _is_scaler(content: object) -> bool:
    return content.kind in _TRANSFORMERS if isinstance(content, Saved) else has_statistics(content)


def _convert_transformer(transformer: object) -> _Transform:
    match transformer:
        case None | "passthrough" | Saved("FunctionTransformer", {"func": None}):
            return _Transform([], [])
        case Saved("FunctionTransformer", {"func": function_name}):
            raise ValueError(f"its step FunctionTransformer(func={function_name}) is not an affine map")
        case Saved("Pipeline", {"steps": [*steps]}):
            return _compose_steps(steps)
        case Saved("ColumnTransformer", attributes):
            return _concatenate_transformers(attributes)
        case Saved(class_name, attributes) if class_name in SCALERS:
            maps = _convert_scaler(class_name, attributes)
            return _Transform(maps, _get_column_names(attributes, len(maps)))
    raise ValueError(f"one of its steps is {described(transformer)}, which is not an affine map")


def _compose_steps(steps: list[Any]) -> _Transform:
    result = _Transform([], [])
    for step in steps:
        if not isinstance(step, tuple | list) or len(step) != 2:
            raise ValueError("a step of its Pipeline is not a pair of a name and a transformer")
        transform = _convert_transformer(step[1])
        if not result.maps:
            result = transform
        elif len(transform.maps) == len(result.maps):
            result = replace(result, maps=list(map(_ColumnMap.append, result.maps, transform.maps)))
        elif transform.maps:
            raise ValueError(f"its step {step[0]!r} turns {len(result.maps)} columns into {len(transform.maps)}")
    return result


def _concatenate_transformers(attributes: dict[str, Any]) -> _Transform:
    """An artifact does not permute its input, so the output columns must be in the order of the input columns."""
    match attributes:
        case {
            "transformers_": [*entries],
            "_transformer_to_input_indices": dict(indices_by_name),
            "n_features_in_": int(input_count),
        }:
            input_names = _get_column_names(attributes, input_count)
        case _:
            raise ValueError("its ColumnTransformer was never fitted, or is from before scikit-learn 1.0")
    maps: list[_ColumnMap] = []
    output_indices: list[int] = []
    for name, transformer in entries:
        if transformer == "drop" or not (indices := indices_by_name.get(str(name))):
            continue
        if type(indices) is not list or not all(type(index) is int and 0 <= index < input_count for index in indices):
            raise ValueError(f"its transformer {name!r} has column indices outside 0 to {input_count - 1}")
        transformer_maps = _convert_transformer(transformer).maps or [_ColumnMap()] * len(indices)
        if len(transformer_maps) != len(indices):
            raise ValueError(f"its transformer {name!r} turns {len(indices)} columns into {len(transformer_maps)}")
        maps += transformer_maps
        output_indices += indices
    if attributes.get("transformer_weights"):
        raise ValueError("its ColumnTransformer has transformer_weights, which are not supported")
    output_names = [input_names[index] for index in output_indices] if input_names else []
    is_ordered = all(first < second for first, second in pairwise(output_indices))
    if not is_ordered or (len(output_indices) < input_count and not input_names):
        raise ValueError(
            f"its ColumnTransformer reorders or drops columns (its output is {output_names or output_indices}), so the "
            "column order of an input array is ambiguous; fit it on those columns, in that order"
        )
    return _Transform(maps, output_names)


def _convert_scaler(class_name: str, attributes: dict[str, Any]) -> list[_ColumnMap]:
    if class_name == "MinMaxScaler":  # x * scale_ + min_
        factors, shifts = (parse_numbers(attributes.get(name), name) for name in ("scale_", "min_"))
        _check_scales(shifts, factors)
        offsets, scales = [-shift / factor for shift, factor in zip(shifts, factors)], [1 / f for f in factors]
    else:
        offsets, scales = _get_center_and_scale(class_name, attributes)
    _check_scales(offsets, scales)
    lower, upper = -math.inf, math.inf
    if attributes.get("clip") and class_name in ("MinMaxScaler", "MaxAbsScaler"):
        default_range = (0, 1) if class_name == "MinMaxScaler" else (-1, 1)
        lower, upper = parse_numbers(attributes.get("feature_range", default_range), "feature_range")
    return [_ColumnMap(offset, scale, lower, upper) for offset, scale in zip(offsets, scales)]


def _get_center_and_scale(class_name: str, attributes: dict[str, Any]) -> tuple[list[float], list[float]]:
    """The scalers other than MinMaxScaler compute (x - center) / scale_, and may have either operation disabled."""
    center_name, center_flag, scale_flag = (
        ("mean_", "with_mean", "with_std")
        if class_name == "StandardScaler"
        else ("center_", "with_centering", "with_scaling")
    )
    is_centered = class_name != "MaxAbsScaler" and attributes.get(center_flag, True)
    offsets = parse_numbers(attributes.get(center_name), center_name) if is_centered else None
    scales = parse_numbers(attributes.get("scale_"), "scale_") if attributes.get(scale_flag, True) else None
    names = attributes.get("feature_names_in_")
    column_count = len(offsets or scales or (names if type(names) is list else [])) or attributes.get(
        "n_features_in_", 1
    )
    if type(column_count) is not int or not 0 < column_count <= _MAX_COLUMN_COUNT:
        raise ValueError(f"its number of columns is not in 1 to {_MAX_COLUMN_COUNT:,}")
    return offsets or [0.0] * column_count, scales or [1.0] * column_count


def _check_scales(offsets: list[float], scales: list[float]) -> None:
    if len(offsets) != len(scales) or len(scales) > _MAX_COLUMN_COUNT:
        raise ValueError(f"it has {len(offsets)} offsets and {len(scales)} scales, not one of each for each column")
    if 0 in scales:
        raise ValueError(f"the scale of its column {scales.index(0)} is zero")


def _get_column_names(attributes: dict[str, Any], column_count: int) -> list[str]:
    names = attributes.get("feature_names_in_") or []
    if type(names) is not list or any(type(name) is not str for name in names):
        raise ValueError("its column names are not strings")
    if names and not len(names) == len(set(names)) == column_count:
        raise ValueError(f"it has {len(set(names))} distinct column names for {column_count} columns")
    return names
