"""Compile a program into this process's memory. Nothing is written to disk."""

from collections.abc import Callable

import numpy as np
from llvmlite import ir

from edgernn.artifact.program import Program
from edgernn.kernels.code import POINTER, Module
from edgernn.kernels.machine_code import MachineCode
from edgernn.kernels.python_entry import ENTRY, write_entry
from edgernn.kernels.targets import Target, host

Entry = Callable[[object], np.ndarray | list[np.ndarray] | None]

_CACHE_LINE = 64


class CompiledProgram:
    def __init__(self, program: Program, target: Target | None = None) -> None:
        """Raises OSError if the system does not let a process run code that it has made."""
        self._constants: list[np.ndarray] = []
        module = Module(target or host(), self._place)
        batches = write_entry(module, program)
        self.state_floats, self.step_cycles = batches.single.state_floats, int(batches.step_cycles)
        self._machine_code = MachineCode(module, ENTRY, self._constants)

    def entry(self, settings: np.ndarray, keeping: object = None) -> Entry:
        """`settings` is laid out as python_entry.py says. The function keeps it, `keeping` and the code alive."""
        return self._machine_code.bind_function(settings, keeping)

    def _place(self, module: Module, array: np.ndarray, is_large: bool) -> ir.Value:
        if not (is_large and array.flags.c_contiguous and array.flags.aligned):
            copy = aligned_zeros(array.shape, array.dtype)
            copy[...] = array
            array = copy
        self._constants.append(array)
        return module.index_type(array.ctypes.data).inttoptr(POINTER)


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.zeros(size + 2 * _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)
