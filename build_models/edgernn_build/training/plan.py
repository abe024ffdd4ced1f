"""What a recipe declares, and the one pipeline carries out."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

import numpy as np

import edgernn
from edgernn_build.backend import keras
from edgernn_build.converter.interface import Interface

Batch = tuple[np.ndarray, ...]
Split = Literal["validation", "test"]
Objective = Callable[[Any, bool], tuple[Any, Any]]
"""The mean loss and the mean error of a batch of tensors, in training mode or not."""
SCHEDULE_OPTIONS = frozenset({"seed", "epochs", "learning_rate", "patience"})
COLUMN_OPTIONS = frozenset({"input_column", "label_column", "group_column"})


@dataclass(frozen=True)
class Options:
    """The options of every recipe. A recipe's subclass adds its own, and sets the defaults."""

    sample: bool = False
    data: Path | None = None
    input_column: tuple[str, ...] = ()
    label_column: str | None = None
    seed: int = 0
    epochs: int | None = None
    """None trains until validation stops improving."""
    learning_rate: float = 1e-3
    patience: int | None = None
    dropout: float = 0.0

    @property
    def own_file(self) -> Path | None:
        """--data names either the user's own file or a folder with copies of the public data."""
        return self.data if self.data and not self.data.is_dir() else None

    @property
    def is_on_own_data(self) -> bool:
        return self.own_file is not None

    @property
    def only_input_column(self) -> str | None:
        if len(self.input_column) > 1:
            raise edgernn.InputError("this kind of data has one input; pass --input-column once")
        return self.input_column[0] if self.input_column else None

    def used(self) -> set[str]:
        """The names of the options that have an effect with this variant and this kind of data."""
        names = {option.name for option in fields(self)}
        return names if self.is_on_own_data else names - COLUMN_OPTIONS


@dataclass(frozen=True)
class Source:
    """What a model was trained on, for its card."""

    name: str
    credit: str = ""
    is_sample: bool = False
    is_own: bool = False


@dataclass(frozen=True)
class Report:
    scores: dict[str, float]
    """The first is the headline: an accuracy from 0 to 1, or an error."""
    plots: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Baseline:
    """A simple method, scored on the same rows and in the same way as the headline."""

    name: str
    score: float
    is_error: bool = False

    @property
    def title(self) -> str:
        return f"{'error' if self.is_error else 'accuracy'} of {self.name}"

    def record(self, model_score: float) -> dict[str, object]:
        """For the manifest."""
        won = self.score < model_score if self.is_error else self.score > model_score
        return {"name": self.name, "score": self.score, "won": won}


@dataclass(frozen=True)
class Training:
    batches: Callable[[np.random.Generator], list[Batch]]
    """One epoch."""
    validation: list[Batch]
    objective: Objective
    decays: bool = True
    weight_decay: float | None = None
    average_decay: float | None = None
    """If set, the model ends with this moving average of its weights."""
    extra: keras.Layer | None = None
    """A layer with further weights that the objective uses, and that are not exported."""
    compiles: bool = False
    """Compile the training step with XLA. Every training batch must then have the same shape."""
    batches_of_all_rows: Callable[[np.random.Generator], list[Batch]] | None = None
    """If set, a run of open length is scored, and then goes on for a few epochs that take in the held-out rows."""
    usual_patience: int = 4
    """Epochs without a gain on validation data, after which a run of open length winds down."""
    steps_vary: bool = False
    """Whether batches differ in their second axis."""


@dataclass(frozen=True)
class Plan:
    model: keras.Model
    training: Training | None
    interface: Interface
    source: Source
    evaluate: Callable[[edgernn.Model, Split], Report]
    baseline: Callable[[], Baseline]
    trivial_baseline: Callable[[], Baseline]
    """A prediction that needs no model: the majority class, the last value or the empty transcript."""
    about: str
    limits: str
    finish: Callable[[], None] = lambda: None
    """Changes the trained weights before export."""
    calibrate: Callable[[Interface], Interface] = lambda interface: interface
    """Adds what can be measured only on the finished model, such as a forecast's interval."""
    side_study: Callable[[], Plan] | None = None
    """A second model, trained only so that its scores join the card."""
