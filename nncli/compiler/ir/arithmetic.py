"""The operators that the IR's expressions and the code generator's values have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from nncli.compiler.ir.elements import DType

BOOL = np.dtype(np.bool_)


class Arithmetic(ABC):
    """A typed number. Nothing converts implicitly, but a Python number takes its partner's type."""

    __slots__ = ()
    dtype: DType

    @abstractmethod
    def like(self, number: float) -> Self:
        """A constant of this value's type."""

    @abstractmethod
    def make(self, operation: str, operands: Sequence[Self], dtype: DType) -> Self:
        """The result of an operation whose operands have been checked."""

    def apply(self, operation: str, *others: Self | float, dtype: DType | None = None) -> Self:
        """An operation on values of one type. Its result has that type too, or `dtype`."""
        operands = [self, *map(self._same_type, others)]
        return self.make(operation, operands, self.dtype if dtype is None else dtype)

    def _same_type(self, other: Self | float) -> Self:
        if not isinstance(other, Arithmetic):
            return self.like(other)
        if other.dtype != self.dtype:
            raise TypeError(f"cannot combine {self.dtype} with {other.dtype}")
        return other

    def __add__(self, other: Self | float) -> Self:
        return self.apply("add", other)

    def __sub__(self, other: Self | float) -> Self:
        return self.apply("subtract", other)

    def __rsub__(self, other: float) -> Self:
        return self.like(other) - self

    def __mul__(self, other: Self | float) -> Self:
        return self.apply("multiply", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Self | float) -> Self:
        return self.apply("divide", other)

    def __rtruediv__(self, other: float) -> Self:
        return self.like(other) / self

    def __floordiv__(self, other: Self | int) -> Self:
        """Division of integers that are not negative."""
        return self.apply("divide", other)

    def __mod__(self, other: Self | int) -> Self:
        return self.apply("remainder", other)

    def __neg__(self) -> Self:
        return self.apply("negate") if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Self:
        return self.apply("fabs") if self.dtype.kind == "f" else self.maximum(-self)

    def __lshift__(self, other: Self | int) -> Self:
        return self.apply("shift_left", other)

    def __rshift__(self, other: Self | int) -> Self:
        return self.apply("shift_right", other)

    def __and__(self, other: Self | int) -> Self:
        return self.apply("and", other)

    def __or__(self, other: Self | int) -> Self:
        return self.apply("or", other)

    def __xor__(self, other: Self | int) -> Self:
        return self.apply("xor", other)

    def __invert__(self) -> Self:
        return self ^ -1

    def __lt__(self, other: Self | float) -> Self:
        return self.apply("less", other, dtype=BOOL)

    def __le__(self, other: Self | float) -> Self:
        return self.apply("less_equal", other, dtype=BOOL)

    def __gt__(self, other: Self | float) -> Self:
        return self.apply("greater", other, dtype=BOOL)

    def __ge__(self, other: Self | float) -> Self:
        return self.apply("greater_equal", other, dtype=BOOL)

    def equals(self, other: Self | float) -> Self:
        return self.apply("equal", other, dtype=BOOL)

    def select(self, if_true: Self | float, if_false: Self) -> Self:
        return self.make("select", [self, if_false._same_type(if_true), if_false], if_false.dtype)

    def minimum(self, other: Self | float) -> Self:
        """The smaller of the two; this value where either is NaN."""
        return self.apply("minimum", other)

    def maximum(self, other: Self | float) -> Self:
        """The larger of the two; this value where either is NaN."""
        return self.apply("maximum", other)

    def clamp(self, low: Self | float, high: Self | float) -> Self:
        return self.maximum(low).minimum(high)

    def multiply_add(self, factor: Self | float, addend: Self | float) -> Self:
        """`self * factor + addend`, with one rounding where the CPU has that instruction."""
        return self.apply("fmuladd", factor, addend)

    def astype(self, dtype: DTypeLike) -> Self:
        """Converts as C does, so a float must already lie within an integer type's range."""
        goal = np.dtype(dtype)
        if goal == self.dtype:
            return self
        return ~self.equals(0) if goal == BOOL else self.apply("convert", dtype=goal)

    def saturate(self, dtype: DTypeLike) -> Self:
        """Converts to a narrower integer type, clamping to its range."""
        limits = np.iinfo(np.dtype(dtype).name)
        return self.clamp(limits.min, limits.max).astype(dtype)

    def bitcast(self, dtype: DTypeLike) -> Self:
        goal = np.dtype(dtype)
        return self if goal == self.dtype else self.apply("bitcast", dtype=goal)
