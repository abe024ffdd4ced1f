"""Train Keras recurrent models, or take yours, and convert them to verified artifacts."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from edgernn.errors import EdgeRNNError
from edgernn.extras import format_install_hint

if TYPE_CHECKING:
    from edgernn_build.conversion import convert
    from edgernn_build.converter.loading.model_file import load_keras

__all__ = ["convert", "load_keras"]
_HOMES = {"convert": "conversion", "load_keras": "converter.loading.model_file"}


@contextlib.contextmanager
def needing_build_extra() -> Iterator[None]:
    """Around an import of what needs TensorFlow, which may be absent."""
    try:
        yield
    except ModuleNotFoundError as error:
        hint = format_install_hint("cpu,build")
        raise EdgeRNNError(f"building and converting need the build extra ({error.name} is missing): {hint}") from error


def __getattr__(name: str) -> object:
    """TensorFlow takes seconds to import, so it waits until it is needed."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needing_build_extra():
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
