"""Restate a program in the terms that the generator works in, choosing the cheaper form where there are two.

The result differs from a stored program in these ways:
- A `product` takes one or more vectors and then a constant bias. Its matrix has the rows of all of them.
- A recurrence is a `loop` over several `state` nodes. `after` and `final` read one state from it.
- What is the same at every step is a vector, and is computed once.
- Each of the program's results has an `output` node.
"""

import itertools
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgernn.artifact.operations import Node, Settings, Weights, constant, in_order, joined, make, part, states_of
from edgernn.artifact.program import Program
from edgernn.kernels.targets import Layout

_MOST_FOLDED_ROWS = 1024
_MAX_FOLDED_FLOATS = 1 << 24  # over all embeddings that are folded into a matmul


class Loop(NamedTuple):
    mask: Node | None
    states: tuple[Node, ...]
    updates: tuple[Node, ...]
    initials: tuple[Node, ...]


def parts_of(loop: Node) -> Loop:
    mask, *rest = loop.inputs
    count = len(rest) // 3
    is_always_true = mask.op == "constant" and mask.values.all()
    return Loop(None if is_always_true else mask, *(tuple(rest[i * count : (i + 1) * count]) for i in range(3)))


def rewrite(program: Program, layout: Layout, may_grow_weights: bool) -> list[Node]:
    """The `output` nodes. `may_grow_weights` allows forms that are quicker but take more memory."""
    rewriter = _Rewriter(program, layout, may_grow_weights)
    return [
        Node("output", (rewriter.new[output],), output.width, output.steps, Settings(index=index))
        for index, output in enumerate(program.outputs)
    ]


class _Rewriter:
    def __init__(self, program: Program, layout: Layout, may_grow_weights: bool) -> None:
        self._layout, self._may_grow_weights = layout, may_grow_weights
        self._fold_budget = _MAX_FOLDED_FLOATS
        nodes = in_order(program.outputs)
        self._uses = Counter([*program.outputs, *(source for node in nodes for source in node.inputs)])
        # What a stream carries is numbered in the program's order, so that every layout agrees on it.
        self._carried = itertools.count()
        self._loops: dict[Node, Node] = {}
        self.new: dict[Node, Node] = {}
        for node in nodes:
            self.new[node] = self._rewritten(node, [self.new[source] for source in node.inputs])

    def _rewritten(self, node: Node, inputs: list[Node]) -> Node:
        match node.op:
            case "input" | "constant":
                return node
            case "repeat":
                return inputs[0]
            case "slice":
                return part(inputs[0], node.settings.index, node.width)
            case "product":
                return self._product(node, inputs[0])
            case "elementwise":
                return self._elementwise(node, inputs)
            case "state":
                slots = [(size, Settings(index=next(self._carried))) for size in node.settings.sizes]
                return joined([Node("state", (), size, node.steps, slot) for size, slot in slots])
            case "recurrence":
                return self._recurrence(node, *inputs)
            case "final":
                return _read_states("final", self._loops[node.inputs[0]])
            case "window" | "reverse" | "flatten":
                slot = replace(node.settings, index=next(self._carried))
                sequence = inputs[0] if inputs[0].steps else _copy(inputs[0], like=node.inputs[0])
                return make(node.op, [sequence], slot)
        return make(node.op, inputs, node.settings, node.weights)

    def _product(self, node: Node, x: Node) -> Node:
        layout, matrix = self._layout, node.weights
        assert matrix is not None
        # Turning looked-up rows into a tile costs about as much as eight rows of a product.
        is_folded = self._may_grow_weights and x.op == "lookup" and (layout.rows == 1 or x.width > 8)
        if is_folded and x.weights and len(x.weights.values) <= min(_MOST_FOLDED_ROWS, self._fold_budget // node.width):
            self._fold_budget -= len(x.weights.values) * node.width
            table = x.weights.in_float32().astype(np.float64) @ matrix.in_float32()
            return make("lookup", x.inputs, weights=Weights(table.astype(np.float32)))
        if node.width == 1 < layout.features:  # a matrix of one column would fill one lane
            return make("reduce", [x * constant(matrix.in_float32())], Settings("add"))
        if layout.rows > 1 or matrix.values.dtype == np.float16:
            matrix = Weights(matrix.in_float32())
        return _product([x], matrix, np.zeros(node.width))

    def _elementwise(self, node: Node, inputs: list[Node]) -> Node:
        function = node.settings.function
        if function == "add":
            # A product that nothing else reads can start from its bias, or go on from another product.
            is_own = [new.op == "product" and self._uses[old] == 1 for new, old in zip(inputs, node.inputs)]
            for own, first, second in zip(is_own, inputs, inputs[::-1]):
                if own and second.op == "constant" and first.width == node.width:
                    return _product(first.inputs[:-1], first.weights, first.inputs[-1].values + second.values)
            if all(is_own) and self._layout.features == 1 and (both := _chained(*inputs)):
                return both
        return make("elementwise", inputs, node.settings)

    def _recurrence(self, node: Node, state: Node, update: Node, initial: Node, mask: Node) -> Node:
        states = state.inputs or (state,)
        starts = list(itertools.accumulate((each.width for each in states), initial=0))
        updates = [part(update, start, each.width) for start, each in zip(starts, states)]
        # States are overwritten in place, so one that becomes another's new value is copied first.
        updates = [_copy(each, like=state) if underlying(each)[0].op == "state" else each for each in updates]
        initials = [
            initial if initial.width == 1 else part(initial, at, each.width) for at, each in zip(starts, states)
        ]
        self._loops[node] = Node("loop", (mask, *states, *updates, *initials), 1, node.steps, node.settings)
        return _read_states("after", self._loops[node])


def underlying(node: Node) -> tuple[Node, int]:
    """A slice is never copied: it is its source, from some feature on."""
    return (node.inputs[0], node.settings.index) if node.op == "slice" else (node, 0)


def _copy(node: Node, like: Node) -> Node:
    return Node("elementwise", (node,), node.width, like.steps, Settings("copy"), states=states_of(node))


def _read_states(op: str, loop: Node) -> Node:
    steps = loop.steps if op == "after" else None
    return joined([Node(op, (loop,), s.width, steps, Settings(index=i)) for i, s in enumerate(parts_of(loop).states)])


def _product(vectors: list[Node] | tuple[Node, ...], matrix: Weights | None, bias: np.ndarray) -> Node:
    states = frozenset().union(*map(states_of, vectors))
    return Node("product", (*vectors, constant(bias)), len(bias), vectors[0].steps, weights=matrix, states=states)


def _chained(first: Node, second: Node) -> Node | None:
    """x W + h R as one product, which keeps the sum in registers."""
    matrices = [product.weights.values for product in (first, second) if product.weights]
    if first.steps != second.steps or first.width != second.width or any(m.dtype == np.int8 for m in matrices):
        return None
    vectors, bias = first.inputs[:-1] + second.inputs[:-1], first.inputs[-1].values + second.inputs[-1].values
    return _product(vectors, Weights(np.concatenate(matrices)), bias)
