"""Serialise graphs so that a large weight is stored once: later files point into the bytes of earlier ones."""

import onnx
from onnx.external_data_helper import set_external_data

from edgernn_build.errors import ConversionError

_SHARED_FROM_BYTES = 1024
_ALIGNMENT = 16


def serialised(model: onnx.ModelProto, earlier: dict[str, bytes]) -> bytes:
    try:
        onnx.checker.check_model(model)
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ConversionError(f"the converted graph is not valid ONNX: {str(error).splitlines()[0]}") from error
    for tensor in model.graph.initializer:
        data = tensor.raw_data
        for file, content in earlier.items() if len(data) >= _SHARED_FROM_BYTES else ():
            if (offset := content.find(data)) >= 0:
                set_external_data(tensor, file, offset, len(data))
                tensor.ClearField("raw_data")
                break
    return _aligned(model)


def _aligned(model: onnx.ModelProto) -> bytes:
    """onnxruntime uses an aligned weight in place and copies any other, so align the largest."""
    largest = max((tensor.raw_data for tensor in model.graph.initializer), key=len, default=b"")
    if len(largest) >= _SHARED_FROM_BYTES:
        model.doc_string = ""  # it is written before the graph
        model.doc_string = " " * (-model.SerializeToString(deterministic=True).find(largest) % _ALIGNMENT)
    return bytes(model.SerializeToString(deterministic=True))
