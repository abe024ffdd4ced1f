"""Whether this machine can run the tests in tests/gpu."""

import shutil
import subprocess

from edgernn.backends.choice import _has_gpu_wheel

HAS_GPU = bool(
    _has_gpu_wheel()
    and shutil.which("nvidia-smi")
    and subprocess.run(["nvidia-smi"], capture_output=True).returncode == 0
)
