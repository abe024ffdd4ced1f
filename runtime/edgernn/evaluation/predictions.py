"""Run a model on the cases of a file, for `evaluate`, `convert --held-out` and `predict` on a sensor table."""

from collections.abc import Iterable, Iterator
from itertools import batched, groupby
from operator import attrgetter

from edgernn.errors import InputError
from edgernn.evaluation.cases import Case, carries_state
from edgernn.model import Model
from edgernn.notices import report_notice
from edgernn.results import Result

Prediction = tuple[Case, Result | InputError]
_CASES_PER_THREAD = 256


def predict_cases(model: Model, cases: Iterable[Case]) -> Iterator[Prediction]:
    """Lazily yield each case with its result or its error. A stateful model carries its state through a recording."""
    if model.tokenizer is None and carries_state(model.manifest):
        return _predict_with_state(model, cases)
    if model.tokenizer is None and model.manifest.stateful:
        report_notice(
            f"the model has stateful=True, but each input starts from zero state: {model.manifest.streaming.refusal}"
        )
    return _predict_independently(model, cases)


def _predict_independently(model: Model, cases: Iterable[Case]) -> Iterator[Prediction]:
    for block in batched(cases, _CASES_PER_THREAD * model.threads, strict=False):
        results = model.predict_each([case.item for case in block if not case.problem])
        for case in block:
            yield case, InputError(case.problem) if case.problem else next(results)


def _predict_with_state(model: Model, cases: Iterable[Case]) -> Iterator[Prediction]:
    for _, recording in groupby(cases, attrgetter("recording")):
        stream = model.stream()
        for case in recording:
            result: Result | InputError
            try:
                if case.warm_up is not None:
                    stream.predict(case.warm_up)
                result = stream.predict(case.item)  # also without a valid target, since later cases need the state
            except InputError as error:
                result = error
            yield case, InputError(case.problem) if case.problem else result
