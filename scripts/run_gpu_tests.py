"""Run the GPU tests and the GPU benchmark, and print a report. Exits with 1 if there is no GPU or a check fails.

Usage: python scripts/run_gpu_tests.py [ARTIFACT_DIRECTORY]...    These are benchmarked in place of the shipped models.
"""

import subprocess
import sys
import time
from importlib.metadata import distributions
from pathlib import Path

import edgernn
from edgernn.bench.system import machine

ROOT = Path(__file__).resolve().parent.parent
GPU_QUERY = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total,compute_cap", "--format=csv,noheader"]
REPORTED_PACKAGE_PREFIXES = ("nvidia-cudnn", "nvidia-cublas", "nvidia-cuda-runtime")


def print_environment() -> None:
    versions = {
        package.name: package.version
        for package in distributions()
        if package.name == "torch" or package.name.replace("_", "-").startswith(REPORTED_PACKAGE_PREFIXES)
    }
    for name, value in (machine() | versions).items():
        print(f"{name}: {value}")


def run_gpu_checks(artifact_directories: list[str]) -> int:
    print("# edgernn GPU report\n")
    try:
        print_environment()
        print("gpu:", subprocess.check_output(GPU_QUERY, text=True).strip())
        start_time = time.perf_counter()
        edgernn.load(ROOT / "artifacts" / "mnist", "cuda")
        print(f"first load on CUDA: {time.perf_counter() - start_time:.1f} s")
    except (OSError, subprocess.CalledProcessError, edgernn.DeviceError) as error:
        print(f"\nFAILED: there is no usable GPU: {error}")
        return 1
    test_paths = [ROOT / "tests" / "gpu", ROOT / "tests" / "runtime" / "test_cuda.py"]
    commands = {
        "tests": ["-m", "pytest", "-q", "-rfEs", "--tb=short", *test_paths],
        "benchmark": [ROOT / "benchmarks" / "gpu.py", *artifact_directories],
    }
    failed_sections = []
    for section, arguments in commands.items():
        print(f"\n## {section}\n", flush=True)
        if subprocess.run([sys.executable, *arguments], stderr=subprocess.STDOUT).returncode:
            failed_sections.append(section)
    verdict = f"FAILED: {', '.join(failed_sections)}" if failed_sections else "PASSED"
    print(f"\n{verdict} ({time.perf_counter() - start_time:.0f} s)")
    return int(bool(failed_sections))


if __name__ == "__main__":
    sys.exit(run_gpu_checks(sys.argv[1:]))
