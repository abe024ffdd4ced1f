"""The exported C functions that stream: NAME_reset, NAME_step and NAME_is_ready.

A state consists of a header, the saved inputs, and then a vector-aligned area: the kernel's state, followed by the
temporary memory of one step, so that a step takes little of the stack.
"""

from abc import ABC, abstractmethod
from itertools import accumulate

import numpy as np

from edgernn.artifact.state_inputs import find_state_inputs
from edgernn.kernels.c_calls import (
    KernelCaller,
    Status,
    compute_length,
    copy_inputs,
    copy_words,
    count_values,
    fail_if,
    fail_if_null,
)
from edgernn.kernels.calls import match_any, steps_done_after
from edgernn.kernels.code import BOOL, INT32, POINTER, VOID, Pointer, Value
from edgernn.kernels.memory import Memory

STATE_HEADER_WORDS = 2
"""The stream's progress, which is 0 after a reset, and the offset that aligned the kernel's state."""
_COUNT_SHIFT = 2  # the progress of a window holds its timestep count above the two bits of `steps_done_after`
_MAX_CHUNK_FLOATS = 4096  # of records that a window keeps to run several timesteps in one call of the kernel


class _Step(ABC):
    def __init__(
        self, caller: KernelCaller, input_sizes: list[int], saved_sizes: list[int], chunk_length: int, extra_floats: int
    ) -> None:
        """`input_sizes` are those of one call. `extra_floats` of temporary memory follow the kernel's scratch."""
        kernel, self._lanes = caller.kernel, caller.module.target.lanes
        self._caller, self._input_sizes = caller, input_sizes
        *self._saved_offsets, self._aligned_offset = accumulate(saved_sizes, initial=STATE_HEADER_WORDS)
        record_count = max((compute_length(length, chunk_length) for length in kernel.all_steps), default=0)
        self._extra_offset = kernel.state_floats + caller.count_scratch_floats(record_count)
        self.state_bytes = 4 * (self._aligned_offset + self._lanes - 1 + self._extra_offset + extra_floats)

    def write_functions(self) -> None:
        caller = self._caller
        code = caller.define_function("reset", VOID, [POINTER])
        with code.when(~code.pointer(0).address().equals(0)):
            for word in range(STATE_HEADER_WORDS):
                (code.pointer(0, INT32) + word).store(0)
        code.builder.ret_void()

        code = caller.define_function("is_ready", INT32, [POINTER])
        with code.when(code.pointer(0).address().equals(0)):
            code.builder.ret(INT32(0))
        code.builder.ret(self._is_ready(code.pointer(0, INT32).load()).cast("zext", INT32).raw)

        argument_count = len(self._input_sizes) + 2
        code = caller.define_function("step", INT32, [POINTER] * argument_count)
        header, *inputs, output = map(code.pointer, range(argument_count))
        fail_if_null(code, [header, *inputs, output])
        caller.check_arguments(inputs, self._input_sizes, output, 1, header, self.state_bytes)
        saved_inputs = [header + offset for offset in self._saved_offsets]
        self._write_step(header.to(INT32), saved_inputs, self._align_state(header), inputs, output)
        code.builder.ret(INT32(Status.OK.value))

    @abstractmethod
    def _is_ready(self, progress: Value) -> Value: ...

    @abstractmethod
    def _write_step(
        self, progress: Pointer, saved_inputs: list[Pointer], state: Pointer, inputs: list[Pointer], output: Pointer
    ) -> None: ...

    def _has_bad_result(self, state: Pointer, output: Pointer) -> Value:
        """An infinite state would make every later result NaN. The lanes that pad a state may hold anything."""
        kernel = self._caller.kernel
        memory = Memory(kernel.schedule, kernel.layout, state_alignment=self._lanes)
        is_bad = self._caller.has_nan_output(output, 1)
        for node in kernel.schedule.states:
            values = state + memory.home(node).offset
            is_bad |= match_any(values, node.width, lambda x: ~(x.intrinsic("fabs") < np.inf))
        return is_bad

    def _align_state(self, header: Pointer) -> Pointer:
        """C cannot promise a vector's alignment, and a state may be copied to another address between steps."""
        code, floats, count = header.code, header + self._aligned_offset, self._caller.kernel.state_floats
        if self._lanes == 1 or count == 0:
            return floats
        recorded = header.to(INT32) + 1
        old = recorded.load().cast("zext", code.module.index_type) & (self._lanes - 1)
        new = ((0 - floats.address()) >> 2) & (self._lanes - 1)
        with code.when(~old.equals(new)):
            with code.loop(count) as iteration:
                index = (new > old).choose(count - 1 - iteration, iteration)
                (floats + (new + index)).store((floats + (old + index)).load())
            recorded.store(new.cast("trunc", INT32))
        return floats + new


class CarryingStep(_Step):
    """Carries the state indefinitely. It saves the inputs that set the initial state, to detect a change."""

    def __init__(self, caller: KernelCaller) -> None:
        self._state_inputs = find_state_inputs(caller.program)
        self._copies_inputs = caller.may_overwrite_input or bool(self._state_inputs.indices)
        sizes = [count_values(node, 1) for node in caller.input_nodes]
        extra_floats = caller.kernel.state_floats + sum(sizes) * self._copies_inputs
        super().__init__(caller, sizes, [sizes[index] for index in self._state_inputs.indices], 1, extra_floats)

    def _is_ready(self, progress: Value) -> Value:
        return ~progress.equals(0)

    def _write_step(
        self, progress: Pointer, saved_inputs: list[Pointer], state: Pointer, inputs: list[Pointer], output: Pointer
    ) -> None:
        code, sizes, state_floats = state.code, self._input_sizes, self._caller.kernel.state_floats
        done, backup = progress.load().cast("zext", code.module.index_type), state + self._extra_offset
        for index, saved in zip(self._state_inputs.indices, saved_inputs):
            is_changed = _compare_words(inputs[index], saved, sizes[index])
            if self._state_inputs.are_complete_state:
                done = is_changed.choose(code.index(0), done)
            else:
                fail_if(code, is_changed & ~done.equals(0), Status.BAD_VALUE)
        if self._copies_inputs:
            inputs = copy_inputs(inputs, sizes, backup + state_floats)
        copy_words(state, backup, state_floats)
        self._caller.call_kernel(inputs, output, code.index(1), state, state + state_floats, done)
        with code.when(self._has_bad_result(state, output)):
            copy_words(backup, state, state_floats)
            code.builder.ret(INT32(Status.BAD_RESULT.value))
        for index, saved in zip(self._state_inputs.indices, saved_inputs):
            copy_words(inputs[index], saved, sizes[index])
        progress.store(steps_done_after(done, code.index(1)).cast("trunc", INT32))


class SlidingStep(_Step):
    """Saves the last `length` timesteps, and runs them from the initial state.

    While the window fills, the kernel's state is that of the saved timesteps, so only the new one is run. An input
    without timesteps applies to the whole window.
    """

    def __init__(self, caller: KernelCaller, length: int, can_carry_state: bool, min_steps: int) -> None:
        program, record_floats = caller.program, caller.kernel.record_floats
        self._length, self._min_length = length, 1 if can_carry_state else min_steps
        self._is_incremental = can_carry_state and all(spec.steps for spec in program.inputs)
        self._chunk_length = length
        if can_carry_state and any(output.steps and not output.steps.fixed for output in program.outputs):
            self._chunk_length = 1  # the output buffer holds one timestep
        elif can_carry_state and record_floats:
            max_floats = _MAX_CHUNK_FLOATS if caller.module.target.cache_bytes else 0
            self._chunk_length = min(length, max(1, max_floats // record_floats))
        self._strides = [node.width if node.steps else 0 for node in caller.input_nodes]
        sizes = [node.width for node in caller.input_nodes]
        saved_sizes = [size + stride * (length - 1) for size, stride in zip(sizes, self._strides)]
        super().__init__(caller, sizes, saved_sizes, self._chunk_length, extra_floats=0)

    def _is_ready(self, progress: Value) -> Value:
        return progress >> _COUNT_SHIFT >= self._length

    def _write_step(
        self, progress: Pointer, saved_inputs: list[Pointer], state: Pointer, inputs: list[Pointer], output: Pointer
    ) -> None:
        code, caller, length, chunk_length = state.code, self._caller, self._length, self._chunk_length
        word = progress.load().cast("sext", code.module.index_type)
        old_count = (word >> _COUNT_SHIFT).at_least(0).at_most(length)
        done = word & ((1 << _COUNT_SHIFT) - 1) if self._is_incremental else code.index(0)
        new_index = old_count.at_most(length - 1)
        count, start = new_index + 1, done.equals(0).choose(code.index(0), new_index)
        for values, saved, size, stride in zip(inputs, saved_inputs, self._input_sizes, self._strides):
            copy_words(values, saved + new_index * stride, size)

        with code.when(count >= self._min_length):
            with code.loop((count - start + (chunk_length - 1)) // chunk_length) as chunk_index:
                offset = chunk_index * chunk_length
                chunk = [saved + (start + offset) * stride for saved, stride in zip(saved_inputs, self._strides)]
                steps = (count - start - offset).at_most(chunk_length)
                caller.call_kernel(chunk, output, steps, state, state + caller.kernel.state_floats, done + offset)
            with code.when(self._has_bad_result(state, output)):
                progress.store((old_count << _COUNT_SHIFT).cast("trunc", INT32))  # the next step reruns the window
                code.builder.ret(INT32(Status.BAD_RESULT.value))
        if self._min_length > 1:
            with code.when(count < self._min_length), code.loop(caller.count_output_floats(1)) as index:
                (output + index).store(0)

        with code.when(count.equals(length)):  # drop the oldest timestep, which no later window contains
            for saved, stride in zip(saved_inputs, self._strides):
                copy_words(saved + stride, saved, stride * (length - 1))
        new_done = (count < length).choose(steps_done_after(done, count - start), 0)
        progress.store((count << _COUNT_SHIFT | new_done).cast("trunc", INT32))


def _compare_words(first: Pointer, second: Pointer, count: int) -> Value:
    """Return whether any of `count` 32-bit words differ."""
    code = first.code
    differs = [code.number(0, BOOL)]
    with code.loop(count, differs) as index:
        differs[0] |= ~(first.to(INT32) + index).load().equals((second.to(INT32) + index).load())
    return differs[0]
