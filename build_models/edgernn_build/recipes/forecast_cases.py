"""A series split in time, cut into (history, next values), and what a linear model makes of those."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error

COVERAGE = 0.8
_HISTORIES = (12, 24, 48, 120, 192, 336, 504)
_PENALTIES = (1.0, 30.0, 300.0, 1500.0)
_MOST_FITTED_NUMBERS = 30_000_000  # bounds the memory and time of one linear fit


@dataclass(frozen=True)
class Cases:
    past: np.ndarray
    """(cases, history, columns)"""
    future: np.ndarray
    """(cases, horizon), of the last column."""


@dataclass(frozen=True)
class Timeline:
    """Standardised readings, whose last column is the target. 68% are for training, 12% validation and 20% test."""

    readings: np.ndarray
    horizon: int

    @property
    def test_start(self) -> int:
        return split_points(len(self.readings))[1]

    def cases(self, part: str, history: int) -> Cases:
        """Every case whose next values lie within `part`. Its history may reach back into earlier parts."""
        first, second = split_points(len(self.readings))
        bounds = {"train": (0, first), "validation": (first, second), "known": (0, second), "test": (second, None)}
        start, stop = bounds[part]
        windows = sliding_window_view(self.readings[max(0, start - history) : stop], history + self.horizon, axis=0)
        return Cases(windows[..., :history].transpose(0, 2, 1), windows[:, -1, history:])


@dataclass(frozen=True)
class Linear:
    """Ridge regression from the last `history` readings of the target, and `covariate_steps` of the other columns."""

    history: int
    covariate_steps: int = 0
    penalty: float = 1.0

    def inputs(self, past: np.ndarray) -> np.ndarray:
        covariates = past[:, past.shape[1] - self.covariate_steps :, :-1]
        return np.hstack([past[:, -self.history :, -1], covariates.reshape(len(past), -1)])

    def fit(self, cases: Cases) -> Ridge:
        every = 1 + len(cases.past) * self.inputs(cases.past[:1]).size // _MOST_FITTED_NUMBERS
        return Ridge(self.penalty).fit(self.inputs(cases.past[::every]), cases.future[::every])

    def forecasts(self, known: Cases, past: np.ndarray) -> np.ndarray:
        return np.reshape(self.fit(known).predict(self.inputs(past)), (len(past), -1))


def split_points(count: int) -> tuple[int, int]:
    test_start = count * 4 // 5
    return test_start * 17 // 20, test_start


def best_linear(timeline: Timeline, history: int | None) -> Linear:
    """The history, unless it is given, the penalty and the use of covariates that do best on validation data."""

    def error(linear: Linear) -> float:
        train, validation = (timeline.cases(part, linear.history) for part in ("train", "validation"))
        return float(mean_absolute_error(validation.future, linear.forecasts(train, validation.past)))

    def best(candidates: list[Linear]) -> Linear:
        """A later candidate has to be clearly better, since a small gain may be chance."""
        errors = np.array([error(linear) for linear in candidates])
        return candidates[int(np.argmax(errors <= 1.002 * errors.min()))]

    longest = split_points(len(timeline.readings))[0] // 4
    fitting = [steps for steps in _HISTORIES if steps <= longest]
    # Validation holds too few far futures to judge short histories by, so those are tried only if need be.
    histories = [history] if history else [steps for steps in fitting if steps >= 3 * timeline.horizon] or fitting[-1:]
    alone = best([Linear(steps, 0, penalty) for steps in histories for penalty in _PENALTIES])
    if timeline.readings.shape[1] == 1:
        return alone
    lengths = [steps for steps in _HISTORIES[:4] if steps <= (history or longest)] or [alone.history]
    joint = best([Linear(max(alone.history, steps), steps, penalty) for steps in lengths for penalty in _PENALTIES])
    return joint if error(joint) < 0.97 * error(alone) else alone


def interval_widths(errors: np.ndarray) -> np.ndarray:
    """For each step ahead, the size that 80% of the errors on validation data stay within."""
    return np.asarray(np.quantile(np.abs(errors), COVERAGE, axis=0, method="higher"))


def fewest_readings(horizon: int, history: int | None) -> int:
    """Validation must hold one whole future, and training at least one case."""
    return max(100, math.ceil((horizon + 2) / 0.12), math.ceil((history or 0) / 0.5) + 2 * horizon)
