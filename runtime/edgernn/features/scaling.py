"""Between readings in their own units and the numbers that a model was trained on."""

import math
from dataclasses import dataclass

import numpy as np

from edgernn.artifact.graphs import Tensor
from edgernn.artifact.manifest import MANIFEST, Manifest
from edgernn.artifact.schema import from_json
from edgernn.artifact.series import Series
from edgernn.errors import ArtifactError


@dataclass(frozen=True, eq=False)
class Scaling:
    """One offset and scale, one for each index of the last axis, or one for each value of a sample.

    It is applied in float64, which keeps small changes of a large level.
    """

    offset: float | np.ndarray
    scale: float | np.ndarray
    bounds: tuple[np.ndarray, np.ndarray] | None = None
    """The lower and upper bounds of the scaled values."""
    padding_value: float | None = None
    """A timestep with this value in every channel is padding, which training added after scaling."""

    def apply(self, values: np.ndarray) -> np.ndarray:
        scaled = (values - self.offset) / self.scale
        if self.bounds:
            scaled = self.clip(scaled)
        if self.padding_value is None:
            return scaled
        return np.where(self.find_padding(values), self.padding_value, scaled)

    def clip(self, scaled: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(scaled, self.bounds[0]), self.bounds[1]) if self.bounds else scaled

    def find_padding(self, values: np.ndarray) -> np.ndarray:
        """Return whether each timestep is padding, with a last axis of size 1. Masking compares in float32."""
        assert self.padding_value is not None
        return (np.abs(values - self.padding_value) <= abs(self.padding_value) * 2**-24).all(axis=-1, keepdims=True)

    def undo(self, values: np.ndarray) -> np.ndarray:
        return values.astype(np.float64) * self.scale + self.offset


def scalings(manifest: Manifest) -> tuple[Scaling | None, Scaling | None]:
    """The scalings of the input and the output: `predict` is output.undo(run(input.apply(readings))).

    Offsets and scales are float64 arrays with length 1, the length of the tensor's last axis, or a sample's shape.
    """
    series = manifest.series
    if manifest.task == "forecast" and manifest.preprocessing:  # format 1 had one scaling for both
        offset, scale = ([manifest.preprocessing.get(key)] for key in ("offset", "scale"))
        fields = {"input_offset": offset, "input_scale": scale, "output_offset": offset, "output_scale": scale}
        series = from_json(Series, fields, f"{MANIFEST}: preprocessing")
    return (
        _create_input_scaling(series, manifest.inputs[0]) if series.input_scale else None,
        Scaling(*_reshape_parameters(manifest.outputs[0], series.output_offset, series.output_scale))
        if series.output_scale
        else None,
    )


def _create_input_scaling(series: Series, tensor: Tensor) -> Scaling:
    offset, scale = _reshape_parameters(tensor, series.input_offset, series.input_scale)
    lower = [-math.inf if bound is None else bound for bound in series.input_lower]
    upper = [math.inf if bound is None else bound for bound in series.input_upper]
    bounds = _reshape_parameters(tensor, lower, upper) if lower else None
    return Scaling(offset, scale, bounds, tensor.mask_value if series.preserves_padding else None)


def _reshape_parameters(tensor: Tensor, first: list[float], second: list[float]) -> tuple[np.ndarray, np.ndarray]:
    """Return two equally long lists as arrays that broadcast against a batch of `tensor`."""
    count, sample_shape = len(first), [size or 0 for size in tensor.shape[1:]]
    shape = [count] if count == 1 or sample_shape[-1:] == [count] else sample_shape
    if math.prod(shape) != count:
        raise ArtifactError(f"{MANIFEST} has {count} scales for a tensor of shape {tensor.shape}; rebuild the artifact")
    return np.reshape(first, shape), np.reshape(second, shape)
