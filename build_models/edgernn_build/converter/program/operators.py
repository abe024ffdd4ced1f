"""What each ONNX operator is in a program. A rule raises ValueError, with the reason, for what it cannot take."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx

from edgernn.artifact.operations import Settings, make
from edgernn.artifact.schema import require
from edgernn_build.converter.description import Activation
from edgernn_build.converter.program import views, windows
from edgernn_build.converter.program.cells import activated, product
from edgernn_build.converter.program.views import Length, Size, View, elementwise, view_of

Value = View | np.ndarray
"""An array is a constant. One of dtype object is a shape, with a `Length` for each open size."""


@dataclass(frozen=True)
class Use:
    """One node of the graph, with the values of its inputs."""

    node: onnx.NodeProto
    inputs: list[Value | None]

    @property
    def attributes(self) -> windows.Attributes:
        return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in self.node.attribute}

    @property
    def views(self) -> list[View]:
        return [value if isinstance(value, View) else view_of(value) for value in self.inputs if value is not None]

    @property
    def x(self) -> View:
        first = self.inputs[0]
        return first if isinstance(first, View) else view_of(self.constant(0))

    def has(self, place: int) -> bool:
        return place < len(self.inputs) and self.inputs[place] is not None

    def constant(self, place: int) -> np.ndarray:
        value = self.inputs[place]
        if not isinstance(value, np.ndarray):
            raise ValueError(f"its {self.node.op_type} takes a computed value where the kernels take a constant")
        return value

    def sizes(self, place: int) -> list[Size]:
        return list(self.constant(place).reshape(-1).tolist())

    def numbers(self, place: int, attribute: str = "") -> list[int]:
        """From an input, or else from the attribute that older operators have in its place."""
        given = self.sizes(place) if self.has(place) else self.attributes.get(attribute, [])
        require(isinstance(given, list) and not any(isinstance(n, Length) for n in given), "it depends on the length")
        return [n for n in given if isinstance(n, int)] if isinstance(given, list) else []

    def number(self, attribute: str, default: float) -> float:
        given = self.attributes.get(attribute, default)
        return given if isinstance(given, int | float) else default

    def whole(self, attribute: str, default: int) -> int:
        return int(self.number(attribute, default))

    def slices(self) -> dict[int, slice]:
        starts, ends = self.numbers(1), self.numbers(2)
        axes, strides = self.numbers(3) or range(len(starts)), self.numbers(4) or [1] * len(starts)
        return {axis: slice(*bounds) for axis, *bounds in zip(axes, starts, ends, strides)}


def _not(x: View) -> View:
    return elementwise("sub", 1.0, x)


def _at_least(a: View, b: View) -> View:
    return elementwise("max", elementwise("greater", a, b), elementwise("equal", a, b))


def _power(use: Use) -> View:
    exponent = np.unique(use.constant(1)).tolist()
    require(exponent in ([0.5], [1], [2], [3], [4]), "it raises to a power")
    return elementwise("sqrt", use.x) if exponent == [0.5] else views.total("mul", [use.x] * int(exponent[0]))


def _clip(use: Use) -> View:
    x = use.x
    for place, function in ((1, "max"), (2, "min")):
        x = elementwise(function, x, view_of(use.constant(place))) if use.has(place) else x
    return x


def _activation(alpha: float, beta: float, use: Use) -> View:
    return activated(
        elementwise, Activation(use.node.op_type, use.number("alpha", alpha), use.number("beta", beta)), use.x
    )


def _selu(use: Use) -> View:
    below = activated(elementwise, Activation("Elu", use.number("alpha", 1.6732632423543772)), use.x)
    return elementwise("mul", below, use.number("gamma", 1.0507009873554805))


def _softmax(use: Use) -> View:
    axes = [use.whole("axis", -1)]
    shifted = elementwise("sub", use.x, views.reduced(use.x, "max", axes))
    powers = elementwise("exp", shifted)
    total = views.reduced(powers, "add", axes)
    if use.node.op_type == "LogSoftmax":
        return elementwise("sub", shifted, elementwise("log", total))
    return elementwise("div", powers, total)


def normalized(x: View, scale: np.ndarray, shift: np.ndarray, epsilon: float) -> View:
    """Layer normalisation over the last axis."""
    centred = elementwise("sub", x, views.reduced(x, "mean", [-1]))
    variance = views.reduced(elementwise("mul", centred, centred), "mean", [-1])
    spread = elementwise("sqrt", elementwise("add", variance, epsilon))
    return elementwise("add", elementwise("div", elementwise("mul", centred, view_of(scale)), spread), view_of(shift))


def _batch_normalization(use: Use) -> View:
    scale, shift, mean, variance = (use.constant(i).reshape(-1, *[1] * (use.x.places.ndim - 2)) for i in range(1, 5))
    factor = scale / np.sqrt(variance + np.float32(use.number("epsilon", 1e-5)))
    return elementwise("add", elementwise("mul", use.x, view_of(factor)), view_of(shift - mean * factor))


def _without(view: View, axes: list[int]) -> View:
    dropped = [axis % view.places.ndim for axis in axes]
    view = view.as_vector() if view.time in dropped else view
    return view.with_axes([axis for axis in range(view.places.ndim) if axis not in dropped])


def _with_new_axes(view: View, axes: list[int]) -> View:
    order: list[int | None] = list(range(view.places.ndim))
    for axis in sorted(axis % (view.places.ndim + len(axes)) for axis in axes):
        order.insert(axis, None)
    return view.with_axes(order)


def _squeeze(use: Use) -> View:
    return _without(use.x, use.numbers(1, "axes") or [axis for axis, size in enumerate(use.x.shape) if size == 1])


def _reduce(function: str, use: Use) -> View:
    axes = use.numbers(1, "axes")
    if not axes:
        require(use.whole("noop_with_empty_axes", 0), "it works across rows")
        return use.x
    result = views.reduced(use.x, function, axes)
    return result if use.whole("keepdims", 1) else _without(result, axes)


def _matrix_product(a: View, b: Value) -> View:
    if isinstance(b, View) or b.ndim > 2:  # of two computed values, as in attention
        b = b if isinstance(b, View) else view_of(b)
        terms = elementwise("mul", _with_new_axes(a, [-1]), _with_new_axes(b, [-3]))
        return _without(views.reduced(terms, "add", [-2]), [-2])
    if b.ndim == 1:
        return _without(_matrix_product(a, b[:, None]), [-1])
    a = a.as_vector() if a.time == a.axis(-1) else a
    if others := [axis for axis, size in enumerate(a.places.shape[:-1]) if size > 1]:
        require(len(others) == 1 and a.time is None, "it multiplies several vectors in each step")
        a = a.as_sequence(others[0])
    return a.holding(product(a.in_order(), b), [*a.places.shape[:-1], -1])


def _gemm(use: Use) -> View:
    require(
        (use.number("alpha", 1), use.number("beta", 1), use.whole("transA", 0)) == (1, 1, 0), "it is an unusual Gemm"
    )
    result = _matrix_product(use.x, use.constant(1).T if use.whole("transB", 0) else use.constant(1))
    return elementwise("add", result, use.views[2]) if use.has(2) else result


def _convolution(use: Use) -> View:
    result = windows.convolved(
        use.x, use.constant(1), {"kernel_shape": list(use.constant(1).shape[2:]), **use.attributes}
    )
    if not use.has(2):
        return result
    return elementwise("add", result, view_of(use.constant(2).reshape(-1, *[1] * (result.places.ndim - 2))))


def _pad(use: Use) -> View:
    x, pads = use.x, use.numbers(1)
    is_zero = use.attributes.get("mode", b"constant") == b"constant" and not (use.has(2) and use.constant(2).any())
    padded = [axis for axis in range(x.places.ndim) if any(pads[axis :: x.places.ndim])]
    require(is_zero and len(padded) <= 1, "it pads with more than zeros over time")
    for axis in padded:
        x, (before, after) = x.as_sequence(x.axis(axis)), pads[axis :: x.places.ndim]
        x = replace(x, node=make("window", [x.node], Settings("concat", before=before, after=after)))
    return x


def _slice(use: Use) -> View:
    x = use.x
    for axis, where in use.slices().items():
        x = views.sliced(x, axis, where)
    return x


def _split(use: Use) -> list[View]:
    axis, count = use.x.axis(use.whole("axis", 0)), len(use.node.output)
    x = use.x.as_vector() if axis == use.x.time else use.x
    edges = np.cumsum(use.numbers(1))[:-1] if use.has(1) else count
    return [replace(x, places=places) for places in np.split(x.places, edges, axis)]


def _gather(use: Use) -> View:
    x, picks, axis = use.x, use.constant(1), use.x.axis(use.whole("axis", 0))
    require(picks.ndim <= 1, "it gathers by a table")
    if picks.size == 1:
        x = views.sliced(x, axis, slice(picks.item(), picks.item() + 1 or None))
        return x if picks.ndim else _without(x, [axis])
    x = x.as_vector() if axis == x.time else x
    return replace(x, places=x.places.take(picks, axis))


def _tile(use: Use) -> View:
    x, counts = use.x, use.numbers(1)
    x = x.as_vector() if x.time is not None and counts[x.time] != 1 else x
    require(x.batch is None or counts[x.batch] == 1, "it repeats rows")
    return replace(x, places=np.tile(x.places, counts))


def _reshape(use: Use) -> View:
    target = use.sizes(1)
    return views.reshaped(use.x, [use.x.shape[axis] if size == 0 else size for axis, size in enumerate(target)])


def _reverse_sequence(use: Use) -> View:
    x, lengths = use.x.as_sequence(use.x.axis(use.whole("time_axis", 0))), use.inputs[1]
    if isinstance(lengths, View):
        is_whole = lengths.node.op == "constant" and (lengths.node.values == x.length).all()
    else:
        is_whole = all(isinstance(size, Length) and size.is_same(x.length) for size in use.sizes(1))
    require(is_whole, "it reverses a part of each row")
    return x.reversed()


def _constant_of_shape(use: Use) -> View:
    given = [onnx.numpy_helper.to_array(attribute.t).item() for attribute in use.node.attribute]
    return views.expanded(view_of(given[0] if given else 0.0), use.sizes(0))


def _folded(function: str) -> Callable[[Use], View]:
    return lambda use: views.total(function, use.views)


def _applied(function: str) -> Callable[[Use], View]:
    return lambda use: elementwise(function, *use.views)


RULES: dict[str, Callable[[Use], View | list[View]]] = {
    **{name: _applied(name.lower()) for name in ("Abs", "Sqrt", "Exp", "Log", "Erfc", "Equal", "Greater")},
    **{name: _folded(name.lower()) for name in ("Add", "Sub", "Mul", "Div", "Max", "Min")},
    **dict.fromkeys(("Tanh", "Sigmoid", "Softplus", "Relu", "Softsign"), partial(_activation, 0, 0)),
    "LeakyRelu": partial(_activation, 0.01, 0),
    "Elu": partial(_activation, 1, 0),
    "HardSigmoid": partial(_activation, 0.2, 0.5),
    "Selu": _selu,
    "PRelu": lambda use: elementwise(
        "select", elementwise("greater", use.x, 0.0), use.x, elementwise("mul", *use.views)
    ),
    "Sum": _folded("add"),
    "And": _folded("mul"),
    "Or": _folded("max"),
    "Not": lambda use: _not(use.x),
    "Less": lambda use: elementwise("greater", *use.views[::-1]),
    "GreaterOrEqual": lambda use: _at_least(*use.views),
    "LessOrEqual": lambda use: _at_least(*use.views[::-1]),
    "Where": _applied("select"),
    "Neg": lambda use: elementwise("mul", use.x, -1.0),
    "Reciprocal": lambda use: elementwise("div", 1.0, use.x),
    "Sign": lambda use: elementwise("sub", elementwise("greater", use.x, 0.0), elementwise("greater", 0.0, use.x)),
    "Erf": lambda use: _not(elementwise("erfc", use.x)),
    "Expm1": lambda use: elementwise("sub", elementwise("exp", use.x), 1.0),
    "Identity": lambda use: use.x,
    "Pow": _power,
    "Clip": _clip,
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "BatchNormalization": _batch_normalization,
    "ReduceSum": partial(_reduce, "add"),
    "ReduceMean": partial(_reduce, "mean"),
    "ReduceMax": partial(_reduce, "max"),
    "ReduceMin": partial(_reduce, "min"),
    "GlobalAveragePool": lambda use: views.reduced(use.x, "mean", range(2, use.x.places.ndim)),
    "GlobalMaxPool": lambda use: views.reduced(use.x, "max", range(2, use.x.places.ndim)),
    "MatMul": lambda use: _matrix_product(use.x, use.views[1] if isinstance(use.inputs[1], View) else use.constant(1)),
    "Gemm": _gemm,
    "Conv": _convolution,
    "MaxPool": lambda use: windows.pooled(use.x, "max", use.attributes),
    "AveragePool": lambda use: windows.pooled(use.x, "mean", use.attributes),
    "Pad": _pad,
    "Concat": lambda use: views.concatenated(use.views, use.whole("axis", 0)),
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "Tile": _tile,
    "Reshape": _reshape,
    "Flatten": lambda use: views.reshaped(use.x, [Length(), -1] if use.whole("axis", 1) == 1 else [0]),
    "Transpose": lambda use: use.x.with_axes(use.numbers(1, "perm") or range(use.x.places.ndim)[::-1]),
    "Squeeze": _squeeze,
    "Unsqueeze": lambda use: _with_new_axes(use.x, use.numbers(1, "axes")),
    "Expand": lambda use: views.expanded(use.x, use.sizes(1)),
    "ConstantOfShape": _constant_of_shape,
    "ReverseSequence": _reverse_sequence,
}
"""For operators that give a value computed from the inputs."""


def _sliced_shape(use: Use) -> np.ndarray:
    return use.constant(0)[tuple(use.slices().get(axis, slice(None)) for axis in range(use.constant(0).ndim))]


SHAPE_RULES: dict[str, Callable[[Use], np.ndarray]] = {
    **dict.fromkeys(("Identity", "Cast"), lambda use: use.constant(0)),
    "Slice": _sliced_shape,
    "Gather": lambda use: np.asarray(use.constant(0).take(use.constant(1), use.whole("axis", 0)), object),
    "Concat": lambda use: np.concatenate([use.constant(i).astype(object) for i in range(len(use.inputs))]),
    "Squeeze": lambda use: use.constant(0).squeeze(tuple(use.numbers(1)) or None),
    "Unsqueeze": lambda use: np.expand_dims(use.constant(0), tuple(use.numbers(1))),
    "Expand": lambda use: use.constant(0),  # only ReverseSequence takes the result: one length for every row
}
"""For operators whose first input is a shape with an open size in it."""
