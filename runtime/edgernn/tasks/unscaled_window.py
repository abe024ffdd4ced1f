"""The window of a stream whose model scales or lays out a whole window at once, so that it holds unscaled rows."""

from typing import Any

import numpy as np

from edgernn.artifact.graphs import Tensor
from edgernn.inputs import InputCheck
from edgernn.results import Result
from edgernn.tasks.base import Task
from edgernn.tasks.sequence import SequenceTask


class UnscaledWindow:
    def __init__(self, task: SequenceTask, length: int) -> None:
        self._task, self.length, shape = task, length, task.manifest.inputs[0].shape
        self._is_single_timestep = length != shape[1]  # the model takes the window as the channels of one timestep
        row_shape = [] if self._is_single_timestep else shape[2:]
        self._check = InputCheck(Tensor("", "float64", [None, None, *row_shape]), task.what, in_batch=False).check

    def read_timesteps(self, sample: Any) -> np.ndarray:
        """Return the checked rows of `sample` as a batch of one sequence."""
        rows = self._task.read_rows(sample)
        return self._check(rows.reshape(1, -1) if self._is_single_timestep else rows[None])

    def predict(self, steps: np.ndarray) -> Result:
        return self._task.predict(steps[0])


def create_unscaled_window(task: Task) -> UnscaledWindow | None:
    """Return None if a stream can prepare each timestep as it arrives."""
    if not isinstance(task, SequenceTask) or not task.raw_window_length:
        return None
    # A flat input with an output for each timestep answers before its window is full.
    answers_early = len(task.manifest.inputs[0].shape) == 2 and 0 in task.manifest.streaming.sequence_outputs
    return None if answers_early else UnscaledWindow(task, task.raw_window_length)
