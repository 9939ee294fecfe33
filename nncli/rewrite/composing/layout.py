"""Axis orders.

A tensor is stored in whichever order its producer found natural: stored axis `i` is the source
model's axis `order[i]`. It is transposed only when a reader needs another order.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

from nncli.model.extents import exact_quotient

T = TypeVar("T")
Order = tuple[int, ...]


def plain(rank: int) -> Order:
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def arranged(items: Sequence[T], order: Order) -> list[T]:
    return [items[axis] for axis in order]


def without(order: Order, axes: Sequence[int]) -> Order:
    """The order of what is left when some of the source model's axes are removed."""
    kept = [axis for axis in order if axis not in axes]
    return tuple(sorted(kept).index(axis) for axis in kept)


def same_memory(extents: Sequence[int], one: Order, other: Order) -> bool:
    """Whether the two orders differ only in axes of one element."""
    return [a for a in one if extents[a] != 1] == [a for a in other if extents[a] != 1]


def after_reshape(old: Sequence[int], order: Order, new: Sequence[int]) -> Order | None:
    """The order in which the same memory is the reshaped tensor, if there is one.

    Axes that are merged or split must be neighbours in memory.
    """
    sources, targets = ([a for a, n in enumerate(shape) if n != 1] for shape in (old, new))
    stored = [axis for axis in order if axis in sources]
    runs: dict[int, list[int]] = {}  # by position in memory
    while sources and targets:
        merged, split = [sources.pop(0)], [targets.pop(0)]
        while (ours := _size(old, merged)) != (theirs := _size(new, split)):
            divides = exact_quotient(theirs, ours) is not None
            shorter, rest = (merged, sources) if divides else (split, targets)
            if not rest:
                return None
            shorter.append(rest.pop(0))
        start = stored.index(merged[0])
        if stored[start : start + len(merged)] != merged:
            return None
        runs[start] = split
    if sources or targets:
        return None
    moved = (axis for start in sorted(runs) for axis in runs[start])
    return tuple(axis if extent == 1 else next(moved) for axis, extent in enumerate(new))


def _size(extents: Sequence[int], axes: Sequence[int]) -> int:
    return math.prod(extents[axis] for axis in axes)
