"""A program as a built-in Python function from numpy arrays to numpy arrays.

Through ctypes, with numpy checking the input, a call would take several times as long as a small model does.
So the generated code checks and allocates for itself, by the stable C interfaces of Python and numpy.
"""

import ctypes
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from llvmlite import ir
from numpy._core._multiarray_umath import _ARRAY_API

from edgernn.artifact.operations import Node
from edgernn.artifact.program import Input, Program
from edgernn.kernels.batch import Batches, Call
from edgernn.kernels.calls import holds_bad_value, length_range, steps_done_after, without_denormals
from edgernn.kernels.code import BYTE, INT32, POINTER, VOID, Code, Module, Pointer, Value, element_type
from edgernn.kernels.frame import length_of

ENTRY = "entry"
FEWEST_STEPS, MOST_STEPS, MOST_WORK, STREAM_ROWS, STATES, STEPS_DONE = range(6)
"""The places in the array of settings that an entry is bound to. Work is rows times steps.
For whole sequences, the last three are 0."""

_PLAIN_ARRAY = 0x101  # numpy's flags for contiguous and aligned
_NEW_ARRAY = 93  # PyArray_New, in numpy's table of C functions
_CYCLES_WORTH_UNLOCKING = 10_000


def write_entry(module: Module, program: Program) -> Batches:
    """The entry takes one array, or a tuple of several, and returns None for input that it cannot run as it is."""
    batches = Batches(module, program)
    _Entry(module.function(ENTRY, POINTER, [POINTER, POINTER], is_public=True), program, batches)
    return batches


class _Array:
    """The fields of numpy's array struct."""

    def __init__(self, array: Pointer) -> None:
        index_type = array.code.module.index_type
        self._fields = (array.to(BYTE) + object.__basicsize__).to(POINTER)
        self.type = (self._fields + -1).follow()
        self._index_type = index_type

    def data(self, element: ir.Type) -> Pointer:
        return self._fields.follow(element)

    def size(self, axis: int) -> Value:
        return ((self._fields + 2).follow(self._index_type) + axis).load()

    def is_plain(self, dtype: np.dtype, rank: int) -> Value:
        has_rank = (self._fields + 1).to(INT32).load().equals(rank)
        has_dtype = (self._fields + 5).follow().address().equals(id(dtype))
        return has_rank & has_dtype & ((self._fields + 6).to(INT32).load() & _PLAIN_ARRAY).equals(_PLAIN_ARRAY)


class _Entry:
    def __init__(self, code: Code, program: Program, batches: Batches) -> None:
        self._code, self._program = code, program
        index_type = code.module.index_type
        self._declined = code.function.append_basic_block()
        self._settings = _Array(self._python("PyTuple_GetItem", code.pointer(0), 0)).data(index_type)
        self._lengths = code.local(index_type, len(program.inputs) + max(self._open_axes(), default=0))
        self._seen_axes: set[int] = set()
        given = [code.pointer(1)]
        if len(program.inputs) > 1:
            given = [self._python("PyTuple_GetItem", code.pointer(1), number) for number in range(len(program.inputs))]
        arrays = list(map(_Array, given))
        inputs = [self._checked(array, arrays[0], wanted) for array, wanted in zip(arrays, program.inputs)]
        rows, stream_rows = arrays[0].size(0), self._setting(STREAM_ROWS)
        shortest, longest = length_range(code, batches.single, self._lengths)
        self._require((shortest > 0) & (rows * longest <= self._setting(MOST_WORK)))
        self._require(stream_rows.equals(0) | stream_rows.equals(rows))

        results = [self._new_array(rows, node, shape) for node, shape in zip(program.outputs, program.output_shapes)]
        for number, result in enumerate(results):
            with self._out_of_memory_if_null(result):
                self._release(results[:number] + results[number + 1 :])
        outputs = [_Array(result).data(ir.FloatType()) for result in results]
        states, done = (self._settings + STATES).follow(), self._setting(STEPS_DONE)
        call = Call(inputs, outputs, rows, self._lengths, states, done)
        tiled, kernel_floats, floats = batches.scratch_floats(code, call)
        memory = self._python("PyMem_RawMalloc", floats * 4 + 63)
        with self._out_of_memory_if_null(memory):
            self._release(results)
        scratch = (memory.to(BYTE) + ((0 - memory.address()) & 63)).to(ir.FloatType())

        is_long = rows * longest > int(_CYCLES_WORTH_UNLOCKING / batches.step_cycles)
        with self._other_threads_running(is_long), without_denormals(code):
            batches.run(code, call, scratch, tiled, kernel_floats)
        self._python("PyMem_RawFree", memory, result=VOID)
        with code.when(stream_rows > 0):
            (self._settings + STEPS_DONE).store(steps_done_after(done, self._lengths.load()))
        code.builder.ret((results[0] if len(results) == 1 else self._list_of(results)).raw)

        code.builder.position_at_end(self._declined)
        none = self._object(None)
        self._python("Py_IncRef", none, result=VOID)
        code.builder.ret(none.raw)

    def _open_axes(self) -> list[int]:
        return [x.steps.base for x in self._program.inputs if x.steps and x.steps.base is not None]

    def _checked(self, array: _Array, first: _Array, wanted: Input) -> Pointer:
        dtype, steps = np.dtype(wanted.dtype), wanted.steps
        self._require(array.type.address().equals(id(np.ndarray)))
        self._require(array.is_plain(dtype, 1 + bool(steps) + len(wanted.shape)))
        fits = (array.size(0) > 0) & array.size(0).equals(first.size(0))
        for axis, size in enumerate(wanted.shape, 1 + bool(steps)):
            fits &= array.size(axis).equals(size)
        count = array.size(0) * math.prod(wanted.shape)
        if steps:
            length = array.size(1)
            if steps.base is not None and steps.base not in self._seen_axes:
                self._seen_axes.add(steps.base)
                (self._lengths + steps.base).store(length)
            is_allowed = (length >= self._setting(FEWEST_STEPS)) & (length <= self._setting(MOST_STEPS))
            fits, count = fits & is_allowed & length.equals(length_of(steps, self._lengths)), count * length
        self._require(fits)
        values = array.data(element_type(dtype))
        self._require(~holds_bad_value(self._code, wanted, values, count))
        return values

    def _new_array(self, rows: Value, node: Node, shape: list[int]) -> Pointer:
        code = self._code
        sizes = [rows, *([length_of(node.steps, self._lengths)] if node.steps else []), *shape]
        table = code.local(code.module.index_type, len(sizes))
        for axis, size in enumerate(sizes):
            (table + axis).store(size)
        rank, float32, zero = (code.number(n, INT32) for n in (len(sizes), np.dtype(np.float32).num, 0))
        null = self._at(0)
        arguments = (self._object(np.ndarray), rank, table, float32, null, null, zero, zero, null)
        return self._call(_numpy_function(_NEW_ARRAY), POINTER, *arguments)

    def _list_of(self, items: list[Pointer]) -> Pointer:
        result = self._python("PyList_New", len(items))
        with self._out_of_memory_if_null(result):
            self._release(items)
        for number, item in enumerate(items):
            self._python("PyList_SetItem", result, number, item, result=INT32)
        return result

    @contextmanager
    def _other_threads_running(self, condition: Value) -> Iterator[None]:
        saved = self._code.local(POINTER)
        with self._code.when(condition):
            saved.store(self._python("PyEval_SaveThread"))
        yield
        with self._code.when(condition):
            self._python("PyEval_RestoreThread", saved.follow(), result=VOID)

    @contextmanager
    def _out_of_memory_if_null(self, pointer: Pointer) -> Iterator[None]:
        with self._code.when(pointer.address().equals(0)):
            yield
            self._code.builder.ret(self._python("PyErr_NoMemory").raw)

    def _release(self, objects: list[Pointer]) -> None:
        for each in objects:
            self._python("Py_DecRef", each, result=VOID)  # it takes null too

    def _require(self, condition: Value) -> None:
        builder = self._code.builder
        going_on = builder.append_basic_block()
        builder.cbranch(condition.raw, going_on, self._declined)
        builder.position_at_end(going_on)

    def _setting(self, place: int) -> Value:
        return (self._settings + place).load()

    def _object(self, immortal: object) -> Pointer:
        return self._at(id(immortal))

    def _at(self, address: int) -> Pointer:
        return Pointer(self._code, self._code.index(address).raw.inttoptr(POINTER))

    def _python(self, name: str, *arguments: Value | Pointer | int, result: ir.Type = POINTER) -> Pointer:
        return self._call(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0, result, *arguments)

    def _call(self, address: int, result: ir.Type, *arguments: Value | Pointer | int) -> Pointer:
        code = self._code
        raw = [code.index(argument).raw if isinstance(argument, int) else argument.raw for argument in arguments]
        kind = ir.FunctionType(result, [argument.type for argument in raw])
        return Pointer(code, code.builder.call(code.builder.inttoptr(code.index(address).raw, kind.as_pointer()), raw))


def _numpy_function(number: int) -> int:
    """Numpy hands its C functions to extension modules as a table inside a capsule."""
    contents = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p)
    return int(contents(("PyCapsule_GetPointer", ctypes.pythonapi))(_ARRAY_API, None)[number])
