"""Turn LLVM IR into machine code, and own the LLVM objects behind it.

llvmlite disposes each object from its own `__del__`. The cycle collector calls finalizers in arbitrary order, so it
could dispose a context before the engine that uses it, or unmap code that an application's finalizer still calls.
No LLVM object with a dependency is therefore left to the collector.
"""

import ctypes
import sys
from collections.abc import Callable
from contextlib import ExitStack

import llvmlite.binding as llvm
import numpy as np

from edgernn.kernels.code import Module
from edgernn.kernels.llvm_lock import lock_llvm, schedule_disposal

_METH_O = 8  # CPython's calling convention for a function of one argument


class _PyMethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_create_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_PyMethodDef), ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_untrack_object = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))


class MachineCode:
    """The sole owner of a JIT-compiled module: its code, its constants and its LLVM objects.

    It is not tracked by the cycle collector, so only a reference count of zero finalizes it. Each function from
    `bind_function` holds a reference, which the collector releases only after it has run every finalizer in a cycle.
    Nothing that it references may refer back to it, because that cycle would never be collected.
    """

    __slots__ = ("_constants", "_llvm_objects", "_method_definition")

    def __init__(self, module: Module, function_name: str, constants: list[np.ndarray]) -> None:
        """`constants` are the arrays whose addresses `module` embeds. Raises OSError if the system forbids a JIT."""
        _untrack_object(self)
        self._constants, self._llvm_objects = constants, ExitStack()
        assembly = str(module.ir)  # outside the lock, because its allocations trigger collections
        with lock_llvm():
            llvm.check_jit_execution()
            parsed = _parse_module(assembly, self._llvm_objects)
            machine = self._llvm_objects.enter_context(module.target.machine(is_in_process=True))
            engine = self._llvm_objects.enter_context(llvm.create_mcjit_compiler(parsed, machine))
            engine.finalize_object()
            self._method_definition = _PyMethodDef(b"kernel", engine.get_function_address(function_name), _METH_O)

    def bind_function[Result](self, *bound_values: object) -> Callable[[object], Result]:
        """Return the code as a built-in function whose `self` is a tuple that starts with `bound_values`."""
        function: Callable[[object], Result] = _create_builtin(self._method_definition, (*bound_values, self), None)
        return function

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At interpreter shutdown module globals may be cleared, and a frozen daemon thread may hold llvmlite's lock.
        if not is_finalizing():
            schedule_disposal(self._llvm_objects)


def emit_object_file(module: Module) -> tuple[bytes, int]:
    """Return a relocatable object file for the module's target, and the size of its code sections in bytes."""
    assembly = str(module.ir)
    with lock_llvm(), ExitStack() as llvm_objects:
        machine = llvm_objects.enter_context(module.target.machine(is_in_process=False))
        content: bytes = machine.emit_object(_parse_module(assembly, llvm_objects))
        object_file = llvm_objects.enter_context(llvm.ObjectFileRef.from_data(content))
        return content, sum(section.size() for section in object_file.sections() if section.is_text())


def _parse_module(assembly: str, llvm_objects: ExitStack) -> llvm.ModuleRef:
    """Parse into a private context, so that closing `llvm_objects` frees the module's types and constants too."""
    context = llvm_objects.enter_context(llvm.create_context())
    return llvm_objects.enter_context(llvm.parse_assembly(assembly, context))
