"""The most multiply-adds that one core can do: a loop of nothing else, on values in registers."""

import ctypes
from collections.abc import Callable

import llvmlite.binding as llvm

from edgernn.kernels.code import POINTER, VOID, Module
from edgernn.kernels.maths import multiply_add
from edgernn.kernels.targets import host

_TURNS, _SUMS = 1_000_000, 12


def peak_loop() -> tuple[Callable[[object], object], int]:
    """A call to time beside the others, and its multiply-adds."""
    target = host()
    module = Module(target, place=lambda *_: None)
    code = module.function("peak", VOID, [POINTER], is_public=True)
    memory, lanes = code.pointer(0), target.lanes
    factor, *sums = ((memory + number * lanes).load(lanes) for number in range(1 + _SUMS))
    with code.loop(_TURNS, sums):
        sums[:] = [multiply_add(factor, factor, total) for total in sums]
    for number, total in enumerate(sums, 1):
        (memory + number * lanes).store(total)
    code.builder.ret_void()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module.ir)), target.machine(is_in_process=True))
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("peak"))
    values = (ctypes.c_float * ((1 + _SUMS) * lanes))(*[0.3] * lanes)
    return lambda _, keeping=engine: function(values), _TURNS * _SUMS * lanes
