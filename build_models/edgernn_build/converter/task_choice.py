"""Decide what `predict` answers for a user's model, from its shapes and from what came with it."""

from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np

from edgernn.artifact.graphs import Tensor
from edgernn.artifact.manifest import OutputKind
from edgernn.features.tokenizer import Tokenizer
from edgernn_build.converter.interface import Interface
from edgernn_build.converter.loading.companions.labels import Labels
from edgernn_build.converter.loading.companions.scalers import Scaler
from edgernn_build.converter.text_input import text_input
from edgernn_build.converter.tracing.trace import Traced
from edgernn_build.converter.units import Target, series_of, unknown_units
from edgernn_build.errors import ConversionError

OutputOption = Literal["probabilities", "logits", "values"]
_EXAMPLE_TOKENS = 12


@dataclass(frozen=True)
class Meaning:
    """What the user has said about the model's input and output. Contradictions are refused on construction."""

    labels: Labels | None = None
    scaler: Scaler | None = None
    target: Target | None = None
    target_scaler: Scaler | None = None
    output: OutputOption | None = None
    decode: Literal["ctc"] | None = None
    blank: int | None = None
    columns: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        has_classes = self.labels or self.decode or self.output in get_args(OutputKind)
        if self.output not in (None, *get_args(OutputOption)):
            raise ConversionError(f"--output is {self.output!r}; pass probabilities, logits or values")
        if self.decode not in (None, "ctc"):
            raise ConversionError(f"--decode is {self.decode!r}; the only decoder is ctc")
        if self.decode and not self.labels:
            raise ConversionError("--decode ctc needs the symbols; pass --labels")
        if self.blank is not None and not self.decode:
            raise ConversionError("--blank goes with --decode ctc")
        if self.target is not None and not (self.scaler or self.columns):
            raise ConversionError("--target names a column of --scaler or --columns; pass one of those too")
        if not all(isinstance(name, str) and name.strip() for name in self.columns):
            raise ConversionError(f"--columns is {self.columns}; each name must be a non-empty string")
        if len(set(self.columns)) < len(self.columns):
            raise ConversionError(f"--columns is {self.columns}, which has a name twice")
        if has_classes and self.says_values:
            raise ConversionError(
                "the output is either classes (--labels, --output probabilities or logits) or values (--target, "
                "--target-scaler, --output values); leave out one of the two"
            )

    @property
    def says_values(self) -> bool:
        return self.output == "values" or self.target is not None or self.target_scaler is not None


def choose_interface(traced: Traced, meaning: Meaning, tokenizer: Tokenizer | None, row: np.ndarray) -> Interface:
    """`row` is an input that the model accepts, from which the artifact's example is made."""
    if len(traced.inputs) > 1:
        if meaning != Meaning():
            raise ConversionError(
                "labels, scalers, --columns and --output are for predict, which needs a model with one input; "
                "leave them out, and use run"
            )
        return Interface(tokenizer=tokenizer)
    x, y = traced.inputs[0], traced.outputs[0]
    if y.shape[:1] != [None] and meaning == Meaning():  # it has no answer for each row
        return Interface(tokenizer=tokenizer)
    if tokenizer and meaning.scaler:
        raise ConversionError("the model takes text, which is not scaled; pass only --target-scaler")
    if tokenizer and meaning.columns:
        raise ConversionError("the model takes text, which has no channels to name; omit --columns")
    series = series_of(x, y, meaning.scaler, meaning.target, meaning.target_scaler, meaning.columns)
    if tokenizer:
        example = _example_text(tokenizer)
    elif series.input_scale:
        example = row * np.resize(series.input_scale, row.shape) + np.resize(series.input_offset, row.shape)
    else:
        example = row
    interface = Interface("values", tokenizer=tokenizer, example=example, series=series)
    if meaning.says_values:
        return interface
    if tokenizer and not meaning.labels and _scores_each_token(traced, tokenizer):
        is_known = meaning.output or traced.output_kind
        return replace(interface, task="language", output_kind=_kind(traced, meaning)) if is_known else interface
    if not (meaning.labels or meaning.output):
        if meaning.scaler:
            raise unknown_units(meaning.scaler)
        return interface
    return replace(_with_classes(interface, y, meaning), output_kind=_kind(traced, meaning))


def _with_classes(interface: Interface, y: Tensor, meaning: Meaning) -> Interface:
    sizes, labels = y.shape[1:], meaning.labels
    if meaning.decode and labels:
        if len(sizes) != 2 or not sizes[1] or "int" in y.dtype:
            raise ConversionError(
                f"--decode ctc needs a score for each symbol at each step, and the output has shape {y.shape}; "
                "name the layer that gives those with --output-layer"
            )
        blank = -1 if meaning.blank is None else meaning.blank
        if blank not in range(-sizes[1], sizes[1]):
            raise ConversionError(f"--blank is {blank}, and the model's outputs go from 0 to {sizes[1] - 1}")
        return replace(interface, task="ctc", labels=labels.for_ctc(sizes[1], blank % sizes[1]))
    if "int" in y.dtype:  # the model has taken the best class itself
        if labels is None:
            raise ConversionError("the model gives whole numbers, not scores; leave out --output")
        count, has_steps = labels.output_count, sizes not in ([], [1])
        fits = sizes[1:] in ([], [1])
    else:
        sizes = [None, 1] if sizes == [None] else sizes or [1]  # a last axis of one score may have been squeezed
        count, has_steps = max(2, sizes[-1] or 0), len(sizes) == 2
        fits = len(sizes) <= 2 and sizes[-1] is not None
    if not fits:
        raise ConversionError(
            f"labels need a score for each class, for the row or for each step, and the output has shape {y.shape}; "
            "leave them out, or name another layer with --output-layer"
        )
    names = labels.for_classes(count) if labels else list(map(str, range(count)))
    return replace(interface, task="tags" if has_steps else "text" if interface.tokenizer else "sequence", labels=names)


def _kind(traced: Traced, meaning: Meaning) -> OutputKind:
    if meaning.output in ("probabilities", "logits"):
        return "logits" if meaning.output == "logits" else "probabilities"
    if "float" not in traced.outputs[0].dtype:
        return "probabilities"
    if traced.output_kind is None:
        raise ConversionError(
            "the model's last operations do not show whether its scores are probabilities or logits, and that changes "
            "the answer; pass --output probabilities or --output logits"
        )
    return traced.output_kind


def _scores_each_token(traced: Traced, tokenizer: Tokenizer) -> bool:
    """Whether the output has the shape of a language model's: a score for each id that the input takes."""
    y, room = traced.outputs[0], text_input(traced.inputs, tokenizer)[1]
    is_scores = "float" in y.dtype and len(y.shape) in (2, 3) and tokenizer.rules.ngrams == [1]
    return is_scores and y.shape[-1] in (tokenizer.id_count, room)


def _example_text(tokenizer: Tokenizer) -> np.ndarray:
    tokens = [token for token in tokenizer.rules.vocabulary if tokenizer.tokens(token) == [token]]
    return np.array(tokenizer.joiner.join((tokens or list(tokenizer.rules.vocabulary))[:_EXAMPLE_TOKENS]))
