"""From the outputs of a regressor or a forecaster to values in their own units."""

import math
from collections.abc import Callable
from operator import add

import numpy as np

from edgernn.artifact.manifest import MANIFEST, Manifest
from edgernn.errors import ArtifactError
from edgernn.features.scaling import Scaling, scalings
from edgernn.features.tokenizer import Tokenizer
from edgernn.results import Forecast, Values
from edgernn.tasks.base import Answer, NonFiniteOutputError, require_finite

_FEW_VALUES = 32


def _row_in_units(scaling: Scaling | None) -> Callable[[np.ndarray], list[float]]:
    """A function from an output's last axis to a list in the answer's units. A few values are quicker in Python."""
    if scaling is None:
        return np.ndarray.tolist
    if np.size(scaling.scale) > 1:
        return lambda row: scaling.undo(row).tolist()
    scale, offset = np.asarray(scaling.scale).item(), np.asarray(scaling.offset).item()
    return lambda row: (
        [x * scale + offset for x in row.tolist()] if len(row) <= _FEW_VALUES else scaling.undo(row).tolist()
    )


def _check_finite(values: list[float]) -> list[float]:
    if not math.isfinite(sum(values)):  # quicker than require_finite for one sample
        raise NonFiniteOutputError
    return values


def _unscale_batch(outputs: np.ndarray, scaling: Scaling | None) -> np.ndarray:
    values = scaling.undo(outputs) if scaling else outputs
    require_finite(values)
    return values


class Regressor(Answer):
    """The whole output of a converted model. Where each step has one number, the list is flat."""

    def __init__(self, manifest: Manifest, tokenizer: Tokenizer | None) -> None:
        self._scaling = scalings(manifest)[1]
        self._in_units = _row_in_units(self._scaling)
        shape = manifest.outputs[0].shape
        self._is_flat = len(shape) == 1 or (len(shape) == 3 and shape[2] == 1)

    def one(self, output: np.ndarray) -> Values:
        return Values(_check_finite(self._in_units(output[0]))) if output.ndim == 2 else self.many(output)[0]

    def many(self, outputs: np.ndarray) -> list[Values]:
        values = _unscale_batch(outputs, self._scaling)
        return list(map(Values, (values.reshape(len(values), -1) if self._is_flat else values).tolist()))


class Forecaster(Answer):
    """The next values of a series.

    The output is (rows, horizon), or has a forecast from every step, of which the last counts. A model that
    works out its own interval gives (rows, 3, horizon): the values, the low ends and the high ends.
    """

    def __init__(self, manifest: Manifest, tokenizer: Tokenizer | None) -> None:
        self._scaling = scalings(manifest)[1]
        self._in_units = _row_in_units(self._scaling)
        self._low, self._high = manifest.series.low, manifest.series.high
        shape = manifest.outputs[0].shape
        self._has_own_interval = manifest.series.coverage is not None and not self._low
        fits = shape[1:-1] == [3] if self._has_own_interval else len(shape) in (2, 3)
        if not fits or len(self._low) not in (0, shape[-1]):
            raise ArtifactError(f"{MANIFEST} has a forecast or interval that does not fit an output of shape {shape}")

    def one(self, output: np.ndarray) -> Forecast:
        if self._has_own_interval:
            return self.many(output)[0]
        values = _check_finite(self._in_units(output[0, -1] if output.ndim == 3 else output[0]))
        if not self._low:
            return Forecast(values)
        return Forecast(values, list(map(add, values, self._low)), list(map(add, values, self._high)))

    def many(self, outputs: np.ndarray) -> list[Forecast]:
        values = outputs[:, -1] if outputs.ndim == 3 and not self._has_own_interval else outputs
        values = _unscale_batch(values, self._scaling)
        if self._has_own_interval:
            return [Forecast(*row) for row in values.tolist()]
        if not self._low:
            return list(map(Forecast, values.tolist()))
        return list(map(Forecast, values.tolist(), (values + self._low).tolist(), (values + self._high).tolist()))
