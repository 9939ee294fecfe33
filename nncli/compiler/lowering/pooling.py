"""Pooling is a reduction over a view of sliding windows."""

from __future__ import annotations

import operator

import numpy as np

from nncli.compiler.ir.float_math import largest
from nncli.compiler.ir.formulas import Expression, Function, identity
from nncli.compiler.ir.views import View, literal
from nncli.compiler.lowering.context import Context, clamp, lowers, require_short_table
from nncli.compiler.lowering.operands import element_of
from nncli.compiler.lowering.windows import patches
from nncli.model.extents import bounds, estimate, is_fixed
from nncli.ops.common.window import Window
from nncli.ops.families.pooling import Pool

TAP_AXES = (3, 4)
TAPS_TO_SEPARATE = 5
SHORTEST_ROW = 8
"""Planes with shorter rows are transposed first, so that vectors can go along the channels."""
MOST_TAPS_FOR_FLOAT32 = 2**15


@lowers("MAX_POOL_2D")
def max_pool(context: Context, op: Pool) -> View:
    x = context[op.x]
    maxima = _fold(context, x, op.window, largest, x.element.lowest)
    return context.map(element_of(op.y), clamp(op.bounds, op.y), maxima)


@lowers("AVERAGE_POOL_2D", "L2_POOL_2D")
def average_pool(context: Context, op: Pool) -> View:
    x = context[op.x]
    dtype = "float32"
    term: Function = identity
    mean: Function = operator.truediv
    if op.name == "L2_POOL_2D":
        term, mean = lambda x: x * x, lambda total, count: (total / count).apply("sqrt")
    elif op.y.quantized:
        taps = min(op.filter_h * op.filter_w, bounds(op.x.extent(1) * op.x.extent(2)).high)
        dtype = "int32" if taps <= MOST_TAPS_FOR_FLOAT32 else "int64"
        term, mean = lambda x: x.astype(dtype), _rounded_mean(op.y.zero_point)
    activate, divisors = clamp(op.bounds, op.y), _counts(context, op, dtype)
    totals = _fold(context, x, op.window, operator.add, 0, term)
    return context.map(element_of(op.y), lambda t, n: activate(mean(t, n)), totals, divisors)


def _counts(context: Context, op: Pool, dtype: str) -> View:
    """How many of each window's taps fall inside the image."""
    window = op.window
    if is_fixed(window.rows.extent, window.columns.extent):
        require_short_table(op.y.extent(1) * op.y.extent(2))
        counts = op.counts
        return literal((counts[:1, :1] if counts.min() == counts.max() else counts).astype(dtype))
    if all(sweep.padded == sweep.extent for sweep in (window.rows, window.columns)):
        return literal(np.array(op.filter_h * op.filter_w, dtype))
    ones = literal(np.ones((), dtype)).broadcast((1, *op.x.dims[1:3], 1))
    return _fold(context, ones, window, operator.add, 0)


def _fold(
    context: Context,
    x: View,
    window: Window,
    combine: Function,
    initial: float,
    term: Function = identity,
) -> View:
    rows, columns = window.rows, window.columns
    overlaps = columns.positions != 1 and columns.taps > 2 * columns.stride
    if overlaps and min(rows.taps, columns.taps) >= TAPS_TO_SEPARATE:
        # Large windows that overlap share the work down their columns.
        down, across = window.passes
        x = _fold(context, x, down, combine, initial, term)
        return _fold(context, x, across, combine, initial)
    has_long_rows = max(map(estimate, (columns.positions, columns.taps))) >= SHORTEST_ROW
    windows = patches(context, x, window, initial, keeps_order=x.strides[2] == 1 and has_long_rows)
    return context.reduce(TAP_AXES, combine, initial, windows, term=term).pick(4, 0).pick(3, 0)


def _rounded_mean(zero_point: int) -> Function:
    """NNAPI rounds the average of the stored values, so the zero point is added back first."""

    def mean(total: Expression, count: Expression) -> Expression:
        stored = total + count * zero_point
        nudged = (stored < 0).select(stored - (count >> 1), stored + (count >> 1))
        # A float of the integers' own width divides them exactly enough to truncate.
        wide = f"f{total.dtype.itemsize}"
        quotient = (nudged.astype(wide) / count.astype(wide)).astype(np.int32)
        return quotient.astype(np.int16) - zero_point

    return mean
