"""What the calls around `run` cost, and the runtime's start-up time and memory."""

import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice

import numpy as np
from other_models import L, chain
from real_inputs import ARTIFACTS, ROOT, shipped_model, test_texts
from tables import print_table

import edgernn
from edgernn.bench.timing import race
from edgernn_build import convert
from edgernn_build.backend import keras

BACKENDS = ("jit", "onnxruntime")
_PEAK = "print(int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]) * 1024 / 1e6)"


def calls() -> None:
    times = {}
    for name in ("quotes", "sarcasm"):
        predictors = {backend: shipped_model(name, backend).predict for backend in BACKENDS}
        times[f"{name}: predict on a text, us"] = race(predictors, test_texts(name)[:64])
    with tempfile.TemporaryDirectory() as scratch:
        convert(chain(keras.Input((None, 8)), L.LSTM(32), L.Dense(1)), scratch)
        steps = {backend: edgernn.load(scratch, "cpu", backend=backend).stream().run for backend in BACKENDS}
    times["LSTM(32) and Dense: stream.run on one step, us"] = race(steps, [np.ones((1, 1, 8), np.float32)] * 20)
    readers = {backend: shipped_model("forecast", backend).stream().predict for backend in BACKENDS}
    times["forecast: stream.predict on one reading, us"] = race(readers, [58.0, 62.6, 70.0, 55.7])

    headlines = list(islice(cycle(test_texts("sarcasm")), 100_000))
    batches = {
        (way, threads): shipped_model("sarcasm", way, threads).predict_batch for way in BACKENDS for threads in (1, 2)
    }
    bulk = race(batches, [headlines], rounds=7)
    for threads, words in ((1, "one thread"), (2, "two threads")):
        times[f"sarcasm: predict_batch on 100,000 headlines, {words}, ms"] = {
            way: bulk[way, threads] / 1e3 for way in BACKENDS
        }
    lines = [[name, *each.values(), f"{each['onnxruntime'] / each['jit']:.1f}x"] for name, each in times.items()]
    print_table("Calls", ["", "compiled", "onnxruntime", "gain"], lines)


def _python(code: str) -> tuple[float, list[float]]:
    """The milliseconds that a new process takes, and the numbers that it prints; the last is its peak MB."""
    start = time.perf_counter()
    command = [sys.executable, "-c", f"import re\n{code}\n{_PEAK}"]
    output = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ARTIFACTS).stdout
    return (time.perf_counter() - start) * 1e3, [float(line) for line in output.splitlines() if "\t" not in line]


def footprint() -> None:
    """Linux only, since it reads /proc."""
    compileall.compile_dir(ROOT / "runtime", quiet=1)  # as pip does on install
    items = {"sarcasm": "'area man wins nothing'", "mnist": "numpy.eye(28)", "speech": "numpy.zeros(8000), 8000"}
    programs = {"import numpy, onnxruntime": "import numpy, onnxruntime"}
    for name, item in items.items():
        for backend in BACKENDS:
            programs[f"{name}, {backend}"] = (
                f"import edgernn, numpy; edgernn.load({name!r}, backend={backend!r}).predict({item})"
            )
    programs["edgernn predict, sarcasm"] = (
        "from edgernn.cli import main\nmain(['predict', 'sarcasm', 'a'], standalone_mode=False)"
    )
    rounds = [[_python(code) for code in programs.values()] for _ in range(9)]
    lines = [
        [name, statistics.median(ms for ms, _ in runs), runs[0][1][-1]] for name, runs in zip(programs, zip(*rounds))
    ]
    print_table("From process start to the first answer", ["", "ms", "peak MB"], lines)

    start = "import edgernn, time, numpy as np; model = edgernn.load('sarcasm'); random = np.random.default_rng(0)\n"
    varied = "for _ in range({}): model.run(random.integers(0, 99, random.integers(1, [7, 40])))"
    _, (early, late) = _python(f"{start}{varied.format(10_000)}\n{_PEAK}\n{varied.format(90_000)}")
    print(f"\nPeak memory over calls of varying shape: {early:.1f} MB after 10,000, {late:.1f} MB after 100,000")
