"""Cuts a matrix product's float16 sums into parts, since their error grows with their length.

Short sums start from zero in registers of their own, and then join a long one. If there are several
long sums, those are added up in memory, in float32.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import NamedTuple

from nncli.compiler.codegen.kernel import Kernel
from nncli.compiler.codegen.values import Index, Value
from nncli.compiler.ir.elements import FLOAT32
from nncli.compiler.ir.tiled import TiledMatMul
from nncli.compiler.ir.views import ceil_div

SHORT_SUM, LONG_SUM = 16, 256
"""In terms. A part may be half as long again."""


class Part(NamedTuple):
    """Some of a sum's terms: a stretch of the depth, for each tap after the given ones."""

    taps: Sequence[Index]
    first_step: Index
    extents: Sequence[int]
    """Of those other taps, and of the stretch."""

    @classmethod
    def whole(cls, layer: TiledMatMul) -> Part:
        return cls([], 0, layer.input.shape[layer.output.rank - 1 :])


def add_in_halves(
    kernel: Kernel, layer: TiledMatMul, sums: list[Value], add: Callable[[list[Value], Part], None]
) -> None:
    """`add` adds one part's products to a tile of sums."""
    whole, lanes, zeros = Part.whole(layer), sums[0].lanes, [sums[0].like(0)] * len(sums)

    def add_short_sums(part: Part) -> None:
        for short in _cut(kernel, layer, part, SHORT_SUM, sums):
            add(own := list(zeros), short)
            sums[:] = map(Value.__add__, sums, own)

    if _count(prod(whole.extents), LONG_SUM) == 1:
        add_short_sums(whole)
        return
    memory = kernel.stack(len(sums) * lanes * FLOAT32.itemsize, FLOAT32)
    totals = [memory + number * lanes for number in range(len(sums))]
    for total, bias in zip(totals, sums, strict=True):
        total.store(bias.astype(FLOAT32))
    for part in _cut(kernel, layer, whole, LONG_SUM):
        sums[:] = zeros
        add_short_sums(part)
        for total, own in zip(totals, sums, strict=True):
            total.store(total.load(lanes) + own.astype(FLOAT32))
    sums[:] = (total.load(lanes) for total in totals)


def _cut(
    kernel: Kernel, layer: TiledMatMul, part: Part, size: int, carried: list[Value] | None = None
) -> Iterator[Part]:
    """Loops over parts of about `size` terms."""
    (*taps, depth), unroll = part.extents, layer.tiling.unroll
    outer = sum(_count(prod(part.extents[axis:]), size) > 1 for axis in range(len(taps)))
    each = ceil_div(depth, _count(depth, size) * unroll) * unroll
    for tap in kernel.nest(taps[:outer], carried):
        own = [*part.taps, *tap]
        for number in kernel.repeat(depth // each, carried):
            yield Part(own, part.first_step + number * each, (*taps[outer:], each))
        if rest := depth % each:
            yield Part(own, part.first_step + (depth - rest), (*taps[outer:], rest))


def _count(terms: int, size: int) -> int:
    return max(ceil_div(terms - size // 2, size), 1)
