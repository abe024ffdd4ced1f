"""Check that the indices in a manifest refer to something, and that its sizes are bounded."""

import math

from edgernn.artifact.graphs import Tensor
from edgernn.artifact.manifest import MANIFEST, Manifest
from edgernn.artifact.schema import require
from edgernn.errors import ArtifactError
from edgernn.limits import MAX_STEPS

_MAX_GRAPHS = 16
_MAX_RANK = 16
_MAX_SAMPLE_ELEMENTS = 1 << 31
_MAX_STATE_ELEMENTS = 1 << 24


def validate_manifest(manifest: Manifest) -> None:
    try:
        graph_count = len(manifest.graph_files)
        require(graph_count <= _MAX_GRAPHS, f"it lists {graph_count} graphs, and the limit is {_MAX_GRAPHS}")
        for tensor in manifest.inputs + manifest.outputs:
            _validate_tensor(tensor)
        _validate_streaming(manifest)
    except ValueError as error:
        raise ArtifactError(f"{MANIFEST} is malformed ({error}); rebuild the artifact") from None


def _count_elements(tensor: Tensor) -> int:
    """A dynamic axis counts as 1."""
    rank = len(tensor.shape)
    require(rank <= _MAX_RANK, f"tensor {tensor.name!r} has rank {rank}, and the limit is {_MAX_RANK}")
    return math.prod(filter(None, tensor.shape))


def _validate_tensor(tensor: Tensor) -> None:
    prefix = f"tensor {tensor.name!r}:"
    require(_count_elements(tensor) <= _MAX_SAMPLE_ELEMENTS, f"{prefix} shape={tensor.shape} has over 2**31 elements")
    require(0 < tensor.min_steps <= MAX_STEPS, f"{prefix} min_steps={tensor.min_steps} is not in [1, {MAX_STEPS}]")
    require(tensor.id_count is None or 0 < tensor.id_count <= 2**31, f"{prefix} id_count={tensor.id_count} is invalid")


def _validate_streaming(manifest: Manifest) -> None:
    streaming = manifest.streaming
    for field_name, indices, tensors in (
        ("sequence_inputs", streaming.sequence_inputs, manifest.inputs),
        ("sequence_outputs", streaming.sequence_outputs, manifest.outputs),
    ):
        valid_indices = [index for index, tensor in enumerate(tensors) if len(tensor.shape) > 1]
        require(
            len(set(indices) & set(valid_indices)) == len(indices),
            f"streaming.{field_name}={indices!s:.60} must be distinct indices among {valid_indices!s:.60}",
        )
    require(
        streaming.refusal or (streaming.graphs and streaming.sequence_inputs),
        "streaming needs either a refusal, or graphs and sequence_inputs",
    )
    for state in streaming.states:
        is_valid = state.shape[:2] == [1, None] and None not in state.shape[2:]
        require(is_valid, f"state {state.name!r}: shape={state.shape!s:.60} is not [1, null] followed by fixed sizes")
    element_count = sum(map(_count_elements, streaming.states))
    require(
        element_count <= _MAX_STATE_ELEMENTS,
        f"streaming.states has {element_count:,} elements, and the limit is {_MAX_STATE_ELEMENTS:,}",
    )
