"""Make a Keras model of a SavedModel's serving graph, for folders that hold no config that can be rebuilt.

Loops become recurrent layers and lookups become embeddings, so that they convert as those do. The rest stays
TensorFlow's arithmetic.
"""

import re
from typing import Any

import numpy as np

from edgernn_build.backend import keras, tf
from edgernn_build.converter.loading.saved_model.folder import Folder
from edgernn_build.converter.loading.saved_model.graph import (
    Library,
    Node,
    Value,
    constant,
    evaluate,
    nodes_behind,
)
from edgernn_build.converter.loading.saved_model.rewriter import Rewriter
from edgernn_build.converter.loading.saved_model.text import vectorization_of
from edgernn_build.converter.loading.saved_weights import check_finite
from edgernn_build.errors import ConversionError

_SAMPLE_STEPS = 32


class SavedGraph(keras.layers.Layer):
    def __init__(self, inputs: list[Value], outputs: list[Value], parts: list[keras.Layer]) -> None:
        super().__init__(name="saved_graph")
        self.parts = parts
        stored = [Value(node) for node in nodes_behind(outputs) if node.op == "Weight"]
        self.stored = [self._weight(value.array) for value in stored]
        self._evaluate = lambda tensors: evaluate(outputs, dict(zip([*inputs, *stored], tensors)))
        self.built = True

    def _weight(self, array: Any) -> keras.Variable:
        weight = self.add_weight(array.shape, "zeros", array.dtype.name, autocast=False)
        weight.assign(array)
        return weight

    def call(self, inputs: list[Any]) -> list[Any]:
        return self._evaluate([*inputs, *(tf.convert_to_tensor(weight) for weight in self.stored)])


def model_of_graph(folder: Folder) -> keras.Model:
    signature = _signature(folder)
    inputs = {name: signature.inputs[name] for name in sorted(signature.inputs, key=_in_counting_order)}
    if any(x.tensor_shape.unknown_rank or not x.name for x in inputs.values()):
        raise ConversionError("its graph takes a sparse or ragged tensor, or one of any rank; export it on dense ones")
    library = Library(folder.graph.graph_def.library.function)
    given = {x.name.partition(":")[0]: Value(Node("Input")) for x in inputs.values()}
    names = sorted(signature.outputs, key=_in_counting_order)
    outputs = _serving_outputs(folder, library, given, [signature.outputs[name].name for name in names])
    declared = [
        keras.Input(tf.TensorShape(x.tensor_shape).as_list()[1:], dtype=tf.as_dtype(x.dtype).name, name=name)
        for name, x in inputs.items()
    ]
    starts = dict(_numbers_from(value, x, outputs) for value, x in zip(given.values(), declared))
    rows = tf.TensorShape(next(iter(inputs.values())).tensor_shape)[0]
    sample = {value: _sample(x, rows) for value, x in starts.items()}
    rewriter = Rewriter(library, outputs, sample)
    layer = SavedGraph(list(starts), rewriter.outputs, rewriter.layers)
    results = layer(list(starts.values()))
    for ours, saved in zip(layer(list(sample.values())), rewriter.saved_outputs):
        if ours.shape != saved.shape or not np.allclose(ours, saved, 1e-3, 1e-4 * np.abs(saved).max(), equal_nan=True):
            raise ConversionError("its loops are not recurrent layers as Keras writes them; save it as a .keras file")
    if len(names) > 1 and not all(re.fullmatch(r"output_\d+", name) for name in names):
        results = dict(zip(names, results))
    return keras.Model(declared[0] if len(declared) == 1 else declared, results[0] if len(names) == 1 else results)


def _numbers_from(value: Value, declared: keras.KerasTensor, outputs: list[Value]) -> tuple[Value, keras.KerasTensor]:
    """Where the arithmetic begins, in the graph and in Keras. For a text, that is at its ids."""
    if declared.dtype != "string":
        return value, declared
    vectorization, ids = vectorization_of(value, outputs)
    start = Value(Node("Input"))
    # The graph's ids are int64, and the converter hands a model int32 ones.
    ids.node.op, ids.node.inputs, ids.node.run = "Computed", [start], lambda given: [tf.cast(given, tf.int64)]
    return start, vectorization(declared)


def _signature(folder: Folder) -> Any:
    signatures = {name: each for name, each in folder.graph.signature_def.items() if not name.startswith("__")}
    if "serving_default" not in signatures and len(signatures) != 1:
        raise ConversionError("it has no serving_default signature; export it with one, or save a .keras file")
    return signatures.get("serving_default") or next(iter(signatures.values()))


def _serving_outputs(folder: Folder, library: Library, given: dict[str, Value], tensors: list[str]) -> list[Value]:
    """A signature is one call of a function, on its inputs and then on what it captured."""
    call = folder.nodes[tensors[0].partition(":")[0]]
    function = call.attr["f"].func.name
    captured = folder.captured(function)
    arguments = [given[name] for name in call.input[: len(call.input) - len(captured)]]
    for value in captured:
        if isinstance(value, np.ndarray):
            check_finite(value, "it")
            arguments.append(constant(value, "Weight" if value.dtype.kind == "f" else "Const"))
        else:
            arguments.append(Value(Node("LookupTable", words=value)))
    results = library.inline(function, arguments)
    return [results[int(tensor.partition(":")[2])] for tensor in tensors]


def _sample(declared: keras.KerasTensor, rows: int | None) -> Any:
    """Ones and zeros, which serve as ids and as readings. Some whole steps are zero, as padding is."""
    shape = (rows or 3, *(size or _SAMPLE_STEPS for size in declared.shape[1:]))
    random = np.random.default_rng(0)
    kept = random.random(shape[:2] + (1,) * len(shape[2:])) < 0.8
    return tf.constant(((random.random(shape) < 0.8) & kept).astype(declared.dtype))


def _in_counting_order(name: str) -> list[str]:
    return [part.zfill(9) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
