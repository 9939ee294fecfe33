"""Float products whose factors came from integers, as products of those integers.

A fake-quantized input and 8-bit weights make a `MatMul` of bytes. Weights in blocks make a
`BlockMatMul`, whose input is those bytes or any floats.
"""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nncli.compiler.ir.blockwise import PANEL, WORD_BITS, BlockMatMul, as_words, in_panels
from nncli.compiler.ir.elements import Element
from nncli.compiler.ir.formulas import Expression, Formula, identity
from nncli.compiler.ir.layers import MOST_UNITS, Product
from nncli.compiler.ir.views import View, allocate, ceil_div, deferred, literal
from nncli.compiler.lowering.context import Context
from nncli.compiler.lowering.narrow import Blocks, Integers
from nncli.model import Array
from nncli.ops.common.weighted import Weighted
from nncli.ops.common.window import Window
from nncli.ops.extra.low_bit import unpacked
from nncli.ops.families.convolution import Conv2D

LONGEST_BYTE_SUM = 2**31 // (255 * 255)
"""So many products of two bytes, less their zero points, fit an int32."""
MIDDLE = 128


def add_product(context: Context, op: Weighted, layer: Product) -> View:
    """Adds a convolution's or a matrix product's layer, or else quicker ones for its integers."""
    if context.is_dry_run:
        return context.add(layer)
    x, blocks = context[op.x], context.blocks.get(layer.weights)
    inputs = context.integers.get(x.buffer) if x.is_whole else None
    rows, channels = layer.output.shape[0], layer.output.shape[-1]
    if inputs and inputs.scales.size in (1, rows) and (weights := _as_bytes(layer, blocks)):
        stored = replace(x, buffer=inputs.quantized.buffer)
        if isinstance(op, Conv2D):
            stored = _padded(context, stored, op.window, inputs.zero_points)
        sums = _sums_of_bytes(context, layer, stored, inputs, weights)
    elif blocks and layer.weights.rank == 2 and _fills_panels(blocks, channels):
        sums = _sums_of_blocks(context, layer, inputs, blocks)
    else:
        return context.add(layer)
    return context.map(np.float32, lambda y, bias: layer.epilogue(y + bias), sums, layer.bias)


class _Bytes(NamedTuple):
    """Weights with one scale for each channel, and perhaps a zero point still to subtract."""

    integers: View
    scales: Array
    zero_points: Array | None = None


def _as_bytes(layer: Product, blocks: Blocks | None) -> _Bytes | None:
    weights = layer.weights
    if weights.size // weights.shape[0] > LONGEST_BYTE_SUM:
        return None
    if factors := weights.factors:
        integers, scales = factors
        each = scales.array().reshape(weights.shape[0], -1)
        if (each.min(axis=1) != each.max(axis=1)).any():
            return None
        element = replace(integers.element, compute=np.dtype(np.int16))
        return _Bytes(
            deferred(element, weights.shape, lambda: integers.array().astype("i2")),
            each[:, 0].copy(),
        )
    if not blocks or (blocks.bits, blocks.scales.shape[1:]) != (8, (1,)):
        return None
    if blocks.zero_points.dtype.kind == "f":
        return None
    element = Element.quantized(np.uint8, MIDDLE)
    centred = deferred(element, weights.shape, partial(element.decode, blocks.stored))
    return _Bytes(centred, blocks.scales[:, 0], blocks.zero_points.ravel().astype("i4") - MIDDLE)


def _padded(context: Context, x: View, window: Window, zero_points: View | None) -> View:
    """As `patches` pads images, but with the zero point of each."""
    widths = [(sweep.before, sweep.after) for sweep in (window.rows, window.columns)]
    if zero_points is None or widths == [(0, 0)] * 2:
        return context.pad(x, [(0, 0), *widths, (0, 0)])
    shape = x.shape[0], window.rows.padded, window.columns.padded, x.shape[3]
    padded = inside = allocate(x.element, shape)
    for axis, (before, after) in enumerate(widths, start=1):
        for start, length in (0, before), (before + x.shape[axis], after):
            side = inside.slice(axis, start, length)
            context.assign(side, lambda zero: zero.astype(x.dtype), _by_row(zero_points, side))
        inside = inside.slice(axis, before, x.shape[axis])
    context.copy(inside, x)
    return padded


def _by_row(groups: View, like: View) -> View:
    return groups.reshape((groups.size, *[1] * (like.rank - 1)))


def _sums_of_bytes(
    context: Context, layer: Product, stored: View, inputs: Integers, weights: _Bytes
) -> View:
    """Zero points that vary cannot be subtracted first, so their shares come off the sums."""
    x, channels = replace(layer.input, buffer=stored.buffer), len(weights.scales)
    product = replace(
        layer,
        output=allocate(np.int32, layer.output.shape),
        input=x,
        weights=weights.integers,
        bias=literal(np.zeros(channels, np.int32)),
        epilogue=Formula.trace(identity, np.dtype(np.int32)),
    )
    shares = []
    if weights.zero_points is not None:
        row_sums = context.reduce([1], operator.add, 0, x, term=lambda x: x.astype(np.int32))
        shares.append((row_sums, literal(weights.zero_points)))
    if inputs.zero_points:
        rows = weights.integers.array().reshape(channels, -1)
        totals = rows.sum(axis=1, dtype=np.int32)
        if weights.zero_points is not None:
            totals -= rows.shape[1] * weights.zero_points
        shares.append((_by_row(inputs.zero_points, layer.output), literal(totals)))
    sums = context.add(product)
    for share in shares:
        sums = context.map(np.int32, lambda total, a, b: total - a * b, sums, *share)
    scales = _by_row(inputs.scales, sums), literal(weights.scales.astype(np.float32))
    return context.map(np.float32, lambda y, a, b: y.astype(np.float32) * (a * b), sums, *scales)


def _fills_panels(blocks: Blocks, channels: int) -> bool:
    block_bytes = blocks.stored.shape[1] // blocks.scales.shape[1]
    return channels >= PANEL and block_bytes % (WORD_BITS // 8) == 0


def _sums_of_blocks(
    context: Context, layer: Product, inputs: Integers | None, blocks: Blocks
) -> View:
    (rows, depth), (channels, count) = layer.input.shape, blocks.scales.shape
    panels, words = ceil_div(channels, PANEL), depth // count * blocks.bits // WORD_BITS

    def packed() -> Array:
        return in_panels(as_words(blocks.stored, blocks.bits).reshape(channels, count, words))

    def per_block(array: Array) -> View:
        element, shape = Element(array.dtype, np.dtype(np.float32)), (panels, count, PANEL)
        if array.size == 1:
            return deferred(element, [1], array.ravel).broadcast(shape)
        return deferred(element, shape, partial(in_panels, array))

    def scratch(elements: int) -> View:
        return allocate(np.float32, (min(panels, MOST_UNITS), elements))

    product = BlockMatMul(
        output=allocate(np.float32, (rows, channels)),
        input=layer.input,
        weights=deferred(np.uint32, (panels, count, words, PANEL), packed),
        scales=per_block(blocks.scales),
        zero_points=per_block(blocks.zero_points),
        bits=blocks.bits,
        scratch=scratch(depth * PANEL),
        epilogue=Formula.trace(identity, np.dtype(np.float32)),
    )
    # Two products of whole bytes would overflow the 16 bits in which some CPUs add them.
    if inputs is None or blocks.bits == 8:
        return context.add(product)
    if inputs.scales.size in (1, rows):
        scales = inputs.scales.broadcast((rows, count))
    elif inputs.scales.size == rows * count and not inputs.zero_points:
        scales = inputs.scales.reshape((rows, count))
    else:
        return context.add(product)
    x = replace(layer.input, buffer=inputs.plain.buffer)
    by_block = x.reshape((rows, count, depth // count))
    totals = context.reduce([2], operator.add, 0, by_block, term=lambda x: x.astype(np.int32))
    negated = context.map(np.float32, lambda total: (-total).astype(np.float32), totals.pick(2, 0))
    sums = context.add(
        replace(product, input=x, input_scales=scales, input_sums=negated, scratch=scratch(1))
    )
    if inputs.zero_points is None:
        return sums

    def centred(y: Expression, zero: Expression, scale: Expression, each: Expression) -> Expression:
        return y - zero.astype(np.float32) * scale * each

    channel_sums = deferred(np.float32, [channels], partial(_channel_sums, blocks))
    return context.map(np.float32, centred, sums, inputs.zero_points, inputs.scales, channel_sums)


def _channel_sums(blocks: Blocks) -> Array:
    values = unpacked(blocks.stored, blocks.bits).reshape(*blocks.scales.shape, -1)
    centred = values.sum(axis=2, dtype=np.int32) - values.shape[2] * blocks.zero_points.astype("f8")
    return np.asarray((centred * blocks.scales).sum(axis=1), np.float32)
