"""CUDA without a GPU, under either onnxruntime wheel. tests/gpu has the tests that need one."""

import gc
import os
import pickle
import subprocess
import sys
import weakref
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gpu_detection import HAS_GPU

import edgernn
from edgernn.backends import auto_device, choice
from edgernn.backends.onnx import cuda, cuda_errors
from edgernn.backends.onnx.cuda_engine import MAX_GPU_TIMESTEPS
from edgernn.backends.onnx.library import onnxruntime
from edgernn.backends.onnx.session import Session
from edgernn.backends.onnx.stream_state import BoundState
from edgernn.verify import verify

pytestmark = pytest.mark.needs_onnxruntime
without_gpu = pytest.mark.skipif(HAS_GPU, reason="needs a machine on which CUDA does not work")


@without_gpu
@pytest.mark.parametrize("device", ["cuda", "cuda:1"])
def test_cuda_raises_with_a_remedy(device, artifacts):
    with pytest.raises(edgernn.DeviceError, match=r'CUDA.*(pip install|nvidia-smi).*device="cpu"'):
        edgernn.load(artifacts / "sarcasm", device=device)


@without_gpu
def test_auto_takes_the_cpu_quietly(artifacts):
    code = "import sys, edgernn; from edgernn.backends import auto_device; auto_device.GPU_STARTUP_US = 0\n"
    code += "m = edgernn.load(sys.argv[1]); m.predict_batch(['area man wins nothing'] * 5000); print(m.device)"
    result = subprocess.run([sys.executable, "-c", code, artifacts / "sarcasm"], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("cpu\n", "")


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Real CPU sessions that claim to be on CUDA. Returns what they were asked for."""
    requests = []

    class Pretender(onnxruntime().InferenceSession):
        def __init__(self, graph, options, providers, enable_fallback):
            requests.append((providers, enable_fallback))
            super().__init__(graph, options, providers=["CPUExecutionProvider"])

        def get_providers(self):
            return [cuda.PROVIDER]

        def get_input_memory_infos(self):
            """As on the real provider, which leaves the moving of int32 ids to the CPU."""
            return [SimpleNamespace(name="Cpu" if "int32" in x.type else "Cuda") for x in self.get_inputs()]

    monkeypatch.setattr(choice, "_has_gpu_wheel", lambda: True)
    monkeypatch.setattr(cuda, "is_installed", lambda: True)
    monkeypatch.setattr(cuda, "_preload_libraries", lambda: None)
    monkeypatch.setattr(onnxruntime(), "InferenceSession", Pretender)
    return requests


@pytest.fixture
def places(pretend_gpu, monkeypatch):
    """Every node counts as placed. Returns each array that became an OrtValue, and the device it was meant for."""
    wrap, places = onnxruntime().OrtValue.ortvalue_from_numpy, []

    def recording_wrap(array, *place):
        places.append((array, place))
        return wrap(array.copy() if place else array)

    monkeypatch.setattr(cuda, "nodes_off_provider", lambda *_: [])
    monkeypatch.setattr(onnxruntime().OrtValue, "ortvalue_from_numpy", recording_wrap)
    return places


def test_a_node_left_on_the_cpu_is_not_a_silent_fallback(pretend_gpu, artifacts):
    with pytest.raises(edgernn.DeviceError, match="on the CPU: LSTM bilstm_1"):
        edgernn.load(artifacts / "sarcasm", device="cuda:3")
    options = {"device_id": 3, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    assert pretend_gpu == [([(cuda.PROVIDER, options)], False)]
    assert verify(artifacts / "sarcasm").device == "cpu"


@pytest.mark.parametrize("name", ["sarcasm", "mnist"])
def test_probes_are_replayed_at_load(name, places, artifacts, monkeypatch):
    assert edgernn.load(artifacts / name, device="cuda").device == "cuda"
    exact = Session.run
    monkeypatch.setattr(Session, "run", lambda self, arrays: [output + 1e-3 for output in exact(self, arrays)])
    with pytest.raises(edgernn.DeviceError, match="GPU 0 differs from Keras"):
        edgernn.load(artifacts / name, device="cuda")


def test_streams_are_replayed_at_load(places, artifacts, monkeypatch):
    exact = BoundState.run
    monkeypatch.setattr(BoundState, "run", lambda self, arrays: [output + 1e-3 for output in exact(self, arrays)])
    with pytest.raises(edgernn.DeviceError, match="a stream on GPU 0 differs from Keras"):
        edgernn.load(artifacts / "mnist-gru", device="cuda")


def test_stream_keeps_its_state_on_the_device(places, artifacts, shipped):
    model = edgernn.load(artifacts / "mnist-gru", device="cuda")
    x, stream = np.random.default_rng(0).random((1, 28, 28), np.float32), model.stream()
    places.clear()
    outputs = [stream.run(step) for step in np.split(x, 28, axis=1)]
    np.testing.assert_allclose(outputs[-1], shipped("mnist-gru").run(x), atol=1e-5)
    assert [place for array, place in places if array.ndim == 3] == [("cuda", 0)] * 4  # two states, two inputs


def test_stream_puts_ids_where_the_graph_reads_them(places, artifacts):
    edgernn.load(artifacts / "quotes", device="cuda")
    assert {place for array, place in places if array.dtype == np.int32} == {()}


def test_no_recurrent_node_without_a_bias_goes_to_the_gpu(places, monkeypatch):
    """Format 1 left the bias out of some one-row graphs."""
    opened, start = [], Session.__init__
    monkeypatch.setattr(Session, "__init__", lambda self, file, *rest: opened.append(file) or start(self, file, *rest))
    edgernn.load(Path(__file__).parent.parent / "fixtures" / "format-1", device="cuda")
    assert "few-rows.onnx" in opened
    assert "one-row.onnx" not in opened


@pytest.fixture
def gpu_calls(places, monkeypatch):
    """Records the input shape of each call of a GPU session in `shapes`. A call fails with `failure` if that is set."""
    calls, open_session = SimpleNamespace(shapes=[], failure=None), Session.__init__

    def record_call(shape, function, *arguments):
        calls.shapes.append(shape)
        if calls.failure:
            raise RuntimeError(calls.failure)
        return function(*arguments)

    def open_recording_session(session, file, graphs, gpu):
        open_session(session, file, graphs, gpu)
        if gpu is not None:
            run, bind, name = session._run, session.bind, session.input_names[0]
            session._run = lambda names, feed, options: record_call(feed[name].shape, run, names, feed, options)
            session.bind = lambda inputs, outputs: partial(record_call, inputs[0].shape(), bind(inputs, outputs))

    monkeypatch.setattr(Session, "__init__", open_recording_session)
    return calls


def create_images(batch_size):
    return np.random.default_rng(0).random((batch_size, 28, 28), np.float32)


@pytest.mark.parametrize(
    ("failure", "expected_message"),
    [
        ("Failed to allocate memory for requested buffer of size 117440512", "is out of memory"),
        ("CUDA failure 2: out of memory ; GPU=0", "is out of memory"),
        ("CUBLAS failure 3: the resource allocation failed ; GPU=0", "is out of memory"),
        ("CUDA failure 719: unspecified launch failure ; GPU=0", "is lost"),
        ("CUDA failure 46: CUDA-capable device(s) is/are busy or unavailable ; GPU=0", "is lost"),
        ("CUDNN failure 5000: CUDNN_STATUS_EXECUTION_FAILED ; GPU=0", "failed"),
    ],
)
def test_gpu_failure_raises_a_device_error(failure, expected_message, gpu_calls, artifacts):
    model = edgernn.load(artifacts / "mnist", "cuda")
    gpu_calls.failure = failure
    for call in (model.run, model.stream().run, lambda _: edgernn.load(artifacts / "mnist", "cuda")):
        with pytest.raises(edgernn.DeviceError, match=f"^GPU 0 {expected_message}"):
            call(create_images(2))


@pytest.mark.parametrize(
    ("failure", "is_freed"), [("CUDA failure 2: out of memory", True), ("CUDA failure 999: unknown error", False)]
)
def test_sessions_of_a_lost_device_are_never_freed(failure, is_freed, gpu_calls, artifacts):
    """Their destructors would abort the process."""
    model = edgernn.load(artifacts / "mnist", "cuda")
    gpu_calls.failure, engine_reference = failure, weakref.ref(model._backend)
    with pytest.raises(edgernn.DeviceError):
        model.run(create_images(2))
    del model
    gc.collect()
    assert (engine_reference() is None) == is_freed


def test_shape_error_on_the_gpu_stays_an_input_error(gpu_calls, artifacts):
    model = edgernn.load(artifacts / "mnist", "cuda")
    gpu_calls.failure = "Reshape: the input tensor cannot be reshaped to the requested shape"
    with pytest.raises(edgernn.InputError, match="cannot be reshaped"):
        model.run(create_images(2))


def test_call_after_fork_raises_before_it_reaches_cuda(gpu_calls, artifacts, monkeypatch):
    model = edgernn.load(artifacts / "mnist", "cuda")
    stream = model.stream()
    stream.run(create_images(2))
    gpu_calls.shapes.clear()
    monkeypatch.setattr(cuda_errors, "_cuda_process_id", os.getppid())
    for call in (model.run, stream.run, model.stream().run, lambda _: edgernn.load(artifacts / "mnist", "cuda")):
        with pytest.raises(edgernn.DeviceError, match=r"after fork.*spawn"):
            call(create_images(2))
    assert not gpu_calls.shapes


def test_preloading_is_silent_without_redirecting_stdout(monkeypatch, capsys):
    stdout_objects = []
    namespace = {"sys": sys, "stdout_objects": stdout_objects}
    exec("def preload_dlls(cuda=True): stdout_objects.append(sys.stdout); print('Failed to load')", namespace)
    monkeypatch.setattr(onnxruntime(), "preload_dlls", namespace["preload_dlls"])
    cuda._preload_libraries.__wrapped__()
    assert stdout_objects == [sys.stdout]
    assert capsys.readouterr().out == ""


def test_cpu_chunk_size_does_not_limit_gpu_batches(gpu_calls, artifacts):
    model = edgernn.load(artifacts / "quotes", "cuda", threads=4)
    gpu_calls.shapes.clear()
    model.run(np.ones((8192, 50), np.int32))
    assert gpu_calls.shapes == [(8192, 50)]


def test_large_padded_batch_runs_on_the_graph_without_sequence_lengths(places, artifacts, shipped):
    model, ids = edgernn.load(artifacts / "quotes", "cuda"), np.ones((3000, 5), np.int32)
    model._backend._sessions.clear()
    ids[::2, -1] = 0
    np.testing.assert_allclose(model.run(ids), shipped("quotes").run(ids), atol=1e-5)
    assert list(model._backend._sessions) == ["model.onnx"]


def test_sequence_too_long_for_cudnn_runs_on_the_cpu(gpu_calls, artifacts, shipped):
    model = edgernn.load(artifacts / "forecast", "cuda")
    x, stream = np.random.default_rng(0).random((1, MAX_GPU_TIMESTEPS + 21, 1), np.float32), model.stream()
    gpu_calls.shapes.clear()
    expected = shipped("forecast").run(x)
    np.testing.assert_allclose(model.run(x), expected, atol=1e-5)
    assert not gpu_calls.shapes
    outputs = [stream.run(chunk) for chunk in np.split(x, [10, -10], axis=1)]
    np.testing.assert_allclose(np.concatenate(outputs, axis=1), expected, atol=1e-5)
    assert len(gpu_calls.shapes) == 2


@pytest.fixture
def auto_model(gpu_calls, backend, artifacts, monkeypatch):
    """mnist with device="auto", after a batch has started its GPU."""
    monkeypatch.setattr(auto_device, "GPU_STARTUP_US", 0)
    model = edgernn.load(artifacts / "mnist", backend="auto" if backend == "jit" else backend)
    model.run(create_images(500))
    assert (model.device, model.backend, gpu_calls.shapes[-1]) == ("cuda", backend, (500, 28, 28))
    gpu_calls.shapes.clear()
    return model


def test_auto_starts_the_gpu_once_it_would_have_saved_its_startup_time(gpu_calls, artifacts, monkeypatch):
    monkeypatch.setattr(auto_device, "GPU_STARTUP_US", 100_000)
    model, x = edgernn.load(artifacts / "mnist"), create_images(1000)
    model.run(x)
    assert (model.device, gpu_calls.shapes) == ("cpu", [])
    for _ in range(10):
        model.run(x)
    assert (model.device, gpu_calls.shapes[-1]) == ("cuda", x.shape)


def test_auto_keeps_small_batches_and_streams_on_the_cpu(auto_model, gpu_calls):
    auto_model.predict(create_images(1)[0])
    auto_model.run(create_images(8))
    stream = auto_model.stream()
    stream.run(create_images(500))
    pickle.loads(pickle.dumps(stream)).run(create_images(500))
    assert not gpu_calls.shapes


def test_auto_falls_back_to_the_cpu_if_the_gpu_fails(auto_model, gpu_calls, shipped):
    gpu_calls.failure, x = "CUDA failure 2: out of memory", create_images(500)
    for _ in range(2):
        np.testing.assert_allclose(auto_model.run(x), shipped("mnist").run(x), atol=1e-5)
    assert (auto_model.device, len(gpu_calls.shapes)) == ("cpu", 1)


def test_auto_runs_on_the_cpu_after_fork(auto_model, gpu_calls, shipped, monkeypatch):
    monkeypatch.setattr(cuda_errors, "_cuda_process_id", os.getppid())
    assert auto_model.device == "cpu"
    np.testing.assert_allclose(auto_model.run(x := create_images(500)), shipped("mnist").run(x), atol=1e-5)
    assert not gpu_calls.shapes


def test_verify_checks_the_gpu_by_default(places, artifacts):
    assert verify(artifacts / "quotes").device == "cuda"
