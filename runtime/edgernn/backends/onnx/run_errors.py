"""Translate a failure inside an onnxruntime call into the error that names its cause."""

import re

import numpy as np

from edgernn.errors import DeviceError, InputError

# onnxruntime raises the same exception types for all of these, so they are recognized by its messages.
OUT_OF_MEMORY = re.compile(
    r"out of memory|Failed to allocate|allocation failed|ALLOC(ATION)?_FAILED|cudaErrorMemoryAllocation|bad.alloc"
)
CUDA_FAILURE = re.compile(r"(CUDA|CUDNN|CUDNN_FE|CUBLAS) (failure|error)|EP_FAIL")
_INPUT_MISMATCH = re.compile(r"INVALID_ARGUMENT|\b(shape|dim|broadcast|indices|length|rank|axis)|reshaped", re.I)


class InferenceError(DeviceError):
    """onnxruntime failed on an input that is not at fault."""


def translate_run_error(arrays: list[np.ndarray], error: Exception) -> InputError | InferenceError:
    shapes, message = ", ".join(str(array.shape) for array in arrays), str(error)
    if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(message):
        return InferenceError(
            f"onnxruntime is out of memory on input of shape {shapes}; pass fewer samples or timesteps ({message})"
        )
    if _INPUT_MISMATCH.search(message) and not CUDA_FAILURE.search(message):
        return InputError(f"the model cannot run on input of shape {shapes}; check its lengths and ids ({message})")
    return InferenceError(f"onnxruntime failed on input of shape {shapes}: {message}")
