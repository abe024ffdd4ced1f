"""Time `run` from host array to host array on CUDA, beside the CPU and cuDNN through PyTorch.

Usage: python benchmarks/gpu.py [ARTIFACT_DIRECTORY]...    The default is the shipped models.
"""

import os
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tables import print_table

import edgernn
from edgernn.artifact.graphs import Tensor
from edgernn.artifact.probes import TOLERANCE, difference
from edgernn.bench.timing import race
from edgernn.extras import is_installed

BATCH_SIZES = (1, 256, 8192)
ROUND_COUNT = 7
DYNAMIC_TIMESTEPS = 50
MAX_ONE_THREAD_BATCH_SIZE = 256  # a larger batch takes seconds for each call
THREAD_COUNT = os.process_cpu_count() or 1
CUDA, TORCH, TORCH_GRAPH = "edgernn CUDA", "PyTorch", "PyTorch, CUDA graph"
CPU, THREADED_CPU = "CPU", f"CPU, {THREAD_COUNT} threads"
# PyTorch's outputs are checked only to show that it runs the same model. It is up to 5e-5 off on trained weights.
TOLERANCES = {CUDA: TOLERANCE, TORCH: 1e-4, TORCH_GRAPH: 1e-4}
HAS_TORCH = is_installed("torch") and is_installed("h5py")

RunFunction = Callable[[np.ndarray], np.ndarray | list[np.ndarray]]
Timings = dict[str, float]
"""Median microseconds for a call, by column name."""


def create_batch(tensor: Tensor, batch_size: int) -> np.ndarray:
    """Masked ids have unsorted lengths, from half to all of the timesteps."""
    random, timesteps = np.random.default_rng(batch_size), tensor.shape[1] or DYNAMIC_TIMESTEPS
    if tensor.id_count is None:
        return random.random((batch_size, timesteps, *tensor.shape[2:]), np.float32)
    lengths = random.integers(timesteps if tensor.mask_value is None else timesteps // 2, timesteps + 1, batch_size)
    ids = random.integers(1, tensor.id_count, (batch_size, timesteps))
    return (ids * (np.arange(timesteps) < lengths[:, None])).astype(tensor.dtype)


def create_torch_runs(directory: Path, example: np.ndarray) -> dict[str, RunFunction]:
    """Empty without PyTorch for CUDA, h5py or model.keras, and for a model with an unsupported layer."""
    if not HAS_TORCH or not (directory / "model.keras").exists():
        return {}
    import torch
    from keras_layers import read_keras_layers
    from torch_baseline import TorchModel

    if not torch.cuda.is_available():
        return {}
    torch.cuda.empty_cache()
    try:
        model = TorchModel(read_keras_layers(directory / "model.keras"))
    except NotImplementedError:
        return {}
    return {TORCH: model.run_eagerly, TORCH_GRAPH: model.capture_graph(example)}


def measure_difference(actual: np.ndarray | list[np.ndarray], expected: np.ndarray | list[np.ndarray]) -> float:
    return difference(*(outputs if isinstance(outputs, list) else [outputs] for outputs in (actual, expected)))


def benchmark_model(directory: Path) -> dict[int, tuple[Timings, dict[str, float]]]:
    """For each batch size, the timings, and how far the outputs of each GPU column differ from the CPU's."""
    models = {
        CUDA: edgernn.load(directory, "cuda"),
        CPU: edgernn.load(directory, "cpu"),
        THREADED_CPU: edgernn.load(directory, "cpu", THREAD_COUNT),
    }
    results = {}
    for batch_size in BATCH_SIZES:
        x = create_batch(models[CPU].manifest.inputs[0], batch_size)
        runs = {name: model.run for name, model in models.items()} | create_torch_runs(directory, x)
        if batch_size > MAX_ONE_THREAD_BATCH_SIZE:
            del runs[CPU]
        expected = runs[THREADED_CPU](x)
        errors = {name: measure_difference(runs[name](x), expected) for name in runs if name in TOLERANCES}
        results[batch_size] = race(runs, [x], ROUND_COUNT), errors
    return results


def print_speedups(batch_size: int, timings_by_model: dict[str, Timings]) -> None:
    for baseline in (TORCH, TORCH_GRAPH, CPU, THREADED_CPU):
        speedups = {name: row[baseline] / row[CUDA] for name, row in timings_by_model.items() if baseline in row}
        if speedups:
            worst = min(speedups, key=speedups.__getitem__)
            print(
                f"batch {batch_size}, speedup over {baseline}: geometric mean "
                f"{statistics.geometric_mean(speedups.values()):.2f}x of {len(speedups)}, "
                f"worst {speedups[worst]:.2g}x ({worst})"
            )


def run_benchmark(directories: list[Path]) -> int:
    results = {directory: benchmark_model(directory) for directory in directories}
    columns, mismatches = [CUDA, TORCH, TORCH_GRAPH, CPU, THREADED_CPU], []
    print(f"CPU back end: {edgernn.load(directories[0], 'cpu').backend}")
    for batch_size in BATCH_SIZES:
        cells = {directory.name: result[batch_size] for directory, result in results.items()}
        rows = [
            [name, *map(timings.get, columns), *(f"{errors[x]:.0e}" if x in errors else None for x in (CUDA, TORCH))]
            for name, (timings, errors) in cells.items()
        ]
        print_table(
            f"Microseconds for a batch of {batch_size}", ["model", *columns, "edgernn error", "PyTorch error"], rows
        )
        print()
        print_speedups(batch_size, {name: timings for name, (timings, _) in cells.items()})
        mismatches += [
            f"{name}, batch {batch_size}: {column} differs from the CPU by {error:.2g}, above {TOLERANCES[column]}"
            for name, (_, errors) in cells.items()
            for column, error in errors.items()
            if error > TOLERANCES[column]
        ]
    print("", *mismatches, sep="\n")
    return int(bool(mismatches))


if __name__ == "__main__":
    shipped_directories = sorted((Path(__file__).parent.parent / "artifacts").iterdir())
    sys.exit(run_benchmark(list(map(Path, sys.argv[1:])) or shipped_directories))
