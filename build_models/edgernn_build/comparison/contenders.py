"""The other ways to run a Keras model, each in float32 on one thread unless it says otherwise."""

import contextlib
import io
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edgernn.backends.onnx.library import onnxruntime
from edgernn_build.backend import keras, muted_stderr, tf
from edgernn_build.comparison.plain_port import plain_port

Input = np.ndarray | list[np.ndarray]
"""A list if the model has several inputs."""
Call = Callable[[Any], np.ndarray]
"""From an input to the model's first output."""


def first_output(outputs: Any) -> Any:
    return keras.tree.flatten(outputs)[0] if isinstance(outputs, list | tuple | dict) else outputs


def on_onnxruntime(graph: bytes) -> Call:
    options = onnxruntime().SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime().InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    names, outputs = [given.name for given in session.get_inputs()], [session.get_outputs()[0].name]
    if len(names) > 1:
        return lambda xs: session.run(outputs, dict(zip(names, xs)))[0]
    [name] = names
    return lambda x: session.run(outputs, {name: x})[0]


def keras_predict(model: Any, inputs: list[Input]) -> Call:
    """By the quickest of Keras's own methods. `model.predict` adds tens of milliseconds to every call."""
    model.jit_compile = False
    return lambda x: first_output(model.predict_on_batch(x))


def plain(model: Any, inputs: list[np.ndarray]) -> Call:
    return on_onnxruntime(plain_port(model))


def keras_export(model: Any, inputs: list[Input]) -> Call:
    model(inputs[0])  # it refuses a model that was never called
    with tempfile.TemporaryDirectory() as scratch, _quiet():
        model.export(f"{scratch}/model.onnx", format="onnx", verbose=False)
        return on_onnxruntime(Path(scratch, "model.onnx").read_bytes())


def litert(model: Any, inputs: list[Input], calibration: np.ndarray | None = None) -> Call:
    """It needs fixed shapes, so it gets an interpreter for each. With `calibration`, its own int8."""
    from ai_edge_litert.interpreter import Interpreter

    def interpreter(x: Input) -> tuple[Any, list[int], int]:
        arrays = x if isinstance(x, list) else [x]
        fixed = [keras.Input(batch_shape=a.shape, dtype=a.dtype.name, name=f"x{i:03}") for i, a in enumerate(arrays)]
        given = fixed if isinstance(x, list) else fixed[0]
        with _quiet():
            converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(given, first_output(model(given))))
            if calibration is not None:
                converter.optimizations = [tf.lite.Optimize.DEFAULT]
                converter.representative_dataset = lambda: ([x] for x in calibration.reshape(-1, *arrays[0].shape))
            loaded = Interpreter(model_content=converter.convert(), num_threads=1)
            loaded.allocate_tensors()
        sources = [source["index"] for source in sorted(loaded.get_input_details(), key=lambda source: source["name"])]
        return loaded, sources, loaded.get_output_details()[0]["index"]

    interpreters = {shape: interpreter(x) for shape, x in _one_of_each_shape(inputs).items()}

    def call(x: np.ndarray) -> np.ndarray:
        loaded, sources, result = interpreters[x.shape]
        loaded.set_tensor(sources[0], x)
        loaded.invoke()
        return loaded.get_tensor(result)

    def call_with_several(xs: list[np.ndarray]) -> np.ndarray:
        loaded, sources, result = interpreters[_shape(xs)]
        for source, x in zip(sources, xs):
            loaded.set_tensor(source, x)
        loaded.invoke()
        return loaded.get_tensor(result)

    return call_with_several if isinstance(inputs[0], list) else call


def compiled_keras(model: Any, inputs: list[Input]) -> Call:
    """Compiled with XLA, once for each shape."""
    function = tf.function(lambda x: first_output(model(x, training=False)), jit_compile=True, autograph=False)
    traces = {}
    with _quiet():
        for shape, x in _one_of_each_shape(inputs).items():
            traces[shape] = function.get_concrete_function(tf.nest.map_structure(tf.constant, x))
            traces[shape](x)
    if isinstance(inputs[0], list):
        return lambda xs: traces[_shape(xs)](list(map(tf.constant, xs))).numpy()
    return lambda x: traces[x.shape](tf.constant(x)).numpy()


def _shape(x: Input) -> tuple[Any, ...]:
    return tuple(array.shape for array in x) if isinstance(x, list) else x.shape


def _one_of_each_shape(inputs: list[Input]) -> dict[tuple[Any, ...], Input]:
    return {_shape(x): x for x in inputs}


def openvino(model: Any, inputs: list[np.ndarray]) -> Call:
    """On the plain port."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # without it, OpenVINO sends nothing
    import openvino as ov

    core = ov.Core()
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    requests = {}
    for shape in {x.shape for x in inputs}:
        network = core.read_model(io.BytesIO(plain_port(model)))
        network.reshape(list(shape))
        requests[shape] = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda x: requests[x.shape].infer([x], share_inputs=True)[0]


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    with muted_stderr(), contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def litert_int8(model: Any, inputs: list[Input], calibration: np.ndarray) -> Call:
    """Calibrating a loop can crash LiteRT's converter, and this process with it, so the model is unrolled."""
    config = model.get_config()
    for layer in config["layers"]:
        layer["config"] |= {"unroll": True} if "unroll" in layer["config"] else {}
    unrolled = keras.Sequential.from_config(config)
    unrolled.set_weights(model.get_weights())
    return litert(unrolled, inputs, calibration)
