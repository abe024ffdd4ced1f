"""What one run of `bench` measures, and the form of its results."""

from dataclasses import dataclass, field
from pathlib import Path

from edgernn.bench.inputs import Sample
from edgernn.bench.timing import Timing


@dataclass(frozen=True)
class Engine:
    """A way to run an artifact."""

    backend: str
    device: str

    def __str__(self) -> str:
        return self.backend if self.device in ("cpu", "auto") else self.device


@dataclass(frozen=True)
class Plan:
    folder: Path
    sample: Sample
    engines: list[Engine]
    threads: list[int]
    batches: list[int]
    seconds: float
    streams: bool
    window: int | None = None
    """None if the stream carries the model's state."""
    hop: int = 1


@dataclass(frozen=True)
class Measurement:
    """One row of the results. It has either a timing or a problem."""

    runner: str
    """The back end, the GPU, or the other runtime."""
    engine: Engine | None = None
    """None for another runtime."""
    call: str = "run"
    threads: int = 1
    batch: int = 1
    timing: Timing | None = field(default=None, compare=False)
    load_ms: float | None = None
    peak_memory_mb: float | None = None
    problem: str | None = None
