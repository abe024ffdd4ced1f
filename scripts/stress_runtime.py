"""Load, call, drop and collect models and fork at random from eight threads. Exits with 1 on a wrong result or growth.

Usage: python scripts/stress_runtime.py SECONDS    A crash or a hang ends it with a traceback of every thread.
"""

import ctypes
import faulthandler
import gc
import os
import random
import signal
import sys
import threading
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import edgernn
from edgernn.backends.choice import list_installed_backends

ROOT = Path(__file__).resolve().parent.parent
THREAD_COUNT = 8
TIMEOUT_SECONDS = 120
MAX_GROWTH_MB = 20
ROUND_COUNT = 4
MIN_GROWTH_SECONDS = 120  # a shorter run is still importing modules and filling caches
ITEMS = {
    "quotes": "The same equations have the same solutions.",
    "sarcasm": "area man wins nothing",
    "forecast": np.linspace(10, 90, 20),
    "mnist-gru": ROOT / "examples" / "inputs" / "digit.png",
}
ACTION_WEIGHTS = {"load": 2, "predict": 8, "predict_batch": 3, "stream": 3, "drop": 2, "collect": 1, "fork": 1}


class Service:
    """Holds a model in a reference cycle, so that the collector frees it, in any thread and at any time."""

    def __init__(self, name: str, backend: str, threads: int = 1) -> None:
        self.name, self.model = name, edgernn.load(ROOT / "artifacts" / name, "cpu", threads, backend)
        self.cycle = self

    def check_result(self, result: object) -> None:
        np.testing.assert_allclose(extract_numbers(result), expected_numbers[self.name], rtol=1e-4, atol=1e-4)


def extract_numbers(result: object) -> list[float]:
    return result.values if isinstance(result, edgernn.Forecast) else list(result.scores.values())


def load_random_service(generator: random.Random) -> Service:
    return Service(generator.choice(list(ITEMS)), generator.choice(backends), generator.choice([1, 2]))


def check_forked_child(service: Service, generator: random.Random) -> None:
    if not (child_pid := os.fork()):
        signal.alarm(TIMEOUT_SECONDS)
        try:
            for child_service in (service, load_random_service(generator)):
                child_service.check_result(child_service.model.predict(ITEMS[child_service.name]))
            gc.collect()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    if status := os.waitpid(child_pid, 0)[1]:
        raise AssertionError(f"a forked child ended with {os.waitstatus_to_exitcode(status)}")


def run_action(action: str, generator: random.Random) -> None:
    slot = generator.randrange(len(services))
    service = services[slot]
    if action == "drop":
        services[slot] = None
    elif action == "collect":
        gc.collect(generator.randrange(3))
    elif action == "load" or service is None:
        services[slot] = load_random_service(generator)
    elif action == "fork":
        check_forked_child(service, generator)
    elif action == "stream" and service.name == "forecast":
        stream = service.model.stream()
        service.check_result([stream.predict(float(value)) for value in ITEMS["forecast"]][-1])
    elif action == "predict_batch":
        batch_size = 3 if service.name == "mnist-gru" else 300
        service.check_result(service.model.predict_batch([ITEMS[service.name]] * batch_size)[-1])
    else:
        service.check_result(service.model.predict(ITEMS[service.name]))


def run_worker(seed: int, deadline: float) -> None:
    generator = random.Random(seed)
    try:
        while time.monotonic() < deadline and not failures:
            [action] = generator.choices(list(ACTION_WEIGHTS), list(ACTION_WEIGHTS.values()))
            run_action(action, generator)
            action_counts[seed][action] += 1
    except BaseException:
        failures.append(traceback.format_exc())


def measure_resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure_retained_mb() -> float:
    """Resident memory with no model alive. glibc keeps freed memory in per-thread arenas until it is trimmed."""
    services[:] = [None] * len(services)
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    return measure_resident_mb()


def run_stress(seconds: float) -> int:
    faulthandler.enable()
    retained_mb = []
    for round_index in range(ROUND_COUNT):
        faulthandler.dump_traceback_later(seconds / ROUND_COUNT + TIMEOUT_SECONDS, exit=True)
        deadline = time.monotonic() + seconds / ROUND_COUNT
        seeds = range(round_index * THREAD_COUNT, (round_index + 1) * THREAD_COUNT)
        workers = [threading.Thread(target=run_worker, args=[seed, deadline]) for seed in seeds]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        resident_mb = measure_resident_mb()
        retained_mb.append(measure_retained_mb())
        print(f"round {round_index + 1}: {resident_mb:.0f} MB resident, {retained_mb[-1]:.0f} MB retained", flush=True)
    print(dict(sum(action_counts, Counter())))
    if seconds >= MIN_GROWTH_SECONDS and retained_mb[-1] - retained_mb[1] > MAX_GROWTH_MB:
        failures.append(f"retained memory grew by more than {MAX_GROWTH_MB} MB after the second round")
    print(*failures, sep="\n", end="", file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    backends = list_installed_backends()
    expected_numbers = {name: extract_numbers(Service(name, "auto").model.predict(ITEMS[name])) for name in ITEMS}
    services: list[Service | None] = [None] * 6
    action_counts = [Counter[str]() for _ in range(ROUND_COUNT * THREAD_COUNT)]
    failures: list[str] = []
    sys.exit(run_stress(float(sys.argv[1])))
