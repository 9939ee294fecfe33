"""Removes a copy by having its source made in the destination from the start.

This is why padding and concatenation copy nothing.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate

from nncli.compiler.ir.layers import Jump, Layer, Map, Measure, Program, Step
from nncli.compiler.ir.uses import Uses
from nncli.compiler.ir.views import Buffer, Role, Table, View, collapse
from nncli.model.extents import bounds, exact_quotient, is_fixed, stage_of


def place(program: Program) -> Program:
    uses = Uses(program)
    steps: dict[int, Step] = dict(enumerate(program.steps))
    measured = (stage_of(*s.symbols) if isinstance(s, Measure) else 0 for s in program.steps)
    stages = list(accumulate(measured, max))
    for position in range(len(program.steps)):
        copy = steps[position]
        if not isinstance(copy, Map) or not copy.is_copy:
            continue
        source, destination = collapse([copy.operands[0], copy.output])
        if not _may_move(source, destination):
            continue
        users = {user: steps.get(user) for user in uses.of(source.buffer) - {position}}
        if stage_of(destination.buffer.size, destination.offset) > stages[min(users, default=0)]:
            continue  # its place is not known yet when it is made
        moved = {user: _moved_layer(step, source, destination) for user, step in users.items()}
        layers = {user: layer for user, layer in moved.items() if layer is not None}
        if len(layers) == len(moved):
            uses.dissolve(steps, position, layers)
    return replace(program, steps=list(steps.values()))


def place_variables(program: Program) -> Program:
    """Keeps a variable in the output that it is copied to.

    This pass comes last, since the others must know what is a variable.
    """
    conditions = {s.unless.buffer for s in program.steps if isinstance(s, Jump) and s.unless}
    homes: dict[Buffer, Buffer] = {}
    steps: list[Step] = []
    for step in program.steps:
        if isinstance(step, Map) and step.is_copy and _is_whole_variable_to_output(step):
            variable = step.operands[0].buffer
            if variable not in homes and variable not in conditions:
                homes[variable] = step.output.buffer
                continue
        steps.append(step)

    def moved(view: View) -> View:
        return replace(view, buffer=homes.get(view.buffer, view.buffer))

    steps = [s.with_views(moved) if homes and isinstance(s, Layer) else s for s in steps]
    return replace(program, steps=steps)


def _is_whole_variable_to_output(copy: Map) -> bool:
    source, output = copy.operands[0], copy.output
    return (
        (source.buffer.role, output.buffer.role) == (Role.VARIABLE, Role.OUTPUT)
        and source.element == output.element
        and stage_of(output.size) == 0
        and source.is_whole
        and output.is_whole
    )


def _may_move(source: View, destination: View) -> bool:
    if source.buffer.role is not Role.TEMPORARY or destination.buffer.is_reassigned:
        return False
    # Products need their input's last axis to stay contiguous.
    is_contiguous = destination.strides[-1:] == (1,)
    return is_contiguous and source.is_whole


def _moved_layer(step: Step | None, source: View, destination: View) -> Layer | None:
    if not isinstance(step, Layer):
        return None
    affected = [view for view in (*step.reads, step.output) if view.buffer is source.buffer]
    moved = {view: _moved_view(view, source, destination) for view in affected}
    return None if None in moved.values() else step.with_views(lambda v: moved.get(v) or v)


def _moved_view(view: View, source: View, destination: View) -> View | None:
    """The same elements in the destination, unless the view runs across one of its gaps."""
    strides = [0 if n == 1 else stride for n, stride in zip(view.shape, view.strides, strict=True)]
    moves = [_position(number, source) for number in (view.offset, *strides)]
    if isinstance(view, Table) or None in moves:
        return None
    times = [1, *(extent - 1 for extent in view.shape)]
    for extent, along_axis in zip(source.shape, zip(*moves, strict=True), strict=True):
        if bounds(extent - _dot(along_axis, times)).low < 1:
            return None
    offset, *new_strides = (_dot(move or (), destination.strides) for move in moves)
    return View(destination.buffer, view.shape, tuple(new_strides), destination.offset + offset)


def _position(offset: int, dense: View) -> list[int] | None:
    """The position of the element at an offset, if it is sure to lie forward."""
    position = []
    for stride in dense.strides:
        if is_fixed(offset, stride):
            index = offset // stride
        else:
            index = exact_quotient(offset, stride) or 0
        position.append(index)
        offset -= index * stride
    return position if all(bounds(index).low >= 0 for index in position) else None


def _dot(a: Iterable[int], b: Iterable[int]) -> int:
    return sum(x * y for x, y in zip(a, b, strict=True))
