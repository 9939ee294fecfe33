"""Finding extreme elements and their indices, as maxima of integer keys that hold both."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from nncli.compiler.ir.builder import along
from nncli.compiler.ir.float_math import largest
from nncli.compiler.ir.formulas import Expression
from nncli.compiler.ir.views import Role, Table, View, allocate, literal
from nncli.compiler.lowering.context import (
    Context,
    Unsupported,
    lowers,
    require_fixed,
    require_short_table,
)
from nncli.compiler.lowering.control_flow import scan
from nncli.model.extents import bounds
from nncli.ops.families.ranking import ArgExtremum, TopK

LARGEST_K = 3000
"""Ordering the results compares each with every other. Beyond this, a sort is far faster."""
KEY_BITS = 64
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
        return (
            rank_of(value, op.name == "ARGMAX").astype(dtype) << bits | index.astype(dtype) ^ mask
        )

    keys = context.reduce([axis], largest, np.iinfo(dtype).min, x, indexes, term=key)
    return context.map(np.int32, lambda best: (~best & mask).astype(np.int32), keys)


@lowers("TOPK_V2")
def top_k(context: Context, op: TopK) -> list[View]:
    """A key holds the value above its index."""
    require_fixed("k", op.k)
    if op.k > LARGEST_K:
        raise Unsupported(f"k is {op.k}, but it finds at most {LARGEST_K}", "too large a k")
    x, axis = context[op.x], op.x.rank - 1
    require_short_table(x.shape[axis])

    def key(value: Expression, index: Expression) -> Expression:
        return rank_of(value, ascending=True).astype(np.int64) << 32 | index.astype(np.int64)

    found = largest_keys(context, context.map(np.int64, key, x, context.count(x.shape[axis])), op.k)
    indices = context.map(np.int32, lambda best: best.astype(np.int32), found)
    table, stride = Table.of(x.pick(axis, 0).insert(axis, op.k)), x.strides[axis]
    values = context.map(x.element, lambda t, i: t.at(i.astype(np.int64) * stride), table, indices)
    return [values, indices]


def largest_keys(context: Context, keys: View, k: int) -> View:
    """The `k` largest of distinct int64s along the last axis, in falling order."""
    if k <= KEY_BITS:
        return _one_by_one(context, keys, k)
    if keys.rank == 1:  # a scan's steps have at least one axis
        return largest_keys(context, keys.insert(0), k).pick(0, 0)
    axis = keys.rank - 1

    def placed(values: View, places: View) -> View:
        """Whatever is not wanted goes to a spare place after the last."""
        table = allocate(np.int64, [*keys.shape[:axis], k + 1], role=Role.VARIABLE)
        context.copy(table, literal(np.array(0, np.int64)).broadcast(table.shape))
        offsets = context.map(np.int64, lambda place: place.astype(np.int64), places)
        context.scatter(table.pick(axis, 0).insert(axis, values.shape[axis]), offsets, values, None)
        return table.slice(axis, 0, k)

    is_large = context.map(np.int32, _one_if_at_least, keys, _kth(context, keys, k).insert(axis))
    so_far = context.running(axis, operator.add, -1, is_large)
    places = context.map(np.int32, lambda large, n: large.equals(0).select(k, n), is_large, so_far)
    chosen = placed(keys, places)
    pairs = chosen.insert(axis, k), chosen.insert(axis + 1)
    ranks = context.reduce([axis + 1], operator.add, 0, *pairs, term=_one_if_at_least)
    return placed(chosen, context.map(np.int32, lambda n: n - 1, ranks.pick(axis + 1, 0)))


def _one_if_at_least(key: Expression, least: Expression) -> Expression:
    return (key >= least).astype(np.int32)


def _kth(context: Context, keys: View, k: int) -> View:
    """The `k`th largest key, by bisection: each pass over the keys settles one bit."""
    axis = keys.rank - 1

    def settled(count: Expression, tried: Expression, known: Expression) -> Expression:
        return (count >= k).select(tried, known)

    def next_bit(bit: View, known: Sequence[View]) -> list[View]:
        tried = context.map(np.int64, operator.xor, known[0], bit)
        count = context.reduce(
            [axis], operator.add, 0, keys, tried.insert(axis), term=_one_if_at_least
        )
        return [context.map(np.int64, settled, count.pick(axis, 0), tried, known[0])]

    bits = literal(np.left_shift(1, np.arange(KEY_BITS - 1, -1, -1, dtype=np.int64)))
    bits = bits.broadcast([*keys.shape[:axis], KEY_BITS])
    lowest = literal(np.array(INT64.min)).broadcast(keys.shape[:axis])
    return scan(context, bits, axis, [lowest], next_bit, False)[0].pick(axis, KEY_BITS - 1)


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
