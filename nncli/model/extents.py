"""Extents that are known only at run time, as formulas of symbols such as `2 * (height // 2) + 1`.

An `Extent` stands wherever an `int` can, so shape arithmetic is written once for both. A result
that does not depend on any symbol is a plain `int`. Three things differ:

- `==` compares formulas, so False only means "not always equal".
- `<` and `int()` raise `Undecided`, unless the symbols' bounds settle the answer.
- So `min` and `max` become `minimum` and `maximum`, and a rule asks `differ` or `exceeds`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partialmethod
from itertools import count, product
from numbers import Integral
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self
from weakref import WeakValueDictionary

import numpy as np

LARGEST_EXTENT = 2**31 - 1
TYPICAL_EXTENT = 250
"""What `estimate` takes a symbol to be. It is no multiple of a usual tile."""
MOST_CASES = 3
"""Bounds look at both cases of each maximum, in a formula that has no more than this."""
MOST_UNFOLDINGS = 6
"""Each one may triple the time that bounds take."""
MOST_TRIED = 2**23
LONGEST_TEXT = 1000
"""Written out, a formula may double with each layer."""

_serials = count()


class Undecided(Exception):
    """Something needs a number, but got an extent that is known only at run time."""


class Bounds(NamedTuple):
    low: int
    high: int

    def times(self, other: Bounds) -> Bounds:
        corners = [a * b for a in self for b in other]
        return Bounds(min(corners), max(corners))


@dataclass(frozen=True, eq=False)
class Atom:
    """A factor of a formula's terms. Atoms that are equal are one object."""

    bounds: Bounds
    symbols: frozenset[Symbol] = field(default=frozenset(), kw_only=True, repr=False)
    serial: int = field(default_factory=_serials.__next__, kw_only=True)

    @property
    def extent(self) -> int:
        return polynomial({(self,): 1})


@dataclass(frozen=True, eq=False)
class Symbol(Atom):
    name: str
    stage: int = 0
    """0 if the inputs' shapes tell it. Otherwise the run measures it, after all of lower stages."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "symbols", frozenset([self]))

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Quotient(Atom):
    """It rounds down, and is 0 for a divisor of 0."""

    dividend: int
    divisor: int

    def __str__(self) -> str:
        if self.divisor == 1:
            return f"({self.dividend})"
        return f"({_grouped(self.dividend)} // {_grouped(self.divisor)})"


@dataclass(frozen=True, eq=False)
class Ramp(Atom):
    """`max(argument, 0)`. Every maximum, minimum and comparison is written with it."""

    argument: int

    def __str__(self) -> str:
        return f"max({self.argument}, 0)"


Term = tuple[Atom, ...]  # its factors, oldest first

_atoms: WeakValueDictionary[tuple[int, ...], Atom] = WeakValueDictionary()
_serial = attrgetter("serial")

# To the type checker it is an int. At run time it is not, so that no C code can read it as one.
if TYPE_CHECKING:
    _Number = int
else:
    _Number = object


class Extent(_Number):
    """A polynomial of atoms, with whole coefficients. It depends on at least one symbol."""

    if TYPE_CHECKING:

        def __new__(cls, terms: Mapping[Term, int]) -> Self: ...

    def __init__(self, terms: Mapping[Term, int]) -> None:
        self.terms = terms

    @cached_property
    def _hash(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Extent) and self.terms == other.terms

    def __add__(self, other: int) -> int:
        return _sum(self, other) if _is_number(other) else NotImplemented

    def __mul__(self, other: int) -> int:
        return _product(self, other) if _is_number(other) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: int) -> int:
        return self + -other if _is_number(other) else NotImplemented

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __abs__(self) -> int:
        return maximum(self, -self)

    def __floordiv__(self, other: int) -> int:
        return _divided(self, other) if _is_number(other) else NotImplemented

    def __rfloordiv__(self, other: int) -> int:
        return _divided(other, self)

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def _is_above(self, sign: int, margin: int, other: Any) -> Any:
        if not _is_number(other):
            return NotImplemented
        low, high = bounds((self - other) * sign)
        return low >= margin if low >= margin or high < margin else self._undecided()

    def _undecided(self, *_: object) -> NoReturn:
        raise Undecided(f"it must know the extent {self!s:.80} before the run")

    if not TYPE_CHECKING:
        __gt__, __ge__ = partialmethod(_is_above, 1, 1), partialmethod(_is_above, 1, 0)
        __lt__, __le__ = partialmethod(_is_above, -1, 1), partialmethod(_is_above, -1, 0)
        __index__ = __int__ = __float__ = __truediv__ = __rtruediv__ = _undecided

    @cached_property
    def atoms(self) -> list[Atom]:
        return sorted({atom for term in self.terms for atom in term}, key=_serial)

    @cached_property
    def bounds(self) -> Bounds:
        """No value lies outside these, though they may not be reached."""
        return _bounds(self, MOST_UNFOLDINGS)

    def refined_bounds(self, steps: int) -> Bounds:
        """From its terms, and then by looking into so many atoms, one after another."""
        low = high = 0
        for term, factor in self.terms.items():
            each = Bounds(factor, factor)
            for atom in term:
                each = each.times(atom.bounds)
            low, high = low + each.low, high + each.high
        if not steps or len(self.terms) == 1:
            return Bounds(low, high)
        ramps = [atom for atom in self.atoms if isinstance(atom, Ramp)]
        if 0 < len(ramps) <= MOST_CASES:
            cases = self._bounds_by_cases(ramps[-1], steps - 1)
            low, high = max(low, cases.low), min(high, cases.high)
        if rounded := self._bounds_by_remainder(self.atoms[-1], steps - 1):
            low, high = max(low, rounded.low), min(high, rounded.high)
        return Bounds(low, high)

    def _bounds_by_remainder(self, atom: Atom, steps: int) -> Bounds | None:
        """`n - 2 * (n // 2)` is 0 or 1."""
        rest, weight = self.without(atom)
        if not (isinstance(atom, Quotient) and is_fixed(atom.divisor, weight)):
            return None
        low, high = _bounds(rest * atom.divisor + weight * atom.dividend, steps)
        lost = Bounds(0, atom.divisor - 1).times(Bounds(-weight, -weight))
        return Bounds(-(-(low + lost.low) // atom.divisor), (high + lost.high) // atom.divisor)

    @cached_property
    def estimate(self) -> int:
        def typical(atom: Atom) -> int | None:
            return min(TYPICAL_EXTENT, atom.bounds.high) if isinstance(atom, Symbol) else None

        return max(abs(substituted(self, typical)), 1)

    def _bounds_by_cases(self, ramp: Ramp, steps: int) -> Bounds:
        """`n - max(n - 1, 0)` is the lower of `n` and 1, which its terms alone do not show."""
        rest, weight = self.without(ramp)
        if ramp in atoms_of(weight):
            return Bounds(-(2**256), 2**256)
        cases = _bounds(rest, steps), _bounds(rest + weight * ramp.argument, steps)
        lows, highs = zip(*cases, strict=True)
        rises, falls = bounds(weight).low >= 0, bounds(weight).high <= 0
        return Bounds(max(lows) if rises else min(lows), min(highs) if falls else max(highs))

    def without(self, atom: Atom) -> tuple[int, int]:
        """The `rest` and the `weight` for which this is `rest + weight * atom`."""
        rest = {term: factor for term, factor in self.terms.items() if atom not in term}
        weight = {_cancelled(t, (atom,)): factor for t, factor in self.terms.items() if atom in t}
        return polynomial(rest), polynomial({term or (): factor for term, factor in weight.items()})

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        def text(term: Term, factor: int) -> str:
            number = [] if term and abs(factor) == 1 else [abs(factor)]
            return ("- " if factor < 0 else "+ ") + " * ".join(map(str, [*number, *term]))

        ordered = sorted(self.terms.items(), key=lambda item: (item[1] < 0, not item[0]))
        whole = " ".join(text(*item) for item in ordered).removeprefix("+ ")
        return whole if len(whole) <= LONGEST_TEXT else whole[:LONGEST_TEXT] + "..."

    def __format__(self, spec: str) -> str:
        return repr(self)


def polynomial(terms: Mapping[Term, int]) -> int:
    terms = {term: factor for term, factor in terms.items() if factor}
    return Extent(terms) if any(terms) else terms.get((), 0)


def symbol(name: str, low: int = 0, high: int = LARGEST_EXTENT, stage: int = 0) -> int:
    """A new extent, which is not known to equal any other."""
    return Symbol(Bounds(low, high), name, stage).extent


def is_fixed(*extents: object) -> bool:
    """Whether none of these depends on a symbol."""
    return Extent not in map(type, extents)


def terms_of(extent: int) -> Mapping[Term, int]:
    return extent.terms if isinstance(extent, Extent) else {(): int(extent)}


def constant_part(extent: int) -> int:
    return terms_of(extent).get((), 0)


def atoms_of(extent: int) -> list[Atom]:
    return extent.atoms if isinstance(extent, Extent) else []


def symbols_of(*extents: int) -> frozenset[Symbol]:
    return frozenset().union(*(atom.symbols for extent in extents for atom in atoms_of(extent)))


def stage_of(*extents: int) -> int:
    """The stage from which their values are known."""
    return max((symbol.stage for symbol in symbols_of(*extents)), default=0)


def bounds(extent: int) -> Bounds:
    return extent.bounds if isinstance(extent, Extent) else Bounds(extent, extent)


@lru_cache(4096)
def _bounds(extent: int, steps: int) -> Bounds:
    return extent.refined_bounds(steps) if isinstance(extent, Extent) else Bounds(extent, extent)


@lru_cache(1024)
def highest(extent: int) -> int:
    """Its highest value; or its bound, which may be loose, if there are too many values to try."""
    symbols, high = list(symbols_of(extent)), bounds(extent).high
    ranges = [range(each.bounds.low, each.bounds.high + 1) for each in symbols]
    at_corner = substituted(extent, lambda atom: atom.bounds.high if atom in atom.symbols else None)
    if at_corner == high or math.prod(map(len, ranges)) > MOST_TRIED:
        return high
    values: dict[Atom, Any] = dict(zip(symbols, np.ix_(*ranges), strict=True))

    def value_of(atom: Atom) -> Any:
        if atom not in values and isinstance(atom, Ramp):
            values[atom] = np.maximum(evaluated(atom.argument), 0)
        elif atom not in values and isinstance(atom, Quotient):
            values[atom] = np.floor_divide(evaluated(atom.dividend), evaluated(atom.divisor))
        return values[atom]

    def evaluated(formula: int) -> Any:
        return sum(math.prod(map(value_of, t), start=n) for t, n in terms_of(formula).items())

    with np.errstate(divide="ignore"):
        return int(evaluated(extent).max()) if high < 2**63 else high


def maximum(a: int, b: int) -> int:
    return max(a, b) if is_fixed(a, b) else b + _ramp(a - b)


def minimum(a: int, b: int) -> int:
    return min(a, b) if is_fixed(a, b) else a - _ramp(a - b)


def at_least(a: int, b: int) -> int:
    """1 where `a >= b`, and 0 elsewhere."""
    return _ramp(a - b + 1) - _ramp(a - b)


def bracketed(extent: int) -> int:
    """The same number as one atom, so that a product of long formulas is not multiplied out."""
    return _quotient(extent, 1, *bounds(extent)) if len(terms_of(extent)) > 1 else extent


def substituted(extent: int, values: Callable[[Atom], int | None]) -> int:
    """The extent with each atom replaced by its value, if it has one."""
    if not isinstance(extent, Extent):
        return extent
    new: dict[Atom, int] = {}  # nested atoms share their parts, many times over

    def replaced(atom: Atom) -> int:
        if (value := values(atom)) is not None:
            return value
        if isinstance(atom, Quotient):
            dividend, divisor = rewritten(atom.dividend), rewritten(atom.divisor)
            return bracketed(dividend) if atom.divisor == 1 else _divided(dividend, divisor)
        return _ramp(rewritten(atom.argument)) if isinstance(atom, Ramp) else atom.extent

    def rewritten(formula: int) -> int:
        new.update((atom, replaced(atom)) for atom in atoms_of(formula) if atom not in new)
        return sum(
            math.prod(map(new.__getitem__, t), start=n) for t, n in terms_of(formula).items()
        )

    return rewritten(extent)


def estimate(extent: int) -> int:
    """A typical magnitude, for a choice that is only about speed."""
    return extent.estimate if isinstance(extent, Extent) else abs(extent)


def exact_quotient(dividend: int, divisor: int) -> int | None:
    """The quotient, if the division leaves no remainder whatever the symbols are."""
    if is_fixed(dividend, divisor):
        return None if not divisor or dividend % divisor else dividend // divisor

    def leading(extent: int) -> tuple[Term, int]:
        terms = terms_of(extent)
        term = max(terms, key=lambda term: (len(term), [atom.serial for atom in term[::-1]]))
        return term, terms[term]

    quotient, (head, head_factor) = 0, leading(divisor)
    while dividend != 0:  # long division
        term, factor = leading(dividend)
        if (rest := _cancelled(term, head)) is None or not head_factor or factor % head_factor:
            return None
        part = polynomial({rest: factor // head_factor})
        quotient, dividend = quotient + part, dividend - part * divisor
    return quotient


# The layers of a model repeat the same few formulas, whose bounds are then found only once.
@lru_cache(4096)
def _sum(a: Extent, b: int) -> int:
    terms = dict(a.terms)
    for term, factor in terms_of(b).items():
        terms[term] = terms.get(term, 0) + factor
    return a if terms == a.terms else polynomial(terms)


@lru_cache(4096)
def _product(a: Extent, b: int) -> int:
    terms: defaultdict[Term, int] = defaultdict(int)
    for (ours, m), (theirs, n) in product(a.terms.items(), terms_of(b).items()):
        terms[tuple(sorted(ours + theirs, key=_serial))] += m * n
    return a if terms == a.terms else polynomial(terms)


def _is_number(value: object) -> bool:
    return type(value) is int or isinstance(value, Extent | Integral)


def _grouped(extent: int) -> str:
    return f"({extent})" if " " in str(extent) else str(extent)


def _cancelled(term: Term, factors: Iterable[Atom]) -> Term | None:
    rest = list(term)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


@lru_cache(4096)
def _ramp(argument: int) -> int:
    low, high = bounds(argument)
    if low >= 0 or high <= 0:
        return argument if low >= 0 else 0
    terms = terms_of(argument)
    if terms[min(filter(None, terms), key=lambda term: list(map(_serial, term)))] < 0:
        return argument + _ramp(-argument)  # so that max(a, b) and max(b, a) are one formula
    common = math.gcd(*terms.values())
    argument //= common
    atom = Ramp(Bounds(0, high // common), argument, symbols=symbols_of(argument))
    return _atoms.setdefault((argument,), atom).extent * common


@lru_cache(4096)
def _divided(dividend: int, divisor: int) -> int:
    if is_fixed(dividend, divisor) or divisor == 0:
        return dividend // divisor if divisor else 0
    if isinstance(divisor, Extent):
        if (exact := exact_quotient(dividend, divisor)) is not None:
            return exact
        low, high = bounds(dividend)
        most = max(-low, high)
        return _quotient(dividend, divisor, 0 if min(low, divisor.bounds.low) >= 0 else -most, most)
    if divisor < 0:
        return _divided(-dividend, -divisor)
    terms = terms_of(dividend)
    whole = polynomial({t: n // divisor for t, n in terms.items() if n % divisor == 0 or not t})
    rest = dividend - whole * divisor
    common = math.gcd(divisor, *(n for term, n in terms_of(rest).items() if term))
    rest, divisor = (
        polynomial({t: n // common for t, n in terms_of(rest).items()}),
        divisor // common,
    )
    match atoms_of(rest):
        case [Quotient(divisor=int(inner)) as atom] if inner > 0 and is_fixed(rest - atom.extent):
            # Two divisions in a row, as two strided layers make, are one.
            return whole + (atom.dividend + (rest - atom.extent) * inner) // (inner * divisor)
    low, high = (bound // divisor for bound in bounds(rest))
    return whole + (low if low == high else _quotient(rest, divisor, low, high))


def _quotient(dividend: int, divisor: int, low: int, high: int) -> int:
    atom = Quotient(Bounds(low, high), dividend, divisor, symbols=symbols_of(dividend, divisor))
    return _atoms.setdefault((dividend, divisor), atom).extent


class Assumption(NamedTuple):
    """That an extent is 0, or else that it is not negative."""

    extent: int
    is_zero: bool

    def __str__(self) -> str:
        left = polynomial({term: n for term, n in terms_of(self.extent).items() if n > 0})
        return f"{left} {'==' if self.is_zero else '>='} {left - self.extent}"


_assumptions: ContextVar[list[Assumption]] = ContextVar("assumptions")


@contextmanager
def assuming() -> Iterator[list[Assumption]]:
    """Collects what `differ` and `exceeds` take for granted, which each run must then check."""
    assumed: list[Assumption] = []
    token = _assumptions.set(assumed)
    try:
        yield assumed
    finally:
        _assumptions.reset(token)


def differ(a: int, b: int) -> bool:
    """`a != b`, for a rule that wants them equal. If only a run can tell, it assumes they are."""
    if a == b:
        return False
    low, high = bounds(a - b)
    return low > 0 or high < 0 or _assume(Assumption(a - b, is_zero=True))


def exceeds(a: int, b: int) -> bool:
    """`a > b`, for a rule that forbids that. If only a run can tell, it is assumed not to be."""
    low, high = bounds(a - b)
    return low > 0 or (high > 0 and _assume(Assumption(b - a, is_zero=False)))


def _assume(assumption: Assumption) -> bool:
    if (assumed := _assumptions.get(None)) is None:
        raise Undecided(f"it must know before the run whether {assumption!s:.80}")
    assumed.append(assumption)
    return False
