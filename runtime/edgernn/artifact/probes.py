"""probes.npz: inputs with what Keras returned for them, to be replayed wherever the model runs."""

import io
import math
import zipfile
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgernn.artifact.folder import Artifact
from edgernn.artifact.graphs import Streaming, Tensor
from edgernn.artifact.manifest import PROBES
from edgernn.artifact.schema import require
from edgernn.errors import ArtifactError, EdgeRNNError
from edgernn.limits import MAX_STEPS

TOLERANCE = 1e-5
MAX_TOLERANCE = 1e-2
"""A probe that needs this much proves nothing."""
_MAX_PROBES = 64
_MAX_TIMESTEPS = MAX_STEPS + 10_000  # over all samples: the first probe may have the maximum length
Run = Callable[[list[np.ndarray]], list[np.ndarray]]


@dataclass(frozen=True)
class Probe:
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    tolerance: float
    spread: int = 1
    """How many times as wide as usual its values range. Only probes of the usual range are stored."""
    is_private: bool = False
    """It is derived from the owner's data, so neither it nor its error may be written to the artifact."""


def difference(found: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """The largest absolute difference, divided by the output's largest magnitude where that exceeds 1.

    Where Keras itself gives NaN or infinity, as for the mean of a row that is all padding, any value will do.
    """
    worst = 0.0
    for ours, theirs in zip(found, expected, strict=True):
        if ours.shape != theirs.shape:
            return np.inf
        finite, is_float = np.isfinite(theirs), theirs.dtype.kind == "f"
        scale = float(np.abs(theirs).max(initial=1, where=finite)) if is_float else 1
        with np.errstate(all="ignore"):
            gaps = np.abs(np.subtract(ours, theirs, dtype=None if is_float else np.float64))
        gap = float(gaps.max(initial=0, where=finite))
        worst = max(worst, np.inf if np.isnan(gap) else gap / scale)
    return worst


def in_chunks(run_chunk: Run, streaming: Streaming, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """The outputs for whole sequences, from a new stream that is fed single steps and then longer chunks."""
    steps = min(inputs[index].shape[1] for index in streaming.sequence_inputs)
    cuts = sorted({0, 1, 2, 3, steps // 2} & set(range(steps)))
    chunks = [
        [np.ascontiguousarray(x[:, start:stop]) if i in streaming.sequence_inputs else x for i, x in enumerate(inputs)]
        for start, stop in zip(cuts, [*cuts[1:], None])
    ]
    outputs = enumerate(zip(*map(run_chunk, chunks)))
    return [np.concatenate(parts, 1) if index in streaming.sequence_outputs else parts[-1] for index, parts in outputs]


def replay(probes: list[Probe], run: Run, what: str) -> float:
    """The largest difference from Keras on values of the usual range; raises if any probe is beyond its tolerance."""
    worst = 0.0
    for probe in probes:
        error = difference(run(probe.inputs), probe.outputs)
        if error > probe.tolerance:
            raise EdgeRNNError(
                f"{what} differs from Keras by {error:.2g} on an input of shape {probe.inputs[0].shape}, "
                f"where {probe.tolerance:.2g} is allowed"
            )
        worst = max(worst, error if probe.spread == 1 and not probe.is_private else 0)
    return worst


def write_probes(probes: list[Probe], example: np.ndarray | None) -> bytes:
    """`example` is an item for `predict`, kept for `edgernn bench`. It goes with the first probe."""
    probes = [probe for probe in probes if not probe.is_private]
    arrays = {"tolerances": np.array([probe.tolerance for probe in probes])}
    for number, probe in enumerate(probes):
        arrays |= {f"probe_{number}_input_{i}": array for i, array in enumerate(probe.inputs)}
        arrays |= {f"probe_{number}_output_{i}": array for i, array in enumerate(probe.outputs)}
    if example is not None:
        arrays["example"] = example
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def read_probes(artifact: Artifact) -> tuple[list[Probe], np.ndarray | None]:
    manifest, data = artifact.manifest, artifact.files[PROBES]
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            _validate_archive(arrays.zip, len(data))
            tolerances = arrays["tolerances"]
            require(0 < len(tolerances) <= _MAX_PROBES, f"it has {len(tolerances)} probes, not 1 to {_MAX_PROBES}")
            probes = [
                Probe(
                    [arrays[f"probe_{number}_input_{i}"] for i in range(len(manifest.inputs))],
                    [arrays[f"probe_{number}_output_{i}"] for i in range(len(manifest.outputs))],
                    float(tolerance),
                )
                for number, tolerance in enumerate(tolerances)
            ]
            example = arrays.get("example")
        _validate_probes(probes, manifest.inputs)
        require(example is None or (example.nbytes and example.dtype.kind in "biufU"), "example is not numbers or text")
    except Exception as error:
        raise ArtifactError(f"{PROBES} is unreadable ({error}); rebuild the artifact") from error
    return probes, example


def _validate_archive(archive: zipfile.ZipFile, compressed_bytes: int) -> None:
    """zipfile stops at a member's declared size, but bounds its buffer only for these two methods."""
    members = archive.infolist()
    methods = {member.compress_type for member in members}
    require(methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, f"it uses the compression methods {methods}")
    byte_count, max_bytes = sum(member.file_size for member in members), (1 << 27) + 16 * compressed_bytes
    require(byte_count <= max_bytes, f"it expands to {byte_count:,} bytes, and the limit is {max_bytes:,}")


def _validate_probes(probes: list[Probe], input_specs: list[Tensor]) -> None:
    for index, probe in enumerate(probes):
        require(0 < probe.tolerance <= MAX_TOLERANCE, f"probe {index} has tolerance={probe.tolerance}")
        for array in probe.inputs + probe.outputs:
            require(array.size and array.dtype.kind in "biuf", f"probe {index} has an empty or non-numeric array")
        for array, spec in zip(probe.inputs, input_specs):
            expected_shape = [len(probe.inputs[0]), *spec.shape[1:]]
            require(
                array.dtype == spec.dtype
                and array.ndim == len(expected_shape)
                and all(expected in (None, actual) for expected, actual in zip(expected_shape, array.shape)),
                f"probe {index} has {array.dtype} {array.shape} for input {spec.name!r} of {spec.dtype} {spec.shape}",
            )
    timestep_count = sum(max(math.prod(array.shape[:2]) for array in probe.inputs) for probe in probes)
    require(
        timestep_count <= _MAX_TIMESTEPS, f"it has {timestep_count:,} timesteps, and the limit is {_MAX_TIMESTEPS:,}"
    )
