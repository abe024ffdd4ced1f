"""What runs a model: the protocol of a back end, and the choice of one.

A back end takes arrays that have passed the input checks, and knows nothing of texts, labels or units.
"""

from collections.abc import Callable
from typing import Literal, Protocol

import numpy as np

BackendName = Literal["jit", "onnxruntime"]
Shortcut = Callable[[object], np.ndarray | list[np.ndarray] | None]
"""Takes a caller's unchecked input, and returns what the public `run` returns.

It does its own checks, more quickly than numpy can. For anything that it does not take as it is, good or
bad, it returns None and changes nothing; the caller then goes the long way.
"""


class StreamState(Protocol):
    """What one stream carries from chunk to chunk, for a fixed number of rows."""

    shortcut: Shortcut | None

    def run(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """The outputs for the next steps. If it raises, the state is as it was."""

    def save(self) -> list[np.ndarray]:
        """A copy, which a back end of the same name can restore in any process."""

    def restore(self, saved: list[np.ndarray]) -> None: ...


class Backend(Protocol):
    name: BackendName
    shortcut: Shortcut | None

    @property
    def device(self) -> Literal["cpu", "cuda"]: ...

    def run(self, arrays: list[np.ndarray], threads: int = 1) -> list[np.ndarray]:
        """The outputs for whole sequences, from zero state. Any number of threads may call it at once."""

    def open_stream(self, rows: int) -> StreamState: ...
