"""Interrupted and failed calls: each stops promptly, and its error names the real cause."""

import subprocess
import sys
import threading

import numpy as np
import pytest

import edgernn
from edgernn.backends.chunks import map_in_threads
from edgernn.backends.onnx.run_errors import translate_run_error

UNDER_A_MEMORY_CAP = """
import resource, sys, edgernn, numpy as np
model = edgernn.load(sys.argv[1], "cpu", backend=sys.argv[2])
x = np.ones((300, 100_000, 1), np.float32)  # 120 MB, with 1.2 GB of output
used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 700_000_000,) * 2)
for batch in np.broadcast_to(np.float32(0), (10**12, 5, 1)), x:
    try:
        model.run(batch)
    except edgernn.EdgeRNNError as error:
        print(type(error).__name__, "memory" in str(error))
print(model.run(x[:2, :5]).shape)
"""


@pytest.fixture
def jit_backend_class():
    pytest.importorskip("llvmlite", reason="needs the jit extra")
    from edgernn.backends.jit.backend import JitBackend

    return JitBackend


@pytest.mark.parametrize("threads", [1, 2])
def test_interrupt_skips_the_rest_of_a_large_batch(threads, jit_backend_class, artifacts, monkeypatch):
    model, chunk_sizes = edgernn.load(artifacts / "mnist", backend="jit", threads=threads), []
    run_chunk = jit_backend_class._run_chunk

    def interrupt_second_chunk(backend, arrays):
        chunk_sizes.append(len(arrays[0]))
        if len(chunk_sizes) == 2:
            raise KeyboardInterrupt
        return run_chunk(backend, arrays)

    monkeypatch.setattr(jit_backend_class, "_run_chunk", interrupt_second_chunk)
    with pytest.raises(KeyboardInterrupt):
        model.run(np.zeros((40_000, 28, 28), np.float32))
    assert sum(chunk_sizes) < 10_000


@pytest.mark.parametrize("threads", [1, 3])
def test_chunks_give_the_outputs_of_one_call(threads, jit_backend_class, artifacts, monkeypatch):
    x = np.random.default_rng(0).normal(size=(203, 300, 1)).astype(np.float32)
    expected = edgernn.load(artifacts / "forecast", backend="jit").run(x)
    monkeypatch.setattr("edgernn.backends.jit.backend._MAX_CHUNK_CYCLES", 1000)
    actual = edgernn.load(artifacts / "forecast", backend="jit", threads=threads).run(x)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_map_in_threads_uses_each_thread_and_keeps_the_order():
    barrier = threading.Barrier(3, timeout=30)
    assert map_in_threads(lambda item: (barrier.wait(), item * 2)[1], range(6), 3) == [0, 2, 4, 6, 8, 10]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_out_of_memory_is_an_edgernn_error(artifacts, backend):
    command = [sys.executable, "-c", UNDER_A_MEMORY_CAP, artifacts / "forecast", backend]
    lines = subprocess.check_output(command, text=True, timeout=120).splitlines()
    assert lines == ["InputError True", "DeviceError True", "(2, 5, 10)"]


@pytest.mark.parametrize("convert", [lambda x: x, list, tuple, lambda x: [list(sample) for sample in x]], ids=range(4))
def test_masked_entries_are_rejected_at_any_depth(convert, shipped):
    values, model = np.array([[[0.5], [-9999], [0.7]]] * 2, np.float32), shipped("forecast")
    with pytest.raises(edgernn.InputError, match="masked"):
        model.run(convert(np.ma.masked_equal(values, -9999)))
    np.testing.assert_array_equal(model.run(convert(np.ma.masked_equal(values, 1))), model.run(values))


@pytest.mark.parametrize(
    ("message", "error_class"),
    [
        ("FAIL : CUDA failure 2: out of memory ; GPU=0", edgernn.DeviceError),
        ("RUNTIME_EXCEPTION : running LSTM node. Status Message: std::bad_alloc", edgernn.DeviceError),
        ("FAIL : CUDNN failure 2000: CUDNN_STATUS_BAD_PARAM ; expr=cudnnSetDims", edgernn.DeviceError),
        ("FAIL : Exiting due to terminate flag being set to true.", edgernn.DeviceError),
        ("INVALID_ARGUMENT : running Gather node. indices element out of data bounds", edgernn.InputError),
    ],
)
def test_only_a_mismatched_input_is_blamed_for_an_onnxruntime_failure(message, error_class):
    error = translate_run_error([np.zeros((1, 5))], RuntimeError(message))
    assert isinstance(error, error_class)
    assert message in str(error)


def test_replay_fails_if_the_kernels_decline_a_probe(jit_backend_class, artifacts, monkeypatch):
    monkeypatch.setattr("edgernn.backends.jit.runner.Runner.run", lambda *_: None)
    with pytest.raises(edgernn.ArtifactError, match="rejects a probe"):
        edgernn.load(artifacts / "sarcasm", backend="jit")
