"""Replace the loops and the lookups of a saved graph by Keras layers."""

from typing import Any

from edgernn_build.backend import keras, tf
from edgernn_build.converter.loading.saved_model.graph import (
    LOOPS,
    Library,
    Node,
    Value,
    computed,
    evaluate,
    nodes_behind,
)
from edgernn_build.converter.loading.saved_model.loops import Loop

_SWAP = [1, 0, 2]
"""Keras's loops run over the first axis, so it swaps rows and steps around them."""


class Rewriter:
    """It first runs the graph as saved on `sample`, for the shapes, and then changes it in place."""

    def __init__(self, library: Library, outputs: list[Value], sample: dict[Value, Any]) -> None:
        self.layers: list[keras.Layer] = []
        self._nodes = nodes_behind(outputs)
        self._replaced: dict[Value, Value] = {}
        loops = {node: Loop(node, library) for node in self._nodes if node.op in LOOPS}
        sequences = [loop.node.inputs[loop.sequence].node.inputs[0] for loop in loops.values()]
        reshapes = [value for node in self._nodes if node.op == "Reshape" for value in (Value(node), node.inputs[0])]
        seen = evaluate([*outputs, *sequences, *reshapes], sample)
        self.saved_outputs = seen[: len(outputs)]
        shapes = {value: tuple(x.shape) for value, x in zip([*sequences, *reshapes], seen[len(outputs) :])}
        step_shapes = {node: shapes[sequence][2:] for node, sequence in zip(loops, sequences)}
        products = {node for node in self._nodes if _is_product_of_steps(node, shapes)}
        for node in self._nodes:
            node.inputs = [self._replaced.get(value, value) for value in node.inputs]
            if node in loops:
                self._replace_loop(loops[node], step_shapes[node])
            elif node.op == "GatherV2":
                self._replace_lookup(node)
            elif node in products:
                flat, kernel = node.inputs[0].node.inputs
                self._replaced[Value(node)] = computed(tf.matmul, _past_idle_transpose(flat.node.inputs[0]), kernel)
        self.outputs = [self._replaced.get(value, value) for value in outputs]

    def _readers(self, value: Value) -> list[Node]:
        return [node for node in self._nodes if value in node.inputs]

    def _replace_loop(self, loop: Loop, step_shape: tuple[int, ...]) -> None:
        inputs = loop.node.inputs
        sequence, is_reversed = _by_rows(inputs[loop.sequence].node.inputs[0])
        given = {"sequences": sequence}
        if loop.mask is not None:
            mask, is_mask_reversed = _by_rows(inputs[loop.mask].node.inputs[0])
            if is_mask_reversed != is_reversed:
                raise loop.unreadable()
            given["mask"] = mask.node.inputs[0] if mask.node.op == "ExpandDims" else computed(lambda x: x[..., 0], mask)
        starts = [inputs[place] for place in loop.states]
        starts = [] if all(map(_is_zeros, starts)) else starts
        stacks = [Value(node) for node in self._readers(Value(loop.node, loop.written))]
        readers = [reader for stack in stacks for reader in self._readers(stack)]
        returns_sequence = loop.keeps_every_step and not all(map(_takes_last, readers))
        name = f"{loop.name}_{len(self.layers)}" if any(x.name == loop.name for x in self.layers) else loop.name
        layer = loop.layer(step_shape, name=name, go_backwards=is_reversed, return_sequences=returns_sequence)
        self.layers.append(layer)

        def run(*tensors: Any) -> list[Any]:
            results = layer(**dict(zip(given, tensors)), initial_state=list(tensors[len(given) :]) or None)
            return list(map(tf.identity, results))  # New tensors, since the graph carries its masks itself.

        call = Node("Layer", [*given.values(), *starts], run=run)
        output = Value(call)
        self._replaced |= {Value(loop.node, place): Value(call, 1 + n) for n, place in enumerate(loop.states)}
        steps = output if returns_sequence else computed(lambda x: x[:, None], output)
        self._replaced |= {stack: computed(lambda x: tf.transpose(x, _SWAP), steps) for stack in stacks}
        for reader in readers:
            if _takes_last(reader):
                self._replaced[Value(reader)] = computed(lambda x: x[:, -1], output) if returns_sequence else output
            elif _is_swap(reader):
                self._replaced[Value(reader)] = steps

    def _replace_lookup(self, node: Node) -> None:
        table, ids, axis = node.inputs
        if table.array is None or table.array.ndim != 2 or not axis.equals(0) or ids.array is not None:
            return
        if table.node.op != "Weight" or node.definition.attr["batch_dims"].i:
            return
        if ids.node.op == "SelectV2" and _is_negative_test(ids.node.inputs[0], ids.node.inputs[2]):
            ids = ids.node.inputs[2]  # Keras 3 counts negative ids from the end, and so does the new layer.
        layer = keras.layers.Embedding(*table.array.shape, embeddings_initializer="zeros")
        layer.build()
        layer.set_weights([table.array])
        self.layers.append(layer)
        self._replaced[Value(node)] = computed(layer, ids)


def _by_rows(by_steps: Value) -> tuple[Value, bool]:
    """The tensor with its rows first and its steps in their first order, and whether they were reversed."""
    is_reversed = by_steps.node.op == "ReverseV2" and by_steps.node.inputs[1].equals([0])
    by_steps = by_steps.node.inputs[0] if is_reversed else by_steps
    if _is_swap(by_steps.node):
        return by_steps.node.inputs[0], is_reversed
    return computed(lambda x: tf.transpose(x, _SWAP), by_steps), is_reversed


def _is_product_of_steps(node: Node, shapes: dict[Value, tuple[int, ...]]) -> bool:
    """Dense on a sequence is saved as a product between two reshapes, which hide that it treats each step alone."""
    product = node.inputs[0].node if node.op == "Reshape" else node
    if product is node or product.op != "MatMul" or product.inputs[0].node.op != "Reshape":
        return False
    flat = product.inputs[0]
    before, after = shapes[flat.node.inputs[0]], shapes[Value(node)]
    is_plain = not any(product.definition.attr[key].b for key in ("transpose_a", "transpose_b"))
    return is_plain and len(before) > 2 and before[:-1] == after[:-1] and before[-1] == shapes[flat][-1]


def _past_idle_transpose(value: Value) -> Value:
    return value.node.inputs[0] if value.node.op == "Transpose" and value.node.inputs[1].equals([0, 1, 2]) else value


def _is_swap(node: Node) -> bool:
    return node.op == "Transpose" and node.inputs[1].equals(_SWAP)


def _takes_last(node: Node) -> bool:
    if node.op != "StridedSlice" or node.definition.attr["shrink_axis_mask"].i != 1:
        return False
    return node.inputs[1].equals([-1])


def _is_zeros(value: Value) -> bool:
    array = value.node.inputs[1].array if value.node.op == "Fill" else value.array
    return value.node.op == "ZerosLike" or (array is not None and not array.any())


def _is_negative_test(condition: Value, ids: Value) -> bool:
    return condition.node.op == "Less" and condition.node.inputs[0] == ids and condition.node.inputs[1].equals(0)
