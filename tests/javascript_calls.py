"""Make the same calls on a model in Python and on its WebAssembly export in Node.js, and compare the outcomes."""

import json
import subprocess
from dataclasses import asdict, dataclass
from datetime import datetime

import numpy as np
import pytest
from c_programs import need

import edgernn
from edgernn.artifact.folder import Artifact
from edgernn.export import exporting
from edgernn.export.targets import choose_target

REJECTED = "rejected"
# Any other exception, and a TypeError from the engine, is a fault in the wrapper and fails the test.
NODE_PROGRAM = """
const loadModel = async (path) => (await import(path)).load();
function getOutcome(call) {
  try {
    return call();
  } catch (error) {
    const isFromEngine = /Cannot read|Cannot convert|not (a function|iterable)|Invalid|call stack/.test(error.message);
    if (isFromEngine || !(error instanceof RangeError || error instanceof TypeError)) throw error;
    return "rejected";
  }
}
const printJson = (value) => console.log(JSON.stringify(value, (_, x) => (ArrayBuffer.isView(x) ? [...x] : x)));
"""


@dataclass(frozen=True)
class Literal:
    """A value that has a spelling of its own in JavaScript, with its counterpart in Python."""

    javascript: str
    python: object


@dataclass(frozen=True)
class Call:
    method: str
    argument: object = None
    is_valid: bool = True


@dataclass(frozen=True)
class Session:
    """Consecutive calls on the model, or on one stream if `stream_options` is not None."""

    calls: list[Call]
    stream_options: dict | None = None


def create_calls(method, valid, invalid=()):
    """The invalid calls follow the first valid one, so that a stream shows whether they changed it."""
    calls = [Call(method, argument) for argument in valid]
    return [*calls[:1], *(Call(method, argument, is_valid=False) for argument in invalid), *calls[1:]]


def call_model(method, valid, invalid=()):
    return Session(create_calls(method, valid, invalid))


def call_stream(method, valid, invalid=(), **options):
    return Session([*create_calls(method, valid, invalid), Call("reset"), *create_calls(method, valid[:1])], options)


def reject_stream(**options):
    return Session([Call("reset", is_valid=False)], options)


def format_javascript(value):
    match value:
        case Literal():
            return value.javascript
        case np.ndarray(ndim=1):
            return f"{value.dtype.name.capitalize()}Array.from({format_javascript(value.tolist())})"
        case list() | np.ndarray():
            return f"[{', '.join(map(format_javascript, value))}]"
        case dict():
            return "{" + ", ".join(f"{json.dumps(key)}: {format_javascript(item)}" for key, item in value.items()) + "}"
        case datetime():
            return f'new Date("{value.isoformat()}{"" if value.tzinfo else "Z"}")'
    return json.dumps(value)  # which spells NaN and Infinity as JavaScript does


def resolve_literals(value):
    match value:
        case Literal():
            return value.python
        case list():
            return list(map(resolve_literals, value))
        case dict():
            return {key: resolve_literals(item) for key, item in value.items()}
    return value


def call_python(target, call, input_count):
    """JavaScript's `run` takes one sample and returns flat arrays."""
    argument = resolve_literals(call.argument)
    try:
        if call.method == "reset":
            return target.reset()
        if call.method == "predict":
            result = target.predict(argument)
            return result and asdict(result)
        if isinstance(argument, dict):
            outputs = target.run({name: [value] for name, value in argument.items()})
        else:
            outputs = target.run([[value] for value in argument] if input_count > 1 else [argument])
    except edgernn.EdgeRNNError:
        return REJECTED
    if isinstance(outputs, list):
        return [output.ravel().tolist() for output in outputs]
    return None if outputs is None else outputs.ravel().tolist()


def run_in_python(artifact_path, sessions):
    model = edgernn.load(artifact_path, device="cpu")
    outcomes = []
    for session in sessions:
        try:
            target = model if session.stream_options is None else model.stream(**session.stream_options)
        except edgernn.EdgeRNNError:
            outcomes += [REJECTED] * len(session.calls)
        else:
            outcomes += [call_python(target, call, len(model.manifest.inputs)) for call in session.calls]
    return outcomes


def run_in_node(artifact_path, sessions, output_directory, stateful=None):
    need("node", "wasm-ld")
    files = exporting.export(Artifact.read(artifact_path), choose_target("wasm", None, None, None), stateful).files
    exporting.write(files, output_directory)
    module_name = next(name for name in files if name.endswith(".wasm")).removesuffix(".wasm")
    lines = [NODE_PROGRAM, f'const model = await loadModel("./{module_name}.mjs");', "let target;"]
    for session in sessions:
        options = session.stream_options
        lines.append(
            f"target = getOutcome(() => {'model' if options is None else f'model.stream({json.dumps(options)})'});"
        )
        lines += [
            f'printJson(target === "rejected" ? target : getOutcome(() => target.{call.method}'
            f"({format_javascript(call.argument)}) ?? null));"
            for call in session.calls
        ]
    (output_directory / "calls.mjs").write_text("\n".join(lines))
    printed = subprocess.check_output(["node", output_directory / "calls.mjs"], text=True)
    return list(map(json.loads, printed.splitlines()))


def approximate(value):
    """JavaScript rounds its input to float32 before the scaling, and Python after it."""
    match value:
        case dict():
            return {key: approximate(item) for key, item in value.items()}
        case list():
            return list(map(approximate, value))
        case float():
            return pytest.approx(value, rel=1e-5, abs=2e-5)
    return value


def assert_same_outcomes(artifact_path, sessions, output_directory):
    calls = [call for session in sessions for call in session.calls]
    outcomes = zip(
        calls,
        run_in_python(artifact_path, sessions),
        run_in_node(artifact_path, sessions, output_directory),
        strict=True,
    )
    failures = [
        f"{index}: {call!r:.400}\n  Python: {expected!r:.300}\n  JavaScript: {actual!r:.300}"
        for index, (call, expected, actual) in enumerate(outcomes)
        if (expected != REJECTED) != call.is_valid or actual != approximate(expected)
    ]
    assert not failures, "\n".join(failures)
