"""Finding extreme elements and their indices, as maxima of integer keys that hold both."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nncli.compiler.ir.builder import along
from nncli.compiler.ir.float_math import largest
from nncli.compiler.ir.formulas import Expression, Formula, Function
from nncli.compiler.ir.layers import LAST_INDEX, Largest
from nncli.compiler.ir.views import Table, View, allocate, literal
from nncli.compiler.lowering.context import Context, lowers, require_fixed
from nncli.compiler.lowering.control_flow import scan
from nncli.model.extents import bounds
from nncli.ops.families.ranking import ArgExtremum, TopK

MOST_PASSES, LONGEST_ROW_FOR_PASSES = 64, 1024
"""In a short row, a pass for each result is quicker than a heap's unpredictable branches."""
INT64 = np.iinfo(np.int64)


@lowers("ARGMAX", "ARGMIN")
def arg_extremum(context: Context, op: ArgExtremum) -> View:
    """One maximum over keys that hold the value above the complement of its index."""
    x, axis = context[op.x], op.x.axis(op.axis)
    is_short = op.x.quantized and bounds(x.shape[axis]).high <= 2**16
    dtype, bits = (np.dtype(np.int32), 16) if is_short else (np.dtype(np.int64), 32)
    mask: int = 2**bits - 1
    indexes = along(context.count(x.shape[axis]), axis, x.rank)

    def key(value: Expression, index: Expression) -> Expression:
        rank = rank_of(value, ascending=op.name == "ARGMAX")
        return rank.astype(dtype) << bits | index.astype(dtype) ^ mask

    keys = context.reduce([axis], largest, np.iinfo(dtype).min, x, indexes, term=key)
    return context.map(np.int32, lambda best: (~best & mask).astype(np.int32), keys)


@lowers("TOPK_V2")
def top_k(context: Context, op: TopK) -> list[View]:
    require_fixed("k", op.k)
    x, axis = context[op.x], op.x.rank - 1
    indices = best_places(context, op.k, _ascending_rank, x, later_wins=True)
    table, stride = Table.of(x.pick(axis, 0).insert(axis, op.k)), x.strides[axis]
    values = context.map(x.element, lambda t, i: t.at(i.astype(np.int64) * stride), table, indices)
    return [values, indices]


def _ascending_rank(value: Expression) -> Expression:
    return rank_of(value, ascending=True).astype(np.int32)


def best_places(context: Context, k: int, rank: Function, *inputs: View, later_wins: bool) -> View:
    """Where the `k` highest of `rank(*inputs)` are in each row, best first."""
    *rows, length = inputs[0].shape

    def flipped(place: Expression) -> Expression:
        return place if later_wins else LAST_INDEX - place

    def key(place: Expression, *values: Expression) -> Expression:
        return rank(*values).astype(np.int64) << 32 | flipped(place).astype(np.int64)

    if k <= MOST_PASSES and bounds(length).high <= LONGEST_ROW_FOR_PASSES:
        keys = _one_by_one(context, context.map(np.int64, key, context.count(length), *inputs), k)
        return context.map(np.int32, lambda key: flipped(key.astype(np.int32)), keys)

    def place(key: Expression) -> Expression:
        index = LAST_INDEX - key.astype(np.int32)
        return index.like(length - 1) - index if later_wins else index

    views = tuple(view.slice(-1, length - 1, length, -1) if later_wins else view for view in inputs)
    formula = Formula.trace(rank, *(view.dtype for view in inputs))
    layer = Largest(output=allocate(np.int64, [*rows, k]), inputs=views, rank=formula)
    return context.map(np.int32, place, context.add(layer))


def _one_by_one(context: Context, keys: View, k: int) -> View:
    """Each pass over the keys finds the next."""
    axis = keys.rank - 1

    def if_below(key: Expression, last: Expression) -> Expression:
        return (key < last).select(key, key.like(INT64.min))

    def next_best(_: View, last: Sequence[View]) -> list[View]:
        bound = last[0].insert(axis)
        best = context.reduce([axis], largest, INT64.min, keys, bound, term=if_below)
        return [best.pick(axis, 0)]

    highest = literal(np.array(INT64.max)).broadcast(keys.shape[:axis])
    return scan(context, highest.insert(axis, k), axis, [highest], next_best, False)[0]


def rank_of(value: Expression, ascending: bool) -> Expression:
    """An integer that orders as `value` does. NaN beats everything."""
    if value.dtype.kind != "f":
        return value if ascending else ~value
    bits = (value + 0).bitcast(np.int32)  # adding turns −0 into 0
    ordered = rank_of(bits ^ (bits >> 31 & 2**31 - 1), ascending)
    return value.equals(value).select(ordered, ordered.like(2**31 - 1))
