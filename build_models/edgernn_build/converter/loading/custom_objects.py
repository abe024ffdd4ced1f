"""The user's own classes and functions, which stand in for what a model file only names."""

import os
import runpy
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgernn_build.errors import ConversionError, first_cause

CustomObjects = Mapping[str, Any] | str | os.PathLike[str]
_MODULE_NAME = "edgernn_custom_objects"
# run_path replaces and restores sys.argv[0] and an entry of sys.modules. Overlapping calls would restore wrong values.
_RUN_PATH_LOCK = threading.RLock()


def read_custom_objects(given: CustomObjects | None) -> dict[str, Any]:
    """A Python file is run. It gives the classes and functions that it defines or imports, by their names.

    A dict named `custom_objects` in it adds to those, for names that Python cannot spell.
    """
    if given is None or isinstance(given, Mapping):
        return dict(given or {})
    path = Path(given)
    if path.suffix != ".py" or not path.is_file():
        raise ConversionError(f"--custom-objects takes a Python file of your own, and {path} is not one")
    try:
        with _RUN_PATH_LOCK:
            names = runpy.run_path(str(path), run_name=_MODULE_NAME)
    except Exception as error:
        raise ConversionError(f"{path} fails with {type(error).__name__}: {first_cause(error)}") from error
    found = {name: value for name, value in names.items() if callable(value) and not _is_keras_own(name, value)}
    return found | dict(names.get("custom_objects", {}))


def _is_keras_own(name: str, value: Any) -> bool:
    """`from keras.layers import LSTM` does not ask for today's LSTM in place of the one that the file meant."""
    is_from_keras = str(getattr(value, "__module__", "")).startswith(("keras.", "tensorflow."))
    return is_from_keras and getattr(value, "__name__", None) == name
