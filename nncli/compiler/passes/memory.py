"""Gives every temporary an offset in one arena, reusing memory as soon as it is free."""

from __future__ import annotations

from bisect import insort

from nncli.compiler.ir.layers import Program
from nncli.compiler.ir.uses import Uses
from nncli.compiler.ir.views import Buffer, Role, ceil_div

ALIGNMENT = 64


def aligned(nbytes: int) -> int:
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


def plan_memory(program: Program) -> dict[Buffer, int]:
    """Each buffer takes the first gap that is large enough when it is first written."""
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int, int]] = []
    for buffer, (first, last) in _lifetimes(program).items():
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
    return dict(sorted(lifetimes.items(), key=lambda item: item[1]))
