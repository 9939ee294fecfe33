"""The operations of nncli's own extension that are not a standard one with wider types."""

from __future__ import annotations

import operator
from functools import reduce

import numpy as np

from nncli.compiler.ir import float_math
from nncli.compiler.ir.builder import along
from nncli.compiler.ir.formulas import Expression, Function
from nncli.compiler.ir.layers import Jump
from nncli.compiler.ir.views import Role, Table, View, allocate, literal
from nncli.compiler.lowering.context import Context, lowers, require_fixed
from nncli.compiler.lowering.operands import element_of
from nncli.ops.extra.functions import CastInt64, Erf, Gelu
from nncli.ops.extra.indexing import (
    BroadcastingSelect,
    Combination,
    CumulativeSum,
    GatherNd,
    Positioned,
    ScatterNd,
)
from nncli.ops.extra.operations import Fail

COMBINATIONS: dict[Combination, Function | None] = {
    Combination.REPLACE: None,
    Combination.ADD: operator.add,
    Combination.MUL: operator.mul,
    Combination.MAXIMUM: float_math.largest,
    Combination.MINIMUM: float_math.smallest,
}


@lowers("ERF")
def error_function(context: Context, op: Erf) -> View:
    return context.map(np.float32, float_math.erf, context[op.x])


@lowers("GELU")
def gelu(context: Context, op: Gelu) -> View:
    return context.map(np.float32, float_math.gelu, context[op.x])


@lowers("CAST_INT64")
def cast_int64(context: Context, op: CastInt64) -> View:
    def convert(x: Expression) -> Expression:
        if x.dtype.kind == "f":  # as on x86, NaN and values out of range become the lowest int64
            return (abs(x) < 2.0**63).select(x, x.like(-(2.0**63))).astype(np.int64)
        return x.saturate(np.int32) if op.saturates and dtype == np.int32 else x.astype(dtype)

    dtype = element_of(op.y).compute
    return context.map(dtype, convert, context[op.x])


@lowers("SELECT_V2")
def select(context: Context, op: BroadcastingSelect) -> View:
    operands = (context[value] for value in (op.condition, op.a, op.b))
    return context.map(element_of(op.y), Expression.select, *operands)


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
    return y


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

    all_inside = context.reduce([0], operator.and_, True, *columns, term=is_inside)
    context.steps.append(Jump(None, unless=all_inside))
    return first.insert(0, positions.shape[0]), context.map(np.int64, offset, *columns)


@lowers("CUMSUM")
def cumulative_sum(context: Context, op: CumulativeSum) -> View:
    return context.running(op.x.axis(op.axis), operator.add, -0.0, context[op.x])


@lowers("FAIL")
def fail(context: Context, op: Fail) -> list[View]:
    context.steps.append(Jump(None))
    return [literal(np.zeros((), element_of(y).compute)).broadcast(y.dims) for y in op.ys]
