"""Bare TensorFlow operations that a model file may name, as layers. All of them are arithmetic on tensors."""

import functools
import inspect
from typing import Any

from google.protobuf import json_format

from edgernn_build.backend import keras, tf
from edgernn_build.errors import ConversionError

_MATH = """abs add add_n argmax argmin ceil cos cumsum divide divide_no_nan equal erf exp floor floordiv floormod
greater greater_equal l2_normalize less less_equal log log1p logical_and logical_not logical_or maximum minimum
multiply negative not_equal pow reciprocal reduce_all reduce_any reduce_logsumexp reduce_max reduce_mean reduce_min
reduce_prod reduce_std reduce_sum reduce_variance round rsqrt sigmoid sign sin softplus sqrt square squared_difference
subtract tanh truediv"""
_NN = "bias_add elu gelu leaky_relu log_softmax moments relu relu6 selu silu softmax softsign"
_GENERAL = """broadcast_to cast clip_by_value concat convert_to_tensor einsum expand_dims fill gather identity norm
one_hot ones ones_like pad range repeat reshape reverse roll sequence_mask shape slice split squeeze stack stop_gradient
tensordot tile transpose unstack where zeros zeros_like"""
_VERSION_1 = """expand_dims gather norm ones_like pad shape squeeze transpose where zeros_like math.argmax
math.log_softmax math.softmax nn.moments nn.softmax"""

FUNCTIONS = {
    *(f"math.{name}" for name in _MATH.split()),
    *(f"nn.{name}" for name in _NN.split()),
    *_GENERAL.split(),
    *(f"compat.v1.{name}" for name in _VERSION_1.split()),
    *(f"__operators__.{name}" for name in ("add", "eq", "ne", "getitem")),
    *("linalg.matmul", "linalg.matvec", "linalg.band_part", "linalg.einsum", "linalg.matrix_transpose"),
    *("signal.stft", "signal.frame", "signal.rfft", "compat.v1.floor_div"),
}
"""By their names under `tf.`, as Keras 2 recorded them from TensorFlow 2.4 on."""

_KERNELS = """Abs Add AddN AddV2 All Any ArgMax ArgMin AvgPool BatchMatMul BatchMatMulV2 BatchToSpaceND BiasAdd
BroadcastArgs BroadcastTo Cast Ceil ClipByValue ComplexAbs ConcatV2 Conv2D Conv2DBackpropInput Conv3D Cos Cumsum
DepthwiseConv2dNative DivNoNan Einsum Elu EnsureShape Equal Erf Erfc Exp ExpandDims Fill Floor FloorDiv FloorMod
FusedBatchNormV3 GatherNd GatherV2 Greater GreaterEqual Identity IdentityN IsFinite LeakyRelu Less LessEqual Log Log1p
LogSoftmax LogicalAnd LogicalNot LogicalOr MatMul MatrixBandPart Max MaxPool Maximum Mean Min Minimum Mul Neg NotEqual
OneHot OnesLike Pack Pad PadV2 Pow Prod RFFT Range Rank RealDiv Reciprocal Relu Relu6 Reshape ReverseV2 Round Rsqrt
Select SelectV2 Selu Shape Sigmoid Sign Sin Size Slice Softmax Softplus Softsign SpaceToBatchND Split SplitV Sqrt Square
SquaredDifference Squeeze StopGradient StridedSlice Sub Sum Tanh Tile Transpose Unpack ZerosLike"""
KERNELS = set(_KERNELS.split())
"""By their names in a graph, as earlier releases and SavedModels record them."""


@functools.cache
def definition_of(kernel: str) -> Any:
    return tf.Graph().op_def_for_type(kernel)


def run_kernel(node: Any, inputs: list[Any]) -> list[Any]:
    """The outputs of a graph's node, eagerly or in a trace."""
    if node.op not in KERNELS:
        raise ConversionError(f"it uses TensorFlow's operation {node.op}, which is not among those that are read")
    function, waiting = getattr(tf.raw_ops, node.op), list(inputs)
    taken = inspect.signature(function).parameters
    # The attributes that Python does not take are the types and counts of the inputs.
    attributes = {"axis" if name == "squeeze_dims" else name: value for name, value in node.attr.items()}
    arguments = {name: _attribute(value) for name, value in attributes.items() if name in taken}
    for name, argument in zip(taken, definition_of(node.op).input_arg):  # Python renames some, such as "dim".
        count = _count(node, argument)
        arguments[name] = waiting.pop(0) if count is None else [waiting.pop(0) for _ in range(count)]
    return list(tf.nest.flatten(function(**arguments)))


def _count(node: Any, argument: Any) -> int | None:
    """How many tensors an argument holds, if it is a list."""
    if argument.type_list_attr:
        return len(node.attr[argument.type_list_attr].list.type)
    return int(node.attr[argument.number_attr].i) if argument.number_attr else None


def _attribute(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "list":
        return next((list(items) for _, items in value.list.ListFields()), [])
    readers = {"type": tf.as_dtype, "shape": tf.TensorShape, "s": bytes.decode}
    return readers.get(kind, lambda plain: plain)(getattr(value, kind))


@keras.saving.register_keras_serializable("edgernn")
class TensorFlowOperation(keras.layers.Layer):
    """One of FUNCTIONS by name, or one of KERNELS as a graph's node. It is called on a list of tensors.

    `arguments` holds the positional and the keyword arguments, with {"tensor": n} where the nth tensor goes, and
    {"function": ..., "arguments": ..., "output": n} for the nth output of another operation.
    """

    def __init__(self, function: str | dict[str, Any], arguments: list[Any], **settings: Any) -> None:
        super().__init__(**settings)
        name = function if isinstance(function, str) else function["op"]
        if not _is_allowed(function):
            raise ConversionError(
                f"layer {self.name!r} is TensorFlow's {name}, which is not among the operations that are read; "
                f"give a function of your own under the name {self.name!r} in --custom-objects"
            )
        self._saved = lambda: (function, arguments)  # Keras would wrap and track the lists of a plain attribute.

    def call(self, tensors: list[Any]) -> Any:
        outputs = _run(*self._saved(), tensors)
        return tf.nest.map_structure(tf.identity, outputs)  # New tensors, so that no mask comes along.

    def get_config(self) -> dict[str, Any]:
        function, arguments = self._saved()
        return {**super().get_config(), "function": function, "arguments": arguments}


def _is_allowed(function: str | dict[str, Any]) -> bool:
    return function in FUNCTIONS if isinstance(function, str) else function["op"] in KERNELS


def _run(function: str | dict[str, Any], arguments: list[Any], tensors: list[Any]) -> Any:
    if not _is_allowed(function):
        raise ConversionError(f"it uses TensorFlow's {function}, which is not among the operations that are read")
    positional, keywords = filled(arguments, tensors)
    if isinstance(function, str):
        return functools.reduce(getattr, function.split("."), tf)(*positional, **keywords)
    outputs = run_kernel(json_format.ParseDict(function, tf.compat.v1.NodeDef()), positional)
    return outputs[0] if len(outputs) == 1 else outputs


def filled(value: Any, tensors: list[Any]) -> Any:
    """`value` with its tensors in place, and with slices where Keras 2 wrote them as dicts."""
    if isinstance(value, list | tuple):
        return type(value)(filled(item, tensors) for item in value)
    if not isinstance(value, dict):
        return value
    if set(value) == {"tensor"}:
        return tensors[value["tensor"]]
    if set(value) == {"function", "arguments", "output"}:
        return tf.nest.flatten(_run(value["function"], value["arguments"], tensors))[value["output"]]
    items = {key: filled(item, tensors) for key, item in value.items()}
    return slice(items["start"], items["stop"], items["step"]) if set(items) == {"start", "stop", "step"} else items
