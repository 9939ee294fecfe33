"""Removes a copy by having its source made in the destination from the start.

This is why padding and concatenation copy nothing.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nncli.compiler.ir.layers import Layer, Map, Program, Step
from nncli.compiler.ir.uses import Uses
from nncli.compiler.ir.views import Role, Table, View, collapse


def place(program: Program) -> Program:
    uses = Uses(program)
    steps: dict[int, Step] = dict(enumerate(program.steps))
    for position in range(len(program.steps)):
        copy = steps[position]
        if not isinstance(copy, Map) or not copy.is_copy:
            continue
        source, destination = collapse([copy.operands[0], copy.output])
        if not _may_move(source, destination):
            continue
        users = {user: steps.get(user) for user in uses.of(source.buffer) - {position}}
        moved = {user: _moved_layer(step, source, destination) for user, step in users.items()}
        layers = {user: layer for user, layer in moved.items() if layer is not None}
        if len(layers) == len(moved):
            uses.remove(position, copy)
            del steps[position]
            steps.update(layers)
            for user, layer in layers.items():
                uses.add(user, layer)
    return replace(program, steps=list(steps.values()))


def _may_move(source: View, destination: View) -> bool:
    if source.buffer.role is not Role.TEMPORARY or destination.buffer.role is Role.VARIABLE:
        return False
    # Products need their input's last axis to stay contiguous.
    is_contiguous = destination.strides[-1:] == (1,)
    return is_contiguous and source.is_dense and source.size == source.buffer.size


def _moved_layer(step: Step | None, source: View, destination: View) -> Layer | None:
    if not isinstance(step, Layer):
        return None
    affected = [view for view in (*step.reads, step.output) if view.buffer is source.buffer]
    moved = {view: _moved_view(view, source, destination) for view in affected}
    return None if None in moved.values() else step.with_views(lambda v: moved.get(v) or v)


def _moved_view(view: View, source: View, destination: View) -> View | None:
    """The same elements in the destination, unless the view runs across one of its gaps."""
    strides = [0 if n == 1 else stride for n, stride in zip(view.shape, view.strides, strict=True)]
    if isinstance(view, Table) or min(strides, default=0) < 0:
        return None
    moves = np.array(np.unravel_index([view.offset, *strides], source.shape))
    if np.any(moves @ [1, *(extent - 1 for extent in view.shape)] >= source.shape):
        return None
    offset, *new_strides = (np.array(destination.strides) @ moves).tolist()
    return View(destination.buffer, view.shape, tuple(new_strides), destination.offset + offset)
