"""The shipped artifacts, and test inputs for them from the public data."""

import functools
from pathlib import Path

import numpy as np

import edgernn
from edgernn.tasks.image import scale_pixels
from edgernn_build.datasets import arrays, texts
from edgernn_build.training.plan import Options

ROOT = Path(__file__).parent.parent
ARTIFACTS = ROOT / "artifacts"
_SINGLE_ROWS = 16


@functools.cache
def shipped_model(name: str, backend: str = "jit", threads: int = 1) -> edgernn.Model:
    return edgernn.load(ARTIFACTS / name, "cpu", threads, backend)


@functools.cache
def test_texts(name: str) -> list[str]:
    return texts.quotes(Options()).train.items * 64 if name == "quotes" else texts.headlines(Options()).test.items


def batches(name: str, rows: int) -> list[np.ndarray]:
    """Single rows at their own lengths, or one batch padded to its longest row."""
    groups = [slice(row, row + 1) for row in range(_SINGLE_ROWS)] if rows == 1 else [slice(rows)]
    if tokenizer := shipped_model(name).tokenizer:
        return [tokenizer.encode_padded(test_texts(name)[group]) for group in groups]
    images = arrays.digits(Options()).test.items
    return [scale_pixels(images[group]) for group in groups]
