"""What a graph assumes about its extents, and the simpler formulas that follow from that."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from nncli.model import Operand
from nncli.model.extents import (
    Assumption,
    Atom,
    Extent,
    Symbol,
    bounds,
    exact_quotient,
    is_fixed,
    stage_of,
    substituted,
    symbols_of,
)


class Equalities:
    """Solves each assumed equality for one atom, if it can, and replaces that atom from then on.

    So if a mask's length must be `past + new`, that is its length in every later formula.
    """

    def __init__(self) -> None:
        self.assumptions: dict[Assumption, None] = {}
        self._solved: dict[Atom, int] = {}
        self._simplest: dict[int, int] = {}

    def assume(self, assumptions: Iterable[Assumption]) -> None:
        for assumption in assumptions:
            self.assumptions[assumption] = None
            extent = self.simplified(assumption.extent)
            if assumption.is_zero and isinstance(extent, Extent) and (found := _solution(extent)):
                self._solved[found[0]] = found[1]
                self._simplest.clear()

    def simplified(self, extent: int) -> int:
        if is_fixed(extent) or not self._solved:
            return extent
        if extent not in self._simplest:
            once = substituted(extent, self._solved.get)
            self._simplest[extent] = once if once == extent else self.simplified(once)
        return self._simplest[extent]

    def applied(self, operand: Operand) -> Operand:
        if not self._solved:
            return operand
        if operand.symbolic is not None:
            return replace(
                operand, symbolic=np.vectorize(self.simplified, [object])(operand.symbolic)
            )
        if operand.shape is None or is_fixed(*operand.shape):
            return operand
        shape = tuple(None if n is None else self.simplified(n) for n in operand.shape)
        return operand if shape == operand.shape else replace(operand, shape=shape)


def _solution(zero: Extent) -> tuple[Atom, int] | None:
    """An atom and its value. The newest is best, and best of all one that cannot be negative."""
    found = []
    for atom in zero.atoms:
        rest, weight = zero.without(atom)
        value = exact_quotient(-rest, weight) if is_fixed(weight) else None
        if value is None or stage_of(value) > stage_of(atom.extent):
            continue
        if isinstance(atom, Symbol):
            # No tensor may become always empty, as the compiler takes none.
            is_usable = value != 0 and atom not in symbols_of(value)
        else:
            is_usable = all(other.serial < atom.serial for other in getattr(value, "atoms", ()))
        if is_usable:
            found.append((bounds(value).low >= 0, atom.serial, atom, value))
    return max(found)[2:] if found else None
