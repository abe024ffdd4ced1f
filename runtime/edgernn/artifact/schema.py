"""Read JSON into frozen dataclasses, refusing whatever does not fit their annotations."""

import dataclasses
import json
import math
from typing import Any, Literal, Union, get_args, get_origin

from edgernn.errors import ArtifactError


def parse_json(data: bytes, file: str) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ArtifactError(f"{file} is not valid JSON ({error}); restore or rebuild it") from None


def require(condition: object, problem: str) -> None:
    """For a dataclass's own checks; `from_json` adds the place to the message."""
    if not condition:
        raise ValueError(problem)


def from_json[T](kind: type[T], value: Any, place: str) -> T:
    converted: T = _convert(kind, value, place)
    return converted


def _convert(kind: Any, value: Any, place: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return value
    if origin is Union:  # only `X | None` is used
        return None if value is None else _convert(arguments[0], value, place)
    if origin is Literal and value in arguments:
        return value
    if origin is list and type(value) is list:
        return [_convert(arguments[0], item, f"{place}[{index}]") for index, item in enumerate(value)]
    if origin is dict and type(value) is dict:
        if set(map(type, value.values())) == {arguments[1]}:  # a vocabulary, checked at C speed
            return value
        return {key: _convert(arguments[1], item, f"{place}.{key}") for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and type(value) is dict:
        return _convert_record(kind, value, place)
    if kind is float and type(value) in (int, float) and abs(value) < 1e300 and math.isfinite(value):
        return float(value)
    if kind in (int, str, bool) and type(value) is kind:
        return value
    raise ArtifactError(f"{place} holds {value!r:.60}, which does not belong there; rebuild the artifact")


def _convert_record(kind: Any, value: dict[str, Any], place: str) -> Any:
    kinds = {field.name: field.type for field in dataclasses.fields(kind)}
    try:
        require(value.keys() <= kinds.keys(), f"unknown keys {sorted(value.keys() - kinds.keys())}")
        return kind(**{key: _convert(kinds[key], item, f"{place}: {key}") for key, item in value.items()})
    except (TypeError, ValueError) as error:
        raise ArtifactError(f"{place} is malformed ({error}); rebuild the artifact") from None
