"""What stands between a user's item (a text, a picture, a series, a clip) and the model's arrays.

A task reads one kind of item: text.py, sequence.py, image.py and speech.py. It leaves the model's output to
an answer, which makes one kind of result: labels.py, values.py, tags.py, ctc.py and language.py.
"""

import importlib
import os
from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from edgernn.artifact.manifest import Manifest
from edgernn.backends import Backend
from edgernn.features.tokenizer import Tokenizer
from edgernn.tasks.base import Task

Item = str | os.PathLike[str] | ArrayLike | Mapping[str, ArrayLike] | tuple[ArrayLike, float]
"""What `predict` takes: a text, a file's path, numbers, columns by name, or audio samples with their rate."""

# Imported on demand, to keep start-up short.
_ANSWERS = {
    "text": "labels.Labeller",
    "sequence": "labels.Labeller",
    "image": "labels.Labeller",
    "forecast": "values.Forecaster",
    "values": "values.Regressor",
    "tags": "tags.Tagger",
    "ctc": "ctc.CtcDecoder",
    "language": "language.NextToken",
}


def create_task(manifest: Manifest, backend: Backend, tokenizer: Tokenizer | None) -> Task:
    task: Task
    if manifest.task == "tensor":
        task = Task(manifest, backend)
    elif manifest.task == "speech":
        task = _imported("speech.SpeechTask")(manifest, backend)
    else:
        answer = _imported(_ANSWERS[manifest.task])(manifest, tokenizer)
        if tokenizer:
            task = _imported("text.TextTask")(manifest, backend, answer, tokenizer)
        else:
            reader = "image.ImageTask" if manifest.task == "image" else "sequence.SequenceTask"
            task = _imported(reader)(manifest, backend, answer)
    return task


def _imported(name: str) -> Any:
    module, _, attribute = name.partition(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
