"""Read an example of a model's input from a file."""

from pathlib import Path

import numpy as np

from edgernn.tables.arrays import read_npy, read_npz
from edgernn.tables.series import read_readings
from edgernn_build.errors import ConversionError


def read_example(path: Path) -> np.ndarray | list[np.ndarray]:
    """A batch as an .npy file, an .npz file with one for each input, or a table that is one row of steps."""
    if path.suffix.lower() not in (".npy", ".npz"):
        return read_readings(path, (), "--example", None, evenly_spaced=False).values[None]
    if path.suffix.lower() == ".npy":
        return read_npy(path)
    arrays = list(read_npz(path).values())
    if not arrays:
        raise ConversionError(f"{path} has no array to use as --example; write a batch with numpy.save")
    return arrays if len(arrays) > 1 else arrays[0]
