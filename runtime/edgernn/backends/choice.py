"""Start the back end that `load` was asked for, or the fastest that works here."""

import contextlib
import importlib.util
import re
from pathlib import Path

from edgernn.artifact.folder import Artifact
from edgernn.backends import Backend, BackendName
from edgernn.backends.onnx import library  # noqa: F401 (it turns telemetry off before anyone imports onnxruntime)
from edgernn.errors import ArtifactError, DeviceError
from edgernn.extras import format_install_hint, is_installed, suggest_onnxruntime

BACKENDS = ("auto", "jit", "onnxruntime")
_BACKEND_MODULES: dict[BackendName, str] = {"jit": "llvmlite", "onnxruntime": "onnxruntime"}


def start_backend(artifact: Artifact, device: str, backend: str, threads: int = 1) -> Backend:
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", device):
        raise DeviceError(f'the device is {device!r}; pass "auto", "cpu", "cuda" or "cuda:N"')
    if not isinstance(backend, str) or backend not in BACKENDS:
        raise DeviceError(f'the backend is {backend!r}; pass "auto", "jit" or "onnxruntime"')
    if backend == "jit":
        if device.startswith("cuda"):
            raise DeviceError('the compiled kernels run on the CPU; for CUDA pass backend="onnxruntime"')
        return _start_compiled(artifact, threads)
    if device.startswith("cuda"):
        if not is_installed("onnxruntime"):
            raise DeviceError(f'CUDA needs the gpu extra: {format_install_hint("gpu")}; or pass device="cpu"')
        from edgernn.backends.onnx.start import start_on_gpu

        return start_on_gpu(artifact, int(device.partition(":")[2] or 0))
    if device == "auto" and _has_gpu_wheel():
        from edgernn.backends.auto_device import AutoDeviceBackend, is_gpu_candidate

        if is_gpu_candidate(artifact):
            # With more than one thread, the kernels' fast path leaves large batches to `run`, which picks the device.
            return AutoDeviceBackend(artifact, _start_cpu_backend(artifact, backend, max(threads, 2)), threads)
    return _start_cpu_backend(artifact, backend, threads)


def _start_cpu_backend(artifact: Artifact, backend: str, threads: int) -> Backend:
    if backend == "auto" and list_installed_backends() == ["jit"]:
        return _start_compiled(artifact, threads)  # without a fallback, its error is the one to report
    if backend == "auto" and can_compile(artifact):
        with contextlib.suppress(DeviceError, KernelMismatchError):
            return _start_compiled(artifact, threads)
    from edgernn.backends.onnx.start import start_on_cpu

    return start_on_cpu(artifact)


class KernelMismatchError(ArtifactError):
    """The program is well formed, but its kernels do not give Keras's outputs here."""


def list_installed_backends() -> list[BackendName]:
    return [backend for backend, module_name in _BACKEND_MODULES.items() if is_installed(module_name)]


def can_compile(artifact: Artifact) -> bool:
    return bool(artifact.manifest.compiled.parts) and is_installed("llvmlite")


def _start_compiled(artifact: Artifact, threads: int) -> Backend:
    from edgernn.artifact.probes import read_probes

    try:
        from edgernn.backends.jit.backend import JitBackend
    except (ImportError, OSError) as error:
        raise DeviceError(f"the compiled kernels need the jit extra ({error}): {format_install_hint('jit')}") from error
    compiled = artifact.manifest.compiled
    if compiled.obstacle and not is_installed("onnxruntime"):
        raise DeviceError(
            f"this model needs onnxruntime: {format_install_hint('cpu')}. "
            f"It is not compiled whole, because {compiled.obstacle}"
        )
    if not compiled.parts:
        raise ArtifactError(
            f"nothing of this model is compiled, because {compiled.obstacle}; or {suggest_onnxruntime()}"
        )
    backend, probes = JitBackend(artifact, threads), read_probes(artifact)[0]
    try:
        backend.replay(probes)
    except ArtifactError as error:
        raise KernelMismatchError(f"{error}; {suggest_onnxruntime()}") from error
    return backend


def _has_gpu_wheel() -> bool:
    """Told by its files, since importing onnxruntime would add a tenth of a second to a compiled model's start."""
    spec = importlib.util.find_spec("onnxruntime")
    return bool(spec and spec.origin and any(Path(spec.origin).parent.glob("capi/*onnxruntime_providers_cuda*")))
