"""Check an artifact: its files, then each way of running it against the recorded Keras outputs."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgernn.artifact.folder import Artifact, read_checked
from edgernn.artifact.graphs import Batching, Graph
from edgernn.artifact.manifest import MODEL
from edgernn.artifact.probes import Run, in_chunks, read_probes, replay
from edgernn.backends.onnx.session import Session
from edgernn.errors import DeviceError
from edgernn.extras import is_installed
from edgernn.inputs import Inputs, Outputs
from edgernn.model import Model


@dataclass(frozen=True)
class Verdict:
    files: int
    probes: int
    device: str
    error: float
    backends: list[str]
    """Those that were checked."""


def verify(path: str | os.PathLike[str], device: str = "auto", backend: str = "auto") -> Verdict:
    """The card, the plots and model.keras may have been left out; they are checked where present.

    "auto" checks every installed back end that can run the artifact on `device`.
    """
    artifact, folder = Artifact.read(path), Path(path)
    extras = [f for f in artifact.manifest.checksums if f not in artifact.files and (folder / f).exists()]
    for file in extras:
        read_checked(folder, artifact.manifest, file)
    probes, _ = read_probes(artifact)
    checks_both = backend == "auto" and is_installed("onnxruntime")
    first = _load_preferring_gpu(artifact, device, "onnxruntime" if checks_both else backend)
    used_device = first.device if device == "auto" else device
    runs = _runs_of(first, "the compiled model") if first.backend == "jit" else onnx_runs(artifact, used_device)
    backends = [first.backend]
    if checks_both and artifact.manifest.compiled.files and not device.startswith("cuda"):
        # Asked for by name, wrong kernels raise. A DeviceError only means that this machine cannot run any.
        with contextlib.suppress(DeviceError):
            runs |= _runs_of(Model(artifact, "cpu", backend="jit"), "the compiled model")
            backends.append("jit")
    error = max(replay(probes, run, what) for what, run in runs.items())
    return Verdict(len(artifact.files) + len(extras), len(probes), first.device, error, list(backends))


def _load_preferring_gpu(artifact: Artifact, device: str, backend: str) -> Model:
    """With device="auto", `load` would keep inputs as small as the probes on the CPU, and leave the GPU unchecked."""
    if device != "auto":
        return Model(artifact, device, backend=backend)
    with contextlib.suppress(DeviceError):
        return Model(artifact, "cuda", backend=backend)
    return Model(artifact, "cpu", backend=backend)


def onnx_runs(artifact: Artifact, device: str) -> dict[str, Run]:
    """Ways to run model.onnx alone, each faster graph, and the stream."""
    manifest = artifact.manifest
    model = Model(artifact, device, backend="onnxruntime")
    if model.device == "cpu":  # the runtime would quietly fall back from a graph that does not open
        device = "cpu"
        for file in manifest.graph_files:
            Session(file, artifact.files, gpu=None)

    def with_only(graphs: list[Graph], batching: Batching | None) -> Run:
        changed = Artifact(replace(manifest, graphs=graphs, batching=batching), artifact.files)
        return _on_lists(Model(changed, device, backend="onnxruntime").run)

    runs = {MODEL: with_only([], None)}
    for graph in manifest.graphs:  # each is given every probe that it is right for, however small
        runs[graph.file] = with_only([replace(graph, min_rows=1), *manifest.graphs], manifest.batching)
    return runs | _runs_of(model, "the model on onnxruntime")


def _runs_of(model: Model, name: str) -> dict[str, Run]:
    runs, streaming = {name: _on_lists(model.run)}, model.manifest.streaming
    if not streaming.refusal:
        runs[f"a stream of {name}"] = lambda inputs: in_chunks(_on_lists(model.stream().run), streaming, inputs)
    return runs


def _on_lists(run: Callable[[Inputs], Outputs | None]) -> Run:
    def run_on_list(inputs: list[np.ndarray]) -> list[np.ndarray]:
        outputs = run(inputs[0] if len(inputs) == 1 else inputs)
        return outputs if isinstance(outputs, list) else [np.asarray(outputs)]

    return run_on_list
