"""Recognise the operations of a TextVectorization layer in a saved graph, and make the layer again."""

from edgernn_build.backend import keras
from edgernn_build.converter.loading.saved_model.graph import Node, Value, nodes_behind
from edgernn_build.errors import ConversionError

_PUNCTUATION = rb'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']'
_STANDARDIZATIONS = {
    (): None,
    ("StringLower",): "lower",
    ("StaticRegexReplace",): "strip_punctuation",
    ("StringLower", "StaticRegexReplace"): "lower_and_strip_punctuation",
}
_OTHER = "its graph reads text otherwise than Keras's own TextVectorization of words; save the model as a .keras file"


def vectorization_of(text: Value, outputs: list[Value]) -> tuple[keras.layers.TextVectorization, Value]:
    """The layer, and the value in the graph that it gives: the padded ids."""
    nodes = [node for node in nodes_behind(outputs) if node.op in ("RaggedTensorToTensor", "Pad")]
    dense = [node for node in nodes if node.op != "Pad" and text.node in nodes_behind([Value(node)])]
    lookups = [node for each in dense for node in nodes_behind([Value(each)]) if node.op == "LookupTableFindV2"]
    if len(dense) != 1 or len(lookups) != 1:
        raise ConversionError(_OTHER)
    table, words, unknown_id = lookups[0].inputs
    split = words.node
    is_by_whitespace = split.op == "StringSplitV2" and split.inputs[1].array == b""
    if not is_by_whitespace or table.node.words is None or unknown_id.array != 1:
        raise ConversionError(_OTHER)
    steps = [node for node in nodes_behind(split.inputs[:1]) if node.op not in ("Input", "Squeeze")]
    kinds = tuple(node.op for node in steps)
    if kinds not in _STANDARDIZATIONS or not all(map(_is_keras_own, steps)):
        raise ConversionError(_OTHER)
    ids, length = _padded(dense[0], nodes)
    layer = keras.layers.TextVectorization(standardize=_STANDARDIZATIONS[kinds], output_sequence_length=length)
    layer.set_vocabulary(table.node.words)
    return layer, ids


def _is_keras_own(step: Node) -> bool:
    settings = step.definition.attr
    if step.op == "StringLower":
        return not settings["encoding"].s
    return bool(settings["pattern"].s == _PUNCTUATION and not settings["rewrite"].s)


def _padded(dense: Node, nodes: list[Node]) -> tuple[Value, int | None]:
    """Some releases cut and pad the ids to their length after making them dense, and others only as they do."""
    for pad in (node for node in nodes if node.op == "Pad" and node.inputs[1].array is None):
        cut = pad.inputs[0].node
        if cut.op == "StridedSlice" and cut.inputs[0].node is dense and (ends := cut.inputs[2].array) is not None:
            return Value(pad), int(ends[-1])
    shape = dense.inputs[0].array
    return Value(dense), int(shape[1]) if shape is not None and shape.size == 2 and shape[1] > 0 else None
