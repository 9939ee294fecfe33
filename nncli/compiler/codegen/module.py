"""The LLVM module of a scheduled program: its kernels, and how each step calls one."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from nncli.compiler.codegen.function import Module
from nncli.compiler.codegen.kernels import emit_kernel
from nncli.compiler.ir.layers import Jump, Label, Layer, Measure, Program
from nncli.compiler.ir.views import View, literal
from nncli.compiler.targets.target import Target
from nncli.model.extents import estimate, is_fixed

STEP_CYCLES = 20
"""The cost of any step, however little it does."""
NEVER = literal(np.array(False))


@dataclass(frozen=True)
class Call:
    """A call of a kernel or, without one, a jump unless its one argument is true."""

    kernel: int | None
    arguments: list[View | int]
    cycles: int = STEP_CYCLES
    units: int = 0
    target: int | None = None
    """The call that a jump goes to. None ends the run with an error."""
    origins: tuple[int, ...] = ()
    is_counted: bool = False
    conditions: tuple[int, ...] = ()
    """The kernel is called only if all of these are positive."""
    measured: tuple[int, ...] = ()
    """With these, it is no jump: it gives them the values that its argument holds."""


@dataclass
class Generated:
    program: Program
    module: Module = field(default_factory=Module)
    kernels: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)

    @property
    def loops(self) -> list[tuple[int, int, int]]:
        """Each WHILE's first call, the jump that leaves it, and its last call."""
        jumps = {at: call.target for at, call in enumerate(self.calls) if call.target is not None}
        return [
            (top, next(at for at in range(top, last) if jumps.get(at) == last + 1), last)
            for last, top in jumps.items()
            if top < last and not self.calls[last].is_counted
        ]


def generate(program: Program, target: Target, shared: Module | None = None) -> Generated:
    """`shared` is a module that holds code for several machines, to add the kernels to."""
    result, machine = Generated(program, shared or Module()), target.machine if shared else None
    positions, numbers = _label_positions(program), dict[str, int]()
    for step in program.steps:
        if isinstance(step, Jump):
            goal = None if step.label is None else positions[step.label]
            is_counted = step.label is not None and step.label.is_counted
            result.calls.append(
                Call(None, [step.unless or NEVER], target=goal, is_counted=is_counted)
            )
        elif isinstance(step, Layer):
            kernel = emit_kernel(step, target)
            name = result.module.add_shared(kernel, type(step).__name__, machine)
            number = numbers.setdefault(name, len(numbers))
            call = Call(
                number,
                kernel.arguments,
                STEP_CYCLES + _scaled(kernel.cycles, step.output.size),
                kernel.units,
                origins=step.origins,
                conditions=tuple(n for n in (step.output.size, step.when) if not is_fixed(n)),
            )
            result.calls.append(call)
        elif isinstance(step, Measure):
            result.calls.append(Call(None, [step.values], measured=step.symbols))
    result.kernels = list(numbers)
    return result


def _scaled(typical_cycles: float, size: int) -> int:
    """The cycles for any size of output, from those for its typical size."""
    if is_fixed(size):
        return int(typical_cycles)
    return size * int(typical_cycles * 1024 / estimate(size)) // 1024


def _label_positions(program: Program) -> dict[Label, int]:
    positions: dict[Label, int] = {}
    for position, step in enumerate(program.steps):
        if isinstance(step, Label):
            positions[step] = position - len(positions)
    return positions
