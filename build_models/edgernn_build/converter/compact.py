"""Recognise weights that take fewer bytes to store with no change to any value."""

import numpy as np

_LARGEST_INT8 = 127
_SPARE_BITS = 8  # of a scale's mantissa are zero, so that scale * int8 is exact in float32
_WORTH_INT8 = 256  # values
_WORTH_FLOAT16 = 1 << 16


def rounded_to_int8(weights: np.ndarray, input_axes: tuple[int, ...]) -> np.ndarray:
    """The nearest float32 weights that `as_int8` recognises. Values along `input_axes` share a scale."""
    largest = np.abs(weights).max(axis=input_axes, keepdims=True).astype(np.float32)
    bits = (np.maximum(largest, np.float32(1e-30)) / np.float32(_LARGEST_INT8)).view(np.uint32)
    scales = (bits >> _SPARE_BITS << _SPARE_BITS).view(np.float32)
    rounded: np.ndarray = (np.round(weights / scales) * scales).astype(np.float32)
    return rounded


def as_int8(weights: np.ndarray, input_axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray] | None:
    """Whole numbers and scales whose product is exactly `weights`, if there are such."""
    if weights.size < _WORTH_INT8:
        return None
    largest = np.abs(weights).max(axis=input_axes, keepdims=True)
    scales = np.where(largest > 0, largest / np.float32(_LARGEST_INT8), np.float32(1))
    whole = np.round(weights / scales).astype(np.int8)
    saves_space = whole.nbytes + scales.nbytes < weights.nbytes / 2
    return (whole, scales) if saves_space and np.array_equal(whole * scales, weights) else None


def as_float16(weights: np.ndarray) -> np.ndarray | None:
    with np.errstate(over="ignore"):
        halved = weights.astype(np.float16)
    return halved if weights.size > _WORTH_FLOAT16 and np.array_equal(halved, weights) else None
