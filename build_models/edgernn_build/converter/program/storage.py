"""Write programs as JSON. A weight that an ONNX file already holds is not stored again, but pointed to."""

import itertools
import json
from dataclasses import asdict, fields

import numpy as np

from edgernn.artifact.operations import Node, Settings, in_order
from edgernn.artifact.program import Program, StoredArray, StoredOperation, StoredProgram

WEIGHTS = "program.bin"
_SEARCHED_FROM_BYTES = 256


class ProgramWriter:
    def __init__(self, graphs: dict[str, bytes]) -> None:
        self._graphs = graphs
        self._own = bytearray()
        self._programs: dict[str, bytes] = {}

    @property
    def files(self) -> dict[str, bytes]:
        return self._programs | {WEIGHTS: bytes(self._own)}

    def write(self, file: str, program: Program) -> None:
        computed = [node for node in in_order(program.outputs) if node.op != "input"]
        numbers = {node: number for number, node in enumerate(computed, len(program.inputs))}

        def numbered(nodes: tuple[Node, ...] | list[Node]) -> list[int]:
            return [numbers.get(node, node.settings.index) for node in nodes]

        operations = [self._operation(node, numbered(node.inputs)) for node in computed]
        content = asdict(
            StoredProgram(program.inputs, [], numbered(program.outputs), program.output_shapes, program.padding)
        )
        lines = ",\n".join(json.dumps(_without_defaults(operation)) for operation in operations)
        self._programs[file] = json.dumps(content).replace('"operations": []', f'"operations": [\n{lines}\n]').encode()

    def _operation(self, node: Node, inputs: list[int]) -> StoredOperation:
        if node.weights is None:
            return StoredOperation(node.op, inputs, node.settings)
        values, scales = node.weights.values, node.weights.scales
        if node.op == "product" and node.inputs[0].op == "window":  # ONNX keeps a convolution's taps apart
            taps = node.inputs[0].settings.size
            values = values.reshape(taps, -1, node.width) if len(values) % taps == 0 else values
        stored_scales = None if scales is None else self._stored(scales.astype(np.float32))
        return StoredOperation(node.op, inputs, node.settings, self._stored(values), stored_scales)

    def _stored(self, array: np.ndarray) -> StoredArray:
        def located(file: str, offset: int, order: tuple[int, ...]) -> StoredArray:
            shape = [array.shape[axis] for axis in order]
            return StoredArray(file, offset, array.dtype.name, shape, np.argsort(order).tolist())  # type: ignore[arg-type]

        orders = list(itertools.permutations(range(array.ndim)))
        for order in orders if array.nbytes >= _SEARCHED_FROM_BYTES else ():
            data = array.transpose(order).tobytes()
            for file, content in self._graphs.items():
                if (offset := content.find(data)) >= 0:
                    return located(file, offset, order)
        data = array.tobytes()
        if (offset := self._own.find(data)) < 0:
            offset = len(self._own)
            self._own += data + bytes(-len(data) % 4)
        return located(WEIGHTS, offset, orders[0])


def _without_defaults(operation: StoredOperation) -> dict[str, object]:
    settings, usual = operation.settings, Settings()
    changed = {
        f.name: getattr(settings, f.name)
        for f in fields(settings)
        if getattr(settings, f.name) != getattr(usual, f.name)
    }
    return {name: value for name, value in (asdict(operation) | {"settings": changed}).items() if value}
