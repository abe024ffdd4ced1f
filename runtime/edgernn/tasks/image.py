"""Reads a digit, as pixels or as a picture."""

from typing import Any

import numpy as np

from edgernn.errors import InputError
from edgernn.features.media_source import resolve_media_file
from edgernn.inputs import as_numbers
from edgernn.tasks.sequence import SequenceTask

_SCALES = "pass uint8 pixels from 0 to 255, or floats from 0 to 1"


def scale_pixels(pixels: np.ndarray) -> np.ndarray:
    return pixels.astype(np.float32, copy=False) / np.float32(255)


class ImageTask(SequenceTask):
    def prepare(self, item: Any) -> tuple[np.ndarray, int]:
        if type(item) is not np.ndarray and (source := item if hasattr(item, "getexif") else resolve_media_file(item)):
            from edgernn.features.picture import read_digit

            return self._check_row(read_digit(source)[None]), 0
        pixels = as_numbers(item, self.what)
        row = self._check_row((pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)[None])
        return _from_0_to_1(row, pixels.dtype, is_whole_image=True), 0

    def steps(self, sample: Any, text_before: str) -> np.ndarray:
        pixels = self._as_steps(sample)
        return _from_0_to_1(self._check_chunk(pixels), pixels.dtype, is_whole_image=False)

    def _prepare_array(self, rows: np.ndarray) -> np.ndarray | None:
        batch = super()._prepare_array(rows)
        if batch is None:
            return None
        brightest = batch.reshape(len(batch), -1).max(axis=1)
        if batch.min() < 0 or _is_off_scale(brightest, rows.dtype, is_whole_image=True).any():
            return None
        return scale_pixels(batch) if rows.dtype.kind in "iu" else batch


def _is_off_scale(brightest: Any, given: np.dtype, is_whole_image: bool) -> Any:
    """For one number or an array of them. An image that stops at 1/255 of its range was scaled once too often."""
    top = 255 if given.kind in "iu" else 1
    return (brightest > top) | (is_whole_image & (brightest > 0) & (brightest < 1.5 * top / 255))


def _from_0_to_1(row: np.ndarray, given: np.dtype, is_whole_image: bool) -> np.ndarray:
    low, high = row.item(row.argmin()), row.item(row.argmax())
    if low < 0 or _is_off_scale(high, given, is_whole_image):
        raise InputError(f"the {given} pixels are on the wrong scale, {low:g} to {high:g}; {_SCALES}")
    return scale_pixels(row) if given.kind in "iu" else row
