"""Facts about this machine and this process."""

import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

import edgernn
from edgernn.backends.onnx.library import onnxruntime
from edgernn.extras import is_installed


def machine() -> dict[str, str | int | None]:
    from importlib.metadata import PackageNotFoundError, version

    facts = {
        "cpu": _system_fact("cpuinfo", r"model name\s*: (.*)") or platform.processor() or platform.machine(),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "edgernn": edgernn.__version__,
        "numpy": np.__version__,
    }
    if is_installed("onnxruntime"):
        facts["onnxruntime"] = onnxruntime().__version__
    with suppress(PackageNotFoundError):
        facts["llvmlite"] = version("llvmlite")
    return facts


def peak_memory_mb() -> float | None:
    # On Linux, getrusage would report the parent's peak if that is higher.
    if kilobytes := _system_fact("self/status", r"VmHWM:\s*(\d+)"):
        return int(kilobytes) * 1024 / 1e6
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return None


def _system_fact(file: str, pattern: str) -> str | None:
    path = Path("/proc", file)
    found = re.search(pattern, path.read_text()) if path.exists() else None
    return found[1] if found else None
