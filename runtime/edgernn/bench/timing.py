"""Time calls: one by one for percentiles, and side by side in rounds, so that a noisy machine treats them alike."""

import gc
import statistics
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np

ROUNDS = 75
_SECONDS_A_TURN = 0.008
_FEWEST_CALLS = 20
_WARM_UP_SHARE = 0.2

Timing = dict[str, float]
"""p50_us, p95_us, p99_us, max_us, mean_us, rows_per_second and calls."""


def time_calls(call: Callable[[], Any], seconds: float, batch: int = 1) -> Timing:
    return time_each(lambda _: call(), [None], seconds, batch)


def time_each(call: Callable[[Any], Any], inputs: Sequence[Any], seconds: float, batch: int = 1) -> Timing:
    """Call it on `inputs` in turn, again and again, for `seconds`. Each of them holds `batch` rows."""
    return time_side_by_side([call], inputs, seconds, batch)[0]


def time_side_by_side(
    calls: Sequence[Callable[[Any], Any]], inputs: Sequence[Any], seconds: float, batch: int
) -> list[Timing]:
    """Each call gets `seconds` in all."""
    if len(calls) > 1:
        _settle_memory()
    for call in calls:
        _time_for(call, cycle(inputs), seconds * _WARM_UP_SHARE, 3, array("d"))
    rounds = 1 if len(calls) == 1 else _FEWEST_CALLS
    turns = [(call, cycle(inputs), array("d")) for call in calls]
    for _ in range(rounds):
        for call, remaining, times in turns:
            call(inputs[0])  # the others have pushed its weights out of the cache
            _time_for(call, remaining, seconds / rounds, _FEWEST_CALLS // rounds, times)
    return [_summary(np.frombuffer(times) * 1e6, batch) for *_, times in turns]


def _time_for(call: Callable[[Any], Any], inputs: Iterator[Any], seconds: float, fewest: int, times: array) -> None:
    clock, enough = time.perf_counter, len(times) + fewest
    deadline = clock() + seconds
    for x in inputs:
        start = clock()
        call(x)
        end = clock()
        times.append(end - start)
        if end > deadline and len(times) >= enough:
            return


def _summary(microseconds: np.ndarray, batch: int) -> Timing:
    mean = float(microseconds.mean())
    percentiles = {f"p{rank}_us": float(np.percentile(microseconds, rank)) for rank in (50, 95, 99)}
    others = {"max_us": float(microseconds.max()), "mean_us": mean, "rows_per_second": batch * 1e6 / mean}
    return percentiles | others | {"calls": len(microseconds)}


def _settle_memory() -> None:
    gc.collect()
    gc.freeze()  # or each collection would walk TensorFlow's objects, which an application does not have


def race(calls: dict[str, Callable[[Any], Any]], inputs: Sequence[Any], rounds: int = ROUNDS) -> dict[str, float]:
    """The median over rounds of the microseconds that each call takes for one of `inputs`."""

    def turn(call: Callable[[Any], Any], repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            for x in inputs:
                call(x)
        return (time.perf_counter() - start) / (repeats * len(inputs))

    _settle_memory()
    repeats = {}
    for name, call in calls.items():
        turn(call, 1)
        repeats[name] = max(1, int(_SECONDS_A_TURN / (turn(call, 1) * len(inputs))))
    times: dict[str, list[float]] = {name: [] for name in calls}
    for number in range(rounds):
        for name in list(calls)[:: 1 if number % 2 else -1]:
            times[name].append(turn(calls[name], repeats[name]))
    return {name: statistics.median(seconds) * 1e6 for name, seconds in times.items()}
