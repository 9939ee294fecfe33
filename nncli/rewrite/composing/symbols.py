"""The symbols in the extents of a source model's values.

Each symbol is an extent of some tensor, so the run can read it with SHAPE. Two extents are one
formula only if they are equal in every run that succeeds. What the file calls them says nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

from nncli.model import Dims, Shape
from nncli.model.extents import (
    LARGEST_EXTENT,
    Bounds,
    Symbol,
    atoms_of,
    bounds,
    is_fixed,
    symbol,
)


@dataclass(frozen=True, eq=False)
class Abbreviation(Symbol):
    """Stands for a formula, which gives its value until there is a tensor to read it from."""

    formula: int = 0


def symbol_in(extent: int) -> Symbol | None:
    """The symbol, if the extent is nothing more than one."""
    match atoms_of(extent):
        case [Symbol() as atom] if atom.extent == extent:
            return atom
    return None


def expanded(extent: int) -> int:
    """The formula that an extent abbreviates, or else itself."""
    return found.formula if isinstance(found := symbol_in(extent), Abbreviation) else extent


def erased(extents: Iterable[int | None]) -> tuple[int | None, ...]:
    """The extents as a model declares them."""
    return tuple(extent if is_fixed(extent) else None for extent in extents)


def unrelated(shape: Shape) -> Dims | None:
    """With a new symbol for each open extent."""
    return None if shape is None else tuple(symbol("extent") if n is None else n for n in shape)


class Symbols:
    def __init__(self) -> None:
        self._abbreviations: dict[int, int] = {}
        self._joined: dict[frozenset[int], int] = {}
        self._parts: dict[int, frozenset[int]] = {}

    def extents(self, formulas: Iterable[int | None]) -> Dims:
        """Gives a symbol to each extent that has no formula, or one that is not a plain sum."""

        def extent(formula: int | None) -> int:
            if formula is None:
                return symbol("extent")
            is_plain = all(isinstance(atom, Symbol) for atom in atoms_of(formula))
            return formula if is_plain and bounds(formula).low >= 0 else self.abbreviated(formula)

        return tuple(map(extent, formulas))

    def abbreviated(self, extent: int) -> int:
        """A tensor's extent as a number or one symbol."""
        if is_fixed(extent) or symbol_in(extent):
            return extent
        if extent not in self._abbreviations:
            low, high = (min(max(bound, 0), LARGEST_EXTENT) for bound in bounds(extent))
            short = Abbreviation(Bounds(low, high), "extent", formula=extent)
            self._abbreviations[extent] = short.extent
        return self._abbreviations[extent]

    def broadcast(self, *shapes: Dims) -> Dims:
        rank = max(map(len, shapes))
        padded = ((1,) * (rank - len(shape)) + shape for shape in shapes)
        return tuple(reduce(self._join, extents) for extents in zip(*padded, strict=True))

    def _join(self, a: int, b: int) -> int:
        """Either of two open extents may be 1, so they give a third, which absorbs both."""
        if 1 in (a, b) or a == b:
            return b if a == 1 else a
        if is_fixed(a) or is_fixed(b):
            return a if is_fixed(a) else b
        parts = self._parts.get(a, frozenset([a])) | self._parts.get(b, frozenset([b]))
        if parts not in self._joined:
            self._joined[parts] = joined = symbol("broadcast")
            self._parts[joined] = parts
        return self._joined[parts]
