"""Find the first layer whose converted output differs from Keras's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from edgernn.artifact.graphs import Tensor
from edgernn.artifact.probes import difference
from edgernn.backends.onnx.session import Session
from edgernn_build.backend import keras, tf
from edgernn_build.converter.checking.probing import Trial
from edgernn_build.converter.onnx.graph import Lowering
from edgernn_build.converter.tracing.interception import intercepted
from edgernn_build.converter.tracing.recording import Recording
from edgernn_build.converter.tracing.source_model import SourceModel, around_calls
from edgernn_build.converter.tracing.trace import Traced, as_numbers, record


class _Watcher:
    """Collects what each layer returns, in the order in which they finish."""

    def __init__(self) -> None:
        self.outputs: dict[tuple[int, str], list[Any]] = {}

    def __call__(self, layer: Any, call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        result = call(*arguments, **keywords)
        recording = Recording.current()
        if tf.executing_eagerly() or (recording and not recording.is_step and not recording.fold_depth):
            tensors = [x for x in keras.tree.flatten(result) if tf.is_tensor(x) and x.dtype.is_numeric]
            self.outputs.setdefault((id(layer), layer.name), []).extend(x for x in tensors if not x.dtype.is_complex)
        return result

    def flat(self) -> list[Any]:
        return [tf.cast(tensor, tf.float32) for tensors in self.outputs.values() for tensor in tensors]


def first_wrong_layer(source: SourceModel, traced: Traced, trial: Trial) -> str | None:
    """The model is converted again with every layer's result as an output. None if that shows nothing."""
    in_keras, in_trace = _Watcher(), _Watcher()
    steps = [step for step in source.steps() if step is not source.model]
    text_length = next((x.shape[1] for x in traced.inputs if x.text), None)
    try:
        with source.in_float32_from_zero_state():
            with around_calls(steps, in_keras):
                source.eager(trial.given)
            with intercepted(), around_calls(steps, in_trace):
                recording = record(source, as_numbers(source, text_length), outputs=in_trace.flat)
        outputs = [Tensor(f"layer_{n}", "float32", [None] * x.shape.rank) for n, x in enumerate(recording.outputs)]
        graph = Lowering(recording.to_onnx(), traced.inputs, outputs).model.SerializeToString()
        found = iter(Session("layers", {"layers": graph}, gpu=None).run(trial.probe.inputs))
    except Exception:  # the conversion is refused either way
        return None
    for key, tensors in in_trace.outputs.items():
        ours, theirs = [next(found) for _ in tensors], [np.asarray(x) for x in in_keras.outputs.get(key, [])]
        if len(ours) == len(theirs) and difference(ours, theirs) > trial.probe.tolerance:
            return key[1]
    return None
