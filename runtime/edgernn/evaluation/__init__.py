"""Score a model on a labelled file. cases.py reads the file, and each kind of answer has a scorer."""

from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

from edgernn.artifact.folder import Artifact
from edgernn.errors import EdgeRNNError, InputError
from edgernn.evaluation.cases import Case, Columns, answer_kind, get_position_name, read_cases
from edgernn.evaluation.labels import LabelScorer
from edgernn.evaluation.predictions import predict_cases
from edgernn.evaluation.targets import list_target_names
from edgernn.evaluation.transcripts import TranscriptScorer
from edgernn.evaluation.values import ValueScorer
from edgernn.model import Model
from edgernn.results import Result

_BLOCK_ROWS = 256
"""The interval of progress reports, and the number of initial errors after which a file is rejected."""


class Scorer(Protocol):
    """Keeps counts and a few examples, so its memory does not grow with the file."""

    counts_refusals: bool
    """Whether an input that the model refuses is a wrong answer. Otherwise it is left out."""

    def add(self, case: Case, result: Result | None) -> None: ...

    def scores(self) -> dict[str, Any]:
        """The fields of `evaluate --json`."""

    def text(self, scores: dict[str, Any]) -> str: ...


def evaluate(
    artifact: Artifact,
    model: Model,
    path: Path,
    columns: Columns,
    report: Callable[[str], None],
    progress: Callable[[int], None],
) -> tuple[dict[str, Any], str]:
    """The scores, and the same for a person to read. `report` is told of each row that gets no answer."""
    kind = answer_kind(model.manifest)
    if kind is None:
        raise EdgeRNNError(
            "evaluate scores one label, some values or a transcript for each input, and so not a tagger, a language "
            "model or a model that has only `run`"
        )
    place = get_position_name(path)
    scorers: dict[str, Scorer] = {
        "labels": LabelScorer(model.labels, place),
        "values": ValueScorer(columns.labels or list_target_names(model.manifest)),
        "text": TranscriptScorer(place),
    }
    scorer, predictions = scorers[kind], predict_cases(model, read_cases(artifact, path, columns))
    first_predictions = []
    for case, result in predictions:
        first_predictions.append((case, result))
        if not isinstance(result, InputError) or len(first_predictions) == _BLOCK_ROWS:
            break
    if not first_predictions:
        raise InputError(f"{path} has no rows to score; add some")
    if isinstance(first_predictions[-1][1], InputError):
        case, result = first_predictions[0]
        raise InputError(f"{path} does not suit this model. At {place} {case.line}: {result}")
    answered = refused = left_out = 0
    for case_count, (case, result) in enumerate(chain(first_predictions, predictions), 1):
        if not isinstance(result, InputError):
            scorer.add(case, result)
            answered += 1
        elif scorer.counts_refusals and not case.problem:
            scorer.add(case, None)
            report(f"{place} {case.line}: {result} (counted as wrong)")
            refused += 1
        else:
            report(f"{place} {case.line}: {result} (left out)")
            left_out += 1
        if case_count % _BLOCK_ROWS == 0:
            progress(case_count)
    scores = {"rows": answered + refused, "refused": refused, "left_out": left_out} | scorer.scores()
    return scores, scorer.text(scores)
