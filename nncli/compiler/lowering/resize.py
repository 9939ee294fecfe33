"""Resizing, with every position and weight worked out ahead by the reference."""

from __future__ import annotations

import numpy as np

from nncli.compiler.ir.builder import along, indexed
from nncli.compiler.ir.formulas import Expression
from nncli.compiler.ir.views import View, allocate
from nncli.compiler.lowering.context import Context, lowers, require_short_table
from nncli.compiler.lowering.operands import element_of
from nncli.model import Array
from nncli.ops.families.resize import COLUMNS, ROWS, ResizeBilinear, ResizeNearestNeighbor


@lowers("RESIZE_NEAREST_NEIGHBOR")
def nearest(context: Context, op: ResizeNearestNeighbor) -> View:
    require_short_table(op.y.extent(ROWS) + op.y.extent(COLUMNS))
    return _pick(context, context[op.x], op.sources(ROWS), op.sources(COLUMNS))


def _pick(context: Context, x: View, rows: Array, columns: Array) -> View:
    return context.take(context.take(x, COLUMNS, columns), ROWS, rows)


@lowers("RESIZE_BILINEAR")
def bilinear(context: Context, op: ResizeBilinear) -> View:
    """Rows are weighted first and then columns, in the reference's order of float32 operations."""
    require_short_table(op.y.extent(ROWS) + op.y.extent(COLUMNS))
    x, rows, columns = context[op.x], op.samples(ROWS), op.samples(COLUMNS)
    only_copies = all(np.array_equal(samples.lower, samples.upper) for samples in (rows, columns))
    if only_copies and op.x.dtype != np.int8:  # truncation raises a negative value by one
        return _pick(context, x, rows.lower, columns.lower)
    zero_point = op.x.zero_point

    def weigh(table: Expression, offset: Expression, weight: Expression) -> Expression:
        stored = table.at(offset) + zero_point if op.x.quantized else table.at(offset)
        return stored.astype(np.float32) * weight

    def weighted_rows(indexes: Array, weights: Array) -> View:
        table, offsets = indexed(x, ROWS, indexes)
        output = allocate(np.float32, table.shape)
        return context.assign(output, weigh, table, offsets, along(weights, ROWS, 4))

    def blend(
        top: Expression, bottom: Expression, left: Expression, right: Expression, across: Expression
    ) -> Expression:
        y = top.at(left) * (1 - across) + bottom.at(left) * (1 - across)
        y = y + top.at(right) * across + bottom.at(right) * across
        if not op.y.quantized:
            return y
        # A blend strays from the stored range by far less than a half, so needs no clamp.
        return (y + 0.5).astype(np.int32).astype(np.int16) - zero_point

    top, left = indexed(weighted_rows(rows.lower, 1 - rows.weight), COLUMNS, columns.lower)
    bottom, right = indexed(weighted_rows(rows.upper, rows.weight), COLUMNS, columns.upper)
    across = along(columns.weight, COLUMNS, 4)
    return context.assign(
        allocate(element_of(op.y), op.y.dims), blend, top, bottom, left, right, across
    )
