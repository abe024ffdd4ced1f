"""Open an artifact on onnxruntime."""

import numpy as np

from edgernn.artifact.folder import Artifact
from edgernn.backends.onnx.engine import Engine
from edgernn.errors import DeviceError, EdgeRNNError


def start_on_cpu(artifact: Artifact) -> Engine:
    engine = Engine(artifact, gpu=None)
    engine.open()
    return engine


def start_on_gpu(artifact: Artifact, gpu: int) -> Engine:
    from edgernn.artifact.probes import in_chunks, read_probes, replay
    from edgernn.backends.onnx.cuda_engine import CudaEngine

    engine, streaming = CudaEngine(artifact, gpu), artifact.manifest.streaming

    def streamed(inputs: list[np.ndarray]) -> list[np.ndarray]:
        return in_chunks(engine.open_stream(len(inputs[0])).run, streaming, inputs)

    engine.open()
    try:  # This is also the warm-up: cuDNN loads, or fails to, on the first call.
        probes, _ = read_probes(artifact)
        replay(probes, engine.run, f"GPU {gpu}")
        if not streaming.refusal:
            replay(probes, streamed, f"a stream on GPU {gpu}")
    except DeviceError:
        raise
    except EdgeRNNError as error:
        raise DeviceError(f'{error}; pass device="cpu"') from error
    return engine
