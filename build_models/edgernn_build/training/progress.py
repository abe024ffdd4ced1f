"""Training's progress: one line that fits 80 columns in a terminal, and a line for each epoch in a log file."""

import sys

from tqdm import tqdm

from edgernn.terminal import printable
from edgernn_build.training.schedule import History

_LONGEST_TITLE = 20


class Progress:
    """The bar spans the whole run if its length is known, and otherwise the current epoch."""

    def __init__(self, title: str, epochs: int | None) -> None:
        self._title, self._epochs = printable(title), epochs
        bar_format = "{desc} |{bar}| {elapsed}{postfix}"
        self._bar = tqdm(total=1, bar_format=bar_format, dynamic_ncols=True, miniters=0, disable=None)

    def say(self, message: str) -> None:
        tqdm.write(f"{self._title}: {message}", file=sys.stderr)

    def advance(self, history: History, share_of_epoch: float) -> None:
        if not self._bar.disable:
            self._bar.desc = f"{self._title[:_LONGEST_TITLE]} {self._epoch(len(history) + 1)}"
            done = (len(history) + share_of_epoch) / self._epochs if self._epochs else share_of_epoch
            self._bar.n = done
            self._bar.update(0)

    def end_epoch(self, history: History) -> None:
        figures = history[-1]
        if self._bar.disable:
            self.say(", ".join([self._epoch(len(history)), *(f"{name} {x:.4f}" for name, x in figures.items())]))
        else:
            validation = f", validation {figures['validation loss']:.3f}" if "validation loss" in figures else ""
            self._bar.set_postfix_str(f"loss {figures['loss']:.3f}{validation}")

    def close(self) -> None:
        self._bar.close()

    def _epoch(self, number: int) -> str:
        return f"epoch {number}" + (f"/{self._epochs}" if self._epochs else "")
