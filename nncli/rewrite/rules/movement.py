"""Rules for operations that only move values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nncli.graph import Builder, Ref
from nncli.model import Array, Dims, constant, tensor
from nncli.ops.arguments import B8, F32, I32, Q8
from nncli.ops.families.padding import Mirror
from nncli.ops.value import TO_NCHW, TO_NHWC
from nncli.rewrite.forms import (
    FLOAT32_EXACT_INTEGERS,
    concatenate,
    convert,
    holding,
    reshape,
    take,
    take_along,
    values_of,
)
from nncli.rewrite.rule import Fidelity, Results, Site, dims_of, require, rule

HALF_WORD = 2**16
MOST_UPDATES = 64  # that SCATTER_ND combines at one position; each takes five operations


@rule("PACK as CONCATENATION and RESHAPE", "PACK")
def pack_as_concatenation(site: Site) -> Results:
    builder, axis, dims = site.builder, site.op.axis, dims_of(site.x)
    stacked = (*dims[:axis], len(site.tensors), *dims[axis:])
    if axis < len(dims):
        return reshape(builder, concatenate(builder, site.tensors, axis), stacked)
    columns = [reshape(builder, x, (math.prod(dims), 1)) for x in site.tensors]
    return reshape(builder, concatenate(builder, columns, 1), stacked)


@rule("a change of shape as RESHAPE", "EXPAND_DIMS", "SQUEEZE")
def as_reshape(site: Site) -> Results:
    return reshape(site.builder, site.x, dims_of(site.y))


@rule("RESHAPE of integers as EXPAND_DIMS", "RESHAPE")
def reshape_as_expansion(site: Site) -> Results:
    x, wanted = site.x, dims_of(site.y)
    for axis, extent in enumerate(wanted):
        if extent == 1 and dims_of(x)[axis : axis + 1] != (1,):
            x = site.builder.add("EXPAND_DIMS", x, axis=axis)
    require(dims_of(x) == wanted, "it does more than add axes")
    return x


def moved_as_floats(site: Site, move: Callable[[Site], Sequence[Ref]]) -> list[Ref]:
    """Moves int32 values with operations that take only floats.

    A float holds 24 bits, so integers that may be larger travel as two halves.
    """
    builder = site.builder

    def is_small(x: Ref) -> bool:
        if x.operand.data is not None:
            return bool(np.abs(values_of(x).astype(np.int64)).max() <= FLOAT32_EXACT_INTEGERS)
        return site.largest.get(x, math.inf) <= FLOAT32_EXACT_INTEGERS

    def moved(xs: Sequence[Ref]) -> list[Ref]:
        floats = [convert(builder, "CAST", x, tensor(F32)) for x in xs]
        outputs = [replace(output, type=F32) for output in site.outputs]
        results = move(replace(site, tensors=floats, outputs=outputs))
        return [convert(builder, "CAST", result, tensor(I32)) for result in results]

    if all(map(is_small, site.tensors)):
        return moved(site.tensors)
    highs = [builder.add("DIV", x, [HALF_WORD]) for x in site.tensors]
    lows = [
        builder.add("SUB", x, builder.add("MUL", high, [HALF_WORD]))
        for x, high in zip(site.tensors, highs, strict=True)
    ]
    return [
        builder.add("ADD", builder.add("MUL", high, [HALF_WORD]), low)
        for high, low in zip(moved(highs), moved(lows), strict=True)
    ]


def as_bytes(builder: Builder, x: Ref) -> Ref:
    """Booleans as uint8 ones and zeros. CAST does not take them."""
    one, zero = (constant(np.full(dims_of(x), n), Q8, scale=1.0) for n in (1, 0))
    return builder.add("SELECT", x, one, zero)


def as_booleans(builder: Builder, x: Ref) -> Ref:
    return builder.add("GREATER", x, constant([0], Q8, scale=1.0))


def moved_as_bytes(site: Site, move: Callable[[Site], Sequence[Ref]]) -> list[Ref]:
    """Moves booleans, which NNAPI's own operations never do."""
    tensors = [as_bytes(site.builder, x) if x.operand.type is B8 else x for x in site.tensors]
    outputs = [replace(output, type=Q8, scale=1.0) for output in site.outputs]
    results = move(replace(site, tensors=tensors, outputs=outputs))
    return [as_booleans(site.builder, result) for result in results]


_MOVES = (
    *("CONCATENATION", "MIRROR_PAD", "PACK", "PAD", "RESHAPE", "REVERSE", "SQUEEZE"),
    *("STRIDED_SLICE", "TRANSPOSE"),
)


@rule(
    "booleans moved as uint8", *_MOVES, "EXPAND_DIMS", "GATHER", "SLICE", "TILE", takes_widened=True
)
def booleans_as_bytes(site: Site) -> Results:
    require(site.y.type is B8, "it does not move booleans")
    return moved_as_bytes(site, lambda stored: [stored.again(*stored.tensors)])


@rule("int32 moved as floats", *_MOVES, takes_widened=True)
def integers_as_floats(site: Site) -> Results:
    require(site.y.type is I32, "it does not move integers")
    return moved_as_floats(site, lambda floats: [floats.again(*floats.tensors)])


@rule("SLICE as STRIDED_SLICE", "SLICE")
def slice_as_strided(site: Site) -> Results:
    return take(site.builder, site.x, site.op.ranges)


@rule("SPLIT as STRIDED_SLICE", "SPLIT")
def split_as_slices(site: Site) -> Results:
    axis = site.op.x.axis(site.op.axis)
    size = dims_of(site.y)[axis]
    starts = range(0, dims_of(site.x)[axis], size)
    return [take_along(site.builder, site.x, axis, range(at, at + size)) for at in starts]


@rule("REVERSE as STRIDED_SLICE", "REVERSE")
def reverse_as_slice(site: Site) -> Results:
    (axis,) = site.op.axes
    return take_along(site.builder, site.x, axis, range(dims_of(site.x)[axis])[::-1])


@rule("MIRROR_PAD as STRIDED_SLICE and CONCATENATION", "MIRROR_PAD")
def mirror_as_slices(site: Site) -> Results:
    builder, x, skip = site.builder, site.x, int(site.op.mode is Mirror.REFLECT)
    for axis, (before, after) in enumerate(site.op.paddings):
        whole = range(dims_of(x)[axis])
        parts = (whole[skip : skip + before][::-1], whole, whole[::-1][skip : skip + after])
        x = concatenate(builder, [take_along(builder, x, axis, p) for p in parts if p], axis)
    return x


@rule("TILE as CONCATENATION", "TILE")
def tile_as_concatenation(site: Site) -> Results:
    x = site.x
    require(0 < min(site.op.multiples) <= max(site.op.multiples) <= 64, "it has too many copies")
    for axis, times in enumerate(site.op.multiples):
        x = concatenate(site.builder, [x] * times, axis)
    return x


@rule("PAD_V2 with zeros as PAD", "PAD_V2")
def pad_with_zeros(site: Site) -> Results:
    require(site.op.value == site.y.zero_point, "it pads with another value")
    return site.builder.add("PAD", site.x, paddings=site.op.paddings)


@rule("PAD as CONCATENATION", "PAD", "PAD_V2", takes_widened=True)
def pad_as_concatenation(site: Site) -> Results:
    builder, x = site.builder, site.x
    fill = np.array(site.op.fill).astype(site.op.x.dtype)
    for axis, widths in enumerate(site.op.paddings):
        dims = dims_of(x)
        before, after = (
            [holding(builder, x, np.full((*dims[:axis], n, *dims[axis + 1 :]), fill))] if n else []
            for n in widths
        )
        x = concatenate(builder, [*before, x, *after], axis)
    return x


@rule("SCATTER_ND as CONCATENATION and GATHER", "SCATTER_ND", takes_new_forms=True)
def scatter_as_gather(site: Site) -> Results:
    """With constant indices, each row of the result has a known place in x or in the updates."""
    builder, op, (x, indices, updates) = site.builder, site.op, site.tensors
    dims, depth = op.x.dims, op.indices.extent(-1)
    count, width = math.prod(dims[:depth]), math.prod(dims[depth:])
    rows = np.ravel_multi_index(op.positions(values_of(indices)), dims[:depth], mode="wrap")
    x, updates = reshape(builder, x, (count, width)), reshape(builder, updates, (len(rows), width))

    def replaced(x: Ref, rows: Array, new: Ref) -> Ref:
        sources = np.arange(count)
        sources[rows] = count + np.arange(len(rows))
        return builder.add("GATHER", concatenate(builder, [x, new], 0), builder.constant(sources))

    if op.combination.name == "REPLACE":
        return reshape(builder, replaced(x, rows, updates), dims_of(site.y))
    require(np.bincount(rows).max() <= MOST_UPDATES, "a position has too many updates")
    waiting = np.arange(len(rows))
    while len(waiting):  # each turn makes the earliest update that is left to each row
        targets, firsts = np.unique(rows[waiting], return_index=True)
        old = builder.add("GATHER", x, builder.constant(targets))
        new = builder.add("GATHER", updates, builder.constant(waiting[firsts]))
        x = replaced(x, targets, builder.add(op.combination.name, old, new))
        waiting = np.delete(waiting, firsts)
    return reshape(builder, x, dims_of(site.y))


def gather_nd(builder: Builder, x: Ref, dims: Dims, indices: Ref, wraps: bool = False) -> Ref:
    """A row for each position. The last axis of `indices` runs along the first of x's `dims`.

    With `wraps`, a negative position counts from the end. One outside x makes the run fail.
    """
    *_, depth = dims_of(indices)
    indexed, rest = dims[:depth], dims[depth:]
    require(math.prod(indexed) <= FLOAT32_EXACT_INTEGERS, "it has too many rows to count in floats")
    if indices.operand.data is not None:
        given, extents = values_of(indices), np.array(indexed)
        require(((given >= -extents * wraps) & (given < extents)).all(), "a position is outside")
    strides = np.array([math.prod(indexed[axis + 1 :]) for axis in range(depth)], np.float32)
    positions = reshape(builder, convert(builder, "CAST", indices, tensor(F32)), (-1, depth))
    if wraps:
        positions = _from_start(builder, positions, indexed)
    terms = builder.add("MUL", positions, strides)
    if depth > 1:  # a number outside its own axis must not name a row of another
        penalties = builder.add(
            "MUL", _outside(builder, positions, indexed), [2.0 * math.prod(indexed)]
        )
        terms = builder.add("ADD", terms, penalties)
    offsets = builder.add("REDUCE_SUM", terms, axes=[1])
    rows = reshape(builder, x, (math.prod(indexed), math.prod(rest)))
    return builder.add("GATHER", rows, convert(builder, "CAST", offsets, tensor(I32)))


def _outside(builder: Builder, positions: Ref, extents: Dims) -> Ref:
    """How far each position is from the nearest one within its axis."""
    below = builder.add("MUL", positions, [-1.0], activation="RELU")
    above = builder.add("ADD", positions, 1 - np.array(extents, np.float32), activation="RELU")
    return builder.add("ADD", below, above)


def _from_start(builder: Builder, positions: Ref, extents: Dims) -> Ref:
    """Adds the extent to each negative position. Positions are whole numbers in floats."""
    negated = builder.add("MUL", positions, [-1.0], activation="RELU1")
    lengths = builder.add("MUL", negated, np.array(extents, np.float32), activation="RELU")
    return builder.add("ADD", positions, lengths)


@rule("NCHW as NHWC between transposes", fidelity=Fidelity.ROUNDING)
def channels_last(site: Site) -> Results:
    require(site.parameters.get("nchw") is True, "it is not NCHW")
    builder, op = site.builder, site.op
    tensors = [
        builder.add("TRANSPOSE", x, perm=TO_NHWC) if value and value.nchw else x
        for x, value in zip(site.tensors, op.tensors, strict=True)
    ]
    require(len(site.outputs) == 1 and op.y.nchw, "its result is not one image")
    return builder.add("TRANSPOSE", site.again(*tensors, nchw=False), perm=TO_NCHW)
