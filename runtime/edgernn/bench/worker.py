"""Time one engine, in a process of its own, so that the load is cold and the peak memory is the model's."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import cycle, islice
from typing import Any

import numpy as np

from edgernn.bench.inputs import Arrays, as_argument
from edgernn.bench.plan import Engine, Measurement, Plan
from edgernn.bench.system import peak_memory_mb
from edgernn.bench.timing import time_each
from edgernn.errors import InputError
from edgernn.model import Model, load
from edgernn.stream import FixedLengthStream, Stream, WindowStream

_MOST_STEPS = 4096
Call = tuple[str, Callable[[Any], Any], list[Any]]
"""Its name, its function, and the arguments to give it in turn."""


def measure(plan: Plan, engine: Engine, threads: int) -> Iterator[Measurement]:
    """Small batches go first, since peak memory can only grow."""
    start = time.perf_counter()
    model = load(plan.folder, engine.device, threads, engine.backend)
    load_ms = (time.perf_counter() - start) * 1e3
    for batch in sorted(plan.batches):
        for name, function, arguments in (_step_calls if plan.streams else _calls)(plan, model, batch):
            timing = time_each(function, arguments, plan.seconds, batch)
            # Under "auto", a large batch can start the GPU.
            used = Engine(model.backend, model.device if engine.device == "auto" else engine.device)
            yield Measurement(str(used), used, name, threads, batch, timing, load_ms, peak_memory_mb())


def _calls(plan: Plan, model: Model, batch: int) -> Iterator[Call]:
    if plan.sample.items:
        yield "predict", model.predict if batch == 1 else model.predict_batch, plan.sample.item_batches(batch)
    yield "run", model.run, list(map(as_argument, plan.sample.array_batches(model.manifest, batch)))


def _step_calls(plan: Plan, model: Model, batch: int) -> Iterator[Call]:
    if batch == 1 and (samples := _single_samples(plan, model)):
        stream = model.stream(plan.window, plan.hop)
        yield "predict", _filled(stream, stream.predict, samples), samples
    stream = model.stream(plan.window, plan.hop)
    batches = plan.sample.rows if batch == 1 else plan.sample.array_batches(model.manifest, batch)
    steps = _single_steps(batches, stream._sequence_inputs)
    yield "run", _filled(stream, stream.run, steps), steps


def _filled(stream: Stream, feed: Callable[[Any], Any], steps: list[Any]) -> Callable[[Any], Any]:
    """Until its window is full, a stream has next to nothing to do."""
    for step in islice(cycle(steps), stream.window if isinstance(stream, WindowStream | FixedLengthStream) else 0):
        feed(step)
    return feed


def _single_steps(batches: list[Arrays], sequence_inputs: list[int]) -> list[Any]:
    steps: list[Any] = []
    for arrays in batches:
        for step in range(min(min(arrays[i].shape[1] for i in sequence_inputs), _MOST_STEPS - len(steps))):
            cut = [x[:, step : step + 1].copy() if i in sequence_inputs else x for i, x in enumerate(arrays)]
            steps.append(as_argument(cut))
    return steps


def _single_samples(plan: Plan, model: Model) -> list[Any]:
    """One reading or one token at a time, as `stream.predict` takes them."""
    stream, samples = model.stream(plan.window, plan.hop), list[Any]()
    for item in plan.sample.items:
        parts: Any = item if isinstance(item, np.ndarray | list) else []
        if model.tokenizer and isinstance(item, str):
            parts = [token + model.tokenizer.joiner for token in model.tokenizer.tokens(item)]
        for part in parts[: _MOST_STEPS - len(samples)]:
            with suppress(InputError):  # such as a word that the model does not know
                stream.predict(part)
                samples.append(part)
        if len(samples) == _MOST_STEPS:
            break
    return samples
