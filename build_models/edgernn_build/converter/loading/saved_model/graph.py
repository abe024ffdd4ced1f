"""A SavedModel's functions as one plain graph of arithmetic, and a small interpreter for it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from edgernn_build.backend import tf
from edgernn_build.errors import ConversionError
from edgernn_build.layers.tensorflow_operations import KERNELS, definition_of, run_kernel

LOOPS = ("While", "StatelessWhile")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_PASS_THROUGH = ("Identity", "IdentityN", "ReadVariableOp", "StopGradient")
# Any other operation with an effect is refused, even one that the answer does not depend on.
_HARMLESS_EFFECTS = (
    *LOOPS,
    *_CALLS,
    "DisableCopyOnRead",
    "ReadVariableOp",
    "ResourceGather",
    "Assert",
    "If",
    "LookupTableFindV2",
)


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[Value] = field(default_factory=list)
    definition: Any = None
    """The saved NodeDef."""
    array: np.ndarray | None = None
    """The value of a "Const" or a "Weight"."""
    words: list[str] | None = None
    """The vocabulary of a "LookupTable", in the order of its ids."""
    run: Callable[..., list[Any]] | None = None
    """What gives the outputs, if it is not one of TensorFlow's kernels."""


class Value(NamedTuple):
    node: Node
    output: int = 0

    @property
    def array(self) -> np.ndarray | None:
        return self.node.array

    def equals(self, numbers: Any) -> bool:
        return self.array is not None and np.array_equal(self.array, numbers)


def constant(array: Any, op: str = "Const") -> Value:
    return Value(Node(op, array=np.asarray(array)))


def computed(function: Callable[..., Any], *inputs: Value) -> Value:
    return Value(Node("Computed", list(inputs), run=lambda *tensors: [function(*tensors)]))


class Library:
    def __init__(self, functions: Iterable[Any]) -> None:
        self._functions = {function.signature.name: function for function in functions}

    def inline(self, name: str, arguments: list[Value]) -> list[Value]:
        """The outputs of a saved function, with every call inside it replaced by its body."""
        function = self._functions[name]
        definitions = {node.name: node for node in function.node_def}
        given = {argument.name: value for argument, value in zip(function.signature.input_arg, arguments, strict=True)}
        made: dict[str, list[Value] | Node] = {}

        def value(reference: str) -> Value:
            """A reference is an argument's name, or node:output_name:index."""
            if reference in given:
                return given[reference]
            node, output_name, index = reference.split(":")
            source = made[node]
            names = [output.name for output in definition_of(definitions[node].op).output_arg]
            place = names.index(output_name) + int(index)
            return Value(source, place) if isinstance(source, Node) else source[place]

        reads = {name: [each for each in node.input if each[0] != "^"] for name, node in definitions.items()}
        order = TopologicalSorter({name: [each.split(":")[0] for each in inputs] for name, inputs in reads.items()})
        for node in (definitions[name] for name in order.static_order() if name in definitions):
            made[node.name] = self._node(node, list(map(value, reads[node.name])))
        return [value(function.ret[output.name]) for output in function.signature.output_arg]

    def _node(self, definition: Any, inputs: list[Value]) -> list[Value] | Node:
        op = definition.op
        if op not in _HARMLESS_EFFECTS and definition_of(op).is_stateful:
            raise refusal(op)
        if op in _CALLS:
            return self.inline(definition.attr["f"].func.name, inputs)
        if op in _PASS_THROUGH:
            return inputs
        if op == "Const":
            return [constant(tf.make_ndarray(definition.attr["value"].tensor))]
        if op == "ResourceGather":
            return Node("GatherV2", [*inputs, constant(0)], tf.compat.v1.NodeDef(op="GatherV2", name=definition.name))
        if op in KERNELS and all(value.node.op == "Const" for value in inputs):
            return [constant(output) for output in run_kernel(definition, [tf.constant(x.array) for x in inputs])]
        if op in LOOPS:
            return Node(op, inputs, definition, run=lambda *tensors: self._run_loop(definition, list(tensors)))
        return Node(op, inputs, definition, run=_LISTS.get(op))

    def _run_loop(self, definition: Any, values: list[Any]) -> list[Any]:
        arguments = [Value(Node("Argument")) for _ in values]
        condition, body = (self.inline(definition.attr[key].func.name, arguments) for key in ("cond", "body"))
        for _ in range(_MOST_STEPS):
            if not evaluate(condition, dict(zip(arguments, values)))[0]:
                return values
            values = evaluate(body, dict(zip(arguments, values)))
        raise ConversionError(f"a loop in it does not end within {_MOST_STEPS:,} steps")


_MOST_STEPS = 20_000
# TensorFlow's lists of tensors, as dicts by index. They serve only to check a rebuilt model against the saved graph.
_LISTS: dict[str, Callable[..., list[Any]]] = {
    "TensorListReserve": lambda shape, size: [{}],
    "TensorListFromTensor": lambda tensor, shape: [dict(enumerate(tf.unstack(tensor)))],
    "TensorListGetItem": lambda items, index, shape: [items[int(index)]],
    "TensorListSetItem": lambda items, index, item: [items | {int(index): item}],
    "TensorListStack": lambda items, shape: [tf.stack([items[index] for index in sorted(items)])],
}


def nodes_behind(outputs: Iterable[Value], known: Iterable[Value] = ()) -> list[Node]:
    """Each after its inputs, and none from before the `known` values."""
    ends = set(known)
    reads: dict[Node, list[Node]] = {}
    waiting = [value.node for value in outputs if value not in ends]
    while waiting:
        if (node := waiting.pop()) not in reads:
            reads[node] = [value.node for value in node.inputs if value not in ends]
            waiting += reads[node]
    return list(TopologicalSorter(reads).static_order())


def evaluate(outputs: list[Value], known: dict[Value, Any]) -> list[Any]:
    results = dict(known)
    for node in nodes_behind(outputs, known):
        inputs = [results[value] for value in node.inputs]
        if node.array is not None:
            found = [tf.constant(node.array)]
        elif node.run:
            found = node.run(*inputs)
        elif node.op in KERNELS:
            found = run_kernel(node.definition, inputs)
        else:
            raise refusal(node.op)
        results |= {Value(node, index): result for index, result in enumerate(found)}
    return [results[value] for value in outputs]


def refusal(op: str) -> ConversionError:
    causes = {
        "Random": "so dropout or noise stays on and its answers are random; save it without training=True",
        "StatelessRandom": "so dropout or noise stays on and its answers are random; save it without training=True",
        "AssignVariable": "as a stateful layer does; save the model as a .keras file",
        "LookupTable": "as StringLookup does; save a model that takes the ids",
        "Cudnn": "which needs a GPU; save the model as a .keras file, or export it where no GPU is visible",
    }
    other = "which is not plain arithmetic, and is never run; if you have the Keras model, save it as a .keras file"
    cause = next((cause for start, cause in causes.items() if op.startswith(start)), other)
    return ConversionError(f"its graph uses the operation {op}, {cause}")
