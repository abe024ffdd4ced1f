"""Measure every combination of engine, threads and batch."""

from collections.abc import Callable, Sequence
from itertools import product

from edgernn.backends.choice import list_installed_backends
from edgernn.backends.onnx import cuda
from edgernn.bench.plan import Engine, Measurement, Plan
from edgernn.bench.processes import in_new_process
from edgernn.bench.worker import measure
from edgernn.errors import EdgeRNNError


def engines(backends: Sequence[str], devices: Sequence[str]) -> list[Engine]:
    """Those asked for. Where none is named, all that are installed."""
    installed_backends = list_installed_backends()
    if not devices or (list(devices) == ["auto"] and not backends):
        devices = ["cpu", "cuda"] if "onnxruntime" in installed_backends and cuda.is_installed() else ["cpu"]

    def list_default_backends(device: str) -> Sequence[str]:
        """If onnxruntime is needed and missing, loading reports what to install."""
        return ["onnxruntime"] if device.startswith("cuda") or not installed_backends else installed_backends

    pairs = [Engine(backend, device) for device in devices for backend in backends or list_default_backends(device)]
    # The compiled kernels are for processors. If nothing else was asked for, loading them will say so.
    return [e for e in pairs if not (e.backend == "jit" and e.device.startswith("cuda"))] or pairs


def sweep(plan: Plan, progress: Callable[[str], None]) -> list[Measurement]:
    """An engine that fails gives one row that says why."""
    rows: list[Measurement] = []
    failed = set()
    per_process = len(plan.batches) * (2 if plan.sample.items else 1)
    total = len(plan.engines) * len(plan.threads) * per_process
    for number, (engine, threads) in enumerate(product(plan.engines, plan.threads)):
        if engine in failed:
            continue
        progress(f"{engine}, {number * per_process} of {total} timed")
        try:
            for done, row in enumerate(in_new_process(measure, plan, engine, threads), number * per_process + 1):
                rows.append(row)
                progress(f"{engine}, {done} of {total} timed")
        except EdgeRNNError as error:
            rows.append(Measurement(str(engine), engine, threads=threads, problem=str(error)))
            failed.add(engine)
    return rows
