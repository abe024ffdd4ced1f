"""Derive the names and units of a model's input and output from its scalers, --columns and --target."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from edgernn.artifact.graphs import Tensor
from edgernn.artifact.series import Series
from edgernn.tables.table import name_key
from edgernn_build.converter.loading.companions.scalers import Scaler
from edgernn_build.errors import ConversionError

Target = int | str | Sequence[int | str]
"""Columns of the scaler or of --columns, each by its index or its name; or "all"."""


def series_of(
    x: Tensor, y: Tensor, scaler: Scaler | None, target: Target | None, target_scaler: Scaler | None, columns: list[str]
) -> Series:
    if scaler and (x.id_count or "float" not in x.dtype):
        raise ConversionError("the model takes whole numbers, which are not scaled; pass only --target-scaler")
    channel_counts = (1, _get_width(x)) if _may_be_flat_window(x) else (_get_width(x),)
    scaler_size = len(scaler.scale) if scaler else 0
    if scaler and not scaler.columns and len(columns) == scaler_size not in (*channel_counts, _count_values(x)):
        scaler, columns = replace(scaler, columns=columns), []  # the names include the scaler's target columns
    if columns and len(columns) not in channel_counts:
        raise ConversionError(
            f"--columns has {len(columns)} names, but the model's input of shape {x.shape} has {_get_width(x)} "
            "channels; name each channel, in the order of training"
        )
    table = _name_columns(scaler, columns) if scaler else _create_identity(columns, len(columns) or _get_width(x))
    if target_scaler and target is not None and columns and len(table.scale) == _count_values(x) > len(columns):
        # A scaler of flattened windows has no column for a channel, so --target refers to --columns alone.
        series = _describe_input(x, table, [], columns)[0]
        targets = _resolve_targets(_create_identity(columns, len(columns)), target, columns)
        target_indices: list[int] | None = targets
    else:
        targets = [] if target is None else _resolve_targets(table, target, columns)
        series, target_indices = _describe_input(x, table, targets, columns)
    if scaler is None:
        series = Series(columns=series.columns)
    else:
        _check_for_misspelled_columns(scaler, columns, targets)
    if target_indices is None:  # the scaler's columns are timesteps, not columns of the user's table
        target_names, target_indices = [], []
    elif target_indices:
        target_names = [series.columns[index] for index in target_indices] if series.columns else []
    else:
        target_names = _select_columns(table, targets).columns
    if targets:
        _check_output_size(y, len(targets), "--target names")
    if target_scaler:
        target_scaler = _select_named_columns(target_scaler, target_names)
        _check_output_size(y, len(target_scaler.scale), "--target-scaler has")
        if not targets and len(target_scaler.scale) in (1, _get_width(y)):
            target_names = target_scaler.columns
            target_indices = _find_columns(series.columns, target_names)
    elif scaler and targets:
        target_scaler = _select_columns(table, targets)
    return replace(
        series,
        output_offset=target_scaler.offset if target_scaler else [],
        output_scale=target_scaler.scale if target_scaler else [],
        target=target_indices[0] if len(target_indices) == 1 else None,
        target_columns=target_names,
        target_indices=target_indices,
    )


def unknown_units(scaler: Scaler) -> ConversionError:
    last = len(scaler.scale) - 1
    columns = f"one of {scaler.columns}" if scaler.columns else f"a number from 0 to {last}" if last else "0"
    return ConversionError(
        f"the scaler says how the input was scaled, but not which units the output has. Pass --target COLUMN "
        f"({columns}{', or all' * bool(last)}) if the model predicts a column of that scaler, --target-scaler FILE if "
        "its targets had their own, --output values if they were not scaled, or --labels if it is a classifier"
    )


def may_scale_input(scaler: Scaler, x: Tensor) -> bool:
    """Whether the scaler's size suits the input, with or without one target column."""
    sizes = (_get_width(x), _count_values(x))
    return "float" in x.dtype and not x.id_count and len(scaler.scale) in (1, *sizes, *(size + 1 for size in sizes))


def _get_width(tensor: Tensor) -> int:
    return (tensor.shape[-1] or 1) if len(tensor.shape) > 1 else 1


def _count_values(tensor: Tensor) -> int:
    """Return the number of values in one sample, or 0 if an axis is dynamic."""
    return math.prod(size or 0 for size in tensor.shape[1:])


def _may_be_flat_window(x: Tensor) -> bool:
    """Whether the last axis may hold the timesteps of one series: a sample shape of (n,) or (1, n)."""
    return x.shape[1:-1] in ([], [1])


def _find_column(names: list[str], name: str) -> int | None:
    """Return the index of `name`, or else of the only name that differs from it in case and separators alone."""
    if name in names:
        return names.index(name)
    matches = [index for index, other in enumerate(names) if name_key(other) == name_key(name)]
    return matches[0] if len(matches) == 1 else None


def _find_columns(names: list[str], requested: list[str]) -> list[int]:
    """Return the index of each requested name, or an empty list if one is missing."""
    indices = [index for name in requested if (index := _find_column(names, name)) is not None]
    return indices if len(indices) == len(requested) else []


def _create_identity(names: list[str], column_count: int) -> Scaler:
    return Scaler([0.0] * column_count, [1.0] * column_count, names)


def _select_columns(scaler: Scaler, indices: list[int]) -> Scaler:
    def select_values[T](values: list[T]) -> list[T]:
        return [values[index] for index in indices] if values else []

    return Scaler(
        select_values(scaler.offset),
        select_values(scaler.scale),
        select_values(scaler.columns),
        select_values(scaler.lower),
        select_values(scaler.upper),
    )


def _select_named_columns(scaler: Scaler, names: list[str]) -> Scaler:
    indices = _find_columns(scaler.columns, names)
    return _select_columns(scaler, indices) if indices else scaler


def _name_columns(scaler: Scaler, columns: list[str]) -> Scaler:
    """Return `scaler` with a named column for each of `columns`, or unchanged if it is unrelated to them."""
    if columns and not scaler.columns and len(scaler.scale) in (1, len(columns)):
        indices = [index % len(scaler.scale) for index in range(len(columns))]
        return replace(_select_columns(scaler, indices), columns=columns)
    unscaled = [name for name in columns if _find_column(scaler.columns, name) is None]
    if len(unscaled) in (0, len(columns)):
        return scaler
    count, bound_count = len(unscaled), len(unscaled) if scaler.lower else 0
    return Scaler(
        scaler.offset + [0.0] * count,
        scaler.scale + [1.0] * count,
        scaler.columns + unscaled,
        scaler.lower + [-math.inf] * bound_count,
        scaler.upper + [math.inf] * bound_count,
    )


def _resolve_targets(table: Scaler, target: Target, columns: list[str]) -> list[int]:
    """Return the index of each target among the columns of `table`."""
    requested = [target] if isinstance(target, str) or not isinstance(target, Sequence) else list(target)
    all_indices = range(len(table.scale))
    if requested == ["all"] and "all" not in table.columns:
        return _find_columns(table.columns, columns) or list(all_indices)
    indices = []
    for column in requested or [""]:
        index = _find_column(table.columns, column) if isinstance(column, str) else None
        if index is None and str(column).isdecimal():
            index = int(column)
        if index is None or index not in all_indices:
            names = f" or {table.columns!r:.300}" if table.columns else ", and have no names"
            remedy = "pass an index, or --target-scaler" if columns else "pass an index, or name them with --columns"
            raise ConversionError(
                f"--target is {column!r}; the scaler's columns are 0 to {all_indices[-1]}{names}"
                + f"; {remedy}" * (not table.columns)
            )
        indices.append(index)
    return indices


def _describe_input(
    x: Tensor, table: Scaler, targets: list[int], columns: list[str]
) -> tuple[Series, list[int] | None]:
    """Return the input's names and scaling, and the channel of each target.

    The channels are an empty list unless all targets are inputs, and None for a scaler of flattened windows whose
    targets lie outside the window.
    """
    width, value_count = _get_width(x), _count_values(x)
    if indices := _find_columns(table.columns, columns):
        names, is_flattened = columns, False
        if len(set(indices)) < len(indices):
            raise ConversionError(f"--columns is {columns}, which names one column of the scaler twice")
    else:
        indices = list(range(len(table.scale)))
        non_targets = [index for index in indices if index not in targets]
        if len(indices) != width and (len(non_targets) == width or 0 < len(non_targets) == value_count):
            indices = non_targets  # it was fitted on the inputs and the targets together
        is_flattened = len(indices) == value_count > 1 and value_count != (len(columns) or width)
        names = columns or ([] if is_flattened else _select_columns(table, indices).columns)
        _check_positional_scaler(x, table, indices, targets, columns, is_flattened)
    series = _create_series(names, _select_columns(table, indices))
    if not set(targets) <= set(indices):
        return series, None if is_flattened else []
    channels = [indices.index(index) % (len(columns) or width) for index in targets]
    return series, list(dict.fromkeys(channels)) if is_flattened else channels


def _check_positional_scaler(
    x: Tensor, table: Scaler, indices: list[int], targets: list[int], columns: list[str], is_flattened: bool
) -> None:
    """Reject a scaler whose columns `indices` cannot be assigned to the input by position."""
    width, names = _get_width(x), f"{table.columns!r:.300}"
    if is_flattened:
        stems = {re.sub(r"[-+]?\d+", "", name) for name in table.columns}
        # Names of timesteps repeat but for a number. Distinct names suit only a row of features reshaped to (n, 1).
        is_feature_row = width == 1 and not columns and set(targets).isdisjoint(indices)
        if len(stems) == len(table.scale) and not is_feature_row:
            raise ConversionError(
                f"the scaler's columns {names} are not timesteps, and the model's input has {width} channels; "
                "select those with --columns"
            )
    elif columns and table.columns:
        raise ConversionError(f"--columns is {columns}, but the scaler has none of them; its columns are {names}")
    elif len(indices) not in (1, width):
        raise ConversionError(
            f"the scaler has {len(indices)} columns, and the last axis of the model's input has {width}; "
            + ("name the input's channels with --columns, or " if table.columns else "")
            + "pass a scaler that was fitted on the input's columns or on flattened windows, with or without those "
            "named by --target"
        )
    elif table.columns and len(indices) < width and not _may_be_flat_window(x):
        raise ConversionError(
            f"the scaler was fitted on the column {names} only, and the model's input has {width} channels; name them "
            "all with --columns, and the others stay unscaled. To scale every channel, pass a scaler without names"
        )


def _create_series(columns: list[str], scaler: Scaler) -> Series:
    lower, upper = ([x if math.isfinite(x) else None for x in bounds] for bounds in (scaler.lower, scaler.upper))
    return Series(columns, scaler.offset, scaler.scale, input_lower=lower, input_upper=upper)


def _check_for_misspelled_columns(scaler: Scaler, columns: list[str], targets: list[int]) -> None:
    """Reject --columns if it both omits a column of the scaler and has a name that the scaler lacks."""
    indices = [_find_column(scaler.columns, name) for name in columns]
    unscaled = [name for name, index in zip(columns, indices) if index is None]
    omitted = [name for index, name in enumerate(scaler.columns) if index not in indices + targets]
    if omitted and 0 < len(unscaled) < len(columns):
        raise ConversionError(
            f"--columns has {unscaled}, which the scaler lacks, and omits its columns {omitted!r:.300}; correct the "
            "names, or pass a scaler with only the columns that the model uses"
        )


def _check_output_size(y: Tensor, column_count: int, source: str) -> None:
    if column_count not in (1, _get_width(y), _count_values(y)):
        raise ConversionError(
            f"{source} {column_count} columns, and the last axis of the model's output has {_get_width(y)}; "
            "use --target to name the column that the model predicts, or one for each output"
        )
