"""Import onnxruntime: telemetry off, and from exactly one of its two wheels."""

import functools
import os
import sys
from pathlib import Path
from typing import Any

from edgernn.errors import DeviceError
from edgernn.extras import format_install_hint

# Read when onnxruntime is imported, which the application may do between importing us and `load`.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# If it is already imported, only its API turns telemetry off. A partly installed package has no such function.
if os.environ["ORT_DISABLE_TELEMETRY"] != "0" and hasattr(sys.modules.get("onnxruntime"), "disable_telemetry_events"):
    sys.modules["onnxruntime"].disable_telemetry_events()


def _format_remedy(reinstall: bool = True) -> str:
    uninstall = "pip uninstall -y onnxruntime onnxruntime-gpu, then " if reinstall else ""
    return f"{uninstall}{format_install_hint('cpu')}; for CUDA use [gpu] in place of [cpu]"


@functools.cache
def onnxruntime() -> Any:
    try:
        import onnxruntime as module
    except ModuleNotFoundError:
        raise DeviceError(f"onnxruntime is not installed: {_format_remedy(reinstall=False)}") from None
    except ImportError as error:
        raise DeviceError(f"onnxruntime does not import ({error}): {_format_remedy()}") from error
    if not hasattr(module, "InferenceSession"):  # uninstalling one of two wheels leaves an empty folder
        raise DeviceError(f"onnxruntime is only partly installed: {_format_remedy()}")
    # importlib.metadata would cost a third of the start-up budget.
    records = Path(module.__file__).parent.parent.glob("onnxruntime*.dist-info")
    if {"onnxruntime", "onnxruntime_gpu"} <= {record.name.partition("-")[0] for record in records}:
        raise DeviceError(f"both onnxruntime wheels are installed and overwrite each other: {_format_remedy()}")
    return module
