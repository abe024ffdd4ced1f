"""edgernn's `run` beside the other ways of running the same weights. Every output is checked against Keras."""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from other_models import L, chain, other_models, random_rows
from peak import peak_loop
from real_inputs import ARTIFACTS, ROOT, batches, shipped_model
from tables import print_table

import edgernn
from edgernn.artifact.folder import Artifact
from edgernn.artifact.probes import difference
from edgernn.backends.jit.backend import JitBackend
from edgernn.bench.timing import race
from edgernn.kernels.targets import describe_target, host
from edgernn_build import convert, load_keras
from edgernn_build.backend import keras
from edgernn_build.comparison import contenders
from edgernn_build.compression.int8 import round_weights
from edgernn_build.datasets.clips import RATE, spoken_digits
from edgernn_build.errors import first_cause
from edgernn_build.layers.cells import recurrent_layer
from edgernn_build.training.plan import Options

Call = Callable[[np.ndarray], object]
Times = dict[str, float | None]
OTHERS = {
    "Keras export": contenders.keras_export,
    "LiteRT": contenders.litert,
    "plain port": contenders.plain,
    "compiled Keras": contenders.compiled_keras,
    "OpenVINO": contenders.openvino,
}
KERNELS, AVX2, LIGHT = "edgernn", "edgernn, AVX2", "edgernn, onnxruntime"


def _ours(folder: Path) -> dict[str, Call]:
    """On a processor with AVX-512, also the kernels that one with only AVX2 would get."""
    calls: dict[str, Call] = {KERNELS: edgernn.load(folder, "cpu", backend="jit").run}
    if host().lanes == 16:
        narrow = edgernn.load(folder, "cpu", backend="jit")
        narrow._shortcut = JitBackend(
            Artifact.read(folder), target=describe_target(host().triple, "x86-64-v3", "")
        ).shortcut
        calls[AVX2] = narrow.run
    return calls | {LIGHT: edgernn.load(folder, "cpu", backend="onnxruntime").run}


def _converted(model: keras.Model) -> dict[str, Call]:
    with tempfile.TemporaryDirectory() as scratch:
        convert(model, scratch)
        return _ours(Path(scratch))


def _timed(
    ours: dict[str, Call], model: keras.Model, inputs: list[np.ndarray], others: dict = OTHERS, rounds: int = 25
) -> Times:
    """Microseconds for each. One that does not convert, or gives wrong outputs, is reported and left out."""
    wanted, calls = [np.asarray(model(x)) for x in inputs], dict(ours)
    for name in {KERNELS, AVX2, LIGHT} & set(ours):
        if difference(list(map(ours[name], inputs)), wanted) > 1e-5:
            raise AssertionError(f"{name} differs from Keras")
    for name, prepare in others.items():
        try:
            call = prepare(model, inputs)
            if (error := difference(list(map(call, inputs)), wanted)) > (0.5 if "int8" in name else 1e-4):
                raise ValueError(f"its output is off by {error:.2g}")
            calls[name] = call
        except Exception as failure:
            print(f"{name} is left out for {model.name} {inputs[0].shape}: {first_cause(failure)[:100]}")
    return dict.fromkeys([KERNELS, AVX2, LIGHT, *others]) | race(calls, inputs, rounds)


def _fastest(times: Times) -> str:
    return min(filter(times.get, OTHERS), key=times.get)


def _lead(times: Times, ours: str = KERNELS) -> float:
    return times[_fastest(times)] / (times[ours] or np.nan)


def _print_means(what: str, cells: list[Times]) -> None:
    for ours in filter(cells[0].get, (KERNELS, AVX2, LIGHT)):
        leads = [_lead(times, ours) for times in cells]
        print(f"{what}, {ours}: geometric mean {statistics.geometric_mean(leads):.2f}x, least {min(leads):.2f}x")


def shipped() -> None:
    cells, (peak, peak_work) = {}, peak_loop()
    for name in ("quotes", "sarcasm", "mnist"):
        model, ours = load_keras(ARTIFACTS / name / "model.keras"), _ours(ARTIFACTS / name)
        for rows in (1, 256):
            beside = {"peak": peak} if (name, rows) == ("mnist", 256) else {}
            cells[name, rows] = _timed(ours | beside, model, batches(name, rows), rounds=51)
    columns = [KERNELS, AVX2, LIGHT, *OTHERS]
    lines = [[*cell, *map(times.get, columns), f"{_lead(times):.2f}x"] for cell, times in cells.items()]
    print_table("Microseconds a call of run", ["model", "rows", *columns, "lead"], lines)
    _print_means("\nThe six", list(cells.values()))
    # The first step's state is zero, and the kernels skip its product, so it is not counted.
    work, times = 256 * (28 * 28 * 256 + 27 * 256 * 256 + 256 * 10), cells["mnist", 256]
    reached, most = work / times[KERNELS] / 500, peak_work / times["peak"] / 500
    print(f"mnist, 256 rows: {reached:.0f} GFLOPS, {reached / most:.0%} of the core's peak of {most:.0f}")
    _plot(cells)


def _plot(cells: dict[tuple[str, int], Times]) -> None:
    figure = Figure(figsize=(9, 3.8))
    axes = figure.add_subplot(yscale="log", ylabel="time as a multiple of edgernn's")
    for place, name in enumerate(OTHERS):
        heights = [(times[name] or np.nan) / times[KERNELS] - 1 for times in cells.values()]
        axes.bar(np.arange(len(cells)) + (place - 2) * 0.16, heights, 0.16, bottom=1, label=name)
    axes.set_xticks(range(len(cells)), [f"{name}\n{rows} row{'s' * (rows > 1)}" for name, rows in cells])
    ticks = [1, 2, 5, 10, 20, 50, 100, 200, 500]
    axes.set_yticks(ticks, list(map(str, ticks)))
    axes.set_ylim(bottom=1)
    axes.legend(ncols=5, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    (ROOT / "build").mkdir(exist_ok=True)
    figure.savefig(ROOT / "build" / "speed.png", dpi=90, bbox_inches="tight")


def others() -> None:
    cells: dict[int, list[Times]] = {1: [], 100: []}
    lines = []
    for name, model in other_models():
        ours, line = _converted(model), [name, model.input_shape[1]]
        for rows, column in cells.items():
            column.append(times := _timed(ours, model, [random_rows(model, rows)], rounds=15 if rows == 1 else 9))
            line += [times[KERNELS], f"{_lead(times):.2f}x, {_fastest(times)}", f"{_lead(times, AVX2):.2f}x"]
        lines.append(line)
    header = ["model", "steps", "1 row, us", "lead", "with AVX2", "100 rows, us", "lead", "with AVX2"]
    print_table("Other models, against the fastest alternative", header, lines)
    for rows, column in cells.items():
        _print_means(f"{rows} rows", column)


def compressed() -> None:
    name = "mnist-compressed"
    ours, model = _ours(ARTIFACTS / name), load_keras(ARTIFACTS / name / "model.keras")
    int8 = partial(contenders.litert_int8, calibration=batches("mnist", 256)[0])
    others = {"LiteRT": contenders.litert, "LiteRT int8": int8}
    columns = [KERNELS, LIGHT, *others]
    lines = [[rows, *map(_timed(ours, model, batches("mnist", rows), others).get, columns)] for rows in (1, 256)]
    print_table("mnist at rank 16, microseconds", ["rows", *columns], lines)

    lines = []
    for units in (64, 128, 512):
        model = chain(keras.Input((15, 40)), L.LSTM(units), L.Dense(5))
        calls = {"float32": _converted(model)[KERNELS]}
        round_weights(model)
        times = race(calls | {"int8": _converted(model)[KERNELS]}, [random_rows(model, 1)])
        lines.append([f"LSTM({units})", *times.values(), f"{times['float32'] / times['int8']:.2f}x"])
    print_table("One row of 15 steps, microseconds", ["model", "float32", "int8", "gain"], lines)


def family() -> None:
    history = [np.sin(np.arange(120, dtype=np.float32) / 20).reshape(1, -1, 1)]
    layers = [recurrent_layer("ln-rnn", 20, return_sequences=True) for _ in range(2)]
    models = {
        "mnist-gru": (_ours(ARTIFACTS / "mnist-gru"), batches("mnist", 1)),
        "forecast": (_ours(ARTIFACTS / "forecast"), history),
        "forecast, ln-rnn": (_converted(chain(keras.Input((None, 1)), *layers, L.Dense(10))), history),
    }
    calls = {
        (name, way): lambda _, run=ours[way], x=inputs[0]: run(x)
        for name, (ours, inputs) in models.items()
        for way in (KERNELS, LIGHT)
    }
    times = race(calls, [None])
    lines = [[name, times[name, KERNELS], times[name, LIGHT]] for name in models]
    clips = [(clip.samples, RATE) for clip in spoken_digits(Options()).test]
    speech = race({way: shipped_model("speech", way).predict for way in ("jit", "onnxruntime")}, clips, rounds=5)
    lines.append(["speech, predict on a test clip", *speech.values()])
    print_table("The other recipes, microseconds for one row", ["model", KERNELS, LIGHT], lines)
    seconds = statistics.mean(len(samples) / rate for samples, rate in clips)
    print(f"\nspeech is {seconds * 1e6 / speech['jit']:.0f}x faster than real time")
