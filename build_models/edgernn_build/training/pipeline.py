"""The one pipeline of every recipe: dataset, train, convert, verify, write."""

import hashlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgernn.artifact.folder import Artifact
from edgernn.errors import EdgeRNNError
from edgernn.model import Model
from edgernn_build.backend import check_keras, keras
from edgernn_build.cache import cache_folder
from edgernn_build.compression.budget import Compression, compress_within_budget
from edgernn_build.compression.low_rank import Factors
from edgernn_build.converter.compiler import Compiler
from edgernn_build.publishing import plots
from edgernn_build.publishing.card import Prose, with_card
from edgernn_build.publishing.folder import check_target, publish
from edgernn_build.publishing.origin import Origin, data_checksum
from edgernn_build.training.earlier_build import KERAS_FILE, EarlierBuild, record_of
from edgernn_build.training.fine_tuning import fine_tune
from edgernn_build.training.plan import SCHEDULE_OPTIONS, Options, Plan, Report
from edgernn_build.training.schedule import History, best_epoch
from edgernn_build.training.trainer import Trainer


@dataclass(frozen=True)
class Job:
    name: str
    recipe: str
    plan: Callable[..., Plan]
    options: Options
    folder: Path
    compression: Compression | None = None
    earlier: EarlierBuild | None = None
    """Its weights are taken instead of training."""
    force: bool = False


def build(job: Job) -> None:
    check_keras()
    keras.utils.set_random_seed(job.options.seed)
    plan = job.plan(job.options)
    own_data = job.options.data if plan.source.is_own else None
    origin = Origin(job.recipe, plan.source.name, data_checksum(own_data) if own_data else None)
    check_target(job.folder, plan.source.is_sample, origin=origin, force=job.force)
    _refuse_what_cannot_apply(job, plan)

    checkpoints: list[Path] = []
    if job.earlier:
        job.earlier.load_into(plan, origin)
        record = job.earlier.manifest.training
    else:
        record = _train_with_side_study(job, plan, checkpoints)
    record = record | {"recipe": origin.recipe, "data_checksum": origin.data_checksum}
    if job.compression and job.compression.method != "int8":
        record["fine_tuning"] = {name: getattr(job.options, name) for name in sorted(SCHEDULE_OPTIONS)}
    plan = replace(plan, interface=plan.calibrate(plan.interface))
    artifact = _exported(job, plan)

    if job.earlier and record.get("epochs_on_all_rows"):  # these weights have seen every row
        report = job.earlier.report()
    else:
        report, baseline_records = _evaluate_with_baselines(artifact, plan)
        record |= baseline_records
        if epochs := _train_on_all_rows(job, plan, record["history"], checkpoints):
            artifact, record["epochs_on_all_rows"] = _exported(job, plan), epochs
    artifact = _described(artifact, plan, report, record)
    publish(artifact, job.folder, force=job.force)
    for checkpoint in checkpoints:
        checkpoint.unlink(missing_ok=True)


def _refuse_what_cannot_apply(job: Job, plan: Plan) -> None:
    if job.compression and job.earlier and job.earlier.manifest.compression:
        raise EdgeRNNError(f"{job.earlier.folder} is already compressed; leave out --compress")
    if job.compression and job.earlier and job.earlier.manifest.training.get("epochs_on_all_rows"):
        raise EdgeRNNError(
            f"{job.earlier.folder} has learnt from all its rows, so none is left to judge --compress by; "
            "leave out --weights to train and compress in one build"
        )
    if not (plan.training and plan.training.validation):
        for flag, value in ("--compress", job.compression), ("--patience", job.options.patience):
            if value:
                raise EdgeRNNError(f"{job.name} has no validation data here, which {flag} needs; leave it out")


def _train_with_side_study(job: Job, plan: Plan, checkpoints: list[Path]) -> dict[str, Any]:
    """Returns the manifest's record of the training."""
    history, side_scores = _train(job.name, plan, job.options, checkpoints), {}
    if plan.side_study:
        keras.utils.set_random_seed(job.options.seed)
        study = plan.side_study()
        _train(f"{job.name}, 2nd model", study, job.options, checkpoints)
        artifact = _compiler(study).artifact(job.name, study.interface)
        side_scores = study.evaluate(_runtime(artifact), "test").scores
    return {"options": record_of(job.options), "history": history, "side_scores": side_scores}


def _train_on_all_rows(job: Job, plan: Plan, history: History, checkpoints: list[Path]) -> int:
    """Returns the number of epochs. The held-out rows are a fifth or more of the data, too much to leave unused."""
    training = plan.training
    if job.earlier or job.compression or job.options.epochs:
        return 0
    if not (training and training.batches_of_all_rows and training.validation):
        return 0
    epochs = max(3, (best_epoch(history) + 1) // 2)
    training = replace(training, batches=training.batches_of_all_rows, validation=[])
    options = replace(job.options, epochs=epochs, patience=None)
    _train(f"{job.name}, all rows", replace(plan, training=training), options, checkpoints)
    return epochs


def _train(title: str, plan: Plan, options: Options, checkpoints: list[Path]) -> History:
    if plan.training is None:
        return []
    # A run resumes only another with the same options, the same start and the same data.
    fingerprint = hashlib.sha256(repr((title, replace(options, data=None))).encode())
    batches = plan.training.batches(np.random.default_rng(0)) + plan.training.validation
    for array in [*plan.model.get_weights(), *(array for batch in batches for array in batch)]:
        fingerprint.update(array.tobytes())
    checkpoints.append(cache_folder("checkpoints") / f"{fingerprint.hexdigest()[:32]}.npz")
    history = Trainer(plan.model, plan.training, options).train(title, checkpoints[-1])
    plan.finish()
    return history


def _compiler(plan: Plan) -> Compiler:
    return Compiler(plan.model, example=plan.interface.example_inputs, typical=plan.interface.example_inputs)


def _runtime(artifact: Artifact) -> Model:
    return Model(artifact, "cpu")


def _exported(job: Job, plan: Plan) -> Artifact:
    compiler, training = _compiler(plan), plan.training
    exact = compiler.artifact(job.name, plan.interface)
    if not (training and job.compression):
        # The converter finds a low rank or int8 in the weights themselves, so only the record is carried over.
        record = job.earlier.manifest.compression if job.earlier else {}
        return replace(exact, manifest=replace(exact.manifest, compression=record))
    calibration = max((batch[0] for batch in training.batches(np.random.default_rng(0))), key=np.size)

    def accuracy(artifact: Artifact) -> float:
        return next(iter(plan.evaluate(_runtime(artifact), "validation").scores.values()))

    def train_on(factors: Factors) -> None:
        fine_tune(plan.model, training, job.options, factors)
        plan.finish()

    return compress_within_budget(compiler, exact, plan.interface, job.compression, calibration, accuracy, train_on)


def _evaluate_with_baselines(artifact: Artifact, plan: Plan) -> tuple[Report, dict[str, object]]:
    """Return the report, with the baselines' scores after the headline score, and the baselines' manifest records."""
    runtime = _runtime(artifact)
    report = plan.evaluate(runtime, "test")
    baselines = {"baseline": plan.baseline(), "trivial_baseline": plan.trivial_baseline()}
    headline, *others = report.scores.items()
    scores = dict([headline, *((baseline.title, baseline.score) for baseline in baselines.values()), *others])
    if plan.training and plan.training.validation and headline[0] == "test accuracy" and plan.source.is_own:
        scores |= plan.evaluate(runtime, "validation").scores
    return replace(report, scores=scores), {key: baseline.record(headline[1]) for key, baseline in baselines.items()}


def _described(artifact: Artifact, plan: Plan, report: Report, record: dict[str, Any]) -> Artifact:
    """With its scores, the record of its training, its Keras model and its card."""
    manifest = replace(
        artifact.manifest,
        scores=report.scores | record["side_scores"],
        trained_on=plan.source.name,
        sample=plan.source.is_sample,
        seed=record["options"].get("seed"),
        training=record,
    )
    pictures = report.plots | ({"loss.png": plots.loss_curve(record["history"])} if record["history"] else {})
    artifact = Artifact(manifest, artifact.files | {KERAS_FILE: _keras_bytes(plan.model)})
    return with_card(artifact, Prose(plan.about, plan.source.credit, plan.limits), pictures)


def _keras_bytes(model: keras.Model) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        model.save(Path(scratch) / KERAS_FILE)
        return (Path(scratch) / KERAS_FILE).read_bytes()
