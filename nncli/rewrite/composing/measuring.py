"""Operations that compute formulas of extents at run time. Each is added once to a graph."""

from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from nncli.graph import Ref
from nncli.graph.widening import NO_INT64
from nncli.model import TENSOR_INT64, Dims, Lifetime, Operand, Type, constant
from nncli.model.extents import Atom, Quotient, Ramp, is_fixed, polynomial, symbols_of, terms_of
from nncli.ops import extra
from nncli.ops.arguments import I32
from nncli.ops.numerics.quantization import INT32_MAX, INT32_MIN
from nncli.rewrite.composing.symbols import Abbreviation, symbol_in
from nncli.rewrite.rule import Inexpressible, require


class _Source(NamedTuple):
    """Where a symbol's value is: an extent of a tensor, or an element of an int32 vector."""

    ref: Ref
    position: int
    is_extent: bool


class Measurer:
    def __init__(self, add: Callable[..., Ref], advice: str) -> None:
        self._add, self._advice = add, advice
        self.sources: dict[Atom, _Source] = {}
        self.made: dict[Hashable, Ref] = {}

    def note(self, ref: Ref, numbers: Sequence[int], are_extents: bool) -> None:
        """Notes that these are the tensor's extents, or else its elements."""
        for position, number in enumerate(numbers):
            if found := symbol_in(number):
                self.sources.setdefault(found, _Source(ref, position, are_extents))

    def can_compute(self, extent: int) -> bool:
        return all(
            each in self.sources
            or (isinstance(each, Abbreviation) and self.can_compute(each.formula))
            for each in symbols_of(extent)
        )

    def once(self, key: Hashable, make: Callable[[], Ref]) -> Ref:
        if key not in self.made:
            self.made[key] = make()
        return self.made[key]

    def tensor(self, numbers: Sequence[int], dims: Dims, type: Type = I32) -> Ref:
        """An int32 or int64 tensor of these numbers, of which at least one is a formula."""

        def make() -> Ref:
            if dims != (len(numbers),):
                flat = self.tensor(numbers, (len(numbers),), type)
                return self._add("RESHAPE", flat, new_shape=dims, shape=dims)
            if len(numbers) == 1:
                return self._sum(numbers[0], type)
            parts: list[Ref | Operand] = []
            for are_fixed, run in groupby(numbers, is_fixed):
                if are_fixed:
                    parts.append(_constant(list(run), type))
                else:
                    parts += (self._number(number, type) for number in run)
            return self._add("CONCATENATION", *parts, axis=0, shape=dims)

        return self.once((tuple(numbers), dims, type), make)

    def _number(self, number: int, type: Type) -> Ref | Operand:
        return _constant([number], type) if is_fixed(number) else self.tensor([number], (1,), type)

    def _combined(self, operation: str, type: Type, *numbers: int) -> Ref:
        return self._add(operation, *(self._number(n, type) for n in numbers), shape=(1,))

    def _sum(self, formula: int, type: Type) -> Ref:
        *others, (term, factor) = sorted(terms_of(formula).items(), key=lambda item: -item[1])
        if others:
            rest, last = polynomial(dict(others)), polynomial({term: abs(factor)})
            return self._combined("ADD" if factor > 0 else "SUB", type, rest, last)
        if factor != 1:
            return self._combined("MUL", type, polynomial({term: 1}), factor)
        if len(term) > 1:
            return self._combined("MUL", type, polynomial({term[:-1]: 1}), term[-1].extent)
        return self._atom(term[0], type)

    def _atom(self, atom: Atom, type: Type) -> Ref:
        if isinstance(atom, Quotient):
            return self._combined("DIV", type, atom.dividend, atom.divisor)
        if isinstance(atom, Ramp):
            return self._combined("MAXIMUM", type, atom.argument, 0)
        if type == TENSOR_INT64:
            narrow = self._number(atom.extent, I32)
            return self._add(extra.CAST_INT64, narrow, result=type, reason=NO_INT64)
        if atom not in self.sources:
            if not isinstance(atom, Abbreviation):
                raise Inexpressible("it needs an extent that only its own result would tell")
            return self.tensor([atom.formula], (1,))
        ref, position, is_extent = self.sources[atom]
        vector = self.shape(ref) if is_extent else ref
        if vector.operand.shape == (1,):
            return vector
        return self._add("GATHER", vector, [position], axis=0, shape=(1,))

    def shape(self, ref: Ref) -> Ref:
        dims, reason = (len(ref.operand.shape or ()),), "NNAPI cannot read an extent at run time"
        if ref.operand.lifetime is Lifetime.SUBGRAPH_INPUT:
            reason += self._advice
        return self.once(
            (extra.SHAPE, ref),
            lambda: self._add(extra.SHAPE, ref, result=I32, shape=dims, reason=reason),
        )

    def parameter(self, given: Any) -> Any:
        """An operation's argument, which becomes a tensor if it is a list with formulas in it."""
        if not isinstance(given, list | tuple):
            return given
        array = np.array(given, object)
        return given if is_fixed(*array.flat) else self.tensor(array.ravel().tolist(), array.shape)


def _constant(numbers: list[int], type: Type) -> Operand:
    fits = type == TENSOR_INT64 or INT32_MIN <= min(numbers) <= max(numbers) <= INT32_MAX
    require(fits, "a size is too large for int32")
    return constant(numbers, type)
