"""Read a pickle or joblib file as plain data.

A pickle is a program for a small stack machine. Python's own machine imports and calls whatever the program
names, so it is not used. This one builds only strings, numbers, lists, dicts and inert records of calls.
"""

import io
import pickletools
import re
from typing import Any

import numpy as np

from edgernn_build.converter.loading.companions import stand_ins
from edgernn_build.converter.loading.companions.plain_data import convert_to_plain_data
from edgernn_build.converter.loading.companions.stand_ins import CONTAINER_COST, Budget, Call, Name, Refusal

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLE_SIZES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_CONTAINER_OPCODES = {
    *("EMPTY_LIST", "LIST", "EMPTY_DICT", "DICT", "EMPTY_SET", "FROZENSET", "TUPLE", *_TUPLE_SIZES),
    *("REDUCE", "NEWOBJ", "NEWOBJ_EX", "GLOBAL", "STACK_GLOBAL", "MARK"),
}
_MAX_MEMO_SIZE = 2_000_000
_SET = Name("builtins", "set")
_JOBLIB_ARRAY = re.compile(r"(sklearn\.externals\.)?joblib\.numpy_pickle\.NumpyArrayWrapper")


def read_pickle(stream: io.BytesIO, budget: Budget) -> Any:
    """Raises Refusal for what is not allowed, and ValueError for a damaged file."""
    try:
        return convert_to_plain_data(_Machine(stream, Budget(), is_nested=False).run(), budget)
    except IndexError, KeyError, TypeError, AttributeError, OverflowError, DeprecationWarning:
        raise ValueError("its instructions do not fit together") from None


class _Machine:
    def __init__(self, stream: io.BytesIO, budget: Budget, is_nested: bool) -> None:
        self._stream, self._budget, self._is_nested = stream, budget, is_nested
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def run(self) -> Any:
        for opcode, argument, _ in pickletools.genops(self._stream):
            self._budget.spend(CONTAINER_COST if opcode.name in _CONTAINER_OPCODES else 1)
            if opcode.name in _LITERALS:
                self._stack.append(argument)
            else:
                self._step(opcode.name, argument)
        return self._stack.pop()

    def _step(self, name: str, argument: Any) -> None:
        stack = self._stack
        match name:
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT" | "PUT":
                key = len(self._memo) if name == "MEMOIZE" else stand_ins.key(argument)
                self._memo[key] = stack[-1]
                if len(self._memo) > _MAX_MEMO_SIZE:
                    raise Refusal(f"it holds over {_MAX_MEMO_SIZE:,} objects")
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(self._memo[argument])
            case "MARK":
                self._marks.append(len(stack))
            case "NONE" | "NEWTRUE" | "NEWFALSE" | "EMPTY_TUPLE":
                stack.append(_CONSTANTS[name])
            case "STRING" | "BINSTRING" | "SHORT_BINSTRING":  # Python 2's, which may be text or an array's bytes
                stack.append(argument.encode("latin-1").decode("utf-8", "surrogateescape"))
            case "EMPTY_LIST" | "LIST":
                stack.append(self._since_mark() if name == "LIST" else [])
            case "EMPTY_DICT" | "DICT":
                stack.append(_dict_of(self._since_mark()) if name == "DICT" else {})
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._since_mark() if name == "TUPLE" else self._top(_TUPLE_SIZES[name])))
            case "APPEND" | "APPENDS":
                items = self._top(1) if name == "APPEND" else self._since_mark()
                if type(stack[-1]) is not Call:  # no supported class is a subclass of list
                    list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._top(2) if name == "SETITEM" else self._since_mark()
                dict.update(stack[-1].items if type(stack[-1]) is Call else stack[-1], _dict_of(items))
            case "GLOBAL" | "STACK_GLOBAL":
                stack.append(_create_name(*(argument.split(" ", 1) if name == "GLOBAL" else self._top(2))))
            case "INST":
                raise stand_ins.create_unsupported_error(_create_name(*argument.split(" ", 1)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                callee, arguments, *_ = self._top(3 if name == "NEWOBJ_EX" else 2)
                stack.append(_create_call(callee, arguments))
            case "BUILD":
                self._assign_state(*self._top(2))
            case "EMPTY_SET":
                stack.append(Call(_SET, ()))
            case "FROZENSET":
                stack.append(Call(_SET, (self._since_mark(),)))
            case "ADDITEMS" | "POP_MARK":  # a set's elements are never read
                self._since_mark()
            case "POP":
                stack.pop()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise Refusal(f"it uses the pickle instruction {name}, which plain data does not need")

    def _top(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _since_mark(self) -> list[Any]:
        start = self._marks.pop()
        items = self._stack[start:]
        del self._stack[start:]
        return items

    def _assign_state(self, target: object, state: Any) -> None:
        if type(target) is not Call:
            raise ValueError("it assigns a state to a value that is not an object")
        if _JOBLIB_ARRAY.fullmatch(str(target.callee)):
            self._stack.append(self._read_joblib_array(state))
        else:
            target.state = state
            self._stack.append(target)

    def _read_joblib_array(self, state: dict[str, Any]) -> object:
        """joblib writes an array's bytes into the middle of the pickle, or else a second pickle of its objects."""
        dtype = convert_to_plain_data(state["dtype"], self._budget)
        if not isinstance(dtype, np.dtype):
            raise ValueError("an array has no type")
        if dtype.hasobject:
            if self._is_nested:
                raise ValueError("an array lies inside another")
            return _Machine(self._stream, self._budget, is_nested=True).run()
        if state.get("numpy_array_alignment_bytes") is not None:
            self._stream.read(self._stream.read(1)[0])
        data = self._stream.read(stand_ins.element_count(state["shape"], self._budget) * dtype.itemsize)
        return stand_ins.array_values(dtype, state["shape"], state["order"] == "F", data, self._budget)


def _create_name(module: object, name: object) -> Name:
    if type(module) is not str or type(name) is not str:
        raise ValueError("a name is not a string")
    return Name("builtins" if module == "__builtin__" else module[:200], name[:200])


def _create_call(callee: object, arguments: object) -> Call:
    match callee, arguments:
        case Name("copyreg" | "copy_reg", "_reconstructor"), (Name() as class_name, _, state):  # protocols 0 and 1
            return Call(class_name, () if state is None else (state,))
        case Name("pandas._libs.arrays", "__pyx_unpickle_NDArrayBacked"), (Name() as class_name, *_):
            return Call(class_name, ())
        case Name(), tuple():
            return Call(callee, arguments)
        case Call(), _:  # the result of a call is itself called
            raise stand_ins.create_unsupported_error(callee.callee)
    raise ValueError("it calls something that is not a class")


def _dict_of(items: list[Any]) -> dict[Any, Any]:
    return dict(zip(map(stand_ins.key, items[::2]), items[1::2], strict=True))
