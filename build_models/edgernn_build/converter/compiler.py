"""Trace, lower and verify a model. The result is a whole artifact in memory."""

import math
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

from edgernn.artifact.folder import Artifact
from edgernn.artifact.manifest import PROBES, TOKENIZER, Manifest
from edgernn.artifact.probes import Probe, write_probes
from edgernn.backends.onnx.library import onnxruntime
from edgernn_build.backend import all_layers, check_keras, keras
from edgernn_build.converter.checking.comparison import compare
from edgernn_build.converter.checking.probing import Prober, Trial
from edgernn_build.converter.interface import Interface
from edgernn_build.converter.onnx.variants import write_variants
from edgernn_build.converter.program.attach import with_program
from edgernn_build.converter.tracing.source_model import KERAS_LOCK, SourceModel
from edgernn_build.converter.tracing.trace import Traced, trace

_LIBRARIES = ("edgernn", "keras", "tensorflow", "tf2onnx", "onnx", "numpy")
# Stored probes are replayed at every load, so beyond the first they share these bounds.
_STORED_BYTES = 1 << 18
_STORED_STEPS = 500


class Compiler:
    """Everything that needs Keras happens on construction."""

    def __init__(self, model: Any, tokenizer: Any = None, example: Any = None, typical: Any = None) -> None:
        check_keras()
        self.again = partial(Compiler, model, tokenizer, example, typical)
        """A new compiler, for the model's weights as they are by then."""
        self.source = SourceModel(model, example)
        self.source.check_weights()
        with self.source.in_float32_from_zero_state():
            self.source.settle()
        with self.source.in_float32_from_zero_state():  # again, for layers that building the model made
            self.traced: Traced = trace(self.source, tokenizer.rules.length if tokenizer else None)
            self._prober = Prober(self.source, self.traced, tokenizer)
            self._trials = self._prober.trials(typical)
        self.probes = [trial.probe for trial in self._trials]

    def artifact(self, name: str, interface: Interface) -> Artifact:
        draft = self._draft(name, interface)
        found = compare(draft, self.source, self.traced, self._prober, self._trials)
        manifest = replace(draft.manifest, parity_error=found.parity_error, checks=found.checks)
        stored = write_probes(_stored(found.trials), interface.example)
        checked = Artifact(manifest, draft.files | {PROBES: stored})
        return with_program(checked, self.traced, [trial.probe for trial in found.trials])

    def _draft(self, name: str, interface: Interface) -> Artifact:
        variants, inputs = write_variants(self.traced), self.traced.inputs
        if len(self.traced.sequence_inputs) == 1:
            inputs = [replace(x, min_steps=self._prober.min_steps) if x.shape[1:2] == [None] else x for x in inputs]
        if interface.tokenizer and not any(x.text for x in inputs):  # from a file: it feeds the first ids
            taker = next((x for x in inputs if x.id_count and len(x.shape) >= 2), None)
            inputs = [replace(x, text=x is taker) for x in inputs]
        files = variants.files | ({TOKENIZER: interface.tokenizer.to_bytes()} if interface.tokenizer else {})
        manifest = Manifest(
            name=name,
            inputs=inputs,
            outputs=self.traced.outputs,
            graphs=variants.graphs,
            streaming=variants.streaming,
            layers=variants.layers,
            parameters=int(self.source.model.count_params()),
            stateful=_has_stateful_layer(self.source.model),
            batching=variants.batching if self.traced.keeps_rows_apart else None,
            task=interface.task,
            labels=interface.labels,
            output_kind=interface.output_kind
            or ((self.traced.output_kind or "logits") if interface.task in ("text", "sequence", "image") else None),
            series=interface.series,
            preprocessing=interface.preprocessing,
            versions={library: version(library) for library in _LIBRARIES} | {"onnxruntime": onnxruntime().__version__},
        )
        return Artifact(manifest, files)


def _has_stateful_layer(model: keras.Model) -> bool:
    with KERAS_LOCK:  # another conversion of this model clears `stateful` while it holds the lock
        return any(isinstance(layer, keras.layers.RNN) and layer.stateful for layer in all_layers(model))


def _stored(trials: list[Trial]) -> list[Probe]:
    first, *others = (trial.probe for trial in trials if trial.probe.spread == 1)
    stored, size, steps = [first], 0, 0
    for probe in others:
        own_size = sum(array.nbytes for array in probe.inputs + probe.outputs)
        own_steps = max(math.prod(x.shape[:2]) for x in probe.inputs)
        # The second has every kind of padding, so it is worth more steps.
        if size + own_size <= _STORED_BYTES and steps + own_steps <= _STORED_STEPS * (8 if len(stored) == 1 else 1):
            stored.append(probe)
            size, steps = size + own_size, steps + own_steps
    return stored
