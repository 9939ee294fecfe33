"""DEQUANTIZE_BLOCKS and FAKE_QUANTIZE. Each notes its integers, for `narrow_products.py`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from nncli.compiler.ir.elements import Element
from nncli.compiler.ir.formulas import Expression
from nncli.compiler.ir.views import View, allocate, deferred
from nncli.compiler.lowering.context import Context, lowers, require_fixed
from nncli.compiler.lowering.narrow import Blocks, Integers
from nncli.ops.extra.low_bit import NARROWEST_RANGE, DequantizeBlocks, FakeQuantize, Rounding
from nncli.rewrite.evaluating import constant_results

WHOLE = 1.5 * 2**23
"""Adding it rounds a small float, a tie to even, and leaves that integer in the lowest bits."""
SIGNED_SHIFT = 128


@lowers("DEQUANTIZE_BLOCKS")
def dequantize_blocks(context: Context, op: DequantizeBlocks) -> View:
    require_fixed("the size of a block", op.x.extent(-1), op.scales.extent(-1))
    stored, scales, zero_points = op.x.constant, op.scales.constant, op.zero_points.constant
    if stored is not None and scales is not None and zero_points is not None:
        y = deferred(np.float32, op.y.dims, lambda: constant_results(op)[0])
        context.blocks[y] = Blocks(stored, scales, zero_points, op.bits)
        return y

    def real(shift: int, byte: Expression, scale: Expression, zero_point: Expression) -> Expression:
        value = (byte + op.x.zero_point) >> shift & (1 << op.bits) - 1
        if op.zero_points.quantized:
            zero_point += op.zero_points.zero_point
        return (value.astype(np.float32) - zero_point.astype(np.float32)) * scale

    each = 8 // op.bits
    x = context.reshape(context[op.x], (*op.scales.dims, op.block // each))
    others = [context[value].insert(value.rank) for value in (op.scales, op.zero_points)]
    y = allocate(np.float32, (*x.shape, each))
    for field in range(each):
        context.assign(y.pick(-1, field), partial(real, field * op.bits), x, *others)
    return y


@lowers("FAKE_QUANTIZE")
def fake_quantize(context: Context, op: FakeQuantize) -> View:
    x, axis, steps = context[op.x], op.x.axis(op.axis), op.rounding.steps
    is_symmetric = op.rounding is Rounding.SYMMETRIC

    def highest(function: Callable[[Expression], Expression]) -> View:
        """At least 0. Such floats are ordered as their bits are, and NaN is above them all."""
        bits = context.reduce(
            range(axis, x.rank), Expression.maximum, 0, x, term=lambda x: function(x).bitcast("i4")
        )
        return context.map(np.float32, lambda each: each.bitcast(np.float32), bits)

    def span_of(*sides: Expression) -> Expression:
        return sum(sides[1:], sides[0]).maximum(NARROWEST_RANGE)

    sides = [highest(abs)] if is_symmetric else [highest(lambda x: x), highest(lambda x: -x)]
    span = context.map(np.float32, span_of, *sides)
    # An infinite range makes the whole group NaN, through its scale.
    factor = scale = context.map(np.float32, lambda span: span / steps + span * 0, span)
    if op.rounding is not Rounding.ONNX:
        factor = context.map(np.float32, lambda span: steps / span, span)

    def rounded(real: Expression, factor: Expression) -> Expression:
        whole = (real / factor if op.rounding is Rounding.ONNX else real * factor) + WHOLE
        return whole.bitcast(np.int32) - int(np.float32(WHOLE).view(np.int32))

    def signed_zero(below: Expression, factor: Expression) -> Expression:
        return rounded(below, factor) - SIGNED_SHIFT

    zero = [] if is_symmetric else [context.map(np.int32, signed_zero, sides[1], factor)]

    def stored(real: Expression, factor: Expression, *zero: Expression) -> Expression:
        value = rounded(real, factor)
        return (value + zero[0]).minimum(127) if zero else value

    def integers(element: Element) -> View:
        y = allocate(element, x.shape)
        return context.assign(y, lambda *own: stored(*own).astype(y.dtype), x, factor, *zero)

    def real(scale: Expression, x: Expression, factor: Expression, *zero: Expression) -> Expression:
        value = stored(x, factor, *zero)
        return (value - zero[0] if zero else value).astype(np.float32) * scale

    def by_group(view: View) -> View:
        return context.reshape(view, (view.size, 1))

    y = context.assign(allocate(np.float32, x.shape), real, scale, x, factor, *zero)
    context.integers[y.buffer] = Integers(
        integers(Element.of(np.int8)),
        integers(Element.quantized(np.int8, 0)),
        by_group(scale),
        by_group(zero[0]) if zero else None,
    )
    return y
