"""Write LLVM IR with Python's operators, loops and conditions."""

import functools
import hashlib
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import numpy as np
from llvmlite import ir

from edgernn.kernels.targets import Target

FLOAT, INT32, BYTE, BOOL = ir.FloatType(), ir.IntType(32), ir.IntType(8), ir.IntType(1)
POINTER, VOID = ir.PointerType(), ir.VoidType()
_CONTRACT = ("contract",)  # a product and a sum may become one instruction; nothing else is reordered
_FLOAT_OPERATIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "sdiv": "fdiv"}


@functools.cache
def vector_of(element: ir.Type, lanes: int) -> ir.Type:
    return element if lanes == 1 else ir.VectorType(element, lanes)


@functools.cache
def _lane_numbers(order: tuple[int, ...]) -> ir.Constant:
    return ir.VectorType(INT32, len(order))(list(order))


@functools.lru_cache(1024)
def _constant(number: float, element: ir.Type, lanes: int) -> ir.Constant:
    if isinstance(element, ir.FloatType):
        text = "0x" + struct.pack(">d", np.float32(number)).hex()
    else:
        text = str(int(number) if element.width > 1 else int(number) & 1)
    constant = ir.FormattedConstant(element, text if lanes == 1 else f"splat ({element} {text})")
    constant.type = vector_of(element, lanes)  # llvmlite would spell out every lane, which slows the compiling
    return constant


class Value:
    """A number, a truth value, or a vector of either."""

    def __init__(self, code: Code, raw: ir.Value) -> None:
        self.code, self.raw = code, raw
        is_vector = isinstance(raw.type, ir.VectorType)
        self.lanes: int = raw.type.count if is_vector else 1
        self.element: ir.Type = raw.type.element if is_vector else raw.type
        self.is_float = isinstance(self.element, ir.FloatType)

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.code.number(other, self.element, self.lanes)

    def _binary(self, name: str, other: Value | float) -> Value:
        builder, right = self.code.builder, self.like(other).raw
        if self.is_float:
            return Value(self.code, getattr(builder, _FLOAT_OPERATIONS[name])(self.raw, right, flags=_CONTRACT))
        return Value(self.code, getattr(builder, name)(self.raw, right))

    def __add__(self, other: Value | float) -> Value:
        return self if not self.is_float and other == 0 else self._binary("add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self._binary("sub", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Value | float) -> Value:
        return self if other == 1 else self._binary("mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self._binary("sdiv", other)

    def __floordiv__(self, other: Value | int) -> Value:
        """Rounds towards zero, as C does."""
        return self if other == 1 else self._binary("sdiv", other)

    def __and__(self, other: Value | int) -> Value:
        return self._binary("and_", other)

    def __or__(self, other: Value | int) -> Value:
        return self._binary("or_", other)

    def __xor__(self, other: int) -> Value:
        return self._binary("xor", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: int) -> Value:
        return self._binary("shl", other)

    def __rshift__(self, other: int) -> Value:
        return self._binary("ashr", other)

    __radd__, __rmul__ = __add__, __mul__

    def compare(self, comparison: str, other: Value | float) -> Value:
        """False if either is NaN."""
        compare = self.code.builder.fcmp_ordered if self.is_float else self.code.builder.icmp_signed
        return Value(self.code, compare(comparison, self.raw, self.like(other).raw))

    def __lt__(self, other: Value | float) -> Value:
        return self.compare("<", other)

    def __le__(self, other: Value | float) -> Value:
        return self.compare("<=", other)

    def __gt__(self, other: Value | float) -> Value:
        return self.compare(">", other)

    def __ge__(self, other: Value | float) -> Value:
        return self.compare(">=", other)

    def equals(self, other: Value | float) -> Value:
        return self.compare("==", other)

    def choose(self, if_true: Value, if_false: Value | float) -> Value:
        return Value(self.code, self.code.builder.select(self.raw, if_true.raw, if_true.like(if_false).raw))

    def at_least(self, limit: Value | float) -> Value:
        """NaN stays NaN."""
        return (self < limit).choose(self.like(limit), self)

    def at_most(self, limit: Value | float) -> Value:
        return (self > limit).choose(self.like(limit), self)

    def cast(self, instruction: str, element: ir.Type) -> Value:
        return Value(self.code, getattr(self.code.builder, instruction)(self.raw, vector_of(element, self.lanes)))

    def intrinsic(self, name: str, *others: Value) -> Value:
        suffix = "f32" if self.lanes == 1 else f"v{self.lanes}f32"
        return self.code.intrinsic(f"llvm.{name}.{suffix}", self.raw.type, self, *others)

    def shuffled(self, order: Sequence[int], other: Value | None = None) -> Value:
        """The lanes named by `order`; those of `other` are numbered after this value's."""
        builder = self.code.builder
        if self.lanes == 1:
            if len(order) == 1:
                return self
            raw = builder.insert_element(ir.VectorType(self.element, 2)(ir.Undefined), self.raw, INT32(0))
            return Value(self.code, raw).shuffled([0] * len(order))
        if len(order) == 1:
            return Value(self.code, builder.extract_element(self.raw, INT32(order[0])))
        return Value(self.code, builder.shuffle_vector(self.raw, (other or self).raw, _lane_numbers(tuple(order))))

    def spread(self, lanes: int) -> Value:
        """The first lane, in every lane."""
        return self.shuffled([0] * lanes)

    def any(self) -> Value:
        return self if self.lanes == 1 else self.code.intrinsic(f"llvm.vector.reduce.or.v{self.lanes}i1", BOOL, self)


Index = Value | int


class Pointer:
    """An address, and the type of what lies there. Adding to it moves by whole elements."""

    def __init__(self, code: Code, raw: ir.Value, element: ir.Type = FLOAT) -> None:
        self.code, self.raw, self.element = code, raw, element

    def __add__(self, count: Index) -> Pointer:
        if count == 0:
            return self
        # WebAssembly folds a constant offset into a load only if it is told that the sum cannot wrap round.
        is_constant = isinstance(count, int)
        moved = self.code.builder.gep(self.raw, [self.code.index(count).raw], is_constant, source_etype=self.element)
        return Pointer(self.code, moved, self.element)

    def to(self, element: ir.Type) -> Pointer:
        return Pointer(self.code, self.raw, element)

    def load(self, lanes: int = 1) -> Value:
        kind = vector_of(self.element, lanes)
        return Value(self.code, self.code.builder.load(self.raw, typ=kind, align=self._alignment()))

    def follow(self, element: ir.Type = FLOAT) -> Pointer:
        """The address that is stored here."""
        return Pointer(self.code, self.code.builder.load(self.raw, typ=POINTER), element)

    def store(self, value: Value | Pointer | float) -> None:
        stored = value if isinstance(value, Value | Pointer) else self.code.number(value, self.element)
        self.code.builder.store(stored.raw, self.raw, align=self._alignment())

    def unless(self, condition: Value, other: Pointer) -> Pointer:
        return Pointer(self.code, self.code.builder.select(condition.raw, other.raw, self.raw), self.element)

    def address(self) -> Value:
        return Value(self.code, self.code.builder.ptrtoint(self.raw, self.code.module.index_type))

    def _alignment(self) -> int:
        return min(4, max(1, getattr(self.element, "width", 32) // 8))


class Module:
    """Functions and constants that are compiled together."""

    def __init__(self, target: Target, place: Callable[[Module, np.ndarray, bool], ir.Value]) -> None:
        """`place` puts an array where the code can read it, and returns its address."""
        self.target, self._place = target, place
        self.ir = ir.Module()
        self.ir.triple = target.triple
        self.index_type = ir.IntType(8 * target.pointer_bytes)
        self.constant_bytes = 0
        self._placed: dict[Hashable, ir.Value] = {}
        self._shared: dict[Hashable, ir.Function] = {}

    def place(self, array: np.ndarray, is_large: bool) -> ir.Value:
        """Equal arrays are placed once. A large one is known by its address, and need not be aligned."""
        key = (array.dtype.str, array.ctypes.data, array.shape) if is_large else hashlib.sha1(array.tobytes()).digest()
        if key not in self._placed:
            self._placed[key] = self._place(self, array, is_large)
            self.constant_bytes += array.nbytes
        return self._placed[key]

    def function(self, name: str, result: ir.Type, arguments: list[ir.Type], is_public: bool = False) -> Code:
        function = ir.Function(self.ir, ir.FunctionType(result, arguments), self.ir.get_unique_name(name))
        function.attributes.add("nounwind")  # or Arm code would need an unwinder
        function.linkage = "" if is_public else "internal"
        return Code(self, function)

    def shared(self, key: Hashable, arguments: list[ir.Type], write: Callable[[Code], None]) -> ir.Function:
        """A function that is written once for each `key`, which keeps the code small and quick to compile."""
        if key not in self._shared:
            code = self.function("shared", VOID, arguments)
            write(code)
            code.builder.ret_void()
            self._shared[key] = code.function
        return self._shared[key]


class Code:
    """One function, as it is being written."""

    def __init__(self, module: Module, function: ir.Function) -> None:
        self.module, self.function = module, function
        self._entry = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.builder.block))

    def value(self, argument: int) -> Value:
        return Value(self, self.function.args[argument])

    def pointer(self, argument: int, element: ir.Type = FLOAT) -> Pointer:
        return Pointer(self, self.function.args[argument], element)

    def number(self, number: float, element: ir.Type = FLOAT, lanes: int = 1) -> Value:
        return Value(self, _constant(number, element, lanes))

    def index(self, number: Index) -> Value:
        return number if isinstance(number, Value) else self.number(number, self.module.index_type)

    def constant(self, array: np.ndarray, is_large: bool = False) -> Pointer:
        return Pointer(self, self.module.place(array, is_large), element_type(array.dtype))

    def local(self, element: ir.Type, count: int = 1, alignment: int | None = None) -> Pointer:
        """Memory on the stack."""
        raw = self._entry.alloca(element, count)
        raw.type, raw.align = POINTER, alignment
        return Pointer(self, raw, element)

    def call(self, function: ir.Value, *arguments: Value | Pointer | int) -> Value:
        raw = [self.index(argument).raw if isinstance(argument, int) else argument.raw for argument in arguments]
        return Value(self, self.builder.call(function, raw))

    def intrinsic(self, name: str, result: ir.Type, *arguments: Value | Pointer) -> Value:
        if name not in self.module.ir.globals:
            ir.Function(self.module.ir, ir.FunctionType(result, [argument.raw.type for argument in arguments]), name)
        return self.call(self.module.ir.globals[name], *arguments)

    @contextmanager
    def loop(self, count: Index, carried: list[Value] | None = None) -> Iterator[Value]:
        """Runs its body at least once. What the body leaves in `carried` is there for the next turn, and after."""
        carried = [] if carried is None else carried
        builder, before, body = self.builder, self.builder.block, self.builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        phis = [builder.phi(start.raw.type) for start in (self.index(0), *carried)]
        for phi, start in zip(phis, (self.index(0), *carried)):
            phi.add_incoming(start.raw, before)
        turn, *carried[:] = (Value(self, phi) for phi in phis)
        yield turn
        following = turn + 1
        for phi, value in zip(phis, (following, *carried)):
            phi.add_incoming(value.raw, builder.block)
        after = builder.append_basic_block()
        builder.cbranch((following < count).raw, body, after)
        builder.position_at_end(after)

    @contextmanager
    def repeat(self, count: Value) -> Iterator[Value]:
        """A loop that may run no times at all."""
        with self.when(count > 0), self.loop(count) as turn:
            yield turn

    def search(self, count: Value, is_found: Callable[[Value], Value]) -> Value:
        """The first place at which `is_found`, or else the last one."""
        builder, before, body = self.builder, self.builder.block, self.builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        place = Value(self, builder.phi(self.module.index_type))
        following, after = place + 1, builder.append_basic_block()
        place.raw.add_incoming(self.index(0).raw, before)
        place.raw.add_incoming(following.raw, body)
        builder.cbranch((is_found(place) | (following >= count)).raw, after, body)
        builder.position_at_end(after)
        return place

    def each(self, count: Index, unrolled_up_to: int = 1) -> Iterator[Index]:
        """For a Python `for`: few turns are written out, and more become a loop."""
        if isinstance(count, int) and count <= unrolled_up_to:
            yield from range(count)
        else:
            with self.loop(count) as turn:
                yield turn

    @contextmanager
    def when(self, condition: Value | None) -> Iterator[None]:
        """None is always."""
        if condition is None:
            yield
            return
        body, after = self.builder.append_basic_block(), self.builder.append_basic_block()
        self.builder.cbranch(condition.raw, body, after)
        self.builder.position_at_end(body)
        yield
        if not self.builder.block.is_terminated:
            self.builder.branch(after)
        self.builder.position_at_end(after)


def element_type(dtype: np.dtype) -> ir.Type:
    """float16 is read as its bits, since not every processor can convert it."""
    if dtype.kind == "f" and dtype.itemsize > 2:
        return FLOAT if dtype.itemsize == 4 else ir.DoubleType()
    return cast(ir.Type, ir.IntType(8 * dtype.itemsize))
