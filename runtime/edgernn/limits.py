"""Largest inputs accepted. They are checked before any memory is spent on the input."""

from typing import Any

from edgernn.errors import InputError

MAX_STEPS = 100_000
MAX_TEXT_CHARACTERS = 100_000
MAX_AUDIO_SECONDS = 600
MAX_PICTURE_PIXELS = 64_000_000


def check_count(name: str, value: Any, least: int, most: int | None = None) -> None:
    """For an argument that must be a whole number."""
    if not hasattr(value, "__index__") or value < least or (most is not None and value > most):
        span = "up" if most is None else f"to {most:,}"
        raise InputError(f"{name} is {value!r:.40}; pass a whole number from {least} {span}")
