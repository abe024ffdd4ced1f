import pytest
from gpu_detection import HAS_GPU


@pytest.fixture(autouse=True)
def require_gpu():
    if not HAS_GPU:
        pytest.skip("needs a GPU and onnxruntime-gpu")
