"""Detect the optional libraries, and tell the user how to install a missing one."""

import importlib
import importlib.util
import sys
from types import ModuleType

from edgernn.errors import EdgeRNNError

FULL_SUPPORT_PYTHON = (3, 14)
"""The latest Python with wheels for every extra. It matches `.python-version` and the markers in pyproject.toml."""
_VERSION_LIMITED_LIBRARIES = {"cpu": "onnxruntime", "gpu": "onnxruntime-gpu", "cpu,build": "TensorFlow"}


def is_installed(module_name: str) -> bool:
    """Does not import the module."""
    return importlib.util.find_spec(module_name) is not None


def format_install_hint(extras: str) -> str:
    """Return the remedy for missing `extras`. It names another Python if the running one has no wheel for them."""
    command = f'pip install ".[{extras}]" (in the edgernn checkout)'
    if extras not in _VERSION_LIMITED_LIBRARIES or sys.version_info[:2] <= FULL_SUPPORT_PYTHON:
        return command
    supported, running = ("{}.{}".format(*version) for version in (FULL_SUPPORT_PYTHON, sys.version_info))
    return f"{command} on Python {supported}, because {_VERSION_LIMITED_LIBRARIES[extras]} has no build for {running}"


def suggest_onnxruntime() -> str:
    """Return the remedy for a model that the compiled kernels cannot run."""
    return (
        'pass backend="onnxruntime"'
        if is_installed("onnxruntime")
        else f"install onnxruntime: {format_install_hint('cpu')}"
    )


def import_media(module: str, purpose: str) -> ModuleType:
    """Import a library of the `media` extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise EdgeRNNError(f"{purpose} needs the media extra: {format_install_hint('media')}") from error
