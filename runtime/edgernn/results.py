"""What `predict` and `run` return."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

Output = np.ndarray | Any
"""What `run` returns: an array, or a list of arrays if the model has several outputs.

The list is left out of the type, since every caller would have to rule it out. Indexing and unpacking check for both.
"""


class Result:
    """The base of every result.

    Which kind a model gives is known only once it is loaded. So the fields of all kinds are declared here,
    and a type checker accepts `model.predict(text).label` without a cast. `isinstance` narrows to one kind.
    """

    if TYPE_CHECKING:  # each kind has slots for its own fields
        __slots__: tuple[str, ...]
    else:
        __slots__ = ()

    label: str
    score: float
    scores: Any
    """A dict for a Classification and a list for Tags."""
    values: list[Any]
    """Floats, or a list of floats for each step."""
    low: list[float] | None = None
    high: list[float] | None = None
    tokens: list[str]
    labels: list[str]
    text: str
    unknown: int = 0
    """Tokens of the text that are not in the vocabulary."""
    skipped: int = 0
    """Those of the unknown tokens that were left out, because the vocabulary has no id for unknown ones."""
    truncated: int = 0
    """Tokens or readings that were cut off, because the model takes a fixed length."""


@dataclass(slots=True)
class Classification(Result):
    label: str
    score: float
    scores: dict[str, float]
    skipped: int = 0
    truncated: int = 0
    unknown: int = 0


@dataclass(slots=True)
class Forecast(Result):
    """The next values of a series. `low` and `high` are the ends of an interval, if the model has one."""

    values: list[float]
    low: list[float] | None = None
    high: list[float] | None = None


@dataclass(slots=True)
class Values(Result):
    """The output of a converted regressor or forecaster, in its own units."""

    values: list[Any]
    skipped: int = 0
    truncated: int = 0
    unknown: int = 0


@dataclass(slots=True)
class Tags(Result):
    """A label and its probability for each token. For a sequence of numbers, for each step, with no tokens."""

    tokens: list[str]
    labels: list[str]
    scores: list[float]
    skipped: int = 0
    truncated: int = 0
    unknown: int = 0


@dataclass(slots=True)
class Transcript(Result):
    """`score` is the probability of the decoder's choices. It is None for a speech artifact of format 1."""

    text: str
    score: float | Any = None
    skipped: int = 0
    truncated: int = 0
    unknown: int = 0
