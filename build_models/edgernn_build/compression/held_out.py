"""Measure the accuracy lost to compression on `--held-out`, with the readers and the scorer of `edgernn evaluate`."""

from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from edgernn.artifact.folder import Artifact
from edgernn.artifact.manifest import TOKENIZER, OutputKind
from edgernn.bench.inputs import sample_of
from edgernn.errors import InputError
from edgernn.evaluation.cases import Case, Columns, answer_kind, get_position_name, read_cases
from edgernn.evaluation.labels import LabelMatcher
from edgernn.evaluation.predictions import predict_cases
from edgernn.model import Model
from edgernn_build.compression.budget import Compression, compress_within_budget
from edgernn_build.converter.compiler import Compiler
from edgernn_build.converter.interface import Interface
from edgernn_build.errors import ConversionError

_MAX_CALIBRATION_SAMPLES = 512


def compress_with_held_out(
    compiler: Compiler, exact: Artifact, interface: Interface, compression: Compression, path: Path
) -> Artifact:
    """Compress `exact` within the budget. `path` is in the units that `predict` takes."""
    output_kind = interface.output_kind or compiler.traced.output_kind or "probabilities"
    classifier = _view_as_classifier(exact, output_kind, path)
    cases = list(read_cases(classifier, path, Columns()))
    expected_labels = _match_labels(cases, classifier.manifest.labels, path)
    calibration_count = min(_MAX_CALIBRATION_SAMPLES, max(1, len(cases) // 5))
    scored_count = len(cases) - calibration_count
    if scored_count * compression.budget < 100:
        raise ConversionError(
            f"{path} has too few samples ({len(cases):,}) to measure a loss of {compression.budget} points; "
            "add more, or raise --budget"
        )
    is_scored = np.ones(len(cases), bool)
    is_scored[np.random.default_rng(0).permutation(len(cases))[:calibration_count]] = False

    def measure_accuracy(artifact: Artifact) -> float:
        model = Model(_view_as_classifier(artifact, output_kind, path), "cpu")
        # The calibration samples are run too, since a stateful model carries its state through them.
        results = (result for _, result in predict_cases(model, cases))
        scored = compress(zip(results, expected_labels), is_scored)
        return sum(not isinstance(r, InputError) and r.label == label for r, label in scored) / scored_count

    errors: list[str] = []
    calibration = sample_of(
        classifier,
        ((case.line, case.item) for case in compress(cases, ~is_scored)),
        lambda line, error: errors.append(f"{get_position_name(path)} {line}: {error}"),
    )
    if not calibration.rows:
        raise ConversionError(f"{path} does not suit this model. At {errors[0]}")
    [[calibration_batch]] = calibration.array_batches(classifier.manifest, len(calibration.rows))
    with compiler.source.keeping_weights():
        return compress_within_budget(compiler, exact, interface, compression, calibration_batch, measure_accuracy)


def _view_as_classifier(artifact: Artifact, output_kind: OutputKind, path: Path) -> Artifact:
    """Return the same network with an interface that maps the inputs in `path` to labels.

    A model without labels gets its class indices as labels. A text model takes an .npz file as token ids.
    """
    manifest, files = artifact.manifest, artifact.files
    shape, labels = manifest.outputs[0].shape, manifest.labels
    if answer_kind(manifest) != "labels":
        if manifest.task not in ("values", "language") or len(shape) != 2 or manifest.series.output_scale:
            raise ConversionError(
                f"--compress needs a classifier with one input, but this model has task={manifest.task!r} and "
                f"an output of shape {shape}; leave out --compress"
            )
        labels = list(map(str, range(max(shape[1] or 0, 2))))
    if path.suffix.lower() == ".npz":
        files = {name: content for name, content in files.items() if name != TOKENIZER}
    manifest = replace(
        manifest, task="text" if TOKENIZER in files else "sequence", labels=labels, output_kind=output_kind
    )
    return replace(artifact, manifest=manifest, files=files)


def _match_labels(cases: list[Case], labels: list[str], path: Path) -> list[str]:
    """Return the model's label for each case. An unreadable row or an unknown label would hide a loss."""
    matcher, matched = LabelMatcher(labels), []
    for case in cases:
        label = matcher.find_label(str(case.truth))
        if case.problem or label is None:
            problem = case.problem or (
                f"the label {case.truth!r:.60} is neither a class index nor one of the model's labels, "
                f"{labels!r:.200}; --compress needs a classifier, and its labels in --held-out"
            )
            raise ConversionError(f"{path}, {get_position_name(path)} {case.line}: {problem}")
        matched.append(label)
    return matched
