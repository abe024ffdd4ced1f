"""Run Python code in a subprocess with limits on its memory and time."""

import subprocess
import sys

_PROLOGUE = """
import re, resource, sys
import edgernn, edgernn.cli
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
def read_peak_megabytes():  # ru_maxrss would include the parent's memory
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024
def run_command(*arguments):
    edgernn.cli.main(list(arguments), standalone_mode=False)
"""


def measure_peak_growth(setup, code, *arguments):
    """Return by how many megabytes `code` raises the peak resident memory that `setup` reached."""
    report = "print(read_peak_megabytes() - peak_before, file=sys.stderr)"
    program = "\n".join([_PROLOGUE, setup, "peak_before = read_peak_megabytes()", code, report])
    command = [sys.executable, "-c", program, *map(str, arguments)]
    process = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
    return int(process.stderr.splitlines()[-1])
