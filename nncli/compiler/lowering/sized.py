"""Operations that read a shape, or make a tensor of a shape that may be symbolic."""

from __future__ import annotations

import operator
from functools import partial

import numpy as np

from nncli.compiler.ir.formulas import Expression
from nncli.compiler.ir.views import Role, View, allocate, numbers, row_major
from nncli.compiler.lowering.context import Context, lowers
from nncli.ops.extra.shapes import Broadcast, NonZero, RandomUniform, Range, ShapeOf
from nncli.ops.families.reshaping import Fill
from nncli.ops.numerics.hashing import uniform


@lowers("SHAPE")
def shape(context: Context, op: ShapeOf) -> View:
    return numbers(op.x.dims, np.int32)


@lowers("RANGE")
def range_(context: Context, op: Range) -> View:
    return context.count(op.y.size)


@lowers("BROADCAST")
def broadcast(context: Context, op: Broadcast) -> View:
    return context[op.x].broadcast(op.y.dims)


@lowers("FILL")
def fill(context: Context, op: Fill) -> View:
    return context[op.value].broadcast(op.y.dims)


@lowers("NONZERO")
def nonzero(context: Context, op: NonZero) -> View:
    dims, size = op.x.dims, op.x.size
    found = compacted(context, context.reshape(context[op.x], [size]), context.count(size))
    found = found.slice(0, 0, op.y.extent(0))

    def along_axis(stride: int, extent: int, place: Expression) -> Expression:
        return place // stride % extent

    y = allocate(np.int32, op.y.dims)
    for axis, pair in enumerate(zip(row_major(dims), dims, strict=True)):
        context.assign(y.pick(1, axis), partial(along_axis, *pair), found)
    return y


def compacted(context: Context, keeps: View, values: View) -> View:
    """A vector that starts with the values to keep. Their number is what the operation finds."""
    ones = context.map(np.int64, lambda keep: keep.astype(np.int64), keeps)
    counts = context.running(0, operator.add, 0, ones)
    # The others all go to a spare place before the first.
    places = context.map(np.int64, operator.mul, counts, ones)
    kept = allocate(values.element, [values.size + 1], role=Role.VARIABLE)
    context.scatter(kept.pick(0, 0).insert(0, values.size), places, values, None)
    context.measure_found(context.reduce([0], operator.add, 0, ones))
    return kept.slice(0, 1, values.size)


@lowers("RANDOM_UNIFORM")
def random_uniform(context: Context, op: RandomUniform) -> View:
    def drawn(run: Expression, place: Expression) -> Expression:
        number: Expression = uniform(op.seed, run, place.astype(np.uint32))
        return number

    runs = allocate(np.uint32, [1], role=Role.STATE)
    run = context.copy(allocate(np.uint32, [1]), runs)
    context.copy(runs, context.map(np.uint32, lambda earlier: earlier + 1, run))
    return context.map(np.float32, drawn, run, context.count(op.y.size))
