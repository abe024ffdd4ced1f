"""On a real GPU, out of memory and a call after fork raise DeviceError, and leave the process usable."""

import contextlib
import ctypes
import gc
import subprocess
import sys

import numpy as np
import pytest

import edgernn

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and libcuda.so.1")

FORKING_PROGRAM = """
import os, signal, sys, numpy as np, edgernn
model, x = edgernn.load(sys.argv[1], "cuda"), np.ones((2, 28, 28), np.float32)
stream = model.stream()
expected = stream.run(x)
if not (child_id := os.fork()):
    signal.alarm(30)
    for call in (lambda: model.run(x), lambda: stream.run(x), lambda: edgernn.load(sys.argv[1], "cuda")):
        try:
            call()
        except edgernn.DeviceError as error:
            print(error)
    del model, stream
    sys.exit(0)
assert os.waitpid(child_id, 0)[1] == 0
np.testing.assert_allclose(model.run(x), expected, atol=1e-5)
"""


@contextlib.contextmanager
def allocate_all_gpu_memory():
    """In the CUDA context that onnxruntime has made current on this thread."""
    gc.collect()  # or earlier models could free their memory meanwhile
    driver, pointers = ctypes.CDLL("libcuda.so.1"), []
    try:
        for byte_count in (1 << 30, 1 << 25, 1 << 21):
            while driver.cuMemAlloc_v2(ctypes.byref(pointer := ctypes.c_uint64()), ctypes.c_size_t(byte_count)) == 0:
                pointers.append(pointer)
        yield
    finally:
        for pointer in pointers:
            driver.cuMemFree_v2(pointer)


def test_out_of_memory_raises_and_the_model_recovers(artifacts, shipped):
    model, x = edgernn.load(artifacts / "mnist", "cuda"), np.random.default_rng(0).random((4096, 28, 28), np.float32)
    with allocate_all_gpu_memory():
        for call in (model.run, model.stream().run, lambda _: edgernn.load(artifacts / "sarcasm", "cuda")):
            with pytest.raises(edgernn.DeviceError, match="GPU 0 is out of memory"):
                call(x)
    np.testing.assert_allclose(model.run(x), shipped("mnist").run(x), atol=1e-5)


def test_call_after_fork_raises_and_the_child_exits_normally(artifacts):
    command = [sys.executable, "-c", FORKING_PROGRAM, artifacts / "mnist-gru"]
    assert subprocess.check_output(command, text=True, timeout=120).count("CUDA cannot be used after fork") == 3


def test_missing_gpu_index_raises(artifacts):
    with pytest.raises(edgernn.DeviceError, match="GPU 99"):
        edgernn.load(artifacts / "mnist", "cuda:99")
