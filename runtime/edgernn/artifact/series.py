"""The part of the manifest that says what a model's numbers mean: their names, their units and their window."""

from dataclasses import dataclass, field
from typing import Literal

from edgernn.artifact.schema import require
from edgernn.limits import MAX_STEPS


@dataclass(frozen=True)
class Series:
    """Every field may be empty.

    A list of offsets or scales has one number, one for each column, or one for each value of a flattened sample.
    """

    columns: list[str] = field(default_factory=list)
    """The names of the input's channels, in the order in which the model takes them."""
    input_offset: list[float] = field(default_factory=list)
    input_scale: list[float] = field(default_factory=list)
    """The model takes (reading - input_offset) / input_scale."""
    output_offset: list[float] = field(default_factory=list)
    output_scale: list[float] = field(default_factory=list)
    """The answer is output * output_scale + output_offset, along the output's last axis."""
    target: int | None = None
    """The input column whose next values are forecast."""
    window: int | None = None
    """The steps that the model saw at a time in training. Its stream answers for that many."""
    hop: int = 1
    """The steps from one answer of that stream to the next."""
    low: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)
    """Added to the values of a forecast, in their own units, to give the ends of its interval."""
    coverage: float | None = None
    """The share of true values that the interval is meant to hold. Without `low`, the model gives the ends."""
    target_columns: list[str] = field(default_factory=list)
    """The names of the predicted columns, in the order of the output's last axis. Empty if unknown."""
    target_indices: list[int] = field(default_factory=list)
    """The index of each predicted column among the input's channels. Empty unless all of them are inputs."""
    input_lower: list[float | None] = field(default_factory=list)
    input_upper: list[float | None] = field(default_factory=list)
    """The bounds to which each scaled value is clipped, or None for no bound. Both are empty without clipping."""
    preserves_padding: bool = False
    """Whether a timestep that equals the input's `mask_value` in every channel bypasses the scaling."""
    padding_side: Literal["pre", "post"] | None = None
    """Where `predict` pads a sequence that is shorter than the input's fixed length. None rejects such a sequence."""
    trims_output: bool = False
    """Whether the first output has a timestep for each input timestep, so that `predict` drops those it added."""

    def __post_init__(self) -> None:
        require(len(set(self.columns)) == len(self.columns), "a column is named twice")
        for offset, scale in (self.input_offset, self.input_scale), (self.output_offset, self.output_scale):
            require(len(offset) == len(scale), "there are not as many offsets as scales")
            require(all(scale), "a scale is zero")
        require(
            len(self.input_lower) == len(self.input_upper) in (0, len(self.input_scale)),
            f"input_lower and input_upper must both be empty or have {len(self.input_scale)} entries, like input_scale",
        )
        require(min(self.target_indices, default=0) >= 0, f"target_indices={self.target_indices} has a negative index")
        require(self.target is None or self.target >= 0, "the target is negative")
        require(0 < (1 if self.window is None else self.window) <= MAX_STEPS, "the window is out of range")
        require(self.hop > 0, "the hop is not positive")
        require(len(self.low) == len(self.high), "the ends of the interval differ in length")
