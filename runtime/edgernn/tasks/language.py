"""From a language model's outputs to its next token."""

import re

import numpy as np

from edgernn.artifact.manifest import MANIFEST, Manifest
from edgernn.errors import ArtifactError
from edgernn.features.tokenizer import Tokenizer
from edgernn.results import Classification
from edgernn.tasks.base import Answer
from edgernn.tasks.labels import ClassScores, classifications

_PADDING_TOKEN = re.compile(r"[<\[_]*pad(ding)?[>\]_]+|(?-i:(END)?PAD)|", re.IGNORECASE)


def is_padding(token: str) -> bool:
    """Some word indexes list their padding under a name such as <pad>."""
    return bool(_PADDING_TOKEN.fullmatch(token))


class NextToken(Answer):
    """A classification whose labels are the tokens that can be written: neither padding nor the unknown one."""

    def __init__(self, manifest: Manifest, tokenizer: Tokenizer | None) -> None:
        shape = manifest.outputs[0].shape
        self.output_count = (shape[-1] or 0) if len(shape) in (2, 3) else 0
        unwritten = (tokenizer.rules.oov_id, tokenizer.rules.pad_id or None) if tokenizer else ()
        self.tokens = {
            number: token
            for number, token in sorted(tokenizer.token_of_id.items() if tokenizer else ())
            if number < self.output_count and number not in unwritten and not is_padding(token)
        }
        if not self.tokens:
            raise ArtifactError(f"{MANIFEST} has no token for an output of shape {shape}; rebuild the artifact")
        self._ids, self._labels = np.array(list(self.tokens)), list(self.tokens.values())
        self.reads_steps = len(shape) == 3
        self._scores = ClassScores(manifest, self.output_count, leading_axes=len(shape) - 1)

    def many(self, outputs: np.ndarray) -> list[Classification]:
        probabilities = self._scores.probabilities(outputs[:, -1:] if self.reads_steps else outputs)
        return classifications(self._labels, probabilities.reshape(len(outputs), -1)[:, self._ids])
