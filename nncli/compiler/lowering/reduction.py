"""Reductions and running sums, and the normalizations that are made of them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from math import prod

import numpy as np

from nncli.compiler.ir.fixed_point import inverse_sqrt, rescale
from nncli.compiler.ir.float_math import largest, smallest
from nncli.compiler.ir.formulas import Expression, Function, identity
from nncli.compiler.ir.views import View
from nncli.compiler.lowering.context import Context, lowers
from nncli.compiler.lowering.operands import element_of
from nncli.model.extents import bounds, maximum
from nncli.ops.extra.indexing import CumulativeSum
from nncli.ops.families.normalization import (
    OUTPUT_FRACTION_BITS,
    SMALLEST_NORM,
    InstanceNormalization,
    L2Normalization,
)
from nncli.ops.families.reduction import Mean, Reduction


@lowers("REDUCE_MAX", "REDUCE_MIN")
def extremum(context: Context, op: Reduction) -> View:
    x = context[op.x]
    if op.name == "REDUCE_MAX":
        return context.reduce(op.reduced_axes, largest, x.element.lowest, x)
    return context.reduce(op.reduced_axes, smallest, x.element.highest, x)


@lowers("REDUCE_ALL", "REDUCE_ANY")
def all_or_any(context: Context, op: Reduction) -> View:
    combine, initial = (operator.and_, True) if op.name == "REDUCE_ALL" else (operator.or_, False)
    return context.reduce(op.reduced_axes, combine, initial, context[op.x])


@lowers("REDUCE_PROD")
def product(context: Context, op: Reduction) -> View:
    def multiply(a: Expression, b: Expression) -> Expression:
        return a * b if op.is_imported else (a.equals(0) | b.equals(0)).select(0, a * b)

    if (x := context[op.x]).dtype.kind == "i":
        return context.reduce(op.reduced_axes, operator.mul, 1, x)
    # In float64 a partial product rarely overflows, so the order of the factors does not matter.
    products = context.reduce(op.reduced_axes, multiply, 1, context[op.x], term=_widen)
    return context.map(np.float32, lambda total: total.astype(np.float32), products)


@lowers("REDUCE_SUM")
def sum_(context: Context, op: Reduction) -> View:
    if (x := context[op.x]).dtype.kind == "i":
        return context.reduce(op.reduced_axes, operator.add, 0, x)
    return float_sum(context, op.reduced_axes, x)


@lowers("CUMSUM")
def cumulative_sum(context: Context, op: CumulativeSum) -> View:
    return context.running(op.x.axis(op.axis), operator.add, -0.0, context[op.x])


@lowers("MEAN")
def mean(context: Context, op: Mean) -> View:
    x, count, zero_point = context[op.x], maximum(op.count, 1), op.x.zero_point
    if not op.x.quantized:
        return float_sum(context, op.reduced_axes, x, divisor=count)
    dtype = np.int32 if bounds(count).high * 255 < 2**31 else np.int64
    sums = context.reduce(op.reduced_axes, operator.add, 0, x, term=lambda x: x.astype(dtype))

    def truncated_mean(total: Expression) -> Expression:
        stored = (_widen(total) + op.count * zero_point) / count
        return stored.astype(np.int32).astype(np.int16) - zero_point

    return context.map(element_of(op.y), truncated_mean, sums)


@lowers("L2_NORMALIZATION")
def l2_normalization(context: Context, op: L2Normalization) -> View:
    if op.x.quantized:
        return _l2_normalized_integers(context, op)
    squares = float_sum(context, [op.x.axis(op.axis)], context[op.x], lambda x: x * x)
    norms = context.map(np.float32, lambda s: s.apply("sqrt").maximum(SMALLEST_NORM), squares)
    return context.map(np.float32, operator.truediv, context[op.x], norms)


def _l2_normalized_integers(context: Context, op: L2Normalization) -> View:
    x, element, early = context[op.x], element_of(op.y), op.early_shift

    def square(value: Expression) -> Expression:
        return value.astype(np.int64) * value.astype(np.int64)

    def normalize(*values: Expression) -> Expression:
        value, mantissa, exponent = (each.astype(np.int32) for each in values)
        steps = rescale(value << early, mantissa, exponent + (OUTPUT_FRACTION_BITS - early))
        return steps.clamp(element.lowest, element.highest).astype(np.int16)

    squares = context.reduce([op.x.axis(op.axis)], operator.add, 0, x, term=square)
    mantissa = context.map(np.int64, lambda total: inverse_sqrt(total)[0], squares)
    exponent = context.map(np.int64, lambda total: inverse_sqrt(total)[1], squares)
    return context.map(element, normalize, x, mantissa, exponent)


@lowers("INSTANCE_NORMALIZATION")
def instance_normalization(context: Context, op: InstanceNormalization) -> View:
    x, axes = context[op.x], (1, 2)
    area = prod(x.shape[1:3])
    deviations = context.map(np.float32, operator.sub, x, float_sum(context, axes, x, divisor=area))
    variance = float_sum(context, axes, deviations, lambda d: d * d, area)
    spread = context.map(np.float32, lambda v: (v + op.epsilon).apply("sqrt"), variance)
    return context.map(np.float32, lambda d, s: d * op.gamma / s + op.beta, deviations, spread)


def _widen(x: Expression) -> Expression:
    return x.astype(np.float64)


def float_sum(
    context: Context, axes: Sequence[int], x: View, term: Function = identity, divisor: int = 1
) -> View:
    """Summed in float64, as the reference does."""
    sums = context.reduce(axes, operator.add, 0, x, term=lambda x: _widen(term(x)))
    return context.map(np.float32, lambda total: (total / divisor).astype(np.float32), sums)
