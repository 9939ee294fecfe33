"""Reading and writing elements at indexes that may arrive at run time, and are then checked."""

from __future__ import annotations

import operator
from functools import reduce

import numpy as np

from nncli.compiler.ir import float_math
from nncli.compiler.ir.builder import along
from nncli.compiler.ir.formulas import Expression, Function
from nncli.compiler.ir.layers import Jump
from nncli.compiler.ir.views import Role, Table, View, allocate
from nncli.compiler.lowering.context import Context, lowers, require_fixed
from nncli.compiler.lowering.operands import element_of
from nncli.ops.extra.indexing import Combination, GatherNd, Positioned, ScatterNd
from nncli.ops.families.lookup import Indexing

COMBINATIONS: dict[Combination, Function | None] = {
    Combination.REPLACE: None,
    Combination.ADD: operator.add,
    Combination.MUL: operator.mul,
    Combination.MAXIMUM: float_math.largest,
    Combination.MINIMUM: float_math.smallest,
}


@lowers("GATHER", "EMBEDDING_LOOKUP")
def gather(context: Context, op: Indexing) -> View:
    x, axis = context[op.x], op.along
    indices = context.reshape(context[op.indices], (op.indices.size,))
    if op.indices.constant is None:
        _fail_unless_all(context, lambda i: (i >= 0) & (i < x.shape[axis]), indices)

    def gathered(source: View) -> View:
        table, stride = source.pick(axis, 0).insert(axis, indices.size), source.strides[axis]
        y, places = allocate(x.element, table.shape), along(indices, axis, x.rank)
        return context.assign(
            y, lambda t, i: t.at(i.astype(np.int64) * stride), Table.of(table), places
        )

    if factors := context.dequantized.get(x):  # so the table stays in 8 bits
        return context.map(x.element, operator.mul, *map(gathered, factors))
    return gathered(x)


@lowers("GATHER_ND")
def gather_nd(context: Context, op: GatherNd) -> View:
    first, offsets = _slices(context, op, context[op.x])
    output = allocate(first.element, first.shape)
    return context.assign(output, Expression.at, Table.of(first), offsets)


@lowers("SCATTER_ND")
def scatter_nd(context: Context, op: ScatterNd) -> View:
    x = context[op.x]
    y = context.copy(allocate(element_of(op.y), x.shape, role=Role.VARIABLE), x)
    first, offsets = _slices(context, op, y)
    updates = context.reshape(context[op.updates], first.shape)
    context.scatter(first, offsets, updates, COMBINATIONS[op.combination])
    return y if op.combination is Combination.REPLACE else context.rounded(y, op.y)


def _slices(context: Context, op: Positioned, x: View) -> tuple[View, View]:
    """Checks the positions. Gives the first slice of `x` once for each, and their offsets."""
    depth = op.indices.extent(-1)
    require_fixed("how many numbers a position has", depth)
    positions = context.reshape(context[op.indices], (op.indices.size // depth, depth))
    first = View(x.buffer, x.shape[depth:], x.strides[depth:], x.offset)
    columns = [along(positions.pick(1, axis), 0, 1 + first.rank) for axis in range(depth)]

    def is_inside(*indexes: Expression) -> Expression:
        pairs = zip(indexes, x.shape, strict=False)
        checks: list[Expression] = [(i >= -n * op.wraps) & (i < n) for i, n in pairs]
        return reduce(Expression.__and__, checks)

    def offset(*indexes: Expression) -> Expression:
        axes = zip(indexes, x.shape, x.strides, strict=False)
        terms = ((i < 0).select(i + n, i).astype(np.int64) * stride for i, n, stride in axes)
        return reduce(Expression.__add__, terms)

    _fail_unless_all(context, is_inside, *columns)
    return first.insert(0, positions.shape[0]), context.map(np.int64, offset, *columns)


def _fail_unless_all(context: Context, is_inside: Function, *indexes: View) -> None:
    all_inside = context.reduce([0], operator.and_, True, *indexes, term=is_inside)
    context.steps.append(Jump(None, unless=all_inside))
