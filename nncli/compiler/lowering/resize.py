"""Resizing. For fixed extents the reference works out every position and weight ahead."""

from __future__ import annotations

import numpy as np

from nncli.compiler.ir.builder import along
from nncli.compiler.ir.float_math import round_half_away
from nncli.compiler.ir.formulas import Expression, Function
from nncli.compiler.ir.views import Table, View, allocate
from nncli.compiler.lowering.context import Context, lowers, require_short_table
from nncli.compiler.lowering.operands import element_of
from nncli.model import Array
from nncli.model.extents import estimate, is_fixed, minimum
from nncli.ops.families.resize import COLUMNS, ROWS, Resize, ResizeBilinear, ResizeNearestNeighbor

Places = Array | View  # a number for each output row, or for each column

FEWEST_CHANNELS_TO_JOIN = 8
"""A vector of a pixel's channels is quicker to blend than one that is picked from a plane."""


@lowers("RESIZE_NEAREST_NEIGHBOR")
def nearest(context: Context, op: ResizeNearestNeighbor) -> View:
    def sources(axis: int) -> Places:
        if _is_fixed(op, axis):
            return op.sources(axis)
        rounded: Function = round_half_away if op.align_corners else _floor
        return _nearest_inside(context, op, axis, rounded, _positions(context, op, axis))

    return _pick(context, context[op.x], sources(ROWS), sources(COLUMNS))


def _pick(context: Context, x: View, rows: Places, columns: Places) -> View:
    table, down, across = _indexed(context, x, rows, columns)
    if estimate(table.shape[ROWS]) >= estimate(x.shape[ROWS]):  # rows are quicker to repeat
        return context.take(context.take(x, COLUMNS, columns), ROWS, rows)
    y = allocate(x.element, table.shape, x.memory_order())
    return context.assign(
        y, lambda table, down, across: table.at(down + across), table, down, across
    )


def _indexed(context: Context, x: View, rows: Places, columns: Places) -> tuple[Table, View, View]:
    """A table, and two offsets whose sum picks each pixel from it."""
    some_rows, down = context.indexed(x, ROWS, rows)
    table, across = context.indexed(some_rows, COLUMNS, columns)
    return table, down, across


def _is_fixed(op: Resize, axis: int) -> bool:
    require_short_table(op.y.extent(axis))
    return is_fixed(op.x.extent(axis), op.y.extent(axis))


def _floor(x: Expression) -> Expression:
    return x.apply("floor")


def _positions(context: Context, op: Resize, axis: int, shift: float = 0) -> View:
    """`Resize.positions` less a shift, at run time."""
    source, target = op.x.extent(axis), op.y.extent(axis)
    corner = minimum(target - 1, 1) if op.align_corners else 0

    def position(index: Expression) -> Expression:
        centre = index.astype(np.float32) + (0.5 if op.half_pixel_centers else 0)
        return centre * (centre.like(source - corner) / (target - corner)) - shift

    return context.map(np.float32, position, context.count(target))


def _nearest_inside(
    context: Context, op: Resize, axis: int, rounded: Function, places: View
) -> View:
    last = op.x.extent(axis) - 1
    return context.map(np.int64, lambda at: rounded(at).astype(np.int64).clamp(0, last), places)


def _samples(context: Context, op: ResizeBilinear, axis: int) -> tuple[Places, Places, View, View]:
    """The two inputs that each output blends, and their weights."""
    if _is_fixed(op, axis):
        first, second, share = op.samples(axis)
        return first, second, along(1 - share, axis, 4), along(share, axis, 4)
    places = _positions(context, op, axis, 0.5 if op.half_pixel_centers else 0)
    lower = _nearest_inside(context, op, axis, _floor, places)
    upper = _nearest_inside(context, op, axis, lambda at: at.apply("ceil"), places)
    weight = context.map(np.float32, lambda at, low: at - low.astype(np.float32), places, lower)
    rest = context.map(np.float32, lambda weight: 1 - weight, weight)
    return lower, upper, along(rest, axis, 4), along(weight, axis, 4)


@lowers("RESIZE_BILINEAR")
def bilinear(context: Context, op: ResizeBilinear) -> View:
    """Rows are weighted first and then columns, in the reference's order of float32 operations."""
    x = context[op.x]
    above, below, up, down = _samples(context, op, ROWS)
    before, after, _, across = _samples(context, op, COLUMNS)
    only_copies = all(
        not isinstance(lower, View) and np.array_equal(lower, np.asarray(upper))
        for lower, upper in ((above, below), (before, after))
    )
    if only_copies and op.x.dtype != np.int8:  # truncation raises a negative value by one
        return _pick(context, x, above, before)
    if estimate(x.shape[3]) >= FEWEST_CHANNELS_TO_JOIN:
        x = context.with_contiguous_rows(x)
    zero_point, order = op.x.zero_point, x.memory_order()

    def weigh(table: Expression, offset: Expression, weight: Expression) -> Expression:
        stored = table.at(offset) + zero_point if op.x.quantized else table.at(offset)
        return stored.astype(np.float32) * weight

    def blend(across: Expression, *corners: Expression) -> Expression:
        """Each corner has its row's weight. They are top and bottom left, and then right."""
        y = corners[0] * (1 - across) + corners[1] * (1 - across)
        y = y + corners[2] * across + corners[3] * across
        if not op.y.quantized:
            return y
        # A blend strays from the stored range by far less than a half, so needs no clamp.
        return (y + 0.5).astype(np.int32).astype(np.int16) - zero_point

    def from_pixels(*operands: Expression) -> Expression:
        across, table, top, up, bottom, down, *sides = operands
        rows = (top, up), (bottom, down)
        return blend(across, *(weigh(table, row + side, w) for side in sides for row, w in rows))

    def from_rows(
        across: Expression, top: Expression, bottom: Expression, *sides: Expression
    ) -> Expression:
        return blend(across, *(row.at(side) for side in sides for row in (top, bottom)))

    def weighted_rows(indexes: Places, weights: View) -> View:
        table, offsets = context.indexed(x, ROWS, indexes)
        output = allocate(np.float32, table.shape, order)
        return context.assign(output, weigh, table, offsets, weights)

    y = allocate(element_of(op.y), op.y.dims, order)
    # Weighting whole rows is wasted where most columns are skipped. Single bytes are slower to get.
    if estimate(x.shape[COLUMNS]) >= estimate(y.shape[COLUMNS]) * (4 if op.x.quantized else 2):
        table, top, left = _indexed(context, x, above, before)
        _, bottom, right = _indexed(context, x, below, after)
        return context.assign(y, from_pixels, across, table, top, up, bottom, down, left, right)
    top, left = context.indexed(weighted_rows(above, up), COLUMNS, before)
    bottom, right = context.indexed(weighted_rows(below, down), COLUMNS, after)
    return context.assign(y, from_rows, across, top, bottom, left, right)
