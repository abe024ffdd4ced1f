"""Scores for a forecaster or a regressor."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgernn.errors import InputError
from edgernn.evaluation.cases import Case
from edgernn.results import Result
from edgernn.terminal import shortened, significant, table

_MAX_STEP_ROWS = 24
_MAX_CHANNEL_NAME_WIDTH = 24
_HEADINGS = {
    "mean_absolute_error": "mean absolute error",
    "root_mean_squared_error": "RMS error",
    "last_value_error": "repeating the last value",
    "interval_coverage": "in interval",
}


class ValueScorer:
    """Accumulates each metric in an array of shape (timesteps, channels)."""

    counts_refusals = False

    def __init__(self, channel_names: Sequence[str]) -> None:
        """`channel_names` are the model's target columns, if it has any."""
        self._channel_names = channel_names
        self._sums: dict[str, np.ndarray] = {}
        self._case_count = 0
        self._shape: tuple[int, ...] = ()

    def add(self, case: Case, result: Result | None) -> None:
        if result is None:
            return
        values, truth = np.array(result.values), np.asarray(case.truth, np.float64)
        self._shape = self._shape or self._infer_shape(values)
        is_transposed = values.ndim == truth.ndim > 1 and values.squeeze().shape != truth.squeeze().shape
        if is_transposed or not values.size == truth.size == math.prod(self._shape):
            raise InputError(
                f"the model gives {values.size} values of shape {values.shape} for an input, but the file's "
                f"targets have shape {truth.shape}"
            )
        values, truth = values.reshape(self._shape), truth.reshape(self._shape)
        terms: dict[str, np.ndarray] = {
            "mean_absolute_error": abs(values - truth),
            "root_mean_squared_error": (values - truth) ** 2,
        }
        if case.last_values is not None:
            terms["last_value_error"] = abs(case.last_values - truth)
        if result.low is not None and result.high is not None:
            terms["interval_coverage"] = ((truth.ravel() >= result.low) & (truth.ravel() <= result.high))[:, None]
        self._case_count += 1
        for name, term in terms.items():
            self._sums[name] = self._sums.get(name, 0.0) + term

    def scores(self) -> dict[str, Any]:
        step_count, channel_count = self._shape
        scores: dict[str, Any] = self._compute_means(np.s_[:, :])
        scores["steps"] = [{"step": step + 1} | self._compute_means(np.s_[step, :]) for step in range(step_count)]
        if channel_count > 1:
            names = self._channel_names if len(self._channel_names) == channel_count else range(channel_count)
            scores["channels"] = [
                {"channel": str(name)} | self._compute_means(np.s_[:, index]) for index, name in enumerate(names)
            ]
        return scores

    def text(self, scores: dict[str, Any]) -> str:
        parts = []
        if len(scores["steps"]) > 1 or "channels" not in scores:
            parts += self._format_steps(scores)
        if "channels" in scores:  # each channel has its own unit, and so its own number of decimals
            rows = [self._format_row(row.get("channel", "all"), row, row) for row in (*scores["channels"], scores)]
            parts.append(self._format_table("channel", rows))
        if baseline := scores.get("last_value_error"):
            ratio = scores["mean_absolute_error"] / baseline
            verdict = f"{1 - ratio:.1%} below" if ratio < 1 else f"{ratio:,.2f} times"
            parts.append(f"The mean absolute error is {verdict} that of repeating the last value.")
        return "\n\n".join(parts)

    def _infer_shape(self, values: np.ndarray) -> tuple[int, int]:
        """A flat output is one channel, unless the model has several target columns."""
        channel_count = values.shape[-1] if values.ndim > 1 else max(1, len(self._channel_names))
        if values.size % channel_count:
            channel_count = 1
        return values.size // channel_count, channel_count

    def _compute_means(self, selection: tuple[int | slice, int | slice]) -> dict[str, float]:
        means = {name: float(sums[selection].mean() / self._case_count) for name, sums in self._sums.items()}
        return means | {"root_mean_squared_error": means["root_mean_squared_error"] ** 0.5}

    def _format_steps(self, scores: dict[str, Any]) -> list[str]:
        """A long output is averaged over ranges of timesteps, so that every timestep is in some row."""
        step_count, rows = len(scores["steps"]), []
        range_length = -(-step_count // _MAX_STEP_ROWS)
        for start in range(0, step_count if step_count > 1 else 0, range_length):
            stop = min(start + range_length, step_count)
            name = f"{start + 1}-{stop}" if stop > start + 1 else str(stop)
            rows.append(self._format_row(name, self._compute_means(np.s_[start:stop, :]), scores))
        parts = [self._format_table("step", [*rows, self._format_row("all", scores, scores)])]
        if range_length > 1:
            worst = max(scores["steps"], key=lambda step: step["mean_absolute_error"])
            error = significant(worst["mean_absolute_error"], 4)
            parts.append(f"The largest mean absolute error is {error}, at step {worst['step']}.")
        return parts

    def _format_row(self, name: str, means: dict[str, float], reference: dict[str, float]) -> list[str]:
        """`reference` determines the number of decimals."""
        cells = [
            f"{means[key]:.1%}" if key == "interval_coverage" else significant(means[key], 4, like=reference[key])
            for key in self._sums
        ]
        return [shortened(name, _MAX_CHANNEL_NAME_WIDTH), *cells]

    def _format_table(self, heading: str, rows: list[list[str]]) -> str:
        return table([[heading, *map(_HEADINGS.__getitem__, self._sums)], *rows], ">" * 5)
