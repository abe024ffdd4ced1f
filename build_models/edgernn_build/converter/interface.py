"""What an artifact needs besides its graphs for `predict` to work."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgernn.artifact.manifest import OutputKind, TaskName
from edgernn.artifact.series import Series
from edgernn.features.tokenizer import Tokenizer


@dataclass(frozen=True)
class Interface:
    task: TaskName = "tensor"
    labels: list[str] = field(default_factory=list)
    tokenizer: Tokenizer | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)
    example: np.ndarray | None = None
    """An item for `predict`. It is stored in the artifact, so it never comes from a user's data."""
    example_inputs: list[np.ndarray] | None = None
    """The same item as `run` takes it."""
    series: Series = field(default_factory=Series)
    output_kind: OutputKind | None = None
    """Whether scores are probabilities or logits, where the caller knows it."""
