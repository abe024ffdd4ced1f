"""A program as the functions of an exported C header, in an object file that needs no library."""

import hashlib
from bisect import bisect_right
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from edgernn.artifact.program import Program
from edgernn.errors import EdgeRNNError
from edgernn.kernels.c_calls import KernelCaller, Status, copy_inputs, count_values, fail_if, fail_if_null
from edgernn.kernels.c_stream import CarryingStep, SlidingStep
from edgernn.kernels.code import BYTE, FLOAT, INT32, POINTER, VOID, Module
from edgernn.kernels.machine_code import emit_object_file
from edgernn.kernels.targets import Target

_MAX_WORKSPACE_BYTES = 2**31 - 1  # of the scratch memory or the state


@dataclass(frozen=True)
class SelfTest:
    inputs: list[np.ndarray]
    steps: int
    outputs: np.ndarray
    tolerances: np.ndarray
    """For each output of the program."""


@dataclass(frozen=True)
class Interface:
    name: str
    fewest_steps: int
    most_steps: int
    streams: bool
    """Whether the kernel can carry its state from one call to the next."""
    window: int | None
    """The length of the window that a stream slides, or None if it carries its state indefinitely."""
    input_limit: float
    """Values of the first input must have a smaller magnitude."""
    model_digest: str
    self_test: SelfTest


class ObjectFile:
    """The only dynamic length of `program` must have index 0."""

    def __init__(self, program: Program, target: Target, interface: Interface) -> None:
        self._program, self._interface, self._target = program, interface, target
        self._module = Module(target, _place)
        self._caller = caller = KernelCaller(self._module, program, interface.name, interface.input_limit)
        kernel, self._alignment = caller.kernel, 4 * target.lanes
        # Every sequence fits in `steps + spare_records` records.
        spare_records = max([0, *(steps.offset for steps in kernel.all_steps)])
        self._kernel_floats = kernel.state_floats + caller.count_scratch_floats(spare_records)
        copied = caller.input_nodes if caller.may_overwrite_input else []
        fixed_floats, floats_at_one = (sum(count_values(node, steps) for node in copied) for steps in (0, 1))
        self.scratch_bytes = 4 * (self._kernel_floats + fixed_floats) + self._alignment
        self.scratch_bytes_a_step = 4 * (kernel.record_floats + floats_at_one - fixed_floats)
        self.most_steps = self._compute_max_steps()
        test = interface.self_test
        self.self_test_stack_bytes = self.scratch_bytes + self.scratch_bytes_a_step * test.steps + test.outputs.nbytes
        self._write_self_test(self._write_run())
        self.state_bytes = self._write_stream()
        """None if the object has no functions for streaming."""
        self.versioned_symbols = self._write_versioned_symbols()
        """By function name, a second symbol that only this export defines. The header calls that one."""
        self.constant_bytes = self._module.constant_bytes
        self.content, self.code_bytes = emit_object_file(self._module)
        if "-none-" in target.triple:
            # GCC's own objects for bare boards lack this note, and its linker warns about them if ours has one.
            self.content = b".note.no-system".join(self.content.rsplit(b".note.GNU-stack", 1))

    def _compute_max_steps(self) -> int:
        """Return the longest sequence whose inputs, outputs and scratch memory fit in the target's ptrdiff_t."""
        buffers, max_bytes = self._caller.input_nodes + self._program.outputs, 2 ** (8 * self._target.pointer_bytes - 1)

        def is_too_large(steps: int) -> bool:
            scratch_bytes = self.scratch_bytes + self.scratch_bytes_a_step * steps
            total_bytes = scratch_bytes + 4 * sum(count_values(node, steps) for node in buffers)
            return scratch_bytes > _MAX_WORKSPACE_BYTES or total_bytes >= max_bytes

        candidates = range(self._interface.fewest_steps, self._interface.most_steps + 1)
        valid_count = bisect_right(candidates, False, key=is_too_large)
        if not valid_count:
            raise EdgeRNNError(f"the model needs more than 2 GiB for {candidates.start:,} timesteps; use a smaller one")
        return candidates[valid_count - 1]

    def _write_run(self) -> ir.Function:
        caller, count = self._caller, len(self._program.inputs)
        code = caller.define_function("run", INT32, [*[POINTER] * count, INT32, POINTER, POINTER])
        inputs, steps = [code.pointer(index) for index in range(count)], code.value(count)
        output, scratch = code.pointer(count + 1), code.pointer(count + 2)
        fail_if_null(code, [*inputs, output, scratch])
        fail_if(code, (steps < self._interface.fewest_steps) | (steps > self.most_steps), Status.BAD_LENGTH)
        steps = steps.cast("sext", self._module.index_type)
        sizes = [count_values(node, steps) for node in caller.input_nodes]
        scratch_bytes = steps * self.scratch_bytes_a_step + self.scratch_bytes
        caller.check_arguments(inputs, sizes, output, steps, scratch, scratch_bytes)
        state = (scratch.to(BYTE) + ((0 - scratch.address()) & (self._alignment - 1))).to(FLOAT)
        if caller.may_overwrite_input:
            inputs = copy_inputs(inputs, sizes, state + (steps * caller.kernel.record_floats + self._kernel_floats))
        caller.call_kernel(inputs, output, steps, state, state + caller.kernel.state_floats, code.index(0))
        fail_if(code, caller.has_nan_output(output, steps), Status.BAD_RESULT)
        code.builder.ret(INT32(Status.OK.value))
        return code.function

    def _write_stream(self) -> int | None:
        """Return the size of the state in bytes."""
        interface = self._interface
        step: CarryingStep | SlidingStep
        if interface.window:
            step = SlidingStep(self._caller, interface.window, interface.streams, interface.fewest_steps)
        elif interface.streams:
            step = CarryingStep(self._caller)
        else:
            return None
        if step.state_bytes > _MAX_WORKSPACE_BYTES:
            raise EdgeRNNError(f"the stream's state would take {step.state_bytes:,} bytes, and the limit is 2 GiB")
        step.write_functions()
        return step.state_bytes

    def _write_self_test(self, run: ir.Function) -> None:
        code, test = self._caller.define_function("self_test", INT32, []), self._interface.self_test
        actual = code.local(FLOAT, test.outputs.size)
        scratch = code.local(BYTE, self.scratch_bytes + self.scratch_bytes_a_step * test.steps)
        status = code.call(run, *map(code.constant, test.inputs), code.number(test.steps, INT32), actual, scratch)
        fail_if(code, status.equals(Status.BAD_RESULT), Status.WRONG_ANSWER)
        with code.when(status > Status.OK):
            code.builder.ret(status.raw)
        expected = code.constant(test.outputs)
        for node, tolerance in zip(self._program.outputs, test.tolerances):
            size = count_values(node, test.steps)
            with code.loop(size) as index:
                error = (actual + index).load() - (expected + index).load()
                fail_if(code, ~(error.intrinsic("fabs") <= float(tolerance)), Status.WRONG_ANSWER)
            actual, expected = actual + size, expected + size
        code.builder.ret(INT32(Status.OK.value))

    def _write_versioned_symbols(self) -> dict[str, str]:
        """The plain symbols remain for callers without a header, such as ctypes and WebAssembly."""
        interface, sizes = self._interface, (self.scratch_bytes, self.scratch_bytes_a_step, self.state_bytes)
        identity = repr((self._target, interface.model_digest, interface.window, sizes))
        suffix, symbols = hashlib.sha256(identity.encode()).hexdigest()[:12], {}
        for function in self._caller.public_functions:
            symbols[function.name] = symbol = f"{function.name}_export_{suffix}"
            code = self._module.function(symbol, function.ftype.return_type, function.ftype.args, is_public=True)
            result = code.builder.call(function, code.function.args, tail=True)
            if result.type == VOID:
                code.builder.ret_void()
            else:
                code.builder.ret(result)
        return symbols


def _place(module: Module, array: np.ndarray, is_large: bool) -> ir.Value:
    """As a constant of the object file, so that on a microcontroller it stays in flash."""
    data = array.tobytes()
    kind = ir.ArrayType(BYTE, len(data))
    variable = ir.GlobalVariable(module.ir, kind, module.ir.get_unique_name("weights"))
    variable.initializer = ir.FormattedConstant(BYTE, 'c"\\' + data.hex("\\") + '"')  # quicker than llvmlite's way
    variable.initializer.type = kind
    variable.linkage, variable.global_constant, variable.align = "private", True, max(4, 4 * module.target.lanes)
    variable.type = POINTER
    return variable
