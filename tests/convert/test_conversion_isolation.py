"""A conversion keeps the example out of the artifact, and does not affect other threads."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from random_models import L, assert_close, eager, randomise

import edgernn
from edgernn import EdgeRNNError
from edgernn_build import convert
from edgernn_build.backend import keras, tf
from edgernn_build.converter.checking.rounding import rounding_noise
from edgernn_build.converter.compiler import Compiler

RANDOM = np.random.default_rng(0)


def create_model(function):
    inputs = keras.Input((None, 2))
    return randomise(keras.Model(inputs, L.Dense(2)(L.Lambda(function, output_shape=(None, 2))(inputs))))


def test_artifact_does_not_depend_on_the_example(tmp_path):
    model, contents = create_model(keras.ops.tanh), []
    for index, example in enumerate([None, RANDOM.uniform(4000, 5000, (3, 21, 2))]):
        directory = tmp_path / str(index) / "model"
        convert(model, directory, example=example)
        contents.append({name: (directory / name).read_bytes() for name in ("probes.npz", "manifest.json")})
    assert contents[0] == contents[1]


def test_conversion_is_checked_on_the_example_itself(tmp_path):
    model = create_model(lambda x: tf.where(abs(x - 0.125) < 1e-7, float(tf.executing_eagerly()), x))
    with pytest.raises(EdgeRNNError, match=r"differs from Keras.*based on the example"):
        convert(model, tmp_path / "out", example=np.full((1, 4, 2), 0.125))


def test_model_that_needs_large_values_gets_probes_without_an_example(tmp_path):
    model, x = create_model(lambda x: keras.ops.log(x - 900)), np.full((1, 3, 2), 1013, np.float32)
    convert(model, tmp_path / "out")
    assert_close(edgernn.load(tmp_path / "out").run(x), eager(model, x))


def test_another_thread_sees_no_change_during_a_conversion():
    is_eager_in_function = tf.function(lambda: tf.constant(tf.executing_eagerly()))
    states = []

    def read_state():
        with tf.name_scope("_a.b") as scope:
            return scope, bool(is_eager_in_function()), model.get_weights()[0].tobytes(), id(warnings.filters)

    def record_state(x):
        states.append(executor.submit(read_state).result())
        return x

    with ThreadPoolExecutor(1) as executor:
        model = create_model(record_state)
        compiler = Compiler(model)
        rounding_noise(compiler.source, compiler.traced, compiler._prober, compiler._trials[:1], seed=0)
    assert set(states) == {read_state()}


def test_two_threads_convert_one_stateful_model(tmp_path):
    model = randomise(keras.Sequential([keras.Input((4, 2), batch_size=1), L.SimpleRNN(3, stateful=True)]))
    with ThreadPoolExecutor(2) as executor:
        manifests = list(executor.map(lambda name: convert(model, tmp_path / name), "ab"))
    assert model.layers[0].stateful
    assert all(manifest.stateful for manifest in manifests)
    x = RANDOM.normal(size=(1, 4, 2)).astype(np.float32)
    expected = eager(model, x)
    for name in "ab":
        assert_close(edgernn.load(tmp_path / name).run(x), expected)


@pytest.mark.filterwarnings("error::UserWarning")
def test_probe_of_one_timestep_causes_no_softmax_warning():
    compiler = Compiler(create_model(lambda x: keras.ops.softmax(x, axis=1)))
    assert min(probe.inputs[0].shape[1] for probe in compiler.probes) == 1
