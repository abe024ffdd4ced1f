"""Run a model in parts: its recurrent layers compiled, and what lies between them on onnxruntime."""

from collections.abc import Callable

import numpy as np

from edgernn.artifact.folder import Artifact
from edgernn.backends.jit.runner import Runner
from edgernn.backends.onnx.session import Session
from edgernn.errors import ArtifactError

Run = Callable[[list[np.ndarray]], list[np.ndarray] | None]


def run_in_parts(artifact: Artifact, runners: dict[str, Runner]) -> Run:
    """The result gives None if a program cannot take what reaches it."""
    manifest, compiled = artifact.manifest, artifact.manifest.compiled
    graphs = {file: data for file, data in artifact.files.items() if file.endswith(".onnx")}
    steps: list[tuple[Run, list[int]]] = []
    count, fits = len(manifest.inputs), len(compiled.outputs) == len(manifest.outputs)
    for part in compiled.parts:
        if runner := runners.get(part.file):
            run: Run = runner.run
            takes, gives = len(runner.program.inputs), len(runner.program.outputs)
        else:
            session = Session(part.file, graphs | {part.file: artifact.files[part.file]}, gpu=None)
            run, takes, gives = session.run, len(session.input_names), len(session.output_names)
        steps.append((run, part.inputs))
        fits &= len(part.inputs) == takes and all(0 <= number < count for number in part.inputs)
        count += gives
    if not fits or not all(0 <= number < count for number in compiled.outputs):
        raise ArtifactError("the manifest's compiled parts do not fit together; rebuild the artifact")

    def run_all(arrays: list[np.ndarray]) -> list[np.ndarray] | None:
        values = list(arrays)
        for run, inputs in steps:
            if (outputs := run([values[number] for number in inputs])) is None:
                return None
            values += outputs
        return [values[number] for number in compiled.outputs]

    return run_all
