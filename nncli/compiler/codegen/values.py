"""Typed scalars, vectors and pointers whose operators write LLVM instructions.

Types are NumPy's, so a value knows its own signedness. A scalar that meets a vector is
broadcast, which keeps whatever is the same in every lane in scalar registers.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from nncli.compiler.codegen.halves import float_from_half, half_from_float
from nncli.compiler.ir.arithmetic import BOOL, Arithmetic
from nncli.compiler.ir.elements import FLOAT16, FLOAT32, DType
from nncli.model.extents import Extent, constant_part

Index: TypeAlias = "Value | int"

INDEX = np.dtype(np.int64)

# For signed integers, unsigned integers and floats.
OPCODES = {
    "add": ("add", "add", "fadd"),
    "subtract": ("sub", "sub", "fsub"),
    "multiply": ("mul", "mul", "fmul"),
    "divide": ("udiv", "udiv", "fdiv"),
    "remainder": ("urem", "urem", ""),
    "shift_left": ("shl", "shl", ""),
    "shift_right": ("ashr", "lshr", ""),
    "and": ("and", "and", ""),
    "or": ("or", "or", ""),
    "xor": ("xor", "xor", ""),
    "less": ("icmp slt", "icmp ult", "fcmp olt"),
    "less_equal": ("icmp sle", "icmp ule", "fcmp ole"),
    "greater": ("icmp sgt", "icmp ugt", "fcmp ogt"),
    "greater_equal": ("icmp sge", "icmp uge", "fcmp oge"),
    "equal": ("icmp eq", "icmp eq", "fcmp oeq"),
}
CASTS = ("convert", "bitcast")
KINDS = {"i": 0, "u": 1, "b": 1, "f": 2}


class Writer(Protocol):
    """The function that instructions go into."""

    declarations: set[str]
    converts_halves: bool
    """Whether the CPU has instructions for that. Otherwise LLVM would call a library."""
    computes_halves: bool
    """Whether to use its arithmetic in float16. Otherwise each result is rounded from float32."""

    def write(self, instruction: str) -> None: ...

    def assign(self, instruction: str) -> str: ...

    def extent(self, extent: Extent) -> Value: ...


@cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    if dtype.kind == "f":
        element = {2: "half", 4: "float", 8: "double"}[dtype.itemsize]
    else:
        element = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def overload_suffix(dtype: DType, lanes: int) -> str:
    """How an intrinsic's name spells its type."""
    element = f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
    return element if lanes == 1 else f"v{lanes}{element}"


def is_narrow(dtype: DType, lanes: int) -> bool:
    """Whether this is a part of a register of bytes or words, which needs care when it is stored.

    LLVM 22 can loop forever when it joins the shuffle that cuts out such a part with another one.
    So the store is volatile, and a packed register passes through a fence before it is cut.
    """
    return dtype.itemsize < 4 and lanes * dtype.itemsize < 16


def constant(code: Writer, number: float, dtype: DTypeLike, lanes: int = 1) -> Value:
    dtype = np.dtype(dtype)
    if isinstance(number, Extent):
        return code.extent(number).astype(dtype).splat(lanes)
    if dtype.kind == "f":
        text = "0x" + struct.pack(">d", np.array(number, dtype)).hex()
    else:
        text = str(int(number))
    if lanes > 1:
        text = f"splat ({type_name(dtype)} {text})"
    return Value(code, text, dtype, lanes, number)


def call_intrinsic(name: str, arguments: Sequence[Value], dtype: DTypeLike, lanes: int) -> Value:
    code, result = arguments[0].code, type_name(np.dtype(dtype), lanes)
    code.declarations.add(f"declare {result} @{name}({', '.join(a.type for a in arguments)})")
    call = f"call {result} @{name}({', '.join(map(str, arguments))})"
    return Value(code, code.assign(call), np.dtype(dtype), lanes)


@dataclass(slots=True, eq=False)
class Value(Arithmetic):
    """A scalar (one lane) or a vector."""

    code: Writer
    name: str
    dtype: DType
    lanes: int = 1
    number: float | None = None
    """What every lane of a constant holds."""

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, number: float) -> Value:
        return constant(self.code, number, self.dtype, self.lanes)

    def make(self, operation: str, operands: Sequence[Value], dtype: DType) -> Value:
        """An operation that is not named here is the LLVM intrinsic of that name."""
        lanes = max(operand.lanes for operand in operands)
        if operation == "select":  # its condition may stay a scalar
            condition, yes, no = operands[0], operands[1].splat(lanes), operands[2].splat(lanes)
            return yes._derive(f"select {condition}, {yes}, {no}")
        first, *others = (operand.splat(lanes) for operand in operands)
        kind = first.dtype.kind
        if first.dtype == FLOAT16 and operation not in CASTS and not self.code.computes_halves:
            wide = [operand.astype(FLOAT32) for operand in (first, *others)]
            return self.make(operation, wide, BOOL if dtype == BOOL else FLOAT32).astype(dtype)
        if operation in OPCODES:
            opcode = OPCODES[operation][KINDS[kind]]
            return first._derive(f"{opcode} {first}, {others[0].name}", dtype)
        if operation == "convert":
            return first._converted(dtype)
        if operation == "bitcast":
            lanes = lanes * first.dtype.itemsize // dtype.itemsize
            return first._derive(f"bitcast {first} to {type_name(dtype, lanes)}", dtype, lanes)
        if operation == "negate":
            return first._derive(f"fneg {first}")
        if operation in ("minimum", "maximum"):
            if kind == "f":
                loses = first > others[0] if operation == "minimum" else first < others[0]
                return loses.select(others[0], first)
            operation = ("s" if kind == "i" else "u") + operation[:3]
        name = f"llvm.{operation}.{overload_suffix(dtype, lanes)}"
        return call_intrinsic(name, [first, *others], dtype, lanes)

    def _derive(self, instruction: str, dtype: DType | None = None, lanes: int = 0) -> Value:
        result_dtype = self.dtype if dtype is None else dtype
        return Value(self.code, self.code.assign(instruction), result_dtype, lanes or self.lanes)

    def _converted(self, goal: DType) -> Value:
        source = self.dtype
        if type_name(source) == type_name(goal):
            return Value(self.code, self.name, goal, self.lanes)
        if np.dtype(np.float16) in (source, goal) and not self.code.converts_halves:
            return float_from_half(self) if source == np.float16 else half_from_float(self)
        if goal == np.float16 and not self.code.computes_halves:
            # Without the fence, LLVM may join this to an earlier conversion, and call a library.
            fenced = self.apply("arithmetic.fence")
            return self._derive(f"fptrunc {fenced} to {type_name(goal, self.lanes)}", goal)
        wider, signed = goal.itemsize >= source.itemsize, source.kind == "i"
        if source.kind == "f":
            opcode = "fptosi" if goal.kind != "f" else "fpext" if wider else "fptrunc"
        elif goal.kind == "f":
            opcode = "sitofp" if signed else "uitofp"
        else:
            opcode = "trunc" if not wider else "sext" if signed else "zext"
        return self._derive(f"{opcode} {self} to {type_name(goal, self.lanes)}", goal)

    def splat(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        if self.number is not None:
            return constant(self.code, self.number, self.dtype, lanes)
        if self.lanes != 1:
            raise TypeError(f"cannot combine {self.lanes} lanes with {lanes}")
        empty = type_name(self.dtype, lanes)
        first = self._derive(f"insertelement {empty} poison, {self}, i32 0", lanes=lanes)
        return first._derive(
            f"shufflevector {first}, {empty} poison, <{lanes} x i32> splat (i32 0)"
        )

    def shuffle(self, order: Iterable[int | None], other: Value | None = None) -> Value:
        """Picks the lanes in `order` from this value followed by `other`. None is any value."""
        order = list(order)
        if order == list(range(self.lanes)):
            return self
        picks = ["i32 poison" if lane is None else f"i32 {lane}" for lane in order]
        if len(picks) == 1:
            return self._derive(f"extractelement {self}, {picks[0]}", lanes=1)
        second = other or f"{self.type} poison"
        mask = f"<{len(picks)} x i32> <{', '.join(picks)}>"
        return self._derive(f"shufflevector {self}, {second}, {mask}", lanes=len(picks))

    def any(self) -> Value:
        """Whether any lane of these booleans is true."""
        return call_intrinsic(f"llvm.vector.reduce.or.v{self.lanes}i1", [self], BOOL, 1)

    def lane(self, index: int) -> Value:
        return self if self.lanes == 1 else self.shuffle([index])

    def part(self, first: int, lanes: int) -> Value:
        return self.shuffle(range(first, first + lanes))

    def resize(self, lanes: int, fill: float = 0) -> Value:
        """Drops lanes from the end, or appends lanes that hold `fill`."""
        if lanes == self.lanes:
            return self
        if self.lanes == 1:
            vector = self.like(fill).splat(lanes)
            return vector._derive(f"insertelement {vector}, {self}, i32 0")
        return self.shuffle([min(lane, self.lanes) for lane in range(lanes)], self.like(fill))


def concatenate(parts: Sequence[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    if all(part.lanes == 1 for part in parts):
        vector = Value(parts[0].code, "poison", parts[0].dtype, len(parts))
        for lane, scalar in enumerate(parts):
            vector = vector._derive(f"insertelement {vector}, {scalar}, i32 {lane}")
        return vector
    middle = (len(parts) + 1) // 2
    low, high = concatenate(parts[:middle]), concatenate(parts[middle:])
    lanes = max(low.lanes, high.lanes)
    order = [*range(low.lanes), *range(lanes, lanes + high.lanes)]
    return low.resize(lanes).shuffle(order, high.resize(lanes))


@dataclass(frozen=True, slots=True)
class Pointer:
    """The address of an element. A boolean takes a byte in memory."""

    code: Writer
    base: str
    dtype: DType
    displacement: int = 0
    """Bytes that are added only when the address is used, so that neighbours can be recognised."""

    @property
    def name(self) -> str:
        if not self.displacement:
            return self.base
        return self.code.assign(f"getelementptr i8, ptr {self.base}, i64 {self.displacement}")

    def __str__(self) -> str:
        return f"ptr {self.name}"

    @property
    def _stored(self) -> DType:
        return np.dtype(np.uint8) if self.dtype == BOOL else self.dtype

    def __add__(self, elements: Index) -> Pointer:
        if isinstance(elements, Extent):
            fixed = constant_part(elements)
            return self + fixed + constant(self.code, elements - fixed, INDEX)
        if not isinstance(elements, Value):
            moved = self.displacement + int(elements) * self.dtype.itemsize
            return Pointer(self.code, self.base, self.dtype, moved)
        step = f"getelementptr {type_name(self._stored)}, ptr {self.base}, {elements}"
        return Pointer(self.code, self.code.assign(step), self.dtype, self.displacement)

    def cast(self, dtype: DTypeLike) -> Pointer:
        return Pointer(self.code, self.base, np.dtype(dtype), self.displacement)

    def opaque(self) -> Pointer:
        """The same address, hidden from LLVM's loop strength reduction.

        That pass is very slow on a tile's many offsets from one address, and cannot improve them.
        """
        hidden = self.code.assign(f"freeze ptr {self.base}")
        return Pointer(self.code, hidden, self.dtype, self.displacement)

    def load(self, lanes: int = 1, stride: int = 1) -> Value:
        """Reads exactly `lanes` elements; a stride of 0 gives one scalar."""
        if stride != 1:
            places = range(lanes if stride else 1)
            return concatenate([(self + lane * stride).load() for lane in places])
        name = self.code.assign(f"load {type_name(self._stored, lanes)}, {self}, align 1")
        return Value(self.code, name, self._stored, lanes).astype(self.dtype)

    def store(self, value: Value, stride: int = 1) -> None:
        if value.dtype != self.dtype:
            raise TypeError(f"cannot store {value.dtype} as {self.dtype}")
        if stride == 1:
            store = "store volatile" if is_narrow(self.dtype, value.lanes) else "store"
            self.code.write(f"{store} {value.astype(self._stored)}, {self}, align 1")
            return
        for lane in range(value.lanes):
            (self + lane * stride).store(value.lane(lane))

    def follow(self, dtype: DTypeLike = INDEX) -> Pointer:
        """Reads the pointer that is stored here."""
        return Pointer(self.code, self.code.assign(f"load ptr, {self}"), np.dtype(dtype))

    def address(self) -> Value:
        return Value(self.code, self.code.assign(f"ptrtoint {self} to i64"), INDEX)

    def prefetch(self) -> None:
        """Asks for this address to be brought into the cache. It may lie anywhere."""
        self.code.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.code.write(f"call void @llvm.prefetch.p0({self}, i32 0, i32 2, i32 1)")

    def load_acquire(self) -> Value:
        read = f"load atomic {type_name(self.dtype)}, {self} acquire, align 8"
        return Value(self.code, self.code.assign(read), self.dtype)

    def update(self, operation: str, operand: Index) -> Value:
        """An atomic `add`, `max` or `xchg`. Returns what was there before."""
        if not isinstance(operand, Value):
            operand = constant(self.code, operand, self.dtype)
        change = f"atomicrmw {operation} {self}, {operand} seq_cst"
        return Value(self.code, self.code.assign(change), self.dtype)
