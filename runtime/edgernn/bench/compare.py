"""Time other runtimes beside edgernn. The builder provides them, and is known here only as an entry point."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Protocol

from edgernn.artifact.probes import difference
from edgernn.bench.inputs import Arrays, as_argument
from edgernn.bench.plan import Measurement, Plan
from edgernn.bench.processes import in_new_process
from edgernn.bench.timing import time_side_by_side
from edgernn.errors import EdgeRNNError
from edgernn.extras import format_install_hint
from edgernn.model import load

CONTENDERS = ("Keras", "Keras with XLA", "Keras's ONNX export", "LiteRT")
_TOLERANCE = 1e-3
_MOST_SHAPES = 3
_MOST_INPUTS = 48


class SourceModel(Protocol):
    """What the entry point makes from a `Source`'s fields. Its methods raise EdgeRNNError."""

    def first_output(self, x: Any) -> Any:
        """From eager Keras, against which every runner is checked."""

    def contender(self, name: str, inputs: list[Any]) -> Callable[[Any], Any]:
        """A function from one of `inputs` to the first output."""


@dataclass(frozen=True)
class Source:
    model: Path
    custom_objects: Path | None = None


def compare(plan: Plan, source: Source, progress: Callable[[str], None]) -> list[Measurement]:
    """A contender can crash its process. Then the others are run again without it."""
    if not source.model.exists():
        return _all_missing("there is no Keras model in the artifact; name the one that you converted with --source")
    crashes: dict[str, str] = {}
    while True:
        rows, busy_with = [], ""
        progress("loading Keras")
        try:
            for message in in_new_process(_compare_here, plan, source, crashes):
                if isinstance(message, Measurement):
                    rows.append(message)
                else:
                    busy_with, batch = message
                    progress(f"{f'preparing {busy_with}' if busy_with else 'comparing'} at batch {batch}")
            return rows
        except EdgeRNNError as error:
            if not busy_with:
                return _all_missing(str(error))
            crashes[busy_with] = f"it crashed: {error}"


def _all_missing(problem: str) -> list[Measurement]:
    return [Measurement(name, problem=problem) for name in CONTENDERS]


def _compare_here(plan: Plan, source: Source, crashes: dict[str, str]) -> Iterator[Measurement | tuple[str, int]]:
    """Yields the results, and before each step the contender that it is about to prepare, with the batch."""
    entry = next(iter(entry_points(group="edgernn.comparison")), None)
    if entry is None:
        raise EdgeRNNError(f"comparing needs the build extra: {format_install_hint('cpu,build')}")
    keras_model: SourceModel = entry.load()(source.model, source.custom_objects)
    models = {engine: load(plan.folder, engine.device, 1, engine.backend) for engine in plan.engines}
    manifest = next(iter(models.values())).manifest
    for batch in sorted(plan.batches):
        inputs = list(map(as_argument, _of_few_shapes(plan.sample.array_batches(manifest, batch))))
        wanted = list(map(keras_model.first_output, inputs))
        calls: dict[Measurement, Callable[[Any], Any]] = {}
        for engine, model in models.items():
            outputs = [y[0] if isinstance(y, list) else y for y in map(model.run, inputs)]
            # A compressed model is meant to differ.
            if (error := difference(outputs, wanted)) > _TOLERANCE and not manifest.compression:
                raise EdgeRNNError(f"{source.model} answers unlike the artifact (by {error:.2g}); is it the source?")
            calls[Measurement(f"edgernn, {engine}", engine, batch=batch)] = model.run
        failures = []
        for name in CONTENDERS:
            row = Measurement(name, batch=batch)
            try:
                if name in crashes:
                    raise EdgeRNNError(crashes[name])
                yield name, batch
                call = keras_model.contender(name, inputs)
                if (error := difference(list(map(call, inputs)), wanted)) > _TOLERANCE:
                    raise EdgeRNNError(f"its answer is wrong, by {error:.2g}")
                calls[row] = call
            except EdgeRNNError as failure:
                failures.append(replace(row, problem=str(failure)))
        yield "", batch
        timings = time_side_by_side(list(calls.values()), inputs, plan.seconds, batch)
        yield from (replace(row, timing=timing) for row, timing in zip(calls, timings))
        yield from failures


def _of_few_shapes(batches: list[Arrays]) -> list[Arrays]:
    """LiteRT and XLA compile for seconds for each shape. So the middle one of each third stands for that third."""
    shapes = sorted(tuple(array.shape for array in arrays) for arrays in batches)
    typical = [shapes[len(shapes) * (2 * part + 1) // (2 * _MOST_SHAPES)] for part in range(_MOST_SHAPES)]
    alike = [[arrays for arrays in batches if tuple(array.shape for array in arrays) == shape] for shape in typical]
    return [arrays for one_of_each in zip(*alike) for arrays in one_of_each][:_MOST_INPUTS]
