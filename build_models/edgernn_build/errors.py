"""The builder's own error."""

import re

from edgernn.errors import EdgeRNNError


class ConversionError(EdgeRNNError):
    """The model cannot be converted, or not rightly. Nothing has been written."""


def first_cause(error: BaseException) -> str:
    """One line from a Keras error, which wraps its cause in colour codes and whole configs."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    text = text.rpartition("Exception encountered: ")[2].partition("Arguments received by")[0]
    return " ".join(text.split())[:300] or type(error).__name__
