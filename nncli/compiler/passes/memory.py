"""Gives every temporary an offset in one arena, reusing memory as soon as it is free."""

from __future__ import annotations

from bisect import insort

from nncli.compiler.ir.layers import Program
from nncli.compiler.ir.uses import Uses
from nncli.compiler.ir.views import Buffer, Role, ceil_div
from nncli.model.extents import estimate, is_fixed, stage_of

ALIGNMENT = 64


def aligned(nbytes: int) -> int:
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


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
    """Each buffer of fixed size takes the first gap that fits it when it is first written."""
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int, int]] = []
    for buffer, (first, last) in _lifetimes(program).items():
        if not is_fixed(buffer.size):
            continue
        taken = [(start, end, until) for start, end, until in taken if until >= first]
        offset, needed = 0, aligned(buffer.nbytes)
        for start, end, _ in taken:
            if start - offset >= needed:
                break
            offset = end
        insort(taken, (offset, offset + needed, last))
        offsets[buffer] = offset
    return offsets


def _lifetimes(program: Program) -> dict[Buffer, tuple[int, int]]:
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
