"""Win back the accuracy that lowering a model's rank has cost."""

import contextlib
from dataclasses import replace
from typing import Any
from unittest import mock

from edgernn_build.backend import keras
from edgernn_build.compression.low_rank import Factors, assign_factors
from edgernn_build.converter.tracing.keras_cells import value_of
from edgernn_build.training.plan import Options, Training
from edgernn_build.training.trainer import Trainer


def fine_tune(model: Any, training: Training, options: Options, factors: Factors) -> None:
    """Train on, with each recurrent matrix held as the product of its factors."""
    holder = keras.layers.Layer()
    holder.extra = training.extra
    holder.pairs = [[keras.Variable(factor, dtype="float32") for factor in pair] for _, *pair in factors]

    def objective(batch: Any, is_training: bool) -> Any:
        with contextlib.ExitStack() as stack:
            for (layer, _, _), pair in zip(factors, holder.pairs):
                stack.enter_context(mock.patch.dict(vars(layer), recurrent_kernel=keras.ops.matmul(*pair)))
            return training.objective(batch, is_training)

    for layer, _, _ in factors:
        layer.recurrent_kernel.trainable = False
    Trainer(model, replace(training, objective=objective, extra=holder), options).train(f"rank {len(factors[0][2])}")
    for layer, _, _ in factors:
        layer.recurrent_kernel.trainable = True
    assign_factors(
        [(layer, value_of(left), value_of(right)) for (layer, _, _), (left, right) in zip(factors, holder.pairs)]
    )
