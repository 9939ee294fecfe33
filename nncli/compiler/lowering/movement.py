"""Operations that move elements. Most are only views; passes remove most of the other copies."""

from __future__ import annotations

import numpy as np

from nncli.compiler.ir.views import View, allocate, literal
from nncli.compiler.lowering.context import Context, lowers
from nncli.compiler.lowering.operands import element_of
from nncli.compiler.lowering.tables import through_table
from nncli.ops import Op
from nncli.ops.families.joining import Concatenation, Pack, Tile
from nncli.ops.families.padding import ConstantPad, Mirror, MirrorPad
from nncli.ops.families.rearranging import (
    BlockMove,
    ChannelShuffle,
    Reverse,
    SpaceToBatch,
    Transpose,
)
from nncli.ops.families.slicing import Slicing, Split


@lowers("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
def reshape(context: Context, op: Op) -> View:
    return context[op.x]  # every result is brought to its declared shape


@lowers("RANK")
def rank(context: Context, op: Op) -> View:
    return literal(np.array(op.x.rank, np.int32))


@lowers("TRANSPOSE")
def transpose(context: Context, op: Transpose) -> View:
    return context[op.x].transpose(op.order)


@lowers("REVERSE")
def reverse(context: Context, op: Reverse) -> View:
    axis = op.axes[0]
    return context[op.x].slice(axis, op.x.extent(axis) - 1, op.x.extent(axis), -1)


@lowers("SLICE", "STRIDED_SLICE")
def slice_(context: Context, op: Slicing) -> View:
    x = context[op.x]
    for axis, taken in enumerate(op.stretches):
        x = x.slice(axis, taken.start, taken.length, taken.step)
    return x


@lowers("SPLIT")
def split(context: Context, op: Split) -> list[View]:
    axis, length = op.x.axis(op.axis), op.x.extent(op.axis) // op.count
    return [context[op.x].slice(axis, part * length, length) for part in range(op.count)]


@lowers("TILE")
def tile(context: Context, op: Tile) -> View:
    x = context[op.x]
    for axis, times in enumerate(op.multiples):
        x = x.insert(2 * axis, times)
    return x


@lowers("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND")
def move_blocks(context: Context, op: BlockMove) -> View:
    x = context[op.x]
    if isinstance(op, SpaceToBatch):
        x = context.pad(x, op.widths)
    shape, order = op.regrouping
    moved = context.reshape(x, shape).transpose(order)
    y = allocate(x.element, op.y.dims, x.memory_order())
    if y.is_dense or not (blocks := y.try_reshape(moved.shape)):
        return moved
    context.copy(blocks, moved)  # so planes stay planes
    return y


@lowers("CHANNEL_SHUFFLE")
def channel_shuffle(context: Context, op: ChannelShuffle) -> View:
    x, axis = context[op.x], op.x.axis(op.axis)
    each = x.shape[axis] // op.groups
    grouped = x.slice(axis, 0, each).insert(axis + 1, op.groups, x.strides[axis] * each)
    y = allocate(x.element, x.shape, x.memory_order())
    context.copy(y.slice(axis, 0, each * op.groups).reshape(grouped.shape), grouped)
    return y


@lowers("CONCATENATION")
def concatenation(context: Context, op: Concatenation) -> View:
    parts = [
        through_table(context, context[x], x, op.y, op.rescale_table(x))
        if op.rescales(x)
        else context[x]
        for x in op.xs
    ]
    return context.concatenate(parts, op.axis, element_of(op.y))


@lowers("PACK")
def pack(context: Context, op: Pack) -> View:
    return context.concatenate([context[x].insert(op.axis) for x in op.xs], op.axis)


@lowers("PAD", "PAD_V2")
def pad(context: Context, op: ConstantPad) -> View:
    x = context[op.x]
    axes = zip(op.paddings, x.shape, op.y.dims, strict=True)  # y's formulas may be the shorter
    widths = [(before, padded - extent - before) for (before, _), extent, padded in axes]
    return context.pad(x, widths, op.fill - op.x.zero_point, x.memory_order())


@lowers("MIRROR_PAD")
def mirror_pad(context: Context, op: MirrorPad) -> View:
    """Copies the inside, the edges and the corners, for two axes at a time."""
    x, skipped = context[op.x], int(op.mode is Mirror.REFLECT)
    axes = [axis for axis, widths in enumerate(op.paddings) if any(widths)]
    for pair in (axes[first : first + 2] for first in range(0, len(axes), 2)):
        shape = [op.y.dims[axis] if axis in pair else n for axis, n in enumerate(x.shape)]
        y = allocate(x.element, shape, x.memory_order())
        parts = [(y, x)]
        for axis in pair:
            (before, after), extent = op.paddings[axis], x.shape[axis]
            head = 0, before, before - 1 + skipped, -1
            tail = before + extent, after, extent - 1 - skipped, -1
            parts = [
                (goal.slice(axis, place, length), source.slice(axis, start, length, step))
                for goal, source in parts
                for place, length, start, step in ((before, extent, 0, 1), head, tail)
            ]
        for goal, source in parts:
            context.copy(goal, source)
        x = y
    return x
