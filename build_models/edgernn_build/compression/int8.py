"""Round a Keras model's weights to 8 bits. The converter notices such weights, and stores them as int8."""

from collections.abc import Collection

from edgernn_build.backend import keras
from edgernn_build.converter.compact import as_int8, rounded_to_int8
from edgernn_build.converter.tracing.keras_cells import value_of


def round_weights(model: keras.Model, spared: Collection[keras.Variable] = ()) -> bool:
    """One scale for each output unit of a kernel, and for each row of an embedding. False if none was large enough."""
    is_changed = False
    for weight in model.weights:
        rank = len(weight.shape)
        is_matrix = rank > 1 and weight.dtype == "float32" and weight.name.endswith(("kernel", "embeddings"))
        if is_matrix and not any(weight is other for other in spared):
            input_axes = (1,) if weight.name.endswith("embeddings") else tuple(range(rank - 1))
            rounded = rounded_to_int8(value_of(weight), input_axes)
            if as_int8(rounded, input_axes):  # a smaller matrix would lose precision and save nothing
                weight.assign(rounded)
                is_changed = True
    return is_changed
