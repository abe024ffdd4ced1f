"""ONNX for the TensorFlow operations that tf2onnx lacks, or converts wrongly for negative numbers.

A complex tensor becomes a real one with a last axis of two, as ONNX's DFT has it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper
from tf2onnx.utils import make_name

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_COMPLEX = (TensorProto.COMPLEX64, TensorProto.COMPLEX128)
_SIGN_BIT = np.int32(-(2**31))


class _Writer:
    """Adds nodes to tf2onnx's graph in place of `node`."""

    def __init__(self, graph: Any, node: Any) -> None:
        self.graph, self.node = graph, node

    def op(self, kind: str, *operands: Any, **attributes: Any) -> str:
        names = [
            x if isinstance(x, str) else self.graph.make_const(make_name("constant"), np.asarray(x)).output[0]
            for x in operands
        ]
        return str(self.graph.make_node(kind, names, attributes, op_name_scope=self.node.name).output[0])

    def is_float(self, value: str) -> bool:
        return self.graph.get_dtype(value) in _FLOATS

    def zero_like(self, value: str) -> np.ndarray:
        return np.zeros((), helper.tensor_dtype_to_np_dtype(self.graph.get_dtype(value)))


def _floor_mod(w: _Writer, a: str, b: str) -> str:
    if not w.is_float(a):
        return w.op("Mod", a, b)
    rest, zero = w.op("Mod", a, b, fmod=1), w.zero_like(a)
    has_wrong_sign = w.op("Less", w.op("Mul", w.op("Sign", rest), w.op("Sign", b)), zero)
    return w.op("Where", has_wrong_sign, w.op("Add", rest, b), rest)


def _floor_div(w: _Writer, a: str, b: str) -> str:
    return w.op("Floor", w.op("Div", a, b)) if w.is_float(a) else w.op("Div", w.op("Sub", a, w.op("Mod", a, b)), b)


def _one_hot(w: _Writer, indices: str, depth: str, on: str, off: str) -> str:
    """ONNX's own OneHot counts a negative index from the end, where TensorFlow gives no hot place."""
    axis = w.node.get_attr_value("axis", -1)
    places = w.op("Range", np.int64(0), w.op("Cast", depth, to=TensorProto.INT64), np.int64(1))
    if axis != -1:
        places = w.op("Reshape", places, np.array([-1] + [1] * (w.graph.get_rank(indices) - axis)))
    is_hot = w.op("Equal", w.op("Unsqueeze", w.op("Cast", indices, to=TensorProto.INT64), np.array([axis])), places)
    # onnxruntime's Where lacks several types.
    chosen = w.op("Where", is_hot, *(w.op("Cast", value, to=TensorProto.FLOAT) for value in (on, off)))
    return w.op("Cast", chosen, to=w.graph.get_dtype(on))


def _sign_bit(w: _Writer, *operands: str) -> str | None:
    """Keras's argmax and argmin read the sign bit of a float, to tell -0.0 from 0.0."""
    cast, mask = w.node.inputs
    if cast.type != "Bitcast" or not mask.is_const() or not np.array_equal(mask.get_tensor_value(), _SIGN_BIT):
        return None
    x = cast.input[0]
    is_negative = w.op("Less", w.op("Add", x, w.op("Reciprocal", x)), w.zero_like(x))
    return w.op("Where", is_negative, _SIGN_BIT, np.int32(0))


def _transform(w: _Writer, x: str, length: str | None = None) -> str:
    """TensorFlow has padded the signal to `length` already, but not cut it."""
    axis = w.graph.get_rank(w.node.output[0]) - 1
    if length:
        length = w.op("Cast", length, to=TensorProto.INT64)
        x = w.op("Unsqueeze", w.op("Slice", x, np.array([0]), length, np.array([axis])), np.array([-1]))
    # DFT wants a batch axis before the signal's. onnxruntime's float32 one is too coarse unless the size is 2^n.
    x = w.op("Cast", w.op("Unsqueeze", x, np.array([0])), to=TensorProto.DOUBLE)
    spectrum = w.op("DFT", x, axis=axis + 1, onesided=int(bool(length)), inverse=int(w.node.type == "IFFT"))
    is_double = w.graph.get_dtype(w.node.output[0]) == TensorProto.COMPLEX128
    return w.op("Cast", w.op("Squeeze", spectrum, np.array([0])), to=_FLOATS[is_double])


def _complex(w: _Writer, real: str, imaginary: str) -> str:
    return w.op("Concat", *(w.op("Unsqueeze", part, np.array([-1])) for part in (real, imaginary)), axis=-1)


def _cast(w: _Writer, x: str) -> str | None:
    to = w.graph.get_dtype(w.node.output[0])
    if to not in _COMPLEX:
        return None
    real = w.op("Cast", x, to=_FLOATS[_COMPLEX.index(to)])
    return _complex(w, real, w.op("Sub", real, real))


_REWRITES: dict[str, Callable[..., str | None]] = {
    "FloorMod": _floor_mod,
    "FloorDiv": _floor_div,
    "Log1p": lambda w, x: w.op("Log", w.op("Add", x, np.ones_like(w.zero_like(x)))),
    "OneHot": _one_hot,
    "BitwiseAnd": _sign_bit,
    "RFFT": _transform,
    "FFT": _transform,
    "IFFT": _transform,
    "Cast": _cast,
    "Complex": _complex,
    "Real": lambda w, x: w.op("Gather", x, np.int64(0), axis=-1),
    "Imag": lambda w, x: w.op("Gather", x, np.int64(1), axis=-1),
    "ComplexAbs": lambda w, x: w.op("ReduceL2", x, axes=[-1], keepdims=0),
}
TAKES_COMPLEX = ("FFT", "IFFT", "Real", "Imag", "ComplexAbs", "Identity")


def _handle(graph: Any, node: Any, *_: Any) -> None:
    result = _REWRITES[node.type](_Writer(graph, node), *node.input)
    if result is not None:
        shapes, dtypes = node.output_shapes, node.output_dtypes
        if dtypes[0] in _COMPLEX:
            shapes, dtypes = [shapes[0] and [*shapes[0], 2]], [_FLOATS[_COMPLEX.index(dtypes[0])]]
        graph.remove_node(node.name)
        graph.make_node("Identity", [result], name=node.name, outputs=node.output, shapes=shapes, dtypes=dtypes)


def handlers() -> dict[str, tuple[Callable[..., None], list[Any]]]:
    return {kind: (_handle, []) for kind in _REWRITES}
