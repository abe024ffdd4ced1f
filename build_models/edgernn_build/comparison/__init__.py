"""The other ways to run a Keras model, for `edgernn bench --compare` and the project's benchmarks."""

from pathlib import Path

from edgernn.bench.compare import SourceModel
from edgernn_build import needing_build_extra


def open_source_model(path: Path, custom_objects: Path | None) -> SourceModel:
    """The entry point through which the runtime gets them."""
    with needing_build_extra():
        from edgernn_build.comparison.source_model import KerasSource
    return KerasSource(path, custom_objects)
