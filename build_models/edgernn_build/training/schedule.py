"""How long training lasts, and the learning rate along the way.

Everything here follows from the options and the history so far, so a resumed run takes the same course.
"""

import math

from edgernn_build.training.plan import Options, Training

History = list[dict[str, float]]
_WARM_UP = 0.02  # of a run of fixed length
_EPOCHS_WITHOUT_VALIDATION = 30
_MOST_EPOCHS = 200
_LEAST_GAIN = 0.005  # of the best figure so far


class Schedule:
    """With `epochs`, the rate falls along a cosine over that many.

    Without, it stays level until validation stops improving, and then falls to zero over a few more epochs.
    """

    def __init__(self, options: Options, training: Training) -> None:
        self.epochs = options.epochs or (None if training.validation else _EPOCHS_WITHOUT_VALIDATION)
        self._patience = options.patience if self.epochs else options.patience or training.usual_patience
        self._rate, self._decays = options.learning_rate, training.decays

    def is_over(self, history: History) -> bool:
        if self.epochs:
            has_stalled = self._patience and history and len(history) - 1 - best_epoch(history) >= self._patience
            return len(history) >= self.epochs or bool(has_stalled)
        last_epochs = self._last_epochs(history)
        return last_epochs is not None and len(history) >= last_epochs.stop

    def learning_rate(self, history: History, share_of_epoch: float) -> float:
        done = len(history) + share_of_epoch
        if self.epochs:
            progress = done / self.epochs
            share = min(progress / _WARM_UP, (1 + math.cos(math.pi * progress)) / 2) if self._decays else 1
        elif last_epochs := self._last_epochs(history):
            share = (last_epochs.stop - done) / len(last_epochs)
        else:
            share = min(2 * done, 1)
        return self._rate * share

    def _last_epochs(self, history: History) -> range | None:
        """The epochs over which the rate falls, or None while validation is still improving."""
        best = dict.fromkeys(["validation loss", "validation error"], math.inf)
        last_gain = 0
        for count, figures in enumerate(history, 1):
            # The loss of a task that is already solved can creep down for ever.
            is_solved = best["validation error"] == 0 and best["validation loss"] < 0.01
            for name in best:
                if figures[name] < best[name] * (1 - _LEAST_GAIN) and not is_solved:
                    best[name], last_gain = figures[name], count
            if count - last_gain >= (self._patience or 0) or count >= _MOST_EPOCHS:
                return range(count, count + max(2, count // 6))
        return None


def best_epoch(history: History) -> int:
    """Counted from 0. It is the last, if there is no validation data."""
    ranks = [(h.get("validation error", -i), h.get("validation loss", 0)) for i, h in enumerate(history)]
    return ranks.index(min(ranks))
