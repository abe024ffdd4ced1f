"""The code that the exported C functions share: argument checks, the call of the kernel, and result checks."""

from collections.abc import Iterator, Sequence
from enum import IntEnum

import numpy as np
from llvmlite import ir

from edgernn.artifact.operations import Node, Steps
from edgernn.artifact.program import Program
from edgernn.kernels.calls import (
    MAX_UNROLLED_VECTORS,
    addresses,
    holds_bad_value,
    length_range,
    match_any,
    without_denormals,
)
from edgernn.kernels.code import INT32, Code, Index, Module, Pointer, Value, element_type
from edgernn.kernels.kernel import Kernel
from edgernn.kernels.targets import Layout


class Status(IntEnum):
    OK = 0
    BAD_LENGTH = 1
    BAD_VALUE = 2
    BAD_POINTER = 3
    WRONG_ANSWER = 4
    BAD_RESULT = 5


class KernelCaller:
    """Writes the calls of one kernel, whose only dynamic length is called `steps`."""

    def __init__(self, module: Module, program: Program, prefix: str, input_limit: float) -> None:
        self.module, self.program, self._prefix, self._input_limit = module, program, prefix, input_limit
        self.kernel = Kernel(module, program, Layout(module.target, 1), for_export=True)
        self.input_nodes = [spec.node(index) for index, spec in enumerate(program.inputs)]
        self.public_functions: list[ir.Function] = []
        schedule = self.kernel.schedule
        stage_indices = {id(stage): index for index, stage in enumerate(schedule.stages)}
        reads, writes = (
            [stage_indices[id(schedule.stage_of[node])] for node in schedule.nodes if node.op == op]
            for op in ("input", "output")
        )
        self.may_overwrite_input = max(reads, default=-1) >= min(writes)
        """Whether the kernel can write an output before it has read all inputs, which must then be copied first."""

    def define_function(self, name: str, result: ir.Type, arguments: list[ir.Type]) -> Code:
        code = self.module.function(f"{self._prefix}_{name}", result, arguments, is_public=True)
        self.public_functions.append(code.function)
        return code

    def count_scratch_floats(self, record_count: int) -> int:
        return self.kernel.fixed_floats + self.kernel.record_floats * record_count + self.kernel.slack_floats

    def check_arguments(
        self,
        inputs: list[Pointer],
        sizes: Sequence[Index],
        output: Pointer,
        steps: Index,
        work: Pointer,
        work_bytes: Index,
    ) -> None:
        """Return from the function if an argument is invalid. `work` is the scratch memory or the state."""
        code = output.code
        for buffer, size in zip([*inputs, output], [*sizes, self.count_output_floats(steps)]):
            distance = buffer.address() - work.address()
            fail_if(code, _is_below(distance, work_bytes) | _is_below(0 - distance, size * 4), Status.BAD_POINTER)
        for index, (spec, values, size) in enumerate(zip(self.program.inputs, inputs, sizes)):
            typed, limit = values.to(element_type(np.dtype(spec.dtype))), np.inf if index else self._input_limit
            fail_if(code, holds_bad_value(code, spec, typed, size, limit), Status.BAD_VALUE)

    def call_kernel(
        self, inputs: list[Pointer], output: Pointer, steps: Value, state: Pointer, scratch: Pointer, done: Value
    ) -> None:
        """The outputs lie one after another. Return from the function if a sequence inside the kernel is empty."""
        code, outputs = output.code, [output]
        for node in self.program.outputs[:-1]:
            outputs.append(outputs[-1] + count_values(node, steps))
        lengths = code.local(steps.element)
        lengths.store(steps)
        fail_if(code, length_range(code, self.kernel, lengths)[0] < 1, Status.BAD_LENGTH)
        tables = addresses(code, inputs), addresses(code, outputs), lengths
        with without_denormals(code):
            code.call(self.kernel.function, *tables, state, scratch, done, 1)

    def count_output_floats(self, steps: Index) -> Index:
        return sum(count_values(node, steps) for node in self.program.outputs)

    def has_nan_output(self, output: Pointer, steps: Index) -> Value:
        """Infinity is a valid output, for example as a log-probability."""
        return match_any(output, self.count_output_floats(steps), lambda x: ~x.equals(x))


def compute_length[T: (int, Index)](length: Steps | None, steps: T) -> T | int:
    if length is None:
        return 1
    return length.fixed or (steps + length.offset) // length.stride


def count_values[T: (int, Index)](node: Node, steps: T) -> T | int:
    return compute_length(node.steps, steps) * node.width


def copy_inputs(inputs: list[Pointer], sizes: Sequence[Index], buffer: Pointer) -> list[Pointer]:
    """Copy the inputs into `buffer`, one after another, and return their new addresses."""
    copies = []
    for values, size in zip(inputs, sizes):
        copy_words(values, buffer, size)
        copies.append(buffer)
        buffer += size
    return copies


def copy_words(source: Pointer, target: Pointer, count: Index) -> None:
    """Copy 32-bit words in ascending order, so `target` may overlap `source` from below."""
    code, lanes = source.code, source.code.module.target.lanes
    source, target, vector_count = source.to(INT32), target.to(INT32), count // lanes
    for index in _iterate(code, vector_count):
        (target + index * lanes).store((source + index * lanes).load(lanes))
    start = vector_count * lanes
    for index in _iterate(code, count - start):
        (target + start + index).store((source + start + index).load())


def _iterate(code: Code, count: Index) -> Iterator[Index]:
    """Like `Code.each`, for a count that may be 0."""
    with code.when(count > 0 if isinstance(count, Value) else None):
        yield from code.each(count, MAX_UNROLLED_VECTORS)


def fail_if(code: Code, condition: Value, status: Status) -> None:
    with code.when(condition):
        code.builder.ret(INT32(status.value))


def fail_if_null(code: Code, pointers: list[Pointer]) -> None:
    for pointer in pointers:
        fail_if(code, pointer.address().equals(0), Status.BAD_POINTER)


def _is_below(first: Value, second: Index) -> Value:
    """Compare as unsigned integers."""
    return Value(first.code, first.code.builder.icmp_unsigned("<", first.raw, first.like(second).raw))
