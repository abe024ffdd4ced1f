"""What every entry does around a kernel: check the input, size the scratch memory, and avoid denormals."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from operator import or_

import numpy as np
from llvmlite import ir

from edgernn.artifact.program import Input
from edgernn.kernels.code import BOOL, INT32, POINTER, VOID, Code, Index, Pointer, Value
from edgernn.kernels.frame import length_of
from edgernn.kernels.kernel import Kernel
from edgernn.kernels.maths import is_whole, to_float32

MAX_UNROLLED_VECTORS = 8
_X86_FLUSH_TO_ZERO, _ARM_FLUSH_TO_ZERO = 1 << 15, 1 << 24


def holds_bad_value(code: Code, given: Input, values: Pointer, count: Index, limit: float = np.inf) -> Value:
    """Whether any of `count` values is NaN, has a magnitude of `limit` or more, or is not an id."""
    dtype = np.dtype(given.dtype)
    if dtype.kind != "f" and given.id_count is None:
        return code.number(0, BOOL)

    def is_bad(stored: Value) -> Value:
        x = to_float32(stored, dtype)
        if given.id_count is None:
            return ~(x.intrinsic("fabs") < limit)
        is_in_range = (x >= 0.0) & (x < given.id_count)
        return ~(is_in_range & is_whole(x) if dtype.kind == "f" else is_in_range)

    return match_any(values, count, is_bad)


def match_any(values: Pointer, count: Index, predicate: Callable[[Value], Value]) -> Value:
    """Whether `predicate` holds for any of `count` values. `count` is at least 1."""
    code, lanes = values.code, values.code.module.target.lanes
    if isinstance(count, int) and count <= MAX_UNROLLED_VECTORS * (size := lanes if count >= lanes else 1):
        vectors = ((values + min(start, count - size)).load(size) for start in range(0, count, size))
        return reduce(or_, map(predicate, vectors)).any()
    found, count = code.local(BOOL), code.index(count)
    for size, condition in [(lanes, count >= lanes), (1, count < lanes)] if lanes > 1 else [(1, None)]:
        with code.when(condition):
            any_bad = [code.number(0, BOOL, size)]
            with code.loop((count + (size - 1)) // size, any_bad) as turn:  # the last vector overlaps the one before
                any_bad[0] = any_bad[0] | predicate((values + (turn * size).at_most(count - size)).load(size))
            found.store(any_bad[0].any())
    return found.load()


def length_range(code: Code, kernel: Kernel, lengths: Pointer) -> tuple[Value, Value]:
    """The shortest and the longest of the kernel's sequences. It can run only if none is empty."""
    shortest = longest = code.index(1)
    for steps in kernel.all_steps:
        length = length_of(steps, lengths)
        shortest, longest = shortest.at_most(length), longest.at_least(length)
    return shortest, longest


@contextmanager
def without_denormals(code: Code) -> Iterator[None]:
    """A state that decays towards zero would otherwise reach numbers that some processors take 100 cycles for."""
    architecture = code.module.target.architecture
    if architecture == "x86_64":
        saved, changed = code.local(INT32), code.local(INT32)
        code.intrinsic("llvm.x86.sse.stmxcsr", VOID, saved)
        changed.store(saved.load() | _X86_FLUSH_TO_ZERO)
        code.intrinsic("llvm.x86.sse.ldmxcsr", VOID, changed)
        yield
        code.intrinsic("llvm.x86.sse.ldmxcsr", VOID, saved)
    elif architecture in ("aarch64", "arm64"):
        mode = code.intrinsic("llvm.aarch64.get.fpcr", ir.IntType(64))
        code.intrinsic("llvm.aarch64.set.fpcr", VOID, mode | _ARM_FLUSH_TO_ZERO)
        yield
        code.intrinsic("llvm.aarch64.set.fpcr", VOID, mode)
    else:
        yield


def addresses(code: Code, pointers: list[Pointer]) -> Pointer:
    """A table of them on the stack."""
    table = code.local(POINTER, len(pointers))
    for number, pointer in enumerate(pointers):
        (table + number).store(pointer)
    return table


def steps_done_after(done: Value, steps: Value) -> Value:
    """As much of the count as a kernel reads: that it is not 0, and whether it is odd. So it never overflows."""
    return ((done + steps) & 1) + 2
