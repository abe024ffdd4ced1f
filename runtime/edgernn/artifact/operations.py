"""The operations that a program is made of, and the rule that gives each one's shape.

A program says what a model computes for one row. Every value in it is a vector of float32, or a sequence of
such vectors. Truth is 0 or 1, and ids are whole numbers. A node can only be made through `make`, which refuses
shapes that do not fit, so a generator may trust the nodes that it is given.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from edgernn.artifact.schema import require
from edgernn.limits import MAX_STEPS

MAX_WIDTH = 1 << 23  # also the most ids: beyond it, float32 cannot tell whether a number is whole
_MOST_STEPS = 10 * MAX_STEPS

ARITY = {
    **dict.fromkeys(["copy", "abs", "sqrt", "exp", "log", "tanh", "sigmoid", "gate", "softplus", "erfc"], 1),
    **dict.fromkeys(["add", "sub", "mul", "div", "max", "min", "equal", "greater"], 2),
    "select": 3,
}
REDUCTIONS = {"add": 0.0, "max": -np.inf, "min": np.inf}
"""Each with the value that leaves it unchanged."""


@dataclass(frozen=True)
class Steps:
    """The length of a sequence: (base + offset) // stride."""

    base: int | None
    """The number of a length that the caller chooses. If None, the length is `offset`."""
    offset: int = 0
    stride: int = 1

    @property
    def fixed(self) -> int | None:
        return self.offset if self.base is None else None

    def evaluate(self, dynamic_length: int) -> int:
        """The length if every dynamic length is `dynamic_length`, and at least 1."""
        return max(1, self.offset if self.base is None else (dynamic_length + self.offset) // self.stride)

    def changed(self, offset: int, stride: int = 1) -> Steps:
        """In a normal form, so that lengths that must be equal compare equal."""
        if self.base is None:
            return Steps(None, (self.offset + offset) // stride)
        return Steps(self.base, self.offset + offset * self.stride, self.stride * stride)


@dataclass(frozen=True, eq=False)
class Weights:
    """float32 or float16 values; or int8 values, to be multiplied by `scales`."""

    values: np.ndarray
    scales: np.ndarray | None = None

    def in_float32(self) -> np.ndarray:
        values = self.values.astype(np.float32)
        return values if self.scales is None else values * self.scales


@dataclass(frozen=True)
class Settings:
    """docs/artifact-format.md says which operation reads which."""

    function: str = ""
    index: int = 0
    size: int = 1
    sizes: list[int] = field(default_factory=list)
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    padding: Literal["given", "same", "carried"] = "given"
    backwards: bool = False


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: tuple[Node, ...]
    width: int
    steps: Steps | None = None
    settings: Settings = Settings()
    weights: Weights | None = None
    states: frozenset[Node] = frozenset()
    """The states that this node is computed from. Such a node exists only inside their recurrence."""

    def __add__(self, other: Node | float) -> Node:
        return apply("add", self, other)

    def __sub__(self, other: Node | float) -> Node:
        return apply("sub", self, other)

    def __mul__(self, other: Node | float) -> Node:
        return apply("mul", self, other)

    def __truediv__(self, other: Node | float) -> Node:
        return apply("div", self, other)

    @property
    def values(self) -> np.ndarray:
        """Its weights."""
        assert self.weights is not None
        return self.weights.in_float32()


def make(op: str, inputs: Iterable[Node] = (), settings: Settings = Settings(), weights: Weights | None = None) -> Node:
    """Raises ValueError, with the reason, if the operation cannot take these."""
    require(op in _RULES, f"there is no operation {op!r}")
    fewest, most, rank, rule = _RULES[op]
    node = Node(op, tuple(inputs), 0, None, settings, weights)
    require(fewest <= len(node.inputs) <= (most or len(node.inputs)), f"{op} has the wrong number of inputs")
    require((weights.values.ndim if weights else 0) == rank, f"{op} has weights of the wrong rank")
    states = frozenset().union(*(states_of(source) for source in node.inputs))
    require(not states or op in _WITHIN_A_STEP, f"{op} cannot be part of a recurrence's step")
    width, steps = rule(node)
    require(0 < width <= MAX_WIDTH, f"{op} has a width of {width}")
    if steps:
        require(abs(steps.offset) <= _MOST_STEPS and steps.stride <= _MOST_STEPS, f"{op} has too many steps")
        require(steps.base is not None or steps.offset > 0, f"{op} has no steps")
    return replace(node, width=width, steps=steps, states=frozenset() if op == "recurrence" else states)


def states_of(node: Node) -> frozenset[Node]:
    return frozenset([node]) if node.op == "state" else node.states


def in_order(outputs: Iterable[Node]) -> list[Node]:
    """Every node that `outputs` need, each after its inputs."""
    ordered: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, has_its_inputs = stack.pop()
        if has_its_inputs:
            ordered[node] = None
        elif node not in ordered:
            stack += [(node, True), *((source, False) for source in reversed(node.inputs))]
    return list(ordered)


def constant(values: np.ndarray | float) -> Node:
    return make("constant", weights=Weights(np.asarray(values, np.float32).reshape(-1)))


def apply(function: str, *operands: Node | float) -> Node:
    nodes = [operand if isinstance(operand, Node) else constant(operand) for operand in operands]
    return make("elementwise", nodes, Settings(function))


def part(node: Node, start: int, size: int) -> Node:
    """Features `start` to `start + size`, taken from their first source where that is known."""
    sliced = make("slice", [node], Settings(index=start, size=size))
    while size < node.width and (located := _locate_in_input(node, start, size)):
        node, start = located
    if size == node.width:
        return node
    if node.op == "constant":
        return constant(node.values[start : start + size])
    return replace(sliced, inputs=(node,), settings=Settings(index=start, size=size), states=states_of(node))


def _locate_in_input(node: Node, start: int, size: int) -> tuple[Node, int] | None:
    """The input of a slice or concat that holds all `size` features from `start`, and their offset in it."""
    if node.op == "slice":
        return node.inputs[0], node.settings.index + start
    for source in node.inputs if node.op == "concat" else ():
        if 0 <= start <= source.width - size and source.steps == node.steps:
            return source, start
        start -= source.width
    return None


def joined(nodes: list[Node]) -> Node:
    return nodes[0] if len(nodes) == 1 else make("concat", nodes)


Shape = tuple[int, Steps | None]


def _common_steps(nodes: Iterable[Node]) -> Steps | None:
    """A vector goes with any sequence, as if it were there at every step."""
    lengths = {node.steps for node in nodes} - {None}
    require(len(lengths) <= 1, "it combines sequences of different lengths")
    return next(iter(lengths), None)


def _steps_of(sequence: Node) -> Steps:
    if sequence.steps is None:
        raise ValueError("it takes a sequence and was given a vector")
    return sequence.steps


def _shape_of_weights(node: Node, scaled_axis: int) -> tuple[int, ...]:
    assert node.weights is not None
    values, scales = node.weights.values, node.weights.scales
    require(values.size and (values.dtype == np.int8) == (scales is not None), "its weights are malformed")
    wanted = tuple(size if axis == scaled_axis else 1 for axis, size in enumerate(values.shape))
    require(scales is None or scales.shape == wanted, "its scales do not fit its weights")
    return values.shape


def _elementwise(node: Node) -> Shape:
    require(ARITY.get(node.settings.function) == len(node.inputs), "it is not a function of so many values")
    width = max(source.width for source in node.inputs)
    require(all(source.width in (1, width) for source in node.inputs), "its inputs differ in width")
    return width, _common_steps(node.inputs)


def _product(node: Node) -> Shape:
    depth, width = _shape_of_weights(node, scaled_axis=1)
    require(depth == node.inputs[0].width, "its matrix does not fit its input")
    return width, node.inputs[0].steps


def _lookup(node: Node) -> Shape:
    count, width = _shape_of_weights(node, scaled_axis=0)
    require(count <= MAX_WIDTH, "its table has too many rows")
    return width, node.inputs[0].steps


def _slice(node: Node) -> Shape:
    require(0 <= node.settings.index <= node.inputs[0].width - node.settings.size, "it reaches outside its input")
    return node.settings.size, node.inputs[0].steps


def _gather(node: Node) -> Shape:
    [width] = _shape_of_weights(node, scaled_axis=0)
    indices, input_width = node.values, node.inputs[0].width
    is_valid = (indices >= 0) & (indices < input_width) & (indices == np.floor(indices))
    require(is_valid.all(), f"gather: an index is not an integer in [0, {input_width})")
    return width, node.inputs[0].steps


def _reduce(node: Node) -> Shape:
    require(node.settings.function in REDUCTIONS, "it is not a reduction")
    return 1, node.inputs[0].steps


def _window(node: Node) -> Shape:
    [source], settings = node.inputs, node.settings
    require(settings.function in ("concat", *REDUCTIONS), "it is not a function of a window")
    require(all(0 < n <= MAX_STEPS for n in (settings.size, settings.stride, settings.dilation)), "a size is wrong")
    require(max(abs(settings.before), abs(settings.after)) <= MAX_STEPS, "its padding is too long")
    if settings.padding == "carried":
        require(0 < settings.before * source.width <= MAX_WIDTH, "it carries too few or too many steps")
    span = settings.dilation * (settings.size - 1) + 1
    added = -1 if settings.padding == "same" else settings.before + settings.after - span
    width = source.width * (settings.size if settings.function == "concat" else 1)
    return width, _steps_of(source).changed(added + settings.stride, settings.stride)


def _repeat(node: Node) -> Shape:
    vector, *like = node.inputs
    require(vector.steps is None, "it takes a vector")
    return vector.width, _steps_of(like[0]) if like else Steps(None, node.settings.size)


def _flatten(node: Node) -> Shape:
    return node.inputs[0].width * (_steps_of(node.inputs[0]).fixed or 0), None


def _unflatten(node: Node) -> Shape:
    [vector], steps = node.inputs, node.settings.size
    require(vector.steps is None and steps > 0 and vector.width % steps == 0, "its input has no such steps")
    return vector.width // steps, Steps(None, steps)


def _state(node: Node) -> Shape:
    require(all(size > 0 for size in node.settings.sizes), "a part of it is empty")
    return sum(node.settings.sizes), _steps_of(node.inputs[0])


def _recurrence(node: Node) -> Shape:
    state, update, initial, mask = node.inputs
    require(state.op == "state" and states_of(update) <= {state}, "its step reads another recurrence's state")
    require(not states_of(initial) and not states_of(mask), "its start or its mask depends on a state")
    require(update.width == state.width and mask.width == 1, "its parts differ in width")
    require(initial.steps is None and initial.width in (1, state.width), "its initial state does not fit")
    return state.width, _common_steps([state, update, mask])


def _final(node: Node) -> Shape:
    require(node.inputs[0].op == "recurrence", "it takes a recurrence")
    return node.inputs[0].width, None


# The fewest and most inputs (None for any number), the rank of the weights, and the rule for the shape.
_RULES: dict[str, tuple[int, int | None, int, Callable[[Node], Shape]]] = {
    "constant": (0, None, 1, lambda node: (0 if node.inputs else _shape_of_weights(node, 0)[0], None)),
    "elementwise": (1, 3, 0, _elementwise),
    "product": (1, 1, 2, _product),
    "lookup": (1, 1, 2, _lookup),
    "slice": (1, 1, 0, _slice),
    "concat": (2, None, 0, lambda node: (sum(source.width for source in node.inputs), _common_steps(node.inputs))),
    "gather": (1, 1, 1, _gather),
    "reduce": (1, 1, 0, _reduce),
    "window": (1, 1, 0, _window),
    "reverse": (1, 1, 0, lambda node: (node.inputs[0].width, _steps_of(node.inputs[0]))),
    "repeat": (1, 2, 0, _repeat),
    "flatten": (1, 1, 0, _flatten),
    "unflatten": (1, 1, 0, _unflatten),
    "state": (1, 1, 0, _state),
    "recurrence": (4, 4, 0, _recurrence),
    "final": (1, 1, 0, _final),
}
_WITHIN_A_STEP = ("elementwise", "product", "slice", "gather", "concat", "reduce", "recurrence")
