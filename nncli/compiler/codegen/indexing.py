"""Index arithmetic that is done while compiling wherever the numbers are known."""

from __future__ import annotations

from collections.abc import Sequence

from nncli.compiler.codegen.values import Index, Pointer, Value
from nncli.compiler.ir.views import View
from nncli.model.extents import exact_quotient, is_fixed, maximum, minimum


def moved(pointer: Pointer, position: Sequence[Index], strides: Sequence[int]) -> Pointer:
    """The address at a position on the leading axes."""
    terms = [
        index if stride == 1 else index * stride
        for index, stride in zip(position, strides, strict=False)
        if stride
    ]
    varying = [term for term in terms if isinstance(term, Value)]
    pointer += sum(term for term in terms if not isinstance(term, Value))
    return pointer + sum(varying[1:], varying[0]) if varying else pointer


def advance(
    bases: Sequence[Pointer], views: Sequence[View], position: Sequence[Index]
) -> list[Pointer]:
    return [moved(base, position, view.strides) for base, view in zip(bases, views, strict=True)]


def unravel(index: Index, extents: Sequence[int]) -> list[Index]:
    position: list[Index] = []
    for extent in reversed(extents[1:]):
        position.insert(0, index % extent if extent != 1 else 0)
        index = index // extent if extent != 1 else index
    return [index if extents[0] != 1 else 0, *position]


def tile_start(tile: Index, size: int, extent: int) -> Index:
    """Where a tile begins. The last one overlaps its neighbour instead of being short.

    Computing a few elements twice is harmless, as no layer works in place, and it saves having
    separate code for a remainder. A symbolic extent must be at least the size.
    """
    start, last = tile * size, maximum(extent - size, 0) if is_fixed(extent) else extent - size
    if not isinstance(start, Value):
        return minimum(start, last)
    return start.minimum(last) if exact_quotient(extent, size) is None else start
