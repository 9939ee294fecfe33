"""Formulas: what a layer computes for each element, as a graph of typed scalar operations.

A formula is written as a Python function over `Expression`s, and traced once. The code generator
later evaluates it on vectors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, wraps
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from nncli.compiler.ir.arithmetic import Arithmetic
from nncli.compiler.ir.elements import DType

T = TypeVar("T")


@dataclass(frozen=True, eq=False, slots=True)
class Expression(Arithmetic):
    operation: str
    operands: tuple[Expression, ...]
    dtype: DType
    attribute: Any = None
    """A constant's number, the entries of a `look_up`, or a `call`'s or `rarely`'s formula."""

    def like(self, number: float) -> Expression:
        return Expression("constant", (), self.dtype, number)

    def make(self, operation: str, operands: Sequence[Expression], dtype: DType) -> Expression:
        return Expression(operation, tuple(operands), dtype)

    def at(self, offset: Expression) -> Expression:
        """For a parameter that stands for a `Table`: the element so far past the current one."""
        return Expression("at", (self, offset), self.dtype)

    def look_up(self, entries: NDArray[np.uint8]) -> Expression:
        """For a uint8: its entry in a table of 256 bytes."""
        assert self.dtype == entries.dtype == np.uint8
        return Expression("look_up", (self,), self.dtype, entries)


Function = Callable[..., Expression]


@dataclass(frozen=True, eq=False)
class Formula:
    parameters: tuple[Expression, ...]
    result: Expression
    name: str = ""

    @classmethod
    def trace(cls, function: Function, *dtypes: DType) -> Formula:
        parameters = tuple(Expression("parameter", (), dtype) for dtype in dtypes)
        return cls(parameters, function(*parameters))

    @property
    def is_identity(self) -> bool:
        return self.parameters == (self.result,)

    @cached_property
    def length(self) -> int:
        """How many operations it takes, those of the formulas that it calls included."""
        lengths: list[int] = []

        def count(node: Expression, operands: list[None]) -> None:
            lengths.append(node.attribute.length if node.operation == "call" else bool(operands))

        self.fold([None] * len(self.parameters), count)
        return sum(lengths)

    def fold(self, arguments: Sequence[T], visit: Callable[[Expression, list[T]], T]) -> T:
        """Evaluates the formula: `visit` gets each operation once, with its operands' values."""
        values = dict(zip(self.parameters, arguments, strict=True))

        def value_of(node: Expression) -> T:
            if node not in values:
                values[node] = visit(node, [value_of(operand) for operand in node.operands])
            return values[node]

        return value_of(self.result)

    def __call__(self, *arguments: Expression) -> Expression:
        """A copy of the result, with these expressions in place of the parameters."""
        return self.fold(arguments, lambda node, operands: replace(node, operands=tuple(operands)))


def identity(value: Expression) -> Expression:
    return value


def rarely(
    condition: Expression, function: Function, x: Expression, usual: Expression
) -> Expression:
    """`condition.select(function(x), usual)`. Only a vector that needs the function computes it."""
    return Expression(
        "rarely", (condition, x, usual), usual.dtype, Formula.trace(function, x.dtype)
    )


def named(function: Function) -> Function:
    """Keeps a function whole, as one `call` that prints by its name."""

    @cache
    def formula(*dtypes: DType) -> Formula:
        return replace(Formula.trace(function, *dtypes), name=function.__name__)

    @wraps(function)
    def call(*arguments: Expression) -> Expression:
        body = formula(*(argument.dtype for argument in arguments))
        return Expression("call", arguments, body.result.dtype, body)

    return call
