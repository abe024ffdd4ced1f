"""Decide whether a stream slides a window or carries its state. Python streams and exports share the rule."""

from edgernn.artifact.manifest import Manifest
from edgernn.errors import EdgeRNNError
from edgernn.notices import report_notice


def is_stateful(manifest: Manifest, stateful: bool | None) -> bool:
    """`stateful` is the caller's choice, which overrides the manifest unless it is None."""
    return bool(manifest.stateful if stateful is None else stateful)


def choose_window_length(manifest: Manifest, text_length: int | None, stateful: bool | None) -> int | None:
    """Return the number of timesteps that the model was trained on, or None if the stream carries its state.

    `text_length` is the length to which the tokenizer pads and truncates.
    """
    if stateful and manifest.streaming.refusal:
        raise EdgeRNNError(
            f"this model cannot carry its state: {manifest.streaming.refusal}; omit stateful=True (--stateful)"
        )
    if is_stateful(manifest, stateful):
        return None
    lengths = {manifest.inputs[index].shape[1] for index in find_sequence_inputs(manifest)}
    return manifest.series.window or text_length or (lengths.pop() if len(lengths) == 1 else None)


def report_unknown_statefulness(manifest: Manifest, window_length: int) -> None:
    """Report that a stream slides a window, if the artifact is too old to record whether its model is stateful."""
    # The recipes, which set `trained_on`, build no stateful model, and a text classifier reads each text alone.
    may_be_stateful = manifest.trained_on is None and manifest.task != "text" and not manifest.streaming.refusal
    if manifest.stateful is None and may_be_stateful:
        report_notice(
            f"artifact {manifest.name!r} does not record whether its Keras model is stateful, so its stream slides a "
            f"window of length {window_length}; convert it again, or pass stateful=True (--stateful) to carry the state"
        )


def find_sequence_inputs(manifest: Manifest) -> list[int]:
    """Return the indices of the inputs with a time axis. The manifest lists them only if the model can carry state."""
    is_single_input = len(manifest.inputs) == 1
    return manifest.streaming.sequence_inputs or [
        index
        for index, x in enumerate(manifest.inputs)
        if len(x.shape) > 2 or (len(x.shape) == 2 and (is_single_input or x.shape[1] is None or x.id_count))
    ]
