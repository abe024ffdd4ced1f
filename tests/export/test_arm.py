"""The Python runtime itself on 64-bit Arm, under qemu. `.ci/arm-root FOLDER` makes the system that it runs in."""

import os
import subprocess
from pathlib import Path

import pytest
from c_programs import need

RUNTIME = Path(__file__).parent.parent.parent / "runtime"
VERIFY = """
import platform, sys
from edgernn.verify import verify
assert platform.machine() == "aarch64"
for folder in sys.argv[2:]:
    print(*verify(folder, "cpu", sys.argv[1]).backends)
"""


def test_shipped_models_match_keras_on_arm(backend, artifacts):
    need("qemu-aarch64")
    if not (root := os.environ.get("EDGERNN_TEST_ARM_ROOT")):
        pytest.skip("needs EDGERNN_TEST_ARM_ROOT to name a folder that .ci/arm-root made")
    folders = sorted(artifacts.iterdir())
    python = ["qemu-aarch64", "-cpu", "cortex-a72", "-L", f"{root}/system", f"{root}/bin/python3", "-B"]
    result = subprocess.run([*python, "-c", VERIFY, backend, *folders], cwd=RUNTIME, capture_output=True, text=True)
    assert result.stdout.split() == [backend] * len(folders), result.stderr
