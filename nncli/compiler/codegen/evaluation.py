"""`evaluate(table)`: checks a run's extents, and computes the bases that follow from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from typing import NamedTuple

import numpy as np

from nncli.compiler.codegen.function import Function
from nncli.compiler.codegen.values import Value
from nncli.compiler.image import Header
from nncli.errors import ResultCode
from nncli.model.extents import Assumption, Atom, Extent, Quotient, Ramp, Symbol, stage_of

LARGEST_PRODUCT = 2.0**56
"""Sums of such products cannot overflow."""


class Derived(NamedTuple):
    """A base: an extent, or that many bytes past an address."""

    extent: int
    conditions: tuple[int, ...] = ()
    """It is 0 unless all of these are positive."""
    slot: int | None = None
    """The slot of the arena from whose start it counts."""
    origin: int | None = None
    """Or the word that holds the address from which it counts."""


@dataclass
class Evaluation:
    """All that `evaluate` needs to know. Words are numbered from the start of the table."""

    symbols: dict[Symbol, int] = field(default_factory=dict)
    derived: dict[Derived, int] = field(default_factory=dict)
    slots: Sequence[Sequence[int]] = ()
    """For each slot, the aligned sizes that it must hold."""
    assumptions: Sequence[Assumption] = ()

    def stage_of(self, base: Derived) -> int:
        sizes = () if base.slot is None else self.slots[base.slot]
        return stage_of(base.extent, *base.conditions, *sizes)


def emit_evaluate(plan: Evaluation) -> Function:
    code = _Evaluator()
    table = code.pointer_parameter()
    arena, starts, end = (table + Header.ARENA).load(), list[Value](), code.index(0)
    for stage in sorted({0, *(symbol.stage for symbol in plan.symbols)}):
        code.leave_if((table + Header.STAGE).load() < stage, 0)
        for symbol, word in plan.symbols.items():
            if symbol.stage == stage:
                value = code.atoms[symbol] = (table + word).load()
                code.require((value >= symbol.bounds.low) & (value <= symbol.bounds.high))
        for extent, is_zero in plan.assumptions:
            if stage_of(extent) == stage:
                code.require(code.index(extent).equals(0) if is_zero else code.index(extent) >= 0)
        for sizes in plan.slots:
            if stage_of(*sizes) == stage:
                starts.append(arena + end)
                end += reduce(Value.maximum, map(code.index, sizes), code.index(0))
        for base, word in plan.derived.items():
            if plan.stage_of(base) == stage:
                value = code.index(base.extent)
                if base.conditions:
                    runs = reduce(and_, (code.index(each) > 0 for each in base.conditions))
                    value = runs.select(value, code.index(0))
                if base.origin is not None:
                    value += (table + base.origin).load()
                (table + word).store(value if base.slot is None else starts[base.slot] + value)
        (table + Header.ARENA_BYTES).store(end)
    return code


class _Evaluator(Function):
    """Computes each formula once. It returns BAD_DATA as soon as a requirement fails."""

    def __init__(self) -> None:
        super().__init__()
        self.atoms: dict[Atom, Value] = {}
        self._known: dict[object, Value] = {}

    def require(self, condition: Value) -> None:
        self.leave_if(~condition, ResultCode.BAD_DATA)

    def extent(self, extent: Extent) -> Value:
        if extent not in self._known:
            terms = (self._product(t) * n if t else self.index(n) for t, n in extent.terms.items())
            self._known[extent] = reduce(Value.__add__, terms)
            if max(map(abs, extent.bounds)) > LARGEST_PRODUCT:
                self._require_small(extent)
        return self._known[extent]

    def _require_small(self, extent: Extent) -> None:
        for term, factor in extent.terms.items():
            sizes = (abs(self._product((atom,)).astype(np.float64)) for atom in term)
            if term:
                self.require(reduce(Value.__mul__, sizes) * abs(factor) < LARGEST_PRODUCT)

    def _product(self, term: tuple[Atom, ...]) -> Value:
        if term not in self._known:
            last = self._atom(term[-1])
            self._known[term] = self._product(term[:-1]) * last if term[:-1] else last
        return self._known[term]

    def _atom(self, atom: Atom) -> Value:
        if atom not in self.atoms and isinstance(atom, Ramp):
            self.atoms[atom] = self.index(atom.argument).maximum(0)
        elif atom not in self.atoms and isinstance(atom, Quotient):
            a, b = self.index(atom.dividend), self.index(atom.divisor)
            size = abs(b).maximum(1)
            is_negative = (a ^ b) < 0
            quotient = is_negative.select(-((abs(a) + size - 1) // size), abs(a) // size)
            self.atoms[atom] = b.equals(0).select(0, quotient)
        return self.atoms[atom]
