"""LLVM functions and modules, written as text with structured control flow.

Loops carry their values in phi nodes from the start, so the result needs no optimisation
passes before code generation.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

import numpy as np
from numpy.typing import DTypeLike

from nncli.compiler.codegen.values import INDEX, Index, Pointer, Value, constant, type_name
from nncli.compiler.ir.elements import DType
from nncli.compiler.targets.target import Machine
from nncli.model.extents import Extent, is_fixed

STATUS = np.dtype(np.int32)
# Frames are small, and probing them would import a helper on Windows.
ATTRIBUTES = '"no-stack-arg-probe"'


class Function:
    """A function that returns a C `int`. Its parameters are declared one by one, in order."""

    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self.converts_halves = self.computes_halves = False
        self.attributes = ATTRIBUTES
        self.first_instructions = b""  # machine code that runs before its own
        self._parameters: list[str] = []
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._numbers = count()
        self._block = "entry"

    def pointer_parameter(self, dtype: DTypeLike = INDEX) -> Pointer:
        return Pointer(self, self._parameter("ptr"), np.dtype(dtype))

    def index_parameter(self, dtype: DTypeLike = INDEX) -> Value:
        return Value(self, self._parameter(type_name(np.dtype(dtype))), np.dtype(dtype))

    def _parameter(self, type_name: str) -> str:
        name = f"%p{len(self._parameters)}"
        self._parameters.append(f"{type_name} {name}")
        return name

    @property
    def length(self) -> int:
        return len(self._lines)

    def definition(self) -> str:
        """All that follows the function's name."""
        body = "\n".join(["entry:", *self._prologue, *self._lines, "ret i32 0"])
        first = f" prologue {_array(self.first_instructions)}" if self.first_instructions else ""
        return f"({', '.join(self._parameters)}) {self.attributes} #0{first} {{\n{body}\n}}"

    def write(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Code written inside goes to the function's start, so its values are valid everywhere."""
        lines, self._lines = self._lines, self._prologue
        yield
        self._lines = lines

    def index(self, number: Index) -> Value:
        return number if isinstance(number, Value) else constant(self, number, INDEX)

    def extent(self, extent: Extent) -> Value:
        """The value that a symbolic extent has in this run."""
        raise TypeError(f"this function is not told the extent {extent}")

    def symbol(self, name: str, dtype: DTypeLike = INDEX) -> Pointer:
        """The address of a function or a constant of the module."""
        return Pointer(self, f"@{name}", np.dtype(dtype))

    def stack(self, nbytes: int, dtype: DTypeLike = INDEX) -> Pointer:
        with self.at_entry():
            name = self.assign(f"alloca [{nbytes} x i8], align {64 if nbytes >= 64 else 8}")
        return Pointer(self, name, np.dtype(dtype))

    def variable(self, initial: Index) -> Pointer:
        """A mutable integer."""
        cell = self.stack(INDEX.itemsize)
        cell.store(self.index(initial))
        return cell

    def call(self, function: Pointer, *arguments: Pointer | Index, result: DType = STATUS) -> Value:
        texts = [str(a if isinstance(a, Pointer) else self.index(a)) for a in arguments]
        call = f"call {type_name(result)} {function.name}({', '.join(texts)})"
        return Value(self, self.assign(call), result)

    def fill_zeros(self, start: Pointer, nbytes: Index) -> None:
        """This and `copy` call the C library, so they are not for kernels."""
        self.declarations.add("declare ptr @memset(ptr, i32, i64)")
        self.write(f"call ptr @memset({start}, i32 0, {self.index(nbytes)})")

    def copy(self, destination: Pointer, source: Pointer, nbytes: Index) -> None:
        self.declarations.add("declare ptr @memcpy(ptr, ptr, i64)")
        self.write(f"call ptr @memcpy({destination}, {source}, {self.index(nbytes)})")

    def leave(self, status: Value | int) -> None:
        """Returns from the function."""
        self.write(f"ret {status}" if isinstance(status, Value) else f"ret i32 {int(status)}")
        self._begin(self._label())

    def leave_if(self, condition: Value, status: Value | int) -> None:
        with self.when(condition):
            self.leave(status)

    def loop(
        self,
        stop: Index,
        carried: list[Value] | None = None,
        *,
        start: Index = 0,
        may_be_empty: bool = False,
    ) -> Iterator[Value]:
        """Repeats the body of the `for` statement that it drives.

        The body may replace the items of `carried`; the next iteration then sees them.
        """
        carried = [] if carried is None else carried
        initial = [self.index(start), *carried]
        stop = stop if is_fixed(stop) else self.index(stop)
        before, head, after = self._block, self._label(), self._label()
        if may_be_empty:
            self.write(f"br {initial[0] < stop}, label %{head}, label %{after}")
            self._begin(head)
        else:
            self._enter(head)
        phis = [Value(self, self.assign(""), value.dtype, value.lanes) for value in initial]
        phi_line = len(self._lines) - len(phis)
        carried[:] = phis[1:]
        yield phis[0]
        finals = [phis[0] + 1, *carried]
        sources = [
            f"phi {first.type} [{first.name}, %{before}], [{last.name}, %{self._block}]"
            for first, last in zip(initial, finals, strict=True)
        ]
        for line, source in enumerate(sources, start=phi_line):
            self._lines[line] += source
        self.write(f"br {finals[0].equals(stop)}, label %{after}, label %{head}")
        self._begin(after)
        if may_be_empty:
            merged = zip(sources[1:], finals[1:], strict=True)
            carried[:] = [Value(self, self.assign(s), v.dtype, v.lanes) for s, v in merged]

    def repeat(
        self, times: int, carried: list[Value] | None = None, *, unroll: int = 1
    ) -> Iterator[Index]:
        """A loop of known length, `unroll` iterations at a time; no loop if that is all."""
        if not is_fixed(times):
            yield from self.loop(times, carried, may_be_empty=True)
            return
        rounds = times // unroll if times >= 2 * unroll else 0
        if rounds:
            for turn in self.loop(rounds, carried):
                first = turn * unroll if unroll > 1 else turn
                yield from (first + step if step else first for step in range(unroll))
        yield from range(rounds * unroll, times)

    def nest(
        self, extents: Sequence[int], carried: list[Value] | None = None, unroll: int = 1
    ) -> Iterator[list[Index]]:
        """Nested loops, of which the innermost is unrolled."""
        if not extents:
            yield []
            return
        for index in self.repeat(extents[0], carried, unroll=unroll if len(extents) == 1 else 1):
            for rest in self.nest(extents[1:], carried, unroll):
                yield [index, *rest]

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, after = self._label(), self._label()
        self.write(f"br {condition}, label %{then}, label %{after}")
        self._begin(then)
        yield
        self._enter(after)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """An endless loop. Gives the label to `jump` to in order to leave it."""
        head, after = self._label(), self._label()
        self._enter(head)
        yield after
        self.write(f"br label %{head}")
        self._begin(after)

    @contextmanager
    def block(self) -> Iterator[str]:
        """Gives the label to `jump` to in order to skip the rest of the block."""
        after = self._label()
        yield after
        self._enter(after)

    def jump(self, label: str, condition: Value) -> None:
        otherwise = self._label()
        self.write(f"br {condition}, label %{label}, label %{otherwise}")
        self._begin(otherwise)

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _begin(self, label: str) -> None:
        self.write(f"{label}:")
        self._block = label

    def _enter(self, label: str) -> None:
        self.write(f"br label %{label}")
        self._begin(label)


class Module:
    """Functions to compile together."""

    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self._definitions: list[str] = []
        self._shared: dict[str, list[tuple[str, Machine | None]]] = {}

    def copy(self) -> Module:
        other = Module()
        other.declarations, other._definitions = set(self.declarations), list(self._definitions)
        other._shared = {text: list(alike) for text, alike in self._shared.items()}
        return other

    def add(self, function: Function, name: str, exported: bool = False) -> None:
        self.declarations |= function.declarations
        linkage = "" if exported else "internal "
        self._definitions.append(f"define {linkage}i32 @{name}{function.definition()}")

    def add_shared(self, function: Function, stem: str, machine: Machine | None = None) -> str:
        """Adds a function unless there is one like it. Returns the name that it goes by.

        With `machine`, it is compiled for that one instead of the module's.
        """
        alike = self._shared.setdefault(function.definition(), [])
        for name, other in alike:
            if machine == other or (machine and other and machine.extends(other)):
                return name
        if machine:
            features = ",".join(f"+{feature}" for feature in machine.features)
            function.attributes += f' "target-cpu"="{machine.cpu}" "target-features"="{features}"'
        alike.append((name := f"{stem}{len(self._definitions)}", machine))
        self.add(function, name)
        return name

    def add_constant(
        self, name: str, contents: bytes, alignment: int = 1, linkage: str = "internal"
    ) -> None:
        self._definitions.append(
            f"@{name} = {linkage} constant {_array(contents)}, align {alignment}"
        )

    def add_variable(self, name: str, nbytes: int) -> None:
        """It starts as zeros."""
        self._definitions.append(
            f"@{name} = internal global [{nbytes} x i8] zeroinitializer, align 8"
        )

    def declare_constant(self, name: str, alignment: int) -> None:
        """Another object file of the same library defines it."""
        self.declarations.add(f"@{name} = external hidden constant [0 x i8], align {alignment}")

    def add_machine_code(self, name: str, instructions: bytes) -> None:
        """A function that consists of these bytes."""
        head = f"define internal i32 @{name}() naked nounwind prologue {_array(instructions)}"
        self._definitions.append(head + " { unreachable }")

    def text(self, attributes: str = "", flags: Sequence[str] = ()) -> str:
        """`attributes` go to every function, and `flags` are the module flags that are set."""
        lines = [*sorted(self.declarations), *self._definitions]
        lines.append(f"attributes #0 = {{ nounwind {attributes} }}")
        if flags:
            listed = ", ".join(f"!{number}" for number in range(len(flags)))
            lines.append(f"!llvm.module.flags = !{{{listed}}}")
        lines += (f'!{number} = !{{i32 8, !"{flag}", i32 1}}' for number, flag in enumerate(flags))
        return "\n".join(lines)


def _array(contents: bytes) -> str:
    escaped = contents.hex("\\")
    return f'[{len(contents)} x i8] c"\\{escaped}"'
