"""Sessions on the CUDA provider, which must either run on the GPU or fail."""

import functools
from types import FunctionType
from typing import Any

from edgernn.backends.onnx.library import onnxruntime
from edgernn.errors import DeviceError
from edgernn.extras import format_install_hint

PROVIDER = "CUDAExecutionProvider"
# onnxruntime keeps shape arithmetic on the CPU by design; these are the nodes that do the work.
_HEAVY_NODES = frozenset({"LSTM", "GRU", "RNN", "Scan", "Loop", "Gemm", "MatMul", "Conv"})


def is_installed() -> bool:
    return PROVIDER in onnxruntime().get_available_providers()


def open_session(graph: bytes, options: Any, gpu: int) -> Any:
    if not is_installed():
        raise DeviceError(
            "CUDA was asked for, but this onnxruntime has no CUDA provider: pip uninstall -y onnxruntime, "
            f'then {format_install_hint("gpu")}; or pass device="cpu"'
        )
    _preload_libraries()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    # TF32 breaks parity. The default search would time every convolution algorithm for each new input shape.
    providers = [(PROVIDER, {"device_id": gpu, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"})]
    advice = 'check the driver with nvidia-smi and that CUDA and cuDNN are installed, or pass device="cpu"'
    try:
        session = onnxruntime().InferenceSession(graph, options, providers=providers, enable_fallback=False)
    except Exception as error:
        raise DeviceError(f"CUDA does not start on GPU {gpu} ({error}); {advice}") from error
    if PROVIDER not in session.get_providers():
        raise DeviceError(f"onnxruntime could not load its CUDA provider for GPU {gpu}; {advice}")
    if strays := nodes_off_provider(session, PROVIDER):
        raise DeviceError(
            f"CUDA would leave these nodes on the CPU: {', '.join(strays)}; "
            '`edgernn inspect` says why. Pass device="cpu"'
        )
    return session


def nodes_off_provider(session: Any, provider: str) -> list[str]:
    return [
        f"{node.op_type} {node.name}"
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name != provider
        for node in part.get_nodes()
        if node.op_type in _HEAVY_NODES
    ]


@functools.cache
def _preload_libraries() -> None:
    # A missing library is printed or logged here and at session start. We raise for it, or take the CPU.
    onnxruntime().set_default_logger_severity(4)
    # Call a copy with its own `print`, since replacing sys.stdout would discard other threads' output.
    preload = onnxruntime().preload_dlls
    silent_globals = preload.__globals__ | {"print": lambda *_, **__: None}
    FunctionType(preload.__code__, silent_globals, argdefs=preload.__defaults__)()
