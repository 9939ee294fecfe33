"""Gives every temporary an offset in one arena, reusing memory as soon as it is free."""

from __future__ import annotations

from bisect import insort
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from nncli.compiler.ir.layers import Program
from nncli.compiler.ir.uses import Uses
from nncli.compiler.ir.views import Buffer, Role, ceil_div
from nncli.model.extents import estimate, is_fixed, stage_of

ALIGNMENT = 64
MOST_BUFFERS_TO_COMPARE = 500
"""The second plan takes quadratic time."""

Lifetimes = dict[Buffer, tuple[int, int]]


def aligned(nbytes: int) -> int:
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


def bytes_spanned(offsets: Mapping[Buffer, int]) -> int:
    ends = (offset + buffer.nbytes for buffer, offset in offsets.items() if is_fixed(buffer.size))
    return max(ends, default=0)


def in_a_row(buffers: Sequence[Buffer], start: int = 0) -> dict[Buffer, int]:
    """The offsets of buffers that follow one another."""
    offsets = accumulate((aligned(buffer.nbytes) for buffer in buffers), initial=start)
    return dict(zip(buffers, offsets, strict=False))


def plan_slots(program: Program) -> list[list[Buffer]]:
    """Groups the buffers of symbolic size. Those of a slot take turns in the same memory.

    A slot is as large as its largest buffer, and follows the slot before it. Slots of a later
    stage come later, so a measurement moves nothing that is in use.
    """
    slots: list[list[Buffer]] = []
    sizes: dict[Buffer, int] = {}  # each slot's typical size, by its first buffer
    lifetimes = _lifetimes(program)
    for buffer, (first, _) in lifetimes.items():
        if is_fixed(buffer.size):
            continue
        stage, needed = stage_of(buffer.size), estimate(buffer.nbytes)
        free = [s for s in slots if lifetimes[s[-1]][1] < first and stage_of(s[0].size) == stage]
        if not free:
            slots.append([buffer])
            sizes[buffer] = needed
            continue
        spare = [sizes[slot[0]] - needed for slot in free]
        best = min(spare, key=lambda nbytes: (nbytes < 0, abs(nbytes)))
        slot = free[spare.index(best)]
        slot.append(buffer)
        sizes[slot[0]] -= min(best, 0)
    return sorted(slots, key=lambda slot: stage_of(slot[0].size))


def plan_memory(program: Program) -> dict[Buffer, int]:
    """The offset of each buffer of fixed size, by the better of two greedy plans."""
    lifetimes = {b: span for b, span in _lifetimes(program).items() if is_fixed(b.size)}
    plans = [_earliest_first(lifetimes)]
    if len(lifetimes) <= MOST_BUFFERS_TO_COMPARE:
        plans.append(_largest_first(lifetimes))
    return min(plans, key=bytes_spanned)


def _earliest_first(lifetimes: Lifetimes) -> dict[Buffer, int]:
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int, int]] = []
    for buffer, (first, last) in lifetimes.items():
        taken = [(start, end, until) for start, end, until in taken if until >= first]
        offsets[buffer] = offset = _first_gap(taken, buffer)
        insort(taken, (offset, offset + aligned(buffer.nbytes), last))
    return offsets


def _largest_first(lifetimes: Lifetimes) -> dict[Buffer, int]:
    """Small buffers then fill the gaps between large ones, and do not split them."""
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int, int, int]] = []
    for buffer in sorted(lifetimes, key=lambda each: (each.role is not Role.STATE, -each.nbytes)):
        first, last = lifetimes[buffer]
        meanwhile = (each for each in taken if each[2] <= last and first <= each[3])
        offsets[buffer] = offset = _first_gap(meanwhile, buffer)
        insort(taken, (offset, offset + aligned(buffer.nbytes), first, last))
    return offsets


def _first_gap(taken: Iterable[tuple[int, ...]], buffer: Buffer) -> int:
    """What is taken starts with its first byte and its end, and is sorted."""
    offset = 0
    for start, end, *_ in taken:
        if start - offset >= aligned(buffer.nbytes):
            break
        offset = max(offset, end)
    return offset


def _lifetimes(program: Program) -> Lifetimes:
    """The first and last step that needs each buffer of the arena, in order of the first."""
    uses, loops = Uses(program), program.loops
    lifetimes = {}
    for buffer in list(uses.writers):
        if buffer.role in (Role.TEMPORARY, Role.VARIABLE):
            positions = uses.of(buffer)
            first, last = min(positions), max(positions)
            for start, end in loops:
                if first < start <= last:  # every turn reads it
                    last = max(last, end)
                if first <= end < last:  # every turn may write a part of it
                    first = min(first, start)
            lifetimes[buffer] = first, last
        elif buffer.role is Role.STATE:
            lifetimes[buffer] = -1, len(program.steps)
    return dict(sorted(lifetimes.items(), key=lambda item: item[1]))
