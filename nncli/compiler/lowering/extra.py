"""The operations of nncli's own extension that are not a standard one with wider types."""

from __future__ import annotations

import operator
from functools import reduce

import numpy as np

from nncli.compiler.ir import float_math
from nncli.compiler.ir.formulas import Expression
from nncli.compiler.ir.layers import Jump
from nncli.compiler.ir.views import Table, View, allocate, literal
from nncli.compiler.lowering.context import Context, lowers
from nncli.compiler.lowering.operands import element_of
from nncli.ops.extra.functions import CastInt64, Erf, Gelu
from nncli.ops.extra.indexing import BroadcastingSelect, GatherNd
from nncli.ops.extra.operations import Fail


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
    x, depth = context[op.x], op.indices.extent(-1)
    positions = context.reshape(context[op.indices], (op.indices.size // depth, depth))
    columns = [positions.pick(1, axis) for axis in range(depth)]

    def is_inside(*indexes: Expression) -> Expression:
        pairs = zip(indexes, x.shape, strict=False)
        checks: list[Expression] = [(i >= -n * op.wraps) & (i < n) for i, n in pairs]
        return reduce(Expression.__and__, checks)

    def element(table: Expression, *indexes: Expression) -> Expression:
        axes = zip(indexes, x.shape, x.strides, strict=False)
        terms = ((i < 0).select(i + n, i).astype(np.int64) * stride for i, n, stride in axes)
        return table.at(reduce(operator.add, terms))

    all_inside = context.reduce([0], operator.and_, True, *columns, term=is_inside)
    context.steps.append(Jump(None, unless=all_inside))
    slices = View(x.buffer, x.shape[depth:], x.strides[depth:], x.offset)
    table = Table.of(slices.insert(0, positions.shape[0]))
    along = (column.reshape([column.size] + [1] * slices.rank) for column in columns)
    return context.assign(allocate(x.element, table.shape), element, table, *along)


@lowers("FAIL")
def fail(context: Context, op: Fail) -> list[View]:
    context.steps.append(Jump(None))
    return [literal(np.zeros((), element_of(y).compute)).broadcast(y.dims) for y in op.ys]
