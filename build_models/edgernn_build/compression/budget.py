"""Lossy compression, accepted only within a budget of accuracy on held-out data."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edgernn.artifact.folder import Artifact
from edgernn_build.compression.int8 import round_weights
from edgernn_build.compression.low_rank import Factors, candidate_shares, project
from edgernn_build.converter.compiler import Compiler
from edgernn_build.converter.interface import Interface
from edgernn_build.errors import ConversionError

METHODS = ("int8", "low-rank", "both")
DEFAULT_BUDGET = 0.2


@dataclass(frozen=True)
class Compression:
    method: str
    budget: float = DEFAULT_BUDGET
    """In points of accuracy."""

    def __post_init__(self) -> None:
        if self.method not in METHODS or not self.budget > 0:
            raise ConversionError(f"compress is one of {', '.join(METHODS)}, and its budget is above 0")


def compress_within_budget(
    compiler: Compiler,
    exact: Artifact,
    interface: Interface,
    compression: Compression,
    calibration: np.ndarray,
    accuracy: Callable[[Artifact], float],
    fine_tune: Callable[[Factors], None] | None = None,
) -> Artifact:
    """The lowest rank that keeps within the budget. The Keras model is left with the result's weights."""
    model, name = compiler.source.model, exact.manifest.name
    before, weights, losses = accuracy(exact), model.get_weights(), []
    for share in [None] if compression.method == "int8" else candidate_shares(model):
        model.set_weights(weights)
        factors = project(compiler, calibration, share) if share else []
        if factors and fine_tune:
            fine_tune(factors)
        # Rounding would give a matrix of low rank its full rank again.
        is_int8 = compression.method != "low-rank" and round_weights(model, [c.recurrent_kernel for c, _, _ in factors])
        if not is_int8 and not factors:
            raise ConversionError("the model has no matrix that is large enough to compress; leave out --compress")
        artifact = compiler.again().artifact(name, interface)
        losses.append(100 * (before - accuracy(artifact)))
        if losses[-1] <= compression.budget + 1e-9:
            record = {
                "int8": is_int8,
                "ranks": [len(right) for _, _, right in factors],
                "budget": compression.budget,
                "before": before,
                "loss": losses[-1],
            }
            return replace(artifact, manifest=replace(artifact.manifest, compression=record))
    raise ConversionError(
        f"{compression.method} compression loses at least {min(losses):.2f} points on the held-out data, and "
        f"the budget is {compression.budget}; raise --budget, or leave out --compress"
    )
