"""Python code that depends on a dynamic size is rejected, whatever its thresholds, unless it changes no output."""

import numpy as np
import pytest
from random_models import L, assert_close, eager, randomise

import edgernn
from edgernn import EdgeRNNError
from edgernn_build import convert
from edgernn_build.backend import keras, tf
from edgernn_build.converter.tracing.source_model import SourceModel
from edgernn_build.converter.tracing.trace import trace

ops = keras.ops


def create_model(function, shape=(None, 2)):
    custom_layer = L.Lambda(function, output_shape=lambda shape: shape, name="custom")
    return randomise(keras.Sequential([keras.Input(shape), custom_layer, L.Dense(2)]))


def get_length(x):
    return x.shape[1] or 1


def halve_after_isinstance(x):
    length = ops.shape(x)[1]
    return x * 0.5 if isinstance(length, int) and 100 < length <= 1000 else x


def halve_behind_guard(x):
    if get_length(x) > 100:
        if get_length(x) < 200 or get_length(x) > 300:
            raise ValueError("unsupported length")
        return x * 0.5
    return x


BRANCHES = {
    "interval": lambda x: x * 0.5 if 100 < get_length(x) <= 1000 else x,
    "one length": lambda x: -x if x.shape[1] == 4321 else x,
    "beyond every trace": lambda x: -x if (x.shape[0] or 0) > 10**9 else x,
    "one sample": lambda x: -x if x.shape.as_list()[0] == 1 else x,
    "derived": lambda x: -x if abs(get_length(x) * 0.5 - 400) < 3 else x,
    "truth of a quotient": lambda x: -x if get_length(x) // 500 % 2 else x,
    "list index": lambda x: x * [1, 2, 1][get_length(x) // 500 % 2],
    "dict key": lambda x: x * {512: 2}.get(x.shape[1], 1),
    "int": lambda x: -x if int(get_length(x)) == 512 else x,
    "numpy": lambda x: -x if np.equal(get_length(x), 512) else x,
    "whole shape": lambda x: -x if x.shape[1:] == (512, 2) else x,
    "tuple": lambda x: -x if tuple(x.shape)[1] in (200, 300) else x,
    "attribute": lambda x: tf.nn.leaky_relu(x, 0.1 if get_length(x) == 512 else 0.2),
    "isinstance": halve_after_isinstance,
    "behind a guard": halve_behind_guard,
}


@pytest.mark.parametrize("name", BRANCHES)
def test_size_branch_is_rejected(name):
    with pytest.raises(EdgeRNNError, match="'custom' tests the size of its input in Python"):
        trace(SourceModel(create_model(BRANCHES[name])), None)


def test_branch_on_another_dynamic_axis_is_rejected():
    model = create_model(lambda x: -x if x.shape[2] == 512 else x, (5, None, 2))
    with pytest.raises(EdgeRNNError, match="'custom' tests the size of its input in Python"):
        trace(SourceModel(model), None)


class BatchDependentCell(L.Layer):
    state_size = 2

    def call(self, x, states):
        output = ops.tanh(x + states[0]) * (2 if x.shape[0] == 64 else 1)
        return output, [output]


def test_branch_inside_a_cell_is_rejected():
    model = keras.Sequential([keras.Input((None, 2)), L.RNN(BatchDependentCell())])
    with pytest.raises(EdgeRNNError, match="tests the size of its input in Python"):
        trace(SourceModel(model), None)


def use_sizes_harmlessly(x):
    batch_size, length, width = ops.shape(x)
    if x.shape[1] is not None:
        assert 0 < x.shape[1] <= 5000
        if x.shape[1] > 1000 and keras.backend.floatx() == "float16":
            x = x * 0.5
    if width > 1 and x.shape[:2] == (x * 2).shape[:2]:
        x = ops.reshape(x, (batch_size, length * width))
        x = ops.reshape(x, (x.shape[0] or -1, length, width))
    x = x + ops.divide(ops.cast(length // 100, "float32"), length)
    return ops.where(length > 100, x * 0.5, x)


def test_guards_static_sizes_and_tensor_operations_convert(tmp_path):
    model = create_model(use_sizes_harmlessly)
    convert(model, tmp_path / "out")
    artifact = edgernn.load(tmp_path / "out")
    for length in (100, 101, 1500):
        x = np.random.default_rng(0).normal(size=(1, length, 2)).astype(np.float32)
        assert_close(artifact.run(x), eager(model, x))
