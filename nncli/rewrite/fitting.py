"""Finding input shapes at which a graph with open extents is valid."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from operator import attrgetter

from nncli.graph import validate
from nncli.model import Dims, Graph, Model
from nncli.model.extents import Assumption, Atom, is_fixed, stage_of, substituted, symbols_of
from nncli.rewrite.sizing import related, with_sizes

STEPS = (*range(1, 513), *(2**n for n in range(10, 21)))  # by which an extent may be raised
STARTS = (1, 2, 4, 8, 32, 64, 256, 1024)
MOST_UNEVEN_STARTS = 8

Values = dict[Atom, int]


class Fitter:
    """Raises the inputs' open extents until they meet what the graph assumes, and none is empty.

    The inputs' ranks must be known.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph, formulas = graph, related(graph)
        self._shapes = [operand.dims or () for operand in formulas.graph.select(graph.inputs)]
        # Some extents follow from the others, and the assumptions are about what was given.
        pairs = zip(chain(*filter(None, formulas.given)), chain(*self._shapes), strict=True)
        solved: Values = {symbol: n for given, n in pairs for symbol in symbols_of(given or 0)}
        extents = {n: 0 for operand in formulas.graph.operands for n in operand.shape or () if n}
        wanted = (
            *(Assumption(substituted(n, solved.get), zero) for n, zero in formulas.assumptions),
            *(Assumption(n - 1, is_zero=False) for n in extents),
        )
        self._assumptions = [
            each
            for each in dict.fromkeys(wanted)
            if symbols_of(each.extent) and not stage_of(each.extent)
        ]

    def smallest(self) -> list[Dims] | None:
        """A rule that has no formula may be met only from a larger start."""
        first, *larger = ([(start,) * len(shape) for shape in self._shapes] for start in STARTS)
        return next(filter(None, map(self.fitted, [first, *self._uneven_starts(), *larger])), None)

    def _uneven_starts(self) -> Iterator[list[Dims]]:
        """One extent is 2, as a decoder's mask must be to cover a past token and a new one."""
        free = dict.fromkeys(n for dims in self._shapes for n in dims[::-1] if not is_fixed(n))
        for extent in islice(free, MOST_UNEVEN_STARTS):
            yield [tuple(1 + (n == extent) for n in shape) for shape in self._shapes]

    def fitted(self, least: Sequence[Dims]) -> list[Dims] | None:
        """An extent that is fixed, or that follows from the others, may be below its least."""
        values: Values = {}
        for extent, start in zip(chain(*self._shapes), chain(*least), strict=True):
            for symbol in symbols_of(extent):
                wanted = start if symbol.extent == extent else 1
                values[symbol] = max(values.get(symbol, 1), wanted)
        for count, assumption in enumerate(self._assumptions):
            if not _hold([assumption], values):
                so_far, raised = self._assumptions[count::-1], _raised(values, assumption)
                values = next((each for each in raised if _hold(so_far, each)), values)
        shapes = [tuple(max(substituted(n, values.get), 0) for n in dims) for dims in self._shapes]
        return shapes if validate(Model(with_sizes(self._graph, shapes))).valid else None


def _hold(assumptions: Sequence[Assumption], values: Values) -> bool:
    numbers = ((substituted(extent, values.get), is_zero) for extent, is_zero in assumptions)
    return all(n == 0 if is_zero else n >= 0 for n, is_zero in numbers if is_fixed(n))


def _raised(values: Values, assumption: Assumption) -> Iterator[Values]:
    """With one of the assumption's symbols higher, or all of them; by small steps first."""
    symbols = sorted(values.keys() & symbols_of(assumption.extent), key=attrgetter("serial"))
    for step in STEPS:
        for chosen in (*zip(symbols), symbols):
            yield values | {symbol: values[symbol] + step for symbol in chosen}
