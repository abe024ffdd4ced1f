"""Determine which columns of a table a model's values are compared with, and over how many timesteps."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgernn.artifact.manifest import Manifest
from edgernn.errors import InputError
from edgernn.tables.series import read_readings
from edgernn.tasks.sequence import channel_count

_NPZ_REMEDY = "pass an .npz file with the inputs as x and the targets as y"
_MAX_SCALE_RATIO = 10


def list_target_names(manifest: Manifest) -> list[str]:
    """Return the name, or else the input index, of each column that the model is known to predict."""
    return manifest.series.target_columns or list(map(str, find_target_indices(manifest)))


def find_target_indices(manifest: Manifest) -> list[int]:
    """Return the index of each target among the input channels, or [] unless every target is one of them."""
    series = manifest.series
    if series.target is not None:
        return [series.target]
    if series.target_indices or series.target_columns:
        return series.target_indices
    return [0] if channel_count(manifest) == 1 and not _has_other_output_unit(manifest) else []


def read_inputs_and_targets(
    manifest: Manifest, path: Path, input_columns: Sequence[str], label_columns: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, Sequence[int]]:
    """Return the input channels and the target columns, each of shape (rows, columns), and each row's line."""
    count, indices, known_names = channel_count(manifest), find_target_indices(manifest), manifest.series.target_columns
    target_count = len(known_names) or len(indices)
    if label_columns and target_count not in (0, len(label_columns)):
        raise InputError(
            f"the model predicts the columns {list_target_names(manifest)}, but --label-column names "
            f"{list(label_columns)}; name one for each, or leave it out"
        )
    if not input_columns:
        is_univariate = count == 1 and indices == [0]
        input_columns = label_columns if label_columns and is_univariate else manifest.series.columns
    target_columns = label_columns or ([] if indices else known_names)
    if not (target_columns or indices):
        raise InputError(
            "the artifact does not say which columns the model predicts. Pass --label-column once for a forecast of "
            f"one column's next values, or once for each predicted column, in order; or {_NPZ_REMEDY}"
        )
    readings = read_readings(path, input_columns, "--input-column", count, extra_columns=target_columns)
    return readings.values, readings.extra_values if target_columns else readings.values[:, indices], readings.lines


def infer_horizon(manifest: Manifest, target_count: int, carries_state: bool) -> int:
    """Return the number of future timesteps in one result, each with `target_count` values."""
    shape = manifest.outputs[0].shape
    is_per_timestep = carries_state and len(shape) == 3 and 0 in manifest.streaming.sequence_outputs
    if manifest.task == "forecast" or len(shape) < 3 or is_per_timestep:
        horizon, remainder = divmod(shape[-1] or 1, target_count)
        if not remainder:
            return horizon
    # An output as long as the input may be a reconstruction, or a forecast from each timestep.
    elif shape[1] and shape[2:] == [target_count] and (shape[1] == 1 or shape[1] != manifest.inputs[0].shape[1]):
        return shape[1]
    raise InputError(
        f"a table with {target_count} target columns does not say which values an output of shape {shape} "
        f"stands for; {_NPZ_REMEDY}"
    )


def _has_other_output_unit(manifest: Manifest) -> bool:
    """Whether the scalers of a model of one channel cannot both have been fitted on that channel."""
    series = manifest.series
    if not (series.input_scale and series.output_scale):
        return False
    small_scale, large_scale = sorted(map(abs, (series.input_scale[0], series.output_scale[0])))
    offset_distance = abs(series.input_offset[0] - series.output_offset[0])
    return max(large_scale, offset_distance) > _MAX_SCALE_RATIO * small_scale
