"""Drops layers whose results nothing reads."""

from __future__ import annotations

from dataclasses import replace

from nncli.compiler.ir.layers import Layer, Program, Step
from nncli.compiler.ir.uses import Uses


def prune(program: Program) -> Program:
    uses = Uses(program)
    kept: list[Step] = []
    for position, step in reversed(list(enumerate(program.steps))):
        if isinstance(step, Layer) and not uses.readers[step.output.buffer]:
            uses.remove(position, step)
        else:
            kept.append(step)
    return replace(program, steps=kept[::-1])
