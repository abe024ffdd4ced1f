"""Print every figure of docs/benchmarks.md. Name sections to run only those: python benchmarks/run.py shipped"""

import os
import sys

os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", OPENBLAS_NUM_THREADS="1")

import against_others
import interfaces

from edgernn.bench.system import machine

SECTIONS = {
    "shipped": against_others.shipped,
    "compressed": against_others.compressed,
    "others": against_others.others,
    "family": against_others.family,
    "calls": interfaces.calls,
    "footprint": interfaces.footprint,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"there is no section {unknown.pop()!r}; choose from {', '.join(SECTIONS)}")
    print(", ".join(f"{name}: {value}" for name, value in machine().items()))
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
