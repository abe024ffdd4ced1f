"""Report a failure of the GPU as a DeviceError that names its cause: out of memory, a lost device or a fork."""

import contextlib
import ctypes
import os
import re
import weakref
from collections.abc import Iterator

from edgernn.backends.onnx.run_errors import CUDA_FAILURE, OUT_OF_MEMORY, InferenceError
from edgernn.errors import DeviceError

_DEVICE_LOST = re.compile(
    r"busy or unavailable|uncorrectable|illegal (memory access|instruction)|launch timed out|"
    r"unspecified launch failure|device-side assert|context is destroyed|unknown error"
)

_cuda_process_id: int | None = None
_memory_owners = weakref.WeakSet[object]()


def is_forked_after_cuda_start() -> bool:
    return _cuda_process_id not in (None, os.getpid())


def register_memory_owner(owner: object) -> None:
    """Call before `owner` first uses CUDA. It is then never freed where CUDA has become unusable."""
    global _cuda_process_id
    _cuda_process_id = _cuda_process_id or os.getpid()
    _memory_owners.add(owner)


@contextlib.contextmanager
def translate_errors(gpu: int) -> Iterator[None]:
    """Wrap every use of CUDA. Errors that the GPU did not cause pass through unchanged."""
    if is_forked_after_cuda_start():
        raise DeviceError(
            "CUDA cannot be used after fork, since the parent process had already started it; "
            'use the "spawn" start method, or pass device="cpu"'
        )
    try:
        yield
    except Exception as error:
        cause = error.__cause__ or error  # Session wraps onnxruntime's error
        if OUT_OF_MEMORY.search(str(cause)):
            problem = "is out of memory; free some of it, pass a smaller batch"
        elif not CUDA_FAILURE.search(str(cause)):
            raise
        elif _DEVICE_LOST.search(str(cause)):
            _leak_memory_owners()
            problem = "is lost to this process; check it with nvidia-smi and restart the process"
        elif isinstance(error, DeviceError) and not isinstance(error, InferenceError):
            raise
        else:
            _leak_memory_owners()  # cuDNN and cuBLAS report a lost device as a generic failure
            problem = "failed; check it with nvidia-smi"
        raise DeviceError(f'GPU {gpu} {problem}, or pass device="cpu" ({cause})') from cause


def _leak_memory_owners() -> None:
    """onnxruntime's destructors call CUDA, and abort the process if that fails: after fork, or on a lost device."""
    for owner in _memory_owners:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leak_memory_owners)
