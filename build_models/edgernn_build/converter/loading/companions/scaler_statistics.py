"""Translate a dict of statistics, under the key names in common use, to the attributes of a scikit-learn scaler."""

import math
import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np

from edgernn_build.converter.loading.companions.stand_ins import Frame, Saved

ACCEPTED_KEYS = (
    "scale_ and min_, data_min_ and data_max_ (or min and max), mean_ and scale_ (or std, or var), center_ and scale_, "
    "or max_abs_"
)
type Statistics = dict[str, object]

# Patterns of keys in snake case. A key may have a prefix, as in x_mean, and a suffix, as in min_value.
_KEY_PATTERNS = {
    "data_min": r"data_?min",
    "data_max": r"data_?max",
    "data_range": r"data_?range",
    "max_abs": r"max_?abs|abs_?max",
    "min": r"min|minimum",
    "max": r"max|maximum",
    "mean": r"mean|mu|avg|average",
    "std": r"std|st_?dev|std_?dev|sd|sigma|standard_deviation",
    "var": r"var|variance",
    "center": r"center|centre|median",
    "iqr": r"iqr",
    "scale": r"scale",
}
_KEY = re.compile(
    rf"(?:(?P<prefix>\w+?)_)??(?:{'|'.join(f'(?P<{name}>{pattern})' for name, pattern in _KEY_PATTERNS.items())})"
    r"(?:s|_val|_vals|_value|_values)?"
)
_OPTION_KEYS = ("feature_range", "clip", "with_mean", "with_std", "with_centering", "with_scaling")
_COLUMN_KEYS = ("feature_names_in", "feature_names", "feature_columns", "feature_cols", "columns", "features")
_CLASS_KEYS = ("type", "scaler", "scaler_type", "kind", "method", "class", "class_name", "normalization")
# For each class: the pattern of a string that names it, and the sets of keys that each determine it.
_CLASSES: dict[str, tuple[str, list[set[str]]]] = {
    "MinMaxScaler": (
        r"min_?max",
        [{"min", "scale"}, {"min", "max"}, *({"data_min", key} for key in ("data_max", "data_range", "scale"))],
    ),
    "StandardScaler": (r"standard|z_?score", [{"mean", key} for key in ("scale", "std", "var")]),
    "RobustScaler": (r"robust", [{"center", "scale"}, {"center", "iqr"}]),
    "MaxAbsScaler": (r"max_?abs", [{"max_abs"}]),
}
_SCALER_NAME = re.compile(r"scaler|target|input|output|feature", re.IGNORECASE)


def has_statistics(content: object) -> bool:
    return isinstance(content, dict) and bool(_group_statistics(content))


def transpose_column_statistics(content: object) -> object:
    """Turn a table, or {column: {statistic: number}}, into {statistic: {column: number}}. Return the rest as it is."""
    if isinstance(content, Frame):
        columns = zip(content.column_names, content.columns)
        content = {name: dict(zip(content.index, values)) if content.index else values for name, values in columns}
    if not isinstance(content, dict) or len(content) < 2 or not all(map(has_statistics, content.values())):
        return content
    names = [str(name).lower() for name in content]
    if names == ["x", "y"] or any(map(_SCALER_NAME.search, names)):  # two scalers, not two columns
        return content
    first_column, *_ = content.values()
    if any(column.keys() != first_column.keys() or list in map(type, column.values()) for column in content.values()):
        return content
    return {key: {name: column[key] for name, column in content.items()} for key in first_column}


def convert_statistics(content: dict[object, object]) -> Saved:
    """Return the scaler that `content` describes, or raise ValueError unless there is exactly one."""
    groups = _group_statistics(content)
    if len(groups) > 1:
        raise ValueError(f"it has the statistics of {len(groups)} scalers, with the prefixes {list(groups)}")
    if not groups:
        raise ValueError(f"its keys {list(content)[:12]} do not determine a scaler")
    [statistics] = groups.values()
    settings = {_normalize_key(key): value for key, value in content.items()}
    class_name = _select_class(statistics, settings)
    attributes = {key: settings[key] for key in _OPTION_KEYS if settings.get(key) is not None}
    column_names = _align_columns(statistics)
    if class_name == "MinMaxScaler":
        attributes |= _convert_min_max(statistics, attributes, has_sklearn_min="min_" in content)
    else:
        attributes |= {"mean_": statistics.get("mean"), "center_": statistics.get("center")}
        attributes["scale_"] = _select_divisor(class_name, statistics)
    listed_names = next((settings[key] for key in _COLUMN_KEYS if isinstance(settings.get(key), list)), None)
    if column_names and listed_names not in (None, column_names):
        raise ValueError(f"it lists the columns {listed_names}, but its statistics are of {column_names}")
    return Saved(class_name, attributes | {"feature_names_in_": column_names or listed_names})


def parse_numbers(values: object, name: str) -> list[float]:
    """Accept a number or a list, also inside the lists of length 1 that keepdims=True leaves."""
    if values is None:
        raise ValueError(f"it has no {name}, so it was never fitted")
    while isinstance(values, list) and len(values) == 1:
        [values] = values
    items: list[Any] = list(values) if isinstance(values, list | tuple) else [values]
    with suppress(ValueError, TypeError):
        if items and bool not in map(type, items) and all(map(math.isfinite, numbers := list(map(float, items)))):
            return numbers
    raise ValueError(f"its {name} is not a list of finite numbers")


def _normalize_key(key: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s.-]+", "_", str(key)[:100].strip()).lower().strip("_")


def _group_statistics(content: dict[object, object]) -> dict[str, Statistics]:
    """Group the statistics by the prefix of their keys, and keep the groups that determine a scaler."""
    groups: dict[str, Statistics] = defaultdict(dict)
    for key, value in content.items():
        if (normalized_key := _normalize_key(key)) not in _OPTION_KEYS and (match := _KEY.fullmatch(normalized_key)):
            group, name = groups[match["prefix"] or ""], str(match.lastgroup)
            if group.setdefault(name, value) is not value and group[name] != value:
                raise ValueError(f"it has two different values of {name}, one under the key {key!r}")
    if content.get("with_std") is False or content.get("with_scaling") is False:
        groups[""].setdefault("scale", None)
    return {prefix: statistics for prefix, statistics in groups.items() if _find_classes(statistics)}


def _find_classes(statistics: Statistics) -> list[str]:
    return [name for name, (_, key_sets) in _CLASSES.items() if any(keys <= statistics.keys() for keys in key_sets)]


def _select_class(statistics: Statistics, settings: dict[str, object]) -> str:
    candidates = _find_classes(statistics)
    if len(candidates) > 1:  # the attributes of the other classes may be written as null
        candidates = _find_classes({name: value for name, value in statistics.items() if value is not None})
    stated_type = " ".join(_normalize_key(value) for key in _CLASS_KEYS if isinstance(value := settings.get(key), str))
    stated_classes = [name for name, (pattern, _) in _CLASSES.items() if re.search(pattern, stated_type)]
    selected = [name for name in candidates if name in (stated_classes or candidates)]
    if len(selected) != 1:
        detail = f"but its type is {stated_type!r}" if stated_classes else 'and no key "type" selects one'
        raise ValueError(f"its keys {list(statistics)} are those of {' and '.join(candidates) or 'several'}, {detail}")
    return selected[0]


def _align_columns(statistics: Statistics) -> list[object]:
    """Replace each dict from column to number with a list, in the order of the first. Return the column names."""
    mappings = {name: value for name, value in statistics.items() if isinstance(value, dict)}
    columns = list(next(iter(mappings.values()), ()))
    if columns and set(map(str, columns)) == set(map(str, range(len(columns)))):  # positions, not names
        columns.sort(key=int)
        column_names = []
    else:
        column_names = columns
    for name, mapping in mappings.items():
        if mapping.keys() != set(columns):
            raise ValueError(f"its {name} has the columns {list(mapping)}, not {columns}")
        statistics[name] = [mapping[column] for column in columns]
    return column_names


def _select_divisor(class_name: str, statistics: Statistics) -> object:
    name = {"StandardScaler": "std", "RobustScaler": "iqr", "MaxAbsScaler": "max_abs"}[class_name]
    if statistics.get("scale") is not None:
        return statistics["scale"]
    if statistics.get(name) is None and statistics.get("var") is not None:
        return [math.sqrt(variance) for variance in parse_numbers(statistics["var"], "var")]
    return statistics.get(name)


def _convert_min_max(statistics: Statistics, options: Statistics, has_sklearn_min: bool) -> Statistics:
    """Return scale_ and min_. Beside a scale, "min" is scikit-learn's min_; beside a maximum, it is data_min_."""
    values = {name: parse_numbers(value, name) for name, value in statistics.items() if value is not None}
    if {"min", "scale"} <= values.keys() and (has_sklearn_min or "data_min" in values or "max" not in values):
        return {"scale_": values["scale"], "min_": values["min"]}
    low, high = parse_numbers(options.get("feature_range", (0, 1)), "feature_range")
    minima = parse_numbers(values.get("data_min", values.get("min")), "data_min_")
    if maxima := values.get("data_max", values.get("max")):
        if len(maxima) != len(minima):
            raise ValueError(f"it has {len(minima)} minima and {len(maxima)} maxima")
        values["data_range"] = [maximum - minimum for minimum, maximum in zip(minima, maxima)]
    if "data_range" in values:
        factors = [(high - low) / (span or 1) for span in values["data_range"]]
    else:
        factors = parse_numbers(values.get("scale"), "scale_")
    if "scale" in values and not np.allclose(values["scale"], factors, rtol=1e-3, atol=0):
        raise ValueError(f"its scale does not map its minimum and maximum to feature_range=({low:g}, {high:g})")
    return {
        "scale_": factors,
        "min_": [low - minimum * factor for minimum, factor in zip(minima, factors, strict=True)],
    }
