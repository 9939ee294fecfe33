"""The LLVM module of a scheduled program: its kernels, and how each step calls one."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from nncli.compiler.codegen.function import Function, Module
from nncli.compiler.codegen.kernels import emit_kernel
from nncli.compiler.ir.layers import Jump, Label, Layer, Program
from nncli.compiler.ir.views import View, literal
from nncli.compiler.targets.target import Target

STEP_CYCLES = 20
"""The cost of any step, however little it does."""
NEVER = literal(np.array(False))


@dataclass(frozen=True)
class Call:
    """A call of a kernel or, without one, a jump unless its one argument is true."""

    kernel: int | None
    arguments: list[View]
    cycles: int = STEP_CYCLES
    units: int = 0
    target: int | None = None
    """The call that a jump goes to. None ends the run with an error."""
    origins: tuple[int, ...] = ()
    is_counted: bool = False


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


def generate(program: Program, target: Target, exported: bool = True) -> Generated:
    """The module's `list_kernels` writes the kernels' addresses into an array."""
    result, positions, numbers = Generated(program), _label_positions(program), dict[str, int]()
    for step in program.steps:
        if isinstance(step, Jump):
            goal = None if step.label is None else positions[step.label]
            is_counted = step.label is not None and step.label.is_counted
            result.calls.append(
                Call(None, [step.unless or NEVER], target=goal, is_counted=is_counted)
            )
        elif isinstance(step, Layer):
            kernel = emit_kernel(step, target)
            name = result.module.add_shared(kernel, type(step).__name__)
            number, cycles = (
                numbers.setdefault(name, len(numbers)),
                STEP_CYCLES + int(kernel.cycles),
            )
            call = Call(number, kernel.arguments, cycles, kernel.units, origins=step.origins)
            result.calls.append(call)
    result.kernels = list(numbers)
    lister = Function()
    addresses = lister.pointer_parameter()
    for number, name in enumerate(result.kernels):
        (addresses + number).store(lister.symbol(name).address())
    result.module.add(lister, "list_kernels", exported)
    return result


def _label_positions(program: Program) -> dict[Label, int]:
    positions: dict[Label, int] = {}
    for position, step in enumerate(program.steps):
        if isinstance(step, Label):
            positions[step] = position - len(positions)
    return positions
