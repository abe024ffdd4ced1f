"""Memory with an unreadable page right beside it, so that a stray access ends the process."""

import ctypes
import mmap

import numpy as np

PAGE = mmap.PAGESIZE


def guarded(shape, dtype, side, alignment=1):
    """An array of zeros that touches a guard page on its "start" or at its "end"."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    inner = -(-(size + alignment) // PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * PAGE), np.uint8)
    for page in (0, PAGE + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + page), ctypes.c_size_t(PAGE), 0) == 0
    start = PAGE if side == "start" else (PAGE + inner - size) // alignment * alignment
    return memory[start : start + size].view(dtype).reshape(shape)


def guarded_copy(array, side):
    copy = guarded(array.shape, array.dtype, side)
    copy[...] = array
    return copy


def guard_the_kernels(monkeypatch, side):
    """From now on, compiled programs get guarded weights, outputs and scratch memory."""
    from edgernn.kernels import in_process, python_entry

    alive = []

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
    def allocate(size):
        # The entry asks for 63 bytes more than it needs, to align what it gets.
        alive.append(guarded([size - 63], np.uint8, side, alignment=64))
        alive[-1][...] = 0xFF  # NaN, so that a read of what was never written shows
        return alive[-1].ctypes.data

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def free(_):
        alive.clear()

    @ctypes.CFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_int, ctypes.POINTER(ctypes.c_ssize_t))
    def new_array(_, rank, sizes):
        return guarded(sizes[:rank], np.float32, side)

    def place(self, module, array, is_large):
        self._constants.append(guarded_copy(array, side))
        return module.index_type(self._constants[-1].ctypes.data).inttoptr(in_process.POINTER)

    monkeypatch.setattr(ctypes.pythonapi, "PyMem_RawMalloc", allocate)
    monkeypatch.setattr(ctypes.pythonapi, "PyMem_RawFree", free)
    monkeypatch.setattr(python_entry, "_numpy_function", lambda _: ctypes.cast(new_array, ctypes.c_void_p).value)
    monkeypatch.setattr(in_process.CompiledProgram, "_place", place)
